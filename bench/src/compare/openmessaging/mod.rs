//! Runs the workload files of the OpenMessaging Benchmark.

mod clients;
mod file;
mod search;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_lite::future::or;

pub use self::file::WorkloadFile;
use self::{
    clients::{Counts, Plan, Shared},
    search::{FIRST_RATE, Search},
};
use super::{
    Harness,
    broker::Kind,
    cluster::Cluster,
    results::{Figure, Run},
    row::Row,
    scenario::Outcome,
    trial,
};
use crate::load::{Pace, Tally, properties::Property, spawn_clients};

/// As in the benchmark's own Kafka driver.
const PRODUCER_DEFAULTS: [(&str, &str); 2] = [("linger.ms", "1"), ("batch.size", "131072")];
/// A consumer does not poll while a backlog is built.
const CONSUMER_DEFAULTS: [(&str, &str); 2] =
    [("auto.offset.reset", "earliest"), ("max.poll.interval.ms", "86400000")];
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// The longest that the clients may make no progress.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// Between two changes of a rate that is sought. A short test has ten of them.
const SEARCH_PERIOD: Duration = Duration::from_secs(3);
/// Consumers that are no more records behind than this have caught up.
const SMALL_BACKLOG: u64 = 1000;
const QUICK_BACKLOG_BYTES: u64 = 1 << 20;
/// The most that is touched for Kafka's page cache.
const TOUCHED_BYTES: f64 = 4e9;

/// Each file is saved as it ends.
pub async fn measure(harness: &Harness<'_>, standing: &[Cluster<'_>]) -> anyhow::Result<()> {
    let row = Row::Workload;
    for file in harness.workloads {
        for _ in 0..harness.options.runs(row) {
            for subject in harness.options.subjects(row) {
                let work = async |cluster: &Cluster<'_>| Box::pin(run_file(cluster, file)).await;
                match standing.iter().find(|cluster| cluster.subject == subject) {
                    Some(cluster) => cluster.watch(work(cluster)).await?,
                    None => harness.with_fresh(subject, row, standing, work).await?,
                }
            }
        }
        harness.record.save(&[row], None)?;
    }
    Ok(())
}

async fn run_file(cluster: &Cluster<'_>, file: &WorkloadFile) -> anyhow::Result<()> {
    let harness = cluster.harness;
    let plan = create_topics(cluster, file).await?;
    let threads = harness.placement.load_threads.min(plan.all_producers() + plan.all_consumers());
    let test = Test { cluster, file, shared: Arc::new(Shared::new(plan, threads)), threads };
    let (errors, failures) = flume::unbounded::<anyhow::Result<Run>>();
    for thread in 0..threads {
        let shared = Arc::clone(&test.shared);
        spawn_clients(errors.clone(), async move |clients| shared.run(clients, thread).await)?;
    }
    let run = or(Box::pin(test.run()), async { failures.recv_async().await? }).await;
    harness.record.add(run.with_context(|| file.title.clone())?);

    let Plan { topics, groups, .. } = &test.shared.plan;
    if cluster.kind().is_none() {
        let admin = harness.clients.admin(&cluster.config()).await?;
        for (_, group) in groups {
            if let Err(error) = admin.delete_group(group).await {
                eprintln!("{:?} may still have the group {group}: {error}", cluster.subject);
            }
        }
    }
    // Ringmill's files go with its process.
    for topic in topics.iter().filter(|_| cluster.kind() != Some(Kind::Ringmill)) {
        cluster.delete_topic(topic).await?;
    }
    Ok(())
}

async fn create_topics(cluster: &Cluster<'_>, file: &WorkloadFile) -> anyhow::Result<Plan> {
    let (options, runtime) = (cluster.harness.options, &cluster.harness.clients.runtime);
    let (mut topics, mut groups) = (Vec::new(), Vec::new());
    for _ in 0..file.topics {
        let topic = cluster.create_topic("workload", file.partitions, &[]).await?;
        groups.extend((0..file.subscriptions).map(|it| (topic.clone(), format!("{topic}-{it}"))));
        topics.push(topic);
    }
    let properties = |defaults: [(&str, &str); 2], given: &[Property]| {
        let defaults = defaults.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let all = defaults.iter().chain(given);
        all.fold(cluster.properties(false), |all, (name, value)| all.with(name, value))
    };
    Ok(Plan {
        topics,
        partitions: file.partitions,
        producers: file.producers,
        groups,
        consumers: file.consumers,
        producer_properties: properties(PRODUCER_DEFAULTS, &options.producer_properties),
        consumer_properties: properties(CONSUMER_DEFAULTS, &options.consumer_properties),
        content: file.content.clone(),
        origin: (runtime.now(), runtime.wall_clock_ms()),
    })
}

/// One run of one file. Its clients stop when it is dropped.
struct Test<'a> {
    cluster: &'a Cluster<'a>,
    file: &'a WorkloadFile,
    shared: Arc<Shared>,
    threads: usize,
}

impl Drop for Test<'_> {
    fn drop(&mut self) {
        self.shared.controls.stops_producers.store(true, Relaxed);
        self.shared.controls.stops_consumers.store(true, Relaxed);
    }
}

impl Test<'_> {
    async fn run(&self) -> anyhow::Result<Run> {
        let (harness, file) = (self.cluster.harness, self.file);
        let first_records = file.topics as u64 * file.partitions as u64;
        let is_ready = |it: &Counts| it.acknowledged == first_records && self.backlog(it) == 0;
        self.wait(is_ready).await.context("the clients never became ready")?;
        let (warm_up, test) = (self.shortened(file.warm_up), self.shortened(file.test));
        if self.cluster.kind() == Some(Kind::Kafka) && !harness.options.quick {
            let records = file.rate.unwrap_or(f64::MAX) * (warm_up + test).as_secs_f64();
            harness
                .host
                .touch_and_free((records * file.message_bytes as f64).min(TOUCHED_BYTES) as u64)?;
        }
        if self.cluster.kind().is_some() && !harness.options.quick {
            harness.host.await_idle_disk()?;
        }
        self.shared.controls.rate.store(file.rate.unwrap_or(FIRST_RATE) as u64, Relaxed);

        let measuring = async {
            harness.clients.runtime.sleep(warm_up).await;
            let variant = Some(harness.record.workload(&file.title));
            let run = Run { variant, ..Run::new(Row::Workload, self.cluster.subject) };
            let mut figures = Vec::new();
            let load = self.measure(test, &mut figures);
            let (mut run, _) = trial::meter(self.cluster, run, None, self.threads, load).await?;
            figures.into_iter().for_each(|(figure, value)| run.set(figure, value));
            Ok(run)
        };
        or(measuring, self.seek_rate(SEARCH_PERIOD.min(test / 10).max(LOOK_INTERVAL))).await
    }

    fn shortened(&self, time: Duration) -> Duration {
        let options = self.cluster.harness.options;
        let most = options.seconds.or(options.quick.then_some(1));
        most.map_or(time, |most| time.min(Duration::from_secs(most.into())))
    }

    /// Ends the load, and fails unless every subscription has got every record once.
    async fn measure(
        &self,
        time: Duration,
        figures: &mut Vec<(Figure, f64)>,
    ) -> anyhow::Result<Outcome> {
        let (runtime, Shared { plan, controls, .. }) =
            (&self.cluster.harness.clients.runtime, &*self.shared);
        let (first, start) = (self.shared.take(), runtime.now());
        if let Some(backlog) = self.file.backlog {
            figures.push((Figure::Seconds, self.build_and_drain(backlog).await?.as_secs_f64()));
        }
        runtime.sleep(time).await;
        let (last, time) = (self.shared.take(), runtime.now() - start);

        controls.stops_producers.store(true, Relaxed);
        let has_ended =
            |it: &Counts| it.ended_producers == plan.all_producers() && self.backlog(it) == 0;
        self.wait(has_ended).await.context("it does not serve records that it acknowledged")?;
        controls.stops_consumers.store(true, Relaxed);
        self.wait(|it| it.ended_consumers == plan.all_consumers()).await?;
        let all = self.shared.total();
        let expected = all.acknowledged * self.file.subscriptions as u64;
        ensure!(all.received == expected, "consumers got {} records of {expected}", all.received);

        figures.extend([
            (
                Figure::ConsumedPerSecond,
                (last.received - first.received) as f64 / time.as_secs_f64(),
            ),
            (Figure::PublishP50Ms, last.publish.percentile_ms(50.0)),
            (Figure::PublishP99Ms, last.publish.percentile_ms(99.0)),
            (Figure::PublishP999Ms, last.publish.percentile_ms(99.9)),
            (Figure::PublishMaxMs, last.publish.max_ms()),
        ]);
        let tally = |records| Tally::of_unknown(records, self.file.message_bytes);
        Ok(Outcome {
            tally: tally(last.acknowledged - first.acknowledged),
            time: Some(time),
            beside: tally(all.acknowledged - last.acknowledged),
            pace: self.file.rate.map(|records_per_second| Pace { records_per_second }),
            latencies: last.end_to_end,
            parts: Vec::new(),
        })
    }

    /// Gives the time that the draining took.
    async fn build_and_drain(&self, (bytes, ratio): (u64, f64)) -> anyhow::Result<Duration> {
        let (options, runtime) =
            (self.cluster.harness.options, &self.cluster.harness.clients.runtime);
        let given = options.backlog.map(|mebibytes| u64::from(mebibytes) << 20);
        let bytes =
            given.unwrap_or(if options.quick { bytes.min(QUICK_BACKLOG_BYTES) } else { bytes });
        let records = bytes / self.file.message_bytes;
        self.shared.controls.pauses_consumers.store(true, Relaxed);
        self.wait(|counts| self.backlog(counts) >= records).await?;
        self.shared.controls.pauses_consumers.store(false, Relaxed);
        let (start, left) = (runtime.now(), (records as f64 * (1.0 - ratio)) as u64);
        self.wait(|counts| self.backlog(counts) <= left.max(SMALL_BACKLOG)).await?;
        Ok(runtime.now() - start)
    }

    /// Never ends. A rate that the file gives is left alone.
    async fn seek_rate<T>(&self, period: Duration) -> T {
        if self.file.rate.is_some() {
            return std::future::pending().await;
        }
        let (runtime, mut search) = (&self.cluster.harness.clients.runtime, Search::default());
        let subscriptions = self.file.subscriptions as u64;
        loop {
            let (before, start) = (self.shared.total(), runtime.now());
            runtime.sleep(period).await;
            let (after, seconds) = (self.shared.total(), (runtime.now() - start).as_secs_f64());
            let consumed = (after.received - before.received).checked_div(subscriptions);
            let records =
                (after.acknowledged - before.acknowledged).min(consumed.unwrap_or(u64::MAX));
            let achieved = records as f64 / seconds;
            // A tenth of a second's records are on their way at any time.
            let is_behind =
                self.backlog(&after) > SMALL_BACKLOG.max(achieved as u64 / 10) * subscriptions;
            self.shared.controls.rate.store(search.next(achieved, is_behind) as u64, Relaxed);
        }
    }

    /// The records that have been acknowledged and not consumed, over all subscriptions.
    fn backlog(&self, counts: &Counts) -> u64 {
        (counts.acknowledged * self.file.subscriptions as u64).saturating_sub(counts.received)
    }

    async fn wait(&self, is_done: impl Fn(&Counts) -> bool) -> anyhow::Result<()> {
        let runtime = &self.cluster.harness.clients.runtime;
        let (mut progress, mut since) = ((0, 0), runtime.now());
        loop {
            let counts = self.shared.total();
            if is_done(&counts) {
                return Ok(());
            }
            if progress != (counts.acknowledged, counts.received) {
                (progress, since) = ((counts.acknowledged, counts.received), runtime.now());
            }
            ensure!(
                runtime.now() - since < SILENCE_LIMIT,
                "no record has moved for {SILENCE_LIMIT:?}"
            );
            runtime.sleep(LOOK_INTERVAL).await;
        }
    }
}
