//! Advances a log's start offset, by retention or on request, and deletes the segments before it.

use std::ops::Range;

use ringmill_core::Offset;

use super::{Cleaner, deletion};
use crate::{
    Log, RetentionLimits, Tiering, Unavailable,
    log::{
        FlushOptions,
        head::{Bounds, Head},
        state::Segment,
    },
};

impl Cleaner {
    /// Raises the log's start, and that of its local part, where these are later.
    pub async fn advance_starts(
        &self,
        log: &Log,
        start: Offset,
        local_start: Offset,
    ) -> Result<(), Unavailable> {
        let local_start = local_start.max(start);
        assert!(local_start <= log.high_watermark().offset.max(log.local_start()));
        let is_tiered = log.config().tiering.is_enabled();
        self.change_starts(log, |old| {
            let start = old.log_start().max(start);
            let has_moved = start > old.log_start() || local_start > old.start;
            let remote_start =
                (has_moved && is_tiered || old.remote_start.is_some()).then_some(start);
            Bounds { start: old.start.max(local_start), remote_start, ..old }
        })
        .await
    }

    pub async fn change_starts(
        &self,
        log: &Log,
        change: impl Fn(Bounds) -> Bounds,
    ) -> Result<(), Unavailable> {
        let bounds = || log.segments.state().bounds;
        if change(bounds()) != bounds() {
            log.shared.pending_dirs.until_created(log.id()).await;
        }
        let _head = self.head_writer.lock().await;
        let new = change(bounds());
        if new == bounds() {
            return Ok(());
        }
        // The segments must reach the start by themselves, whatever a crash does to the journal.
        // Sealed ones do, and on a full disk a flush may be waiting for this very deletion.
        if new.start > log.flusher.sealed_end() {
            let checkpoint = log.flusher.has_rolled(log);
            log.flush(FlushOptions { fsync: true, checkpoint, ..FlushOptions::default() }).await;
        }
        // A power cut must not keep the head, and lose the checkpoint that is beyond its start.
        if new.remote_start.is_some() && new.start > bounds().start {
            log.or_fail(log.shared.runtime.disk().sync_dir(log.dir()).await)?;
        }
        self.check_running(log)?;
        let head = Head { bounds: new, ..Head::of(&log.segments.state()) };
        log.or_fail(head.write(log.shared.runtime.disk(), log.dir()).await)?;
        log.segments.set_starts(new, &log.config());
        log.wake_waiters();
        Ok(())
    }

    pub fn allow_retention(&self, is_allowed: bool) {
        self.applies_retention.set(is_allowed);
    }

    pub async fn apply_retention(&self, log: &Log) -> Result<(), Unavailable> {
        let Some(_running) = self.running.try_lock() else { return Ok(()) };
        self.check_running(log)?;
        if self.applies_retention.get() && !log.config().tiering.is_enabled() {
            self.advance_starts(log, log.local_start(), Offset(0)).await?;
        }
        let start = self.end_of_expired_segments(log);
        let Some(end) = start.max(end_of_uploaded_segments(log)) else { return Ok(()) };
        if end == log.end_offset() && end > log.segments.state().active().base_offset {
            log.segments.roll();
        }
        if log.flusher.has_rolled(log) && end > log.flusher.sealed_end() {
            log.flush(FlushOptions { checkpoint: true, ..FlushOptions::default() }).await;
        }
        self.advance_starts(log, start.unwrap_or_default(), end).await?;

        let files = log.exclude_readers().await;
        let dropped = log.segments.drop_before_start(log.flusher.sealed_end());
        log.or_fail(deletion::rename_to_deleted(log, &dropped).await)?;
        drop(files);
        deletion::remove_deleted(log, &dropped).await;
        Ok(())
    }

    fn end_of_expired_segments(&self, log: &Log) -> Option<Offset> {
        let (config, start) = (log.config(), log.start_offset());
        // Records that only the bucket has may be newer than those after them.
        let ms = config.retention_ms.filter(|_| start == log.local_start());
        let limits = Some(RetentionLimits { ms, bytes: config.retention_bytes });
        let limits = limits.filter(|_| self.applies_retention.get()).unwrap_or_default();
        end_of_unwanted_segments(log, start..log.end_offset(), limits)
    }
}

/// Of those that may go from this disk alone. Each replica decides that for itself.
fn end_of_uploaded_segments(log: &Log) -> Option<Offset> {
    let config = log.config();
    let limits = match config.tiering {
        Tiering::On(limits) if config.compaction.is_none() => limits,
        _ => RetentionLimits::default(),
    };
    end_of_unwanted_segments(log, log.local_start()..log.tiered().uploaded().end, limits)
}

/// All before `offsets` are unwanted, and those within if they are over `limits`.
fn end_of_unwanted_segments(
    log: &Log,
    offsets: Range<Offset>,
    limits: RetentionLimits,
) -> Option<Offset> {
    let (state, now_ms) = (log.segments.state(), log.shared.runtime.expiry_clock_ms());
    let mut remaining_bytes = log.size();
    let is_unwanted = |&(segment, end): &(&Segment, Offset)| {
        remaining_bytes -= u64::from(segment.size);
        let is_over = limits.allow_deletion(now_ms, segment.newest_timestamp(), remaining_bytes);
        segment.size > 0
            && end <= log.last_stable().offset
            && (end <= offsets.start || end <= offsets.end && is_over)
    };
    state.segments_with_ends().take_while(is_unwanted).last().map(|(_, end)| end)
}
