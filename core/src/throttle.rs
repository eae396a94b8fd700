//! A broker's limit on the bytes a second of one kind of copying, which all its shards share.

use std::{sync::Mutex, time::Duration};

use crate::runtime::Tick;

/// Replicas that are in sync spend too, and are never held up. This bounds the debt that they
/// leave to the others, as Kafka's window of samples does.
const MAX_DEBT: Duration = Duration::from_secs(11);
/// A waiter looks again this often, since the rate may have been raised.
const RECHECK: Duration = Duration::from_millis(250);

/// Only what is throttled takes its lock.
#[derive(Default)]
pub struct Throttle(Mutex<Option<Limit>>);

struct Limit {
    bytes_per_second: u64,
    paid_until: Tick,
}

impl Throttle {
    pub fn set_rate(&self, bytes_per_second: Option<u64>) {
        let mut limit = self.0.lock().expect("a panic ends the process");
        if limit.as_ref().map(|limit| limit.bytes_per_second) != bytes_per_second {
            let paid_until = Tick::default();
            *limit =
                bytes_per_second.map(|bytes_per_second| Limit { bytes_per_second, paid_until });
        }
    }

    pub fn rate(&self) -> Option<u64> {
        Some(self.0.lock().expect("a panic ends the process").as_ref()?.bytes_per_second)
    }

    /// When to ask again, unless copying may go on now.
    pub fn holds_until(&self, now: Tick) -> Option<Tick> {
        let paid_until = self.0.lock().expect("a panic ends the process").as_ref()?.paid_until;
        (paid_until > now).then(|| paid_until.min(now + RECHECK))
    }

    pub fn spend(&self, bytes: usize, now: Tick) {
        if let Some(limit) = &mut *self.0.lock().expect("a panic ends the process") {
            let cost = Duration::from_secs_f64(bytes as f64 / limit.bytes_per_second.max(1) as f64);
            limit.paid_until = (limit.paid_until.max(now) + cost).min(now + MAX_DEBT.max(cost));
        }
    }
}
