//! Each follower's fetch session, as far as it concerns this shard's replicas.

use std::{cell::RefCell, rc::Rc};

use ringmill_replication::FollowerFetchSession;
use rustc_hash::FxHashMap;

/// By the key that the follower's connection has drawn.
#[derive(Default)]
pub struct FollowerSessions(RefCell<FxHashMap<u64, Rc<FollowerFetchSession>>>);

impl FollowerSessions {
    pub fn get_or_open(
        &self,
        key: u64,
        open: impl FnOnce() -> Rc<FollowerFetchSession>,
    ) -> Rc<FollowerFetchSession> {
        self.0.borrow_mut().entry(key).or_insert_with(open).clone()
    }

    pub fn remove(&self, key: u64) {
        self.0.borrow_mut().remove(&key);
    }
}
