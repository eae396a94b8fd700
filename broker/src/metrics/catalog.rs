//! Every metric. Names and labels are a promise: add to them, and change none.
//!
//! Those that start with `kafka_` are kafka_exporter's. One node of a cluster reports each of their
//! series, so that queries written for that exporter give the same sums.

pub struct Metric {
    pub name: &'static str,
    pub kind: &'static str,
    pub help: &'static str,
}

macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:literal $help:literal)*) => {
        $(pub const $constant: Metric =
            Metric { name: $name, kind: stringify!($kind), help: $help };)*

        #[cfg(test)]
        const ALL: &[Metric] = &[$($constant),*];
    };
}

metrics! {
    BUILD_INFO: gauge "ringmill_build_info" "Always 1. The labels describe this node and its build."
    READY: gauge "ringmill_ready" "1 while this node's /readyz answers 200."
    START_TIME: gauge "process_start_time_seconds"
        "When the process started, in seconds since the Unix epoch."
    CPU_TIME: counter "process_cpu_seconds_total" "CPU time of all threads of the process."
    RESIDENT_MEMORY: gauge "process_resident_memory_bytes" "Resident memory of the process."
    CONNECTIONS: gauge "ringmill_connections" "Open connections of clients and followers."
    MAX_CONNECTIONS: gauge "ringmill_connections_limit"
        "The most connections that this node has room for."
    CLOCK_SUSPECT: gauge "ringmill_clock_suspect"
        "1 while this node doubts its wall clock, and pauses deletion by time."
    DISK_SIZE: gauge "ringmill_disk_size_bytes" "Size of a log directory's file system."
    DISK_FREE: gauge "ringmill_disk_free_bytes" "Free space on a log directory's file system."
    DISK_OFFLINE: gauge "ringmill_disk_offline" "1 for a log directory that is offline."
    DISK_STALLED: gauge "ringmill_disk_stalled" "1 for a log directory in which a write is overdue."
    DISK_FULL: gauge "ringmill_disk_full"
        "1 while this broker refuses writes for lack of disk space."

    FAILED_LOGINS: counter "ringmill_failed_authentications_total"
        "Connections that have failed their TLS handshake or their login."
    CERTIFICATE_EXPIRY: gauge "ringmill_certificate_expiry_timestamp_seconds"
        "When the first certificate of a keystore's chain expires, in seconds since the Unix epoch."
    SHARD_CPU: counter "ringmill_shard_cpu_seconds_total" "CPU time of a shard's thread."
    SHARD_REQUESTS: counter "ringmill_shard_requests_total"
        "Kafka requests that a shard's connections have served."

    REMOTE_USABLE: gauge "ringmill_remote_usable"
        "1 if this broker's last check has reached the bucket, and found it to be this cluster's."
    REMOTE_REQUESTS: counter "ringmill_remote_requests_total" "Requests to the bucket's store."
    REMOTE_ERRORS: counter "ringmill_remote_errors_total"
        "Requests to the bucket's store that have failed, timed out, or found an object damaged."
    REMOTE_UPLOADED: counter "ringmill_remote_uploaded_bytes_total" "Bytes written to the bucket."
    REMOTE_DOWNLOADED: counter "ringmill_remote_downloaded_bytes_total" "Bytes read from the bucket."
    REMOTE_UPLOAD_INTERVAL: gauge "ringmill_remote_upload_interval_seconds"
        "How far the bucket may be behind: ringmill.remote.upload.interval.ms."
    REMOTE_LAG_SECONDS: gauge "ringmill_remote_lag_seconds"
        "How long the oldest committed record that the bucket lacks has waited on this leader."
    REMOTE_LAG_BYTES: gauge "ringmill_remote_lag_bytes"
        "An estimate of the bytes that this broker leads and has yet to upload."
    REMOTE_FAILING: gauge "ringmill_remote_failing_partitions"
        "Partitions that this broker leads and whose last work on the bucket has failed."
    REMOTE_BYTES: gauge "ringmill_remote_bytes"
        "Bytes of records in the bucket, of a topic's partitions that this broker leads."
    REMOTE_SEGMENTS: gauge "ringmill_remote_segments"
        "Segments in the bucket, of a topic's partitions that this broker leads."
    REMOTE_CACHE: gauge "ringmill_remote_cache_bytes" "Memory for what consumers read from the bucket."

    THROTTLED: counter "ringmill_throttled_requests_total"
        "Requests after which a client had to pause for its quota."
    THROTTLE_TIME: counter "ringmill_throttle_seconds_total"
        "Time for which clients were told to pause for their quotas."
    COMPACTIONS: counter "ringmill_compactions_total" "Compactions of a partition that have ended."
    COMPACTION_BACKLOG: gauge "ringmill_compaction_backlog_partitions"
        "Partitions on this broker that are due for compaction."
    UNCLEANABLE: gauge "ringmill_uncleanable_partitions"
        "Partitions on this broker whose last compaction has failed."
    OPEN_TRANSACTIONS: gauge "ringmill_open_transactions"
        "Transactions that this broker coordinates and that have not ended."
    OLDEST_TRANSACTION: gauge "ringmill_oldest_open_transaction_seconds"
        "Age of the oldest open transaction that this broker coordinates."
    LAST_STABLE: gauge "ringmill_partition_last_stable_offset"
        "A partition's last stable offset, while a transaction holds it below the high watermark."
    FOLLOWER_LAG: gauge "ringmill_follower_lag_offsets"
        "Offsets that a follower lacks, summed over the partitions that this broker leads."
    FOLLOWER_LAG_SECONDS: gauge "ringmill_follower_lag_seconds"
        "The longest time since a follower was caught up on a partition that this broker leads."

    REQUESTS: counter "ringmill_requests_total" "Kafka requests that this broker has served."
    REQUEST_BYTES: counter "ringmill_request_bytes_total"
        "Bytes of the Kafka requests that this broker has served."
    RESPONSE_BYTES: counter "ringmill_response_bytes_total"
        "Bytes of this broker's responses to Kafka requests."
    REQUEST_DURATION: histogram "ringmill_request_duration_seconds"
        "Time from a request's arrival until its response is ready."
    PRODUCE_ERRORS: counter "ringmill_produce_errors_total"
        "Produced batches that were answered with an error."
    RECORDS_IN: counter "ringmill_topic_produced_records_total"
        "Records that producers have written to a topic."
    BYTES_IN: counter "ringmill_topic_produced_bytes_total"
        "Bytes of the batches that producers have written to a topic."
    BYTES_OUT: counter "ringmill_topic_fetched_bytes_total"
        "Bytes of a topic's batches that were sent to consumers."
    TOPIC_SIZE: gauge "ringmill_topic_size_bytes" "Size of this broker's replicas of a topic."

    COMMIT_ROUNDS: counter "ringmill_commit_rounds_total" "Writes to a shard's journal."
    COMMIT_DURATION: histogram "ringmill_commit_duration_seconds"
        "Duration of the disk writes that acknowledgements wait for, with their fsyncs."
    SET_ASIDE: counter "ringmill_set_aside_bytes_total"
        "Bytes of records that followers have truncated and saved, as their leader may have lost them."
    CACHE_HITS: counter "ringmill_cache_hits_total"
        "Partition reads that were served from the cache of recent records."
    CACHE_MISSES: counter "ringmill_cache_misses_total"
        "Partition reads that missed the cache of recent records and went to the disk."
    CACHE_USED: gauge "ringmill_cache_used_bytes"
        "Memory used by a shard's cache of recent records."
    PAGE_CACHE_BYTES: counter "ringmill_page_cache_bytes_total"
        "Bytes of records that a shard has had sent straight from the kernel's page cache."
    SHARD_REPLICAS: gauge "ringmill_shard_replicas"
        "Open replicas on a shard."
    SHARD_MOVES: counter "ringmill_shard_moves_total"
        "Replicas that a shard has taken over from a busier one."
    SCRUBBED_BYTES: counter "ringmill_scrubbed_bytes_total"
        "Bytes that the background scrubber has read to check for corruption."
    SCRUB_AGE: gauge "ringmill_scrub_age_seconds"
        "Time since the background scrubber began its last complete pass."
    DAMAGED_REPLICAS: gauge "ringmill_damaged_replicas"
        "Corrupt replicas on this broker that wait for a repair."
    REPAIRS: counter "ringmill_repairs_total"
        "Corrupt segment ranges and indexes that were repaired in place."
    STALLS: histogram "ringmill_shard_stall_seconds"
        "How late a shard ran a timer. Measured ten times a second while the node is scraped."

    REPLICAS: gauge "ringmill_replicas" "Replicas that are assigned to this broker."
    OFFLINE_REPLICAS: gauge "ringmill_offline_replicas"
        "Replicas that are assigned to this broker and are offline."
    LEADERS: gauge "ringmill_leader_partitions" "Partitions that this broker leads."
    UNDER_REPLICATED: gauge "ringmill_under_replicated_partitions"
        "Partitions that this broker leads and that have a replica outside the ISR."
    UNDER_MIN_ISR: gauge "ringmill_under_min_isr_partitions"
        "Partitions that this broker leads and whose ISR is below min.insync.replicas."
    ISR_SHRINKS: counter "ringmill_isr_shrinks_total"
        "Replicas that left the ISR of a partition that this broker leads."
    ISR_EXPANDS: counter "ringmill_isr_expands_total"
        "Replicas that joined the ISR of a partition that this broker leads."

    LINK_PAUSED: gauge "ringmill_link_paused" "1 for a link that is paused."
    LINK_BYTES: counter "ringmill_link_copied_bytes_total"
        "Bytes of the batches that this broker has copied from a link's source."
    LINK_SKIPPED: counter "ringmill_link_skipped_offsets_total"
        "Offsets that a link's source had deleted before this broker could copy them."
    LINK_SYNC_AGE: gauge "ringmill_link_sync_age_seconds"
        "Time since this broker last copied a link's topic settings and group offsets without a failure."
    LINK_LEFT_OUT: gauge "ringmill_link_left_out_topics"
        "Topics of a link's source that match and cannot be mirrored. One broker counts them."
    MIRROR_LAG: gauge "ringmill_mirror_lag_offsets"
        "Offsets that a mirror lacks, summed over the partitions that this broker leads."
    MIRROR_LAG_SECONDS: gauge "ringmill_mirror_lag_seconds"
        "The longest time by which a mirror's partition that this broker leads is behind its source."
    MIRROR_STOPPED: gauge "ringmill_mirror_stopped"
        "1 for a mirror whose source has deleted, re-created or truncated its topic."
    MIRROR_TOMBSTONES: gauge "ringmill_mirror_may_lack_tombstones"
        "1 for a compacted mirror that has lagged for longer than delete.retention.ms."

    ACTIVE_CONTROLLER: gauge "ringmill_controller_active" "1 on the active controller."
    METADATA_INDEX: gauge "ringmill_metadata_index"
        "Index of the last metadata log entry that this node knows."
    VOTERS: gauge "ringmill_controller_voters" "Voters in the controller quorum."
    FENCED_BROKERS: gauge "ringmill_fenced_brokers" "Registered brokers that are not active."
    OFFLINE_PARTITIONS: gauge "ringmill_offline_partitions" "Partitions without a leader."

    BROKERS: gauge "kafka_brokers" "Active brokers in the cluster."
    BROKER_INFO: gauge "kafka_broker_info"
        "1 for each active broker. The labels give its id and address."
    PARTITIONS: gauge "kafka_topic_partitions" "A topic's partition count."
    PARTITION_LEADER: gauge "kafka_topic_partition_leader"
        "Broker id of a partition's leader, or -1 without one."
    PARTITION_REPLICAS: gauge "kafka_topic_partition_replicas"
        "Replicas that are assigned to a partition."
    PARTITION_ISR: gauge "kafka_topic_partition_in_sync_replica" "Replicas in a partition's ISR."
    PARTITION_PREFERRED: gauge "kafka_topic_partition_leader_is_preferred"
        "1 if a partition's preferred replica is its leader."
    PARTITION_UNDER_REPLICATED: gauge "kafka_topic_partition_under_replicated_partition"
        "1 if a partition has a replica outside its ISR."
    PARTITION_END: gauge "kafka_topic_partition_current_offset" "A partition's high watermark."
    PARTITION_START: gauge "kafka_topic_partition_oldest_offset" "A partition's log start offset."

    GROUP_MEMBERS: gauge "kafka_consumergroup_members" "A consumer group's member count."
    GROUP_GENERATION: gauge "ringmill_consumergroup_generation"
        "A consumer group's generation or assignment epoch, which rises with each rebalance."
    GROUP_OFFSET: gauge "kafka_consumergroup_current_offset"
        "A consumer group's committed offset in a partition."
    GROUP_OFFSET_SUM: gauge "kafka_consumergroup_current_offset_sum"
        "Sum of a consumer group's committed offsets over a topic's partitions."
    GROUP_LAG: gauge "kafka_consumergroup_lag"
        "Offsets between a consumer group's committed offset and the partition's high watermark."
    GROUP_LAG_SUM: gauge "kafka_consumergroup_lag_sum"
        "Sum of a consumer group's lag over a topic's partitions."
    GROUP_LAG_SECONDS: gauge "ringmill_consumergroup_lag_seconds"
        "Age of a partition's oldest batch that a consumer group has not committed."
    OMITTED_GROUPS: gauge "ringmill_consumergroups_omitted"
        "Consumer groups that were left out of this scrape for lack of room."

    SHARE_MEMBERS: gauge "ringmill_sharegroup_members" "A share group's member count."
    SHARE_LAG: gauge "ringmill_sharegroup_lag"
        "Records of a partition that a share group has yet to finish."
    SHARE_LOCKED: gauge "ringmill_sharegroup_locked_records"
        "Records of a partition that members of a share group hold."
    SHARE_WAITING: gauge "ringmill_sharegroup_waiting_records"
        "Records of a partition that wait for their back-off or their delay to end."
    SHARE_ARCHIVING: gauge "ringmill_sharegroup_pending_dead_letters"
        "Records of a partition that have yet to be written to the dead-letter topic."
    SHARE_ACCEPTED: counter "ringmill_sharegroup_accepted_records_total"
        "Records of a partition that a share group has accepted."
    SHARE_REDELIVERED: counter "ringmill_sharegroup_redeliveries_total"
        "Deliveries of a partition's records to a share group, after their first."
    SHARE_DEAD_LETTERED: counter "ringmill_sharegroup_dead_letters_total"
        "Records of a partition that were written to a share group's dead-letter topic."
    SHARE_DISCARDED: counter "ringmill_sharegroup_discarded_records_total"
        "Records that were rejected or out of attempts, in a group with no dead-letter topic."
}

/// What `ringmill top` gets. None has a series for each partition there.
pub const BRIEF: &[Metric] = &[
    START_TIME,
    CPU_TIME,
    RESIDENT_MEMORY,
    CONNECTIONS,
    SHARD_CPU,
    SHARD_REQUESTS,
    SHARD_REPLICAS,
    STALLS,
    REQUESTS,
    REQUEST_DURATION,
    COMMIT_DURATION,
    RECORDS_IN,
    BYTES_IN,
    BYTES_OUT,
    TOPIC_SIZE,
    LEADERS,
    UNDER_REPLICATED,
    UNDER_MIN_ISR,
    OFFLINE_PARTITIONS,
    FOLLOWER_LAG_SECONDS,
    GROUP_MEMBERS,
    GROUP_LAG_SUM,
    GROUP_LAG_SECONDS,
];

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_each_metric() {
        let manual = include_str!("../../../docs/reference/metrics.md");
        for metric in super::ALL {
            assert!(manual.contains(&format!("`{}`", metric.name)), "{}", metric.name);
        }
    }
}
