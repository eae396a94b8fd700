//! The keys that take effect. Parsing, DescribeConfigs and the manual's test all read these tables.

use super::kind::Kind::{self, Boolean, Choice, Double, Int, List, Long, Replicas, Text};

pub struct BrokerKey {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
}

pub struct TopicKey {
    pub name: &'static str,
    pub kind: Kind,
    pub support: Support,
}

#[derive(Clone, Copy)]
pub enum Support {
    /// Takes effect. Without an override it follows the first of these broker keys that has a
    /// value, times the factor that converts that key's unit.
    Follows(&'static [(&'static str, i64)]),
    /// Takes effect, and is empty without an override.
    Alone,
    /// The feature is missing, so only the value that describes what happens is accepted.
    Only { value: &'static str, missing: &'static str },
    /// A bound on unsynced data. Syncing each write meets any bound, and is the same as this one.
    FlushBound { when_syncing: &'static str },
}

pub const UNLIMITED: &str = "9223372036854775807";
const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const MIB: i32 = 1 << 20;
const TIMESTAMP_TYPE: Kind = Choice(&["CreateTime", "LogAppendTime"]);

const fn key(name: &'static str, kind: Kind, default: &'static str) -> BrokerKey {
    BrokerKey { name, kind, default: Some(default) }
}

const fn optional(name: &'static str, kind: Kind) -> BrokerKey {
    BrokerKey { name, kind, default: None }
}

pub const BROKER_KEYS: &[BrokerKey] = &[
    // The node.
    key("node.id", Kind::int_from(0), "1"),
    optional("broker.id", Kind::int_from(-1)),
    optional("broker.rack", Text),
    key("process.roles", List, "broker,controller"),
    key("log.dirs", List, "ringmill-data"),
    optional("log.dir", List),
    optional("metadata.log.dir", Text),
    key("metadata.log.max.record.bytes.between.snapshots", Long(1), "20971520"),
    // The cluster.
    optional("controller.quorum.voters", List),
    optional("controller.quorum.bootstrap.servers", List),
    key("controller.quorum.auto.join.enable", Boolean, "false"),
    key("controller.quorum.election.timeout.ms", Kind::int_from(50), "1000"),
    key("controller.quorum.request.timeout.ms", Kind::int_from(50), "2000"),
    key("broker.heartbeat.interval.ms", Kind::int_from(1), "2000"),
    key("broker.session.timeout.ms", Kind::int_from(1), "9000"),
    key("initial.broker.registration.timeout.ms", Kind::int_from(0), "60000"),
    key("controlled.shutdown.enable", Boolean, "true"),
    key("auto.leader.rebalance.enable", Boolean, "true"),
    key("leader.imbalance.check.interval.seconds", Kind::int_from(1), "300"),
    // Replication.
    optional("inter.broker.listener.name", Text),
    key("replica.lag.time.max.ms", Long(10), "30000"),
    key("replica.fetch.wait.max.ms", Kind::int_from(1), "500"),
    key("replica.fetch.backoff.ms", Kind::int_from(1), "1000"),
    key("replica.fetch.max.bytes", Kind::int_from(0), "1048576"),
    key("replica.fetch.response.max.bytes", Kind::int_from(0), "10485760"),
    key("replica.socket.timeout.ms", Kind::int_from(1), "30000"),
    key("replica.high.watermark.checkpoint.interval.ms", Long(1), "5000"),
    optional("replica.selector.class", Choice(&[RACK_AWARE_SELECTOR])),
    optional("leader.replication.throttled.rate", Long(0)),
    optional("follower.replication.throttled.rate", Long(0)),
    // Connections and requests.
    key("listeners", List, "PLAINTEXT://127.0.0.1:9092"),
    optional("advertised.listeners", List),
    optional("listener.security.protocol.map", Text),
    key("controller.listener.names", List, "CONTROLLER"),
    key("socket.request.max.bytes", Kind::int_from(1), "104857600"),
    key("socket.send.buffer.bytes", Kind::int_from(-1), "-1"),
    key("socket.receive.buffer.bytes", Kind::int_from(-1), "-1"),
    key("connections.max.idle.ms", Long(-1), "600000"),
    key("queued.max.request.bytes", Long(-1), "-1"),
    key("fetch.max.bytes", Kind::int_from(1024), "57671680"),
    key("max.incremental.fetch.session.cache.slots", Kind::int_from(0), "1000"),
    key("max.request.partition.size.limit", Kind::int_from(1), "2000"),
    key("producer.id.expiration.ms", Kind::int_from(1), "86400000"),
    // Topics.
    key("auto.create.topics.enable", Boolean, "true"),
    key("delete.topic.enable", Boolean, "true"),
    key("num.partitions", Kind::int_from(1), "1"),
    key("default.replication.factor", Int(1, i16::MAX as i32), "1"),
    key("min.insync.replicas", Kind::int_from(1), "1"),
    key("unclean.leader.election.enable", Boolean, "false"),
    key("compression.type", Choice(&["producer"]), "producer"),
    key("message.max.bytes", Kind::int_from(0), "1048588"),
    key("log.segment.bytes", Kind::int_from(MIB), "1073741824"),
    optional("log.roll.ms", Long(1)),
    key("log.roll.hours", Kind::int_from(1), "168"),
    key("log.index.size.max.bytes", Kind::int_from(4), "10485760"),
    key("log.index.interval.bytes", Kind::int_from(0), "4096"),
    key("log.message.timestamp.type", TIMESTAMP_TYPE, "CreateTime"),
    key("log.message.timestamp.before.max.ms", Long(0), UNLIMITED),
    key("log.message.timestamp.after.max.ms", Long(0), "3600000"),
    // Ringmill's own.
    optional("ringmill.shards", Int(1, 1024)),
    key("ringmill.durability", Choice(&["sync", "write"]), "sync"),
    optional("ringmill.cache.bytes", Long(MIB as i64)),
    key("ringmill.journal.bytes", Long(4 * MIB as i64), "268435456"),
    key("ringmill.min.free.bytes", Long(0), "67108864"),
    key("ringmill.max.decompressed.batch.bytes", Kind::int_from(1), "67108864"),
    key("ringmill.max.partitions", Kind::int_from(1), "100000"),
    key("ringmill.spin.before.park.us", Int(0, 1_000_000), "0"),
];

const fn follows(name: &'static str, kind: Kind, keys: &'static [(&'static str, i64)]) -> TopicKey {
    TopicKey { name, kind, support: Support::Follows(keys) }
}

const fn alone(name: &'static str, kind: Kind) -> TopicKey {
    TopicKey { name, kind, support: Support::Alone }
}

const fn only(
    name: &'static str,
    kind: Kind,
    value: &'static str,
    missing: &'static str,
) -> TopicKey {
    TopicKey { name, kind, support: Support::Only { value, missing } }
}

const fn flush_bound(name: &'static str, kind: Kind, when_syncing: &'static str) -> TopicKey {
    TopicKey { name, kind, support: Support::FlushBound { when_syncing } }
}

pub const TOPIC_KEYS: &[TopicKey] = &[
    follows("max.message.bytes", Kind::int_from(0), &[("message.max.bytes", 1)]),
    follows("segment.bytes", Kind::int_from(MIB), &[("log.segment.bytes", 1)]),
    follows("segment.ms", Long(1), &[("log.roll.ms", 1), ("log.roll.hours", 3_600_000)]),
    follows("segment.index.bytes", Kind::int_from(4), &[("log.index.size.max.bytes", 1)]),
    follows("index.interval.bytes", Kind::int_from(0), &[("log.index.interval.bytes", 1)]),
    follows("message.timestamp.type", TIMESTAMP_TYPE, &[("log.message.timestamp.type", 1)]),
    follows(
        "message.timestamp.before.max.ms",
        Long(0),
        &[("log.message.timestamp.before.max.ms", 1)],
    ),
    follows(
        "message.timestamp.after.max.ms",
        Long(0),
        &[("log.message.timestamp.after.max.ms", 1)],
    ),
    follows("min.insync.replicas", Kind::int_from(1), &[("min.insync.replicas", 1)]),
    follows("unclean.leader.election.enable", Boolean, &[("unclean.leader.election.enable", 1)]),
    alone("leader.replication.throttled.replicas", Replicas),
    alone("follower.replication.throttled.replicas", Replicas),
    flush_bound("flush.messages", Long(1), "1"),
    flush_bound("flush.ms", Long(0), "0"),
    only("retention.ms", Long(-1), "-1", "retention"),
    only("retention.bytes", Long(-1), "-1", "retention"),
    only("file.delete.delay.ms", Long(0), "0", "delayed deletion"),
    only("cleanup.policy", List, "delete", "compaction"),
    only("delete.retention.ms", Long(0), "86400000", "compaction"),
    only("min.cleanable.dirty.ratio", Double, "0.5", "compaction"),
    only("min.compaction.lag.ms", Long(0), "0", "compaction"),
    only("max.compaction.lag.ms", Long(1), UNLIMITED, "compaction"),
    only("compression.type", Text, "producer", "recompression"),
    only("compression.gzip.level", Int(-1, 9), "-1", "recompression"),
    only("compression.lz4.level", Int(1, 17), "9", "recompression"),
    only("compression.zstd.level", Int(-131_072, 22), "3", "recompression"),
    only("max.decompressed.message.bytes", Kind::int_from(1), "2147483639", "a limit per record"),
    only("segment.jitter.ms", Long(0), "0", "roll jitter"),
    only("preallocate", Boolean, "false", "preallocation of whole segments"),
    only("remote.storage.enable", Boolean, "false", "tiered storage"),
    only("remote.log.copy.disable", Boolean, "false", "tiered storage"),
    only("remote.log.delete.on.disable", Boolean, "false", "tiered storage"),
    only("remote.copy.lag.ms", Long(-1), "0", "tiered storage"),
    only("remote.copy.lag.bytes", Long(-1), "-1", "tiered storage"),
    only("local.retention.ms", Long(-2), "-2", "tiered storage"),
    only("local.retention.bytes", Long(-2), "-2", "tiered storage"),
    only("errors.deadletterqueue.group.enable", Boolean, "false", "dead-letter queueing"),
];

pub fn broker_key(name: &str) -> Option<&'static BrokerKey> {
    BROKER_KEYS.iter().find(|key| key.name == name)
}

/// Whether a broker key can be changed while the broker runs.
pub fn is_dynamic(name: &str) -> bool {
    let is_followed = |key: &TopicKey| matches!(key.support, Support::Follows([(first, _), ..]) if *first == name);
    name.ends_with(".replication.throttled.rate") || TOPIC_KEYS.iter().any(is_followed)
}

pub fn topic_key(name: &str) -> Option<&'static TopicKey> {
    TOPIC_KEYS.iter().find(|key| key.name == name)
}
