//! The brokers that a row runs against, one or three, on one core. Their use is summed.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use futures_lite::future::or;
use ringmill_client::{Config, NewTopic};

use super::{
    Rig,
    broker::{Broker, Endpoints, Kind},
    probe::Probe,
    row::Part,
    usage::{ThreadTimes, process_cpu},
};

/// For anything that a working broker does in seconds. Three that share a core get thrice this.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Ringmill completes its segments up to two seconds after the last append.
const SEGMENT_DELAY: Duration = Duration::from_millis(2250);

pub struct Cluster<'a> {
    pub kind: Kind,
    pub brokers: Vec<Broker>,
    /// From the start of the processes until each had answered a Metadata request.
    pub ready_after: Duration,
    rig: &'a Rig<'a>,
}

impl<'a> Cluster<'a> {
    pub async fn start(
        rig: &'a Rig<'a>,
        kind: Kind,
        part: Part,
        overrides: &[String],
    ) -> anyhow::Result<Cluster<'a>> {
        let program = match kind {
            Kind::Ringmill => &rig.options.ringmill,
            Kind::Kafka => &rig.options.kafka,
        };
        if kind == Kind::Kafka {
            // Maven's download is no part of the time to ready.
            let fetched = Command::new(program).arg("classpath").stdout(Stdio::null()).status();
            ensure!(fetched.is_ok_and(|status| status.success()), "{} failed", program.display());
        }
        let voters = Endpoints::find(part.brokers())?;
        let (dir, cpu) = (rig.host.dir(), rig.host.broker_cpu);
        let start = rig.clients.runtime.now();
        // None is ready before the others run, since they form the quorum together.
        let spawn = |&own| Broker::spawn(program, overrides, own, &voters, dir, cpu);
        let brokers = voters.iter().map(spawn).collect::<Result<_, _>>()?;
        let mut cluster = Cluster { kind, brokers, ready_after: Duration::ZERO, rig };
        match part {
            Part::Cluster => cluster.watch(cluster.await_whole(&[])).await?,
            _ => cluster.watch(cluster.await_answer()).await?,
        }
        cluster.ready_after = rig.clients.runtime.now() - start;
        Ok(cluster)
    }

    async fn await_answer(&self) -> anyhow::Result<()> {
        self.retry(Duration::from_millis(2), async || {
            self.rig.clients.admin(&self.config()).await.map(drop).context("it never answered")
        })
        .await
    }

    pub fn config(&self) -> Config {
        let addresses = self.brokers.iter().map(|broker| broker.endpoints.clients.to_string());
        Config::new().set("bootstrap.servers", addresses.collect::<Vec<_>>().join(","))
    }

    pub fn probe(&self, broker: &Broker) -> Probe<'a> {
        Probe::new(self.rig.clients, broker.endpoints)
    }

    /// Runs `work` unless a broker dies or the user interrupts. An error comes with the ends of
    /// the brokers' logs.
    pub async fn watch<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let watchdog = async {
            loop {
                self.rig.clients.runtime.sleep(POLL_INTERVAL).await;
                self.rig.host.check_interrupt()?;
                self.brokers.iter().try_for_each(Broker::check_alive)?;
            }
        };
        let result = or(work, watchdog).await;
        self.rig.host.check_interrupt()?;
        result.map_err(|error| {
            let logs: String = self.brokers.iter().map(Broker::end_of_log).collect();
            anyhow!("{:?}: {error:#}{logs}", self.kind)
        })
    }

    /// Repeats `attempt` until it succeeds, or gives its last error when patience runs out.
    pub async fn retry<T>(
        &self,
        pause: Duration,
        mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let runtime = &self.rig.clients.runtime;
        let deadline = runtime.now() + PATIENCE * self.brokers.len() as u32;
        loop {
            match attempt().await {
                Err(_) if runtime.now() < deadline => runtime.sleep(pause).await,
                result => return result,
            }
        }
    }

    /// Creates a topic with a replica on every broker, and gives its name.
    pub async fn create_topic(
        &self,
        prefix: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> anyhow::Result<String> {
        let name = format!("{prefix}-{:08x}", fastrand::u32(..));
        let topic = NewTopic::new(&name).partitions(partitions);
        let topic = configs.iter().fold(topic, |topic, (name, value)| topic.config(name, value));
        let admin = self.rig.clients.admin(&self.config()).await?;
        admin.create_topic(topic.replication_factor(self.brokers.len() as i16)).await?;
        self.await_whole(&[&name]).await?;
        Ok(name)
    }

    /// Returns when the topic's files are gone.
    pub async fn delete_topic(&self, topic: &str) -> anyhow::Result<()> {
        self.rig.clients.admin(&self.config()).await?.delete_topic(topic).await?;
        self.retry(POLL_INTERVAL, async || {
            for broker in &self.brokers {
                ensure!(!broker.has_files_of(topic)?, "it keeps the files of a deleted topic");
            }
            Ok(())
        })
        .await
    }

    /// Fails unless every broker sees all the others, and in the ISR of each partition of `topics`.
    pub async fn check_whole(&self, topics: &[&str]) -> anyhow::Result<()> {
        if self.brokers.len() > 1 {
            for broker in &self.brokers {
                self.probe(broker).check_whole(topics, self.brokers.len()).await?;
            }
        }
        Ok(())
    }

    pub async fn await_whole(&self, topics: &[&str]) -> anyhow::Result<()> {
        self.retry(POLL_INTERVAL, async || self.check_whole(topics).await).await
    }

    pub fn move_to(&self, cpu: usize) -> anyhow::Result<()> {
        self.brokers.iter().try_for_each(|broker| broker.move_to(cpu))
    }

    pub fn cpu(&self) -> anyhow::Result<Duration> {
        self.brokers.iter().map(|broker| process_cpu(&broker.process()?)).sum()
    }

    /// The JVMs' "C1 CompilerThread0" and the like. Linux cuts their names short.
    pub fn compilers(&self) -> anyhow::Result<ThreadTimes> {
        let of = |broker: &Broker| ThreadTimes::named(&broker.process()?, "CompilerThre");
        self.brokers.iter().map(of).collect()
    }

    /// Waits until every broker has stopped writing, compiling and collecting garbage.
    pub async fn settle(&self) -> anyhow::Result<()> {
        let used = || -> anyhow::Result<Vec<_>> {
            let processes = self.brokers.iter().map(Broker::process);
            let of = |process| Ok((process_cpu(&process)?, process.io()?.write_bytes));
            processes.map(|process| process.and_then(of)).collect()
        };
        self.retry(Duration::ZERO, async || {
            let before = used()?;
            self.rig.clients.runtime.sleep(POLL_INTERVAL).await;
            for (before, after) in before.into_iter().zip(used()?) {
                let (cpu, written) = (after.0 - before.0, after.1 - before.1);
                ensure!(
                    cpu <= POLL_INTERVAL / 10 && written <= 64 << 10,
                    "it stays busy with no load"
                );
            }
            Ok(())
        })
        .await
    }

    /// Waits for Ringmill to move what is only in its journal to its segments.
    pub async fn finish_segments(&self) -> anyhow::Result<()> {
        if self.kind == Kind::Ringmill {
            self.rig.clients.runtime.sleep(SEGMENT_DELAY).await;
            self.settle().await?;
        }
        Ok(())
    }
}
