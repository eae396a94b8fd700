//! Removes the records that a later one of their key has replaced.
//!
//! A pass maps as many dirty keys as its budget holds, and rewrites the log up to there, oldest
//! segment first. So a tombstone is never gone while something that it deleted is left. Passes
//! repeat until all that was dirty at the start is clean.

mod key_map;
mod pass;
mod rewritten;
mod verdicts;

use std::{io, time::Duration};

use ringmill_core::Offset;

use self::pass::Pass;
use super::{AppendError, Chores, Log, ReadError, Unavailable, state::Segment};
use crate::{CompactionBudget, CompactionConfig};

/// A failure is mostly damage or a full disk, and each attempt reads much of the log.
const RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
enum Abandoned {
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

impl Log {
    /// No readable record before this has an earlier one of its key.
    pub fn clean_end(&self) -> Offset {
        let bounds = self.state.borrow().bounds;
        bounds.clean_end.max(bounds.start)
    }

    /// Says that every replica's [`Log::clean_end`] has reached `offset`. Only tombstones before
    /// that may go: no replica has what they deleted, and so none can bring it back.
    pub fn note_clean_everywhere(&self, offset: Offset) {
        self.clean_everywhere.update(|known| known.max(offset));
    }

    pub fn clean_everywhere(&self) -> Offset {
        self.clean_everywhere.get()
    }

    /// The share of the log that is dirty, if a compaction is due.
    pub fn compaction_need(&self) -> Option<f64> {
        let (config, now) = (self.config.get().compaction?, self.shared.runtime.now());
        if self.compaction_failed_at.get().is_some_and(|at| now - at < RETRY_AFTER) {
            return None;
        }
        self.check_upkeep().ok()?;
        let (state, clean_end) = (self.state.borrow(), self.clean_end());
        let cleanable_end = self.cleanable_end(&config);
        let (mut clean_bytes, mut dirty_bytes, mut is_overdue) = (0, 0, false);
        for (segment, end) in state.segments_with_ends().take_while(|it| it.1 <= cleanable_end) {
            *(if end <= clean_end { &mut clean_bytes } else { &mut dirty_bytes }) +=
                u64::from(segment.size);
            is_overdue |= end > clean_end && self.is_overdue(segment, &config);
        }
        let ratio = dirty_bytes as f64 / (clean_bytes + dirty_bytes).max(1) as f64;
        (is_overdue || dirty_bytes > 0 && ratio >= config.min_dirty_ratio).then_some(ratio)
    }

    /// Closes the newest segment if `max.compaction.lag.ms` demands that it be compacted.
    pub async fn roll_if_overdue(&self) {
        let Some(config) = self.config.get().compaction else { return };
        // A record with an old timestamp is overdue on arrival, and each roll costs a compaction.
        let (now, lag) =
            (self.shared.runtime.now(), Duration::from_millis(config.max_lag_ms as u64));
        let has_waited = self.rolled_for_lag_at.get().is_none_or(|at| now - at >= lag);
        if has_waited
            && self.is_overdue(self.state.borrow().active(), &config)
            && self.check_upkeep().is_ok()
        {
            self.rolled_for_lag_at.set(Some(now));
            self.state.borrow_mut().roll();
            self.flush(Chores { checkpoint: true, ..Chores::default() }).await;
        }
    }

    /// Compacts all that may be, within a budget that may change meanwhile. Do not drop the future: closing the log ends it soon.
    pub async fn compact(&self, budget: &dyn Fn() -> CompactionBudget) {
        let Some(config) = self.config.get().compaction else { return };
        let target = self.cleanable_end(&config);
        // Retention skips a log while a pass has it, so it gets its turn before each.
        while self.apply_retention().await.is_ok() && self.clean_end() < target {
            let _upkeep = self.upkeep.lock().await;
            let Err(cause) = Pass::new(self, config, budget).run(target).await else { continue };
            if let Abandoned::Io(error) = &cause {
                self.shared.note_failed_change(error);
            }
            if self.check_upkeep().is_ok() && self.config.get().compaction.is_some() {
                tracing::error!(
                    "cannot compact {:?}: {cause}; trying again in {RETRY_AFTER:?}",
                    self.dir
                );
                self.compaction_failed_at.set(Some(self.shared.runtime.now()));
            }
            return;
        }
    }

    pub(crate) fn compacted_end(&self) -> Offset {
        self.state.borrow().bounds.compacted_end
    }

    /// A boundary between segments.
    fn cleanable_end(&self, config: &CompactionConfig) -> Offset {
        let (state, clean_end) = (self.state.borrow(), self.clean_end());
        let limit = self.settled_end.get().min(self.last_stable().offset);
        let newest_allowed = self
            .shared
            .runtime
            .expiry_clock_ms()
            .map(|now_ms| now_ms.saturating_sub(config.min_lag_ms));
        let is_cleanable = |&(segment, end): &(&Segment, Offset)| {
            let is_old_enough =
                config.min_lag_ms == 0 || Some(segment.newest_timestamp()) <= newest_allowed;
            segment.base_offset < end && end <= limit && (end <= clean_end || is_old_enough)
        };
        state.segments_with_ends().take_while(is_cleanable).last().map_or(Offset(0), |it| it.1)
    }

    fn is_overdue(&self, segment: &Segment, config: &CompactionConfig) -> bool {
        let is_late =
            |now_ms: i64| now_ms.saturating_sub(segment.first_timestamp) > config.max_lag_ms;
        segment.size > 0 && self.shared.runtime.expiry_clock_ms().is_some_and(is_late)
    }
}
