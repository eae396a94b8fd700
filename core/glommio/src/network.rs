//! TCP through glommio's sockets.
#![allow(unsafe_code)]

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    net::SocketAddr,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::{TcpListener, TcpStream};
use ringmill_core::runtime::{
    DetachedStream, Io, Listener, LocalBoxFuture, Network, Stream,
    native::{self, sockets},
};

use super::os_error;

pub struct GuestNetwork;

impl Network for GuestNetwork {
    fn resolve(&self, host: &str, port: u16) -> Io<'static, Vec<SocketAddr>> {
        native::resolve(host, port)
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(glommio::timer::sleep(duration))
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Box<dyn Listener>> {
        let socket = sockets::listen(address)?;
        // SAFETY: the descriptor is a listening socket, and its ownership moves.
        Ok(Box::new(GuestListener(unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) })))
    }

    fn connect(&self, address: SocketAddr) -> Io<'static, Rc<dyn Stream>> {
        Box::pin(async move { open(TcpStream::connect(address).await.map_err(os_error)?) })
    }

    fn adopt(&self, stream: DetachedStream) -> io::Result<Rc<dyn Stream>> {
        let socket: OwnedFd = sockets::attached(stream);
        // SAFETY: the descriptor is a connected socket, and its ownership moves.
        open(unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) })
    }
}

fn open(stream: TcpStream) -> io::Result<Rc<dyn Stream>> {
    stream.set_nodelay(true).map_err(os_error)?;
    Ok(Rc::new(GuestStream(RefCell::new(stream))))
}

fn descriptor(stream: &TcpStream) -> BorrowedFd<'_> {
    // SAFETY: the descriptor stays open for as long as `stream` is borrowed.
    unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }
}

fn detach(stream: &TcpStream) -> io::Result<DetachedStream> {
    descriptor(stream).try_clone_to_owned().map(|socket| DetachedStream(Box::new(socket)))
}

struct GuestListener(TcpListener);

impl Listener for GuestListener {
    fn accept(&self) -> Io<'_, DetachedStream> {
        Box::pin(async { detach(&self.0.accept().await.map_err(os_error)?) })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr().map_err(os_error)
    }
}

struct GuestStream(RefCell<TcpStream>);

impl Stream for GuestStream {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let spare = &mut buffer.spare_capacity_mut()[..limit];
        // SAFETY: glommio's unbuffered stream hands the slice to `recv` and never reads from it.
        let spare = unsafe { spare.assume_init_mut() };
        let count = ready!(Pin::new(&mut *self.0.borrow_mut()).poll_read(cx, spare))?;
        // SAFETY: `recv` has set that many bytes.
        unsafe { buffer.set_len(buffer.len() + count) };
        Poll::Ready(Ok(count))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let mut stream = self.0.borrow_mut();
        if slices.len() > 1 {
            match sockets::send(descriptor(&stream), slices, 0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
        // glommio has no vectored write, but its plain one waits for room in the socket.
        Pin::new(&mut *stream).poll_write(cx, &slices[0])
    }

    fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        sockets::set_buffer_sizes(descriptor(&self.0.borrow()), send, receive)
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.0.borrow().peer_addr().map_err(os_error)
    }

    fn detach(&self) -> io::Result<DetachedStream> {
        detach(&self.0.borrow())
    }
}
