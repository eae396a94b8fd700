//! The HTTP listener: `/metrics`, `/healthz` and `/readyz`. Each connection gets one answer.

use std::{collections::VecDeque, future::poll_fn, io, rc::Rc, task::Poll, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_lite::future::or;
use futures_util::{FutureExt, future::join_all, lock::Mutex};
use ringmill_config::{Address, HttpListener};
use ringmill_core::runtime::{DetachedStream, Listener, LocalBoxFuture, Priority, Stream};
use ringmill_net::SendQueue;
use ringmill_replication::cluster::Cluster;

use super::{
    NodeError,
    listeners::bind,
    phase::{Phase, Progress},
};
use crate::{metrics::Scraper, shard::Shard};

/// One more closes the oldest, so that idle connections cannot keep a health check out.
const MAX_CONNECTIONS: usize = 8;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const CONNECTION_LIFE: Duration = Duration::from_secs(30);
const SHARD_PATIENCE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const UNAVAILABLE: &str = "503 Service Unavailable";

/// The listener, before there is anything to report on.
pub enum Port {
    Bound(Box<dyn Listener>),
    /// The default. Waiting for it must not delay a start.
    Preferred(Address),
}

struct Server {
    shard: Rc<Shard>,
    cluster: Rc<Cluster>,
    progress: Rc<Progress>,
    /// Held until the text is sent, so that there is only one in memory.
    scraper: Mutex<Scraper>,
}

struct Response {
    status: &'static str,
    content_type: &'static str,
    body: Vec<Bytes>,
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
    pub fn serve(self, shard: Rc<Shard>, cluster: Rc<Cluster>, progress: Rc<Progress>) {
        let runtime = shard.runtime.clone();
        let server = Server { shard, cluster, progress, scraper: Mutex::default() };
        runtime.spawn(Priority::Request, async move {
            match self.into_socket(&server.shard).await {
                Ok(socket) => server.accept_all(&*socket).await,
                Err(error) => tracing::warn!("no metrics: {error}; set ringmill.http.listener"),
            }
        });
    }

    async fn into_socket(self, shard: &Shard) -> io::Result<Box<dyn Listener>> {
        let socket = match self {
            Port::Bound(socket) => socket,
            Port::Preferred(address) => match bind(shard, &address).await {
                Ok(socket) => socket,
                // Most likely another broker on this host has it.
                Err(_) => bind(shard, &Address { port: 0, ..address }).await?,
            },
        };
        tracing::info!("metrics at http://{}/metrics", socket.local_address()?);
        Ok(socket)
    }
}

impl Server {
    async fn accept_all(&self, socket: &dyn Listener) {
        let (runtime, mut open) = (&self.shard.runtime, VecDeque::<LocalBoxFuture<_>>::new());
        loop {
            let accept = async {
                runtime.yield_if_needed().await;
                loop {
                    match socket.accept().await {
                        Ok(stream) => return stream,
                        Err(_) => runtime.sleep(ACCEPT_RETRY).await,
                    }
                }
            };
            let serve_open = poll_fn(|cx| {
                open.retain_mut(|connection| connection.poll_unpin(cx).is_pending());
                Poll::Pending
            });
            let stream = or(serve_open, accept).await;
            if open.len() == MAX_CONNECTIONS {
                open.pop_front();
            }
            let deadline = runtime.now() + CONNECTION_LIFE;
            open.push_back(runtime.until(deadline, self.exchange(stream)).boxed_local());
        }
    }

    async fn exchange(&self, stream: DetachedStream) -> io::Result<()> {
        let stream = self.shard.network.adopt(stream)?;
        let Some((method, path)) = read_request(&*stream).await? else {
            return Response::line("400 Bad Request", "not HTTP/1, or too long")
                .send(&*stream, true)
                .await;
        };
        let mut scraper;
        let response = match (method.as_str(), path.split('?').next().unwrap_or_default()) {
            ("GET" | "HEAD", "/metrics") => {
                scraper = self.scraper.lock().await;
                let is_ready = self.obstacle().is_none();
                let body = scraper.scrape(&self.shard, &self.cluster, is_ready).await;
                let content_type = "text/plain; version=0.0.4; charset=utf-8";
                Response { status: "200 OK", content_type, body }
            }
            ("GET" | "HEAD", "/healthz") => Response::verdict(match self.stalled_disk() {
                None => self.stuck_shard().await,
                stalled => stalled,
            }),
            ("GET" | "HEAD", "/readyz") => Response::verdict(self.obstacle()),
            ("GET" | "HEAD", _) => {
                Response::line("404 Not Found", "try /metrics, /healthz or /readyz")
            }
            _ => Response::line("405 Method Not Allowed", "use GET or HEAD"),
        };
        response.send(&*stream, method != "HEAD").await
    }

    fn stalled_disk(&self) -> Option<String> {
        let node = &self.shard.node;
        let path = &node.dirs.all()[node.stalls.first_stalled()?].path;
        Some(format!("a write in {path:?} has taken longer than ringmill.disk.timeout.ms"))
    }

    async fn stuck_shard(&self) -> Option<String> {
        let runtime = &self.shard.runtime;
        let deadline = runtime.now() + SHARD_PATIENCE;
        let echoes = self.shard.ask_all(async |_| {}).map(|echo| runtime.until(deadline, echo));
        let stuck = join_all(echoes).await.iter().position(Option::is_none)?;
        Some(format!("shard {stuck} does not respond"))
    }

    /// Why clients should not be sent here.
    fn obstacle(&self) -> Option<String> {
        let settings = &self.shard.node.settings;
        let is_fenced = self.shard.image_ref().active_epoch(settings.node_id).is_none();
        match self.progress.phase() {
            _ if let Some(stalled) = self.stalled_disk() => Some(stalled),
            Phase::Serving if self.shard.turns_clients_away.get() => {
                Some("waiting to see whether its disk stalls again".to_owned())
            }
            Phase::Serving if settings.is_broker() && is_fenced => Some("fenced".to_owned()),
            Phase::Serving => None,
            phase => Some(phase.to_string()),
        }
    }
}

/// The method and the path, or `None` for a bad request.
async fn read_request(stream: &dyn Stream) -> io::Result<Option<(String, String)>> {
    let mut head = BytesMut::with_capacity(MAX_HEAD_BYTES);
    while let room @ 1.. = MAX_HEAD_BYTES - head.len() {
        if poll_fn(|cx| stream.poll_read(cx, &mut head, room)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head) {
            Ok(status) if status.is_partial() => {}
            Ok(_) => {
                return Ok(request.method.map(String::from).zip(request.path.map(String::from)));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

impl Response {
    fn line(status: &'static str, text: &str) -> Response {
        let body = vec![format!("{text}\n").into()];
        Response { status, content_type: "text/plain; charset=utf-8", body }
    }

    fn verdict(problem: Option<String>) -> Response {
        problem.map_or(Response::line("200 OK", "ok"), |it| Response::line(UNAVAILABLE, &it))
    }

    async fn send(self, stream: &dyn Stream, with_body: bool) -> io::Result<()> {
        let Response { status, content_type, body } = self;
        let (mut queue, length) =
            (SendQueue::default(), body.iter().map(Bytes::len).sum::<usize>());
        queue.push(Bytes::from(format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
             Allow: GET, HEAD\r\nConnection: close\r\n\r\n"
        )));
        body.into_iter().filter(|_| with_body).for_each(|piece| queue.push(piece));
        poll_fn(|cx| queue.poll_flush(cx, stream)).await
    }
}
