//! Fetch sessions (KIP-227): a consumer names only what changed, and hears only of what changed.
//!
//! A session belongs to its connection, so it needs no lock and no eviction. A client that
//! reconnects is told that its session is gone, and opens another.

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{FetchRequest, TopicName},
};
use uuid::Uuid;

use super::{partitions::Partitions, read::Outcome};
use crate::{
    count_limit::Reservation,
    kafka::server::SocketServer,
    shard::{Shard, TopicKey},
};

const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;
/// Clients use one. Beyond this many, a connection's least recently used gives way.
const MAX_SESSIONS: usize = 8;
/// A session may name this many more partitions than exist.
const MAX_EXCESS_PARTITIONS: usize = 100;
/// A fetch of up to this many is part of what its connection costs.
const MAX_UNCOUNTED_PARTITIONS: usize = 16;

struct Session {
    id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    partitions: Partitions,
    memory: Option<Reservation>,
    _reservation: Reservation,
}

#[derive(Default)]
pub struct Sessions(Vec<Session>);

/// What one request asks for, with or without a session.
pub struct FetchContext {
    /// The session, if any, has lent its partitions.
    session: Option<Session>,
    is_incremental: bool,
    pub partitions: Partitions,
    memory: Option<Reservation>,
}

impl Sessions {
    /// Give the scope back to [`Sessions::finish`], or its session ends.
    pub fn begin(
        &mut self,
        shard: &Shard,
        server: &SocketServer,
        version: i16,
        request: FetchRequest,
    ) -> Result<FetchContext, ResponseError> {
        let uses_topic_ids = version >= 13;
        let is_incremental = ![OPEN_EPOCH, CLOSE_EPOCH].contains(&request.session_epoch);
        let found = self.0.iter().position(|session| session.id == request.session_id);
        if is_incremental {
            let session = &self.0[found.ok_or(ResponseError::FetchSessionIdNotFound)?];
            if session.next_epoch != request.session_epoch {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            if session.uses_topic_ids != uses_topic_ids {
                return Err(ResponseError::FetchSessionTopicIdError);
            }
        }
        let mut session = found.map(|index| self.0.remove(index)).filter(|_| is_incremental);
        let lent = session.as_mut().map(|session| std::mem::take(&mut session.partitions));
        let mut partitions = lent.unwrap_or_default();
        update(&mut partitions, &request, uses_topic_ids, is_incremental);

        let (count, limit) = (partitions.count(), shard.routes.borrow().partition_count());
        let mut memory = session.as_mut().and_then(|session| session.memory.take());
        if memory.as_ref().is_none_or(|memory| memory.count() != count) {
            drop(memory);
            partitions.shrink();
            let is_counted = count > MAX_UNCOUNTED_PARTITIONS;
            memory = is_counted.then(|| server.fetched_partitions.take(count)).flatten();
        }
        let mut scope = FetchContext { session, is_incremental, partitions, memory };
        if !(1..=limit + MAX_EXCESS_PARTITIONS).contains(&count) || !scope.may_stay() {
            scope.session = None;
        } else if request.session_epoch == OPEN_EPOCH {
            scope.session = self.open(shard, server, uses_topic_ids);
        }
        if is_incremental {
            scope.partitions.watch(shard);
        }
        Ok(scope)
    }

    pub fn finish(&mut self, scope: FetchContext) {
        let FetchContext { session: Some(session), partitions, memory, .. } = scope else {
            return;
        };
        let next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        self.0.push(Session { next_epoch, partitions, memory, ..session });
    }

    fn open(
        &mut self,
        shard: &Shard,
        server: &SocketServer,
        uses_topic_ids: bool,
    ) -> Option<Session> {
        if self.0.len() >= MAX_SESSIONS {
            self.0.remove(0);
        }
        let _reservation = server.fetch_sessions.take(1)?;
        let mut draws = std::iter::repeat_with(|| (shard.runtime.random() >> 33) as i32);
        let id = draws.find(|&id| id != 0 && self.0.iter().all(|session| session.id != id))?;
        let partitions = Partitions::default();
        Some(Session {
            id,
            next_epoch: OPEN_EPOCH,
            uses_topic_ids,
            partitions,
            memory: None,
            _reservation,
        })
    }
}

fn update(partitions: &mut Partitions, request: &FetchRequest, by_id: bool, may_forget: bool) {
    let key = |name: &TopicName, id: Uuid| match by_id {
        true => TopicKey::Id(id.into()),
        // A copy, so that a session does not keep its requests alive.
        false => TopicKey::Name(Bytes::copy_from_slice(name.as_bytes())),
    };
    for topic in &request.topics {
        let key = key(&topic.topic, topic.topic_id);
        for partition in &topic.partitions {
            partitions.insert((key.clone(), partition.partition), partition.into());
        }
    }
    let forgotten = request.forgotten_topics_data.iter().filter(|_| may_forget);
    partitions.remove(forgotten.flat_map(|topic| {
        let key = key(&topic.topic, topic.topic_id);
        topic.partitions.iter().map(move |&index| (key.clone(), index))
    }));
}

impl FetchContext {
    /// Whether there is memory to keep it, in a session or while it waits for records.
    pub fn may_stay(&self) -> bool {
        self.memory.is_some() || self.partitions.count() <= MAX_UNCOUNTED_PARTITIONS
    }

    /// Zero without a session.
    pub fn session_id(&self) -> i32 {
        self.session.as_ref().map_or(0, |session| session.id)
    }

    /// See [`Partitions::changes`].
    pub fn changes(&mut self, outcomes: Vec<Outcome>) -> Vec<(&TopicKey, i32, Outcome)> {
        self.partitions.changes(outcomes, self.is_incremental)
    }
}
