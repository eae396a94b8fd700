//! The backends that run on Linux itself: io_uring, and epoll for hosts that forbid it.
//!
//! They share one executor, and differ in how it hears of events and who moves a file's bytes.
//! `ringmill-glommio` builds a third backend, for the client, from what is public here.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod buffer;
mod disk;
mod epoll;
mod executor;
mod page_cache;
mod resolver;
mod ring;
pub mod sockets;
mod threaded_file;
mod threads;

use std::{
    env, io,
    rc::Rc,
    sync::{LazyLock, Once},
    time::{Duration, Instant, SystemTime},
};

pub use executor::{join, run as run_on};
pub use resolver::resolve;
pub use threaded_file::has_direct_io;

use super::{Network, Runtime, Scheduler, Tick};

/// How long tasks run before completions are collected and other queues get a turn.
pub const TIME_SLICE: Duration = Duration::from_micros(500);
pub const BACKEND_VARIABLE: &str = "RINGMILL_BACKEND";

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static BACKEND: LazyLock<Result<Backend, String>> = LazyLock::new(choose);
/// Done once an executor has had to do without the ring that was chosen.
static FALLBACK: Once = Once::new();

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backend {
    Uring,
    /// `obstacle` says what is wrong with io_uring and how to fix it, unless epoll was asked for.
    Epoll {
        obstacle: Option<String>,
    },
}

impl Backend {
    /// The one that all executors of this process use.
    pub fn chosen() -> io::Result<&'static Backend> {
        BACKEND.as_ref().map_err(|problem| io::Error::other(problem.clone()))
    }

    /// For the metrics: "epoll" if any executor runs on it.
    pub fn slowest_in_use() -> &'static str {
        match FALLBACK.is_completed() {
            true => "epoll",
            false => Backend::chosen().map_or("", Backend::name),
        }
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

    /// What an executor takes instead if it cannot have a ring: some kernels count each ring as
    /// locked memory, so the limit may allow the first and not all.
    fn after(&self, error: io::Error) -> io::Result<Backend> {
        if error.kind() != io::ErrorKind::OutOfMemory || wanted() == "io_uring" {
            return Err(error);
        }
        let epoll = Backend::Epoll { obstacle: Some(ring::explain(&error)) };
        FALLBACK
            .call_once(|| tracing::warn!("some shards are {}", epoll.notice().unwrap_or_default()));
        Ok(epoll)
    }
}

fn wanted() -> String {
    env::var_os(BACKEND_VARIABLE).unwrap_or_default().to_string_lossy().trim().to_ascii_lowercase()
}

fn choose() -> Result<Backend, String> {
    match wanted().as_str() {
        "" | "auto" => Ok(match ring::probe() {
            Ok(()) => Backend::Uring,
            Err(obstacle) => Backend::Epoll { obstacle: Some(obstacle) },
        }),
        "io_uring" => ring::probe().map(|()| Backend::Uring),
        "epoll" => Ok(Backend::Epoll { obstacle: None }),
        asked => Err(format!("{BACKEND_VARIABLE}={asked:?}: write auto, io_uring or epoll")),
    }
}

/// The CPUs in this thread's affinity mask.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = rustix::thread::sched_getaffinity(None)?;
    Ok((0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
}

/// Lets a thread that a shard has started run on every CPU of the process, not only on that shard's.
pub fn unpin_thread() {
    let of_process = rustix::thread::sched_getaffinity(Some(rustix::process::getpid()));
    // It only stays where it is.
    _ = of_process.and_then(|mask| rustix::thread::sched_setaffinity(None, &mask));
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
    run_on(backend, options.spin_before_park, main)
}

/// The seam on another executor. Its files are read and written by helper threads.
pub fn runtime_on(scheduler: Rc<dyn Scheduler>) -> Runtime {
    let disk = Rc::new(disk::NativeDisk::new(disk::Blocking::new(), None));
    Runtime { scheduler, disk, clock: None }
}

/// Has this thread's executor treat `dir` as if its file system refused direct I/O.
#[cfg(debug_assertions)]
pub fn refuse_direct_io(dir: &std::path::Path) {
    executor::current_disk().buffered_dirs.borrow_mut().insert(dir.to_owned());
}

pub fn now() -> Tick {
    Tick(START.elapsed())
}

pub fn wall_clock_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

pub fn random() -> u64 {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .expect("getrandom cannot fail for eight bytes");
    u64::from_le_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lack_of_memory_makes_an_executor_fall_back_to_epoll() {
        assert!(Backend::Uring.after(io::ErrorKind::PermissionDenied.into()).is_err());
        let fallback = Backend::Uring.after(io::ErrorKind::OutOfMemory.into());
        assert!(fallback.unwrap().notice().unwrap().contains("locked memory"));
        assert_eq!(Backend::slowest_in_use(), "epoll");
    }
}
