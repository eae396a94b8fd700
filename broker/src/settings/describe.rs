//! The values in effect, each with where it comes from.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    Settings,
    keys::{BROKER_KEYS, Support, TOPIC_KEYS, TopicKey, broker_key, topic_key},
};

/// Broker keys that cannot be set, but from which tools learn how long data is kept.
/// Each is reported with the value of the topic key beside it.
const IMPLIED_BROKER_KEYS: [(&str, &str); 3] = [
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
];

/// Numbered as the protocol's `ConfigSource`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 4,
    Default = 5,
}

#[derive(Debug)]
pub struct Description<'a> {
    pub name: &'static str,
    pub value: Option<Cow<'a, str>>,
    /// The protocol's `ConfigType`.
    pub type_code: i8,
    /// Every value that bears on this one, the strongest first.
    pub synonyms: Vec<Synonym<'a>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Synonym<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
}

impl Description<'_> {
    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |synonym| synonym.source)
    }
}

impl Settings {
    pub fn describe_broker(&self) -> impl Iterator<Item = Description<'_>> {
        let settable = BROKER_KEYS.iter().map(|key| Description {
            name: key.name,
            value: self.values.get(key.name).map(Cow::from),
            type_code: key.kind.wire_code(),
            synonyms: self.broker_synonyms(key.name).collect(),
        });
        let implied = IMPLIED_BROKER_KEYS.into_iter().map(|(name, topic_name)| {
            let key = topic_key(topic_name).expect("the key is in the table");
            Description { name, ..self.describe_topic_key(key, None) }
        });
        settable.chain(implied)
    }

    pub fn describe_topic<'a>(
        &'a self,
        overrides: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = Description<'a>> {
        TOPIC_KEYS.iter().map(|key| {
            let own = overrides.get(key.name).filter(|value| self.honours(key, value));
            self.describe_topic_key(key, own.map(String::as_str))
        })
    }

    fn describe_topic_key<'a>(&'a self, key: &TopicKey, own: Option<&'a str>) -> Description<'a> {
        let name = key.name;
        let mut synonyms =
            Vec::from_iter(own.map(|value| Synonym { name, value, source: Source::Topic }));
        if let Support::Follows(broker_keys) = key.support {
            synonyms.extend(broker_keys.iter().flat_map(|&(name, _)| self.broker_synonyms(name)));
        }
        let value = own.map_or_else(|| self.topic_default(key), Cow::from);
        Description { name, value: Some(value), type_code: key.kind.wire_code(), synonyms }
    }

    fn broker_synonyms(&self, name: &'static str) -> impl Iterator<Item = Synonym<'_>> {
        let default = broker_key(name).and_then(|key| key.default);
        [(self.values.given(name), Source::Broker), (default, Source::Default)]
            .into_iter()
            .filter_map(move |(value, source)| Some(Synonym { name, value: value?, source }))
    }
}
