//! Sends with `MSG_ZEROCOPY`. The kernel reads our memory until the peer has acknowledged it, and
//! then says so in the socket's error queue. Until then each buffer is kept here, even beyond
//! the end of its connection: another use of it would change what is on its way.
#![allow(unsafe_code)]

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    io::{self, IoSlice},
    mem::{MaybeUninit, offset_of},
    net::Shutdown,
    os::fd::{AsFd, AsRawFd},
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use socket2::{MsgHdrMut, Socket};

use super::{
    Executor,
    reactor::{Direction, Watched},
};
use crate::runtime::{Priority, ZeroCopyStream, native::sockets};

/// `SO_EE_ORIGIN_ZEROCOPY`.
const ORIGIN_ZERO_COPY: u8 = 5;
/// `SO_EE_CODE_ZEROCOPY_COPIED`.
const CODE_COPIED: u8 = 1;
/// A closed connection's peer has this long to take what is left. The kernel then gives up on it.
const LINGER_TIMEOUT: Duration = Duration::from_secs(30);

/// What the kernel may still read, by the number that it gave each send.
#[derive(Default)]
pub struct ZeroCopyBuffers {
    in_flight: VecDeque<(u32, Vec<Bytes>)>,
    next_number: u32,
    /// The route leads to this host, or its device cannot gather. A plain send is then cheaper.
    is_copied_anyway: bool,
}

/// One message of the error queue, with room for the address that follows it.
#[repr(C)]
struct Completion {
    header: libc::cmsghdr,
    error: libc::sock_extended_err,
    offender: libc::sockaddr_in6,
}

impl ZeroCopyBuffers {
    pub fn begin(socket: &Socket) -> io::Result<ZeroCopyBuffers> {
        let on: libc::c_int = 1;
        let (value, length) = ((&raw const on).cast(), size_of_val(&on) as _);
        let descriptor = socket.as_raw_fd();
        // SAFETY: `value` points to `length` bytes.
        match unsafe {
            libc::setsockopt(descriptor, libc::SOL_SOCKET, libc::SO_ZEROCOPY, value, length)
        } {
            0 => Ok(ZeroCopyBuffers::default()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Takes one completion. Each names a range of sends, and they may come out of order.
    fn complete(&mut self, socket: &Socket) -> io::Result<()> {
        let mut completion = [MaybeUninit::new(0); size_of::<Completion>()];
        socket.recvmsg(&mut MsgHdrMut::new().with_control(&mut completion), libc::MSG_ERRQUEUE)?;
        let error =
            completion[offset_of!(Completion, error)..].as_ptr().cast::<libc::sock_extended_err>();
        // SAFETY: all its bytes are set, and any bytes make one.
        let error = unsafe { error.read_unaligned() };
        if error.ee_origin == ORIGIN_ZERO_COPY {
            self.is_copied_anyway |= error.ee_code & CODE_COPIED != 0;
            let (first, last) = (error.ee_info, error.ee_data);
            self.in_flight
                .retain(|(number, _)| number.wrapping_sub(first) > last.wrapping_sub(first));
        }
        Ok(())
    }
}

impl Drop for ZeroCopyBuffers {
    /// Nobody is left to hear when the kernel has finished with them.
    fn drop(&mut self) {
        self.in_flight.drain(..).for_each(std::mem::forget);
    }
}

/// The sender's end. A task of its own takes the buffers back, and outlives this.
pub struct ZeroCopySender(Rc<SenderState>);

struct SenderState {
    watched: Rc<Watched>,
    /// `None` once they have left for another shard.
    buffers: RefCell<Option<ZeroCopyBuffers>>,
    is_closed: Cell<bool>,
    collector: AtomicWaker,
}

impl ZeroCopySender {
    pub fn start(
        executor: &Executor,
        watched: Rc<Watched>,
        buffers: ZeroCopyBuffers,
    ) -> ZeroCopySender {
        let (is_closed, collector) = Default::default();
        let state = Rc::new(SenderState {
            watched,
            buffers: RefCell::new(Some(buffers)),
            is_closed,
            collector,
        });
        let collected = state.clone();
        let collect = poll_fn(move |cx| collected.poll_collect(cx));
        executor.tasks.spawn(Priority::Request, Box::pin(collect));
        ZeroCopySender(state)
    }

    pub fn is_copied_anyway(&self) -> bool {
        self.0.buffers.borrow().as_ref().is_some_and(|it| it.is_copied_anyway)
    }

    pub fn hand_over(&self) -> ZeroCopyBuffers {
        self.0.buffers.take().expect("a stream leaves once")
    }
}

impl SenderState {
    fn poll_collect(&self, cx: &Context<'_>) -> Poll<()> {
        self.collector.register(cx.waker());
        while let Some(buffers) = &mut *self.buffers.borrow_mut()
            && !(self.is_closed.get() && buffers.in_flight.is_empty())
        {
            let taken = ready!(self.watched.poll(cx, Direction::Errors, |it| buffers.complete(it)));
            taken.expect("an open socket's error queue can be read");
        }
        Poll::Ready(())
    }
}

impl ZeroCopyStream for ZeroCopySender {
    fn poll_send(&self, cx: &mut Context<'_>, pieces: &[Bytes]) -> Poll<io::Result<usize>> {
        let slices = Vec::from_iter(pieces.iter().map(|piece| IoSlice::new(piece)));
        let mut buffers = self.0.buffers.borrow_mut();
        let buffers = buffers.as_mut().expect("it is not used after it left");
        self.0.watched.poll(cx, Direction::Write, |socket| {
            let sent = match sockets::send(socket.as_fd(), &slices, libc::MSG_ZEROCOPY) {
                // The limit on locked memory is reached, or that on the socket's completions.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    return sockets::send(socket.as_fd(), &slices, 0);
                }
                sent => sent?,
            };
            let mut end = 0;
            let is_begun = |piece: &&Bytes| {
                end += piece.len();
                end - piece.len() < sent
            };
            buffers.in_flight.push_back((
                buffers.next_number,
                pieces.iter().take_while(is_begun).cloned().collect(),
            ));
            buffers.next_number = buffers.next_number.wrapping_add(1);
            Ok(sent)
        })
    }
}

impl Drop for ZeroCopySender {
    fn drop(&mut self) {
        let SenderState { watched, buffers, is_closed, collector } = &*self.0;
        if buffers.borrow().as_ref().is_some_and(|buffers| !buffers.in_flight.is_empty()) {
            // These fail only if the connection has ended, and then the completions are on their way.
            _ = watched.socket.set_tcp_user_timeout(Some(LINGER_TIMEOUT));
            _ = watched.socket.shutdown(Shutdown::Write);
        }
        is_closed.set(true);
        collector.wake();
    }
}
