//! `ringmill config`.

use std::collections::BTreeMap;

use ringmill_client::admin::{ConfigEdits, ConfigEntry, ConfigResource, ConfigSource};
use serde_json::json;

use crate::{
    cluster::live_broker,
    failure::Exit,
    output::{Output, note},
    session::Session,
    values,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what is set for a topic, a group or brokers
    #[command(after_help = "Examples:
  ringmill config get --topic orders
  ringmill config get --topic orders retention.ms
  ringmill config get --broker 1 --all")]
    Get {
        #[command(flatten)]
        target: Resource,

        /// These settings, wherever their values come from
        #[arg(value_name = "KEY")]
        names: Vec<String>,

        /// Also those that come from elsewhere, such as defaults
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },

    /// Change settings while the brokers run
    #[command(after_help = "Examples:
  ringmill config set --topic orders retention.ms=86400000 cleanup.policy=compact,delete
  ringmill config set --broker-defaults message.max.bytes=4194304
  ringmill config set --broker-logger 1 ringmill.replication=DEBUG")]
    Set {
        #[command(flatten)]
        target: Resource,

        /// All are set, or none
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = values::setting)]
        settings: Vec<(String, String)>,
    },

    /// Let settings follow their defaults again
    #[command(after_help = "Example:\n  ringmill config unset --topic orders retention.ms")]
    Unset {
        #[command(flatten)]
        target: Resource,

        /// Their names
        #[arg(required = true, value_name = "KEY")]
        names: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Resource {
    /// A topic's settings
    #[arg(long)]
    topic: Option<String>,

    /// A group's
    #[arg(long)]
    group: Option<String>,

    /// One broker's
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,

    /// The defaults of all brokers
    #[arg(long)]
    broker_defaults: bool,

    /// One broker's log levels, which last until it stops
    #[arg(long, value_name = "ID")]
    broker_logger: Option<i32>,
}

impl Resource {
    async fn resource(self, session: &Session) -> anyhow::Result<ConfigResource> {
        if let Some(id) = self.broker {
            live_broker(&session.admin.describe_cluster().await?.brokers, id)?;
            return Ok(ConfigResource::Broker(id));
        }
        if let Some(group) = self.group {
            return Ok(ConfigResource::Group(group));
        }
        if let Some(id) = self.broker_logger {
            live_broker(&session.admin.describe_cluster().await?.brokers, id)?;
            return Ok(ConfigResource::BrokerLoggers(id));
        }
        Ok(self.topic.map_or(ConfigResource::BrokerDefaults, ConfigResource::Topic))
    }
}

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    let (resource, edits): (_, ConfigEdits) = match command {
        Command::Get { target, names, all } => {
            return get(&target.resource(session).await?, &names, all, session, output).await;
        }
        Command::Set { target, settings } => {
            let edits = settings.into_iter().map(|(name, value)| (name, Some(value)));
            (target.resource(session).await?, edits.collect())
        }
        Command::Unset { target, names } => {
            let resource = target.resource(session).await?;
            let entries = entries(&resource, session).await?;
            let is_set = |name: &String| {
                entries.iter().any(|it| it.name == *name && it.source == resource.own_source())
            };
            // Kafka takes any name here, so a misspelt one would pass without a word.
            let (set, unset): (Vec<_>, Vec<_>) = names.into_iter().partition(is_set);
            unset
                .iter()
                .for_each(|name| note(format_args!("{resource} had no value of {name} in effect")));
            // A broker describes only what is in effect, and may have more stored.
            if !unset.is_empty() && !matches!(resource, ConfigResource::Topic(_)) {
                let removals = unset.into_iter().map(|name| (name, None)).collect();
                session
                    .admin
                    .alter_configs(&BTreeMap::from([(resource.clone(), removals)]))
                    .await?;
            }
            (resource, set.into_iter().map(|name| (name, None)).collect())
        }
    };
    if edits.is_empty() {
        return output.done("Changed nothing that is in effect.", json!({"changed": edits}));
    }
    let names = Vec::from_iter(edits.keys().map(String::as_str)).join(", ");
    let (sentence, value) = (format!("Changed {names} for {resource}."), json!({"changed": edits}));
    session.admin.alter_configs(&BTreeMap::from([(resource, edits)])).await?;
    output.done(sentence, value)
}

async fn get(
    resource: &ConfigResource,
    names: &[String],
    all: bool,
    session: &Session,
    output: Output,
) -> anyhow::Result<()> {
    let mut entries = entries(resource, session).await?;
    if let Some(name) = names.iter().find(|&name| entries.iter().all(|it| it.name != *name)) {
        return Err(Exit::NotFound.because(format!("there is no setting {name} for {resource}")));
    }
    entries.retain(|entry| match names {
        [] => all || entry.source == resource.own_source(),
        names => names.contains(&entry.name),
    });
    if entries.is_empty() && !output.json {
        note(format_args!("nothing is set for {resource}"));
    }
    let rows = entries.iter().map(|entry| {
        let source = match entry.source {
            ConfigSource::Topic => "topic",
            ConfigSource::Group => "group",
            ConfigSource::Broker => "broker",
            ConfigSource::BrokerDefaults => "broker-defaults",
            ConfigSource::File => "file",
            ConfigSource::BrokerLogger => "broker-logger",
            _ => "default",
        };
        json!({"key": entry.name, "source": source, "value": entry.value})
    });
    output.show(Vec::from_iter(rows))
}

async fn entries(resource: &ConfigResource, session: &Session) -> anyhow::Result<Vec<ConfigEntry>> {
    let described = session.admin.describe_configs(std::slice::from_ref(resource), None).await?;
    Ok(described.into_values().flatten().collect())
}
