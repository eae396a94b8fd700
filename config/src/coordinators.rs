//! The settings of the coordinators, and of the topics that they keep their state in.

use std::{sync::Arc, time::Duration};

use ringmill_controller::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ringmill_coordinator::{
    group::{Assignor, GroupSettings, MemberSettings},
    transaction::TransactionSettings,
};
use ringmill_core::batch::Codec;

use crate::{
    error::SettingsError,
    table::{Setting, TopicSetting, broker::*, group_types::*, topic, types::MigrationPolicy},
    values::Values,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoordinatorSettings {
    pub groups: Arc<GroupSettings>,
    pub offsets_topic: InternalTopic,
    pub transactions: TransactionSettings,
    pub transactions_topic: InternalTopic,
    pub max_share_sessions: usize,
    pub dead_letter_prefix: String,
    pub creates_dead_letter_topics: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InternalTopic {
    pub name: &'static str,
    pub partitions: i32,
    pub replication_factor: usize,
    /// The overrides that it is created with.
    pub configs: Vec<(String, String)>,
    pub codec: Codec,
    /// How long a reply waits for the other replicas.
    pub commit_timeout: Duration,
}

impl CoordinatorSettings {
    pub(crate) fn read(values: &Values) -> Result<CoordinatorSettings, SettingsError> {
        let offsets_topic = InternalTopic {
            name: OFFSETS_TOPIC,
            partitions: values.get(OFFSETS_TOPIC_NUM_PARTITIONS),
            replication_factor: values.get(OFFSETS_TOPIC_REPLICATION_FACTOR),
            configs: compacted(values.get(OFFSETS_TOPIC_SEGMENT_BYTES)),
            codec: Codec::ALL[values.get(OFFSETS_TOPIC_COMPRESSION_CODEC)],
            commit_timeout: values.get(OFFSETS_COMMIT_TIMEOUT_MS),
        };
        let mut configs = compacted(values.get(TRANSACTION_STATE_LOG_SEGMENT_BYTES));
        configs.extend([
            config(topic::MIN_INSYNC_REPLICAS, values.get(TRANSACTION_STATE_LOG_MIN_ISR)),
            config(topic::UNCLEAN_LEADER_ELECTION_ENABLE, false),
        ]);
        let transactions_topic = InternalTopic {
            name: TRANSACTIONS_TOPIC,
            partitions: values.get(TRANSACTION_STATE_LOG_NUM_PARTITIONS),
            replication_factor: values.get(TRANSACTION_STATE_LOG_REPLICATION_FACTOR),
            configs,
            codec: Codec::None,
            commit_timeout: Duration::from_secs(5),
        };
        let transactions = TransactionSettings {
            max_timeout_ms: values.get(TRANSACTION_MAX_TIMEOUT_MS),
            id_expiration_ms: values.get(TRANSACTIONAL_ID_EXPIRATION_MS),
        };
        Ok(CoordinatorSettings {
            groups: Arc::new(groups(values)?),
            offsets_topic,
            transactions,
            transactions_topic,
            max_share_sessions: values.get(GROUP_SHARE_MAX_SHARE_SESSIONS),
            dead_letter_prefix: values.get(ERRORS_DEADLETTERQUEUE_TOPIC_NAME_PREFIX).to_owned(),
            creates_dead_letter_topics: values
                .get(ERRORS_DEADLETTERQUEUE_AUTO_CREATE_TOPICS_ENABLE),
        })
    }

    pub fn topics(&self) -> impl Iterator<Item = &InternalTopic> {
        [&self.offsets_topic, &self.transactions_topic].into_iter()
    }
}

fn compacted(segment_bytes: u32) -> Vec<(String, String)> {
    vec![
        config(topic::CLEANUP_POLICY, "compact"),
        config(topic::COMPRESSION_TYPE, "producer"),
        config(topic::SEGMENT_BYTES, segment_bytes),
    ]
}

fn config<T>(setting: TopicSetting<T>, value: impl ToString) -> (String, String) {
    (setting.key.name.to_owned(), value.to_string())
}

fn groups(values: &Values) -> Result<GroupSettings, SettingsError> {
    values.check_at_most(GROUP_MIN_SESSION_TIMEOUT_MS, GROUP_MAX_SESSION_TIMEOUT_MS)?;
    values.check_at_most(GROUP_STREAMS_NUM_STANDBY_REPLICAS, GROUP_STREAMS_MAX_STANDBY_REPLICAS)?;
    let protocols = values.get(GROUP_COORDINATOR_REBALANCE_PROTOCOLS);
    if !protocols.contains(&"classic") {
        return Err(values.error(&GROUP_COORDINATOR_REBALANCE_PROTOCOLS, "it must include classic"));
    }
    let MigrationPolicy { may_upgrade, may_downgrade } =
        values.get(GROUP_CONSUMER_MIGRATION_POLICY);
    Ok(GroupSettings {
        session_timeouts_ms: values.get(GROUP_MIN_SESSION_TIMEOUT_MS)
            ..=values.get(GROUP_MAX_SESSION_TIMEOUT_MS),
        initial_rebalance_delay_ms: values.get(GROUP_INITIAL_REBALANCE_DELAY_MS),
        max_size: values.get(GROUP_MAX_SIZE),
        has_consumer_protocol: protocols.contains(&"consumer"),
        has_streams_protocol: protocols.contains(&"streams"),
        consumer: members(
            values,
            [
                GROUP_CONSUMER_SESSION_TIMEOUT_MS,
                GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS,
                GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS,
            ],
            GROUP_CONSUMER_MAX_SIZE,
        )?,
        share: members(
            values,
            [
                GROUP_SHARE_SESSION_TIMEOUT_MS,
                GROUP_SHARE_HEARTBEAT_INTERVAL_MS,
                GROUP_SHARE_ASSIGNMENT_INTERVAL_MS,
            ],
            GROUP_SHARE_MAX_SIZE,
        )?,
        streams: members(
            values,
            [
                GROUP_STREAMS_SESSION_TIMEOUT_MS,
                GROUP_STREAMS_HEARTBEAT_INTERVAL_MS,
                GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS,
            ],
            GROUP_STREAMS_MAX_SIZE,
        )?,
        streams_standby_replicas: values.get(GROUP_STREAMS_NUM_STANDBY_REPLICAS),
        streams_initial_delay_ms: values.get(GROUP_STREAMS_INITIAL_REBALANCE_DELAY_MS),
        assignors: assignors(values)?,
        may_upgrade,
        may_downgrade,
        offset_metadata_max_bytes: values.get(OFFSET_METADATA_MAX_BYTES),
        offsets_retention_ms: values.get(OFFSETS_RETENTION_MINUTES) * 60_000,
        offsets_check_interval: values.get(OFFSETS_RETENTION_CHECK_INTERVAL_MS),
    })
}

fn members(
    values: &Values,
    [timeout, interval, assignment_interval]: [Setting<i32>; 3],
    max_size: Setting<usize>,
) -> Result<MemberSettings, SettingsError> {
    if values.get(interval) >= values.get(timeout) {
        let problem = format!("it must be less than {timeout}={}", values.get(timeout));
        return Err(values.error(&interval, problem));
    }
    Ok(MemberSettings {
        session_timeout_ms: values.get(timeout),
        heartbeat_interval_ms: values.get(interval),
        assignment_interval_ms: values.get(assignment_interval).into(),
        max_size: values.get(max_size),
    })
}

/// Kafka also takes the names of their classes.
fn assignors(values: &Values) -> Result<Vec<Assignor>, SettingsError> {
    let key = GROUP_CONSUMER_ASSIGNORS;
    let find = |item: &str| {
        let class = item.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
        let name = class.and_then(|it| it.strip_suffix("Assignor")).unwrap_or(item);
        let found = Assignor::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            values.error(&key, "Ringmill loads no classes; write uniform, range or both")
        })
    };
    values.get(key).into_iter().map(find).collect()
}
