//! One broker process, pinned to its core, with a directory and ports of its own.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use futures_lite::future::or;
use procfs::process::Process;
use ringmill_client::Config;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

use super::{
    Rig,
    usage::{ThreadTimes, process_cpu},
};

/// For anything that a working broker does in seconds.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Ringmill completes its segments up to two seconds after the last append.
const SEGMENT_DELAY: Duration = Duration::from_millis(2250);
const LOG_FILE: &str = "broker.log";
const DATA_DIR: &str = "data";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    Ringmill,
    Kafka,
}

pub struct Broker<'a> {
    pub kind: Kind,
    pub process: Process,
    /// From the start of the process to its first answer to a Metadata request.
    pub ready_after: Duration,
    rig: &'a Rig<'a>,
    address: SocketAddr,
    /// Declared before `dir`, so that it ends before its files go.
    _child: KillOnDrop,
    dir: TempDir,
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl<'a> Broker<'a> {
    pub async fn start(
        rig: &'a Rig<'a>,
        kind: Kind,
        overrides: &[String],
    ) -> anyhow::Result<Broker<'a>> {
        let dir = TempDir::new_in(rig.host.dir())?;
        let settings = dir.path().join("server.properties");
        let address = write_settings(&settings, &dir.path().join(DATA_DIR))?;
        let program = match kind {
            Kind::Ringmill => &rig.options.ringmill,
            Kind::Kafka => &rig.options.kafka,
        };
        let mut command = Command::new(program);
        if kind == Kind::Kafka {
            // Maven's download is no part of the time to ready.
            let fetched = Command::new(program).arg("classpath").stdout(Stdio::null()).status();
            ensure!(fetched.is_ok_and(|status| status.success()), "{} failed", program.display());
        }
        command.arg("serve").arg(settings);
        for setting in overrides {
            command.args(["--override", setting]);
        }
        let log = File::create(dir.path().join(LOG_FILE))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        let runtime = &rig.clients.runtime;
        let start = runtime.now();
        let child = spawn_pinned(&mut command, rig.host.broker_cpu)
            .with_context(|| format!("cannot run {}", program.display()))?;
        let process = Process::new(child.0.id() as i32)?;
        let mut broker =
            Broker { kind, process, ready_after: Duration::ZERO, rig, address, _child: child, dir };
        let answering = async {
            while let Err(error) = rig.clients.admin(&broker.config()).await {
                ensure!(runtime.now() - start < PATIENCE, "it never answered: {error}");
                runtime.sleep(Duration::from_millis(2)).await;
            }
            Ok(runtime.now() - start)
        };
        broker.ready_after = broker.watch(answering).await?;
        Ok(broker)
    }

    pub fn config(&self) -> Config {
        Config::new().set("bootstrap.servers", self.address)
    }

    /// Runs `work` unless the broker dies or the user interrupts. An error comes with the end of
    /// the broker's log.
    pub async fn watch<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let watchdog = async {
            loop {
                self.rig.clients.runtime.sleep(POLL_INTERVAL).await;
                self.rig.host.check_interrupt()?;
                ensure!(self.process.is_alive(), "it has exited");
            }
        };
        let result = or(work, watchdog).await;
        self.rig.host.check_interrupt()?;
        result.map_err(|error| {
            let log = fs::read_to_string(self.dir.path().join(LOG_FILE)).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(20)..].join("\n");
            anyhow!("{:?}: {error:#}\nIts log ends:\n{end}", self.kind)
        })
    }

    pub fn cpu(&self) -> anyhow::Result<Duration> {
        process_cpu(&self.process)
    }

    /// The JVM's "C1 CompilerThread0" and the like. Linux cuts their names short.
    pub fn compilers(&self) -> anyhow::Result<ThreadTimes> {
        ThreadTimes::named(&self.process, "CompilerThre")
    }

    /// Waits until the broker has stopped writing, compiling and collecting garbage.
    pub async fn settle(&self) -> anyhow::Result<()> {
        let runtime = &self.rig.clients.runtime;
        let start = runtime.now();
        loop {
            let (cpu, written) = (self.cpu()?, self.process.io()?.write_bytes);
            runtime.sleep(POLL_INTERVAL).await;
            let is_writing = self.process.io()?.write_bytes - written > 64 << 10;
            if !is_writing && self.cpu()? - cpu <= POLL_INTERVAL / 10 {
                return Ok(());
            }
            ensure!(runtime.now() - start < PATIENCE, "it stays busy with no load");
        }
    }

    /// Waits for Ringmill to move what is only in its journal to its segments.
    pub async fn finish_segments(&self) -> anyhow::Result<()> {
        if self.kind == Kind::Ringmill {
            self.rig.clients.runtime.sleep(SEGMENT_DELAY).await;
            self.settle().await?;
        }
        Ok(())
    }

    /// Waits until the files of a deleted topic are gone.
    pub async fn finish_deleting(&self, topic: &str) -> anyhow::Result<()> {
        let runtime = &self.rig.clients.runtime;
        let start = runtime.now();
        let is_left = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with(topic);
        while fs::read_dir(self.dir.path().join(DATA_DIR))?.flatten().any(is_left) {
            ensure!(runtime.now() - start < PATIENCE, "it keeps the files of a deleted topic");
            runtime.sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

/// Both brokers get the same file. Gives the address for clients.
fn write_settings(path: &Path, data: &Path) -> anyhow::Result<SocketAddr> {
    let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    let (address, controller) = (free[0].local_addr()?, free[1].local_addr()?);
    let settings = [
        ("process.roles", "broker,controller".to_owned()),
        ("node.id", "1".to_owned()),
        ("listeners", format!("PLAINTEXT://{address},CONTROLLER://{controller}")),
        ("controller.listener.names", "CONTROLLER".to_owned()),
        ("controller.quorum.voters", format!("1@{controller}")),
        ("log.dirs", data.display().to_string()),
        ("auto.create.topics.enable", "false".to_owned()),
        // Otherwise Kafka would delete one run's files during a later run.
        ("log.segment.delete.delay.ms", "100".to_owned()),
        ("log.initial.task.delay.ms", "100".to_owned()),
    ];
    let settings = settings.into_iter().map(|(key, value)| (key.to_owned(), value));
    java_properties::write(File::create(path)?, &settings.collect())?;
    Ok(address)
}

/// The child inherits the mask, so it sizes its thread pools for one core from the start.
fn spawn_pinned(command: &mut Command, cpu: usize) -> std::io::Result<KillOnDrop> {
    let (own, mut pinned) = (sched_getaffinity(None)?, CpuSet::new());
    pinned.set(cpu);
    sched_setaffinity(None, &pinned)?;
    let child = command.spawn().map(KillOnDrop);
    sched_setaffinity(None, &own)?;
    child
}
