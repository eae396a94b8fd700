//! A remote segment: whole batches as the log has them, then their index, and then a snapshot of the
//! log at their end.

use std::ops::Range;

use bytes::Bytes;
use ringmill_core::{
    Offset, ProducerId,
    batch::{self, Batch, NO_TIMESTAMP},
    crc,
    envelope::{self, EnvelopeError, Format},
};
use ringmill_storage::{AbortedTxn, LogSnapshot};
use rkyv::{Archive, Deserialize, Serialize};

use super::keys::ObjectName;

const INDEX: Format = Format { magic: *b"RMRI", version: 1 };
/// More would leave too few requests at once within a reader's part of the cache.
const RUN_BLOCKS: usize = 4;

/// What a manifest says of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Segment {
    pub base: Offset,
    /// Its last batch ends here.
    pub end: Offset,
    pub version: u64,
    /// Every transaction that began before this has its marker before `end`.
    pub settled_end: Offset,
    pub max_timestamp: i64,
    /// What retention goes by: that, or the time of the upload if no record has a timestamp.
    pub newest_ms: i64,
    /// Of the batches.
    pub bytes: u32,
    index_bytes: u32,
    snapshot_bytes: u32,
    pub has_aborts: bool,
}

#[derive(Debug, Default, Archive, Serialize, Deserialize)]
pub struct Index {
    /// The segment's.
    version: u64,
    /// Never empty.
    pub blocks: Vec<Block>,
    /// The producer, the first offset and the marker's, of those whose marker is in this segment.
    aborts: Vec<(ProducerId, Offset, Offset)>,
}

/// The fewest batches that a request reads.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Block {
    pub end: Offset,
    pub max_timestamp: i64,
    position: u32,
    pub bytes: u32,
    /// Of the start of each batch's header, which the batch's own CRC does not cover.
    headers_crc: u32,
}

pub struct SegmentBuilder {
    base: Offset,
    block_bytes: usize,
    bytes: Vec<u8>,
    index: Index,
}

impl Segment {
    pub fn name(&self) -> ObjectName {
        ObjectName { offsets: self.base..self.end, version: self.version, is_page: false }
    }

    pub fn index_range(&self) -> Range<u64> {
        range(self.bytes.into(), self.index_bytes)
    }

    pub fn snapshot_range(&self) -> Range<u64> {
        range(self.index_range().end, self.snapshot_bytes)
    }

    pub fn decode_index(&self, sealed: &[u8]) -> Result<Index, EnvelopeError> {
        let index: Index = envelope::unarchive(INDEX.open(sealed)?.0)?;
        let covered = index.blocks.iter().try_fold(0, |position, block| {
            (block.range().start == position).then_some(block.range().end)
        });
        let fits = index.version == self.version
            && covered == Some(self.bytes.into())
            && index.blocks.last().is_some_and(|last| last.end == self.end);
        fits.then_some(index).ok_or_else(another_segments)
    }

    pub fn decode_snapshot(&self, sealed: &[u8]) -> Result<LogSnapshot, EnvelopeError> {
        let snapshot = LogSnapshot::decode(sealed)?;
        (snapshot.end_offset() == self.end).then_some(snapshot).ok_or_else(another_segments)
    }
}

fn range(start: u64, bytes: u32) -> Range<u64> {
    start..start + u64::from(bytes)
}

fn another_segments() -> EnvelopeError {
    EnvelopeError::Malformed("they are another segment's".into())
}

impl Index {
    /// The first that ends after `offset`.
    pub fn block_of(&self, offset: Offset) -> usize {
        self.blocks.partition_point(|block| block.end <= offset)
    }

    /// The blocks that a sequential reader gets in one request with this one. The last run of a
    /// segment takes the remainder.
    pub fn run_of(&self, number: usize) -> Range<usize> {
        let last = (self.blocks.len() / RUN_BLOCKS).saturating_sub(1) * RUN_BLOCKS;
        let first = last.min(number - number % RUN_BLOCKS);
        first..if first == last { self.blocks.len() } else { first + RUN_BLOCKS }
    }

    pub fn aborted_within(&self, offsets: Range<Offset>) -> impl Iterator<Item = AbortedTxn> {
        let later = &self.aborts[self.aborts.partition_point(|it| it.2 < offsets.start)..];
        let overlapping = later.iter().filter(move |it| it.1 < offsets.end);
        overlapping.map(|&(producer, first, marker)| AbortedTxn::new(producer, first, marker))
    }
}

impl Block {
    pub fn range(&self) -> Range<u64> {
        range(self.position.into(), self.bytes)
    }

    /// Of blocks that follow each other.
    pub fn range_of_all(blocks: &[Block]) -> Range<u64> {
        blocks[0].range().start..blocks[blocks.len() - 1].range().end
    }

    /// Its part of `bytes`, which begin with the block `first`.
    pub fn within(&self, first: &Block, bytes: &Bytes) -> Bytes {
        bytes.slice((self.position - first.position) as usize..).split_to(self.bytes as usize)
    }

    pub fn check(&self, bytes: &[u8]) -> Result<(), String> {
        let (mut sound_bytes, mut headers_crc) = (0, 0);
        for batch in Batch::all(bytes).take_while(Batch::crc_matches) {
            sound_bytes += batch.size();
            headers_crc = add_header(headers_crc, &batch);
        }
        match (sound_bytes, headers_crc) == (self.bytes as usize, self.headers_crc) {
            true => Ok(()),
            false => Err(format!("a batch before offset {} fails its checksum", self.end)),
        }
    }
}

fn add_header(headers_crc: u32, batch: &Batch<'_>) -> u32 {
    crc::append(headers_crc, &batch.bytes()[..batch::CRC_FIELD.end])
}

impl SegmentBuilder {
    pub fn new(base: Offset, version: u64, block_bytes: usize, capacity: usize) -> SegmentBuilder {
        let index = Index { version, ..Index::default() };
        SegmentBuilder { base, block_bytes, bytes: Vec::with_capacity(capacity), index }
    }

    /// Of the batches so far.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, batch: &Batch<'_>, aborted: Option<AbortedTxn>) {
        let (blocks, position) = (&mut self.index.blocks, self.bytes.len() as u32);
        if blocks.last().is_none_or(|it| it.bytes as usize + batch.size() > self.block_bytes) {
            let (end, max_timestamp) = (self.base, NO_TIMESTAMP);
            blocks.push(Block { end, max_timestamp, position, bytes: 0, headers_crc: 0 });
        }
        let block = blocks.last_mut().expect("there is one");
        (block.end, block.bytes) = (batch.end_offset(), block.bytes + batch.size() as u32);
        block.headers_crc = add_header(block.headers_crc, batch);
        if batch.record_count() > 0 {
            block.max_timestamp = block.max_timestamp.max(batch.max_timestamp());
        }
        self.bytes.extend_from_slice(batch.bytes());
        self.index
            .aborts
            .extend(aborted.map(|it| (it.producer, it.first_offset, it.marker_offset)));
    }

    /// Gives the object too. `snapshot` has taken in every batch, and there is at least one.
    pub fn finish(mut self, snapshot: &LogSnapshot, now_ms: i64) -> (Segment, Vec<u8>) {
        let (index, state) = (INDEX.seal(&envelope::archive(&self.index)), snapshot.encode());
        let timestamps = self.index.blocks.iter().map(|block| block.max_timestamp);
        let max_timestamp = timestamps.max().expect("it has a batch");
        let segment = Segment {
            base: self.base,
            end: snapshot.end_offset(),
            version: self.index.version,
            settled_end: snapshot.first_open_transaction().unwrap_or(snapshot.end_offset()),
            max_timestamp,
            newest_ms: if max_timestamp < 0 { now_ms } else { max_timestamp },
            bytes: self.bytes.len() as u32,
            index_bytes: index.len() as u32,
            snapshot_bytes: state.len() as u32,
            has_aborts: !self.index.aborts.is_empty(),
        };
        self.bytes.reserve_exact(index.len() + state.len());
        self.bytes.extend(index);
        self.bytes.extend(state);
        (segment, self.bytes)
    }
}
