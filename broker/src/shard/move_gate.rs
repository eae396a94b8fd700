//! Holds requests back while a partition moves between shards.
//!
//! A Produce waits only if it is for that partition, and a Fetch that the move has failed is repeated.
//! The rarer requests that use replicas all wait, and the move waits for those under way.

use std::cell::Cell;

use ringmill_core::{PartitionId, sync::Signal};

/// One shard's.
#[derive(Default)]
pub struct MoveGate {
    moving: Cell<Option<PartitionId>>,
    closings: Cell<u64>,
    pins: Cell<usize>,
    changed: Signal,
}

/// No partition changes its shard while this is held.
pub struct RoutesPin<'a>(&'a MoveGate);

impl MoveGate {
    pub fn moving(&self) -> Option<PartitionId> {
        self.moving.get()
    }

    /// For [`MoveGate::has_closed_since`].
    pub fn mark(&self) -> u64 {
        self.closings.get() - u64::from(self.moving().is_some())
    }

    /// Whether a route that was looked up at `mark` may be out of date.
    pub fn has_closed_since(&self, mark: u64) -> bool {
        self.closings.get() != mark
    }

    pub async fn until_open(&self) {
        self.changed.until(|| self.moving().is_none()).await
    }

    pub async fn pin(&self) -> RoutesPin<'_> {
        self.until_open().await;
        self.pins.update(|pins| pins + 1);
        RoutesPin(self)
    }

    pub fn close(&self, moving: PartitionId) {
        self.moving.set(Some(moving));
        self.closings.update(|closings| closings + 1);
    }

    pub async fn until_unpinned(&self) {
        self.changed.until(|| self.pins.get() == 0).await
    }

    pub fn open(&self) {
        self.moving.set(None);
        self.changed.notify();
    }
}

impl Drop for RoutesPin<'_> {
    fn drop(&mut self) {
        self.0.pins.update(|pins| pins - 1);
        self.0.changed.notify();
    }
}
