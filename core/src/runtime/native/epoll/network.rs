//! TCP on non-blocking sockets.
#![allow(unsafe_code)]

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use mio::net::{TcpListener, TcpStream};
use socket2::SockRef;

use super::reactor::{Direction, Reactor, Watched};
use crate::runtime::{
    DetachedStream, Io, Listener, Network, Stream,
    native::{disk::Blocking, sockets},
};

pub struct EpollNetwork {
    pub reactor: Rc<Reactor>,
    pub blocking: Blocking,
}

impl Network for EpollNetwork {
    fn resolve(&self, host: &str, port: u16) -> Io<'static, Vec<SocketAddr>> {
        sockets::resolve(&self.blocking, host, port)
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Box<dyn Listener>> {
        let socket = sockets::listen(address)?;
        socket.set_nonblocking(true)?;
        Ok(Box::new(self.reactor.watch(TcpListener::from(OwnedFd::from(socket)))?))
    }

    fn connect(&self, address: SocketAddr) -> Io<'static, Rc<dyn Stream>> {
        let reactor = self.reactor.clone();
        Box::pin(async move {
            let stream = reactor.watch(TcpStream::connect(address)?)?;
            poll_fn(|cx| stream.poll(cx, Direction::Write, connection_outcome)).await?;
            open(stream)
        })
    }

    fn adopt(&self, stream: DetachedStream) -> io::Result<Rc<dyn Stream>> {
        open(self.reactor.watch(TcpStream::from(sockets::attached(stream)))?)
    }
}

fn connection_outcome(socket: &TcpStream) -> io::Result<()> {
    match socket.peer_addr() {
        Err(error) if error.kind() == io::ErrorKind::NotConnected => {
            Err(socket.take_error()?.unwrap_or(io::ErrorKind::WouldBlock.into()))
        }
        connected => connected.map(drop),
    }
}

fn open(stream: Watched<TcpStream>) -> io::Result<Rc<dyn Stream>> {
    stream.socket.set_nodelay(true)?;
    Ok(Rc::new(stream))
}

impl Listener for Watched<TcpListener> {
    fn accept(&self) -> Io<'_, DetachedStream> {
        let accept = |socket: &TcpListener| Ok(sockets::detached(socket.accept()?.0.into()));
        Box::pin(poll_fn(move |cx| self.poll(cx, Direction::Read, accept)))
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Stream for Watched<TcpStream> {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let spare = &mut buffer.spare_capacity_mut()[..limit];
        let count = ready!(self.poll(cx, Direction::Read, |it| SockRef::from(it).recv(spare)))?;
        // SAFETY: `recv` has set that many bytes.
        unsafe { buffer.set_len(buffer.len() + count) };
        Poll::Ready(Ok(count))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.poll(cx, Direction::Write, |socket| sockets::send(socket.as_fd(), slices))
    }

    fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        sockets::set_buffer_sizes(self.socket.as_fd(), send, receive)
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.socket.peer_addr()
    }

    fn detach(&self) -> io::Result<DetachedStream> {
        self.socket.as_fd().try_clone_to_owned().map(sockets::detached)
    }
}
