//! The listener's socket, its thread, and the limits on connections. Each gets one response.

#![allow(clippy::disallowed_types, reason = "this thread is outside the runtime seam")]

use std::{
    collections::VecDeque, convert::Infallible, io, net::SocketAddr, sync::Arc, thread,
    time::Duration,
};

use hyper::{Request, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use ringmill_core::runtime::native;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    access::{Access, Peer},
    routes::{Query, Routes},
};

/// One more closes the oldest, so that idle connections cannot keep a health check out.
const MAX_CONNECTIONS: usize = 8;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// The first byte that a client sends, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 22;
const TOO_LONG: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

pub type Socket = std::net::TcpListener;

/// Connections wait in the kernel until [`start`].
pub fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = native::sockets::listen(address)?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}

/// Serves until the process ends. The thread sets no timer while it has no connection.
pub fn start(socket: Socket, access: Access) -> io::Result<flume::Receiver<Query>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(socket)?
    };
    let (queries, received) = flume::bounded(MAX_CONNECTIONS);
    let serve = move || {
        native::unpin_thread();
        runtime.block_on(accept_all(listener, Routes::new(access, queries).into()))
    };
    thread::Builder::new().name("http".to_owned()).spawn(serve)?;
    Ok(received)
}

async fn accept_all(listener: TcpListener, routes: Arc<Routes>) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() == MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            // Its descriptor is closed before the next is accepted.
            _ = oldest.await;
        }
        open.push_back(tokio::spawn(timeout(CONNECTION_TIMEOUT, serve(stream, routes.clone()))));
    }
}

/// Boxed, so that hyper is compiled once for plaintext and TLS.
trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

/// With TLS the port still takes plaintext, for probes that have no certificate to show.
async fn serve(stream: TcpStream, routes: Arc<Routes>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (address, own_address, mut first) = (stream.peer_addr()?, stream.local_addr()?, [0]);
    stream.peek(&mut first).await?;
    let tls = routes.access.tls.as_ref().filter(|_| first == [TLS_HANDSHAKE]);
    let stream: Box<dyn Transport> = match tls {
        None => Box::new(stream),
        Some(tls) => match TlsAcceptor::from(tls.server_config()).accept(stream).await {
            Ok(stream) => Box::new(stream),
            Err(error) => {
                if ringmill_net::tls::is_refusal(&error) {
                    routes.note_failed_login(address, &error);
                }
                return Err(error);
            }
        },
    };
    exchange(stream, &routes, Peer { address, own_address, has_tls: tls.is_some() }).await
}

async fn exchange(stream: Box<dyn Transport>, routes: &Routes, peer: Peer) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    let mut reader = reader.take(MAX_REQUEST_BYTES);
    let service = service_fn(|request: Request<_>| async move {
        Ok::<_, Infallible>(routes.respond(&request.into_parts().0, peer).await)
    });
    let outcome = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(tokio::io::join(&mut reader, &mut writer)), service)
        .await;
    // Under its own limit hyper would answer 431, and this listener's status for that is 400.
    if outcome.is_err_and(|error| error.is_incomplete_message()) && reader.limit() == 0 {
        writer.write_all(TOO_LONG).await?;
        writer.flush().await?;
    }
    Ok(())
}
