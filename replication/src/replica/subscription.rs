//! What ties a leader's replica to the fetch session of one follower.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::{Rc, Weak},
    sync::Arc,
};

use ringmill_core::{BrokerId, LeaderEpoch, Offset};
use ringmill_storage::IdleWatcher;

use super::Replica;
use crate::leader::FollowerState;

/// The partitions of a session that may have something to send.
pub struct DueQueue {
    pub queue: RefCell<VecDeque<Weak<Subscription>>>,
    /// The connection's, with this shard's key. So a fetch asks only the shards that have something.
    watcher: (Arc<IdleWatcher>, usize),
    /// The connection is asking already, or has been told to.
    is_known: Cell<bool>,
}

impl DueQueue {
    pub fn new(watcher: Arc<IdleWatcher>, key: usize) -> DueQueue {
        DueQueue { queue: RefCell::default(), watcher: (watcher, key), is_known: Cell::new(false) }
    }

    pub fn tell_watcher(&self) {
        if !self.is_known.replace(true) {
            self.watcher.0.tell(self.watcher.1);
        }
    }

    pub fn begin_fetch(&self) {
        self.is_known.set(true);
    }

    pub fn end_fetch(&self) {
        self.is_known.set(false);
        if !self.queue.borrow().is_empty() {
            self.tell_watcher();
        }
    }
}

pub struct Subscription {
    pub this: Weak<Subscription>,
    pub replica: Rc<Replica>,
    pub(super) follower: BrokerId,
    /// Another session of the follower has named the partition since.
    pub is_superseded: Cell<bool>,
    due: Rc<DueQueue>,
    /// In `due`, or among the throttled.
    pub is_queued: Cell<bool>,
    /// `None` while the follower has yet to report on the last records.
    pub position: Cell<Option<FetchPosition>>,
    /// The offsets of the last update.
    pub told: Cell<Option<[Offset; 4]>>,
}

/// Where a follower stands in one partition.
#[derive(Clone, Copy)]
pub struct FetchPosition {
    pub leader_epoch: LeaderEpoch,
    /// It has stored all before this.
    pub offset: Offset,
    pub last_epoch: Option<LeaderEpoch>,
    pub max_bytes: usize,
    pub state: FollowerState,
}

impl Subscription {
    pub fn start(replica: Rc<Replica>, follower: BrokerId, due: Rc<DueQueue>) -> Rc<Subscription> {
        let subscription = Rc::new_cyclic(|this| Subscription {
            this: this.clone(),
            replica,
            follower,
            is_superseded: Cell::new(false),
            due,
            is_queued: Cell::new(false),
            position: Cell::new(None),
            told: Cell::new(None),
        });
        subscription.replica.subscribe(&subscription);
        subscription
    }

    /// A fetch from a connection that the follower has given up can arrive last, with an old
    /// position. So the session that was overruled is made to name the partition again.
    pub(super) fn supersede(&self) {
        self.is_superseded.set(true);
        self.mark_due();
    }

    pub fn mark_due(&self) {
        // A retired one must be let go of, though the follower may name it on another shard only.
        let is_wanted = self.position.get().is_some() || self.replica.is_retired();
        if is_wanted && !self.is_queued.replace(true) {
            self.due.queue.borrow_mut().push_back(self.this.clone());
            self.due.tell_watcher();
        }
    }
}
