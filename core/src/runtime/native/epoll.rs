//! Events through epoll, for hosts that forbid io_uring. Files are then on threads.

use std::{
    cell::RefCell,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::{
    buffer::spare_capacity,
    event::{
        Timespec,
        epoll::{self, CreateFlags, Event, EventData, EventFlags},
    },
    io::Errno,
};

use super::executor::{Poller, Watch};
use crate::runtime::Tick;

const MAX_EVENTS: usize = 1024;

pub struct Epoll {
    descriptor: OwnedFd,
    events: RefCell<Vec<Event>>,
}

impl Epoll {
    pub fn new() -> io::Result<Epoll> {
        let descriptor = epoll::create(CreateFlags::CLOEXEC)?;
        Ok(Epoll { descriptor, events: RefCell::new(Vec::with_capacity(MAX_EVENTS)) })
    }
}

impl Poller for Epoll {
    fn watch(&self, source: BorrowedFd<'_>, key: u32, events: EventFlags) -> io::Result<Watch> {
        let data = EventData::new_u64(key.into());
        epoll::add(&self.descriptor, source, data, events | EventFlags::ET)?;
        Ok(Watch(key as usize))
    }

    /// Closing is not enough: a connection that moves to another shard lives on as a duplicate.
    fn unwatch(&self, source: BorrowedFd<'_>, _: Watch) {
        _ = epoll::delete(&self.descriptor, source);
    }

    fn collect(&self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = timeout.map(|it| Timespec::try_from(it).expect("it is under a day"));
        let events = &mut *self.events.borrow_mut();
        match epoll::wait(&self.descriptor, spare_capacity(events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn dispatch(&self, report: &mut dyn FnMut(u32, EventFlags)) {
        for Event { data, flags, .. } in self.events.borrow_mut().drain(..) {
            report(data.u64() as u32, flags);
        }
    }

    fn start_waiting_io(&self, _: Tick) -> io::Result<()> {
        Ok(())
    }
}
