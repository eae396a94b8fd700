//! Runs ready tasks in an order that the seed picks, and jumps time to the next timer.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use crossbeam_queue::SegQueue;

use crate::runtime::{LocalBoxFuture, Priority, Scheduler, Tick};

const WALL_CLOCK_AT_START_MS: i64 = 1_800_000_000_000;
/// Periodic timers keep a stuck simulation going, so it is called stuck after this long.
const TIME_LIMIT: Duration = Duration::from_secs(30 * 86_400);

pub struct Executor {
    pub rng: RefCell<fastrand::Rng>,
    clock: Rc<Clock>,
    /// Each with the number of its host.
    tasks: RefCell<BTreeMap<u64, (usize, LocalBoxFuture<'static, ()>)>>,
    ready: RefCell<Vec<u64>>,
    woken: Arc<SegQueue<u64>>,
    next_id: Cell<u64>,
}

#[derive(Default)]
struct Clock {
    now: Cell<Tick>,
    timers: RefCell<BTreeMap<(Tick, u64), Waker>>,
}

struct TaskWaker(u64, Arc<SegQueue<u64>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.push(self.0);
    }
}

impl Executor {
    pub fn new(seed: u64) -> Executor {
        Executor {
            rng: RefCell::new(fastrand::Rng::with_seed(seed)),
            clock: Rc::default(),
            tasks: RefCell::default(),
            ready: RefCell::default(),
            woken: Arc::default(),
            next_id: Cell::new(0),
        }
    }

    /// Polls one task, or else fires the next timer.
    pub fn step(&self) {
        let Some(id) = self.pick_ready() else {
            let next = self.clock.timers.borrow_mut().pop_first();
            let ((deadline, _), waker) = next.expect("deadlock: no task is ready, no timer is set");
            assert!(deadline.0 < TIME_LIMIT, "the simulation makes no progress");
            self.clock.now.set(deadline);
            return waker.wake();
        };
        let Some((host, mut task)) = self.tasks.borrow_mut().remove(&id) else { return };
        let waker = Waker::from(Arc::new(TaskWaker(id, self.woken.clone())));
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            self.tasks.borrow_mut().insert(id, (host, task));
        }
    }

    pub fn drop_tasks(&self, host: usize) {
        // A destructor may spawn.
        loop {
            let mut tasks = self.tasks.borrow_mut();
            let dropped = Vec::from_iter(tasks.extract_if(.., |_, (owner, _)| *owner == host));
            drop(tasks);
            if dropped.is_empty() {
                return;
            }
        }
    }

    pub fn now(&self) -> Tick {
        self.clock.now.get()
    }

    pub fn sleep_until(&self, deadline: Tick) -> LocalBoxFuture<'static, ()> {
        Box::pin(Sleep { clock: self.clock.clone(), key: (deadline, self.new_id()) })
    }

    /// How long a disk or a network takes for one thing: mostly little, and sometimes much.
    pub fn draw_delay(&self) -> Duration {
        let mut rng = self.rng.borrow_mut();
        Duration::from_micros(if rng.u8(..16) == 0 { rng.u64(..20_000) } else { rng.u64(20..400) })
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    fn pick_ready(&self) -> Option<u64> {
        let mut ready = self.ready.borrow_mut();
        while let Some(id) = self.woken.pop() {
            if !ready.contains(&id) {
                ready.push(id);
            }
        }
        let index = self.rng.borrow_mut().choice(0..ready.len())?;
        Some(ready.swap_remove(index))
    }
}

/// The executor as one host sees it.
pub struct HostScheduler {
    pub executor: Rc<Executor>,
    pub host: usize,
}

impl Scheduler for HostScheduler {
    fn spawn(&self, _: Priority, task: LocalBoxFuture<'static, ()>) {
        let id = self.executor.new_id();
        self.executor.tasks.borrow_mut().insert(id, (self.host, task));
        self.executor.woken.push(id);
    }

    fn now(&self) -> Tick {
        self.executor.now()
    }

    fn wall_clock_ms(&self) -> i64 {
        WALL_CLOCK_AT_START_MS + self.now().0.as_millis() as i64
    }

    fn sleep_until(&self, deadline: Tick) -> LocalBoxFuture<'static, ()> {
        self.executor.sleep_until(deadline)
    }

    fn should_yield(&self) -> bool {
        self.executor.rng.borrow_mut().u8(..8) == 0
    }

    fn random(&self) -> u64 {
        self.executor.rng.borrow_mut().u64(..)
    }
}

struct Sleep {
    clock: Rc<Clock>,
    key: (Tick, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.clock.now.get() >= self.key.0 {
            return Poll::Ready(());
        }
        self.clock.timers.borrow_mut().insert(self.key, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.clock.timers.borrow_mut().remove(&self.key);
    }
}
