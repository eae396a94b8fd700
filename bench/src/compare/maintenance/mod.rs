//! The rows in which a broker compacts or deletes, and what that costs a producer.

mod compaction;
mod control;
mod dataset;
mod endurance;
mod retention;

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use procfs::process::ClearRefs;
use ringmill_core::runtime::Tick;

use super::{
    cluster::Cluster,
    results::{Figure, Run},
    row::Row,
    scenario::Scenario,
};

/// Lets the producer's buffers and the JVM's code settle before anything counts.
const LEAD_IN: Duration = Duration::from_secs(5);
/// How often a partition's files are listed, and so the resolution of the time.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub async fn measure(cluster: &Cluster<'_>, row: Row) -> anyhow::Result<()> {
    let run = match row {
        Row::PacedRetention => return Box::pin(endurance::measure(cluster)).await,
        Row::Retention => Box::pin(retention::measure(cluster.harness, cluster)).await?,
        _ => Box::pin(compaction::measure(cluster.harness, cluster)).await?,
    };
    cluster.harness.record.add(run);
    Ok(())
}

/// Times the row's producer during `maintenance`, and then without it. `maintenance` gives the moment at
/// which it ended, and the records that fall due up to `aftermath` later count too.
async fn beside_producer(
    cluster: &Cluster<'_>,
    row: Row,
    aftermath: Duration,
    maintenance: impl Future<Output = anyhow::Result<Tick>>,
) -> anyhow::Result<Run> {
    let (harness, subject) = (cluster.harness, cluster.subject);
    let (runtime, bound) = (&harness.clients.runtime, harness.options.bound(row));
    let mut scenario = Scenario::set_up(cluster, row, subject).await?;
    scenario.time_producers_alone(LEAD_IN.min(bound.time)).await?;

    harness.await_idle(cluster).await?;
    let (broker, mut run) = (&cluster.brokers[0], Run::new(row, subject));
    broker.process()?.clear_refs(ClearRefs::PeakRSS).context("cannot reset its peak memory")?;
    run.set(Figure::ResidentBytes, broker.peak_bytes()? as f64);
    let start = runtime.now();
    let working = async {
        let end = maintenance.await? + aftermath;
        runtime.sleep_until(end).await;
        Ok(end)
    };
    let (end, during, _) = harness.profile(scenario.time_producers(working)).await?;
    run.set(Figure::PeakResidentBytes, broker.peak_bytes()? as f64);
    run.set(Figure::Seconds, (end - start - aftermath).as_secs_f64());
    run.set_latencies(&during);

    // Afterwards, since only then is it known how long a comparable time is.
    harness.await_idle(cluster).await?;
    run.set_usual(&scenario.time_producers_alone((end - start).min(bound.time)).await?);
    scenario.read_back().await?;
    Ok(run)
}

/// Each file's name, size and time of writing. A file that goes meanwhile is left out.
fn list(dir: &Path) -> anyhow::Result<BTreeSet<(String, u64, SystemTime)>> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((entry.file_name().into_string().ok()?, metadata.len(), metadata.modified().ok()?))
    };
    let entries = fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    Ok(entries.flatten().filter_map(describe).collect())
}
