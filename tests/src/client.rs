//! A blocking connection that never retries, and checks the framing of every reply.

use std::{
    io::{ErrorKind, Read, Write},
    marker::PhantomData,
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{RequestHeader, ResponseHeader},
    protocol::{Decodable, Encodable, HeaderVersion, Request},
};

use super::WAIT_TIMEOUT;

/// Long enough for a reply that should not come to show itself, as a rule.
const SILENCE: Duration = Duration::from_millis(150);

pub struct Client {
    pub stream: TcpStream,
    last_correlation_id: i32,
}

/// A request that was sent, and whose reply has not been read.
pub struct Pending<R> {
    version: i16,
    correlation_id: i32,
    request: PhantomData<R>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Client {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Client { stream, last_correlation_id: 0 }
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send(version, request);
        self.receive(pending)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        self.last_correlation_id += 1;
        self.write(&frame(version, self.last_correlation_id, request));
        Pending { version, correlation_id: self.last_correlation_id, request: PhantomData }
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        let reply = self.read_frame().expect("the broker closed the connection");
        decode_response::<R>(reply, pending.version, pending.correlation_id)
    }

    /// A broker may hang up before it has read everything. The next read shows that.
    pub fn write(&mut self, bytes: &[u8]) {
        if let Err(error) = self.stream.write_all(bytes) {
            assert!(is_hang_up(error.kind()), "cannot send: {error}");
        }
    }

    /// The next reply without its length, or `None` if the broker has hung up.
    #[track_caller]
    pub fn read_frame(&mut self) -> Option<Bytes> {
        let mut length = [0; 4];
        if let Err(error) = self.stream.read_exact(&mut length) {
            assert!(is_hang_up(error.kind()), "no reply: {error}");
            return None;
        }
        let mut reply = vec![0; i32::from_be_bytes(length).try_into().unwrap()];
        self.stream.read_exact(&mut reply).expect("the reply is cut short");
        Some(reply.into())
    }

    /// Whether the connection stays open for a moment, with nothing to read.
    pub fn is_silent(&mut self) -> bool {
        self.stream.set_read_timeout(Some(SILENCE)).unwrap();
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Waits for the broker to hang up or to reply, and tells which it did.
    #[track_caller]
    pub fn is_closed_unanswered(&mut self) -> bool {
        self.read_frame().is_none()
    }
}

fn is_hang_up(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

pub fn frame<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let mut body = Vec::new();
    request.encode(&mut body, version).unwrap();
    raw_frame::<R>(version, correlation_id, &body)
}

/// A length and a proper header, followed by any bytes.
pub fn raw_frame<R: Request>(version: i16, correlation_id: i32, body: &[u8]) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some("test".into()));
    let mut bytes = vec![0; 4];
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    bytes.extend_from_slice(body);
    let length = bytes.len() as i32 - 4;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}

#[track_caller]
pub fn decode_response<R: Request>(
    mut reply: Bytes,
    version: i16,
    correlation_id: i32,
) -> R::Response {
    let header = ResponseHeader::decode(&mut reply, R::Response::header_version(version)).unwrap();
    assert_eq!(header.correlation_id, correlation_id, "a reply is out of order");
    let response = R::Response::decode(&mut reply, version).unwrap();
    assert!(reply.is_empty(), "{} bytes follow the reply", reply.len());
    response
}

/// `value`, unless `error_code` names an error.
pub fn outcome<T>(error_code: i16, value: T) -> Result<T, ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(value), Err)
}
