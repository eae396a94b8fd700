//! Keeps an idempotent producer's second batch from overtaking a refused first one.
//!
//! A log takes any sequence from a producer that it does not know, as it may have forgotten it. A
//! client can hear of a new leader before that broker does, so its first batch may be refused and
//! its second, already on the wire, taken. The first would then be out of order for good.

use std::{collections::BTreeSet, hash::BuildHasher};

use ringmill_core::{ProducerId, batch::Batch};
use rustc_hash::FxBuildHasher;

use crate::shard::TopicKey;

const MAX_REMEMBERED: usize = 10_000;

/// One connection's refused first batches, each as a hash of its producer and partition.
#[derive(Default)]
pub struct FirstBatches(BTreeSet<u64>);

impl FirstBatches {
    /// Gives the batch's producer if the log must know it already. That is left to the log,
    /// because the first batch may have got there through another leader.
    pub fn note(
        &mut self,
        partition: (&TopicKey, i32),
        batch: &[u8],
        is_admitted: bool,
    ) -> Option<ProducerId> {
        if is_admitted && self.0.is_empty() {
            return None;
        }
        let producer = Batch::first(batch).ok()?.producer()?;
        let key = FxBuildHasher.hash_one((producer.id, partition));
        match (producer.base_sequence, is_admitted) {
            (0, true) => _ = self.0.remove(&key),
            (0, false) if self.0.len() < MAX_REMEMBERED => _ = self.0.insert(key),
            _ => return self.0.contains(&key).then_some(producer.id),
        }
        None
    }
}
