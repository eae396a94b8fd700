//! Knows which sockets are worth a system call, and wakes the tasks that wait for the others.

use std::{
    cell::RefCell,
    io,
    os::fd::AsFd,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use rustix::event::epoll::EventFlags;
use slab::Slab;
use socket2::Socket;

use super::{Poller, Watch, poller::WATCHED};

const ENDED: EventFlags = EventFlags::ERR.union(EventFlags::HUP);

#[derive(Clone, Copy)]
pub enum Direction {
    Read,
    Write,
    /// The socket's error queue, where the kernel reports completed zero-copy sends.
    Errors,
}

impl Direction {
    const ALL: [Direction; 3] = [Direction::Read, Direction::Write, Direction::Errors];

    fn events(self) -> EventFlags {
        match self {
            Direction::Read => EventFlags::IN | EventFlags::RDHUP | ENDED,
            Direction::Write => EventFlags::OUT | ENDED,
            Direction::Errors => ENDED,
        }
    }
}

pub struct Reactor {
    pub poller: Rc<dyn Poller>,
    sockets: RefCell<Slab<Readiness>>,
}

#[derive(Default)]
struct Readiness {
    /// For each direction: who has found it not ready, with no event since.
    waiters: [Option<Waker>; 3],
    /// No further event comes for that, so a read can no longer be taken to have drained it.
    may_have_ended: bool,
}

/// A socket that never blocks, and that the reactor watches until this is dropped.
pub struct Watched {
    pub socket: Socket,
    key: usize,
    watch: Watch,
    reactor: Rc<Reactor>,
}

impl Reactor {
    pub fn new(poller: Rc<dyn Poller>) -> Reactor {
        Reactor { poller, sockets: RefCell::default() }
    }

    pub fn dispatch(&self) {
        let mut sockets = self.sockets.borrow_mut();
        self.poller.dispatch(&mut |key, events| {
            let Some(socket) = sockets.get_mut(key as usize) else { return };
            socket.may_have_ended |= events.intersects(EventFlags::RDHUP | EventFlags::HUP);
            for direction in Direction::ALL {
                let waiter = &mut socket.waiters[direction as usize];
                if let Some(waiter) = waiter.take_if(|_| events.intersects(direction.events())) {
                    waiter.wake();
                }
            }
        });
    }

    pub fn watch(self: &Rc<Self>, socket: Socket) -> io::Result<Watched> {
        let mut sockets = self.sockets.borrow_mut();
        let entry = sockets.vacant_entry();
        let key = entry.key();
        let watch = self.poller.watch(socket.as_fd(), key as u32, WATCHED)?;
        entry.insert(Readiness::default());
        Ok(Watched { socket, key, watch, reactor: self.clone() })
    }
}

impl Watched {
    /// Makes `call`, unless it is known that it would block. Events come only when a socket
    /// becomes ready, so a task waits only after a call has found that it is not.
    pub fn poll<T>(
        &self,
        cx: &Context<'_>,
        direction: Direction,
        call: impl FnOnce(&Socket) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let mut sockets = self.reactor.sockets.borrow_mut();
        match &mut sockets[self.key].waiters[direction as usize] {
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

    /// A read has left room in its buffer, which saves the one that would find nothing.
    pub fn note_drained(&self) {
        let readiness = &mut self.reactor.sockets.borrow_mut()[self.key];
        if !readiness.may_have_ended {
            readiness.waiters[Direction::Read as usize] = Some(Waker::noop().clone());
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.reactor.poller.unwatch(self.socket.as_fd(), self.watch);
        self.reactor.sockets.borrow_mut().remove(self.key);
    }
}
