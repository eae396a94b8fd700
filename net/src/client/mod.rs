//! The client's end of a connection. Requests are pipelined, and answered in order.

mod session;

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use kafka_protocol::{
    messages::{
        ApiVersionsRequest, RequestHeader, ResponseHeader, api_versions_response::ApiVersion,
    },
    protocol::{Encodable, HeaderVersion, Request, StrBytes},
};
use ringmill_core::runtime::{Network, Stream};

pub(crate) use self::session::Session;
pub use crate::error::ConnectionError;
use crate::{FrameReader, Scratch, SendQueue, decode};

/// Above any fetch response, and below what the first bytes of TLS or HTTP would declare.
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// It has no task of its own: its owner queues requests, flushes them together, and polls.
/// After any error it must be dropped.
pub struct ClientConnection {
    stream: Rc<dyn Stream>,
    reader: FrameReader,
    scratch: Scratch,
    outgoing: SendQueue,
    /// Holds the client id and the last correlation id.
    header: RequestHeader,
    api_versions: Vec<ApiVersion>,
    /// The correlation id and version of each unanswered request.
    in_flight: VecDeque<(i32, i16)>,
    /// Set if its login has to be renewed.
    pub(crate) session: Option<Box<Session>>,
}

impl ClientConnection {
    /// Connects in plaintext to the first address of `host` that accepts, and learns the peer's versions.
    pub async fn open(
        network: &dyn Network,
        host: &str,
        port: u16,
        client_id: &str,
        scratch: Scratch,
    ) -> Result<ClientConnection, ConnectionError> {
        ClientConnection::over(network.dial(host, port).await?, client_id, scratch).await
    }

    pub(crate) async fn over(
        stream: Rc<dyn Stream>,
        client_id: &str,
        scratch: Scratch,
    ) -> Result<ClientConnection, ConnectionError> {
        let client_id = StrBytes::from_string(client_id.to_owned());
        let mut connection = ClientConnection {
            stream,
            reader: FrameReader::new(MAX_RESPONSE_BYTES),
            scratch,
            outgoing: SendQueue::default(),
            header: RequestHeader::default().with_client_id(Some(client_id)),
            api_versions: Vec::new(),
            in_flight: VecDeque::new(),
            session: None,
        };
        // Every broker knows version 0, and the later ones add nothing that is used here.
        connection.api_versions =
            connection.call_without_login(&ApiVersionsRequest::default(), 0).await?.api_keys;
        Ok(connection)
    }

    pub(crate) fn into_stream(self) -> Rc<dyn Stream> {
        self.stream
    }

    /// While it is, an owner that queues requests itself must hold them back, take the responses
    /// that are left, and call [`Self::renew_login`].
    pub fn is_login_due(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.is_due())
    }

    /// Does nothing unless that is due, and all responses have been taken.
    pub async fn renew_login(&mut self) -> Result<(), ConnectionError> {
        if let Some(session) = self.session.take_if(|it| self.in_flight.is_empty() && it.is_due()) {
            self.session = Box::pin(session.log_in(self)).await?;
        }
        Ok(())
    }

    /// `None` leaves a buffer to the kernel's own tuning.
    pub fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        self.stream.set_buffer_sizes(send, receive)
    }

    /// The highest version of `R`, up to `newest`, that both ends know.
    pub fn version<R: Request>(&self, newest: i16) -> Result<i16, ConnectionError> {
        let offer = self.api_versions.iter().find(|offer| offer.api_key == R::KEY);
        let shared = offer.and_then(|offer| {
            let version = offer.max_version.min(newest);
            (version >= offer.min_version.max(R::VERSIONS.min)).then_some(version)
        });
        shared.ok_or_else(|| unsupported::<R>("the broker shares no version of it"))
    }

    /// One request and its response, with nothing else in flight.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ConnectionError> {
        self.renew_login().await?;
        self.call_without_login(request, version).await
    }

    pub(crate) async fn call_without_login<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ConnectionError> {
        self.send(request, version).await?;
        poll_fn(|cx| self.poll_response::<R>(cx)).await
    }

    /// Sends a request. [`Self::poll_response`] gives its response in turn.
    pub async fn send<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<(), ConnectionError> {
        let mut frame = self.start_request::<R>(version, 0)?;
        request.encode(&mut frame, version).map_err(unsupported::<R>)?;
        self.queue(frame, Vec::new(), true);
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// The header of the next request. The caller adds the body and passes it to [`Self::queue`].
    pub fn start_request<R: Request>(
        &mut self,
        version: i16,
        body_bytes: usize,
    ) -> Result<BytesMut, ConnectionError> {
        self.header.request_api_key = R::KEY;
        self.header.request_api_version = version;
        self.header.correlation_id = self.header.correlation_id.wrapping_add(1);
        let mut frame = BytesMut::with_capacity(64 + body_bytes);
        self.header.encode(&mut frame, R::header_version(version)).map_err(unsupported::<R>)?;
        Ok(frame)
    }

    /// Queues the request last started, with `inserts` by reference at their positions in `frame`.
    pub fn queue(&mut self, frame: BytesMut, inserts: Vec<(usize, Bytes)>, is_answered: bool) {
        let inserts = inserts.into_iter().map(|(position, bytes)| (position, bytes.into()));
        self.outgoing.spliced_frame(frame, inserts.collect());
        if is_answered {
            self.in_flight.push_back((self.header.correlation_id, self.header.request_api_version));
        }
    }

    /// Sends all that is queued, in one system call if the socket has room.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        self.outgoing.poll_flush(cx, &*self.stream).map_err(Into::into)
    }

    /// The response to the oldest request, which must be an `R`. With none, it waits for a close.
    pub fn poll_response<R: Request>(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<R::Response, ConnectionError>> {
        let mut frame = ready!(self.reader.poll_frame(cx, &*self.stream, &self.scratch))?.freeze();
        let (correlation_id, version) =
            self.in_flight.pop_front().ok_or(ConnectionError::Unexpected)?;
        let header: ResponseHeader =
            decode::response(&mut frame, R::Response::header_version(version))?;
        if header.correlation_id != correlation_id {
            return Poll::Ready(Err(ConnectionError::Unexpected));
        }
        Poll::Ready(Ok(decode::response(&mut frame, version)?))
    }
}

fn unsupported<R: Request>(reason: impl ToString) -> ConnectionError {
    ConnectionError::Unsupported { key: R::KEY, reason: reason.to_string() }
}
