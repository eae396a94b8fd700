//! Share sessions: which partitions each member fetches from this broker.
//!
//! A session ends with the connection that has opened it, and its locks end with it. Its requests
//! may come through any connection, so the broker has one registry. The usual request finds its
//! session with its own connection, and never takes the registry's lock.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::{Arc, Mutex, MutexGuard},
};

use kafka_protocol::ResponseError;
use ringmill_coordinator::share::Holder;
use ringmill_core::{PartitionId, ShardId, runtime::Tick};

use super::release_all;
use crate::{
    count_limit::{CountLimit, Reservation},
    shard::Shard,
};

/// A session may name this many more partitions than exist.
const MAX_EXCESS_PARTITIONS: usize = 100;
/// A session of up to this many is part of what its connection costs.
const MAX_UNCOUNTED_PARTITIONS: usize = 16;

/// The ids of a group and of a member.
type Key = (Arc<str>, Arc<str>);

#[derive(Default)]
pub struct SessionRegistry(Mutex<BTreeMap<Key, Arc<Session>>>);

pub struct Session {
    pub group: Arc<str>,
    member: Arc<str>,
    pub holder: Holder,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The id of the connection that has opened it last. `None` once it is closed.
    connection: Option<u64>,
    next_epoch: i32,
    partitions: BTreeSet<PartitionId>,
    /// When it last gained a partition.
    grown_at: Tick,
    memory: Option<Reservation>,
}

/// Those that one connection has opened.
#[derive(Default)]
pub struct OwnSessions {
    connection: Option<u64>,
    sessions: Vec<Arc<Session>>,
}

fn registry(shard: &Shard) -> MutexGuard<'_, BTreeMap<Key, Arc<Session>>> {
    shard.local::<Arc<SessionRegistry>>().0.lock().expect("a panic ends the process")
}

impl OwnSessions {
    /// A member that opens its session again keeps its locks.
    pub fn open(
        &mut self,
        shard: &Shard,
        group: &str,
        member: &str,
    ) -> Result<Arc<Session>, ResponseError> {
        let (mut registry, key) = (registry(shard), (Arc::from(group), Arc::from(member)));
        let most = shard.node.settings.coordinators.max_share_sessions;
        if registry.len() >= most && !registry.contains_key(&key) {
            return Err(ResponseError::ShareSessionLimitReached);
        }
        let new = |(group, member): &Key| {
            let (holder, state) = (Holder(shard.runtime.random()), Mutex::default());
            Arc::new(Session { group: group.clone(), member: member.clone(), holder, state })
        };
        let session = registry.entry(key).or_insert_with_key(new).clone();
        let connection = Some(*self.connection.get_or_insert_with(|| shard.runtime.random()));
        *session.state() = State { connection, next_epoch: 1, ..State::default() };
        drop(registry);
        self.sessions
            .retain(|it| !Arc::ptr_eq(it, &session) && it.state().connection == connection);
        self.sessions.push(session.clone());
        Ok(session)
    }

    pub fn find(
        &self,
        shard: &Shard,
        group: &str,
        member: &str,
    ) -> Result<Arc<Session>, ResponseError> {
        let is_it = |it: &&Arc<Session>| {
            (&*it.member, &*it.group) == (member, group) && it.state().connection.is_some()
        };
        let elsewhere = || registry(shard).get(&(group.into(), member.into())).cloned();
        let found = self.sessions.iter().find(is_it).cloned().or_else(elsewhere);
        found.ok_or(ResponseError::ShareSessionNotFound)
    }

    /// For a connection that has ended.
    pub fn close_all(&mut self, shard: &Rc<Shard>) {
        for session in std::mem::take(&mut self.sessions) {
            session.close_if(shard, |connection| Some(connection) == self.connection);
        }
    }
}

impl Session {
    /// Counts a request after the first.
    pub fn advance(&self, epoch: i32) -> Result<(), ResponseError> {
        let mut state = self.state();
        if state.next_epoch != epoch {
            return Err(ResponseError::InvalidShareSessionEpoch);
        }
        state.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(())
    }

    /// Gives all its partitions, and the time at which it last gained one.
    pub fn update(
        &self,
        (shard, limit): (&Shard, &CountLimit),
        added: impl Iterator<Item = PartitionId>,
        forgotten: impl Iterator<Item = PartitionId>,
    ) -> Result<(Vec<PartitionId>, Tick), ResponseError> {
        let mut state = self.state();
        let before = state.partitions.len();
        state.partitions.extend(added);
        if state.partitions.len() > before {
            state.grown_at = shard.runtime.now();
        }
        forgotten.for_each(|id| _ = state.partitions.remove(&id));
        let count = state.partitions.len();
        let counted = count.saturating_sub(MAX_UNCOUNTED_PARTITIONS);
        if state.memory.as_ref().map_or(0, Reservation::count) != counted {
            state.memory = None;
            let most = shard.routes.borrow().partition_count() + MAX_EXCESS_PARTITIONS;
            state.memory = limit.take(counted).filter(|_| count <= most);
            if state.memory.is_none() {
                state.partitions.clear();
                return Err(ResponseError::ShareSessionLimitReached);
            }
        }
        Ok((state.partitions.iter().copied().collect(), state.grown_at))
    }

    /// Releases its locks, behind all that this shard has sent their owners.
    pub fn close(&self, shard: &Rc<Shard>) {
        self.close_if(shard, |_| true)
    }

    fn close_if(&self, shard: &Rc<Shard>, is_meant: impl Fn(u64) -> bool) {
        let mut registry = registry(shard);
        if self.state().connection.take_if(|it| is_meant(*it)).is_none() {
            return;
        }
        *self.state() = State::default();
        registry.remove(&(self.group.clone(), self.member.clone()));
        drop(registry);
        for owner in (0..shard.node.limits.shards).map(ShardId) {
            let (group, holder) = (self.group.clone(), self.holder);
            shard.tell(owner, move |owner| release_all(&owner, &group, holder));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }
}
