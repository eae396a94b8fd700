//! Tells when a store's appends have paused, without a timer while there are none.

use std::cell::Cell;

use super::TaskSignal;

pub struct IdleDetector {
    appended_bytes: Cell<u64>,
    is_busy: Cell<bool>,
    became_busy: TaskSignal,
}

impl IdleDetector {
    pub fn new(became_busy: TaskSignal) -> IdleDetector {
        IdleDetector { appended_bytes: Cell::new(0), is_busy: Cell::new(false), became_busy }
    }

    pub fn note_appended(&self, bytes: u64) {
        self.appended_bytes.update(|count| count + bytes);
        if !self.is_busy.replace(true) {
            self.became_busy.notify();
        }
    }

    pub fn appended_bytes(&self) -> u64 {
        self.appended_bytes.get()
    }

    pub fn mark_idle(&self) {
        self.is_busy.set(false);
    }

    /// False once the store has stopped.
    pub async fn until_busy(&self) -> bool {
        self.became_busy.wait(|| self.is_busy.get()).await
    }

    pub async fn until_stopped(&self) {
        self.became_busy.wait(|| false).await;
    }
}
