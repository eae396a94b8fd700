//! One partition's log.

mod abort_checksums;
mod aborts;
mod checkpoint;
mod cold;
mod compaction;
mod damage;
mod head;
mod index;
mod inspection;
mod prefetch;
mod producers;
mod reading;
mod recovery;
mod retention;
mod state;
mod superseded;
mod tail;
mod timestamps;
mod torn;
mod transactions;
mod truncation;
mod watch;
mod watermark;
mod writer;

use std::{
    cell::{Cell, RefCell},
    io,
    path::{Path, PathBuf},
    rc::{Rc, Weak},
};

pub use aborts::AbortedTxn;
use bytes::{Bytes, BytesMut};
pub(crate) use checkpoint::FILES as CHECKPOINT_FILES;
pub(crate) use cold::ReadAhead;
pub(crate) use damage::{Pace, read_closed};
use futures_util::lock::Mutex;
pub use index::OffsetIndex;
pub use inspection::{PartitionFiles, SegmentEnd, VerifyReport, read_segment};
pub use producers::ProducerView;
pub use reading::{FetchIsolation, Fetched, ReadError, ReadLimit};
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, ProducerId,
    batch::{self, Batch},
    runtime::Tick,
    sync::{Budget, Signal},
};
use slab::Slab;
pub use state::OffsetPosition;
pub use timestamps::TimestampMatch;
pub use watch::Watch;
pub(crate) use writer::Chores;

use self::{state::LogState, tail::Tail, writer::Writer};
use crate::{
    LogConfig, SpacePriority, directory,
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
    #[error("the producer has an open transaction, and the batch is not part of it")]
    InTransaction,
    #[error("the partition is not part of the producer's transaction")]
    NotInTransaction,
    #[error("the coordinator's epoch is older than its current one, {current}")]
    StaleCoordinatorEpoch { current: i32 },
    #[error("the batch for offset {0} is damaged, or does not continue the log")]
    BadCopy(Offset),
}

pub struct Log {
    shared: Rc<Shared>,
    this: Weak<Log>,
    id: PartitionId,
    dir: PathBuf,
    config: Cell<LogConfig>,
    /// As of the last appended batch.
    state: RefCell<LogState>,
    /// Holds at least what is not yet written.
    tail: RefCell<Tail>,
    stored: Cell<OffsetPosition>,
    watermark: watermark::Watermark,
    written: Cell<u64>,
    synced: Cell<u64>,
    checkpointed: Cell<u64>,
    /// At most one commit is queued or under way, so the stored end never skips a batch.
    is_committing: Cell<bool>,
    awaits_write_behind: Cell<bool>,
    /// Held across each change to the files from `settled_end` on.
    writer: Mutex<Writer>,
    /// The segments before this are closed, indexed and checkpointed. Only upkeep changes them.
    settled_end: Cell<Offset>,
    /// Held by retention or by a compaction.
    upkeep: Mutex<()>,
    /// Held while the head file is replaced.
    head_writer: Mutex<()>,
    /// Held while indexes of aborted transactions get their first checksums.
    deriving_aborts: Mutex<()>,
    upkeep_is_over: Cell<bool>,
    compaction_failed_at: Cell<Option<Tick>>,
    rolled_for_lag_at: Cell<Option<Tick>>,
    /// See [`Log::allow_retention`].
    applies_retention: Cell<bool>,
    /// See [`Log::note_clean_everywhere`].
    clean_everywhere: Cell<Offset>,
    /// A read of the disk holds a part of it, and whoever removes or replaces segments all of it.
    files: Rc<Budget>,
    /// Where the last cold read stopped.
    cold_cursor: Cell<Option<cold::Cursor>>,
    /// Of the batch that it began with.
    cold_batch_bytes: Cell<usize>,
    reported_read_error: Cell<bool>,
    damage: damage::KnownDamage,
    may_use_reserve: Cell<bool>,
    closed: Cell<bool>,
    /// The stored end or the high watermark moved, or the log became unavailable.
    progress: Signal,
    watchers: RefCell<Slab<Rc<watch::Counter>>>,
}

impl Log {
    pub fn id(&self) -> PartitionId {
        self.id
    }

    /// Consumers read from here. It may be inside a batch.
    pub fn start_offset(&self) -> Offset {
        self.state.borrow().bounds.start
    }

    /// The start of the oldest segment. Followers may read from here, as they copy whole batches.
    pub fn first_offset(&self) -> Offset {
        self.state.borrow().segments[0].base_offset
    }

    /// The offset that the next batch will get.
    pub fn end_offset(&self) -> Offset {
        self.state.borrow().end_offset
    }

    /// Everything before this is on the disk.
    pub fn stored_offset(&self) -> Offset {
        self.stored.get().offset
    }

    /// The bytes of all batches.
    pub fn size(&self) -> u64 {
        self.state.borrow().segments.iter().map(|segment| u64::from(segment.size)).sum()
    }

    pub fn config(&self) -> LogConfig {
        self.config.get()
    }

    pub fn reconfigure(&self, mut config: LogConfig) {
        if let jitter_ms @ 1.. = config.segment_jitter_ms.min(config.segment_ms) {
            config.segment_ms -= (self.shared.runtime.random() % jitter_ms as u64) as i64;
        }
        self.config.set(config);
    }

    /// Whether the disk has room for an append.
    pub fn has_room(&self, claim: SpacePriority) -> bool {
        self.shared.reserve_space(claim, 0).is_ok()
    }

    /// Lets all appends go on for a while on a nearly full disk, as markers may.
    pub fn allow_use_of_reserve(&self) {
        self.may_use_reserve.set(true);
    }

    pub fn knows_producer(&self, id: ProducerId) -> bool {
        self.state.borrow().producers.knows(id)
    }

    pub fn producer_count(&self) -> usize {
        self.state.borrow().producers.count()
    }

    /// One with an open transaction stays.
    pub fn expire_producers(&self, cutoff_ms: i64) {
        self.state.borrow_mut().producers.forget_silent_since(cutoff_ms)
    }

    /// The epoch of the last batch.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.last().map(|&(epoch, _)| epoch)
    }

    /// The newest epoch up to `epoch` that has batches, and where those of later epochs begin.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        let state = self.state.borrow();
        let (up_to, later) =
            state.epochs.split_at(state.epochs.partition_point(|it| it.0 <= epoch));
        (up_to.last().map(|it| it.0), later.first().map_or(state.end_offset, |it| it.1))
    }

    /// The epoch of the leader that wrote `offset`, or the newest for the log's end.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let state = self.state.borrow();
        let begun = state.epochs.partition_point(|&(_, start)| start <= offset);
        state.epochs[..begun].last().map(|&(epoch, _)| epoch)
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
        self.check_writable()?;
        let limit = self.config.get().segment_bytes;
        if bytes.len() > limit as usize {
            return Err(AppendError::LargerThanSegment { limit });
        }
        let batch = Batch::first(&bytes).expect("the caller validated it");
        if let Some(original) = self.state.borrow().producers.check(&batch)? {
            tracing::debug!("{:?} has this batch already, at {}", self.dir, original.base_offset);
            return Ok(original);
        }
        self.reserve_space_for(&batch)?;
        batch::stamp(&mut bytes, self.end_offset(), epoch);
        let appended = self.extend(bytes.freeze(), retain, now_ms);
        self.request_commit();
        Ok(appended)
    }

    /// Queues one batch of another replica's log for the disk, byte for byte.
    ///
    /// A gap that compaction has left there is stored as a batch without records. So recovery can
    /// still demand that each batch after the recovery point continues the last.
    pub fn append_copy(
        &self,
        bytes: Bytes,
        retain: Retain,
        now_ms: i64,
    ) -> Result<(), AppendError> {
        self.check_writable()?;
        let end = self.end_offset();
        let bad = AppendError::BadCopy(end);
        let batch = Batch::first(&bytes).ok().filter(Batch::crc_matches).ok_or(bad)?;
        let is_only_gap =
            batch.record_count() == 0 && batch.end_offset() > end && batch.base_offset() < end;
        if !is_only_gap && !self.state.borrow().may_be_followed_by(&batch) {
            return Err(bad);
        }
        let gap_end = if is_only_gap { batch.end_offset() } else { batch.base_offset() };
        // A gap lies within one segment.
        let gap = i32::try_from(gap_end.0 - end.0).map_err(|_| bad)?;
        self.reserve_space_for(&batch)?;
        if gap > 0 {
            // Compaction keeps the first batch of each epoch, so none begins in a gap. One at the
            // very start takes the next batch's, so that a follower of any earlier one diverges.
            let filler = batch::filler(end, gap, self.last_epoch().unwrap_or(batch.leader_epoch()));
            self.extend(filler.into(), Retain::Copy, now_ms);
        }
        if !is_only_gap {
            self.extend(bytes, retain, now_ms);
        }
        self.request_commit();
        Ok(())
    }

    /// Waits until everything before `offset` is stored.
    pub async fn until_stored(&self, offset: Offset) -> Result<(), Unavailable> {
        self.until(|| (self.stored_offset() >= offset).then_some(())).await
    }

    pub(crate) fn availability(&self) -> Result<(), Unavailable> {
        match (self.closed.get(), self.shared.has_failed()) {
            (true, _) => Err(Unavailable::Closed),
            (_, true) => Err(Unavailable::Offline),
            _ => Ok(()),
        }
    }

    pub(crate) fn stored_position(&self) -> u64 {
        self.stored.get().position
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn end(&self) -> OffsetPosition {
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

    /// Makes everything that waits on this log look again.
    pub fn wake_waiters(&self) {
        self.progress.notify();
        self.watchers.borrow().iter().for_each(|(_, counter)| counter.add(u64::MAX));
    }

    /// Stops all use of the log, waits for its I/O, and frees its memory and descriptors.
    pub(crate) async fn release(&self) {
        self.closed.set(true);
        self.wake_waiters();
        self.end_upkeep().await;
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

    fn check_writable(&self) -> Result<(), Unavailable> {
        self.availability()?;
        if self.shared.is_stopping() { Err(Unavailable::Closed) } else { Ok(()) }
    }

    fn reserve_space_for(&self, batch: &Batch<'_>) -> Result<(), AppendError> {
        let is_urgent = batch.is_control() || self.may_use_reserve.get();
        let claim = if is_urgent { SpacePriority::EndTxn } else { SpacePriority::Records };
        self.shared.reserve_space(claim, batch.size() as u64)
    }

    fn request_commit(&self) {
        if !self.is_committing.replace(true) {
            self.shared.queue_commit(self.this.clone());
        }
    }

    /// What has been compacted stays in the cache until its turn comes, but is no longer read there.
    fn is_cached(&self, offset: Offset) -> bool {
        self.tail.borrow().start().is_some_and(|start| start.offset <= offset)
            && offset >= self.compacted_end()
    }

    /// Adds a stamped batch that continues the log.
    fn extend(&self, bytes: Bytes, retain: Retain, now_ms: i64) -> Appended {
        let batch = Batch::first(&bytes).expect("the caller checked it");
        let (timestamp, config) = (batch.max_timestamp(), self.config.get());
        let mut state = self.state.borrow_mut();
        let start = state.end();
        if state.must_roll_for(&batch, &config, now_ms) {
            state.roll();
            // So that the closed segment is soon complete on the disk.
            self.request_write_behind();
        }
        state.replay(&batch, &config, now_ms);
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

    pub(crate) fn advance_stored(&self, mark: OffsetPosition) {
        if mark.position > self.stored_position() {
            self.stored.set(mark);
            self.progress.notify();
            self.raise_high_watermark();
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
