//! Waiting for a condition.

use std::{
    thread,
    time::{Duration, Instant},
};

/// Only a hang should take this long, even in a debug build on a busy machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `condition` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()))
}
