//! The values in effect, each with where it comes from.

use std::{borrow::Cow, collections::BTreeMap};

use ringmill_controller::metadata::Configs;

use super::{Settings, dynamic::may_be_secret};
use crate::{
    group::{self, Fallback},
    table::{
        BrokerKey, Support, TopicKey, broker_key, broker_keys, kind::Kind, topic_key, topic_keys,
    },
    topic,
    values::Source,
};

/// The topic keys that follow no broker key here, each with the one that it follows in Kafka.
const IGNORED_SYNONYMS: [(&str, &str); 7] = [
    ("compression.lz4.level", "compression.lz4.level"),
    ("file.delete.delay.ms", "log.segment.delete.delay.ms"),
    ("flush.messages", "log.flush.interval.messages"),
    ("max.decompressed.message.bytes", "max.decompressed.message.bytes"),
    ("preallocate", "log.preallocate"),
    ("remote.copy.lag.bytes", "log.remote.copy.lag.bytes"),
    ("remote.copy.lag.ms", "log.remote.copy.lag.ms"),
];

#[derive(Debug)]
pub struct Description<'a> {
    pub name: &'a str,
    pub value: Option<Cow<'a, str>>,
    /// The protocol's `ConfigType`.
    pub type_code: i8,
    pub is_read_only: bool,
    /// Then no value is given, here or in a synonym.
    pub is_secret: bool,
    /// Every value that bears on this one, the strongest first.
    pub synonyms: Vec<Synonym<'a>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Synonym<'a> {
    pub name: &'a str,
    pub value: Option<&'a str>,
    pub source: Source,
}

impl Description<'_> {
    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |synonym| synonym.source)
    }
}

impl Settings {
    /// What was set at run time for this broker and for all, and has no effect.
    pub fn describe_ignored<'a>(
        own: &'a Configs,
        defaults: &'a Configs,
    ) -> impl Iterator<Item = Description<'a>> {
        let names = own.keys().chain(defaults.keys().filter(|name| !own.contains_key(*name)));
        names.filter(|name| broker_key(name).is_none()).map(move |name| {
            let kind = if may_be_secret(name) { Kind::Secret } else { Kind::Text };
            let sources = [(own, Source::DynamicBroker), (defaults, Source::DynamicDefault)];
            let synonyms = Vec::from_iter(sources.into_iter().filter_map(|(configs, source)| {
                let value = Some(configs.get(name)?.as_str()).filter(|_| !kind.is_secret());
                Some(Synonym { name, value, source })
            }));
            Description {
                name,
                value: synonyms[0].value.map(Cow::from),
                type_code: kind.wire_code(),
                is_read_only: false,
                is_secret: kind.is_secret(),
                synonyms,
            }
        })
    }

    pub fn describe_group<'a>(&'a self, own: &'a Configs) -> impl Iterator<Item = Description<'a>> {
        group::KEYS.iter().map(|key| {
            let (name, source) = (key.name, Source::Group);
            let own = own.get(name).map(|it| Synonym { name, value: Some(it.as_str()), source });
            let mut synonyms = Vec::from_iter(own);
            match &key.default {
                Fallback::Broker(key) => synonyms.extend(self.sources(key)),
                Fallback::Fixed(_, value) => {
                    synonyms.push(Synonym { name, value: Some(value), source: Source::Default })
                }
            }
            Description {
                name,
                value: synonyms[0].value.map(Cow::from),
                type_code: key.kind().wire_code(),
                is_read_only: false,
                is_secret: false,
                synonyms,
            }
        })
    }

    pub fn describe_broker(&self) -> impl Iterator<Item = Description<'_>> {
        let of_listeners = self.values.override_names.iter().map(|(name, scoped)| {
            let kind = &broker_key(scoped.1).expect("it was read").kind;
            let value = Some(&*self.values.overrides[scoped]).filter(|_| !kind.is_secret());
            Description {
                name,
                value: value.map(Cow::from),
                is_secret: kind.is_secret(),
                type_code: kind.wire_code(),
                is_read_only: true,
                synonyms: vec![Synonym { name, value, source: Source::Broker }],
            }
        });
        let own = broker_keys().map(|key| Description {
            name: key.name,
            value: self.values.text(key).filter(|_| !key.kind.is_secret()).map(Cow::from),
            is_secret: key.kind.is_secret(),
            type_code: key.kind.wire_code(),
            is_read_only: !key.is_dynamic(),
            synonyms: self.broker_synonyms(key),
        });
        own.chain(of_listeners)
    }

    /// Only what was set at run time for all brokers.
    pub fn describe_cluster_defaults(&self) -> impl Iterator<Item = Description<'_>> {
        self.describe_broker().filter_map(|mut setting| {
            setting.synonyms.retain(|synonym| synonym.source == Source::DynamicDefault);
            Some(Description { value: setting.synonyms.first()?.value.map(Cow::from), ..setting })
        })
    }

    pub fn describe_topic<'a>(
        &'a self,
        overrides: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = Description<'a>> {
        topic_keys().map(|key| {
            let own = overrides
                .get(key.name)
                .filter(|value| topic::takes_effect(&self.values, key, value));
            self.describe_topic_key(key, own.map(String::as_str))
        })
    }

    /// The value that a topic without an override has for a key, if there is such a key.
    pub fn default_for_topics(&self, name: &str) -> Option<String> {
        topic_key(name).map(|key| topic::default(&self.values, key).into_owned())
    }

    fn describe_topic_key<'a>(&'a self, key: &TopicKey, own: Option<&'a str>) -> Description<'a> {
        let name = key.name;
        let mut synonyms = Vec::from_iter(own.map(|value| Synonym {
            name,
            value: Some(value),
            source: Source::Topic,
        }));
        let default = topic::default(&self.values, key);
        if let Support::Follows(broker_keys) = key.support {
            synonyms.extend(self.chain_synonyms(broker_keys));
        } else if let Some(&(_, name)) = IGNORED_SYNONYMS.iter().find(|it| it.0 == name)
            && let Cow::Borrowed(value) = default
        {
            synonyms.push(Synonym { name, value: Some(value), source: Source::Default });
        }
        let value = own.map_or(default, Cow::from);
        Description {
            name,
            value: Some(value),
            type_code: key.kind.wire_code(),
            is_read_only: false,
            is_secret: false,
            synonyms,
        }
    }

    /// Includes the keys for the same thing in coarser units.
    fn broker_synonyms(&self, key: &'static BrokerKey) -> Vec<Synonym<'_>> {
        let chain = topic_keys().find_map(|topic_key| match topic_key.support {
            Support::Follows(keys) => {
                keys.iter().position(|it| it.0.name == key.name).map(|at| &keys[at..])
            }
            _ => None,
        });
        chain.map_or_else(|| self.sources(key).collect(), |keys| self.chain_synonyms(keys))
    }

    /// As in Kafka there are none unless the first key has a value. So a topic's `retention.ms`
    /// counts as a default even where the file has `log.retention.hours`.
    fn chain_synonyms(&self, keys: &'static [(BrokerKey, i64)]) -> Vec<Synonym<'_>> {
        let all = keys.iter().flat_map(|(key, _)| self.sources(key));
        all.skip_while(|synonym| synonym.name != keys[0].0.name).collect()
    }

    fn sources(&self, key: &'static BrokerKey) -> impl Iterator<Item = Synonym<'_>> {
        let (name, default, is_shown) = (key.name, key.default, !key.kind.is_secret());
        let dynamic = self.values.dynamic.iter().filter(move |(key, ..)| *key == name);
        (dynamic.map(|(_, source, value)| (Some(value.as_str()), *source)))
            .chain([(self.values.written(key), Source::Broker), (default, Source::Default)])
            .filter_map(move |(value, source)| {
                Some(Synonym { name, value: is_shown.then_some(value?), source })
            })
    }
}
