//! Where each partition lives, as the connections of one shard know it.

use std::{hash::Hash, rc::Rc, sync::Arc};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ringmill_config::TopicSettings;
use ringmill_controller::metadata::{Partition, Topic};
use ringmill_core::{LeaderEpoch, PartitionId, ShardId, TopicId};
use rustc_hash::FxHashMap;

use super::Place;

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Bytes),
    Id(TopicId),
}

#[derive(Default)]
pub struct Routes {
    by_name: FxHashMap<Box<[u8]>, Rc<Route>>,
    by_id: FxHashMap<TopicId, Rc<Route>>,
    partition_count: usize,
}

#[derive(Clone)]
struct Route {
    topic: Arc<Topic>,
    places: Arc<[Place]>,
    settings: TopicSettings,
    is_internal: bool,
}

/// A partition that exists, on this broker or not.
pub struct PartitionRoute<'a> {
    pub id: PartitionId,
    pub owner: ShardId,
    /// See [`Place::takes_writes`]. It spares a write the look at `partition`.
    pub takes_writes: bool,
    pub partition: &'a Arc<Partition>,
    pub settings: &'a TopicSettings,
    /// Only coordinators write to it.
    pub is_internal: bool,
}

/// The leader epoch that a client believes in. It sends -1 if it has none.
pub fn believed_epoch(sent: i32) -> Option<LeaderEpoch> {
    (sent != -1).then_some(LeaderEpoch(sent))
}

impl Routes {
    pub fn find(&self, topic: &TopicKey, index: i32) -> Result<PartitionRoute<'_>, ResponseError> {
        let unknown = ResponseError::UnknownTopicOrPartition;
        let route = match topic {
            TopicKey::Name(name) => self.by_name.get(&name[..]).ok_or(unknown)?,
            TopicKey::Id(id) => self.by_id.get(id).ok_or(ResponseError::UnknownTopicId)?,
        };
        let place = route.places.get(index as usize).ok_or(unknown)?;
        Ok(PartitionRoute {
            id: PartitionId { topic: route.topic.id, index },
            owner: place.shard(),
            takes_writes: place.takes_writes,
            partition: &route.topic.partitions[index as usize],
            settings: &route.settings,
            is_internal: route.is_internal,
        })
    }

    pub fn owner(&self, id: PartitionId) -> Option<ShardId> {
        Some(self.by_id.get(&id.topic)?.places.get(id.index as usize)?.shard())
    }

    pub fn move_to(&mut self, id: PartitionId, shard: ShardId) {
        let mut route = Route::clone(&self.by_id[&id.topic]);
        Arc::make_mut(&mut route.places)[id.index as usize].move_to(shard);
        self.remove(&route.topic);
        self.insert((route.topic, route.places), route.settings, route.is_internal);
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn insert(
        &mut self,
        (topic, places): (Arc<Topic>, Arc<[Place]>),
        settings: TopicSettings,
        is_internal: bool,
    ) {
        self.partition_count += topic.partitions.len();
        let route = Rc::new(Route { is_internal, topic, places, settings });
        self.by_name.insert(route.topic.name.as_bytes().into(), route.clone());
        self.by_id.insert(route.topic.id, route);
    }

    pub fn remove(&mut self, topic: &Topic) {
        self.by_id.remove(&topic.id);
        self.by_name.remove(topic.name.as_bytes());
        self.partition_count -= topic.partitions.len();
    }
}
