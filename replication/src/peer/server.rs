//! Serves the connections of the controller listener, each in a task of its own.

use std::{convert::Infallible, rc::Rc, time::Duration};

use ringmill_core::{
    runtime::{DetachedStream, Listener, Priority},
    sync::Budget,
};
use ringmill_net::FrameError;

use super::{Connection, PeerError};
use crate::{cluster::Cluster, controller::Caller};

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
    let (mut connection, hello) =
        Connection::accept(cluster, cluster.network.adopt(stream)?).await?;
    let caller = Caller::remote(cluster, hello.cluster_id);
    loop {
        let answer = caller.ask(connection.next_request(MAX_IDLE).await?).await;
        connection.answer(answer, cluster.config.request_timeout).await?;
    }
}
