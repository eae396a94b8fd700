//! Opens a listener on a host and port as the settings give them.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use ringmill_core::runtime::{Network, Runtime};

/// The kernel ends a process's rings, which hold its listeners, a moment after the process itself.
const PORT_IN_USE_TIMEOUT: Duration = Duration::from_millis(500);

/// An empty host is every interface, and as in Java so is `0.0.0.0`. It waits a moment for a port that is in use.
pub async fn bind<Socket>(
    (runtime, network): (&Runtime, &dyn Network),
    (host, port): (&str, u16),
    listen: impl Fn(SocketAddr) -> io::Result<Socket>,
) -> io::Result<Socket> {
    let deadline = runtime.now() + PORT_IN_USE_TIMEOUT;
    loop {
        match bind_once(network, host, port, &listen).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && runtime.now() < deadline => {
                runtime.sleep(PORT_IN_USE_TIMEOUT / 50).await
            }
            opened => return opened,
        }
    }
}

async fn bind_once<Socket>(
    network: &dyn Network,
    host: &str,
    port: u16,
    listen: impl Fn(SocketAddr) -> io::Result<Socket>,
) -> io::Result<Socket> {
    if host.is_empty() || host.parse() == Ok(Ipv4Addr::UNSPECIFIED) {
        // The IPv6 wildcard takes both families, where the host has IPv6 at all.
        return listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => listen((Ipv4Addr::UNSPECIFIED, port).into()),
        });
    }
    // Like Java, which Kafka's settings were written for, prefer IPv4.
    let preferred = network.resolve(host, port).await?.into_iter().min_by_key(SocketAddr::is_ipv6);
    listen(preferred.ok_or(io::ErrorKind::AddrNotAvailable)?)
}
