//! Serves the connections of the controller listener, each in a task of its own.

use std::{convert::Infallible, rc::Rc, time::Duration};

use ringmill_core::{
    runtime::{DetachedStream, Listener, Priority},
    sync::Budget,
};
use ringmill_net::FrameError;

use super::{
    Connection, PeerError,
    messages::{Answer, Formation, Reply, Request},
};
use crate::{
    cluster::{Cluster, Standing, Visitor},
    controller::Caller,
};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Frees what a host that vanished has left open.
const MAX_IDLE: Duration = Duration::from_secs(600);

pub async fn accept_all(cluster: &Rc<Cluster>, listener: &dyn Listener) -> Infallible {
    let descriptors = Budget::new(cluster.config.max_peer_connections);
    loop {
        let descriptor = descriptors.acquire(1).await;
        let Ok(stream) = listener.accept().await.inspect_err(|error| {
            tracing::warn!("cannot accept a connection on the controller listener: {error}")
        }) else {
            cluster.runtime.sleep(ACCEPT_RETRY).await;
            continue;
        };
        let serving = cluster.clone();
        cluster.runtime.spawn(Priority::Control, async move {
            let Err(error) = serve(&serving, stream).await;
            match error {
                PeerError::Frame(FrameError::Length { .. }) => tracing::warn!(
                    "closing a connection to the controller listener: it is for Ringmill's nodes, \
                     and Kafka's clients and tools must use a broker's"
                ),
                PeerError::Malformed(_) | PeerError::NoCommonLevel(_) => {
                    tracing::warn!("closing a connection to the controller listener: {error}")
                }
                _ => tracing::debug!("a connection to the controller listener ends: {error}"),
            }
            drop(descriptor);
        });
    }
}

async fn serve(cluster: &Rc<Cluster>, stream: DetachedStream) -> Result<Infallible, PeerError> {
    let socket = cluster.network.adopt(stream)?;
    // Until the log is read, the first users would seem to be the only ones there have ever been.
    while !cluster.safeguards.first_users.is_empty()
        && *cluster.desk.formation.borrow() == Formation::Unknown
    {
        cluster.runtime.sleep(ACCEPT_RETRY).await;
    }
    let Visitor { stream, check } = match &cluster.safeguards.doorkeeper {
        Some(keeper) => {
            keeper.admit(socket, cluster.image.get()).await.ok_or(PeerError::Stranger)?
        }
        None => Visitor { stream: socket, check: Box::new(|_| Standing::Node) },
    };
    let (mut connection, hello) = Connection::accept(cluster, stream).await?;
    let caller = Caller::remote(cluster, hello.cluster_id);
    loop {
        connection.allow_large_frames(matches!(check(&cluster.image.get()), Standing::Node));
        let request = connection.next_request(MAX_IDLE).await?;
        let answer = match check(&cluster.image.get()) {
            Standing::Expired => return Err(PeerError::Expired),
            // A node asks for its own status before there is any metadata to authorize that.
            Standing::Stranger(refusal) if !matches!(request, Request::Status(())) => {
                let refusal = Answer { index: 0, reply: Reply::Refused(refusal) };
                connection.answer(refusal, cluster.config.request_timeout).await?;
                return Err(PeerError::Stranger);
            }
            _ => caller.ask(request).await,
        };
        connection.answer(answer, cluster.config.request_timeout).await?;
    }
}
