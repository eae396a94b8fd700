//! From what was written to values of the right types.

use std::{collections::BTreeMap, fmt};

use ringmill_net::sasl::jaas::JaasFile;

use crate::{
    error::{Faults, SettingsError},
    sources::Written,
    table::{self, BrokerKey, Setting, broker::*, kind::Kind, types::Type},
    unknown,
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
    Group = 8,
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
    /// What is wrong with it counts only where it is needed.
    pub jaas_file: Option<Result<JaasFile, String>>,
}

impl Values {
    /// Leaves a faulty key out. Also gives the keys that take no effect.
    pub fn read(written: &Written, faults: &mut Faults) -> (Values, Vec<String>) {
        let mut values = Values { jaas_file: written.jaas_file.clone(), ..Values::default() };
        let mut others = Vec::new();
        for (name, value) in &written.pairs {
            let Some(key) = table::key_behind(name) else {
                others.push(name.clone());
                continue;
            };
            if let Err(problem) = values.add(name, key, value.trim()) {
                let error = match key.kind.is_secret()
                    || has_user(value)
                    || written.provided.contains(name)
                {
                    true => SettingsError::of_key(name, problem),
                    false => SettingsError::of_value(name, value.trim(), problem),
                };
                faults.add_dropped(Some(key.name), error);
            }
        }
        let durability = values.get(RINGMILL_DURABILITY);
        others.retain(|name| {
            let checked = unknown::check(name, &written.pairs, durability);
            checked.map_err(|error| faults.add_dropped(None, error)).is_ok()
        });
        let mut others =
            Vec::from_iter(others.into_iter().map(|it| unknown::shown(it, &written.pairs)));
        for (winner, loser) in PRECEDENCE {
            if values.is_set(&winner) && values.unset(loser.name) {
                others.push(format!("{} ({} is set)", loser.name, winner.name));
            }
        }
        (values, others)
    }

    fn add(&mut self, name: &str, key: &'static BrokerKey, value: &str) -> Result<(), String> {
        // DescribeConfigs would show its password.
        if key.name.ends_with(".url") && has_user(value) {
            return Err("write a URL with no user in it".to_owned());
        }
        let value = match value {
            "" if key.default.is_none() && matches!(key.kind, Kind::Choice(_)) => String::new(),
            value => key.kind.normalize(value)?,
        };
        if let Some((scope, _)) = table::split_listener_override(name) {
            self.override_names.push((name.to_owned(), (scope.clone(), key.name)));
            self.overrides.insert((scope, key.name), value);
        } else if !value.is_empty() || key.may_be_empty {
            self.written.insert(key.name, value);
        } else if key.default.is_some() {
            return Err("write a value, or remove the key".to_owned());
        }
        Ok(())
    }

    /// Notes each fault that `read` finds, and goes on with that key's default. Only for keys on
    /// which no others depend.
    pub fn read_all<T>(
        &mut self,
        faults: &mut Faults,
        read: impl Fn(&mut Values) -> Result<T, SettingsError>,
    ) -> Option<T> {
        loop {
            let error = match read(self) {
                Ok(settings) => return Some(settings),
                Err(error) => error,
            };
            let key = table::broker_key(error.key()).map(|key| key.name);
            faults.add(error);
            let key = key.filter(|key| self.unset(key))?;
            faults.note_dropped(key);
        }
    }

    fn unset(&mut self, name: &str) -> bool {
        self.written.remove(name).is_some()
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

fn has_user(url: &str) -> bool {
    url.split_once("://").and_then(|it| it.1.split('/').next()).is_some_and(|it| it.contains('@'))
}
