//! Advances a log's start offset, by retention or on request, and deletes the segments before it.

use ringmill_core::Offset;

use super::{Cleaner, deletion};
use crate::{
    Log, Unavailable,
    log::{FlushOptions, head::Head, state::Segment},
};

impl Cleaner {
    pub async fn advance_start_offset(&self, log: &Log, offset: Offset) -> Result<(), Unavailable> {
        assert!(offset <= log.high_watermark().offset.max(log.start_offset()));
        let _head = self.head_writer.lock().await;
        if offset <= log.start_offset() {
            return Ok(());
        }
        // The segments must reach the start by themselves, whatever a crash does to the journal.
        // Sealed ones do, and on a full disk a flush may be waiting for this very deletion.
        if offset > log.flusher.sealed_end() {
            let checkpoint = log.flusher.has_rolled(log);
            log.flush(FlushOptions { fsync: true, checkpoint, ..FlushOptions::default() }).await;
        }
        self.check_running(log)?;
        let mut head = Head::of(&log.segments.state());
        head.bounds.start = offset;
        log.or_fail(head.write(log.shared.runtime.disk(), log.dir()).await)?;
        log.segments.set_start_offset(offset, &log.config());
        log.wake_waiters();
        Ok(())
    }

    pub fn allow_retention(&self, is_allowed: bool) {
        self.applies_retention.set(is_allowed);
    }

    pub async fn apply_retention(&self, log: &Log) -> Result<(), Unavailable> {
        let Some(_running) = self.running.try_lock() else { return Ok(()) };
        self.check_running(log)?;
        let Some(end) = self.end_of_unwanted_segments(log) else { return Ok(()) };
        if end == log.end_offset() && end > log.segments.state().active().base_offset {
            log.segments.roll();
        }
        if log.flusher.has_rolled(log) && end > log.flusher.sealed_end() {
            log.flush(FlushOptions { checkpoint: true, ..FlushOptions::default() }).await;
        }
        self.advance_start_offset(log, end).await?;

        let files = log.exclude_readers().await;
        let dropped = log.segments.drop_before_start(log.flusher.sealed_end());
        log.or_fail(deletion::rename_to_deleted(log, &dropped).await)?;
        drop(files);
        deletion::remove_deleted(log, &dropped).await;
        Ok(())
    }

    fn end_of_unwanted_segments(&self, log: &Log) -> Option<Offset> {
        let (state, config) = (log.segments.state(), log.config());
        let expiry = config.retention_ms.zip(log.shared.runtime.expiry_clock_ms());
        let mut remaining_bytes = log.size();
        let is_unwanted = |&(segment, end): &(&Segment, Offset)| {
            remaining_bytes -= u64::from(segment.size);
            let has_expired = expiry.is_some_and(|(limit, now_ms)| {
                now_ms.saturating_sub(segment.newest_timestamp()) > limit
            });
            let is_surplus = config.retention_bytes.is_some_and(|limit| remaining_bytes >= limit);
            segment.size > 0
                && end <= log.last_stable().offset
                && (end <= state.bounds.start
                    || self.applies_retention.get() && (has_expired || is_surplus))
        };
        state.segments_with_ends().take_while(is_unwanted).last().map(|(_, end)| end)
    }
}
