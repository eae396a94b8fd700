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
    BUILD_INFO: gauge "ringmill_build_info" "Always 1. The labels describe the node."
    READY: gauge "ringmill_ready" "1 while /readyz answers 200."
    START_TIME: gauge "process_start_time_seconds" "When the process started, since 1970."
    CPU_TIME: counter "process_cpu_seconds_total" "CPU time of all threads."
    RESIDENT_MEMORY: gauge "process_resident_memory_bytes" "Resident memory."
    CONNECTIONS: gauge "ringmill_connections" "Open connections of clients and followers."
    MAX_CONNECTIONS: gauge "ringmill_connections_limit" "How many the node has room for."
    CLOCK_SUSPECT: gauge "ringmill_clock_suspect"
        "1 while the node doubts its wall clock, and deletes nothing by it."
    DISK_SIZE: gauge "ringmill_disk_size_bytes" "Size of a data directory's file system."
    DISK_FREE: gauge "ringmill_disk_free_bytes" "What is free of it."
    DISK_OFFLINE: gauge "ringmill_disk_offline" "1 for a data directory that has failed."
    DISK_STALLED: gauge "ringmill_disk_stalled" "1 for a data directory in which a write is overdue."
    DISK_FULL: gauge "ringmill_disk_full" "1 while writes are refused for lack of space."

    REQUESTS: counter "ringmill_requests_total" "Requests that were served."
    REQUEST_BYTES: counter "ringmill_request_bytes_total" "Size of those requests."
    RESPONSE_BYTES: counter "ringmill_response_bytes_total" "Size of their responses."
    REQUEST_DURATION: histogram "ringmill_request_duration_seconds"
        "From a request's arrival until its response is ready."
    PRODUCE_ERRORS: counter "ringmill_produce_errors_total" "Batches that got an error."
    RECORDS_IN: counter "ringmill_topic_produced_records_total" "Records taken from producers."
    BYTES_IN: counter "ringmill_topic_produced_bytes_total" "Size of their batches."
    BYTES_OUT: counter "ringmill_topic_fetched_bytes_total" "Size of the batches sent to consumers."
    TOPIC_SIZE: gauge "ringmill_topic_size_bytes" "Size of this broker's replicas of a topic."

    COMMIT_ROUNDS: counter "ringmill_commit_rounds_total" "Writes to a shard's journal."
    COMMIT_DURATION: histogram "ringmill_commit_duration_seconds"
        "Writes that acknowledgements wait for, with their fsyncs."
    SET_ASIDE: counter "ringmill_set_aside_bytes_total" "Records that followers have dropped for a leader that may have lost them."
    CACHE_HITS: counter "ringmill_cache_hits_total" "Reads of records from memory."
    CACHE_MISSES: counter "ringmill_cache_misses_total" "Reads of records from the disk."
    CACHE_USED: gauge "ringmill_cache_used_bytes" "Size of a shard's tail cache."
    SCRUBBED_BYTES: counter "ringmill_scrubbed_bytes_total" "Bytes that the scrubber has read."
    SCRUB_AGE: gauge "ringmill_scrub_age_seconds" "Time since the last complete pass of it began."
    DAMAGED_REPLICAS: gauge "ringmill_damaged_replicas" "Replicas that wait for a repair."
    REPAIRS: counter "ringmill_repairs_total" "Ranges and indexes that were repaired in place."
    STALLS: histogram "ringmill_shard_stall_seconds"
        "How late a shard ran a timer. Measured ten times a second while the node is scraped."

    REPLICAS: gauge "ringmill_replicas" "Replicas that are assigned to this broker."
    OFFLINE_REPLICAS: gauge "ringmill_offline_replicas" "Those of them that it cannot use."
    LEADERS: gauge "ringmill_leader_partitions" "Partitions that this broker leads."
    UNDER_REPLICATED: gauge "ringmill_under_replicated_partitions"
        "Those of them with a replica outside the ISR."
    UNDER_MIN_ISR: gauge "ringmill_under_min_isr_partitions"
        "Those of them that refuse writes with acks=all."
    ISR_SHRINKS: counter "ringmill_isr_shrinks_total" "Replicas that left an ISR that it leads."
    ISR_EXPANDS: counter "ringmill_isr_expands_total" "Replicas that joined one."

    ACTIVE_CONTROLLER: gauge "ringmill_controller_active" "1 on the active controller."
    METADATA_INDEX: gauge "ringmill_metadata_index" "The last entry of the metadata log known here."
    VOTERS: gauge "ringmill_controller_voters" "Controllers that have a vote."
    FENCED_BROKERS: gauge "ringmill_fenced_brokers" "Registered brokers that are not active."
    OFFLINE_PARTITIONS: gauge "ringmill_offline_partitions" "Partitions without a leader."

    BROKERS: gauge "kafka_brokers" "Active brokers."
    BROKER_INFO: gauge "kafka_broker_info" "1 for each of them."
    PARTITIONS: gauge "kafka_topic_partitions" "A topic's partition count."
    PARTITION_LEADER: gauge "kafka_topic_partition_leader" "The leader's id, or -1."
    PARTITION_REPLICAS: gauge "kafka_topic_partition_replicas" "Size of the assignment."
    PARTITION_ISR: gauge "kafka_topic_partition_in_sync_replica" "Size of the ISR."
    PARTITION_PREFERRED: gauge "kafka_topic_partition_leader_is_preferred"
        "1 if the first replica leads."
    PARTITION_UNDER_REPLICATED: gauge "kafka_topic_partition_under_replicated_partition"
        "1 if a replica is outside the ISR."
    PARTITION_END: gauge "kafka_topic_partition_current_offset" "The high watermark."
    PARTITION_START: gauge "kafka_topic_partition_oldest_offset" "The log's start."

    GROUP_MEMBERS: gauge "kafka_consumergroup_members" "A group's member count."
    GROUP_OFFSET: gauge "kafka_consumergroup_current_offset" "The committed offset."
    GROUP_OFFSET_SUM: gauge "kafka_consumergroup_current_offset_sum" "Their sum over a topic."
    GROUP_LAG: gauge "kafka_consumergroup_lag" "Offsets between it and the high watermark."
    GROUP_LAG_SUM: gauge "kafka_consumergroup_lag_sum" "Their sum over a topic."
    GROUP_LAG_SECONDS: gauge "ringmill_consumergroup_lag_seconds"
        "Age of the oldest batch that the group has not committed."
    OMITTED_GROUPS: gauge "ringmill_consumergroups_omitted"
        "Groups that this scrape had no room for."
}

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
