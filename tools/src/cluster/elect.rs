//! `ringmill cluster elect-leaders`.

use ringmill_client::admin::Election;
use serde_json::json;

use crate::{
    output::{Output, counted, note},
    partitions::partitions_of,
    session::Session,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Whom to elect
    #[arg(long, value_enum, ignore_case = true, default_value = "preferred")]
    election_type: ElectionType,

    /// Only in this topic
    #[arg(long, required_unless_present = "all_topic_partitions")]
    topic: Option<String>,

    /// Only in these partitions of it, with commas between
    #[arg(long, requires = "topic", value_delimiter = ',')]
    partition: Vec<i32>,

    /// In every partition
    #[arg(long, conflicts_with_all = ["topic", "partition"])]
    all_topic_partitions: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ElectionType {
    /// The first replica, if it is in sync
    Preferred,
    /// Any live replica of a partition without a leader. Acknowledged records may be lost
    Unclean,
}

pub async fn run(arguments: Arguments, session: &Session, output: Output) -> anyhow::Result<()> {
    let topics = session.topics(arguments.topic.as_slice()).await?;
    let election = match arguments.election_type {
        ElectionType::Preferred => Election::Preferred,
        ElectionType::Unclean => Election::Unclean,
    };
    let partitions = partitions_of(&topics, &arguments.partition)?;
    let outcomes = session.admin.elect_leaders(election, &partitions).await?;
    if outcomes.is_empty() && !output.json {
        note("no partition needs an election");
    }
    output.show(Vec::from_iter(outcomes.iter().map(|(partition, outcome)| {
        json!({
            "topic": partition.topic,
            "partition": partition.partition,
            "elected": outcome.is_ok(),
            "error": outcome.as_ref().err().map(ToString::to_string),
        })
    })))?;
    let failed = outcomes.values().filter(|outcome| outcome.is_err()).count();
    anyhow::ensure!(failed == 0, "{} failed", counted(failed, "election"));
    Ok(())
}
