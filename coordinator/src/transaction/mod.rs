//! The transactional ids of one partition of `__transaction_state`.
//!
//! A transaction is decided by one record. The host then writes its markers, and reports back with
//! [`Transactions::complete`]. Until then the id's requests get `CONCURRENT_TRANSACTIONS`.

mod inspection;
mod records;
mod requests;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ringmill_core::{ProducerId, batch, runtime::Tick};
use ringmill_net::decode::DecodeError;

pub use self::inspection::TransactionFilter;
use crate::{Context, MemoryGrowth, Record, StateMachine};

/// Each with the nodes of the maps that it is in, and without its name.
const ID_BYTES: usize = 384;
const TOPIC_BYTES: usize = 640;
const PARTITION_BYTES: usize = 12;
/// How often the clock is looked at while the host doubts it.
const CLOCK_RETRY: Duration = Duration::from_secs(1);

/// By topic name.
pub type Partitions = BTreeMap<String, BTreeSet<i32>>;

/// Named as the `transaction.*` settings are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionSettings {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
}

/// A decided transaction. Its markers are due once its record has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreparedTransaction {
    pub id: Arc<str>,
    pub producer: Producer,
    pub commits: bool,
    /// The markers' epoch is above that of the records.
    pub bumps_epoch: bool,
    pub partitions: Partitions,
}

pub struct Transactions {
    settings: TransactionSettings,
    by_id: BTreeMap<Arc<str>, Transaction>,
    /// When each open transaction times out, by id and in order. No change of the clock moves that.
    timeout_of: BTreeMap<Arc<str>, Tick>,
    timeouts: BTreeSet<(Tick, Arc<str>)>,
    /// When each unused id expires.
    expiries_ms: BTreeSet<(i64, Arc<str>)>,
    /// The last look at the clock for expiry.
    clocks: (Tick, Option<i64>),
    records: Vec<Record>,
    prepared: Vec<PreparedTransaction>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Transaction {
    producer: Producer,
    /// What the rightful owner may still take itself for, as it has not been told of `producer`.
    previous: Option<Producer>,
    timeout_ms: i32,
    state: State,
    has_bumped_epoch: bool,
    partitions: Partitions,
    started_ms: i64,
    updated_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Empty,
    Ongoing,
    Prepared { commits: bool },
    Complete { commits: bool },
}

impl State {
    /// In the order of Kafka's numbers.
    const ALL: [State; 6] = [
        State::Empty,
        State::Ongoing,
        State::Prepared { commits: true },
        State::Prepared { commits: false },
        State::Complete { commits: true },
        State::Complete { commits: false },
    ];
}

impl Transaction {
    fn expiry_ms(&self, settings: TransactionSettings) -> Option<i64> {
        match self.state {
            State::Ongoing | State::Prepared { .. } => None,
            _ => Some(self.updated_ms.saturating_add(settings.id_expiration_ms)),
        }
    }

    /// If it is open. Another host's clock may have stamped its start.
    fn timeout(&self, cx: &Context) -> Option<Tick> {
        let timeout_ms = i64::from(self.timeout_ms.max(0));
        let age_ms = cx.wall_clock_ms.saturating_sub(self.started_ms).clamp(0, timeout_ms);
        (self.state == State::Ongoing)
            .then(|| cx.now + Duration::from_millis((timeout_ms - age_ms) as u64))
    }

    fn prepared(&self, id: &Arc<str>) -> Option<PreparedTransaction> {
        let State::Prepared { commits } = self.state else { return None };
        let Transaction { producer, has_bumped_epoch: bumps_epoch, .. } = *self;
        Some(PreparedTransaction {
            id: id.clone(),
            producer,
            commits,
            bumps_epoch,
            partitions: self.partitions.clone(),
        })
    }

    /// Decides it under the next epoch, which fences all that is still on its way.
    fn prepared_with_new_epoch(&self, commits: bool, previous: Option<Producer>) -> Transaction {
        Transaction {
            producer: Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer },
            previous,
            state: State::Prepared { commits },
            has_bumped_epoch: true,
            ..self.clone()
        }
    }
}

impl Transactions {
    pub fn new(settings: TransactionSettings) -> Transactions {
        let (by_id, timeout_of, timeouts, expiries_ms, clocks, records, prepared) =
            Default::default();
        Transactions {
            settings,
            by_id,
            timeout_of,
            timeouts,
            expiries_ms,
            clocks,
            records,
            prepared,
        }
    }

    pub fn take_prepared(&mut self) -> Vec<PreparedTransaction> {
        std::mem::take(&mut self.prepared)
    }

    pub fn growth_by_init(&self, id: &str) -> MemoryGrowth {
        let is_known = self.by_id.contains_key(id);
        MemoryGrowth { bytes: if is_known { 0 } else { ID_BYTES + id.len() }, is_known }
    }

    pub fn awaits_markers(&self, id: &str) -> bool {
        self.by_id.get(id).is_some_and(|it| matches!(it.state, State::Prepared { .. }))
    }

    /// To be called once for each [`PreparedTransaction`], when all its markers have committed.
    pub fn complete(&mut self, cx: &Context, prepared: &PreparedTransaction) {
        let (state, partitions) =
            (State::Complete { commits: prepared.commits }, Partitions::new());
        self.store(cx, &prepared.id, Transaction { state, partitions, ..self.by_id[&prepared.id] });
    }

    fn store(&mut self, cx: &Context, id: &str, mut transaction: Transaction) {
        transaction.updated_ms = cx.wall_clock_ms;
        self.records.push(records::to_record(id, Some(&transaction)));
        let id = self.remove(id).unwrap_or_else(|| id.into());
        match (self.timeout_of.get(&id), transaction.timeout(cx)) {
            (None, Some(at)) => {
                self.timeout_of.insert(id.clone(), at);
                self.timeouts.insert((at, id.clone()));
            }
            (Some(&at), None) => {
                self.timeout_of.remove(&id);
                self.timeouts.remove(&(at, id.clone()));
            }
            _ => {}
        }
        self.prepared.extend(transaction.prepared(&id));
        self.insert(id, transaction);
    }

    fn insert(&mut self, id: Arc<str>, transaction: Transaction) {
        self.expiries_ms.extend(transaction.expiry_ms(self.settings).map(|ms| (ms, id.clone())));
        self.by_id.insert(id, transaction);
    }

    fn remove(&mut self, id: &str) -> Option<Arc<str>> {
        let (id, transaction) = self.by_id.remove_entry(id)?;
        if let Some(ms) = transaction.expiry_ms(self.settings) {
            self.expiries_ms.remove(&(ms, id.clone()));
        }
        Some(id)
    }
}

impl StateMachine for Transactions {
    fn replay(
        &mut self,
        record: &batch::Record<'_>,
        _: Option<ProducerId>,
    ) -> Result<(), DecodeError> {
        let (id, transaction) = records::decode(record.key.unwrap_or_default(), record.value)?;
        let id = self.remove(&id).unwrap_or_else(|| id.into());
        transaction.into_iter().for_each(|transaction| self.insert(id.clone(), transaction));
        Ok(())
    }

    fn resume(&mut self, cx: &Context) {
        self.clocks = (cx.now, (cx.expiry_clock_ms)());
        let open = self.by_id.iter().filter_map(|(id, it)| Some((id.clone(), it.timeout(cx)?)));
        self.timeout_of = open.collect();
        self.timeouts = self.timeout_of.iter().map(|(id, &at)| (at, id.clone())).collect();
        self.prepared = self.by_id.iter().filter_map(|(id, it)| it.prepared(id)).collect();
    }

    fn next_timeout(&self) -> Option<Tick> {
        let wait = |&(due_ms, _): &(i64, _)| {
            let wait_ms =
                self.clocks.1.map(|it| due_ms.saturating_sub(it).clamp(0, i32::MAX.into()));
            self.clocks.0 + wait_ms.map_or(CLOCK_RETRY, |ms| Duration::from_millis(ms as u64))
        };
        let timeout = self.timeouts.first().map(|it| it.0);
        timeout.into_iter().chain(self.expiries_ms.first().map(wait)).min()
    }

    fn on_timeout(&mut self, cx: &Context) {
        self.clocks = (cx.now, (cx.expiry_clock_ms)());
        if let Some((_, id)) = self.timeouts.first().filter(|it| it.0 <= cx.now).cloned() {
            let due = &self.by_id[&id];
            tracing::info!(?id, due.timeout_ms, "aborting a transaction that has timed out");
            self.store(cx, &id, due.prepared_with_new_epoch(false, Some(due.producer)));
        } else if let Some((_, id)) =
            self.expiries_ms.first().filter(|it| Some(it.0) <= self.clocks.1).cloned()
        {
            self.remove(&id);
            self.records.push(records::to_record(&id, None));
        }
    }

    fn memory_bytes(&self) -> usize {
        let topics = self.by_id.values().flat_map(|it| &it.partitions);
        let topics = topics.map(|(name, it)| TOPIC_BYTES + name.len() + it.len() * PARTITION_BYTES);
        self.by_id.keys().map(|id| ID_BYTES + id.len()).chain(topics).sum()
    }

    fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }
}
