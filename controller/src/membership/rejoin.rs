//! A controller whose log cannot be used starts a new one, and keeps the rest of its data directory.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::{
    cluster::{Cluster, ControllerLocation},
    error::ControllerError,
    metadata::{Endpoint, Member},
    network::{PeerLog, describe_log},
    quorum::{self, Quorum, rollback::voter_nodes},
};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Leaves the old log alone until another controller has shown that there are other voters. Fails
/// with `problem` if there are none.
pub async fn with_new_log(
    cluster: &Cluster,
    own: &Member,
    problem: ControllerError,
) -> Result<Quorum, ControllerError> {
    if own.bootstraps_alone {
        return Err(problem);
    }
    let (runtime, directory) = (&cluster.runtime, &cluster.config.directory);
    cluster.forget_log();
    cluster.set_location(ControllerLocation::Unknown);
    let members = find_members(cluster, &problem).await;
    let is_own = |it: &&Member| it.node_id == own.node_id && it.is_in_directory(own.directory_id);
    let own = match (
        members.iter().filter(|it| it.is_voter).rfind(is_own),
        voter_nodes(&members).len(),
    ) {
        (Some(_), 1) => return Err(problem),
        // The other could not replace it alone. That one has all that has committed, and no leader
        // is elected without it.
        (Some(old), 2) => {
            Member { raft_id: old.raft_id, directory_id: old.directory_id, ..own.clone() }
        }
        _ => own.with_new_log(runtime.random()),
    };
    tracing::warn!("this controller copies the metadata from the others again: {problem}");
    quorum::quarantine(runtime.disk(), directory).await?;
    Quorum::create(runtime, directory, &own, Vec::new()).await
}

/// Gives none if only a controller of an earlier release answers.
async fn find_members(cluster: &Cluster, problem: &ControllerError) -> Vec<Member> {
    let (runtime, image) = (&cluster.runtime, cluster.image.get());
    let ask = async |endpoint: &Endpoint| loop {
        match describe_log(cluster, endpoint).await {
            Some((_, PeerLog::Known(log))) if !log.members.is_empty() => return log.members,
            Some((_, PeerLog::Unknown)) => return Vec::new(),
            _ => runtime.sleep(RETRY_PAUSE).await,
        }
    };
    let seeds = cluster.config.seeds.iter().map(|(_, endpoint)| endpoint);
    let endpoints = seeds.chain(image.members().iter().map(|it| &it.endpoint));
    let mut calls = FuturesUnordered::from_iter(endpoints.map(ask));
    loop {
        match runtime.until(runtime.now() + WARN_EVERY, calls.next()).await {
            Some(members) => return members.unwrap_or_default(),
            None => tracing::warn!("waiting for a controller that has the metadata: {problem}"),
        }
    }
}
