//! Which brokers and which slot a new partition gets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use ringmill_core::BrokerId;

use super::election;
use crate::{
    metadata::{Broker, BrokerState, Image, Partition},
    requests::Refusal,
};

/// Deals leaders out to the brokers in turn, going on from the partitions that exist.
///
/// Each round of turns takes its followers from one broker further on, so that a lost broker's
/// partitions fall to all the others. Replicas share a rack only when every rack has as many.
pub fn automatic(
    image: &Image,
    count: usize,
    replication_factor: usize,
) -> Result<Vec<Partition>, Refusal> {
    let usable = image.brokers().filter(|broker| !image.is_cordoned(broker.id));
    let (active, absent): (Vec<_>, Vec<_>) =
        usable.partition(|broker| broker.state == BrokerState::Active);
    let registered = active.len() + absent.len();
    if replication_factor > registered || active.is_empty() {
        let cause = match active.is_empty() {
            true => "All brokers are currently fenced, or have all their log directories cordoned."
                .to_owned(),
            false => format!(
                "The target replication factor of {replication_factor} cannot be reached because \
                 only {registered} broker(s) are registered or some brokers have all their log \
                 directories cordoned."
            ),
        };
        let message =
            format!("Unable to replicate the partition {replication_factor} time(s): {cause}");
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    }
    let active = racks_in_turn(active);
    let replicas = |turn: usize| {
        let mut others = active.clone();
        others.rotate_left(turn % active.len());
        let mut chosen = vec![others.remove(0)];
        let shift = (turn / active.len()).checked_rem(others.len());
        others.rotate_left(shift.unwrap_or(0));
        for mut candidates in [others, absent.clone()] {
            while chosen.len() < replication_factor && !candidates.is_empty() {
                let in_rack =
                    |at: &usize| chosen.iter().filter(|it| it.rack == candidates[*at].rack).count();
                let best = (0..candidates.len()).min_by_key(in_rack).expect("there is one");
                chosen.push(candidates.remove(best));
            }
        }
        chosen.into_iter().map(|broker| broker.id).collect()
    };
    Ok(with_slots(image, (image.partition_count()..).take(count).map(replicas)))
}

/// The first broker of each rack, then the second of each, and so on.
fn racks_in_turn(brokers: Vec<&Broker>) -> Vec<&Broker> {
    let mut counts = BTreeMap::<_, usize>::new();
    let mut places = BTreeMap::new();
    for broker in brokers {
        let count = counts.entry(&broker.rack).or_default();
        places.insert((*count, &broker.rack), broker);
        *count += 1;
    }
    places.into_values().collect()
}

/// Checks replicas that a client chose. Each partition needs `replication_factor` of them.
pub fn manual(
    image: &Image,
    assignments: &[&[BrokerId]],
    replication_factor: usize,
) -> Result<Vec<Partition>, Refusal> {
    for replicas in assignments {
        check_replicas(image, replicas, &[])?;
        if replicas.len() != replication_factor {
            return Err(includes(format!(
                "a partition with {} replica(s), but this is not consistent with previous \
                 partitions, which have {replication_factor} replica(s)",
                replicas.len()
            )));
        }
        if replicas.iter().all(|&broker| image.active_epoch(broker).is_none()) {
            return Err(includes("a partition whose brokers are all fenced or shutting down"));
        }
    }
    Ok(with_slots(image, assignments.iter().map(|replicas| replicas.to_vec())))
}

/// Puts the assignments of a new topic in partition order.
pub fn in_index_order(assignments: &[(i32, Vec<BrokerId>)]) -> Result<Vec<&[BrokerId]>, Refusal> {
    let mut sorted: Vec<_> = assignments.iter().collect();
    sorted.sort_by_key(|(index, _)| *index);
    if let Some(pair) = sorted.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let index = pair[0].0;
        let message = format!("Found multiple manual partition assignments for partition {index}");
        return Err(invalid_assignment(message));
    }
    if sorted.iter().zip(0..).any(|((index, _), expected)| *index != expected) {
        return Err(invalid_assignment(
            "partitions should be a consecutive 0-based integer sequence",
        ));
    }
    Ok(sorted.into_iter().map(|(_, replicas)| replicas.as_slice()).collect())
}

pub fn invalid_assignment(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidReplicaAssignment, message)
}

/// A cordoned broker may keep a replica that is among the `present` ones.
pub fn check_replicas(
    image: &Image,
    replicas: &[BrokerId],
    present: &[BrokerId],
) -> Result<(), Refusal> {
    if replicas.is_empty() {
        return Err(includes("an empty replica list"));
    }
    let mut seen = BTreeSet::new();
    for &broker in replicas {
        if image.broker(broker).is_none() {
            return Err(includes(format!("broker {broker}, but no such broker is registered")));
        }
        if image.is_cordoned(broker) && !present.contains(&broker) {
            return Err(includes(format!(
                "broker {broker}, but all its log directories are cordoned"
            )));
        }
        if !seen.insert(broker) {
            return Err(includes(format!("the broker {broker} more than once")));
        }
    }
    Ok(())
}

fn includes(problem: impl std::fmt::Display) -> Refusal {
    invalid_assignment(format!("The manual partition assignment includes {problem}."))
}

fn with_slots(image: &Image, assignments: impl Iterator<Item = Vec<BrokerId>>) -> Vec<Partition> {
    let mut slots = image.slots().clone();
    let partition = |replicas: Vec<BrokerId>| {
        let is_active = |broker: &BrokerId| image.active_epoch(*broker).is_some();
        let (isr, mut elr): (Vec<_>, Vec<_>) = replicas.iter().copied().partition(is_active);
        // They are as complete as the others, until a first record is committed.
        elr.retain(|_| election::compares_logs(image));
        let (slot, leader) = (slots.take_smallest(replicas[0]), isr.first().copied());
        Partition { slot, leader, isr, elr, replicas, ..Partition::default() }
    };
    assignments.map(partition).collect()
}
