//! One log's part of the tail cache: its newest batches, in shared, immutable buffers.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use ringmill_core::{Offset, chunk::Chunk, runtime::prefetch};
use smallvec::SmallVec;

use super::{Fetched, ReadLimit, state::OffsetPosition};

const MAX_CHUNK_BYTES: usize = 64 << 10;
/// What a piece, and each batch in it, cost besides their bytes.
const PIECE_OVERHEAD_BYTES: u64 = 192;
const BATCH_OVERHEAD_BYTES: u64 = 24;

/// How the cache should hold a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retain {
    /// Copy it, so that it does not keep the rest of its request alive.
    Copy,
    /// Keep the buffer that it came in. This is the batch's share of that whole allocation.
    Buffer { allocation_bytes: usize },
}

impl Retain {
    /// A smaller batch is copied into the cache, which is cheaper than tracking its buffer.
    const MIN_BUFFER_BYTES: usize = 8 << 10;

    /// How to hold each of the batches of these sizes, which share one frame. Keeping any keeps the
    /// whole frame, so that pays only if they are most of it.
    pub fn plan(
        sizes: &mut dyn Iterator<Item = usize>,
        frame_bytes: usize,
    ) -> impl Fn(usize) -> Retain + use<> {
        let large_bytes: usize = sizes.filter(|&size| size >= Retain::MIN_BUFFER_BYTES).sum();
        // Batches that were compressed anew have buffers of their own, and may outgrow the frame.
        let frame_bytes = frame_bytes.max(large_bytes);
        // Allocators round a size up by as much as a quarter, and by an eighth on average.
        let allocation_bytes = frame_bytes + frame_bytes / 8;
        move |size| match size >= Retain::MIN_BUFFER_BYTES && 4 * large_bytes >= 3 * frame_bytes {
            true => Retain::Buffer { allocation_bytes: allocation_bytes * size / large_bytes },
            false => Retain::Copy,
        }
    }
}

#[derive(Default)]
pub struct Tail {
    pieces: VecDeque<Piece>,
    /// How many of the oldest pieces are to be dropped as soon as they are written.
    condemned: usize,
    memory_bytes: u64,
}

/// Whole batches, end to end.
struct Piece {
    buffer: Buffer,
    start: OffsetPosition,
    /// Where each batch ends.
    ends: SmallVec<[OffsetPosition; 1]>,
    memory_bytes: u64,
}

enum Buffer {
    Received(Bytes),
    Copied(Chunk),
}

impl Piece {
    fn end(&self) -> OffsetPosition {
        *self.ends.last().expect("a piece holds a batch")
    }

    /// The part of `range` that this piece holds, counted from its own start.
    fn clip(&self, range: &Range<u64>) -> Range<usize> {
        let within = |position: u64| {
            (position.clamp(self.start.position, self.end().position) - self.start.position)
                as usize
        };
        within(range.start)..within(range.end)
    }
}

impl Tail {
    /// Adds the batch between `start` and `end`. Says whether that began a new piece.
    pub fn push(
        &mut self,
        batch: Bytes,
        retain: Retain,
        start: OffsetPosition,
        end: OffsetPosition,
    ) -> bool {
        self.memory_bytes += BATCH_OVERHEAD_BYTES;
        if retain == Retain::Copy
            && self.condemned < self.pieces.len()
            && let Some(piece) = self.pieces.back_mut()
            && let Buffer::Copied(chunk) = &mut piece.buffer
            && chunk.try_append(&batch)
        {
            piece.ends.push(end);
            piece.memory_bytes += BATCH_OVERHEAD_BYTES;
            return false;
        }
        let (buffer, allocation_bytes) = match retain {
            Retain::Buffer { allocation_bytes } => (Buffer::Received(batch), allocation_bytes),
            Retain::Copy => {
                // Chunks grow only while small batches fill them, so none stays mostly empty.
                let capacity = match self.pieces.back().map(|piece| &piece.buffer) {
                    Some(Buffer::Copied(previous)) => {
                        let grown = (2 * previous.filled().len()).min(MAX_CHUNK_BYTES);
                        batch.len() * (grown / batch.len()).max(1)
                    }
                    _ => batch.len(),
                };
                let mut chunk = Chunk::with_capacity(capacity);
                assert!(chunk.try_append(&batch));
                (Buffer::Copied(chunk), capacity)
            }
        };
        let added = allocation_bytes as u64 + PIECE_OVERHEAD_BYTES;
        self.memory_bytes += added;
        let memory_bytes = added + BATCH_OVERHEAD_BYTES;
        if self.pieces.is_empty() {
            // Most partitions of a large broker are quiet, and never need room for a second.
            self.pieces.reserve_exact(1);
        }
        self.pieces.push_back(Piece { buffer, start, ends: [end].into(), memory_bytes });
        true
    }

    pub fn prefetch_newest_piece(&self) {
        self.pieces.back().inspect(|it| prefetch(*it));
    }

    /// Loads what the newest piece points to, and [`Tail::push`] writes to.
    pub fn prefetch_end(&self) {
        if let Some(Piece { buffer: Buffer::Copied(chunk), ends, .. }) = self.pieces.back() {
            ends.last().inspect(|it| prefetch(*it));
            chunk.filled().last().inspect(|it| prefetch(*it));
        }
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    pub fn start(&self) -> Option<OffsetPosition> {
        self.pieces.front().map(|piece| piece.start)
    }

    /// Condemns the oldest piece that is not yet, and gives the memory that it will free.
    pub fn condemn_next(&mut self) -> u64 {
        let Some(piece) = self.pieces.get(self.condemned) else { return 0 };
        self.condemned += 1;
        piece.memory_bytes
    }

    pub fn has_condemned(&self) -> bool {
        self.condemned > 0
    }

    /// Drops the condemned pieces up to `written`, and gives the memory freed.
    pub fn drop_condemned(&mut self, written: u64) -> u64 {
        let before = self.memory_bytes;
        while self.condemned > 0
            && let Some(piece) = self.pieces.pop_front_if(|piece| piece.end().position <= written)
        {
            self.condemned -= 1;
            self.memory_bytes -= piece.memory_bytes;
        }
        if self.pieces.len() <= self.pieces.capacity() / 4 {
            self.pieces.shrink_to(2 * self.pieces.len());
        }
        before - self.memory_bytes
    }

    /// Copies the cached bytes that start at `position` over all of `target`.
    pub fn copy_to(&self, position: u64, mut target: &mut [u8]) {
        let range = position..position + target.len() as u64;
        assert!(target.is_empty() || self.pieces[0].start.position <= position);
        for piece in self.pieces_within(&range) {
            let source = match &piece.buffer {
                Buffer::Received(bytes) => &bytes[piece.clip(&range)],
                Buffer::Copied(chunk) => &chunk.filled()[piece.clip(&range)],
            };
            target.split_off_mut(..source.len()).expect("clipped").copy_from_slice(source);
        }
        assert!(target.is_empty());
    }

    /// Shares the batches from the one that holds `offset`, which must be cached and before `end`.
    pub fn read(&self, offset: Offset, end: OffsetPosition, limit: ReadLimit) -> Fetched {
        let (first_start, first_end) = self.batch_where(|mark| mark.offset > offset);
        let budget_end = first_start.position.saturating_add(limit.max_bytes as u64);
        let mut last = end;
        if budget_end < end.position {
            last = self.batch_where(|mark| mark.position > budget_end).0;
        }
        if last == first_start && limit.at_least_one {
            last = first_end;
        }
        let range = first_start.position..last.position;
        let share = |piece: &Piece| match &piece.buffer {
            Buffer::Received(bytes) => bytes.clone(),
            Buffer::Copied(chunk) => chunk.share(piece.clip(&range)),
        };
        Fetched {
            slices: self.pieces_within(&range).map(share).collect(),
            bytes: (range.end - range.start) as usize,
            has_more: last != end,
            aborted: Vec::new(),
        }
    }

    /// The start of the batch that holds `offset`, which must be cached.
    pub fn batch_start(&self, offset: Offset) -> OffsetPosition {
        self.batch_where(|mark| mark.offset > offset).0
    }

    /// The start and the end of the first batch whose end satisfies `is_past`.
    fn batch_where(
        &self,
        is_past: impl Fn(&OffsetPosition) -> bool,
    ) -> (OffsetPosition, OffsetPosition) {
        let piece = &self.pieces[self.pieces.partition_point(|piece| !is_past(&piece.end()))];
        let index = piece.ends.partition_point(|end| !is_past(end));
        (index.checked_sub(1).map_or(piece.start, |before| piece.ends[before]), piece.ends[index])
    }

    fn pieces_within(&self, range: &Range<u64>) -> impl Iterator<Item = &Piece> {
        let starts_by = |piece: &Piece| piece.start.position <= range.start;
        // Commits ask for the newest bytes, which spares them the search.
        let first = match self.pieces.back() {
            Some(newest) if starts_by(newest) => self.pieces.len() - 1,
            _ => self.pieces.partition_point(starts_by).saturating_sub(1),
        };
        self.pieces.range(first..).take_while(|piece| !piece.clip(range).is_empty())
    }
}
