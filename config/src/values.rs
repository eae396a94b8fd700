//! From the text of a file and overrides to values of the right types.

use std::{collections::BTreeMap, fmt, str::FromStr};

use ringmill_core::properties::read_properties;
use ringmill_net::tls::HOST_CHECK;

use super::{
    describe::Source,
    error::{Excerpt, SettingsError},
    keys::{self, Unused, broker_key},
    kind::Kind,
    security::split_override,
};

/// Pairs of a key and one that it makes pointless.
const PRECEDENCE: [(&str, &str); 7] = [
    ("log.dirs", "log.dir"),
    ("log.roll.ms", "log.roll.hours"),
    ("log.roll.jitter.ms", "log.roll.jitter.hours"),
    ("log.retention.ms", "log.retention.minutes"),
    ("log.retention.ms", "log.retention.hours"),
    ("log.retention.minutes", "log.retention.hours"),
    ("controller.quorum.voters", "controller.quorum.bootstrap.servers"),
];

/// The honoured keys that were set, each with a valid, normalized value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values {
    written: BTreeMap<&'static str, String>,
    /// Set at run time, the strongest first.
    pub dynamic: Vec<(&'static str, Source, String)>,
    /// The rules that the stored run-time values break, each with the key that yields.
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
            let scoped = split_override(name);
            let Some(key) = broker_key(scoped.as_ref().map_or(name, |(_, key)| key)) else {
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
            if let Some(scoped) = scoped {
                values.override_names.push((name.clone(), scoped.clone()));
                values.overrides.insert(scoped, value);
            } else if !value.is_empty() || [HOST_CHECK, "log.cleanup.policy"].contains(&key.name) {
                values.set(key.name, value);
            } else if key.default.is_some() {
                return Err(refuse("write a value, or remove the key".to_owned()));
            }
        }
        for (name, value) in others {
            ignored.admit(name, value, &values)?;
        }
        for (winner, loser) in PRECEDENCE {
            if values.given(winner).is_some() && values.written.remove(loser).is_some() {
                ignored.0.push(format!("{loser} ({winner} is set)"));
            }
        }
        Ok((values, ignored))
    }

    pub fn set(&mut self, key: &'static str, value: String) {
        self.written.insert(key, value);
    }

    /// The value, if the broker was started with one.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.written.get(key).map(String::as_str)
    }

    /// The value that was set, or else the default.
    pub fn get(&self, key: &str) -> Option<&str> {
        let dynamic = self.dynamic.iter().find(|(name, ..)| *name == key).map(|it| it.2.as_str());
        dynamic
            .or(self.given(key))
            .or_else(|| broker_key(key).expect("the key is in the table").default)
    }

    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key) == Some(value)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> T {
        let number = self.get(key).and_then(|value| value.parse().ok());
        number.expect("the key has a default, and a range that fits the type")
    }

    /// For unsigned `T`: `None` if the key has no value, or one that is not above zero.
    pub fn positive<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key).filter(|&value| value != "0")?.parse().ok()
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).map_or(Vec::new(), |value| value.split(',').map(str::trim).collect())
    }

    pub fn error(&self, key: &str, problem: impl fmt::Display) -> SettingsError {
        SettingsError::of_value(key, self.get(key).unwrap_or_default(), problem)
    }
}

impl Ignored {
    /// Notes a key that takes no effect, unless it would be wrong to start without that effect.
    fn admit(&mut self, key: &str, value: &str, values: &Values) -> Result<(), SettingsError> {
        match keys::classify(key, value) {
            Some(Unused::FlushSchedule) if !values.is("ringmill.durability", "sync") => {
                let problem = "ringmill.durability=write keeps no flush schedule; \
                               remove this key, or write ringmill.durability=sync";
                return Err(SettingsError::of_value(key, value, problem));
            }
            Some(Unused::Harmless | Unused::FlushSchedule) => self.0.push(Excerpt(key).to_string()),
            Some(Unused::Refused { advice, .. }) => return Err(SettingsError::of_key(key, advice)),
            None => {
                let unused =
                    keys::unused_keys().map(|(name, _)| name).filter(|it| !it.ends_with('.'));
                let known = keys::broker_keys().map(|key| key.name).chain(unused);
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
    let id = written.get("node.id").or(written.get("broker.id"));
    let id = id.and_then(|id| Kind::int_from(0).normalize(id).ok());
    let id = id.as_deref().unwrap_or("1");
    let advice = format!(
        "Ringmill uses no ZooKeeper; replace this line with \"process.roles=broker,controller\", \
         \"node.id={id}\" and \"controller.quorum.voters={id}@localhost:9093\""
    );
    Err(SettingsError::of_value("zookeeper.connect", value.trim(), advice))
}
