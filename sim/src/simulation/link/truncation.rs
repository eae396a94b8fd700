//! An unclean election at the source drops records that the mirror has. The mirror must stop, and
//! keep them.

use ringmill_client::{Admin, NewTopic};
use ringmill_controller::metadata::links::Stop;
use ringmill_core::{Offset, PartitionId, runtime::sim::Crash};
use ringmill_link::messages::Action;

use super::checks::produce;
use crate::simulation::{Failure, World, ensure};

/// It has no promises, so the invariants leave it out.
pub const UNCLEAN_TOPIC: &str = "unclean";

/// Does nothing unless the source has two brokers, either of which its quorum can do without.
pub fn run(source: &mut World) -> Result<(), Failure> {
    let (spec, is_damaged) = (&source.spec, |id: usize| source.nodes[id].disk_faults.is_damaged);
    let is_spare = |&id: &usize| spec.controllers().len() >= 3 || !spec.roles[id].is_controller();
    let [first, second, ..] = Vec::from_iter(spec.brokers().into_iter().filter(is_spare))[..]
    else {
        return Ok(());
    };
    // A damaged node may yet refuse to start, and the controller must move no replica.
    if (0..source.nodes.len()).any(is_damaged)
        || spec.settings.iter().any(|it| it.contains("auto.rebalance"))
    {
        return Ok(());
    }
    let id = create(source, [first, second])?;
    produce(source, id, None, 3)?;
    source.settle()?;
    source.crash(second, Crash::Kill)?;
    let lost = source.rng.i32(1..6);
    let end = Offset(produce(source, id, None, lost)? + i64::from(lost));
    source.in_peer(|target| {
        target.wait_until("the mirror has the records", |target| {
            (0..target.nodes.len()).for_each(|id| target.start(id));
            target.is_healthy() && ends(target).all(|it| it == end) && ends(target).count() > 0
        })
    })?;

    // The link then first sees the source when that may have grown past the mirror again.
    let is_paused = source.rng.u8(..4) > 0;
    if is_paused {
        source.in_peer(|target| super::commands::ask_link(target, Action::Pause))?;
    }
    source.crash(first, Crash::Kill)?;
    source.start(second);
    for _ in 0..source.rng.u8(1..12) {
        produce(source, id, None, 1)?;
    }
    source.settle()?;
    source.in_peer(|target| {
        let victim = target.rng.usize(..target.nodes.len());
        target.crash(victim, Crash::Kill)?;
        target.start(victim);
        if is_paused {
            super::commands::ask_link(target, Action::Resume)?;
        }
        let is_stopped = |target: &World| {
            let Some(image) = target.newest_image() else { return false };
            let mirror = image.topic(UNCLEAN_TOPIC).and_then(|it| image.links().mirror(it.id));
            mirror.is_some_and(|it| matches!(it.stop, Some(Stop::Truncated(_))))
        };
        target.wait_until("the truncation is noticed", |target| {
            (0..target.nodes.len()).for_each(|id| target.start(id));
            is_stopped(target) || ends(target).any(|it| it > end)
        })?;
        target.settle()?;
        ensure!(
            ends(target).all(|it| it == end),
            "the mirror has not stayed at {end}, where its source truncated"
        );
        target.state.count("a link's source truncates");
        Ok(())
    })
}

fn ends(target: &World) -> impl Iterator<Item = Offset> {
    let mirrors = target.replicas().filter(|(_, it)| it.topic() == UNCLEAN_TOPIC);
    mirrors.map(|(_, it)| it.log().high_watermark().offset)
}

fn create(source: &mut World, brokers: [usize; 2]) -> Result<PartitionId, Failure> {
    let topic = NewTopic::new(UNCLEAN_TOPIC)
        .replicas(&[brokers.map(|id| id as i32).into()])
        .config("min.insync.replicas", 1)
        .config("unclean.leader.election.enable", true);
    let id = source.perform("the topic is created", async move |client| {
        let create = async || {
            let admin = Admin::connect(&client.runtime, &client.network, &client.config()).await?;
            _ = admin.create_topic(topic.clone()).await;
            Ok(admin.describe_topics(&[UNCLEAN_TOPIC]).await?.remove(0).id)
        };
        client.retry(create).await
    })?;
    Ok(PartitionId { topic: id.parse().expect("it is an id"), index: 0 })
}
