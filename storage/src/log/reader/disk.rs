//! Reads batches that have left the cache: direct reads into pooled buffers, checked, then shared.

use std::{cell::Cell, io, ops::Range, rc::Rc};

use bytes::Bytes;
use ringmill_core::{
    Offset,
    batch::{self, Batch, HEADER_BYTES},
    runtime::{DirectFile, is_shortage},
    sync::Permit,
};

use super::{Fetched, FileRecords, ReadLimit, ReadPath, page_cache};
use crate::{
    Log, ReadError,
    directory::OFFSET_INDEX,
    log::segments::{Cursor, Span},
    resources::OpenSegment,
    window::{Window, align_down, read_range},
};

/// Covers the distance between two index entries, as a rule.
const LOCATE_BYTES: u64 = 16 << 10;
/// Of one read, while slow consumers hold all read buffers.
const LOW_MEMORY_READ_BYTES: usize = 32 << 10;
/// Of one read, while producers use the disk too. A commit is several requests to the disk, and
/// each waits behind the reads that are there.
const SHARED_DISK_READ_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct DiskReader {
    /// Where the last read stopped.
    cursor: Cell<Option<Cursor>>,
    /// Of the batch that it began with.
    batch_bytes: Cell<usize>,
}

impl DiskReader {
    pub fn forget_cursor(&self) {
        self.cursor.set(None);
    }

    pub async fn read(
        &self,
        log: &Log,
        offset: Offset,
        before: Offset,
        limit: ReadLimit,
        path: ReadPath,
    ) -> Result<Fetched, ReadError> {
        let files = log.segments.lock_shared().await;
        if offset < log.first_offset() {
            return Err(ReadError::OutOfRange);
        }
        let (span, page_cache) = (log.span_of(offset), &log.shared.reads.page_cache);
        let find = |offset| page_cache.find(log, span, (offset, before), limit.max_bytes);
        if path != ReadPath::Direct
            && let Some(records) = find(offset)
        {
            if path == ReadPath::File {
                return Ok(self.finish_file(log, records, before));
            }
            let Range { start, end } = records.range.bytes;
            let read = async {
                read_range(&*page_cache.open(log, span.base_offset).await?, start, end).await
            };
            if let Ok(bytes) = read.await {
                return Ok(self.finish(log, bytes, records.end(), before));
            }
        }
        let ahead = log.shared.reads.take_read_ahead(log.id, offset);
        let resumed = ahead.as_ref().map(|(start, _)| *start);
        let resumed = resumed.or(self.cursor.get().filter(|cursor| cursor.offset == offset));
        let start = match resumed.or_else(|| page_cache.locate(log.id, span, offset)) {
            Some(start) => start,
            None => locate(log, span, offset).await?,
        };
        // It costs what a direct read does, but the kernel's read-ahead would not give way to commits.
        let is_worth_caching =
            || page_cache.was_read(log.id, offset) || !log.shared.reads.has_producers();
        if path != ReadPath::Direct
            && ahead.is_none()
            && is_worth_caching()
            && let Some((bytes, end)) =
                self.read_through_page_cache(log, span, (start, before), limit).await
        {
            return Ok(match find(start.offset) {
                Some(records) if path == ReadPath::File => self.finish_file(log, records, before),
                // So that the next read begins where an extent does.
                Some(it) if it.range.size() <= bytes.len() => {
                    self.finish(log, bytes.slice(..it.range.size()), it.end(), before)
                }
                _ => self.finish(log, bytes, end, before),
            });
        }
        let mut bytes = match ahead {
            Some((_, read)) => read.await.unwrap_or_default(),
            None => Bytes::new(),
        };
        if bytes.is_empty() {
            let length = self.read_size(log, span, start, limit);
            bytes = match read_span(log, span, start, length).await {
                // The bad sector may lie beyond the first batch.
                Err(ReadError::Io(error)) if !is_shortage(&error) => {
                    log.damage.note_unreadable(log, offset, &error);
                    read_span(log, span, start, length.min(HEADER_BYTES as u64)).await?
                }
                bytes => bytes?,
            };
        }

        let (first_size, offsets) = batch::peek(&bytes).ok_or(ReadError::Damaged(offset))?;
        if start.byte + first_size as u64 > span.bytes {
            return Err(ReadError::Damaged(offset));
        }
        self.batch_bytes.set(first_size);
        // After a start, the last stable offset may lie in what has been compacted.
        if offsets.start >= before && span.admits(start.offset, &offsets) {
            return Ok(Fetched::default());
        }
        if first_size > limit.max_bytes && !limit.at_least_one {
            self.cursor.set(Some(start));
            return Ok(Fetched { has_more: true, ..Fetched::default() });
        }
        if first_size > bytes.len() {
            bytes = read_span(log, span, start, first_size as u64).await?;
        }
        bytes.truncate(limit.max_bytes.max(first_size));
        let end = end_of_good_batches(log, &bytes, span, start, before);
        if end.byte == start.byte {
            return Err(ReadError::Damaged(offset));
        }
        bytes.truncate((end.byte - start.byte) as usize);

        if path != ReadPath::Direct {
            page_cache.note_read(log.id, start, end);
        }
        let fetched = self.finish(log, bytes, end, before);
        if resumed.is_some() && fetched.has_more && !log.is_cached(end.offset) {
            self.read_ahead(log, next_cursor(log, end), limit, files);
        }
        Ok(fetched)
    }

    /// Says whether there is more to read.
    fn advance(&self, log: &Log, end: Cursor, before: Offset) -> bool {
        // A roll at the log's end would put that offset into another file.
        let has_more = end.offset < before;
        self.cursor.set(has_more.then(|| next_cursor(log, end)));
        has_more
    }

    fn finish(&self, log: &Log, bytes: Bytes, end: Cursor, before: Offset) -> Fetched {
        let has_more = self.advance(log, end, before);
        Fetched {
            bytes: bytes.len(),
            slices: [bytes].into_iter().collect(),
            has_more,
            ..Fetched::default()
        }
    }

    fn finish_file(&self, log: &Log, records: FileRecords, before: Offset) -> Fetched {
        let (bytes, has_more) = (records.range.size(), self.advance(log, records.end(), before));
        log.shared.activity.borrow_mut().page_cache_bytes += bytes as u64;
        Fetched { file: Some(Box::new(records)), bytes, has_more, ..Fetched::default() }
    }

    /// Gives checked batches from `start` on, and their end. A direct read finds the cause of any failure.
    async fn read_through_page_cache(
        &self,
        log: &Log,
        span: Span,
        (start, before): (Cursor, Offset),
        limit: ReadLimit,
    ) -> Option<(Bytes, Cursor)> {
        let (reads, immutable) = (&log.shared.reads, page_cache::immutable_bytes(log, span));
        let length =
            self.read_size(log, span, start, limit).min(immutable.saturating_sub(start.byte));
        let are_last = length > 0 && start.byte + length == immutable;
        // The read would hold no whole extent.
        if !are_last
            && length < 2 * reads.page_cache.extent_bytes.max(self.batch_bytes.get() as u64 / 2)
        {
            return None;
        }
        let (_holder, _turn) = (reads.page_cache.hold()?, reads.turn_to_read().await);
        log.availability().ok()?;
        let file = reads.page_cache.open(log, span.base_offset).await.ok()?;
        reads.page_cache.forget_checks(log.id, span, start);
        let mut bytes = read_range(&*file, start.byte, start.byte + length).await.ok()?;
        log.availability().ok()?;
        let end = end_of_good_batches(log, &bytes, span, start, before);

        bytes.truncate((end.byte - start.byte) as usize);
        reads.page_cache.note_checked(log.id, start, &bytes, are_last);
        (!bytes.is_empty()).then_some((bytes, end))
    }

    fn read_size(&self, log: &Log, span: Span, start: Cursor, limit: ReadLimit) -> u64 {
        let is_memory_low =
            log.shared.runtime.disk().read_buffer_bytes() > log.shared.config.read_buffer_bytes;
        // A read that is too short for its first batch is wasted.
        let has_small_batches = self.batch_bytes.get() <= SHARED_DISK_READ_BYTES / 2;
        let buffer_bytes =
            match (is_memory_low, has_small_batches && log.shared.reads.has_producers()) {
                (true, _) => LOW_MEMORY_READ_BYTES,
                (false, true) => SHARED_DISK_READ_BYTES,
                (false, false) => Log::DISK_READ_BYTES,
            };
        let fits_buffer = align_down(start.byte) + buffer_bytes as u64 - start.byte;
        (limit.max_bytes.max(HEADER_BYTES) as u64).min(fits_buffer).min(span.bytes - start.byte)
    }

    /// It takes the reader's share of the files over. One of its own could have to wait for the
    /// cleaner, which waits for the next reader, who waits for this read.
    fn read_ahead(&self, log: &Log, start: Cursor, limit: ReadLimit, files: Permit) {
        if !log.shared.reads.can_read_ahead() {
            return;
        }
        let span = log.span_of(start.offset);
        let (weak, length) = (log.this.clone(), self.read_size(log, span, start, limit));
        // The consumer's own read will meet any error again, and report it.
        let read = async move {
            let _files = files;
            read_span(&*weak.upgrade()?, span, start, length).await.ok()
        };
        log.shared.reads.start_read_ahead(log.id, start, read);
    }
}

/// `end` as the place to go on from, which may be the start of the next segment.
fn next_cursor(log: &Log, end: Cursor) -> Cursor {
    if log.span_of(end.offset).base_offset == end.offset { Cursor { byte: 0, ..end } } else { end }
}

/// The start of the batch that holds `offset`, which is written or cached. The cleaner must have
/// stopped.
pub async fn batch_start(log: &Log, offset: Offset) -> Result<Cursor, ReadError> {
    if log.is_cached(offset) {
        let start = log.tail.borrow().batch_start(offset);
        let byte = start.position - log.segments.state().segment_of(offset).start_position;
        return Ok(Cursor { offset: start.offset, byte });
    }
    locate(log, log.span_of(offset), offset).await
}

/// A closed log's directory may be moving, so nothing in it is opened any more.
async fn open_for_reading(log: &Log, base_offset: Offset) -> Result<Rc<OpenSegment>, ReadError> {
    log.availability()?;
    Ok(log.open_segment(base_offset).await?)
}

async fn read_span(log: &Log, span: Span, start: Cursor, length: u64) -> Result<Bytes, ReadError> {
    let _turn = log.shared.reads.turn_to_read().await;
    let file = open_for_reading(log, span.base_offset).await?;
    Ok(read_range(&**file, start.byte, start.byte + length).await?)
}

/// The start of the first batch that ends after `offset`.
async fn locate(log: &Log, span: Span, offset: Offset) -> Result<Cursor, ReadError> {
    let path = log.segments.path(span.base_offset, OFFSET_INDEX);
    let (disk, relative) = (log.shared.runtime.disk(), offset.0 - span.base_offset.0);
    let search =
        log.segments.state().segment_of(offset).offset_index.floor(disk, path, relative as u64);
    let entry = match search.await {
        Err(error) if is_shortage(&error) => return Err(error.into()),
        found => {
            found.inspect_err(|error| log.damage.note_unreadable(log, offset, error)).ok().flatten()
        }
    };
    let file = open_for_reading(log, span.base_offset).await?;
    seek(&**file, span, entry, offset).await?.ok_or(ReadError::Damaged(offset))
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
