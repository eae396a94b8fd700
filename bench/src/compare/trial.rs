//! One measured run of one row on one cluster.

use std::time::Duration;

use super::{
    broker::Kind,
    cluster::Cluster,
    results::{Figure, Run, Subject},
    row::Row,
    scenario::{Outcome, Scenario},
    usage::{ThreadTimes, own_cpu},
    warm_up::{QUIET_SHARE, busiest_compilers},
};

/// Gives one run, or one for each part of the load.
pub async fn measure(
    cluster: &Cluster<'_>,
    scenario: &mut Scenario<'_>,
    row: Row,
    subject: Subject,
) -> anyhow::Result<Vec<Run>> {
    let options = cluster.harness.options;
    let mut bound = options.bound(subject, row);
    // The journal holds batches, which may be larger or smaller than their values.
    bound.min_bytes = (bound.min_bytes as f64 / scenario.stored_share()).ceil() as u64;
    bound.max_bytes = bound.max_bytes.max(bound.min_bytes);
    prepare(cluster, scenario, row, subject, bound.max_bytes).await?;
    let (topic, read_before) = (scenario.topic.clone(), cluster.disk_reads()?);
    let metering = meter(cluster, Run::new(row, subject), Some(&topic), scenario.run(bound));
    let (mut run, outcome) = Box::pin(metering).await?;
    if row == Row::Drain {
        scenario.check_backlog(cluster.disk_reads()? - read_before).await?;
        cluster.harness.await_idle(cluster).await?;
        run.set_usual(&scenario.time_producers_alone(bound.time).await?);
    } else if cluster.kind() == Some(Kind::Ringmill) && !row.only_reads() {
        let stored = outcome.tally.bytes as f64 * scenario.stored_share();
        run.set(Figure::JournalPasses, stored / options.journal_bytes(row) as f64);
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

/// Leaves the broker idle, the file system synced, and the memory that its cache needs at hand.
async fn prepare(
    cluster: &Cluster<'_>,
    scenario: &Scenario<'_>,
    row: Row,
    subject: Subject,
    max_bytes: u64,
) -> anyhow::Result<()> {
    let (host, Some(kind)) = (cluster.harness.host, cluster.kind()) else { return Ok(()) };
    if row.only_reads() {
        cluster.finish_segments().await?;
    }
    cluster.settle().await?;
    host.sync()?;
    let cache_bytes = (max_bytes + max_bytes / 2) * cluster.brokers.len() as u64;
    if row == Row::Drain {
        scenario.evict_backlog()?;
    }
    match (row, kind) {
        _ if cluster.harness.options.quick || row.only_reads() => Ok(()),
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
    load: impl Future<Output = anyhow::Result<Outcome>>,
) -> anyhow::Result<(Run, Outcome)> {
    cluster.harness.profile(Box::pin(account(cluster, run, topic, load))).await
}

async fn account(
    cluster: &Cluster<'_>,
    mut run: Run,
    topic: Option<&str>,
    load: impl Future<Output = anyhow::Result<Outcome>>,
) -> anyhow::Result<(Run, Outcome)> {
    let (host, runtime) = (cluster.harness.host, &cluster.harness.clients.runtime);
    let (kernel, compilers) = (ThreadTimes::kernel_storage()?, cluster.compilers()?);
    let (written_before, all_before) = (host.bytes_written()?, cluster.cpu()?);
    // A broker that has run for days has finished compiling, so that is not charged.
    let used = || -> anyhow::Result<_> {
        let compiling = cluster.compiled_since(&compilers)?;
        Ok(((cluster.cpu()? - all_before).saturating_sub(compiling.iter().sum()), compiling))
    };
    let (own_before, start) = (own_cpu()?, runtime.now());
    let outcome = load.await?;
    let (end, own_after_load, (during_load, compiling)) = (runtime.now(), own_cpu()?, used()?);
    let (whole_time, time) = (end - start, outcome.time.unwrap_or(end - start));
    run.set(Figure::LoadBusy, (own_after_load - own_before).div_duration_f64(whole_time));
    if cluster.kind().is_none() {
        set_rates(&mut run, &outcome, time, Duration::ZERO);
        return Ok((run, outcome));
    }

    let (mut sync_time, mut sync_cpu) = Default::default();
    if !run.row.only_reads() {
        host.sync()?;
        // Part of the writing back is done by the thread that asks for it.
        (sync_time, sync_cpu) = (runtime.now() - end, own_cpu()? - own_after_load);
        cluster.finish_segments().await?;
        run.set(Figure::SyncSeconds, sync_time.as_secs_f64());
    }
    let kernel_cpu = ThreadTimes::kernel_storage()?.since(&kernel) + sync_cpu;
    let (cpu, records) = (used()?.0 + kernel_cpu, outcome.tally.records + outcome.beside.records);
    run.set(Figure::CpuMicrosPerRecord, cpu.as_secs_f64() * 1e6 / records as f64);
    run.set(Figure::KernelShare, kernel_cpu.div_duration_f64(cpu));
    run.set(Figure::BrokerBusy, during_load.div_duration_f64(whole_time));
    set_rates(&mut run, &outcome, time, sync_time);
    let reads = run.row.only_reads() || matches!(run.row, Row::Drain | Row::FanOut);
    if let (false, Some(before), Some(after)) = (reads, written_before, host.bytes_written()?) {
        run.set(Figure::DiskBytesPerByte, (after - before) as f64 / outcome.tally.bytes as f64);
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
