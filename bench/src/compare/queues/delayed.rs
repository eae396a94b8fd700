//! The memory that records take while a share group holds them back.

use std::time::Duration;

use anyhow::{Context, ensure};
use procfs::process::ClearRefs;
use ringmill_client::ProducerRecord;

use super::{ShareGroup, commit};
use crate::compare::{
    cluster::Cluster,
    results::{Figure, Run},
    row::Row,
};

const PARTITIONS: i32 = 3;
const HEADER: &str = "due";
const HEADER_SETTING: &str = "ringmill.share.delay.header";
const HOUR_MS: i64 = 3_600_000;
const VALUE: [u8; 100] = [b'.'; 100];
/// For a broker to pass over all delayed records.
const POLL_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn measure(cluster: &Cluster<'_>) -> anyhow::Result<()> {
    let (harness, count) = (cluster.harness, cluster.harness.options.delayed_records());
    let topic = cluster.create_topic("delayed", PARTITIONS, &[]).await?;
    Box::pin(write(cluster, &topic, count)).await?;
    cluster.finish_segments().await?;

    // A group without the setting reads the same records first, so that buffers are not counted.
    let control = ShareGroup::create(cluster, "control", &topic, &[]).await?;
    take(&control, count + PARTITIONS as u64, |_| true).await?;
    cluster.settle().await?;

    let (broker, mut run) = (&cluster.brokers[0], Run::new(Row::QueueDelayed, cluster.subject));
    broker.process()?.clear_refs(ClearRefs::PeakRSS).context("cannot reset its peak memory")?;
    run.set(Figure::ResidentBytes, broker.peak_bytes()? as f64);
    let group =
        ShareGroup::create(cluster, "delaying", &topic, &[(HEADER_SETTING, HEADER)]).await?;
    harness.profile(take(&group, PARTITIONS as u64, |is_delayed| !is_delayed)).await?;
    group.check_lag(count).await?;
    run.set(Figure::PeakResidentBytes, broker.peak_bytes()? as f64);
    run.set(Figure::Size, count as f64);
    harness.record.add(run);
    Ok(())
}

/// Each record is due at a time of its own, so that no two can be kept as one range. The last of
/// each partition is due at once, and its delivery shows that the broker has seen all others.
async fn write(cluster: &Cluster<'_>, topic: &str, count: u64) -> anyhow::Result<()> {
    let clients = cluster.harness.clients;
    let producer = clients.producer(&cluster.config()).await?;
    let (first_due, mut random) =
        (clients.runtime.wall_clock_ms() + HOUR_MS, fastrand::Rng::with_seed(0));
    let record = |partition| ProducerRecord::new(topic).partition(partition).value(&VALUE);
    for partition in (0..PARTITIONS).cycle().take(count as usize) {
        let due = (first_due + random.i64(0..HOUR_MS)).to_string();
        producer.send(record(partition).headers(&[(HEADER, Some(due.as_bytes()))])).await?;
    }
    for partition in 0..PARTITIONS {
        producer.send(record(partition)).await?;
    }
    Ok(producer.flush().await?)
}

/// Accepts `count` records. `may_come` is told whether each has the header.
async fn take(
    group: &ShareGroup<'_>,
    count: u64,
    may_come: fn(bool) -> bool,
) -> anyhow::Result<()> {
    let (mut consumer, mut taken) = (group.consumer().await?, 0);
    while taken < count {
        let records = consumer.poll(POLL_TIMEOUT).await?;
        ensure!(!records.is_empty(), "it delivers {taken} of the {count} records that are due");
        let is_timely = records.iter().all(|record| may_come(record.headers().next().is_some()));
        ensure!(is_timely, "it delivers a record before its time");
        taken += records.len() as u64;
    }
    commit(&mut consumer).await?;
    Ok(consumer.close().await?)
}
