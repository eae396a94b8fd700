//! Reads whole batches by reference: from the cache if it has them, and else from the disk.

use std::io;

use bytes::Bytes;
use ringmill_core::{Offset, batch::Batch, runtime::is_shortage};
use smallvec::SmallVec;

use super::{AbortedTxn, Log, OffsetPosition, Unavailable};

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
    pub bytes: usize,
    /// Batches within reach follow that were left out.
    pub has_more: bool,
    /// Under [`FetchIsolation::TxnCommitted`], the transactions among the batches that the reader must skip.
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

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the batch that holds offset {0} is damaged")]
    Damaged(Offset),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Log {
    /// Reads from the first batch that ends after `offset`, or gives `None` if that takes the disk.
    /// An offset beyond `reach` and within the log is in range, and reads as empty.
    pub fn read_cached(
        &self,
        offset: Offset,
        limit: ReadLimit,
        reach: FetchIsolation,
    ) -> Result<Option<Fetched>, ReadError> {
        self.availability()?;
        if offset < self.start_of(reach) || offset > self.end_offset() {
            return Err(ReadError::OutOfRange);
        }
        let end = self.end_of(reach);
        if offset >= end.offset {
            return Ok(Some(Fetched::default()));
        }
        let needs_aborts =
            reach == FetchIsolation::TxnCommitted && self.has_aborts_within(offset..end.offset);
        let is_hit = self.is_cached(offset) && !needs_aborts;
        self.shared.activity.borrow_mut().cache_hits += u64::from(is_hit);
        Ok(is_hit.then(|| self.tail.borrow().read(offset, end, limit)))
    }

    /// As [`Log::read_cached`], but from the disk if need be. A read of the disk stops at the end of
    /// a segment and at about [`Log::DISK_READ_BYTES`], and leaves the cache as it is.
    pub async fn read(
        &self,
        offset: Offset,
        limit: ReadLimit,
        reach: FetchIsolation,
    ) -> Result<Fetched, ReadError> {
        if let Some(fetched) = self.read_cached(offset, limit, reach)? {
            return Ok(fetched);
        }
        self.shared.activity.borrow_mut().cache_misses += 1;
        let fetched = match reach {
            FetchIsolation::TxnCommitted => self.read_with_aborts(offset, limit).await,
            _ => self.read_cold(offset, self.end_of(reach).offset, limit).await,
        };
        // A truncation closes the log, so this also catches bytes from after one.
        self.availability()?;
        fetched.inspect_err(|error| self.report(offset, error))
    }

    fn report(&self, offset: Offset, error: &ReadError) {
        if matches!(error, ReadError::OutOfRange | ReadError::Unavailable(_)) {
            return;
        }
        // Consumers retry without end, so once is enough.
        if !self.reported_read_error.replace(true) {
            tracing::error!("cannot read {:?}: {error}", self.dir);
        }
        if matches!(error, ReadError::Io(error) if is_shortage(error)) {
            return;
        }
        // A bad sector or a missing file is as good as a bad batch.
        self.suspect(offset);
    }

    async fn read_with_aborts(
        &self,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        loop {
            let (generation, end) = (self.state.borrow().bounds.generation, self.last_stable());
            let mut fetched = match self.is_cached(offset) {
                true => self.tail.borrow().read(offset, end, limit),
                false => self.read_cold(offset, end.offset, limit).await?,
            };
            if let Some(end) = fetched.batches().last().map(|batch| batch.end_offset()) {
                fetched.aborted = self.aborted_within(offset..end).await?;
            }
            // A compaction in between has taken the index away with the records.
            if generation == self.state.borrow().bounds.generation {
                return Ok(fetched);
            }
        }
    }

    fn start_of(&self, reach: FetchIsolation) -> Offset {
        match reach {
            FetchIsolation::TxnCommitted | FetchIsolation::HighWatermark => self.start_offset(),
            FetchIsolation::LogEnd => self.first_offset(),
        }
    }

    fn end_of(&self, reach: FetchIsolation) -> OffsetPosition {
        match reach {
            FetchIsolation::TxnCommitted => self.last_stable(),
            FetchIsolation::HighWatermark => self.high_watermark(),
            FetchIsolation::LogEnd => self.end(),
        }
    }
}
