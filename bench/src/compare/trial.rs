//! One measured run of one row on one cluster.

use std::time::Duration;

use super::{
    broker::Kind,
    cluster::Cluster,
    host::SECTOR_BYTES,
    results::{Figure, Run, Subject, Variant},
    row::{Part, Row},
    scenario::{Outcome, Scenario},
    usage::{ThreadTimes, context_switches, load_cpu, thread_cpu},
    warm_up::{QUIET_SHARE, busiest_compilers},
};

/// A run's bytes grow with the cores, up to this multiple.
const MOST_GROWTH: usize = 8;

/// Gives one run, or one for each part of the load.
pub async fn measure(
    cluster: &Cluster<'_>,
    scenario: &mut Scenario<'_>,
    row: Row,
    subject: Subject,
) -> anyhow::Result<Vec<Run>> {
    let (harness, mut run) = (cluster.harness, Run::new(row, subject));
    let mut bound = harness.options.bound(row);
    if let Some(cores) = harness.session.cores() {
        bound.max_bytes *= cores.min(MOST_GROWTH) as u64;
        run.variant = Some(Variant::Cores(cores as u32));
        if cluster.kind().is_some() {
            run.set(Figure::SharedCpus, harness.placement.shared() as f64);
        }
    }
    prepare(cluster, scenario, row, subject, bound.max_bytes).await?;
    let (topic, read_before) = (scenario.topic.clone(), cluster.disk_reads()?);
    let metering = meter(cluster, run, Some(&topic), scenario.threads(), scenario.run(bound));
    let (mut run, outcome) = Box::pin(metering).await?;
    if row == Row::Drain {
        scenario.check_backlog(cluster.disk_reads()? - read_before).await?;
        cluster.harness.await_idle(cluster).await?;
        run.set_usual(&scenario.time_producers_alone(bound.time).await?);
    }
    if let (Some(Kind::Ringmill), [broker]) = (cluster.kind(), &cluster.brokers[..]) {
        run.set(Figure::PeakResidentBytes, broker.peak_bytes()? as f64);
    }
    if outcome.parts.is_empty() {
        return Ok(vec![run]);
    }
    let part = |(variant, part): &(_, Outcome)| {
        let mut own = Run { variant: Some(*variant), figures: [].into(), ..run.clone() };
        set_rates(&mut own, part, part.time.unwrap_or_default(), Duration::ZERO);
        own
    };
    Ok(outcome.parts.iter().map(part).collect())
}

/// Leaves the broker idle, the file system synced, and the memory for Kafka's page cache at hand.
async fn prepare(
    cluster: &Cluster<'_>,
    scenario: &Scenario<'_>,
    row: Row,
    subject: Subject,
    max_bytes: u64,
) -> anyhow::Result<()> {
    let (host, Some(kind)) = (cluster.harness.host, cluster.kind()) else { return Ok(()) };
    match row.only_reads() || subject == Subject::RingmillLongRunning {
        true if kind == Kind::Ringmill => cluster.finish_segments().await?,
        _ => cluster.settle().await?,
    }
    host.sync()?;
    let cache_bytes = (max_bytes + max_bytes / 2) * cluster.brokers.len() as u64;
    if row == Row::Drain {
        scenario.evict_backlog()?;
    }
    match (row, kind) {
        _ if cluster.harness.options.quick || row.only_reads() => Ok(()),
        // No JVM has run just before, and nothing large has been freed.
        _ if subject == Subject::RingmillLongRunning || row.part() == Part::Shards => Ok(()),
        // Freeing much memory would bring the host's stalls, to a percentile or to every commit.
        (Row::Paced | Row::FanOut | Row::ClusterPaced, _) | (_, Kind::Ringmill) => {
            host.await_idle_disk()
        }
        _ if subject == Subject::KafkaFlush => host.await_idle_disk(),
        (Row::OfferedLoad | Row::Drain, Kind::Kafka) => {
            host.touch_and_free(cache_bytes)?;
            host.await_idle_disk()
        }
        (_, Kind::Kafka) => host.touch_and_free(cache_bytes),
    }
}

/// Runs `load`, and fills `run` with what it costs until all that it writes is on disk. The ISRs
/// of `topic` must stay whole. Of an external cluster, only rates and latencies can be seen.
pub async fn meter(
    cluster: &Cluster<'_>,
    run: Run,
    topic: Option<&str>,
    load_threads: usize,
    load: impl Future<Output = anyhow::Result<Outcome>>,
) -> anyhow::Result<(Run, Outcome)> {
    cluster.harness.profile(Box::pin(account(cluster, run, topic, load_threads, load))).await
}

async fn account(
    cluster: &Cluster<'_>,
    mut run: Run,
    topic: Option<&str>,
    load_threads: usize,
    load: impl Future<Output = anyhow::Result<Outcome>>,
) -> anyhow::Result<(Run, Outcome)> {
    let (host, runtime) = (cluster.harness.host, &cluster.harness.clients.runtime);
    let (kernel, disk_before) = (ThreadTimes::kernel_storage()?, host.disk_stat()?);
    let (switches_before, all_before) = (context_switches()?, cluster.cpu()?);
    let timed = async {
        let (own_before, start) = (load_cpu()?, runtime.now());
        let outcome = load.await?;
        Ok((outcome, runtime.now() - start, load_cpu()? - own_before))
    };
    // A broker that has run for days has finished compiling, so that is not charged.
    let ((outcome, whole_time, own), compiling) = cluster.count_compiling(timed).await?;
    let mut uncharged: Duration = compiling.iter().sum();
    let during_load = (cluster.cpu()? - all_before).saturating_sub(uncharged);
    let time = outcome.time.unwrap_or(whole_time);
    run.set(Figure::LoadBusy, own.div_duration_f64(whole_time) / load_threads as f64);
    if cluster.kind().is_none() {
        set_rates(&mut run, &outcome, time, Duration::ZERO);
        return Ok((run, outcome));
    }

    let records = outcome.tally.records + outcome.beside.records;
    let switches = context_switches()? - switches_before;
    run.set(Figure::SwitchesPerRecord, switches as f64 / records as f64);
    if let (Some(before), Some(after)) = (&disk_before, host.disk_stat()?) {
        let per_second = |count: u64| count as f64 / whole_time.as_secs_f64();
        run.set(Figure::DiskWritesPerSecond, per_second(after.writes - before.writes));
        if let Some((before, after)) = before.flushes.zip(after.flushes) {
            run.set(Figure::DiskFlushesPerSecond, per_second(after - before));
        }
    }

    let (mut sync_time, mut sync_cpu) = Default::default();
    if !run.row.only_reads() {
        let finishing = async {
            let (start, own_before) = (runtime.now(), thread_cpu()?);
            host.sync()?;
            // Part of the writing back is done by the thread that asks for it.
            (sync_time, sync_cpu) = (runtime.now() - start, thread_cpu()? - own_before);
            cluster.finish_segments().await
        };
        uncharged += cluster.count_compiling(finishing).await?.1.iter().sum::<Duration>();
        run.set(Figure::SyncSeconds, sync_time.as_secs_f64());
    }
    let kernel_cpu = ThreadTimes::kernel_storage()?.since(&kernel) + sync_cpu;
    let cpu = (cluster.cpu()? - all_before).saturating_sub(uncharged) + kernel_cpu;
    run.set(Figure::CpuMicrosPerRecord, cpu.as_secs_f64() * 1e6 / records as f64);
    run.set(Figure::KernelShare, kernel_cpu.div_duration_f64(cpu));
    let cpus = cluster.harness.placement.brokers.len() as f64;
    run.set(Figure::BrokerBusy, during_load.div_duration_f64(whole_time) / cpus);
    set_rates(&mut run, &outcome, time, sync_time);
    let reads = run.row.only_reads() || matches!(run.row, Row::Drain | Row::FanOut);
    if let (false, Some(before), Some(after)) = (reads, disk_before, host.disk_stat()?) {
        let written = (after.sectors_written - before.sectors_written) * SECTOR_BYTES;
        run.set(Figure::DiskBytesPerByte, written as f64 / outcome.tally.bytes as f64);
    }
    run.has_lost_replica = cluster.check_in_sync(topic.as_slice()).await.is_err();
    if cluster.kind() == Some(Kind::Kafka) && !cluster.harness.options.quick {
        let share = busiest_compilers(&compiling, whole_time);
        run.set(Figure::CompilersBusy, share);
        run.is_compiling = share > QUIET_SHARE;
    }
    Ok((run, outcome))
}

fn set_rates(run: &mut Run, outcome: &Outcome, time: Duration, sync_time: Duration) {
    // Elsewhere Kafka would write back beside a longer run, on a disk with time to spare.
    let sync_time = if run.row == Row::Bulk { sync_time } else { Duration::ZERO };
    let (records, seconds) = (outcome.tally.records as f64, (time + sync_time).as_secs_f64());
    run.set(Figure::RecordsPerSecond, records / seconds);
    run.set(Figure::AcknowledgedPerSecond, records / time.as_secs_f64());
    if outcome.tally.bytes > 0 {
        run.set(Figure::BytesPerSecond, outcome.tally.bytes as f64 / seconds);
    }
    if let Some(pace) = outcome.pace {
        run.set(Figure::OfferedPerSecond, pace.records_per_second);
    }
    if run.row == Row::Drain {
        run.set(Figure::Size, outcome.tally.bytes as f64);
    }
    run.set_latencies(&outcome.latencies);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Tally;

    #[test]
    fn writing_back_counts_against_the_rate_only_in_bulk() {
        let outcome = Outcome { tally: Tally::of_unknown(300, 10), ..Outcome::default() };
        let mut run = Run::new(Row::Bulk, Subject::Kafka);
        set_rates(&mut run, &outcome, Duration::from_secs(1), Duration::from_secs(2));
        assert!(run.figures.clone().into_iter().eq([
            (Figure::RecordsPerSecond, 100.0),
            (Figure::BytesPerSecond, 1000.0),
            (Figure::AcknowledgedPerSecond, 300.0),
        ]));
        run.row = Row::Tutorial;
        set_rates(&mut run, &outcome, Duration::from_secs(1), Duration::from_secs(2));
        assert_eq!(run.figures[&Figure::RecordsPerSecond], 300.0);
    }
}
