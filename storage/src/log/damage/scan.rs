//! Walks a segment's file as it is on the disk, past any damage. It leaves the cache alone.

use std::{cell::Cell, collections::BTreeSet, ops::Range, path::PathBuf, time::Duration};

use bytes::Bytes;
use ringmill_core::{
    Offset,
    batch::{self, Batch, CRC_FIELD, HEADER_BYTES},
    crc,
    runtime::{Access, BLOCK_BYTES, DirectFile, Tick, is_shortage},
    sync::Permit,
};

use super::indexes::IndexKind;
use crate::{
    Log, ReadError,
    directory::LOG,
    log::segments::{Cursor, Span},
    window::{align_down, align_up, read_range},
};

const READ_BYTES: u64 = 256 << 10;
/// A longer batch is checked in parts before it is held whole, as its length may be the damage.
const TRUSTED_BATCH_BYTES: usize = 2 << 20;
/// A small read costs the disk about as much as one of this size.
const MIN_READ_COST: u64 = 16 << 10;

pub struct Throttler {
    bytes_per_second: f64,
    /// A scan that holds up the closing of its log must look that often whether it should end.
    longest_sleep: Duration,
    next_read: Cell<Tick>,
}

impl Throttler {
    pub fn new(bytes_per_second: f64, longest_sleep: Duration) -> Throttler {
        Throttler { bytes_per_second, longest_sleep, next_read: Cell::default() }
    }

    async fn wait(&self, log: &Log, bytes: u64) {
        let (runtime, due) = (&log.shared.runtime, self.next_read.get());
        while due > runtime.now() && log.cleaner.check_running(log).is_ok() {
            runtime.sleep(self.longest_sleep.min(due - runtime.now())).await;
        }
        let seconds = bytes.max(MIN_READ_COST) as f64 / self.bytes_per_second;
        self.next_read.set(runtime.now() + Duration::from_secs_f64(seconds));
        log.shared.activity.borrow_mut().scrubbed_bytes += bytes;
    }
}

pub enum Step {
    /// An intact batch, and the byte at which it starts.
    Batch(u64, Bytes),
    /// From the end of one intact batch to the start of the next.
    Damage(Range<Cursor>),
}

/// It holds no lock and no descriptor between two reads. Once the segment has been deleted or
/// compacted, they fail with [`ReadError::OutOfRange`].
pub struct Scan<'a> {
    pub log: &'a Log,
    pub span: Span,
    pub generation: u64,
    /// By [`IndexKind`], of the entries that were in their files when the span was taken.
    pub index_bytes: [u64; 3],
    pub throttler: Option<&'a Throttler>,
    pub at: Cursor,
    /// Where the last intact batch began.
    previous: Cursor,
    /// Whether the span's last batch is known to end at its end offset.
    is_whole: bool,
    window_start: u64,
    window: Bytes,
    unreadable_blocks: BTreeSet<u64>,
    /// Where the file has turned out to end.
    file_end: u64,
}

impl<'a> Scan<'a> {
    /// Of what is written of the segment that holds `offset`.
    pub fn new(
        log: &'a Log,
        offset: Offset,
        throttler: Option<&'a Throttler>,
    ) -> Result<Scan<'a>, ReadError> {
        if offset < log.first_offset() {
            return Err(ReadError::OutOfRange);
        }
        let (span, state) = (log.span_of(offset), log.segments.state());
        let at = Cursor { offset: span.base_offset, byte: 0 };
        Ok(Scan {
            log,
            span,
            generation: state.bounds.generation,
            index_bytes: IndexKind::ALL.map(|kind| kind.written_bytes(state.segment_of(offset))),
            throttler,
            at,
            previous: at,
            is_whole: span.bytes == u64::from(state.segment_of(offset).size),
            window_start: 0,
            window: Bytes::new(),
            unreadable_blocks: BTreeSet::new(),
            file_end: u64::MAX,
        })
    }

    /// As [`Scan::new`], once all that has been appended to the segment is written.
    pub async fn flushed(log: &'a Log, offset: Offset) -> Result<Scan<'a>, ReadError> {
        let mut scan = Scan::new(log, offset, None)?;
        if !scan.is_whole {
            scan.span.bytes = log.segments.state().segment_of(offset).size.into();
            scan.is_whole = true;
            log.flush(Default::default()).await;
        }
        Ok(scan)
    }

    pub fn seek(&mut self, to: Cursor) {
        (self.at, self.previous) = (to, to);
    }

    /// Makes the next read ask the disk again.
    pub fn forget_reads(&mut self) {
        (self.window, self.unreadable_blocks, self.file_end) =
            (Bytes::new(), BTreeSet::new(), u64::MAX);
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        self.log.segments.path(self.span.base_offset, extension)
    }

    pub fn check_current(&self) -> Result<(), ReadError> {
        self.log.cleaner.check_running(self.log)?;
        let (base, bounds) = (self.span.base_offset, self.log.segments.state().bounds);
        let may_be_rewritten = bounds.generation != self.generation && base < bounds.compacted_end;
        match base < self.log.first_offset() || may_be_rewritten {
            true => Err(ReadError::OutOfRange),
            false => Ok(()),
        }
    }

    /// Waits until a read of `bytes` is due, and keeps the segment's files in place for it.
    pub async fn begin_read(&self, bytes: u64) -> Result<Permit, ReadError> {
        if let Some(throttler) = self.throttler {
            throttler.wait(self.log, bytes).await;
        }
        let files = self.log.segments.lock_shared().await;
        self.check_current().map(|()| files)
    }

    pub async fn next(&mut self) -> Result<Option<Step>, ReadError> {
        let at = self.at;
        if at.byte >= self.span.bytes {
            return Ok(None);
        }
        self.log.shared.runtime.yield_if_needed().await;
        let mut from = at;
        if let Some((bytes, offsets)) = self.batch_at(at.byte).await? {
            if self.span.admits(at.offset, &offsets) {
                self.previous = at;
                self.at = Cursor { offset: offsets.end, byte: at.byte + bytes.len() as u64 };
                return Ok(Some(Step::Batch(at.byte, bytes)));
            }
            // Where gaps are allowed, it may as well be the batch before whose offset is wrong.
            if self.span.has_gaps && offsets.start < at.offset {
                from = self.previous;
            }
        }
        let to = self.next_intact(at.byte, from.offset).await?;
        // Retention may have deleted the segment since it was read, and its epochs with it.
        self.check_current()?;
        self.seek(to);
        Ok(Some(Step::Damage(from..to)))
    }

    /// At most `length` bytes of the span. What the disk does not give is zero.
    pub async fn bytes(&mut self, start: u64, length: usize) -> Result<Bytes, ReadError> {
        let end = (start + length as u64).min(self.span.bytes);
        let held = self.window_start..self.window_start + self.window.len() as u64;
        if start >= end {
            return Ok(Bytes::new());
        } else if start < held.start || end > held.end {
            let mut window = match held.contains(&start) {
                true => self.window[(start - held.start) as usize..].to_vec(),
                false => Vec::new(),
            };
            while start + (window.len() as u64) < end {
                let from = start + window.len() as u64;
                let to = (align_down(from) + READ_BYTES).min(self.span.bytes);
                window.extend_from_slice(&self.read(from..to).await?);
            }
            (self.window_start, self.window) = (start, window.into());
        }
        let first = (start - self.window_start) as usize;
        Ok(self.window.slice(first..first + (end - start) as usize))
    }

    /// The batch at `byte` and its offsets, if it is intact but for its place in the order.
    async fn batch_at(&mut self, byte: u64) -> Result<Option<(Bytes, Range<Offset>)>, ReadError> {
        let header = self.bytes(byte, HEADER_BYTES).await?;
        let Some((size, offsets)) = batch::peek(&header) else { return Ok(None) };
        let end = byte + size as u64;
        let is_last = end == self.span.bytes && self.is_whole;
        if end > self.span.bytes
            || is_last && offsets.end != self.span.end_offset
            || size > TRUSTED_BATCH_BYTES && !self.crc_matches(byte..end, &header).await?
        {
            return Ok(None);
        }
        let bytes = self.bytes(byte, size).await?;
        let is_intact = |batch: Batch<'_>| {
            batch.crc_matches() && self.log.epoch_at(offsets.start) == Some(batch.leader_epoch())
        };
        let is_read = end <= self.file_end
            && self.unreadable_blocks.range(align_down(byte)..end).next().is_none();
        Ok((is_read && Batch::first(&bytes).is_ok_and(is_intact)).then_some((bytes, offsets)))
    }

    async fn crc_matches(&mut self, batch: Range<u64>, header: &[u8]) -> Result<bool, ReadError> {
        let mut crc = 0;
        for start in (batch.start + CRC_FIELD.end as u64..batch.end).step_by(READ_BYTES as usize) {
            let part = self.bytes(start, READ_BYTES.min(batch.end - start) as usize).await?;
            crc = crc::append(crc, &part);
        }
        Ok(header[CRC_FIELD] == crc.to_be_bytes())
    }

    /// The first intact batch after the bad one at byte `bad`, or else the span's end.
    async fn next_intact(&mut self, bad: u64, after: Offset) -> Result<Cursor, ReadError> {
        let end_offset = self.span.end_offset;
        let may_follow = |bytes: &[u8]| {
            batch::peek(bytes).is_some_and(|(_, it)| it.start > after && it.end <= end_offset)
        };
        // Its length comes first, since records may hold what looks like a batch.
        if let Some((size, _)) = batch::peek(&self.bytes(bad, HEADER_BYTES).await?)
            && let byte = bad + size as u64
            && may_follow(&self.bytes(byte, HEADER_BYTES).await?)
            && let Some((_, offsets)) = self.batch_at(byte).await?
        {
            return Ok(Cursor { offset: offsets.start, byte });
        }
        let mut byte = bad + 1;
        while byte + HEADER_BYTES as u64 <= self.span.bytes.min(self.file_end) {
            let bytes = self.bytes(byte, BLOCK_BYTES).await?;
            let mut headers = bytes.windows(HEADER_BYTES);
            let count = headers.len();
            let found = headers.position(may_follow);
            byte += found.unwrap_or(count) as u64;
            if found.is_some() {
                if let Some((_, offsets)) = self.batch_at(byte).await? {
                    return Ok(Cursor { offset: offsets.start, byte });
                }
                byte += 1;
            }
            self.log.shared.runtime.yield_if_needed().await;
        }
        Ok(Cursor { offset: end_offset, byte: self.span.bytes })
    }

    async fn read(&mut self, range: Range<u64>) -> Result<Bytes, ReadError> {
        let (shared, length) = (&self.log.shared, range.end - range.start);
        let _files = self.begin_read(length).await?;
        let _turn = shared.reads.turn_to_read().await;
        // By its name, as a descriptor in the cache would still read a file that was removed.
        let bytes = match shared.runtime.disk().open_direct(&self.path(LOG), Access::Read).await {
            Ok(file) => match read_range(&*file, range.start, range.end).await {
                Ok(bytes) => bytes,
                Err(_) => self.read_each_block(&*file, range).await?,
            },
            Err(error) if is_shortage(&error) => return Err(error.into()),
            Err(_) => {
                self.file_end = 0;
                vec![0; length as usize].into()
            }
        };
        // A truncation does not wait for reads.
        self.check_current().map(|()| bytes)
    }

    async fn read_each_block(
        &mut self,
        file: &dyn DirectFile,
        range: Range<u64>,
    ) -> Result<Bytes, ReadError> {
        let first = align_down(range.start);
        let mut blocks = vec![0; (align_up(range.end) - first) as usize];
        for (start, block) in (first..).step_by(BLOCK_BYTES).zip(blocks.chunks_mut(BLOCK_BYTES)) {
            // Each attempt at a bad sector can take seconds.
            if start >= self.file_end || self.unreadable_blocks.contains(&start) {
                continue;
            }
            match file.read_at(start, BLOCK_BYTES).await {
                Ok(bytes) => {
                    block[..bytes.len()].copy_from_slice(&bytes);
                    let end = start + bytes.len() as u64;
                    if bytes.len() < BLOCK_BYTES && end < range.end {
                        self.file_end = end;
                    }
                }
                Err(error) if is_shortage(&error) => return Err(error.into()),
                Err(_) => _ = self.unreadable_blocks.insert(start),
            }
        }
        Ok(Bytes::from(blocks).slice((range.start - first) as usize..(range.end - first) as usize))
    }
}
