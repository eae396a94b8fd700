//! Secures the controller listener, which only nodes may use.

use std::{rc::Rc, sync::Arc};

use kafka_protocol::ResponseError;
use ringmill_controller::{
    AuthenticatedPeer, Authenticator, Authorization, ControllerSecurity, Refusal,
    metadata::{Image, acls::Operation},
};
use ringmill_core::{
    UniqueId,
    runtime::{LocalBoxFuture, Stream},
};
use ringmill_net::FrameReader;

use super::authentication::{self, Transport};
use crate::{
    services::security::{Access, Identity, Resource, Security},
    shard::Shard,
};

pub fn controller_security(shard: &Rc<Shard>) -> ControllerSecurity {
    let security = Security::of(shard);
    ControllerSecurity {
        connectors: security.to_controllers.clone(),
        authenticator: Some(Box::new(ControllerAuthenticator { shard: shard.clone() })),
        initial_users: security.initial_users.clone(),
    }
}

/// The controller listener authenticates as a broker's does, and then lets only nodes speak.
struct ControllerAuthenticator {
    shard: Rc<Shard>,
}

impl Authenticator for ControllerAuthenticator {
    fn authenticate(
        &self,
        listener: Rc<str>,
        socket: Rc<dyn Stream>,
        image: Arc<Image>,
    ) -> LocalBoxFuture<'_, Option<AuthenticatedPeer>> {
        Box::pin(async move {
            let (shard, peer) = (self.shard.clone(), socket.peer_address().ok()?);
            // A node sends nothing more until its login is answered, so the reader ends empty.
            let transport = Transport::bare(
                socket,
                FrameReader::new(shard.node.settings.network.socket_request_max_bytes),
            );
            let (Transport { stream, .. }, identity) =
                authentication::authenticate(&shard, &listener, (transport, peer), &|| {
                    image.clone()
                })
                .await?;
            Some(AuthenticatedPeer {
                stream,
                check: Box::new(move |image| authorize(&shard, &identity, image)),
            })
        })
    }
}

fn authorize(shard: &Shard, identity: &Identity, image: &Image) -> Authorization {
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
