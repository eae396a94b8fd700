//! Asks another controller how its metadata log stands.

use ringmill_core::BrokerId;

use super::Connection;
use crate::{
    cluster::Cluster,
    messages::{BootstrapState, Reply, Request},
    metadata::{Endpoint, MetadataVersions},
    quorum::rollback::LogState,
};

pub enum PeerLog {
    Known(LogState),
    /// An earlier release does not describe it.
    Unknown,
    Absent,
}

/// `None` if no controller of this cluster answers there, or if it is still reading its disk.
pub async fn describe_log(cluster: &Cluster, at: &Endpoint) -> Option<(BrokerId, PeerLog)> {
    let mut connection = Connection::open(cluster, at).await.ok()?;
    let request = match connection.newest_version >= MetadataVersions::RECOVERY {
        true => Request::DescribeLog(()),
        false => Request::Status(()),
    };
    match connection.call(&request, cluster.config.timeouts.request).await.ok()?.reply {
        Reply::Log((node, log)) => Some((node, log.map_or(PeerLog::Absent, PeerLog::Known))),
        Reply::Status(status) => match status.bootstrap {
            BootstrapState::Bootstrapped { .. } => Some((status.member.node_id, PeerLog::Unknown)),
            BootstrapState::Empty { .. } => Some((status.member.node_id, PeerLog::Absent)),
            BootstrapState::Unknown => None,
        },
        _ => None,
    }
}

/// Whether the controller there is of a quorum that has replaced this node's.
pub async fn is_superseded_at(cluster: &Cluster, at: &Endpoint) -> bool {
    let Some((_, PeerLog::Known(other))) = describe_log(cluster, at).await else { return false };
    cluster.status.log.borrow().as_ref().is_some_and(|own| own.is_superseded_by(&other))
}
