//! The product's backend: one glommio executor, with its io_uring rings, per thread.
#![allow(unsafe_code)]

mod file;
mod lending;
mod network;

use std::{
    cell::Cell,
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    rc::Rc,
    time::{Duration, Instant},
};

use glommio::{Latency, LocalExecutorBuilder, Placement, PoolPlacement, Shares, TaskQueueHandle};
use rustix::process::{Resource, getrlimit};

pub use self::{
    file::{open, select_interrupts},
    lending::Lender,
};
use super::{
    BACKEND_VARIABLE, BLOCKING_THREADS, TIME_SLICE,
    disk::{Blocking, NativeDisk},
};
use crate::runtime::{LocalBoxFuture, Network, Priority, Runtime, Scheduler, Tick};

/// Turns glommio's own time slices off. If one ends before its first task has run, as happens when
/// the kernel deschedules the thread, glommio 0.9 parks with tasks still runnable, and may hang.
const NO_PREEMPTION: Duration = Duration::from_secs(86_400);
/// A timer that is not due when first polled, and is due once the task queues have drained.
const UNTIL_NEXT_TURN: Duration = Duration::from_micros(2);
/// The pool that direct reads and writes take their buffers from. It is resident from the start.
const IO_MEMORY_BYTES: usize = 10 << 20;
const MIN_LOCKED_MEMORY_BYTES: u64 = 512 << 10;
/// Keeps deadlines from overflowing the clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Says why this process cannot use io_uring, and how to mend that. glommio would panic.
pub fn probe() -> Result<(), String> {
    if let Some(limit) = getrlimit(Resource::Memlock).current
        && limit < MIN_LOCKED_MEMORY_BYTES
    {
        return Err(format!(
            "io_uring needs at least 512 KiB of locked memory and the limit is {} KiB; \
             raise it with `ulimit -l` or LimitMEMLOCK",
            limit >> 10
        ));
    }
    try_each_call().map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory => "io_uring finds this user's locked memory used up; \
                                       raise the limit with `ulimit -l` or LimitMEMLOCK"
            .to_owned(),
        _ => format!(
            "io_uring is not available: {error}; it needs Linux 5.8 or later, \
             kernel.io_uring_disabled=0, and a seccomp profile that allows it"
        ),
    })
}

/// A filter may deny any of the three.
fn try_each_call() -> io::Result<()> {
    const REGISTER_PROBE: usize = 8;
    let checked = |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    let (mut parameters, mut probe, none) = ([0u64; 15], [0u64; 2], 0usize);
    // SAFETY: `parameters` is as large as the 120-byte `io_uring_params` that the kernel fills.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 2, parameters.as_mut_ptr()) };
    // SAFETY: the descriptor was just created, and nothing else knows it.
    let owner = unsafe { OwnedFd::from_raw_fd(checked(ring)? as i32) };
    let (ring, probe) = (owner.as_raw_fd(), probe.as_mut_ptr());
    // SAFETY: `probe` is as large as an `io_uring_probe` with no entries.
    checked(unsafe { libc::syscall(libc::SYS_io_uring_register, ring, REGISTER_PROBE, probe, 0) })?;
    // SAFETY: this submits nothing, waits for nothing, and passes no memory.
    checked(unsafe { libc::syscall(libc::SYS_io_uring_enter, ring, 0, 0, 0, none, none) })?;
    Ok(())
}

pub fn run<T>(
    spin_before_park: Duration,
    main: impl AsyncFnOnce(Runtime, Rc<dyn Network>) -> T,
) -> io::Result<T> {
    let builder = LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(IO_MEMORY_BYTES)
        .spin_before_park(spin_before_park)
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

pub fn run_client<T>(future: impl Future<Output = T>) -> io::Result<T> {
    Ok(make(LocalExecutorBuilder::new(Placement::Unbound).io_memory(0))?.run(future))
}

fn make(builder: LocalExecutorBuilder) -> io::Result<glommio::LocalExecutor> {
    let executor = builder.preempt_timer(NO_PREEMPTION).make();
    executor.map_err(|error| {
        io::Error::other(format!(
            "cannot set up io_uring: {error}; {BACKEND_VARIABLE}=epoll does without it"
        ))
    })
}

/// The seam on an application's own executor. All tasks share the caller's task queue.
pub fn join() -> (Runtime, Rc<dyn Network>) {
    let queue = glommio::executor().current_task_queue();
    seam(queue, queue)
}

fn seam(control: TaskQueueHandle, background: TaskQueueHandle) -> (Runtime, Rc<dyn Network>) {
    let request = glommio::executor().current_task_queue();
    let scheduler = Queues { control, request, background, slice_start: Cell::new(Instant::now()) };
    let disk = Rc::new(NativeDisk::new(Blocking::Glommio, Some(Rc::default())));
    (Runtime { scheduler: Rc::new(scheduler), disk }, Rc::new(network::UringNetwork))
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
        super::now()
    }

    fn wall_clock_ms(&self) -> i64 {
        super::wall_clock_ms()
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
        super::random()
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
