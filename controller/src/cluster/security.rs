//! How a node proves itself to controllers, and how a controller checks its callers.

use std::{rc::Rc, sync::Arc};

use ringmill_core::runtime::{LocalBoxFuture, Stream};
use ringmill_net::Connector;

use crate::{
    metadata::Image,
    requests::{Refusal, UserChange},
};

/// The default trusts whoever can reach the controller listener.
#[derive(Default)]
pub struct ControllerSecurity {
    /// By the name of the controller listener that it is for.
    pub connectors: Vec<(String, Connector)>,
    pub authenticator: Option<Box<dyn Authenticator>>,
    /// They are created if the cluster has never had a user.
    pub initial_users: Vec<UserChange>,
}

impl ControllerSecurity {
    /// While a cluster changes listeners, each node is reached on the one that it has announced.
    pub(crate) fn connector(&self, listener: &str) -> Connector {
        let named = self.connectors.iter().find(|(name, _)| name == listener);
        named
            .or(self.connectors.first())
            .map(|(_, connector)| connector.clone())
            .unwrap_or_default()
    }
}

pub trait Authenticator {
    /// Authenticates a new connection. After `None` it has logged why not.
    fn authenticate(
        &self,
        listener: Rc<str>,
        socket: Rc<dyn Stream>,
        image: Arc<Image>,
    ) -> LocalBoxFuture<'_, Option<AuthenticatedPeer>>;
}

pub struct AuthenticatedPeer {
    pub stream: Rc<dyn Stream>,
    /// Asked before each request, since rights change and sessions end.
    pub check: Box<dyn Fn(&Image) -> Authorization>,
}

pub enum Authorization {
    Allowed,
    Denied(Refusal),
    /// It must connect, and so log in, again.
    Expired,
}
