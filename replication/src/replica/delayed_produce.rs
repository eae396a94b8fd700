//! Produced batches that wait for their acknowledgement. Each waits in its replica's queue, which
//! the log's changes empty from the front, so none needs a task, a waker or a timer of its own.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::{Rc, Weak},
    time::Duration,
};

use kafka_protocol::ResponseError;
use ringmill_core::{
    Offset,
    runtime::{Runtime, Tick, prefetch_at},
    sync::Signal,
};
use ringmill_storage::Unavailable;

use super::{LeaderTenure, Misdirected, Replica, error_for_unavailable};

/// Deadlines that are this close together pass at once.
const EXPIRY_STEP: Duration = Duration::from_millis(1);
/// An empty queue keeps room for this many.
const RETAINED: usize = 1024;

/// Says whom an acknowledgement is for.
#[derive(Clone, Copy, Debug)]
pub struct ProduceTicket {
    pub shard: u32,
    pub request: u32,
    pub position: u32,
}

#[derive(Clone, Copy)]
pub struct Accepted {
    pub base_offset: Offset,
    pub log_append_time_ms: Option<i64>,
    pub log_start_offset: Offset,
}

/// After either, the records may or may not stay.
#[derive(Clone, Copy)]
pub enum Unacknowledged {
    NotStored(Unavailable),
    NotCommitted(Misdirected),
}

pub type Acknowledgement = (ProduceTicket, Result<Accepted, Unacknowledged>);

/// What has been decided on one shard, and not yet passed on.
#[derive(Default)]
pub struct Acknowledgements {
    decided: RefCell<Vec<Acknowledgement>>,
    filled: Signal,
    /// The replicas that may have a batch with a deadline.
    expiring: RefCell<Vec<Weak<Replica>>>,
    next_deadline: Cell<Option<Tick>>,
    deadline_advanced: Signal,
}

/// One replica's. Each queue is in the order of the offsets.
#[derive(Default)]
pub(super) struct DelayedProduces {
    to_store: VecDeque<DelayedProduce>,
    to_commit: VecDeque<DelayedProduce>,
    is_expiring: bool,
}

struct DelayedProduce {
    ticket: ProduceTicket,
    accepted: Accepted,
    end_offset: Offset,
    tenure: LeaderTenure,
    deadline: Option<Tick>,
}

impl Acknowledgements {
    /// Waits for some, and swaps them for `empty`.
    pub async fn take(&self, empty: &mut Vec<Acknowledgement>) {
        self.filled.until(|| !self.decided.borrow().is_empty()).await;
        std::mem::swap(empty, &mut self.decided.borrow_mut());
    }

    fn push(&self, delayed: &DelayedProduce, outcome: Result<(), Unacknowledged>) {
        let mut decided = self.decided.borrow_mut();
        decided.push((delayed.ticket, outcome.map(|()| delayed.accepted)));
        if decided.len() == 1 {
            self.filled.notify();
        }
    }

    fn note_deadline(&self, deadline: Tick) {
        if self.next_deadline.get().is_none_or(|next| deadline < next) {
            self.next_deadline.set(Some(deadline));
            self.deadline_advanced.notify();
        }
    }

    pub(crate) async fn expire(self: Rc<Self>, runtime: Runtime) {
        loop {
            let deadline = self.deadline_advanced.until_some(|| self.next_deadline.get()).await;
            let earlier =
                self.deadline_advanced.until(|| self.next_deadline.get() != Some(deadline));
            if runtime.until(deadline, earlier).await.is_none() {
                let now = runtime.now();
                self.next_deadline.set(None);
                self.expiring
                    .take()
                    .iter()
                    .filter_map(Weak::upgrade)
                    .for_each(|it| it.expire_produces(now));
                runtime.sleep(EXPIRY_STEP).await;
            }
        }
    }
}

impl Replica {
    /// Acknowledges the batch just appended once it is stored here or, given `isr_timeout`, by the
    /// whole ISR.
    pub fn acknowledge(
        &self,
        ticket: ProduceTicket,
        accepted: Accepted,
        end_offset: Offset,
        isr_timeout: Option<Duration>,
    ) {
        // Without followers there is nobody to time out on.
        let timeout = isr_timeout.filter(|_| self.has_followers());
        let deadline = timeout.map(|timeout| self.context.runtime.recent() + timeout);
        let new =
            DelayedProduce { ticket, accepted, end_offset, tenure: self.tenure.get(), deadline };
        let mut all = self.delayed.borrow_mut();
        deadline.inspect(|&deadline| self.watch_deadline(&mut all, deadline));
        let queue = if isr_timeout.is_some() { &mut all.to_commit } else { &mut all.to_store };
        match queue.back().is_some_and(|last| last.end_offset > end_offset) {
            true => queue.insert(queue.partition_point(|it| it.end_offset <= end_offset), new),
            false => queue.push_back(new),
        }
        drop(all);
        // No commit follows a duplicate.
        if end_offset <= self.log.borrow().stored_offset() {
            self.complete_produces();
        }
    }

    /// Loads where [`Replica::acknowledge`] is likely to write into the CPU's cache.
    pub fn prefetch_acknowledgements(&self) {
        let all = self.delayed.borrow();
        let (first, second) = all.to_commit.as_slices();
        let end = if second.is_empty() { first } else { second }.as_ptr_range().end;
        prefetch_at(end);
    }

    pub(super) fn complete_produces(&self) {
        let DelayedProduces { to_store, to_commit, .. } = &mut *self.delayed.borrow_mut();
        let log = self.log.borrow();
        let stored = |it: &DelayedProduce| match log.stored_offset() >= it.end_offset {
            true => Some(Ok(())),
            false => log.availability().err().map(|cause| Err(Unacknowledged::NotStored(cause))),
        };
        let committed = |it: &DelayedProduce| {
            let unavailable =
                || log.availability().err().map(|it| Err(error_for_unavailable(it).into()));
            let outcome =
                self.commit_outcome(&log, it.tenure, it.end_offset).or_else(unavailable)?;
            Some(outcome.map_err(Unacknowledged::NotCommitted))
        };
        self.complete_front(to_store, stored);
        self.complete_front(to_commit, committed);
    }

    fn complete_front(
        &self,
        queue: &mut VecDeque<DelayedProduce>,
        outcome: impl Fn(&DelayedProduce) -> Option<Result<(), Unacknowledged>>,
    ) {
        while let Some(first) = queue.front()
            && let Some(outcome) = outcome(first)
        {
            self.context.acknowledgements.push(first, outcome);
            queue.pop_front();
        }
        if queue.is_empty() {
            queue.shrink_to(RETAINED);
        }
    }

    pub(super) fn has_delayed_produces(&self) -> bool {
        let all = self.delayed.borrow();
        !(all.to_store.is_empty() && all.to_commit.is_empty())
    }

    fn watch_deadline(&self, all: &mut DelayedProduces, deadline: Tick) {
        let acknowledgements = &self.context.acknowledgements;
        if !std::mem::replace(&mut all.is_expiring, true) {
            acknowledgements.expiring.borrow_mut().push(self.this.clone());
        }
        acknowledgements.note_deadline(deadline);
    }

    fn expire_produces(&self, now: Tick) {
        let mut all = self.delayed.borrow_mut();
        all.to_commit.retain(|it| {
            let has_expired = it.deadline.is_some_and(|deadline| deadline <= now);
            if has_expired {
                self.give_up(it, ResponseError::RequestTimedOut);
            }
            !has_expired
        });
        all.is_expiring = false;
        if let Some(deadline) = all.to_commit.iter().filter_map(|it| it.deadline).min() {
            self.watch_deadline(&mut all, deadline);
        }
    }

    fn give_up(&self, delayed: &DelayedProduce, error: ResponseError) {
        let outcome = Err(Unacknowledged::NotCommitted(error.into()));
        self.context.acknowledgements.push(delayed, outcome);
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let DelayedProduces { to_store, to_commit, .. } = self.delayed.take();
        for delayed in to_store.iter().chain(&to_commit) {
            self.give_up(delayed, ResponseError::NotLeaderOrFollower);
        }
    }
}
