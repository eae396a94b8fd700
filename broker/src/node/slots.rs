//! A limit on a count over all shards.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub struct Slots {
    taken: Arc<AtomicUsize>,
    limit: usize,
}

/// One or several. Given back on drop, from any shard.
pub struct Slot {
    taken: Arc<AtomicUsize>,
    count: usize,
}

impl Slots {
    pub fn new(limit: usize) -> Slots {
        Slots { taken: Arc::default(), limit }
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    pub fn take(&self, count: usize) -> Option<Slot> {
        let more = |taken: usize| Some(taken + count).filter(|&total| total <= self.limit);
        self.taken.fetch_update(Relaxed, Relaxed, more).ok()?;
        Some(Slot { taken: self.taken.clone(), count })
    }
}

impl Slot {
    pub fn count(&self) -> usize {
        self.count
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.count, Relaxed);
    }
}
