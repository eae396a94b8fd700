//! A limit on a count over all shards.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub struct Slots(Arc<AtomicUsize>);

/// Given back on drop, from any shard.
pub struct Slot(Arc<AtomicUsize>);

impl Slots {
    pub fn new(count: usize) -> Slots {
        Slots(Arc::new(AtomicUsize::new(count)))
    }

    pub fn take(&self) -> Option<Slot> {
        self.0.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).ok()?;
        Some(Slot(self.0.clone()))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}
