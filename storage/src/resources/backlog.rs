//! The bytes past the recovery points of all logs, which recovery would have to scan.

use std::cell::Cell;

use super::TaskSignal;

pub struct RecoveryBacklog {
    limit: u64,
    bytes: Cell<u64>,
    exceeded: TaskSignal,
}

impl RecoveryBacklog {
    pub fn new(limit: u64, exceeded: TaskSignal) -> RecoveryBacklog {
        RecoveryBacklog { limit, bytes: Cell::new(0), exceeded }
    }

    pub fn add(&self, bytes: u64) {
        self.bytes.update(|count| count + bytes);
        if self.bytes.get() > self.limit {
            self.exceeded.notify();
        }
    }

    pub fn remove(&self, bytes: u64) {
        self.bytes.update(|count| count - bytes);
    }

    /// False once the store has stopped.
    pub async fn until_over_limit(&self) -> bool {
        self.exceeded.wait(|| self.bytes.get() > self.limit).await
    }
}
