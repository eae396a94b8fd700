//! A connection's way in. Until it is through, it has little time and may send only small frames.

use std::{io, net::SocketAddr, rc::Rc, sync::Arc};

use kafka_protocol::{ResponseError, messages::ApiKey};
use ringmill_config::Excerpt;
use ringmill_controller::{
    AuthenticatedPeer, Authenticator, Authorization, Refusal,
    metadata::{Image, acls::Operation},
};
use ringmill_core::{
    UniqueId,
    runtime::{LocalBoxFuture, Stream},
};
use ringmill_net::{
    FrameError, FrameReader,
    tls::{self, TlsStream},
    wire::Reader,
};

use super::{Access, Gate, Identity, Principal, Resource, login::Login};
use crate::{
    api::{Header, RequestError},
    shard::Shard,
};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("it has sent {0:?} instead of logging in")]
    OutOfTurn(ApiKey),
    #[error("it has taken longer than ringmill.authentication.timeout.ms")]
    TooSlow,
    #[error("{0}")]
    Refused(String),
}

/// A connection's bytes, and what lies between them and its socket.
pub struct Wire {
    pub stream: Rc<dyn Stream>,
    /// The same stream, if it has TLS.
    pub tls: Option<Rc<TlsStream>>,
    pub reader: FrameReader,
}

impl Wire {
    pub fn bare(socket: Rc<dyn Stream>, reader: FrameReader) -> Wire {
        Wire { stream: socket, tls: None, reader }
    }
}

/// After `None`, the log says why not.
pub async fn admit(
    shard: &Shard,
    listener: &str,
    (mut wire, peer): (Wire, SocketAddr),
    image: &dyn Fn() -> Arc<Image>,
) -> Option<(Wire, Identity)> {
    let mut identity = Identity::anonymous(&shard.node.settings, peer.ip());
    let Some(gate) = shard.node.security().gates.get(listener) else {
        return Some((wire, identity));
    };
    let Err(failure) = in_time(shard, pass(shard, gate, (&mut wire, &mut identity), image)).await
    else {
        tracing::debug!("the connection from {peer} is {}", identity.principal);
        return Some((wire, identity));
    };
    let is_of_tls = matches!(&failure, Failure::Io(error) if tls::is_refusal(error));
    if !is_of_tls
        && matches!(
            failure,
            Failure::Io(_) | Failure::Frame(FrameError::Closed | FrameError::Io(_))
        )
    {
        tracing::debug!("the connection from {peer} ends before it is authenticated: {failure}");
        return None;
    }
    tracing::info!("failed to authenticate {peer} on {listener}: {failure}");
    if is_of_tls {
        // Closing at once would reset the connection, perhaps before the client has read the alert.
        shard.runtime.sleep(shard.node.settings.security.failure_delay).await;
    }
    None
}

/// Renews a session (KIP-368). `handshake` is the request that asks for it.
pub async fn log_in_again(
    shard: &Shard,
    listener: &str,
    (stream, reader): (&dyn Stream, &mut FrameReader),
    handshake: (Header, Reader),
    identity: &mut Identity,
) -> Result<(), Failure> {
    let gate = &shard.node.security().gates[listener];
    let mut login = Login { shard, gate, image: &|| shard.image(), stream, reader };
    let session = in_time(shard, login.run(handshake, Some(identity))).await?;
    identity.expires_at = session.lifetime.map(|lifetime| shard.runtime.now() + lifetime);
    Ok(())
}

async fn in_time<T>(
    shard: &Shard,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let deadline = shard.runtime.now() + shard.node.settings.security.authentication_timeout;
    shard.runtime.until(deadline, work).await.unwrap_or(Err(Failure::TooSlow))
}

/// With both layers, the principal is SASL's.
async fn pass(
    shard: &Shard,
    gate: &Gate,
    (Wire { stream, tls, reader }, identity): (&mut Wire, &mut Identity),
    image: &dyn Fn() -> Arc<Image>,
) -> Result<(), Failure> {
    let (settings, address) = (&shard.node.settings, identity.address);
    if let Some(keys) = &gate.tls {
        let secured = tls.insert(keys.wrap(stream.clone(), "")?);
        secured.handshake().await?;
        *stream = secured.clone();
    }
    if !gate.settings.offers.is_empty() {
        let mut login = Login { shard, gate, image, stream: &**stream, reader };
        let handshake = login.first_request().await?;
        let session = login.run(handshake, None).await?;
        *identity = Identity::new(settings, session.principal, address);
        identity.mechanism = Some(session.mechanism);
        identity.expires_at = session.lifetime.map(|lifetime| shard.runtime.now() + lifetime);
    } else if let Some(subject) = tls.as_ref().and_then(|it| it.peer_subject()) {
        let subject = subject.map_err(|error| Failure::Refused(error.to_string()))?;
        let unmapped = || {
            Failure::Refused(format!(
                "none of ssl.principal.mapping.rules fits {}",
                Excerpt(&subject)
            ))
        };
        let name = gate.settings.mapping_rules.apply(&subject).ok_or_else(unmapped)?;
        let principal = Principal::user(&name);
        *identity = Identity::new(settings, principal, address);
    }
    Ok(())
}

/// The controller listener has the same way in as a broker's, and then lets only nodes speak.
pub(super) struct ControllerDoor {
    pub shard: Rc<Shard>,
    pub listener: String,
}

impl Authenticator for ControllerDoor {
    fn authenticate(
        &self,
        socket: Rc<dyn Stream>,
        image: Arc<Image>,
    ) -> LocalBoxFuture<'_, Option<AuthenticatedPeer>> {
        Box::pin(async move {
            let (shard, peer) = (self.shard.clone(), socket.peer_address().ok()?);
            // A node sends nothing more until its login is answered, so the reader ends empty.
            let wire =
                Wire::bare(socket, FrameReader::new(shard.node.settings.socket_request_max_bytes));
            let (Wire { stream, .. }, identity) =
                admit(&shard, &self.listener, (wire, peer), &|| image.clone()).await?;
            Some(AuthenticatedPeer {
                stream,
                check: Box::new(move |image| standing(&shard, &identity, image)),
            })
        })
    }
}

fn standing(shard: &Shard, identity: &Identity, image: &Image) -> Authorization {
    if identity.has_expired(&shard.runtime) {
        return Authorization::Expired;
    }
    // Without the metadata, that there is no ACL proves nothing.
    let is_node = |access: Access<'_>| {
        image.cluster_id() != UniqueId::NONE
            && access.may(Operation::ClusterAction, Resource::Cluster)
    };
    if Access::of(&shard.node.settings, identity, image).is_none_or(is_node) {
        return Authorization::Allowed;
    }
    let message = format!("{} may not act as a node; add it to super.users", identity.principal);
    Authorization::Denied(Refusal::new(ResponseError::ClusterAuthorizationFailed, message))
}
