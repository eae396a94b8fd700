//! The comparison with Apache Kafka: which brokers run when, and where the results go.
//!
//! The same JVMs serve all of Kafka's runs in a session, since warming them takes minutes; they
//! idle during Ringmill's. Ringmill starts afresh for each run of a load.

mod broker;
mod cluster;
mod failover;
mod host;
mod interleave;
mod lifecycle;
mod limits;
mod maintenance;
mod openmessaging;
mod options;
mod placement;
mod plan;
mod probe;
mod queues;
mod record;
mod report;
mod requests;
mod resources;
pub mod results;
mod row;
mod scenario;
mod trial;
mod usage;
mod warm_up;
mod workload;

use std::{cell::Cell, fs::File, io::Write, time::Instant};

use anyhow::{Context, ensure};
pub use options::Options;
pub use row::Row;
use rustix::{
    fs::{Mode, OFlags},
    thread::sched_setaffinity,
};

use self::{
    cluster::Cluster,
    host::Host,
    openmessaging::WorkloadFile,
    placement::{Pinning, Placement, cpu_set},
    plan::Session,
    record::Record,
    requests::{Groups, Transactions},
    results::{Figure, Subject},
    row::Part,
};
use crate::load::{Clients, Pace, Properties};

/// Beside a drain, where there is no tutorial row to take half of.
const FALLBACK_DRAIN_PACE: f64 = 40_000.0;

/// What every step of a session needs.
struct Harness<'a> {
    options: &'a Options,
    host: &'a Host,
    clients: &'a Clients,
    record: &'a Record,
    /// The external clusters, each with its clients' properties.
    external: &'a [(Subject, Properties)],
    workloads: &'a [WorkloadFile],
    session: &'a Session,
    placement: Placement,
    /// The disk's latest rate, and when it was measured.
    disk_rate: Cell<Option<(f64, Instant)>>,
}

/// Writes the report, and its tables to `out`. A missed target is not an error; a failed row is.
pub fn run(options: &Options, out: &mut dyn Write) -> anyhow::Result<()> {
    let dir = options.out();
    let (results, outcome) = match options.report_only {
        true => (record::load(&dir)?, Ok(())),
        false => {
            let host = Host::claim(&options.dir)?;
            let record = Record::open(options, host.describe()?)?;
            let outcome = measure(options, &host, &record);
            match record.into_saved() {
                Some(results) => (results, outcome),
                None => return outcome,
            }
        }
    };
    // What was measured before a failure is still worth seeing.
    let page = report::write(&results, &dir)?;
    write!(out, "{}", report::tables(&results))?;
    eprintln!("Wrote {}.", page.display());
    outcome
}

fn measure(options: &Options, host: &Host, record: &Record) -> anyhow::Result<()> {
    let sessions = options.sessions();
    ensure!(!sessions.is_empty(), "these flags leave no row that can be measured");
    options.raise_descriptor_limit()?;
    let external = options.external()?;
    let workloads = options.workloads.iter().map(|path| WorkloadFile::read(path));
    let workloads = workloads.collect::<anyhow::Result<Vec<_>>>()?;
    let (cores, cpus) = (options.cores.unwrap_or(1), host.cpus.len());
    ensure!(usize::from(cores) <= cpus, "--cores {cores}: this process may use only {cpus} CPUs");
    if !options.is_external() {
        let pins = sessions.iter().any(|session| session.pinning == Pinning::OneCore);
        ensure!(options.quick || !pins || cpus > 1, "the rows on one core need two CPUs");
        if usage::ThreadTimes::kernel_storage()?.is_empty() {
            eprintln!("The kernel's threads are not visible here, so their CPU is not counted.");
        }
    }
    Clients::run(None, async |clients| {
        let mut failed = Vec::new();
        for session in &sessions {
            let (placement, rows) = (Placement::new(session.pinning, &host.cpus), &session.rows);
            let Placement { brokers, load, load_threads } = &placement;
            if !options.is_external() {
                eprint!("Brokers run on the CPUs {brokers:?}. ");
            }
            eprintln!("The load runs on {load:?}, in threads: {load_threads}.");
            // The load's other threads and Kafka's tools inherit this.
            sched_setaffinity(None, &cpu_set(load))?;
            let harness = Harness {
                options,
                host,
                clients,
                record,
                external: &external,
                workloads: &workloads,
                session,
                placement,
                disk_rate: Cell::new(None),
            };
            let outcome = Box::pin(harness.measure_session(rows, &mut failed)).await;
            sched_setaffinity(None, &cpu_set(&host.cpus))?;
            if let Err(error) = outcome {
                host.check_interrupt()?;
                note(
                    &mut failed,
                    format!("the rows up to {} failed: {error:#}", rows[rows.len() - 1]),
                );
            }
        }
        ensure!(failed.is_empty(), "{}", failed.join("\n"));
        Ok(())
    })
}

/// Shows an error at once, and keeps it for the end.
fn note(failed: &mut Vec<String>, message: String) {
    eprintln!("{message}");
    failed.push(message);
}

impl Harness<'_> {
    /// The clusters that stand throughout `rows`.
    async fn open_session(&self, rows: &[Row]) -> anyhow::Result<Vec<Cluster<'_>>> {
        let mut standing = Vec::new();
        for (subject, properties) in self.external.iter().cloned() {
            standing.push(Cluster::reach(self, subject, properties).await?);
        }
        let has_kafka =
            rows.iter().any(|&row| self.options.subjects(row).contains(&Subject::Kafka));
        if has_kafka && (self.options.quick || !rows[0].runs_alone()) {
            standing.push(Cluster::start(self, Subject::Kafka, rows).await?);
        }
        Ok(standing)
    }

    /// The error of a row joins `failed`, and the next row is tried.
    async fn measure_session(&self, rows: &[Row], failed: &mut Vec<String>) -> anyhow::Result<()> {
        let share_clients = |left: &Row, right: &Row| {
            left.part() == right.part() && matches!(left.part(), Part::Commits | Part::Transactions)
        };
        let mut standing = Box::pin(self.open_session(rows)).await?;
        for together in rows.chunk_by(share_clients) {
            if standing.iter().any(|cluster| !cluster.is_alive()) {
                standing.clear();
                standing = Box::pin(self.open_session(rows)).await?;
            }
            self.record.begin(together);
            let failure = self.measure_rows(together, &standing).await.err();
            if let Some(error) = &failure {
                for cluster in &standing {
                    Box::pin(cluster.delete_leftovers()).await;
                }
                self.host.check_interrupt()?;
                note(failed, format!("{} failed: {error:#}", together[0]));
            }
            self.record.save(together, failure.as_ref())?;
        }
        Ok(())
    }

    /// Each kind of row is boxed, or their sum overflows the stack of a debug build.
    async fn measure_rows(&self, rows: &[Row], standing: &[Cluster<'_>]) -> anyhow::Result<()> {
        let row = rows[0];
        match (row.part(), self.options.starts(row)) {
            (Part::Commits, _) => Box::pin(requests::measure::<Groups>(self, rows, standing)).await,
            (Part::Transactions, _) => {
                Box::pin(requests::measure::<Transactions>(self, rows, standing)).await
            }
            (Part::Queues, None) => {
                Box::pin(requests::measure::<queues::Backlog>(self, rows, standing)).await
            }
            (Part::Workloads, _) => Box::pin(openmessaging::measure(self, standing)).await,
            (_, Some(starts)) => Box::pin(self.measure_in_place(row, starts, standing)).await,
            (_, None) => Box::pin(interleave::measure(self, row, standing)).await,
        }
    }

    /// For the rows that need no warm-up. Each broker that does not stand starts `starts` times.
    async fn measure_in_place(
        &self,
        row: Row,
        starts: u16,
        standing: &[Cluster<'_>],
    ) -> anyhow::Result<()> {
        let work = async |cluster: &Cluster<'_>| match row {
            Row::Idle => Box::pin(lifecycle::measure_start(cluster)).await,
            Row::QueueDelayed => Box::pin(queues::measure_delayed(cluster)).await,
            Row::Restart => Box::pin(lifecycle::measure_restart(cluster)).await,
            Row::IdlePartitions | Row::ClusterIdle => {
                Box::pin(lifecycle::measure_idle_partitions(cluster, row)).await
            }
            Row::ClusterStop | Row::ClusterKill => Box::pin(failover::measure(cluster, row)).await,
            _ if row.part() == Part::Resources => Box::pin(resources::measure(cluster, row)).await,
            _ => Box::pin(maintenance::measure(cluster, row)).await,
        };
        for start in 0..starts {
            for subject in self.options.subjects(row) {
                match standing.iter().find(|cluster| cluster.subject == subject) {
                    Some(cluster) if start == 0 => cluster.watch(work(cluster)).await?,
                    Some(_) => {}
                    None => self.with_fresh(subject, row, standing, &work).await?,
                }
            }
        }
        Ok(())
    }

    /// Starts `subject` for the time of `work`.
    async fn with_fresh(
        &self,
        subject: Subject,
        row: Row,
        standing: &[Cluster<'_>],
        work: impl AsyncFnOnce(&Cluster<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // Three idle JVMs keep fetching from each other, and the load's core has time to spare.
        let in_the_way = standing.first().filter(|_| row.part() == Part::Cluster);
        in_the_way.map(|kafka| kafka.move_to(&self.placement.load)).transpose()?;
        let outcome = async {
            let cluster = Box::pin(Cluster::start(self, subject, &[row])).await?;
            cluster.watch(work(&cluster)).await
        };
        let outcome = outcome.await;
        outcome.and(in_the_way.map_or(Ok(()), |kafka| kafka.move_to(&self.placement.brokers)))
    }

    /// Lets `perf record` sample for the time of `work`, if it has asked to be told.
    async fn profile<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let Some(path) = &self.options.perf_control else { return work.await };
        // A FIFO that nobody reads is then an error, and not an endless wait.
        let mut fifo = rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty())
            .map(File::from)
            .with_context(|| format!("--perf-control: nothing reads {}", path.display()))?;
        fifo.write_all(b"enable\n")?;
        let outcome = work.await;
        fifo.write_all(b"disable\n")?;
        outcome
    }

    /// Waits until nothing from before can show in a percentile.
    async fn await_idle(&self, cluster: &Cluster<'_>) -> anyhow::Result<()> {
        cluster.finish_segments().await?;
        cluster.settle().await?;
        self.host.sync()?;
        if self.options.quick { Ok(()) } else { self.host.await_idle_disk() }
    }

    fn drain_pace(&self) -> Pace {
        let top = self.record.mean(Row::Tutorial, Subject::Kafka, Figure::RecordsPerSecond);
        let chosen = self.options.drain_rate.map(f64::from).or(top.map(|top| top / 2.0));
        Pace { records_per_second: chosen.unwrap_or(FALLBACK_DRAIN_PACE) }
    }
}
