//! Settings that change while the broker runs: which may, and what they then amount to.

use std::path::Path;
use std::time::Duration;

use ringmill_controller::{
    ConfigChange, ConfigEdit, ConfigResource, OFFSETS_TOPIC,
    metadata::{Configs, Image, Topic},
};
use ringmill_coordinator::share::DeliveryPolicy;
use ringmill_core::BrokerId;
use ringmill_storage::{RetentionLimits, Tiering};

use super::Settings;
use crate::{
    error::SettingsError,
    group,
    rules::RULES,
    storage::{CleanerSettings, is_same_dir},
    table::{
        UpdateMode, broker::*, broker_key, classify, key_behind, kind::Kind, tiering::*, topic_key,
    },
    topic::{self, TopicSettings},
    unknown,
    values::{Source, Values},
};

/// Almost any name may be stored, so there is no other bound on these.
const MAX_BROKER_CONFIGS: usize = 1000;
const MAX_KEY_BYTES: usize = 255;
const NEEDS_RESTART: &str =
    "it cannot be changed at run time; set it in the file, and restart the broker";

impl Settings {
    /// These settings under what was set for this broker, and under that what was set for all.
    ///
    /// A value that the file could not have is left out. An earlier release may have stored it, or
    /// a broker with another file.
    pub fn with_dynamic(&self, own: &Configs, defaults: &Configs) -> Settings {
        let mut settings = self.clone();
        (settings.values.dynamic, settings.values.broken) = Default::default();
        for (source, configs) in [(Source::DynamicBroker, own), (Source::DynamicDefault, defaults)]
        {
            for (name, value) in configs {
                let key = broker_key(name).filter(|key| key.is_dynamic());
                let read =
                    key.and_then(|key| Some((key.name, source, key.kind.normalize(value).ok()?)));
                settings.values.dynamic.extend(read);
            }
        }
        let values = &mut settings.values;
        for rule in RULES {
            while let Err(error) = (rule.check)(values) {
                values.broken.push((rule.dropped_key, error));
                match values.dynamic.iter().position(|(key, ..)| *key == rule.dropped_key) {
                    Some(strongest) => drop(values.dynamic.remove(strongest)),
                    None => break,
                }
            }
        }
        settings
    }

    pub fn log_broken_rules(&self) {
        for (key, error) in &self.values.broken {
            tracing::warn!(
                "{error}. No run-time value of {key} is used that breaks this rule; \
                 `ringmill config set` or `unset` changes what is stored"
            );
        }
    }

    /// Holds a change of one broker's settings, or with `None` of all, to the rules of the file.
    /// What is stored and broken already stands in the way of no other change.
    pub fn check_change(
        &self,
        image: &Image,
        broker: Option<BrokerId>,
        change: &ConfigChange,
    ) -> Result<(), SettingsError> {
        let (before, defaults) = (image.broker_configs(broker), image.broker_configs(None));
        let after = change.applied_to(before);
        if after.len() > MAX_BROKER_CONFIGS.max(before.len()) {
            return Err(SettingsError(format!("over {MAX_BROKER_CONFIGS} settings at run time")));
        }
        let check = |before: [&Configs; 2], after: [&Configs; 2]| {
            let [known, broken] =
                [before, after].map(|[own, all]| self.with_dynamic(own, all).values.broken);
            let new = broken.into_iter().find(|it| !known.contains(it));
            new.map_or(Ok(()), |(_, error)| Err(error))
        };
        // As if what it sets had no value yet, so that a bad one is refused even if it is stored.
        let mut before = before.clone();
        for (key, _) in change.edits.iter().filter(|(_, edit)| *edit != ConfigEdit::Delete) {
            before.remove(key);
        }
        if broker.is_some() {
            return check([&before, defaults], [&after, defaults]);
        }
        let of_brokers = image.brokers().map(|it| image.broker_configs(Some(it.id)));
        let none = Configs::new();
        let mut all = [&none].into_iter().chain(of_brokers.filter(|it| !it.is_empty()));
        all.try_for_each(|own| check([own, &before], [own, &after]))
    }

    /// Bytes a second, as leader and as follower.
    pub fn throttle_rates(&self) -> [Option<u64>; 2] {
        let automatic = (self.cluster.auto_rebalance_delay)
            .map(|_| self.values.get(RINGMILL_AUTO_REBALANCE_BYTES_PER_SECOND));
        [LEADER_REPLICATION_THROTTLED_RATE, FOLLOWER_REPLICATION_THROTTLED_RATE]
            .map(|key| self.values.get(key).or(automatic))
    }

    /// Bytes a second, between this broker's log directories.
    pub fn dir_move_rate(&self) -> Option<u64> {
        self.values.get(REPLICA_ALTER_LOG_DIRS_IO_MAX_BYTES_PER_SECOND)
    }

    /// Bytes a second, to the bucket and from it.
    pub fn remote_rates(&self) -> [Option<u64>; 2] {
        [
            REMOTE_LOG_MANAGER_COPY_MAX_BYTES_PER_SECOND,
            REMOTE_LOG_MANAGER_FETCH_MAX_BYTES_PER_SECOND,
        ]
        .map(|key| Some(self.values.get(key)).filter(|&it| it < i64::MAX as u64))
    }

    pub fn remote_fetch_max_wait(&self) -> Duration {
        self.values.get(REMOTE_FETCH_MAX_WAIT_MS)
    }

    pub fn is_cordoned(&self, dir: &Path) -> bool {
        self.values.get(CORDONED_LOG_DIRS).iter().any(|&name| name == "*" || is_same_dir(name, dir))
    }

    pub fn max_connections(&self) -> usize {
        self.values.get(MAX_CONNECTIONS)
    }

    /// New connections a second, if there is a limit.
    pub fn max_connection_rate(&self) -> Option<u32> {
        Some(self.values.get(MAX_CONNECTION_CREATION_RATE)).filter(|&it| it < i32::MAX as u32)
    }

    pub fn max_connections_per_address(&self) -> usize {
        self.values.get(MAX_CONNECTIONS_PER_IP)
    }

    pub fn cleaner(&self) -> CleanerSettings {
        CleanerSettings::read(&self.values)
    }

    /// What applies to a topic with these overrides.
    pub fn topic(&self, overrides: &Configs) -> TopicSettings {
        TopicSettings::read(&self.values, overrides)
    }

    /// As [`Settings::topic`]. A restore needs the committed offsets, so they are always tiered.
    pub fn of_topic(&self, topic: &Topic) -> TopicSettings {
        let mut settings = self.topic(&topic.configs);
        if self.tiering.is_some() && topic.name == OFFSETS_TOPIC {
            settings.log.tiering = Tiering::On(RetentionLimits::default());
        }
        settings
    }

    /// Checks a topic's overrides together. `before` are those that they replace.
    pub fn check_topic(
        &self,
        before: Option<&Configs>,
        after: &Configs,
    ) -> Result<(), SettingsError> {
        topic::check(&self.values, before, after)
    }

    /// Checks one override of a topic, and gives its value as it is to be stored.
    pub fn validate_override(&self, name: &str, value: &str) -> Result<String, SettingsError> {
        topic::validate_override(&self.values, name, value)
    }

    /// Checks a group's own settings together.
    pub fn check_group(&self, configs: &Configs) -> Result<(), SettingsError> {
        group::check(&self.values, configs)
    }

    /// What applies to a share group with these settings of its own.
    pub fn delivery_policy(&self, configs: &Configs) -> DeliveryPolicy {
        group::delivery_policy(&self.values, configs)
    }

    /// One field of that, which every reply to a member names.
    pub fn lock_duration(&self, configs: &Configs) -> Duration {
        group::lock_duration(&self.values, configs)
    }

    /// Checks one edit, and gives it as it is to be sent to the controller.
    pub fn validate_edit(
        &self,
        resource: &ConfigResource,
        name: &str,
        edit: ConfigEdit,
    ) -> Result<ConfigEdit, SettingsError> {
        let validate = |value: &str| match resource {
            ConfigResource::Topic(_) => self.validate_override(name, value),
            ConfigResource::Broker(id) => {
                validate_for_broker(&self.values, name, value, id.is_some())
            }
            ConfigResource::Group(_) => group::validate(&self.values, name, value),
        };
        let is_list = topic_key(name).is_some_and(|key| key.kind.is_list())
            && !matches!(resource, ConfigResource::Group(_));
        match edit {
            ConfigEdit::Set(value) => validate(&value).map(ConfigEdit::Set),
            ConfigEdit::Append(items) if is_list => validate(&items).map(ConfigEdit::Append),
            ConfigEdit::Delete => Ok(edit),
            ConfigEdit::Subtract(_) if is_list => Ok(edit),
            _ => Err(SettingsError::of_key(name, "it is no list; set it or delete it")),
        }
    }
}

fn validate_for_broker(
    values: &Values,
    name: &str,
    value: &str,
    is_for_one: bool,
) -> Result<String, SettingsError> {
    let problem = match broker_key(name) {
        Some(key) if is_for_one && key.update_mode == UpdateMode::ClusterWide => {
            "it cannot be set for one broker; set it for all, or for a topic"
        }
        Some(key) if !is_for_one && key.name == CORDONED_LOG_DIRS.name => {
            "it cannot be set for all brokers; set it for one"
        }
        Some(key) if key.is_dynamic() => {
            return key
                .kind
                .normalize(value)
                .map_err(|it| SettingsError::of_value(name, value, it));
        }
        Some(_) => NEEDS_RESTART,
        None => return validate_ignored(values, name, value),
    };
    Err(SettingsError::of_key(name, problem))
}

/// A key that the file may have without any effect is stored, so that tools find what they set.
fn validate_ignored(values: &Values, name: &str, value: &str) -> Result<String, SettingsError> {
    let problem = if name.is_empty() || name.len() > MAX_KEY_BYTES {
        "no such setting"
    } else if key_behind(name).is_some() {
        NEEDS_RESTART
    } else if topic_key(name).is_some() && classify(name, value).is_none() {
        // The file gets a notice for this, which a reply cannot carry.
        "it is a topic's setting, and would do nothing for a broker"
    } else {
        let written = [(name.to_owned(), value.to_owned())].into();
        unknown::check(name, &written, values.get(RINGMILL_DURABILITY))?;
        let kept = if may_be_secret(name) { "" } else { value };
        return Kind::Text.normalize(kept).map_err(|it| SettingsError::of_key(name, it));
    };
    Err(SettingsError::of_key(name, problem))
}

/// Of an ignored key, whose type is not known. Nothing needs its value, so that is not kept.
pub fn may_be_secret(name: &str) -> bool {
    let words = ["password", "secret", "key", "token", "jaas", "credential", "auth", "license"];
    let name = name.to_ascii_lowercase();
    words.iter().any(|word| name.contains(word))
}
