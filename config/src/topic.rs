//! A topic's settings: its own overrides, on top of the broker's keys.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use ringmill_core::batch::{Codec, CompressionLevels, TimestampType};
use ringmill_storage::{CompactionConfig, Durability, LogConfig, RetentionLimits, Tiering};

use crate::{
    error::SettingsError,
    table::{
        Support, TopicKey, TopicSetting, UNLIMITED, broker, kind, tiering,
        topic::*,
        topic_key, topic_keys,
        types::{CleanupPolicy, Type},
    },
    values::Values,
};

pub const FOLLOWS_TOTAL: i64 = -2;
const LOCAL_AND_TOTAL: [(TopicSetting<i64>, TopicSetting<i64>); 2] =
    [(LOCAL_RETENTION_MS, RETENTION_MS), (LOCAL_RETENTION_BYTES, RETENTION_BYTES)];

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

    fn tiering(&self) -> Tiering {
        // Without `delete` there is no total retention, but these still limit the local disk.
        let local = |(own, total): (TopicSetting<i64>, TopicSetting<i64>)| match self.get(own) {
            FOLLOWS_TOTAL => Some(self.get(total)).filter(|&it| it >= 0),
            limit => Some(limit).filter(|&it| it >= 0),
        };
        match self.get(REMOTE_STORAGE_ENABLE) {
            true if self.get(REMOTE_LOG_COPY_DISABLE) => Tiering::ReadOnly,
            true => {
                let [ms, bytes] = LOCAL_AND_TOTAL.map(local);
                Tiering::On(RetentionLimits { ms, bytes: bytes.map(|it| it as u64) })
            }
            false if self.get(REMOTE_LOG_DELETE_ON_DISABLE) => Tiering::Deleting,
            false => Tiering::Off,
        }
    }

    fn error<T>(&self, setting: TopicSetting<T>, problem: impl Display) -> SettingsError {
        SettingsError::of_value(setting.key.name, &self.0[setting.key.name], problem)
    }

    fn check_local_retention(&self) -> Result<(), SettingsError> {
        for (own, total) in LOCAL_AND_TOTAL {
            let (local, limit, name) = (self.get(own), self.get(total), total.key.name);
            if local == FOLLOWS_TOTAL {
                continue;
            }
            if limit >= 0 && !(0..=limit).contains(&local) {
                return Err(self.error(own, format!("it must be from 0 to {name}={limit}, or -2")));
            }
            if local != limit && self.get(REMOTE_LOG_COPY_DISABLE) {
                let problem = format!(
                    "with remote.log.copy.disable=true no more records leave the local disk; \
                     make it equal to {name}, or -2"
                );
                return Err(self.error(own, problem));
            }
        }
        Ok(())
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
            tiering: topic.tiering(),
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
}

/// Checks what depends on several of the settings, or on those that they replace.
pub fn check(
    values: &Values,
    before: Option<&BTreeMap<String, String>>,
    after: &BTreeMap<String, String>,
) -> Result<(), SettingsError> {
    let (before, topic) =
        (before.map(|it| TopicValues::new(values, it)), TopicValues::new(values, after));
    let (compacts, max_lag) = (topic.get(CLEANUP_POLICY).compact, topic.get(MAX_COMPACTION_LAG_MS));
    if compacts && topic.get(MIN_COMPACTION_LAG_MS) > max_lag {
        let problem = format!("it must be at most {}={max_lag}", MAX_COMPACTION_LAG_MS.key.name);
        return Err(topic.error(MIN_COMPACTION_LAG_MS, problem));
    }
    match (before.filter(|it| it.get(REMOTE_STORAGE_ENABLE)), topic.tiering()) {
        (Some(_), Tiering::Off) => Err(topic.error(
            REMOTE_STORAGE_ENABLE,
            "set remote.log.delete.on.disable=true too, which deletes the topic's records from \
             the bucket; or keep them, and stop uploads with remote.log.copy.disable=true",
        )),
        (_, Tiering::Off | Tiering::Deleting) => Ok(()),
        (Some(before), _) if compacts && !before.get(CLEANUP_POLICY).compact => Err(topic.error(
            CLEANUP_POLICY,
            "a compacted topic is whole on the local disk, and this one may have records only in \
             the bucket; turn remote.storage.enable off first",
        )),
        _ => topic.check_local_retention(),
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
    let system = tiering::REMOTE_LOG_STORAGE_SYSTEM_ENABLE;
    if name == REMOTE_STORAGE_ENABLE.key.name && value == "true" && !values.get(system) {
        let problem = format!("tiered storage is off; start the brokers with {system}=true");
        return Err(SettingsError::of_value(name, &value, problem));
    }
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
