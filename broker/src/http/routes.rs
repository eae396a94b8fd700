//! What each path answers.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_channel::oneshot;
use http_body_util::{BodyExt, StreamBody, combinators::BoxBody};
use hyper::{
    Method, StatusCode,
    body::Frame,
    header::{self, HeaderValue},
    http::request::Parts,
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until, timeout},
};

use super::access::{Access, Denial, Peer};

/// A shard that takes longer to answer fails the health check.
pub const SHARD_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer, so that shard 0 has time to name another shard.
const PROBE_TIMEOUT: Duration = SHARD_TIMEOUT.saturating_add(Duration::from_secs(1));
const NO_ANSWER: &str = "shard 0 does not respond";

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;
/// A failure is a line for the operator.
type ProbeReply = oneshot::Sender<Result<(), String>>;

/// What the listener asks of shard 0. The reply is cancelled when its connection is closed.
pub enum Query {
    /// In Prometheus's text format.
    Metrics(oneshot::Sender<Vec<Bytes>>),
    Health(ProbeReply),
    Readiness(ProbeReply),
    /// Only to be counted and logged.
    FailedLogin(SocketAddr, String),
}

pub struct Routes {
    pub access: Access,
    queries: flume::Sender<Query>,
    /// Held until the text is sent, so that there is only one in memory.
    scraping: Arc<Mutex<()>>,
    /// After a wrong password, none is compared until then, on any connection.
    next_login: Mutex<Option<Instant>>,
}

impl Routes {
    pub fn new(access: Access, queries: flume::Sender<Query>) -> Routes {
        Routes { access, queries, scraping: Arc::default(), next_login: Mutex::default() }
    }

    pub async fn respond(&self, request: &Parts, peer: Peer) -> Response {
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return line(StatusCode::METHOD_NOT_ALLOWED, "use GET or HEAD");
        }
        match request.uri.path() {
            "/metrics" => {
                match self.check(peer, request.headers.get(header::AUTHORIZATION)).await {
                    Ok(()) => self.metrics().await,
                    Err(denial) => self.refuse(denial, peer),
                }
            }
            "/healthz" => self.probe(Query::Health).await,
            "/readyz" => self.probe(Query::Readiness).await,
            _ => line(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
        }
    }

    pub fn note_failed_login(&self, peer: SocketAddr, reason: impl ToString) {
        _ = self.queries.try_send(Query::FailedLogin(peer, reason.to_string()));
    }

    async fn check(&self, peer: Peer, login: Option<&HeaderValue>) -> Result<(), Denial> {
        let mut next_login = self.next_login.lock().await;
        if let Some(time) = *next_login {
            sleep_until(time).await;
        }
        let outcome = self.access.check(peer, login);
        *next_login = matches!(outcome, Err(Denial::WrongLogin))
            .then(|| Instant::now() + self.access.failure_delay);
        outcome
    }

    fn refuse(&self, denial: Denial, peer: Peer) -> Response {
        match denial {
            Denial::OtherHost => {
                let advice = "other hosts get only the probes; see ringmill.http.metrics.access";
                return line(StatusCode::FORBIDDEN, advice);
            }
            Denial::NoTls => return line(StatusCode::FORBIDDEN, "use https for /metrics"),
            Denial::NoLogin => {}
            Denial::WrongLogin => {
                self.note_failed_login(peer.address, "its user or password is wrong");
            }
        }
        let mut response = line(StatusCode::UNAUTHORIZED, "log in as ringmill.http.username");
        let challenge = HeaderValue::from_static(r#"Basic realm="ringmill", charset="UTF-8""#);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        response
    }

    async fn metrics(&self) -> Response {
        let guard = self.scraping.clone().lock_owned().await;
        let Some(text) = self.query(Query::Metrics).await else {
            return line(StatusCode::SERVICE_UNAVAILABLE, NO_ANSWER);
        };
        let response = response(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text);
        response.map(|body| body.inspect_frame(move |_| _ = &guard).boxed())
    }

    async fn probe(&self, query: fn(ProbeReply) -> Query) -> Response {
        match timeout(PROBE_TIMEOUT, self.query(query)).await {
            Ok(Some(Ok(()))) => line(StatusCode::OK, "ok"),
            Ok(Some(Err(problem))) => line(StatusCode::SERVICE_UNAVAILABLE, &problem),
            Ok(None) | Err(_) => line(StatusCode::SERVICE_UNAVAILABLE, NO_ANSWER),
        }
    }

    async fn query<T>(&self, query: fn(oneshot::Sender<T>) -> Query) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.queries.send_async(query(reply)).await.ok()?;
        answer.await.ok()
    }
}

fn line(status: StatusCode, text: &str) -> Response {
    response(status, "text/plain; charset=utf-8", vec![format!("{text}\n").into()])
}

fn response(status: StatusCode, content_type: &'static str, body: Vec<Bytes>) -> Response {
    let head = hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CONTENT_LENGTH, body.iter().map(Bytes::len).sum::<usize>())
        .header(header::ALLOW, "GET, HEAD");
    let frames = futures_lite::stream::iter(body.into_iter().map(Frame::data).map(Ok));
    head.body(StreamBody::new(frames).boxed()).expect("the headers are constants")
}
