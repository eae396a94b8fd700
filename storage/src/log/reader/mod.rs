//! The reader: gives whole batches by reference, from the cache or else from the disk.

mod aborts;
mod disk;
mod page_cache;
mod scheduler;
pub mod timestamps;

use std::{cell::Cell, ops::Range};

use bytes::Bytes;
use ringmill_core::{Offset, batch::Batch, runtime::is_shortage};
use smallvec::SmallVec;

use self::{aborts::AbortReader, disk::DiskReader};
pub use self::{
    disk::{batch_start, seek},
    page_cache::{FileRecords, PageCache, ReadPath},
    scheduler::ReadScheduler,
};
use super::{AbortedTxn, Log, OffsetPosition};
use crate::ReadError;

/// For [`Log::take_load`].
const NANOSECONDS_PER_READ: u64 = 1000;
const BYTES_PER_NANOSECOND: u64 = 5;

/// How far a reader may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchIsolation {
    /// Consumers under `read_committed`.
    TxnCommitted,
    /// Other consumers.
    HighWatermark,
    /// Followers, who store a batch while the leader does.
    LogEnd,
}

#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    pub max_bytes: usize,
    /// Give the first batch even if it is larger.
    pub at_least_one: bool,
}

/// Whole batches, by reference.
#[derive(Debug, Default)]
pub struct Fetched {
    pub slices: SmallVec<[Bytes; 2]>,
    /// In place of `slices`, and only for a reader that has said it takes one.
    pub file: Option<Box<FileRecords>>,
    pub bytes: usize,
    /// Readable batches follow that were left out.
    pub has_more: bool,
    /// Under [`FetchIsolation::TxnCommitted`], the transactions among the batches that the reader
    /// must skip.
    pub aborted: Vec<AbortedTxn>,
}

impl Fetched {
    pub fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        self.slices.iter().flat_map(|slice| Batch::all(slice))
    }

    /// Drops the batches that `limit` has no room for.
    pub fn truncate(&mut self, limit: ReadLimit) {
        if self.bytes <= limit.max_bytes {
            return;
        }
        if let Some(file) = self.file.take() {
            self.file = file.truncated(limit.max_bytes, limit.at_least_one).map(Box::new);
            (self.bytes, self.has_more) =
                (self.file.as_ref().map_or(0, |it| it.range.size()), true);
            return;
        }
        let mut kept = 0;
        for size in self.batches().map(|batch| batch.size()) {
            if kept + size > limit.max_bytes && !(kept == 0 && limit.at_least_one) {
                break;
            }
            kept += size;
        }
        self.has_more |= kept < self.bytes;
        self.bytes = kept;
        self.slices.retain(|slice| {
            slice.truncate(kept);
            kept -= slice.len();
            !slice.is_empty()
        });
    }
}

#[derive(Default)]
pub struct Reader {
    disk: DiskReader,
    aborts: AbortReader,
    has_logged_error: Cell<bool>,
}

impl Reader {
    pub fn read_cached(
        &self,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
    ) -> Result<Option<Fetched>, ReadError> {
        log.availability()?;
        if offset < start_of(log, isolation) || offset > log.end_offset() {
            return is_remote(log, offset, isolation).then_some(None).ok_or(ReadError::OutOfRange);
        }
        let end = end_of(log, isolation);
        if offset >= end.offset {
            return Ok(Some(Fetched::default()));
        }
        let needs_aborts = isolation == FetchIsolation::TxnCommitted
            && log.segments.has_aborts_within(offset..end.offset);
        let is_hit = log.is_cached(offset) && !needs_aborts;
        log.shared.activity.borrow_mut().cache_hits += u64::from(is_hit);
        Ok(is_hit.then(|| read_tail(log, offset, end, limit)))
    }

    pub async fn fetch(
        &self,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
        takes_file: bool,
    ) -> Result<Fetched, ReadError> {
        let is_miss =
            offset >= log.compacted_end().max(log.first_offset()) && !log.is_cached(offset);
        let path = match (isolation, takes_file) {
            // A follower reads each batch once.
            (FetchIsolation::LogEnd, _) => ReadPath::Direct,
            (_, false) => ReadPath::PageCache,
            (_, true) => ReadPath::File,
        };
        let fetched = self.read(log, offset, limit, isolation, path).await?;
        if is_miss && fetched.bytes > 0 {
            log.note_load(load_of(&fetched));
            log.shared.cache.note_miss(fetched.bytes as u64, lag_bytes(log, offset));
        }
        Ok(fetched)
    }

    pub async fn read(
        &self,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
        path: ReadPath,
    ) -> Result<Fetched, ReadError> {
        if let Some(fetched) = self.read_cached(log, offset, limit, isolation)? {
            return Ok(fetched);
        }
        if !is_remote(log, offset, isolation) {
            match self.read_local(log, offset, limit, isolation, path).await {
                // Its segment has gone meanwhile.
                Err(ReadError::OutOfRange) if is_remote(log, offset, isolation) => {}
                outcome => return outcome,
            }
        }
        let tiered = log.tiered();
        tiered.until(|| tiered.poll_read(offset, limit, isolation)).await
    }

    async fn read_local(
        &self,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
        path: ReadPath,
    ) -> Result<Fetched, ReadError> {
        log.shared.activity.borrow_mut().cache_misses += 1;
        let fetched = match isolation {
            FetchIsolation::TxnCommitted => self.read_with_aborts(log, offset, limit, path).await,
            _ => self.disk.read(log, offset, end_of(log, isolation).offset, limit, path).await,
        };
        // A truncation closes the log, so this also catches bytes from after one.
        log.availability()?;
        fetched.inspect_err(|error| self.report(log, offset, error))
    }

    fn report(&self, log: &Log, offset: Offset, error: &ReadError) {
        if matches!(error, ReadError::OutOfRange | ReadError::Unavailable(_)) {
            return;
        }
        // Consumers retry without end, so once is enough.
        if !self.has_logged_error.replace(true) {
            tracing::error!("cannot read {:?}: {error}", log.dir());
        }
        if matches!(error, ReadError::Io(error) if is_shortage(error)) {
            return;
        }
        // A bad sector or a missing file is as good as a bad batch.
        log.suspect(offset);
    }

    async fn read_with_aborts(
        &self,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
        path: ReadPath,
    ) -> Result<Fetched, ReadError> {
        loop {
            let (generation, end) = (log.segments.state().bounds.generation, log.last_stable());
            let mut fetched = match log.is_cached(offset) {
                true => read_tail(log, offset, end, limit),
                false => self.disk.read(log, offset, end.offset, limit, path).await?,
            };
            let last = fetched.batches().last().map(|batch| batch.end_offset());
            if let Some(end) = last.or(fetched.file.as_ref().map(|it| it.end_offset())) {
                fetched.aborted = self.aborted_within(log, offset..end).await?;
            }
            // A compaction in between has taken the index away with the records.
            if generation == log.segments.state().bounds.generation {
                return Ok(fetched);
            }
        }
    }

    /// In the order of their markers.
    pub async fn aborted_within(
        &self,
        log: &Log,
        offsets: Range<Offset>,
    ) -> Result<Vec<AbortedTxn>, ReadError> {
        self.aborts.aborted_within(log, offsets).await
    }

    /// What is known of the files may not hold for those that replace them.
    pub fn forget_files(&self, log: &Log) {
        self.disk.forget_cursor();
        log.shared.reads.forget(log.id);
    }

    /// The next error is logged again.
    pub fn note_repair(&self) {
        self.has_logged_error.set(false);
    }
}

fn read_tail(log: &Log, offset: Offset, end: OffsetPosition, limit: ReadLimit) -> Fetched {
    let (fetched, added_before) = log.tail.borrow().read(offset, end, limit);
    log.shared.cache.note_hit(added_before);
    log.note_load(load_of(&fetched));
    fetched
}

fn load_of(fetched: &Fetched) -> u64 {
    NANOSECONDS_PER_READ + fetched.bytes as u64 / BYTES_PER_NANOSECOND
}

/// How far `offset` is from the log's end, if the records of its segment are of one size.
pub fn lag_bytes(log: &Log, offset: Offset) -> u64 {
    let (state, offset) = (log.segments.state(), offset.max(log.first_offset()));
    let index = state.index_of(offset);
    let (segment, end) = (&state.segments[index], state.end_of(index));
    let share = (end.0 - offset.0) as f64 / (end.0 - segment.base_offset.0).max(1) as f64;
    state.end().position.saturating_sub(segment.end_position())
        + (share * f64::from(segment.size)) as u64
}

/// A follower is never sent what only the bucket has.
fn is_remote(log: &Log, offset: Offset, isolation: FetchIsolation) -> bool {
    isolation != FetchIsolation::LogEnd && log.tiered().is_remote(offset)
}

fn start_of(log: &Log, isolation: FetchIsolation) -> Offset {
    match isolation {
        FetchIsolation::TxnCommitted | FetchIsolation::HighWatermark => log.local_start(),
        FetchIsolation::LogEnd => log.first_offset(),
    }
}

fn end_of(log: &Log, isolation: FetchIsolation) -> OffsetPosition {
    match isolation {
        FetchIsolation::TxnCommitted => log.last_stable(),
        FetchIsolation::HighWatermark => log.high_watermark(),
        FetchIsolation::LogEnd => log.end(),
    }
}
