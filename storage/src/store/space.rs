//! Refuses appends before the disk is full, so that all that was taken can be written.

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
    sync::Signal,
};

use super::Shared;
use crate::{
    AppendError,
    reserve::{Need, is_lack_of_space},
};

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

/// How far below `min_free_bytes` an append may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpacePriority {
    /// Not at all.
    Records,
    /// Down to a half: offset commits, without which consumers could not go on, and the like.
    Coordination,
    /// Down to a quarter: what ends a transaction, without which retention could not make room.
    EndTxn,
}

#[derive(Default)]
pub struct Space {
    /// What this shard may still take, as of the last measurement.
    granted: Cell<u64>,
    /// Asked for since then, whether granted or not.
    asked: Cell<u64>,
    expires_at: Cell<Tick>,
    /// The free bytes that no appended batch has a claim on.
    unclaimed: Cell<u64>,
    pub is_full: Cell<bool>,
    pub fullness_changed: Signal,
}

impl Shared {
    /// Whether this succeeds does not depend on `bytes`, or a small batch could overtake a large one.
    pub fn reserve_space(&self, claim: SpacePriority, bytes: u64) -> Result<(), AppendError> {
        let space = &self.space;
        if space.asked.get() >= MEASURE_AFTER_BYTES || self.runtime.now() >= space.expires_at.get()
        {
            self.measure_space();
        }
        let before = space.asked.replace(space.asked.get() + bytes);
        let fits = before < space.granted.get()
            || match claim {
                SpacePriority::Records => false,
                SpacePriority::Coordination => {
                    space.unclaimed.get() > self.config.min_free_bytes / 2
                }
                SpacePriority::EndTxn => space.unclaimed.get() > self.config.min_free_bytes / 4,
            };
        if fits { Ok(()) } else { Err(AppendError::DiskFull) }
    }

    /// Completes when a write of records that has failed with `error` is worth repeating.
    pub async fn make_room(&self, error: io::Error) -> io::Result<()> {
        if self.has_failed() {
            return Err(error);
        }
        self.measure_space();
        self.config.reserve.make_room(&self.runtime, Need::Records, error).await
    }

    /// Appends measure for themselves. But once they are refused, they may stay away.
    pub(super) async fn watch_for_room(&self) {
        let (space, runtime) = (&self.space, &self.runtime);
        while self.wait(&space.fullness_changed, || space.is_full.get()).await {
            let ended = self.wait(&space.fullness_changed, || false);
            runtime.until(runtime.now() + MEASURE_AFTER, ended).await;
            self.measure_space();
        }
    }

    /// Whether there is so much room that `bytes` may go to something that is only nice to have.
    pub fn can_spare(&self, bytes: u64) -> bool {
        self.measure_space();
        4 * bytes < self.space.granted.get()
    }

    /// Makes `file` `needed + extra` bytes long if `extra` can be spared, and says whether it tried.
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
        // It may have got a part, so the caller must trim the file all the same.
        allocated.or_else(|error| if is_lack_of_space(&error) { Ok(()) } else { Err(error) })?;
        Ok(true)
    }

    pub(super) fn measure_space(&self) {
        let (config, space) = (&self.config, &self.space);
        let unclaimed = config.unwritten.spare_bytes(self.runtime.disk(), &config.dir, 0);
        let unclaimed = unclaimed.inspect_err(|error| self.fail(error)).unwrap_or(0);
        space.unclaimed.set(unclaimed);
        space
            .granted
            .set(unclaimed.saturating_sub(config.min_free_bytes) / config.shard_count as u64);
        space.asked.set(0);
        space.expires_at.set(self.runtime.now() + MEASURE_AFTER);

        let (is_full, dir) = (space.granted.get() == 0, &config.dir);
        match (space.is_full.replace(is_full), is_full) {
            (false, true) => {
                tracing::error!("{dir:?} is down to ringmill.min.free.bytes: refusing writes")
            }
            (true, false) => tracing::info!("there is room in {dir:?} again: taking writes"),
            _ => return,
        }
        space.fullness_changed.notify();
    }
}
