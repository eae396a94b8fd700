//! Cuts a log's committed batches into segments, and uploads them: new ones at the end, and others in
//! place of those that a compaction has outdated or that are too small.

use std::{ops::Range, pin::pin};

use futures_util::{Stream, TryStreamExt, stream};
use ringmill_core::{
    LeaderEpoch, Offset,
    batch::{self, Batch},
    planted::Bug,
    runtime::Tick,
};
use ringmill_storage::{FetchIsolation, Log, LogSnapshot, ReadError, ReadLimit};

use super::Writer;
use crate::{
    Bucket, RemoteError,
    format::{Segment, SegmentBuilder},
};

/// Then it commits, and other partitions have their turn.
const SEGMENTS_PER_COMMIT: usize = 8;
const CONCURRENT_PUTS: usize = 4;
/// Leaves connections for the shard's reads, however small the segments are.
const MOST_PUTS_OF_SHARD: usize = 16;
/// Mostly enough for the index and the snapshot, so that the batches are not copied again.
const TRAILER_BYTES: usize = 16 << 10;
const READ_LIMIT: ReadLimit = ReadLimit { max_bytes: Log::DISK_READ_BYTES, at_least_one: true };

/// How far the bucket has followed the log's compactions.
#[derive(Default)]
pub struct Rewrites {
    /// What is left of the one under way, up to the log's clean end when it began.
    left: Option<Range<Offset>>,
    not_before: Tick,
}

/// With the log's epochs at its end.
type UploadedSegment = (Segment, Vec<(LeaderEpoch, Offset)>);

/// Fails unless `log` has all that follows a bucket which ends at `end`.
pub fn check_gap(log: &Log, end: Offset) -> Result<(), RemoteError> {
    let gap = end.max(log.start_offset())..log.first_offset();
    gap.is_empty().then_some(()).ok_or(RemoteError::Gap(gap))
}

impl Writer {
    /// An estimate of what `log` has and the bucket lacks.
    pub fn pending_bytes(&self, log: &Log) -> u64 {
        log.tiered().bytes_from(self.draft.end.min(log.end_offset()))
    }

    /// Whether [`Writer::upload`] has anything to do.
    pub fn is_upload_due(&self, log: &Log, wanted: Offset) -> bool {
        next_cut(&self.bucket, log, self.draft.end, wanted).is_some()
            || self.outdated(log).is_some()
    }

    /// Uploads some of what is due: closed segments, full ones, and whatever is before `wanted`.
    /// After an error the draft has those that were uploaded.
    pub async fn upload(&mut self, log: &Log, wanted: Offset) -> Result<(), RemoteError> {
        let uploading = async {
            self.append(log, wanted).await?;
            if let Some(left) = self.outdated(log) {
                self.follow_compaction(log, left).await?;
            } else if let Some(offsets) = self.mergeable(log) {
                self.rewrite(log, offsets).await?;
            }
            Ok(())
        };
        let outcome = uploading.await;
        // A request that fails may still leave its object.
        if let Err(RemoteError::Store { .. }) = outcome {
            self.sweep_at = Tick::default();
        }
        outcome
    }

    async fn append(&mut self, log: &Log, wanted: Offset) -> Result<(), RemoteError> {
        let bucket = self.bucket.clone();
        check_gap(log, self.draft.end)?;
        if next_cut(&bucket, log, self.draft.end, wanted).is_none() {
            return Ok(());
        }
        let snapshot = self.snapshot_at_end(log).await?;
        let mut cuts = 0..SEGMENTS_PER_COMMIT;
        let until = |from| cuts.next().and_then(|_| next_cut(&bucket, log, from, wanted));
        let mut uploads = pin!(upload_all(&bucket, log, snapshot, until));
        while let Some((segment, epochs)) = uploads.try_next().await? {
            self.replace(segment.base..segment.end, &[segment]);
            (self.draft.end, self.draft.epochs) = (segment.end, epochs);
            if Bug::EarlyLocalDeletion.is_planted() {
                log.tiered().note_uploaded(self.uploaded());
            }
        }
        Ok(())
    }

    /// What must be uploaded again, since the log has been compacted.
    fn outdated(&self, log: &Log) -> Option<Range<Offset>> {
        let is_whole = log.config().compaction.is_some() && !log.tiered().has_remote_records();
        let is_due = log.clean_end() > self.draft.clean_end.max(self.draft.start)
            && log.clean_end() <= self.draft.end
            && self.rewrites.not_before <= self.bucket.runtime.now();
        let left = self.rewrites.left.clone().or(is_due.then(|| Offset(0)..log.clean_end()));
        left.filter(|_| is_whole)
    }

    /// Oldest first, so that no tombstone is gone while something that it deleted is left.
    async fn follow_compaction(
        &mut self,
        log: &Log,
        left: Range<Offset>,
    ) -> Result<(), RemoteError> {
        let (mut bytes, config) = (0, self.bucket.config);
        let some = self.draft.segments_from(left.start).take_while(|it| {
            let has_room = bytes < SEGMENTS_PER_COMMIT * config.sizes.segment_bytes;
            bytes += it.bytes as usize;
            has_room && it.base < left.end
        });
        let offsets = some.map(|it| it.base..it.end).reduce(|all, next| all.start..next.end);
        let done = offsets.as_ref().map_or(left.end, |it| it.end);
        if let Some(offsets) = offsets
            && !self.rewrite(log, offsets).await?
        {
            return Ok(());
        }
        self.rewrites.left = (done < left.end).then_some(done..left.end);
        if self.rewrites.left.is_none() {
            (self.draft.clean_end, self.is_dirty) = (left.end, true);
            self.rewrites.not_before = self.bucket.runtime.now() + config.upload_interval;
        }
        Ok(())
    }

    /// The newest segments, if they are many, are small, and are from one local segment. None has
    /// more than half of the bytes, so a record is uploaded only a few times.
    fn mergeable(&self, log: &Log) -> Option<Range<Offset>> {
        let (sizes, end) = (self.bucket.config.sizes, self.draft.end);
        let local = log.tiered().segment_of(end.min(log.end_offset()) + -1).0;
        let (mut bytes, mut base) = (0, None);
        for (older, segment) in self.draft.segments().rev().enumerate() {
            bytes += segment.bytes as usize;
            if bytes > sizes.segment_bytes || segment.base < local.start.max(log.local_start()) {
                break;
            }
            if older + 1 >= sizes.merged_segments && 2 * segment.bytes as usize <= bytes {
                base = Some(segment.base);
            }
        }
        Some(base?..end).filter(|_| end <= log.high_watermark().offset)
    }

    /// Uploads the segments of `offsets` again, unless the bucket is too far behind for that.
    async fn rewrite(&mut self, log: &Log, offsets: Range<Offset>) -> Result<bool, RemoteError> {
        if next_cut(&self.bucket, log, self.draft.end, Offset(0)).is_some() {
            return Ok(false);
        }
        let snapshot = self.snapshot_to_go_on_from(log, offsets.start).await?;
        let until = |from| (from < offsets.end).then_some(offsets.end);
        let new: Vec<Segment> =
            upload_all(&self.bucket, log, snapshot, until).map_ok(|it| it.0).try_collect().await?;
        // What they lack, a committed record has replaced. The bucket must have that one first.
        let needed = log.high_watermark().offset;
        while log.config().compaction.is_some() && self.draft.end < needed {
            self.append(log, needed).await?;
        }
        self.replace(offsets, &new);
        Ok(true)
    }

    /// Uploads must go on though the newest segments are lost. It uploads those again that `log`
    /// still has.
    async fn snapshot_at_end(&mut self, log: &Log) -> Result<LogSnapshot, RemoteError> {
        let (mut from, end) = (self.draft.end, self.draft.end);
        let snapshot = loop {
            let error = match self.snapshot_to_go_on_from(log, from).await {
                Err(error @ (RemoteError::Missing(_) | RemoteError::Damaged { .. })) => error,
                outcome => break outcome?,
            };
            // Or a successor has deleted it.
            self.confirm().await?;
            let lost = self.draft.segment_of(from + -1).expect("it was read");
            if lost.base.max(self.draft.start) >= log.first_offset() {
                tracing::warn!("{error}; its records are uploaded again");
                from = lost.base;
            } else if lost.settled_end == from {
                tracing::error!("{error}, and this broker no longer has its records");
                break LogSnapshot::without_producers(from, &self.draft.epochs);
            } else {
                return Err(error);
            }
        };
        if from == end {
            return Ok(snapshot);
        }
        let until = |from| (from < end).then_some(end);
        let new: Vec<Segment> =
            upload_all(&self.bucket, log, snapshot, until).map_ok(|it| it.0).try_collect().await?;
        self.replace(from..end, &new);
        self.snapshot_to_go_on_from(log, end).await
    }

    /// Where no segment comes before, it is at the batch that holds the manifest's start.
    async fn snapshot_to_go_on_from(
        &self,
        log: &Log,
        boundary: Offset,
    ) -> Result<LogSnapshot, RemoteError> {
        if boundary > self.draft.start {
            return self.objects().snapshot_at_boundary(&self.draft, boundary).await;
        }
        let (start, one) = (self.draft.start, ReadLimit { max_bytes: 0, at_least_one: true });
        let fetched = log.read(start, one, FetchIsolation::LogEnd).await?;
        let base = fetched.batches().next().map_or(start, |batch| batch.base_offset());
        Ok(LogSnapshot::empty(base.min(start)))
    }
}

/// How far the segment that begins at `from` may reach, if it is due. It stays within a local
/// segment, so that `segment.ms` bounds how long a record outlives its retention here too.
fn next_cut(bucket: &Bucket, log: &Log, from: Offset, wanted: Offset) -> Option<Offset> {
    let committed = Some(log.high_watermark().offset).filter(|&it| from < it)?;
    let (local, is_closed) = log.tiered().segment_of(from);
    let uncommitted_bytes = log.tiered().bytes_from(committed);
    let is_full = log.tiered().bytes_from(from)
        >= uncommitted_bytes + bucket.config.sizes.segment_bytes as u64;
    (from < wanted || is_full || is_closed && local.end <= committed)
        .then_some(local.end.min(committed))
}

/// In order. `until` is asked how far each may reach.
fn upload_all(
    bucket: &Bucket,
    log: &Log,
    snapshot: LogSnapshot,
    until: impl FnMut(Offset) -> Option<Offset>,
) -> impl Stream<Item = Result<UploadedSegment, RemoteError>> {
    let cuts = stream::try_unfold((snapshot, until), move |(mut snapshot, mut until)| async move {
        let Some(end) = until(snapshot.end_offset()) else { return Ok(None) };
        let (tiered, config) = (log.tiered(), &bucket.config);
        let estimate =
            tiered.bytes_from(snapshot.end_offset()).saturating_sub(tiered.bytes_from(end));
        let capacity = (estimate as usize * 9 / 8).min(config.sizes.segment_bytes) + TRAILER_BYTES;
        let share = config.buffer_bytes / MOST_PUTS_OF_SHARD;
        let memory = bucket.upload_memory.acquire(capacity.max(share)).await;
        let (segment, bytes) = cut(bucket, log, &mut snapshot, end, capacity).await?;
        let epochs = snapshot.epochs().to_vec();
        let put = async move {
            let _memory = memory;
            bucket.pace(&bucket.throttles.copy, bytes.len()).await;
            bucket.put(&segment.name().key(log.id()), bytes).await?;
            Ok((segment, epochs))
        };
        Ok(Some((put, (snapshot, until))))
    });
    cuts.try_buffered(CONCURRENT_PUTS)
}

/// The batches are copied, since a slow store must not hold the log's buffers.
async fn cut(
    bucket: &Bucket,
    log: &Log,
    snapshot: &mut LogSnapshot,
    until: Offset,
    capacity: usize,
) -> Result<(Segment, Vec<u8>), RemoteError> {
    let (runtime, sizes) = (&bucket.runtime, bucket.config.sizes);
    let (base, now_ms) = (snapshot.end_offset(), runtime.wall_clock_ms());
    let mut builder = SegmentBuilder::new(base, runtime.random(), sizes.block_bytes, capacity);
    'full: while snapshot.end_offset() < until {
        let fetched = log.tiered().read_for_upload(snapshot.end_offset(), READ_LIMIT).await?;
        for batch in fetched.batches() {
            let (next, size) = (snapshot.end_offset(), builder.size());
            if next == until || size > 0 && size + batch.size() > sizes.segment_bytes {
                break 'full;
            }
            let is_sound = batch.crc_matches();
            if is_sound && batch.end_offset() <= until && snapshot.may_be_followed_by(&batch) {
                builder.push(&batch, snapshot.replay(log, &batch, now_ms));
            } else if is_sound && (batch.record_count() == 0 || batch.base_offset() >= until) {
                // Replicas differ in how they span the gaps that compaction has left.
                let filler = filler(log, snapshot, batch.end_offset().min(until));
                let filler = Batch::first(&filler).expect("it is whole");
                builder.push(&filler, snapshot.replay(log, &filler, now_ms));
                break;
            } else {
                return Err(ReadError::Damaged(next).into());
            }
            runtime.yield_if_needed().await;
        }
    }
    snapshot.forget_as(log);
    Ok(builder.finish(snapshot, now_ms))
}

fn filler(log: &Log, snapshot: &LogSnapshot, end: Offset) -> Vec<u8> {
    let base = snapshot.end_offset();
    let epoch = log.epoch_at(base).max(snapshot.epochs().last().map(|it| it.0));
    let count = i32::try_from(end.0 - base.0).unwrap_or(i32::MAX);
    batch::filler(base, count, epoch.unwrap_or_default())
}
