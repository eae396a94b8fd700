//! Finds records by time.

use ringmill_core::{
    Offset,
    batch::{Batch, Inflater},
};

use super::{Log, Reach, ReadError, ReadLimit};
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
        let mut offset = base_offset + search.await?.map_or(0, |(_, relative)| relative.into());
        drop(files);
        while offset.max(self.start_offset()) < self.high_watermark().offset {
            let start = self.start_offset();
            let fetched = match self.read(offset.max(start), SCAN_LIMIT, Reach::HighWatermark).await
            {
                // Retention has overtaken the search.
                Err(ReadError::OutOfRange) => continue,
                fetched => fetched?,
            };
            for batch in fetched.batches() {
                if batch.max_timestamp() >= timestamp
                    && let found @ Some(_) = first_record_from(&batch, start, timestamp)?
                {
                    return Ok(found);
                }
                offset = batch.end_offset();
            }
            self.shared.runtime.yield_if_needed().await;
        }
        Ok(None)
    }

    /// The first record that has the largest timestamp, once all that is appended now is stored.
    pub async fn find_max_timestamp(&self) -> Result<Option<TimestampMatch>, ReadError> {
        let largest = {
            let state = self.state.borrow();
            state.segments[state.index_of(state.bounds.start)..]
                .iter()
                .map(|it| it.max_timestamp)
                .max()
        };
        self.until_stored(self.end_offset()).await?;
        match largest {
            Some(timestamp @ 0..) => self.find_timestamp(timestamp).await,
            _ => Ok(None),
        }
    }
}

fn first_record_from(
    batch: &Batch<'_>,
    start: Offset,
    timestamp: i64,
) -> Result<Option<TimestampMatch>, ReadError> {
    // The batch's size was bounded when it was produced.
    let mut inflater = Inflater::new(usize::MAX);
    let damaged = || ReadError::Damaged(batch.base_offset());
    for record in batch.records(&mut inflater).map_err(|_| damaged())? {
        let record = record.map_err(|_| damaged())?;
        let offset = batch.base_offset() + record.offset_delta.into();
        if record.timestamp >= timestamp && offset >= start {
            return Ok(Some(TimestampMatch { offset, timestamp: record.timestamp }));
        }
    }
    Ok(None)
}
