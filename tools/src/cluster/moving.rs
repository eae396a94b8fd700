//! Carries out a plan: throttles, moves, shows the progress, and tidies up however it ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Context;
use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};
use ringmill_client::admin::{Election, TopicPartition};

use super::{planning::Move, throttle};
use crate::{
    failure::Exit,
    output::{counted, note},
    session::{Interrupt, Session},
};

const POLL: Duration = Duration::from_millis(250);
/// Brokers learn of a move's end a little after the controller.
const SETTLING: Duration = Duration::from_secs(10);
/// Where there is no terminal for a bar, a line is printed this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
const BAR: &str = "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {msg}, {eta} left";
const RESUME: &str = "the moves and their throttle may remain; the same command takes them up";

pub async fn execute(moves: &[Move], rate: Option<i64>, session: &Session) -> anyhow::Result<()> {
    let admin = &session.admin;
    let interrupt = Interrupt::listen()?;
    if moves.is_empty() || rate.is_none() {
        if throttle::remove(admin, moves).await? {
            note("removed the throttle of an earlier run");
        }
        if moves.is_empty() {
            return Ok(());
        }
    }
    // These are never cut short, or a change might land after the tidying.
    let start = async {
        if let Some(rate) = rate {
            throttle::set(admin, moves, rate).await?;
            note(format_args!("each broker copies at most {}/s", DecimalBytes(rate as u64)));
        }
        let targets = moves.iter().map(|it| (it.partition.clone(), Some(it.to.clone())));
        admin.reassign(&Vec::from_iter(targets)).await
    };
    let stop = match start.await {
        Err(error) => error.into(),
        Ok(()) => match interrupt.unless(watch(moves, session)).await {
            Some(watched) => return finish(watched, moves, session).await,
            None => Exit::Interrupted.because("interrupted"),
        },
    };
    // Without their throttle they would go on at full speed.
    let cancellations = Vec::from_iter(moves.iter().map(|it| (it.partition.clone(), None)));
    let tidy = async {
        admin.reassign(&cancellations).await?;
        throttle::remove(admin, moves).await
    };
    tidy.await.with_context(|| format!("{stop}, and {RESUME}"))?;
    Err(stop.context("cancelled the unfinished moves, and removed the throttle"))
}

async fn watch(moves: &[Move], Session { admin, runtime, .. }: &Session) -> anyhow::Result<()> {
    let total = moves.iter().map(Move::bytes_to_copy).sum::<u64>();
    let bar = ProgressBar::new(total).with_style(ProgressStyle::with_template(BAR)?);
    let mut next_report = runtime.now() + REPORT_INTERVAL;
    loop {
        let under_way = admin.list_reassignments().await?;
        let left = Vec::from_iter(moves.iter().filter(|it| under_way.contains_key(&it.partition)));
        if left.is_empty() {
            return Ok(());
        }
        let partitions = format!("{} of {} moved", moves.len() - left.len(), moves.len());
        if !bar.is_hidden() {
            bar.set_position(total - bytes_left(&left, admin).await?);
            bar.set_message(partitions);
        } else if runtime.now() >= next_report {
            let bytes = DecimalBytes(bytes_left(&left, admin).await?);
            note(format_args!("{partitions}, {bytes} left"));
            next_report = runtime.now() + REPORT_INTERVAL;
        }
        runtime.sleep(POLL).await;
    }
}

async fn bytes_left(moves: &[&Move], admin: &ringmill_client::Admin) -> anyhow::Result<u64> {
    let mut left = moves.iter().map(|it| it.bytes_to_copy()).sum();
    let targets = BTreeSet::from_iter(moves.iter().flat_map(|it| it.added()));
    for broker in admin.describe_cluster().await?.brokers {
        if targets.contains(&broker.id) && !broker.is_fenced {
            // One that is restarting only holds the bar up.
            let sizes = admin.replica_sizes(broker.id).await.unwrap_or_default();
            let arriving = moves.iter().filter(|it| it.added().any(|id| id == broker.id));
            let copied =
                arriving.filter_map(|it| Some(it.load.bytes.min(*sizes.get(&it.partition)?)));
            left -= copied.sum::<u64>();
        }
    }
    Ok(left)
}

async fn finish(
    watched: anyhow::Result<()>,
    moves: &[Move],
    session: &Session,
) -> anyhow::Result<()> {
    watched.context(RESUME)?;
    throttle::remove(&session.admin, moves).await.context(RESUME)?;
    let moved = confirm(moves, session).await?;
    let outcomes = session.admin.elect_leaders(Election::Preferred, &moved).await?;
    let failed = outcomes.values().filter(|outcome| outcome.is_err()).count();
    if failed > 0 {
        note(format_args!("{} could not take the lead yet", counted(failed, "preferred leader")));
    }
    Ok(())
}

/// A move also ends when someone cancels it, or deletes its topic. Gives those that are left.
async fn confirm(moves: &[Move], session: &Session) -> anyhow::Result<Vec<TopicPartition>> {
    let deadline = session.runtime.now() + SETTLING;
    loop {
        let partitions =
            session.admin.list_topics().await?.into_iter().flat_map(|it| it.partitions);
        let actual = BTreeMap::from_iter(partitions.map(|it| (it.id, it.replicas)));
        let remaining = moves.iter().filter(|it| actual.contains_key(&it.partition));
        let Some(astray) = remaining.clone().find(|it| actual[&it.partition] != it.to) else {
            return Ok(remaining.map(|it| it.partition.clone()).collect());
        };
        let (partition, replicas) = (&astray.partition, &actual[&astray.partition]);
        anyhow::ensure!(
            session.runtime.now() < deadline,
            "{partition} has ended up on {replicas:?}; someone else has changed its move"
        );
        session.runtime.sleep(POLL).await;
    }
}
