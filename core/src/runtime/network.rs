//! TCP sockets.

use std::{
    any::Any,
    io::{self, IoSlice},
    net::SocketAddr,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures_lite::future::or;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};

use super::{FileRange, Io, LocalBoxFuture};

/// How long an address has to itself before the next is tried too, as in RFC 8305.
pub const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

pub trait Network {
    /// Looks a name up without blocking the shard.
    fn resolve(&self, host: &str, port: u16) -> Io<'static, Vec<SocketAddr>>;

    /// The timer between attempts to connect.
    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()>;

    /// Fails with [`io::ErrorKind::AddrInUse`] if any process listens there.
    fn listen(&self, address: SocketAddr) -> io::Result<Box<dyn Listener>>;

    fn connect(&self, address: SocketAddr) -> Io<'static, Rc<dyn Stream>>;

    /// Takes over a connection that any shard accepted or detached.
    fn adopt(&self, stream: DetachedStream) -> io::Result<Rc<dyn Stream>>;
}

pub trait Listener {
    fn accept(&self) -> Io<'_, DetachedStream>;

    fn local_address(&self) -> io::Result<SocketAddr>;
}

/// A connection with `TCP_NODELAY`, closed on drop. One task may read while another writes.
pub trait Stream {
    /// Appends up to `limit` bytes to `buffer`, which must have room for them. Zero is the end.
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>>;

    /// Sends a prefix of `slices` in one system call. No slice may be empty.
    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;

    fn can_send_files(&self) -> bool {
        false
    }

    /// Sends a prefix of `range`. It fails if the page cache has lost any of it, rather than wait for
    /// the disk and send what nobody has checked.
    fn poll_send_file(&self, _: &mut Context<'_>, _range: &FileRange) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }

    /// Lets [`Stream::zero_copy`] give something, if this kind of stream has zero-copy sends.
    fn enable_zero_copy(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn zero_copy(&self) -> Option<&dyn ZeroCopyStream> {
        None
    }

    /// Sets the kernel's buffer sizes; `None` leaves one to the kernel's own tuning.
    fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()>;

    fn peer_address(&self) -> io::Result<SocketAddr>;

    /// A handle for another shard to adopt. This one must be dropped without further use.
    fn detach(&self) -> io::Result<DetachedStream>;
}

/// Sends without the kernel's copy, which pays only for much at once and to another host.
pub trait ZeroCopyStream {
    /// Like [`Stream::poll_write`]. It keeps what it has sent for as long as the kernel reads it.
    fn poll_send(&self, cx: &mut Context<'_>, pieces: &[Bytes]) -> Poll<io::Result<usize>>;
}

impl dyn Network + '_ {
    /// Connects to the address of `host` that accepts first. It counts as refused only if no address
    /// may have a listener.
    pub async fn dial(&self, host: &str, port: u16) -> io::Result<Rc<dyn Stream>> {
        let mut untried = self.resolve(host, port).await?.into_iter();
        let (mut attempts, mut errors) = (FuturesUnordered::new(), Vec::new());
        loop {
            attempts.extend(untried.next().map(|address| self.connect(address)));
            let outcome = match untried.len() {
                0 => attempts.next().await,
                _ => or(attempts.next(), self.sleep(ATTEMPT_DELAY).map(|()| None)).await,
            };
            match outcome {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => errors.push(error),
                None if attempts.is_empty() => break,
                None => {}
            }
        }
        let weight = |error: &io::Error| match error.kind() {
            io::ErrorKind::TimedOut | io::ErrorKind::HostUnreachable => 2,
            io::ErrorKind::ConnectionRefused => 1,
            // Such as an IPv6 address on a host that has no IPv6.
            _ => 0,
        };
        let error = errors.into_iter().max_by_key(weight);
        Err(error.unwrap_or_else(|| io::Error::other("the name has no address")))
    }
}

/// A connection between shards.
pub struct DetachedStream(pub Box<dyn Any + Send>);
