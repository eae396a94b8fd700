//! Delivers records to the members of share groups (KIP-932).
//!
//! A *share partition* is one group's use of one partition. It lives on the shard that leads the
//! partition, and stores what must last with the group's coordinator.
//!
//! | File | Holds |
//! |---|---|
//! | `sessions` | each member's share session with this broker |
//! | `partition` | one share partition: its loading, its timers, and the fetches that wait for it |
//! | `acquire` | the reading and locking of records for a fetch |
//! | `writer` | one share partition's writes, and who waits for them |
//! | `state` | the requests to the coordinator, at both ends |
//! | `dead_letters` | the writes to a dead-letter topic |

mod acquire;
mod dead_letters;
mod partition;
mod sessions;
mod state;
mod writer;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Range,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use kafka_protocol::ResponseError;
use ringmill_coordinator::share::{Acknowledgement, Acquired, Holder};
use ringmill_core::{PartitionId, batch::Inflater, runtime::Tick};
use ringmill_replication::{Misdirected, error_for_read};
use ringmill_storage::{FetchIsolation, ReadLimit};

use self::partition::SharePartition;
pub use self::{
    acquire::{Fetch, Records, acquire},
    sessions::{OwnSessions, Session, SessionRegistry},
    state::{StateRead, StateWrite, encode_snapshot},
};
use super::inter_broker::InterBrokerSender;
use crate::{
    limits::Limits,
    shard::{Locals, Shard},
};

/// How long a reply waits for the group's coordinator, which may be failing over.
pub const STORE_TIMEOUT: Duration = Duration::from_secs(10);
/// Share partitions may use a shard's memory divided by this.
const MEMORY_DIVISOR: usize = 8;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub type Acknowledgements = Vec<(Range<i64>, Acknowledgement)>;

type OfGroup = BTreeMap<PartitionId, Rc<SharePartition>>;

/// Why one partition of a request has failed.
#[derive(Clone, Copy)]
pub struct Failure {
    pub cause: Misdirected,
    pub message: Option<&'static str>,
}

impl Failure {
    pub fn explained((error, message): (ResponseError, &'static str)) -> Failure {
        Failure { cause: error.into(), message: Some(message) }
    }
}

impl<T: Into<Misdirected>> From<T> for Failure {
    fn from(cause: T) -> Failure {
        Failure { cause: cause.into(), message: None }
    }
}

/// Those that one shard has loaded.
pub struct SharePartitions {
    by_group: RefCell<BTreeMap<Arc<str>, OfGroup>>,
    memory_bytes: Cell<usize>,
    max_memory_bytes: usize,
    warned_at: Cell<Option<Tick>>,
    /// For batches whose records must be looked at.
    inflater: RefCell<Inflater>,
}

pub fn install(locals: &mut Locals, limits: &Limits) {
    locals.insert(SharePartitions {
        by_group: RefCell::default(),
        memory_bytes: Cell::new(0),
        max_memory_bytes: limits.memory_bytes / MEMORY_DIVISOR,
        warned_at: Cell::new(None),
        // Its batches have passed the limit when they were produced.
        inflater: RefCell::new(Inflater::new(usize::MAX)),
    });
    locals.insert(InterBrokerSender::<StateRead>::default());
    locals.insert(InterBrokerSender::<StateWrite>::default());
    locals.insert(InterBrokerSender::<dead_letters::Letters>::default());
}

impl SharePartitions {
    pub fn of(shard: &Shard) -> &SharePartitions {
        shard.local()
    }

    pub fn all(&self) -> Vec<Rc<SharePartition>> {
        self.by_group.borrow().values().flat_map(BTreeMap::values).cloned().collect()
    }

    fn get(&self, group: &str, id: PartitionId) -> Option<Rc<SharePartition>> {
        let found = self.by_group.borrow().get(group)?.get(&id).cloned();
        found.filter(|it| it.is_open())
    }

    /// It begins to load if it is new.
    fn open(
        &self,
        shard: &Rc<Shard>,
        group: &Arc<str>,
        id: PartitionId,
    ) -> Result<Rc<SharePartition>, Failure> {
        if let Some(partition) = self.get(group, id) {
            return Ok(partition);
        }
        let replica = shard.replicas().get(id)?;
        let tenure = replica.check_leader(None)?;
        // A log that has failed keeps its leader for a moment, and would be loaded again without end.
        let (log, nothing) = (replica.log(), ReadLimit { max_bytes: 0, at_least_one: false });
        log.read_cached(log.end_offset(), nothing, FetchIsolation::LogEnd)
            .map_err(error_for_read)?;
        if self.is_full(shard) {
            let reason = "The broker has no memory for another share partition yet.";
            return Err(Failure::explained((ResponseError::KafkaStorageError, reason)));
        }
        let partition = SharePartition::start(shard.clone(), group.clone(), replica, tenure);
        self.by_group.borrow_mut().entry(group.clone()).or_default().insert(id, partition.clone());
        Ok(partition)
    }

    /// A successor may have taken its place already.
    fn remove(&self, partition: &Rc<SharePartition>) {
        let (mut by_group, id) = (self.by_group.borrow_mut(), partition.id());
        let Some(of_group) = by_group.get_mut(&partition.group) else { return };
        of_group.extract_if(id..=id, |_, it| Rc::ptr_eq(it, partition)).for_each(drop);
        if of_group.is_empty() {
            by_group.remove(&partition.group);
        }
    }

    fn is_full(&self, shard: &Shard) -> bool {
        let is_full = self.memory_bytes.get() >= self.max_memory_bytes;
        if is_full && self.may_warn(shard) {
            tracing::warn!(
                "share groups take no more delayed records and no new partitions, as they fill a \
                 shard's {} KiB; raise ringmill.memory.bytes",
                self.max_memory_bytes >> 10
            );
        }
        is_full
    }

    /// One fault befalls many share partitions at once, and for as long as it lasts.
    fn may_warn(&self, shard: &Shard) -> bool {
        let now = shard.runtime.now();
        let is_due = self.warned_at.get().is_none_or(|at| now - at >= WARNING_INTERVAL);
        self.warned_at.update(|at| if is_due { Some(now) } else { at });
        is_due
    }
}

/// On the owner's shard. It takes effect at once, and the result waits until it is replicated.
pub fn acknowledge(
    owner: &Rc<Shard>,
    session: &Session,
    (id, acknowledgements): (PartitionId, Acknowledgements),
) -> impl Future<Output = Result<(), Failure>> + use<> {
    let apply = || -> Result<_, Failure> {
        owner.replicas().get(id)?.check_leader(None)?;
        let lost =
            (ResponseError::InvalidRecordState, "The locks have ended with a change of leader.");
        let lost = Failure::explained(lost);
        let partition = SharePartitions::of(owner).get(&session.group, id).ok_or(lost)?;
        let outcome =
            partition.change(|it, now| it.acknowledge(now, session.holder, &acknowledgements));
        outcome.ok_or(lost)?.map_err(Failure::explained)?;
        Ok(partition.next_write())
    };
    let (applied, runtime) = (apply(), owner.runtime.clone());
    async move {
        let written = applied?;
        match runtime.until(runtime.now() + STORE_TIMEOUT, written).await {
            Some(Ok(())) => Ok(()),
            Some(Err(_)) => Err(ResponseError::NotLeaderOrFollower.into()),
            None => Err(ResponseError::CoordinatorNotAvailable.into()),
        }
    }
}

/// On the owner's shard, for records that no reply has carried.
pub fn give_back(owner: &Shard, session: &Session, id: PartitionId, acquired: &[Acquired]) {
    if let Some(partition) = SharePartitions::of(owner).get(&session.group, id) {
        partition.change(|it, _| it.give_back(session.holder, acquired));
    }
}

/// Releases what a session holds on this shard.
fn release_all(shard: &Shard, group: &str, holder: Holder) {
    let by_group = SharePartitions::of(shard).by_group.borrow();
    for partition in by_group.get(group).into_iter().flat_map(BTreeMap::values) {
        partition.change(|it, now| it.release_all(now, holder));
    }
}
