//! The values in effect, each with where it comes from.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    Settings,
    keys::{Support, TopicKey, broker_key, broker_keys, is_dynamic, topic_keys},
};

/// Numbered as the protocol's `ConfigSource`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicDefault = 3,
    Broker = 4,
    Default = 5,
}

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
            value: self.values.get(key.name).filter(|_| !key.kind.is_secret()).map(Cow::from),
            is_secret: key.kind.is_secret(),
            type_code: key.kind.wire_code(),
            is_read_only: !is_dynamic(key.name),
            synonyms: self.broker_synonyms(key.name).collect(),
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
            let own = overrides.get(key.name).filter(|value| self.honours(key, value));
            self.describe_topic_key(key, own.map(String::as_str))
        })
    }

    fn describe_topic_key<'a>(&'a self, key: &TopicKey, own: Option<&'a str>) -> Description<'a> {
        let name = key.name;
        let mut synonyms = Vec::from_iter(own.map(|value| Synonym {
            name,
            value: Some(value),
            source: Source::Topic,
        }));
        if let Support::Follows(broker_keys) = key.support {
            synonyms.extend(broker_keys.iter().flat_map(|&(name, _)| self.broker_synonyms(name)));
        }
        let value = own.map_or_else(|| self.topic_default(key), Cow::from);
        Description {
            name,
            value: Some(value),
            type_code: key.kind.wire_code(),
            is_read_only: false,
            is_secret: false,
            synonyms,
        }
    }

    fn broker_synonyms(&self, name: &'static str) -> impl Iterator<Item = Synonym<'_>> {
        let default = broker_key(name).and_then(|key| key.default);
        let is_shown = broker_key(name).is_some_and(|key| !key.kind.is_secret());
        let dynamic = self.values.dynamic.iter().filter(move |(key, ..)| *key == name);
        (dynamic.map(|(_, source, value)| (Some(value.as_str()), *source)))
            .chain([(self.values.given(name), Source::Broker), (default, Source::Default)])
            .filter_map(move |(value, source)| {
                Some(Synonym { name, value: is_shown.then_some(value?), source })
            })
    }
}
