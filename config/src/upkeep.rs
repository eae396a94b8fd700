//! When retention, compaction and the scrubber run, and what they may use.

use std::time::Duration;

use ringmill_core::runtime::BLOCK_BYTES;
use ringmill_storage::{CompactionBudget, Log, ScrubConfig};

use super::Settings;

/// Kafka allows no pause at all, which would keep a core busy.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// Searches in a fuller map take very long.
const MAX_LOAD_FACTOR: f64 = 0.95;

impl Settings {
    pub fn retention_interval(&self) -> Duration {
        Duration::from_millis(self.values.number("log.retention.check.interval.ms")).max(MIN_PAUSE)
    }

    pub fn compaction_backoff(&self) -> Duration {
        Duration::from_millis(self.values.number("log.cleaner.backoff.ms")).max(MIN_PAUSE)
    }

    /// Over all shards.
    pub fn concurrent_compactions(&self) -> usize {
        if self.values.is("log.cleaner.enable", "true") {
            self.values.number("log.cleaner.threads")
        } else {
            0
        }
    }

    /// One shard's share. `None` if the scrubber is off.
    pub fn scrub_config(&self, shards: usize) -> Option<ScrubConfig> {
        let bytes_per_second: u64 = self.values.number("ringmill.scrub.bytes.per.second");
        (bytes_per_second > 0).then(|| ScrubConfig {
            bytes_per_second: bytes_per_second as f64 / shards as f64,
            interval: Duration::from_millis(self.values.number("ringmill.scrub.interval.ms")),
        })
    }

    /// One compaction's share.
    pub fn compaction_budget(&self) -> CompactionBudget {
        let (values, shares) = (&self.values, self.concurrent_compactions().max(1));
        // Half is for reading and half for writing.
        let io_bytes = values.number::<usize>("log.cleaner.io.buffer.size") / shares / 2;
        CompactionBudget {
            map_bytes: values.number::<usize>("log.cleaner.dedupe.buffer.size") / shares,
            load_factor: values
                .number::<f64>("log.cleaner.io.buffer.load.factor")
                .min(MAX_LOAD_FACTOR),
            io_bytes: io_bytes.clamp(BLOCK_BYTES, Log::DISK_READ_BYTES),
            io_bytes_per_second: values.number::<f64>("log.cleaner.io.max.bytes.per.second")
                / shares as f64,
        }
    }
}
