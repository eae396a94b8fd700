//! The brokers that a row runs against: one or three on this host, whose use is summed, or an
//! external cluster, of which only the address is known.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use futures_lite::future::or;
use ringmill_client::{Config, NewTopic};
use ringmill_core::runtime::Tick;

use super::{
    Harness,
    broker::{Broker, COMPILER_THREADS, Kind, Launch, Ports},
    probe::Probe,
    results::{Setup, Subject},
    row::Row,
    usage::{ThreadTimes, process_cpu},
};
use crate::load::Properties;

/// For anything that a working broker does in seconds. Three that share a core get thrice this.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Ringmill completes its segments up to two seconds after the last append.
const SEGMENT_DELAY: Duration = Duration::from_millis(2250);
/// How closely a start is timed.
const START_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// Kafka's controller refuses to make 10,000 at once.
const PARTITIONS_PER_REQUEST: i32 = 5000;

pub struct Cluster<'a> {
    pub harness: &'a Harness<'a>,
    pub subject: Subject,
    /// None, if it is external.
    pub brokers: Vec<Broker>,
    /// From the start of the processes until each had answered a Metadata request.
    pub ready_after: Duration,
    properties: Properties,
    keystore: Option<PathBuf>,
    /// Those that were created here and not deleted. No other is ever touched.
    topics: RefCell<BTreeSet<String>>,
}

impl<'a> Cluster<'a> {
    /// With the settings of all `rows`.
    pub async fn start(
        harness: &'a Harness<'a>,
        subject: Subject,
        rows: &[Row],
    ) -> anyhow::Result<Cluster<'a>> {
        let kind = Kind::of(subject).context("an external cluster cannot be started")?;
        let program = match kind {
            Kind::Ringmill => &harness.options.ringmill,
            Kind::Kafka => &harness.options.kafka,
        };
        if kind == Kind::Kafka {
            // Maven's download is no part of the time to ready.
            let fetched = Command::new(program).arg("classpath").stdout(Stdio::null()).status();
            ensure!(fetched.is_ok_and(|status| status.success()), "{} failed", program.display());
        }
        let keystore = rows.iter().any(|row| row.uses_tls()).then(|| harness.host.keystore());
        let keystore = keystore.transpose()?;
        let ports = (0..rows[0].brokers()).map(|_| Ports::reserve());
        let ports = ports.collect::<Result<_, _>>()?;
        let launch = Launch {
            kind,
            program,
            overrides: &harness.options.overrides(subject, rows),
            keystore: keystore.as_deref(),
            parent: harness.host.dir(),
            cpus: &harness.placement.brokers,
        };
        harness.host.sync()?;
        let start = harness.clients.runtime.now();
        // None is ready before the others run, since they form the quorum together.
        let brokers = launch.spawn(ports)?;
        let addresses: Vec<_> = brokers.iter().map(|it| it.address().to_string()).collect();
        let properties = Properties::default().with("bootstrap.servers", addresses.join(","));
        let mut cluster = Cluster::new(harness, subject, properties);
        (cluster.brokers, cluster.keystore) = (brokers, keystore);
        match cluster.brokers.len() {
            1 => cluster.watch(cluster.await_answer()).await?,
            _ => cluster.watch(cluster.await_in_sync(&[])).await?,
        }
        cluster.ready_after = harness.clients.runtime.now() - start;
        if kind == Kind::Kafka {
            cluster.move_to(&harness.placement.brokers)?;
        }
        let (version, jvm_flags) = cluster.brokers[0].identify(kind)?;
        harness
            .record
            .describe(subject.broker(), harness.options.setup(kind, rows, version, jvm_flags));
        Ok(cluster)
    }

    /// An external cluster.
    pub async fn reach(
        harness: &'a Harness<'a>,
        subject: Subject,
        properties: Properties,
    ) -> anyhow::Result<Cluster<'a>> {
        let version = properties.clone().remove("bootstrap.servers").unwrap_or_default();
        harness
            .clients
            .admin(&properties.config())
            .await
            .with_context(|| format!("{subject:?}"))?;
        harness.record.describe(subject, Setup { version, ..Setup::default() });
        Ok(Cluster::new(harness, subject, properties))
    }

    fn new(harness: &'a Harness<'a>, subject: Subject, properties: Properties) -> Cluster<'a> {
        let (brokers, ready_after, keystore, topics) = Default::default();
        Cluster { harness, subject, brokers, ready_after, properties, keystore, topics }
    }

    pub fn kind(&self) -> Option<Kind> {
        Kind::of(self.subject)
    }

    /// Starts a lone broker that was killed, and waits for its first answer. Gives the moment of
    /// the start, which for Kafka is after its launcher has looked at the storage.
    pub async fn restart(&self) -> anyhow::Result<Tick> {
        let broker = &self.brokers[0];
        broker.restart_or_resume()?;
        if self.kind() == Some(Kind::Kafka) {
            let check = async || {
                ensure!(broker.is_jvm()?, "its launcher never started it");
                Ok(())
            };
            self.retry(START_POLL_INTERVAL, check).await?;
        }
        let start = self.harness.clients.runtime.now();
        self.await_answer().await?;
        Ok(start)
    }

    async fn await_answer(&self) -> anyhow::Result<()> {
        self.retry(START_POLL_INTERVAL, async || {
            self.harness.clients.admin(&self.config()).await.map(drop).context("it never answered")
        })
        .await
    }

    pub fn config(&self) -> Config {
        self.properties.config()
    }

    /// For its clients. An external cluster's have whatever security the user gave them.
    pub fn properties(&self, wants_tls: bool) -> Properties {
        let properties = self.properties.clone();
        let Some(keystore) = self.keystore.as_ref().filter(|_| wants_tls) else {
            return properties;
        };
        properties
            .with("bootstrap.servers", self.brokers[0].tls_address())
            .with("security.protocol", "SSL")
            .with("ssl.truststore.location", keystore.display())
    }

    pub fn probe(&self, broker: &Broker) -> Probe<'a> {
        Probe::new(self.harness.clients, broker)
    }

    /// Runs `work` unless a broker dies or the user interrupts. An error comes with the ends of
    /// the brokers' logs.
    pub async fn watch<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let watchdog = async {
            loop {
                self.harness.clients.runtime.sleep(POLL_INTERVAL).await;
                self.harness.host.check_interrupt()?;
                self.brokers.iter().try_for_each(Broker::check_alive)?;
            }
        };
        let result = or(work, watchdog).await;
        self.harness.host.check_interrupt()?;
        result.map_err(|error| {
            let logs: String = self.brokers.iter().map(Broker::end_of_log).collect();
            anyhow!("{:?}: {error:#}{logs}", self.subject)
        })
    }

    /// Repeats `attempt` until it succeeds, or gives its last error at the timeout.
    pub async fn retry<T>(
        &self,
        pause: Duration,
        mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let runtime = &self.harness.clients.runtime;
        let deadline = runtime.now() + TIMEOUT * self.brokers.len().max(1) as u32;
        loop {
            match attempt().await {
                Err(_) if runtime.now() < deadline => runtime.sleep(pause).await,
                result => return result,
            }
        }
    }

    /// Names a topic that is about to be created, since a request that is interrupted may still
    /// take effect.
    pub fn claim_topic(&self, purpose: &str) -> String {
        let name = format!("ringmill-compare-{:016x}-{purpose}", fastrand::u64(..));
        self.topics.borrow_mut().insert(name.clone());
        name
    }

    /// Creates a topic with a replica on every broker that was started here, and gives its name.
    pub async fn create_topic(
        &self,
        purpose: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> anyhow::Result<String> {
        let name = self.claim_topic(purpose);
        let replicas = match self.brokers.len() {
            0 => self.harness.options.replication_factor.unwrap_or(-1),
            count => count as i16,
        };
        let mut count = partitions.min(PARTITIONS_PER_REQUEST);
        let topic = NewTopic::new(&name).partitions(count).replication_factor(replicas);
        let topic = configs.iter().fold(topic, |topic, (name, value)| topic.config(name, value));
        let admin = self.harness.clients.admin(&self.config()).await?;
        admin.create_topic(topic).await?;
        while count < partitions {
            count = partitions.min(count + PARTITIONS_PER_REQUEST);
            admin.grow_topic(&name, count, &[]).await?;
        }
        // A client that finds fewer partitions would go on with those.
        self.retry(POLL_INTERVAL, async || {
            let known = admin.describe_topics(&[&name]).await?.remove(0).partitions;
            let led = known.iter().filter(|partition| partition.leader.is_some()).count();
            ensure!(led == partitions as usize, "{led} of {partitions} partitions have a leader");
            self.check_in_sync(&[&name]).await
        })
        .await?;
        Ok(name)
    }

    pub fn is_alive(&self) -> bool {
        self.brokers.iter().all(|broker| broker.process().is_ok_and(|process| process.is_alive()))
    }

    /// Deletes what a failed row has left, unless the files are about to go with their brokers.
    pub async fn delete_leftovers(&self) {
        let is_ending = !self.is_alive() || self.harness.host.check_interrupt().is_err();
        for topic in self.topics.take().into_iter().filter(|_| self.kind().is_none() || !is_ending)
        {
            if let Err(error) = self.delete_topic(&topic).await {
                eprintln!("{:?} may still have the topic {topic}: {error:#}", self.subject);
            }
        }
    }

    /// Returns when the topic's files are gone.
    pub async fn delete_topic(&self, topic: &str) -> anyhow::Result<()> {
        self.harness.clients.admin(&self.config()).await?.delete_topic(topic).await?;
        self.topics.borrow_mut().remove(topic);
        self.retry(POLL_INTERVAL, async || {
            for broker in &self.brokers {
                ensure!(!broker.has_files_of(topic)?, "it keeps the files of a deleted topic");
            }
            Ok(())
        })
        .await
    }

    /// Fails unless every broker sees all the others, and in the ISR of each partition of `topics`.
    pub async fn check_in_sync(&self, topics: &[&str]) -> anyhow::Result<()> {
        if self.brokers.len() > 1 {
            for broker in &self.brokers {
                self.probe(broker).check_in_sync(topics, self.brokers.len()).await?;
            }
        }
        Ok(())
    }

    pub async fn await_in_sync(&self, topics: &[&str]) -> anyhow::Result<()> {
        self.retry(POLL_INTERVAL, async || self.check_in_sync(topics).await).await
    }

    /// A JVM's compilers would starve on the brokers' busy CPUs, so they always get the load's.
    pub fn move_to(&self, cpus: &[usize]) -> anyhow::Result<()> {
        self.brokers.iter().try_for_each(|broker| broker.pin(cpus, &self.harness.placement.load))
    }

    pub fn cpu(&self) -> anyhow::Result<Duration> {
        self.brokers.iter().map(|broker| process_cpu(&broker.process()?)).sum()
    }

    /// The bytes that the brokers have read from the disk.
    pub fn disk_reads(&self) -> anyhow::Result<u64> {
        self.brokers.iter().map(|broker| Ok(broker.process()?.io()?.read_bytes)).sum()
    }

    /// One for each broker.
    fn compilers(&self) -> anyhow::Result<Vec<ThreadTimes>> {
        let of = |broker: &Broker| ThreadTimes::named(&broker.process()?, COMPILER_THREADS);
        self.brokers.iter().map(of).collect()
    }

    /// Runs `work`, and gives the CPU that each broker's compilers used meanwhile.
    pub async fn count_compiling<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<(T, Vec<Duration>)> {
        let (before, mut latest) = (self.compilers()?, self.compilers()?);
        let mut look = || {
            latest.iter_mut().zip(self.compilers()?).for_each(|(known, new)| known.update(new));
            anyhow::Ok(())
        };
        // With more than three CPUs, a JVM adds compilers and ends those that have been idle for
        // half a second. Their time must be read before that.
        let may_end = self.kind() == Some(Kind::Kafka) && self.harness.placement.brokers.len() > 3;
        let looking = async {
            if !may_end {
                return std::future::pending().await;
            }
            loop {
                self.harness.clients.runtime.sleep(POLL_INTERVAL).await;
                look()?;
            }
        };
        let result = or(work, looking).await?;
        look()?;
        Ok((result, latest.iter().zip(&before).map(|(now, then)| now.since(then)).collect()))
    }

    /// Waits until every broker has stopped writing, compiling and collecting garbage. A quick
    /// run has no time for that.
    pub async fn settle(&self) -> anyhow::Result<()> {
        if self.harness.options.quick {
            return Ok(());
        }
        let used = || -> anyhow::Result<Vec<_>> {
            let processes = self.brokers.iter().map(Broker::process);
            let of = |process| Ok((process_cpu(&process)?, process.io()?.write_bytes));
            processes.map(|process| process.and_then(of)).collect()
        };
        self.retry(Duration::ZERO, async || {
            let before = used()?;
            self.harness.clients.runtime.sleep(POLL_INTERVAL).await;
            ensure!(
                !self.brokers.iter().any(Broker::has_pending_dirs),
                "it creates no directories"
            );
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
        if self.kind() == Some(Kind::Ringmill) && !self.harness.options.quick {
            self.harness.clients.runtime.sleep(SEGMENT_DELAY).await;
            self.settle().await?;
        }
        Ok(())
    }
}
