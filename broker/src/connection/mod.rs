//! A client's connection: one task that reads requests and answers them in order.
//!
//! Produce may overlap Produce, so that a producer's requests in flight share a commit. Any other
//! request waits for all before it, and is answered before the next is read.

mod affinity;
mod intake;
mod link;

use std::{
    cell::Cell, future::poll_fn, io, net::SocketAddr, pin::pin, rc::Rc, sync::Arc, task::Poll,
    time::Duration,
};

use futures_lite::future::or;
use futures_util::FutureExt;
use kafka_protocol::{ResponseError, messages::ApiKey};
use ringmill_controller::metadata::quotas::Traffic;
use ringmill_core::{
    ShardId,
    runtime::{DetachedStream, Priority, Tick},
};
use ringmill_net::{FrameError, FrameReader, tls::TlsStream};

use self::link::Link;
pub use self::{affinity::Affinity, intake::RequestBudgets};
use crate::{
    api::{self, Header, RequestError},
    fetch,
    metrics::Exchange,
    node::{Slot, Visit},
    produce::{self, Setbacks},
    quotas::{self, Allowance},
    ration::Turnover,
    security::{self, Identity, Wire},
    shard::Shard,
};

const QUOTA_LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// What handlers know of a connection. It moves with it from shard to shard.
pub struct Client {
    pub listener: Arc<str>,
    pub identity: Identity,
    pub sessions: fetch::Sessions,
    /// Set once a follower has fetched through it.
    pub follower: Option<fetch::FollowerSession>,
    pub first_batches: produce::FirstBatches,
    pub affinity: Affinity,
    /// As the last request that needs it gave it: for a group, or for a quota.
    pub id: String,
    pub allowance: Allowance,
    pub producers: Turnover,
    /// Of members and transactional ids.
    pub coordinated: Turnover,
    pub peer: SocketAddr,
    _admission: (Slot, Visit, Option<Slot>),
}

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
enum Hangup {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("it has failed to log in again: {0}")]
    Login(#[from] security::Failure),
    #[error("its session has ended, and it has not logged in again")]
    Expired,
    #[error("it was idle for longer than connections.max.idle.ms")]
    Idle,
    #[error("this broker's disk has stalled")]
    Stalled,
    #[error("it is slow to send a large request, and others wait for the memory")]
    SlowRequest,
    #[error("it does not read its replies, and they hold too much memory")]
    UnreadReplies,
    #[error("a Produce with acks=0 failed with {0}, and closing is the only way to tell it")]
    SilentProduceFailed(ResponseError),
}

struct Connection {
    shard: Rc<Shard>,
    wire: Wire,
    link: Link,
    client: Client,
}

/// Starts to serve a connection that was just accepted.
pub fn open(shard: Rc<Shard>, stream: DetachedStream, listener: Arc<str>, slot: Slot) {
    let settings = &shard.node.settings;
    let opened = shard.network.adopt(stream).and_then(|stream| {
        let (send, receive) =
            (settings.socket_send_buffer_bytes, settings.socket_receive_buffer_bytes);
        stream.set_buffer_sizes(send, receive)?;
        let peer = stream.peer_address()?;
        // Loopback always copies.
        if settings.zero_copy_send
            && !peer.ip().to_canonical().is_loopback()
            && let Err(error) = stream.start_lending()
        {
            tracing::warn!("ringmill.zero.copy.send does not work for {peer}: {error}");
        }
        Ok((peer, stream))
    });
    match opened {
        Ok((peer, stream)) => {
            let most = shard.live_settings().max_connections_per_address();
            let Some(visit) = shard.node.addresses.admit(peer.ip(), most) else { return };
            let mut reader = FrameReader::new(settings.socket_request_max_bytes);
            let eagerness = shard.node.eager_connections.take(1);
            if eagerness.is_none() {
                reader.read_little_ahead();
            }
            let (sessions, follower, first_batches, affinity, id) = Default::default();
            let client = Client {
                listener,
                identity: Identity::anonymous(settings, peer.ip()),
                sessions,
                follower,
                first_batches,
                affinity,
                id,
                allowance: Allowance::default(),
                producers: Turnover::default(),
                coordinated: Turnover::default(),
                peer,
                _admission: (slot, visit, eagerness),
            };
            let wire = Wire::bare(stream, reader);
            match shard.node.security().has_gate(&client.listener) {
                true => shard.runtime.spawn(Priority::Request, admit(shard.clone(), wire, client)),
                false => Connection::spawn(shard, wire, client, Setbacks::default()),
            }
        }
        Err(error) => tracing::debug!("a new connection is gone already: {error}"),
    }
}

async fn admit(shard: Rc<Shard>, wire: Wire, client: Client) {
    let admitted =
        security::admit(&shard, &client.listener, (wire, client.peer), &|| shard.image()).await;
    if let Some((wire, identity)) = admitted {
        Connection::spawn(shard, wire, Client { identity, ..client }, Setbacks::default());
    }
}

impl Connection {
    fn spawn(shard: Rc<Shard>, wire: Wire, client: Client, setbacks: Setbacks) {
        let link = Link::new(shard.clone(), wire.stream.clone(), client.listener.clone(), setbacks);
        let connection = Connection { shard: shard.clone(), wire, link, client };
        shard.runtime.spawn(Priority::Request, connection.run());
    }

    async fn run(mut self) {
        let shard = self.shard.clone();
        let stalled = shard.turns_clients_away.until(|&it| it).map(|_| Err(Hangup::Stalled));
        let hangup = match or(stalled, self.serve()).await {
            Ok((owner, stream)) => return self.move_to(owner, stream),
            Err(hangup) => hangup,
        };
        fetch::end_follower_session(&self.shard, &mut self.client);
        if let Hangup::Stalled = hangup {
            // Now, since its appends may wait for as long as the disk does.
            drop(self.wire.stream.detach());
            return self.link.finish(false).await;
        }
        let peer = self.client.peer;
        match &hangup {
            Hangup::Frame(FrameError::Closed | FrameError::Io(_))
            | Hangup::Io(_)
            | Hangup::Idle => {
                tracing::debug!("the connection from {peer} ends: {hangup}")
            }
            _ => tracing::warn!("closing the connection from {peer}: {hangup}"),
        }
        self.link.finish(!matches!(hangup, Hangup::UnreadReplies)).await;
    }

    /// Serves requests until the connection is ready to move to another shard.
    async fn serve(&mut self) -> Result<(ShardId, DetachedStream), Hangup> {
        loop {
            if quotas::may_join_debt(&self.shard, &self.client) {
                Box::pin(self.await_first_produce_turn()).await?;
            }
            self.serve_request().await?;
            if let Some((traffic, end)) = self.client.allowance.muted.take() {
                Box::pin(self.stay_mute(traffic, end)).await?;
            }
            if let Some(owner) = self.client.affinity.better_shard(self.shard.id) {
                self.link.settle(None).await?;
                return Ok((owner, self.wire.stream.detach()?));
            }
            self.link.drive(self.shard.runtime.yield_if_needed()).await?;
            self.link.make_room().await?;
        }
    }

    async fn serve_request(&mut self) -> Result<(), Hangup> {
        let Connection { shard, wire: Wire { stream, reader, .. }, link, client } = self;
        let (frame, permit) = intake::receive(shard, &**stream, reader, link).await?;
        let frame_bytes = frame.len();
        let (header, body) = Header::read(frame, &mut client.id)?;
        let exchange =
            Exchange { key: header.key, received: link.last_active(), request_bytes: frame_bytes };
        if client.identity.mechanism.is_some() {
            if header.key == ApiKey::SaslHandshake {
                link.settle(Some(&permit)).await?;
                drop(permit);
                let (line, identity) = ((&**stream, reader), &mut client.identity);
                return Ok(Box::pin(security::log_in_again(
                    shard,
                    &client.listener,
                    line,
                    (header, body),
                    identity,
                ))
                .await?);
            }
            if client.identity.has_expired(&shard.runtime) {
                return Err(Hangup::Expired);
            }
        }
        if header.key == ApiKey::Produce {
            let request = produce::Request::read(header, body, frame_bytes)
                .map_err(|cause| header.malformed(cause))?;
            let started = pin!(produce::start(shard, client, request, permit));
            let stored = link.drive(started).await?;
            link.await_produce(exchange, stored);
            return Ok(());
        }

        link.settle(Some(&permit)).await?;
        // A parked request holds little once it is decoded, and may wait for others to be read.
        let may_park = header.may_park();
        let permit = (!may_park).then_some(permit);
        let is_wanted_now = Cell::new(false);
        let reply = {
            let mut answer = pin!(api::answer(shard, client, header, body, &is_wanted_now));
            let answered = poll_fn(|cx| {
                loop {
                    if let Poll::Ready(reply) = answer.as_mut().poll(cx) {
                        return Poll::Ready(Some(reply));
                    }
                    if may_park && reader.poll_closed(cx, &**stream, &shard.scratch).is_ready() {
                        return Poll::Ready(None);
                    }
                    // Another request waits behind this one.
                    if !may_park || reader.received_bytes() == 0 || is_wanted_now.replace(true) {
                        return Poll::Pending;
                    }
                }
            });
            link.drive(answered).await?.ok_or(FrameError::Closed)??
        };
        drop(permit);
        let is_for_follower = client.follower.is_some();
        shard.meters.note_answer(exchange, is_for_follower, reply.size(), shard.runtime.now());
        link.send(reply).await
    }

    /// A pause after each request would not hold a producer that then connects anew.
    async fn await_first_produce_turn(&mut self) -> Result<(), Hangup> {
        let Connection { shard, wire: Wire { stream, reader, .. }, link, client } = self;
        let next = link.drive(intake::peek_produce(shard, &**stream, reader)).await??;
        let Some((id, frame_bytes)) = next else { return Ok(()) };
        link.note_activity();
        client.id = id;
        let turn = quotas::prepay(shard, client, frame_bytes);
        self.stay_mute(Traffic::Produce, turn).await
    }

    /// It ends early if the quota is lifted, or the client has gone and left no request behind.
    async fn stay_mute(&mut self, traffic: Traffic, end: Tick) -> Result<(), Hangup> {
        let Connection { shard, wire: Wire { stream, reader, .. }, link, client } = self;
        while shard.runtime.now() < end && quotas::applies(shard, client, traffic) {
            let gone = poll_fn(|cx| match reader.poll_closed(cx, &**stream, &shard.scratch) {
                Poll::Ready(()) if reader.received_bytes() == 0 => Poll::Ready(()),
                _ => Poll::Pending,
            });
            let next_look = end.min(shard.runtime.now() + QUOTA_LOOK_INTERVAL);
            if link.drive(shard.runtime.until(next_look, gone)).await?.is_some() {
                return Err(FrameError::Closed.into());
            }
        }
        Ok(())
    }

    fn move_to(self, owner: ShardId, stream: DetachedStream) {
        let Connection { shard, wire: Wire { tls, reader, .. }, mut client, mut link } = self;
        let setbacks = std::mem::take(&mut link.setbacks);
        let session = tls.map(|tls| tls.take_session());
        tracing::debug!("the connection from {} moves to shard {owner}", client.peer);
        shard.tell(owner, move |shard| match shard.network.adopt(stream) {
            Ok(socket) => {
                let tls = session.map(|session| TlsStream::resume(socket.clone(), session));
                let stream = tls.clone().map_or(socket, |tls| tls);
                Connection::spawn(shard, Wire { stream, tls, reader }, client, setbacks)
            }
            Err(error) => {
                fetch::end_follower_session(&shard, &mut client);
                tracing::debug!("the connection from {} ends: {error}", client.peer)
            }
        });
    }
}
