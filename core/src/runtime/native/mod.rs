//! The backends that run on Linux itself: io_uring, and epoll for hosts that forbid it.
//!
//! They share one executor, and differ in how it hears of events and who moves a file's bytes.
//! The client can also be the `guest` of an application's glommio executor.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod buffer;
#[cfg(test)]
mod contract;
mod disk;
mod epoll;
mod executor;
mod guest;
mod resolver;
mod ring;
mod sockets;
mod threaded_file;
mod threads;

use std::{
    env, io,
    rc::Rc,
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

pub use threaded_file::has_direct_io;

use super::{Network, Runtime, Tick};

/// How long tasks run before completions are collected and other queues get a turn.
const TIME_SLICE: Duration = Duration::from_micros(500);
const BACKEND_VARIABLE: &str = "RINGMILL_BACKEND";

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static BACKEND: LazyLock<Result<Backend, String>> = LazyLock::new(choose);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backend {
    Uring,
    /// `obstacle` says what is wrong with io_uring and how to mend it, unless epoll was asked for.
    Epoll {
        obstacle: Option<String>,
    },
}

impl Backend {
    /// The one that all executors of this process use.
    pub fn chosen() -> io::Result<&'static Backend> {
        BACKEND.as_ref().map_err(|problem| io::Error::other(problem.clone()))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Backend::Uring => "io_uring",
            Backend::Epoll { .. } => "epoll",
        }
    }

    /// For an operator who expects io_uring's speed.
    pub fn notice(&self) -> Option<String> {
        let Backend::Epoll { obstacle: Some(obstacle) } = self else { return None };
        Some(format!("using epoll, which is as safe but slower, because {obstacle}"))
    }
}

fn choose() -> Result<Backend, String> {
    let asked = env::var_os(BACKEND_VARIABLE).unwrap_or_default();
    match asked.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" | "auto" => Ok(match ring::probe() {
            Ok(()) => Backend::Uring,
            Err(obstacle) => Backend::Epoll { obstacle: Some(obstacle) },
        }),
        "io_uring" => ring::probe().map(|()| Backend::Uring),
        "epoll" => Ok(Backend::Epoll { obstacle: None }),
        _ => Err(format!("{BACKEND_VARIABLE}={asked:?}: write auto, io_uring or epoll")),
    }
}

/// The CPUs in this thread's affinity mask.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = rustix::thread::sched_getaffinity(None)?;
    Ok((0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Pins the thread, and its helper threads, to this CPU.
    pub cpu: Option<usize>,
    /// How long an idle executor polls before it sleeps.
    pub spin_before_park: Duration,
}

/// Runs an executor on this thread until `main` completes.
pub fn run<T>(
    options: Options,
    main: impl AsyncFnOnce(Runtime, Rc<dyn Network>) -> T,
) -> io::Result<T> {
    let backend = Backend::chosen()?;
    if let Some(cpu) = options.cpu {
        let mut mask = rustix::thread::CpuSet::new();
        mask.set(cpu);
        rustix::thread::sched_setaffinity(None, &mask)?;
    }
    executor::run(backend, options.spin_before_park, main)
}

/// Runs `future` on this thread, on glommio's executor if io_uring works.
pub fn run_client<T>(future: impl Future<Output = T>) -> io::Result<T> {
    match Backend::chosen()? {
        Backend::Uring => guest::run(future),
        epoll => executor::run(epoll, Duration::ZERO, async |_, _| future.await),
    }
}

/// The seam on the executor that runs this task: one of ours, or an application's glommio.
pub fn join() -> (Runtime, Rc<dyn Network>) {
    executor::join().unwrap_or_else(guest::join)
}

fn now() -> Tick {
    Tick(START.elapsed())
}

fn wall_clock_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

fn random() -> u64 {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .expect("getrandom cannot fail for eight bytes");
    u64::from_le_bytes(bytes)
}
