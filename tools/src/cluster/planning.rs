//! `ringmill cluster rebalance` and `drain`: looks at the cluster, and shows the moves.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use indicatif::DecimalBytes;
use ringmill_client::admin::{Broker, PartitionDescription, TopicDescription, TopicPartition};
use ringmill_controller::planner::{self, Assignment, BrokerInfo, Role, TooFewBrokers};
use serde_json::{Value, json};

use super::{live_broker, moving, no_such_broker};
use crate::{
    output::{Output, counted, note},
    session::Session,
};

#[derive(clap::Args)]
pub struct Options {
    /// Make the moves, and wait for them. Ctrl-C cancels those that are not done
    #[arg(long)]
    execute: bool,

    /// The most bytes a second that each broker sends or fetches for them, or -1 for no limit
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
}

pub struct Move {
    pub partition: TopicPartition,
    pub from: Vec<i32>,
    pub to: Vec<i32>,
    /// Of one replica.
    pub bytes: u64,
}

impl Move {
    pub fn added(&self) -> impl Iterator<Item = i32> {
        self.to.iter().copied().filter(|broker| !self.from.contains(broker))
    }

    pub fn bytes_to_copy(&self) -> u64 {
        self.bytes * self.added().count() as u64
    }
}

pub async fn run(
    goal: Goal,
    options: Options,
    session: &Session,
    output: Output,
) -> anyhow::Result<()> {
    session.require_all_topics().await?;
    let brokers = session.admin.describe_cluster().await?.brokers;
    // Before the topics, so that a move that ends between the two questions is not missed.
    let under_way = session.admin.list_reassignments().await?;
    let topics = session.admin.list_topics().await?;
    let mut moves = Vec::from_iter(interleaved(&topics).into_iter().map(|partition| {
        let without = |all: &[i32], some: &[i32]| {
            Vec::from_iter(all.iter().copied().filter(|broker| !some.contains(broker)))
        };
        let (from, to) = match under_way.get(&partition.id) {
            Some(it) => (without(&it.replicas, &it.adding), without(&it.replicas, &it.removing)),
            None => (partition.replicas.clone(), partition.replicas.clone()),
        };
        Move { partition: partition.id.clone(), from, to, bytes: 0 }
    }));
    plan(&goal, &brokers, !options.disable_rack_aware, &mut moves)?;
    let loads = loads(&brokers, &moves);
    moves.retain(|it| it.from != it.to || under_way.contains_key(&it.partition));
    moves.sort_by(|a, b| a.partition.cmp(&b.partition));
    measure(&mut moves, &topics, session).await?;

    let bytes = moves.iter().map(Move::bytes_to_copy).sum();
    output.show(json!({
        "replicas_to_copy": moves.iter().flat_map(Move::added).count(),
        "bytes_to_copy": bytes,
        "moves": Vec::from_iter(moves.iter().map(move_row)),
        "brokers": loads,
    }))?;
    if !under_way.is_empty() {
        note(format_args!("the plan takes over {} under way", counted(under_way.len(), "move")));
    }
    let summary = format!("{} ({})", counted(moves.len(), "partition"), DecimalBytes(bytes));
    if options.execute {
        let throttle = Some(options.throttle).filter(|&rate| rate > 0);
        moving::execute(&moves, throttle, session).await?;
    }
    note(match (moves.is_empty(), options.execute) {
        (true, _) => "nothing needs to move".to_owned(),
        (false, true) => format!("moved {summary}"),
        (false, false) => format!("this was a dry run; --execute moves {summary}"),
    });
    Ok(())
}

/// Any first part of this order holds an equal share of each topic, and the first are moved first.
fn interleaved(topics: &[TopicDescription]) -> Vec<&PartitionDescription> {
    let mut placed = Vec::from_iter(topics.iter().flat_map(|topic| {
        let place = |number: i32| (f64::from(number) + 0.5) / topic.partitions.len() as f64;
        topic.partitions.iter().map(move |partition| (place(partition.id.partition), partition))
    }));
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    placed.into_iter().map(|(_, partition)| partition).collect()
}

/// Changes where each partition goes.
fn plan(goal: &Goal, brokers: &[Broker], by_rack: bool, moves: &mut [Move]) -> anyhow::Result<()> {
    let holders = moves.iter().flat_map(|it| it.from.iter().chain(&it.to)).copied();
    let ids = Vec::from_iter(BTreeSet::from_iter(brokers.iter().map(|it| it.id).chain(holders)));
    let infos = infos(goal, &ids, brokers, by_rack)?;
    let number = |id: &i32| ids.partition_point(|other| other < id);
    let assignment =
        Assignment::from_iter(moves.iter().map(|it| it.to.iter().map(number).collect()));
    let planned = match goal {
        Goal::Drain(_) => planner::drain(&infos, &assignment),
        Goal::Rebalance(_) => {
            if let Some(&at) =
                assignment.iter().flatten().find(|&&at| infos[at].role == Role::Closed)
            {
                bail!("broker {} is down and holds replicas; start it, or drain it", ids[at]);
            }
            planner::rebalance(&infos, &assignment)
        }
    };
    let planned = planned.or_else(|TooFewBrokers(index)| {
        let Move { partition, to, .. } = &moves[index];
        bail!(
            "{partition} has {}, and too few running brokers remain",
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
    brokers: &[Broker],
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
    }
    let role = |id: i32| match goal {
        Goal::Drain(listed) if listed.contains(&id) => Role::Drained,
        Goal::Rebalance(listed) if !listed.is_empty() && !listed.contains(&id) => Role::Drained,
        _ if live_broker(brokers, id).is_ok() => Role::Open,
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

/// Asks each partition's leader, since only its size is certain to be the whole.
async fn measure(
    moves: &mut [Move],
    topics: &[TopicDescription],
    session: &Session,
) -> anyhow::Result<()> {
    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let leaders = BTreeMap::from_iter(partitions.map(|it| (&it.id, it.leader)));
    let mut led = BTreeMap::<_, Vec<_>>::new();
    for planned in moves {
        let Some(leader) = leaders[&planned.partition] else {
            bail!("{} has no leader to copy from; start one of its brokers", planned.partition);
        };
        led.entry(leader).or_default().push(planned);
    }
    for (leader, moves) in led {
        let sizes = session.admin.replica_sizes(leader).await?;
        moves.into_iter().for_each(|it| it.bytes = *sizes.get(&it.partition).unwrap_or(&0));
    }
    Ok(())
}

fn loads(brokers: &[Broker], partitions: &[Move]) -> Vec<Value> {
    let row = |broker: &Broker| {
        let count =
            |holds: &dyn Fn(&Move) -> bool| partitions.iter().filter(|it| holds(it)).count();
        json!({
            "broker": broker.id,
            "rack": broker.rack,
            "replicas_before": count(&|it| it.from.contains(&broker.id)),
            "replicas_after": count(&|it| it.to.contains(&broker.id)),
            "leaders_before": count(&|it| it.from.first() == Some(&broker.id)),
            "leaders_after": count(&|it| it.to.first() == Some(&broker.id)),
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
