//! Direct reads, writes and syncs through the ring. A file's rarer calls go to threads.

use std::{
    fs::File,
    future::poll_fn,
    io,
    os::fd::AsRawFd,
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use io_uring::{
    opcode, squeue,
    types::{Fd, FsyncFlags},
};

use super::{GATHERING, Ring, TRANSFER};
use crate::runtime::{
    DirectFile, Io,
    native::{buffer::Aligned, disk::described, now, threaded_file::ThreadedFile},
};

/// Holds what the kernel uses, even if the caller has stopped waiting.
pub(super) struct Transfer {
    buffer: Option<Aligned>,
    _file: Arc<(File, PathBuf)>,
    state: State,
}

enum State {
    Running(Waker),
    Abandoned,
    Done(i32),
}

/// The caller's claim on a [`Transfer`].
struct Ticket<'a>(&'a Ring, usize);

impl Ring {
    pub(super) fn finish_transfer(&self, index: usize, result: i32) {
        let mut transfers = self.transfers.borrow_mut();
        match std::mem::replace(&mut transfers[index].state, State::Done(result)) {
            State::Running(waker) => waker.wake(),
            _ => drop(transfers.remove(index)),
        }
    }
}

impl Ticket<'_> {
    fn poll(&self, cx: &Context<'_>) -> Poll<(i32, Option<Aligned>)> {
        let transfer = &mut self.0.transfers.borrow_mut()[self.1];
        match &mut transfer.state {
            State::Done(result) => return Poll::Ready((*result, transfer.buffer.take())),
            State::Running(waker) => waker.clone_from(cx.waker()),
            State::Abandoned => unreachable!("it has a ticket"),
        }
        Poll::Pending
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut transfers = self.0.transfers.borrow_mut();
        if let State::Done(_) = std::mem::replace(&mut transfers[self.1].state, State::Abandoned) {
            transfers.remove(self.1);
        }
    }
}

pub struct RingFile {
    pub file: ThreadedFile,
    pub ring: Rc<Ring>,
}

impl RingFile {
    fn descriptor(&self) -> Fd {
        Fd(self.file.open.0.as_raw_fd())
    }

    /// Gives the count of bytes, and the buffer back.
    ///
    /// # Safety
    /// `entry` must name no memory outside `buffer`.
    async unsafe fn transfer(
        &self,
        verb: &str,
        entry: squeue::Entry,
        buffer: Option<Aligned>,
    ) -> io::Result<(usize, Option<Aligned>)> {
        let (ring, state) = (&*self.ring, State::Running(Waker::noop().clone()));
        let transfer = Transfer { buffer, _file: self.file.open.clone(), state };
        let ticket = Ticket(ring, ring.transfers.borrow_mut().insert(transfer));
        // SAFETY: the transfer keeps the buffer until the completion, and a move leaves it in place.
        unsafe { ring.push(entry.user_data(TRANSFER | ticket.1 as u64)) };
        ring.submit_by.update(|due| due.or_else(|| Some(now() + GATHERING)));
        let (result, buffer) = poll_fn(|cx| ticket.poll(cx)).await;
        let failed = |_| described(verb, &self.file.open.1, io::Error::from_raw_os_error(-result));
        Ok((usize::try_from(result).map_err(failed)?, buffer))
    }
}

fn length_of(bytes: usize) -> u32 {
    bytes.try_into().expect("a transfer is a few MiB at most")
}

impl DirectFile for RingFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Bytes> {
        Box::pin(async move {
            let mut buffer = self.file.buffers().take(length);
            buffer.truncate(0);
            let start = buffer.spare().as_mut_ptr().cast();
            let read = opcode::Read::new(self.descriptor(), start, length_of(length));
            // SAFETY: the buffer has room for `length` bytes.
            let reading =
                unsafe { self.transfer("read", read.offset(position).build(), Some(buffer)) };
            let (count, buffer) = reading.await?;
            let mut buffer = buffer.expect("it comes back");
            // SAFETY: the kernel has set that many.
            unsafe { buffer.advance(count) };
            Ok(self.file.buffers().lend(buffer))
        })
    }

    fn write_at(
        &self,
        position: u64,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Io<'_, ()> {
        let mut buffer = self.file.buffers().take(length);
        fill(buffer.prefix_mut(length));
        Box::pin(async move {
            let start = buffer.as_ref().as_ptr();
            let write = opcode::Write::new(self.descriptor(), start, length_of(length));
            // SAFETY: the buffer has `length` bytes.
            let writing =
                unsafe { self.transfer("write", write.offset(position).build(), Some(buffer)) };
            let (count, buffer) = writing.await?;
            self.file.buffers().recycle(buffer.expect("it comes back"));
            match count < length {
                true => {
                    Err(described("write", &self.file.open.1, io::ErrorKind::StorageFull.into()))
                }
                false => Ok(()),
            }
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        let sync = opcode::Fsync::new(self.descriptor()).flags(FsyncFlags::DATASYNC);
        // SAFETY: it names no memory.
        Box::pin(async { unsafe { self.transfer("sync", sync.build(), None) }.await.map(drop) })
    }

    fn length(&self) -> Io<'_, u64> {
        self.file.length()
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        self.file.allocate(length)
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        self.file.truncate(length)
    }
}
