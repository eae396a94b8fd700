//! One log's part of the tail cache: its newest batches, in shared, immutable buffers.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use ringmill_core::{Offset, chunk::Chunk, runtime::prefetch};
use smallvec::SmallVec;

use super::{Fetched, ReadLimit, state::OffsetPosition};

const MAX_CHUNK_BYTES: usize = 64 << 10;
/// What an entry, and each batch in it, cost besides their bytes.
const ENTRY_OVERHEAD_BYTES: u64 = 192;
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
        // Batches that were recompressed have buffers of their own, and may outgrow the frame.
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
    entries: VecDeque<CacheEntry>,
    /// How many of the oldest entries are marked for eviction, which happens as soon as they are
    /// written.
    marked: usize,
    memory_bytes: u64,
}

/// Whole batches, end to end.
struct CacheEntry {
    buffer: Buffer,
    start: OffsetPosition,
    /// Where each batch ends.
    ends: SmallVec<[OffsetPosition; 1]>,
    memory_bytes: u64,
    /// What the cache had ever taken when the first of them came, and the last.
    added_before: Range<u64>,
}

enum Buffer {
    Received(Bytes),
    Copied(Chunk),
}

impl CacheEntry {
    fn end(&self) -> OffsetPosition {
        *self.ends.last().expect("an entry holds a batch")
    }

    /// The part of `range` that this entry holds, counted from its own start.
    fn clip(&self, range: &Range<u64>) -> Range<usize> {
        let within = |position: u64| {
            (position.clamp(self.start.position, self.end().position) - self.start.position)
                as usize
        };
        within(range.start)..within(range.end)
    }
}

impl Tail {
    /// Adds the batch between `start` and `end`. Says whether that began a new entry.
    pub fn push(
        &mut self,
        batch: Bytes,
        retain: Retain,
        start: OffsetPosition,
        end: OffsetPosition,
        added_before: u64,
    ) -> bool {
        self.memory_bytes += BATCH_OVERHEAD_BYTES;
        if retain == Retain::Copy
            && self.marked < self.entries.len()
            && let Some(entry) = self.entries.back_mut()
            && let Buffer::Copied(chunk) = &mut entry.buffer
            && chunk.try_append(&batch)
        {
            entry.ends.push(end);
            entry.added_before.end = added_before;
            entry.memory_bytes += BATCH_OVERHEAD_BYTES;
            return false;
        }
        let mut ends = SmallVec::new();
        let (buffer, allocation_bytes) = match retain {
            Retain::Buffer { allocation_bytes } => (Buffer::Received(batch), allocation_bytes),
            Retain::Copy => {
                // Chunks grow only while small batches fill them, so none stays mostly empty.
                let capacity = match self.entries.back().map(|entry| &entry.buffer) {
                    Some(Buffer::Copied(previous)) => {
                        let filled = previous.filled().len();
                        let was_full = filled + batch.len() > previous.capacity();
                        let grown = (filled << u32::from(was_full)).min(MAX_CHUNK_BYTES);
                        batch.len() * (grown / batch.len()).max(1)
                    }
                    _ => batch.len(),
                };
                ends.reserve_exact(capacity / batch.len());
                let mut chunk = Chunk::with_capacity(capacity);
                assert!(chunk.try_append(&batch));
                (Buffer::Copied(chunk), capacity)
            }
        };
        let added = allocation_bytes as u64 + ENTRY_OVERHEAD_BYTES;
        self.memory_bytes += added;
        let memory_bytes = added + BATCH_OVERHEAD_BYTES;
        if self.entries.is_empty() {
            // Most partitions of a large broker are quiet, and never need room for a second.
            self.entries.reserve_exact(1);
        }
        ends.push(end);
        self.entries.push_back(CacheEntry {
            buffer,
            start,
            ends,
            memory_bytes,
            added_before: added_before..added_before,
        });
        true
    }

    pub fn prefetch_newest_entry(&self) {
        self.entries.back().inspect(|it| prefetch(*it));
    }

    /// Loads what the newest entry points to, and [`Tail::push`] writes to.
    pub fn prefetch_end(&self) {
        if let Some(CacheEntry { buffer: Buffer::Copied(chunk), ends, .. }) = self.entries.back() {
            ends.last().inspect(|it| prefetch(*it));
            chunk.filled().last().inspect(|it| prefetch(*it));
        }
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    pub fn start(&self) -> Option<OffsetPosition> {
        self.entries.front().map(|entry| entry.start)
    }

    /// Marks the oldest unmarked entry for eviction, and gives the memory that it will free.
    pub fn mark_next_for_eviction(&mut self) -> u64 {
        let Some(entry) = self.entries.get(self.marked) else { return 0 };
        self.marked += 1;
        entry.memory_bytes
    }

    /// Where the marked entries end.
    pub fn marked_end(&self) -> Option<u64> {
        Some(self.entries[self.marked.checked_sub(1)?].end().position)
    }

    /// Drops the marked entries up to `written`, and gives the memory freed.
    pub fn evict_marked(&mut self, written: u64) -> u64 {
        let before = self.memory_bytes;
        while self.marked > 0
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.end().position <= written)
        {
            self.marked -= 1;
            self.memory_bytes -= entry.memory_bytes;
        }
        if self.entries.len() <= self.entries.capacity() / 4 {
            self.entries.shrink_to(2 * self.entries.len());
        }
        before - self.memory_bytes
    }

    /// Copies the cached bytes that start at `position` over all of `target`.
    pub fn copy_to(&self, position: u64, mut target: &mut [u8]) {
        let range = position..position + target.len() as u64;
        assert!(target.is_empty() || self.entries[0].start.position <= position);
        for entry in self.entries_within(&range) {
            let source = match &entry.buffer {
                Buffer::Received(bytes) => &bytes[entry.clip(&range)],
                Buffer::Copied(chunk) => &chunk.filled()[entry.clip(&range)],
            };
            target.split_off_mut(..source.len()).expect("clipped").copy_from_slice(source);
        }
        assert!(target.is_empty());
    }

    /// Shares the batches from the one that holds `offset`, which must be cached and before `end`.
    /// Also gives the first entry's `added_before`.
    pub fn read(
        &self,
        offset: Offset,
        end: OffsetPosition,
        limit: ReadLimit,
    ) -> (Fetched, Range<u64>) {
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
        let share = |entry: &CacheEntry| match &entry.buffer {
            Buffer::Received(bytes) => bytes.clone(),
            Buffer::Copied(chunk) => chunk.share(entry.clip(&range)),
        };
        let mut entries = self.entries_within(&range).peekable();
        let added_before =
            entries.peek().map_or(u64::MAX..u64::MAX, |entry| entry.added_before.clone());
        let (slices, bytes) = (entries.map(share).collect(), (range.end - range.start) as usize);
        (Fetched { slices, bytes, has_more: last != end, ..Fetched::default() }, added_before)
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
        let entry = &self.entries[self.entries.partition_point(|entry| !is_past(&entry.end()))];
        let index = entry.ends.partition_point(|end| !is_past(end));
        (index.checked_sub(1).map_or(entry.start, |before| entry.ends[before]), entry.ends[index])
    }

    fn entries_within(&self, range: &Range<u64>) -> impl Iterator<Item = &CacheEntry> {
        let starts_by = |entry: &CacheEntry| entry.start.position <= range.start;
        // Commits ask for the newest bytes, which spares them the search.
        let first = match self.entries.back() {
            Some(newest) if starts_by(newest) => self.entries.len() - 1,
            _ => self.entries.partition_point(starts_by).saturating_sub(1),
        };
        self.entries.range(first..).take_while(|entry| !entry.clip(range).is_empty())
    }
}
