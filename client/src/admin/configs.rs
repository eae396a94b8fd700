//! The settings of topics and brokers.

use std::{collections::BTreeMap, fmt};

use kafka_protocol::{
    messages::{
        DescribeConfigsRequest, IncrementalAlterConfigsRequest,
        describe_configs_request::DescribeConfigsResource,
        describe_configs_response::DescribeConfigsResourceResult,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
    },
    protocol::StrBytes,
};

use super::{Admin, check_for, topics::check_topic, unanswered};
use crate::{Error, cluster::text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;
const BROKER_LOGGER: i8 = 8;
const SET: i8 = 0;
const DELETE: i8 = 1;
/// Brokers limit the size of a request, and of what they answer to one.
const RESOURCES_PER_REQUEST: usize = 1000;

/// What has settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ConfigResource {
    /// A topic.
    Topic(String),
    /// One broker, which must be running.
    Broker(i32),
    /// The defaults of all brokers. Only those that were set at run time are listed.
    BrokerDefaults,
    /// A group, which need not exist yet.
    Group(String),
    /// The log levels of one running broker, by logger. They last until it stops.
    BrokerLoggers(i32),
}

/// Where the value of a setting comes from. Each wins over those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigSource {
    /// It was set for the topic.
    Topic,
    /// It was set for the group.
    Group,
    /// It was set for the broker, at run time.
    Broker,
    /// It was set for all brokers, at run time.
    BrokerDefaults,
    /// The broker's settings file.
    File,
    /// Nobody has set it.
    Default,
    /// It is a logger's level, whether set or inherited.
    BrokerLogger,
}

/// One setting, with the value that is in effect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// Its name.
    pub name: String,
    /// `None` if it has none, or if it is a secret.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
}

/// By name, each setting's new value, or `None` to take its present one away.
pub type ConfigEdits = BTreeMap<String, Option<String>>;

impl ConfigResource {
    /// The source of the values that are set for this very resource.
    pub fn own_source(&self) -> ConfigSource {
        match self {
            ConfigResource::Topic(_) => ConfigSource::Topic,
            ConfigResource::Broker(_) => ConfigSource::Broker,
            ConfigResource::BrokerDefaults => ConfigSource::BrokerDefaults,
            ConfigResource::Group(_) => ConfigSource::Group,
            ConfigResource::BrokerLoggers(_) => ConfigSource::BrokerLogger,
        }
    }

    fn key(&self) -> (i8, StrBytes) {
        match self {
            ConfigResource::Topic(name) => (TOPIC, text(name)),
            ConfigResource::Broker(id) => (BROKER, text(&id.to_string())),
            ConfigResource::BrokerDefaults => (BROKER, text("")),
            ConfigResource::Group(id) => (GROUP, text(id)),
            ConfigResource::BrokerLoggers(id) => (BROKER_LOGGER, text(&id.to_string())),
        }
    }

    fn of(kind: i8, name: &str) -> ConfigResource {
        match kind {
            TOPIC => ConfigResource::Topic(name.to_owned()),
            GROUP => ConfigResource::Group(name.to_owned()),
            BROKER_LOGGER => ConfigResource::BrokerLoggers(name.parse().unwrap_or(-1)),
            _ => name.parse().map_or(ConfigResource::BrokerDefaults, ConfigResource::Broker),
        }
    }

    fn check(&self, code: i16, message: Option<&str>) -> Result<(), Error> {
        match self {
            ConfigResource::Topic(name) => check_topic(name, code, message),
            _ => check_for(self, code, message),
        }
    }

    fn to_describe(&self, names: Option<Vec<StrBytes>>) -> DescribeConfigsResource {
        let (kind, name) = self.key();
        let described = DescribeConfigsResource::default().with_configuration_keys(names);
        described.with_resource_type(kind).with_resource_name(name)
    }
}

impl fmt::Display for ConfigResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ConfigResource::Topic(name) => write!(f, "topic {name}"),
            ConfigResource::Broker(id) => write!(f, "broker {id}"),
            ConfigResource::BrokerDefaults => f.write_str("all brokers"),
            ConfigResource::Group(id) => write!(f, "group {}", id.escape_debug()),
            ConfigResource::BrokerLoggers(id) => write!(f, "the loggers of broker {id}"),
        }
    }
}

pub async fn describe_configs(
    admin: &Admin,
    resources: &[ConfigResource],
    names: Option<&[&str]>,
) -> Result<BTreeMap<ConfigResource, Vec<ConfigEntry>>, Error> {
    let names = names.map(|names| Vec::from_iter(names.iter().map(|name| text(name))));
    let mut described = BTreeMap::new();
    for (broker, chunk) in split_by_request(resources) {
        let resources = chunk.iter().map(|resource| resource.to_describe(names.clone()));
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        let response = match broker {
            Some(broker) => admin.ask_broker(broker, &request).await?,
            None => admin.retry(async || admin.cluster.call_any(&request).await).await?,
        };
        for result in response.results {
            let resource = ConfigResource::of(result.resource_type, &result.resource_name);
            resource.check(result.error_code, result.error_message.as_deref())?;
            let mut entries = Vec::from_iter(result.configs.iter().map(entry));
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            described.insert(resource, entries);
        }
    }
    let is_whole = resources.iter().all(|resource| described.contains_key(resource));
    is_whole.then_some(described).ok_or_else(unanswered)
}

pub async fn alter_configs(
    admin: &Admin,
    changes: &BTreeMap<ConfigResource, ConfigEdits>,
) -> Result<(), Error> {
    for (broker, chunk) in split_by_request(changes.keys()) {
        let resources = chunk.iter().map(|resource| alteration(resource, &changes[resource]));
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
        admin
            .change_through(broker, &request, |response| {
                response.responses.iter().try_for_each(|it| {
                    let resource = ConfigResource::of(it.resource_type, &it.resource_name);
                    resource.check(it.error_code, it.error_message.as_deref())
                })
            })
            .await?;
        // The edits of one request reach a broker together. A logger's are made at once.
        if !matches!(chunk[0], ConfigResource::BrokerLoggers(_)) {
            await_edits(admin, broker, chunk[0], &changes[chunk[0]]).await;
        }
    }
    Ok(())
}

async fn await_edits(
    admin: &Admin,
    broker: Option<i32>,
    resource: &ConfigResource,
    edits: &ConfigEdits,
) {
    let described = resource.to_describe(Some(edits.keys().map(|name| text(name)).collect()));
    let request = DescribeConfigsRequest::default().with_resources(vec![described]);
    admin
        .await_propagation(broker, &request, |response| {
            let listed = response.results.iter().flat_map(|it| &it.configs).map(entry);
            let own = listed.filter(|entry| entry.source == resource.own_source());
            let own = BTreeMap::from_iter(own.map(|entry| (entry.name, entry.value)));
            edits.iter().all(|(name, wanted)| match own.get(name) {
                Some(shown) => wanted.is_some() && (shown.is_none() || shown == wanted),
                None => wanted.is_none(),
            })
        })
        .await
}

/// One list for each request, with the broker that must get it: only a broker knows its own.
fn split_by_request<'a>(
    resources: impl IntoIterator<Item = &'a ConfigResource>,
) -> Vec<(Option<i32>, Vec<&'a ConfigResource>)> {
    let (mut requests, mut others) = (Vec::new(), Vec::new());
    for resource in resources {
        match resource {
            ConfigResource::Broker(id) | ConfigResource::BrokerLoggers(id) => {
                requests.push((Some(*id), vec![resource]))
            }
            _ => others.push(resource),
        }
    }
    requests.extend(others.chunks(RESOURCES_PER_REQUEST).map(|chunk| (None, chunk.to_vec())));
    requests
}

fn alteration(resource: &ConfigResource, edits: &ConfigEdits) -> AlterConfigsResource {
    let configs = edits.iter().map(|(name, value)| {
        AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(if value.is_some() { SET } else { DELETE })
            .with_value(value.as_deref().map(text))
    });
    let (kind, name) = resource.key();
    let alteration = AlterConfigsResource::default().with_configs(configs.collect());
    alteration.with_resource_type(kind).with_resource_name(name)
}

fn entry(config: &DescribeConfigsResourceResult) -> ConfigEntry {
    ConfigEntry {
        name: config.name.to_string(),
        value: config.value.as_deref().map(str::to_owned),
        source: match config.config_source {
            1 => ConfigSource::Topic,
            2 => ConfigSource::Broker,
            3 => ConfigSource::BrokerDefaults,
            4 => ConfigSource::File,
            8 => ConfigSource::Group,
            6 => ConfigSource::BrokerLogger,
            _ => ConfigSource::Default,
        },
    }
}
