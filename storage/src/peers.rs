//! What the stores of one directory, one for each shard, know together.

use std::{
    collections::BTreeSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use ringmill_core::PartitionId;

/// A log is often replayed by one shard and opened by another, so what recovery drops is noted here.
#[derive(Debug, Default)]
pub struct StorePeers {
    rounds: AtomicU64,
    has_torn_journal: AtomicBool,
    torn_logs: Mutex<BTreeSet<PartitionId>>,
}

impl StorePeers {
    /// Gives the count of all journals' rounds.
    pub(crate) fn note_round(&self) -> u64 {
        self.rounds.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn note_torn_journal(&self) {
        self.has_torn_journal.store(true, Relaxed);
    }

    pub(crate) fn note_torn_write(&self, id: PartitionId) {
        self.torn_logs.lock().expect("no holder panics").insert(id);
    }

    /// A torn round does not say whose batches it had.
    pub(crate) fn may_have_truncated(&self, id: PartitionId) -> bool {
        self.has_torn_journal.load(Relaxed)
            || self.torn_logs.lock().expect("no holder panics").contains(&id)
    }
}
