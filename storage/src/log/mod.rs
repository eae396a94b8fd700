//! One partition's log, made of parts that each own their state.
//!
//! | Part | Owns |
//! |---|---|
//! | [`Segments`] | the segment list, leader epochs and producer state, and the lock on the files |
//! | [`Tail`] | the newest batches, in memory |
//! | [`Watermarks`] | the stored end, the high watermark, and who waits for them |
//! | [`Appender`] | the commit under way |
//! | [`Flusher`] | the end of the newest segment file, and the recovery point |
//! | [`Reader`] | where the last read of the disk stopped |
//! | [`Cleaner`] | retention and compaction |
//! | [`KnownDamage`] | the damaged segments, and their repair |
//! | [`RemotePart`] | the way to the records that only the bucket has |
//!
//! `api` has what the broker calls. This file has what the store and the journal call, and the few
//! steps that span parts.

mod abort_checksums;
mod aborts;
mod api;
mod appender;
mod checkpoint;
mod cleaner;
mod damage;
mod flusher;
mod future;
mod head;
mod index;
mod inspection;
mod pending_dirs;
mod prefetch;
mod producers;
mod reader;
mod records;
mod recovery;
mod segments;
mod shard_checkpoint;
mod shared;
mod snapshot;
mod state;
mod tail;
mod tiered;
mod torn;
mod transactions;
mod truncation;
mod watch;
mod watermarks;

use std::{
    cell::{Cell, RefCell},
    io,
    path::Path,
    rc::{Rc, Weak},
};

use ringmill_core::{Offset, PartitionId, batch::Batch, sync::Permit};

pub use self::{
    aborts::AbortedTxn,
    appender::Appended,
    flusher::CONCURRENT_LOGS,
    future::{CopyProgress, FutureLog},
    index::OffsetIndex,
    inspection::{PartitionFiles, SegmentEnd, VerifyReport, read_segment},
    pending_dirs::pending_logs,
    producers::ProducerView,
    reader::{FetchIsolation, Fetched, ReadLimit, timestamps::TimestampMatch},
    shard_checkpoint::ShardCheckpoint,
    snapshot::LogSnapshot,
    state::OffsetPosition,
    tail::Retain,
    tiered::{RemoteLog, TieredLog, Uploaded},
    watch::{IdleWatcher, Watch},
    watermarks::LogChange,
};
use self::{
    appender::Appender,
    cleaner::Cleaner,
    damage::KnownDamage,
    flusher::Flusher,
    reader::Reader,
    recovery::Recovered,
    segments::{Segments, Span},
    tail::Tail,
    tiered::RemotePart,
    watermarks::Watermarks,
};
pub(crate) use self::{
    checkpoint::FILES as CHECKPOINT_FILES,
    damage::{Throttler, read_closed},
    flusher::{FlushOptions, flush_all},
    pending_dirs::create_pending_dirs,
    shared::Shared,
    truncation::Truncation,
};
use crate::{
    LogConfig, LogSpec, ReadError, StorageError, Unavailable, directory,
    resources::{CacheOwner, OpenSegment},
};

pub struct Log {
    shared: Rc<Shared>,
    this: Weak<Log>,
    id: PartitionId,
    config: Cell<LogConfig>,
    closed: Cell<bool>,
    segments: Segments,
    /// Holds at least what is not yet written.
    tail: RefCell<Tail>,
    watermarks: Watermarks,
    appender: Appender,
    flusher: Flusher,
    reader: Reader,
    cleaner: Cleaner,
    damage: KnownDamage,
    remote: RemotePart,
    /// See [`Log::take_load`].
    load: Cell<u64>,
}

impl Log {
    /// `fsynced_end` is where a log that was open a moment ago is known to end. Then nothing is
    /// torn.
    pub(crate) async fn open(
        shared: &Rc<Shared>,
        spec: &LogSpec,
        fsynced_end: Option<Offset>,
    ) -> Result<Rc<Log>, StorageError> {
        shared.health.check_running()?;
        let dir = directory::partition_dir(&shared.config.dir, spec);
        let Recovered { state, writer, checkpointed } =
            recovery::recover(shared, &dir, spec, fsynced_end).await?;
        let bytes = state.end().position - checkpointed;
        if bytes > 0 || writer.file_bytes() > u64::from(state.active().size) {
            // As before the crash, they await a checkpoint, and the file a trim.
            shared.note_past_recovery_point(bytes);
        }
        let log = Rc::new_cyclic(|this| Log {
            shared: shared.clone(),
            this: this.clone(),
            id: spec.id,
            config: Cell::new(spec.config),
            closed: Cell::new(false),
            watermarks: Watermarks::unreplicated(state.end()),
            flusher: Flusher::new(&state, writer, checkpointed),
            segments: Segments::new(dir, state),
            tail: RefCell::default(),
            appender: Appender::default(),
            reader: Reader::default(),
            cleaner: Cleaner::default(),
            damage: KnownDamage::default(),
            remote: RemotePart::default(),
            load: Cell::default(),
        });
        log.reconfigure(spec.config);
        shared.logs.insert(spec.id, &log);
        Ok(log)
    }

    /// Stops all use of the log, waits for its I/O, and frees its memory and descriptors.
    pub(crate) async fn release(&self) {
        self.closed.set(true);
        self.wake_waiters();
        self.cleaner.stop().await;
        let _writer = self.flusher.lock().await;
        let mut tail = self.tail.take();
        while let bytes @ 1.. = tail.mark_next_for_eviction() {
            self.shared.cache.mark_for_eviction(bytes);
        }
        self.shared.cache.free(tail.memory_bytes());
        self.flusher.discard_pending(self);
        let bases: Vec<_> = self.segments.state().segments.iter().map(|s| s.base_offset).collect();
        self.shared.logs.remove(self.id);
        self.shared.reads.forget(self.id);
        self.shared.files.close(self.id, &bases).await;
    }

    #[inline]
    pub fn availability(&self) -> Result<(), Unavailable> {
        match (self.closed.get(), self.shared.health.has_failed()) {
            (true, _) => Err(Unavailable::Closed),
            (_, true) => Err(Unavailable::Offline),
            _ => Ok(()),
        }
    }

    pub(crate) fn end(&self) -> OffsetPosition {
        self.segments.state().end()
    }

    pub(crate) fn copy_cached(&self, position: u64, target: &mut [u8]) {
        self.tail.borrow().copy_to(position, target);
    }

    pub(crate) fn compacted_end(&self) -> Offset {
        self.segments.state().bounds.compacted_end
    }

    pub(crate) fn segment_end(&self, offset: Offset) -> Offset {
        self.span_of(offset).end_offset
    }

    pub(crate) fn dir(&self) -> &Path {
        self.segments.dir()
    }

    pub(crate) fn stored_position(&self) -> u64 {
        self.watermarks.stored().position
    }

    /// Whether the journal may forget what it holds of this log before `position`.
    pub(crate) fn is_fsynced_to(&self, position: u64) -> bool {
        self.closed.get() || self.flusher.fsynced() >= position
    }

    pub(crate) fn bytes_past_recovery_point(&self) -> u64 {
        self.end().position - self.flusher.checkpointed()
    }

    pub(crate) fn restore(&self, batch: &Batch<'_>) -> bool {
        self.appender.restore(self, batch)
    }

    pub(crate) fn advance_stored(&self, end: OffsetPosition) {
        if self.watermarks.advance_stored(end) && !self.advance_high_watermark() {
            self.watermarks.report(LogChange::Other);
        }
    }

    pub(crate) fn finish_commit(&self) {
        self.appender.finish_commit(self);
    }

    pub(crate) fn skips_journal(&self) -> &Cell<bool> {
        &self.appender.skips_journal
    }

    pub(crate) async fn flush(&self, options: FlushOptions) {
        self.flusher.flush(self, options).await
    }

    /// See [`Flusher::enter_in_shard_checkpoint`].
    pub(crate) async fn enter_in_shard_checkpoint(&self) -> Option<u64> {
        self.flusher.enter_in_shard_checkpoint(self).await
    }

    pub(crate) fn advance_recovery_point(&self, position: u64) {
        self.flusher.advance_recovery_point(self, position)
    }

    pub(crate) async fn write_behind(&self) {
        self.flusher.write_behind(self).await
    }

    pub(crate) async fn stop_cleaner(&self) {
        self.cleaner.stop().await
    }

    pub(crate) async fn scrub(
        &self,
        offset: Offset,
        throttler: &Throttler,
    ) -> Result<(), ReadError> {
        self.damage.scrub(self, offset, throttler).await
    }

    pub(crate) fn damaged_segments(&self) -> Vec<Offset> {
        self.damage.damaged_segments(self)
    }

    pub(crate) fn suspect(&self, offset: Offset) {
        self.damage.suspect(self, offset);
    }

    fn note_load(&self, nanoseconds: u64) {
        self.load.update(|load| load + nanoseconds);
        self.shared.activity.borrow_mut().load += nanoseconds;
    }

    fn check_writable(&self) -> Result<(), Unavailable> {
        self.availability()?;
        if self.shared.health.is_stopping() { Err(Unavailable::Closed) } else { Ok(()) }
    }

    /// What has been compacted stays in the cache until its turn comes, but is no longer read
    /// there.
    fn is_cached(&self, offset: Offset) -> bool {
        self.tail.borrow().start().is_some_and(|start| start.offset <= offset)
            && offset >= self.compacted_end()
    }

    /// For the steps after which the disk and memory might otherwise disagree.
    fn or_fail(&self, outcome: io::Result<()>) -> Result<(), Unavailable> {
        outcome
            .inspect_err(|error| self.shared.health.fail(error))
            .map_err(|_| Unavailable::Offline)
    }

    /// Says whether it rose.
    fn advance_high_watermark(&self) -> bool {
        self.availability().is_ok() && self.watermarks.advance_high(&self.segments, &self.tail)
    }

    fn evict_marked(&self) {
        let freed = self.tail.borrow_mut().evict_marked(self.flusher.written());
        self.shared.cache.free(freed);
    }

    /// The written part of the segment that holds `offset`.
    fn span_of(&self, offset: Offset) -> Span {
        self.segments.span_of(offset, self.flusher.written())
    }

    async fn open_segment(&self, base_offset: Offset) -> io::Result<Rc<OpenSegment>> {
        let path = || self.segments.path(base_offset, directory::LOG);
        self.shared.files.open((self.id, base_offset), path).await
    }

    /// Waits for the reads of the disk that are under way, and holds back new ones.
    async fn exclude_readers(&self) -> Permit {
        let files = self.segments.lock_exclusive().await;
        self.reader.forget_files(self);
        files
    }
}

impl CacheOwner for Log {
    fn evict_oldest(&self) -> Option<u64> {
        self.shared.cache.mark_for_eviction(self.tail.borrow_mut().mark_next_for_eviction());
        self.evict_marked();
        self.tail.borrow().marked_end()
    }

    fn write_up_to(&self, position: u64) {
        if self.flusher.written() < position {
            self.flusher.request_write_behind(self);
        }
    }
}
