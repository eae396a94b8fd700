//! Waiting between the tasks of one shard. Nothing here crosses threads.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    rc::Rc,
    task::{Poll, Waker},
};

use slab::Slab;

/// A condition variable: tasks wait until some state, kept elsewhere, suits them.
#[derive(Default)]
pub struct Signal {
    waiters: RefCell<Slab<Option<Waker>>>,
}

/// One slot per waiting future, so a task that is polled often never piles up wakers.
struct Registration<'a> {
    signal: &'a Signal,
    key: Option<usize>,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.signal.waiters.borrow_mut().remove(key);
        }
    }
}

impl Signal {
    /// Makes every waiter check its condition again.
    pub fn notify(&self) {
        for (_, waiter) in self.waiters.borrow_mut().iter_mut() {
            if let Some(waker) = waiter.take() {
                waker.wake();
            }
        }
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        self.until_some(|| condition().then_some(())).await
    }

    pub async fn until_some<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        let mut registration = Registration { signal: self, key: None };
        poll_fn(move |cx| {
            let registration = &mut registration;
            if let Some(value) = check() {
                return Poll::Ready(value);
            }
            let mut waiters = self.waiters.borrow_mut();
            let key = *registration.key.get_or_insert_with(|| waiters.insert(None));
            match &mut waiters[key] {
                Some(waker) => waker.clone_from(cx.waker()),
                empty => *empty = Some(cx.waker().clone()),
            }
            Poll::Pending
        })
        .await
    }
}

/// The latest of a series of values. A slow reader skips those in between.
#[derive(Default)]
pub struct Latest<T> {
    value: RefCell<T>,
    changed: Signal,
}

impl<T: Clone> Latest<T> {
    pub fn new(value: T) -> Latest<T> {
        Latest { value: RefCell::new(value), changed: Signal::default() }
    }

    pub fn get(&self) -> T {
        self.value.borrow().clone()
    }

    pub fn set(&self, value: T) {
        self.value.replace(value);
        self.changed.notify();
    }

    /// The first value from now on, the present one included, that `suits`.
    pub async fn until(&self, suits: impl Fn(&T) -> bool) -> T {
        self.changed.until(|| suits(&self.value.borrow())).await;
        self.get()
    }
}

/// A count of bytes, or of anything else, that is lent out in arrival order.
pub struct Budget {
    capacity: usize,
    available: Cell<usize>,
    /// Each waiter has its own signal, so a release wakes one task and not all.
    queue: RefCell<VecDeque<Rc<Signal>>>,
}

/// A share of a [`Budget`], returned on drop.
pub struct Permit {
    budget: Rc<Budget>,
    amount: usize,
}

struct PlaceInQueue<'a>(&'a Budget, Rc<Signal>);

impl Budget {
    pub fn new(capacity: usize) -> Rc<Budget> {
        Rc::new(Budget { capacity, available: Cell::new(capacity), queue: RefCell::default() })
    }

    /// Waits for `amount`. More than the capacity counts as all of it, so it never waits for good.
    pub async fn acquire(self: &Rc<Self>, amount: usize) -> Permit {
        let amount = amount.min(self.capacity);
        let mut place = None;
        if self.is_contended() || self.available.get() < amount {
            let PlaceInQueue(_, turn) = place.insert(PlaceInQueue(self, Rc::default()));
            self.queue.borrow_mut().push_back(turn.clone());
            let is_first = || Rc::ptr_eq(&self.queue.borrow()[0], turn);
            turn.until(|| is_first() && self.available.get() >= amount).await;
        }
        self.available.set(self.available.get() - amount);
        Permit { budget: self.clone(), amount }
    }

    /// As [`Budget::acquire`], unless that would wait.
    pub fn try_acquire(self: &Rc<Self>, amount: usize) -> Option<Permit> {
        let left = self.available.get().checked_sub(amount).filter(|_| !self.is_contended())?;
        self.available.set(left);
        Some(Permit { budget: self.clone(), amount })
    }

    /// Whether any task is waiting.
    pub fn is_contended(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    fn wake_first(&self) {
        if let Some(first) = self.queue.borrow().front() {
            first.notify();
        }
    }
}

impl Drop for PlaceInQueue<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.queue.borrow_mut();
        if let Some(index) = queue.iter().position(|turn| Rc::ptr_eq(turn, &self.1)) {
            queue.remove(index);
        }
        drop(queue);
        self.0.wake_first();
    }
}

impl Permit {
    /// Whether any task waits for the budget that this is part of.
    pub fn is_wanted(&self) -> bool {
        self.budget.is_contended()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.available.set(self.budget.available.get() + self.amount);
        self.budget.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_budget_serves_in_order_and_survives_a_waiter_that_gives_up() {
        let budget = Budget::new(10);
        let held = budget.acquire(8).now_or_never().unwrap();
        let mut large = Box::pin(budget.acquire(99));
        let mut small = Box::pin(budget.acquire(2));
        assert!((&mut large).now_or_never().is_none());
        assert!((&mut small).now_or_never().is_none(), "it fits, but must not overtake");
        drop(large);
        assert!(small.now_or_never().is_some());
        drop(held);
        assert!(budget.acquire(99).now_or_never().is_some());
    }

    #[test]
    fn a_signal_forgets_a_dropped_waiter() {
        let signal = Signal::default();
        let mut waiting = Box::pin(signal.until(|| false));
        for _ in 0..3 {
            assert!((&mut waiting).now_or_never().is_none());
        }
        assert_eq!(signal.waiters.borrow().len(), 1);
        drop(waiting);
        assert!(signal.waiters.borrow().is_empty());
    }
}
