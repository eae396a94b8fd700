//! Background work on logs: writing behind the journal, recovery points, and tidying when idle.

use std::{
    cmp::Reverse,
    rc::{Rc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, stream};

use super::Shared;
use crate::{Log, log::Chores};

/// How many logs one kind of work, such as opening, flushing or deleting, handles at a time.
pub const CONCURRENT_LOGS: usize = 8;
/// How much all logs together may free at a time. More would hold up the file system's journal,
/// and every sync with it.
pub const FREEING_BYTES: usize = 16 << 20;
/// After one such period without an append, segments are completed and trimmed.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// An idle log with less than this to scan is not worth a checkpoint's syncs.
const IDLE_CHECKPOINT_BYTES: u64 = 1 << 20;

/// Flushes each log with its chores, a few at a time, taking them from `work` only as it goes.
pub async fn flush_all(work: impl Iterator<Item = (Rc<Log>, Chores)>) {
    let flush = async |(log, chores): (Rc<Log>, Chores)| log.flush(chores).await;
    stream::iter(work).for_each_concurrent(CONCURRENT_LOGS, flush).await
}

impl Shared {
    pub(super) async fn write_behind(&self) {
        let next = async |()| {
            let has_work = || !self.to_write.borrow().is_empty();
            let is_running = self.wait(&self.write_wanted, has_work).await;
            is_running.then(|| (self.to_write.borrow_mut().pop_front(), ()))
        };
        let write = async |queued: Option<Weak<Log>>| {
            if let Some(log) = queued.and_then(|log| log.upgrade()) {
                log.write_behind().await;
            }
        };
        stream::unfold((), next).for_each_concurrent(CONCURRENT_LOGS, write).await
    }

    /// Keeps what recovery must scan under `recovery_bytes`, taking the largest logs first.
    pub(super) async fn advance_recovery_points(&self) {
        let limit = self.config.recovery_bytes;
        let past_points = || self.bytes_past_recovery_points.get();
        while self.wait(&self.checkpoint_wanted, || past_points() > limit).await {
            let mut logs = self.open_logs();
            logs.sort_by_cached_key(|log| Reverse(log.bytes_past_recovery_point()));
            let chores = Chores { checkpoint: true, ..Chores::default() };
            let needed = logs.into_iter().take_while(|_| past_points() > limit / 2);
            flush_all(needed.map(|log| (log, chores))).await;
            // A log that is being closed counts until that is done, and its flush does not wait.
            self.runtime.yield_if_needed().await;
        }
    }

    /// Leaves an idle shard's segments as Kafka's tools expect them. It then sets no timer.
    pub(super) async fn tidy_when_idle(&self) {
        while self.wait(&self.became_busy, || self.is_busy.get()).await {
            let appended = self.appended_bytes.get();
            let is_still_idle = || self.appended_bytes.get() == appended && self.is_running();
            let stopped = self.wait(&self.became_busy, || false);
            self.runtime.until(self.runtime.now() + IDLE_AFTER, stopped).await;
            let tidy = |log: Rc<Log>| {
                let checkpoint = log.bytes_past_recovery_point() >= IDLE_CHECKPOINT_BYTES;
                (log, Chores { sync: true, trim: true, checkpoint })
            };
            if is_still_idle() {
                flush_all(self.open_logs().into_iter().take_while(|_| is_still_idle()).map(tidy))
                    .await;
            }
            if is_still_idle() {
                self.is_busy.set(false);
                self.cache.forget_dropped_logs();
            }
        }
    }
}
