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
        let (base_offset, search) = {
            let state = self.state.borrow();
            let found = state.segments.iter().find(|segment| segment.max_timestamp >= timestamp);
            let Some(segment) = found else { return Ok(None) };
            let path = self.segment_path(segment.base_offset, TIME_INDEX);
            let disk = self.shared.runtime.disk();
            (segment.base_offset, segment.time_index.floor(disk, path, timestamp as u64))
        };
        let mut offset = base_offset + search.await?.map_or(0, |(_, relative)| relative.into());
        while offset < self.high_watermark().offset {
            let fetched = self.read(offset, SCAN_LIMIT, Reach::HighWatermark).await?;
            for batch in fetched.slices.iter().flat_map(|slice| Batch::all(slice)) {
                if batch.max_timestamp() >= timestamp {
                    let found = first_record_from(&batch, timestamp);
                    return found.map(Some).ok_or(ReadError::Damaged(batch.base_offset()));
                }
                offset = batch.end_offset();
            }
            self.shared.runtime.yield_if_needed().await;
        }
        Ok(None)
    }

    /// The first record that has the largest timestamp, once all that is appended now is stored.
    pub async fn find_max_timestamp(&self) -> Result<Option<TimestampMatch>, ReadError> {
        let largest =
            self.state.borrow().segments.iter().map(|segment| segment.max_timestamp).max();
        self.until_stored(self.end_offset()).await?;
        match largest {
            Some(timestamp @ 0..) => self.find_timestamp(timestamp).await,
            _ => Ok(None),
        }
    }
}

fn first_record_from(batch: &Batch<'_>, timestamp: i64) -> Option<TimestampMatch> {
    // The batch's size was bounded when it was produced.
    let mut inflater = Inflater::new(usize::MAX);
    let mut records = batch.records(&mut inflater).ok()?.map_while(Result::ok);
    let record = records.find(|record| record.timestamp >= timestamp)?;
    let offset = batch.base_offset() + record.offset_delta.into();
    Some(TimestampMatch { offset, timestamp: record.timestamp })
}
