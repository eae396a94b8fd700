//! The runtime seam on a glommio executor, where the client runs in an application that has one.
//!
//! It is a crate of its own so that `ringmill-core` is the same with glommio and without, and the
//! `ringmill` binary shares its build with the rest of the workspace.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod network;

use std::{
    cell::Cell,
    io,
    rc::Rc,
    time::{Duration, Instant},
};

use glommio::{LocalExecutorBuilder, Placement, TaskQueueHandle};
use ringmill_core::runtime::{
    LocalBoxFuture, Network, Priority, Runtime, Scheduler, Tick,
    native::{self, BACKEND_VARIABLE, Backend, TIME_SLICE},
};
use rustix::process::{Resource, getrlimit};

/// Turns glommio's own time slices off. If one ends before its first task has run, as happens when
/// the kernel deschedules the thread, glommio 0.9 parks with tasks still runnable, and may hang.
const NO_PREEMPTION: Duration = Duration::from_secs(86_400);
/// A timer that is not due when first polled, and is due once the task queues have drained.
const UNTIL_NEXT_TURN: Duration = Duration::from_micros(2);
/// Keeps deadlines from overflowing the clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(100 * 365 * 86_400);
/// glommio refuses to start with less.
const MIN_LOCKED_MEMORY_BYTES: u64 = 512 << 10;

/// Whether this process can have a glommio executor.
pub fn is_available() -> io::Result<bool> {
    let limit = getrlimit(Resource::Memlock).current;
    Ok(*Backend::chosen()? == Backend::Uring
        && limit.is_none_or(|it| it >= MIN_LOCKED_MEMORY_BYTES))
}

pub fn run<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let builder = LocalExecutorBuilder::new(Placement::Unbound).io_memory(0);
    let executor = builder.preempt_timer(NO_PREEMPTION).make().map_err(|error| {
        io::Error::other(format!(
            "cannot set up io_uring: {error}; {BACKEND_VARIABLE}=epoll does without it"
        ))
    })?;
    Ok(executor.run(future))
}

pub fn join() -> (Runtime, Rc<dyn Network>) {
    let queue = glommio::executor().current_task_queue();
    let scheduler = Rc::new(Guest { queue, slice_start: Cell::new(Instant::now()) });
    (native::runtime_on(scheduler), Rc::new(network::GuestNetwork))
}

struct Guest {
    /// The caller's, which all tasks share.
    queue: TaskQueueHandle,
    slice_start: Cell<Instant>,
}

impl Scheduler for Guest {
    fn spawn(&self, _: Priority, task: LocalBoxFuture<'static, ()>) {
        // glommio would start a task of the current queue inside this call, where the caller may
        // still hold borrows.
        let deferred = async {
            futures_lite::future::yield_now().await;
            task.await
        };
        glommio::spawn_local_into(deferred, self.queue)
            .expect("the queue is never removed")
            .detach();
    }

    fn now(&self) -> Tick {
        native::now()
    }

    fn wall_clock_ms(&self) -> i64 {
        native::wall_clock_ms()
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
        native::random()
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
