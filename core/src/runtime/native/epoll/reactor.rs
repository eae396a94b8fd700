//! Waits for sockets and timers, and wakes their tasks.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use mio::{Events, Interest, Token, event::Source};
use slab::Slab;

use super::now;
use crate::runtime::Tick;

const DOORBELL: Token = Token(usize::MAX);
const MAX_EVENTS: usize = 1024;
/// epoll's timeout is a 32-bit count of milliseconds.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy)]
pub enum Direction {
    Read,
    Write,
}

pub struct Reactor {
    epoll: RefCell<(mio::Poll, Events)>,
    /// For each socket and direction: who has found it not ready, with no event since.
    waiters: RefCell<Slab<[Option<Waker>; 2]>>,
    timers: RefCell<BTreeMap<(Tick, u64), Waker>>,
    timers_made: Cell<u64>,
}

/// A socket that the reactor watches until this is dropped.
pub struct Watched<S: Source> {
    pub socket: S,
    key: usize,
    reactor: Rc<Reactor>,
}

pub struct Timer {
    key: (Tick, u64),
    state: TimerState,
    reactor: Rc<Reactor>,
}

#[derive(PartialEq)]
enum TimerState {
    /// Completes at its first poll if it is due.
    New,
    /// Waits for a collection of events even so.
    NewAndPatient,
    Set,
}

impl Reactor {
    /// Also gives what ends a [`Reactor::collect`] from another thread.
    pub fn new() -> io::Result<(Reactor, mio::Waker)> {
        let poll = mio::Poll::new()?;
        let doorbell = mio::Waker::new(poll.registry(), DOORBELL)?;
        let epoll = RefCell::new((poll, Events::with_capacity(MAX_EVENTS)));
        let (waiters, timers, timers_made) = Default::default();
        Ok((Reactor { epoll, waiters, timers, timers_made }, doorbell))
    }

    /// Asks the kernel for events, which [`Reactor::dispatch`] must then hand out.
    pub fn collect(&self, may_sleep: bool) -> io::Result<()> {
        let next_timer = self.timers.borrow().first_key_value().map(|((due, _), _)| *due);
        let timeout = match may_sleep {
            true => next_timer.map(|due| (due - now()).min(LONGEST_WAIT)),
            false => Some(Duration::ZERO),
        };
        let (poll, events) = &mut *self.epoll.borrow_mut();
        match poll.poll(events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
    }

    pub fn dispatch(&self) {
        let mut waiters = self.waiters.borrow_mut();
        for event in &self.epoll.borrow().1 {
            let Some([reader, writer]) = waiters.get_mut(event.token().0) else { continue };
            let is_readable = event.is_readable() || event.is_read_closed() || event.is_error();
            let is_writable = event.is_writable() || event.is_write_closed() || event.is_error();
            let woken = [reader.take_if(|_| is_readable), writer.take_if(|_| is_writable)];
            woken.into_iter().flatten().for_each(Waker::wake);
        }
        let (mut timers, now) = (self.timers.borrow_mut(), now());
        while let Some(first) = timers.first_entry().filter(|first| first.key().0 <= now) {
            first.remove().wake();
        }
    }

    pub fn timer(self: &Rc<Self>, deadline: Tick) -> Timer {
        self.timers_made.update(|count| count + 1);
        let key = (deadline, self.timers_made.get());
        Timer { key, state: TimerState::New, reactor: self.clone() }
    }

    pub fn next_collection(self: &Rc<Self>) -> Timer {
        let mut timer = self.timer(now());
        timer.state = TimerState::NewAndPatient;
        timer
    }

    pub fn watch<S: Source>(self: &Rc<Self>, mut socket: S) -> io::Result<Watched<S>> {
        let mut waiters = self.waiters.borrow_mut();
        let entry = waiters.vacant_entry();
        let (key, interest) = (entry.key(), Interest::READABLE | Interest::WRITABLE);
        self.epoll.borrow().0.registry().register(&mut socket, Token(key), interest)?;
        entry.insert([None, None]);
        Ok(Watched { socket, key, reactor: self.clone() })
    }
}

impl<S: Source> Watched<S> {
    /// Makes `call`, unless it is known that it would block. Events come only when a socket
    /// becomes ready, so a task waits only after a call has found that it is not.
    pub fn poll<T>(
        &self,
        cx: &Context<'_>,
        direction: Direction,
        call: impl FnOnce(&S) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let mut waiters = self.reactor.waiters.borrow_mut();
        match &mut waiters[self.key][direction as usize] {
            Some(waiter) => waiter.clone_from(cx.waker()),
            waiter => match call(&self.socket) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    *waiter = Some(cx.waker().clone())
                }
                done => return Poll::Ready(done),
            },
        }
        Poll::Pending
    }
}

impl<S: Source> Drop for Watched<S> {
    fn drop(&mut self) {
        // Closing is not enough: a connection that moves to another shard lives on as a duplicate.
        _ = self.reactor.epoll.borrow().0.registry().deregister(&mut self.socket);
        self.reactor.waiters.borrow_mut().remove(self.key);
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Timer { key, state, reactor } = self.get_mut();
        let mut timers = reactor.timers.borrow_mut();
        match state {
            TimerState::New if key.0 <= now() => return Poll::Ready(()),
            TimerState::New | TimerState::NewAndPatient => {
                timers.insert(*key, cx.waker().clone());
                *state = TimerState::Set;
            }
            TimerState::Set => match timers.get_mut(key) {
                Some(waker) => waker.clone_from(cx.waker()),
                None => return Poll::Ready(()),
            },
        }
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.state == TimerState::Set {
            self.reactor.timers.borrow_mut().remove(&self.key);
        }
    }
}
