//! Reads batches that have left the cache: direct reads into pooled buffers, checked, then shared.

use std::{cell::RefCell, io, ops::Range, rc::Rc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::Shared as SharedFuture};
use ringmill_core::{
    Offset, PartitionId,
    batch::{self, Batch, HEADER_BYTES},
    runtime::{DirectFile, LocalBoxFuture, Priority, Tick, is_shortage},
    sync::Permit,
};

use super::{Fetched, Log, ReadError, ReadLimit};
use crate::{
    directory::OFFSET_INDEX,
    store::OpenSegment,
    window::{Window, align_down, read_range},
};

/// Covers the distance between two index entries, as a rule.
const LOCATE_BYTES: u64 = 16 << 10;
/// Of one read, while slow consumers hold all read buffers.
const SCARCE_READ_BYTES: usize = 32 << 10;
/// Of one read, while producers use the disk too. A commit is several requests to the disk, and each
/// waits behind the reads that are there.
const MODEST_READ_BYTES: usize = 512 << 10;
const READ_AHEAD_SLOTS: usize = 4;
/// A read-ahead that is not claimed in this time may give its slot to another.
const READ_AHEAD_PATIENCE: Duration = Duration::from_secs(1);

type PendingRead = SharedFuture<LocalBoxFuture<'static, Option<Bytes>>>;

/// A shard's reads on behalf of sequential consumers that have not asked yet.
#[derive(Default)]
pub struct ReadAhead(RefCell<Vec<(PartitionId, Cursor, Tick, PendingRead)>>);

impl ReadAhead {
    fn take(&self, partition: PartitionId, offset: Offset) -> Option<(Cursor, PendingRead)> {
        let mut slots = self.0.borrow_mut();
        let index = slots.iter().position(|slot| (slot.0, slot.1.offset) == (partition, offset))?;
        let (_, start, _, read) = slots.swap_remove(index);
        Some((start, read))
    }

    /// What was read ahead may not be in the files that take the place of the present ones.
    pub fn forget(&self, partition: PartitionId) {
        self.0.borrow_mut().retain(|slot| slot.0 != partition);
    }

    fn has_room(&self, now: Tick) -> bool {
        let mut slots = self.0.borrow_mut();
        slots.retain(|&(_, _, started, _)| now - started < READ_AHEAD_PATIENCE);
        slots.len() < READ_AHEAD_SLOTS
    }
}

/// A boundary between batches, in the file of the segment that holds `offset`.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub offset: Offset,
    pub byte: u64,
}

/// The written part of one segment.
#[derive(Clone, Copy)]
pub struct Span {
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub bytes: u64,
    pub has_gaps: bool,
}

impl Span {
    /// Whether a batch with these offsets can come after one that ends at `end`.
    pub fn admits(&self, end: Offset, offsets: &Range<Offset>) -> bool {
        (offsets.start == end || self.has_gaps && offsets.start > end)
            && offsets.end <= self.end_offset
    }
}

impl Log {
    /// One read of the disk takes no more, unless a single batch is larger.
    pub const DISK_READ_BYTES: usize = 1 << 20;

    pub(super) async fn read_cold(
        &self,
        offset: Offset,
        before: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        let files = self.files.acquire(1).await;
        if offset < self.first_offset() {
            return Err(ReadError::OutOfRange);
        }
        let span = self.span_of(offset);
        let ahead = self.shared.read_ahead.take(self.id, offset);
        let resumed = ahead.as_ref().map(|(start, _)| *start);
        let resumed = resumed.or(self.cold_cursor.get().filter(|cursor| cursor.offset == offset));
        let start = match resumed {
            Some(start) => start,
            None => self.locate(span, offset).await?,
        };
        let mut bytes = match ahead {
            Some((_, read)) => read.await.unwrap_or_default(),
            None => Bytes::new(),
        };
        if bytes.is_empty() {
            let length = self.read_size(span, start, limit);
            bytes = match self.read_span(span, start, length).await {
                // The bad sector may lie beyond the first batch.
                Err(ReadError::Io(error)) if !is_shortage(&error) => {
                    self.note_unreadable(offset, &error);
                    self.read_span(span, start, length.min(HEADER_BYTES as u64)).await?
                }
                bytes => bytes?,
            };
        }

        let (first_size, offsets) = batch::peek(&bytes).ok_or(ReadError::Damaged(offset))?;
        if start.byte + first_size as u64 > span.bytes {
            return Err(ReadError::Damaged(offset));
        }
        self.cold_batch_bytes.set(first_size);
        // After a start, the last stable offset may lie in what has been compacted.
        if offsets.start >= before && span.admits(start.offset, &offsets) {
            return Ok(Fetched::default());
        }
        if first_size > limit.max_bytes && !limit.at_least_one {
            self.cold_cursor.set(Some(start));
            return Ok(Fetched { has_more: true, ..Fetched::default() });
        }
        if first_size > bytes.len() {
            bytes = self.read_span(span, start, first_size as u64).await?;
        }
        bytes.truncate(limit.max_bytes.max(first_size));
        let mut end = end_of_good_batches(self, &bytes, span, start, before);
        if end.byte == start.byte {
            return Err(ReadError::Damaged(offset));
        }
        bytes.truncate((end.byte - start.byte) as usize);

        if self.span_of(end.offset).base_offset == end.offset {
            end.byte = 0;
        }
        // A roll at the log's end would put that offset into another file.
        let has_more = end.offset < before;
        self.cold_cursor.set(has_more.then_some(end));
        if resumed.is_some() && has_more && !self.is_cached(end.offset) {
            self.read_ahead(end, limit, files);
        }
        Ok(Fetched {
            bytes: bytes.len(),
            slices: [bytes].into_iter().collect(),
            has_more,
            aborted: Vec::new(),
        })
    }

    /// The start of the batch that holds `offset`, which is written or cached. Upkeep must be over.
    pub(super) async fn batch_start(&self, offset: Offset) -> Result<Cursor, ReadError> {
        if self.is_cached(offset) {
            let start = self.tail.borrow().batch_start(offset);
            let byte = start.position - self.state.borrow().segment_of(offset).start_position;
            return Ok(Cursor { offset: start.offset, byte });
        }
        self.locate(self.span_of(offset), offset).await
    }

    /// A closed log's directory may be moving, so nothing in it is opened any more.
    async fn open_for_reading(&self, base_offset: Offset) -> Result<Rc<OpenSegment>, ReadError> {
        self.availability()?;
        Ok(self.open_segment(base_offset).await?)
    }

    pub(super) fn span_of(&self, offset: Offset) -> Span {
        let state = self.state.borrow();
        let index = state.index_of(offset);
        let segment = &state.segments[index];
        let written = self.written.get().saturating_sub(segment.start_position);
        Span {
            base_offset: segment.base_offset,
            end_offset: state.end_of(index),
            bytes: u64::from(segment.size).min(if segment.is_compacted {
                u64::MAX
            } else {
                written
            }),
            has_gaps: segment.is_compacted,
        }
    }

    fn read_size(&self, span: Span, start: Cursor, limit: ReadLimit) -> u64 {
        let is_scarce =
            self.shared.runtime.disk().read_buffer_bytes() > self.shared.config.read_buffer_bytes;
        // A read that is too short for its first batch is wasted.
        let has_small_batches = self.cold_batch_bytes.get() <= MODEST_READ_BYTES / 2;
        let buffer_bytes = match (is_scarce, has_small_batches && self.shared.has_producers()) {
            (true, _) => SCARCE_READ_BYTES,
            (false, true) => MODEST_READ_BYTES,
            (false, false) => Log::DISK_READ_BYTES,
        };
        let fits_buffer = align_down(start.byte) + buffer_bytes as u64 - start.byte;
        (limit.max_bytes.max(HEADER_BYTES) as u64).min(fits_buffer).min(span.bytes - start.byte)
    }

    async fn read_span(&self, span: Span, start: Cursor, length: u64) -> Result<Bytes, ReadError> {
        let _turn = self.shared.turn_to_read().await;
        let file = self.open_for_reading(span.base_offset).await?;
        Ok(read_range(&**file, start.byte, start.byte + length).await?)
    }

    /// It takes the reader's share of the files over. One of its own could have to wait for upkeep,
    /// which waits for the next reader, who waits for this read.
    fn read_ahead(&self, start: Cursor, limit: ReadLimit, files: Permit) {
        let (runtime, slots) = (&self.shared.runtime, &self.shared.read_ahead);
        if !slots.has_room(runtime.now()) {
            return;
        }
        let span = self.span_of(start.offset);
        let (log, length) = (self.this.clone(), self.read_size(span, start, limit));
        // The consumer's own read will meet any error again, and report it.
        let read = async move {
            let _files = files;
            log.upgrade()?.read_span(span, start, length).await.ok()
        };
        let read = read.boxed_local().shared();
        runtime.spawn(Priority::Request, read.clone().map(drop));
        slots.0.borrow_mut().push((self.id, start, runtime.now(), read));
    }

    /// The start of the first batch that ends after `offset`.
    async fn locate(&self, span: Span, offset: Offset) -> Result<Cursor, ReadError> {
        let path = self.segment_path(span.base_offset, OFFSET_INDEX);
        let (disk, relative) = (self.shared.runtime.disk(), offset.0 - span.base_offset.0);
        let search =
            self.state.borrow().segment_of(offset).offset_index.floor(disk, path, relative as u64);
        let entry = match search.await {
            Err(error) if is_shortage(&error) => return Err(error.into()),
            found => found.inspect_err(|error| self.note_unreadable(offset, error)).ok().flatten(),
        };
        let file = self.open_for_reading(span.base_offset).await?;
        seek(&**file, span, entry, offset).await?.ok_or(ReadError::Damaged(offset))
    }
}

/// The start of the first batch that ends after `offset`, with the help of an index's `entry`.
pub async fn seek(
    file: &dyn DirectFile,
    span: Span,
    entry: Option<(u64, u32)>,
    offset: Offset,
) -> io::Result<Option<Cursor>> {
    if let Some((last_offset, position)) = entry {
        let first_end = span.base_offset + (last_offset as i64 + 1);
        let is_first = |offsets: &Range<Offset>| offsets.end == first_end;
        if let found @ Some(_) = walk(file, span, position.into(), is_first, offset).await? {
            return Ok(found);
        }
    }
    // An index has no checksum, so a failed walk from its entry proves nothing about the log.
    let is_first = |offsets: &Range<Offset>| span.admits(span.base_offset, offsets);
    walk(file, span, 0, is_first, offset).await
}

/// Hops from header to header, starting at byte `from`. `None` if they do not lead to `target`.
async fn walk(
    file: &dyn DirectFile,
    span: Span,
    mut from: u64,
    is_first: impl Fn(&Range<Offset>) -> bool,
    target: Offset,
) -> io::Result<Option<Cursor>> {
    let mut window = Window::new(file, span.bytes, LOCATE_BYTES);
    let mut last_end = None;
    loop {
        // A bad sector may lie beyond the headers that are needed.
        if window.get(from, HEADER_BYTES).await.is_err() {
            window.set_read_bytes(0);
        }
        let header = window.get(from, HEADER_BYTES).await?;
        let Some((size, offsets)) = header.and_then(batch::peek) else { break };
        if !last_end.map_or_else(|| is_first(&offsets), |end| span.admits(end, &offsets)) {
            break;
        }
        if offsets.end > target {
            return Ok(Some(Cursor { offset: offsets.start, byte: from }));
        }
        (from, last_end) = (from + size as u64, Some(offsets.end));
    }
    Ok(None)
}

/// Where the whole, intact and consecutive batches at the start of `bytes` end, or at `before`.
/// The CRC covers neither a batch's offset nor its epoch.
fn end_of_good_batches(
    log: &Log,
    bytes: &[u8],
    span: Span,
    start: Cursor,
    before: Offset,
) -> Cursor {
    let mut end = start;
    for batch in Batch::all(bytes).take_while(|batch| batch.base_offset() < before) {
        if !span.admits(end.offset, &(batch.base_offset()..batch.end_offset()))
            || log.epoch_at(batch.base_offset()) != Some(batch.leader_epoch())
            || !batch.crc_matches()
        {
            break;
        }
        end = Cursor { offset: batch.end_offset(), byte: end.byte + batch.size() as u64 };
    }
    end
}
