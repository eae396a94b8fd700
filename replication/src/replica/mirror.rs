//! The leader of a mirror, which takes its batches from a link, and its promotion.
//!
//! Batches keep the source's leader epochs, and the partition's own epoch stays above them all. So
//! followers reconcile their logs as usual, and a promotion's epoch parts the source's from ours.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use bytes::{Bytes, BytesMut};
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId,
    batch::{self, Batch, Marker},
    sync::Signal,
};
use ringmill_storage::{AppendError, Retain};

use super::Replica;

/// The mirrors of one shard whose role has changed.
#[derive(Default)]
pub struct MirrorChanges {
    partitions: RefCell<BTreeSet<PartitionId>>,
    /// Also for each new image.
    pub signal: Signal,
}

impl MirrorChanges {
    pub fn is_empty(&self) -> bool {
        self.partitions.borrow().is_empty()
    }

    pub fn take(&self) -> BTreeSet<PartitionId> {
        self.partitions.take()
    }

    pub(super) fn note(&self, id: PartitionId) {
        self.partitions.borrow_mut().insert(id);
        self.signal.notify();
    }
}

/// What a link may do with a mirror. The caller has checked that this broker leads it.
pub struct MirrorLeader<'a>(pub &'a Rc<Replica>);

impl MirrorLeader<'_> {
    /// Appends one of the source's batches, after a gap if there is one.
    pub fn append(&self, bytes: Bytes, retain: Retain, now_ms: i64) -> Result<(), AppendError> {
        let (log, state) = (self.0.log(), self.0.state());
        let fits =
            |batch: &Batch<'_>| state.is_mirror() && batch.leader_epoch() < state.leader_epoch;
        let batch = Batch::first(&bytes).ok().filter(fits);
        let batch = batch.ok_or(AppendError::BadCopy(log.end_offset()))?;
        // The gap may hide where the batch's epoch began, so an earlier epoch would be a false claim.
        // Its bounds are outside the CRC, which must hold before they are believed.
        if batch.base_offset() > log.end_offset() && batch.crc_matches() {
            self.skip_to(batch.base_offset(), batch.leader_epoch(), now_ms)?;
        }
        let old_end = log.end_offset();
        log.append_copy(bytes, retain, now_ms)?;
        self.0.note_append(old_end);
        Ok(())
    }

    /// Fills the log up to `offset` with batches that have no records.
    pub fn skip_to(
        &self,
        offset: Offset,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<(), AppendError> {
        let log = self.0.log();
        while log.end_offset() < offset {
            let end = log.end_offset();
            let count = i32::try_from(offset.0 - end.0).unwrap_or(i32::MAX);
            log.append_copy(batch::filler(end, count, epoch).into(), Retain::Copy, now_ms)?;
            self.0.note_append(end);
        }
        Ok(())
    }

    /// Makes the source's start this log's, once the high watermark is there.
    pub fn adopt_start(&self, start: Offset) {
        self.0.adopt_start(start);
    }
}

/// Each leader of a promoted mirror, or of a restored partition, does this before its first write,
/// since the log of a later one may have more of the source's than an earlier one's had.
pub(super) fn abort_source_transactions(replica: &Replica) {
    let log = replica.log();
    let is_mirrored = |since: Option<Offset>| since.is_some() && since < log.mirrored_end();
    if !is_mirrored(log.first_open_transaction()) {
        return;
    }
    let mut open = log.producers();
    open.retain(|(_, it)| is_mirrored(it.open_since));
    open.sort_by_key(|(_, it)| it.open_since);
    let (epoch, now_ms) = (replica.state().leader_epoch, replica.context.runtime.wall_clock_ms());
    for (producer, view) in open {
        let coordinator_epoch = view.coordinator_epoch.unwrap_or(0);
        let marker = Marker { producer, epoch: view.epoch, commits: false, coordinator_epoch };
        let (bytes, old_end) = (BytesMut::from(&marker.to_batch(now_ms)[..]), log.end_offset());
        // The next review tries again.
        if log.append(bytes, Retain::Copy, epoch, now_ms).is_err() {
            return;
        }
        replica.note_append(old_end);
        tracing::warn!(
            "{replica}: aborted the transaction that producer {producer} of the other cluster left open"
        );
    }
}
