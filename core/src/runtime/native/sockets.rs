//! The socket calls that never wait, and so are the same on every executor.

use std::{
    ffi::c_int,
    io::{self, IoSlice},
    net::SocketAddr,
    os::fd::BorrowedFd,
};

use socket2::{Domain, SockRef, Socket, Type};

use crate::runtime::DetachedStream;

/// The kernel lowers this to `net.core.somaxconn`.
const LISTEN_BACKLOG: i32 = 4096;
/// `IOV_MAX`.
const MAX_SLICES: usize = 1024;

/// Without SO_REUSEPORT, which would let a second broker share the port.
pub fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(LISTEN_BACKLOG)?;
    Ok(socket)
}

pub fn send(socket: BorrowedFd<'_>, slices: &[IoSlice<'_>], flags: c_int) -> io::Result<usize> {
    let (socket, flags) = (SockRef::from(&socket), flags | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    match slices {
        [only] => socket.send_with_flags(only, flags),
        _ => socket.send_vectored_with_flags(&slices[..slices.len().min(MAX_SLICES)], flags),
    }
}

pub fn set_buffer_sizes(
    socket: BorrowedFd<'_>,
    send: Option<usize>,
    receive: Option<usize>,
) -> io::Result<()> {
    let socket = SockRef::from(&socket);
    send.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
    receive.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))
}

pub fn attached<T: 'static>(stream: DetachedStream) -> T {
    *stream.0.downcast().expect("it comes from the same kind of executor")
}
