//! Under faults, a few of librdkafka's calls never return. Such a client is left behind, and counted.

use std::{
    ops::Deref,
    sync::{
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use crate::workload::CALL_TIMEOUT;

static COUNT: AtomicU32 = AtomicU32::new(0);

pub fn count() -> u32 {
    COUNT.load(Relaxed)
}

pub fn unless_hung<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (report, outcome) = mpsc::channel();
    thread::spawn(move || _ = report.send(call()));
    outcome.recv_timeout(4 * CALL_TIMEOUT).inspect_err(|_| _ = COUNT.fetch_add(1, Relaxed)).ok()
}

/// A client whose closing may hang.
pub struct Disposable<T: Send + 'static>(Option<T>);

impl<T: Send> Disposable<T> {
    pub fn new(client: T) -> Self {
        Disposable(Some(client))
    }
}

impl<T: Send> Deref for Disposable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl<T: Send> Drop for Disposable<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        unless_hung(move || drop(client));
    }
}
