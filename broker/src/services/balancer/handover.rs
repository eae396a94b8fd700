//! Takes a prepared replica from one shard to another, with no request failed or reordered.

use std::{rc::Rc, time::Duration};

use futures_channel::oneshot;
use futures_util::future::{join_all, ready};
use ringmill_core::{PartitionId, ShardId};
use ringmill_replication::Moves;

use crate::{
    services::metadata_publisher::Publisher,
    shard::{Move, Shard},
};

/// The move is called off if the requests under way take longer, as when a follower is slow.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// Only a failing disk takes longer. Requests then go on, and those for the partition fail.
const HOLD_TIMEOUT: Duration = Duration::from_secs(5);

/// False if the replica has stayed where it was.
pub async fn run(shard: &Rc<Shard>, publisher: &Publisher, from: ShardId, step: Move) -> bool {
    let (id, switching) = (step.partition, switch(shard, publisher, from, step));
    let Some(held) = holding_requests(shard, publisher, from, id, switching).await else {
        return false;
    };
    if let Some(topic) = shard.image_ref().topic_by_id(id.topic) {
        let (name, index, to, held_ms) = (&topic.name, id.index, step.to, held.as_millis());
        tracing::info!("{name}-{index} has moved from shard {from} to shard {to} in {held_ms} ms");
    }
    true
}

/// Runs `switching` once no request for the replica is under way. If that says that it has moved,
/// gives the time that all this took.
pub async fn holding_requests(
    shard: &Rc<Shard>,
    publisher: &Publisher,
    from: ShardId,
    id: PartitionId,
    switching: impl Future<Output = bool>,
) -> Option<Duration> {
    let runtime = &shard.runtime;
    let _logs = publisher.logs.lock().await;
    let start = runtime.now();
    join_all(shard.ask_all(move |shard| {
        shard.move_gate.close(id);
        ready(())
    }))
    .await;
    let mut moving = std::pin::pin!(async {
        runtime.until(runtime.now() + DRAIN_TIMEOUT, drain(shard, from, id)).await.is_some()
            && switching.await
    });
    let outcome = runtime.until(start + HOLD_TIMEOUT, &mut moving).await;
    join_all(shard.ask_all(|shard| {
        shard.move_gate.open();
        ready(())
    }))
    .await;
    let has_moved = match outcome {
        Some(has_moved) => has_moved,
        None => moving.await,
    };
    has_moved.then(|| runtime.now() - start)
}

/// Waits until all that was routed to the replica has been answered.
async fn drain(shard: &Rc<Shard>, from: ShardId, id: PartitionId) {
    join_all(shard.ask_all(async move |shard| {
        shard.move_gate.until_unpinned().await;
        // It arrives behind this shard's appends.
        shard.ask(from, |_| ready(())).await
    }))
    .await;
    shard
        .ask(from, async move |from: Rc<Shard>| Moves(from.replicas()).until_drained(id).await)
        .await
}

async fn switch(
    shard: &Rc<Shard>,
    publisher: &Publisher,
    from: ShardId,
    Move { partition: id, to }: Move,
) -> bool {
    let mut placement = publisher.placement.lock().await;
    let (report, closed) = oneshot::channel();
    let depart = move |from: Rc<Shard>| {
        ready(Moves(from.replicas()).depart(id).map(|(handover, departure)| {
            from.run_task(async move { _ = report.send(departure.close().await) });
            (handover, from.producers.first_batches.borrow().clone())
        }))
    };
    let Some((handover, first_batches)) = shard.ask(from, depart).await else { return false };
    let dir_index = handover.dir_index;
    shard
        .ask(to, |to| {
            Moves(to.replicas()).expect(handover);
            to.producers.first_batches.borrow_mut().merge(first_batches);
            ready(())
        })
        .await;
    placement.move_to(id, to);
    join_all(shard.ask_all(move |shard| {
        shard.routes.borrow_mut().move_to(id, to);
        ready(())
    }))
    .await;
    // No failover may wait for a disk.
    drop(placement);
    let (arrival, outcome) = closed.await.expect("the task always reports");
    let arrive = async move |to: Rc<Shard>| {
        if let Err(error) = outcome {
            to.replicas().stores.fail(dir_index, &error);
        }
        Moves(to.replicas()).arrive(arrival).await;
        to.counters.note_move();
        to.replicas().has_leaderless()
    };
    // It may have lost its leader while it was closed, and so have missed a report.
    if shard.ask(to, arrive).await {
        publisher.request_report();
    }
    true
}
