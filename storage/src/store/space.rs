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
use ringmill_core::{
    ShardId,
    runtime::{DirectFile, Tick},
};

use super::Shared;
use crate::AppendError;

/// An append measures free space again if the last measurement is this far or this long ago.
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
    expires_at: Cell<Tick>,
    is_full: Cell<bool>,
}

impl Shared {
    /// Whether this succeeds does not depend on `bytes`, or a small batch could overtake a large one.
    pub fn reserve_space(&self, bytes: u64) -> Result<(), AppendError> {
        let space = &self.space;
        if space.asked.get() >= MEASURE_AFTER_BYTES || self.runtime.now() >= space.expires_at.get()
        {
            self.measure_space();
        }
        let before = space.asked.replace(space.asked.get() + bytes);
        if before < space.granted.get() { Ok(()) } else { Err(AppendError::DiskFull) }
    }

    /// Whether there is so much room that `bytes` may go to something that is only nice to have.
    pub fn can_spare(&self, bytes: u64) -> bool {
        self.measure_space();
        4 * bytes < self.space.granted.get()
    }

    /// Makes `file` `needed + extra` bytes long if `extra` can be spared, and says whether it did.
    pub async fn preallocate(
        &self,
        file: &dyn DirectFile,
        needed: u64,
        extra: u64,
    ) -> io::Result<bool> {
        if !self.can_spare(extra) {
            return Ok(false);
        }
        let (unwritten, shard) = (&self.config.unwritten, self.config.shard);
        self.space.asked.update(|asked| asked + extra);
        unwritten.update(shard, |count| count + extra);
        let allocated = file.allocate(needed + extra).await;
        unwritten.update(shard, |count| count - extra);
        allocated.map(|()| true)
    }

    fn measure_space(&self) {
        let (config, space) = (&self.config, &self.space);
        // Taken first: whatever is written during the measurement counts twice, not never.
        let unwritten = config.unwritten.total();
        let free = self.runtime.disk().free_bytes(&config.dir);
        let free = free.inspect_err(|error| self.fail(error)).unwrap_or(0);
        let spare = free.saturating_sub(config.min_free_bytes).saturating_sub(unwritten);
        space.granted.set(spare / config.shard_count as u64);
        space.asked.set(0);
        space.expires_at.set(self.runtime.now() + MEASURE_AFTER);

        let (is_full, dir) = (space.granted.get() == 0, &config.dir);
        match (space.is_full.replace(is_full), is_full) {
            (false, true) => {
                tracing::error!("only {} MiB are free in {dir:?}: refusing writes", free >> 20)
            }
            (true, false) => tracing::info!("there is room in {dir:?} again: taking writes"),
            _ => {}
        }
    }
}
