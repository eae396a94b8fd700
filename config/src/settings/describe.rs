//! The values in effect, each with where it comes from.

use std::{borrow::Cow, collections::BTreeMap};

use super::Settings;
use crate::{
    table::{BrokerKey, Support, TopicKey, broker_key, broker_keys, topic_key, topic_keys},
    topic,
    values::Source,
};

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
            value: self.values.text(key).filter(|_| !key.kind.is_secret()).map(Cow::from),
            is_secret: key.kind.is_secret(),
            type_code: key.kind.wire_code(),
            is_read_only: !key.is_dynamic(),
            synonyms: self.broker_synonyms(key).collect(),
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
        if let Support::Follows(broker_keys) = key.support {
            synonyms.extend(broker_keys.iter().flat_map(|(key, _)| self.broker_synonyms(key)));
        }
        let value = own.map_or_else(|| topic::default(&self.values, key), Cow::from);
        Description {
            name,
            value: Some(value),
            type_code: key.kind.wire_code(),
            is_read_only: false,
            is_secret: false,
            synonyms,
        }
    }

    fn broker_synonyms(&self, key: &'static BrokerKey) -> impl Iterator<Item = Synonym<'_>> {
        let (name, default, is_shown) = (key.name, key.default, !key.kind.is_secret());
        let dynamic = self.values.dynamic.iter().filter(move |(key, ..)| *key == name);
        (dynamic.map(|(_, source, value)| (Some(value.as_str()), *source)))
            .chain([(self.values.written(key), Source::Broker), (default, Source::Default)])
            .filter_map(move |(value, source)| {
                Some(Synonym { name, value: is_shown.then_some(value?), source })
            })
    }
}
