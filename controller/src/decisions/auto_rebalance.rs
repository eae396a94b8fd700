//! Rebalances by itself, once the set of running brokers has changed and then held still.
//!
//! None of this is stored. A new controller plans anew, which also takes over the moves under way.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use ringmill_core::{BrokerId, PartitionId, runtime::Tick};

use super::{
    delta::{Context, MetadataDelta},
    election::Revisions,
    partitions,
};
use crate::{
    metadata::{Image, Partition},
    planner::{self, Assignment, BrokerInfo, Load, Role},
};

/// With more, each would take long under the throttle, and the extra copies would fill disks.
const CONCURRENT_COPIES: usize = 10;
/// How often a plan goes on, and the brokers are looked at.
const INTERVAL: Duration = Duration::from_millis(500);

pub struct AutoRebalancer {
    delay: Duration,
    /// Those that are active, each with whether it is cordoned, and since when that has been so.
    running: (BTreeMap<BrokerId, bool>, Tick),
    /// The running brokers of the last plan.
    planned_for: Option<BTreeMap<BrokerId, bool>>,
    moves: VecDeque<PlannedMove>,
    loads: BTreeMap<BrokerId, Vec<(PartitionId, Load)>>,
    pub next_look: Tick,
}

struct PlannedMove {
    id: PartitionId,
    from: Vec<BrokerId>,
    to: Vec<BrokerId>,
}

impl AutoRebalancer {
    pub fn new(delay: Duration, now: Tick) -> AutoRebalancer {
        AutoRebalancer {
            delay,
            running: (BTreeMap::new(), now),
            planned_for: None,
            moves: VecDeque::new(),
            loads: BTreeMap::new(),
            next_look: now,
        }
    }

    /// Replaces that broker's last report.
    pub fn note_loads(&mut self, leader: BrokerId, loads: Vec<(PartitionId, Load)>) {
        self.loads.insert(leader, loads);
    }

    pub fn run(&mut self, delta: &mut MetadataDelta, context: &Context, now: Tick) {
        if now < self.next_look {
            return;
        }
        self.next_look = now + INTERVAL.min(self.delay);
        let active = delta.brokers().map(|it| it.id).filter(|&id| delta.active_epoch(id).is_some());
        let running = BTreeMap::from_iter(active.map(|id| (id, delta.is_cordoned(id))));
        if running != self.running.0 {
            self.running = (running, now);
        }
        let (running, since) = &self.running;
        if self.planned_for.as_ref() != Some(running) {
            if now < *since + self.delay {
                return;
            }
            self.loads.retain(|id, _| running.contains_key(id));
            self.moves = plan(delta, &self.loads.values().flatten().copied().collect());
            self.planned_for = Some(running.clone());
            if !self.moves.is_empty() {
                let (count, ids) =
                    (self.moves.len(), Vec::from_iter(running.keys().map(|it| it.0)));
                tracing::info!(
                    "automatic rebalancing moves {count} partitions among brokers {ids:?}"
                );
            }
        }
        if !self.moves.is_empty() {
            self.start_moves(delta, context);
        }
    }

    fn start_moves(&mut self, delta: &mut MetadataDelta, context: &Context) {
        // One whose leader or new replica is down copies nothing, and must not hold up the others.
        let is_copying = |it: &Partition| {
            let is_catching_up =
                |id: &BrokerId| delta.active_epoch(*id).is_some() && !it.isr.contains(id);
            it.leader.is_some() && it.adding.iter().any(is_catching_up)
        };
        let all = delta.topics().flat_map(|topic| &topic.partitions);
        let (mut copies, mut revisions) =
            (all.filter(|it| is_copying(it)).count(), Revisions::default());
        while copies < CONCURRENT_COPIES
            && let Some(PlannedMove { id, from, to }) = self.moves.pop_front()
        {
            // An operator may have moved it since.
            if let Some((_, partition)) = delta.partition(id)
                && partition.leader.is_some()
                && partition.target_replicas().eq(from)
                && let Ok(proposed) = partitions::begin(delta, partition, &to, false)
            {
                copies += usize::from(!proposed.partition.adding.is_empty());
                revisions.add(delta, context, id, proposed);
            }
        }
        revisions.write(delta.because("ringmill.auto.rebalance has planned it"));
    }
}

/// Drains the brokers that do not run, as far as enough others are left.
fn plan(image: &Image, loads: &BTreeMap<PartitionId, Load>) -> VecDeque<PlannedMove> {
    let mut partitions = Vec::from_iter(image.topics().flat_map(|topic| {
        let place = |id: PartitionId| planner::place(id.index as usize, topic.partitions.len());
        topic.partitions_with_ids().map(move |(id, it)| (place(id), id, it))
    }));
    partitions.sort_by(|a, b| a.0.total_cmp(&b.0));
    let holders = partitions.iter().flat_map(|it| &it.2.replicas).copied();
    let ids = Vec::from_iter(BTreeSet::from_iter(image.brokers().map(|it| it.id).chain(holders)));
    let rack = |id: BrokerId| image.broker(id).and_then(|it| it.rack.as_ref());
    let racks = Vec::from_iter(BTreeSet::from_iter(ids.iter().map(|&id| rack(id))));
    let infos = Vec::from_iter(ids.iter().map(|&id| BrokerInfo {
        rack: racks.partition_point(|it| *it < rack(id)),
        role: match image.active_epoch(id) {
            None => Role::Drained,
            Some(_) if image.is_cordoned(id) => Role::Closed,
            Some(_) => Role::Open,
        },
    }));

    let number = |id: BrokerId| ids.partition_point(|&other| other < id);
    let open = infos.iter().filter(|it| it.role == Role::Open).count();
    partitions.retain(|(.., it)| {
        let kept = it.target_replicas().filter(|&id| infos[number(id)].role == Role::Closed);
        it.leader.is_some() && it.target_replicas().count() <= open + kept.count()
    });
    let old = Assignment::from_iter(
        partitions.iter().map(|it| it.2.target_replicas().map(number).collect()),
    );
    let loads = partitions.iter().map(|it| loads.get(&it.1).copied().unwrap_or_default());
    let new = planner::rebalance(&infos, &old, &Vec::from_iter(loads)).unwrap_or_default();
    let named = |replicas: &[usize]| Vec::from_iter(replicas.iter().map(|&at| ids[at]));
    let changed = partitions.iter().zip(old.iter().zip(&new)).filter(|(_, (old, new))| old != new);
    let mut moves = Vec::from_iter(changed.map(|(it, (old, new))| PlannedMove {
        id: it.1,
        from: named(old),
        to: named(new),
    }));
    // Those that lack a replica go first.
    moves.sort_by_key(|it| it.from.iter().all(|&id| image.active_epoch(id).is_some()));
    moves.into()
}
