//! What the broker may ask of a log. The parts do the work.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, ProducerId,
    batch::{Marker, ProducerStamp},
    planted::Bug,
};

use super::{
    Appended, FetchIsolation, Fetched, IdleWatcher, Log, LogChange, OffsetPosition, ProducerView,
    ReadLimit, Retain, TieredLog, TimestampMatch,
    reader::{ReadPath, timestamps},
};
use crate::{AppendError, CompactionBudget, LogConfig, ReadError, SpacePriority, Unavailable};

impl Log {
    /// One read of the disk takes no more, unless a single batch is larger.
    pub const DISK_READ_BYTES: usize = 1 << 20;

    /// What only tiered storage asks.
    pub fn tiered(&self) -> TieredLog<'_> {
        TieredLog(self)
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn config(&self) -> LogConfig {
        self.config.get()
    }

    pub fn reconfigure(&self, mut config: LogConfig) {
        if let jitter_ms @ 1.. = config.segment_jitter_ms.min(config.segment_ms) {
            config.segment_ms -= (self.shared.runtime.random() % jitter_ms as u64) as i64;
        }
        self.config.set(config);
        self.segments.forget_source(&config);
    }

    /// Consumers read from here. It may be inside a batch.
    #[inline]
    pub fn start_offset(&self) -> Offset {
        self.segments.start_offset()
    }

    /// As [`Log::start_offset`], without the records that only the bucket has.
    #[inline]
    pub fn local_start(&self) -> Offset {
        self.segments.local_start()
    }

    /// The start of the oldest segment. Followers may read from here, as they copy whole batches.
    pub fn first_offset(&self) -> Offset {
        self.segments.first_offset()
    }

    /// The offset that the next batch will get.
    #[inline]
    pub fn end_offset(&self) -> Offset {
        self.segments.end_offset()
    }

    /// The bytes of all batches on this disk.
    pub fn size(&self) -> u64 {
        self.segments.size()
    }

    /// The epoch of the last batch.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.segments.last_epoch()
    }

    /// The newest epoch up to `epoch` that has batches, and where those of later epochs begin.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        self.segments.end_of_epoch(epoch)
    }

    /// The epoch of the leader that wrote `offset`, or the newest for the log's end.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.segments.epoch_at(offset)
    }

    /// Whether the disk has room for an append.
    pub fn has_room(&self, priority: SpacePriority) -> bool {
        self.shared.space.reserve(priority, 0).is_ok()
    }

    /// Lets all appends go on for a while on a nearly full disk, as markers may.
    pub fn allow_use_of_reserve(&self) {
        self.appender.allow_use_of_reserve();
    }

    /// Gives a validated batch its offsets and queues it for the disk. It is not stored yet:
    /// acknowledge it, a duplicate too, only after [`Log::until_stored`].
    #[inline]
    pub fn append(
        &self,
        bytes: BytesMut,
        retain: Retain,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.appender.append(self, bytes, retain, epoch, now_ms)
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
        self.appender.append_copy(self, bytes, retain, now_ms)
    }

    /// Everything before this is on the disk.
    #[inline]
    pub fn stored_offset(&self) -> Offset {
        self.watermarks.stored().offset
    }

    /// Waits until everything before `offset` is stored.
    pub async fn until_stored(&self, offset: Offset) -> Result<(), Unavailable> {
        self.until(|| (self.stored_offset() >= offset).then_some(())).await
    }

    /// Consumers read up to here. It never falls.
    #[inline]
    pub fn high_watermark(&self) -> OffsetPosition {
        self.watermarks.high()
    }

    /// For a log that was just opened, which otherwise counts all it has as replicated.
    /// `on_change` is called whenever [`Log::until`] would ask again.
    pub fn resume_replication(&self, known: Offset, on_change: impl Fn(LogChange) + 'static) {
        // Only what was committed is ever deleted or compacted.
        let known =
            known.max(self.local_start()).max(self.compacted_end()).min(self.stored_offset());
        self.watermarks.resume_replication(&self.tail, known, Box::new(on_change));
    }

    /// Lets the high watermark follow the stored end up to `limit`, a boundary between batches.
    pub fn limit_high_watermark(&self, limit: Option<Offset>) {
        self.watermarks.set_limit(limit);
        self.advance_high_watermark();
    }

    /// Waits for `check` to give a value. It is asked again whenever the stored end or the high
    /// watermark has moved, and after [`Log::wake_waiters`].
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> Result<T, Unavailable> {
        let outcome = || check().map(Ok).or_else(|| self.availability().err().map(Err));
        self.watermarks.until(outcome).await
    }

    /// Makes everything that waits on this log look again.
    pub fn wake_waiters(&self) {
        self.watermarks.wake_waiters();
    }

    /// Tells `watcher` of `key` once, when a consumer's fetch may next find something new.
    pub fn watch_idle(&self, watcher: &Arc<IdleWatcher>, key: usize) {
        self.watermarks.watch_idle(watcher, key);
    }

    /// An estimate of the CPU, in nanoseconds, that appends and reads have taken since the last call.
    pub fn take_load(&self) -> u64 {
        self.load.take()
    }

    #[inline]
    pub fn knows_producer(&self, id: ProducerId) -> bool {
        self.segments.state().producers.knows(id)
    }

    pub fn producer_count(&self) -> usize {
        self.segments.state().producers.count()
    }

    /// One with an open transaction stays.
    pub fn expire_producers(&self, cutoff_ms: i64) {
        self.segments.expire_producers(cutoff_ms);
    }

    /// `read_committed` consumers read up to here. Every transaction before it is decided for good.
    pub fn last_stable(&self) -> OffsetPosition {
        let high_watermark = self.high_watermark();
        let first_unstable = self.segments.state().unstable.first_offset(high_watermark.offset);
        let error = i64::from(Bug::LastStableOffByOne.is_planted());
        match first_unstable.map(|first| (first + error).max(self.local_start())) {
            Some(offset) if offset < high_watermark.offset => {
                OffsetPosition { offset, ..self.watermarks.position_of(&self.tail, offset) }
            }
            _ => high_watermark,
        }
    }

    /// Whether a transactional batch may be appended. The first of a transaction may only if its
    /// coordinator has verified it, and no marker has come since the log ended at `verified_at`.
    pub fn check_transactional(
        &self,
        stamp: ProducerStamp,
        verified_at: Option<Offset>,
    ) -> Result<(), AppendError> {
        self.segments.state().producers.check_transactional(stamp, verified_at)
    }

    /// Whether a marker may be appended. One that `raises_epoch` cannot hit a later transaction.
    pub fn check_marker(&self, marker: Marker, raises_epoch: bool) -> Result<(), AppendError> {
        self.segments.state().producers.check_marker(marker, raises_epoch)
    }

    pub fn producers(&self) -> Vec<(ProducerId, ProducerView)> {
        self.segments.state().producers.views()
    }

    /// Where the batches end that were mirrored from another cluster, if it has any.
    pub fn mirrored_end(&self) -> Option<Offset> {
        self.segments.state().mirrored_end(&self.config())
    }

    pub fn first_open_transaction(&self) -> Option<Offset> {
        self.segments.state().unstable.first_open()
    }

    /// The largest of the newest segment that has any.
    pub fn newest_timestamp(&self) -> Option<i64> {
        self.segments.state().segments.iter().rev().map(|it| it.max_timestamp).find(|&it| it >= 0)
    }

    /// Reads from the first batch that ends after `offset`, or gives `None` if that takes the disk.
    /// An offset beyond what `isolation` allows and within the log is in range, and reads as empty.
    pub fn read_cached(
        &self,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
    ) -> Result<Option<Fetched>, ReadError> {
        self.reader.read_cached(self, offset, limit, isolation)
    }

    /// As [`Log::read_cached`], but from the disk or the bucket if need be. A read of the disk
    /// stops at the end of a segment and at about [`Log::DISK_READ_BYTES`], and leaves the cache as
    /// it is.
    pub async fn read(
        &self,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
    ) -> Result<Fetched, ReadError> {
        self.reader.read(self, offset, limit, isolation, ReadPath::Direct).await
    }

    /// As [`Log::read`], for a consumer or a follower: a miss lets the cache grow. With `takes_file`,
    /// the batches may come as [`Fetched::file`].
    pub async fn fetch(
        &self,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
        takes_file: bool,
    ) -> Result<Fetched, ReadError> {
        self.reader.fetch(self, offset, limit, isolation, takes_file).await
    }

    /// The first readable record whose timestamp is at least `timestamp`, which is not negative.
    pub async fn find_timestamp(
        &self,
        timestamp: i64,
    ) -> Result<Option<TimestampMatch>, ReadError> {
        timestamps::find_timestamp(self, timestamp).await
    }

    /// The first record that has the largest timestamp, once all that is appended now is stored.
    pub async fn find_max_timestamp(&self) -> Result<Option<TimestampMatch>, ReadError> {
        timestamps::find_max_timestamp(self).await
    }

    /// Makes `offset` the start, for good, if it is later. It must not be beyond the high
    /// watermark. The files before it go with the next [`Log::apply_retention`].
    pub async fn advance_start_offset(&self, offset: Offset) -> Result<(), Unavailable> {
        self.cleaner.advance_starts(self, offset, offset).await
    }

    /// While it is not allowed, as on a follower, only the segments before the start are deleted.
    pub fn allow_retention(&self, is_allowed: bool) {
        self.cleaner.allow_retention(is_allowed);
    }

    /// Deletes the oldest segments that have expired, are over the size limit or are before the
    /// start. It does nothing while the log is being compacted.
    pub async fn apply_retention(&self) -> Result<(), Unavailable> {
        self.cleaner.apply_retention(self).await
    }

    /// No readable record before this has an earlier one of its key.
    pub fn clean_end(&self) -> Offset {
        let bounds = self.segments.state().bounds;
        bounds.clean_end.max(bounds.start)
    }

    /// Says that every replica's [`Log::clean_end`] has reached `offset`. Only tombstones before
    /// that may go: no replica has what they deleted, and so none can bring it back.
    pub fn note_clean_everywhere(&self, offset: Offset) {
        self.cleaner.note_clean_everywhere(offset);
    }

    pub fn clean_everywhere(&self) -> Offset {
        self.cleaner.clean_everywhere()
    }

    /// The share of the log that is dirty, if a compaction is due.
    pub fn compaction_need(&self) -> Option<f64> {
        self.cleaner.compaction_need(self).filter(|_| !self.cleaner.is_compaction_paused())
    }

    /// Whether its last compaction has failed.
    pub fn is_uncleanable(&self) -> bool {
        self.cleaner.has_failed()
    }

    /// Closes the newest segment if `max.compaction.lag.ms` demands that it be compacted.
    pub async fn roll_if_overdue(&self) {
        self.cleaner.roll_if_overdue(self).await
    }

    /// Compacts all that may be, within a budget that may change meanwhile. Do not drop the future:
    /// closing the log ends it soon.
    pub async fn compact(&self, budget: &dyn Fn() -> CompactionBudget) {
        self.cleaner.compact(self, budget).await
    }

    /// Whether a read or the scrubber has met damage in a part that the log still has.
    pub fn is_damaged(&self) -> bool {
        self.damage.is_damaged(self)
    }

    pub fn is_damaged_past_watermark(&self) -> bool {
        self.damage.is_damaged_past_watermark(self)
    }

    /// Rebuilds damaged indexes, and overwrites damaged batches with the same ones from elsewhere.
    /// Says whether damage is left that this could not repair. Do not drop the future.
    ///
    /// `read` gives whole batches from an offset on, or none, out of one of a number of `copies`.
    pub async fn repair(
        &self,
        copies: usize,
        read: impl AsyncFnMut(usize, Offset) -> Bytes,
    ) -> bool {
        self.damage.repair(self, copies, read).await
    }
}
