//! Removes the records that a later one of their key has replaced.
//!
//! A pass maps as many dirty keys as its budget holds, and rewrites the log up to there, oldest
//! segment first. So a tombstone is never gone while something that it deleted is left. Passes
//! repeat until all that was dirty at the start is clean.

use std::{io, time::Duration};

use ringmill_core::Offset;

use super::{Cleaner, pass::Pass};
use crate::{
    AppendError, CompactionBudget, CompactionConfig, Log, ReadError, Unavailable,
    log::{FlushOptions, state::Segment},
};

/// A failure is mostly damage or a full disk, and each attempt reads much of the log.
const RETRY_BACKOFF: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum CompactionError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] AppendError),
    /// Of a write.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a segment would grow beyond 2 GiB")]
    TooLarge,
}

impl Cleaner {
    pub fn note_clean_everywhere(&self, offset: Offset) {
        self.clean_everywhere.update(|known| known.max(offset));
    }

    pub fn clean_everywhere(&self) -> Offset {
        self.clean_everywhere.get()
    }

    pub fn compaction_need(&self, log: &Log) -> Option<f64> {
        let (config, now) = (log.config().compaction?, log.shared.runtime.now());
        if self.compaction_failed_at.get().is_some_and(|at| now - at < RETRY_BACKOFF) {
            return None;
        }
        self.check_running(log).ok()?;
        let (state, clean_end) = (log.segments.state(), log.clean_end());
        let cleanable_end = cleanable_end(log, &config);
        let (mut clean_bytes, mut dirty_bytes, mut has_overdue) = (0, 0, false);
        for (segment, end) in state.segments_with_ends().take_while(|it| it.1 <= cleanable_end) {
            *(if end <= clean_end { &mut clean_bytes } else { &mut dirty_bytes }) +=
                u64::from(segment.size);
            has_overdue |= end > clean_end && is_overdue(log, segment, &config);
        }
        let ratio = dirty_bytes as f64 / (clean_bytes + dirty_bytes).max(1) as f64;
        (has_overdue || dirty_bytes > 0 && ratio >= config.min_dirty_ratio).then_some(ratio)
    }

    pub async fn roll_if_overdue(&self, log: &Log) {
        let Some(config) = log.config().compaction else { return };
        // A record with an old timestamp is overdue on arrival, and each roll costs a compaction.
        let (now, lag) =
            (log.shared.runtime.now(), Duration::from_millis(config.max_lag_ms as u64));
        let has_waited = self.rolled_for_lag_at.get().is_none_or(|at| now - at >= lag);
        if has_waited
            && is_overdue(log, log.segments.state().active(), &config)
            && self.check_running(log).is_ok()
        {
            self.rolled_for_lag_at.set(Some(now));
            log.segments.roll();
            log.flush(FlushOptions { checkpoint: true, ..FlushOptions::default() }).await;
        }
    }

    pub async fn compact(&self, log: &Log, budget: &dyn Fn() -> CompactionBudget) {
        let Some(config) = log.config().compaction else { return };
        let target = cleanable_end(log, &config);
        // Retention skips a log while a pass has it, so it gets its turn before each.
        while self.apply_retention(log).await.is_ok() && log.clean_end() < target {
            let _running = self.running.lock().await;
            let Err(cause) = Pass::new(log, config, budget).run(target).await else {
                self.compaction_failed_at.set(None);
                continue;
            };
            if let CompactionError::Io(error) = &cause {
                log.shared.health.note_failed_change(error);
            }
            if self.check_running(log).is_ok() && log.config().compaction.is_some() {
                tracing::error!(
                    "cannot compact {:?}: {cause}; trying again in {RETRY_BACKOFF:?}",
                    log.dir()
                );
                self.compaction_failed_at.set(Some(log.shared.runtime.now()));
            }
            return;
        }
    }
}

/// A boundary between segments.
fn cleanable_end(log: &Log, config: &CompactionConfig) -> Offset {
    let (state, clean_end) = (log.segments.state(), log.clean_end());
    let limit = log.flusher.sealed_end().min(log.last_stable().offset);
    let newest_allowed =
        log.shared.runtime.expiry_clock_ms().map(|now_ms| now_ms.saturating_sub(config.min_lag_ms));
    let is_cleanable = |&(segment, end): &(&Segment, Offset)| {
        let is_old_enough =
            config.min_lag_ms == 0 || Some(segment.newest_timestamp()) <= newest_allowed;
        segment.base_offset < end && end <= limit && (end <= clean_end || is_old_enough)
    };
    state.segments_with_ends().take_while(is_cleanable).last().map_or(Offset(0), |it| it.1)
}

fn is_overdue(log: &Log, segment: &Segment, config: &CompactionConfig) -> bool {
    let is_late = |now_ms: i64| now_ms.saturating_sub(segment.first_timestamp) > config.max_lag_ms;
    segment.size > 0 && log.shared.runtime.expiry_clock_ms().is_some_and(is_late)
}
