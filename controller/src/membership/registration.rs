//! A broker's side of its session with the controller: register, send heartbeats, hand over.

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use futures_lite::future::or;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use ringmill_core::{BrokerEpoch, sync::Latest};

use super::Lease;
use crate::{
    cluster::{Cluster, ControllerLocation},
    error::ControllerError,
    messages::{Answer, BrokerIdAndEpoch, Heartbeat, Reply, Request},
    metadata::{Broker, BrokerState, Image},
    network::ControllerChannel,
    requests::NewBroker,
};

const REGISTER_PAUSE: Duration = Duration::from_millis(200);
const RETURN_PAUSE: Duration = Duration::from_millis(50);
const SHUTDOWN_PAUSE: Duration = Duration::from_millis(10);

/// A broker is fenced from its registration until its first heartbeat.
pub struct Registration {
    cluster: Rc<Cluster>,
    channel: ControllerChannel,
    sender: BrokerIdAndEpoch,
}

impl Registration {
    /// On return the cluster's image has the registration, and all from before it.
    pub async fn new(cluster: &Rc<Cluster>, broker: NewBroker) -> Result<Self, ControllerError> {
        let (runtime, id, incarnation) = (&cluster.runtime, broker.id, broker.incarnation);
        let (mut channel, request) =
            (ControllerChannel::new(cluster, Duration::ZERO), Request::Register(broker));
        // An image from this node's own log may have diverged. One that has moved on since has not.
        let (unchecked, mut deadline) = (cluster.image.get().index(), None);
        loop {
            let answer = channel.ask(&request).await;
            let refusal = match answer.reply {
                Reply::Registered(epoch) => {
                    let index = answer.index.max(unchecked + 1);
                    let image = cluster.image.until(|image| image.index() >= index).await;
                    // The quorum that answered may have been rolled back or replaced since.
                    if image.broker(id).is_none_or(|it| it.incarnation != incarnation) {
                        runtime.sleep(REGISTER_PAUSE).await;
                        continue;
                    }
                    return Ok(Registration {
                        cluster: cluster.clone(),
                        channel,
                        sender: BrokerIdAndEpoch { id, epoch },
                    });
                }
                Reply::Refused(refusal) => refusal,
                _ => return Err(ControllerError::BadMetadata("no epoch was given".to_owned())),
            };
            let deadline = *deadline.get_or_insert_with(|| {
                tracing::warn!("cannot register yet: {refusal}");
                runtime.now() + cluster.config.timeouts.registration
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

    /// Keeps the broker active while it is fit to serve. `published` is the image that all its
    /// shards have.
    pub async fn send_heartbeats(
        &mut self,
        published: &Latest<Arc<Image>>,
        lease: &Lease,
    ) -> Infallible {
        let (cluster, own) = (self.cluster.clone(), self.sender.id);
        loop {
            let unfit = cluster.is_unfit_to_serve.until(|&is_unfit| is_unfit).map(drop);
            // A heartbeat that was given up on can arrive after the broker has returned.
            let is_stopping = |it: &Broker| matches!(it.state, BrokerState::Stopping { .. });
            let stopping = published.until(|it| it.broker(own).is_some_and(is_stopping)).map(drop);
            or(or(unfit, stopping), self.stay_active(published, lease).map(drop)).await;
            lease.bound(cluster.runtime.now());
            self.stay_fenced(published).await;
        }
    }

    /// Hands over as for a shutdown. It ends once the broker is fit again and knows that it is fenced.
    async fn stay_fenced(&mut self, published: &Latest<Arc<Image>>) {
        let (cluster, mut fenced_at) = (self.cluster.clone(), None);
        let (runtime, config) = (&cluster.runtime, &cluster.config);
        loop {
            // This node's own controller may be stuck too, and has no timeout.
            let location = cluster.location.get();
            let deposed = cluster.location.until(|now| {
                matches!(location, ControllerLocation::Local { .. }) && *now != location
            });
            let heartbeat = self.heartbeat(published.get().index(), true);
            if let Some(Answer { index, reply: Reply::MayStop(true) | Reply::Refused(_) }) =
                or(heartbeat.map(Some), deposed.map(|_| None)).await
            {
                fenced_at.get_or_insert(index);
            }
            if cluster.is_unfit_to_serve.get() {
                let fit = cluster.is_unfit_to_serve.until(|&is_unfit| !is_unfit);
                runtime.until(runtime.now() + config.timeouts.heartbeat_interval, fit).await;
                continue;
            }
            runtime.sleep(RETURN_PAUSE).await;
            if fenced_at.is_some_and(|index| published.get().index() >= index) {
                return;
            }
        }
    }

    async fn stay_active(&mut self, published: &Latest<Arc<Image>>, lease: &Lease) -> Infallible {
        let (cluster, own) = (self.cluster.clone(), self.sender.id);
        let (runtime, config) = (&cluster.runtime, &cluster.config);
        loop {
            let (reported, sent_at) = (published.get().index(), runtime.now());
            lease.bound(sent_at + config.timeouts.heartbeat_interval);
            let answer = self.heartbeat(reported, false).await;
            if let Reply::Refused(refusal) = answer.reply {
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
            let renewing = async {
                // After a gap, others may lead what the shards think that they do.
                if !lease.holds(runtime.now()) {
                    published.until(|it| it.index() >= answer.index).await;
                }
                let end = sent_at + config.timeouts.session;
                lease.renew((!cluster.is_active_controller()).then_some(end));
                std::future::pending().await
            };
            or(renewing, or(cluster.pause(config.timeouts.heartbeat_interval), news.map(drop)))
                .await;
        }
    }

    /// Completes when other brokers lead what they can of this one's partitions, and all know it.
    pub async fn controlled_shutdown(&mut self, published: &Latest<Arc<Image>>) {
        while let Reply::MayStop(false) = self.heartbeat(published.get().index(), true).await.reply
        {
            self.cluster.runtime.sleep(SHUTDOWN_PAUSE).await;
        }
    }

    async fn heartbeat(&mut self, published_index: u64, wants_to_stop: bool) -> Answer {
        let heartbeat = Heartbeat { sender: self.sender, published_index, wants_to_stop };
        self.channel.ask(&Request::Heartbeat(heartbeat)).await
    }
}
