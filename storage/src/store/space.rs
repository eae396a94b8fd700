//! Refuses appends before the disk is full, since a failed write takes the directory offline.

use std::{cell::Cell, io, time::Duration};

use ringmill_core::sync::Signal;

use super::Shared;
use crate::AppendError;

/// Free space is measured again after this many bytes, or this long, if anything was appended.
const MEASURE_AFTER_BYTES: u64 = 8 << 20;
const MEASURE_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Space {
    /// What this shard may still take, as of the last measurement.
    granted: Cell<u64>,
    /// Asked for since then, whether granted or not.
    asked: Cell<u64>,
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

    /// Takes space that is only nice to have, if there is plenty.
    pub fn reserve_spare(&self, bytes: u64) -> bool {
        self.asked.get() + 4 * bytes < self.granted.get() && self.reserve(bytes).is_ok()
    }
}

impl Shared {
    pub(super) async fn measure_space(&self) -> io::Result<()> {
        let (config, space) = (&self.config, &self.space);
        // Taken first: whatever is written during the measurement counts twice, not never.
        let (unwritten, asked) = (self.unwritten_bytes.get(), space.asked.get());
        let free = self.runtime.disk().free_bytes(&config.dir).await?;
        let share = free.saturating_sub(config.min_free_bytes) / config.shard_count as u64;
        let granted = share.saturating_sub(unwritten);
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
            self.runtime.until(self.runtime.now() + MEASURE_AFTER, due).await;
            if let Err(error) = self.measure_space().await {
                self.fail(&error);
            }
        }
    }
}
