//! The broker's settings for groups, and those that a group may have of its own.

use std::{ops::RangeInclusive, time::Duration};

pub const STANDBY_REPLICAS_KEY: &str = "streams.num.standby.replicas";
pub const INITIAL_DELAY_KEY: &str = "streams.initial.rebalance.delay.ms";

/// A type of group in which the broker assigns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupType {
    Consumer,
    Share,
    Streams,
}

macro_rules! by_type {
    ($group_type:expr, $before:literal, $after:literal) => {
        match $group_type {
            GroupType::Consumer => concat!($before, "consumer", $after),
            GroupType::Share => concat!($before, "share", $after),
            GroupType::Streams => concat!($before, "streams", $after),
        }
    };
}

impl GroupType {
    pub const fn name(self) -> &'static str {
        by_type!(self, "", "")
    }

    pub const fn session_timeout_key(self) -> &'static str {
        by_type!(self, "", ".session.timeout.ms")
    }

    pub const fn heartbeat_interval_key(self) -> &'static str {
        by_type!(self, "", ".heartbeat.interval.ms")
    }

    pub const fn assignment_interval_key(self) -> &'static str {
        by_type!(self, "", ".assignment.interval.ms")
    }

    pub(super) const fn full_message(self) -> &'static str {
        by_type!(self, "The group has group.", ".max.size members.")
    }

    pub(super) const fn mismatch_message(self) -> &'static str {
        by_type!(self, "The group with this id is no ", " group.")
    }
}

/// Those of one [`GroupType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberSettings {
    pub session_timeout_ms: i32,
    pub heartbeat_interval_ms: i32,
    pub assignment_interval_ms: i64,
    pub max_size: usize,
}

/// Named as the `group.*` and `offset*` settings are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    pub session_timeouts_ms: RangeInclusive<i32>,
    pub initial_rebalance_delay_ms: i32,
    pub max_size: usize,
    pub has_consumer_protocol: bool,
    pub has_streams_protocol: bool,
    pub consumer: MemberSettings,
    pub share: MemberSettings,
    pub streams: MemberSettings,
    pub streams_standby_replicas: i32,
    pub streams_initial_delay_ms: i32,
    /// Never empty. The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a group with members may move to the consumer protocol, and away from it.
    pub may_upgrade: bool,
    pub may_downgrade: bool,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: i64,
    pub offsets_check_interval: Duration,
}

impl GroupSettings {
    pub fn of(&self, group_type: GroupType) -> &MemberSettings {
        match group_type {
            GroupType::Consumer => &self.consumer,
            GroupType::Share => &self.share,
            GroupType::Streams => &self.streams,
        }
    }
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
