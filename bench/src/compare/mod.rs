//! The comparison with Apache Kafka: which runs are made, and in what order.
//!
//! The same JVMs serve all of Kafka's runs in a part, since warming them takes minutes; they idle
//! during Ringmill's. Ringmill starts afresh for each run of a load, and both do for upkeep.

mod broker;
mod cluster;
mod failover;
mod host;
mod options;
mod probe;
mod report;
mod requests;
pub mod results;
mod row;
mod stage;
mod trial;
mod upkeep;
mod usage;
mod warm_up;

use std::io::Write;

use anyhow::ensure;
pub use options::Options;

use self::{
    broker::Kind,
    cluster::Cluster,
    failover::Role,
    host::Host,
    report::Results,
    requests::{Groups, Transactions},
    row::{Part, Row},
    stage::Stages,
    trial::Sample,
};
use crate::load::Clients;

/// How often a run of Kafka is made before one that was still compiling is kept, and marked.
const KAFKA_ATTEMPTS: usize = 6;
/// A cluster's runs are much longer.
const KAFKA_CLUSTER_ATTEMPTS: usize = 3;

/// What every step needs.
struct Rig<'a> {
    options: &'a Options,
    host: &'a Host,
    clients: &'a Clients,
}

/// Writes the report to `out`. A missed target is not an error; a lost record is.
pub fn run(options: &Options, out: &mut dyn Write) -> anyhow::Result<()> {
    ensure!(!options.rows().is_empty(), "none of --rows is in that --part");
    let host = Host::claim(&options.dir)?;
    ensure!(options.quick || host.broker_cpu != host.load_cpu, "the comparison needs two CPUs");
    if usage::ThreadTimes::kernel_storage()?.is_empty() {
        eprintln!("The kernel's threads are not visible here, so their CPU is not counted.");
    }
    eprintln!("Brokers run on CPU {}, and the load on CPU {}.", host.broker_cpu, host.load_cpu);
    let mut results = Results::default();
    let outcome = Clients::run(Some(host.load_cpu), async |clients| {
        Rig { options, host: &host, clients }.measure_all(&mut results).await
    });
    // What was measured before a failure is still worth seeing.
    write!(out, "{}", results.report(options))?;
    outcome
}

impl Rig<'_> {
    /// Each part is boxed, or their sum overflows the stack of a debug build.
    async fn measure_all(&self, results: &mut Results) -> anyhow::Result<()> {
        for rows in self.options.rows().chunk_by(|left, right| left.part() == right.part()) {
            match rows[0].part() {
                Part::Single | Part::Cluster => Box::pin(self.measure_rows(rows, results)).await?,
                Part::Compaction => Box::pin(upkeep::measure(self, rows, results)).await?,
                Part::Transactions => {
                    Box::pin(requests::measure::<Transactions>(self, rows, results)).await?
                }
                Part::Commits => {
                    requests::raise_descriptor_limit(self.options.groups())?;
                    Box::pin(requests::measure::<Groups>(self, rows, results)).await?;
                }
            }
        }
        Ok(())
    }

    async fn measure_rows(&self, rows: &[Row], results: &mut Results) -> anyhow::Result<()> {
        let kafka = self.start_if_chosen(Kind::Kafka, rows[0]).await?;
        let kafka = kafka.as_ref();
        for &row in rows {
            match row {
                Row::Idle => self.measure_idle(kafka, results).await?,
                Row::ClusterIdle | Row::ClusterStop | Row::ClusterKill => {
                    let mut work = async |cluster: &Cluster<'_>| {
                        self.measure_in_place(row, cluster, results).await
                    };
                    self.with_ringmill(row, kafka, &mut work).await?;
                    if let Some(kafka) = kafka {
                        kafka.watch(work(kafka)).await?;
                    }
                }
                _ => self.measure_load(row, kafka, results).await?,
            }
        }
        Ok(())
    }

    async fn start_if_chosen(&self, kind: Kind, row: Row) -> anyhow::Result<Option<Cluster<'_>>> {
        if !self.options.brokers().contains(&kind) {
            return Ok(None);
        }
        self.host.sync()?;
        Cluster::start(self, kind, row.part(), &self.options.overrides(kind, row)).await.map(Some)
    }

    /// Starts Ringmill, if it is chosen, for the time of `work`.
    async fn with_ringmill(
        &self,
        row: Row,
        kafka: Option<&Cluster<'_>>,
        work: impl AsyncFnOnce(&Cluster<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // Three idle JVMs keep fetching from each other, and the load's core has time to spare.
        let in_the_way = kafka.filter(|_| row.part() == Part::Cluster);
        in_the_way.map(|kafka| kafka.move_to(self.host.load_cpu)).transpose()?;
        if let Some(ringmill) = self.start_if_chosen(Kind::Ringmill, row).await? {
            ringmill.watch(work(&ringmill)).await?;
        }
        in_the_way.map_or(Ok(()), |kafka| kafka.move_to(self.host.broker_cpu))
    }

    async fn measure_idle(
        &self,
        kafka: Option<&Cluster<'_>>,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        let mut measure = async |cluster: &Cluster<'_>| {
            results.add_idle(Row::Idle, cluster.kind, trial::measure_idle(self, cluster).await?);
            Ok(())
        };
        if let Some(kafka) = kafka {
            kafka.watch(measure(kafka)).await?;
        }
        for _ in 0..self.options.runs() {
            self.with_ringmill(Row::Idle, kafka, &mut measure).await?;
        }
        Ok(())
    }

    /// For the rows that make all their runs on one cluster of each kind.
    async fn measure_in_place(
        &self,
        row: Row,
        cluster: &Cluster<'_>,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        if row == Row::ClusterIdle {
            for sample in trial::measure_idle_partitions(self, cluster, row).await? {
                let (mebibytes, percent) = (sample.resident_bytes >> 20, sample.busy * 100.0);
                show_progress(row, cluster, &format!("{mebibytes} MiB, {percent:.2}% of a core"));
                results.add_idle(row, cluster.kind, sample);
            }
            return Ok(());
        }
        // The victims' roles come in the same order for both brokers.
        for role in Role::ALL.into_iter().cycle().take(self.options.runs().into()) {
            let failover = failover::measure(self, cluster, row, role).await?;
            let (seconds, victim) = (failover.outage.as_secs_f64(), failover.role.describe());
            show_progress(row, cluster, &format!("{seconds:.2} s; the victim was {victim}"));
            results.add_failover(row, cluster.kind, failover);
        }
        Ok(())
    }

    /// The disk and the brokers take turns.
    async fn measure_load(
        &self,
        row: Row,
        kafka: Option<&Cluster<'_>>,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        let mut stages = kafka.map(|kafka| Stages::new(self.clients, kafka, row));
        if let Some(stages) = stages.as_mut().filter(|_| !self.options.quick) {
            stages.cluster.watch(warm_up::warm_up(stages)).await?;
        }
        for _ in 0..self.options.runs() {
            self.measure_disk(row, results)?;
            self.with_ringmill(row, kafka, async |ringmill| {
                let sample = self.measure(&mut Stages::new(self.clients, ringmill, row)).await?;
                results.add(row, Kind::Ringmill, sample);
                Ok(())
            })
            .await?;
            if let Some(stages) = &mut stages {
                let kafka = stages.cluster;
                let measuring = self.measure_warm(row, async || self.measure(stages).await);
                results.add(row, Kind::Kafka, kafka.watch(measuring).await?);
            }
        }
        match &mut stages {
            Some(stages) => stages.cluster.watch(stages.clear()).await,
            None => Ok(()),
        }
    }

    /// Waits until nothing from before can show in a percentile.
    async fn await_calm(&self, cluster: &Cluster<'_>) -> anyhow::Result<()> {
        cluster.finish_segments().await?;
        cluster.settle().await?;
        self.host.sync()?;
        if self.options.quick { Ok(()) } else { self.host.await_calm_disk() }
    }

    fn measure_disk(&self, row: Row, results: &mut Results) -> anyhow::Result<()> {
        if row.target().is_some_and(|target| target.disk_share.is_some()) {
            self.host.sync()?;
            if !self.options.quick {
                self.host.await_calm_disk()?;
            }
            let max_bytes = self.options.bound(Kind::Ringmill, row).max_bytes;
            results.add_disk_rate(row, self.host.disk_rate(max_bytes)?);
        }
        Ok(())
    }

    /// Repeats a run in which the JVM was compiling.
    async fn measure_warm(
        &self,
        row: Row,
        mut run: impl AsyncFnMut() -> anyhow::Result<Sample>,
    ) -> anyhow::Result<Sample> {
        let attempts = match row.part() {
            Part::Cluster => KAFKA_CLUSTER_ATTEMPTS,
            _ => KAFKA_ATTEMPTS,
        };
        let mut sample = run().await?;
        for _ in 1..attempts {
            if sample.is_compiling && !self.options.quick {
                sample = run().await?;
            }
        }
        Ok(sample)
    }

    async fn measure(&self, stages: &mut Stages<'_>) -> anyhow::Result<Sample> {
        let sample = trial::measure(self, stages).await?;
        show_progress(stages.row, stages.cluster, &report::progress(&sample));
        Ok(sample)
    }
}

fn show_progress(row: Row, cluster: &Cluster<'_>, figures: &str) {
    eprintln!("{row:16} {:8} {figures}", format!("{:?}", cluster.kind));
}
