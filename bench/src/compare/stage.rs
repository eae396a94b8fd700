//! A row's topic and clients on one cluster, and the load that they make.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use futures_lite::future::try_zip;
use futures_util::future::try_join_all;
use ringmill_client::{Config, Consumer, Position, Records};
use ringmill_core::runtime::Tick;

use super::{
    cluster::Cluster,
    row::{Row, Workload},
};
use crate::load::{Acknowledged, Clients, Content, Latencies, Pace, Producers, Schedule, Tally};

/// What the reading row reads, over and over. It fits either broker's cache, and no CPU's.
const RECENT_BYTES: u64 = 512 << 20;
const READERS: usize = 4;
/// Records that exist are fetched much sooner than this.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How soon a consumer that follows a stream notices its end.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// When a run ends.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub time: Duration,
    /// Extends a run, up to five times its `time`.
    pub min_bytes: u64,
    /// Cuts a run short.
    pub max_bytes: u64,
}

impl Bound {
    fn is_reached(&self, time: Duration, bytes: u64) -> bool {
        bytes >= self.max_bytes
            || time >= self.time && bytes >= self.min_bytes
            || time >= self.time * 5
    }
}

pub struct Outcome {
    pub tally: Tally,
    /// From when a record was due to when a consumer had it, or a commit to its answer.
    pub end_to_end: Option<Latencies>,
}

pub struct Stage<'a> {
    clients: &'a Clients,
    cluster: &'a Cluster<'a>,
    row: Row,
    pace: Option<Pace>,
    pub topic: String,
    producers: Producers,
    /// Everything that the topic holds.
    produced: Tally,
}

impl<'a> Stage<'a> {
    /// Creates the topic and connects the producers. `bound` is that of the runs to come.
    pub async fn set_up(
        clients: &'a Clients,
        cluster: &'a Cluster<'a>,
        row: Row,
        bound: Bound,
    ) -> anyhow::Result<Stage<'a>> {
        let Workload { partitions, producers, values, keys, pace, properties } =
            row.workload().context("the row has no load")?;
        let topic = cluster.create_topic(&row.to_string(), partitions, &[]).await?;

        let set = |config: Config, &(name, value)| config.set(name, value);
        let config = properties.iter().fold(cluster.config(), set);
        let content = Content::new(keys, values, 0);
        let mut producers =
            Producers::connect(clients, &config, &topic, producers, content).await?;
        let produced = producers.prime(partitions).await?;
        // Creating many partitions can keep a broker so busy that it falls out of an ISR.
        cluster.await_whole(&[&topic]).await?;
        let mut stage = Stage { clients, cluster, row, pace, topic, producers, produced };
        if row == Row::Read {
            let recent_bytes = RECENT_BYTES.min(bound.max_bytes);
            stage.produce(&|_, bytes| bytes >= recent_bytes).await?;
        }
        Ok(stage)
    }

    pub async fn run(&mut self, bound: Bound) -> anyhow::Result<Outcome> {
        let tally = match (self.row, self.pace) {
            (_, Some(pace)) => return self.produce_and_follow(pace, bound).await,
            (Row::Read, _) => self.read_for(bound.time).await?,
            _ => self.produce(&|time, bytes| bound.is_reached(time, bytes)).await?,
        };
        Ok(Outcome { tally, end_to_end: None })
    }

    /// Produces at the row's pace for as long as `work` takes.
    pub async fn produce_during<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
        observer: &mut dyn FnMut(Acknowledged),
    ) -> anyhow::Result<(T, Tally)> {
        let is_done = Cell::new(false);
        let working = async { work.await.inspect(|_| is_done.set(true)) };
        let (start, is_enough) = (self.clients.runtime.now(), &|_, _| is_done.get());
        let schedule = Schedule { start, records: u64::MAX, pace: self.pace, is_enough };
        let producing = async { Ok(self.producers.run(&schedule, observer).await?) };
        let (result, tally) = try_zip(working, producing).await?;
        self.produced += tally;
        Ok((result, tally))
    }

    /// Produces the row's numbers at its pace for as long as `work` takes, and fails unless a
    /// consumer that follows them gets each once, and in order within its partition.
    pub async fn stream_during<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let (runtime, config) = (&self.clients.runtime, self.cluster.config());
        let (mut consumer, _) =
            self.clients.consumer(&config, &self.topic, Position::Latest).await?;
        let sent = Cell::new(None);
        let producing = async {
            let (result, tally) = self.produce_during(work, &mut |_| {}).await?;
            sent.set(Some((tally, runtime.now() + READ_TIMEOUT)));
            Ok(result)
        };
        let following = async {
            let (mut read, mut last_numbers) = (Tally::default(), BTreeMap::new());
            loop {
                if let Some((sent, deadline)) = sent.get()
                    && (read.records >= sent.records || runtime.now() > deadline)
                {
                    ensure!(read == sent, "{sent:?} was acknowledged, and a consumer got {read:?}");
                    return Ok(());
                }
                let Some(records) = consumer.poll(FOLLOW_INTERVAL).await? else { continue };
                let partition = records.partition_index();
                for record in records {
                    let value = record?.value.unwrap_or_default();
                    let number: u64 = str::from_utf8(value)?.parse()?;
                    let last = last_numbers.insert(partition, number);
                    ensure!(last < Some(number), "partition {partition} has {number} out of order");
                    read.count(value);
                }
            }
        };
        Ok(try_zip(producing, following).await?.0)
    }

    /// Fails unless the topic holds what was acknowledged, no more and no less, with sound CRCs.
    pub async fn read_back(&self) -> anyhow::Result<()> {
        let config = self.cluster.config();
        let (_, ends) = self.clients.consumer(&config, &self.topic, Position::Latest).await?;
        let (stored, acknowledged) = (ends.iter().sum::<i64>() as u64, self.produced.records);
        ensure!(stored == acknowledged, "it acknowledged {acknowledged} records and has {stored}");
        let (mut consumer, mut next) =
            self.clients.consumer(&config, &self.topic, Position::Earliest).await?;
        let mut read = Tally::default();
        while read.records < stored {
            let records = next_records(&mut consumer).await?;
            let partition = records.partition_index();
            for record in records {
                let (record, expected) = (record?, &mut next[partition as usize]);
                ensure!(
                    record.offset == *expected,
                    "partition {partition} lacks offset {expected}"
                );
                *expected += 1;
                read.count(record.value.unwrap_or_default());
            }
        }
        ensure!(read == self.produced, "the records read back are not those that were produced");
        Ok(())
    }

    pub async fn tear_down(self) -> anyhow::Result<()> {
        drop(self.producers);
        self.cluster.delete_topic(&self.topic).await
    }

    async fn produce(
        &mut self,
        is_enough: &dyn Fn(Duration, u64) -> bool,
    ) -> anyhow::Result<Tally> {
        let start = self.clients.runtime.now();
        let schedule = Schedule { start, records: u64::MAX, pace: None, is_enough };
        let tally = self.producers.run(&schedule, &mut |_| {}).await?;
        self.produced += tally;
        Ok(tally)
    }

    async fn produce_and_follow(&mut self, pace: Pace, bound: Bound) -> anyhow::Result<Outcome> {
        let runtime = &self.clients.runtime;
        let config = self.cluster.config();
        let (mut consumer, _) =
            self.clients.consumer(&config, &self.topic, Position::Latest).await?;
        let record_bytes = self.produced.bytes / self.produced.records;
        let is_last = |&index: &u64| bound.is_reached(pace.due(index), index * record_bytes);
        let records = (1..).find(is_last).expect("a bound is reached in the end");
        let start = runtime.now();
        let schedule = Schedule { start, records, pace: Some(pace), is_enough: &|_, _| false };
        let producing = async { Ok(self.producers.run(&schedule, &mut |_| {}).await?) };
        // One producer and one partition keep the order, so a count tells when a record was due.
        let following = async {
            let (mut latencies, mut index) = (Latencies::default(), 0);
            while index < records {
                let arrived = next_records(&mut consumer).await?;
                let now = runtime.now();
                for record in arrived {
                    record?;
                    latencies.record(now - (start + pace.due(index)), 1);
                    index += 1;
                }
            }
            anyhow::Ok(latencies)
        };
        let (tally, latencies) = try_zip(producing, following).await?;
        self.produced += tally;
        Ok(Outcome { tally, end_to_end: Some(latencies) })
    }

    async fn read_for(&self, time: Duration) -> anyhow::Result<Tally> {
        let end = self.clients.runtime.now() + time;
        let mut read = Tally::default();
        for tally in try_join_all((0..READERS).map(|_| self.read_until(end))).await? {
            read += tally;
        }
        Ok(read)
    }

    async fn read_until(&self, end: Tick) -> anyhow::Result<Tally> {
        // Kafka's own perf test skips CRCs too. A fetch at the end must not delay the next lap.
        let config = self.cluster.config().set("check.crcs", false).set("fetch.max.wait.ms", 0);
        let (mut consumer, starts) =
            self.clients.consumer(&config, &self.topic, Position::Earliest).await?;
        let mut read = Tally::default();
        while self.clients.runtime.now() < end {
            for record in next_records(&mut consumer).await? {
                read.count(record?.value.unwrap_or_default());
            }
            if read.records.is_multiple_of(self.produced.records) {
                for (partition, &start) in (0..).zip(&starts) {
                    consumer.seek(&self.topic, partition, Position::Offset(start))?;
                }
            }
        }
        Ok(read)
    }
}

/// Gives each run of a row a new stage, or the last one again where that would take too long.
pub struct Stages<'a> {
    clients: &'a Clients,
    pub cluster: &'a Cluster<'a>,
    pub row: Row,
    kept: Option<Stage<'a>>,
}

impl<'a> Stages<'a> {
    pub fn new(clients: &'a Clients, cluster: &'a Cluster<'a>, row: Row) -> Stages<'a> {
        Stages { clients, cluster, row, kept: None }
    }

    pub async fn take(&mut self, bound: Bound) -> anyhow::Result<Stage<'a>> {
        match self.kept.take() {
            Some(stage) => Ok(stage),
            None => Stage::set_up(self.clients, self.cluster, self.row, bound).await,
        }
    }

    pub async fn put_back(&mut self, stage: Stage<'a>) -> anyhow::Result<()> {
        self.kept = Some(stage);
        // Creating and deleting 3,000 replicas takes Kafka longer than a run does.
        if self.row == Row::ClusterKeyed { Ok(()) } else { self.clear().await }
    }

    /// Leaves the cluster idle, with no topic.
    pub async fn clear(&mut self) -> anyhow::Result<()> {
        if let Some(stage) = self.kept.take() {
            stage.tear_down().await?;
            self.cluster.settle().await?;
        }
        Ok(())
    }
}

pub async fn next_records(consumer: &mut Consumer) -> anyhow::Result<Records<'_>> {
    consumer.poll(READ_TIMEOUT).await?.context("it does not serve records that it acknowledged")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_ends_by_time_once_it_has_its_bytes_and_never_outgrows_either_limit() {
        let bound = Bound { time: Duration::from_secs(2), min_bytes: 10, max_bytes: 100 };
        let is_reached = |(seconds, bytes)| bound.is_reached(Duration::from_secs(seconds), bytes);
        assert_eq!([(1, 99), (9, 9)].map(is_reached), [false; 2]);
        assert_eq!([(2, 10), (0, 100), (10, 0)].map(is_reached), [true; 3]);
    }
}
