//! The layouts that earlier releases wrote. They never change.

use ringmill_core::{LeaderEpoch, Offset, ProducerId};

use super::{
    checkpoint::Checkpoint,
    index::{OffsetIndex, TimeIndex},
    producers::{Producer, RecentBatch},
    state::Segment,
};

#[derive(rkyv::Archive, rkyv::Deserialize)]
pub struct CheckpointV1 {
    end_offset: Offset,
    segments: Vec<SegmentV1>,
    epochs: Vec<(LeaderEpoch, Offset)>,
    producers: Vec<(ProducerId, ProducerV1)>,
}

#[derive(rkyv::Archive, rkyv::Deserialize)]
struct ProducerV1 {
    recent: [RecentBatch; 5],
    last_append_ms: i64,
    epoch: i16,
}

#[derive(rkyv::Archive, rkyv::Deserialize)]
struct SegmentV1 {
    base_offset: Offset,
    start_position: u64,
    max_timestamp: i64,
    first_timestamp: i64,
    last_indexed_timestamp: i64,
    size: u32,
    max_timestamp_offset: u32,
    bytes_since_entry: u32,
    offset_index: OffsetIndex,
    time_index: TimeIndex,
}

impl CheckpointV1 {
    pub fn upgrade(self) -> Checkpoint {
        let segment = |old: SegmentV1| Segment {
            base_offset: old.base_offset,
            start_position: old.start_position,
            max_timestamp: old.max_timestamp,
            first_timestamp: old.first_timestamp,
            last_indexed_timestamp: old.last_indexed_timestamp,
            // Without timestamps in its records, that is the time of its first append.
            last_append_ms: old.first_timestamp,
            size: old.size,
            max_timestamp_offset: old.max_timestamp_offset,
            bytes_since_entry: old.bytes_since_entry,
            offset_index: old.offset_index,
            time_index: old.time_index,
            is_compacted: false,
            aborts: Default::default(),
        };
        let producer = |(id, ProducerV1 { recent, last_append_ms, epoch })| {
            (id, Producer { recent, last_append_ms, epoch, ..Producer::default() })
        };
        let CheckpointV1 { end_offset, segments, epochs, producers } = self;
        Checkpoint {
            end_offset,
            segments: segments.into_iter().map(segment).collect(),
            epochs,
            producers: producers.into_iter().map(producer).collect(),
            ended_transactions: Vec::new(),
        }
    }
}
