//! A child process, its log, and what `/proc` says about it.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    process::{Command, ExitStatus},
    thread,
};

use rustix::process::Signal;
use tempfile::{NamedTempFile, TempPath};

use super::{binary, wait_for};

const SHOWN_LOG_LINES: usize = 30;

/// The `ringmill` binary, under limits such as `-n 256`. `ulimit` sets the hard limit too, so the
/// broker cannot raise one again.
pub fn ringmill(ulimits: &[String]) -> Command {
    let limits: String = ulimits.iter().map(|limit| format!("ulimit {limit} && ")).collect();
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{limits}exec \"$@\""), "sh"]).arg(binary());
    command.env_remove("RINGMILL_LOG");
    command
}

/// The launcher's process, with the waits and assertions of a test. Killed when dropped.
pub struct Process {
    child: ringmill_launcher::Process,
    /// Its own, so that a test sees only what this start has logged.
    _log: TempPath,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Process {
        let log = NamedTempFile::new().unwrap().into_temp_path();
        Process {
            child: ringmill_launcher::Process::spawn(command, &log, None).unwrap(),
            _log: log,
        }
    }

    /// The whole lines that it has written to stderr.
    pub fn log(&self) -> Vec<String> {
        self.child.log().unwrap()
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.log().into_iter().filter(|line| line.contains(text)).collect()
    }

    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in the log"), || self.lines_with(text).pop())
    }

    /// The address that it serves on, or how it ended instead.
    pub fn wait_until_ready(&mut self) -> Result<SocketAddr, ExitStatus> {
        wait_for("the broker to start", || {
            let address =
                |line: &String| line.split_once("ready on ")?.1.split(',').next()?.parse().ok();
            let ready = self.log().iter().find_map(address);
            ready.map(Ok).or_else(|| self.child.try_wait().unwrap().map(Err))
        })
    }

    /// Requires a failure to start that ends with one line of explanation, and gives that line.
    #[track_caller]
    pub fn refusal(mut self) -> String {
        let status = self.wait_until_ready().expect_err("the broker started");
        assert!(status.code().is_some_and(|code| code != 0), "it ended with {status}");
        let mut log = self.log();
        assert_eq!(log.len(), 1, "a refusal is one line");
        log.remove(0)
    }

    pub fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the broker had already ended");
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        self.child.signal(signal).unwrap();
    }

    /// Sends `signal`, and requires exit status 0.
    #[track_caller]
    pub fn stop_with(&mut self, signal: Signal) {
        self.signal(signal);
        let status = self.until_it_ends();
        assert!(status.success(), "it ended with {status}");
    }

    #[track_caller]
    pub fn until_it_ends(&mut self) -> ExitStatus {
        wait_for("the broker to stop", || self.child.try_wait().unwrap())
    }

    pub fn proc_dir(&self) -> PathBuf {
        format!("/proc/{}", self.child.id()).into()
    }

    /// The most memory that it has had resident.
    pub fn peak_memory_mib(&self) -> usize {
        let status = fs::read_to_string(self.proc_dir().join("status")).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim().trim_end_matches(" kB").parse::<usize>().unwrap() >> 10
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            let ended = self.child.try_wait().ok().flatten();
            let state = ended.map_or("still running".into(), |status| status.to_string());
            eprintln!("The broker ({state}) logged:\n{}", self.child.log_tail(SHOWN_LOG_LINES));
        }
    }
}

/// Runs `work` on a thread of its own, whose restrictions its children inherit and no other test does.
pub fn restricted<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let outcome = thread::scope(|scope| scope.spawn(work).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
