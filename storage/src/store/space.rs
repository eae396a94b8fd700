//! Refuses appends before the disk is full, since a failed write takes the directory offline.

use std::{
    cell::Cell,
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crossbeam_utils::CachePadded;
use ringmill_core::{
    ShardId,
    runtime::{DirectFile, Disk, Tick},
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

    /// The free bytes in `dir` that neither these nor `min_free_bytes` have a claim on.
    pub fn spare_bytes(&self, disk: &dyn Disk, dir: &Path, min_free_bytes: u64) -> io::Result<u64> {
        // Taken first: whatever is written during the measurement counts twice, not never.
        let unwritten: u64 = self.0.iter().map(|count| count.load(Relaxed)).sum();
        Ok(disk.capacity(dir)?.free_bytes.saturating_sub(min_free_bytes).saturating_sub(unwritten))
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
    /// Whether half of `min_free_bytes` is still there.
    has_reserve: Cell<bool>,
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

    /// For the small writes that end transactions, without which retention could not make room.
    pub fn reserve_space_urgently(&self, bytes: u64) -> Result<(), AppendError> {
        self.reserve_space(bytes)
            .or_else(|full| self.space.has_reserve.get().then_some(()).ok_or(full))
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
        let reserve = config.min_free_bytes / 2;
        let spare = config.unwritten.spare_bytes(
            self.runtime.disk(),
            &config.dir,
            config.min_free_bytes - reserve,
        );
        let spare = spare.inspect_err(|error| self.fail(error)).unwrap_or(0);
        space.has_reserve.set(spare > 0);
        space.granted.set(spare.saturating_sub(reserve) / config.shard_count as u64);
        space.asked.set(0);
        space.expires_at.set(self.runtime.now() + MEASURE_AFTER);

        let (is_full, dir) = (space.granted.get() == 0, &config.dir);
        match (space.is_full.replace(is_full), is_full) {
            (false, true) => {
                tracing::error!("{dir:?} is down to ringmill.min.free.bytes: refusing writes")
            }
            (true, false) => tracing::info!("there is room in {dir:?} again: taking writes"),
            _ => {}
        }
    }
}
