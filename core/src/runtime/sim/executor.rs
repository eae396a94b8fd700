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
/// A task that is ready may be overtaken by a timer that is this close.
const LONGEST_WORK: Duration = Duration::from_micros(500);

pub struct Executor {
    pub rng: RefCell<fastrand::Rng>,
    pub work_takes_time: Cell<bool>,
    /// The host whose task is being polled.
    pub running: Cell<Option<usize>>,
    /// Of every poll so far, and of what else was mixed in.
    pub hash: Cell<u64>,
    clock: Rc<Clock>,
    hosts: RefCell<Vec<Host>>,
    tasks: RefCell<BTreeMap<u64, Box<Task>>>,
    ready: RefCell<Vec<u64>>,
    woken: Arc<SegQueue<u64>>,
    next_id: Cell<u64>,
}

#[derive(Default)]
struct Host {
    /// While it is paused, the tasks that would have run.
    held: Option<Vec<u64>>,
    wall_clock_skew_ms: i64,
}

struct Task {
    host: usize,
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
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
            work_takes_time: Cell::new(false),
            running: Cell::new(None),
            hash: Cell::new(seed),
            clock: Rc::default(),
            hosts: RefCell::default(),
            tasks: RefCell::default(),
            ready: RefCell::default(),
            woken: Arc::default(),
            next_id: Cell::new(0),
        }
    }

    pub fn add_host(&self) -> usize {
        self.hosts.borrow_mut().push(Host::default());
        self.hosts.borrow().len() - 1
    }

    /// Polls one task, or else fires the next timer.
    pub fn step(&self) {
        let has_stepped = self.step_by(Tick(TIME_LIMIT));
        let is_dead = !has_stepped && self.clock.timers.borrow().is_empty();
        assert!(!is_dead, "deadlock: no task is ready, no timer is set");
        assert!(has_stepped, "the simulation makes no progress");
    }

    /// As [`Executor::step`]. False if nothing happens before `deadline`, which is then the time.
    pub fn step_by(&self, deadline: Tick) -> bool {
        if self.work_takes_time.get() && self.rng.borrow_mut().u8(..16) == 0 {
            self.fire_timer_by(deadline.min(self.now() + LONGEST_WORK));
        }
        if let Some(id) = self.pick_ready() {
            self.poll(id);
        } else if !self.fire_timer_by(deadline) {
            self.clock.now.set(deadline.max(self.now()));
            return false;
        }
        true
    }

    fn fire_timer_by(&self, deadline: Tick) -> bool {
        let mut timers = self.clock.timers.borrow_mut();
        let Some(next) = timers.first_entry().filter(|next| next.key().0 <= deadline) else {
            return false;
        };
        self.clock.now.set(next.key().0);
        next.remove().wake();
        true
    }

    fn poll(&self, id: u64) {
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { return };
        let is_held = self.hosts.borrow_mut()[task.host].held.as_mut().map(|it| it.push(id));
        if is_held.is_none() {
            self.mix(id ^ (self.now().0.as_micros() as u64) << 32);
            self.running.set(Some(task.host));
            let poll = task.future.as_mut().poll(&mut Context::from_waker(&task.waker));
            self.running.set(None);
            if poll.is_ready() {
                return;
            }
        }
        self.tasks.borrow_mut().insert(id, task);
    }

    pub fn mix(&self, value: u64) {
        self.hash.update(|hash| (hash.rotate_left(23) ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    }

    pub fn set_paused(&self, host: usize, is_paused: bool) {
        let held = &mut self.hosts.borrow_mut()[host].held;
        match is_paused {
            true => _ = held.get_or_insert_default(),
            false => held.take().into_iter().flatten().for_each(|id| self.woken.push(id)),
        }
    }

    pub fn set_wall_clock_skew(&self, host: usize, skew_ms: i64) {
        self.hosts.borrow_mut()[host].wall_clock_skew_ms = skew_ms;
    }

    /// A later call with the same time and `id` replaces the waker.
    pub fn wake_at(&self, time: Tick, id: u64, waker: Waker) {
        self.clock.timers.borrow_mut().insert((time, id), waker);
    }

    pub fn drop_tasks(&self, host: usize) {
        // A destructor may spawn.
        loop {
            let mut tasks = self.tasks.borrow_mut();
            let dropped = Vec::from_iter(tasks.extract_if(.., |_, task| task.host == host));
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
    fn spawn(&self, _: Priority, future: LocalBoxFuture<'static, ()>) {
        let id = self.executor.new_id();
        let waker = Waker::from(Arc::new(TaskWaker(id, self.executor.woken.clone())));
        let task = Task { host: self.host, future, waker };
        self.executor.tasks.borrow_mut().insert(id, Box::new(task));
        self.executor.woken.push(id);
    }

    fn now(&self) -> Tick {
        self.executor.now()
    }

    fn wall_clock_ms(&self) -> i64 {
        let skew_ms = self.executor.hosts.borrow()[self.host].wall_clock_skew_ms;
        WALL_CLOCK_AT_START_MS + self.now().0.as_millis() as i64 + skew_ms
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
