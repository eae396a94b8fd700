//! One thread's io_uring. A single system call starts the disk's work, sleeps, and brings back both
//! the disk's completions and the sockets that have become ready.
#![allow(unsafe_code)]

mod file;
mod setup;
#[cfg(test)]
mod tests;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    time::Duration,
};

use io_uring::{
    EnterFlags, IoUring, cqueue, opcode, squeue,
    types::{Fd, SubmitArgs, Timespec},
};
use rustix::event::epoll::EventFlags;
use slab::Slab;

use self::file::Transfer;
pub use self::{
    file::RingFile,
    setup::{explain, probe},
};
use super::executor::{Poller, Watch};
use crate::runtime::Tick;

/// A transfer waits this long for others to share its system call, and the device's doorbell.
const GATHERING: Duration = Duration::from_micros(20);
/// The kinds of request, in the high half of what comes back with a completion.
const WATCH: u64 = 1 << 32;
const TRANSFER: u64 = 2 << 32;
const CANCELLATION: u64 = 3 << 32;

pub struct Ring {
    ring: RefCell<IoUring>,
    /// An entry of either stays until the kernel has ended its request.
    watches: RefCell<Slab<Watched>>,
    transfers: RefCell<Slab<Transfer>>,
    /// When the oldest transfer that the kernel has not seen must go.
    submit_by: Cell<Option<Tick>>,
    /// What the queue had no room for.
    overflow: RefCell<VecDeque<squeue::Entry>>,
}

struct Watched {
    /// `None` once it is no longer wanted.
    source: Option<RawFd>,
    key: u32,
    events: EventFlags,
}

impl Ring {
    pub fn new() -> io::Result<Ring> {
        let (watches, transfers, submit_by, overflow) = Default::default();
        Ok(Ring { ring: RefCell::new(setup::make()?), watches, transfers, submit_by, overflow })
    }

    /// # Safety
    /// The memory that `entry` names must stay valid until its completion has been dispatched.
    unsafe fn push(&self, entry: squeue::Entry) {
        let mut overflow = self.overflow.borrow_mut();
        let mut ring = self.ring.borrow_mut();
        // SAFETY: the caller's promise.
        if !overflow.is_empty() || unsafe { ring.submission().push(&entry) }.is_err() {
            overflow.push_back(entry);
        }
    }

    fn arm(&self, index: usize, source: RawFd, events: EventFlags) {
        let poll = opcode::PollAdd::new(Fd(source), events.bits()).multi(true);
        // SAFETY: it names no memory.
        unsafe { self.push(poll.build().user_data(WATCH | index as u64)) }
    }

    /// Hands the queue to the kernel and then waits, unless `timeout` is zero.
    fn enter(&self, timeout: Option<Duration>) -> io::Result<()> {
        let (mut ring, mut overflow) = (self.ring.borrow_mut(), self.overflow.borrow_mut());
        let mut queue = ring.submission();
        // SAFETY: the promise made to `push`.
        while overflow.pop_front_if(|entry| unsafe { queue.push(entry) }.is_ok()).is_some() {}
        let has_work = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        if overflow.is_empty() {
            self.submit_by.set(None);
        }
        let entered = if timeout == Some(Duration::ZERO) || !overflow.is_empty() {
            if has_work { ring.submit() } else { Ok(0) }
        } else {
            let timeout = timeout.map(Timespec::from);
            let arguments = timeout.iter().fold(SubmitArgs::new(), SubmitArgs::timespec);
            // Otherwise an idle shard shows as a CPU that waits for the disk.
            let mut flags = EnterFlags::empty();
            flags.set(EnterFlags::NO_IOWAIT, ring.params().is_feature_no_iowait());
            ring.submitter().submit_with_args_and_flags(1, &arguments, flags)
        };
        match entered.as_ref().map_err(io::Error::raw_os_error) {
            // After the last two, what the kernel has not taken stays queued for the next call.
            Err(Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            _ => entered.map(drop),
        }
    }

    fn note_readiness(&self, completion: cqueue::Entry, report: &mut dyn FnMut(u32, EventFlags)) {
        let (index, mut watches) =
            (completion.user_data() as u32 as usize, self.watches.borrow_mut());
        let Watched { source, key, events } = watches[index];
        if source.is_some() && completion.result() > 0 {
            report(key, EventFlags::from_bits_retain(completion.result() as u32));
        }
        match (cqueue::more(completion.flags()), source) {
            (true, _) => {}
            // The kernel ends a watch when completions overflow. A new one reports what is ready.
            (false, Some(source)) => self.arm(index, source, events),
            (false, None) => _ = watches.remove(index),
        }
    }
}

impl Poller for Ring {
    fn watch(&self, source: BorrowedFd<'_>, key: u32, events: EventFlags) -> io::Result<Watch> {
        let source = source.as_raw_fd();
        let index = self.watches.borrow_mut().insert(Watched { source: Some(source), key, events });
        self.arm(index, source, events);
        Ok(Watch(index))
    }

    /// The watch holds the socket open, so its peer sees the end after the next collection.
    fn unwatch(&self, _: BorrowedFd<'_>, Watch(index): Watch) {
        self.watches.borrow_mut()[index].source = None;
        let cancel = opcode::AsyncCancel::new(WATCH | index as u64);
        // SAFETY: it names no memory.
        unsafe { self.push(cancel.build().user_data(CANCELLATION)) }
    }

    fn collect(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.enter(timeout)
    }

    fn dispatch(&self, report: &mut dyn FnMut(u32, EventFlags)) {
        let next = || self.ring.borrow_mut().completion().next();
        while let Some(completion) = next() {
            let data = completion.user_data();
            match data >> 32 << 32 {
                WATCH => self.note_readiness(completion, report),
                TRANSFER => self.finish_transfer(data as u32 as usize, completion.result()),
                _ => {}
            }
        }
    }

    fn start_waiting_io(&self, now: Tick) -> io::Result<()> {
        match self.submit_by.get() {
            Some(due) if due <= now => self.enter(Some(Duration::ZERO)),
            _ => Ok(()),
        }
    }
}

impl Drop for Ring {
    /// The kernel may still be using the buffers of transfers, and sockets stay open while watched.
    fn drop(&mut self) {
        while !(self.transfers.get_mut().is_empty() && self.watches.get_mut().is_empty()) {
            if self.enter(None).is_err() {
                return std::mem::forget(self.transfers.take());
            }
            self.dispatch(&mut |_, _| {});
        }
    }
}
