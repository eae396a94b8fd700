//! The rows in which a broker compacts or deletes, and what that costs a producer of another topic.

mod compaction;
mod dataset;
mod retention;

use std::{
    collections::BTreeSet,
    fmt, fs,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use procfs::process::{ClearRefs, Process};
use ringmill_core::runtime::Tick;

use super::{
    Rig, broker::Kind, cluster::Cluster, report::Results, row::Row, show_progress, stage::Stage,
};
use crate::load::Latencies;

/// Lets the producer's buffers and the JVM's code settle before anything counts.
const LEAD_IN: Duration = Duration::from_secs(5);
/// How often a partition's files are listed, and so the resolution of the time.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub struct UpkeepSample {
    /// From the change of the topic's configs to the last change in its files.
    pub time: Duration,
    pub during: Tail,
    /// Of the same load with no upkeep.
    pub usual: Tail,
    /// Resident bytes just before the upkeep, and the most during it.
    pub resident_bytes: u64,
    pub peak_bytes: u64,
}

/// The producer's slowest acknowledgements.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tail {
    pub p99_ms: f64,
    pub max_ms: f64,
}

impl fmt::Display for UpkeepSample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let UpkeepSample { time, during, usual, resident_bytes, peak_bytes } = self;
        write!(f, "{time:.1?}; p99 {:.2} ms, max {:.1} ms; ", during.p99_ms, during.max_ms)?;
        write!(f, "without it {:.2} and {:.1} ms; ", usual.p99_ms, usual.max_ms)?;
        write!(f, "{} MiB resident, then up to {}", resident_bytes >> 20, peak_bytes >> 20)
    }
}

/// Each broker runs alone, since an idle JVM on the core would show in the percentiles.
pub async fn measure(rig: &Rig<'_>, rows: &[Row], results: &mut Results) -> anyhow::Result<()> {
    for kind in (0..rig.options.upkeep_runs()).flat_map(|_| [Kind::Ringmill, Kind::Kafka]) {
        let Some(cluster) = rig.start_if_chosen(kind, rows[0]).await? else { continue };
        for &row in rows {
            let sample = match row {
                Row::Retention => cluster.watch(retention::measure(rig, &cluster)).await?,
                _ => cluster.watch(compaction::measure(rig, &cluster)).await?,
            };
            show_progress(row, &cluster, &sample.to_string());
            results.add_upkeep(row, kind, sample);
        }
    }
    Ok(())
}

/// Times the row's producer during `upkeep`, and then without it. `upkeep` gives the moment at
/// which it ended, and the records that fall due up to `aftermath` later count too.
async fn beside_producer(
    rig: &Rig<'_>,
    cluster: &Cluster<'_>,
    row: Row,
    aftermath: Duration,
    upkeep: impl Future<Output = anyhow::Result<Tick>>,
) -> anyhow::Result<UpkeepSample> {
    let (runtime, bound) = (&rig.clients.runtime, rig.options.bound(cluster.kind, row));
    let mut stage = Stage::set_up(rig.clients, cluster, row, bound).await?;
    let wait_until = async |end| {
        runtime.sleep_until(end).await;
        Ok(end)
    };
    time_producer(&mut stage, wait_until(runtime.now() + LEAD_IN.min(bound.time))).await?;

    rig.await_calm(cluster).await?;
    let process = cluster.brokers[0].process()?;
    process.clear_refs(ClearRefs::PeakRSS).context("cannot reset its peak memory")?;
    let (resident_bytes, start) = (peak_resident_bytes(&process)?, runtime.now());
    let working = async { wait_until(upkeep.await? + aftermath).await };
    let (end, during) = time_producer(&mut stage, working).await?;
    let (window, peak_bytes) = (end - start, peak_resident_bytes(&process)?);

    // Afterwards, since only then is it known how long a comparable time is.
    rig.await_calm(cluster).await?;
    let waiting = wait_until(runtime.now() + window.min(bound.time));
    let (_, usual) = time_producer(&mut stage, waiting).await?;
    stage.read_back().await?;
    Ok(UpkeepSample { time: window - aftermath, during, usual, resident_bytes, peak_bytes })
}

/// Runs the paced producer during `work`. Gives the moment that `work` names, and the latency of
/// the records that were due by then.
async fn time_producer(
    stage: &mut Stage<'_>,
    work: impl Future<Output = anyhow::Result<Tick>>,
) -> anyhow::Result<(Tick, Tail)> {
    let mut acknowledged = Vec::new();
    let (end, _) = stage.produce_during(work, &mut |records| acknowledged.push(records)).await?;
    let mut latencies = Latencies::default();
    for records in acknowledged.iter().filter(|records| records.at <= end + records.latency) {
        latencies.record(records.latency, records.tally.records);
    }
    Ok((end, Tail { p99_ms: latencies.percentile_ms(99.0), max_ms: latencies.max_ms() }))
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

fn peak_resident_bytes(process: &Process) -> anyhow::Result<u64> {
    Ok(process.status()?.vmhwm.context("it has exited")? << 10)
}
