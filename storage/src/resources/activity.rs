//! The counters behind storage's metrics.

use ringmill_core::histogram::Histogram;

/// What a store has done since it was opened.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub journal_commits: Histogram,
    pub segment_commits: Histogram,
    /// Appended ones.
    pub batches: u64,
    pub cache_hits: u64,
    pub cache_misses: u64,
    pub quarantined_bytes: u64,
    pub scrubbed_bytes: u64,
    /// Of ranges and indexes.
    pub repairs: u64,
    /// The sum of all that [`crate::Log::take_load`] counts.
    pub load: u64,
    /// Of records that were handed out as ranges of the page cache.
    pub page_cache_bytes: u64,
}

impl std::ops::Add for Activity {
    type Output = Activity;

    fn add(mut self, other: Activity) -> Activity {
        self.journal_commits += other.journal_commits;
        self.segment_commits += other.segment_commits;
        self.batches += other.batches;
        self.cache_hits += other.cache_hits;
        self.cache_misses += other.cache_misses;
        self.quarantined_bytes += other.quarantined_bytes;
        self.scrubbed_bytes += other.scrubbed_bytes;
        self.repairs += other.repairs;
        self.load += other.load;
        self.page_cache_bytes += other.page_cache_bytes;
        self
    }
}
