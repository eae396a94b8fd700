//! The appender: gives batches their offsets, puts them in the tail cache and queues their commit.

use std::{cell::Cell, ops::Range};

use bytes::{Bytes, BytesMut};
use ringmill_core::{
    LeaderEpoch, Offset,
    batch::{self, Batch},
};

use super::{Log, Retain, recovery::seen_at};
use crate::{AppendError, SpacePriority};

/// For [`Log::take_load`], as measured with small and with large batches.
const NANOSECONDS_PER_BATCH: u64 = 2000;
const BYTES_PER_NANOSECOND: u64 = 2;

/// Where a batch is. For a duplicate, where the original is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub timestamp: i64,
}

#[derive(Default)]
pub struct Appender {
    /// At most one commit is queued or under way, so the stored end never skips a batch.
    is_committing: Cell<bool>,
    may_use_reserve: Cell<bool>,
    /// While the log is about to move to another shard, whose journal is another.
    pub skips_journal: Cell<bool>,
}

impl Appender {
    pub fn allow_use_of_reserve(&self) {
        self.may_use_reserve.set(true);
    }

    pub fn append(
        &self,
        log: &Log,
        mut bytes: BytesMut,
        retain: Retain,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        log.check_writable()?;
        let limit = log.config().segment_bytes;
        if bytes.len() > limit as usize {
            return Err(AppendError::LargerThanSegment { limit });
        }
        let batch = Batch::first(&bytes).expect("the caller validated it");
        if let Some(original) = log.segments.state().producers.check(&batch)? {
            tracing::debug!("{:?} has this batch already, at {}", log.dir(), original.base_offset);
            return Ok(original);
        }
        self.reserve_space_for(log, &batch)?;
        batch::stamp(&mut bytes, log.end_offset(), epoch);
        let appended = self.extend(log, bytes.freeze(), retain, now_ms);
        self.request_commit(log);
        Ok(appended)
    }

    pub fn append_copy(
        &self,
        log: &Log,
        bytes: Bytes,
        retain: Retain,
        now_ms: i64,
    ) -> Result<(), AppendError> {
        log.check_writable()?;
        let end = log.end_offset();
        let bad = AppendError::BadCopy(end);
        let batch = Batch::first(&bytes).ok().filter(Batch::crc_matches).ok_or(bad)?;
        let is_only_gap =
            batch.record_count() == 0 && batch.end_offset() > end && batch.base_offset() < end;
        if !is_only_gap && !log.segments.state().may_be_followed_by(&batch) {
            return Err(bad);
        }
        let gap_end = if is_only_gap { batch.end_offset() } else { batch.base_offset() };
        // A gap lies within one segment.
        let gap = i32::try_from(gap_end.0 - end.0).map_err(|_| bad)?;
        self.reserve_space_for(log, &batch)?;
        if gap > 0 {
            // Compaction keeps the first batch of each epoch, so none begins in a gap. One at the
            // very start takes the next batch's, so that a follower of any earlier one diverges.
            let filler = batch::filler(end, gap, log.last_epoch().unwrap_or(batch.leader_epoch()));
            self.extend(log, filler.into(), Retain::Copy, now_ms);
        }
        if !is_only_gap {
            self.extend(log, bytes, retain, now_ms);
        }
        self.request_commit(log);
        Ok(())
    }

    /// Appends a journalled batch unless the log has it. False if it leaves a gap.
    pub fn restore(&self, log: &Log, batch: &Batch<'_>) -> bool {
        let continues = log.segments.state().is_continued_by(batch);
        if continues {
            let now_ms = log.shared.runtime.wall_clock_ms();
            self.extend(
                log,
                Bytes::copy_from_slice(batch.bytes()),
                Retain::Copy,
                seen_at(batch, now_ms),
            );
            log.watermarks.skip_to(log.end());
        }
        continues || batch.end_offset() <= log.end_offset()
    }

    /// Ends a commit, and queues the next if batches came meanwhile.
    pub fn finish_commit(&self, log: &Log) {
        if log.availability().is_err() {
            return;
        }
        if log.watermarks.stored() == log.end() {
            self.is_committing.set(false);
        } else {
            log.shared.commits.push(log.this.clone());
        }
        if log.stored_position() - log.flusher.written() >= log.shared.config.write_behind_bytes {
            log.flusher.request_write_behind(log);
        }
    }

    fn reserve_space_for(&self, log: &Log, batch: &Batch<'_>) -> Result<(), AppendError> {
        let is_urgent = batch.is_control() || self.may_use_reserve.get();
        let priority = if is_urgent { SpacePriority::EndTxn } else { SpacePriority::Records };
        log.shared.space.reserve(priority, batch.size() as u64)
    }

    fn request_commit(&self, log: &Log) {
        if !self.is_committing.replace(true) {
            log.shared.commits.push(log.this.clone());
        }
    }

    /// Adds a stamped batch that continues the log.
    fn extend(&self, log: &Log, bytes: Bytes, retain: Retain, now_ms: i64) -> Appended {
        let batch = Batch::first(&bytes).expect("the caller checked it");
        let timestamp = batch.max_timestamp();
        let (Range { start, end }, has_rolled) = log.segments.append(&batch, &log.config(), now_ms);
        if has_rolled {
            // So that the closed segment is soon complete on the disk.
            log.flusher.request_write_behind(log);
        }

        let mut tail = log.tail.borrow_mut();
        let memory_before = tail.memory_bytes();
        let new_entry = tail
            .push(bytes, retain, start, end, log.shared.cache.added_bytes())
            .then(|| log.this.clone());
        let memory_added = tail.memory_bytes() - memory_before;
        drop(tail);
        log.shared.note_appended(end.position - start.position);
        log.shared.activity.borrow_mut().batches += 1;
        log.note_load(
            NANOSECONDS_PER_BATCH + (end.position - start.position) / BYTES_PER_NANOSECOND,
        );
        log.shared.cache.add(memory_added, new_entry, || log.shared.runtime.recent());
        Appended { base_offset: start.offset, end_offset: end.offset, timestamp }
    }
}
