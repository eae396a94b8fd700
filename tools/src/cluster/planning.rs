//! `ringmill cluster rebalance` and `drain`, and a new replication factor: looks at the cluster, and
//! finds the moves.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use indicatif::DecimalBytes;
use ringmill_client::admin::{
    Broker, ConfigResource, PartitionDescription, TopicDescription, TopicPartition,
};
use ringmill_controller::planner::{self, Assignment, BrokerInfo, Load, Role, TooFewBrokers};
use serde_json::{Value, json};

use super::{cordon, live_broker, loads, moving, no_such_broker};
use crate::{
    output::{Output, counted, note},
    session::Session,
};

#[derive(clap::Args)]
pub struct Options {
    /// Make the moves, and wait for them. Ctrl-C cancels those that are not done
    #[arg(long)]
    execute: bool,

    /// Only these topics, with commas between [default: all]
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,

    #[command(flatten)]
    copying: Copying,
}

#[derive(clap::Args)]
pub struct Copying {
    /// The most bytes a second that each broker sends or fetches for new replicas, or -1 for no limit
    #[arg(long, value_name = "BYTES", default_value_t = 50_000_000)]
    #[arg(allow_negative_numbers = true, value_parser = rate)]
    throttle: i64,

    /// Pay no heed to the brokers' racks
    #[arg(long)]
    disable_rack_aware: bool,
}

pub enum Goal {
    /// Over these brokers, or all that run.
    Rebalance(Vec<i32>),
    Drain(Vec<i32>),
    /// So many replicas of each partition.
    Factor(usize),
}

pub struct Move {
    pub partition: TopicPartition,
    pub from: Vec<i32>,
    pub to: Vec<i32>,
    pub load: Load,
    /// Empty without a leader.
    in_sync: Vec<i32>,
}

struct Plan {
    moves: Vec<Move>,
    brokers: Vec<Value>,
    /// How many of the moves had begun before.
    under_way: usize,
}

impl Move {
    pub fn added(&self) -> impl Iterator<Item = i32> {
        self.to.iter().copied().filter(|broker| !self.from.contains(broker))
    }

    pub fn bytes_to_copy(&self) -> u64 {
        self.load.bytes * self.added().count() as u64
    }
}

impl Copying {
    fn rate(&self) -> Option<i64> {
        Some(self.throttle).filter(|&rate| rate > 0)
    }
}

pub async fn run(
    goal: Goal,
    options: Options,
    session: &Session,
    output: Output,
) -> anyhow::Result<()> {
    let Plan { moves, brokers, under_way } =
        make_plan(&goal, &options.topic, &options.copying, session).await?;
    let bytes = moves.iter().map(Move::bytes_to_copy).sum();
    output.show(json!({
        "replicas_to_copy": moves.iter().flat_map(Move::added).count(),
        "bytes_to_copy": bytes,
        "moves": Vec::from_iter(moves.iter().map(move_row)),
        "brokers": brokers,
    }))?;
    if under_way > 0 {
        note(format_args!("the plan takes over {} under way", counted(under_way, "move")));
    }
    let summary = format!("{} ({})", counted(moves.len(), "partition"), DecimalBytes(bytes));
    if options.execute {
        let moving = moving::execute(&moves, options.copying.rate(), session);
        match &goal {
            Goal::Drain(drained) if options.topic.is_empty() => {
                cordon::during(drained, moving, session).await?
            }
            _ => moving.await?,
        }
    }
    note(match (moves.is_empty(), options.execute) {
        (true, _) => "nothing needs to move".to_owned(),
        (false, true) => format!("moved {summary}"),
        (false, false) => format!("this was a dry run; --execute moves {summary}"),
    });
    Ok(())
}

/// Returns once the new replicas are in sync.
pub async fn set_factor(
    topic: &str,
    factor: usize,
    copying: Copying,
    session: &Session,
) -> anyhow::Result<()> {
    let plan = make_plan(&Goal::Factor(factor), &[topic.to_owned()], &copying, session).await?;
    let resource = [ConfigResource::Topic(topic.to_owned())];
    let described =
        session.admin.describe_configs(&resource, Some(&["min.insync.replicas"])).await?;
    let least =
        described.values().flatten().find_map(|it| it.value.as_ref()?.parse::<usize>().ok());
    if let Some(least) = least.filter(|&least| least > factor) {
        note(format_args!(
            "min.insync.replicas is {least}, but acks=all will wait for only {factor}"
        ));
    }
    moving::execute(&plan.moves, copying.rate(), session).await
}

async fn make_plan(
    goal: &Goal,
    names: &[String],
    copying: &Copying,
    session: &Session,
) -> anyhow::Result<Plan> {
    let brokers = session.admin.describe_cluster().await?.brokers;
    if names.is_empty() {
        session.require_all_topics().await?;
    }
    // Before the topics, so that a move that ends between the two questions is not missed.
    let under_way = session.admin.list_reassignments().await?;
    let mut topics = session.topics(names).await?;
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    topics.dedup_by(|a, b| a.name == b.name);
    let loads = loads::measure(&topics, session).await?;
    let mut moves = Vec::from_iter(interleaved(&topics).into_iter().map(|partition| {
        let without = |all: &[i32], some: &[i32]| {
            Vec::from_iter(all.iter().copied().filter(|broker| !some.contains(broker)))
        };
        let (from, to) = match under_way.get(&partition.id) {
            Some(it) => (without(&it.replicas, &it.adding), without(&it.replicas, &it.removing)),
            None => (partition.replicas.clone(), partition.replicas.clone()),
        };
        let load = loads.get(&partition.id).copied().unwrap_or_default();
        let in_sync = partition.leader.map(|_| partition.isr.clone()).unwrap_or_default();
        Move { partition: partition.id.clone(), from, to, load, in_sync }
    }));
    let cordoned = cordon::find(&brokers, session).await?;
    plan(goal, (&brokers, &cordoned), !copying.disable_rack_aware, &mut moves)?;
    let brokers = broker_rows(&brokers, &moves);
    moves.retain(|it| it.from != it.to || under_way.contains_key(&it.partition));
    moves.sort_by(|a, b| a.partition.cmp(&b.partition));
    if let Some(Move { partition, .. }) = moves.iter().find(|it| it.in_sync.is_empty()) {
        bail!("{partition} has no leader to copy from; start one of its brokers");
    }
    let under_way = moves.iter().filter(|it| under_way.contains_key(&it.partition)).count();
    Ok(Plan { moves, brokers, under_way })
}

fn interleaved(topics: &[TopicDescription]) -> Vec<&PartitionDescription> {
    let mut placed = Vec::from_iter(topics.iter().flat_map(|topic| {
        let place = |number: i32| planner::place(number as usize, topic.partitions.len());
        topic.partitions.iter().map(move |partition| (place(partition.id.partition), partition))
    }));
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    placed.into_iter().map(|(_, partition)| partition).collect()
}

/// Changes where each partition goes.
fn plan(
    goal: &Goal,
    (brokers, cordoned): (&[Broker], &[i32]),
    by_rack: bool,
    moves: &mut [Move],
) -> anyhow::Result<()> {
    let holders = moves.iter().flat_map(|it| it.from.iter().chain(&it.to)).copied();
    let ids = Vec::from_iter(BTreeSet::from_iter(brokers.iter().map(|it| it.id).chain(holders)));
    let infos = infos(goal, &ids, (brokers, cordoned), by_rack)?;
    let number = |id: &i32| ids.partition_point(|other| other < id);
    let assignment =
        Assignment::from_iter(moves.iter().map(|it| it.to.iter().map(number).collect()));
    let loads = Vec::from_iter(moves.iter().map(|it| it.load));
    let planned = match *goal {
        Goal::Drain(_) => planner::drain(&infos, &assignment, &loads),
        Goal::Rebalance(_) => {
            let is_down =
                |at: usize| infos[at].role == Role::Closed && !cordoned.contains(&ids[at]);
            if let Some(&at) = assignment.iter().flatten().find(|&&at| is_down(at)) {
                bail!("broker {} is down and holds replicas; start it, or drain it", ids[at]);
            }
            planner::rebalance(&infos, &assignment, &loads)
        }
        Goal::Factor(factor) => {
            let is_in_sync = |index: usize, at: usize| moves[index].in_sync.contains(&ids[at]);
            let Ok(planned) = planner::resize(&infos, &assignment, &loads, |_| factor, is_in_sync)
            else {
                bail!(
                    "too few brokers run, and are not cordoned, for {}",
                    counted(factor, "replica")
                );
            };
            Ok(planned)
        }
    };
    let planned = planned.or_else(|TooFewBrokers(index)| {
        let Move { partition, to, .. } = &moves[index];
        bail!(
            "{partition} has {}, and too few running brokers remain that are not cordoned",
            counted(to.len(), "replica")
        )
    })?;
    for (planned_move, replicas) in moves.iter_mut().zip(planned) {
        planned_move.to = replicas.into_iter().map(|at| ids[at]).collect();
    }
    Ok(())
}

fn infos(
    goal: &Goal,
    ids: &[i32],
    (brokers, cordoned): (&[Broker], &[i32]),
    by_rack: bool,
) -> anyhow::Result<Vec<BrokerInfo>> {
    match goal {
        Goal::Rebalance(listed) => {
            listed.iter().try_for_each(|&id| live_broker(brokers, id).map(drop))?
        }
        Goal::Drain(listed) => listed
            .iter()
            .find(|id| !ids.contains(id))
            .map_or(Ok(()), |&id| Err(no_such_broker(id)))?,
        Goal::Factor(_) => {}
    }
    let role = |id: i32| match goal {
        Goal::Drain(listed) if listed.contains(&id) => Role::Drained,
        Goal::Rebalance(listed) if !listed.is_empty() && !listed.contains(&id) => Role::Drained,
        _ if live_broker(brokers, id).is_ok() && !cordoned.contains(&id) => Role::Open,
        _ => Role::Closed,
    };
    let rack = |id: i32| brokers.iter().find(|it| it.id == id && by_rack)?.rack.as_ref();
    let open = ids.iter().copied().filter(|&id| role(id) == Role::Open);
    let (racked, bare): (Vec<_>, Vec<_>) = open.partition(|&id| rack(id).is_some());
    ensure!(
        racked.is_empty() || bare.is_empty(),
        "broker {} has no rack, and others have; set broker.rack, or give --disable-rack-aware",
        bare[0]
    );
    let racks = Vec::from_iter(BTreeSet::from_iter(ids.iter().map(|&id| rack(id))));
    let info =
        |&id: &i32| BrokerInfo { rack: racks.partition_point(|it| *it < rack(id)), role: role(id) };
    Ok(ids.iter().map(info).collect())
}

fn broker_rows(brokers: &[Broker], partitions: &[Move]) -> Vec<Value> {
    let row = |broker: &Broker| {
        let before = || partitions.iter().filter(|it| it.from.contains(&broker.id));
        let after = || partitions.iter().filter(|it| it.to.contains(&broker.id));
        json!({
            "broker": broker.id,
            "rack": broker.rack,
            "replicas_before": before().count(),
            "replicas_after": after().count(),
            "leaders_before": before().filter(|it| it.from[0] == broker.id).count(),
            "leaders_after": after().filter(|it| it.to[0] == broker.id).count(),
            "bytes_before": before().map(|it| it.load.bytes).sum::<u64>(),
            "bytes_after": after().map(|it| it.load.bytes).sum::<u64>(),
            "traffic_before": before().map(|it| it.load.bytes_per_second).sum::<u64>(),
            "traffic_after": after().map(|it| it.load.bytes_per_second).sum::<u64>(),
        })
    };
    brokers.iter().map(row).collect()
}

fn move_row(planned: &Move) -> Value {
    json!({
        "topic": planned.partition.topic,
        "partition": planned.partition.partition,
        "from": planned.from,
        "to": planned.to,
        "bytes": planned.bytes_to_copy(),
    })
}

fn rate(text: &str) -> Result<i64, &'static str> {
    let rate = text.parse().ok().filter(|&rate| rate == -1 || rate > 0);
    rate.ok_or("write a whole number of bytes a second, or -1")
}
