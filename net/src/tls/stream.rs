//! A [`Stream`] that encrypts. An idle one holds no buffer of its own.

use std::{
    cell::{RefCell, RefMut},
    future::poll_fn,
    io::{self, BufRead, IoSlice, Write},
    net::SocketAddr,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BytesMut};
use ringmill_core::runtime::{DetachedStream, Stream};
use rustls::Connection;

/// One system call moves up to this much, which stays in the CPU's cache between its copies.
const BURST_BYTES: usize = 128 << 10;
/// The largest record, with its framing.
const RECORD_BYTES: usize = 17 << 10;

pub struct TlsStream {
    socket: Rc<dyn Stream>,
    /// `None` once it has left for another shard.
    session: RefCell<Option<TlsSession>>,
}

/// All of a connection's state but its socket.
pub struct TlsSession {
    connection: Box<Connection>,
    /// Read from the socket, and not given to rustls yet.
    ciphertext: BytesMut,
    /// Bytes of the caller's that are encrypted. A stream has no flush, so they count as written
    /// only once the socket has all of their records. Until then the caller offers them again.
    unreported_bytes: usize,
    /// Its close_notify has come. It may keep the socket open until it has ours.
    peer_has_closed: bool,
}

impl TlsStream {
    pub fn resume(socket: Rc<dyn Stream>, session: TlsSession) -> Rc<TlsStream> {
        Rc::new(TlsStream { socket, session: RefCell::new(Some(session)) })
    }

    /// Goes with [`Stream::detach`], which gives the socket.
    pub fn take_session(&self) -> TlsSession {
        self.session.take().expect("a stream leaves once")
    }

    pub async fn handshake(&self) -> io::Result<()> {
        poll_fn(|cx| {
            let (session, socket) = (&mut *self.session(), &*self.socket);
            loop {
                ready!(session.poll_send(cx, socket))?;
                if !session.connection.is_handshaking() {
                    return Poll::Ready(Ok(()));
                }
                if !ready!(session.poll_decrypt(cx, socket, 0))? {
                    return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
                }
            }
        })
        .await
    }

    /// The subject of the peer's certificate, if it has shown one, as Java spells it.
    pub fn peer_subject(&self) -> Option<io::Result<String>> {
        let session = self.session();
        let subject = super::subject::of(session.connection.peer_certificates()?.first()?);
        Some(subject.ok_or_else(|| io::Error::other("its certificate's subject is malformed")))
    }

    fn session(&self) -> RefMut<'_, TlsSession> {
        RefMut::map(self.session.borrow_mut(), |it| {
            it.as_mut().expect("it is not used after it left")
        })
    }
}

impl TlsSession {
    pub(super) fn new(mut connection: Connection) -> TlsSession {
        connection.set_buffer_limit(Some(BURST_BYTES));
        TlsSession {
            connection: connection.into(),
            ciphertext: BytesMut::new(),
            unreported_bytes: 0,
            peer_has_closed: false,
        }
    }

    /// Gives rustls some more bytes, or says that the peer has sent its last.
    fn poll_decrypt(
        &mut self,
        cx: &mut Context<'_>,
        socket: &dyn Stream,
        wanted_bytes: usize,
    ) -> Poll<io::Result<bool>> {
        if self.peer_has_closed {
            return Poll::Ready(Ok(false));
        }
        if self.ciphertext.is_empty() {
            let limit = (wanted_bytes + RECORD_BYTES).min(BURST_BYTES);
            let mut received = BytesMut::with_capacity(limit);
            if ready!(socket.poll_read(cx, &mut received, limit))? == 0 {
                return Poll::Ready(Ok(false));
            }
            self.ciphertext = received;
        }
        let taken = self.connection.read_tls(&mut &self.ciphertext[..])?;
        match taken < self.ciphertext.len() {
            true => self.ciphertext.advance(taken),
            false => self.ciphertext = BytesMut::new(),
        }
        match self.connection.process_new_packets() {
            Ok(state) => self.peer_has_closed = state.peer_has_closed(),
            Err(error) => {
                // The alert that tells the peer why.
                _ = self.poll_send(cx, socket);
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, error)));
            }
        }
        Poll::Ready(Ok(taken > 0))
    }

    /// Moves what has been decrypted, up to `limit` bytes.
    fn take_plaintext(&mut self, buffer: &mut BytesMut, limit: usize) -> usize {
        let (mut reader, mut moved) = (self.connection.reader(), 0);
        while moved < limit
            && let Ok(chunk @ [_, ..]) = reader.fill_buf()
        {
            let count = chunk.len().min(limit - moved);
            buffer.extend_from_slice(&chunk[..count]);
            reader.consume(count);
            moved += count;
        }
        moved
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, socket: &dyn Stream) -> Poll<io::Result<()>> {
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut Polled { cx, socket }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
                sent => _ = sent?,
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Stream for TlsStream {
    /// An end without close_notify is an end too. Frames have lengths, so a cut one shows.
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let session = &mut *self.session();
        let mut count = session.take_plaintext(buffer, limit);
        while count == 0 || count < limit && !session.ciphertext.is_empty() {
            if !ready!(session.poll_decrypt(cx, &*self.socket, limit))? {
                break;
            }
            count += session.take_plaintext(buffer, limit - count);
        }
        Poll::Ready(Ok(count))
    }

    /// After `Pending`, the next call must start with the same bytes.
    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let session = &mut *self.session();
        if session.unreported_bytes == 0 {
            ready!(session.poll_send(cx, &*self.socket))?;
            session.unreported_bytes = session.connection.writer().write_vectored(slices)?;
        }
        ready!(session.poll_send(cx, &*self.socket))?;
        Poll::Ready(match std::mem::take(&mut session.unreported_bytes) {
            0 => Err(io::ErrorKind::WriteZero.into()),
            count => Ok(count),
        })
    }

    fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        self.socket.set_buffer_sizes(send, receive)
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.socket.peer_address()
    }

    fn detach(&self) -> io::Result<DetachedStream> {
        self.socket.detach()
    }
}

impl Drop for TlsStream {
    /// Without a close_notify, OpenSSL reports an error. It is not worth waiting for.
    fn drop(&mut self) {
        if let Some(session) = self.session.get_mut() {
            session.connection.send_close_notify();
            _ = session.poll_send(&mut Context::from_waker(Waker::noop()), &*self.socket);
        }
    }
}

/// A socket as rustls wants it.
struct Polled<'a, 'b> {
    cx: &'a mut Context<'b>,
    socket: &'a dyn Stream,
}

impl Write for Polled<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.socket.poll_write(self.cx, slices) {
            Poll::Ready(written) => written,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
