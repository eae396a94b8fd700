//! Keeps an idempotent producer's second batch from overtaking a refused first one.
//!
//! A log takes any sequence from a producer that it does not know, as it may have forgotten it. A
//! client can hear of a new leader before that broker does, so its first batch may be refused and
//! its second, already on the wire, taken. The first would then be out of order for good.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash},
};

use ringmill_core::{ProducerId, batch::ProducerStamp};
use rustc_hash::FxBuildHasher;

const MAX_REMEMBERED: usize = 10_000;

/// The first batches that one connection or one shard has refused for now, each as a hash of its
/// producer and its partition.
#[derive(Default)]
pub struct FirstBatches(BTreeSet<u64>);

impl FirstBatches {
    /// Gives a batch's producer if the log must know it already. That is left to the log, because
    /// the first batch may have got there through another leader.
    pub fn must_be_known(
        &self,
        partition: impl Hash,
        batch: Option<ProducerStamp>,
    ) -> Option<ProducerId> {
        let id = batch.filter(|batch| batch.base_sequence != 0 && !self.0.is_empty())?.id;
        self.0.contains(&FxBuildHasher.hash_one((id, partition))).then_some(id)
    }

    pub fn note(&mut self, partition: impl Hash, batch: Option<ProducerStamp>, is_refused: bool) {
        let Some(first) = batch.filter(|batch| batch.base_sequence == 0) else { return };
        let key = FxBuildHasher.hash_one((first.id, partition));
        if !is_refused {
            self.0.remove(&key);
            return;
        }
        if self.0.len() >= MAX_REMEMBERED {
            self.0.clear();
        }
        self.0.insert(key);
    }
}
