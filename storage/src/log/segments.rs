//! The segment list: a log's directory, and the state derived from its batches.

use std::{
    cell::{Ref, RefCell},
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use ringmill_core::{
    LeaderEpoch, Offset,
    batch::Batch,
    sync::{Budget, Permit},
};

use super::{
    OffsetPosition,
    checkpoint::Checkpoint,
    head::Bounds,
    state::{LogState, Segment},
};
use crate::{LogConfig, directory};

pub struct Segments {
    dir: PathBuf,
    /// As of the last appended batch.
    state: RefCell<LogState>,
    /// A read of the disk holds a part of it, and whoever removes or replaces segments all of it.
    files: Rc<Budget>,
}

/// A boundary between batches, in the file of the segment that holds `offset`.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub offset: Offset,
    pub byte: u64,
}

/// The written part of one segment.
#[derive(Clone, Copy)]
pub struct Span {
    pub base_offset: Offset,
    pub end_offset: Offset,
    pub bytes: u64,
    pub has_gaps: bool,
}

impl Span {
    /// Whether a batch with these offsets can come after one that ends at `end`.
    pub fn admits(&self, end: Offset, offsets: &Range<Offset>) -> bool {
        (offsets.start == end || self.has_gaps && offsets.start > end)
            && offsets.end <= self.end_offset
    }
}

impl Segments {
    pub fn new(dir: PathBuf, state: LogState) -> Segments {
        Segments { dir, state: RefCell::new(state), files: Budget::new(usize::MAX) }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, base_offset: Offset, extension: &str) -> PathBuf {
        self.dir.join(directory::segment_file_name(base_offset, extension))
    }

    /// Never hold it across an await.
    #[inline]
    pub fn state(&self) -> Ref<'_, LogState> {
        self.state.borrow()
    }

    #[inline]
    pub fn start_offset(&self) -> Offset {
        self.state.borrow().bounds.log_start()
    }

    #[inline]
    pub fn local_start(&self) -> Offset {
        self.state.borrow().bounds.start
    }

    pub fn first_offset(&self) -> Offset {
        self.state.borrow().segments[0].base_offset
    }

    #[inline]
    pub fn end_offset(&self) -> Offset {
        self.state.borrow().end_offset
    }

    pub fn size(&self) -> u64 {
        self.state.borrow().segments.iter().map(|segment| u64::from(segment.size)).sum()
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.last().map(|&(epoch, _)| epoch)
    }

    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        let state = self.state.borrow();
        let (up_to, later) =
            state.epochs.split_at(state.epochs.partition_point(|it| it.0 <= epoch));
        (up_to.last().map(|it| it.0), later.first().map_or(state.end_offset, |it| it.1))
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let state = self.state.borrow();
        let begun = state.epochs.partition_point(|&(_, start)| start <= offset);
        state.epochs[..begun].last().map(|&(epoch, _)| epoch)
    }

    /// The part of the segment that holds `offset` that lies before the position `written`.
    pub fn span_of(&self, offset: Offset, written: u64) -> Span {
        let state = self.state.borrow();
        let index = state.index_of(offset);
        let segment = &state.segments[index];
        let written = written.saturating_sub(segment.start_position);
        Span {
            base_offset: segment.base_offset,
            end_offset: state.end_of(index),
            bytes: u64::from(segment.size).min(if segment.is_compacted {
                u64::MAX
            } else {
                written
            }),
            has_gaps: segment.is_compacted,
        }
    }

    pub fn has_aborts_within(&self, offsets: Range<Offset>) -> bool {
        let state = self.state.borrow();
        state.segments[state.index_of(offsets.start)..]
            .iter()
            .any(|it| it.aborts.overlaps(&offsets))
    }

    pub fn first_without_checksums(&self, offsets: &Range<Offset>) -> Option<Offset> {
        let state = self.state.borrow();
        let first = state.index_of(offsets.start.max(self.first_offset()));
        let mut segments = state.segments[first..].iter();
        let found = segments.find(|it| it.aborts.overlaps(offsets) && it.aborts.lacks_checksums());
        found.map(|it| it.base_offset)
    }

    /// Keeps the files in place for a read.
    pub async fn lock_shared(&self) -> Permit {
        self.files.acquire(1).await
    }

    /// Waits for the reads under way, and holds back new ones.
    pub async fn lock_exclusive(&self) -> Permit {
        self.files.acquire(usize::MAX).await
    }

    /// Adds a batch that continues the log. Gives its bounds, and whether it began a new segment.
    pub fn append(
        &self,
        batch: &Batch<'_>,
        config: &LogConfig,
        now_ms: i64,
    ) -> (Range<OffsetPosition>, bool) {
        let mut state = self.state.borrow_mut();
        let (start, rolls) = (state.end(), state.must_roll_for(batch, config, now_ms));
        if rolls {
            state.roll();
        }
        state.replay(batch, config, now_ms);
        (start..state.end(), rolls)
    }

    pub fn roll(&self) {
        self.state.borrow_mut().roll();
    }

    pub fn set_starts(&self, Bounds { start, remote_start, .. }: Bounds, config: &LogConfig) {
        let mut state = self.state.borrow_mut();
        (state.bounds.start, state.bounds.remote_start) = (start, remote_start);
        state.forget_deleted_transactions(config);
    }

    /// Drops what a mirror, or a log that was one, must not remember of its source's producers.
    pub fn forget_source(&self, config: &LogConfig) {
        let mut state = self.state.borrow_mut();
        state.forget_deleted_transactions(config);
        if config.first_own_epoch != LogConfig::NO_OWN_EPOCH {
            state.forget_source_producers(config);
        }
    }

    /// See [`LogState::drop_before_start`].
    pub fn drop_before_start(&self, limit: Offset) -> Vec<Segment> {
        self.state.borrow_mut().drop_before_start(limit)
    }

    /// Puts a compacted segment in the place of those up to `end`.
    pub fn replace(&self, compacted: Segment, end: Offset, bounds: Bounds) {
        let mut state = self.state.borrow_mut();
        compacted.replace_in(&mut state.segments, end);
        state.bounds = bounds;
    }

    /// See [`Checkpoint::mark_written`].
    pub fn mark_checkpointed(&self, checkpoint: &Checkpoint) {
        checkpoint.mark_written(&mut self.state.borrow_mut());
    }

    pub fn set_abort_checksums(&self, base_offset: Offset, checksums: Arc<[u32]>) {
        let mut state = self.state.borrow_mut();
        let index = state.index_of(base_offset);
        state.segments[index].aborts.checksums = checksums;
    }

    pub fn expire_producers(&self, cutoff_ms: i64) {
        self.state.borrow_mut().producers.expire(cutoff_ms);
    }

    /// Says whether a transaction's marker has now come below the high watermark.
    pub fn complete_transactions(&self, high_watermark: Offset) -> bool {
        self.state.borrow_mut().unstable.complete_before(high_watermark)
    }
}
