//! What the cluster knows about its brokers and topics, and the records that change it.

mod image;
pub(crate) mod records;
mod slots;

use std::{collections::BTreeMap, sync::Arc};

pub use image::Image;
use ringmill_core::{BrokerId, LeaderEpoch, TopicId, UniqueId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: BrokerId,
    pub directory_id: UniqueId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

/// Where clients of one listener reach a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Only the settings that override the broker's.
    pub configs: BTreeMap<String, String>,
    /// By partition index. Never empty.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Never empty. The first is the preferred leader.
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: i32,
    /// A broker puts the partition on shard `slot % shard_count`.
    ///
    /// Fixed at creation, as the smallest number that no other partition with the same preferred
    /// leader has. Each broker's leaders thus spread evenly over any number of shards, and brokers
    /// with equal counts replicate core to core.
    pub slot: u32,
}

/// One topic id that was created (no `before`), deleted (no `after`) or altered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicChange {
    pub before: Option<Arc<Topic>>,
    pub after: Option<Arc<Topic>>,
}
