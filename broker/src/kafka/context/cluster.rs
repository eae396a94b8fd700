//! The context of the APIs that touch no log.
//!
//! A request can hold a million tiny fields. So their handlers answer repeats once, order sets
//! rather than hash them (a client could choose colliding names), and build a reply without
//! yielding: that way a shard holds one huge reply at a time, not one for each connection.

use std::{rc::Rc, sync::Arc, time::Duration};

use kafka_protocol::{ResponseError, messages::BrokerId};
use ringmill_config::Settings;
use ringmill_controller::{
    ControllerHandle,
    metadata::{Broker, BrokerState, Endpoint, Image, Partition, quotas::QuotaType},
};
use ringmill_core::runtime::Runtime;

use super::HandlerContext;
use crate::{
    kafka::client::Client,
    log_dirs::LogDirs,
    services::{producer_ids::ProducerIds, quotas::Account},
    shard::Shard,
    wire,
};

/// How long a request that a client makes in passing waits for the controller. The requests behind
/// it on its connection wait too, and they must be served even when there is no quorum.
const SHORT_CONTROLLER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ClusterContext<'a> {
    pub runtime: &'a Runtime,
    pub settings: Arc<Settings>,
    pub dirs: &'a LogDirs,
    /// The metadata when the request arrived.
    pub image: Arc<Image>,
    pub latest_image: Box<dyn Fn() -> Arc<Image> + 'a>,
    pub controller: &'a ControllerHandle,
    pub producer_ids: &'a ProducerIds,
    /// The name of the listener that the client connected to.
    pub listener: Arc<str>,
    /// The client's `controller_mutation_rate`, if it has one.
    pub mutation_quota: Option<Account>,
    pub version: i16,
}

impl<'a> HandlerContext<'a> for ClusterContext<'a> {
    fn new(shard: &'a Rc<Shard>, client: &'a mut Client, version: i16) -> Self {
        ClusterContext::of(shard, client, version)
    }
}

impl<'a> ClusterContext<'a> {
    pub(super) fn of(shard: &'a Shard, client: &mut Client, version: i16) -> Self {
        ClusterContext {
            runtime: &shard.runtime,
            settings: shard.live_settings(),
            dirs: &shard.node.dirs,
            image: shard.visible_image(),
            latest_image: Box::new(|| shard.visible_image()),
            controller: &shard.node.controller,
            producer_ids: shard.local(),
            listener: client.listener.clone(),
            mutation_quota: client.quota(shard).account(QuotaType::ControllerMutation).cloned(),
            version,
        }
    }

    /// The brokers that this client can reach, and where.
    pub fn brokers(&self) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        self.registered_brokers().filter(|(broker, _)| broker.state != BrokerState::Fenced)
    }

    pub fn registered_brokers(&self) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        self.image.brokers().filter_map(|broker| Some((broker, broker.endpoint(&self.listener)?)))
    }

    /// A partition's leader and its error code, as this client is to see them.
    pub fn leader_of(&self, partition: &Partition) -> (BrokerId, i16) {
        match partition.leader.and_then(|id| self.image.broker(id)) {
            Some(broker) if broker.endpoint(&self.listener).is_some() => (broker.id.0.into(), 0),
            Some(_) => ((-1).into(), ResponseError::ListenerNotFound.code()),
            None => ((-1).into(), ResponseError::LeaderNotAvailable.code()),
        }
    }

    pub fn offline_replicas(&self, partition: &Partition) -> Vec<BrokerId> {
        let is_offline =
            |id| self.image.broker(id).is_none_or(|it| it.state == BrokerState::Fenced);
        partition
            .replicas
            .iter()
            .filter(|&&id| is_offline(id) || partition.offline.contains(&id))
            .map(|id| id.0.into())
            .collect()
    }

    pub async fn with_short_timeout<T>(&self, asking: impl Future<Output = T>) -> Option<T> {
        self.runtime.until(self.runtime.now() + SHORT_CONTROLLER_TIMEOUT, asking).await
    }

    /// Clients send their admin requests to "the controller". Any broker takes them, so as in
    /// Kafka a random one is named, which spreads the load. While there is a quota on changes to
    /// topics it is always the same, so that one broker counts them all.
    pub fn nominal_controller(&self) -> BrokerId {
        let turn = match self.image.quotas().has(QuotaType::ControllerMutation) {
            true => Some(0),
            false => (self.runtime.random() as usize).checked_rem(self.brokers().count()),
        };
        let broker = turn.and_then(|turn| self.brokers().nth(turn));
        wire::broker_or_none(broker.map(|(broker, _)| broker.id))
    }
}
