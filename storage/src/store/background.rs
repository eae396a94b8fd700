//! A store's background tasks: writing behind the journal, checkpoints, and trimming when idle.

use std::{
    cmp::Reverse,
    rc::{Rc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, stream};

use crate::{
    CONCURRENT_LOGS, Log,
    log::{FlushOptions, Shared, flush_all},
};

/// After one such period without an append, segments are completed and trimmed.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// An idle log with less than this to scan is not worth a checkpoint's fsyncs.
const IDLE_CHECKPOINT_BYTES: u64 = 1 << 20;

pub async fn write_behind(shared: &Shared) {
    let queue = &shared.write_behind;
    let next = async |()| {
        let is_running = queue.wait(|| !queue.is_empty()).await;
        is_running.then(|| (queue.pop(), ()))
    };
    let write = async |queued: Option<Weak<Log>>| {
        if let Some(log) = queued.and_then(|log| log.upgrade()) {
            log.write_behind().await;
        }
    };
    stream::unfold((), next).for_each_concurrent(CONCURRENT_LOGS, write).await
}

/// Keeps what recovery must scan under `recovery_bytes`, taking the largest logs first.
pub async fn advance_recovery_points(shared: &Shared) {
    while shared.backlog.until_over_limit().await {
        let mut logs = shared.logs.all();
        logs.sort_by_cached_key(|log| Reverse(log.bytes_past_recovery_point()));
        let options = FlushOptions { checkpoint: true, ..FlushOptions::default() };
        let needed = logs.into_iter().take_while(|_| shared.backlog.is_over_half_limit());
        flush_all(needed.map(|log| (log, options))).await;
        // A log that is being closed counts until that is done, and its flush does not wait.
        shared.runtime.yield_if_needed().await;
    }
}

/// Leaves an idle shard's segments as Kafka's tools expect them. It then sets no timer.
pub async fn trim_when_idle(shared: &Shared) {
    while shared.idle.until_busy().await {
        let appended = shared.idle.appended_bytes();
        let is_still_idle =
            || shared.idle.appended_bytes() == appended && shared.health.is_running();
        let stopped = shared.idle.until_stopped();
        shared.runtime.until(shared.runtime.now() + IDLE_AFTER, stopped).await;
        let trim = |log: Rc<Log>| {
            let checkpoint = log.bytes_past_recovery_point() >= IDLE_CHECKPOINT_BYTES;
            (log, FlushOptions { fsync: true, trim: true, checkpoint })
        };
        if is_still_idle() {
            flush_all(shared.logs.all().into_iter().take_while(|_| is_still_idle()).map(trim))
                .await;
        }
        if is_still_idle() {
            shared.idle.mark_idle();
            shared.cache.forget_dropped_logs();
        }
    }
}
