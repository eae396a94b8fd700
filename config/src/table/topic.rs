//! A topic's keys.

use ringmill_core::batch::TimestampType;

use super::{
    broker,
    keys::{TopicKey, TopicSetting, fixed, flush_bound, follows, ignored, topic_only},
    kind::{
        Kind::{Boolean, Int, Long, Replicas},
        int_from,
    },
    tiering,
    types::{CleanupPolicy, Compression, Items},
};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

sections! {
    TopicSetting, TopicKey:

    "Supported", "Without an override, a topic follows the broker key under Default." {
        /// The largest batch, as sent.
        MAX_MESSAGE_BYTES: usize =
            follows("max.message.bytes", &[(broker::MESSAGE_MAX_BYTES.key, 1)]);
        /// A segment rolls at this size.
        SEGMENT_BYTES: u32 = follows("segment.bytes", &[(broker::LOG_SEGMENT_BYTES.key, 1)]);
        /// A segment rolls at this age.
        SEGMENT_MS: i64 = follows(
            "segment.ms",
            &[(broker::LOG_ROLL_MS.key, 1), (broker::LOG_ROLL_HOURS.key, HOUR_MS)],
        );
        /// A segment rolls when an index reaches this size.
        SEGMENT_INDEX_BYTES: u32 =
            follows("segment.index.bytes", &[(broker::LOG_INDEX_SIZE_MAX_BYTES.key, 1)]);
        /// The bytes of log between two index entries.
        INDEX_INTERVAL_BYTES: u32 =
            follows("index.interval.bytes", &[(broker::LOG_INDEX_INTERVAL_BYTES.key, 1)]);
        /// Whether records keep the producer's timestamps or get the broker's.
        MESSAGE_TIMESTAMP_TYPE: TimestampType =
            follows("message.timestamp.type", &[(broker::LOG_MESSAGE_TIMESTAMP_TYPE.key, 1)]);
        /// How far in the past a `CreateTime` timestamp may be.
        MESSAGE_TIMESTAMP_BEFORE_MAX_MS: i64 = follows(
            "message.timestamp.before.max.ms",
            &[(broker::LOG_MESSAGE_TIMESTAMP_BEFORE_MAX_MS.key, 1)],
        );
        /// How far in the future a `CreateTime` timestamp may be.
        MESSAGE_TIMESTAMP_AFTER_MAX_MS: i64 = follows(
            "message.timestamp.after.max.ms",
            &[(broker::LOG_MESSAGE_TIMESTAMP_AFTER_MAX_MS.key, 1)],
        );
        /// With a smaller ISR, `acks=all` is refused and nothing new is committed.
        MIN_INSYNC_REPLICAS: usize =
            follows("min.insync.replicas", &[(broker::MIN_INSYNC_REPLICAS.key, 1)]);
        /// Whether a replica that may lack committed records can lead.
        UNCLEAN_LEADER_ELECTION_ENABLE: bool = follows(
            "unclean.leader.election.enable",
            &[(broker::UNCLEAN_LEADER_ELECTION_ENABLE.key, 1)],
        );
        /// `*`, or a list of `partition:broker`, puts those replicas under the broker's
        /// `leader.replication.throttled.rate`.
        LEADER_REPLICATION_THROTTLED_REPLICAS: Items =
            topic_only("leader.replication.throttled.replicas", Replicas, "");
        /// `*`, or a list of `partition:broker`, puts those replicas under the broker's
        /// `follower.replication.throttled.rate`.
        FOLLOWER_REPLICATION_THROTTLED_REPLICAS: Items =
            topic_only("follower.replication.throttled.replicas", Replicas, "");
        /// The most records without an fsync. `ringmill.durability=sync` meets any bound. Under
        /// `write` there is no bound, and a new topic cannot set one.
        FLUSH_MESSAGES: i64 = flush_bound("flush.messages", Long(1), "1");
        /// The longest time without an fsync, under the same rules as `flush.messages`.
        FLUSH_MS: i64 = flush_bound("flush.ms", Long(0), "0");
        /// Each partition rolls earlier by a random time up to this.
        SEGMENT_JITTER_MS: i64 = follows(
            "segment.jitter.ms",
            &[(broker::LOG_ROLL_JITTER_MS.key, 1), (broker::LOG_ROLL_JITTER_HOURS.key, HOUR_MS)],
        );
        /// Whether old segments are deleted, compacted, or both. Empty keeps every record.
        CLEANUP_POLICY: CleanupPolicy =
            follows("cleanup.policy", &[(broker::LOG_CLEANUP_POLICY.key, 1)]);
        /// A segment is deleted when its newest record is this old. -1 is never.
        RETENTION_MS: i64 = follows(
            "retention.ms",
            &[
                (broker::LOG_RETENTION_MS.key, 1),
                (broker::LOG_RETENTION_MINUTES.key, MINUTE_MS),
                (broker::LOG_RETENTION_HOURS.key, HOUR_MS),
            ],
        );
        /// A partition's oldest segment is deleted if the rest have this many bytes. Any negative
        /// number is no limit.
        RETENTION_BYTES: i64 = follows("retention.bytes", &[(broker::LOG_RETENTION_BYTES.key, 1)]);
        /// How long a tombstone stays at least.
        DELETE_RETENTION_MS: i64 =
            follows("delete.retention.ms", &[(broker::LOG_CLEANER_DELETE_RETENTION_MS.key, 1)]);
        /// The share of a log that must be dirty before it is compacted.
        MIN_CLEANABLE_DIRTY_RATIO: f64 = follows(
            "min.cleanable.dirty.ratio",
            &[(broker::LOG_CLEANER_MIN_CLEANABLE_RATIO.key, 1)],
        );
        /// Compaction removes no record that is younger than this.
        MIN_COMPACTION_LAG_MS: i64 =
            follows("min.compaction.lag.ms", &[(broker::LOG_CLEANER_MIN_COMPACTION_LAG_MS.key, 1)]);
        /// A record that is older than this has its log compacted, whatever the dirty ratio.
        MAX_COMPACTION_LAG_MS: i64 =
            follows("max.compaction.lag.ms", &[(broker::LOG_CLEANER_MAX_COMPACTION_LAG_MS.key, 1)]);
        /// The codec that batches are stored in. `producer` keeps the one that they were sent in.
        COMPRESSION_TYPE: Compression =
            follows("compression.type", &[(broker::COMPRESSION_TYPE.key, 1)]);
        /// The gzip level for batches that the broker converts or compacts.
        COMPRESSION_GZIP_LEVEL: i32 =
            follows("compression.gzip.level", &[(broker::COMPRESSION_GZIP_LEVEL.key, 1)]);
        /// The zstd level for batches that the broker converts or compacts.
        COMPRESSION_ZSTD_LEVEL: i32 =
            follows("compression.zstd.level", &[(broker::COMPRESSION_ZSTD_LEVEL.key, 1)]);
        /// Whether share groups may use the topic as their dead-letter queue.
        ERRORS_DEADLETTERQUEUE_GROUP_ENABLE: bool =
            topic_only("errors.deadletterqueue.group.enable", Boolean, "false");
        /// Whether the topic's records go to the bucket too. A compacted topic may have it.
        REMOTE_STORAGE_ENABLE: bool = topic_only("remote.storage.enable", Boolean, "false");
        /// With `remote.storage.enable`, how long a segment stays on the local disk. It may not
        /// exceed `retention.ms`, which -2 follows. A compacted topic stays whole there.
        LOCAL_RETENTION_MS: i64 =
            follows("local.retention.ms", &[(tiering::LOG_LOCAL_RETENTION_MS.key, 1)]);
        /// As `local.retention.ms`, for `retention.bytes`.
        LOCAL_RETENTION_BYTES: i64 =
            follows("local.retention.bytes", &[(tiering::LOG_LOCAL_RETENTION_BYTES.key, 1)]);
        /// Stops uploads. What the bucket has stays readable until retention deletes it.
        REMOTE_LOG_COPY_DISABLE: bool = topic_only("remote.log.copy.disable", Boolean, "false");
        /// It must be set to turn `remote.storage.enable` off, which deletes the topic's records
        /// from the bucket.
        REMOTE_LOG_DELETE_ON_DISABLE: bool =
            topic_only("remote.log.delete.on.disable", Boolean, "false");
    }

    "Ignored", "These are stored and reported, and change nothing." {
        /// The broker has one level of lz4.
        COMPRESSION_LZ4_LEVEL: i32 = ignored("compression.lz4.level", Int(1, 17), "9");
        /// A file is deleted as soon as no read uses it.
        FILE_DELETE_DELAY_MS: i64 = ignored("file.delete.delay.ms", Long(0), "60000");
        /// It changes nothing that a client can see.
        PREALLOCATE: bool = ignored("preallocate", Boolean, "false");
        /// `ringmill.remote.upload.interval.ms` says when records are uploaded.
        REMOTE_COPY_LAG_MS: i64 = ignored("remote.copy.lag.ms", Long(-1), "0");
        /// A segment is uploaded as soon as it is closed, or has 16 MiB more.
        REMOTE_COPY_LAG_BYTES: i64 = ignored("remote.copy.lag.bytes", Long(-1), "-1");
    }

    "Fixed", "The feature is missing, so any other value gets `INVALID_CONFIG`." {
        /// Ringmill limits whole batches, with `ringmill.max.decompressed.batch.bytes`.
        MAX_DECOMPRESSED_MESSAGE_BYTES: i32 = fixed(
            "max.decompressed.message.bytes",
            int_from(1),
            "2147483639",
            "limit per record",
        );
    }
}
