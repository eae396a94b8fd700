//! Logs that wait for a task of the store: for a commit, or for a background write.

use std::{cell::RefCell, collections::VecDeque, rc::Weak};

use super::TaskSignal;

pub struct WorkQueue<L> {
    logs: RefCell<VecDeque<Weak<L>>>,
    wanted: TaskSignal,
}

impl<L> WorkQueue<L> {
    pub fn new(wanted: TaskSignal) -> WorkQueue<L> {
        WorkQueue { logs: RefCell::default(), wanted }
    }

    pub fn push(&self, log: Weak<L>) {
        self.logs.borrow_mut().push_back(log);
        self.wanted.notify();
    }

    pub fn pop(&self) -> Option<Weak<L>> {
        self.logs.borrow_mut().pop_front()
    }

    /// Undoes a [`WorkQueue::pop`].
    pub fn put_back(&self, log: Weak<L>) {
        self.logs.borrow_mut().push_front(log);
    }

    pub fn is_empty(&self) -> bool {
        self.logs.borrow().is_empty()
    }

    /// Makes the task check its condition again, for a reason other than a new log.
    pub fn wake(&self) {
        self.wanted.notify();
    }

    /// As [`TaskSignal::wait`].
    pub async fn wait(&self, condition: impl Fn() -> bool) -> bool {
        self.wanted.wait(condition).await
    }
}
