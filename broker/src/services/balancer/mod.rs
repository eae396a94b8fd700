//! Moves replicas within a broker: from a hot shard to others, and to the log directories that
//! were asked for. It runs on shard 0, and only when a shard says it is hot or a move is asked for.

mod dir_moves;
mod handover;
mod plan;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use futures_util::{future::join_all, lock::Mutex};
use ringmill_core::runtime::Priority;
use ringmill_replication::{Moves, Replica};

use super::{coordinators::is_internal, metadata_publisher::Publisher, shares::SharePartitions};
use crate::shard::{Move, Shard, ShardLoad};

/// On the shard that gets it, without the work that it asks for.
const NANOSECONDS_PER_MESSAGE: u64 = 1000;
/// A replica is left alone for this long after an attempt to move it, so that none goes to and fro.
const RESTING_INTERVALS: u32 = 60;

pub struct Balancer {
    shard: Rc<Shard>,
    publisher: Rc<Publisher>,
    is_stopped: Cell<bool>,
    /// Held from a log's preparation on, so that no other move cancels that.
    moving: Mutex<()>,
    handing_over: Mutex<()>,
}

impl Balancer {
    pub fn start(shard: &Rc<Shard>, publisher: Rc<Publisher>) -> Rc<Balancer> {
        let (is_stopped, moving, handing_over) = Default::default();
        let balancer =
            Rc::new(Balancer { shard: shard.clone(), publisher, is_stopped, moving, handing_over });
        shard.runtime.spawn(Priority::Control, balancer.clone().run());
        shard.runtime.spawn(Priority::Request, dir_moves::run(balancer.clone()));
        balancer
    }

    /// On return every replica is on one shard, and stays there.
    pub async fn stop(&self) {
        self.is_stopped.set(true);
        drop(self.handing_over.lock().await);
    }

    async fn run(self: Rc<Self>) {
        let (node, runtime) = (&self.shard.node, &self.shard.runtime);
        let Some(config) = node.settings.shard_balancing else { return };
        let mut resting = BTreeMap::new();
        loop {
            if let Some(asked) = node.loads.next_request().await {
                self.carry_out(vec![asked]).await;
                continue;
            }
            // The other shards report at about the same time.
            runtime.sleep(config.interval / 8).await;
            let (mut loads, now) = (node.loads.all(), runtime.now());
            resting.retain(|_, until| now < *until);
            loads
                .iter_mut()
                .for_each(|load| load.replicas.retain(|(id, _)| !resting.contains_key(id)));
            let moves = plan::plan(loads, config.hot_nanoseconds());
            resting.extend(
                moves.iter().map(|it| (it.partition, now + RESTING_INTERVALS * config.interval)),
            );
            if !moves.is_empty() {
                self.carry_out(moves).await;
                // Until every report is of a whole interval after them.
                runtime.sleep(2 * config.interval).await;
            }
        }
    }

    async fn carry_out(&self, moves: Vec<Move>) {
        let (shard, _moving) = (&self.shard, self.moving.lock().await);
        let with_source = |it: Move| {
            let is_movable = !is_internal(&shard.image_ref().topic_by_id(it.partition.topic)?.name);
            let from = shard.routes.borrow().owner(it.partition)?;
            // Its copy to another directory would start anew.
            let is_copied = shard.node.dirs.requested.target_of(it.partition).is_some();
            (is_movable && !is_copied && from != it.to).then_some((from, it))
        };
        let moves = Vec::from_iter(moves.into_iter().filter_map(with_source));
        // Together, since each makes its journal start afresh.
        join_all(moves.iter().map(|&(from, Move { partition, .. })| {
            shard.ask(from, async move |from: Rc<Shard>| {
                Moves(from.replicas()).prepare(partition).await
            })
        }))
        .await;
        for (from, step) in moves {
            let _handing_over = self.handing_over.lock().await;
            if self.is_stopped.get() || !handover::run(shard, &self.publisher, from, step).await {
                shard.tell(from, move |from| Moves(from.replicas()).cancel(step.partition));
            }
        }
    }
}

/// Has a shard report its load at each interval. That takes no message.
pub fn report_load(shard: &Rc<Shard>) {
    let config = shard.node.settings.shard_balancing.filter(|_| shard.node.limits.shards > 1);
    let (Some(config), runtime, shard) = (config, &shard.runtime, shard.clone()) else { return };
    runtime.spawn(Priority::Background, async move {
        let mut counted = 0;
        loop {
            shard.runtime.sleep(config.interval).await;
            let so_far = shard.replicas().stores.activity().load;
            let load = measure(&shard, so_far - std::mem::replace(&mut counted, so_far));
            let is_hot = load.total > config.hot_nanoseconds();
            shard.node.loads.report(shard.id, load, is_hot);
        }
    });
}

/// `of_logs` is what all its logs have taken.
fn measure(shard: &Shard, of_logs: u64) -> ShardLoad {
    let of_messages = shard.take_mail_count() * NANOSECONDS_PER_MESSAGE;
    let all = if of_logs > 0 { shard.replicas().all() } else { Vec::new() };
    // A coordinator would have to load its partition again, and a share group would lose its locks.
    let shared = BTreeSet::from_iter(SharePartitions::of(shard).all().iter().map(|it| it.id()));
    let movable = all.iter().filter(|it| !is_internal(it.topic()) && !shared.contains(&it.id()));
    let loads = Vec::from_iter(movable.map(|it| (it, it.log().take_load())).filter(|it| it.1 > 0));
    let leading =
        |&(replica, load): &(&Rc<Replica>, u64)| replica.check_leader(None).map_or(0, |_| load);
    // Messages are for leaders, and follow them.
    let per_nanosecond = of_messages as f64 / loads.iter().map(leading).sum::<u64>().max(1) as f64;
    let with_messages =
        |it: &(&Rc<Replica>, u64)| (it.0.id(), it.1 + (leading(it) as f64 * per_nanosecond) as u64);
    ShardLoad { total: of_logs + of_messages, replicas: loads.iter().map(with_messages).collect() }
}
