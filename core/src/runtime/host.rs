//! What the process may use of its host, and the signals that it gets.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::{ffi::c_int, io, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

/// The host as the broker needs to know it. Tests and simulations make their own.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    /// The affinity mask's size, or the cgroup's CPU quota if that is less.
    pub cpus: usize,
    /// The least of the host's memory, the cgroup's limit and the process's own limits.
    pub memory_bytes: u64,
    pub max_open_files: u64,
}

impl Host {
    /// Measures the host, after raising the descriptor limit as far as is allowed.
    pub fn probe() -> io::Result<Host> {
        let files = getrlimit(Resource::Nofile);
        let raised = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let max_open_files = if raised.is_ok() { files.maximum } else { files.current };
        Ok(Host {
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            cpus: std::thread::available_parallelism()?.get(),
            memory_bytes: memory_bytes(),
            max_open_files: max_open_files.unwrap_or(u64::MAX),
        })
    }
}

/// The CPU time of the calling thread.
pub fn thread_cpu_time() -> Option<Duration> {
    cpu_time::ThreadTime::try_now().ok().map(|time| time.as_duration())
}

/// What this process has used so far.
pub struct Usage {
    pub start_time_s: u64,
    pub cpu_time: Duration,
    pub resident_bytes: u64,
}

impl Usage {
    /// `None` without `/proc`.
    pub fn measure() -> Option<Usage> {
        let (mut system, own) = (sysinfo::System::new(), sysinfo::get_current_pid().ok()?);
        let wanted =
            sysinfo::ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[own]), false, wanted);
        system.process(own).map(|process| Usage {
            start_time_s: process.start_time(),
            cpu_time: Duration::from_millis(process.accumulated_cpu_time()),
            resident_bytes: process.memory(),
        })
    }
}

fn memory_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits
        .into_iter()
        .chain([cgroup_memory_bytes()])
        .flatten()
        .fold(system.total_memory(), u64::min)
}

/// The tightest limit from our own cgroup up to the root, in either version of cgroups.
/// sysinfo reads only the root, which misses a systemd unit's `MemoryMax`.
fn cgroup_memory_bytes() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &std::path::Path| {
            let text = std::fs::read_to_string(format!("{root}{}/{file}", group.display())).ok()?;
            text.trim().parse::<u64>().ok()
        };
        std::path::Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min()
}

/// Calls `on_signal`, on a thread of its own, at each SIGTERM or SIGINT.
pub fn on_stop_signal(on_signal: impl FnMut() + Send + 'static) -> io::Result<()> {
    on_signals(&[SIGTERM, SIGINT], on_signal)
}

/// For a server: also at SIGHUP, unless the process was started to ignore that, as by `nohup`.
pub fn on_stop_signal_or_hangup(on_signal: impl FnMut() + Send + 'static) -> io::Result<()> {
    match is_ignored(SIGHUP) {
        true => on_stop_signal(on_signal),
        false => on_signals(&[SIGTERM, SIGINT, SIGHUP], on_signal),
    }
}

fn on_signals(wanted: &[c_int], mut on_signal: impl FnMut() + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new(wanted)?;
    let listen = move || signals.forever().for_each(|_| on_signal());
    std::thread::Builder::new().name("signals".into()).spawn(listen).map(drop)
}

#[allow(unsafe_code)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
