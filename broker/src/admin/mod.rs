//! The APIs that touch no log: one file each, or one for a few that belong together.
//!
//! A request can hold a million tiny fields. So repeats are answered once, sets are ordered rather
//! than hashed (a client could choose colliding names), and a reply is built without yielding:
//! that way a shard holds one huge reply at a time, not one for each connection.

pub mod acls;
pub mod alter_configs;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_quorum;
pub mod describe_topic_partitions;
mod disk_room;
pub mod elect_leaders;
pub mod find_coordinator;
pub mod init_producer_id;
pub mod internal_topics;
pub mod membership;
pub mod metadata;
pub mod per_topic;
pub mod quotas;
pub mod reassignments;
#[cfg(test)]
mod tests;
pub mod users;
pub mod wire;

use std::{sync::Arc, time::Duration};

pub use init_producer_id::ProducerIds;
use kafka_protocol::{ResponseError, messages::BrokerId};
use ringmill_config::Settings;
use ringmill_controller::{
    ControllerHandle,
    metadata::{Broker, BrokerState, Endpoint, Image, Partition},
};
use ringmill_core::runtime::Runtime;

use crate::node::Dirs;

/// How long a request that a client makes in passing waits for the controller. The requests behind
/// it on its connection wait too, and they must be served even when there is no quorum.
const BRIEFLY: Duration = Duration::from_secs(1);

/// What a handler may know of the broker and of the request's connection.
pub struct Call<'a> {
    pub runtime: &'a Runtime,
    pub settings: &'a Settings,
    pub dirs: &'a Dirs,
    /// The metadata when the request arrived.
    pub image: Arc<Image>,
    pub latest_image: &'a dyn Fn() -> Arc<Image>,
    pub controller: &'a ControllerHandle,
    pub producer_ids: &'a ProducerIds,
    /// The name of the listener that the client connected to.
    pub listener: &'a str,
    pub version: i16,
}

impl Call<'_> {
    /// The brokers that this client can reach, and where.
    fn brokers(&self) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        self.registered_brokers().filter(|(broker, _)| broker.state != BrokerState::Fenced)
    }

    fn registered_brokers(&self) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        self.image.brokers().filter_map(|broker| Some((broker, broker.endpoint(self.listener)?)))
    }

    /// A partition's leader and its error code, as this client is to see them.
    fn leader_of(&self, partition: &Partition) -> (BrokerId, i16) {
        match partition.leader.and_then(|id| self.image.broker(id)) {
            Some(broker) if broker.endpoint(self.listener).is_some() => (broker.id.0.into(), 0),
            Some(_) => ((-1).into(), ResponseError::ListenerNotFound.code()),
            None => ((-1).into(), ResponseError::LeaderNotAvailable.code()),
        }
    }

    fn offline_replicas(&self, partition: &Partition) -> Vec<BrokerId> {
        let is_offline =
            |id| self.image.broker(id).is_none_or(|it| it.state == BrokerState::Fenced);
        partition
            .replicas
            .iter()
            .filter(|&&id| is_offline(id) || partition.offline.contains(&id))
            .map(|id| id.0.into())
            .collect()
    }

    async fn briefly<T>(&self, asking: impl Future<Output = T>) -> Option<T> {
        self.runtime.until(self.runtime.now() + BRIEFLY, asking).await
    }

    /// Clients send their admin requests to "the controller". Any broker takes them, so as in
    /// Kafka a random one is named, which spreads the load.
    fn nominal_controller(&self) -> BrokerId {
        let turn = (self.runtime.random() as usize).checked_rem(self.brokers().count());
        let broker = turn.and_then(|turn| self.brokers().nth(turn));
        wire::broker_or_none(broker.map(|(broker, _)| broker.id))
    }
}
