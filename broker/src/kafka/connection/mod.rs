//! A client's connection: one task that reads requests and answers them in order.
//!
//! Produce may overlap Produce, so that a producer's requests in flight share a commit. Any other
//! request waits for all before it, and is answered before the next is read.

mod authentication;
mod close_reason;
mod controller_listener;
mod receive;
mod responder;
mod sasl;

use std::{cell::Cell, future::poll_fn, pin::pin, rc::Rc, sync::Arc, task::Poll, time::Duration};

use futures_lite::future::or;
use futures_util::FutureExt;
use kafka_protocol::messages::ApiKey;
use ringmill_controller::metadata::quotas::QuotaType;
use ringmill_core::{
    ShardId,
    runtime::{DetachedStream, Priority, Tick},
};
use ringmill_net::{FrameError, FrameReader, tls::TlsStream};

pub use self::controller_listener::controller_security;
use self::{
    authentication::Transport,
    close_reason::CloseReason,
    responder::{PendingProduce, Responder},
};
use super::{
    api::{self, Api},
    apis::{
        api_versions, fetch,
        produce::{self, RetriableErrors},
        share_acknowledge, share_fetch,
    },
    client::Client,
    message::Header,
    server::Processor,
};
use crate::{
    count_limit::Reservation,
    services::{quotas, security::Security},
    shard::{PendingRequest, Shard},
};

const QUOTA_LOOK_INTERVAL: Duration = Duration::from_secs(1);

struct Connection {
    shard: Rc<Shard>,
    processor: Rc<Processor>,
    transport: Transport,
    responder: Responder,
    client: Client,
    fetches: fetch::State,
}

/// Starts to serve a connection that was just accepted.
pub fn open(
    shard: Rc<Shard>,
    stream: DetachedStream,
    listener: Arc<str>,
    reservation: Reservation,
) {
    let (settings, server) = (&shard.node.settings, &Processor::of(&shard).server);
    let opened = shard.network.adopt(stream).and_then(|stream| {
        let (send, receive) = (
            settings.network.socket_send_buffer_bytes,
            settings.network.socket_receive_buffer_bytes,
        );
        stream.set_buffer_sizes(send, receive)?;
        let peer = stream.peer_address()?;
        // Loopback always copies.
        if settings.network.zero_copy_send
            && !peer.ip().to_canonical().is_loopback()
            && let Err(error) = stream.enable_zero_copy()
        {
            tracing::debug!("ringmill.zero.copy.send does not work for {peer}: {error}");
        }
        Ok((peer, stream))
    });
    match opened {
        Ok((peer, stream)) => {
            let most = shard.live_settings().max_connections_per_address();
            let Some(address_permit) = server.addresses.admit(peer.ip(), most) else { return };
            if let Err(pause) = quotas::admit_connection(&shard, peer.ip()) {
                tracing::debug!("closing the connection from {peer}, which is over its quota");
                let held = shard
                    .runtime
                    .sleep(pause)
                    .map(move |()| drop((stream, reservation, address_permit)));
                return shard.runtime.spawn(Priority::Request, held);
            }

            let mut reader = FrameReader::new(settings.network.socket_request_max_bytes);
            let read_ahead = server.read_ahead_connections.take(1);
            if read_ahead.is_none() {
                reader.read_little_ahead();
            }
            let client =
                Client::new(settings, listener, peer, (reservation, address_permit, read_ahead));
            let transport = Transport::bare(stream, reader);
            match Security::of(&shard).listener(&client.listener).is_some() {
                true => {
                    shard.runtime.spawn(Priority::Request, admit(shard.clone(), transport, client))
                }
                false => Connection::spawn(shard, transport, client, Default::default()),
            }
        }
        Err(error) => tracing::debug!("a new connection is gone already: {error}"),
    }
}

async fn admit(shard: Rc<Shard>, transport: Transport, mut client: Client) {
    let admitted =
        authentication::authenticate(&shard, &client.listener, (transport, client.peer), &|| {
            shard.image()
        })
        .await;
    if let Some((transport, identity)) = admitted {
        client.identity = identity;
        Connection::spawn(shard, transport, client, Default::default());
    }
}

impl Connection {
    fn spawn(
        shard: Rc<Shard>,
        transport: Transport,
        client: Client,
        (retriable_errors, fetches): (RetriableErrors, fetch::State),
    ) {
        let responder = Responder::new(
            shard.clone(),
            transport.stream.clone(),
            client.listener.clone(),
            retriable_errors,
        );
        let connection = Connection {
            shard: shard.clone(),
            processor: Processor::of(&shard).clone(),
            transport,
            responder,
            client,
            fetches,
        };
        shard.runtime.spawn(Priority::Request, connection.run());
    }

    async fn run(mut self) {
        let shard = self.shard.clone();
        let stalled = shard.rejects_clients.until(|&it| it).map(|_| Err(CloseReason::Stalled));
        let reason = match or(stalled, self.serve()).await {
            Ok((owner, stream)) => return self.move_to(owner, stream),
            Err(reason) => reason,
        };
        self.fetches.end_follower_session(&self.shard);
        self.client.share_sessions.close_all(&self.shard);
        if let CloseReason::Stalled = reason {
            // Now, since its appends may wait for as long as the disk does.
            drop(self.transport.stream.detach());
            return self.responder.finish(false).await;
        }
        let peer = self.client.peer;
        match &reason {
            CloseReason::Frame(FrameError::Closed | FrameError::Io(_))
            | CloseReason::Io(_)
            | CloseReason::Idle => {
                tracing::debug!("the connection from {peer} ends: {reason}")
            }
            _ => tracing::warn!("closing the connection from {peer}: {reason}"),
        }
        self.responder.finish(!matches!(reason, CloseReason::UnreadReplies)).await;
    }

    /// Serves requests until the connection is ready to move to another shard.
    async fn serve(&mut self) -> Result<(ShardId, DetachedStream), CloseReason> {
        loop {
            if self.client.quota(&self.shard).may_join_debt() {
                Box::pin(self.await_first_produce_turn()).await?;
            }
            let is_timed = self.shard.image_ref().quotas().has(QuotaType::Request);
            match is_timed && !self.fetches.is_follower() {
                true => Box::pin(self.serve_timed_request()).await?,
                false => self.serve_request().await?,
            }
            if let Some((kind, end)) = self.client.quota_state.muted.take()
                && !self.fetches.is_follower()
            {
                Box::pin(self.stay_mute(kind, end)).await?;
            }
            if let Some(owner) = self.client.affinity.better_shard(self.shard.id) {
                self.responder.drain(None).await?;
                return Ok((owner, self.transport.stream.detach()?));
            }
            if self.shard.runtime.should_yield() {
                self.responder.drive(self.shard.runtime.yield_now()).await?;
            }
            if !self.responder.has_room() {
                self.responder.make_room().await?;
            }
        }
    }

    /// Counts the time in which this task works on the request, and none that it waits.
    async fn serve_timed_request(&mut self) -> Result<(), CloseReason> {
        let (shard, mut busy) = (self.shard.clone(), Duration::ZERO);
        let outcome = {
            let mut serving = pin!(self.serve_request());
            poll_fn(|cx| {
                let (start, polled) = (shard.runtime.now(), serving.as_mut().poll(cx));
                busy += shard.runtime.now() - start;
                polled
            })
            .await
        };
        self.client.quota(&shard).charge_time(busy);
        outcome
    }

    async fn serve_request(&mut self) -> Result<(), CloseReason> {
        let Connection {
            shard,
            transport: Transport { stream, reader, .. },
            responder,
            client,
            processor,
            fetches,
        } = self;
        let (frame, permit) =
            receive::receive(shard, processor, &**stream, reader, responder).await?;
        let frame_bytes = frame.len();
        let (header, body) = Header::read(frame, &mut client.id)?;
        let pending = PendingRequest {
            key: header.key,
            received: responder.last_active(),
            request_bytes: frame_bytes,
        };
        if client.identity.mechanism.is_some() {
            if header.key == ApiKey::SaslHandshake {
                responder.drain(Some(&permit)).await?;
                drop(permit);
                let (stream_and_reader, identity) = ((&**stream, reader), &mut client.identity);
                return Ok(Box::pin(authentication::reauthenticate(
                    shard,
                    &client.listener,
                    stream_and_reader,
                    (header, body),
                    identity,
                ))
                .await?);
            }
            if client.identity.has_expired(&shard.runtime) {
                return Err(CloseReason::Expired);
            }
        }
        if header.key == ApiKey::Produce {
            let request = produce::Request::read(header, body, frame_bytes)
                .map_err(|cause| header.malformed(cause))?;
            let started = pin!(produce::start(shard, processor, client, request, permit));
            let response = responder.drive(started).await?;
            let is_followed = FrameReader::is_shared(frame_bytes) && reader.received_bytes() > 0;
            responder.await_produce(PendingProduce { request: pending, response, is_followed });
            return Ok(());
        }

        responder.drain(Some(&permit)).await?;
        // A long poll holds little once it is decoded, and may wait for others to be read.
        let is_long_poll = Api::of(header).is_long_poll;
        let permit = (!is_long_poll).then_some(permit);
        let connection = fetch::ConnectionState {
            has_next_request: Cell::new(false),
            can_send_files: stream.can_send_files(),
        };
        let reply = {
            let mut answer = pin!(async {
                match header.key {
                    ApiKey::Fetch => {
                        fetches.serve((shard, processor), client, (header, body), &connection).await
                    }
                    ApiKey::ShareFetch => {
                        Box::pin(share_fetch::serve(shard, processor, client, header, body)).await
                    }
                    ApiKey::ShareAcknowledge => {
                        Box::pin(share_acknowledge::serve(shard, client, header, body)).await
                    }
                    ApiKey::ApiVersions => api_versions::answer(shard, header, body),
                    _ => api::dispatch(shard, client, header, body).await,
                }
            });
            let answered = poll_fn(|cx| {
                loop {
                    if let Poll::Ready(reply) = answer.as_mut().poll(cx) {
                        return Poll::Ready(Some(reply));
                    }
                    if is_long_poll
                        && reader.poll_closed(cx, &**stream, &processor.scratch).is_ready()
                    {
                        return Poll::Ready(None);
                    }
                    // Another request waits behind this one.
                    if !is_long_poll
                        || reader.received_bytes() == 0
                        || connection.has_next_request.replace(true)
                    {
                        return Poll::Pending;
                    }
                }
            });
            responder.drive(answered).await?.ok_or(FrameError::Closed)??
        };
        drop(permit);
        let is_for_follower = fetches.is_follower();
        shard.counters.note_answer(pending, is_for_follower, reply.size(), shard.runtime.now());
        responder.send(reply).await
    }

    /// A pause after each request would not hold a producer that then reconnects.
    async fn await_first_produce_turn(&mut self) -> Result<(), CloseReason> {
        let Connection {
            shard,
            transport: Transport { stream, reader, .. },
            responder,
            client,
            processor,
            ..
        } = self;
        let next = responder.drive(receive::peek_produce(processor, &**stream, reader)).await??;
        let Some((id, frame_bytes)) = next else { return Ok(()) };
        responder.note_activity();
        client.id = id;
        let turn = client.quota(shard).prepay(frame_bytes);
        self.stay_mute(QuotaType::Produce, turn).await
    }

    /// It ends early if the quota is lifted, or the client has gone and left no request behind.
    async fn stay_mute(&mut self, kind: QuotaType, end: Tick) -> Result<(), CloseReason> {
        let Connection {
            shard,
            transport: Transport { stream, reader, .. },
            responder,
            client,
            processor,
            ..
        } = self;
        while shard.runtime.now() < end && client.quota(shard).account(kind).is_some() {
            let gone = poll_fn(|cx| match reader.poll_closed(cx, &**stream, &processor.scratch) {
                Poll::Ready(()) if reader.received_bytes() == 0 => Poll::Ready(()),
                _ => Poll::Pending,
            });
            let next_look = end.min(shard.runtime.now() + QUOTA_LOOK_INTERVAL);
            if responder.drive(shard.runtime.until(next_look, gone)).await?.is_some() {
                return Err(FrameError::Closed.into());
            }
        }
        Ok(())
    }

    fn move_to(self, owner: ShardId, stream: DetachedStream) {
        let Connection {
            shard,
            transport: Transport { tls, reader, .. },
            mut client,
            mut responder,
            mut fetches,
            ..
        } = self;
        let retriable_errors = std::mem::take(&mut responder.retriable_errors);
        let session = tls.map(|tls| tls.take_session());
        tracing::debug!("the connection from {} moves to shard {owner}", client.peer);
        shard.tell(owner, move |shard| match shard.network.adopt(stream) {
            Ok(socket) => {
                let tls = session.map(|session| TlsStream::resume(socket.clone(), session));
                let stream = tls.clone().map_or(socket, |tls| tls);
                Connection::spawn(
                    shard,
                    Transport { stream, tls, reader },
                    client,
                    (retriable_errors, fetches),
                )
            }
            Err(error) => {
                fetches.end_follower_session(&shard);
                client.share_sessions.close_all(&shard);
                tracing::debug!("the connection from {} ends: {error}", client.peer)
            }
        });
    }
}
