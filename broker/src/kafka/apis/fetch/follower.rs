//! A follower's Fetch. Its session is a [`FollowerFetchSession`] on each shard that owns any of its
//! partitions.

use std::{cell::Cell, future::poll_fn, rc::Rc, task::Poll, time::Duration};

use futures_lite::future::or;
use futures_util::{
    FutureExt,
    future::{join_all, select_all},
};
use kafka_protocol::{ResponseError, messages::FetchRequest};
use ringmill_core::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, ShardId};
use ringmill_replication::{FetchPosition, FollowerFetchSession, FollowerState, PartitionUpdate};
use smallvec::SmallVec;

use super::{read::PartitionRequest, response::Response};
use crate::{
    kafka::{
        client::Client,
        message::{Header, Reply},
    },
    shard::{ByShard, Shard, TopicKey},
};

/// A connection has one session, so its id says nothing.
const SESSION_ID: i32 = 1;
/// How long a new high watermark waits for records to travel with. Sent alone, it doubles the
/// round trips of a busy partition.
const WATERMARK_LINGER: Duration = Duration::from_millis(1);

type Updates = Vec<(PartitionId, PartitionUpdate)>;

pub struct FollowerSession {
    key: u64,
    follower: (BrokerId, BrokerEpoch),
    owners: SmallVec<[ShardId; 2]>,
}

pub fn end_session(shard: &Rc<Shard>, current: &mut Option<FollowerSession>) {
    let Some(FollowerSession { key, owners, .. }) = current.take() else { return };
    for owner in owners {
        shard.tell(owner, move |owner| owner.follower_sessions.remove(key));
    }
}

pub async fn handle(
    shard: &Rc<Shard>,
    client: &mut Client,
    current: &mut Option<FollowerSession>,
    header: Header,
    request: FetchRequest,
    has_next_request: &Cell<bool>,
) -> Reply {
    if request.session_epoch <= 0 {
        end_session(shard, current);
        let state = &request.replica_state;
        let follower = (BrokerId(state.replica_id.0), BrokerEpoch(state.replica_epoch));
        *current = Some(FollowerSession {
            key: shard.runtime.random(),
            follower,
            owners: SmallVec::new(),
        });
    }
    let (session, updates) = match current {
        Some(session) => {
            let updates = session.serve(shard, request, has_next_request).await;
            session.owners.iter().for_each(|&owner| client.affinity.note(owner, 0));
            (Ok(SESSION_ID), updates)
        }
        None => (Err(ResponseError::FetchSessionIdNotFound), Vec::new()),
    };
    let topics = Vec::from_iter(updates.iter().map(|(id, _)| TopicKey::Id(id.topic)));
    let partitions =
        topics.iter().zip(updates).map(|(topic, (id, it))| (topic, id.index, it.into())).collect();
    Response { header, is_read_committed: false, throttle_time_ms: 0, session, partitions }
        .encode(&shard.image_ref(), &client.listener)
}

impl FollowerSession {
    async fn serve(
        &mut self,
        shard: &Rc<Shard>,
        request: FetchRequest,
        has_next_request: &Cell<bool>,
    ) -> Updates {
        let (mut positions, mut updates) = self.route(shard, &request);
        let forgotten = Vec::from_iter(request.forgotten_topics_data.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|&index| PartitionId { topic: topic.topic_id.into(), index })
        }));
        let max_bytes =
            (request.max_bytes.max(0) as usize).min(shard.node.settings.network.fetch_max_bytes);
        let (key, follower, max_bytes) =
            (self.key, self.follower, (max_bytes / self.owners.len().max(1)).max(1));
        let report = |&owner: &ShardId| {
            let own = positions.0.iter_mut().find(|(shard, _)| *shard == owner);
            let (positions, forgotten) =
                (own.map(|(_, it)| std::mem::take(it)).unwrap_or_default(), forgotten.clone());
            shard.ask(owner, move |owner: Rc<Shard>| {
                let new = || {
                    Rc::new(FollowerFetchSession::new(
                        owner.replicas().clone(),
                        follower.0,
                        follower.1,
                    ))
                };
                let session = owner.follower_sessions.get_or_open(key, new);
                forgotten.into_iter().for_each(|id| session.forget(id));
                let refusals = positions
                    .into_iter()
                    .filter_map(|(id, it)| Some((id, session.report(id, it)?)));
                collect(session.clone(), max_bytes, refusals.collect())
            })
        };
        updates.extend(join_all(self.owners.iter().map(report)).await.into_iter().flatten());

        let runtime = &shard.runtime;
        let mut deadline = runtime.now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
        let mut checked = 0;
        while !updates[checked..].iter().any(|(_, update)| update.is_urgent()) {
            checked = updates.len();
            if checked > 0 {
                deadline = deadline.min(runtime.now() + WATERMARK_LINGER);
            }
            let hurried =
                poll_fn(|_| if has_next_request.get() { Poll::Ready(None) } else { Poll::Pending });
            let due = runtime.until(deadline, or(self.first_due(shard).map(Some), hurried)).await;
            let Some(owner) = due.flatten() else { break };
            // Apart from the wait, since an answer that is dropped must take nothing with it.
            let job = move |owner: Rc<Shard>| {
                collect(owner.follower_sessions.get(key), max_bytes, Vec::new())
            };
            updates.extend(shard.ask(owner, job).await);
        }
        updates
    }

    /// Also gives the partitions that no shard need be asked about.
    fn route(
        &mut self,
        shard: &Shard,
        request: &FetchRequest,
    ) -> (ByShard<(PartitionId, FetchPosition)>, Updates) {
        let (routes, mut positions, mut refusals) =
            (shard.routes.borrow(), ByShard::default(), Vec::new());
        for topic in &request.topics {
            for asked in &topic.partitions {
                let id = PartitionId { topic: topic.topic_id.into(), index: asked.partition };
                let PartitionRequest { offset, max_bytes, last_fetched_epoch: last_epoch, .. } =
                    asked.into();
                let leader_epoch = LeaderEpoch(asked.current_leader_epoch);
                let state = FollowerState::read(asked);
                match routes.find(&TopicKey::Id(id.topic), id.index) {
                    Ok(target) => positions.push(
                        target.owner,
                        (id, FetchPosition { leader_epoch, offset, last_epoch, max_bytes, state }),
                    ),
                    Err(error) => refusals.push((id, PartitionUpdate::failed(error))),
                }
            }
        }
        for (owner, _) in &positions.0 {
            if !self.owners.contains(owner) {
                self.owners.push(*owner);
            }
        }
        (positions, refusals)
    }

    async fn first_due(&self, shard: &Rc<Shard>) -> ShardId {
        let key = self.key;
        let due = |&owner: &ShardId| {
            let wait = move |owner: Rc<Shard>| {
                let session = owner.follower_sessions.get(key);
                async move { session.until_due().await }
            };
            shard.ask(owner, wait).map(move |()| owner)
        };
        match &self.owners[..] {
            [] => std::future::pending().await,
            [only] => due(only).await,
            several => select_all(several.iter().map(due).map(Box::pin)).await.0,
        }
    }
}

async fn collect(
    session: Rc<FollowerFetchSession>,
    max_bytes: usize,
    mut updates: Updates,
) -> Updates {
    session.collect(max_bytes, &mut updates).await;
    updates
}
