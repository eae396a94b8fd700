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
    BLOCK_BYTES, DirectFile, Io,
    native::{buffer::Aligned, disk::described, now, threaded_file::ThreadedFile},
};

/// A direct transfer moves whole sectors, except at the end of the file.
const SECTOR_BYTES: usize = 512;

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

    /// Gives the count of bytes, and the buffer back. It submits again what was only interrupted.
    ///
    /// # Safety
    /// `entry` must name no memory outside `buffer`.
    async unsafe fn transfer(
        &self,
        verb: &str,
        mut entry: squeue::Entry,
        mut buffer: Option<Aligned>,
    ) -> io::Result<(usize, Option<Aligned>)> {
        let ring = &*self.ring;
        loop {
            let state = State::Running(Waker::noop().clone());
            let transfer = Transfer { buffer, _file: self.file.open.clone(), state };
            let ticket = Ticket(ring, ring.transfers.borrow_mut().insert(transfer));
            // SAFETY: the transfer keeps the buffer until the completion, and a move leaves it in place.
            unsafe { ring.push(entry.clone().user_data(TRANSFER | ticket.1 as u64)) };
            ring.submit_by.update(|due| due.or_else(|| Some(now() + GATHERING)));
            let result;
            (result, buffer) = poll_fn(|cx| ticket.poll(cx)).await;
            match -result {
                ..=0 => return Ok((result as usize, buffer)),
                // One of the kernel's workers may wait for what was lacking, so this does not spin.
                libc::EAGAIN | libc::EINTR => entry = entry.flags(squeue::Flags::ASYNC),
                errno => {
                    let error = io::Error::from_raw_os_error(errno);
                    return Err(described(verb, &self.file.open.1, error));
                }
            }
        }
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
            loop {
                let before = buffer.as_ref().len();
                let kept = before - before % BLOCK_BYTES;
                buffer.truncate(kept);
                let (start, rest) = (buffer.spare().as_mut_ptr().cast(), length_of(length - kept));
                let read = opcode::Read::new(self.descriptor(), start, rest);
                let read = read.offset(position + kept as u64).build();
                // SAFETY: the buffer has room for `length` bytes.
                let (count, back) = unsafe { self.transfer("read", read, Some(buffer)) }.await?;
                buffer = back.expect("it comes back");
                // SAFETY: the kernel has set that many.
                unsafe { buffer.advance(count) };
                let filled = kept + count;
                if filled == length || filled <= before || !filled.is_multiple_of(SECTOR_BYTES) {
                    return Ok(self.file.buffers().share(buffer));
                }
            }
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
            let mut written = 0;
            // If the disk is full, the rest of a short write says so.
            while written < length {
                let kept = written - written % BLOCK_BYTES;
                let (start, rest) = (buffer.as_ref()[kept..].as_ptr(), length_of(length - kept));
                let write = opcode::Write::new(self.descriptor(), start, rest);
                let write = write.offset(position + kept as u64).build();
                // SAFETY: the buffer has `length` bytes.
                let (count, back) = unsafe { self.transfer("write", write, Some(buffer)) }.await?;
                buffer = back.expect("it comes back");
                if kept + count <= written {
                    let full = io::ErrorKind::StorageFull.into();
                    return Err(described("write", &self.file.open.1, full));
                }
                written = kept + count;
            }
            self.file.buffers().recycle(buffer);
            Ok(())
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
