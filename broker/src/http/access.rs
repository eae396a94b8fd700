//! Who may have `/metrics`. The probes name no topic and no group, so anyone may have those.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::header::HeaderValue;
use ringmill_config::HttpSecurity;
use ringmill_net::{sasl::is_same_secret, tls::Tls};

#[derive(Default)]
pub struct Access {
    pub settings: HttpSecurity,
    pub tls: Option<Arc<Tls>>,
    /// Before a wrong password is answered.
    pub failure_delay: Duration,
}

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    /// The address that it has connected to.
    pub own_address: SocketAddr,
    pub has_tls: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Denial {
    OtherHost,
    NoTls,
    NoLogin,
    WrongLogin,
}

impl Access {
    pub fn check(&self, peer: Peer, authorization: Option<&HeaderValue>) -> Result<(), Denial> {
        let (from, to) = (peer.address.ip().to_canonical(), peer.own_address.ip().to_canonical());
        if self.settings.is_local_only && !from.is_loopback() && from != to {
            return Err(Denial::OtherHost);
        }
        if self.tls.is_some() && !peer.has_tls {
            return Err(Denial::NoTls);
        }
        let Some(login) = &self.settings.login else { return Ok(()) };
        let given = basic_credentials(authorization.ok_or(Denial::NoLogin)?);
        let is_right = given.is_some_and(|given| is_same_secret(&given, login.0.as_bytes()));
        is_right.then_some(()).ok_or(Denial::WrongLogin)
    }
}

fn basic_credentials(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_means_loopback_or_the_listener_s_own_address() {
        let settings = HttpSecurity { is_local_only: true, ..HttpSecurity::default() };
        let access = Access { settings, ..Access::default() };
        let check = |from: &str| {
            let [address, own_address] = [from, "192.0.2.1:9404"].map(|it| it.parse().unwrap());
            access.check(Peer { address, own_address, has_tls: false }, None)
        };
        for from in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "192.0.2.1:1"] {
            assert_eq!(check(from), Ok(()), "{from}");
        }
        assert_eq!(check("192.0.2.2:1"), Err(Denial::OtherHost));
    }
}
