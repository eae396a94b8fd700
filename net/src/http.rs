//! Fetches one small document from an identity provider, or from a file. The HTTP libraries bring
//! sockets and threads of their own, and this must run on a shard.

use std::{fmt, future::poll_fn, io, path::PathBuf, time::Duration};

use bytes::BytesMut;
use ringmill_core::runtime::{Network, Runtime, Stream};

use crate::{
    SendQueue,
    properties::{PropertyError, read_file},
    sasl::jaas::Jaas,
    tls::{Role, Tls, TlsSettings},
};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location(Place);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    File(PathBuf),
    Web { tls: Option<Box<TlsSettings>>, authority: String, host: String, port: u16, path: String },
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

impl Location {
    /// As in Kafka, the `ssl.*` options of `jaas` say whom to trust.
    pub fn parse(key: &'static str, url: &str, jaas: &Jaas) -> Result<Location, PropertyError> {
        if let Some(path) = url.strip_prefix("file://").or(url.strip_prefix("file:")) {
            return Ok(Location(Place::File(path.into())));
        }
        let malformed =
            || PropertyError::new(key, "write an https:, http: or file: URL, with no user in it");
        let is_plain = url.bytes().all(|byte| byte.is_ascii_graphic());
        let (rest, tls, usual_port) = match url.split_once("://").filter(|_| is_plain) {
            Some(("http", rest)) => (rest, None, 80),
            Some(("https", rest)) => (
                rest,
                Some(TlsSettings::read(&mut |key| jaas.option(key).map(str::to_owned))?.into()),
                443,
            ),
            _ => return Err(malformed()),
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| malformed())?),
            None => (authority, usual_port),
        };
        if host.is_empty() || host.contains(['@', '?']) {
            return Err(malformed());
        }
        let (authority, host) = (authority.to_owned(), host.trim_matches(['[', ']']).to_owned());
        Ok(Location(Place::Web { tls, authority, host, port, path: format!("/{path}") }))
    }

    pub fn is_file(&self) -> bool {
        matches!(self.0, Place::File(_))
    }

    /// Follows no redirect.
    pub async fn fetch(
        &self,
        runtime: &Runtime,
        network: &dyn Network,
        form: Option<Form>,
    ) -> Result<Vec<u8>, FetchError> {
        let (tls, authority, host, port, path) = match &self.0 {
            Place::File(path) => {
                return read_file(runtime.disk(), path).await.map_err(FetchError::Other);
            }
            Place::Web { tls, authority, host, port, path } => (tls, authority, host, *port, path),
        };
        let head = format!(
            "{path} HTTP/1.1\r\nHost: {authority}\r\nAccept: application/json\r\nUser-Agent: ringmill\r\nConnection: close\r\n"
        );
        let request = match form {
            None => format!("GET {head}\r\n"),
            Some(Form { basic_credentials, body }) => format!(
                "POST {head}Authorization: Basic {basic_credentials}\r\n\
                 Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            ),
        };
        let fetching = async {
            let mut stream = network.dial(host, port).await?;
            if let Some(settings) = tls {
                let tls =
                    Tls::load(runtime.disk(), TlsSettings::clone(settings), Role::Client).await;
                let secured = tls.map_err(io::Error::other)?.wrap(stream, host)?;
                secured.handshake().await?;
                stream = secured;
            }
            exchange(&*stream, request).await
        };
        let fetched = runtime.until(runtime.now() + PATIENCE, fetching).await;
        fetched.unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::File(path) => write!(f, "{path:?}"),
            Place::Web { authority, .. } => f.write_str(authority),
        }
    }
}

async fn exchange(stream: &dyn Stream, request: String) -> Result<Vec<u8>, FetchError> {
    let (mut outgoing, mut response) = (SendQueue::default(), BytesMut::new());
    outgoing.push(request.into());
    poll_fn(|cx| outgoing.poll_flush(cx, stream)).await?;
    while response.len() <= MAX_RESPONSE_BYTES {
        response.reserve(READ_BYTES);
        let has_ended = poll_fn(|cx| stream.poll_read(cx, &mut response, READ_BYTES)).await? == 0;
        match body(&response, has_ended) {
            Some(outcome) => return outcome,
            None if has_ended => {
                return Err(FetchError::Other("it gives no whole HTTP response".to_owned()));
            }
            None => {}
        }
    }
    Err(FetchError::Other(format!("its response has over {MAX_RESPONSE_BYTES} bytes")))
}

/// `None` until `response` is whole and sound.
fn body(response: &[u8], has_ended: bool) -> Option<Result<Vec<u8>, FetchError>> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_bytes) = head.parse(response).ok()? else { return None };
    if head.code != Some(200) {
        return Some(Err(FetchError::Status(head.code?)));
    }
    let header = |name| head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    let rest = &response[head_bytes..];
    let body = match (header("transfer-encoding"), header("content-length")) {
        (Some(_), _) => joined_chunks(rest)?,
        (_, Some(length)) => {
            rest.get(..str::from_utf8(length.value).ok()?.trim().parse().ok()?)?.to_vec()
        }
        _ => has_ended.then(|| rest.to_vec())?,
    };
    Some(Ok(body))
}

fn joined_chunks(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let httparse::Status::Complete((start, length)) = httparse::parse_chunk_size(rest).ok()?
        else {
            return None;
        };
        if length == 0 {
            return Some(body);
        }
        let (chunk, after) = rest[start..].split_at_checked(length.try_into().ok()?)?;
        body.extend_from_slice(chunk);
        rest = after.strip_prefix(b"\r\n")?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_given_only_once_it_is_whole() {
        for response in [
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n",
        ] {
            assert_eq!(body(response.as_bytes(), false).unwrap().unwrap(), b"hello");
            assert!(
                (0..response.len()).all(|end| body(&response.as_bytes()[..end], true).is_none())
            );
        }
        let unbounded = b"HTTP/1.0 200 OK\r\n\r\nhello";
        assert!(body(unbounded, false).is_none() && body(unbounded, true).is_some());
        assert!(matches!(
            body(b"HTTP/1.1 302 Found\r\n\r\n", false),
            Some(Err(FetchError::Status(302)))
        ));
    }

    #[test]
    fn a_url_gives_a_host_a_port_and_a_path() {
        let parse = |url| match Location::parse("url", url, &Jaas::default()).ok()?.0 {
            Place::Web { host, port, path, .. } => Some(format!("{host} {port} {path}")),
            Place::File(path) => Some(path.display().to_string()),
        };
        assert_eq!(parse("https://[::1]/a/b?c").unwrap(), "::1 443 /a/b?c");
        assert_eq!(parse("http://idp:8080").unwrap(), "idp 8080 /");
        assert_eq!([parse("file:///a"), parse("file:/a")].map(Option::unwrap), ["/a", "/a"]);
        for bad in ["idp/keys", "ftp://idp", "http://a:b@idp", "http://idp/a\r\nb", "http://"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
