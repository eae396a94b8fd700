//! What whoever starts the replicas says of them.

use std::{rc::Rc, sync::Arc, time::Duration};

use ringmill_controller::Lease;
use ringmill_core::{BrokerEpoch, BrokerId, throttle::Throttle};
use ringmill_net::Connector;
use ringmill_remote::{Bucket, Reader, cluster::Ownership};

/// Named as the `replica.*` settings are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchLimits {
    pub lag_time_max: Duration,
    pub fetch_wait_max: Duration,
    pub fetch_backoff: Duration,
    pub fetch_max_bytes: i32,
    pub fetch_response_max_bytes: i32,
    pub socket_timeout: Duration,
}

#[derive(Clone)]
pub struct ReplicaConfig {
    pub node_id: BrokerId,
    pub broker_epoch: BrokerEpoch,
    /// The listener on which other brokers are reached.
    pub listener: String,
    pub connector: Connector,
    pub limits: FetchLimits,
    /// Their logs may use the disk space that is kept free when others are refused.
    pub topics_with_reserve: &'static [&'static str],
    /// All shards of a broker share these three.
    pub lease: Arc<Lease>,
    pub leader_throttle: Arc<Throttle>,
    pub follower_throttle: Arc<Throttle>,
    pub remote: Option<RemoteTier>,
}

/// One shard's way to the bucket.
#[derive(Clone)]
pub struct RemoteTier {
    pub bucket: Rc<Bucket>,
    pub reader: Rc<Reader>,
    pub ownership: Arc<Ownership>,
}

/// What the topic's settings mean for a replica.
#[derive(Clone, Copy)]
pub struct Policy {
    pub min_isr: usize,
    pub is_throttled_as_leader: bool,
    pub is_throttled_as_follower: bool,
}
