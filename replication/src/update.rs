//! One partition's part of a reply to another broker's fetch.

use kafka_protocol::ResponseError;
use ringmill_core::{LeaderEpoch, Offset};
use ringmill_storage::{Fetched, Log};

/// What a follower is told of one partition.
#[derive(Default)]
pub struct PartitionUpdate {
    pub error: Option<ResponseError>,
    pub records: Fetched,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    /// Comes with `OFFSET_OUT_OF_RANGE` too.
    pub log_start: Offset,
    /// Zero unless the log is compacted.
    pub clean_everywhere: Offset,
    pub divergence: Option<(LeaderEpoch, Offset)>,
}

impl PartitionUpdate {
    pub fn failed(error: ResponseError) -> PartitionUpdate {
        PartitionUpdate {
            error: Some(error),
            high_watermark: Offset(-1),
            last_stable: Offset(-1),
            log_start: Offset(-1),
            ..PartitionUpdate::default()
        }
    }

    /// Whether there is more to it than new offsets.
    pub fn is_urgent(&self) -> bool {
        self.error.is_some() || self.divergence.is_some() || self.records.bytes > 0
    }

    pub(crate) fn of(log: &Log) -> PartitionUpdate {
        PartitionUpdate {
            last_stable: log.last_stable().offset,
            high_watermark: log.high_watermark().offset,
            log_start: log.start_offset(),
            clean_everywhere: log.config().compaction.map_or(Offset(0), |_| log.clean_everywhere()),
            ..PartitionUpdate::default()
        }
    }
}
