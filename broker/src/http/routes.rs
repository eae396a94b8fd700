//! What each path answers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_channel::oneshot;
use http_body_util::{BodyExt, StreamBody, combinators::BoxBody};
use hyper::{Method, StatusCode, body::Frame, header};
use tokio::{sync::Mutex, time::timeout};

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
}

pub struct Routes {
    queries: flume::Sender<Query>,
    /// Held until the text is sent, so that there is only one in memory.
    scraping: Arc<Mutex<()>>,
}

impl Routes {
    pub fn new(queries: flume::Sender<Query>) -> Routes {
        Routes { queries, scraping: Arc::default() }
    }

    pub async fn respond(&self, method: &Method, path: &str) -> Response {
        if ![Method::GET, Method::HEAD].contains(method) {
            return line(StatusCode::METHOD_NOT_ALLOWED, "use GET or HEAD");
        }
        match path {
            "/metrics" => self.metrics().await,
            "/healthz" => self.probe(Query::Health).await,
            "/readyz" => self.probe(Query::Readiness).await,
            _ => line(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
        }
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
