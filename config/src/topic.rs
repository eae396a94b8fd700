//! A topic's settings: its own overrides, on top of the broker's keys.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use ringmill_core::batch::{Codec, CompressionLevels, TimestampType};
use ringmill_storage::{CompactionConfig, Durability, LogConfig};

use crate::{
    error::SettingsError,
    table::{
        Support, TopicKey, TopicSetting, UNLIMITED, broker, kind,
        topic::*,
        topic_key, topic_keys,
        types::{CleanupPolicy, Type},
    },
    values::Values,
};

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub log: LogConfig,
    /// Whether `cleanup.policy` is only `compact`.
    pub only_compacts: bool,
    /// `None` keeps the producer's.
    pub codec: Option<Codec>,
    pub max_message_bytes: usize,
    pub timestamp_type: TimestampType,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub min_insync_replicas: usize,
    pub throttled_as_leader: Throttled,
    pub throttled_as_follower: Throttled,
    pub takes_dead_letters: bool,
}

/// Which of a topic's partitions this broker copies under a throttle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Throttled {
    All,
    Only(BTreeSet<i32>),
}

impl Throttled {
    pub fn includes(&self, partition: i32) -> bool {
        match self {
            Throttled::All => true,
            Throttled::Only(partitions) => partitions.contains(&partition),
        }
    }
}

/// The value in effect of each key, for one topic.
struct TopicValues<'a>(BTreeMap<&'static str, Cow<'a, str>>);

impl<'a> TopicValues<'a> {
    /// Overrides were checked before they were stored, though not by this broker, so one that it
    /// cannot read is left out.
    fn new(values: &'a Values, overrides: &BTreeMap<String, String>) -> TopicValues<'a> {
        let value = |key: &TopicKey| {
            let own = overrides.get(key.name).and_then(|value| normalize(key, value).ok());
            (key.name, own.map_or_else(|| default(values, key), Cow::from))
        };
        TopicValues(topic_keys().map(value).collect())
    }

    fn get<T: Type>(&self, setting: TopicSetting<T>) -> T::Value<'_> {
        T::read(Some(&self.0[setting.key.name]))
    }
}

impl TopicSettings {
    pub(crate) fn read(values: &Values, overrides: &BTreeMap<String, String>) -> TopicSettings {
        let (topic, node_id) = (TopicValues::new(values, overrides), values.get(broker::NODE_ID));
        let throttled = |replicas: Vec<&str>| match replicas[..] {
            ["*"] => Throttled::All,
            _ => {
                let own =
                    replicas.into_iter().filter_map(kind::replica).filter(|it| it.1 == node_id);
                Throttled::Only(own.map(|(partition, _)| partition).collect())
            }
        };
        let CleanupPolicy { compact, delete } = topic.get(CLEANUP_POLICY);
        let retention = |limit: i64| (delete && limit >= 0).then_some(limit);
        let log = LogConfig {
            segment_bytes: topic.get(SEGMENT_BYTES),
            segment_ms: topic.get(SEGMENT_MS),
            segment_jitter_ms: topic.get(SEGMENT_JITTER_MS),
            segment_index_bytes: topic.get(SEGMENT_INDEX_BYTES),
            index_interval_bytes: topic.get(INDEX_INTERVAL_BYTES),
            retention_ms: retention(topic.get(RETENTION_MS)),
            retention_bytes: retention(topic.get(RETENTION_BYTES)).map(|bytes| bytes as u64),
            compaction: compact.then(|| CompactionConfig {
                delete_retention_ms: topic.get(DELETE_RETENTION_MS),
                min_dirty_ratio: topic.get(MIN_CLEANABLE_DIRTY_RATIO),
                min_lag_ms: topic.get(MIN_COMPACTION_LAG_MS),
                max_lag_ms: topic.get(MAX_COMPACTION_LAG_MS),
            }),
            compression_levels: CompressionLevels {
                gzip: topic.get(COMPRESSION_GZIP_LEVEL),
                zstd: topic.get(COMPRESSION_ZSTD_LEVEL),
            },
            first_own_epoch: Default::default(),
        };
        TopicSettings {
            log,
            only_compacts: compact && !delete,
            codec: topic.get(COMPRESSION_TYPE).0,
            max_message_bytes: topic.get(MAX_MESSAGE_BYTES),
            timestamp_type: topic.get(MESSAGE_TIMESTAMP_TYPE),
            timestamp_before_max_ms: topic.get(MESSAGE_TIMESTAMP_BEFORE_MAX_MS),
            timestamp_after_max_ms: topic.get(MESSAGE_TIMESTAMP_AFTER_MAX_MS),
            min_insync_replicas: topic.get(MIN_INSYNC_REPLICAS),
            throttled_as_leader: throttled(topic.get(LEADER_REPLICATION_THROTTLED_REPLICAS)),
            throttled_as_follower: throttled(topic.get(FOLLOWER_REPLICATION_THROTTLED_REPLICAS)),
            takes_dead_letters: topic.get(ERRORS_DEADLETTERQUEUE_GROUP_ENABLE),
        }
    }

    /// Checks what depends on several of the settings.
    pub fn check(&self) -> Result<(), SettingsError> {
        match self.log.compaction {
            Some(it) if it.min_lag_ms > it.max_lag_ms => {
                let (min, max) = (MIN_COMPACTION_LAG_MS.key.name, MAX_COMPACTION_LAG_MS.key.name);
                let problem = format!("it must be at most {max}={}", it.max_lag_ms);
                Err(SettingsError::of_value(min, &it.min_lag_ms.to_string(), problem))
            }
            _ => Ok(()),
        }
    }
}

/// Checks one override, and gives its value as it is to be stored.
pub fn validate_override(
    values: &Values,
    name: &str,
    value: &str,
) -> Result<String, SettingsError> {
    let key = topic_key(name)
        .ok_or_else(|| SettingsError::unknown_key(name, topic_keys().map(|key| key.name)))?;
    let value = normalize(key, value)?;
    if !takes_effect(values, key, &value) {
        let problem = "this broker has ringmill.durability=write, which keeps no flush \
                       schedule; leave this setting out";
        return Err(SettingsError::of_value(name, &value, problem));
    }
    Ok(value)
}

/// Whether a valid override holds on this broker.
pub fn takes_effect(values: &Values, key: &TopicKey, value: &str) -> bool {
    has_fsync(values) || !matches!(key.support, Support::FlushBound { .. }) || value == UNLIMITED
}

/// What applies to a topic that does not override `key`.
pub fn default<'a>(values: &'a Values, key: &TopicKey) -> Cow<'a, str> {
    match key.support {
        Support::Follows(broker_keys) => {
            let mut with_value =
                broker_keys.iter().filter_map(|(key, factor)| Some((values.text(key)?, *factor)));
            match with_value.next().expect("the last broker key has a default") {
                (value, 1) => value.into(),
                (value, factor) => (i64::read(Some(value)) * factor).max(-1).to_string().into(),
            }
        }
        Support::TopicOnly { default } => default.into(),
        Support::Fixed { value, .. } | Support::Ignored { default: value } => value.into(),
        Support::FlushBound { with_fsync } if has_fsync(values) => with_fsync.into(),
        Support::FlushBound { .. } => UNLIMITED.into(),
    }
}

fn has_fsync(values: &Values) -> bool {
    values.get(broker::RINGMILL_DURABILITY) == Durability::Sync
}

fn normalize(key: &TopicKey, value: &str) -> Result<String, SettingsError> {
    let refuse = |problem| SettingsError::of_value(key.name, value, problem);
    let normalized = key.kind.normalize(value).map_err(refuse)?;
    match key.support {
        Support::Fixed { value, missing } if value != normalized => Err(refuse(format!(
            "Ringmill has no {missing}; leave this setting out, or write {}={value}",
            key.name
        ))),
        _ => Ok(normalized),
    }
}
