//! The APIs that touch no log: one file each, with one `handle(call, request)`.
//!
//! A request can hold a million tiny fields. So repeats are answered once, sets are ordered rather
//! than hashed (a client could choose colliding names), and a reply is built without yielding:
//! that way a shard holds one huge reply at a time, not one for each connection.

pub mod create_partitions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_topic_partitions;
mod disk_room;
pub mod find_coordinator;
pub mod init_producer_id;
pub mod metadata;
mod per_topic;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;

pub use init_producer_id::ProducerIds;
use ringmill_core::runtime::Runtime;
use ringmill_replication::{
    controller::ControllerHandle,
    metadata::{Broker, Endpoint, Image},
};

use crate::settings::Settings;

/// What a handler may know of the broker and of the request's connection.
pub struct Call<'a> {
    pub runtime: &'a Runtime,
    pub settings: &'a Settings,
    /// The metadata when the request arrived.
    pub image: Arc<Image>,
    pub controller: &'a ControllerHandle,
    pub producer_ids: &'a ProducerIds,
    /// The name of the listener that the client connected to.
    pub listener: &'a str,
    pub version: i16,
}

impl Call<'_> {
    /// The brokers that this client can reach, and where.
    fn brokers(&self) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        self.image.brokers().filter_map(|broker| {
            let endpoint = broker.endpoints.iter().find(|it| it.listener == self.listener)?;
            Some((broker, endpoint))
        })
    }

    /// Clients send their admin requests to "the controller". Any broker takes them, so as in
    /// Kafka a random one is named, which spreads the load.
    fn nominal_controller(&self) -> kafka_protocol::messages::BrokerId {
        let turn = (self.runtime.random() as usize).checked_rem(self.brokers().count());
        let broker = turn.and_then(|turn| self.brokers().nth(turn));
        wire::broker_or_none(broker.map(|(broker, _)| broker.id))
    }
}
