//! One state machine on one partition, for as long as this broker leads it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use ringmill_config::InternalTopic;
use ringmill_controller::metadata::{Image, bucket::Restore};
use ringmill_coordinator::{Context, MemoryGrowth, Record, Topics};
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, TopicId, UniqueId,
    batch::{self, BatchBuilder, Inflater, ProducerStamp, set_transactional},
    planted::Bug,
    runtime::{Priority, Tick},
    sync::Signal,
};
use ringmill_replication::{LeaderTenure, Replica};
use ringmill_storage::{
    AppendError, FetchIsolation, Log, ReadError, ReadLimit, Retain, SpacePriority,
};

use super::{Coordinator, CoordinatorShards};
use crate::{
    memory_budget::AdmissionClass,
    services::producer_ids::ProducerIds,
    shard::{Shard, TopicKey},
};

const LOAD_LIMIT: ReadLimit = ReadLimit { max_bytes: 256 << 10, at_least_one: true };
/// After a failed load or append. It doubles while the failures go on, as each costs a load.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How much more a partition of an assignment takes in memory than in a record.
const MEMORY_FOR_RECORD_BYTE: usize = 16;

pub struct CoordinatorShard<M: Coordinator> {
    shard: Rc<Shard>,
    replica: Rc<Replica>,
    log: Rc<Log>,
    tenure: LeaderTenure,
    /// `None` while it is being loaded.
    loaded: RefCell<Option<(M, M::Extra)>>,
    /// What its task sleeps until.
    alarm: Cell<Option<Tick>>,
    changed: Signal,
    /// The machine was called or dropped.
    called: Signal,
}

impl<M: Coordinator> CoordinatorShard<M> {
    pub(super) fn start(
        shard: Rc<Shard>,
        replica: Rc<Replica>,
        tenure: LeaderTenure,
    ) -> Rc<CoordinatorShard<M>> {
        let (log, (loaded, alarm, changed, called)) = (replica.log(), Default::default());
        let coordinator = Rc::new(CoordinatorShard {
            shard,
            replica,
            log,
            tenure,
            loaded,
            alarm,
            changed,
            called,
        });
        coordinator.shard.runtime.spawn(Priority::Request, coordinator.clone().run());
        coordinator
    }

    pub(in crate::services) fn shard(&self) -> &Rc<Shard> {
        &self.shard
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub(super) fn leads(&self) -> bool {
        self.replica.check_leader(None).ok() == Some(self.tenure)
    }

    /// Drops the machine. It is loaded again if this broker still leads.
    pub(super) fn unload(&self) {
        self.loaded.take();
        self.called.notify();
        self.changed.notify();
    }

    /// Acts on the machine, and appends its records. Reply only after
    /// [`CoordinatorShard::committed`].
    pub fn call<T>(
        self: &Rc<Self>,
        act: impl FnOnce(&mut M, &Context) -> T,
    ) -> Result<T, ResponseError> {
        self.call_with_extra(|machine, _, cx| act(machine, cx))
    }

    pub fn call_with_extra<T>(
        self: &Rc<Self>,
        act: impl FnOnce(&mut M, &mut M::Extra, &Context) -> T,
    ) -> Result<T, ResponseError> {
        self.call_as(None, act)
    }

    /// As [`CoordinatorShard::call`], with the records as part of the producer's transaction.
    pub fn call_in_transaction<T>(
        self: &Rc<Self>,
        producer: ProducerStamp,
        act: impl FnOnce(&mut M, &Context) -> T,
    ) -> Result<T, ResponseError> {
        self.call_as(Some(producer), |machine, _, cx| act(machine, cx))
    }

    /// Waits until the machine `suits`, or is dropped.
    pub async fn until(&self, suits: impl Fn(&M) -> bool) {
        self.called.until(|| self.loaded.borrow().as_ref().is_none_or(|(it, _)| suits(it))).await
    }

    fn call_as<T>(
        self: &Rc<Self>,
        producer: Option<ProducerStamp>,
        act: impl FnOnce(&mut M, &mut M::Extra, &Context) -> T,
    ) -> Result<T, ResponseError> {
        if !self.leads() {
            return Err(ResponseError::NotCoordinator);
        }
        let mut loaded = self.loaded.borrow_mut();
        let (machine, extra) = loaded.as_mut().ok_or(ResponseError::CoordinatorLoadInProgress)?;
        let (runtime, routes, id) =
            (&self.shard.runtime, self.shard.routes.borrow(), self.replica.id());
        let target = routes
            .find(&TopicKey::Id(id.topic), id.index)
            .map_err(|_| ResponseError::NotCoordinator)?;
        let segment_bytes = self.log.config().segment_bytes as usize;
        let cx = Context {
            now: runtime.now(),
            wall_clock_ms: runtime.wall_clock_ms(),
            expiry_clock_ms: &|| runtime.expiry_clock_ms(),
            topics: &KnownTopics {
                image: &self.shard.image_ref(),
                version: self.shard.topics_version(),
            },
            group_config: &|group, key| {
                self.shard.image_ref().group_configs(group).get(key)?.parse().ok()
            },
            new_id: &|| UniqueId::random(runtime),
            next_producer_id: &|| self.shard.local::<ProducerIds>().take(),
            max_batch_bytes: target.settings.max_message_bytes.min(segment_bytes),
            segment_bytes,
        };
        let outcome = act(machine, extra, &cx);
        // Before the append, so that what the waiters write joins its commit.
        self.called.notify();

        let records = machine.take_records();
        let record_bytes: usize = records.iter().map(Record::size).sum();
        CoordinatorShards::<M>::of(&self.shard).budget.add(MEMORY_FOR_RECORD_BYTE * record_bytes);
        if let Err(error) = self.append(records, producer, &cx) {
            if !matches!(error, AppendError::Unavailable(_)) {
                tracing::error!(
                    "{}: its coordinator reloads, as it cannot write: {error}",
                    self.replica
                );
            }
            drop(loaded);
            self.unload();
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        machine.after_call(extra, self);
        if machine.next_timeout().is_some_and(|at| self.alarm.get().is_none_or(|armed| at < armed))
        {
            self.alarm.set(machine.next_timeout());
            self.changed.notify();
        }
        Ok(outcome)
    }

    /// As [`CoordinatorShard::call`], and then waits for the commit.
    pub async fn decide<T>(
        self: &Rc<Self>,
        act: impl FnOnce(&mut M, &Context) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let outcome = self.call(act)?;
        self.committed().await.and(outcome)
    }

    /// Refuses a write that could not commit now, before it changes anything.
    pub fn check_writable(&self, priority: SpacePriority) -> Result<(), ResponseError> {
        match self.log.has_room(priority) && !self.replica.is_under_min_isr() {
            true => Ok(()),
            false => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    /// Refuses a request that would add more than there is memory for. `admission` is its class,
    /// unless its member or id exists already.
    pub fn check_memory(
        &self,
        admission: AdmissionClass,
        growth: impl FnOnce(&M) -> MemoryGrowth,
    ) -> Result<(), ResponseError> {
        let growth = self.loaded.borrow().as_ref().map(|(machine, _)| growth(machine));
        let Some(MemoryGrowth { bytes: bytes @ 1.., is_known }) = growth else { return Ok(()) };
        let (coordinators, admission) = (
            CoordinatorShards::<M>::of(&self.shard),
            if is_known { AdmissionClass::Existing } else { admission },
        );
        let bytes_of =
            |coordinator: &Rc<Self>| Some(coordinator.loaded.borrow().as_ref()?.0.memory_bytes());
        let measure = || coordinators.all().iter().filter_map(bytes_of).sum();
        match coordinators.budget.admit(self.shard.runtime.now(), admission, bytes, measure) {
            true => Ok(()),
            false => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    /// Waits until all that has been appended so far has committed.
    pub async fn committed(&self) -> Result<(), ResponseError> {
        if Bug::EarlyCoordinatorReply.is_planted() {
            return Ok(());
        }
        let (end, timeout) = (self.log.end_offset(), self.topic().commit_timeout);
        match self.replica.until_committed_within(self.tenure, end, timeout).await {
            Ok(()) => Ok(()),
            _ if self.leads() => Err(ResponseError::CoordinatorNotAvailable),
            _ => Err(ResponseError::NotCoordinator),
        }
    }

    /// As [`CoordinatorShard::committed`], and proves that this broker still leads: one that is
    /// cut off does not know of its successor, and would answer from old state. The proof is an
    /// empty batch.
    pub async fn confirmed(&self) -> Result<(), ResponseError> {
        if self.replica.state().replicas.len() > 1 && self.leads() {
            self.check_writable(SpacePriority::EndTxn)?;
            let empty = BytesMut::from(&batch::filler(Offset(0), 1, LeaderEpoch(0))[..]);
            let appended =
                self.replica.append(empty, Retain::Copy, self.shard.runtime.wall_clock_ms());
            appended.map_err(|_| ResponseError::CoordinatorNotAvailable)?;
        }
        self.committed().await
    }

    fn topic(&self) -> &InternalTopic {
        (M::DESCRIPTOR.topic_settings)(&self.shard.node.settings.coordinators)
    }

    /// One batch, unless the records need more. Each start of them leaves a sound state.
    fn append(
        &self,
        records: Vec<Record>,
        producer: Option<ProducerStamp>,
        cx: &Context,
    ) -> Result<(), AppendError> {
        let mut records = records.iter().peekable();
        while records.peek().is_some() {
            let mut batch = BatchBuilder::default();
            while let Some(record) = records.next_if(|it| {
                batch.record_count() == 0 || batch.size() + it.size() < cx.max_batch_bytes
            }) {
                batch.push(cx.wall_clock_ms, Some(&record.key), record.value.as_deref(), &[]);
            }
            let mut bytes =
                BytesMut::from(bytes::Bytes::from(batch.finish(self.topic().codec, producer)));
            if producer.is_some() {
                set_transactional(&mut bytes);
            }
            self.replica.append(bytes, Retain::Copy, cx.wall_clock_ms)?;
        }
        Ok(())
    }

    async fn run(self: Rc<Self>) {
        let (runtime, mut pause) = (&self.shard.runtime, FIRST_PAUSE);
        while self.leads() {
            match self.load().await {
                Ok(machine) => {
                    let loaded_at = runtime.now();
                    self.loaded.replace(Some((machine, M::Extra::default())));
                    _ = self.call(M::resume);
                    self.run_timers().await;
                    if runtime.now() - loaded_at > LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                }
                Err(ReadError::Unavailable(_)) => {}
                Err(_) if pause > FIRST_PAUSE => {}
                Err(error) => {
                    tracing::error!("{}: its coordinator cannot load: {error}", self.replica)
                }
            }
            self.unload();
            runtime.sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// Reads to the log's end: a leader's log is never truncated, so all of it will commit.
    async fn load(&self) -> Result<M, ReadError> {
        let (mut machine, mut next) =
            (M::new(&self.shard.node.settings.coordinators), self.log.start_offset());
        let (mut inflater, image) = (Inflater::new(usize::MAX), self.shard.image());
        let mut restore = image.restore();
        let note_restore = |machine: &mut M, restore: &Restore| {
            machine.note_restore(&|name, id, index| {
                let topic = if id == UniqueId::NONE { image.topic(name)?.id } else { id };
                restore.partition(PartitionId { topic, index }).map(|it| it.end.0)
            })
        };
        while next < self.log.end_offset() && self.leads() {
            let fetched = self.log.read(next, LOAD_LIMIT, FetchIsolation::LogEnd).await?;
            for batch in fetched.batches() {
                next = batch.end_offset();
                if let Some(restore) = restore.take_if(|it| batch.leader_epoch() >= it.epoch) {
                    note_restore(&mut machine, restore);
                }
                if batch.is_control() {
                    batch.marker().into_iter().for_each(|marker| machine.replay_marker(marker));
                    continue;
                }
                let transaction = batch.producer().map(|stamp| stamp.id);
                let damaged = || ReadError::Damaged(batch.base_offset());
                for record in batch.records(&mut inflater).map_err(|_| damaged())? {
                    if let Err(problem) =
                        machine.replay(&record.map_err(|_| damaged())?, transaction)
                    {
                        tracing::warn!(
                            "{}: skipping a record before offset {next}: {problem}",
                            self.replica
                        );
                    }
                    self.shard.runtime.yield_if_needed().await;
                }
            }
        }
        restore.inspect(|restore| note_restore(&mut machine, restore));
        Ok(machine)
    }

    /// Returns when the machine has been dropped.
    async fn run_timers(self: &Rc<Self>) {
        let runtime = &self.shard.runtime;
        loop {
            let Some(alarm) =
                self.loaded.borrow().as_ref().map(|(machine, _)| machine.next_timeout())
            else {
                return;
            };
            self.alarm.set(alarm);
            let changed =
                self.changed.until(|| self.alarm.get() != alarm || self.loaded.borrow().is_none());
            match alarm {
                Some(at) if at <= runtime.now() => {
                    if self.call(M::on_timeout).is_err() {
                        return;
                    }
                    runtime.yield_if_needed().await;
                }
                Some(at) => _ = runtime.until(at, changed).await,
                None => changed.await,
            }
        }
    }
}

struct KnownTopics<'a> {
    image: &'a Image,
    version: u64,
}

impl Topics for KnownTopics<'_> {
    fn version(&self) -> u64 {
        self.version
    }

    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        self.image.topic(name).map(|topic| (topic.id, topic.partitions.len() as i32))
    }

    fn name(&self, id: TopicId) -> Option<&str> {
        self.image.topic_by_id(id).map(|topic| topic.name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.image.topics().map(|topic| topic.name.as_str()))
    }

    fn was_deleted(&self, id: TopicId) -> bool {
        self.image.was_deleted(id)
    }
}
