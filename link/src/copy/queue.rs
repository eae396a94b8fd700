//! The partitions of one link that wait to be routed.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use ringmill_core::{
    PartitionId,
    runtime::{Runtime, Tick},
    summary::{Listing, SummaryLog},
    sync::Signal,
};

use super::partition::{MirrorPartition, Setback};

/// By then it is more than a leader's change.
const FAILURES_BEFORE_WARNING: u32 = 16;

pub struct Queue {
    runtime: Runtime,
    longest_backoff: Duration,
    waiting: RefCell<BTreeMap<(Tick, PartitionId), Rc<MirrorPartition>>>,
    changed: Signal,
    /// By their problem.
    failing: SummaryLog<String>,
}

impl Queue {
    pub fn new(runtime: Runtime, longest_backoff: Duration) -> Queue {
        let write = |problem: &String, partitions: &Listing| {
            tracing::warn!(
                "cannot copy {}: {partitions}: {problem}",
                partitions.counted("mirror partition")
            )
        };
        let (failing, (waiting, changed)) =
            (SummaryLog::new(runtime.clone(), write), Default::default());
        Queue { runtime, longest_backoff, waiting, changed, failing }
    }

    pub fn push_now(&self, partition: Rc<MirrorPartition>) {
        self.push(self.runtime.now(), partition);
    }

    /// It is due after a pause that grows with its failures.
    pub fn set_back(&self, partition: Rc<MirrorPartition>, setback: Setback) {
        let mut progress = partition.progress.borrow_mut();
        let pause = progress.next_backoff(self.longest_backoff);
        if let (FAILURES_BEFORE_WARNING, Setback::Retry(problem)) = (progress.failures(), &setback)
        {
            self.failing.note(problem.clone(), &partition.replica);
        }
        progress.leave_session();
        progress.setback = Some(setback);
        drop(progress);
        self.push(self.runtime.now() + pause, partition);
    }

    /// Waits until some are due.
    pub async fn take(&self) -> Vec<Rc<MirrorPartition>> {
        let first = || self.waiting.borrow().first_key_value().map(|(key, _)| key.0);
        loop {
            let at = self.changed.until_some(first).await;
            if at > self.runtime.now() {
                self.runtime.until(at, self.changed.until(|| first() != Some(at))).await;
            }
            let (now, mut waiting) = (self.runtime.now(), self.waiting.borrow_mut());
            let due = std::iter::from_fn(|| {
                waiting.first_entry().filter(|it| it.key().0 <= now).map(|it| it.remove())
            });
            let due = Vec::from_iter(due.filter(|partition| partition.is_active()));
            if !due.is_empty() {
                return due;
            }
        }
    }

    fn push(&self, at: Tick, partition: Rc<MirrorPartition>) {
        if partition.is_active() {
            self.waiting.borrow_mut().insert((at, partition.id()), partition);
            self.changed.notify();
        }
    }
}
