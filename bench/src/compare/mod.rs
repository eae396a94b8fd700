//! The comparison with Apache Kafka: which runs are made, and in what order.
//!
//! One JVM serves all of Kafka's runs, since warming it takes minutes; it idles during Ringmill's.
//! Ringmill starts afresh for each run.

mod broker;
mod host;
mod options;
mod report;
mod row;
mod stage;
mod trial;
mod usage;
mod warm_up;

use std::io::Write;

use anyhow::ensure;
pub use options::Options;

use self::{
    broker::{Broker, Kind},
    host::Host,
    report::Results,
    row::Row,
    trial::Sample,
};
use crate::load::Clients;

/// How often a run of Kafka is made before one that was still compiling is kept, and marked.
const KAFKA_ATTEMPTS: usize = 6;

/// What every step needs.
struct Rig<'a> {
    options: &'a Options,
    host: &'a Host,
    clients: &'a Clients,
}

/// Writes the report to `out`. A missed target is not an error; a lost record is.
pub fn run(options: &Options, out: &mut dyn Write) -> anyhow::Result<()> {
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
    async fn measure_all(&self, results: &mut Results) -> anyhow::Result<()> {
        let mut rows = self.options.rows();
        let mut kafka = None;
        if self.options.brokers().contains(&Kind::Kafka) {
            kafka = Some(self.start(Kind::Kafka, Row::Idle).await?);
        }
        if rows.extract_if(.., |row| *row == Row::Idle).count() > 0 {
            self.measure_idle(kafka.as_ref(), results).await?;
        }
        for row in rows {
            if let Some(kafka) = kafka.as_ref().filter(|_| !self.options.quick) {
                kafka.watch(warm_up::warm_up(self, kafka, row)).await?;
            }
            for _ in 0..self.options.runs() {
                self.measure_row(row, kafka.as_ref(), results).await?;
            }
        }
        Ok(())
    }

    async fn start(&self, kind: Kind, row: Row) -> anyhow::Result<Broker<'_>> {
        self.host.sync()?;
        Broker::start(self, kind, &self.options.overrides(kind, row)).await
    }

    async fn measure_idle(
        &self,
        kafka: Option<&Broker<'_>>,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        if let Some(kafka) = kafka {
            results.add_idle(Kind::Kafka, kafka.watch(trial::measure_idle(self, kafka)).await?);
        }
        if self.options.brokers().contains(&Kind::Ringmill) {
            for _ in 0..self.options.runs() {
                let ringmill = self.start(Kind::Ringmill, Row::Idle).await?;
                let sample = ringmill.watch(trial::measure_idle(self, &ringmill)).await?;
                results.add_idle(Kind::Ringmill, sample);
            }
        }
        Ok(())
    }

    /// One run of the disk and one of each broker.
    async fn measure_row(
        &self,
        row: Row,
        kafka: Option<&Broker<'_>>,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        if row.target().is_some_and(|target| target.disk_share.is_some()) {
            self.host.sync()?;
            if !self.options.quick {
                self.host.await_calm_disk()?;
            }
            let max_bytes = self.options.bound(Kind::Ringmill, row).max_bytes;
            results.add_disk_rate(row, self.host.disk_rate(max_bytes)?);
        }
        if self.options.brokers().contains(&Kind::Ringmill) {
            let ringmill = self.start(Kind::Ringmill, row).await?;
            results.add(row, Kind::Ringmill, self.measure(&ringmill, row).await?);
        }
        if let Some(kafka) = kafka {
            let mut sample = self.measure(kafka, row).await?;
            for _ in 1..KAFKA_ATTEMPTS {
                if sample.is_compiling && !self.options.quick {
                    sample = self.measure(kafka, row).await?;
                }
            }
            results.add(row, Kind::Kafka, sample);
        }
        Ok(())
    }

    async fn measure(&self, broker: &Broker<'_>, row: Row) -> anyhow::Result<Sample> {
        let sample = broker.watch(trial::measure(self, broker, row)).await?;
        eprintln!("{row:9} {:8} {}", format!("{:?}", broker.kind), report::progress(&sample));
        Ok(sample)
    }
}
