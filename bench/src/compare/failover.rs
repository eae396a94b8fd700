//! One failure of a partition's leader, and the time until another broker acknowledges in its place.
//!
//! A client would wait out its request timeout on a leader that hangs, so probes do the timing.

use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::Signal;

use super::{
    Harness,
    broker::Broker,
    cluster::Cluster,
    probe::Probe,
    results::{Figure, Role, Run, Variant},
    row::Row,
    scenario::Scenario,
};

/// The resolution of the figure. Each attempt costs a broker one Metadata request.
const PROBE_PAUSE: Duration = Duration::from_millis(10);
/// A session runs from the last heartbeat, so a failure comes at a random point between two.
const HEARTBEAT_INTERVAL_MS: u64 = 2000;
/// How long the load runs before a failure, at least.
const LEAD_IN: Duration = Duration::from_secs(1);

/// Makes all runs on the one cluster. The victims' roles come in the same order for both brokers.
pub async fn measure(cluster: &Cluster<'_>, row: Row) -> anyhow::Result<()> {
    let harness = cluster.harness;
    for wanted in
        [Role::Standby, Role::Controller].into_iter().cycle().take(harness.options.runs(row).into())
    {
        let (role, outage) = fail_leader(harness, cluster, row, wanted).await?;
        let mut run =
            Run { variant: Some(Variant::Victim(role)), ..Run::new(row, cluster.subject) };
        run.set(Figure::Seconds, outage.as_secs_f64());
        harness.record.add(run);
    }
    Ok(())
}

/// Fails a leader in the role `wanted` if there is one, and gives its role and the outage. Leaves
/// the cluster whole, with no topic.
async fn fail_leader(
    harness: &Harness<'_>,
    cluster: &Cluster<'_>,
    row: Row,
    wanted: Role,
) -> anyhow::Result<(Role, Duration)> {
    let signal = if row == Row::ClusterKill { Signal::KILL } else { Signal::STOP };
    let mut scenario = Scenario::set_up(cluster, row, cluster.subject).await?;
    // A new topic, so that each broker leads a partition whatever has failed before.
    let topic = cluster.create_topic("probe", cluster.brokers.len() as i32, &[]).await?;
    cluster.settle().await?;
    let loaded_topic = scenario.topic.clone();
    let failing = async {
        let phase = Duration::from_millis(fastrand::u64(..HEARTBEAT_INTERVAL_MS));
        harness.clients.runtime.sleep(LEAD_IN + phase).await;
        let (victim, partition, role) = choose_victim(cluster, &topic, wanted).await?;
        let outage = time_outage(harness, cluster, victim, (&topic, partition), signal).await?;
        victim.restart_or_resume()?;
        cluster.await_in_sync(&[&topic, &loaded_topic]).await?;
        Ok((role, outage))
    };
    let failover = harness.profile(scenario.stream_during(failing)).await?;
    scenario.read_back().await?;
    scenario.tear_down().await?;
    cluster.delete_topic(&topic).await?;
    Ok(failover)
}

/// A broker, a partition that it leads, and its role.
async fn choose_victim<'a>(
    cluster: &'a Cluster<'_>,
    topic: &str,
    wanted: Role,
) -> anyhow::Result<(&'a Broker, i32, Role)> {
    let mut probe = cluster.probe(&cluster.brokers[0]);
    let controller = cluster.retry(PROBE_PAUSE, async || probe.controller().await).await?;
    let led = probe.leaders(topic).await?.into_iter().filter_map(|(partition, leader)| {
        let broker = cluster.brokers.iter().find(|broker| broker.id == leader)?;
        Some((
            broker,
            partition,
            if leader == controller { Role::Controller } else { Role::Standby },
        ))
    });
    led.min_by_key(|&(_, _, role)| role != wanted).context("no partition has a leader")
}

async fn time_outage(
    harness: &Harness<'_>,
    cluster: &Cluster<'_>,
    victim: &Broker,
    (topic, partition): (&str, i32),
    signal: Signal,
) -> anyhow::Result<Duration> {
    let others = cluster.brokers.iter().filter(|other| other.id != victim.id);
    let mut survivors: Vec<_> = others.map(|broker| cluster.probe(broker)).collect();
    for survivor in &mut survivors {
        // Connects it, ahead of the clock.
        survivor.leaders(topic).await?;
    }
    let mut doomed = cluster.probe(victim);
    let before =
        cluster.retry(PROBE_PAUSE, async || doomed.produce(topic, partition).await).await?;

    let start = harness.clients.runtime.now();
    victim.signal(signal)?;
    let resuming = cluster.retry(PROBE_PAUSE, async || {
        survivors.rotate_left(1);
        produce_to_new_leader(&mut survivors, topic, partition).await
    });
    let after = resuming.await.context("acknowledgements never resumed")?;
    ensure!(after > before, "the new leader lacks offset {before}, which was acknowledged");
    Ok(harness.clients.runtime.now() - start)
}

/// Asks the first of `survivors` who leads.
async fn produce_to_new_leader(
    survivors: &mut [Probe<'_>],
    topic: &str,
    partition: i32,
) -> anyhow::Result<i64> {
    let leaders = survivors[0].leaders(topic).await?;
    let leader = survivors.iter_mut().find(|probe| leaders.contains(&(partition, probe.broker_id)));
    leader.context("no survivor leads the partition")?.produce(topic, partition).await
}
