//! What all shards of a process share.

use std::sync::Arc;

use ringmill_config::Settings;
use ringmill_controller::{ControllerHandle, Lease};
use ringmill_core::{runtime::NodeClock, throttle::Throttle};
use ringmill_remote::{Throttles, cluster::Ownership};

use super::loads::Loads;
use crate::{count_limit::CountLimit, limits::Limits, log_dirs::LogDirs, stalls::Stalls};

pub struct Node {
    /// As the node was started. [`Shard::live_settings`](super::Shard::live_settings) has later
    /// changes.
    pub settings: Settings,
    pub limits: Limits,
    pub controller: ControllerHandle,
    /// Open connections of clients and followers.
    pub connections: CountLimit,
    pub dirs: LogDirs,
    pub clock: NodeClock,
    pub stalls: Arc<Stalls>,
    pub lease: Arc<Lease>,
    pub loads: Loads,
    pub leader_throttle: Arc<Throttle>,
    pub follower_throttle: Arc<Throttle>,
    pub remote_throttles: Arc<Throttles>,
    pub bucket_ownership: Arc<Ownership>,
}

impl Node {
    pub fn new(settings: Settings, limits: Limits, controller: ControllerHandle) -> Node {
        Node {
            controller,
            connections: CountLimit::new(limits.connections),
            dirs: LogDirs::new(&settings, limits.shards),
            clock: NodeClock::default(),
            stalls: Arc::new(Stalls::new(settings.storage.dirs().count(), limits.shards)),
            lease: Arc::default(),
            loads: Loads::new(limits.shards),
            leader_throttle: Arc::default(),
            follower_throttle: Arc::default(),
            remote_throttles: Arc::default(),
            bucket_ownership: Arc::default(),
            settings,
            limits,
        }
    }
}
