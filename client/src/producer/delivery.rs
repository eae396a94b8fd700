//! The outcome of a sent record.

use std::{
    cell::{OnceCell, RefCell},
    fmt,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use ringmill_core::runtime::Tick;
use smallvec::SmallVec;

use crate::Error;

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivered {
    /// The partition's number.
    pub partition: i32,
    /// The record's offset. It is unknown with `acks=0`, and for a resent record that the broker
    /// has but no longer remembers the offset of, as happens when Apache Kafka restarts.
    pub offset: Option<i64>,
}

/// Completes when a record is acknowledged or has failed. Dropping it does not stop the record.
#[derive(Debug)]
pub struct Delivery {
    pub(super) outcome: Rc<Outcome>,
    pub(super) index_in_batch: i32,
}

impl Delivery {
    /// When the batch was acknowledged, or why it failed. Benchmarks use this in place of a task
    /// and a clock read for each record.
    #[doc(hidden)]
    pub fn peek(&self) -> Option<Result<Tick, &Error>> {
        Some(self.outcome.result.get()?.as_ref().map(|acknowledgement| acknowledgement.at))
    }

    #[doc(hidden)]
    pub fn shares_batch_with(&self, other: &Delivery) -> bool {
        Rc::ptr_eq(&self.outcome, &other.outcome)
    }
}

impl Delivery {
    /// Calls `tell` with the result as soon as there is one, perhaps in the producer's own task.
    pub(crate) fn then(&self, tell: impl FnOnce(Result<Delivered, Error>) + 'static) {
        let index_in_batch = self.index_in_batch;
        let listener = move |outcome: &Outcome| tell(outcome.of_record(index_in_batch));
        match self.outcome.is_decided() {
            true => listener(&self.outcome),
            false => self.outcome.listeners.borrow_mut().push(Box::new(listener)),
        }
    }
}

impl Future for Delivery {
    type Output = Result<Delivered, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.outcome.is_decided() {
            let mut waiters = self.outcome.waiters.borrow_mut();
            if !waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
                waiters.push(cx.waker().clone());
            }
            return Poll::Pending;
        }
        Poll::Ready(self.outcome.of_record(self.index_in_batch))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Acknowledgement {
    pub base_offset: Option<i64>,
    pub at: Tick,
}

/// What the records of one batch share.
pub(super) struct Outcome {
    partition: i32,
    result: OnceCell<Result<Acknowledgement, Error>>,
    waiters: RefCell<SmallVec<[Waker; 1]>>,
    listeners: RefCell<Vec<Listener>>,
}

type Listener = Box<dyn FnOnce(&Outcome)>;

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.result.fmt(f)
    }
}

impl Outcome {
    pub fn new(partition: i32) -> Rc<Outcome> {
        let (waiters, listeners) = Default::default();
        Rc::new(Outcome { partition, result: OnceCell::new(), waiters, listeners })
    }

    /// The first result stands.
    pub fn decide(&self, result: Result<Acknowledgement, Error>) {
        if self.result.set(result).is_ok() {
            self.waiters.take().into_iter().for_each(Waker::wake);
            self.listeners.take().into_iter().for_each(|listener| listener(self));
        }
    }

    fn of_record(&self, index_in_batch: i32) -> Result<Delivered, Error> {
        let base_offset = self.result.get().expect("it is decided").clone()?.base_offset;
        let offset = base_offset.map(|base| base.saturating_add(index_in_batch.into()));
        Ok(Delivered { partition: self.partition, offset })
    }

    pub fn is_decided(&self) -> bool {
        self.result.get().is_some()
    }
}
