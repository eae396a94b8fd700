//! Opens the HTTP listener, and answers its queries on shard 0.

use std::{io, rc::Rc};

use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::{FutureExt, future::join_all, lock::Mutex};
use ringmill_config::{Address, HttpListener};
use ringmill_controller::Cluster;
use ringmill_core::runtime::Priority;

use super::NodeError;
use crate::{
    http::{self, Access, Query, SHARD_TIMEOUT, Socket},
    metrics::Scraper,
    phase::{Phase, PhaseTracker},
    services::security::Security,
    shard::{ClientCounts, Shard},
};

/// The listener, before there is anything to report on.
pub enum Port {
    Bound(Socket),
    /// The default. Waiting for it must not delay a start.
    Preferred(Address),
}

struct Monitor {
    shard: Rc<Shard>,
    cluster: Rc<Cluster>,
    phases: Rc<PhaseTracker>,
    scraper: Mutex<Scraper>,
}

impl Port {
    pub async fn open(shard: &Shard) -> Result<Option<Port>, NodeError> {
        Ok(match shard.node.settings.http_listener.clone() {
            HttpListener::Off => None,
            HttpListener::Default(address) => Some(Port::Preferred(address)),
            HttpListener::Chosen(address) => match bind(shard, &address).await {
                Ok(socket) => Some(Port::Bound(socket)),
                Err(cause) => return Err(NodeError::ListenForHttp { address, cause }),
            },
        })
    }

    /// Goes on until the process ends.
    pub fn serve(self, shard: Rc<Shard>, cluster: Rc<Cluster>, phases: Rc<PhaseTracker>) {
        let runtime = shard.runtime.clone();
        let monitor = Rc::new(Monitor { shard, cluster, phases, scraper: Mutex::default() });
        runtime.spawn(Priority::Request, async move {
            match self.start(&monitor.shard).await {
                Ok(queries) => {
                    while let Ok(query) = queries.recv_async().await {
                        let runtime = &monitor.shard.runtime;
                        runtime.spawn(Priority::Request, monitor.clone().answer(query));
                        runtime.yield_if_needed().await;
                    }
                }
                Err(error) => tracing::warn!("no metrics: {error}; set ringmill.http.listener"),
            }
        });
    }

    async fn start(self, shard: &Shard) -> io::Result<flume::Receiver<Query>> {
        let socket = match self {
            Port::Bound(socket) => socket,
            Port::Preferred(address) => match bind(shard, &address).await {
                Ok(socket) => socket,
                // Most likely another broker on this host has it.
                Err(_) => bind(shard, &Address { port: 0, ..address }).await?,
            },
        };
        let address = socket.local_addr()?;
        let security = &shard.node.settings.security;
        let (settings, failure_delay) = (security.http.clone(), security.failure_delay);
        let tls = settings.tls_listener.as_ref().map(|name| {
            let tls = Security::of(shard).listener(name).and_then(|it| it.tls.clone());
            tls.expect("the settings have been checked")
        });
        let scheme = if tls.is_some() { "https" } else { "http" };
        let limit = match settings.is_local_only {
            true => ", for this host only; see ringmill.http.metrics.access",
            false => "",
        };
        if settings.login.is_some()
            && tls.is_none()
            && !settings.is_local_only
            && !address.ip().is_loopback()
        {
            tracing::warn!(
                "the metrics and their password cross the network in clear; set ringmill.http.ssl.listener"
            );
        }
        let queries = http::start(socket, Access { settings, tls, failure_delay })?;
        tracing::info!("metrics at {scheme}://{address}/metrics{limit}");
        Ok(queries)
    }
}

async fn bind(shard: &Shard, address: &Address) -> io::Result<Socket> {
    let Address { host, port } = address;
    ringmill_net::bind((&shard.runtime, &*shard.network), (host, *port), http::listen).await
}

/// Stops working on the answer once nobody waits for it.
async fn reply_with<T>(mut reply: oneshot::Sender<T>, answer: impl Future<Output = T>) {
    if let Some(answer) = or(reply.cancellation().map(|()| None), answer.map(Some)).await {
        _ = reply.send(answer);
    }
}

impl Monitor {
    async fn answer(self: Rc<Self>, query: Query) {
        match query {
            Query::Metrics(reply) => reply_with(reply, self.scrape()).await,
            Query::Health(reply) => reply_with(reply, self.health()).await,
            Query::Readiness(reply) => _ = reply.send(self.why_not_ready().map_or(Ok(()), Err)),
            Query::FailedLogin(peer, reason) => {
                self.shard.counters.note_failed_login(ClientCounts::HTTP_LISTENER);
                tracing::info!("failed to authenticate {peer} on the HTTP listener: {reason}");
            }
        }
    }

    async fn scrape(&self) -> Vec<Bytes> {
        let mut scraper = self.scraper.lock().await;
        scraper.scrape(&self.shard, &self.cluster, self.why_not_ready().is_none()).await
    }

    async fn health(&self) -> Result<(), String> {
        self.stalled_disk().map_or(Ok(()), Err)?;
        self.stuck_shard().await.map_or(Ok(()), Err)
    }

    fn stalled_disk(&self) -> Option<String> {
        let node = &self.shard.node;
        let path = &node.dirs.all()[node.stalls.first_stalled()?].path;
        Some(format!("a write in {path:?} has taken longer than ringmill.disk.timeout.ms"))
    }

    async fn stuck_shard(&self) -> Option<String> {
        let runtime = &self.shard.runtime;
        let deadline = runtime.now() + SHARD_TIMEOUT;
        let echoes = self.shard.ask_all(async |_| {}).map(|echo| runtime.until(deadline, echo));
        let stuck = join_all(echoes).await.iter().position(Option::is_none)?;
        Some(format!("shard {stuck} does not respond"))
    }

    fn why_not_ready(&self) -> Option<String> {
        let settings = &self.shard.node.settings;
        let is_fenced = self.shard.image_ref().active_epoch(settings.node_id).is_none();
        match self.phases.phase() {
            _ if let Some(stalled) = self.stalled_disk() => Some(stalled),
            Phase::Serving if self.shard.rejects_clients.get() => {
                Some("waiting to see whether its disk stalls again".to_owned())
            }
            Phase::Serving if settings.is_broker() && is_fenced => Some("fenced".to_owned()),
            Phase::Serving => None,
            phase => Some(phase.to_string()),
        }
    }
}
