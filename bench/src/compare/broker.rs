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
    process::{Pid, Signal, kill_process},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};
use tempfile::TempDir;

const LOG_FILE: &str = "broker.log";
const DATA_DIR: &str = "data";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    Ringmill,
    Kafka,
}

/// Where a broker listens.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub id: i32,
    pub clients: SocketAddr,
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
        ids.map(|id| Ok(Endpoints { id, clients: free()?, controller: free()? })).collect()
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

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Broker {
    /// Starts the process in a new directory within `parent`, and does not wait for it.
    pub fn spawn(
        program: &Path,
        overrides: &[String],
        endpoints: Endpoints,
        voters: &[Endpoints],
        parent: &Path,
        cpu: usize,
    ) -> anyhow::Result<Broker> {
        let dir = TempDir::new_in(parent)?;
        let settings = dir.path().join("server.properties");
        write_settings(&settings, &dir.path().join(DATA_DIR), endpoints, voters)?;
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

    /// Pins every thread of the running process.
    pub fn move_to(&self, cpu: usize) -> anyhow::Result<()> {
        for task in self.process()?.tasks()?.flatten() {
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
    voters: &[Endpoints],
) -> anyhow::Result<()> {
    let Endpoints { id, clients, controller } = own;
    let voters: Vec<_> =
        voters.iter().map(|voter| format!("{}@{}", voter.id, voter.controller)).collect();
    let settings = [
        ("process.roles", "broker,controller".to_owned()),
        ("node.id", id.to_string()),
        ("listeners", format!("PLAINTEXT://{clients},CONTROLLER://{controller}")),
        ("controller.listener.names", "CONTROLLER".to_owned()),
        ("controller.quorum.voters", voters.join(",")),
        ("log.dirs", data.display().to_string()),
        ("auto.create.topics.enable", "false".to_owned()),
        // Otherwise Kafka would delete one run's files during a later run.
        ("log.segment.delete.delay.ms", "100".to_owned()),
        ("log.initial.task.delay.ms", "100".to_owned()),
    ];
    let settings = settings.into_iter().map(|(key, value)| (key.to_owned(), value));
    java_properties::write(File::create(path)?, &settings.collect())?;
    Ok(())
}

/// The child inherits the mask, so it sizes its thread pools for one core from the start.
fn spawn_pinned(command: &mut Command, cpu: usize) -> std::io::Result<KillOnDrop> {
    let own = sched_getaffinity(None)?;
    sched_setaffinity(None, &only(cpu))?;
    let child = command.spawn().map(KillOnDrop);
    sched_setaffinity(None, &own)?;
    child
}

fn only(cpu: usize) -> CpuSet {
    let mut set = CpuSet::new();
    set.set(cpu);
    set
}
