//! The loop of one thread: run the tasks that are ready, then ask the kernel what has happened.

mod network;
mod poller;
mod reactor;
mod tasks;
mod timers;
mod zero_copy;

use std::{
    cell::{Cell, RefCell},
    io,
    rc::{Rc, Weak},
    task::Context,
    time::Duration,
};

use rustix::event::epoll::EventFlags;

pub use self::poller::{Poller, Watch};
use self::{
    reactor::Reactor,
    tasks::{Task, Tasks},
    timers::Timers,
};
use super::{
    BACKEND_VARIABLE, Backend, TIME_SLICE,
    disk::{Blocking, NativeDisk},
    epoll::Epoll,
    now,
    ring::Ring,
};
use crate::runtime::{LocalBoxFuture, Network, Priority, Runtime, Scheduler, Tick};

/// The queues in the order of their turns, and how long each turn may last. Every queue runs at
/// least one task, so none starves.
const TURNS: [(Priority, Duration); 3] = [
    (Priority::Control, TIME_SLICE),
    (Priority::Request, TIME_SLICE),
    (Priority::Background, TIME_SLICE.checked_div(4).unwrap()),
];
/// No socket has this key.
const DOORBELL: u32 = u32::MAX;
/// epoll's timeout is a 32-bit count of milliseconds.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

thread_local! {
    static CURRENT: RefCell<Weak<Executor>> = RefCell::default();
}

struct Executor {
    tasks: Tasks,
    timers: Rc<Timers>,
    reactor: Rc<Reactor>,
    disk: Rc<NativeDisk>,
    doorbell: Watch,
    turn_end: Cell<Tick>,
    /// The last reading of the clock.
    recent: Cell<Tick>,
}

/// Tasks hold the executor, so it cannot wait for its own drop to be rid of them.
struct Running(Rc<Executor>);

pub fn run<T>(
    backend: &Backend,
    spin_before_park: Duration,
    main: impl AsyncFnOnce(Runtime, Rc<dyn Network>) -> T,
) -> io::Result<T> {
    let mut output = None;
    let slot = &mut output;
    run_boxed(
        backend,
        spin_before_park,
        Box::new(|runtime, network| Box::pin(async { *slot = Some(main(runtime, network).await) })),
    )?;
    Ok(output.expect("`main` has completed"))
}

type Main<'a> = Box<dyn FnOnce(Runtime, Rc<dyn Network>) -> LocalBoxFuture<'a, ()> + 'a>;

/// Not generic, so that the loop is compiled here, with this crate's optimizations.
fn run_boxed(backend: &Backend, spin_before_park: Duration, main: Main<'_>) -> io::Result<()> {
    let executor = Executor::new(backend).or_else(|error| Executor::new(&backend.after(error)?));
    let executor = executor.map_err(|error| {
        let advice = format!("; {BACKEND_VARIABLE}=epoll does without it");
        let advice = if *backend == Backend::Uring { &advice } else { "" };
        io::Error::new(error.kind(), format!("cannot set up {}: {error}{advice}", backend.name()))
    })?;
    let Running(executor) = &Running(Rc::new(executor));
    CURRENT.set(Rc::downgrade(executor));
    let (runtime, network) = executor.seam();
    let mut main = main(runtime, network);
    let main_waker = executor.tasks.start_main();
    loop {
        let mut time = executor.collect_events(spin_before_park)?;
        let slice_end = time + TIME_SLICE;
        while executor.tasks.has_ready() && time < slice_end {
            for (priority, length) in TURNS {
                executor.turn_end.set(time + length);
                while time < executor.turn_end.get()
                    && let Some(task) = executor.tasks.next_ready(priority)
                {
                    executor.reactor.poller.start_waiting_io(time)?;
                    match task {
                        Task::Spawned(key) => executor.tasks.poll(key),
                        Task::Main => {
                            let cx = &mut Context::from_waker(&main_waker);
                            if main.as_mut().poll(cx).is_ready() {
                                return Ok(());
                            }
                        }
                    }
                    time = executor.now();
                }
            }
        }
    }
}

/// `None` unless this thread is inside [`run`].
pub fn join() -> Option<(Runtime, Rc<dyn Network>)> {
    CURRENT.with_borrow(Weak::upgrade).as_ref().map(Executor::seam)
}

#[cfg(debug_assertions)]
pub fn current_disk() -> Rc<NativeDisk> {
    CURRENT.with_borrow(Weak::upgrade).expect("it is inside `run`").disk.clone()
}

impl Executor {
    fn new(backend: &Backend) -> io::Result<Executor> {
        let ring = (*backend == Backend::Uring).then(Ring::new).transpose()?.map(Rc::new);
        let poller: Rc<dyn Poller> = match ring.clone() {
            Some(ring) => ring,
            None => Rc::new(Epoll::new()?),
        };
        let (tasks, blocking) = (Tasks::new()?, Blocking::new());
        Ok(Executor {
            doorbell: poller.watch(tasks.doorbell(), DOORBELL, EventFlags::IN)?,
            tasks,
            timers: Rc::default(),
            reactor: Rc::new(Reactor::new(poller)),
            disk: Rc::new(NativeDisk::new(blocking, ring)),
            turn_end: Cell::default(),
            recent: Cell::new(now()),
        })
    }

    fn seam(self: &Rc<Self>) -> (Runtime, Rc<dyn Network>) {
        let runtime = Runtime { scheduler: self.clone(), disk: self.disk.clone(), clock: None };
        (runtime, Rc::new(network::Sockets(self.clone())))
    }

    /// Sleeps until there is an event, unless a task is ready. Gives the time.
    fn collect_events(&self, spin_before_park: Duration) -> io::Result<Tick> {
        let (poller, mut time) = (&self.reactor.poller, now());
        let spin_end = time + spin_before_park;
        while !self.tasks.has_ready() && time < spin_end {
            poller.collect(Some(Duration::ZERO))?;
            time = self.dispatch();
        }
        self.tasks.while_parked(|may_sleep| match may_sleep {
            true => {
                poller.collect(self.timers.next_due().map(|due| (due - time).min(LONGEST_WAIT)))
            }
            false => poller.collect(Some(Duration::ZERO)),
        })?;
        Ok(self.dispatch())
    }

    fn dispatch(&self) -> Tick {
        self.reactor.dispatch();
        let time = self.now();
        self.timers.ring(time);
        time
    }
}

impl Scheduler for Executor {
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>) {
        self.tasks.spawn(priority, task);
    }

    fn now(&self) -> Tick {
        self.recent.set(now());
        self.recent.get()
    }

    fn recent(&self) -> Tick {
        self.recent.get()
    }

    fn wall_clock_ms(&self) -> i64 {
        super::wall_clock_ms()
    }

    fn sleep_until(&self, deadline: Tick) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.timers.at(deadline))
    }

    fn should_yield(&self) -> bool {
        self.now() >= self.turn_end.get()
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.timers.after_next_collection())
    }

    fn random(&self) -> u64 {
        super::random()
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.reactor.poller.unwatch(self.tasks.doorbell(), self.doorbell);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.tasks.drop_all();
        CURRENT.take();
        // So that peers see their connections end, even if something still holds the executor.
        _ = self.0.reactor.poller.collect(Some(Duration::ZERO));
    }
}
