//! A row's topic and clients on one cluster, and the load that they make.

mod drain;
mod follow;
mod java;
mod read;

use std::{cell::Cell, time::Duration};

use anyhow::Context;
use futures_lite::future::try_zip;
pub use read::next_records;
use ringmill_core::runtime::Tick;

use super::{
    cluster::Cluster,
    results::{Subject, Variant},
    row::Row,
    workload::{Generator, Workload},
};
use crate::load::{
    Acknowledged, Bound, Clients, Content, Latencies, Pace, Producers, Properties, Replayers,
    Schedule, Tally,
};

/// What the reading rows read, over and over. It fits either broker's cache, and no CPU's.
const RECENT_BYTES: u64 = 512 << 20;
/// Kafka can take minutes to open or to recover thousands of partitions.
const PRIMING_TIMEOUT_MS: u32 = 600_000;

/// What a load did.
#[derive(Default)]
pub struct Outcome {
    pub tally: Tally,
    /// What `tally` took, if that is less than the whole load.
    pub time: Option<Duration>,
    /// Produced meanwhile, where `tally` is what was read.
    pub beside: Tally,
    pub pace: Option<Pace>,
    /// From when a record was due to when a consumer had it, or a request to its answer.
    pub latencies: Latencies,
    /// The stretches of the load, where each is reported by itself.
    pub parts: Vec<(Variant, Outcome)>,
}

pub struct Scenario<'a> {
    clients: &'a Clients,
    cluster: &'a Cluster<'a>,
    row: Row,
    pub topic: String,
    partitions: i32,
    properties: Properties,
    pace: Option<Pace>,
    /// Beside a replayer, one that only gives each partition its first record.
    producers: Producers,
    replayer: Option<Replayers>,
    threads: usize,
    /// Everything that the topic holds.
    produced: Tally,
    /// What the drain row reads.
    backlog: Option<Box<Scenario<'a>>>,
}

impl<'a> Scenario<'a> {
    /// Creates the topic, connects the producers, and writes what the row is to read.
    pub async fn set_up(
        cluster: &'a Cluster<'a>,
        row: Row,
        subject: Subject,
    ) -> anyhow::Result<Scenario<'a>> {
        let options = cluster.harness.options;
        let backlog = match row {
            Row::Drain => Some(Box::new(Scenario::write_backlog(cluster).await?)),
            _ => None,
        };
        let mut scenario = Scenario::connect(cluster, row, subject).await?;
        scenario.backlog = backlog;
        let max_bytes = options.bound(row).max_bytes;
        match row {
            // Its tool reads once, and must have long enough to compile itself.
            Row::JavaRead => scenario.fill(max_bytes).await?,
            Row::Read | Row::TlsRead => scenario.fill(RECENT_BYTES.min(max_bytes)).await?,
            Row::Drain => scenario.pace = Some(cluster.harness.drain_pace()),
            _ => {}
        }
        Ok(scenario)
    }

    async fn connect(
        cluster: &'a Cluster<'a>,
        row: Row,
        subject: Subject,
    ) -> anyhow::Result<Scenario<'a>> {
        let (clients, options) = (cluster.harness.clients, cluster.harness.options);
        let workload = Workload::of(row).context("the row has no load")?;
        let Workload { partitions, producers, values, keys, generator } =
            workload.for_cores(cluster.harness.session.cores().unwrap_or(1));
        let (partitions, producers) = (options.scale(partitions), options.scale(producers));
        let configs = options.topic_configs(subject, row);
        let topic = cluster.create_topic(&row.to_string(), partitions, configs).await?;
        let properties = cluster.properties(row.uses_tls());
        let content = || Content::new(keys, values.clone(), 0);

        let (count, pace, settings) = match generator {
            Generator::Client { pace, properties } => (producers, pace, properties),
            Generator::Replay(_) => (1, None, &[("batch.size", 0)][..]),
        };
        let config = with_long_timeouts(&properties).config();
        let config = settings.iter().fold(config, |config, &(name, value)| config.set(name, value));
        let mut members = Producers::connect(clients, &config, &topic, count, content()).await?;
        let produced = members.prime(partitions).await?;
        // Creating many partitions can keep a broker so busy that it falls out of an ISR.
        cluster.await_in_sync(&[&topic]).await?;
        let (mut replayer, mut threads) = (None, 1);
        if let Generator::Replay(shape) = generator {
            threads = cluster.harness.placement.load_threads.min(producers);
            let (counts, batches) = ((producers, threads), (content(), shape));
            replayer =
                Some(Replayers::connect(clients, &properties, &topic, counts, batches).await?);
        }
        Ok(Scenario {
            clients,
            cluster,
            row,
            topic,
            partitions,
            properties,
            pace,
            producers: members,
            replayer,
            threads,
            produced,
            backlog: None,
        })
    }

    pub async fn run(&mut self, bound: Bound) -> anyhow::Result<Outcome> {
        let tally = match (self.row, self.pace) {
            (Row::Drain, _) => return self.drain(bound.time).await,
            (Row::OfferedLoad, _) => return self.step_through_paces(bound.time).await,
            (Row::JavaProduce, _) => return java::produce(self, bound).await,
            (Row::JavaRead, _) => return java::read(self).await,
            (_, Some(pace)) => return self.produce_and_follow(pace, bound).await,
            (Row::Read | Row::TlsRead, _) => self.read_for(bound.time).await?,
            _ => self.produce(bound).await?,
        };
        Ok(Outcome { tally, ..Outcome::default() })
    }

    /// Produces at least this many bytes, flat out.
    pub async fn fill(&mut self, wanted_bytes: u64) -> anyhow::Result<()> {
        self.produce(Bound { time: Duration::MAX, max_bytes: wanted_bytes }).await.map(drop)
    }

    /// Returns when a new producer has had a record acknowledged by every partition.
    pub async fn reach_every_partition(&mut self) -> anyhow::Result<()> {
        let Workload { keys, values, .. } =
            Workload::of(self.row).context("the row has no load")?;
        let config =
            with_long_timeouts(&self.properties).with("retry.backoff.ms", 10).with("batch.size", 0);
        let content = Content::new(keys, values, 0);
        self.producers =
            Producers::connect(self.clients, &config.config(), &self.topic, 1, content).await?;
        self.produced += self.producers.prime(self.partitions).await?;
        Ok(())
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

    /// Runs the paced producers during `work`. Gives the moment that `work` names, the latency of
    /// the records that were due by then, and all that was produced.
    pub async fn time_producers(
        &mut self,
        work: impl Future<Output = anyhow::Result<Tick>>,
    ) -> anyhow::Result<(Tick, Latencies, Tally)> {
        let mut acknowledged = Vec::new();
        let (end, tally) = self.produce_during(work, &mut |it| acknowledged.push(it)).await?;
        let mut latencies = Latencies::default();
        for records in acknowledged.iter().filter(|records| records.at <= end + records.latency) {
            latencies.record(records.latency, records.tally.records);
        }
        Ok((end, latencies, tally))
    }

    /// The latency of the paced producers, with nothing beside them.
    pub async fn time_producers_alone(&mut self, time: Duration) -> anyhow::Result<Latencies> {
        let runtime = &self.clients.runtime;
        let waiting = async {
            runtime.sleep(time).await;
            Ok(runtime.now())
        };
        Ok(self.time_producers(waiting).await?.1)
    }

    /// Those that make the load.
    pub fn threads(&self) -> usize {
        self.threads
    }

    pub async fn tear_down(self) -> anyhow::Result<()> {
        drop((self.producers, self.replayer));
        if let Some(backlog) = self.backlog {
            Box::pin(backlog.tear_down()).await?;
        }
        self.cluster.delete_topic(&self.topic).await
    }

    async fn produce(&mut self, bound: Bound) -> anyhow::Result<Tally> {
        let tally = match &mut self.replayer {
            Some(replayer) => replayer.run(bound).await?,
            None => {
                let start = self.clients.runtime.now();
                let is_enough = &|time, bytes| bound.is_reached(time, bytes);
                let schedule = Schedule { start, records: u64::MAX, pace: None, is_enough };
                self.producers.run(&schedule, &mut |_| {}).await?
            }
        };
        self.produced += tally;
        Ok(tally)
    }
}

pub fn with_long_timeouts(properties: &Properties) -> Properties {
    let properties = properties.clone().with("max.block.ms", PRIMING_TIMEOUT_MS);
    properties.with("delivery.timeout.ms", PRIMING_TIMEOUT_MS)
}
