//! All that a log derives from its batches. No I/O: live appends and recovery both replay into it.

use ringmill_core::{
    LeaderEpoch, Offset,
    batch::{Batch, NO_TIMESTAMP},
    planted::Bug,
};

use super::{
    aborts::{AbortIndex, AbortedTxn},
    head::Bounds,
    index::{OffsetIndex, TimeIndex},
    producers::Producers,
    transactions::UnstableTransactions,
};
use crate::LogConfig;

/// A boundary between batches. Positions count bytes through all segments, as they were appended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OffsetPosition {
    pub offset: Offset,
    pub position: u64,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub base_offset: Offset,
    pub start_position: u64,
    pub max_timestamp: i64,
    /// The first batch's timestamp, from which the segment's age counts.
    pub first_timestamp: i64,
    pub(super) last_indexed_timestamp: i64,
    /// By our clock. It stands in for `max_timestamp` where no record has one.
    pub last_append_ms: i64,
    pub size: u32,
    /// The relative last offset of the first batch that has `max_timestamp`.
    pub(super) max_timestamp_offset: u32,
    pub(super) bytes_since_entry: u32,
    pub offset_index: OffsetIndex,
    pub time_index: TimeIndex,
    pub aborts: AbortIndex,
    /// There may be gaps before and between its batches, and its position means nothing. Its last
    /// batch still ends where the next segment begins.
    pub is_compacted: bool,
}

impl Segment {
    pub fn starting_at(start: OffsetPosition) -> Segment {
        Segment {
            base_offset: start.offset,
            start_position: start.position,
            max_timestamp: NO_TIMESTAMP,
            first_timestamp: NO_TIMESTAMP,
            last_indexed_timestamp: NO_TIMESTAMP,
            last_append_ms: 0,
            size: 0,
            max_timestamp_offset: 0,
            bytes_since_entry: 0,
            offset_index: OffsetIndex::default(),
            time_index: TimeIndex::default(),
            aborts: AbortIndex::default(),
            is_compacted: false,
        }
    }

    pub fn end_position(&self) -> u64 {
        self.start_position + u64::from(self.size)
    }

    /// What retention and the compaction lag go by.
    pub fn newest_timestamp(&self) -> i64 {
        if self.max_timestamp < 0 { self.last_append_ms } else { self.max_timestamp }
    }

    pub fn replay(&mut self, batch: &Batch<'_>, config: &LogConfig, now_ms: i64) {
        let last_offset = (batch.end_offset().0 - 1 - self.base_offset.0) as u32;
        if self.size == 0 {
            self.first_timestamp = age_timestamp(batch, now_ms);
        }
        if batch.max_timestamp() > self.max_timestamp && batch.record_count() > 0 {
            (self.max_timestamp, self.max_timestamp_offset) = (batch.max_timestamp(), last_offset);
        }
        if self.max_timestamp < 0 {
            self.last_append_ms = now_ms;
        }
        if self.bytes_since_entry > config.index_interval_bytes {
            self.offset_index.push(last_offset.into(), self.size);
            self.index_max_timestamp();
            self.bytes_since_entry = 0;
        }
        self.size += batch.size() as u32;
        self.bytes_since_entry += batch.size() as u32;
    }

    /// Takes the place of those in `segments` from its own base offset up to `end`.
    pub fn replace_in(self, segments: &mut Vec<Segment>, end: Offset) {
        let [first, after] =
            [self.base_offset, end].map(|at| segments.partition_point(|it| it.base_offset < at));
        segments.splice(first..after, [self]);
    }

    pub fn index_max_timestamp(&mut self) {
        if self.max_timestamp > self.last_indexed_timestamp {
            self.time_index.push(self.max_timestamp as u64, self.max_timestamp_offset);
            self.last_indexed_timestamp = self.max_timestamp;
        }
    }
}

fn age_timestamp(batch: &Batch<'_>, now_ms: i64) -> i64 {
    if batch.max_timestamp() < 0 { now_ms } else { batch.max_timestamp() }
}

pub struct LogState {
    pub bounds: Bounds,
    pub end_offset: Offset,
    /// Never empty. The newest may not have reached the disk yet.
    pub segments: Vec<Segment>,
    /// Each epoch with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub producers: Producers,
    pub unstable: UnstableTransactions,
}

impl LogState {
    pub fn starting_at(offset: Offset) -> LogState {
        LogState {
            bounds: Bounds { start: offset, ..Bounds::default() },
            end_offset: offset,
            segments: vec![Segment::starting_at(OffsetPosition { offset, position: 0 })],
            epochs: Vec::new(),
            producers: Producers::default(),
            unstable: UnstableTransactions::default(),
        }
    }

    pub fn end(&self) -> OffsetPosition {
        OffsetPosition { offset: self.end_offset, position: self.active().end_position() }
    }

    pub fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    /// The segment that holds `offset`, which must not be before the first.
    pub fn segment_of(&self, offset: Offset) -> &Segment {
        &self.segments[self.index_of(offset)]
    }

    pub fn index_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base_offset <= offset) - 1
    }

    /// The offset after the segment at `index`.
    pub fn end_of(&self, index: usize) -> Offset {
        self.segments.get(index + 1).map_or(self.end_offset, |next| next.base_offset)
    }

    pub fn segments_with_ends(&self) -> impl Iterator<Item = (&Segment, Offset)> {
        self.segments.iter().enumerate().map(|(index, segment)| (segment, self.end_of(index)))
    }

    /// Takes out the segments that lie wholly before the start, and forgets their epochs.
    pub fn drop_before_start(&mut self, limit: Offset) -> Vec<Segment> {
        let count = self.index_of(self.bounds.start.min(limit));
        let dropped = self.segments.drain(..count).collect();
        self.forget_epochs_before(self.segments[0].base_offset.min(self.bounds.log_start()));
        dropped
    }

    /// The epoch of the batch before `first` stays, as a follower may still be at its end.
    pub fn forget_epochs_before(&mut self, first: Offset) {
        self.epochs.drain(..self.epochs.partition_point(|it| it.1 < first).saturating_sub(1));
    }

    /// Whether `batch`, read from a disk, is the next one. Its CRC does not cover these fields.
    pub fn is_continued_by(&self, batch: &Batch<'_>) -> bool {
        batch.base_offset() == self.end_offset && self.may_be_followed_by(batch)
    }

    /// As [`LogState::is_continued_by`], with or without a gap.
    pub fn may_be_followed_by(&self, batch: &Batch<'_>) -> bool {
        batch.base_offset() >= self.end_offset
            && batch.end_offset() > batch.base_offset()
            && self.epochs.last().is_none_or(|&(epoch, _)| batch.leader_epoch() >= epoch)
    }

    pub fn must_roll_for(&self, batch: &Batch<'_>, config: &LogConfig, now_ms: i64) -> bool {
        let active = self.active();
        let index_limit = u64::from(config.segment_index_bytes);
        active.size > 0
            && (u64::from(active.size) + batch.size() as u64 > u64::from(config.segment_bytes)
                || age_timestamp(batch, now_ms) - active.first_timestamp > config.segment_ms
                || active.offset_index.size() + 8 > index_limit
                // The time index keeps room for the entry that a roll adds.
                || active.time_index.size() + 24 > index_limit
                || batch.end_offset().0 - 1 - active.base_offset.0 > i64::from(i32::MAX))
    }

    pub fn roll(&mut self) {
        self.active_mut().index_max_timestamp();
        self.segments.push(Segment::starting_at(self.end()));
    }

    pub fn replay(&mut self, batch: &Batch<'_>, config: &LogConfig, now_ms: i64) {
        assert!(self.may_be_followed_by(batch));
        let leaves_gap = batch.base_offset() > self.end_offset;
        self.active_mut().is_compacted |= leaves_gap;
        if self.epochs.last().is_none_or(|&(epoch, _)| batch.leader_epoch() > epoch) {
            if batch.leader_epoch() >= config.first_own_epoch {
                self.forget_source_producers(config);
            }
            self.epochs.push((batch.leader_epoch(), batch.base_offset()));
        }
        self.active_mut().replay(batch, config, now_ms);
        self.replay_producer(batch, config, now_ms);
        self.end_offset = batch.end_offset();
    }

    /// Where the batches end that were mirrored from another cluster, if it has any.
    pub fn mirrored_end(&self, config: &LogConfig) -> Option<Offset> {
        let mirrored = self.epochs.partition_point(|it| it.0 < config.first_own_epoch);
        (mirrored > 0).then(|| self.epochs.get(mirrored).map_or(self.end_offset, |it| it.1))
    }

    /// Does nothing once the log has a batch of its own. A producer with an open transaction stays
    /// until its marker.
    pub fn forget_source_producers(&mut self, config: &LogConfig) {
        if self.epochs.last().is_some_and(|it| it.0 < config.first_own_epoch)
            && !Bug::KeptSourceProducers.is_planted()
        {
            self.producers.expire(i64::MAX);
        }
    }

    /// Ends the mirrored transactions that have no records left. The source may have deleted their
    /// markers before those were copied.
    pub fn forget_deleted_transactions(&mut self, config: &LogConfig) {
        let Some(end) = self.mirrored_end(config) else { return };
        for first_offset in self.producers.remove_open_before(end.min(self.bounds.log_start())) {
            self.unstable.forget(first_offset);
        }
    }

    fn replay_producer(&mut self, batch: &Batch<'_>, config: &LogConfig, now_ms: i64) {
        let Some(stamp) = batch.producer() else { return };
        let producer = self.producers.replay(stamp, batch, now_ms);
        let offset = batch.base_offset();
        if !batch.is_control() {
            // An emptied batch opens nothing, as compaction may have removed its marker.
            if batch.is_transactional() && batch.record_count() > 0 {
                self.unstable.begin(*producer.open_since.get_or_insert(offset));
            }
        } else if let Some(first_offset) = producer.open_since.take() {
            let stable_offset = self.unstable.end(first_offset, offset).unwrap_or(offset + 1);
            if batch.marker().is_some_and(|marker| !marker.commits) {
                let (producer, marker_offset) = (stamp.id, offset);
                self.active_mut().aborts.push(AbortedTxn {
                    producer,
                    first_offset,
                    marker_offset,
                    stable_offset,
                });
            }
            if batch.leader_epoch() >= config.first_own_epoch
                && Some(first_offset) < self.mirrored_end(config)
            {
                self.producers.remove(stamp.id);
            }
        }
    }
}
