//! `ringmill topic`.

use std::collections::{BTreeMap, BTreeSet};

use ringmill_client::{
    NewTopic, TopicPartition,
    admin::{ConfigResource, ConfigSource, PartitionDescription, TieredSize, TopicDescription},
};
use serde_json::{Value, json};

use crate::{
    cluster::{
        planning,
        replication::{Condition, Replication},
    },
    failure::{Exit, TOPIC_DENIED, TOPIC_EXISTS, UNKNOWN_TOPIC, has_code},
    output::{Output, counted, note},
    session::Session,
    values,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic
    #[command(after_help = "Examples:
  ringmill topic create --topic orders --partitions 6 --replication-factor 3
  ringmill topic create --topic prices --config cleanup.policy=compact")]
    Create(Create),

    /// List the topics
    #[command(after_help = "Example:\n  ringmill topic list --exclude-internal")]
    List {
        /// Leave out the brokers' own topics
        #[arg(long)]
        exclude_internal: bool,
    },

    /// Show each partition's leader, replicas and in-sync replicas, and its sizes if it is tiered
    #[command(after_help = "Examples:
  ringmill topic describe --topic orders
  ringmill topic describe --under-replicated-partitions")]
    Describe(Describe),

    /// Add partitions to a topic, or change its replication factor. `ringmill config set` changes
    /// its settings
    #[command(after_help = "Examples:
  ringmill topic alter --topic orders --partitions 12
  ringmill topic alter --topic orders --replication-factor 3")]
    Alter(Alter),

    /// Delete topics and their records
    #[command(after_help = "Example:\n  ringmill topic delete --topic orders,prices")]
    Delete {
        /// Their names, with commas between
        #[arg(long, required = true, value_delimiter = ',')]
        topic: Vec<String>,

        /// Skip a topic that does not exist
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(clap::Args)]
pub struct Create {
    /// Its name
    #[arg(long)]
    topic: String,

    /// How many partitions it has [default: the broker's num.partitions]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// How many replicas each has [default: the broker's default.replication.factor]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,

    /// Each partition's brokers, its preferred leader first
    #[arg(long, value_name = "1:2,2:3", value_delimiter = ',', value_parser = values::replicas)]
    #[arg(conflicts_with_all = ["partitions", "replication_factor"])]
    replica_assignment: Vec<Vec<i32>>,

    /// One of its settings. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::setting)]
    config: Vec<(String, String)>,

    /// Succeed if it exists already
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
pub struct Describe {
    /// Their names, with commas between [default: all]
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,

    /// Leave out the brokers' own topics
    #[arg(long)]
    exclude_internal: bool,

    /// Only partitions with a replica that is not in the ISR
    #[arg(long)]
    under_replicated_partitions: bool,

    /// Only partitions whose ISR is smaller than min.insync.replicas
    #[arg(long)]
    under_min_isr_partitions: bool,

    /// Only partitions whose ISR is exactly that size
    #[arg(long)]
    at_min_isr_partitions: bool,

    /// Only partitions without a leader
    #[arg(long)]
    unavailable_partitions: bool,
}

#[derive(clap::Args)]
pub struct Alter {
    /// Its name
    #[arg(long)]
    topic: String,

    /// How many partitions it is to have. A key's new records may then go to another one
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    #[arg(required_unless_present = "replication_factor")]
    #[arg(conflicts_with_all = ["throttle", "disable_rack_aware"])]
    partitions: Option<i32>,

    /// How many replicas each is to have. It waits for the new ones, and Ctrl-C cancels them
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    #[arg(conflicts_with_all = ["partitions", "replica_assignment"])]
    replication_factor: Option<i16>,

    #[command(flatten)]
    copying: planning::Copying,

    /// The brokers of all its partitions. Those of the present ones are not changed
    #[arg(long, value_name = "1:2,2:3", value_delimiter = ',', value_parser = values::replicas)]
    replica_assignment: Vec<Vec<i32>>,

    /// Succeed if it does not exist
    #[arg(long)]
    if_exists: bool,
}

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    match command {
        Command::Create(arguments) => create(arguments, session, output).await,
        Command::List { exclude_internal } => {
            session.note_hidden_topics().await?;
            let topics = session.admin.list_topics().await?;
            let listed = topics.iter().filter(|topic| !(exclude_internal && topic.is_internal));
            output.show(Vec::from_iter(listed.map(summary)))
        }
        Command::Describe(arguments) => describe(arguments, session, output).await,
        Command::Alter(arguments) => alter(arguments, session, output).await,
        Command::Delete { topic, if_exists } => delete(topic, if_exists, session, output).await,
    }
}

async fn create(arguments: Create, session: &Session, output: Output) -> anyhow::Result<()> {
    let name = &arguments.topic;
    let topic = NewTopic::new(name)
        .partitions(arguments.partitions.unwrap_or(-1))
        .replication_factor(arguments.replication_factor.unwrap_or(-1))
        .replicas(&arguments.replica_assignment);
    let topic = arguments.config.iter().fold(topic, |topic, (key, value)| topic.config(key, value));
    let (created, sentence) = match session.admin.create_topic(topic).await {
        Ok(()) => (true, format!("Created topic {name}.")),
        Err(error) if arguments.if_not_exists && has_code(&error, TOPIC_EXISTS) => {
            (false, format!("Topic {name} exists already."))
        }
        Err(error) => return Err(error.into()),
    };
    output.done(sentence, json!({"topic": name, "created": created}))
}

async fn alter(arguments: Alter, session: &Session, output: Output) -> anyhow::Result<()> {
    let Alter {
        topic: name,
        partitions,
        replication_factor,
        copying,
        replica_assignment,
        if_exists,
    } = arguments;
    let partitions = partitions.unwrap_or(0);
    if ![0, partitions as usize].contains(&replica_assignment.len()) {
        let reason = format!("--replica-assignment must list every partition, {partitions} in all");
        return Err(Exit::Usage.because(reason));
    }
    let present = match session.admin.describe_topics(&[&name]).await {
        Err(error) if if_exists && has_code(&error, UNKNOWN_TOPIC) => {
            let value = json!({"topic": name, "partitions": null});
            return output.done(format!("There is no topic {name}."), value);
        }
        topics => topics?.iter().map(|topic| topic.partitions.len()).sum(),
    };
    if let Some(factor) = replication_factor {
        planning::set_factor(&name, factor as usize, copying, session).await?;
        let sentence = format!("Topic {name} now has {}.", counted(factor as usize, "replica"));
        return output.done(sentence, json!({"topic": name, "replication_factor": factor}));
    }
    let new_replicas = replica_assignment.get(present..).unwrap_or_default();
    session.admin.grow_topic(&name, partitions, new_replicas).await?;
    let sentence = format!("Topic {name} now has {}.", counted(partitions as usize, "partition"));
    output.done(sentence, json!({"topic": name, "partitions": partitions}))
}

async fn delete(
    mut names: Vec<String>,
    if_exists: bool,
    session: &Session,
    output: Output,
) -> anyhow::Result<()> {
    names.sort();
    names.dedup();
    if !if_exists {
        // With one name misspelt, none is deleted.
        session.admin.describe_topics(&names).await?;
    }
    let mut deleted = Vec::new();
    for name in names {
        match session.admin.delete_topic(&name).await {
            Err(error) if if_exists && has_code(&error, UNKNOWN_TOPIC) => {}
            outcome => deleted.push(outcome.map(|()| name)?),
        }
    }
    let sentence = match &deleted[..] {
        [] => "There is no such topic.".to_owned(),
        [name] => format!("Deleted topic {name}."),
        names => format!("Deleted {}: {}.", counted(names.len(), "topic"), names.join(", ")),
    };
    output.done(sentence, json!({"deleted": deleted}))
}

async fn describe(arguments: Describe, session: &Session, output: Output) -> anyhow::Result<()> {
    let filters = [
        (arguments.under_replicated_partitions, Condition::UnderReplicated),
        (arguments.under_min_isr_partitions, Condition::UnderMinIsr),
        (arguments.at_min_isr_partitions, Condition::AtMinIsr),
        (arguments.unavailable_partitions, Condition::Unavailable),
    ];
    let filters = Vec::from_iter(filters.into_iter().filter_map(|(on, it)| on.then_some(it)));
    // With a filter, an empty list says that all is well.
    let mut topics = if filters.is_empty() && arguments.topic.is_empty() {
        session.note_hidden_topics().await?;
        session.admin.list_topics().await?
    } else {
        session.topics(&arguments.topic).await?
    };
    topics.retain(|topic| !(arguments.exclude_internal && topic.is_internal));
    if !filters.is_empty() {
        let replication = Replication::describe(session, &topics).await?;
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let chosen =
            partitions.filter(|it| filters.iter().any(|&filter| replication.is(it, filter)));
        return output.show(Vec::from_iter(chosen.map(partition_row)));
    }

    let resources = Vec::from_iter(topics.iter().map(|it| ConfigResource::Topic(it.name.clone())));
    let configs = match session.admin.describe_configs(&resources, None).await {
        Err(error) if has_code(&error, TOPIC_DENIED) => {
            note(format_args!(
                "the settings are left out, as they need the DescribeConfigs permission"
            ));
            BTreeMap::new()
        }
        configs => configs?,
    };
    let is_tiered = |resource| {
        let mut entries = configs.get(resource).into_iter().flatten();
        entries.any(|it| it.name == "remote.storage.enable" && it.value.as_deref() == Some("true"))
    };
    let tiered = topics.iter().zip(&resources).filter(|(_, it)| is_tiered(it));
    let sizes = tiered_sizes(session, tiered.map(|it| it.0)).await;
    let described = topics.iter().zip(&resources).map(|(topic, resource)| {
        let row = |partition: &PartitionDescription| match is_tiered(resource) {
            true => tiered_row(partition, sizes.get(&partition.id)),
            false => partition_row(partition),
        };
        let own = configs
            .get(resource)
            .into_iter()
            .flatten()
            .filter(|entry| entry.source == ConfigSource::Topic);
        json!({
            "topic": topic.name,
            "id": topic.id,
            "replication_factor": replication_factor(topic),
            "configs": BTreeMap::from_iter(own.map(|entry| (&entry.name, &entry.value))),
            "partitions": Vec::from_iter(topic.partitions.iter().map(row)),
        })
    });
    output.show(Vec::from_iter(described))
}

/// From the leaders. One that does not answer leaves its partitions without.
async fn tiered_sizes(
    session: &Session,
    topics: impl Iterator<Item = &TopicDescription>,
) -> BTreeMap<TopicPartition, TieredSize> {
    let leaders = topics.flat_map(|topic| &topic.partitions).filter_map(|it| it.leader);
    let mut sizes = BTreeMap::new();
    for leader in BTreeSet::from_iter(leaders) {
        match session.admin.tiered_sizes(leader).await {
            Ok(own) => sizes.extend(own),
            Err(error) => note(format_args!("broker {leader} has not told its sizes: {error}")),
        }
    }
    sizes
}

fn tiered_row(partition: &PartitionDescription, size: Option<&TieredSize>) -> Value {
    let mut row = partition_row(partition);
    row["local_bytes"] = size.map(|it| it.local_bytes).into();
    // A leader that cannot reach the bucket knows neither.
    row["remote_bytes"] = size.and_then(|it| it.remote_end.and(Some(it.remote_bytes))).into();
    row["remote_end"] = size.and_then(|it| it.remote_end).into();
    if let Some(size) = size.filter(|it| it.restored_end.is_some()) {
        row["restored_end"] = size.restored_end.into();
        row["restored_timestamp"] = size.restored_timestamp.and_then(values::show_datetime).into();
    }
    row
}

fn summary(topic: &TopicDescription) -> Value {
    json!({
        "topic": topic.name,
        "partitions": topic.partitions.len(),
        "replication_factor": replication_factor(topic),
    })
}

/// The least, since a partition has more replicas while it moves.
fn replication_factor(topic: &TopicDescription) -> Option<usize> {
    topic.partitions.iter().map(|partition| partition.replicas.len()).min()
}

fn partition_row(partition: &PartitionDescription) -> Value {
    json!({
        "topic": partition.id.topic,
        "partition": partition.id.partition,
        "leader": partition.leader,
        "leader_epoch": partition.leader_epoch,
        "replicas": partition.replicas,
        "isr": partition.isr,
        "offline": partition.offline,
    })
}
