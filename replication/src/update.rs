//! One partition's part of a reply to another broker's fetch.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use ringmill_core::{LeaderEpoch, Offset};
use ringmill_storage::{Fetched, Log};

/// A tagged field of ours on a partition of a reply to a follower: its [`TieredOffsets`].
pub const TIERED_TAG: i32 = 10_030;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct TieredOffsets {
    pub local_start: Offset,
    /// A follower, too, may delete its segments before this.
    pub uploaded_end: Offset,
}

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
    /// `None` unless segments leave the log for the bucket.
    pub tiered: Option<TieredOffsets>,
    pub divergence: Option<(LeaderEpoch, Offset)>,
}

impl TieredOffsets {
    fn of(log: &Log) -> Option<TieredOffsets> {
        let (tiered, config) = (log.tiered(), log.config());
        let uploaded_end = tiered.uploaded().end;
        let is_offloaded = config.tiering.is_enabled() && config.compaction.is_none();
        (is_offloaded || tiered.has_remote_records())
            .then(|| TieredOffsets { local_start: log.local_start(), uploaded_end })
    }

    pub(crate) fn read(tags: &BTreeMap<i32, Bytes>) -> Option<TieredOffsets> {
        let mut field = &tags.get(&TIERED_TAG)?[..];
        let mut next = || field.try_get_i64().ok().map(Offset);
        Some(TieredOffsets { local_start: next()?, uploaded_end: next()? })
    }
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
            tiered: TieredOffsets::of(log),
            ..PartitionUpdate::default()
        }
    }

    /// For a follower whose position the local log does not have.
    pub(crate) fn out_of_range(log: &Log, offset: Offset) -> PartitionUpdate {
        let error = match offset < log.first_offset() && log.tiered().has_remote_records() {
            true => ResponseError::OffsetMovedToTieredStorage,
            false => ResponseError::OffsetOutOfRange,
        };
        PartitionUpdate { error: Some(error), ..PartitionUpdate::of(log) }
    }
}
