//! TCP on sockets that never block. The kernel says when one is ready, and plain calls move the
//! bytes, straight between it and their own buffers.
#![allow(unsafe_code)]

use std::{
    cell::OnceCell,
    future::poll_fn,
    io::{self, IoSlice},
    net::SocketAddr,
    os::fd::AsFd,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use socket2::{Domain, SockAddr, Socket, Type};

use super::{
    Executor,
    reactor::{Direction, Watched},
    zero_copy::{ZeroCopyBuffers, ZeroCopySender},
};
use crate::runtime::{
    DetachedStream, FileRange, Io, Listener, LocalBoxFuture, Network, Scheduler, Stream,
    ZeroCopyStream,
    native::{page_cache, resolver, sockets},
};

pub struct Sockets(pub Rc<Executor>);

struct Connection {
    watched: Rc<Watched>,
    zero_copy: OnceCell<ZeroCopySender>,
    executor: Rc<Executor>,
}

/// What a [`DetachedStream`] holds.
struct Detached(Socket, Option<ZeroCopyBuffers>);

impl Network for Sockets {
    fn resolve(&self, host: &str, port: u16) -> Io<'static, Vec<SocketAddr>> {
        resolver::resolve(host, port)
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        self.0.sleep_until(self.0.now() + duration)
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Box<dyn Listener>> {
        let socket = sockets::listen(address)?;
        socket.set_nonblocking(true)?;
        Ok(Box::new(self.0.reactor.watch(socket)?))
    }

    fn connect(&self, address: SocketAddr) -> Io<'static, Rc<dyn Stream>> {
        let executor = self.0.clone();
        Box::pin(async move {
            let socket =
                Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
            match socket.connect(&address.into()) {
                Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
                begun => begun?,
            }
            let watched = executor.reactor.watch(socket)?;
            poll_fn(|cx| watched.poll(cx, Direction::Write, connection_outcome)).await?;
            open(executor, watched, None)
        })
    }

    fn adopt(&self, stream: DetachedStream) -> io::Result<Rc<dyn Stream>> {
        let Detached(socket, buffers) = sockets::attached(stream);
        open(self.0.clone(), self.0.reactor.watch(socket)?, buffers)
    }
}

fn connection_outcome(socket: &Socket) -> io::Result<()> {
    match socket.peer_addr() {
        Err(error) if error.kind() == io::ErrorKind::NotConnected => {
            Err(socket.take_error()?.unwrap_or(io::ErrorKind::WouldBlock.into()))
        }
        connected => connected.map(drop),
    }
}

fn open(
    executor: Rc<Executor>,
    watched: Watched,
    buffers: Option<ZeroCopyBuffers>,
) -> io::Result<Rc<dyn Stream>> {
    let (watched, zero_copy) = (Rc::new(watched), OnceCell::new());
    if let Some(buffers) = buffers {
        _ = zero_copy.set(ZeroCopySender::start(&executor, watched.clone(), buffers));
    }
    watched.socket.set_tcp_nodelay(true)?;
    Ok(Rc::new(Connection { watched, zero_copy, executor }))
}

fn internet_address(address: SockAddr) -> SocketAddr {
    address.as_socket().expect("it is a TCP socket")
}

impl Listener for Watched {
    fn accept(&self) -> Io<'_, DetachedStream> {
        let accept = |listener: &Socket| {
            let (socket, _) = listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
            Ok(DetachedStream(Box::new(Detached(socket, None))))
        };
        Box::pin(poll_fn(move |cx| self.poll(cx, Direction::Read, accept)))
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr().map(internet_address)
    }
}

impl Stream for Connection {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let spare = &mut buffer.spare_capacity_mut()[..limit];
        let count = ready!(self.watched.poll(cx, Direction::Read, |socket| socket.recv(spare)))?;
        // SAFETY: `recv` has set that many bytes.
        unsafe { buffer.set_len(buffer.len() + count) };
        if (1..limit).contains(&count) {
            self.watched.note_drained();
        }
        Poll::Ready(Ok(count))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.watched.poll(cx, Direction::Write, |socket| sockets::send(socket.as_fd(), slices, 0))
    }

    fn can_send_files(&self) -> bool {
        true
    }

    fn poll_send_file(&self, cx: &mut Context<'_>, range: &FileRange) -> Poll<io::Result<usize>> {
        self.watched.poll(cx, Direction::Write, |socket| page_cache::send(socket.as_fd(), range))
    }

    fn enable_zero_copy(&self) -> io::Result<()> {
        if self.zero_copy.get().is_none() {
            let buffers = ZeroCopyBuffers::begin(&self.watched.socket)?;
            _ = self.zero_copy.set(ZeroCopySender::start(
                &self.executor,
                self.watched.clone(),
                buffers,
            ));
        }
        Ok(())
    }

    fn zero_copy(&self) -> Option<&dyn ZeroCopyStream> {
        self.zero_copy.get().filter(|it| !it.is_copied_anyway()).map(|it| it as _)
    }

    fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        sockets::set_buffer_sizes(self.watched.socket.as_fd(), send, receive)
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.watched.socket.peer_addr().map(internet_address)
    }

    fn detach(&self) -> io::Result<DetachedStream> {
        let socket = self.watched.socket.try_clone()?;
        Ok(DetachedStream(Box::new(Detached(
            socket,
            self.zero_copy.get().map(ZeroCopySender::hand_over),
        ))))
    }
}
