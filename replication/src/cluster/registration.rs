//! A broker's side of its session with the controller: register, send heartbeats, hand over.

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use futures_lite::future::or;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use ringmill_core::{BrokerEpoch, sync::Latest};

use super::{Cluster, Line};
use crate::{
    controller::{ControllerError, NewBroker},
    metadata::{Broker, BrokerState, Image},
    peer::messages::{Heartbeat, Reply, Request, Sender},
};

const REGISTER_PAUSE: Duration = Duration::from_millis(200);
const HAND_OVER_PAUSE: Duration = Duration::from_millis(10);

/// A broker is fenced from its registration until its first heartbeat.
pub struct Registration {
    cluster: Rc<Cluster>,
    line: Line,
    sender: Sender,
}

impl Registration {
    /// On return the cluster's image has the registration, and all from before it.
    pub async fn new(cluster: &Rc<Cluster>, broker: NewBroker) -> Result<Self, ControllerError> {
        let (runtime, id) = (&cluster.runtime, broker.id);
        let (mut line, request) = (Line::new(cluster, Duration::ZERO), Request::Register(broker));
        let mut deadline = None;
        loop {
            let answer = line.ask(&request).await;
            let refusal = match answer.reply {
                Reply::Registered(epoch) => {
                    cluster.image.until(|image| image.index() >= answer.index).await;
                    return Ok(Registration {
                        cluster: cluster.clone(),
                        line,
                        sender: Sender { id, epoch },
                    });
                }
                Reply::Refused(refusal) => refusal,
                _ => return Err(ControllerError::BadMetadata("no epoch was given".to_owned())),
            };
            let deadline = *deadline.get_or_insert_with(|| {
                tracing::warn!("cannot register yet: {refusal}");
                runtime.now() + cluster.config.registration_timeout
            });
            if refusal.error != ResponseError::DuplicateBrokerRegistration
                || runtime.now() >= deadline
            {
                return Err(refusal.into());
            }
            runtime.sleep(REGISTER_PAUSE).await;
        }
    }

    pub fn epoch(&self) -> BrokerEpoch {
        self.sender.epoch
    }

    /// Keeps the broker active. `published` is the image that all its shards have.
    pub async fn send_heartbeats(&mut self, published: &Latest<Arc<Image>>) -> Infallible {
        let (cluster, own) = (self.cluster.clone(), self.sender.id);
        loop {
            let reported = published.get().index();
            if let Reply::Refused(refusal) = self.beat(reported, false).await {
                tracing::error!(
                    "this broker serves no partitions until it is restarted: {refusal}"
                );
                return std::future::pending().await;
            }
            // Neither a broker that is stopping nor a fenced one should wait for the next turn.
            let is_waiting = |broker: &Broker| match broker.state {
                BrokerState::Stopping { since_index } => since_index > reported,
                state => broker.id == own && state == BrokerState::Fenced,
            };
            let news = published.until(|it| it.index() > reported && it.brokers().any(is_waiting));
            or(cluster.pause(cluster.config.heartbeat_interval), news.map(drop)).await;
        }
    }

    /// Completes when other brokers lead what they can of this one's partitions, and all know it.
    pub async fn hand_over(&mut self, published: &Latest<Arc<Image>>) {
        while let Reply::MayStop(false) = self.beat(published.get().index(), true).await {
            self.cluster.runtime.sleep(HAND_OVER_PAUSE).await;
        }
    }

    async fn beat(&mut self, published_index: u64, wants_to_stop: bool) -> Reply {
        let beat = Heartbeat { sender: self.sender, published_index, wants_to_stop };
        self.line.ask(&Request::Heartbeat(beat)).await.reply
    }
}
