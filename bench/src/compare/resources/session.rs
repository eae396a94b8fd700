//! The CPU of a consumer's fetch, with and without idle partitions in its fetch session.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_lite::future::try_zip;
use kafka_protocol::messages::{
    FetchRequest,
    fetch_request::{FetchPartition, FetchTopic},
};
use ringmill_core::batch::Batch;

use crate::{
    compare::{
        cluster::Cluster,
        probe::Probe,
        results::{Figure, Run},
        row::Row,
        scenario::Scenario,
        usage::ThreadTimes,
        workload::Workload,
    },
    load::wire::{check, topic_name},
};

/// Later versions name topics by id.
const FETCH_VERSION: i16 = 12;
/// One of the probe's batches fits, and two do not.
const PARTITION_BYTES: i32 = 100;
const MAX_WAIT_MS: i32 = 10_000;

/// All runs use the same partitions, and the two sessions take turns.
pub async fn measure(cluster: &Cluster<'_>) -> anyhow::Result<()> {
    let (harness, row) = (cluster.harness, Row::IdleSession);
    let count = harness.options.scale(Workload::of(row).context("the row has no load")?.partitions);
    let idle = Scenario::set_up(cluster, row, cluster.subject).await?.topic;
    let topic = cluster.create_topic("busy", 1, &[]).await?;
    let mut producer = cluster.probe(&cluster.brokers[0]);
    let first =
        cluster.retry(Duration::from_millis(10), async || producer.produce(&topic, 0).await);
    let mut end = first.await? + 1;
    cluster.finish_segments().await?;

    for _ in 0..harness.options.runs(row) {
        let mut run = Run::new(row, cluster.subject);
        for (idle_partitions, tail, ready) in [
            (0, Figure::TailMicros, Figure::FetchMicros),
            (count, Figure::WideTailMicros, Figure::WideFetchMicros),
        ] {
            let mut session = Session::open(cluster, &topic, (&idle, idle_partitions)).await?;
            let start = end;
            let follow = async || {
                try_zip(session.fetch(end, Vec::new()), producer.produce(&topic, 0)).await?;
                end += 1;
                Ok(())
            };
            run.set(tail, micros_each(cluster, follow).await?);
            cluster.finish_segments().await?;
            let mut offsets = (start..end).cycle();
            let read = async || session.fetch(offsets.next().unwrap_or(start), Vec::new()).await;
            run.set(ready, micros_each(cluster, read).await?);
        }
        run.set(Figure::Size, count.into());
        harness.record.add(run);
    }
    Ok(())
}

/// Repeats `step` for the row's time, and gives the CPU of the broker's threads for each.
async fn micros_each(
    cluster: &Cluster<'_>,
    mut step: impl AsyncFnMut() -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let (harness, process) = (cluster.harness, cluster.brokers[0].process()?);
    let (runtime, time) = (&harness.clients.runtime, harness.options.bound(Row::IdleSession).time);
    let repeating = async {
        let (before, end, mut steps) = (ThreadTimes::named(&process, "")?, runtime.now() + time, 0);
        while steps == 0 || runtime.now() < end {
            step().await?;
            steps += 1;
        }
        Ok(ThreadTimes::named(&process, "")?.since(&before).as_secs_f64() * 1e6 / f64::from(steps))
    };
    harness.profile(repeating).await
}

/// An incremental fetch session, in which only one partition ever has records.
struct Session<'a> {
    probe: Probe<'a>,
    topic: &'a str,
    id: i32,
    epoch: i32,
}

impl<'a> Session<'a> {
    async fn open(
        cluster: &Cluster<'a>,
        topic: &'a str,
        (idle, count): (&str, i32),
    ) -> anyhow::Result<Session<'a>> {
        let mut session =
            Session { probe: cluster.probe(&cluster.brokers[0]), topic, id: 0, epoch: 0 };
        // Each holds one record.
        let idle = (count > 0).then(|| fetch_topic(idle, count, 1));
        session.fetch(0, Vec::from_iter(idle)).await?;
        Ok(session)
    }

    /// Fails unless it gets the record at `offset`, within the session.
    async fn fetch(&mut self, offset: i64, mut topics: Vec<FetchTopic>) -> anyhow::Result<()> {
        topics.insert(0, fetch_topic(self.topic, 1, offset));
        let request = FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_min_bytes(1)
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_topics(topics);
        let response = self.probe.call(&request, FETCH_VERSION).await?;
        check(response.error_code)?;
        ensure!(response.session_id != 0, "it gives no fetch session");
        (self.id, self.epoch) = (response.session_id, self.epoch + 1);
        let mut first = None;
        for partition in response.responses.iter().flat_map(|topic| &topic.partitions) {
            check(partition.error_code)?;
            if let Some(batch) = Batch::all(partition.records.as_deref().unwrap_or_default()).next()
            {
                ensure!(
                    first.replace(batch.base_offset().0).is_none(),
                    "an idle partition has records"
                );
            }
        }
        ensure!(first == Some(offset), "a fetch of offset {offset} got {first:?}");
        Ok(())
    }
}

fn fetch_topic(name: &str, partitions: i32, offset: i64) -> FetchTopic {
    let at = FetchPartition::default()
        .with_fetch_offset(offset)
        .with_partition_max_bytes(PARTITION_BYTES);
    let partitions = (0..partitions).map(|index| at.clone().with_partition(index)).collect();
    FetchTopic::default().with_topic(topic_name(name)).with_partitions(partitions)
}
