//! The released layouts of checkpoints, heads and lists of new logs, apart from the types in memory.
//!
//! A layout is frozen: golden files pin the order and the types of its fields. To store more,
//! append a record with a magic of its own, as [`ABORT_CHECKSUMS`] does, or add a version.

use bytes::{Buf, BufMut};
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, ProducerId, TopicId, UniqueId,
    envelope::{self, EnvelopeError, Format},
};
use rkyv::{Archive, Deserialize, Serialize};

use super::{
    aborts::AbortIndex,
    checkpoint::{Checkpoint, CheckpointId},
    head::{Bounds, Head},
    index::Index,
    producers::{Producer, RecentBatch},
    state::{LogState, Segment},
};

const CHECKPOINT: Format = Format { magic: *b"RMCP", version: 2 };
const OLDEST_CHECKPOINT_VERSION: u32 = 2;
/// Follows the checkpoint in its file if a segment has aborted transactions. Earlier releases
/// ignore it.
const ABORT_CHECKSUMS: Format = Format { magic: *b"RMAC", version: 1 };
/// Comes last in a checkpoint's file. The payload is the id, little-endian.
const CHECKPOINT_ID: Format = Format { magic: *b"RMCI", version: 1 };
/// A shard's checkpoint is a series of these. The payload is an [`EntryHeader`], little-endian, and
/// then an [`EntryV1`].
const ENTRY: Format = Format { magic: *b"RMCE", version: 1 };
const ENTRY_HEADER_BYTES: usize = 36;
const HEAD: Format = Format { magic: *b"RMHD", version: 1 };
/// Follows the head in its file once the log has been tiered. The payload is the log's start,
/// little-endian.
const REMOTE_START: Format = Format { magic: *b"RMRS", version: 1 };
const PENDING: Format = Format { magic: *b"RMPD", version: 1 };

#[derive(Clone, Copy)]
pub struct EntryHeader {
    pub log: PartitionId,
    /// The checkpoint that the entry extends.
    pub base: CheckpointId,
    pub end: Offset,
}

#[derive(Archive, Serialize, Deserialize)]
struct EntryV1 {
    /// With only the newest segment.
    point: CheckpointV2,
    /// What its `.index`, `.timeindex` and `.txnindex` lack.
    unwritten: [Vec<u8>; 3],
}

/// Each topic's id and name, and the indexes of its partitions that have no directory.
type PendingV1 = Vec<(TopicId, String, Vec<i32>)>;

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
    if let Some(id) = checkpoint.id {
        sealed.extend(CHECKPOINT_ID.seal(&id.0.to_le_bytes()));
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
    let last = CHECKPOINT_ID.open(opened.as_ref().map_or(rest, |&(_, rest)| rest));
    let id = last.ok().and_then(|(payload, _)| payload.try_into().ok());
    checkpoint.id = id.map(|bytes| CheckpointId(u64::from_le_bytes(bytes)));
    let all = opened.and_then(|(payload, _)| envelope::unarchive::<AbortChecksumsV1>(payload));
    let segments = &mut checkpoint.segments;
    for (base_offset, checksums) in all.unwrap_or_default() {
        if let Ok(index) = segments.binary_search_by_key(&base_offset, |it| it.base_offset) {
            segments[index].aborts.checksums = checksums.into();
        }
    }
    Ok(checkpoint)
}

pub fn encode_entry(header: EntryHeader, state: &LogState) -> Vec<u8> {
    let (active, producers) = (state.active(), state.producers.snapshot());
    let point = CheckpointV2 {
        end_offset: state.end_offset,
        segments: vec![active.into()],
        epochs: state.epochs.clone(),
        producers: producers.iter().map(|(id, producer)| (*id, producer.into())).collect(),
        ended_transactions: state.unstable.ended(),
    };
    let unwritten = [
        active.offset_index.unwritten().1.to_vec(),
        active.time_index.unwritten().1.to_vec(),
        active.aborts.entries.unwritten().1.to_vec(),
    ];
    let archived = envelope::archive(&EntryV1 { point, unwritten });
    let mut payload = Vec::with_capacity(ENTRY_HEADER_BYTES + archived.len());
    payload.put_slice(&header.log.topic.0);
    payload.put_i32_le(header.log.index);
    payload.put_u64_le(header.base.0);
    payload.put_i64_le(header.end.0);
    payload.put_slice(&archived);
    ENTRY.seal(&payload)
}

/// Takes the next entry off `entries`, still sealed.
pub fn take_entry<'a>(entries: &mut &'a [u8]) -> Result<(EntryHeader, &'a [u8]), EnvelopeError> {
    let (payload, rest) = ENTRY.open(entries)?;
    let mut fields = payload.get(..ENTRY_HEADER_BYTES).ok_or(EnvelopeError::Truncated)?;
    let topic = UniqueId(fields.get_u128().to_be_bytes());
    let header = EntryHeader {
        log: PartitionId { topic, index: fields.get_i32_le() },
        base: CheckpointId(fields.get_u64_le()),
        end: Offset(fields.get_i64_le()),
    };
    let sealed = &entries[..entries.len() - rest.len()];
    *entries = rest;
    Ok((header, sealed))
}

/// `None` if the entry does not continue `own`.
pub fn extend_checkpoint(own: &Checkpoint, sealed: &[u8]) -> Option<Checkpoint> {
    let archived = ENTRY.open(sealed).ok()?.0.get(ENTRY_HEADER_BYTES..)?;
    let EntryV1 { point, unwritten: [offsets, times, aborts] } =
        envelope::unarchive(archived).ok()?;
    let (mut point, (old, closed)) = (Checkpoint::from(&point), own.segments.split_last()?);
    let mut new = point.segments.pop().filter(|it| it.base_offset == old.base_offset)?;
    new.offset_index = continued(&old.offset_index, &offsets, &new.offset_index)?;
    new.time_index = continued(&old.time_index, &times, &new.time_index)?;
    new.aborts.entries = continued(&old.aborts.entries, &aborts, &new.aborts.entries)?;
    new.aborts.checksums = old.aborts.checksums.clone();
    Some(Checkpoint { id: own.id, segments: [closed, &[new]].concat(), ..point })
}

fn continued<const N: usize>(old: &Index<N>, more: &[u8], new: &Index<N>) -> Option<Index<N>> {
    let mut index = old.clone();
    more.as_chunks().0.iter().for_each(|&entry| index.push_entry(entry));
    (index.size() == new.size()).then_some(index)
}

/// `logs` are in order, each with its topic's name.
pub fn encode_pending<'a>(logs: impl Iterator<Item = (PartitionId, &'a str)>) -> Vec<u8> {
    let mut topics = PendingV1::new();
    for (id, name) in logs {
        match topics.last_mut().filter(|it| it.0 == id.topic) {
            Some((_, _, indexes)) => indexes.push(id.index),
            None => topics.push((id.topic, name.to_owned(), vec![id.index])),
        }
    }
    PENDING.seal(&envelope::archive(&topics))
}

pub fn decode_pending(sealed: &[u8]) -> Result<Vec<(PartitionId, String)>, EnvelopeError> {
    let topics: PendingV1 = envelope::unarchive(PENDING.open(sealed)?.0)?;
    let logs = topics.into_iter().flat_map(|(topic, name, indexes)| {
        indexes.into_iter().map(move |index| (PartitionId { topic, index }, name.clone()))
    });
    Ok(logs.collect())
}

pub fn encode_head(head: &Head) -> Vec<u8> {
    let mut sealed = HEAD.seal(&envelope::archive(&HeadV1::from(head)));
    if let Some(start) = head.bounds.remote_start {
        sealed.extend(REMOTE_START.seal(&start.0.to_le_bytes()));
    }
    sealed
}

pub fn decode_head(sealed: &[u8]) -> Result<Head, EnvelopeError> {
    let (payload, rest) = HEAD.open(sealed)?;
    let mut head = Head::from(&envelope::unarchive::<HeadV1>(payload)?);
    if !rest.is_empty() {
        let start = REMOTE_START.open(rest)?.0.try_into().map_err(|_| EnvelopeError::Truncated)?;
        head.bounds.remote_start = Some(Offset(i64::from_le_bytes(start)));
    }
    Ok(head)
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
            id: None,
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
            remote_start: None,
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
