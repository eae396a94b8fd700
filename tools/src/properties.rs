//! One set of client properties for all commands. Each client gets those that are meant for it.

use std::{collections::BTreeMap, path::Path};

use ringmill_client::Config;
use ringmill_config::{keep_security_properties, translate_client_properties};
use ringmill_core::properties::read_properties;

use crate::{failure::Exit, output::note};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Admin,
    Producer,
    Consumer,
    ShareConsumer,
}

/// Someone is waiting, so these are shorter than a library's.
const DEFAULTS: [(&str, &str); 5] = [
    ("bootstrap.servers", "localhost:9092"),
    ("request.timeout.ms", "5000"),
    ("default.api.timeout.ms", "15000"),
    ("max.block.ms", "30000"),
    ("delivery.timeout.ms", "30000"),
];

/// Kafka's properties that only some kinds of client take. Any other goes to all of them, so that
/// a misspelt one is refused by every command.
const SPECIAL: [(&[Kind], &str); 5] = [
    (
        &[Kind::Producer],
        "acks batch.size buffer.memory compression.type delivery.timeout.ms enable.idempotence \
         linger.ms max.block.ms max.in.flight.requests.per.connection max.request.size \
         partitioner.class partitioner.ignore.keys retries ringmill.transaction.version \
         transaction.timeout.ms transactional.id",
    ),
    (
        &[Kind::Consumer],
        "allow.auto.create.topics auto.commit.interval.ms auto.offset.reset enable.auto.commit \
         group.instance.id group.protocol heartbeat.interval.ms isolation.level \
         max.partition.fetch.bytes partition.assignment.strategy session.timeout.ms",
    ),
    (
        &[Kind::Consumer, Kind::ShareConsumer],
        "check.crcs fetch.max.bytes fetch.max.wait.ms fetch.min.bytes group.id \
         max.poll.interval.ms max.poll.records",
    ),
    (&[Kind::Producer, Kind::Consumer], "metadata.max.age.ms"),
    (&[Kind::Admin, Kind::Consumer, Kind::ShareConsumer], "default.api.timeout.ms"),
];

#[derive(Clone)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// `given` wins over the file.
    pub fn load(file: Option<&Path>, given: &[(String, String)]) -> anyhow::Result<Properties> {
        let mut written = Properties(BTreeMap::new());
        if let Some(path) = file {
            let failed =
                |exit: Exit, cause: String| exit.because(format!("cannot read {path:?}: {cause}"));
            let bytes = std::fs::read(path).map_err(|it| failed(Exit::NotFound, it.to_string()))?;
            let pairs =
                read_properties(&bytes).map_err(|it| failed(Exit::Usage, it.to_string()))?;
            pairs.iter().for_each(|(name, value)| written.set(name, value));
        }
        given.iter().for_each(|(name, value)| written.set(name, value));
        let notice = translate_client_properties(&mut written.0).map_err(|faults| {
            Exit::Usage.because(Vec::from_iter(faults.lines().map(ToString::to_string)).join(". "))
        })?;
        notice.into_iter().for_each(note);
        let defaults = DEFAULTS.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Ok(Properties(defaults.into_iter().chain(written.0).collect()))
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.trim().to_owned(), value.to_string().trim().to_owned());
    }

    /// A flag wins over any property.
    pub fn set_from_flag(&mut self, name: &str, flag: Option<impl ToString>) {
        flag.into_iter().for_each(|value| self.set(name, value));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value))
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// Without those that tune a client.
    pub fn into_security(mut self) -> BTreeMap<String, String> {
        keep_security_properties(&mut self.0);
        self.0
    }

    pub fn config(&self, kind: Kind) -> Config {
        let is_meant = |name: &str| {
            let special = SPECIAL.iter().find(|(_, names)| names.split(' ').any(|it| it == name));
            special.is_none_or(|(kinds, _)| kinds.contains(&kind))
        };
        let meant = self.0.iter().filter(|(name, _)| is_meant(name));
        meant.fold(Config::new(), |config, (name, value)| config.set(name, value))
    }
}
