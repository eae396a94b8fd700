//! Finds records by time.

use std::{cell::Cell, ops::Range};

use ringmill_core::{
    Offset,
    batch::{Inflater, NO_TIMESTAMP},
};

use super::{FetchIsolation, ReadLimit};
use crate::{Log, ReadError, directory::TIME_INDEX};

const SCAN_LIMIT: ReadLimit = ReadLimit { max_bytes: 128 << 10, at_least_one: true };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampMatch {
    pub offset: Offset,
    pub timestamp: i64,
}

pub async fn find_timestamp(
    log: &Log,
    timestamp: i64,
) -> Result<Option<TimestampMatch>, ReadError> {
    log.availability()?;
    let (tiered, mut searched) = (log.tiered(), Offset(0));
    // The local start may rise during any wait.
    let files = loop {
        let files = log.segments.lock_shared().await;
        let remote = searched.max(log.start_offset())..log.local_start();
        if remote.is_empty() {
            break files;
        }
        drop(files);
        let find = || tiered.poll(|it, log| it.find_timestamp(log, remote.clone(), timestamp));
        let run = tiered.until(find).await?.unwrap_or(remote.end..remote.end);
        searched = run.end;
        if let found @ Some(_) = scan(log, run, &Cell::new(timestamp), |_| true).await? {
            return Ok(found);
        }
    };
    let (base_offset, search) = {
        let state = log.segments.state();
        let mut readable = state.segments[state.index_of(state.bounds.start)..].iter();
        let found = readable.find(|segment| segment.max_timestamp >= timestamp);
        let Some(segment) = found else { return Ok(None) };
        let path = log.segments.path(segment.base_offset, TIME_INDEX);
        let disk = log.shared.runtime.disk();
        (segment.base_offset, segment.time_index.floor(disk, path, timestamp as u64))
    };
    let entry =
        search.await.inspect_err(|error| log.damage.note_unreadable(log, base_offset, error))?;
    drop(files);
    let mut from = base_offset;
    if let Some((timestamp, relative)) = entry {
        from = confirm_entry(log, base_offset, timestamp as i64, relative).await?;
    }
    scan(log, from..Offset(i64::MAX), &Cell::new(timestamp), |_| true).await
}

/// Where a search may start. An index has no checksum, so its entry must fit a batch.
async fn confirm_entry(
    log: &Log,
    base_offset: Offset,
    timestamp: i64,
    relative: u32,
) -> Result<Offset, ReadError> {
    let (offset, generation) =
        (base_offset + relative.into(), log.segments.state().bounds.generation);
    if offset <= log.local_start() {
        return Ok(offset);
    }
    let limit = ReadLimit { max_bytes: 0, at_least_one: true };
    let fetched = match log.read(offset, limit, FetchIsolation::LogEnd).await {
        Err(ReadError::OutOfRange) => Default::default(),
        fetched => fetched?,
    };
    let found = fetched.batches().next().map(|it| (it.max_timestamp(), it.end_offset()));
    if found == Some((timestamp, offset + 1)) {
        return Ok(offset);
    }
    if generation == log.segments.state().bounds.generation {
        log.suspect(base_offset);
    }
    Ok(base_offset)
}

pub async fn find_max_timestamp(log: &Log) -> Result<Option<TimestampMatch>, ReadError> {
    let (mut first, mut first_end, mut of_later, mut starts_inside) = {
        let state = log.segments.state();
        let index = state.index_of(state.bounds.start);
        let later = state.segments[index + 1..].iter().map(|it| it.max_timestamp).max();
        let (segment, later) = (&state.segments[index], later.unwrap_or(NO_TIMESTAMP));
        (
            segment.max_timestamp,
            state.end_of(index),
            later,
            state.bounds.start > segment.base_offset,
        )
    };
    let tiered = log.tiered();
    if tiered.has_remote_records() {
        let remote = tiered.until(|| tiered.poll(|it, log| it.max_timestamps(log))).await?;
        of_later = of_later.max(first).max(remote.2);
        (first, first_end, starts_inside) = (remote.0, remote.1, true);
    }
    log.until_stored(log.end_offset()).await?;
    if let found @ Some(_) = find_timestamp(log, first.max(of_later).max(0)).await? {
        return Ok(found);
    }
    // The first segment's largest may lie before the log's start.
    let (floor, mut best) = (Cell::new(of_later.max(0)), None);
    let note = |found: TimestampMatch| {
        floor.set(found.timestamp.saturating_add(1));
        best = Some(found);
        false
    };
    if starts_inside {
        scan(log, log.start_offset()..first_end, &floor, note).await?;
    }
    if best.is_some() { Ok(best) } else { find_timestamp(log, of_later.max(0)).await }
}

/// The first readable record within `offsets` that is no older than `floor`, and `suits`.
async fn scan(
    log: &Log,
    offsets: Range<Offset>,
    floor: &Cell<i64>,
    mut suits: impl FnMut(TimestampMatch) -> bool,
) -> Result<Option<TimestampMatch>, ReadError> {
    // A batch's size was bounded when it was produced.
    let (mut offset, mut inflater) = (offsets.start, Inflater::new(usize::MAX));
    while offset.max(log.start_offset()) < log.high_watermark().offset.min(offsets.end) {
        let start = log.start_offset();
        let fetched =
            match log.read(offset.max(start), SCAN_LIMIT, FetchIsolation::HighWatermark).await {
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
        log.shared.runtime.yield_if_needed().await;
    }
    Ok(None)
}
