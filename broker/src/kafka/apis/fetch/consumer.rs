//! A consumer's Fetch: asks each shard that owns any of the partitions, waits for enough, and cuts
//! to size.

use std::{future::pending, rc::Rc, sync::Arc, time::Duration};

use futures_lite::future::or;
use futures_util::future::{join_all, select_all};
use kafka_protocol::{ResponseError, messages::FetchRequest};
use ringmill_controller::metadata::{acls::Operation, quotas::QuotaType};
use ringmill_core::{ShardId, runtime::Tick};
use ringmill_replication::Misdirected;
use ringmill_storage::FetchIsolation;

use super::{
    partitions::Partitions,
    read::{self, ByteBudget, Outcome, PartitionQuery, ReadParams},
    response::{PartitionResponse, Response},
    session::Sessions,
};
use crate::{
    kafka::{
        affinity::Affinity,
        client::Client,
        message::{Header, Reply},
        server::Processor,
    },
    services::security::{Identity, Resource},
    shard::{ByShard, Shard},
};

const FIRST_VERSION_WITH_RACKS: i16 = 11;
/// However much memory slow consumers hold, a fetch may be this large.
const MIN_REPLY_BYTES: usize = 64 << 10;

/// What a request asks of the whole fetch.
struct FetchParams {
    min_bytes: usize,
    max_wait: Duration,
    read: ReadParams,
    /// It claims so without the permission, or in a version that no follower of ours sends.
    is_from_replica: bool,
}

/// What a fetch waits for.
struct Goal {
    bytes: usize,
    deadline: Tick,
}

/// One shard's partitions, and what they last gave.
struct ShardFetch {
    owner: ShardId,
    queries: Arc<[PartitionQuery]>,
    outcomes: Vec<Outcome>,
}

pub async fn handle(
    shard: &Rc<Shard>,
    processor: &Processor,
    client: &mut Client,
    sessions: &mut Sessions,
    (header, request): (Header, FetchRequest),
    takes_files: bool,
) -> Reply {
    let is_read_committed = request.isolation_level == 1;
    let respond = |client: &Client, session, partitions, throttle_time_ms| {
        Response { header, is_read_committed, throttle_time_ms, session, partitions }
            .encode(&shard.image_ref(), &client.listener)
    };
    let allowed_bytes = match client.quota(shard).fetch_limit() {
        Ok(bytes) => bytes,
        Err(pause_ms) => return respond(client, Ok(0), Vec::new(), pause_ms),
    };
    let max_bytes = (request.max_bytes.max(0) as usize)
        .min(allowed_bytes)
        .min(shard.node.settings.network.fetch_max_bytes)
        .min((processor.room_for_replies() / 2).max(MIN_REPLY_BYTES));
    let mut fetch = FetchParams {
        min_bytes: (request.min_bytes.max(0) as usize).min(max_bytes),
        read: ReadParams {
            max_bytes,
            isolation: if is_read_committed {
                FetchIsolation::TxnCommitted
            } else {
                FetchIsolation::HighWatermark
            },
            needs_leader: header.version < FIRST_VERSION_WITH_RACKS,
            rack: (shard.node.settings.replication.selects_by_rack && !request.rack_id.is_empty())
                .then(|| request.rack_id.as_str().into()),
            takes_files,
            watcher: None,
        },
        max_wait: Duration::from_millis(request.max_wait_ms.max(0) as u64),
        is_from_replica: request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0,
    };
    let mut scope = match sessions.begin(shard, &processor.server, header.version, request) {
        Ok(scope) => scope,
        Err(error) => return respond(client, Err(error), Vec::new(), 0),
    };
    if !scope.may_stay() {
        fetch.max_wait = Duration::ZERO;
    }
    fetch.read.watcher = scope.partitions.watcher().cloned();
    let outcomes =
        gather(shard, &mut scope.partitions, &fetch, &mut client.identity, &mut client.affinity)
            .await;
    let bytes = outcomes.iter().flatten().map(|found| found.records.bytes).sum();
    let (session_id, pause_ms) =
        (scope.session_id(), client.quota(shard).charge(QuotaType::Fetch, bytes));
    let changes = scope
        .changes(outcomes)
        .into_iter()
        .map(|(topic, index, it)| (topic, index, PartitionResponse::from(it)));
    let reply = respond(client, Ok(session_id), changes.collect(), pause_ms);
    sessions.finish(scope);
    reply
}

/// One outcome for each active partition, in order.
async fn gather(
    shard: &Rc<Shard>,
    partitions: &mut Partitions,
    fetch: &FetchParams,
    identity: &mut Identity,
    affinity: &mut Affinity,
) -> Vec<Outcome> {
    let began = shard.runtime.recent();
    let (parts, refusals) = loop {
        partitions.activate_changed();
        let routed = shard.move_gate.mark();
        let (mut parts, refusals) = route(shard, partitions, fetch, identity);
        read_all(shard, &mut parts, fetch).await;
        let may_wait = refusals.is_empty() && partitions.count() > 0 && !fetch.max_wait.is_zero();
        let goal = Goal { bytes: fetch.min_bytes, deadline: began + fetch.max_wait };
        if may_wait && !wait_for_enough(shard, &mut parts, fetch, goal).await {
            continue;
        }
        // Or a client that hardly waits would ask again and again, as fast as it can.
        if refusals.is_empty() && has_only_loads(&parts) {
            let deadline = began + shard.live_settings().remote_fetch_max_wait();
            if !Box::pin(wait_for_enough(shard, &mut parts, fetch, Goal { bytes: 1, deadline }))
                .await
            {
                continue;
            }
        }
        let has_error = || parts.iter().flat_map(|part| &part.outcomes).any(Result::is_err);
        if !(shard.move_gate.has_closed_since(routed) && has_error()) {
            break (parts, refusals);
        }
        shard.move_gate.until_open().await;
    };
    let mut placed: Vec<_> = refusals.into_iter().map(|(at, error)| (at, Err(error))).collect();
    for ShardFetch { owner, queries, outcomes } in parts {
        affinity.note(owner, outcomes.iter().flatten().map(|found| found.records.bytes).sum());
        placed.extend(queries.iter().map(|query| query.position).zip(outcomes));
    }
    placed.sort_by_key(|(position, _)| *position);
    let mut room = ByteBudget::new(fetch.read.max_bytes);
    let cut = placed.into_iter().zip(partitions.active()).map(
        |((_, mut outcome), ((topic, index), wanted, _))| {
            if let Ok(found) = &mut outcome {
                found.records.truncate(room.limit(wanted));
                room = room.less(found.records.bytes);
                if found.records.bytes > 0
                    && let Ok(target) = shard.routes.borrow().find(topic, *index)
                {
                    shard.counters.note_fetched(target.id.topic, found.records.bytes);
                }
            }
            outcome
        },
    );
    cut.collect()
}

/// Also gives the partitions that no shard need be asked about, by position.
fn route(
    shard: &Shard,
    partitions: &Partitions,
    fetch: &FetchParams,
    identity: &mut Identity,
) -> (Vec<ShardFetch>, Vec<(usize, Misdirected)>) {
    let routes = shard.routes.borrow();
    let (mut queries, mut refusals) = (ByShard::default(), Vec::new());
    let is_unauthorized_replica = fetch.is_from_replica
        && identity.check(shard, Operation::ClusterAction, Resource::Cluster).is_err();
    for (position, ((topic, index), &wanted, idle_key)) in partitions.active().enumerate() {
        match identity.authorize_topic(shard, (Operation::Read, topic), routes.find(topic, *index))
        {
            _ if is_unauthorized_replica => {
                refusals.push((position, ResponseError::TopicAuthorizationFailed.into()))
            }
            Ok(target)
                if fetch.is_from_replica
                    || !target.partition.replicas.contains(&shard.node.settings.node_id) =>
            {
                let error = ResponseError::NotLeaderOrFollower;
                refusals.push((position, Misdirected::to_leader_of(target.partition, error)))
            }
            Ok(target) => queries.push(
                target.owner,
                PartitionQuery { position, partition: target.id, wanted, idle_key },
            ),
            Err(error) => refusals.push((position, error.into())),
        }
    }
    let part = |(owner, queries): (_, Vec<_>)| ShardFetch {
        owner,
        queries: queries.into(),
        outcomes: Vec::new(),
    };
    (queries.0.into_iter().map(part).collect(), refusals)
}

async fn read_all(shard: &Rc<Shard>, parts: &mut [ShardFetch], fetch: &FetchParams) {
    let read = async |part: &mut ShardFetch| {
        let (queries, params) = (part.queries.clone(), fetch.read.clone());
        let job = async move |owner: Rc<Shard>| read::read(&owner, &queries, &params).await;
        part.outcomes = shard.ask(part.owner, job).await;
    };
    join_all(parts.iter_mut().map(read)).await;
}

/// False if a partition that was left out has changed first.
async fn wait_for_enough(
    shard: &Rc<Shard>,
    parts: &mut [ShardFetch],
    fetch: &FetchParams,
    Goal { bytes, deadline }: Goal,
) -> bool {
    while let Some(missing) = missing_bytes(parts, bytes) {
        // If together they gain what is missing, one of them gains this much.
        let share = missing.div_ceil(parts.len().max(1));
        let read_when_grown = |part: &ShardFetch| {
            let (queries, params) = (part.queries.clone(), fetch.read.clone());
            let seen = part
                .outcomes
                .iter()
                .flatten()
                .map(|it| (it.high_watermark, it.is_loading))
                .collect();
            Box::pin(shard.ask(part.owner, async move |owner: Rc<Shard>| {
                read::wait(&owner, &queries, seen, share).await;
                read::read(&owner, &queries, &params).await
            }))
        };
        let first_grown = async {
            match parts.is_empty() {
                true => pending().await,
                false => Some(select_all(parts.iter().map(read_when_grown)).await),
            }
        };
        let changed = async {
            // At the deadline the fetch is answered, however often others change.
            match fetch.read.watcher.as_ref().filter(|_| shard.runtime.recent() < deadline) {
                Some(watcher) => watcher.until_changed().await,
                None => pending().await,
            }
            None
        };
        match shard.runtime.until(deadline, or(first_grown, changed)).await {
            Some(Some((outcomes, index, _))) => parts[index].outcomes = outcomes,
            Some(None) => return false,
            None => {
                read_all(shard, parts, fetch).await;
                break;
            }
        }
    }
    true
}

/// Whether the bucket is being read, and there is nothing to send meanwhile.
fn has_only_loads(parts: &[ShardFetch]) -> bool {
    let mut outcomes = parts.iter().flat_map(|part| &part.outcomes).flatten();
    outcomes.any(|found| found.is_loading) && missing_bytes(parts, 1).is_some()
}

/// `None` if the fetch is to be answered now.
fn missing_bytes(parts: &[ShardFetch], wanted: usize) -> Option<usize> {
    let mut available = 0;
    for (query, outcome) in parts.iter().flat_map(|part| part.queries.iter().zip(&part.outcomes)) {
        let records = &outcome.as_ref().ok().filter(|found| !found.redirects())?.records;
        // A partition that had to leave batches out is as full as waiting could make it.
        available += records.bytes.max(if records.has_more { query.wanted.max_bytes } else { 0 });
    }
    wanted.checked_sub(available).filter(|&missing| missing > 0)
}
