//! Waits for new bytes in any of many logs.

use std::{
    cell::Cell,
    collections::BTreeMap,
    future::poll_fn,
    rc::Rc,
    sync::{Arc, Weak},
    task::Poll,
};

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;
use ringmill_core::sync::Signal;
use smallvec::SmallVec;

use super::{Log, OffsetPosition};

/// One waker serves all the logs, so a fetch of thousands of partitions clones none.
pub(super) struct Counter {
    missing_bytes: Cell<u64>,
    reached: Signal,
}

impl Counter {
    pub(super) fn add(&self, bytes: u64) {
        self.missing_bytes.set(self.missing_bytes.get().saturating_sub(bytes));
        if self.missing_bytes.get() == 0 {
            self.reached.notify();
        }
    }
}

/// What a delayed fetch waits on.
pub struct Watch {
    counter: Rc<Counter>,
    logs: SmallVec<[(Rc<Log>, usize); 4]>,
}

impl Watch {
    pub fn new(wanted_bytes: u64) -> Watch {
        let counter =
            Counter { missing_bytes: Cell::new(wanted_bytes), reached: Signal::default() };
        Watch { counter: Rc::new(counter), logs: SmallVec::new() }
    }

    /// Counts what becomes readable in `log` after `seen`, an earlier [`Log::high_watermark`].
    pub fn add(&mut self, log: Rc<Log>, seen: OffsetPosition) {
        let gained =
            log.availability().map_or(u64::MAX, |()| log.watermarks.bytes_readable_since(seen));
        self.counter.add(gained);
        let key = log.watermarks.watch(self.counter.clone());
        self.logs.push((log, key));
    }

    /// Completes when the logs together have the wanted bytes to read, or one wakes its waiters.
    pub async fn reached(&self) {
        self.counter.reached.until(|| self.counter.missing_bytes.get() == 0).await
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for (log, key) in &self.logs {
            log.watermarks.unwatch(*key);
        }
    }
}

/// Hears of the next change in each of many logs, of any shards, and costs nothing until then.
pub struct IdleWatcher {
    id: u64,
    changed: SegQueue<usize>,
    waker: AtomicWaker,
}

impl IdleWatcher {
    /// No other may have this `id`.
    pub fn new(id: u64) -> Arc<IdleWatcher> {
        Arc::new(IdleWatcher { id, changed: SegQueue::new(), waker: AtomicWaker::new() })
    }

    pub fn tell(&self, key: usize) {
        self.changed.push(key);
        self.waker.wake();
    }

    /// The keys that it has been told of since the last call.
    pub fn take_changed(&self) -> impl Iterator<Item = usize> {
        (0..self.changed.len()).map_while(|_| self.changed.pop())
    }

    pub async fn until_changed(&self) {
        poll_fn(|cx| {
            self.waker.register(cx.waker());
            if self.changed.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await
    }
}

/// Those of one log, by their ids.
#[derive(Default)]
pub(super) struct IdleWatchers(BTreeMap<u64, (Weak<IdleWatcher>, usize)>);

impl IdleWatchers {
    pub(super) fn add(&mut self, watcher: &Arc<IdleWatcher>, key: usize) {
        // A log that never changes would keep those of all past sessions.
        if self.0.len().is_power_of_two() {
            self.0.retain(|_, (watcher, _)| watcher.strong_count() > 0);
        }
        self.0.insert(watcher.id, (Arc::downgrade(watcher), key));
    }

    pub(super) fn tell_all(&mut self) {
        if self.0.is_empty() {
            return;
        }
        for (watcher, key) in std::mem::take(self).0.into_values() {
            if let Some(watcher) = watcher.upgrade() {
                watcher.tell(key);
            }
        }
    }
}
