//! The backend for hosts that forbid io_uring: sockets through epoll, and files on threads.

mod network;
mod reactor;
mod tasks;

use std::{
    cell::{Cell, RefCell},
    io,
    pin::pin,
    rc::{Rc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use self::{
    reactor::Reactor,
    tasks::{Task, Tasks},
};
use super::{
    BLOCKING_THREADS, TIME_SLICE,
    disk::{Blocking, NativeDisk},
    now,
    threads::Threads,
};
use crate::runtime::{LocalBoxFuture, Network, Priority, Runtime, Scheduler, Tick};

/// The queues in the order of their turns, and how long each turn may last. Every queue runs at
/// least one task, so none starves.
const TURNS: [(Priority, Duration); 3] = [
    (Priority::Control, TIME_SLICE),
    (Priority::Request, TIME_SLICE),
    (Priority::Background, TIME_SLICE.checked_div(4).unwrap()),
];

thread_local! {
    static CURRENT: RefCell<Weak<Executor>> = RefCell::default();
}

struct Executor {
    tasks: Tasks,
    reactor: Rc<Reactor>,
    blocking: Blocking,
    turn_end: Cell<Tick>,
}

/// Tasks hold the executor, so it cannot wait for its own drop to be rid of them.
struct Running(Rc<Executor>);

pub fn run<T>(
    spin_before_park: Duration,
    main: impl AsyncFnOnce(Runtime, Rc<dyn Network>) -> T,
) -> io::Result<T> {
    let (reactor, doorbell) = Reactor::new()
        .map_err(|error| io::Error::new(error.kind(), format!("cannot set up epoll: {error}")))?;
    let Running(executor) = &Running(Rc::new(Executor {
        tasks: Tasks::new(doorbell),
        reactor: Rc::new(reactor),
        blocking: Blocking::Threads(Rc::new(Threads::new("blocking", BLOCKING_THREADS))),
        turn_end: Cell::default(),
    }));
    CURRENT.set(Rc::downgrade(executor));
    let (runtime, network) = executor.seam();
    let mut main = pin!(main(runtime, network));
    let main_waker = executor.tasks.start_main();
    loop {
        let slice_end = now() + TIME_SLICE;
        while executor.tasks.has_ready() && now() < slice_end {
            for (priority, length) in TURNS {
                executor.turn_end.set(now() + length);
                while let Some(task) = executor.tasks.next_ready(priority) {
                    match task {
                        Task::Spawned(key) => executor.tasks.poll(key),
                        Task::Main => {
                            let cx = &mut Context::from_waker(&main_waker);
                            if let Poll::Ready(value) = main.as_mut().poll(cx) {
                                return Ok(value);
                            }
                        }
                    }
                    if executor.should_yield() {
                        break;
                    }
                }
            }
        }
        executor.collect_events(spin_before_park)?;
    }
}

/// `None` unless this thread is inside [`run`].
pub fn join() -> Option<(Runtime, Rc<dyn Network>)> {
    CURRENT.with_borrow(Weak::upgrade).as_ref().map(Executor::seam)
}

impl Executor {
    fn seam(self: &Rc<Self>) -> (Runtime, Rc<dyn Network>) {
        let disk = Rc::new(NativeDisk::new(self.blocking.clone(), None));
        let network = network::EpollNetwork {
            reactor: self.reactor.clone(),
            blocking: self.blocking.clone(),
        };
        (Runtime { scheduler: self.clone(), disk }, Rc::new(network))
    }

    /// Sleeps until there is an event, unless a task is ready.
    fn collect_events(&self, spin_before_park: Duration) -> io::Result<()> {
        let spin_end = now() + spin_before_park;
        while !self.tasks.has_ready() && now() < spin_end {
            self.reactor.collect(false)?;
            self.reactor.dispatch();
        }
        self.tasks.while_parked(|may_sleep| self.reactor.collect(may_sleep))?;
        self.reactor.dispatch();
        Ok(())
    }
}

impl Scheduler for Executor {
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>) {
        self.tasks.spawn(priority, task);
    }

    fn now(&self) -> Tick {
        now()
    }

    fn wall_clock_ms(&self) -> i64 {
        super::wall_clock_ms()
    }

    fn sleep_until(&self, deadline: Tick) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.reactor.timer(deadline))
    }

    fn should_yield(&self) -> bool {
        now() >= self.turn_end.get()
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.reactor.next_collection())
    }

    fn random(&self) -> u64 {
        super::random()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.tasks.drop_all();
        CURRENT.take();
    }
}
