//! The broker's keys for share groups and Streams groups.

use super::{
    keys::{BrokerKey, Setting, key},
    kind::{
        Kind::{Boolean, Int, Text},
        int_from,
    },
    types::Str,
};

sections! {
    Setting, BrokerKey:

    "Share groups", "[Using Ringmill as a queue](../guides/queues.md) explains them. A group can have \
        [settings of its own](configuration.md#group-settings)." {
        /// How long a member may hold a record before it is released.
        GROUP_SHARE_RECORD_LOCK_DURATION_MS: i32 =
            key("group.share.record.lock.duration.ms", Int(100, 3_600_000), "30000");
        /// The lowest `share.record.lock.duration.ms` that a group may set.
        GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS: i32 =
            key("group.share.min.record.lock.duration.ms", Int(100, 3_600_000), "15000");
        /// The highest `share.record.lock.duration.ms` that a group may set.
        GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS: i32 =
            key("group.share.max.record.lock.duration.ms", Int(100, 3_600_000), "60000");
        /// How often a record is delivered at most.
        GROUP_SHARE_DELIVERY_COUNT_LIMIT: i32 =
            key("group.share.delivery.count.limit", Int(2, 25), "5");
        /// The lowest `share.delivery.count.limit` that a group may set.
        GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT: i32 =
            key("group.share.min.delivery.count.limit", Int(2, 25), "2");
        /// The highest `share.delivery.count.limit` that a group may set.
        GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT: i32 =
            key("group.share.max.delivery.count.limit", Int(2, 25), "10");
        /// How many records of one partition a group may hold at once.
        GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS: i32 =
            key("group.share.partition.max.record.locks", Int(100, 10_000), "2000");
        /// The lowest `share.partition.max.record.locks` that a group may set.
        GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS: i32 =
            key("group.share.min.partition.max.record.locks", Int(100, 10_000), "100");
        /// The highest `share.partition.max.record.locks` that a group may set.
        GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS: i32 =
            key("group.share.max.partition.max.record.locks", Int(100, 10_000), "4000");
        /// A member that is silent for this long is removed.
        GROUP_SHARE_SESSION_TIMEOUT_MS: i32 =
            key("group.share.session.timeout.ms", int_from(1), "45000");
        /// The lowest `share.session.timeout.ms` that a group may set.
        GROUP_SHARE_MIN_SESSION_TIMEOUT_MS: i32 =
            key("group.share.min.session.timeout.ms", int_from(1), "45000");
        /// The highest `share.session.timeout.ms` that a group may set.
        GROUP_SHARE_MAX_SESSION_TIMEOUT_MS: i32 =
            key("group.share.max.session.timeout.ms", int_from(1), "60000");
        /// How often members are told to send a heartbeat.
        GROUP_SHARE_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.share.heartbeat.interval.ms", int_from(1), "5000");
        /// The lowest `share.heartbeat.interval.ms` that a group may set.
        GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.share.min.heartbeat.interval.ms", int_from(1), "5000");
        /// The highest `share.heartbeat.interval.ms` that a group may set.
        GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.share.max.heartbeat.interval.ms", int_from(1), "15000");
        /// The shortest time between two assignments of a group.
        GROUP_SHARE_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.share.assignment.interval.ms", int_from(0), "1000");
        /// The lowest `share.assignment.interval.ms` that a group may set.
        GROUP_SHARE_MIN_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.share.min.assignment.interval.ms", int_from(0), "0");
        /// The highest `share.assignment.interval.ms` that a group may set.
        GROUP_SHARE_MAX_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.share.max.assignment.interval.ms", int_from(0), "15000");
        /// The most members of a share group.
        GROUP_SHARE_MAX_SIZE: usize = key("group.share.max.size", Int(1, 1000), "200");
        /// The most share sessions of one broker. A member has one with each leader that it reads from.
        GROUP_SHARE_MAX_SHARE_SESSIONS: usize =
            key("group.share.max.share.sessions", int_from(1), "2000");
        /// What the name of a dead-letter topic must start with. Empty allows any name.
        ERRORS_DEADLETTERQUEUE_TOPIC_NAME_PREFIX: Str =
            key("errors.deadletterqueue.topic.name.prefix", Text, "dlq.").may_be_empty();
        /// Whether a missing dead-letter topic is created, with the default partitions and replicas.
        ERRORS_DEADLETTERQUEUE_AUTO_CREATE_TOPICS_ENABLE: bool =
            key("errors.deadletterqueue.auto.create.topics.enable", Boolean, "false");
    }

    "Streams groups", "These are for Kafka Streams with `group.protocol=streams`. A group can have \
        [settings of its own](configuration.md#group-settings)." {
        /// A member that is silent for this long is removed.
        GROUP_STREAMS_SESSION_TIMEOUT_MS: i32 =
            key("group.streams.session.timeout.ms", int_from(1), "45000");
        /// The lowest `streams.session.timeout.ms` that a group may set.
        GROUP_STREAMS_MIN_SESSION_TIMEOUT_MS: i32 =
            key("group.streams.min.session.timeout.ms", int_from(1), "45000");
        /// The highest `streams.session.timeout.ms` that a group may set.
        GROUP_STREAMS_MAX_SESSION_TIMEOUT_MS: i32 =
            key("group.streams.max.session.timeout.ms", int_from(1), "60000");
        /// How often members are told to send a heartbeat.
        GROUP_STREAMS_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.streams.heartbeat.interval.ms", int_from(1), "5000");
        /// The lowest `streams.heartbeat.interval.ms` that a group may set.
        GROUP_STREAMS_MIN_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.streams.min.heartbeat.interval.ms", int_from(1), "5000");
        /// The highest `streams.heartbeat.interval.ms` that a group may set.
        GROUP_STREAMS_MAX_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.streams.max.heartbeat.interval.ms", int_from(1), "15000");
        /// The shortest time between two assignments of a group.
        GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.streams.assignment.interval.ms", int_from(0), "1000");
        /// The lowest `streams.assignment.interval.ms` that a group may set.
        GROUP_STREAMS_MIN_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.streams.min.assignment.interval.ms", int_from(0), "0");
        /// The highest `streams.assignment.interval.ms` that a group may set.
        GROUP_STREAMS_MAX_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.streams.max.assignment.interval.ms", int_from(0), "15000");
        /// The most members of a Streams group.
        GROUP_STREAMS_MAX_SIZE: usize = key("group.streams.max.size", int_from(1), "2147483647");
        /// How many other instances keep a copy of each task's state.
        GROUP_STREAMS_NUM_STANDBY_REPLICAS: i32 =
            key("group.streams.num.standby.replicas", int_from(0), "0");
        /// The highest `streams.num.standby.replicas` that a group may set.
        GROUP_STREAMS_MAX_STANDBY_REPLICAS: i32 =
            key("group.streams.max.standby.replicas", int_from(0), "2");
        /// How long an empty Streams group waits for more members.
        GROUP_STREAMS_INITIAL_REBALANCE_DELAY_MS: i32 =
            key("group.streams.initial.rebalance.delay.ms", int_from(0), "3000");
    }
}
