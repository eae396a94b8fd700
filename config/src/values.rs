//! From the text of a file and overrides to values of the right types.

use std::{collections::BTreeMap, fmt};

use ringmill_core::properties::read_properties;
use ringmill_storage::Durability;

use crate::{
    error::{Excerpt, SettingsError},
    table::{self, BrokerKey, Setting, Unsupported, broker::*, kind::Kind, types::Type},
};

/// Pairs of a key and one that it makes pointless.
const PRECEDENCE: [(BrokerKey, BrokerKey); 7] = [
    (LOG_DIRS.key, LOG_DIR.key),
    (LOG_ROLL_MS.key, LOG_ROLL_HOURS.key),
    (LOG_ROLL_JITTER_MS.key, LOG_ROLL_JITTER_HOURS.key),
    (LOG_RETENTION_MS.key, LOG_RETENTION_MINUTES.key),
    (LOG_RETENTION_MS.key, LOG_RETENTION_HOURS.key),
    (LOG_RETENTION_MINUTES.key, LOG_RETENTION_HOURS.key),
    (CONTROLLER_QUORUM_VOTERS.key, CONTROLLER_QUORUM_BOOTSTRAP_SERVERS.key),
];

/// Numbered as the protocol's `ConfigSource`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicDefault = 3,
    Broker = 4,
    Default = 5,
}

/// The supported keys that were set, each with a valid, normalized value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values {
    written: BTreeMap<&'static str, String>,
    /// Set at run time, the strongest first.
    pub dynamic: Vec<(&'static str, Source, String)>,
    /// The rules that the stored run-time values break, each with the key that is dropped.
    pub broken: Vec<(&'static str, SettingsError)>,
    /// From `listener.name.SCOPE.KEY`, with the scope in lower case. One may be empty.
    pub overrides: BTreeMap<(String, &'static str), String>,
    /// The whole name of each of those.
    pub override_names: Vec<(String, (String, &'static str))>,
}

/// The keys that were set and take no effect.
#[derive(Default)]
pub struct Ignored(Vec<String>);

impl Values {
    pub fn read(
        file: Option<&[u8]>,
        overrides: &[String],
    ) -> Result<(Values, Ignored), SettingsError> {
        let written = written_pairs(file, overrides)?;
        refuse_zookeeper(&written)?;
        let (mut values, mut ignored) = (Values::default(), Ignored::default());
        let mut others = Vec::new();
        for (name, value) in &written {
            let scoped = table::split_listener_override(name);
            let Some(key) = scoped.as_ref().map(|it| it.1).or_else(|| table::broker_key(name))
            else {
                others.push((name, value.trim()));
                continue;
            };
            let refuse = |problem| match key.kind.is_secret() {
                true => SettingsError::of_key(name, problem),
                false => SettingsError::of_value(name, value.trim(), problem),
            };
            let value = match value.trim() {
                "" if key.default.is_none() && matches!(key.kind, Kind::Choice(_)) => String::new(),
                value => key.kind.normalize(value).map_err(refuse)?,
            };
            if let Some((scope, _)) = scoped {
                let scoped = (scope, key.name);
                values.override_names.push((name.clone(), scoped.clone()));
                values.overrides.insert(scoped, value);
            } else if !value.is_empty() || key.may_be_empty {
                values.written.insert(key.name, value);
            } else if key.default.is_some() {
                return Err(refuse("write a value, or remove the key".to_owned()));
            }
        }
        for (name, value) in others {
            ignored.add(name, value, &values)?;
        }
        for (winner, loser) in PRECEDENCE {
            if values.is_set(&winner) && values.written.remove(loser.name).is_some() {
                ignored.0.push(format!("{} ({} is set)", loser.name, winner.name));
            }
        }
        Ok((values, ignored))
    }

    pub fn set<T>(&mut self, setting: Setting<T>, value: impl ToString) {
        self.written.insert(setting.name, value.to_string());
    }

    /// The value in effect: from run time, or else from the start, or else the default.
    pub fn get<T: Type>(&self, setting: Setting<T>) -> T::Value<'_> {
        T::read(self.text(&setting))
    }

    /// The same as it is written.
    pub fn text(&self, key: &BrokerKey) -> Option<&str> {
        let dynamic = self.dynamic.iter().find(|(name, ..)| *name == key.name);
        dynamic.map(|it| it.2.as_str()).or(self.written(key)).or(key.default)
    }

    /// The value, if the broker was started with one.
    pub fn written(&self, key: &BrokerKey) -> Option<&str> {
        self.written.get(key.name).map(String::as_str)
    }

    pub fn is_set(&self, key: &BrokerKey) -> bool {
        self.written(key).is_some()
    }

    pub fn error(&self, key: &BrokerKey, problem: impl fmt::Display) -> SettingsError {
        SettingsError::of_value(key.name, self.text(key).unwrap_or_default(), problem)
    }

    pub fn check_at_most<'a, T: Type<Value<'a>: PartialOrd>>(
        &'a self,
        setting: Setting<T>,
        limit: Setting<T>,
    ) -> Result<(), SettingsError> {
        if self.get(setting) <= self.get(limit) {
            return Ok(());
        }
        let most = self.text(&limit).unwrap_or_default();
        Err(self.error(&setting, format!("it must be at most {limit}={most}")))
    }
}

impl Ignored {
    /// Notes a key that takes no effect, unless it would be wrong to start without that effect.
    fn add(&mut self, key: &str, value: &str, values: &Values) -> Result<(), SettingsError> {
        match table::classify(key, value) {
            Some(Unsupported::FlushSchedule)
                if values.get(RINGMILL_DURABILITY) != Durability::Sync =>
            {
                let problem = "ringmill.durability=write keeps no flush schedule; \
                               remove this key, or write ringmill.durability=sync";
                return Err(SettingsError::of_value(key, value, problem));
            }
            Some(Unsupported::Ignored | Unsupported::FlushSchedule) => {
                self.0.push(Excerpt(key).to_string())
            }
            Some(Unsupported::Refused { advice, .. }) => {
                return Err(SettingsError::of_key(key, advice));
            }
            None => {
                let unused =
                    table::unsupported_keys().map(|(name, _)| name).filter(|it| !it.ends_with('.'));
                let known = table::broker_keys().map(|key| key.name).chain(unused);
                return Err(SettingsError::unknown_key(key, known));
            }
        }
        Ok(())
    }

    pub fn notice(&self) -> Option<String> {
        let keys = Some(self.0.join(", ")).filter(|keys| !keys.is_empty())?;
        Some(format!("ignoring settings that Ringmill has no use for: {keys}"))
    }
}

/// As in Java, the last value of a key wins.
fn written_pairs(
    file: Option<&[u8]>,
    overrides: &[String],
) -> Result<BTreeMap<String, String>, SettingsError> {
    let mut written = read_properties(file.unwrap_or_default()).map_err(|error| {
        SettingsError(format!("the settings file is not in Java's properties format: {error}"))
    })?;
    for pair in overrides {
        let (key, value) = pair
            .split_once('=')
            .ok_or_else(|| SettingsError::of_key(pair, "write an override as key=value"))?;
        written.insert(key.trim().to_owned(), value.to_owned());
    }
    if written.contains_key("") {
        return Err(SettingsError("a setting has no key before its = or : sign".to_owned()));
    }
    Ok(written)
}

/// Comes first, because a file for ZooKeeper needs more than one key changed.
fn refuse_zookeeper(written: &BTreeMap<String, String>) -> Result<(), SettingsError> {
    let Some(value) = written.get("zookeeper.connect") else { return Ok(()) };
    let id = written.get(NODE_ID.name).or(written.get(BROKER_ID.name));
    let id = id.and_then(|id| NODE_ID.kind.normalize(id).ok());
    let id = id.as_deref().unwrap_or("1");
    let advice = format!(
        "Ringmill uses no ZooKeeper; replace this line with \"process.roles=broker,controller\", \
         \"node.id={id}\" and \"controller.quorum.voters={id}@localhost:9093\""
    );
    Err(SettingsError::of_value("zookeeper.connect", value.trim(), advice))
}
