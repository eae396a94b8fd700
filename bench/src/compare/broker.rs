//! One broker process, pinned to its core, with a directory and ports of its own.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, ensure};
use procfs::process::Process;
use rustix::{
    fs::{Advice, fadvise},
    process::{Pid, Signal, kill_process},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};
use tempfile::TempDir;

use super::results::Subject;

const LOG_FILE: &str = "broker.log";
/// A JVM's "C1 CompilerThread0" and the like. Linux cuts their names short.
pub const COMPILER_THREADS: &str = "CompilerThre";
const DATA_DIR: &str = "data";
/// What both kinds of broker get, besides addresses and paths.
pub const SETTINGS: [(&str, &str); 6] = [
    ("process.roles", "broker,controller"),
    ("controller.listener.names", "CONTROLLER"),
    ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT"),
    ("auto.create.topics.enable", "false"),
    // Otherwise Kafka would delete one run's files during a later run.
    ("log.segment.delete.delay.ms", "100"),
    ("log.initial.task.delay.ms", "100"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    Ringmill,
    Kafka,
}

impl Kind {
    /// An external cluster has none.
    pub fn of(subject: Subject) -> Option<Kind> {
        match subject {
            Subject::Ringmill | Subject::RingmillWrite => Some(Kind::Ringmill),
            Subject::Kafka | Subject::KafkaFlush => Some(Kind::Kafka),
            Subject::Candidate | Subject::Baseline => None,
        }
    }
}

/// Where a broker listens.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub id: i32,
    pub clients: SocketAddr,
    pub tls: SocketAddr,
    controller: SocketAddr,
}

impl Endpoints {
    /// Free ports for brokers 1 to `count`.
    pub fn find(count: usize) -> anyhow::Result<Vec<Endpoints>> {
        // All are held at once, so that no two are the same.
        let mut held = Vec::new();
        let mut free = || {
            held.push(TcpListener::bind("127.0.0.1:0")?);
            held[held.len() - 1].local_addr()
        };
        let ids = 1..=count as i32;
        ids.map(|id| Ok(Endpoints { id, clients: free()?, tls: free()?, controller: free()? }))
            .collect()
    }
}

pub struct Broker {
    pub endpoints: Endpoints,
    command: RefCell<Command>,
    cpu: usize,
    is_killed: Cell<bool>,
    /// Declared before `dir`, so that it ends before its files go.
    child: RefCell<KillOnDrop>,
    dir: TempDir,
}

pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What the brokers of a cluster share.
pub struct Launch<'a> {
    pub program: &'a Path,
    pub overrides: &'a [String],
    pub voters: &'a [Endpoints],
    /// With one, each also listens for TLS.
    pub keystore: Option<&'a Path>,
    pub parent: &'a Path,
    pub cpu: usize,
}

impl Broker {
    /// Starts the process in a new directory within `parent`, and does not wait for it.
    pub fn spawn(launch: &Launch<'_>, endpoints: Endpoints) -> anyhow::Result<Broker> {
        let &Launch { program, overrides, parent, cpu, .. } = launch;
        let dir = TempDir::new_in(parent)?;
        let settings = dir.path().join("server.properties");
        write_settings(&settings, &dir.path().join(DATA_DIR), endpoints, launch)?;
        let mut command = Command::new(program);
        command.arg("serve").arg(settings);
        for setting in overrides {
            command.args(["--override", setting]);
        }
        let log = File::create(dir.path().join(LOG_FILE))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = spawn_pinned(&mut command, cpu)
            .with_context(|| format!("cannot run {}", program.display()))?;
        let (command, child) = (command.into(), child.into());
        Ok(Broker { endpoints, command, cpu, is_killed: Cell::new(false), child, dir })
    }

    pub fn process(&self) -> anyhow::Result<Process> {
        Ok(Process::new(self.child.borrow().0.id() as i32)?)
    }

    pub fn check_alive(&self) -> anyhow::Result<()> {
        let id = self.endpoints.id;
        ensure!(self.is_killed.get() || self.process()?.is_alive(), "broker {id} has exited");
        Ok(())
    }

    /// Does not wait for the signal to take effect.
    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        self.is_killed.set(signal == Signal::KILL);
        Ok(kill_process(Pid::from_child(&self.child.borrow().0), signal)?)
    }

    /// Starts a killed broker again, on the same files and ports, or continues a stopped one.
    pub fn revive(&self) -> anyhow::Result<()> {
        if !self.is_killed.take() {
            return self.signal(Signal::CONT);
        }
        self.child.borrow_mut().0.wait()?;
        self.child.replace(spawn_pinned(&mut self.command.borrow_mut(), self.cpu)?);
        Ok(())
    }

    /// Pins the threads of the running process: a JVM's compilers to one CPU, and the rest to another.
    pub fn pin(&self, cpu: usize, compilers_cpu: usize) -> anyhow::Result<()> {
        for task in self.process()?.tasks()?.flatten() {
            let is_compiler = task.stat().is_ok_and(|stat| stat.comm.contains(COMPILER_THREADS));
            let cpu = if is_compiler { compilers_cpu } else { cpu };
            // It fails only if the thread has ended.
            let _ = sched_setaffinity(Pid::from_raw(task.tid), &only(cpu));
        }
        Ok(())
    }

    pub fn has_files_of(&self, topic: &str) -> anyhow::Result<bool> {
        let is_its = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with(topic);
        Ok(fs::read_dir(self.dir.path().join(DATA_DIR))?.flatten().any(is_its))
    }

    pub fn partition_dir(&self, topic: &str, partition: i32) -> PathBuf {
        self.dir.path().join(DATA_DIR).join(format!("{topic}-{partition}"))
    }

    /// Drops a partition's files from the page cache. Their dirty pages stay.
    pub fn evict(&self, topic: &str, partition: i32) -> anyhow::Result<()> {
        for entry in fs::read_dir(self.partition_dir(topic, partition))? {
            fadvise(File::open(entry?.path())?, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }

    /// Whether Kafka's launcher has finished with the storage tool, and has become the broker.
    pub fn is_jvm(&self) -> anyhow::Result<bool> {
        Ok(self.process()?.cmdline()?.iter().any(|word| word == "kafka.Kafka"))
    }

    /// Its version, and its JVM's flags. It must be running.
    pub fn identify(&self, kind: Kind) -> anyhow::Result<(String, Vec<String>)> {
        let process = self.process()?;
        let printed = Command::new(process.exe()?).arg("--version").output()?.stdout;
        let printed = String::from_utf8_lossy(&printed);
        let version = printed.split_whitespace().nth(1).unwrap_or("of an unknown version");
        if kind == Kind::Ringmill {
            return Ok((format!("Ringmill {version}"), Vec::new()));
        }
        let words = process.cmdline()?;
        let jars = words.iter().find_map(|word| word.strip_suffix("/*"));
        let jars = fs::read_dir(jars.context("Kafka has no folder of jars")?)?.flatten();
        let release = jars.filter_map(|jar| jar.file_name().into_string().ok()).find_map(|name| {
            Some(name.strip_prefix("kafka-clients-")?.strip_suffix(".jar")?.to_owned())
        });
        let flags = words.into_iter().filter(|word| word.starts_with("-X") || word == "-server");
        Ok((format!("Kafka {} on Java {version}", release.unwrap_or_default()), flags.collect()))
    }

    pub fn end_of_log(&self) -> String {
        let log = fs::read_to_string(self.dir.path().join(LOG_FILE)).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(20)..].join("\n");
        format!("\nThe log of broker {} ends:\n{end}", self.endpoints.id)
    }
}

/// Both kinds of broker get the same file.
fn write_settings(
    path: &Path,
    data: &Path,
    own: Endpoints,
    launch: &Launch<'_>,
) -> anyhow::Result<()> {
    let Endpoints { id, clients, tls, controller } = own;
    let voters: Vec<_> =
        launch.voters.iter().map(|voter| format!("{}@{}", voter.id, voter.controller)).collect();
    let tls = launch.keystore.map(|_| format!(",SSL://{tls}")).unwrap_or_default();
    let mut settings = vec![
        ("node.id", id.to_string()),
        ("listeners", format!("PLAINTEXT://{clients}{tls},CONTROLLER://{controller}")),
        ("controller.quorum.voters", voters.join(",")),
        ("log.dirs", data.display().to_string()),
    ];
    settings.extend(launch.keystore.map(|it| ("ssl.keystore.location", it.display().to_string())));
    settings.extend(SETTINGS.map(|(key, value)| (key, value.to_owned())));
    let settings = settings.into_iter().map(|(key, value)| (key.to_owned(), value));
    java_properties::write(File::create(path)?, &settings.collect())?;
    Ok(())
}

/// The child inherits the mask, so it sizes its thread pools for one core from the start.
pub fn spawn_pinned(command: &mut Command, cpu: usize) -> std::io::Result<KillOnDrop> {
    let own = sched_getaffinity(None)?;
    sched_setaffinity(None, &only(cpu))?;
    let child = command.spawn().map(KillOnDrop);
    sched_setaffinity(None, &own)?;
    child
}

pub fn only(cpu: usize) -> CpuSet {
    let mut set = CpuSet::new();
    set.set(cpu);
    set
}
