//! One pass of a compaction: which records and which batches stay.

use std::{borrow::Cow, ops::Range, time::Duration};

use ringmill_core::{
    Offset,
    batch::{Batch, Inflater, Record},
    runtime::Tick,
};

use super::{
    compaction::CompactionError, key_map::KeyMap, rewritten::Rewritten,
    transactions::CleanedTransactions,
};
use crate::{
    CompactionBudget, CompactionConfig, FetchIsolation, Fetched, Log, ReadError, ReadLimit,
    Unavailable,
    log::{damage, state::Segment},
};

/// Requests get a turn after this much work, about 100 microseconds. A record counts as many
/// bytes, since its key costs a cache miss.
const WORK_BYTES_PER_TURN: usize = 64 << 10;
const WORK_BYTES_PER_RECORD: usize = 256;
/// A real sleep, since the kernel's threads that complete a request's fsync need this core too.
const PAUSE_PER_TURN: Duration = Duration::from_micros(50);
/// So that neither closing the log nor a new limit waits long.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

pub struct Pass<'a> {
    log: &'a Log,
    config: CompactionConfig,
    reader: ThrottledReader<'a>,
    inflater: Inflater,
    /// Both are `None` while the clock is in doubt: no tombstone's time then ends, or starts.
    expiry_ms: Option<i64>,
    stamp_ms: Option<i64>,
    /// Expired tombstones before this may go.
    removable_end: Offset,
    transactions: CleanedTransactions,
}

/// What the first half of a pass has found.
struct OffsetMap {
    keys: KeyMap,
    /// The records from here on are left as they are.
    end: Offset,
}

struct ThrottledReader<'a> {
    log: &'a Log,
    budget: &'a dyn Fn() -> CompactionBudget,
    work_bytes: usize,
    /// What has been read and written since `last_read`.
    io_bytes: usize,
    last_read: Tick,
}

impl ThrottledReader<'_> {
    async fn note_work(&mut self, bytes: usize) {
        self.work_bytes += bytes;
        if self.work_bytes >= WORK_BYTES_PER_TURN {
            self.work_bytes = 0;
            self.log.shared.runtime.sleep(PAUSE_PER_TURN).await;
        }
    }

    async fn read(&mut self, offset: Offset) -> Result<Fetched, CompactionError> {
        let runtime = &self.log.shared.runtime;
        loop {
            self.log.cleaner.check_running(self.log)?;
            self.log.config().compaction.ok_or(Unavailable::Closed)?;
            let seconds = self.io_bytes as f64 / (self.budget)().io_bytes_per_second;
            let next_read = self.last_read + Duration::from_secs_f64(seconds);
            if runtime.now() >= next_read {
                break;
            }
            runtime.sleep((next_read - runtime.now()).min(LONGEST_SLEEP)).await;
        }
        self.last_read = runtime.now();
        let limit = ReadLimit { max_bytes: (self.budget)().io_bytes, at_least_one: true };
        let mut fetched = self.log.read(offset, limit, FetchIsolation::LogEnd).await?;
        let end = fetched.batches().last().map_or(offset, |batch| batch.end_offset());
        fetched.aborted = self.log.reader.aborted_within(self.log, offset..end).await?;
        self.io_bytes = fetched.bytes;
        Ok(fetched)
    }
}

fn batches_before(fetched: &Fetched, end: Offset) -> impl Iterator<Item = Batch<'_>> {
    fetched.batches().take_while(move |batch| batch.base_offset() < end)
}

fn offset_of(batch: &Batch<'_>, record: &Record<'_>) -> Offset {
    batch.base_offset() + record.offset_delta.into()
}

fn damaged<E>(batch: &Batch<'_>) -> impl Fn(E) -> ReadError + use<E> {
    let offset = batch.base_offset();
    move |_| ReadError::Damaged(offset)
}

impl<'a> Pass<'a> {
    pub fn new(
        log: &'a Log,
        config: CompactionConfig,
        budget: &'a dyn Fn() -> CompactionBudget,
    ) -> Pass<'a> {
        let runtime = &log.shared.runtime;
        let expiry_ms = runtime.expiry_clock_ms();
        Pass {
            log,
            config,
            reader: ThrottledReader {
                log,
                budget,
                work_bytes: 0,
                io_bytes: 0,
                last_read: runtime.now(),
            },
            // A batch's size was bounded when it was produced.
            inflater: Inflater::new(usize::MAX),
            expiry_ms,
            stamp_ms: expiry_ms.map(|_| runtime.wall_clock_ms()),
            removable_end: log.clean_end().min(log.clean_everywhere()),
            transactions: CleanedTransactions::new(log),
        }
    }

    pub async fn run(mut self, target: Offset) -> Result<(), CompactionError> {
        let throttler =
            damage::Throttler::new((self.reader.budget)().io_bytes_per_second, LONGEST_SLEEP);
        self.log.damage.scrub_aborts(self.log, target, &throttler).await?;
        let offset_map = self.map_keys(self.log.clean_end()..target).await?;
        let mut from = self.log.first_offset();
        while from < offset_map.end {
            let (sources, end) = self.next_group(from, offset_map.end);
            let mut rewritten =
                Rewritten::create(self.log, sources, (self.reader.budget)().io_bytes).await?;
            let filled = self.fill(&mut rewritten, from..end, &offset_map).await;
            rewritten.finish(filled, end, offset_map.end.min(end)).await?;
            from = end;
        }
        Ok(())
    }

    async fn map_keys(&mut self, dirty: Range<Offset>) -> Result<OffsetMap, CompactionError> {
        let count = (dirty.end.0 - dirty.start.0).max(0) as u64;
        let (mut keys, mut next) = (
            KeyMap::new(dirty.start, count, &(self.reader.budget)(), &self.log.shared.runtime)
                .await,
            dirty.start,
        );
        while next < dirty.end {
            let fetched = self.reader.read(next).await?;
            self.transactions.set_aborted(&fetched.aborted);
            for batch in batches_before(&fetched, dirty.end) {
                next = batch.end_offset();
                self.reader.note_work(batch.size()).await;
                if batch.is_control() || self.transactions.is_aborted(&batch) {
                    continue;
                }
                for record in batch.records(&mut self.inflater).map_err(damaged(&batch))? {
                    let record = record.map_err(damaged(&batch))?;
                    let offset = offset_of(&batch, &record);
                    if let Some(key) = record.key.filter(|_| offset >= dirty.start)
                        && !keys.insert(key, offset)
                    {
                        return Ok(OffsetMap { keys, end: offset });
                    }
                    self.reader.note_work(WORK_BYTES_PER_RECORD).await;
                }
            }
        }
        Ok(OffsetMap { keys, end: dirty.end })
    }

    /// The segments from `from` on that are sure to fit into one, and their end.
    fn next_group(&self, from: Offset, limit: Offset) -> (Vec<Segment>, Offset) {
        let (state, config) = (self.log.segments.state(), self.log.config());
        let (mut bytes, mut index_bytes, mut group, mut group_end) = (0, 0, Vec::new(), from);
        for (segment, end) in state.segments_with_ends().skip(state.index_of(from)) {
            bytes += u64::from(segment.size);
            index_bytes += segment.offset_index.size().max(segment.time_index.size());
            let fits = bytes <= config.segment_bytes.into()
                && index_bytes <= config.segment_index_bytes.into()
                && end.0 - from.0 <= i32::MAX.into();
            if segment.base_offset >= limit || !fits && !group.is_empty() {
                break;
            }
            group.push(segment.clone());
            group_end = end;
        }
        (group, group_end)
    }

    async fn fill(
        &mut self,
        out: &mut Rewritten<'_>,
        offsets: Range<Offset>,
        offset_map: &OffsetMap,
    ) -> Result<(), CompactionError> {
        let mut next = offsets.start;
        while next < offsets.end {
            let fetched = self.reader.read(next).await?;
            self.transactions.set_aborted(&fetched.aborted);
            for batch in batches_before(&fetched, offsets.end) {
                next = batch.end_offset();
                if let Some(kept) = self.filter(batch, offset_map, next == offsets.end).await? {
                    self.transactions.note_kept(&kept);
                    out.append(&kept).await?;
                    self.reader.io_bytes += kept.len();
                }
                self.reader.note_work(batch.size()).await;
            }
        }
        Ok(())
    }

    /// What is left of `batch`, if anything.
    async fn filter<'b>(
        &mut self,
        batch: Batch<'b>,
        offset_map: &OffsetMap,
        ends_segment: bool,
    ) -> Result<Option<Cow<'b, [u8]>>, CompactionError> {
        // Aborted records go wherever they are, so that the new segment needs no index of them.
        let is_aborted = self.transactions.is_aborted(&batch);
        let is_needed_marker = batch.is_control() && self.transactions.ends_kept_records(&batch);
        if batch.base_offset() >= offset_map.end && !is_aborted || is_needed_marker {
            return Ok(Some(batch.bytes().into()));
        }
        let has_expired =
            batch.delete_horizon().is_some_and(|horizon| Some(horizon) <= self.expiry_ms);
        let (start, levels) = (self.log.local_start(), self.log.config().compression_levels);
        let records = batch.records(&mut self.inflater).map_err(damaged(&batch))?;
        let (mut stays, mut has_tombstones) = (Vec::new(), false);
        for record in records.clone() {
            let record = record.map_err(damaged(&batch))?;
            let offset = offset_of(&batch, &record);
            // A marker without records counts down as a tombstone does.
            let is_tombstone = record.value.is_none() || batch.is_control();
            let is_removable = is_tombstone && has_expired && offset < self.removable_end;
            let is_latest = |key| !offset_map.keys.has_later(key, offset);
            let is_kept = match () {
                () if is_aborted => false,
                () if batch.is_control() => !(is_removable && self.transactions.may_remove_markers),
                () if offset >= offset_map.end => true,
                () => offset >= start && !is_removable && record.key.is_some_and(is_latest),
            };
            has_tombstones |= is_kept && is_tombstone;
            stays.push(is_kept);
            self.reader.note_work(WORK_BYTES_PER_RECORD).await;
        }

        if !stays.contains(&true) && !ends_segment && !header_is_needed(self.log, &batch) {
            return Ok(None);
        }
        // A tombstone's time runs from the pass that removes what it deleted.
        let new_horizon = (self.stamp_ms.filter(|_| batch.end_offset() <= offset_map.end))
            .map(|now_ms| now_ms.saturating_add(self.config.delete_retention_ms));
        let horizon = batch.delete_horizon().or(new_horizon).filter(|_| has_tombstones);
        if !stays.contains(&false) && horizon == batch.delete_horizon() {
            return Ok(Some(batch.bytes().into()));
        }
        let kept =
            records.flatten().zip(stays).filter_map(|(record, stays)| stays.then_some(record));
        Ok(Some(batch.retaining(kept, horizon, levels).into()))
    }
}

/// A replica that copies the log learns of its epochs and its producers from the headers.
fn header_is_needed(log: &Log, batch: &Batch<'_>) -> bool {
    let state = log.segments.state();
    state.epochs.binary_search_by_key(&batch.base_offset(), |&(_, start)| start).is_ok()
        || state.producers.is_last_of_producer(batch)
}
