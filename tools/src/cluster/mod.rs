//! `ringmill cluster`.

mod can_stop;
mod cordon;
mod elect;
mod health;
mod loads;
mod moving;
pub mod planning;
pub mod replication;
mod throttle;

use std::collections::BTreeMap;

use ringmill_client::{
    Error,
    admin::{Broker, Quorum, QuorumMember},
};
use serde_json::{Value, json};

use crate::{
    failure::{CLUSTER_DENIED, Exit, has_code},
    output::{Output, counted, note, print},
    session::Session,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the brokers, the active controller and its epoch, and the quorum. Exits with 3 if no
    /// controller answers
    #[command(after_help = "Example:\n  ringmill cluster describe --json")]
    Describe,

    /// Check the controllers, brokers and partitions. Exits with 5 if anything is wrong
    #[command(after_help = "Examples:
  until ringmill cluster health; do sleep 5; done
  until ringmill cluster health --can-stop 3; do sleep 5; done")]
    Health {
        /// Only check that stopping this node would refuse no write, and keep the quorum
        #[arg(long, value_name = "NODE")]
        can_stop: Option<i32>,
    },

    /// Hand partitions back to their preferred leaders, or elect from outside the ISR
    #[command(after_help = "Examples:
  ringmill cluster elect-leaders --all-topic-partitions
  ringmill cluster elect-leaders --election-type unclean --topic orders --partition 3")]
    ElectLeaders(elect::Arguments),

    /// Spread replicas and preferred leaders evenly, by number, bytes and traffic
    #[command(after_help = "Examples:
  ringmill cluster rebalance
  ringmill cluster rebalance --execute --throttle 100000000")]
    Rebalance {
        /// The brokers to use, with commas between. Others are drained [default: all that run]
        #[arg(long, value_name = "IDS", value_delimiter = ',')]
        broker_list: Vec<i32>,

        #[command(flatten)]
        options: planning::Options,
    },

    /// Cordon a broker, and move all replicas off it and no others
    #[command(after_help = "Examples:
  ringmill cluster drain 3
  ringmill cluster drain 3 --execute")]
    Drain {
        /// Its id. It need not be running. Several may be given
        #[arg(required = true, value_name = "BROKER")]
        brokers: Vec<i32>,

        #[command(flatten)]
        options: planning::Options,
    },

    /// Forget a broker that has been drained and stopped
    #[command(after_help = "Example:\n  ringmill cluster unregister --id 3")]
    Unregister {
        /// The broker
        #[arg(long)]
        id: i32,
    },
}

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    match command {
        Command::Describe => describe(session, output).await,
        Command::Health { can_stop: None } => health::run(session, output).await,
        Command::Health { can_stop: Some(node) } => can_stop::run(node, session, output).await,
        Command::ElectLeaders(arguments) => elect::run(arguments, session, output).await,
        Command::Rebalance { broker_list, options } => {
            planning::run(planning::Goal::Rebalance(broker_list), options, session, output).await
        }
        Command::Drain { brokers, options } => {
            planning::run(planning::Goal::Drain(brokers), options, session, output).await
        }
        Command::Unregister { id } => unregister(id, session, output).await,
    }
}

async fn describe(session: &Session, output: Output) -> anyhow::Result<()> {
    let cluster = session.admin.describe_cluster().await?;
    let is_counted = !session.note_hidden_topics().await?;
    let topics = session.admin.list_topics().await?;
    // The brokers are worth seeing without a controller too.
    let answer = session.admin.describe_quorum().await;
    let mut outcome = Ok(());
    match &answer {
        Ok(_) => {}
        Err(error @ Error::TimedOut { .. }) => {
            warn_of_stale_metadata(output)?;
            outcome = Err(Exit::Unreachable.because(format!("no controller answers: {error}")));
        }
        Err(error) if has_code(error, CLUSTER_DENIED) => {
            note("the quorum is left out, as it needs the Describe permission on the cluster")
        }
        Err(error) => note(format_args!("the quorum is left out: {error}")),
    }
    let quorum = answer.ok();

    let (mut replicas, mut leaders) =
        (BTreeMap::<i32, usize>::new(), BTreeMap::<i32, usize>::new());
    for partition in topics.iter().flat_map(|topic| &topic.partitions) {
        partition.replicas.iter().for_each(|&id| *replicas.entry(id).or_default() += 1);
        partition.leader.iter().for_each(|&id| *leaders.entry(id).or_default() += 1);
    }
    let brokers = cluster.brokers.iter().map(|broker| {
        json!({
            "broker": broker.id,
            "host": broker.host,
            "port": broker.port,
            "rack": broker.rack,
            "state": if broker.is_fenced { "down" } else { "up" },
            "replicas": is_counted.then(|| replicas.get(&broker.id).unwrap_or(&0)),
            "leaders": is_counted.then(|| leaders.get(&broker.id).unwrap_or(&0)),
        })
    });
    let members = quorum.iter().flat_map(|it| it.members.iter().map(move |at| member_row(it, at)));
    output.show(json!({
        "cluster_id": cluster.id,
        "controller": quorum.as_ref().map(|quorum| quorum.leader),
        "controller_epoch": quorum.as_ref().map(|quorum| quorum.epoch),
        "brokers": Vec::from_iter(brokers),
        "quorum": Vec::from_iter(members),
    }))?;
    outcome
}

/// Only the active controller fences a broker, so without one a dead broker stays `up`. In JSON,
/// a null `controller` says the same.
fn warn_of_stale_metadata(output: Output) -> anyhow::Result<()> {
    match output.json {
        true => Ok(()),
        false => {
            print("No controller answers, so the broker states and counts below are stale.\n\n")
        }
    }
}

fn member_row(quorum: &Quorum, member: &QuorumMember) -> Value {
    let role = match member.is_voter {
        true if member.id == quorum.leader => "leader",
        true => "voter",
        false => "observer",
    };
    json!({
        "node": member.id,
        "role": role,
        "directory_id": member.directory_id,
        "log_end_offset": member.end_offset,
        "lag": (quorum.high_watermark - member.end_offset).max(0),
    })
}

async fn unregister(id: i32, session: &Session, output: Output) -> anyhow::Result<()> {
    let topics = session.every_topic().await?;
    let held = topics.iter().flat_map(|it| &it.partitions).filter(|it| it.replicas.contains(&id));
    let held = held.count();
    anyhow::ensure!(held == 0, "broker {id} holds {}; drain it first", counted(held, "replica"));
    let is_running = live_broker(&session.admin.describe_cluster().await?.brokers, id).is_ok();
    anyhow::ensure!(!is_running, "broker {id} is running; stop it first");
    session.admin.unregister_broker(id).await?;
    output.done(format!("Broker {id} is no longer registered."), json!({"unregistered": id}))
}

pub fn live_broker(brokers: &[Broker], id: i32) -> anyhow::Result<&Broker> {
    match brokers.iter().find(|broker| broker.id == id) {
        Some(broker) if !broker.is_fenced => Ok(broker),
        Some(_) => Err(Exit::Unreachable.because(format!("broker {id} is down"))),
        None => Err(no_such_broker(id)),
    }
}

fn no_such_broker(id: i32) -> anyhow::Error {
    Exit::NotFound.because(format!("there is no broker {id}"))
}
