//! Where connections and this node's own broker leave their requests for the controller's task.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

use futures_channel::oneshot;
use kafka_protocol::ResponseError;
use ringmill_core::{BrokerId, UniqueId, sync::Signal};

use super::{Refusal, sessions::Origin};
use crate::{
    cluster::{ClockReadings, Cluster},
    metadata::{Endpoint, Member},
    peer::messages::{
        Answer, Formation, RaftBatch, Reply, Request, Sender, Status, may_be_same_cluster,
    },
    quorum::rollback::LogState,
};

/// How long a broker's request for metadata waits for a change.
pub const METADATA_WAIT: Duration = Duration::from_secs(1);
/// Raft's messages wait while logs are compared, and beyond this many the oldest are dropped.
const MAX_HELD_EVENTS: usize = 64;

pub struct Desk {
    /// Unset on a node that is no controller.
    pub own: RefCell<Option<Member>>,
    /// Set while the controller runs.
    pub log: RefCell<Option<LogState>>,
    pub formation: RefCell<Formation>,
    pub(super) events: RefCell<Vec<Event>>,
    /// Each caller has one here at most.
    pub(super) jobs: RefCell<VecDeque<Job>>,
    pub(super) rung: Signal,
    clocks: ClockReadings,
}

pub enum Event {
    Raft(RaftBatch),
    Unreachable {
        member: u64,
        is_gone: bool,
    },
    /// The connection of this broker's heartbeats has ended.
    HungUp(BrokerId),
    /// A probe has found this broker's process gone.
    Dead(Sender),
    /// `ringmill metadata recover` has made another quorum.
    Superseded,
}

pub(super) struct Job {
    pub request: Request,
    pub origin: Origin,
    pub answer: oneshot::Sender<Answer>,
}

/// One connection, or one line of this node's own.
pub struct Caller {
    cluster: Rc<Cluster>,
    /// `None` for this node itself.
    claimed_cluster: Option<UniqueId>,
    alive: Rc<()>,
    heartbeats_for: Cell<Option<BrokerId>>,
}

impl Desk {
    pub fn new() -> Desk {
        let (own, log, events, jobs, rung, clocks) = Default::default();
        Desk { own, log, formation: RefCell::new(Formation::Unknown), events, jobs, rung, clocks }
    }

    pub fn tell(&self, event: Event) {
        self.events.borrow_mut().push(event);
        self.rung.notify();
    }

    /// Bounds the messages that wait, and gives the addresses that they came from.
    pub fn hold_messages(&self) -> Vec<Endpoint> {
        let mut events = self.events.borrow_mut();
        let excess = events.len().saturating_sub(MAX_HELD_EVENTS);
        events.drain(..excess);
        let sender = |event: &Event| match event {
            Event::Raft(batch) => Some(batch.from.endpoint.clone()),
            _ => None,
        };
        events.iter().filter_map(sender).collect()
    }

    /// Until it has a log again. Having seen no directories, it helps to found no cluster.
    pub fn forget_log(&self) {
        self.formation.replace(Formation::Empty { seen: Vec::new() });
        self.log.take();
        self.events.take();
        self.jobs.take();
    }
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
        let (cluster, desk) = (&self.cluster, &self.cluster.desk);
        let at_once = |reply| Answer { index: cluster.image.get().index(), reply };
        let own = || desk.own.borrow().clone().expect("only a controller is asked");
        let is_ours = |id| may_be_same_cluster(id, cluster.id());
        match request {
            Request::Status(()) => {
                let formation = desk.formation.borrow().clone();
                return at_once(Reply::Status(Status { member: own(), formation }));
            }
            Request::Raft(batch) => {
                let has_log = matches!(*desk.formation.borrow(), Formation::Formed { .. });
                if batch.to_directory != own().directory_id || !is_ours(batch.cluster_id) {
                    return at_once(Reply::NotController(None));
                }
                if has_log {
                    desk.tell(Event::Raft(batch));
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
            Request::DescribeLog(()) if *desk.formation.borrow() != Formation::Unknown => {
                return at_once(Reply::Log((cluster.config.node_id, desk.log.borrow().clone())));
            }
            _ if !cluster.is_active_controller() => return at_once(cluster.referral()),
            Request::CompareClocks(reading) => {
                return at_once(Reply::Clocks(desk.clocks.exchange(cluster, reading)));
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
            Request::Heartbeat(ref beat) => self.heartbeats_for.set(Some(beat.sender.id)),
            _ => {}
        }
        let (answer, answered) = oneshot::channel();
        let origin = Origin {
            connection: Rc::downgrade(&self.alive),
            is_local: self.claimed_cluster.is_none(),
        };
        desk.jobs.borrow_mut().push_back(Job { request, origin, answer });
        desk.rung.notify();
        answered.await.unwrap_or_else(|_| at_once(cluster.referral()))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if let Some(broker) = self.heartbeats_for.get().filter(|_| self.claimed_cluster.is_some()) {
            self.cluster.desk.tell(Event::HungUp(broker));
        }
    }
}
