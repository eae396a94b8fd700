//! Authenticates a connection, by TLS and SASL. Until then it has little time, and may send only
//! small frames.

use std::{net::SocketAddr, rc::Rc, sync::Arc};

use ringmill_config::Excerpt;
use ringmill_controller::metadata::Image;
use ringmill_core::runtime::Stream;
use ringmill_net::{
    FrameError, FrameReader,
    tls::{self, TlsStream},
    wire::Reader,
};

use super::sasl::{AuthenticationError, SaslServer};
use crate::{
    kafka::message::Header,
    services::security::{Identity, Principal, SecuredListener, Security},
    shard::Shard,
};

/// A connection's bytes, and what lies between them and its socket.
pub struct Transport {
    pub stream: Rc<dyn Stream>,
    /// The same stream, if it has TLS.
    pub tls: Option<Rc<TlsStream>>,
    pub reader: FrameReader,
}

impl Transport {
    pub fn bare(socket: Rc<dyn Stream>, reader: FrameReader) -> Transport {
        Transport { stream: socket, tls: None, reader }
    }
}

/// After `None`, the log says why not.
pub async fn authenticate(
    shard: &Shard,
    listener: &str,
    (mut transport, peer): (Transport, SocketAddr),
    image: &dyn Fn() -> Arc<Image>,
) -> Option<(Transport, Identity)> {
    let mut identity = Identity::anonymous(&shard.node.settings, peer.ip());
    let Some(secured_listener) = Security::of(shard).listener(listener) else {
        return Some((transport, identity));
    };
    let Err(failure) = in_time(
        shard,
        establish_identity(shard, secured_listener, (&mut transport, &mut identity), image),
    )
    .await
    else {
        tracing::debug!("the connection from {peer} is {}", identity.principal);
        return Some((transport, identity));
    };
    let is_of_tls = matches!(&failure, AuthenticationError::Io(error) if tls::is_refusal(error));
    if !is_of_tls
        && matches!(
            failure,
            AuthenticationError::Io(_)
                | AuthenticationError::Frame(FrameError::Closed | FrameError::Io(_))
        )
    {
        tracing::debug!("the connection from {peer} ends before it is authenticated: {failure}");
        return None;
    }
    shard.counters.note_failed_login(listener);
    tracing::info!("failed to authenticate {peer} on {listener}: {failure}");
    if is_of_tls {
        // Closing at once would reset the connection, perhaps before the client has read the alert.
        shard.runtime.sleep(shard.node.settings.security.failure_delay).await;
    }
    None
}

/// Renews a session (KIP-368). `handshake` is the request that asks for it.
pub async fn reauthenticate(
    shard: &Shard,
    listener: &str,
    (stream, reader): (&dyn Stream, &mut FrameReader),
    handshake: (Header, Reader),
    identity: &mut Identity,
) -> Result<(), AuthenticationError> {
    let secured_listener =
        Security::of(shard).listener(listener).expect("the client has authenticated on it");
    let mut sasl_server =
        SaslServer { shard, secured_listener, image: &|| shard.image(), stream, reader };
    let session = in_time(shard, sasl_server.run(handshake, Some(identity))).await;
    if let Err(AuthenticationError::Refused(_)) = session {
        shard.counters.note_failed_login(listener);
    }
    let session = session?;
    identity.expires_at = session.lifetime.map(|lifetime| shard.runtime.now() + lifetime);
    Ok(())
}

async fn in_time<T>(
    shard: &Shard,
    work: impl Future<Output = Result<T, AuthenticationError>>,
) -> Result<T, AuthenticationError> {
    let deadline = shard.runtime.now() + shard.node.settings.security.authentication_timeout;
    shard.runtime.until(deadline, work).await.unwrap_or(Err(AuthenticationError::TooSlow))
}

/// With both layers, the principal is SASL's.
async fn establish_identity(
    shard: &Shard,
    secured_listener: &SecuredListener,
    (Transport { stream, tls, reader }, identity): (&mut Transport, &mut Identity),
    image: &dyn Fn() -> Arc<Image>,
) -> Result<(), AuthenticationError> {
    let (settings, address) = (&shard.node.settings, identity.address);
    if let Some(keys) = &secured_listener.tls {
        let secured = tls.insert(keys.wrap(stream.clone(), "")?);
        secured.handshake().await?;
        *stream = secured.clone();
    }
    if !secured_listener.settings.mechanisms.is_empty() {
        let mut sasl_server =
            SaslServer { shard, secured_listener, image, stream: &**stream, reader };
        let handshake = sasl_server.first_request().await?;
        let session = sasl_server.run(handshake, None).await?;
        *identity = Identity::new(settings, session.principal, address);
        identity.mechanism = Some(session.mechanism);
        identity.expires_at = session.lifetime.map(|lifetime| shard.runtime.now() + lifetime);
    } else if let Some(subject) = tls.as_ref().and_then(|it| it.peer_subject()) {
        let subject = subject.map_err(|error| AuthenticationError::Refused(error.to_string()))?;
        let unmapped = || {
            AuthenticationError::Refused(format!(
                "none of ssl.principal.mapping.rules fits {}",
                Excerpt(&subject)
            ))
        };
        let name = secured_listener.settings.mapping_rules.apply(&subject).ok_or_else(unmapped)?;
        let principal = Principal::user(&name);
        *identity = Identity::new(settings, principal, address);
    }
    Ok(())
}
