//! A topic's settings: its own overrides, on top of the broker's keys.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use ringmill_core::batch::{Codec, CompressionLevels, TimestampType};
use ringmill_storage::{CompactionConfig, Durability, LogConfig};

use super::{
    Settings,
    error::SettingsError,
    keys::{Support, TopicKey, UNLIMITED, topic_key, topic_keys},
    kind,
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

impl Settings {
    /// What applies to a topic with these overrides. They were checked before they were stored,
    /// though not by this broker, so one that it cannot read is left out.
    pub fn topic(&self, overrides: &BTreeMap<String, String>) -> TopicSettings {
        let readable = overrides.iter().filter_map(|(name, value)| normalize(name, value).ok());
        let normalized = BTreeMap::from_iter(readable.map(|(key, value)| (key.name, value)));
        let value = |name| match normalized.get(name) {
            Some(value) => Cow::from(value),
            None => self.topic_default(topic_key(name).expect("the key is in the table")),
        };
        let throttled = |name| match &*value(name) {
            "*" => Throttled::All,
            list => {
                let own =
                    kind::items(list).filter_map(kind::replica).filter(|it| it.1 == self.node_id.0);
                Throttled::Only(own.map(|(partition, _)| partition).collect())
            }
        };
        let has_policy = |word| kind::items(&value("cleanup.policy")).any(|it| it == word);
        let retention =
            |name| Some(number::<i64>(&value(name))).filter(|&it| it >= 0 && has_policy("delete"));
        let log = LogConfig {
            segment_bytes: number(&value("segment.bytes")),
            segment_ms: number(&value("segment.ms")),
            segment_jitter_ms: number(&value("segment.jitter.ms")),
            segment_index_bytes: number(&value("segment.index.bytes")),
            index_interval_bytes: number(&value("index.interval.bytes")),
            retention_ms: retention("retention.ms"),
            retention_bytes: retention("retention.bytes").map(|bytes| bytes as u64),
            compaction: has_policy("compact").then(|| CompactionConfig {
                delete_retention_ms: number(&value("delete.retention.ms")),
                min_dirty_ratio: number(&value("min.cleanable.dirty.ratio")),
                min_lag_ms: number(&value("min.compaction.lag.ms")),
                max_lag_ms: number(&value("max.compaction.lag.ms")),
            }),
            compression_levels: CompressionLevels {
                gzip: number(&value("compression.gzip.level")),
                zstd: number(&value("compression.zstd.level")),
            },
        };
        TopicSettings {
            log,
            only_compacts: has_policy("compact") && !has_policy("delete"),
            codec: match &*value("compression.type") {
                "uncompressed" => Some(Codec::None),
                name => Codec::ALL.into_iter().find(|codec| codec.name() == name),
            },
            max_message_bytes: number(&value("max.message.bytes")),
            timestamp_type: match &*value("message.timestamp.type") {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            timestamp_before_max_ms: number(&value("message.timestamp.before.max.ms")),
            timestamp_after_max_ms: number(&value("message.timestamp.after.max.ms")),
            min_insync_replicas: number(&value("min.insync.replicas")),
            throttled_as_leader: throttled("leader.replication.throttled.replicas"),
            throttled_as_follower: throttled("follower.replication.throttled.replicas"),
        }
    }

    /// Checks one override of a topic, and gives its value as it is to be stored.
    pub fn admit_override(&self, name: &str, value: &str) -> Result<String, SettingsError> {
        let (key, value) = normalize(name, value)?;
        if !self.honours(key, &value) {
            let problem = "this broker has ringmill.durability=write, which keeps no flush \
                           schedule; leave this setting out";
            return Err(SettingsError::of_value(name, &value, problem));
        }
        Ok(value)
    }

    /// Checks what depends on several of a topic's settings.
    pub fn check_together(
        &self,
        overrides: &BTreeMap<String, String>,
    ) -> Result<(), SettingsError> {
        match self.topic(overrides).log.compaction {
            Some(it) if it.min_lag_ms > it.max_lag_ms => {
                let problem = format!("it must be at most max.compaction.lag.ms={}", it.max_lag_ms);
                Err(SettingsError::of_value(
                    "min.compaction.lag.ms",
                    &it.min_lag_ms.to_string(),
                    problem,
                ))
            }
            _ => Ok(()),
        }
    }

    /// The value that a topic without an override has for a key, if there is such a key.
    pub fn default_for_topics(&self, name: &str) -> Option<String> {
        topic_key(name).map(|key| self.topic_default(key).into_owned())
    }

    /// Whether a valid override holds on this broker.
    pub(super) fn honours(&self, key: &TopicKey, value: &str) -> bool {
        self.durability == Durability::Sync
            || !matches!(key.support, Support::FlushBound { .. })
            || value == UNLIMITED
    }

    /// What applies to a topic that does not override `key`.
    pub(super) fn topic_default(&self, key: &TopicKey) -> Cow<'_, str> {
        match key.support {
            Support::Follows(broker_keys) => {
                let mut with_value = broker_keys
                    .iter()
                    .filter_map(|&(name, factor)| Some((self.values.get(name)?, factor)));
                match with_value.next().expect("the last broker key has a default") {
                    (value, 1) => value.into(),
                    (value, factor) => (number::<i64>(value) * factor).max(-1).to_string().into(),
                }
            }
            Support::Alone => "".into(),
            Support::Only { value, .. } | Support::Harmless { default: value } => value.into(),
            Support::FlushBound { when_syncing } if self.durability == Durability::Sync => {
                when_syncing.into()
            }
            Support::FlushBound { .. } => UNLIMITED.into(),
        }
    }
}

fn normalize(name: &str, value: &str) -> Result<(&'static TopicKey, String), SettingsError> {
    let key = topic_key(name)
        .ok_or_else(|| SettingsError::unknown_key(name, topic_keys().map(|key| key.name)))?;
    let refuse = |problem| SettingsError::of_value(name, value, problem);
    let normalized = key.kind.normalize(value).map_err(refuse)?;
    match key.support {
        Support::Only { value, .. } if value.eq_ignore_ascii_case(&normalized) => {
            Ok((key, value.to_owned()))
        }
        Support::Only { value, missing } => Err(refuse(format!(
            "Ringmill has no {missing}; leave this setting out, or write {name}={value}"
        ))),
        _ => Ok((key, normalized)),
    }
}

fn number<T: FromStr>(normalized: &str) -> T {
    normalized.parse().ok().expect("the key's range fits the type")
}
