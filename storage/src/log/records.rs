//! The released layouts of a log's checkpoint and head, apart from the types in memory.
//!
//! A layout is frozen: golden files pin the order and the types of its fields. To store more,
//! append a record with a magic of its own, as [`ABORT_CHECKSUMS`] does, or add a version.

use ringmill_core::{
    LeaderEpoch, Offset, ProducerId,
    envelope::{self, EnvelopeError, Format},
};
use rkyv::{Archive, Deserialize, Serialize};

use super::{
    aborts::AbortIndex,
    checkpoint::Checkpoint,
    head::{Bounds, Head},
    index::Index,
    producers::{Producer, RecentBatch},
    state::Segment,
};

const CHECKPOINT: Format = Format { magic: *b"RMCP", version: 2 };
const OLDEST_CHECKPOINT_VERSION: u32 = 2;
/// Follows the checkpoint in its file if a segment has aborted transactions. Earlier releases
/// ignore it.
const ABORT_CHECKSUMS: Format = Format { magic: *b"RMAC", version: 1 };
const HEAD: Format = Format { magic: *b"RMHD", version: 1 };

#[derive(Archive, Serialize, Deserialize)]
struct CheckpointV2 {
    end_offset: Offset,
    segments: Vec<SegmentV2>,
    epochs: Vec<(LeaderEpoch, Offset)>,
    producers: Vec<(ProducerId, ProducerV2)>,
    ended_transactions: Vec<(Offset, Offset)>,
}

/// By the base offset of a segment, the CRC-32C of each page of its `.txnindex`.
type AbortChecksumsV1 = Vec<(Offset, Vec<u32>)>;

#[derive(Archive, Serialize, Deserialize)]
struct HeadV1 {
    bounds: BoundsV1,
    compacted: Vec<SegmentV2>,
}

#[derive(Archive, Serialize, Deserialize)]
struct BoundsV1 {
    start: Offset,
    clean_end: Offset,
    compacted_end: Offset,
    generation: u64,
}

#[derive(Archive, Serialize, Deserialize)]
struct SegmentV2 {
    base_offset: Offset,
    start_position: u64,
    max_timestamp: i64,
    first_timestamp: i64,
    last_indexed_timestamp: i64,
    last_append_ms: i64,
    size: u32,
    max_timestamp_offset: u32,
    bytes_since_entry: u32,
    offset_index_entries: u32,
    time_index_entries: u32,
    aborts: AbortIndexV2,
    is_compacted: bool,
}

#[derive(Archive, Serialize, Deserialize)]
struct AbortIndexV2 {
    span_start: Offset,
    span_end: Offset,
    entries: u32,
}

#[derive(Archive, Serialize, Deserialize)]
struct ProducerV2 {
    recent: [RecentBatchV2; 5],
    last_append_ms: i64,
    open_since: Option<Offset>,
    marker_end: Offset,
    coordinator_epoch: Option<i32>,
    epoch: i16,
}

#[derive(Archive, Serialize, Deserialize)]
struct RecentBatchV2 {
    base_offset: Offset,
    timestamp: i64,
    base_sequence: i32,
    record_count: i32,
}

pub enum Undecodable {
    /// A version that was never released.
    Older(u32),
    Envelope(EnvelopeError),
}

pub fn encode_checkpoint(checkpoint: &Checkpoint) -> Vec<u8> {
    let mut sealed = CHECKPOINT.seal(&envelope::archive(&CheckpointV2::from(checkpoint)));
    let checksums = |it: &Segment| (it.base_offset, it.aborts.checksums_when_written().to_vec());
    let all = checkpoint.segments.iter().map(checksums);
    let all = AbortChecksumsV1::from_iter(all.filter(|(_, checksums)| !checksums.is_empty()));
    if !all.is_empty() {
        sealed.extend(ABORT_CHECKSUMS.seal(&envelope::archive(&all)));
    }
    sealed
}

pub fn decode_checkpoint(sealed: &[u8]) -> Result<Checkpoint, Undecodable> {
    let (payload, rest) = CHECKPOINT.open(sealed).map_err(Undecodable::Envelope)?;
    if let version @ ..OLDEST_CHECKPOINT_VERSION = envelope::version(sealed) {
        return Err(Undecodable::Older(version));
    }
    let stored: CheckpointV2 = envelope::unarchive(payload).map_err(Undecodable::Envelope)?;
    let mut checkpoint = Checkpoint::from(&stored);

    // Without its checksums, an index is derived again before its first use.
    let opened = ABORT_CHECKSUMS.open(rest);
    let all = opened.and_then(|(payload, _)| envelope::unarchive::<AbortChecksumsV1>(payload));
    let segments = &mut checkpoint.segments;
    for (base_offset, checksums) in all.unwrap_or_default() {
        if let Ok(index) = segments.binary_search_by_key(&base_offset, |it| it.base_offset) {
            segments[index].aborts.checksums = checksums.into();
        }
    }
    Ok(checkpoint)
}

pub fn encode_head(head: &Head) -> Vec<u8> {
    HEAD.seal(&envelope::archive(&HeadV1::from(head)))
}

pub fn decode_head(sealed: &[u8]) -> Result<Head, EnvelopeError> {
    Ok(Head::from(&envelope::unarchive::<HeadV1>(HEAD.open(sealed)?.0)?))
}

impl From<&Checkpoint> for CheckpointV2 {
    fn from(it: &Checkpoint) -> CheckpointV2 {
        CheckpointV2 {
            end_offset: it.end_offset,
            segments: it.segments.iter().map(SegmentV2::from).collect(),
            epochs: it.epochs.clone(),
            producers: it.producers.iter().map(|(id, producer)| (*id, producer.into())).collect(),
            ended_transactions: it.ended_transactions.clone(),
        }
    }
}

impl From<&CheckpointV2> for Checkpoint {
    fn from(it: &CheckpointV2) -> Checkpoint {
        Checkpoint {
            end_offset: it.end_offset,
            segments: it.segments.iter().map(Segment::from).collect(),
            epochs: it.epochs.clone(),
            producers: it.producers.iter().map(|(id, producer)| (*id, producer.into())).collect(),
            ended_transactions: it.ended_transactions.clone(),
        }
    }
}

impl From<&Head> for HeadV1 {
    fn from(it: &Head) -> HeadV1 {
        HeadV1 {
            bounds: (&it.bounds).into(),
            compacted: it.compacted.iter().map(SegmentV2::from).collect(),
        }
    }
}

impl From<&HeadV1> for Head {
    fn from(it: &HeadV1) -> Head {
        Head {
            bounds: (&it.bounds).into(),
            compacted: it.compacted.iter().map(Segment::from).collect(),
        }
    }
}

impl From<&Bounds> for BoundsV1 {
    fn from(it: &Bounds) -> BoundsV1 {
        BoundsV1 {
            start: it.start,
            clean_end: it.clean_end,
            compacted_end: it.compacted_end,
            generation: it.generation,
        }
    }
}

impl From<&BoundsV1> for Bounds {
    fn from(it: &BoundsV1) -> Bounds {
        Bounds {
            start: it.start,
            clean_end: it.clean_end,
            compacted_end: it.compacted_end,
            generation: it.generation,
        }
    }
}

impl From<&Segment> for SegmentV2 {
    fn from(it: &Segment) -> SegmentV2 {
        SegmentV2 {
            base_offset: it.base_offset,
            start_position: it.start_position,
            max_timestamp: it.max_timestamp,
            first_timestamp: it.first_timestamp,
            last_indexed_timestamp: it.last_indexed_timestamp,
            last_append_ms: it.last_append_ms,
            size: it.size,
            max_timestamp_offset: it.max_timestamp_offset,
            bytes_since_entry: it.bytes_since_entry,
            offset_index_entries: it.offset_index.entry_count(),
            time_index_entries: it.time_index.entry_count(),
            aborts: (&it.aborts).into(),
            is_compacted: it.is_compacted,
        }
    }
}

impl From<&SegmentV2> for Segment {
    fn from(it: &SegmentV2) -> Segment {
        Segment {
            base_offset: it.base_offset,
            start_position: it.start_position,
            max_timestamp: it.max_timestamp,
            first_timestamp: it.first_timestamp,
            last_indexed_timestamp: it.last_indexed_timestamp,
            last_append_ms: it.last_append_ms,
            size: it.size,
            max_timestamp_offset: it.max_timestamp_offset,
            bytes_since_entry: it.bytes_since_entry,
            offset_index: Index::with_written_entries(it.offset_index_entries),
            time_index: Index::with_written_entries(it.time_index_entries),
            aborts: (&it.aborts).into(),
            is_compacted: it.is_compacted,
        }
    }
}

impl From<&AbortIndex> for AbortIndexV2 {
    fn from(it: &AbortIndex) -> AbortIndexV2 {
        AbortIndexV2 {
            span_start: it.span_start,
            span_end: it.span_end,
            entries: it.entries.entry_count(),
        }
    }
}

impl From<&AbortIndexV2> for AbortIndex {
    fn from(it: &AbortIndexV2) -> AbortIndex {
        AbortIndex {
            span_start: it.span_start,
            span_end: it.span_end,
            entries: Index::with_written_entries(it.entries),
            checksums: Default::default(),
        }
    }
}

impl From<&Producer> for ProducerV2 {
    fn from(it: &Producer) -> ProducerV2 {
        ProducerV2 {
            recent: it.recent.each_ref().map(RecentBatchV2::from),
            last_append_ms: it.last_append_ms,
            open_since: it.open_since,
            marker_end: it.marker_end,
            coordinator_epoch: it.coordinator_epoch,
            epoch: it.epoch,
        }
    }
}

impl From<&ProducerV2> for Producer {
    fn from(it: &ProducerV2) -> Producer {
        Producer {
            recent: it.recent.each_ref().map(RecentBatch::from),
            last_append_ms: it.last_append_ms,
            open_since: it.open_since,
            marker_end: it.marker_end,
            coordinator_epoch: it.coordinator_epoch,
            epoch: it.epoch,
        }
    }
}

impl From<&RecentBatch> for RecentBatchV2 {
    fn from(it: &RecentBatch) -> RecentBatchV2 {
        RecentBatchV2 {
            base_offset: it.base_offset,
            timestamp: it.timestamp,
            base_sequence: it.base_sequence,
            record_count: it.record_count,
        }
    }
}

impl From<&RecentBatchV2> for RecentBatch {
    fn from(it: &RecentBatchV2) -> RecentBatch {
        RecentBatch {
            base_offset: it.base_offset,
            timestamp: it.timestamp,
            base_sequence: it.base_sequence,
            record_count: it.record_count,
        }
    }
}
