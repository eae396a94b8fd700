//! The way in for requests to this node's controller. Some are answered at once, and the rest queue.

use std::{cell::Cell, rc::Rc, time::Duration};

use futures_channel::oneshot;
use kafka_protocol::ResponseError;
use ringmill_core::{BrokerId, UniqueId};

use super::{Cluster, Event, QueuedRequest};
use crate::{
    decisions::sessions::Origin,
    messages::{Answer, BootstrapState, Reply, Request, Status, may_be_same_cluster},
    requests::Refusal,
};

/// How long a broker's request for metadata waits for a change.
pub const METADATA_WAIT: Duration = Duration::from_secs(1);

/// One connection, or one channel of this node's own.
pub struct Caller {
    cluster: Rc<Cluster>,
    /// `None` for this node itself.
    claimed_cluster: Option<UniqueId>,
    alive: Rc<()>,
    heartbeats_for: Cell<Option<BrokerId>>,
}

impl Caller {
    pub fn local(cluster: &Rc<Cluster>) -> Caller {
        let (claimed_cluster, alive, heartbeats_for) = Default::default();
        Caller { cluster: cluster.clone(), claimed_cluster, alive, heartbeats_for }
    }

    pub fn remote(cluster: &Rc<Cluster>, cluster_id: UniqueId) -> Caller {
        let mut caller = Caller::local(cluster);
        caller.claimed_cluster = Some(cluster_id);
        caller
    }

    pub async fn ask(&self, request: Request) -> Answer {
        let (cluster, status) = (&self.cluster, &self.cluster.status);
        let at_once = |reply| Answer { index: cluster.image.get().index(), reply };
        let own = || status.own.borrow().clone().expect("only a controller is asked");
        let is_ours = |id| may_be_same_cluster(id, cluster.id());
        match request {
            Request::Status(()) => {
                let bootstrap = status.bootstrap.borrow().clone();
                return at_once(Reply::Status(Status { member: own(), bootstrap }));
            }
            Request::Raft(batch) => {
                let has_log =
                    matches!(*status.bootstrap.borrow(), BootstrapState::Bootstrapped { .. });
                if batch.to_directory != own().directory_id || !is_ours(batch.cluster_id) {
                    return at_once(Reply::NotController(None));
                }
                if has_log {
                    cluster.queue.push(Event::Raft(batch));
                }
                return at_once(Reply::Done(()));
            }
            _ if !self.claimed_cluster.is_none_or(is_ours) => {
                let message = format!("it belongs to another cluster, {}", cluster.id());
                return at_once(Reply::Refused(Refusal::new(
                    ResponseError::InconsistentClusterId,
                    message,
                )));
            }
            Request::DescribeLog(()) if *status.bootstrap.borrow() != BootstrapState::Unknown => {
                return at_once(Reply::Log((cluster.config.node_id, status.log.borrow().clone())));
            }
            _ if !cluster.is_active_controller() => return at_once(cluster.referral()),
            Request::CompareClocks(reading) => {
                return at_once(Reply::Clocks(cluster.clock_readings.exchange(cluster, reading)));
            }
            Request::FetchMetadata(known) => {
                let newer = cluster.image.until(|image| image.index() > known);
                if cluster
                    .runtime
                    .until(cluster.runtime.now() + METADATA_WAIT, newer)
                    .await
                    .is_none()
                {
                    return at_once(Reply::Entries(Vec::new()));
                }
            }
            Request::Heartbeat(ref heartbeat) => self.heartbeats_for.set(Some(heartbeat.sender.id)),
            _ => {}
        }
        let (answer, answered) = oneshot::channel();
        let origin = Origin {
            connection: Rc::downgrade(&self.alive),
            is_local: self.claimed_cluster.is_none(),
        };
        cluster.queue.push_request(QueuedRequest { request, origin, answer });
        answered.await.unwrap_or_else(|_| at_once(cluster.referral()))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if let Some(broker) = self.heartbeats_for.get().filter(|_| self.claimed_cluster.is_some()) {
            self.cluster.queue.push(Event::HungUp(broker));
        }
    }
}
