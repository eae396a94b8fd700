//! Opens the listening sockets, and deals new connections out to the shards.

use std::{
    convert::Infallible, future::pending, net::SocketAddr, rc::Rc, sync::Arc, time::Duration,
};

use futures_util::future::join_all;
use ringmill_controller::metadata::Endpoint;
use ringmill_core::{ShardId, runtime, sync::Latest};

use super::error::NodeError;
use crate::{
    kafka::{connection, server::Processor},
    services::quotas,
    shard::Shard,
};

const START_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Listener {
    pub socket: Box<dyn runtime::Listener>,
    pub bound: SocketAddr,
    pub advertised: Endpoint,
}

/// The listeners for clients. They are bound from the start, and serve only while they are open.
pub struct ClientListeners {
    pub listeners: Vec<Listener>,
    is_open: Latest<bool>,
}

impl ClientListeners {
    pub fn new(listeners: Vec<Listener>) -> ClientListeners {
        ClientListeners { listeners, is_open: Latest::new(false) }
    }

    pub fn open(&self) {
        let addresses = Vec::from_iter(self.listeners.iter().map(|it| it.bound.to_string()));
        tracing::info!("ready on {}", addresses.join(", "));
        self.is_open.set(true);
    }

    pub async fn until_open(&self) {
        self.is_open.until(|&is_open| is_open).await;
    }

    pub fn close(&self) {
        self.is_open.set(false);
    }

    /// Connections wait for the start. In a cluster they are closed instead once that has taken a
    /// while, so that their clients turn to another broker.
    pub async fn accept_all(&self, shard: &Rc<Shard>) -> Infallible {
        let overrides = shard.node.settings.network.max_connections_overrides.clone();
        Processor::of(shard).server.addresses.resolve(&*shard.network, &overrides).await;
        let (runtime, opened) = (&shard.runtime, self.is_open.until(|&is_open| is_open));
        match shard.node.settings.cluster.is_standalone() {
            true => _ = opened.await,
            false => _ = runtime.until(runtime.now() + START_TIMEOUT, opened).await,
        }
        join_all(self.listeners.iter().map(|it| it.accept_all(shard, &self.is_open))).await;
        pending().await
    }
}

impl Listener {
    pub async fn open(
        shard: &Shard,
        wanted: &ringmill_config::Listener,
        host_name: &str,
    ) -> Result<Listener, NodeError> {
        let failed = |cause| NodeError::Listen { address: wanted.bind.clone(), cause };
        let (network, at) = (&*shard.network, (&*wanted.bind.host, wanted.bind.port));
        let socket = ringmill_net::bind((&shard.runtime, network), at, |it| network.listen(it))
            .await
            .map_err(failed)?;
        let bound = socket.local_address().map_err(failed)?;
        let ringmill_config::Address { host, port } = &wanted.advertised;
        let is_any_host = host.is_empty() || wanted.advertised.is_wildcard_ip();
        let advertised = Endpoint {
            listener: wanted.name.clone(),
            host: if is_any_host { host_name } else { host }.to_owned(),
            port: if *port == 0 { bound.port() } else { *port },
        };
        Ok(Listener { socket, bound, advertised })
    }

    async fn accept_all(&self, shard: &Rc<Shard>, is_open: &Latest<bool>) -> Infallible {
        let name = Arc::<str>::from(self.advertised.listener.as_str());
        let (mut turn, mut is_refusing) = (0, false);
        loop {
            let stream = match self.socket.accept().await {
                Ok(stream) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.bound);
                    shard.runtime.sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            if !is_open.get() {
                continue;
            }
            self.await_capacity(shard).await;
            // Storage must never run out of descriptors: a failed open would stop the broker.
            let reservation = shard.node.connections.take(1);
            if reservation.is_none() && !is_refusing {
                tracing::warn!(
                    "refusing connections beyond {}; raise the limit on open files, or memory",
                    shard.node.limits.connections
                );
            }
            is_refusing = reservation.is_none();
            if let Some(reservation) = reservation {
                let name = name.clone();
                turn = (turn + 1) % shard.node.limits.shards;
                shard.tell(ShardId(turn), move |shard| {
                    connection::open(shard, stream, name, reservation)
                });
            }
            shard.runtime.yield_if_needed().await;
        }
    }

    /// As in Kafka, connections beyond `max.connections` or `max.connection.creation.rate` wait,
    /// unless the listener is the one among several that brokers use.
    async fn await_capacity(&self, shard: &Shard) {
        if let [for_brokers, _, ..] = &shard.node.settings.listeners[..]
            && for_brokers.name == self.advertised.listener
        {
            return;
        }
        quotas::await_connection_turn(shard).await;
        let is_full = || shard.node.connections.taken() >= shard.live_settings().max_connections();
        let report_at = shard.runtime.now() + START_TIMEOUT;
        let mut is_reported = false;
        while is_full() {
            if shard.runtime.now() >= report_at && !std::mem::replace(&mut is_reported, true) {
                tracing::warn!("connections on {} wait, as max.connections is reached", self.bound);
            }
            shard.runtime.sleep(ACCEPT_RETRY).await;
        }
    }
}
