//! What a pass must know of transactions: which were aborted, and which still have records.

use std::collections::{BTreeMap, BTreeSet};

use ringmill_core::{Offset, ProducerId, batch::Batch};

use crate::{AbortedTxn, Log};

pub struct CleanedTransactions {
    /// Of the batches last read: the first offset, by producer and marker.
    aborted: BTreeMap<(ProducerId, Offset), Offset>,
    /// The producers that have had a record kept since their last marker.
    with_records: BTreeSet<ProducerId>,
    /// Set if every replica has removed all that this one has. Otherwise a new replica could copy
    /// a transaction's records from another, go on here, and never see that transaction end.
    pub may_remove_markers: bool,
}

impl CleanedTransactions {
    pub fn new(log: &Log) -> CleanedTransactions {
        let (aborted, with_records) = Default::default();
        CleanedTransactions {
            aborted,
            with_records,
            may_remove_markers: log.clean_everywhere() >= log.clean_end(),
        }
    }

    pub fn set_aborted(&mut self, aborted: &[AbortedTxn]) {
        self.aborted =
            aborted.iter().map(|it| ((it.producer, it.marker_offset), it.first_offset)).collect();
    }

    pub fn is_aborted(&self, batch: &Batch<'_>) -> bool {
        let Some(id) = transaction_of(batch) else { return false };
        let next = self.aborted.range((id, batch.base_offset())..).next();
        next.is_some_and(|(&(producer, _), &first)| producer == id && first <= batch.base_offset())
    }

    pub fn note_kept(&mut self, bytes: &[u8]) {
        let batch = Batch::first(bytes).ok().filter(|batch| batch.record_count() > 0);
        self.with_records.extend(batch.as_ref().and_then(transaction_of));
    }

    /// To be asked once of each marker, in order.
    pub fn ends_kept_records(&mut self, marker: &Batch<'_>) -> bool {
        marker.producer().is_some_and(|stamp| self.with_records.remove(&stamp.id))
    }
}

fn transaction_of(batch: &Batch<'_>) -> Option<ProducerId> {
    Some(batch.producer()?.id).filter(|_| batch.is_transactional() && !batch.is_control())
}
