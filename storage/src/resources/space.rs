//! Refuses appends before the disk is full, so that all that was taken can be written.

use std::{cell::Cell, io, rc::Rc, time::Duration};

use ringmill_core::{
    runtime::{DirectFile, Runtime, Tick},
    sync::{Budget, Permit},
};

use super::{Health, TaskSignal};
use crate::{
    AppendError, StoreConfig,
    reserve::{WriteKind, is_lack_of_space},
};

/// An append measures free space again if the last measurement is this far or this long ago.
const MEASURE_AFTER_BYTES: u64 = 8 << 20;
const MEASURE_AFTER: Duration = Duration::from_secs(1);
/// How much all logs together may free at a time. More would hold up the file system's journal,
/// and every fsync with it.
pub const FREEING_BYTES: usize = 16 << 20;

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

pub struct DiskSpace {
    runtime: Runtime,
    config: Rc<StoreConfig>,
    health: Rc<Health>,
    /// What this shard may still take, as of the last measurement.
    granted: Cell<u64>,
    /// Asked for since then, whether granted or not.
    asked: Cell<u64>,
    expires_at: Cell<Tick>,
    /// The free bytes that no appended batch has a claim on.
    unclaimed: Cell<u64>,
    is_full: Cell<bool>,
    fullness_changed: TaskSignal,
    /// Of [`FREEING_BYTES`].
    freeing: Rc<Budget>,
}

impl DiskSpace {
    pub fn new(runtime: Runtime, config: Rc<StoreConfig>, health: Rc<Health>) -> DiskSpace {
        DiskSpace {
            runtime,
            config,
            fullness_changed: health.task_signal(),
            health,
            granted: Cell::new(0),
            asked: Cell::new(0),
            expires_at: Cell::default(),
            unclaimed: Cell::new(0),
            is_full: Cell::new(false),
            freeing: Budget::new(FREEING_BYTES),
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full.get()
    }

    /// False once the store has stopped.
    pub async fn until_fullness_changes(&self, known: bool) -> bool {
        self.fullness_changed.wait(|| self.is_full() != known).await
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        let StoreConfig { unwritten, dir, min_free_bytes, .. } = &*self.config;
        unwritten.spare_bytes(self.runtime.disk(), dir, *min_free_bytes).is_ok_and(|it| it >= bytes)
    }

    pub fn note_appended(&self, bytes: u64) {
        self.config.unwritten.update(self.config.shard, |count| count + bytes);
    }

    pub fn note_written(&self, bytes: u64) {
        self.config.unwritten.update(self.config.shard, |count| count - bytes);
    }

    /// Hold it while freeing that many bytes.
    pub async fn permit_to_free(&self, bytes: usize) -> Permit {
        self.freeing.acquire(bytes).await
    }

    /// Whether this succeeds does not depend on `bytes`, or a small batch could overtake a large
    /// one.
    pub fn reserve(&self, priority: SpacePriority, bytes: u64) -> Result<(), AppendError> {
        if self.asked.get() >= MEASURE_AFTER_BYTES || self.runtime.now() >= self.expires_at.get() {
            self.measure();
        }
        let before = self.asked.replace(self.asked.get() + bytes);
        let fits = before < self.granted.get()
            || match priority {
                SpacePriority::Records => false,
                SpacePriority::Coordination => {
                    self.unclaimed.get() > self.config.min_free_bytes / 2
                }
                SpacePriority::EndTxn => self.unclaimed.get() > self.config.min_free_bytes / 4,
            };
        if fits { Ok(()) } else { Err(AppendError::DiskFull) }
    }

    /// Completes when a write of records that has failed with `error` is worth repeating.
    pub async fn make_room(&self, error: io::Error) -> io::Result<()> {
        if self.health.has_failed() {
            return Err(error);
        }
        self.measure();
        self.config.reserve.make_room(&self.runtime, WriteKind::Records, error).await
    }

    /// Appends measure for themselves. But once they are refused, they may stay away.
    pub async fn watch_for_room(&self) {
        let runtime = &self.runtime;
        while self.fullness_changed.wait(|| self.is_full.get()).await {
            let ended = self.fullness_changed.wait(|| false);
            runtime.until(runtime.now() + MEASURE_AFTER, ended).await;
            self.measure();
        }
    }

    /// Whether there is so much room that `bytes` may go to something that is only nice to have.
    pub fn can_spare(&self, bytes: u64) -> bool {
        self.measure();
        4 * bytes < self.granted.get()
    }

    /// Makes `file` `needed + extra` bytes long if `extra` can be spared, and says whether it
    /// tried.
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
        self.asked.update(|asked| asked + extra);
        unwritten.update(shard, |count| count + extra);
        let allocated = file.allocate(needed + extra).await;
        unwritten.update(shard, |count| count - extra);
        // It may have got a part, so the caller must trim the file all the same.
        allocated.or_else(|error| if is_lack_of_space(&error) { Ok(()) } else { Err(error) })?;
        Ok(true)
    }

    pub fn measure(&self) {
        let config = &self.config;
        let unclaimed = config.unwritten.spare_bytes(self.runtime.disk(), &config.dir, 0);
        let unclaimed = unclaimed.inspect_err(|error| self.health.fail(error)).unwrap_or(0);
        self.unclaimed.set(unclaimed);
        self.granted
            .set(unclaimed.saturating_sub(config.min_free_bytes) / config.shard_count as u64);
        self.asked.set(0);
        self.expires_at.set(self.runtime.now() + MEASURE_AFTER);

        let (is_full, dir) = (self.granted.get() == 0, &config.dir);
        match (self.is_full.replace(is_full), is_full) {
            (false, true) => {
                tracing::error!("{dir:?} is down to ringmill.min.free.bytes: refusing writes")
            }
            (true, false) => tracing::info!("there is room in {dir:?} again: taking writes"),
            _ => return,
        }
        self.fullness_changed.notify();
    }
}
