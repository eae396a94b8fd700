//! Either end of a connection to a controller listener.

use std::{
    future::poll_fn,
    io,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use futures_lite::future::poll_once;
use ringmill_core::runtime::{Runtime, Stream};
use ringmill_net::{FrameError, FrameReader, Scratch, SendQueue, client::ConnectionError};

use crate::{
    cluster::Cluster,
    messages::{Answer, Hello, Reply, Request},
    metadata::{Endpoint, MetadataVersions},
};

/// Until the other end has shown that it is a node of Ringmill.
const MAX_HELLO_BYTES: usize = 256;
/// Enough for any first request, so that an unauthorized peer can be told why it is refused.
const MAX_UNAUTHORIZED_BYTES: usize = 64 << 10;
/// A snapshot is one frame.
const MAX_FRAME_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Opening(#[from] ConnectionError),
    #[error("its session has ended")]
    Expired,
    #[error("it does not answer")]
    TimedOut,
    #[error("another node or disk is there")]
    WrongPeer,
    #[error("it does not speak the protocol of Ringmill's controllers: {0}")]
    Malformed(String),
    #[error(
        "it supports metadata versions {}-{} and this release {}-{}; upgrade through a release between",
        .0.oldest, .0.newest, MetadataVersions::SUPPORTED.oldest, MetadataVersions::SUPPORTED.newest
    )]
    NoCommonVersion(MetadataVersions),
}

impl PeerError {
    /// Nothing listens there, so the process is gone.
    pub fn is_refused(&self) -> bool {
        matches!(self, PeerError::Opening(ConnectionError::Io(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

/// Drop it after an error, or after giving up a call. Each wait takes a `timeout`: how long it
/// goes on while no byte moves.
pub struct Connection {
    runtime: Runtime,
    stream: Rc<dyn Stream>,
    scratch: Scratch,
    reader: FrameReader,
    outgoing: SendQueue,
    /// The other end's.
    pub newest_version: u16,
}

impl Connection {
    pub async fn open(cluster: &Cluster, to: &Endpoint) -> Result<Connection, PeerError> {
        let (runtime, timeout) = (&cluster.runtime, cluster.config.timeouts.request);
        let (seam, scratch) = ((runtime, &cluster.network), cluster.scratch.clone());
        let connector = cluster.security.connector(&to.listener);
        let dialled = connector.open_stream(seam, (&to.host, to.port), scratch);
        let stream = runtime.until(runtime.now() + timeout, dialled).await;
        let mut connection = Connection::new(cluster, stream.ok_or(PeerError::TimedOut)??);
        let hello = Hello { versions: MetadataVersions::SUPPORTED, cluster_id: cluster.id() };
        match connection.call(&Request::Hello(hello), timeout).await?.reply {
            Reply::Hello(versions) => connection.agree(versions),
            _ => Err(PeerError::Malformed("it does not start with Hello".to_owned())),
        }
    }

    pub async fn accept(
        cluster: &Cluster,
        stream: Rc<dyn Stream>,
    ) -> Result<(Connection, Hello), PeerError> {
        let (mut connection, timeout) =
            (Connection::new(cluster, stream), cluster.config.timeouts.request);
        let Request::Hello(hello) = connection.next_request(timeout).await? else {
            return Err(PeerError::Malformed("it does not start with Hello".to_owned()));
        };
        connection
            .answer(Answer { index: 0, reply: Reply::Hello(MetadataVersions::SUPPORTED) }, timeout)
            .await?;
        Ok((connection.agree(hello.versions)?, hello))
    }

    pub async fn call(
        &mut self,
        request: &Request,
        timeout: Duration,
    ) -> Result<Answer, PeerError> {
        let mut frame = Vec::new();
        request.encode(&mut frame);
        self.queue(frame);
        let frame = self.wait(timeout, Connection::poll_frame).await?;
        let (index, item) = frame.split_first_chunk().unwrap_or((&[0; 8], &[]));
        Ok(Answer { index: u64::from_le_bytes(*index), reply: sole(Reply::decode_all(item))? })
    }

    pub async fn next_request(&mut self, timeout: Duration) -> Result<Request, PeerError> {
        sole(Request::decode_all(&self.wait(timeout, Connection::poll_frame).await?))
    }

    pub async fn answer(&mut self, answer: Answer, timeout: Duration) -> Result<(), PeerError> {
        let mut frame = answer.index.to_le_bytes().to_vec();
        answer.reply.encode(&mut frame);
        self.queue(frame);
        self.wait(timeout, Connection::poll_flush).await
    }

    /// Completes when the other end hangs up between calls.
    pub async fn closed(&mut self) {
        poll_fn(|cx| self.reader.poll_closed(cx, &*self.stream, &self.scratch)).await
    }

    /// Whoever may not act as a node gets to hold little memory.
    pub fn allow_large_frames(&mut self, are_allowed: bool) {
        self.reader.max_frame_bytes =
            if are_allowed { MAX_FRAME_BYTES } else { MAX_UNAUTHORIZED_BYTES };
    }

    fn new(cluster: &Cluster, stream: Rc<dyn Stream>) -> Connection {
        Connection {
            runtime: cluster.runtime.clone(),
            stream,
            scratch: cluster.scratch.clone(),
            reader: FrameReader::new(MAX_HELLO_BYTES),
            outgoing: SendQueue::default(),
            newest_version: 0,
        }
    }

    fn agree(self, versions: MetadataVersions) -> Result<Connection, PeerError> {
        match versions.overlaps(MetadataVersions::SUPPORTED) {
            true => Ok(Connection {
                reader: FrameReader::new(MAX_FRAME_BYTES),
                newest_version: versions.newest,
                ..self
            }),
            false => Err(PeerError::NoCommonVersion(versions)),
        }
    }

    fn queue(&mut self, frame: Vec<u8>) {
        self.outgoing.spliced_frame(BytesMut::new(), vec![(0, bytes::Bytes::from(frame).into())]);
    }

    async fn wait<T>(
        &mut self,
        timeout: Duration,
        poll: fn(&mut Connection, &mut Context<'_>) -> Poll<Result<T, PeerError>>,
    ) -> Result<T, PeerError> {
        let progress = |it: &Connection| (it.outgoing.queued_bytes(), it.reader.received_bytes());
        let runtime = self.runtime.clone();
        // What the socket takes at once says nothing about the other end.
        poll_once(poll_fn(|cx| self.poll_flush(cx))).await.transpose()?;
        loop {
            let before = progress(self);
            match runtime.until(runtime.now() + timeout, poll_fn(|cx| poll(self, cx))).await {
                Some(outcome) => return outcome,
                None if progress(self) == before => return Err(PeerError::TimedOut),
                None => {}
            }
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), PeerError>> {
        self.outgoing.poll_flush(cx, &*self.stream).map_err(Into::into)
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<BytesMut, PeerError>> {
        ready!(self.poll_flush(cx))?;
        self.reader.poll_frame(cx, &*self.stream, &self.scratch).map_err(Into::into)
    }
}

fn sole<T>(items: Result<Vec<T>, impl ToString>) -> Result<T, PeerError> {
    let items = items.map_err(|error| PeerError::Malformed(error.to_string()))?;
    let [item] = items.try_into().map_err(|_| PeerError::Malformed("no single item".into()))?;
    Ok(item)
}
