//! A node's settings for its cluster.

use std::{path::PathBuf, time::Duration};

use ringmill_core::{BrokerId, UniqueId};

use crate::metadata::Endpoint;

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub node_id: BrokerId,
    /// The caller has fsynced it, since others may rely on it from the first answer on.
    pub directory_id: UniqueId,
    /// Set once the data directory has been part of a cluster.
    pub cluster_id: Option<UniqueId>,
    /// What clients see as the id of a cluster that this node bootstraps.
    pub chosen_id: Option<String>,
    /// Where others reach this node's controller. `None` if it is only a broker.
    pub controller: Option<Endpoint>,
    /// The controllers that the settings list, with their ids where those are given.
    pub seeds: Vec<(Option<BrokerId>, Endpoint)>,
    /// Holds a controller's log. It is created if need be; the caller keeps other processes out.
    pub directory: PathBuf,
    /// How far the log grows before a snapshot replaces it.
    pub snapshot_threshold_bytes: u64,
    /// The most partitions that the cluster may have, over all topics.
    pub max_partitions: usize,
    pub max_peer_connections: usize,
    pub timeouts: Timeouts,
    /// How often preferred leaders are elected, if at all.
    pub rebalance_interval: Option<Duration>,
    /// `None` if the controller moves no replicas by itself.
    pub auto_rebalance_delay: Option<Duration>,
    pub allows_unclean: bool,
    /// By topic.
    pub internal_replication_factors: Vec<(&'static str, usize)>,
    /// Whether a new controller asks for a vote by itself.
    pub joins_voters: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub election: Duration,
    pub request: Duration,
    pub heartbeat_interval: Duration,
    pub session: Duration,
    /// How long a broker waits for the session of another with its id to end.
    pub registration: Duration,
}
