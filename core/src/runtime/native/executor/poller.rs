//! What an executor needs of the kernel's events. io_uring and epoll each provide it.

use std::{io, os::fd::BorrowedFd, time::Duration};

use rustix::event::epoll::EventFlags;

use crate::runtime::Tick;

/// All that a socket is watched for. `poll` and epoll give these the same bits.
pub const WATCHED: EventFlags = EventFlags::IN.union(EventFlags::OUT).union(EventFlags::RDHUP);

pub trait Poller {
    /// Reports under `key` each time that one of `events` happens anew.
    fn watch(&self, source: BorrowedFd<'_>, key: u32, events: EventFlags) -> io::Result<Watch>;

    /// Comes before `source` is closed. One more report for its key may follow.
    fn unwatch(&self, source: BorrowedFd<'_>, watch: Watch);

    /// Waits for events, which [`Poller::dispatch`] must then hand out.
    fn collect(&self, timeout: Option<Duration>) -> io::Result<()>;

    fn dispatch(&self, report: &mut dyn FnMut(u32, EventFlags));

    /// Called between tasks, so that the disk need not wait for the next collection.
    fn start_waiting_io(&self, now: Tick) -> io::Result<()>;
}

/// A poller's own name for what it watches.
#[derive(Clone, Copy)]
pub struct Watch(pub usize);
