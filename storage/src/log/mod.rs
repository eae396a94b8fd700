//! One partition's log.

mod checkpoint;
mod cold;
mod index;
mod producers;
mod recovery;
mod state;
mod tail;
mod timestamps;
mod watch;
mod writer;

use std::{
    cell::{Cell, RefCell},
    io,
    path::{Path, PathBuf},
    rc::{Rc, Weak},
};

use bytes::{Bytes, BytesMut};
pub(crate) use cold::ReadAhead;
use futures_util::lock::Mutex;
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId,
    batch::{self, Batch},
    sync::Signal,
};
use slab::Slab;
use smallvec::SmallVec;
pub(crate) use state::Mark;
pub use timestamps::TimestampMatch;
pub use watch::Watch;
pub(crate) use writer::Chores;

use self::{state::LogState, tail::Tail, writer::Writer};
use crate::{
    LogConfig, directory,
    store::{OpenSegment, Shared},
};

/// How the cache should hold a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retain {
    /// Copy it, so that it does not keep the rest of its request alive.
    Copy,
    /// Keep the buffer that it came in. This is the batch's share of that whole allocation.
    Buffer { allocation_bytes: usize },
}

/// Where a batch is. For a duplicate, where the original is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub timestamp: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("the partition was deleted or closed")]
    Closed,
    #[error("the log directory is offline")]
    Offline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("the disk is nearly full")]
    DiskFull,
    #[error("the batch is larger than segment.bytes, which is {limit}")]
    LargerThanSegment { limit: u32 },
    #[error("the producer's epoch is older than its current one, {current}")]
    StaleProducerEpoch { current: i16 },
    #[error("the batch starts at sequence {received}, and {expected} is next")]
    OutOfOrder { expected: i32, received: i32 },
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
    /// Stored batches follow that were left out.
    pub has_more: bool,
}

impl Fetched {
    /// Drops the batches that `limit` has no room for.
    pub fn truncate(&mut self, limit: ReadLimit) {
        if self.bytes <= limit.max_bytes {
            return;
        }
        let batches = self.slices.iter().flat_map(|slice| Batch::all(slice));
        let mut kept = 0;
        for size in batches.map(|batch| batch.size()) {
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

pub struct Log {
    shared: Rc<Shared>,
    this: Weak<Log>,
    id: PartitionId,
    dir: PathBuf,
    config: LogConfig,
    /// As of the last appended batch.
    state: RefCell<LogState>,
    /// Holds at least what is not yet written.
    tail: RefCell<Tail>,
    stored: Cell<Mark>,
    written: Cell<u64>,
    synced: Cell<u64>,
    checkpointed: Cell<u64>,
    /// At most one commit is queued or under way, so the stored end never skips a batch.
    is_committing: Cell<bool>,
    awaits_write_behind: Cell<bool>,
    /// Held across each change to the log's files.
    writer: Mutex<Writer>,
    /// Where the last cold read stopped.
    cold_cursor: Cell<Option<Mark>>,
    reported_read_error: Cell<bool>,
    closed: Cell<bool>,
    /// The stored end moved, or the log became unavailable.
    progress: Signal,
    watchers: RefCell<Slab<Rc<watch::Counter>>>,
}

impl Log {
    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn start_offset(&self) -> Offset {
        self.state.borrow().segments[0].base_offset
    }

    /// The offset that the next batch will get.
    pub fn end_offset(&self) -> Offset {
        self.state.borrow().end_offset
    }

    /// Everything before this may be acknowledged and read.
    pub fn stored_offset(&self) -> Offset {
        self.stored.get().offset
    }

    /// Grows by each stored batch's size. For [`Watch`].
    pub fn stored_position(&self) -> u64 {
        self.stored.get().position
    }

    /// The epoch of the leader that wrote `offset`, or the newest for the log's end.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let state = self.state.borrow();
        state.epochs.iter().rev().find(|(_, start)| *start <= offset).map(|&(epoch, _)| epoch)
    }

    /// Gives a validated batch its offsets and queues it for the disk. It is not stored yet:
    /// acknowledge it, a duplicate too, only after [`Log::until_stored`].
    pub fn append(
        &self,
        mut bytes: BytesMut,
        retain: Retain,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.availability()?;
        if self.shared.is_stopping() {
            return Err(Unavailable::Closed.into());
        }
        if bytes.len() > self.config.segment_bytes as usize {
            return Err(AppendError::LargerThanSegment { limit: self.config.segment_bytes });
        }
        let batch = Batch::first(&bytes).expect("the caller validated it");
        if let Some(original) = self.state.borrow().producers.check(&batch)? {
            return Ok(original);
        }
        self.shared.reserve_space(bytes.len() as u64)?;
        batch::stamp(&mut bytes, self.end_offset(), epoch);
        let appended = self.extend(bytes, retain, now_ms);
        if !self.is_committing.replace(true) {
            self.shared.queue_commit(self.this.clone());
        }
        Ok(appended)
    }

    /// Waits until everything before `offset` is stored.
    pub async fn until_stored(&self, offset: Offset) -> Result<(), Unavailable> {
        let outcome = || match self.stored_offset() >= offset {
            true => Some(Ok(())),
            false => self.availability().err().map(Err),
        };
        self.progress.until_some(outcome).await
    }

    /// Reads stored batches from the one that holds `offset`, or gives `None` if that takes the disk.
    /// An offset between the stored end and the appended end is in range, and reads as empty.
    pub fn read_hot(&self, offset: Offset, limit: ReadLimit) -> Result<Option<Fetched>, ReadError> {
        self.availability()?;
        if offset < self.start_offset() || offset > self.end_offset() {
            return Err(ReadError::OutOfRange);
        }
        if offset >= self.stored_offset() {
            return Ok(Some(Fetched::default()));
        }
        Ok(self
            .is_cached(offset)
            .then(|| self.tail.borrow().read(offset, self.stored.get(), limit)))
    }

    /// As [`Log::read_hot`], but from the disk if need be. A read of the disk stops at the end of
    /// a segment and at about [`Log::COLD_READ_BYTES`], and leaves the cache as it is.
    pub async fn read(&self, offset: Offset, limit: ReadLimit) -> Result<Fetched, ReadError> {
        if let Some(fetched) = self.read_hot(offset, limit)? {
            return Ok(fetched);
        }
        let fetched = self.read_cold(offset, limit).await;
        self.availability()?;
        fetched.inspect_err(|error| {
            // Consumers retry without end, so once is enough.
            if !self.reported_read_error.replace(true) {
                tracing::error!("cannot read {:?}: {error}", self.dir);
            }
        })
    }

    pub(crate) fn availability(&self) -> Result<(), Unavailable> {
        match (self.closed.get(), self.shared.has_failed()) {
            (true, _) => Err(Unavailable::Closed),
            (_, true) => Err(Unavailable::Offline),
            _ => Ok(()),
        }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn end(&self) -> Mark {
        self.state.borrow().end()
    }

    pub(crate) fn copy_cached(&self, position: u64, target: &mut [u8]) {
        self.tail.borrow().copy_to(position, target);
    }

    /// Whether the journal may forget what it holds of this log before `position`.
    pub(crate) fn is_synced_to(&self, position: u64) -> bool {
        self.closed.get() || self.synced.get() >= position
    }

    pub(crate) fn bytes_past_recovery_point(&self) -> u64 {
        self.end().position - self.checkpointed.get()
    }

    /// Ends a commit, and queues the next if batches came meanwhile.
    pub(crate) fn finish_commit(&self) {
        if self.availability().is_err() {
            return;
        }
        if self.stored.get() == self.end() {
            self.is_committing.set(false);
        } else {
            self.shared.queue_commit(self.this.clone());
        }
        if self.stored_position() - self.written.get() >= self.shared.config.write_behind_bytes {
            self.request_write_behind();
        }
    }

    /// Gives up this log's oldest cached piece, now or when it is written.
    pub(crate) fn evict_oldest(&self) {
        self.shared.cache.condemn(self.tail.borrow_mut().condemn_next());
        self.drop_condemned();
        if self.tail.borrow().has_condemned() {
            self.request_write_behind();
        }
    }

    /// Wakes everything that waits on this log, after it became unavailable.
    pub(crate) fn wake_waiters(&self) {
        self.progress.notify();
        self.watchers.borrow().iter().for_each(|(_, counter)| counter.add(u64::MAX));
    }

    /// Stops all use of the log, waits for its I/O, and frees its memory and descriptors.
    pub(crate) async fn release(&self) {
        self.closed.set(true);
        self.wake_waiters();
        let _writer = self.writer.lock().await;
        let mut tail = self.tail.take();
        while let bytes @ 1.. = tail.condemn_next() {
            self.shared.cache.condemn(bytes);
        }
        self.shared.free_cached(tail.memory_bytes());
        let end = self.end().position;
        self.shared.note_written(end - self.written.replace(end));
        self.shared.note_checkpointed(end - self.checkpointed.replace(end));
        let bases: Vec<_> = self.state.borrow().segments.iter().map(|s| s.base_offset).collect();
        self.shared.forget_log(self.id, &bases).await;
    }

    fn is_cached(&self, offset: Offset) -> bool {
        self.tail.borrow().start().is_some_and(|start| start.offset <= offset)
    }

    /// Adds a stamped batch that continues the log.
    fn extend(&self, bytes: BytesMut, retain: Retain, now_ms: i64) -> Appended {
        let batch = Batch::first(&bytes).expect("the caller checked it");
        let timestamp = batch.max_timestamp();
        let mut state = self.state.borrow_mut();
        let start = state.end();
        if state.must_roll_for(&batch, &self.config, now_ms) {
            state.roll();
            // So that the closed segment is soon complete on the disk.
            self.request_write_behind();
        }
        state.replay(&batch, &self.config, now_ms);
        let end = state.end();
        drop(state);

        let mut tail = self.tail.borrow_mut();
        let memory_before = tail.memory_bytes();
        let new_piece = tail.push(bytes, retain, start, end).then(|| self.this.clone());
        let memory_added = tail.memory_bytes() - memory_before;
        drop(tail);
        self.shared.note_appended(end.position - start.position);
        self.shared.cache.add(memory_added, new_piece);
        Appended { base_offset: start.offset, end_offset: end.offset, timestamp }
    }

    pub(crate) fn advance_stored(&self, mark: Mark) {
        let gained = mark.position.saturating_sub(self.stored_position());
        if gained > 0 {
            self.stored.set(mark);
            self.progress.notify();
            self.watchers.borrow().iter().for_each(|(_, counter)| counter.add(gained));
        }
    }

    fn request_write_behind(&self) {
        if !self.awaits_write_behind.replace(true) {
            self.shared.queue_write_behind(self.this.clone());
        }
    }

    fn drop_condemned(&self) {
        let freed = self.tail.borrow_mut().drop_condemned(self.written.get());
        self.shared.free_cached(freed);
    }

    async fn open_segment(&self, base_offset: Offset) -> io::Result<Rc<OpenSegment>> {
        let path = || self.segment_path(base_offset, directory::LOG);
        self.shared.open_segment((self.id, base_offset), path).await
    }

    fn segment_path(&self, base_offset: Offset, extension: &str) -> PathBuf {
        self.dir.join(directory::segment_file_name(base_offset, extension))
    }
}
