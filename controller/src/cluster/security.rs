//! How a node proves itself to controllers, and how a controller checks its callers.

use std::{convert::Infallible, future::pending, rc::Rc, sync::Arc, time::Duration};

use ringmill_core::{
    UniqueId,
    runtime::{LocalBoxFuture, Stream},
};
use ringmill_net::Connector;

use super::{Cluster, Line};
use crate::{
    controller::{Refusal, UserChange},
    metadata::{Image, Levels},
    peer::messages::Request,
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The default trusts whoever can reach the controller listener.
#[derive(Default)]
pub struct Safeguards {
    pub connector: Connector,
    pub doorkeeper: Option<Box<dyn Doorkeeper>>,
    /// They are created if the cluster has never had a user.
    pub first_users: Vec<UserChange>,
}

pub trait Doorkeeper {
    /// Authenticates a new connection. After `None` it has logged why not.
    fn admit(
        &self,
        socket: Rc<dyn Stream>,
        image: Arc<Image>,
    ) -> LocalBoxFuture<'_, Option<Visitor>>;
}

pub struct Visitor {
    pub stream: Rc<dyn Stream>,
    /// Asked before each request, since rights change and sessions end.
    pub check: Box<dyn Fn(&Image) -> Standing>,
}

pub enum Standing {
    Node,
    Stranger(Refusal),
    /// It must connect, and so log in, again.
    Expired,
}

pub(super) async fn add_first_users(cluster: &Rc<Cluster>) -> Infallible {
    let users = &cluster.safeguards.first_users;
    let is_ready = |image: &Arc<Image>| {
        image.cluster_id() != UniqueId::NONE && image.node_below(Levels::SECURITY).is_none()
    };
    while !users.is_empty() && !cluster.image.until(is_ready).await.users().have_begun() {
        Line::new(cluster, Duration::ZERO).ask(&Request::AddFirstUsers(users.clone())).await;
        cluster.runtime.sleep(RETRY_PAUSE).await;
    }
    pending().await
}
