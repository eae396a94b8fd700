//! The part of a log that is in a bucket. Storage knows no bucket, only a way to ask for records.
//!
//! The local start never passes [`Uploaded::end`]. So every transaction that began before it has its
//! marker in the bucket, and a remote read needs nothing from this disk.

use std::{
    cell::{Cell, OnceCell},
    ops::Range,
    rc::Rc,
    task::Poll,
};

use ringmill_core::Offset;

use super::{FetchIsolation, Fetched, Log, ReadLimit, head::Bounds, reader::lag_bytes};
use crate::{ReadError, Unavailable};

type Answer<T> = Poll<Result<T, ReadError>>;

/// Reads the records before a log's local start. After `Pending` it loads what is missing in the
/// background, and then calls [`Log::wake_waiters`].
pub trait RemoteLog {
    fn read(
        &self,
        log: &Rc<Log>,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
    ) -> Answer<Fetched>;

    /// The first run of batches that overlaps `offsets` and may have a timestamp this late.
    fn find_timestamp(
        &self,
        log: &Rc<Log>,
        offsets: Range<Offset>,
        timestamp: i64,
    ) -> Answer<Option<Range<Offset>>>;

    /// The largest timestamp and the end of the segment that holds the log's start, and the largest
    /// timestamp of those after it.
    fn max_timestamps(&self, log: &Rc<Log>) -> Answer<(i64, Offset, i64)>;

    /// Whether a call of [`Log::wake_waiters`] is still to come.
    fn is_awaited(&self, log: &Log) -> bool;
}

/// What the bucket is known to have, for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uploaded {
    /// Every record before this, and the marker of each transaction that began before it.
    pub end: Offset,
    /// As [`Log::clean_end`], of the bucket's copy.
    pub clean_end: Offset,
}

#[derive(Default)]
pub struct RemotePart {
    reader: OnceCell<Rc<dyn RemoteLog>>,
    uploaded: Cell<Uploaded>,
}

#[derive(Clone, Copy)]
pub struct TieredLog<'a>(pub(super) &'a Log);

impl TieredLog<'_> {
    pub fn attach(self, reader: Rc<dyn RemoteLog>) {
        assert!(self.0.remote.reader.set(reader).is_ok(), "it is attached once");
    }

    pub fn uploaded(self) -> Uploaded {
        self.0.remote.uploaded.get()
    }

    /// It is not stored, so a log that is opened deletes nothing until it is told again.
    pub fn note_uploaded(self, uploaded: Uploaded) {
        self.0.remote.uploaded.set(uploaded);
    }

    /// Whether the bucket may have objects of it, whatever its settings are now.
    pub fn has_been_tiered(self) -> bool {
        self.0.segments.state().bounds.remote_start.is_some()
    }

    pub fn has_remote_records(self) -> bool {
        self.0.start_offset() < self.0.local_start()
    }

    /// Whether only the bucket has this offset.
    pub fn is_remote(self, offset: Offset) -> bool {
        (self.0.start_offset()..self.0.local_start()).contains(&offset)
    }

    /// Takes the start from the bucket, if this log has no record of its own of one.
    pub async fn recover_start(self, start: Offset) -> Result<(), Unavailable> {
        let change = |old: Bounds| Bounds {
            remote_start: old.remote_start.or(Some(start.min(old.start))),
            ..old
        };
        self.0.cleaner.change_starts(self.0, change).await
    }

    /// The offsets of the local segment that holds `offset`, and whether it is closed.
    pub fn segment_of(self, offset: Offset) -> (Range<Offset>, bool) {
        let state = self.0.segments.state();
        let index = state.index_of(offset.max(self.0.first_offset()));
        (state.segments[index].base_offset..state.end_of(index), index + 1 < state.segments.len())
    }

    /// An estimate, up to the log's end.
    pub fn bytes_from(self, offset: Offset) -> u64 {
        lag_bytes(self.0, offset)
    }

    /// The cache grows for it, so that a busy disk need not give back what it has just written.
    pub async fn read_for_upload(
        self,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        match self.0.shared.cache.may_grow_for_uploads() {
            true => self.0.fetch(offset, limit, FetchIsolation::LogEnd, false).await,
            false => self.0.read(offset, limit, FetchIsolation::LogEnd).await,
        }
    }

    /// Reads a remote offset, unless that would wait.
    pub fn poll_read(
        self,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
    ) -> Answer<Fetched> {
        if offset < self.0.start_offset() {
            return Poll::Ready(Err(ReadError::OutOfRange));
        }
        self.poll(|reader, log| reader.read(log, offset, limit, isolation))
    }

    /// See [`RemoteLog::is_awaited`].
    pub fn is_awaited(self) -> bool {
        self.0.remote.reader.get().is_some_and(|reader| reader.is_awaited(self.0))
    }

    pub(super) fn poll<T>(
        self,
        ask: impl FnOnce(&dyn RemoteLog, &Rc<Log>) -> Answer<T>,
    ) -> Answer<T> {
        let missing = || ReadError::Remote("this broker has no ringmill.remote.url".into());
        let reader = self.0.remote.reader.get().ok_or_else(missing)?;
        ask(&**reader, &self.0.this.upgrade().expect("it is borrowed"))
    }

    pub(super) async fn until<T>(self, poll: impl Fn() -> Answer<T>) -> Result<T, ReadError> {
        let ready = || match poll() {
            Poll::Ready(answer) => Some(answer),
            Poll::Pending => None,
        };
        self.0.until(ready).await?
    }
}
