//! The product's backend: one glommio executor, with its io_uring rings, per thread.
#![allow(unsafe_code, clippy::disallowed_methods, clippy::disallowed_types)]

mod disk;
mod lending;
mod network;

use std::{
    cell::Cell,
    io,
    rc::Rc,
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

use glommio::{Latency, LocalExecutorBuilder, Placement, PoolPlacement, Shares, TaskQueueHandle};
use rustix::process::{Resource, getrlimit};

use super::{LocalBoxFuture, Network, Priority, Runtime, Scheduler, Tick};

/// How long tasks run before completions are collected and other queues get a turn.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// Turns glommio's own time slices off. If one ends before its first task has run, as happens when
/// the kernel deschedules the thread, glommio 0.9 parks with tasks still runnable, and may hang.
const NO_PREEMPTION: Duration = Duration::from_secs(86_400);
/// A timer that is not due when first polled, and is due once the task queues have drained.
const UNTIL_NEXT_TURN: Duration = Duration::from_micros(2);
/// The pool that direct reads and writes take their buffers from. It is resident from the start.
const IO_MEMORY_BYTES: usize = 10 << 20;
/// Threads for the calls that io_uring lacks. They mostly wait for syncs, which then overlap.
const BLOCKING_THREADS: usize = 4;
const MIN_LOCKED_MEMORY_BYTES: u64 = 512 << 10;
/// Keeps deadlines from overflowing the clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(100 * 365 * 86_400);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Fails with a message for the operator if this process cannot use io_uring. glommio would panic.
pub fn probe() -> io::Result<()> {
    let mut parameters = [0u64; 15];
    // SAFETY: `parameters` is as large as the 120-byte `io_uring_params` that the kernel fills.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 2, parameters.as_mut_ptr()) };
    if ring < 0 {
        return Err(io::Error::other(format!(
            "io_uring is not available: {}; it needs Linux 5.8 or later, \
             kernel.io_uring_disabled=0, and a seccomp profile that allows it",
            io::Error::last_os_error()
        )));
    }
    // SAFETY: the descriptor was just created, and nothing else knows it.
    unsafe { rustix::io::close(ring as i32) };
    match getrlimit(Resource::Memlock).current {
        Some(limit) if limit < MIN_LOCKED_MEMORY_BYTES => Err(io::Error::other(format!(
            "io_uring needs at least 512 KiB of locked memory and the limit is {} KiB; \
             raise it with `ulimit -l` or LimitMEMLOCK",
            limit >> 10
        ))),
        _ => Ok(()),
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
    probe()?;
    if let Some(cpu) = options.cpu {
        let mut mask = rustix::thread::CpuSet::new();
        mask.set(cpu);
        rustix::thread::sched_setaffinity(None, &mask)?;
    }
    let builder = LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(IO_MEMORY_BYTES)
        .spin_before_park(options.spin_before_park)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS));
    Ok(make(builder)?.run(async {
        let executor = glommio::executor();
        let queue = |shares, latency, name| {
            executor.create_task_queue(Shares::Static(shares), latency, name)
        };
        let control = queue(1000, Latency::Matters(NO_PREEMPTION), "control");
        let (runtime, network) = seam(control, queue(250, Latency::NotImportant, "background"));
        main(runtime, network).await
    }))
}

/// Runs an executor for sockets alone on this thread until `future` completes.
pub fn run_client<T>(future: impl Future<Output = T>) -> io::Result<T> {
    probe()?;
    Ok(make(LocalExecutorBuilder::new(Placement::Unbound).io_memory(0))?.run(future))
}

fn make(builder: LocalExecutorBuilder) -> io::Result<glommio::LocalExecutor> {
    let executor = builder.preempt_timer(NO_PREEMPTION).make();
    executor.map_err(|error| io::Error::other(format!("cannot set up io_uring: {error}")))
}

/// The seam on an application's own executor. All tasks share the caller's task queue.
pub fn join() -> (Runtime, Rc<dyn Network>) {
    let queue = glommio::executor().current_task_queue();
    seam(queue, queue)
}

fn seam(control: TaskQueueHandle, background: TaskQueueHandle) -> (Runtime, Rc<dyn Network>) {
    let request = glommio::executor().current_task_queue();
    let scheduler = Queues { control, request, background, slice_start: Cell::new(Instant::now()) };
    let runtime = Runtime { scheduler: Rc::new(scheduler), disk: Rc::<disk::UringDisk>::default() };
    (runtime, Rc::new(network::UringNetwork))
}

struct Queues {
    control: TaskQueueHandle,
    request: TaskQueueHandle,
    background: TaskQueueHandle,
    slice_start: Cell<Instant>,
}

impl Scheduler for Queues {
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>) {
        let queue = match priority {
            Priority::Control => self.control,
            Priority::Request => self.request,
            Priority::Background => self.background,
        };
        // glommio would start a task of the current queue inside this call, where the caller may
        // still hold borrows.
        let deferred = async {
            futures_lite::future::yield_now().await;
            task.await
        };
        glommio::spawn_local_into(deferred, queue).expect("the queue is never removed").detach();
    }

    fn now(&self) -> Tick {
        Tick(START.elapsed())
    }

    fn wall_clock_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }

    fn sleep_until(&self, deadline: Tick) -> LocalBoxFuture<'static, ()> {
        let timer = glommio::timer::Timer::new((deadline - self.now()).min(LONGEST_SLEEP));
        Box::pin(async {
            timer.await;
        })
    }

    fn should_yield(&self) -> bool {
        let (executor, now) = (glommio::executor(), Instant::now());
        // Reading this figure resets it, and it grows only when the executor collects completions.
        if !executor.executor_stats().total_runtime().is_zero() {
            self.slice_start.set(now);
        }
        now - self.slice_start.get() > TIME_SLICE || executor.need_preempt()
    }

    /// A task that woke itself would run again at once, with no completions collected.
    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(glommio::timer::sleep(UNTIL_NEXT_TURN))
    }

    fn random(&self) -> u64 {
        let mut bytes = [0; 8];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
            .expect("getrandom cannot fail for eight bytes");
        u64::from_le_bytes(bytes)
    }
}

/// The operating system's own error, without glommio's wrapping.
fn os_error(error: glommio::GlommioError<()>) -> io::Error {
    match error {
        glommio::GlommioError::IoError(source)
        | glommio::GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}
