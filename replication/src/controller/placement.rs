//! Which brokers and which slot a new partition gets.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use ringmill_core::{BrokerId, LeaderEpoch};

use super::Refusal;
use crate::metadata::{Image, Partition};

/// Deals replicas out to the brokers in turn, going on from the partitions that exist.
pub fn automatic(
    image: &Image,
    count: usize,
    replication_factor: usize,
) -> Result<Vec<Partition>, Refusal> {
    let brokers: Vec<_> = image.brokers().map(|broker| broker.id).collect();
    if replication_factor > brokers.len() {
        let message = format!(
            "Unable to replicate the partition {replication_factor} time(s): The target \
             replication factor of {replication_factor} cannot be reached because only {} \
             broker(s) are registered.",
            brokers.len()
        );
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    }
    let replicas =
        |turn| (turn..turn + replication_factor).map(|at| brokers[at % brokers.len()]).collect();
    Ok(with_slots(image, (image.partition_count()..).take(count).map(replicas)))
}

/// Checks replicas that a client chose. Each partition needs `replication_factor` of them.
pub fn manual(
    image: &Image,
    assignments: &[&[BrokerId]],
    replication_factor: usize,
) -> Result<Vec<Partition>, Refusal> {
    for replicas in assignments {
        check_replicas(image, replicas, replication_factor).map_err(|problem| {
            invalid_assignment(format!("The manual partition assignment includes {problem}."))
        })?;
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

fn check_replicas(
    image: &Image,
    replicas: &[BrokerId],
    replication_factor: usize,
) -> Result<(), String> {
    if replicas.is_empty() {
        return Err("an empty replica list".to_owned());
    }
    let mut seen = BTreeSet::new();
    for &broker in replicas {
        if image.broker(broker).is_none() {
            return Err(format!("broker {broker}, but no such broker is registered"));
        }
        if !seen.insert(broker) {
            return Err(format!("the broker {broker} more than once"));
        }
    }
    if replicas.len() != replication_factor {
        return Err(format!(
            "a partition with {} replica(s), but this is not consistent with previous \
             partitions, which have {replication_factor} replica(s)",
            replicas.len()
        ));
    }
    Ok(())
}

fn with_slots(image: &Image, assignments: impl Iterator<Item = Vec<BrokerId>>) -> Vec<Partition> {
    let mut slots = image.slots().clone();
    let partition = |replicas: Vec<BrokerId>| Partition {
        slot: slots.take_smallest(replicas[0]),
        leader: Some(replicas[0]),
        leader_epoch: LeaderEpoch(0),
        partition_epoch: 0,
        isr: replicas.clone(),
        replicas,
    };
    assignments.map(partition).collect()
}
