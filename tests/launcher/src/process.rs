//! A child process and its log.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::{
    process::{Pid, Signal, kill_process},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Appends its stderr to `log`. With a `cpu`, it is pinned from its first instruction, and so
    /// sizes its thread pools for one core.
    pub fn spawn(command: &mut Command, log: &Path, cpu: Option<usize>) -> io::Result<Process> {
        command.stdin(Stdio::null()).stderr(open_log(log)?);
        let mut spawn = || command.spawn().map(|child| Process { child, log: log.into() });
        let Some(cpu) = cpu else { return spawn() };
        let own = sched_getaffinity(None)?;
        sched_setaffinity(None, &only_cpu(cpu))?;
        let process = spawn();
        sched_setaffinity(None, &own)?;
        process
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Does not wait for the signal to take effect.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }

    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// The whole lines that it has logged.
    pub fn log(&self) -> io::Result<Vec<String>> {
        let bytes = fs::read(&self.log)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        Ok(lines.map(str::to_owned).collect())
    }

    /// For the report of a failure.
    pub fn log_tail(&self, lines: usize) -> String {
        let log = self.log().unwrap_or_default();
        log[log.len().saturating_sub(lines)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub(crate) fn open_log(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

pub fn only_cpu(cpu: usize) -> CpuSet {
    let mut set = CpuSet::new();
    set.set(cpu);
    set
}
