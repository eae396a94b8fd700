//! Moves replicas to the log directories that were asked for, one at a time.

use std::{collections::BTreeMap, io, rc::Rc, time::Duration};

use futures_util::future::join_all;
use ringmill_core::{PartitionId, ShardId};
use ringmill_replication::{CopyState, DirMoves, Moves};
use ringmill_storage::StorageError;

use super::{Balancer, handover};
use crate::{services::coordinators, shard::Shard};

/// Before the next attempt with a replica that could not move yet.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// For what has been appended while the journal was emptied.
const MAX_LAST_STEPS: usize = 64;

#[derive(Clone, Copy)]
struct DirMove {
    id: PartitionId,
    owner: ShardId,
    to: usize,
}

pub async fn run(balancer: Rc<Balancer>) {
    let (shard, mut begun) = (&balancer.shard, BTreeMap::<PartitionId, DirMove>::new());
    let (runtime, requested) = (&shard.runtime, &shard.node.dirs.requested);
    while !balancer.is_stopped.get() {
        let wanted = requested.moves();
        let owner_of = |id| shard.routes.borrow().owner(id);
        let is_obsolete = |id: &PartitionId, it: &mut DirMove| {
            wanted.get(id) != Some(&it.to) || owner_of(*id) != Some(it.owner)
        };
        begun.extract_if(.., is_obsolete).for_each(|(_, step)| clean_up(shard, step));
        // All get their future logs first, from which a later start resumes them.
        for (&id, &to) in &wanted {
            match owner_of(id).map(|owner| DirMove { id, owner, to }) {
                _ if begun.contains_key(&id) => {}
                Some(step) if begin(shard, step).await => drop(begun.insert(id, step)),
                _ => requested.end_move(id, to),
            }
        }
        for step in Vec::from_iter(begun.values().copied()) {
            match advance(&balancer, step).await {
                Ok(false) => continue,
                Ok(true) => {}
                Err(_) if balancer.is_stopped.get() => return,
                Err(error) => {
                    // It may have been on its way to another shard.
                    drop(balancer.moving.lock().await);
                    if owner_of(step.id).is_some_and(|owner| owner != step.owner) {
                        continue;
                    }
                    give_up(shard, step, &error)
                }
            }
            begun.remove(&step.id);
            clean_up(shard, step);
            requested.end_move(step.id, step.to);
        }
        match begun.is_empty() {
            true => requested.until_changed().await,
            false => {
                _ = runtime.until(runtime.now() + RETRY_PAUSE, requested.until_changed()).await
            }
        }
    }
}

async fn begin(shard: &Rc<Shard>, step @ DirMove { id, owner, to }: DirMove) -> bool {
    let beginning = async move |owner: Rc<Shard>| DirMoves(owner.replicas()).begin(id, to).await;
    let has_begun = shard.ask(owner, beginning).await;
    let has_begun = has_begun.inspect_err(|error| give_up(shard, step, error)).unwrap_or(false);
    if has_begun {
        tracing::info!("{} is moving to {}", name(shard, id), dir_name(shard, to));
    }
    has_begun
}

/// False if it is to be tried again.
async fn advance(balancer: &Balancer, step: DirMove) -> Result<bool, StorageError> {
    let (shard, DirMove { id, owner, to }) = (&balancer.shard, step);
    loop {
        if shard.node.dirs.requested.has_changed() || balancer.is_stopped.get() {
            return Ok(false);
        }
        match copy(shard, step, true).await? {
            CopyState::Behind => shard.runtime.yield_if_needed().await,
            CopyState::CaughtUp => break,
            CopyState::Unavailable => return Ok(false),
            CopyState::Needless => return Ok(true),
        }
    }
    let _moving = balancer.moving.lock().await;
    let outcome = switch(balancer, step).await;
    shard.tell(owner, move |owner| Moves(owner.replicas()).cancel(id));
    if let Ok(Some(held)) = outcome {
        let (name, dir, held_ms) = (name(shard, id), dir_name(shard, to), held.as_millis());
        tracing::info!("{name} has moved to log directory {dir}; requests waited {held_ms} ms");
    }
    outcome.map(|held| held.is_some())
}

/// Gives the time for which requests were held back, if the replica has moved.
async fn switch(balancer: &Balancer, step: DirMove) -> Result<Option<Duration>, StorageError> {
    let (shard, DirMove { id, owner, to }) = (&balancer.shard, step);
    // It may have been there before, on any shard.
    let forget =
        async move |shard: Rc<Shard>| shard.replicas().stores.store_at(to)?.forget(id).await;
    join_all(shard.ask_all(forget)).await.into_iter().collect::<Result<(), _>>()?;
    shard.ask(owner, async move |owner: Rc<Shard>| Moves(owner.replicas()).prepare(id).await).await;
    for _ in 0..MAX_LAST_STEPS {
        if copy(shard, step, false).await? != CopyState::Behind {
            break;
        }
    }
    let _handing_over = balancer.handing_over.lock().await;
    if balancer.is_stopped.get() {
        return Ok(None);
    }
    let switch = async move |owner: Rc<Shard>| {
        let outcome = DirMoves(owner.replicas()).switch(id, to).await;
        // A coordinator has lost its log, and loads the new one.
        coordinators::ALL.iter().for_each(|it| it.follow_leadership(&owner));
        (outcome, owner.replicas().has_leaderless())
    };
    let mut failure = None;
    let switching = async {
        let (outcome, has_leaderless) = shard.ask(owner, switch).await;
        if has_leaderless {
            balancer.publisher.request_report();
        }
        outcome.map_err(|error| failure = Some(error)).unwrap_or(false)
    };
    let held = handover::holding_requests(shard, &balancer.publisher, owner, id, switching).await;
    failure.map_or(Ok(held), Err)
}

async fn copy(
    shard: &Rc<Shard>,
    step: DirMove,
    is_throttled: bool,
) -> Result<CopyState, StorageError> {
    if shard.node.dirs.all()[step.to].has_failed() {
        return Err(io::Error::other("that directory has failed").into());
    }
    if shard.node.dirs.all()[step.to].lacked_journal() {
        return Err(
            io::Error::other("a journal file there was missing; restore it, or restart").into()
        );
    }
    let copying = async move |owner: Rc<Shard>| {
        let throttle = is_throttled.then_some(&owner.node.dirs.requested.throttle);
        DirMoves(owner.replicas()).copy(step.id, step.to, throttle).await
    };
    shard.ask(step.owner, copying).await
}

fn clean_up(shard: &Rc<Shard>, step: DirMove) {
    shard.tell(step.owner, move |owner| DirMoves(owner.replicas()).end(step.id));
}

fn give_up(shard: &Shard, step: DirMove, error: &StorageError) {
    tracing::warn!("{} cannot move to {}: {error}", name(shard, step.id), dir_name(shard, step.to));
}

fn name(shard: &Shard, id: PartitionId) -> String {
    match shard.image_ref().topic_by_id(id.topic) {
        Some(topic) => ringmill_storage::partition_name(&topic.name, id.index),
        None => format!("partition {} of a deleted topic", id.index),
    }
}

fn dir_name(shard: &Shard, dir_index: usize) -> String {
    format!("{:?}", shard.node.dirs.all()[dir_index].path)
}
