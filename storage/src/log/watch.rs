//! Waits for new bytes in any of many logs.

use std::{cell::Cell, rc::Rc};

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
