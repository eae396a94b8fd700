//! One set of client properties for all commands. Each client gets those that are meant for it.

use std::{collections::BTreeMap, path::Path};

use ringmill_client::Config;
use ringmill_core::properties::read_properties;

use crate::failure::Exit;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Admin,
    Producer,
    Consumer,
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
        "acks batch.size buffer.memory compression.gzip.level compression.lz4.level \
         compression.type compression.zstd.level delivery.timeout.ms enable.idempotence linger.ms \
         max.block.ms max.in.flight.requests.per.connection max.request.size \
         metadata.max.idle.ms partitioner.adaptive.partitioning.enable \
         partitioner.availability.timeout.ms partitioner.class partitioner.ignore.keys retries \
         ringmill.transaction.version transaction.timeout.ms transactional.id",
    ),
    (
        &[Kind::Consumer],
        "allow.auto.create.topics auto.commit.interval.ms auto.offset.reset check.crcs client.rack \
         enable.auto.commit exclude.internal.topics fetch.max.bytes fetch.max.wait.ms \
         fetch.min.bytes group.id group.instance.id group.protocol group.remote.assignor \
         heartbeat.interval.ms isolation.level max.partition.fetch.bytes max.poll.interval.ms \
         max.poll.records partition.assignment.strategy session.timeout.ms",
    ),
    (&[Kind::Producer, Kind::Consumer], "metadata.max.age.ms"),
    (&[Kind::Admin, Kind::Consumer], "default.api.timeout.ms"),
    // These are about an application's own code, and the commands deal in bytes.
    (&[], "key.serializer value.serializer key.deserializer value.deserializer"),
];

#[derive(Clone)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn load(file: Option<&Path>) -> anyhow::Result<Properties> {
        let mut properties = Properties(BTreeMap::new());
        DEFAULTS.iter().for_each(|(name, value)| properties.set(name, value));
        let Some(path) = file else { return Ok(properties) };
        let failed =
            |exit: Exit, cause: String| exit.because(format!("cannot read {path:?}: {cause}"));
        let bytes = std::fs::read(path).map_err(|it| failed(Exit::NotFound, it.to_string()))?;
        let written = read_properties(&bytes).map_err(|it| failed(Exit::Usage, it.to_string()))?;
        written.iter().for_each(|(name, value)| properties.set(name, value));
        Ok(properties)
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

    pub fn config(&self, kind: Kind) -> Config {
        let is_meant = |name: &str| {
            let special = SPECIAL.iter().find(|(_, names)| names.split(' ').any(|it| it == name));
            special.is_none_or(|(kinds, _)| kinds.contains(&kind))
        };
        let meant = self.0.iter().filter(|(name, _)| is_meant(name));
        meant.fold(Config::new(), |config, (name, value)| config.set(name, value))
    }
}
