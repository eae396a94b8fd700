//! Finds records by time.

use std::{cell::Cell, ops::Range};

use ringmill_core::{
    Offset,
    batch::{Inflater, NO_TIMESTAMP},
};

use super::{FetchIsolation, Log, ReadError, ReadLimit};
use crate::directory::TIME_INDEX;

const SCAN_LIMIT: ReadLimit = ReadLimit { max_bytes: 128 << 10, at_least_one: true };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampMatch {
    pub offset: Offset,
    pub timestamp: i64,
}

impl Log {
    /// The first readable record whose timestamp is at least `timestamp`, which is not negative.
    pub async fn find_timestamp(
        &self,
        timestamp: i64,
    ) -> Result<Option<TimestampMatch>, ReadError> {
        self.availability()?;
        let files = self.files.acquire(1).await;
        let (base_offset, search) = {
            let state = self.state.borrow();
            let mut readable = state.segments[state.index_of(state.bounds.start)..].iter();
            let found = readable.find(|segment| segment.max_timestamp >= timestamp);
            let Some(segment) = found else { return Ok(None) };
            let path = self.segment_path(segment.base_offset, TIME_INDEX);
            let disk = self.shared.runtime.disk();
            (segment.base_offset, segment.time_index.floor(disk, path, timestamp as u64))
        };
        let entry = search.await.inspect_err(|error| self.note_unreadable(base_offset, error))?;
        drop(files);
        let mut from = base_offset;
        if let Some((timestamp, relative)) = entry {
            from = self.confirm_entry(base_offset, timestamp as i64, relative).await?;
        }
        self.scan(from..Offset(i64::MAX), &Cell::new(timestamp), |_| true).await
    }

    /// Where a search may start. An index has no checksum, so its entry must fit a batch.
    async fn confirm_entry(
        &self,
        base_offset: Offset,
        timestamp: i64,
        relative: u32,
    ) -> Result<Offset, ReadError> {
        let (offset, generation) =
            (base_offset + relative.into(), self.state.borrow().bounds.generation);
        if offset <= self.start_offset() {
            return Ok(offset);
        }
        let limit = ReadLimit { max_bytes: 0, at_least_one: true };
        let fetched = match self.read(offset, limit, FetchIsolation::LogEnd).await {
            Err(ReadError::OutOfRange) => Default::default(),
            fetched => fetched?,
        };
        let found = fetched.batches().next().map(|it| (it.max_timestamp(), it.end_offset()));
        if found == Some((timestamp, offset + 1)) {
            return Ok(offset);
        }
        if generation == self.state.borrow().bounds.generation {
            self.suspect(base_offset);
        }
        Ok(base_offset)
    }

    /// The first record that has the largest timestamp, once all that is appended now is stored.
    pub async fn find_max_timestamp(&self) -> Result<Option<TimestampMatch>, ReadError> {
        let (first, first_end, of_later) = {
            let state = self.state.borrow();
            let index = state.index_of(state.bounds.start);
            let later = state.segments[index + 1..].iter().map(|it| it.max_timestamp).max();
            (
                state.segments[index].max_timestamp,
                state.end_of(index),
                later.unwrap_or(NO_TIMESTAMP),
            )
        };
        self.until_stored(self.end_offset()).await?;
        if let found @ Some(_) = self.find_timestamp(first.max(of_later).max(0)).await? {
            return Ok(found);
        }
        // The first segment's largest may lie before the log's start.
        let (floor, mut best) = (Cell::new(of_later.max(0)), None);
        let note = |found: TimestampMatch| {
            floor.set(found.timestamp.saturating_add(1));
            best = Some(found);
            false
        };
        if self.start_offset() > self.state.borrow().segment_of(self.start_offset()).base_offset {
            self.scan(self.start_offset()..first_end, &floor, note).await?;
        }
        if best.is_some() { Ok(best) } else { self.find_timestamp(of_later.max(0)).await }
    }

    /// The first readable record within `offsets` that is no older than `floor`, and `suits`.
    async fn scan(
        &self,
        offsets: Range<Offset>,
        floor: &Cell<i64>,
        mut suits: impl FnMut(TimestampMatch) -> bool,
    ) -> Result<Option<TimestampMatch>, ReadError> {
        // A batch's size was bounded when it was produced.
        let (mut offset, mut inflater) = (offsets.start, Inflater::new(usize::MAX));
        while offset.max(self.start_offset()) < self.high_watermark().offset.min(offsets.end) {
            let start = self.start_offset();
            let fetched =
                match self.read(offset.max(start), SCAN_LIMIT, FetchIsolation::HighWatermark).await
                {
                    // Retention has overtaken the search.
                    Err(ReadError::OutOfRange) => continue,
                    fetched => fetched?,
                };
            for batch in fetched.batches() {
                offset = batch.end_offset();
                if batch.max_timestamp() < floor.get() {
                    continue;
                }
                let damaged = || ReadError::Damaged(batch.base_offset());
                for record in batch.records(&mut inflater).map_err(|_| damaged())? {
                    let record = record.map_err(|_| damaged())?;
                    let found = TimestampMatch {
                        offset: batch.base_offset() + record.offset_delta.into(),
                        timestamp: record.timestamp,
                    };
                    if found.timestamp >= floor.get() && found.offset >= start && suits(found) {
                        return Ok(Some(found));
                    }
                }
            }
            self.shared.runtime.yield_if_needed().await;
        }
        Ok(None)
    }
}
