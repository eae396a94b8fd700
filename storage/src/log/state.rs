//! All that a log derives from its batches. No I/O: live appends and recovery both replay into it.

use ringmill_core::{
    LeaderEpoch, Offset,
    batch::{Batch, NO_TIMESTAMP},
};

use super::{
    index::{OffsetIndex, TimeIndex},
    producers::Producers,
};
use crate::LogConfig;

/// A boundary between batches. Positions count bytes through all segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub offset: Offset,
    pub position: u64,
}

/// Part of the checkpoint's format.
#[derive(Clone, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Segment {
    pub base_offset: Offset,
    pub start_position: u64,
    pub max_timestamp: i64,
    /// The first batch's timestamp, from which the segment's age counts.
    first_timestamp: i64,
    last_indexed_timestamp: i64,
    pub size: u32,
    /// The relative last offset of the first batch that has `max_timestamp`.
    max_timestamp_offset: u32,
    bytes_since_entry: u32,
    pub offset_index: OffsetIndex,
    pub time_index: TimeIndex,
}

impl Segment {
    fn starting_at(start: Mark) -> Segment {
        Segment {
            base_offset: start.offset,
            start_position: start.position,
            max_timestamp: NO_TIMESTAMP,
            first_timestamp: NO_TIMESTAMP,
            last_indexed_timestamp: NO_TIMESTAMP,
            size: 0,
            max_timestamp_offset: 0,
            bytes_since_entry: 0,
            offset_index: OffsetIndex::default(),
            time_index: TimeIndex::default(),
        }
    }

    pub fn end_position(&self) -> u64 {
        self.start_position + u64::from(self.size)
    }

    fn replay(&mut self, batch: &Batch<'_>, config: &LogConfig, now_ms: i64) {
        let last_offset = (batch.end_offset().0 - 1 - self.base_offset.0) as u32;
        if self.size == 0 {
            self.first_timestamp = age_timestamp(batch, now_ms);
        }
        if batch.max_timestamp() > self.max_timestamp {
            (self.max_timestamp, self.max_timestamp_offset) = (batch.max_timestamp(), last_offset);
        }
        if self.bytes_since_entry > config.index_interval_bytes {
            self.offset_index.push(last_offset.into(), self.size);
            self.index_max_timestamp();
            self.bytes_since_entry = 0;
        }
        self.size += batch.size() as u32;
        self.bytes_since_entry += batch.size() as u32;
    }

    fn index_max_timestamp(&mut self) {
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
    pub end_offset: Offset,
    /// Never empty. The newest may not have reached the disk yet.
    pub segments: Vec<Segment>,
    /// Each epoch with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub producers: Producers,
}

impl LogState {
    pub fn starting_at(offset: Offset) -> LogState {
        LogState {
            end_offset: offset,
            segments: vec![Segment::starting_at(Mark { offset, position: 0 })],
            epochs: Vec::new(),
            producers: Producers::default(),
        }
    }

    pub fn end(&self) -> Mark {
        Mark { offset: self.end_offset, position: self.active().end_position() }
    }

    pub fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    /// The segment that holds `offset`, which must not be before the log's start.
    pub fn segment_of(&self, offset: Offset) -> &Segment {
        &self.segments[self.segments.partition_point(|segment| segment.base_offset <= offset) - 1]
    }

    /// Whether `batch`, read from a disk, is the next one. Its CRC does not cover these fields.
    pub fn is_continued_by(&self, batch: &Batch<'_>) -> bool {
        batch.base_offset() == self.end_offset
            && batch.end_offset() > self.end_offset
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
        assert!(self.is_continued_by(batch));
        if self.epochs.last().is_none_or(|&(epoch, _)| batch.leader_epoch() > epoch) {
            self.epochs.push((batch.leader_epoch(), batch.base_offset()));
        }
        self.active_mut().replay(batch, config, now_ms);
        self.producers.replay(batch, now_ms);
        self.end_offset = batch.end_offset();
    }
}
