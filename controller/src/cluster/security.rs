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
    pub connector: Connector,
    pub authenticator: Option<Box<dyn Authenticator>>,
    /// They are created if the cluster has never had a user.
    pub initial_users: Vec<UserChange>,
}

pub trait Authenticator {
    /// Authenticates a new connection. After `None` it has logged why not.
    fn authenticate(
        &self,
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
