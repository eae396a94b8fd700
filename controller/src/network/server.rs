//! Serves the connections of the controller listener, each in a task of its own.

use std::{convert::Infallible, future::pending, rc::Rc, time::Duration};

use futures_util::future::join_all;
use ringmill_core::{
    runtime::{DetachedStream, Listener, Priority},
    sync::Budget,
};
use ringmill_net::FrameError;

use super::{Connection, PeerError};
use crate::{
    cluster::{AuthenticatedPeer, Authorization, Caller, Cluster},
    messages::{Answer, BootstrapState, Reply, Request},
};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Frees what a host that vanished has left open.
const MAX_IDLE: Duration = Duration::from_secs(600);

pub async fn accept_all(cluster: &Rc<Cluster>, listeners: &[(&str, &dyn Listener)]) -> Infallible {
    // Each has its own share, so that a flood on one shuts no node out of another.
    let share = cluster.config.max_peer_connections.div_ceil(listeners.len().max(1));
    join_all(listeners.iter().map(|&(name, it)| accept(cluster, name.into(), it, share))).await;
    pending().await
}

async fn accept(cluster: &Rc<Cluster>, name: Rc<str>, listener: &dyn Listener, share: usize) {
    let descriptors = Budget::new(share);
    loop {
        let descriptor = descriptors.acquire(1).await;
        let Ok(stream) = listener.accept().await.inspect_err(|error| {
            tracing::warn!("cannot accept a connection on the controller listener: {error}")
        }) else {
            cluster.runtime.sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (serving, name) = (cluster.clone(), name.clone());
        cluster.runtime.spawn(Priority::Control, async move {
            let Err(error) = serve(&serving, name, stream).await;
            match error {
                PeerError::Frame(FrameError::Length { .. }) => tracing::warn!(
                    "closing a connection to the controller listener: it is for Ringmill's nodes, \
                     and Kafka's clients and tools must use a broker's"
                ),
                PeerError::Malformed(_) | PeerError::NoCommonVersion(_) => {
                    tracing::warn!("closing a connection to the controller listener: {error}")
                }
                _ => tracing::debug!("a connection to the controller listener ends: {error}"),
            }
            drop(descriptor);
        });
    }
}

async fn serve(
    cluster: &Rc<Cluster>,
    listener: Rc<str>,
    stream: DetachedStream,
) -> Result<Infallible, PeerError> {
    let socket = cluster.network.adopt(stream)?;
    // Until the log is read, the first users would seem to be the only ones there have ever been.
    while !cluster.security.initial_users.is_empty()
        && *cluster.status.bootstrap.borrow() == BootstrapState::Unknown
    {
        cluster.runtime.sleep(ACCEPT_RETRY).await;
    }
    let AuthenticatedPeer { stream, check } = match &cluster.security.authenticator {
        Some(authenticator) => authenticator
            .authenticate(listener, socket, cluster.image.get())
            .await
            .ok_or(PeerError::WrongPeer)?,
        None => AuthenticatedPeer { stream: socket, check: Box::new(|_| Authorization::Allowed) },
    };
    let (mut connection, hello) = Connection::accept(cluster, stream).await?;
    let caller = Caller::remote(cluster, hello.cluster_id);
    loop {
        connection
            .allow_large_frames(matches!(check(&cluster.image.get()), Authorization::Allowed));
        let request = connection.next_request(MAX_IDLE).await?;
        let answer = match check(&cluster.image.get()) {
            Authorization::Expired => return Err(PeerError::Expired),
            // A node asks for its own status before there is any metadata to authorize that.
            Authorization::Denied(refusal) if !matches!(request, Request::Status(())) => {
                let refusal = Answer { index: 0, reply: Reply::Refused(refusal) };
                connection.answer(refusal, cluster.config.timeouts.request).await?;
                return Err(PeerError::WrongPeer);
            }
            _ => caller.ask(request).await,
        };
        connection.answer(answer, cluster.config.timeouts.request).await?;
    }
}
