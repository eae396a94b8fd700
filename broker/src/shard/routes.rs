//! Where each partition lives, as the connections of one shard know it.

use std::{hash::Hash, rc::Rc, sync::Arc};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ringmill_config::TopicSettings;
use ringmill_controller::metadata::{Partition, Topic};
use ringmill_core::{LeaderEpoch, PartitionId, ShardId, TopicId};
use rustc_hash::FxHashMap;

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Bytes),
    Id(TopicId),
}

pub struct Routes {
    shard_count: usize,
    by_name: FxHashMap<Box<[u8]>, Rc<Route>>,
    by_id: FxHashMap<TopicId, Rc<Route>>,
    partition_count: usize,
}

struct Route {
    topic: Arc<Topic>,
    settings: TopicSettings,
    is_internal: bool,
}

/// A partition that exists, on this broker or not.
pub struct PartitionRoute<'a> {
    pub id: PartitionId,
    pub owner: ShardId,
    pub partition: &'a Partition,
    pub settings: &'a TopicSettings,
    /// Only coordinators write to it.
    pub is_internal: bool,
}

/// The leader epoch that a client believes in. It sends -1 if it has none.
pub fn believed_epoch(sent: i32) -> Option<LeaderEpoch> {
    (sent != -1).then_some(LeaderEpoch(sent))
}

impl Routes {
    pub fn new(shard_count: usize) -> Routes {
        let (by_name, by_id) = Default::default();
        Routes { shard_count, by_name, by_id, partition_count: 0 }
    }

    pub fn find(&self, topic: &TopicKey, index: i32) -> Result<PartitionRoute<'_>, ResponseError> {
        let unknown = ResponseError::UnknownTopicOrPartition;
        let route = match topic {
            TopicKey::Name(name) => self.by_name.get(&name[..]).ok_or(unknown)?,
            TopicKey::Id(id) => self.by_id.get(id).ok_or(ResponseError::UnknownTopicId)?,
        };
        let partition = route.topic.partitions.get(index as usize).ok_or(unknown)?;
        let id = PartitionId { topic: route.topic.id, index };
        Ok(PartitionRoute {
            id,
            owner: self.owner(partition),
            partition,
            settings: &route.settings,
            is_internal: route.is_internal,
        })
    }

    pub fn owner(&self, partition: &Partition) -> ShardId {
        ShardId(partition.slot.number as usize % self.shard_count)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn insert(&mut self, topic: Arc<Topic>, settings: TopicSettings, is_internal: bool) {
        self.partition_count += topic.partitions.len();
        let route = Rc::new(Route { is_internal, topic, settings });
        self.by_name.insert(route.topic.name.as_bytes().into(), route.clone());
        self.by_id.insert(route.topic.id, route);
    }

    pub fn remove(&mut self, topic: &Topic) {
        self.by_id.remove(&topic.id);
        self.by_name.remove(topic.name.as_bytes());
        self.partition_count -= topic.partitions.len();
    }
}
