//! The runtime seam: time, randomness, tasks, files and sockets, cut at the system call.
//!
//! Only this module names io_uring, libc, the system clock or a random source; `clippy.toml`
//! enforces that. [`native`] has the product's backends, and `sim` is the seeded one for tests,
//! which a release build leaves out.

mod clock;
mod disk;
pub mod host;
pub mod mounts;
pub mod native;
mod network;
mod prefetch;
#[cfg(any(debug_assertions, feature = "sim"))]
pub mod sim;

use std::{io, ops, rc::Rc, time::Duration};

pub use clock::{CLOCK_TOLERANCE, ClockOffset, ClockTrust, NodeClock};
pub use disk::{
    Access, BLOCK_BYTES, Capacity, DirEntry, DirLock, DirectFile, Disk, FileRange, LOCK_FILE,
    MAX_FOLIO_BYTES, is_shortage,
};
pub use futures_util::future::LocalBoxFuture;
pub use network::{ATTEMPT_DELAY, DetachedStream, Listener, Network, Stream, ZeroCopyStream};
pub use prefetch::{prefetch, prefetch_at};

/// An I/O operation. It may start as soon as it is made, and dropping it does not undo it.
pub type Io<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

/// A point on the monotonic clock, comparable between the shards of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(Duration);

impl ops::Add<Duration> for Tick {
    type Output = Tick;

    fn add(self, duration: Duration) -> Tick {
        Tick(self.0.saturating_add(duration))
    }
}

impl ops::Sub for Tick {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Tick) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// Which task queue of the shard a task runs on.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    /// The controller and Raft.
    Control,
    /// Requests and commits.
    Request,
    /// Work that nobody waits for yet: segment writes behind the journal, checkpoints, compaction.
    Background,
}

/// What a backend provides besides files and sockets.
pub trait Scheduler {
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>);
    fn now(&self) -> Tick;
    fn recent(&self) -> Tick {
        self.now()
    }
    fn wall_clock_ms(&self) -> i64;
    fn sleep_until(&self, deadline: Tick) -> LocalBoxFuture<'static, ()>;
    fn should_yield(&self) -> bool;
    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(futures_lite::future::yield_now())
    }
    fn random(&self) -> u64;
}

/// One shard's handle to its backend. Cheap to clone, and bound to the shard's thread.
#[derive(Clone)]
pub struct Runtime {
    scheduler: Rc<dyn Scheduler>,
    disk: Rc<dyn Disk>,
    /// Without one, the system's clock is believed.
    clock: Option<Rc<NodeClock>>,
}

impl Runtime {
    pub fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    /// The same shard, with its files behind `disk`.
    pub fn with_disk(&self, disk: Rc<dyn Disk>) -> Runtime {
        Runtime { disk, ..self.clone() }
    }

    /// The same shard, with its wall clock checked by whoever sets `clock`.
    pub fn with_clock(&self, clock: NodeClock) -> Runtime {
        Runtime { clock: Some(Rc::new(clock)), ..self.clone() }
    }

    /// Starts a task after those that are ready now. Too dear to do once per request.
    pub fn spawn(&self, priority: Priority, task: impl Future<Output = ()> + 'static) {
        self.scheduler.spawn(priority, Box::pin(task));
    }

    pub fn now(&self) -> Tick {
        self.scheduler.now()
    }

    /// As [`Runtime::now`], without reading the clock. It may be as old as this turn of the task.
    pub fn recent(&self) -> Tick {
        self.scheduler.recent()
    }

    /// Milliseconds since 1970, to stamp things with. It may jump either way.
    pub fn wall_clock_ms(&self) -> i64 {
        let system_ms = self.scheduler.wall_clock_ms();
        let Some(trust) = self.clock.as_ref().and_then(|clock| clock.get()) else {
            return system_ms;
        };
        let now = self.recent();
        trust.for_stamps(ClockOffset::of(system_ms, now)).time_ms(now)
    }

    /// The time by which things expire. `None` while the clock is in doubt, and nothing may.
    pub fn expiry_clock_ms(&self) -> Option<i64> {
        let system_ms = self.scheduler.wall_clock_ms();
        let Some(clock) = &self.clock else { return Some(system_ms) };
        let now = self.now();
        Some(clock.get()?.for_deletion(ClockOffset::of(system_ms, now))?.time_ms(now))
    }

    /// The host's wall clock, right or wrong.
    pub fn system_clock(&self) -> ClockOffset {
        ClockOffset::of(self.scheduler.wall_clock_ms(), self.now())
    }

    pub fn random(&self) -> u64 {
        self.scheduler.random()
    }

    pub fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        self.sleep_until(self.now() + duration)
    }

    pub fn sleep_until(&self, deadline: Tick) -> LocalBoxFuture<'static, ()> {
        self.scheduler.sleep_until(deadline)
    }

    /// Runs `future` until `deadline`, and drops it then. No timer is set if it is ready at once.
    pub async fn until<T>(&self, deadline: Tick, future: impl Future<Output = T>) -> Option<T> {
        let expiry = async {
            self.sleep_until(deadline).await;
            None
        };
        futures_lite::future::or(async { Some(future.await) }, expiry).await
    }

    /// Lets other tasks run, and collects completions. For work that must never delay a request.
    pub fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        self.scheduler.yield_now()
    }

    pub fn should_yield(&self) -> bool {
        self.scheduler.should_yield()
    }

    /// Lets other tasks run if this one has had its share of time. Long loops call this.
    pub async fn yield_if_needed(&self) {
        if self.scheduler.should_yield() {
            self.scheduler.yield_now().await;
        }
    }
}
