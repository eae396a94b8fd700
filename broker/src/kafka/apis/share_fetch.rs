//! ShareFetch: acknowledges records, and locks further ones for a member of a share group.
//!
//! The two go on side by side, so the locks that a request frees are taken again while its
//! acknowledgements are being replicated.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::select_all;
use kafka_protocol::messages::{ApiKey, ShareFetchRequest};
use ringmill_controller::metadata::quotas::QuotaType;
use ringmill_core::{PartitionId, ShardId, runtime::Tick};
use ringmill_net::wire::Reader;

use crate::{
    kafka::{
        api::Api,
        client::Client,
        common::shares::{self, CLOSE_EPOCH, OPEN_EPOCH, Response, invalid},
        message::{Header, Reply, RequestError},
        server::Processor,
    },
    services::shares::{Failure, Fetch, Records, STORE_TIMEOUT, acquire, give_back},
    shard::{ByShard, Shard},
};

inventory::submit! {
    Api::called_directly(ApiKey::ShareFetch, 1..=2).long_poll()
}

/// However much memory slow consumers hold, a fetch may be this large.
const MIN_REPLY_BYTES: usize = 64 << 10;
/// Where a batch is ended, and where the limit on records is kept.
const ACQUIRE_MODES: [i8; 2] = [0, 1];

/// Each shard's partitions.
type Routed = Vec<(ShardId, Arc<[PartitionId]>)>;
type Outcomes = Vec<(PartitionId, Result<Records, Failure>)>;

pub async fn serve(
    shard: &Rc<Shard>,
    processor: &Processor,
    client: &mut Client,
    header: Header,
    body: Reader,
) -> Result<Reply, RequestError> {
    let outcome = handle(shard, processor, client, header.decode(body)?).await;
    Ok(outcome.unwrap_or_else(Response::refused).encode(shard, client, header))
}

async fn handle(
    shard: &Rc<Shard>,
    processor: &Processor,
    client: &mut Client,
    request: ShareFetchRequest,
) -> Result<Response, Failure> {
    let (arrived_at, epoch) = (shard.runtime.now(), request.share_session_epoch);
    let named = request.topics.iter().flat_map(|topic| {
        let id = |index| PartitionId { topic: topic.topic_id.into(), index };
        topic.partitions.iter().map(move |it| (id(it.partition_index), &it.acknowledgement_batches))
    });
    let acknowledged = named.clone().filter(|(_, batches)| !batches.is_empty());
    if epoch == OPEN_EPOCH && acknowledged.clone().next().is_some() {
        return Err(invalid("A request that opens a session cannot acknowledge records."));
    }
    if !ACQUIRE_MODES.contains(&request.share_acquire_mode) {
        return Err(invalid("There is no such acquire mode."));
    }
    let limits = [request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms];
    if request.is_renew_ack && limits != [0; 4] {
        return Err(invalid("A request that renews locks must ask for no bytes, records or wait."));
    }
    let session = shares::begin(shard, client, (&request.group_id, &request.member_id), epoch)?;
    let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| PartitionId { topic: topic.topic_id.into(), index })
    });
    let limit = (&**shard, &processor.server.fetched_partitions);
    let updated = session.update(limit, named.clone().map(|(id, _)| id), forgotten);
    let (mut partitions, grown_at) = updated.inspect_err(|_| session.close(shard))?;

    let asked = acknowledged.map(|(id, batches)| {
        let batches =
            batches.iter().map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
        (id, batches.collect())
    });
    let stored = shares::acknowledge(shard, client, (&session, request.is_renew_ack), asked);
    let mut response = Response::new(shard, &session);
    response.partitions.extend(named.map(|(id, _)| (id, Default::default())));

    let allowed_bytes = client.quota(shard).fetch_limit();
    let fetch = Fetch {
        session: session.clone(),
        arrived_at,
        grown_at,
        records_left: request.max_records.max(0) as usize,
        max_bytes: (request.max_bytes.max(0) as usize)
            .min(allowed_bytes.unwrap_or(0))
            .min(shard.node.settings.network.fetch_max_bytes)
            .min((processor.room_for_replies() / 2).max(MIN_REPLY_BYTES)),
        used_bytes: 0,
        is_exact: request.share_acquire_mode == ACQUIRE_MODES[1],
    };
    let deadline = arrived_at + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    // It may wait for long, and holds no budget meanwhile.
    drop(request);
    if epoch == CLOSE_EPOCH {
        session.close(shard);
    } else if !fetch.is_full() && allowed_bytes.is_ok() {
        // Each is first in turn, so that none starves.
        let first = (epoch as usize).checked_rem(partitions.len()).unwrap_or(0);
        partitions.rotate_left(first);
        let outcomes = gather(shard, client, &partitions, &fetch, deadline).await;
        deliver(shard, client, &fetch, outcomes, &mut response).await;
    }
    response.note_acknowledged(stored.await);
    let bytes = response.partitions.values().map(|it| it.records.bytes).sum();
    response.throttle_time_ms = match allowed_bytes {
        Ok(_) => client.quota(shard).charge(QuotaType::Fetch, bytes),
        Err(pause_ms) => pause_ms,
    };
    Ok(response)
}

/// Returns once it has any record or failure, or at the deadline.
async fn gather(
    shard: &Rc<Shard>,
    client: &mut Client,
    partitions: &[PartitionId],
    fetch: &Fetch,
    deadline: Tick,
) -> Outcomes {
    loop {
        let (mut by_shard, mut outcomes) = (ByShard::default(), Outcomes::new());
        for &id in partitions {
            match shares::route(shard, client, id) {
                Ok(owner) => by_shard.push(owner, id),
                Err(failure) => outcomes.push((id, Err(failure))),
            }
        }
        let routed =
            Routed::from_iter(by_shard.0.into_iter().map(|(owner, ids)| (owner, ids.into())));
        let may_wait = outcomes.is_empty() && shard.runtime.now() < deadline;
        // In a race, the nearest shard would always win.
        if !may_wait || routed.len() > 1 {
            outcomes.extend(take_in_turn(shard, &routed, fetch.clone()).await);
        }
        if !may_wait || !outcomes.is_empty() {
            return outcomes;
        }
        match take_first(shard, &routed, fetch, deadline).await {
            Some(outcomes) if outcomes.is_empty() => shard.runtime.yield_if_needed().await,
            outcomes => return outcomes.unwrap_or_default(),
        }
    }
}

/// One shard after another, since they share the limits.
async fn take_in_turn(shard: &Rc<Shard>, routed: &Routed, mut fetch: Fetch) -> Outcomes {
    let mut outcomes = Outcomes::new();
    for (owner, partitions) in routed {
        let (partitions, left) = (partitions.clone(), fetch.clone());
        let taken = shard.ask(*owner, move |owner| acquire(owner, partitions, left, None)).await;
        taken.iter().flat_map(|(_, it)| it).for_each(|records| fetch.count(records));
        outcomes.extend(taken);
        if fetch.is_full() {
            break;
        }
    }
    outcomes
}

/// What the first shard to have anything gives. `None` if none has by the deadline.
async fn take_first(
    shard: &Rc<Shard>,
    routed: &Routed,
    fetch: &Fetch,
    deadline: Tick,
) -> Option<Outcomes> {
    if routed.is_empty() {
        shard.runtime.sleep_until(deadline).await;
        return None;
    }
    let claim = Arc::new(AtomicBool::new(false));
    let mut race = select_all(routed.iter().map(|(owner, partitions)| {
        let (partitions, fetch, claim) = (partitions.clone(), fetch.clone(), Some(claim.clone()));
        Box::pin(shard.ask(*owner, move |owner| acquire(owner, partitions, fetch, claim)))
    }));
    match shard.runtime.until(deadline, &mut race).await {
        Some((outcomes, ..)) => Some(outcomes),
        // One has begun to lock records, which must not be lost.
        None if claim.swap(true, Relaxed) => Some(race.await.0),
        None => None,
    }
}

/// Puts the records into the reply, unless their leader turns out to have been replaced.
async fn deliver(
    shard: &Rc<Shard>,
    client: &mut Client,
    fetch: &Fetch,
    outcomes: Outcomes,
    response: &mut Response,
) {
    let deadline = shard.runtime.now() + STORE_TIMEOUT;
    for (id, outcome) in outcomes {
        let entry = response.partitions.entry(id).or_default();
        let Ok(mut records) = outcome.inspect_err(|&it| entry.fetch_failure = Some(it)) else {
            continue;
        };
        let is_confirmed = match records.confirmation.take() {
            Some(confirmation) => shard.runtime.until(deadline, confirmation).await == Some(Ok(())),
            None => true,
        };
        let Some(owner) = shard.routes.borrow().owner(id) else { continue };
        if is_confirmed {
            client.affinity.note(owner, records.bytes);
            shard.counters.note_fetched(id.topic, records.bytes);
            entry.records = records;
        } else {
            let (session, acquired) = (fetch.session.clone(), records.acquired);
            shard.tell(owner, move |owner| give_back(&owner, &session, id, &acquired));
        }
    }
}
