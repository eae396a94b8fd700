//! A store's background tasks: writing behind the journal, checkpoints, and trimming when idle.

use std::{
    io,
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
/// A shard's checkpoint may take 1/32 of the bytes between two of them, or this much.
const MIN_SHARD_CHECKPOINT_BYTES: u64 = 64 << 10;

/// The cache keeps what readers have needed within this time.
const CACHE_REVIEW_INTERVAL: Duration = Duration::from_secs(120);

/// It sets no timer while the cache is at its smallest.
pub async fn shrink_cache(shared: &Shared) {
    let (cache, runtime) = (&shared.cache, &shared.runtime);
    while cache.until_grown().await {
        cache.forget_reads();
        if runtime
            .until(runtime.now() + CACHE_REVIEW_INTERVAL, cache.until_stopped())
            .await
            .is_none()
        {
            while cache.shrink(runtime.now()) {
                runtime.yield_if_needed().await;
            }
        }
    }
}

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

/// Keeps what recovery must scan under `recovery_bytes`.
pub async fn advance_recovery_points(shared: &Shared) {
    while shared.backlog.until_over_limit().await {
        let logs = logs_to_checkpoint(shared);
        if !logs.is_empty() {
            checkpoint(shared, logs).await.unwrap_or_else(|error| shared.health.fail(&error));
        }
        // A log that is being closed counts until that is done, and is not waited for.
        shared.runtime.yield_if_needed().await;
    }
}

/// All but those with the least to scan, which together have an eighth of the limit.
fn logs_to_checkpoint(shared: &Shared) -> Vec<Rc<Log>> {
    let (mut logs, mut bytes) = (shared.logs.all(), 0);
    logs.retain(|log| log.availability().is_ok());
    logs.sort_by_cached_key(|log| log.bytes_past_recovery_point());
    logs.retain(|log| {
        bytes += log.bytes_past_recovery_point();
        bytes > shared.config.recovery_bytes / 8
    });
    logs
}

async fn checkpoint(shared: &Shared, logs: Vec<Rc<Log>>) -> io::Result<()> {
    async fn enter(log: Rc<Log>) -> Option<(u64, Rc<Log>)> {
        Some((log.enter_in_shard_checkpoint().await?, log))
    }
    let logs = logs.into_iter().rev().take_while(|_| shared.health.is_running());
    let entering = stream::iter(logs).map(enter).buffer_unordered(CONCURRENT_LOGS);
    let entered: Vec<_> = entering.collect().await;

    let max_bytes = (shared.config.recovery_bytes / 32).max(MIN_SHARD_CHECKPOINT_BYTES);
    let leaving = shared.checkpoint.end_round(max_bytes).into_iter();
    let own = FlushOptions { checkpoint: true, ..FlushOptions::default() };
    flush_all(leaving.filter_map(|id| Some((shared.logs.get(id)?, own)))).await;
    if shared.health.is_running() {
        shared.checkpoint.save(shared.runtime.disk(), &shared.config).await?;
        entered.into_iter().flatten().for_each(|(end, log)| log.advance_recovery_point(end));
    }
    Ok(())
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
