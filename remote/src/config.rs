//! What whoever opens a bucket says of it.

use std::time::Duration;

use ringmill_core::throttle::Throttle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteConfig {
    /// The bucket is no further behind than this.
    pub upload_interval: Duration,
    pub task_interval: Duration,
    pub request_timeout: Duration,
    /// One shard's, for each of uploads and downloads of whole objects.
    pub buffer_bytes: usize,
    pub sizes: Sizes,
}

/// Readers depend on none of these. They have no settings, and only tests change them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// What one ranged read takes, unless a single batch is larger.
    pub block_bytes: usize,
    /// One PUT takes this quickly, so none is sent in parts, and a failure loses little.
    pub segment_bytes: usize,
    pub page_segments: usize,
    /// A quiet partition's small segments are uploaded again as one, once it has so many.
    pub merged_segments: usize,
}

/// All shards of a broker share them.
#[derive(Default)]
pub struct Throttles {
    pub copy: Throttle,
    pub fetch: Throttle,
}

impl Default for Sizes {
    fn default() -> Sizes {
        Sizes {
            block_bytes: 1 << 20,
            segment_bytes: 16 << 20,
            page_segments: 1024,
            merged_segments: 16,
        }
    }
}

impl RemoteConfig {
    /// How often to look for work. A look that finds none sends no request.
    pub fn tick(&self) -> Duration {
        self.task_interval.min(self.upload_interval / 16).min(Duration::from_secs(1))
    }

    /// How often to look for objects that a late request has left behind.
    pub fn sweep_interval(&self) -> Duration {
        self.upload_interval.saturating_mul(48)
    }

    /// The pause after so many failures in a row.
    pub fn backoff(&self, failures: u32) -> Duration {
        let longest = (self.upload_interval / 8).min(Duration::from_secs(10));
        (self.tick() / 4 * (1 << failures.min(10))).min(longest)
    }
}
