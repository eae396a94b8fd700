//! The requests that change single partitions: ISR changes, elections and reassignments.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use ringmill_core::{BrokerId, PartitionId};

use super::{
    change_log::Cause,
    delta::{Context, MetadataDelta},
    election::{self, Election, ProposedChange, Revisions},
    placement,
    topics::find_partition,
};
use crate::{
    metadata::{Image, Partition},
    requests::{IsrChange, Loss, PartitionName, Reassignment, Refusal},
};

/// One round of automatic elections moves no more leaders.
const MAX_REBALANCED: usize = 1000;

pub fn change_isrs(
    delta: &mut MetadataDelta,
    context: &Context,
    sender: BrokerId,
    changes: &[IsrChange],
) -> Vec<Result<(), Refusal>> {
    let mut revisions = Revisions::default();
    let change = |change: &IsrChange| {
        let proposed =
            check_isr_change(delta, sender, change).map_err(|it| Refusal::new(it, ""))?;
        revisions.add(delta, context, change.partition, proposed);
        Ok(())
    };
    let outcomes = changes.iter().map(change).collect();
    delta.cause = Cause::Leader;
    revisions.write(delta);
    outcomes
}

fn check_isr_change(
    image: &Image,
    sender: BrokerId,
    change: &IsrChange,
) -> Result<ProposedChange, ResponseError> {
    let (_, partition) = image.partition(change.partition).ok_or(ResponseError::UnknownTopicId)?;
    if change.leader_epoch > partition.leader_epoch
        || change.partition_epoch > partition.partition_epoch
    {
        return Err(ResponseError::NotController);
    }
    if change.leader_epoch < partition.leader_epoch {
        return Err(ResponseError::FencedLeaderEpoch);
    }
    if change.partition_epoch < partition.partition_epoch {
        return Err(ResponseError::InvalidUpdateVersion);
    }
    let mut proposed = ProposedChange::unchanged(partition);
    proposed.partition.isr.retain(|id| !change.leaving.contains(id));
    // A leader may leave too, if it has a successor.
    if partition.leader != Some(sender) || proposed.partition.isr.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    if change.joining.is_empty() && change.leaving.is_empty() {
        proposed.partition.elr.clear();
    }
    proposed.leader_goes_on = change.joining.is_empty() && !change.leaving.contains(&sender);
    for &(id, epoch) in &change.joining {
        if !partition.replicas.contains(&id) || proposed.partition.isr.contains(&id) {
            return Err(ResponseError::InvalidRequest);
        }
        // It may have come back with an empty disk since it caught up (KIP-903).
        if image.active_epoch(id) != Some(epoch) || partition.offline.contains(&id) {
            return Err(ResponseError::IneligibleReplica);
        }
        proposed.partition.isr.push(id);
    }
    Ok(proposed)
}

/// Takes a damaged replica for an empty one, so that it may copy the leader's log anew.
pub fn discard_replica(
    delta: &mut MetadataDelta,
    context: &Context,
    sender: BrokerId,
    id: PartitionId,
) -> Result<(), Refusal> {
    let has_source = |it: &Partition| {
        it.isr.iter().any(|&other| other != sender) || delta.has_eligible_beside(it, sender)
    };
    let found =
        delta.partition(id).filter(|(_, it)| it.replicas.contains(&sender) && has_source(it));
    let (_, partition) = found.ok_or_else(|| {
        Refusal::new(ResponseError::NotEnoughReplicas, "No other replica is in sync.")
    })?;
    let loss = Some((sender, Loss::All));
    let mut proposed =
        ProposedChange { loss, needs_new_epoch: true, ..ProposedChange::unchanged(partition) };
    proposed.partition.offline.retain(|&other| other != sender);
    let mut revisions = Revisions::default();
    revisions.add(delta, context, id, proposed);
    revisions.write(delta.because(&format!("broker {sender} discards a damaged replica")));
    Ok(())
}

/// Without `named`, it takes all partitions, and leaves out those that need no election.
pub fn elect(
    delta: &mut MetadataDelta,
    context: &Context,
    election: Election,
    named: Option<Vec<PartitionName>>,
) -> Vec<(PartitionName, Result<(), Refusal>)> {
    let needs_one = |partition: &Partition| match election {
        Election::Preferred => partition.leader != Some(partition.replicas[0]),
        _ => partition.leader.is_none(),
    };
    let names = named.unwrap_or_else(|| {
        let all = delta.topics().flat_map(|topic| {
            topic
                .partitions_with_ids()
                .filter(|(_, it)| needs_one(it))
                .map(|(id, _)| (topic.name.clone(), id.index))
        });
        all.collect()
    });
    let mut revisions = Revisions::default();
    let mut elect_one = |name: &PartitionName| {
        let id = find_partition(delta, name)?;
        let (_, partition) = delta.partition(id).expect("it was found");
        if !needs_one(partition) {
            let message = "Leader election not needed for topic partition.";
            return Err(Refusal::new(ResponseError::ElectionNotNeeded, message));
        }
        let proposed = ProposedChange { election, ..ProposedChange::unchanged(partition) };
        match (
            revisions.add(delta, context, id, proposed).is_some_and(|it| !needs_one(it)),
            election,
        ) {
            (true, _) => Ok(()),
            (false, Election::Preferred) => Err(Refusal::new(
                ResponseError::PreferredLeaderNotAvailable,
                "The preferred leader was not available.",
            )),
            (false, _) => Err(Refusal::new(
                ResponseError::EligibleLeadersNotAvailable,
                "Eligible topic partition leaders are not available.",
            )),
        }
    };
    let outcomes = Vec::from_iter(names.iter().map(&mut elect_one));
    revisions.write(delta.because(match election {
        Election::Preferred => "an administrator has asked for the preferred leader",
        _ => "an administrator has asked for an unclean election",
    }));
    names.into_iter().zip(outcomes).collect()
}

/// Gives leadership back to preferred leaders that are in sync. Says whether more are waiting.
pub fn rebalance_leaders(delta: &mut MetadataDelta, context: &Context) -> bool {
    let needs_preferred = |(_, it): &(PartitionId, &std::sync::Arc<Partition>)| {
        it.leader != Some(it.replicas[0]) && it.isr.contains(&it.replicas[0])
    };
    let mut waiting =
        delta.topics().flat_map(|topic| topic.partitions_with_ids()).filter(needs_preferred);
    let mut revisions = Revisions::default();
    for (id, partition) in waiting.by_ref().take(MAX_REBALANCED) {
        let proposed = ProposedChange {
            election: Election::Preferred,
            ..ProposedChange::unchanged(partition)
        };
        revisions.add(delta, context, id, proposed);
    }
    let has_more = { waiting }.next().is_some();
    revisions.write(delta.because("auto.leader.rebalance.enable restores the preferred leader"));
    has_more
}

pub fn reassign(
    delta: &mut MetadataDelta,
    context: &Context,
    wanted: &[Reassignment],
) -> Vec<Result<(), Refusal>> {
    let (mut revisions, mut seen) = (Revisions::default(), BTreeSet::new());
    let reassign_one = |wanted: &Reassignment| {
        let id = find_partition(delta, &wanted.partition)?;
        if !seen.insert(id) {
            let message = "The request lists this partition twice.";
            return Err(Refusal::invalid(message));
        }
        let (topic, partition) = delta.partition(id).expect("it was found");
        let proposed = match &wanted.target {
            Some(target) => begin(delta, partition, target, wanted.may_change_factor)?,
            None => cancel(partition, election::allows_unclean(delta, context, topic))?,
        };
        revisions.add(delta, context, id, proposed);
        Ok(())
    };
    let outcomes = wanted.iter().map(reassign_one).collect();
    revisions.write(delta);
    outcomes
}

pub fn begin(
    image: &Image,
    partition: &Partition,
    target: &[BrokerId],
    may_change_factor: bool,
) -> Result<ProposedChange, Refusal> {
    placement::check_replicas(image, target, &partition.replicas)?;
    let factor = partition.target_replicas().count();
    if !may_change_factor && factor != target.len() {
        let message =
            format!("The replication factor is changed from {factor} to {}", target.len());
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    }
    // A replica that an earlier reassignment was adding is worth keeping only if it has caught up.
    let is_established = |id: &BrokerId| {
        partition.replicas.contains(id)
            && (!partition.adding.contains(id)
                || partition.isr.contains(id)
                || partition.elr.contains(id))
    };
    let mut proposed = ProposedChange::unchanged(partition);
    let next = &mut proposed.partition;
    next.adding = target.iter().copied().filter(|id| !is_established(id)).collect();
    next.removing = partition.replicas.clone();
    next.removing.retain(|id| is_established(id) && !target.contains(id));
    next.replicas = [target, &next.removing].concat();
    Ok(proposed)
}

fn cancel(partition: &Partition, allows_unclean: bool) -> Result<ProposedChange, Refusal> {
    if !partition.is_reassigning() {
        let message = "No partition reassignment is in progress.";
        return Err(Refusal::new(ResponseError::NoReassignmentInProgress, message));
    }
    let mut proposed = ProposedChange::unchanged(partition);
    let next = &mut proposed.partition;
    let stays = |id: &BrokerId| !partition.adding.contains(id);
    let mut whole = partition.isr.iter().chain(&partition.elr);
    if !allows_unclean && whole.clone().next().is_some() && !whole.any(stays) {
        return Err(placement::invalid_assignment(
            "Unable to revert the partition's assignment: only the new replicas have all its records.",
        ));
    }
    next.replicas.retain(stays);
    next.isr.retain(stays);
    (next.adding, next.removing) = Default::default();
    Ok(proposed)
}
