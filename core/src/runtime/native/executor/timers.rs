//! An executor's timers.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use super::now;
use crate::runtime::Tick;

#[derive(Default)]
pub struct Timers {
    set: RefCell<BTreeMap<(Tick, u64), Waker>>,
    made: Cell<u64>,
}

pub struct Timer {
    key: (Tick, u64),
    state: State,
    timers: Rc<Timers>,
}

#[derive(PartialEq)]
enum State {
    /// Completes at its first poll if it is due.
    New,
    /// Waits for a collection of events even so.
    NewAndPatient,
    Set,
}

impl Timers {
    pub fn at(self: &Rc<Self>, deadline: Tick) -> Timer {
        self.made.update(|count| count + 1);
        Timer { key: (deadline, self.made.get()), state: State::New, timers: self.clone() }
    }

    pub fn after_next_collection(self: &Rc<Self>) -> Timer {
        let mut timer = self.at(now());
        timer.state = State::NewAndPatient;
        timer
    }

    pub fn next_due(&self) -> Option<Tick> {
        self.set.borrow().first_key_value().map(|((due, _), _)| *due)
    }

    pub fn ring(&self, now: Tick) {
        let mut set = self.set.borrow_mut();
        while let Some(first) = set.first_entry().filter(|first| first.key().0 <= now) {
            first.remove().wake();
        }
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Timer { key, state, timers } = self.get_mut();
        let mut set = timers.set.borrow_mut();
        match state {
            State::New if key.0 <= now() => return Poll::Ready(()),
            State::New | State::NewAndPatient => {
                set.insert(*key, cx.waker().clone());
                *state = State::Set;
            }
            State::Set => match set.get_mut(key) {
                Some(waker) => waker.clone_from(cx.waker()),
                None => return Poll::Ready(()),
            },
        }
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.state == State::Set {
            self.timers.set.borrow_mut().remove(&self.key);
        }
    }
}
