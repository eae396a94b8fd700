//! A limit on a count over all shards.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub struct CountLimit {
    taken: Arc<AtomicUsize>,
    limit: usize,
}

/// One or several. Given back on drop, from any shard.
pub struct Reservation {
    taken: Arc<AtomicUsize>,
    count: usize,
}

impl CountLimit {
    pub fn new(limit: usize) -> CountLimit {
        CountLimit { taken: Arc::default(), limit }
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    pub fn take(&self, count: usize) -> Option<Reservation> {
        let more = |taken: usize| Some(taken + count).filter(|&total| total <= self.limit);
        self.taken.fetch_update(Relaxed, Relaxed, more).ok()?;
        Some(Reservation { taken: self.taken.clone(), count })
    }
}

impl Reservation {
    pub fn count(&self) -> usize {
        self.count
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.count, Relaxed);
    }
}
