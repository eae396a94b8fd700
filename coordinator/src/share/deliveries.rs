//! The records of one partition that a share group has begun and not finished, on its leader.
//!
//! Each is in one of four places: available, locked, waiting or archiving. A finished record is in
//! none and takes no room, so one that is held keeps no other back.

use std::ops::Range;

use kafka_protocol::ResponseError;
use ringmill_core::{planted::Bug, runtime::Tick};

use super::{
    Change, DeliveryPolicy, Mark,
    runs::{Runs, size},
    waiting::Waiting,
};

/// Due records beyond this many runs stay among the waiting, where they take less memory.
const MAX_AVAILABLE_RUNS: usize = 4096;

/// Names a share session, and so a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledgement {
    /// There is no record at this offset.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

/// Why a record is dead-lettered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rejected,
    Exhausted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<i64>,
    pub count: u8,
}

/// One fetch's part of one partition.
pub struct Acquisition {
    pub holder: Holder,
    pub records_left: usize,
    /// Otherwise it may pass its limits to end a batch.
    pub is_exact: bool,
    /// In order.
    pub acquired: Vec<Acquired>,
    /// It holds a record that is to be delivered with no others, or has come to one.
    pub is_closed: bool,
}

/// Of records, since the partition was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub accepted: u64,
    pub redelivered: u64,
    pub dead_lettered: u64,
    /// Rejected or exhausted, in a group without a dead-letter queue.
    pub discarded: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Lock {
    holder: Holder,
    count: u8,
    expires_at: Tick,
}

pub struct Deliveries {
    policy: DeliveryPolicy,
    /// The log's start, as far as it is known.
    floor: i64,
    /// No record from here on has been touched.
    next: i64,
    /// Each with its delivery count.
    available: Runs<u8>,
    locks: Runs<Lock>,
    /// No lock expires before this.
    first_expiry: Option<Tick>,
    waiting: Waiting,
    archiving: Runs<(u8, Cause)>,
    changes: Vec<Change>,
    pub counts: Counts,
}

impl Deliveries {
    /// Goes on from what is stored. The time of a failure is not, so each back-off begins anew.
    pub fn new(
        policy: DeliveryPolicy,
        now: Tick,
        mut end: i64,
        mut unfinished: Vec<Change>,
    ) -> Deliveries {
        if Bug::ForgottenAcceptances.is_planted() {
            end = unfinished.drain(..).next().map_or(end, |it| it.offsets.start);
        }
        let (available, locks, waiting, archiving, changes, counts) = Default::default();
        let mut this = Deliveries {
            policy,
            floor: 0,
            next: end,
            available,
            locks,
            first_expiry: None,
            waiting,
            archiving,
            changes,
            counts,
        };
        for Change { offsets, mark } in unfinished {
            match mark {
                Mark::Available(count) => this.schedule(now, offsets, count),
                Mark::Archiving(count) => {
                    let is_exhausted = count >= this.policy.delivery_limit;
                    let cause = if is_exhausted { Cause::Exhausted } else { Cause::Rejected };
                    this.archiving.insert(offsets, (count, cause))
                }
                Mark::Done => {}
            }
        }
        this.on_timeout(now);
        this
    }

    pub fn policy(&self) -> &DeliveryPolicy {
        &self.policy
    }

    /// The records that wait do so by the new rules, from now on.
    pub fn set_policy(&mut self, now: Tick, policy: DeliveryPolicy) {
        let old = std::mem::replace(&mut self.policy, policy);
        let DeliveryPolicy { backoff, max_backoff, delay_header, .. } = &self.policy;
        if (&old.backoff, &old.max_backoff, &old.delay_header)
            != (backoff, max_backoff, delay_header)
        {
            let mut waiting = std::mem::take(&mut self.waiting);
            while let Some((offsets, count)) = waiting.pop() {
                self.schedule(now, offsets, count);
            }
            self.on_timeout(now);
        }
    }

    pub fn floor(&self) -> i64 {
        self.floor
    }

    pub fn next_offset(&self) -> i64 {
        self.next
    }

    pub fn locked_records(&self) -> usize {
        self.locks.records()
    }

    pub fn waiting_records(&self) -> usize {
        self.waiting.records()
    }

    pub fn archiving_records(&self) -> usize {
        self.archiving.records()
    }

    pub fn memory_bytes(&self) -> usize {
        let runs = self.available.memory_bytes() + self.locks.memory_bytes();
        runs + self.archiving.memory_bytes() + self.waiting.memory_bytes()
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// What is to be stored.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// The first offset from `from` on that a fetch should read. New records end at `end`.
    pub fn wanted(&self, from: i64, end: i64) -> Option<i64> {
        if self.locks.records() >= self.policy.max_locks {
            return None;
        }
        let again = self.available.first_within(from..i64::MAX).map(|(offsets, _)| offsets.start);
        again.or_else(|| {
            (from..end).contains(&self.next).then_some(self.next).filter(|_| self.has_room())
        })
    }

    fn has_room(&self) -> bool {
        self.waiting.records() + self.archiving.records() < self.policy.max_waiting
    }

    /// Takes in a batch that has been read, before [`Self::defer`] and [`Self::acquire`].
    pub fn begin(&mut self, batch: Range<i64>) {
        if batch.contains(&self.next) && self.has_room() {
            self.available.insert(self.next..batch.end, 0);
            self.next = batch.end;
        }
    }

    /// Holds those of `offsets` back that have never been delivered.
    pub fn defer(&mut self, mut offsets: Range<i64>, due: Tick) {
        while let Some((run, count)) = self.available.first_within(offsets.clone()) {
            offsets.start = run.end;
            if count == 0 {
                self.available.take_first(run.clone());
                self.waiting.push(due, run, 0);
            }
        }
    }

    /// Locks the available records of a batch. Says whether there were any.
    pub fn acquire(&mut self, now: Tick, batch: Range<i64>, into: &mut Acquisition) -> bool {
        let (mut has_any, expires_at) = (false, now + self.policy.lock_duration);
        while !into.is_closed
            && let Some((run, count)) = self.available.first_within(batch.clone())
        {
            let free_locks = self.policy.max_locks.saturating_sub(self.locks.records());
            let mut most =
                if into.is_exact { into.records_left.min(free_locks) } else { usize::MAX };
            if let Some(few) = self.policy.isolation_after(count, size(&batch)) {
                into.is_closed = true;
                most = if into.acquired.is_empty() { most.min(few) } else { 0 };
            }
            let offsets = run.start..run.start + size(&run).min(most) as i64;
            if self.available.take_first(offsets.clone()).is_none() {
                break;
            }
            has_any = true;
            into.records_left = into.records_left.saturating_sub(size(&offsets));
            self.counts.redelivered += if count > 0 { size(&offsets) as u64 } else { 0 };
            let count = count + 1;
            self.lock(offsets.clone(), Lock { holder: into.holder, count, expires_at });
            match into.acquired.last_mut() {
                Some(last) if (last.offsets.end, last.count) == (offsets.start, count) => {
                    last.offsets.end = offsets.end
                }
                _ => into.acquired.push(Acquired { offsets, count }),
            }
        }
        has_any
    }

    /// Undoes an acquisition of which the member has not been told.
    pub fn give_back(&mut self, holder: Holder, acquired: &[Acquired]) {
        for Acquired { offsets, .. } in acquired {
            let mut rest = offsets.clone();
            while let Some((run, lock)) = self.locks.first_within(rest.clone()) {
                rest.start = run.end;
                if lock.holder == holder {
                    self.locks.take_first(run.clone());
                    self.make_available(run, lock.count - 1);
                }
            }
        }
    }

    /// Finishes offsets at which there is nothing to deliver.
    pub fn pass_over(&mut self, offsets: Range<i64>) {
        while let Some((run, _)) = self.available.take_first(offsets.clone()) {
            self.note(run, Mark::Done);
        }
        if offsets.contains(&self.next) {
            self.note(self.next..offsets.end, Mark::Done);
            self.next = offsets.end;
        }
    }

    /// Finishes all that the log no longer has.
    pub fn advance_floor(&mut self, log_start: i64) {
        if log_start > self.floor {
            self.floor = log_start;
            self.pass_over(0..log_start);
            let deleted = self.waiting.take_before(log_start);
            deleted.into_iter().for_each(|run| self.note(run, Mark::Done));
        }
    }

    /// All of them or none. They must be in order, and must not overlap.
    pub fn acknowledge(
        &mut self,
        now: Tick,
        holder: Holder,
        all: &[(Range<i64>, Acknowledgement)],
    ) -> Result<(), (ResponseError, &'static str)> {
        let refuse = |reason| Err((ResponseError::InvalidRecordState, reason));
        for (offsets, acknowledgement) in all {
            if *acknowledgement == Acknowledgement::Renew && !self.policy.may_renew {
                return refuse("The group has share.renew.acknowledge.enable=false.");
            }
            if !self.holds(holder, offsets.clone()) {
                return refuse("The member does not hold the lock of each of these records.");
            }
        }
        for (offsets, acknowledgement) in all {
            while let Some((run, lock)) = self.locks.take_first(offsets.clone()) {
                match acknowledgement {
                    Acknowledgement::Accept => {
                        self.counts.accepted += size(&run) as u64;
                        self.note(run, Mark::Done)
                    }
                    Acknowledgement::Gap => self.note(run, Mark::Done),
                    Acknowledgement::Release => self.release(now, run, lock.count),
                    Acknowledgement::Reject => self.archive(run, lock.count, Cause::Rejected),
                    Acknowledgement::Renew => {
                        self.renew(now, (run, lock), offsets.end);
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn release_all(&mut self, now: Tick, holder: Holder) {
        for (run, lock) in self.locks.take_if(|lock| lock.holder == holder) {
            self.release(now, run, lock.count);
        }
    }

    pub fn next_timeout(&self) -> Option<Tick> {
        let due = self.waiting.first_due().filter(|_| self.available.count() < MAX_AVAILABLE_RUNS);
        due.into_iter().chain(self.first_expiry).min()
    }

    pub fn on_timeout(&mut self, now: Tick) {
        if self.first_expiry.is_some_and(|at| at <= now) {
            for (run, lock) in self.locks.take_if(|lock| lock.expires_at <= now) {
                self.release(now, run, lock.count);
            }
            self.first_expiry = self.locks.iter().map(|(_, lock)| lock.expires_at).min();
        }
        while self.available.count() < MAX_AVAILABLE_RUNS
            && self.waiting.first_due().is_some_and(|due| due <= now)
            && let Some((run, count)) = self.waiting.pop()
        {
            self.make_available(run, count);
        }
    }

    /// The first records from `from` on that are due for the dead-letter queue.
    pub fn next_dead_letters(&self, from: i64) -> Option<(Range<i64>, (u8, Cause))> {
        self.archiving.first_within(from..i64::MAX)
    }

    /// Finishes records that the dead-letter queue has stored, or that the group has none for.
    pub fn note_archived(&mut self, offsets: Range<i64>, is_stored: bool) {
        while let Some((run, _)) = self.archiving.take_first(offsets.clone()) {
            let Counts { dead_lettered, discarded, .. } = &mut self.counts;
            *(if is_stored { dead_lettered } else { discarded }) += size(&run) as u64;
            self.note(run, Mark::Done);
        }
    }

    fn holds(&self, holder: Holder, mut offsets: Range<i64>) -> bool {
        while let Some((run, lock)) = self.locks.first_within(offsets.clone())
            && run.start == offsets.start
            && (lock.holder == holder || Bug::UncheckedLockHolder.is_planted())
        {
            offsets.start = run.end;
        }
        offsets.is_empty()
    }

    fn lock(&mut self, offsets: Range<i64>, lock: Lock) {
        self.first_expiry = self.first_expiry.into_iter().chain([lock.expires_at]).min();
        self.locks.insert(offsets, lock);
    }

    /// Renews `first`, which has been taken out, and the locks from there to `end`.
    fn renew(&mut self, now: Tick, first: (Range<i64>, Lock), end: i64) {
        let (mut next, expires_at) = (Some(first), now + self.policy.lock_duration);
        while let Some((run, lock)) = next {
            next = self.locks.take_first(run.end..end);
            self.lock(run, Lock { expires_at, ..lock });
        }
    }

    fn release(&mut self, now: Tick, offsets: Range<i64>, count: u8) {
        if count >= self.policy.delivery_limit {
            return self.archive(offsets, count, Cause::Exhausted);
        }
        self.note(offsets.clone(), Mark::Available(count));
        match self.policy.backoff.is_zero() {
            true => self.make_available(offsets, count),
            false => self.schedule(now, offsets, count),
        }
    }

    fn schedule(&mut self, now: Tick, offsets: Range<i64>, count: u8) {
        let backoff = self.policy.backoff_after(count);
        self.waiting.push(
            if backoff.is_zero() { Tick::default() } else { now + backoff },
            offsets,
            count,
        )
    }

    fn make_available(&mut self, offsets: Range<i64>, count: u8) {
        let kept = offsets.start.max(self.floor).min(offsets.end)..offsets.end;
        self.note(offsets.start..kept.start, Mark::Done);
        if !kept.is_empty() {
            self.available.insert(kept, count);
        }
    }

    fn archive(&mut self, offsets: Range<i64>, count: u8, cause: Cause) {
        if self.policy.dead_letters.is_some() {
            self.note(offsets.clone(), Mark::Archiving(count));
            self.archiving.insert(offsets, (count, cause));
        } else {
            self.counts.discarded += size(&offsets) as u64;
            self.note(offsets, Mark::Done);
        }
    }

    fn note(&mut self, offsets: Range<i64>, mark: Mark) {
        match self.changes.last_mut() {
            _ if offsets.is_empty() => {}
            Some(last) if (last.offsets.end, last.mark) == (offsets.start, mark) => {
                last.offsets.end = offsets.end
            }
            _ => self.changes.push(Change { offsets, mark }),
        }
    }
}
