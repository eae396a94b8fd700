//! One node's part in its cluster. It all runs on one shard.
//!
//! A controller has the metadata from its own copy of the Raft log. A node that is only a broker
//! fetches it from the active controller, and keeps it in memory.

mod bootstrap;
mod lease;
mod observer;
mod registration;
mod rejoin;

use std::{convert::Infallible, future::pending, rc::Rc, sync::Arc, time::Duration};

use futures_lite::future::or;
use futures_util::FutureExt;
use ringmill_core::{
    UniqueId,
    runtime::{Listener, LocalBoxFuture},
};

pub use self::{lease::Lease, registration::Registration};
use crate::{
    cluster::{Cluster, ClusterConfig},
    controller::Controller,
    error::ControllerError,
    messages::Request,
    metadata::{Endpoint, Image, Member, MetadataVersions},
    network::{self, ControllerChannel},
    quorum,
};

const INITIAL_USERS_RETRY: Duration = Duration::from_secs(1);

/// Runs until it fails. Only a controller that is on its own may be without `listeners`, of
/// which each has its name, and the first is announced.
// Boxed, so that it is compiled here and not in each crate that calls it.
pub fn run_member<'a>(
    cluster: &'a Rc<Cluster>,
    listeners: &'a [(&'a str, &'a dyn Listener)],
) -> LocalBoxFuture<'a, ControllerError> {
    Box::pin(async move {
        let following = async {
            match &cluster.config.controller {
                Some(endpoint) => run_controller(cluster, endpoint, listeners).await,
                None => observer::follow(cluster).await,
            }
        };
        let following = or(following, add_initial_users(cluster).map(Ok));
        let Err(error) = or(following, bootstrap::refuse_other_cluster(cluster)).await;
        error
    })
}

async fn run_controller(
    cluster: &Rc<Cluster>,
    endpoint: &Endpoint,
    listeners: &[(&str, &dyn Listener)],
) -> Result<Infallible, ControllerError> {
    let ClusterConfig { node_id, directory_id, .. } = cluster.config;
    let own = Member {
        raft_id: Member::raft_id_of(directory_id),
        node_id,
        directory_id,
        endpoint: endpoint.clone(),
        is_voter: true,
        bootstraps_alone: false,
        versions: MetadataVersions::SUPPORTED,
    };
    cluster.status.own.replace(Some(own.clone()));
    let accepting = network::accept_all(cluster, listeners).map(Ok);
    let controlling = async {
        let bound = listeners.first().and_then(|(_, listener)| listener.local_address().ok());
        let bootstraps_alone = bootstrap::lists_only_itself(cluster, &own, bound).await;
        run_with_log(cluster, Member { bootstraps_alone, ..own }).await
    };
    or(or(accepting, controlling), bootstrap::refuse_taken_address(cluster, endpoint)).await
}

/// Runs the controller, and again with a new log whenever its log turns out to be unusable.
async fn run_with_log(cluster: &Rc<Cluster>, own: Member) -> Result<Infallible, ControllerError> {
    use ControllerError::{LogDamaged, LogDiverged, LogMissing, LogRolledBack};
    let mut opened = bootstrap::open_or_bootstrap(cluster, &own).await;
    loop {
        let quorum = match opened {
            Err(problem @ (LogDamaged { .. } | LogMissing { .. } | LogRolledBack { .. })) => {
                rejoin::with_new_log(cluster, &own, problem).await?
            }
            Err(LogDiverged) => {
                tracing::warn!("{LogDiverged}");
                cluster.forget_log();
                quorum::quarantine(cluster.runtime.disk(), &cluster.config.directory).await?;
                return Err(ControllerError::MustRestart);
            }
            other => other?,
        };
        let (raft_id, directory_id) = (quorum.own_id(), quorum.own_directory_id());
        let own = Member { raft_id, directory_id, ..own.clone() };
        cluster.status.own.replace(Some(own.clone()));
        let running = Controller::new(cluster.clone(), quorum, &own).run(own.bootstraps_alone);
        let Err(error) = or(running, bootstrap::stay_member(cluster, own).map(Ok)).await;
        opened = Err(error);
    }
}

async fn add_initial_users(cluster: &Rc<Cluster>) -> Infallible {
    let users = &cluster.security.initial_users;
    let is_ready = |image: &Arc<Image>| image.cluster_id() != UniqueId::NONE;
    while !users.is_empty() && !cluster.image.until(is_ready).await.users().have_begun() {
        ControllerChannel::new(cluster, Duration::ZERO)
            .ask(&Request::AddInitialUsers(users.clone()))
            .await;
        cluster.runtime.sleep(INITIAL_USERS_RETRY).await;
    }
    pending().await
}
