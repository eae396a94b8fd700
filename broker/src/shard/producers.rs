//! Keeps the idempotent producers that a shard's logs remember within their memory budget.

use std::cell::RefCell;

use super::{Shard, first_batches::FirstBatches};
use crate::memory_budget::{AdmissionClass, MemoryBudget};

/// In a map that may be half empty, and again in a checkpoint that is being written.
const PRODUCER_BYTES: usize = 384;
/// Well beyond the time for which clients retry a batch: 2 minutes in Java, 5 in librdkafka.
const MIN_IDLE_MS: i64 = 10 * 60_000;

pub struct Producers {
    budget: MemoryBudget,
    /// Those that this shard has refused as their partitions' owner.
    pub first_batches: RefCell<FirstBatches>,
}

impl Producers {
    pub(super) fn new(limit_bytes: usize) -> Producers {
        Producers {
            budget: MemoryBudget::new("producer ids", limit_bytes),
            first_batches: RefCell::default(),
        }
    }
}

impl Shard {
    /// Whether a log may take a producer that it does not know.
    pub fn admit_producer(&self, admission: AdmissionClass) -> bool {
        self.producers
            .budget
            .admit(self.runtime.now(), admission, PRODUCER_BYTES, || self.trim_producers())
    }

    /// Expires idle producers early if memory is short. Gives the bytes of those that are left.
    pub fn trim_producers(&self) -> usize {
        let logs = Vec::from_iter(self.replicas().all().iter().map(|replica| replica.log()));
        let bytes = || PRODUCER_BYTES * logs.iter().map(|log| log.producer_count()).sum::<usize>();
        if bytes() + PRODUCER_BYTES > self.producers.budget.limit_for(AdmissionClass::Flood)
            && let Some(now_ms) = self.runtime.expiry_clock_ms()
        {
            let idle_ms = self.node.settings.storage.producer_id_expiration_ms.min(MIN_IDLE_MS);
            let cutoff_ms = now_ms - idle_ms;
            logs.iter().for_each(|log| log.expire_producers(cutoff_ms));
        }
        bytes()
    }
}
