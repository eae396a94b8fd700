//! Keeps an idempotent producer's second batch from overtaking a refused first one.
//!
//! A log takes any sequence from a producer that it does not know, as it may have forgotten it. A
//! client can hear of a new leader before that broker does, so its first batch may be refused and
//! its second, already on the wire, taken. The first would then be out of order for good.

use std::hash::Hash;

use ringmill_core::{ProducerId, batch::ProducerStamp};

use crate::bounded_map::BoundedMap;

/// The first batches that one connection or one shard has refused for now, by producer and
/// partition.
#[derive(Clone, Default)]
pub struct FirstBatches(BoundedMap<()>);

impl FirstBatches {
    /// For a replica that comes from another shard. Its entries cannot be told from the others.
    pub fn merge(&mut self, other: FirstBatches) {
        self.0.merge(other.0);
    }

    /// Gives a batch's producer if the log must know it already. That is left to the log, because
    /// the first batch may have got there through another leader.
    pub fn must_be_known(
        &self,
        partition: impl Hash,
        batch: Option<ProducerStamp>,
    ) -> Option<ProducerId> {
        let id = batch.filter(|batch| batch.base_sequence != 0)?.id;
        self.0.contains((id, partition)).then_some(id)
    }

    pub fn note(&mut self, partition: impl Hash, batch: Option<ProducerStamp>, is_refused: bool) {
        let Some(first) = batch.filter(|batch| batch.base_sequence == 0) else { return };
        match is_refused {
            true => self.0.insert((first.id, partition), ()),
            false => _ = self.0.remove((first.id, partition)),
        }
    }
}
