//! Where each partition lives, as one shard knows it.

use std::{rc::Rc, sync::Arc};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ringmill_core::{LeaderEpoch, PartitionId, ShardId, TopicId};
use ringmill_replication::metadata::Topic;
use ringmill_storage::{Log, ReadError, Unavailable};
use rustc_hash::FxHashMap;

use crate::settings::TopicSettings;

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

pub(super) struct Route {
    pub topic: Arc<Topic>,
    pub settings: TopicSettings,
    /// By partition index.
    pub places: Vec<Place>,
}

#[derive(Clone)]
pub(super) enum Place {
    Here(Rc<Log>),
    Elsewhere(ShardId),
    /// It is this shard's, and could not be opened.
    Offline,
}

/// A partition that exists.
pub struct Target<'a> {
    pub id: PartitionId,
    pub owner: ShardId,
    pub leader_epoch: LeaderEpoch,
    pub settings: &'a TopicSettings,
}

impl Target<'_> {
    /// Checks the epoch that a client believes in. It sends -1 if it has none.
    pub fn fenced_by(self, believed: i32) -> Result<Self, ResponseError> {
        match believed {
            -1 => Ok(self),
            _ if believed < self.leader_epoch.0 => Err(ResponseError::FencedLeaderEpoch),
            _ if believed > self.leader_epoch.0 => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(self),
        }
    }
}

impl Routes {
    /// `here` is the shard that these routes belong to.
    pub fn find(
        &self,
        topic: &TopicKey,
        index: i32,
        here: ShardId,
    ) -> Result<Target<'_>, ResponseError> {
        let unknown = ResponseError::UnknownTopicOrPartition;
        let route = match topic {
            TopicKey::Name(name) => self.by_name.get(&name[..]).ok_or(unknown)?,
            TopicKey::Id(id) => self.by_id.get(id).ok_or(ResponseError::UnknownTopicId)?,
        };
        let owner = match route.places.get(index as usize).ok_or(unknown)? {
            Place::Elsewhere(owner) => *owner,
            Place::Here(_) | Place::Offline => here,
        };
        Ok(Target {
            id: PartitionId { topic: route.topic.id, index },
            owner,
            leader_epoch: route.topic.partitions[index as usize].leader_epoch,
            settings: &route.settings,
        })
    }

    /// The log of a partition that this shard owns.
    pub fn log(&self, id: PartitionId) -> Result<&Rc<Log>, ResponseError> {
        match self.by_id.get(&id.topic).and_then(|route| route.places.get(id.index as usize)) {
            Some(Place::Here(log)) => Ok(log),
            Some(Place::Offline) => Err(ResponseError::KafkaStorageError),
            Some(Place::Elsewhere(_)) | None => Err(ResponseError::UnknownTopicOrPartition),
        }
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub(super) fn get(&self, id: TopicId) -> Option<&Route> {
        self.by_id.get(&id).map(Rc::as_ref)
    }

    pub(super) fn insert(&mut self, route: Route) {
        self.remove(route.topic.id);
        self.partition_count += route.places.len();
        let route = Rc::new(route);
        self.by_name.insert(route.topic.name.as_bytes().into(), route.clone());
        self.by_id.insert(route.topic.id, route);
    }

    pub(super) fn remove(&mut self, id: TopicId) -> Option<Rc<Route>> {
        let route = self.by_id.remove(&id)?;
        self.by_name.remove(route.topic.name.as_bytes());
        self.partition_count -= route.places.len();
        Some(route)
    }
}

pub fn error_for_unavailable(unavailable: Unavailable) -> ResponseError {
    match unavailable {
        Unavailable::Closed => ResponseError::NotLeaderOrFollower,
        Unavailable::Offline => ResponseError::KafkaStorageError,
    }
}

pub fn error_for_read(error: ReadError) -> ResponseError {
    match error {
        ReadError::Unavailable(unavailable) => error_for_unavailable(unavailable),
        ReadError::OutOfRange => ResponseError::OffsetOutOfRange,
        ReadError::Damaged(_) => ResponseError::CorruptMessage,
        ReadError::Io(_) => ResponseError::KafkaStorageError,
    }
}
