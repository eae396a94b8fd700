//! How long a broker can be sure that the controller has not ended its session.

use std::sync::Mutex;

use ringmill_core::runtime::Tick;

/// All shards of a broker share it, and only refusals take its lock. It has no end while the node
/// is the active controller, which sends itself no heartbeats.
#[derive(Default)]
pub struct Lease(Mutex<Option<Tick>>);

impl Lease {
    pub fn holds(&self, now: Tick) -> bool {
        self.0.lock().expect("a panic ends the process").is_none_or(|end| now < end)
    }

    pub(super) fn renew(&self, end: Option<Tick>) {
        *self.0.lock().expect("a panic ends the process") = end;
    }

    /// Gives it an end, unless it has one.
    pub(super) fn bound(&self, end: Tick) {
        self.0.lock().expect("a panic ends the process").get_or_insert(end);
    }
}
