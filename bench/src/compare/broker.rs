//! One broker process, with CPUs, a directory and ports of its own.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use procfs::process::Process;
use ringmill_launcher::{self as launcher, Endpoints, Node, Port};
use rustix::{
    fs::{Advice, fadvise},
    process::{Pid, Signal},
    thread::sched_setaffinity,
};
use tempfile::TempDir;

use super::{
    placement::{cpu_set, start_on},
    results::Subject,
};

const SHOWN_LOG_LINES: usize = 20;
/// A JVM's "C1 CompilerThread0" and the like. Linux cuts their names short.
pub const COMPILER_THREADS: &str = "CompilerThre";
/// What both kinds of broker need to start, besides addresses and paths.
const SETTINGS: [(&str, &str); 3] = [
    ("process.roles", "broker,controller"),
    ("controller.listener.names", "CONTROLLER"),
    ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT"),
];
/// Kafka's JVM outlives a row, and would otherwise delete its files a minute later, during another.
const PROMPT_DELETION: [(&str, &str); 2] =
    [("log.segment.delete.delay.ms", "100"), ("log.initial.task.delay.ms", "100")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    Ringmill,
    Kafka,
}

impl Kind {
    /// An external cluster has none.
    pub fn of(subject: Subject) -> Option<Kind> {
        match subject.broker() {
            Subject::Ringmill => Some(Kind::Ringmill),
            Subject::Kafka => Some(Kind::Kafka),
            _ => None,
        }
    }

    /// What it has in every row.
    pub fn settings(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        SETTINGS.into_iter().chain(PROMPT_DELETION.into_iter().filter(move |_| self == Kind::Kafka))
    }
}

/// Reserved for as long as their broker exists.
pub struct Ports {
    plaintext: Port,
    ssl: Port,
    controller: Port,
}

impl Ports {
    pub fn reserve() -> std::io::Result<Ports> {
        Ok(Ports { plaintext: Port::at(0)?, ssl: Port::at(0)?, controller: Port::at(0)? })
    }
}

pub struct Broker {
    pub id: i32,
    ports: Ports,
    node: Node,
    cpus: Vec<usize>,
    is_killed: Cell<bool>,
    /// Declared before `_dir`, so that it ends before its files go.
    child: RefCell<launcher::Process>,
    _dir: TempDir,
}

/// What the brokers of a cluster share.
pub struct Launch<'a> {
    pub kind: Kind,
    pub program: &'a Path,
    /// Each is `key=value`. The last for a key counts.
    pub overrides: &'a [String],
    /// With one, each also listens for TLS.
    pub keystore: Option<&'a Path>,
    pub parent: &'a Path,
    pub cpus: &'a [usize],
}

impl Launch<'_> {
    /// Starts brokers 1 and up, each in a new directory within `parent`, and waits for none.
    pub fn spawn(&self, ports: Vec<Ports>) -> anyhow::Result<Vec<Broker>> {
        let cluster = Vec::from_iter((1..).zip(&ports).map(|(id, ports)| Endpoints {
            id,
            plaintext: Some(ports.plaintext.address()),
            ssl: self.keystore.map(|_| ports.ssl.address()),
            controller: Some(ports.controller.address()),
        }));
        cluster.iter().zip(ports).map(|(own, ports)| self.spawn_one(own, &cluster, ports)).collect()
    }

    fn spawn_one(
        &self,
        own: &Endpoints,
        cluster: &[Endpoints],
        ports: Ports,
    ) -> anyhow::Result<Broker> {
        let dir = TempDir::new_in(self.parent)?;
        let mut node = Node::new(&Command::new(self.program), dir.path());
        let keystore = self.keystore.map(|it| ("ssl.keystore.location", it.display().to_string()));
        let shared = self.kind.settings().map(|(key, value)| (key, value.to_owned()));
        node.write_properties(own.settings(cluster).into_iter().chain(keystore).chain(shared))?;
        let overrides = self.overrides.iter().filter_map(|it| it.split_once('='));
        node.overrides.extend(overrides.map(|(key, value)| (key.into(), value.into())));
        let child = start_on(self.cpus, || node.spawn())
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        Ok(Broker {
            id: own.id,
            ports,
            node,
            cpus: self.cpus.into(),
            is_killed: false.into(),
            child: child.into(),
            _dir: dir,
        })
    }
}

impl Broker {
    pub fn address(&self) -> SocketAddr {
        self.ports.plaintext.address()
    }

    pub fn tls_address(&self) -> SocketAddr {
        self.ports.ssl.address()
    }

    pub fn process(&self) -> anyhow::Result<Process> {
        Ok(Process::new(self.child.borrow().id() as i32)?)
    }

    pub fn check_alive(&self) -> anyhow::Result<()> {
        let id = self.id;
        ensure!(self.is_killed.get() || self.process()?.is_alive(), "broker {id} has exited");
        Ok(())
    }

    /// Does not wait for the signal to take effect.
    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        self.is_killed.set(signal == Signal::KILL);
        Ok(self.child.borrow().signal(signal)?)
    }

    /// Starts a killed broker again, on the same files and ports, or continues a stopped one.
    pub fn restart_or_resume(&self) -> anyhow::Result<()> {
        if !self.is_killed.take() {
            return self.signal(Signal::CONT);
        }
        self.child.borrow_mut().wait()?;
        self.child.replace(start_on(&self.cpus, || self.node.spawn())?);
        Ok(())
    }

    /// Pins the threads of the running process: a JVM's compilers to some CPUs, and the rest to others.
    pub fn pin(&self, cpus: &[usize], compilers_cpus: &[usize]) -> anyhow::Result<()> {
        for task in self.process()?.tasks()?.flatten() {
            let is_compiler = task.stat().is_ok_and(|stat| stat.comm.contains(COMPILER_THREADS));
            let cpus = if is_compiler { compilers_cpus } else { cpus };
            // It fails only if the thread has ended.
            let _ = sched_setaffinity(Pid::from_raw(task.tid), &cpu_set(cpus));
        }
        Ok(())
    }

    /// The most memory that it has had resident.
    pub fn peak_bytes(&self) -> anyhow::Result<u64> {
        Ok(self.process()?.status()?.vmhwm.context("it has exited")? << 10)
    }

    pub fn has_files_of(&self, topic: &str) -> anyhow::Result<bool> {
        let is_its = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with(topic);
        Ok(fs::read_dir(self.node.data_dir())?.flatten().any(is_its))
    }

    /// Whether Ringmill has yet to create the directory of a new partition.
    pub fn has_pending_dirs(&self) -> bool {
        let journal =
            fs::read_dir(self.node.data_dir().join("ringmill-journal")).into_iter().flatten();
        journal.flatten().any(|entry| entry.path().extension().is_some_and(|it| it == "pending"))
    }

    pub fn partition_dir(&self, topic: &str, partition: i32) -> PathBuf {
        self.node.partition_dir(topic, partition)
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
        let end = self.child.borrow().log_tail(SHOWN_LOG_LINES);
        format!("\nThe log of broker {} ends:\n{end}", self.id)
    }
}
