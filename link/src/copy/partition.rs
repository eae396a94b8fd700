//! One mirror in one epoch of its leader: what it asks of the source, and does with the answer.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
    time::Duration,
};

use kafka_protocol::{
    ResponseError,
    messages::{fetch_request::FetchPartition, fetch_response::PartitionData},
};
use ringmill_controller::metadata::links::{Mirror, Stop};
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId,
    batch::{Batch, FramingError},
    planted::Bug,
};
use ringmill_replication::{MirrorLeader, Replica};
use ringmill_storage::{AppendError, Retain};

use crate::messages::{PartitionName, PartitionStatus};

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
/// Each 2^31 offsets of a gap take a segment, until the log's start has passed them.
const MAX_GAP: i64 = 1 << 44;

/// Of one link on one shard.
#[derive(Clone, Default)]
pub struct Counts {
    pub copied_bytes: Cell<u64>,
    /// The source had deleted them before they could be copied.
    pub skipped_offsets: Cell<u64>,
}

/// Why a partition goes back to the router.
#[derive(Clone)]
pub enum Setback {
    Retry(String),
    OutOfRange,
    /// Where the source's log parts from this one.
    Diverged(Offset),
    MissedTombstones,
    Stop(Stop),
}

/// What the partitions of one fetch response have in common.
pub struct Delivery<'a> {
    pub retain: &'a dyn Fn(usize) -> Retain,
    pub now_ms: i64,
    /// When the session has last had an answer.
    pub session_clock: &'a Rc<Cell<i64>>,
    pub counts: &'a Counts,
    pub knows_of_missed_tombstones: bool,
}

pub struct MirrorPartition {
    pub replica: Rc<Replica>,
    pub mirror: Mirror,
    epoch: LeaderEpoch,
    is_active: Cell<bool>,
    pub progress: RefCell<Progress>,
}

#[derive(Default)]
pub struct Progress {
    pub source_epoch: LeaderEpoch,
    source_range: Option<Range<i64>>,
    /// The source's start, where that lies beyond this log's end.
    pub skip_to: Option<Offset>,
    /// The log's last epoch proves nothing, as where it ends in a gap.
    pub skips_epoch_check: bool,
    /// The next fetch waits until the high watermark and the log's start are here.
    awaited: (Offset, Offset),
    /// When it last had all that the source had. While it has, its session's clock tells.
    level_ms: i64,
    session_clock: Option<Rc<Cell<i64>>>,
    pub setback: Option<Setback>,
    failures: u32,
}

impl Progress {
    pub fn next_backoff(&mut self, longest: Duration) -> Duration {
        self.failures = self.failures.saturating_add(1);
        (FIRST_BACKOFF * (1 << (self.failures - 1).min(20))).min(longest)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn leave_session(&mut self) {
        self.level_ms = self.level_ms();
        self.session_clock = None;
    }

    fn level_ms(&self) -> i64 {
        self.session_clock.as_ref().map_or(self.level_ms, |clock| clock.get())
    }
}

impl MirrorPartition {
    /// `None` unless the replica leads a mirror.
    pub fn lead(replica: Rc<Replica>, mirror: &Mirror, old: Option<&Self>) -> Option<Rc<Self>> {
        replica.check_leader(None).ok().filter(|_| replica.state().is_mirror())?;
        let carried = |old: &Self| {
            let old = old.progress.borrow();
            let (source_range, level_ms) = (old.source_range.clone(), old.level_ms());
            Progress { source_range, level_ms, ..Progress::default() }
        };
        let (epoch, progress) =
            (replica.state().leader_epoch, old.map(carried).unwrap_or_default());
        let (mirror, is_active) = (mirror.clone(), Cell::new(true));
        Some(Rc::new(MirrorPartition {
            replica,
            mirror,
            epoch,
            is_active,
            progress: progress.into(),
        }))
    }

    pub fn id(&self) -> PartitionId {
        self.replica.id()
    }

    pub fn name(&self) -> PartitionName {
        (self.replica.topic().to_owned(), self.id().index)
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// A change of the replica's role counts at once, though the restart comes later.
    pub fn is_active(&self) -> bool {
        self.is_active.get() && self.replica.check_leader(Some(self.epoch)).is_ok()
    }

    pub fn deactivate(&self) {
        self.is_active.set(false);
        self.progress.borrow_mut().leave_session();
    }

    /// One response may be on its way to the disks while the next is fetched, and no more.
    pub fn is_ready(&self) -> bool {
        let (log, (watermark, start)) = (self.replica.log(), self.progress.borrow().awaited);
        log.high_watermark().offset >= watermark && log.start_offset() >= start
    }

    pub fn position(&self) -> FetchPartition {
        let (log, progress) = (self.replica.log(), self.progress.borrow());
        let checks = !progress.skips_epoch_check
            && progress.skip_to.is_none()
            && !Bug::UnnoticedSourceTruncation.is_planted();
        FetchPartition::default()
            .with_partition(self.id().index)
            .with_current_leader_epoch(progress.source_epoch.0)
            .with_fetch_offset(progress.skip_to.unwrap_or(log.end_offset()).0)
            .with_last_fetched_epoch(log.last_epoch().filter(|_| checks).map_or(-1, |it| it.0))
    }

    pub fn describe(&self, status: &mut PartitionStatus, now_ms: i64) {
        let progress = self.progress.borrow();
        status.source_range = progress.source_range.clone();
        let copied_ms = self.replica.log().newest_timestamp().filter(|&it| it <= now_ms);
        let since_ms = copied_ms.unwrap_or(self.mirror.created_ms).max(progress.level_ms());
        status.lag_ms = (now_ms - since_ms).max(0);
        status.problem = match &progress.setback {
            Some(Setback::Retry(problem)) => Some(problem.clone()),
            _ if self.replica.is_under_min_isr() => {
                Some("its ISR here is below the minimum".into())
            }
            _ => None,
        };
    }

    /// Says whether the position has changed.
    pub fn store(&self, data: &PartitionData, delivery: &Delivery<'_>) -> Result<bool, Setback> {
        let (log, source_start) = (self.replica.log(), Offset(data.log_start_offset));
        let end = log.end_offset();
        match ResponseError::try_from_code(data.error_code) {
            Some(ResponseError::OffsetOutOfRange) => return Err(Setback::OutOfRange),
            Some(error) => return Err(Setback::Retry(format!("the source answers {error}"))),
            None if data.diverging_epoch.epoch < 0 => {}
            None if source_start < end => {
                return Err(Setback::Diverged(Offset(data.diverging_epoch.end_offset)));
            }
            // The two logs have no offset in common.
            None => {
                self.progress.borrow_mut().skips_epoch_check = true;
                return Ok(true);
            }
        }
        let records = data.records.clone().unwrap_or_default();
        if let Err(error @ (FramingError::Magic(_) | FramingError::Length)) = Batch::first(&records)
        {
            return Err(unreadable(end, error));
        }
        let mut batches = Batch::all(&records).skip_while(|it| it.end_offset() <= end).peekable();
        // The start may lie inside a batch, unless the source is empty.
        let resumes_at = match batches.peek() {
            Some(first) => first.base_offset().min(source_start),
            None if data.high_watermark == source_start.0 => source_start,
            None => end,
        };
        if resumes_at > end {
            self.skip(resumes_at, batches.peek().map(Batch::leader_epoch), delivery)?;
        } else {
            for batch in batches {
                self.check(&batch, delivery)?;
                let (bytes, retain) =
                    (records.slice_ref(batch.bytes()), (delivery.retain)(batch.size()));
                MirrorLeader(&self.replica)
                    .append(bytes, retain, delivery.now_ms)
                    .map_err(retry)?;
                let progress = &mut *self.progress.borrow_mut();
                (progress.skip_to, progress.skips_epoch_check) = (None, false);
                progress.awaited.0 = end;
                delivery.counts.copied_bytes.update(|bytes| bytes + batch.size() as u64);
            }
        }
        MirrorLeader(&self.replica).adopt_start(source_start.min(log.end_offset()));

        let progress = &mut *self.progress.borrow_mut();
        (progress.setback, progress.failures) = (None, 0);
        progress.source_range = Some(source_start.0..data.high_watermark);
        match log.end_offset().0 >= data.high_watermark {
            true => progress.session_clock = Some(delivery.session_clock.clone()),
            false => progress.leave_session(),
        }
        Ok(log.end_offset() > end)
    }

    /// Passes over what the source has deleted. The records that follow wait until the older ones
    /// are gone here too, since a transaction among those may have ended in between.
    fn skip(
        &self,
        to: Offset,
        epoch: Option<LeaderEpoch>,
        delivery: &Delivery<'_>,
    ) -> Result<(), Setback> {
        let log = self.replica.log();
        let (end, last_epoch) = (log.end_offset(), log.last_epoch().unwrap_or_default());
        check_gap(end, to)?;
        let epoch = epoch.filter(|&it| it < self.epoch).unwrap_or_default().max(last_epoch);
        MirrorLeader(&self.replica).skip_to(to, epoch, delivery.now_ms).map_err(retry)?;
        if end > Offset(0) {
            tracing::warn!(
                "{}: the source has deleted the offsets from {end} to {to} before they were copied",
                self.replica
            );
            delivery.counts.skipped_offsets.update(|count| count + (to.0 - end.0) as u64);
        }
        let progress = &mut *self.progress.borrow_mut();
        (progress.skip_to, progress.skips_epoch_check, progress.awaited) = (None, true, (to, to));
        Ok(())
    }

    fn check(&self, batch: &Batch<'_>, delivery: &Delivery<'_>) -> Result<(), Setback> {
        let log = self.replica.log();
        let (end, offsets) = (log.end_offset(), batch.base_offset()..batch.end_offset());
        if offsets.start < end && batch.record_count() > 0 {
            let found = format!("offset {end} is now inside a batch");
            return Err(Setback::Stop(Stop::Truncated(format!("{}: {found}", self.replica))));
        }
        if offsets.start >= end && batch.leader_epoch() < log.last_epoch().unwrap_or_default() {
            return Err(unreadable(offsets.start, "its leader epoch is below an earlier batch's"));
        }
        check_gap(end, offsets.start)?;
        let is_thinned =
            offsets.start > end || i64::from(batch.record_count()) < offsets.end.0 - end.0;
        if let Some(compaction) = log.config().compaction
            && is_thinned
            && end > log.start_offset()
            && !delivery.knows_of_missed_tombstones
        {
            // No tombstone that matters was written, or had its time started, before this.
            let copied_ms = log.newest_timestamp().filter(|&it| it <= delivery.now_ms);
            let level_ms = self.progress.borrow().level_ms();
            let safe_ms = self.mirror.created_ms.max(level_ms).max(copied_ms.unwrap_or(0));
            if delivery.now_ms - safe_ms >= compaction.delete_retention_ms {
                return Err(Setback::MissedTombstones);
            }
        }
        Ok(())
    }
}

fn check_gap(from: Offset, to: Offset) -> Result<(), Setback> {
    match to.0.saturating_sub(from.0) <= MAX_GAP {
        true => Ok(()),
        false => Err(unreadable(to, "over 2^44 offsets before it are missing")),
    }
}

fn unreadable(offset: Offset, problem: impl std::fmt::Display) -> Setback {
    Setback::Stop(Stop::Unreadable(format!("at offset {offset}, {problem}")))
}

fn retry(error: AppendError) -> Setback {
    Setback::Retry(error.to_string())
}
