//! Carries Raft's messages to the other controllers, with one task and one connection for each.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use futures_lite::future::or;
use ringmill_core::{runtime::Priority, sync::Signal};

use super::{Connection, PeerError, describe::is_superseded_at};
use crate::{
    cluster::{Cluster, Event},
    messages::{RaftBatch, RaftPeer, Reply, Request},
    metadata::{Endpoint, Member},
    quorum::items::Message,
};

/// A killed process's listener can outlive its connections by a moment.
const RECONNECTS: usize = 10;
const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

pub struct RaftTransport {
    cluster: Rc<Cluster>,
    own: RaftPeer,
    outboxes: BTreeMap<u64, Rc<Outbox>>,
}

struct Outbox {
    to: RaftPeer,
    messages: RefCell<Vec<Message>>,
    is_closed: Cell<bool>,
    changed: Signal,
}

impl RaftTransport {
    pub fn new(cluster: Rc<Cluster>, own: RaftPeer) -> RaftTransport {
        RaftTransport { cluster, own, outboxes: BTreeMap::new() }
    }

    /// Sends to `peer` from now on, wherever its id led before.
    pub fn connect(&mut self, peer: RaftPeer) {
        self.connect_or_at(peer, None)
    }

    fn connect_or_at(&mut self, peer: RaftPeer, listed: Option<Endpoint>) {
        if self.outboxes.get(&peer.raft_id).is_some_and(|outbox| outbox.to == peer) {
            return;
        }
        let (messages, is_closed, changed) = Default::default();
        let outbox = Rc::new(Outbox { to: peer, messages, is_closed, changed });
        let delivery = deliver(self.cluster.clone(), self.own.clone(), outbox.clone(), listed);
        self.cluster.runtime.spawn(Priority::Control, delivery);
        if let Some(earlier) = self.outboxes.insert(outbox.to.raft_id, outbox) {
            earlier.close();
        }
    }

    /// Drops the connections that `members` do not call for. Whoever still writes gets a new one.
    pub fn keep_only(&mut self, members: &[Member]) {
        let is_unwanted = |_: &u64, outbox: &mut Rc<Outbox>| {
            !members.iter().any(|member| RaftPeer::from(member) == outbox.to)
        };
        self.outboxes.extract_if(.., is_unwanted).for_each(|(_, outbox)| outbox.close());
    }

    /// Raft sends again what is lost.
    pub fn send(&mut self, members: &[Member], to: u64, message: Message) {
        if !self.outboxes.contains_key(&to)
            && let Some(member) = members.iter().find(|member| member.raft_id == to)
        {
            let listed =
                self.cluster.config.seeds.iter().find(|(id, _)| *id == Some(member.node_id));
            self.connect_or_at(member.into(), listed.map(|(_, endpoint)| endpoint.clone()));
        }
        if let Some(outbox) = self.outboxes.get(&to) {
            outbox.messages.borrow_mut().push(message);
            outbox.changed.notify();
        }
    }
}

impl Drop for RaftTransport {
    fn drop(&mut self) {
        self.keep_only(&[]);
    }
}

impl Outbox {
    fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify();
    }

    async fn until_filled(&self) {
        self.changed.until(|| !self.messages.borrow().is_empty()).await
    }
}

/// Where the settings list another address for the peer, the two are tried in turn: the stored one
/// can be corrected only once there is a leader.
async fn deliver(
    cluster: Rc<Cluster>,
    own: RaftPeer,
    outbox: Rc<Outbox>,
    listed: Option<Endpoint>,
) {
    let mut addresses = [&outbox.to.endpoint, listed.as_ref().unwrap_or(&outbox.to.endpoint)];
    let sending = async {
        loop {
            outbox.until_filled().await;
            for _ in 0..RECONNECTS {
                let error = send_batches(&cluster, &own, &outbox, addresses[0]).await;
                tracing::debug!("lost the controller at {}: {error}", addresses[0]);
                if matches!(error, PeerError::WrongPeer)
                    && is_superseded_at(&cluster, addresses[0]).await
                {
                    cluster.queue.push(Event::Superseded);
                }
                addresses.reverse();
                outbox.messages.take();
                let (member, is_gone) = (outbox.to.raft_id, error.is_refused());
                cluster.queue.push(Event::Unreachable { member, is_gone });
                if is_gone || matches!(error, PeerError::WrongPeer) {
                    break;
                }
                cluster.runtime.sleep(RECONNECT_PAUSE).await;
            }
        }
    };
    or(outbox.changed.until(|| outbox.is_closed.get()), sending).await
}

/// Sends on one connection, until that fails.
async fn send_batches(
    cluster: &Cluster,
    own: &RaftPeer,
    outbox: &Outbox,
    at: &Endpoint,
) -> PeerError {
    let mut connection = match Connection::open(cluster, at).await {
        Ok(connection) => connection,
        Err(error) => return error,
    };
    loop {
        // If it has closed, the call fails.
        or(outbox.until_filled(), connection.closed()).await;
        let batch = RaftBatch {
            cluster_id: cluster.id(),
            from: own.clone(),
            to_directory: outbox.to.directory_id,
            messages: outbox.messages.take(),
        };
        let timeout = cluster.config.timeouts.request;
        match connection.call(&Request::Raft(batch), timeout).await.map(|answer| answer.reply) {
            Ok(Reply::Done(())) => {}
            Ok(_) => return PeerError::WrongPeer,
            Err(error) => return error,
        }
    }
}
