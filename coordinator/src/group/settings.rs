//! The broker's settings for groups, and those that a group may have of its own.

use std::{ops::RangeInclusive, time::Duration};

pub const SESSION_TIMEOUT_KEY: &str = "consumer.session.timeout.ms";
pub const HEARTBEAT_INTERVAL_KEY: &str = "consumer.heartbeat.interval.ms";
pub const ASSIGNMENT_INTERVAL_KEY: &str = "consumer.assignment.interval.ms";

/// Named as the `group.*` and `offset*` settings are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    pub session_timeouts_ms: RangeInclusive<i32>,
    pub initial_rebalance_delay_ms: i32,
    pub max_size: usize,
    pub has_consumer_protocol: bool,
    pub consumer_session_timeout_ms: i32,
    pub consumer_heartbeat_interval_ms: i32,
    pub consumer_assignment_interval_ms: i64,
    pub consumer_max_size: usize,
    /// Never empty. The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a group with members may move to the consumer protocol, and away from it.
    pub may_upgrade: bool,
    pub may_downgrade: bool,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: i64,
    pub offsets_check_interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub const ALL: [Assignor; 2] = [Assignor::Uniform, Assignor::Range];

    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }
}
