//! The broker's keys for tiered storage.

use super::{
    keys::{BrokerKey, Setting, UNLIMITED, key, optional},
    kind::{
        Kind::{Boolean, Int, Long, Text},
        int_from,
    },
    types::{Millis, Str},
};

sections! {
    Setting, BrokerKey:

    "Tiered storage", "[Tiered storage](../guides/tiered-storage.md) explains them." {
        /// Whether topics may keep records in a bucket. It needs `ringmill.remote.url`.
        REMOTE_LOG_STORAGE_SYSTEM_ENABLE: bool =
            key("remote.log.storage.system.enable", Boolean, "false");
        /// The bucket and a prefix in it that only this cluster uses: `s3://BUCKET/PREFIX`,
        /// `gs://BUCKET/PREFIX`, `az://CONTAINER/PREFIX` or `file:///DIRECTORY`.
        RINGMILL_REMOTE_URL: Option<Str> = optional("ringmill.remote.url", Text);
        /// Whether an empty cluster takes its topics, settings and records from the bucket. A
        /// cluster that has its bucket already ignores it.
        RINGMILL_REMOTE_RESTORE: bool = key("ringmill.remote.restore", Boolean, "false");
        /// How many brokers a restore waits for. Unset, as many as the old cluster had.
        RINGMILL_REMOTE_RESTORE_BROKERS: Option<usize> =
            optional("ringmill.remote.restore.brokers", int_from(1));
        /// A committed record is in the bucket within this time, so a restore loses no more.
        RINGMILL_REMOTE_UPLOAD_INTERVAL_MS: Millis =
            key("ringmill.remote.upload.interval.ms", int_from(100), "300000");
        /// How long one request to the store may take. The largest carries 16 MiB.
        RINGMILL_REMOTE_REQUEST_TIMEOUT_MS: Millis =
            key("ringmill.remote.request.timeout.ms", Int(100, 3_600_000), "30000");
        /// The memory for blocks that consumers read from the bucket. Unset, 64 MiB for each shard,
        /// or a sixteenth of its memory if that is less.
        RINGMILL_REMOTE_CACHE_BYTES: Option<u64> = optional("ringmill.remote.cache.bytes", Long(0));
        /// A segment that the bucket has leaves the local disk when its newest record is this old.
        /// -2 follows `retention.ms`, and -1 is never.
        LOG_LOCAL_RETENTION_MS: i64 = key("log.local.retention.ms", Long(-2), "-2").dynamic();
        /// A segment that the bucket has leaves the local disk if the rest there have this many
        /// bytes. -2 follows `retention.bytes`, and -1 is no limit.
        LOG_LOCAL_RETENTION_BYTES: i64 = key("log.local.retention.bytes", Long(-2), "-2").dynamic();
        /// How often a leader looks for something to upload or delete. It looks at least once a
        /// second anyway.
        REMOTE_LOG_MANAGER_TASK_INTERVAL_MS: Millis =
            key("remote.log.manager.task.interval.ms", Long(1), "30000");
        /// The broker's limit on uploads.
        REMOTE_LOG_MANAGER_COPY_MAX_BYTES_PER_SECOND: u64 =
            key("remote.log.manager.copy.max.bytes.per.second", Long(1), UNLIMITED).dynamic();
        /// The broker's limit on consumers' reads of the bucket.
        REMOTE_LOG_MANAGER_FETCH_MAX_BYTES_PER_SECOND: u64 =
            key("remote.log.manager.fetch.max.bytes.per.second", Long(1), UNLIMITED).dynamic();
        /// A fetch that has nothing else to give waits at least this long for the bucket.
        REMOTE_FETCH_MAX_WAIT_MS: Millis =
            key("remote.fetch.max.wait.ms", int_from(1), "500").dynamic();
    }
}
