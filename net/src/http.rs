//! Fetches one small document from an identity provider, or from a file.
//!
//! A request is hyper on a thread of its own, outside the runtime seam, so the simulator must use
//! only `file:`. It follows no redirect and reads no proxy variable.

use std::{error::Error, fmt, io, net::SocketAddr, path::PathBuf, thread, time::Duration};

use bytes::Bytes;
use futures_channel::oneshot;
use futures_util::future::{Either, select, select_ok};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{Method, StatusCode, Uri, client::conn::http1, header, http::uri::Authority};
use hyper_util::rt::TokioIo;
use ringmill_core::runtime::{ATTEMPT_DELAY, LocalBoxFuture, Network, Runtime, native};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::{
    properties::{Lookup, PropertyError, read_file},
    tls::{self, Stores, TlsSettings},
};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

type Request = hyper::Request<Full<Bytes>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url(Target);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Target {
    File(PathBuf),
    Http(Endpoint),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Endpoint {
    tls: Option<Box<TlsSettings>>,
    authority: Authority,
    /// Without the brackets of an IPv6 address.
    host: String,
    port: u16,
    path_and_query: String,
}

/// Makes a request a POST.
pub struct Form {
    pub basic_credentials: String,
    pub body: String,
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("it answers with HTTP status {0}")]
    Status(u16),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Other(String),
}

impl Url {
    /// `tls_options` has the `ssl.*` keys, which Kafka takes from the JAAS entry.
    pub fn parse(
        key: &'static str,
        url: &str,
        tls_options: Lookup<'_>,
    ) -> Result<Url, PropertyError> {
        if let Some(path) = url.strip_prefix("file://").or(url.strip_prefix("file:")) {
            return Ok(Url(Target::File(path.into())));
        }
        let malformed =
            || PropertyError::new(key, "write an https:, http: or file: URL, with no user in it");
        let uri: Uri = url.parse().ok().filter(|_| url.is_ascii()).ok_or_else(malformed)?;
        let (tls, default_port) = match uri.scheme_str() {
            Some("http") => (None, 80),
            Some("https") => (Some(TlsSettings::read(tls_options)?.into()), 443),
            _ => return Err(malformed()),
        };
        let authority = uri.authority().filter(|it| !it.host().is_empty()).ok_or_else(malformed)?;
        // `Uri` allows a user, and reports a port that is out of range as none.
        let port = match authority.as_str().strip_prefix(authority.host()) {
            _ if authority.as_str().contains('@') => return Err(malformed()),
            Some("") => default_port,
            _ => authority.port_u16().ok_or_else(malformed)?,
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Url(Target::Http(Endpoint {
            tls,
            authority: authority.clone(),
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port,
            path_and_query: format!("{}{query}", uri.path()),
        })))
    }

    pub fn is_file(&self) -> bool {
        matches!(self.0, Target::File(_))
    }

    /// Of the `ssl.*` keys.
    pub(crate) fn file_property(&self) -> Option<&'static str> {
        let Target::Http(endpoint) = &self.0 else { return None };
        endpoint.tls.as_ref()?.file_property()
    }

    // Boxed, so that it is compiled here and not in each crate that calls it.
    pub fn fetch<'a>(
        &'a self,
        runtime: &'a Runtime,
        network: &'a dyn Network,
        form: Option<Form>,
    ) -> LocalBoxFuture<'a, Result<Vec<u8>, FetchError>> {
        Box::pin(async move {
            match &self.0 {
                Target::File(path) => {
                    read_file(runtime.disk(), path).await.map_err(FetchError::Other)
                }
                Target::Http(endpoint) => {
                    let fetching = endpoint.fetch(runtime, network, form);
                    let fetched = runtime.until(runtime.now() + REQUEST_TIMEOUT, fetching).await;
                    fetched.unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
                }
            }
        })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Target::File(path) => write!(f, "{path:?}"),
            Target::Http(endpoint) => endpoint.authority.fmt(f),
        }
    }
}

impl Endpoint {
    /// The thread ends with the response, or when this future is dropped.
    async fn fetch(
        &self,
        runtime: &Runtime,
        network: &dyn Network,
        form: Option<Form>,
    ) -> Result<Vec<u8>, FetchError> {
        let addresses = network.resolve(&self.host, self.port).await?;
        let stores = match &self.tls {
            Some(tls) => tls::read_stores(runtime.disk(), tls).await.map_err(io::Error::other)?,
            None => Stores::default(),
        };
        let (endpoint, request) = (self.clone(), self.request(form)?);
        let (mut reply, outcome) = oneshot::channel();
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().name("http-client".to_owned()).spawn(move || {
            native::unpin_thread();
            let sending = Box::pin(endpoint.send(&addresses, &stores, request));
            if let Either::Left((outcome, _)) =
                executor.block_on(select(sending, reply.cancellation()))
            {
                _ = reply.send(outcome);
            }
        })?;
        outcome.await.map_err(io::Error::other)?
    }

    fn request(&self, form: Option<Form>) -> io::Result<Request> {
        let head = hyper::Request::builder()
            .uri(&self.path_and_query)
            .header(header::HOST, self.authority.as_str())
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, "ringmill")
            .header(header::CONNECTION, "close");
        let request = match form {
            None => head.body(Full::default()),
            Some(Form { basic_credentials, body }) => head
                .method(Method::POST)
                .header(header::AUTHORIZATION, format!("Basic {basic_credentials}"))
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(body.into()),
        };
        request.map_err(io::Error::other)
    }

    async fn send(
        &self,
        addresses: &[SocketAddr],
        stores: &Stores,
        request: Request,
    ) -> Result<Vec<u8>, FetchError> {
        let socket = connect(addresses).await?;
        let Some(settings) = &self.tls else { return exchange(Box::new(socket), request).await };
        let config = tls::https_config(settings, stores).map_err(io::Error::other)?;
        let name = self.host.clone().try_into().map_err(io::Error::other)?;
        exchange(Box::new(TlsConnector::from(config).connect(name, socket).await?), request).await
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let attempt = async |(earlier, address): (u32, &SocketAddr)| {
        tokio::time::sleep(ATTEMPT_DELAY * earlier).await;
        TcpStream::connect(address).await
    };
    Ok(select_ok((0..).zip(addresses).map(|it| Box::pin(attempt(it)))).await?.0)
}

/// Boxed, so that hyper is compiled once for plaintext and TLS.
trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

async fn exchange(stream: Box<dyn Transport>, request: Request) -> Result<Vec<u8>, FetchError> {
    let incomplete = |error: &dyn fmt::Display| {
        FetchError::Other(format!("it gives no whole HTTP response: {error}"))
    };
    let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(|it| incomplete(&it))?;
    let response = sender.send_request(request);
    tokio::spawn(connection);
    let response = response.await.map_err(|it| incomplete(&it))?;
    if response.status() != StatusCode::OK {
        return Err(FetchError::Status(response.status().as_u16()));
    }
    let framing = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
    let ends_with_connection = !framing.iter().any(|name| response.headers().contains_key(name));
    let (mut frames, mut body) =
        (Limited::new(response.into_body(), MAX_RESPONSE_BYTES), Vec::new());
    while let Some(frame) = frames.frame().await {
        match frame {
            Ok(frame) => body.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
            Err(error) if error.is::<LengthLimitError>() => {
                let problem = format!("its response has over {MAX_RESPONSE_BYTES} bytes");
                return Err(FetchError::Other(problem));
            }
            // Some servers send no TLS close_notify. The body is JSON, so a truncated one shows.
            Err(error) if ends_with_connection && is_unexpected_eof(&*error) => break,
            Err(error) => return Err(incomplete(&error)),
        }
    }
    Ok(body)
}

fn is_unexpected_eof(error: &dyn Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

#[cfg(test)]
mod tests {
    use std::{
        pin::Pin,
        task::{Context, Poll},
    };

    use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadBuf};

    use super::*;

    /// What rustls makes of an end without close_notify.
    struct AbruptEnd;

    impl AsyncRead for AbruptEnd {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()))
        }
    }

    fn body(response: &str) -> Result<Vec<u8>, FetchError> {
        body_before(response, tokio::io::empty())
    }

    /// From a server that sends `response`, and closes.
    fn body_before(
        response: &str,
        end: impl AsyncRead + Unpin + Send + 'static,
    ) -> Result<Vec<u8>, FetchError> {
        let (client, mut server) = tokio::io::duplex(2 * MAX_RESPONSE_BYTES);
        let (executor, response) =
            (tokio::runtime::Builder::new_current_thread().build().unwrap(), response.to_owned());
        executor.spawn(async move {
            server.read_u8().await.unwrap();
            server.write_all(response.as_bytes()).await.unwrap();
        });
        let (reader, writer) = tokio::io::split(client);
        let stream = Box::new(tokio::io::join(reader.chain(end), writer));
        executor.block_on(exchange(stream, Request::default()))
    }

    #[test]
    fn a_body_is_given_only_once_it_is_whole() {
        for response in [
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
        ] {
            assert_eq!(body(response).unwrap(), b"hello");
            assert!((0..response.len()).all(|end| body(&response[..end]).is_err()));
        }
        assert_eq!(body("HTTP/1.0 200 OK\r\n\r\nhello").unwrap(), b"hello");
        assert!(matches!(body("HTTP/1.1 302 Found\r\n\r\n"), Err(FetchError::Status(302))));
    }

    #[test]
    fn an_end_without_close_notify_ends_only_a_body_without_a_length() {
        assert_eq!(body_before("HTTP/1.0 200 OK\r\n\r\nhello", AbruptEnd).unwrap(), b"hello");
        assert!(
            body_before("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhello", AbruptEnd).is_err()
        );
    }

    #[test]
    fn a_body_over_the_limit_is_refused() {
        let of = |bytes| body(&format!("HTTP/1.0 200 OK\r\n\r\n{}", "a".repeat(bytes)));
        assert_eq!(of(MAX_RESPONSE_BYTES).unwrap().len(), MAX_RESPONSE_BYTES);
        assert!(of(MAX_RESPONSE_BYTES + 1).unwrap_err().to_string().contains("has over"));
    }

    #[test]
    fn a_url_gives_a_host_a_port_and_a_path() {
        let parse = |url| match Url::parse("url", url, &mut |_| None).ok()?.0 {
            Target::Http(it) => Some(format!("{} {} {}", it.host, it.port, it.path_and_query)),
            Target::File(path) => Some(path.display().to_string()),
        };
        assert_eq!(parse("https://[::1]/a/b?c").unwrap(), "::1 443 /a/b?c");
        assert_eq!(parse("http://idp:8080").unwrap(), "idp 8080 /");
        assert_eq!([parse("file:///a"), parse("file:/a")].map(Option::unwrap), ["/a", "/a"]);
        for bad in [
            "idp/keys",
            "ftp://idp",
            "http://a:b@idp",
            "http://idp/a\r\nb",
            "http://",
            "http://idp:70000",
        ] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
