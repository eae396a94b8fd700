//! A follower's Fetch. Its session is a [`FollowerFetchSession`] on each shard that owns any of its
//! partitions.

use std::{cell::Cell, future::poll_fn, rc::Rc, sync::Arc, task::Poll, time::Duration};

use futures_lite::future::or;
use futures_util::{FutureExt, future::join_all};
use kafka_protocol::{ResponseError, messages::FetchRequest};
use ringmill_core::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, ShardId};
use ringmill_replication::{FetchPosition, FollowerFetchSession, FollowerState, PartitionUpdate};
use ringmill_storage::IdleWatcher;
use smallvec::SmallVec;

use super::{read::PartitionRequest, response::Response};
use crate::{
    kafka::{
        affinity::Affinity,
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
    /// Hears from the owners that have something to send.
    watcher: Arc<IdleWatcher>,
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
        let key = shard.runtime.random();
        *current = Some(FollowerSession {
            key,
            follower,
            owners: SmallVec::new(),
            watcher: IdleWatcher::new(key),
        });
    }
    let (session, updates) = match current {
        Some(session) => {
            let updates =
                session.serve(shard, &mut client.affinity, request, has_next_request).await;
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
        affinity: &mut Affinity,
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
        if !forgotten.is_empty() {
            self.owners.iter().for_each(|&owner| _ = positions.of(owner));
        }
        updates.extend(self.ask(shard, affinity, (positions, &forgotten), max_bytes).await);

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
            let due = or(self.watcher.until_changed().map(Some), hurried);
            if runtime.until(deadline, due).await.flatten().is_none() {
                break;
            }
            updates.extend(self.ask(shard, affinity, (ByShard::default(), &[]), max_bytes).await);
        }
        updates
    }

    /// Asks the owners that have `positions`, and those that have something to send.
    async fn ask(
        &self,
        shard: &Rc<Shard>,
        affinity: &mut Affinity,
        (mut positions, forgotten): (ByShard<(PartitionId, FetchPosition)>, &[PartitionId]),
        max_bytes: usize,
    ) -> impl Iterator<Item = (PartitionId, PartitionUpdate)> + use<> {
        self.watcher.take_changed().for_each(|owner| _ = positions.of(ShardId(owner)));
        let (key, follower, max_bytes) =
            (self.key, self.follower, (max_bytes / positions.0.len().max(1)).max(1));
        let ask = |(owner, positions): (ShardId, Vec<(PartitionId, FetchPosition)>)| {
            affinity.note(owner, 0);
            let (forgotten, watcher) = (forgotten.to_vec(), self.watcher.clone());
            shard.ask(owner, move |owner: Rc<Shard>| {
                let new = || {
                    Rc::new(FollowerFetchSession::new(
                        owner.replicas().clone(),
                        follower,
                        watcher,
                        owner.id.0,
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
        join_all(positions.0.into_iter().map(ask)).await.into_iter().flatten()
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
}

async fn collect(
    session: Rc<FollowerFetchSession>,
    max_bytes: usize,
    mut updates: Updates,
) -> Updates {
    session.collect(max_bytes, &mut updates).await;
    updates
}
