//! An executor's tasks, and the queues of those that are ready. Any thread may wake one.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr,
    rc::Rc,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst, fence},
    },
    task::{Context, Wake, Waker},
};

use crossbeam_queue::SegQueue;
use rustix::event::{EventfdFlags, eventfd};
use slab::Slab;

use crate::runtime::{LocalBoxFuture, Priority};

#[derive(Clone, Copy)]
pub enum Task {
    /// The future that the executor was started for, which need not be `'static`.
    Main,
    Spawned(usize),
}

type Spawned = (LocalBoxFuture<'static, ()>, Waker);

pub struct Tasks {
    /// An entry is empty while its task is being polled.
    spawned: RefCell<Slab<Option<Spawned>>>,
    local: Rc<RunQueues>,
    ready: Arc<Ready>,
}

/// By priority. Only the executor's thread touches them, so its own wakes take no lock-free queue.
type RunQueues = RefCell<[VecDeque<Arc<Handle>>; 3]>;

thread_local! {
    static RUNNING: RefCell<Option<(Weak<Ready>, Rc<RunQueues>)>> = const { RefCell::new(None) };
}

/// What other threads have woken.
struct Ready {
    /// By priority.
    queues: [SegQueue<Arc<Handle>>; 3],
    is_parked: AtomicBool,
    /// An eventfd. Each write is an event, so it is never read.
    doorbell: OwnedFd,
}

/// One that outlives its task may wake a later task with the same key, which does no harm.
struct Handle {
    task: Task,
    priority: Priority,
    is_queued: AtomicBool,
    ready: Weak<Ready>,
}

impl Wake for Handle {
    fn wake(self: Arc<Self>) {
        if self.is_queued.swap(true, SeqCst) {
            return;
        }
        let mut handle = Some(self);
        _ = RUNNING.try_with(|running| {
            if let Some((ready, queues)) = &*running.borrow()
                && let Some(own) = handle.take_if(|it| ptr::eq(it.ready.as_ptr(), ready.as_ptr()))
            {
                queues.borrow_mut()[own.priority as usize].push_back(own);
            }
        });
        let Some(handle) = handle else { return };
        let Some(ready) = handle.ready.upgrade() else { return };
        ready.queues[handle.priority as usize].push(handle);
        // With the fence in `while_parked`: either that sees this task, or this sees it parked.
        fence(SeqCst);
        if ready.is_parked.load(SeqCst) && ready.is_parked.swap(false, SeqCst) {
            rustix::io::write(&ready.doorbell, &1u64.to_ne_bytes())
                .expect("an eventfd takes a write");
        }
    }
}

impl Tasks {
    pub fn new() -> io::Result<Tasks> {
        let (queues, is_parked) = Default::default();
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let ready = Arc::new(Ready { queues, is_parked, doorbell });
        let local = Rc::<RunQueues>::default();
        RUNNING.set(Some((Arc::downgrade(&ready), local.clone())));
        Ok(Tasks { spawned: RefCell::default(), local, ready })
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.ready.doorbell.as_fd()
    }

    pub fn start_main(&self) -> Waker {
        self.start(Task::Main, Priority::Request)
    }

    pub fn spawn(&self, priority: Priority, future: LocalBoxFuture<'static, ()>) {
        let mut spawned = self.spawned.borrow_mut();
        let entry = spawned.vacant_entry();
        let waker = self.start(Task::Spawned(entry.key()), priority);
        entry.insert(Some((future, waker)));
    }

    fn start(&self, task: Task, priority: Priority) -> Waker {
        let (is_queued, ready) = (AtomicBool::new(false), Arc::downgrade(&self.ready));
        let waker = Waker::from(Arc::new(Handle { task, priority, is_queued, ready }));
        waker.wake_by_ref();
        waker
    }

    pub fn has_ready(&self) -> bool {
        self.local.borrow().iter().any(|queue| !queue.is_empty())
            || self.ready.queues.iter().any(|queue| !queue.is_empty())
    }

    pub fn next_ready(&self, priority: Priority) -> Option<Task> {
        let (queue, woken) = (
            &mut self.local.borrow_mut()[priority as usize],
            &self.ready.queues[priority as usize],
        );
        while !woken.is_empty() {
            queue.extend(woken.pop());
        }
        let handle = queue.pop_front()?;
        // A swap, so that the poll sees what was written before a wake that found this set.
        handle.is_queued.swap(false, SeqCst);
        Some(handle.task)
    }

    pub fn poll(&self, key: usize) {
        let taken = self.spawned.borrow_mut().get_mut(key).and_then(Option::take);
        let Some((mut future, waker)) = taken else { return };
        if future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            self.spawned.borrow_mut().remove(key);
        } else {
            self.spawned.borrow_mut()[key] = Some((future, waker));
        }
    }

    /// Tells `wait` whether it may sleep. If so, a wake from another thread rings the doorbell.
    pub fn while_parked<T>(&self, wait: impl FnOnce(bool) -> T) -> T {
        if self.has_ready() {
            return wait(false);
        }
        self.ready.is_parked.store(true, SeqCst);
        fence(SeqCst);
        let outcome = wait(!self.has_ready());
        self.ready.is_parked.store(false, SeqCst);
        outcome
    }

    pub fn drop_all(&self) {
        // A task may spawn another as it is dropped.
        while !self.spawned.take().is_empty() {}
        RUNNING.take();
    }
}
