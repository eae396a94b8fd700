//! `ringmill group`.

mod describe;
mod offsets;
mod reset;
mod transfer;

use ringmill_client::admin::GroupDescription;
use serde_json::json;

use crate::{
    failure::Exit,
    output::{Output, counted},
    session::Session,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the groups, each with its lag in records
    #[command(after_help = "Examples:
  ringmill group list --state Empty
  ringmill group list --protocol share")]
    List {
        /// Only those in these states, such as Stable or Empty, with commas between
        #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = STATES)]
        state: Vec<String>,

        /// Only those of these types, with commas between
        #[arg(long, visible_alias = "type", value_delimiter = ',', ignore_case = true)]
        #[arg(value_parser = ["classic", "consumer", "share", "streams"])]
        protocol: Vec<String>,
    },

    /// Show a group's members, and its lag in records and in seconds
    #[command(after_help = "\
LAG-SECONDS is the age of the oldest record that the group has not committed, or in a share group
is not done with.

Examples:
  ringmill group describe --group billing
  ringmill group describe --all-groups --json")]
    Describe(describe::Arguments),

    /// Move the offsets of a group that has no members
    #[command(after_help = "Examples:
  ringmill group reset-offsets --group billing --topic orders --to-earliest
  ringmill group reset-offsets --group billing --topic orders:0,1 --shift-by -100 --execute
  ringmill group reset-offsets --group billing --all-topics --by-duration PT1H --execute
  ringmill group reset-offsets --group workers --share --topic jobs --to-earliest --execute")]
    ResetOffsets(reset::Arguments),

    /// Print committed offsets, in the CSV of `kafka-consumer-groups.sh --export`
    #[command(after_help = "Examples:
  ringmill group export --group billing > billing.csv
  ringmill group export --all-groups > offsets.csv")]
    Export(transfer::Export),

    /// Commit the offsets in such a file, for groups that have no members
    #[command(after_help = "Examples:
  ringmill group import --group billing billing.csv
  ringmill group import offsets.csv --execute")]
    Import(transfer::Import),

    /// Delete groups that have no members, and their offsets
    #[command(after_help = "Example:\n  ringmill group delete --group billing")]
    Delete {
        /// Its id. May be repeated
        #[arg(long, required = true)]
        group: Vec<String>,
    },
}

const STATES: [&str; 7] = [
    "Empty",
    "Stable",
    "PreparingRebalance",
    "CompletingRebalance",
    "Assigning",
    "Reconciling",
    "NotReady",
];

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    match command {
        Command::List { state, protocol } => list(&state, &protocol, session, output).await,
        Command::Describe(arguments) => describe::run(arguments, session, output).await,
        Command::ResetOffsets(arguments) => reset::run(arguments, session, output).await,
        Command::Export(arguments) => transfer::export(arguments, session, output).await,
        Command::Import(arguments) => transfer::import(arguments, session, output).await,
        Command::Delete { group } => delete(group, session, output).await,
    }
}

async fn list(
    states: &[String],
    protocols: &[String],
    session: &Session,
    output: Output,
) -> anyhow::Result<()> {
    session.note_hidden_groups().await?;
    let mut groups = session.admin.list_groups().await?;
    let allows = |wanted: &[String], found: &str| {
        wanted.is_empty() || wanted.iter().any(|it| it.eq_ignore_ascii_case(found))
    };
    groups.retain(|group| allows(states, &group.state) && allows(protocols, &group.protocol));
    let lags = describe::total_lags(&groups, session).await?;
    let rows = groups.iter().zip(lags).map(|(group, lag)| {
        json!({
            "group": group.id,
            "state": group.state,
            "protocol": group.protocol,
            "coordinator": group.coordinator,
            "lag": lag,
        })
    });
    output.show(Vec::from_iter(rows))
}

async fn delete(mut ids: Vec<String>, session: &Session, output: Output) -> anyhow::Result<()> {
    ids.sort();
    ids.dedup();
    // If one cannot go, none does.
    for id in &ids {
        require_empty(id, &session.admin.describe_group(id).await?.ok_or_else(|| missing(id))?)?;
    }
    for id in &ids {
        session.admin.delete_group(id).await?;
    }
    let sentence = match &ids[..] {
        [id] => format!("Deleted group {id}."),
        ids => format!("Deleted {}: {}.", counted(ids.len(), "group"), ids.join(", ")),
    };
    output.done(sentence, json!({"deleted": ids}))
}

fn missing(id: &str) -> anyhow::Error {
    Exit::NotFound.because(format!("there is no group {id}"))
}

fn require_empty(id: &str, group: &GroupDescription) -> anyhow::Result<()> {
    let members = counted(group.members.len(), "member");
    anyhow::ensure!(group.members.is_empty(), "group {id} has {members}; stop its consumers first");
    Ok(())
}
