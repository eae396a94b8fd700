//! The limits on memory, connections and byte rates.

use std::time::Duration;

use super::{Excerpt, Settings, SettingsError, values::Values};

pub(super) const OVERRIDES: &str = "max.connections.per.ip.overrides";
/// An idle partition takes about a tenth of this.
const MEMORY_FOR_PARTITION: u64 = 80 << 10;

/// How much unused quota a client has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaWindows {
    /// At its start.
    pub one: Duration,
    /// At most, after a long silence.
    pub burst: Duration,
}

impl QuotaWindows {
    pub(super) fn read(values: &Values) -> QuotaWindows {
        let one = Duration::from_secs(values.number("quota.window.size.seconds"));
        QuotaWindows { one, burst: one * (values.number::<u32>("quota.window.num") - 1).max(1) }
    }
}

impl Settings {
    /// Gives the budget on a host with so much memory, and lowers the defaults that would break it.
    pub fn fit_memory(&mut self, host_bytes: u64) -> u64 {
        let budget = self.values.positive("ringmill.memory.bytes").unwrap_or(u64::MAX);
        let budget = budget.min(host_bytes);
        let mut lower = |key, most: u64| {
            if self.values.given(key).is_none() && most < self.values.number(key) {
                self.values.set(key, most.to_string());
            }
        };
        lower("log.cleaner.dedupe.buffer.size", budget / 16);
        // A dedicated controller holds no replicas, so its size says nothing of the brokers'.
        if !self.listeners.is_empty() {
            lower("ringmill.max.partitions", budget / MEMORY_FOR_PARTITION);
        }
        self.max_partitions = self.values.number("ringmill.max.partitions");
        budget
    }

    pub fn max_connections(&self) -> usize {
        self.values.number("max.connections")
    }

    pub fn max_connections_per_address(&self) -> usize {
        self.values.number("max.connections.per.ip")
    }

    /// Each host with its own limit.
    pub fn connection_overrides(&self) -> Result<Vec<(String, usize)>, SettingsError> {
        let read = |item: &str| {
            let pair = item.rsplit_once(':').and_then(|(host, limit)| {
                let host = host.trim().trim_start_matches('[').trim_end_matches(']');
                Some((host.to_owned(), limit.trim().parse().ok()?))
            });
            pair.filter(|(host, _)| !host.is_empty()).ok_or_else(|| {
                self.values.error(OVERRIDES, format!("{} is not host:count", Excerpt(item)))
            })
        };
        self.values.list(OVERRIDES).into_iter().map(read).collect()
    }
}
