//! The rows without a load: starting, restarting and idling.

use std::time::Duration;

use anyhow::Context;
use rustix::process::Signal;

use super::{
    cluster::Cluster,
    results::{Figure, Run},
    row::Row,
    scenario::Scenario,
    usage::ThreadTimes,
};

pub async fn measure_start(cluster: &Cluster<'_>) -> anyhow::Result<()> {
    let mut run = watch_idle(cluster, Row::Idle).await?;
    run.set(Figure::Seconds, cluster.ready_after.as_secs_f64());
    cluster.harness.record.add(run);
    Ok(())
}

/// Creates the row's partitions and leaves them there. All runs watch the same ones.
pub async fn measure_idle_partitions(cluster: &Cluster<'_>, row: Row) -> anyhow::Result<()> {
    let topic = Scenario::set_up(cluster, row, cluster.subject).await?.topic;
    cluster.finish_segments().await?;
    for _ in 0..cluster.harness.options.runs(row) {
        cluster.harness.record.add(watch_idle(cluster, row).await?);
    }
    cluster.check_in_sync(&[&topic]).await.context("it did not stay whole while idle")
}

/// Kills the broker as soon as it has acknowledged the data, and fails if any is lost.
pub async fn measure_restart(cluster: &Cluster<'_>) -> anyhow::Result<()> {
    let (harness, bytes) = (cluster.harness, cluster.harness.options.restart_bytes());
    let mut scenario = Scenario::set_up(cluster, Row::Restart, cluster.subject).await?;
    scenario.fill(bytes).await?;
    cluster.brokers[0].signal(Signal::KILL)?;
    let restarting = async {
        let start = cluster.restart().await?;
        scenario.reach_every_partition().await?;
        Ok(start)
    };
    let start = harness.profile(restarting).await?;
    let mut run = Run::new(Row::Restart, cluster.subject);
    run.set(Figure::Seconds, (harness.clients.runtime.now() - start).as_secs_f64());
    run.set(Figure::Size, bytes as f64);
    scenario.read_back().await?;
    harness.record.add(run);
    Ok(())
}

/// Of several brokers, gives the highest figures.
async fn watch_idle(cluster: &Cluster<'_>, row: Row) -> anyhow::Result<Run> {
    let time = Duration::from_secs(if cluster.harness.options.quick { 1 } else { 5 });
    cluster.settle().await?;
    let mut watched = Vec::new();
    for broker in &cluster.brokers {
        let process = broker.process()?;
        watched.push((ThreadTimes::named(&process, "")?, process));
    }
    let idling = async {
        cluster.harness.clients.runtime.sleep(time).await;
        Ok(())
    };
    cluster.harness.profile(idling).await?;
    let (mut cpu, mut resident_kib) = (Duration::ZERO, 0);
    for (before, process) in watched {
        cpu = cpu.max(ThreadTimes::named(&process, "")?.since(&before));
        resident_kib = resident_kib.max(process.status()?.vmrss.context("it has exited")?);
    }
    let mut run = Run::new(row, cluster.subject);
    run.set(Figure::IdleBusy, cpu.div_duration_f64(time));
    run.set(Figure::ResidentBytes, (resident_kib << 10) as f64);
    Ok(run)
}
