//! Refuses appends before the disk is full, since a failed write takes the directory offline.

use std::{
    cell::Cell,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crossbeam_utils::CachePadded;
use ringmill_core::{ShardId, runtime::Tick, sync::Signal};

use super::Shared;
use crate::AppendError;

/// An append has free space measured again if the last measurement is this far or this long ago.
const MEASURE_AFTER_BYTES: u64 = 8 << 20;
const MEASURE_AFTER: Duration = Duration::from_secs(1);

/// The bytes that each shard has appended and not yet written to segments. They will need room.
#[derive(Clone, Debug)]
pub struct Unwritten(Arc<[CachePadded<AtomicU64>]>);

impl Unwritten {
    pub fn new(shards: usize) -> Unwritten {
        Unwritten((0..shards).map(|_| CachePadded::default()).collect())
    }

    /// Only the shard itself changes its count.
    pub(super) fn update(&self, shard: ShardId, change: impl FnOnce(u64) -> u64) {
        let count = &self.0[shard.0];
        count.store(change(count.load(Relaxed)), Relaxed);
    }

    fn total(&self) -> u64 {
        self.0.iter().map(|count| count.load(Relaxed)).sum()
    }
}

#[derive(Default)]
pub struct Space {
    /// What this shard may still take, as of the last measurement.
    granted: Cell<u64>,
    /// Asked for since then, whether granted or not.
    asked: Cell<u64>,
    measured_at: Cell<Tick>,
    pub changed: Signal,
}

impl Space {
    /// Whether this succeeds does not depend on `bytes`, or a small batch could overtake a large one.
    pub fn reserve(&self, bytes: u64) -> Result<(), AppendError> {
        let before = self.asked.replace(self.asked.get() + bytes);
        if before == 0 || before + bytes >= MEASURE_AFTER_BYTES {
            self.changed.notify();
        }
        if before < self.granted.get() { Ok(()) } else { Err(AppendError::DiskFull) }
    }
}

impl Shared {
    /// Takes space that is only nice to have, if there was plenty a moment ago.
    pub fn reserve_spare_space(&self, bytes: u64) -> bool {
        let space = &self.space;
        self.runtime.now() - space.measured_at.get() < 2 * MEASURE_AFTER
            && space.asked.get() + 4 * bytes < space.granted.get()
            && space.reserve(bytes).is_ok()
    }

    pub(super) async fn measure_space(&self) -> io::Result<()> {
        let (config, space) = (&self.config, &self.space);
        // Taken first: whatever is written during the measurement counts twice, not never.
        let (unwritten, asked) = (config.unwritten.total(), space.asked.get());
        let free = self.runtime.disk().free_bytes(&config.dir).await?;
        let spare = free.saturating_sub(config.min_free_bytes).saturating_sub(unwritten);
        let granted = spare / config.shard_count as u64;
        space.measured_at.set(self.runtime.now());
        space.asked.set(space.asked.get() - asked);
        if space.granted.replace(granted) > 0 && granted == 0 {
            tracing::error!(
                "only {} MiB are free in {:?}: refusing writes",
                free >> 20,
                config.dir
            );
        }
        Ok(())
    }

    pub(super) async fn watch_space(&self) {
        let space = &self.space;
        while self.wait(&space.changed, || space.asked.get() > 0).await {
            let is_due = || space.asked.get() >= MEASURE_AFTER_BYTES;
            let due = self.wait(&space.changed, is_due);
            self.runtime.until(space.measured_at.get() + MEASURE_AFTER, due).await;
            if let Err(error) = self.measure_space().await {
                self.fail(&error);
            }
        }
    }
}
