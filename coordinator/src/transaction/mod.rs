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
use crate::{Context, Growth, Machine, Record};

/// Each with the nodes of the maps that it is in, and without its name.
const ID_BYTES: usize = 384;
const TOPIC_BYTES: usize = 640;
const PARTITION_BYTES: usize = 12;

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
pub struct Ending {
    pub id: Arc<str>,
    pub producer: Producer,
    pub commits: bool,
    /// The markers' epoch is above that of the records.
    pub raises_epoch: bool,
    pub partitions: Partitions,
}

pub struct Transactions {
    settings: TransactionSettings,
    by_id: BTreeMap<Arc<str>, Transaction>,
    /// When each open transaction times out, and each unused id expires.
    deadlines_ms: BTreeSet<(i64, Arc<str>)>,
    /// One recent moment on both clocks.
    clocks: (Tick, i64),
    records: Vec<Record>,
    endings: Vec<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Transaction {
    producer: Producer,
    /// What the rightful owner may still take itself for, as it has not been told of `producer`.
    previous: Option<Producer>,
    timeout_ms: i32,
    state: State,
    has_raised_epoch: bool,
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
    fn deadline_ms(&self, settings: TransactionSettings) -> Option<i64> {
        match self.state {
            State::Ongoing => Some(self.started_ms.saturating_add(self.timeout_ms.into())),
            State::Prepared { .. } => None,
            _ => Some(self.updated_ms.saturating_add(settings.id_expiration_ms)),
        }
    }

    fn ending(&self, id: &Arc<str>) -> Option<Ending> {
        let State::Prepared { commits } = self.state else { return None };
        let Transaction { producer, has_raised_epoch: raises_epoch, .. } = *self;
        Some(Ending {
            id: id.clone(),
            producer,
            commits,
            raises_epoch,
            partitions: self.partitions.clone(),
        })
    }

    /// Decides it under the next epoch, which fences all that is still on its way.
    fn decided_with_new_epoch(&self, commits: bool, previous: Option<Producer>) -> Transaction {
        Transaction {
            producer: Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer },
            previous,
            state: State::Prepared { commits },
            has_raised_epoch: true,
            ..self.clone()
        }
    }
}

impl Transactions {
    pub fn new(settings: TransactionSettings) -> Transactions {
        let (by_id, deadlines_ms, clocks, records, endings) = Default::default();
        Transactions { settings, by_id, deadlines_ms, clocks, records, endings }
    }

    pub fn take_endings(&mut self) -> Vec<Ending> {
        std::mem::take(&mut self.endings)
    }

    pub fn growth_by_init(&self, id: &str) -> Growth {
        let is_resident = self.by_id.contains_key(id);
        Growth { bytes: if is_resident { 0 } else { ID_BYTES + id.len() }, is_resident }
    }

    pub fn awaits_markers(&self, id: &str) -> bool {
        self.by_id.get(id).is_some_and(|it| matches!(it.state, State::Prepared { .. }))
    }

    /// To be called once for each [`Ending`], when all its markers have committed.
    pub fn complete(&mut self, cx: &Context, ending: &Ending) {
        let (state, partitions) = (State::Complete { commits: ending.commits }, Partitions::new());
        self.store(cx, &ending.id, Transaction { state, partitions, ..self.by_id[&ending.id] });
    }

    fn store(&mut self, cx: &Context, id: &str, mut transaction: Transaction) {
        transaction.updated_ms = cx.wall_clock_ms;
        self.clocks = (cx.now, cx.wall_clock_ms);
        self.records.push(records::to_record(id, Some(&transaction)));
        let id = self.remove(id).unwrap_or_else(|| id.into());
        self.endings.extend(transaction.ending(&id));
        self.insert(id, transaction);
    }

    fn insert(&mut self, id: Arc<str>, transaction: Transaction) {
        self.deadlines_ms.extend(transaction.deadline_ms(self.settings).map(|ms| (ms, id.clone())));
        self.by_id.insert(id, transaction);
    }

    fn remove(&mut self, id: &str) -> Option<Arc<str>> {
        let (id, transaction) = self.by_id.remove_entry(id)?;
        if let Some(ms) = transaction.deadline_ms(self.settings) {
            self.deadlines_ms.remove(&(ms, id.clone()));
        }
        Some(id)
    }
}

impl Machine for Transactions {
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
        self.clocks = (cx.now, cx.wall_clock_ms);
        self.endings = self.by_id.iter().filter_map(|(id, it)| it.ending(id)).collect();
    }

    fn next_alarm(&self) -> Option<Tick> {
        let wait_ms = self.deadlines_ms.first()?.0.saturating_sub(self.clocks.1);
        Some(self.clocks.0 + Duration::from_millis(wait_ms.clamp(0, i32::MAX.into()) as u64))
    }

    fn on_alarm(&mut self, cx: &Context) {
        self.clocks = (cx.now, cx.wall_clock_ms);
        let Some((_, id)) =
            self.deadlines_ms.first().filter(|it| it.0 <= cx.wall_clock_ms).cloned()
        else {
            return;
        };
        let due = &self.by_id[&id];
        if due.state == State::Ongoing {
            tracing::info!(?id, due.timeout_ms, "aborting a transaction that has timed out");
            self.store(cx, &id, due.decided_with_new_epoch(false, Some(due.producer)));
        } else {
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
