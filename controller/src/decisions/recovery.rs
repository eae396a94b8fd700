//! What follows when replicas say how their logs stand: elections, and the end of a leader that
//! lacks records.

use ringmill_core::{BrokerId, LeaderEpoch, PartitionId};

use super::{
    delta::{Context, MetadataDelta},
    election::{self, ProposedChange, Revisions},
};
use crate::{
    metadata::{Partition, records::Record},
    quorum::rollback::{MAX_SKIPPED_TERM, PRODUCER_IDS_PER_TERM},
    requests::{Challenge, LogReport, Loss},
};

/// For one partition only: others may be offline just because their broker is down.
pub fn accept_loss_command(topic: &str, partition: impl std::fmt::Display) -> String {
    format!(
        "ringmill cluster elect-leaders --election-type unclean --topic {topic} \
         --partition {partition}"
    )
}

/// The reports are among the context's.
pub fn note_reports(
    delta: &mut MetadataDelta,
    context: &Context,
    sender: BrokerId,
    reports: &[LogReport],
) {
    let mut revisions = Revisions::default();
    for report in reports {
        let is_current = |it: &Partition| {
            it.leader.is_none()
                && it.leader_epoch == report.leader_epoch
                && it.elr.contains(&sender)
        };
        if let Some((_, partition)) = delta.partition(report.partition)
            && is_current(partition)
        {
            let loss = report.was_truncated.then_some((sender, Loss::PossiblyTail));
            let proposed = ProposedChange { loss, ..ProposedChange::unchanged(partition) };
            revisions.add(delta, context, report.partition, proposed);
        }
    }
    revisions.write(delta.because("the replicas' logs have been compared"));
}

/// Holds the elections that have waited for further reports, and says why others cannot be held.
pub fn stop_waiting(delta: &mut MetadataDelta, context: &Context, overdue: &[PartitionId]) {
    let mut revisions = Revisions::default();
    let mut offline = Vec::new();
    for &id in overdue {
        let (topic, partition) = delta.partition(id).expect("it has no leader");
        let revised = revisions.add(delta, context, id, ProposedChange::unchanged(partition));
        if revised.is_none_or(|it| it.leader.is_none()) {
            offline.push((&topic.name, id.index, partition));
        }
    }
    if let Some(&(name, index, partition)) = offline.first() {
        let is_down = |id: &BrokerId| delta.active_epoch(*id).is_none();
        let advice = match partition.elr.iter().copied().find(is_down) {
            Some(id) => format!(
                "broker {id} is down, and may have records that the others lack; start that broker"
            ),
            None => "no replica has all its committed records; restore them".to_owned(),
        };
        tracing::warn!(
            "{name}-{index} stays offline (partitions affected: {}): {advice}. Only if the records \
             are gone for good, accept their loss with `{}`",
            offline.len(),
            accept_loss_command(name, index)
        );
    }
    revisions.write(delta.because("the wait for the other replicas is over"));
}

/// Ends each leader's term. With proof that it has lost records, it is no longer eligible either.
pub fn challenge_leaders(
    delta: &mut MetadataDelta,
    context: &Context,
    sender: BrokerId,
    challenges: &[Challenge],
) {
    let mut revisions = Revisions::default();
    for &Challenge { partition: id, leader_epoch, end, has_proof } in challenges {
        let Some((topic, partition)) = delta.partition(id) else { continue };
        let is_current =
            partition.leader_epoch == leader_epoch && partition.replicas.contains(&sender);
        let Some(leader) = partition.leader.filter(|_| is_current) else { continue };
        let mut proposed = ProposedChange {
            loss: Some((leader, Loss::All)),
            ..ProposedChange::unchanged(partition)
        };
        if delta.recovery(id).is_passed_over(sender, end) && delta.active_epoch(sender).is_some() {
            (proposed.partition.isr, proposed.elected_with) = (vec![sender], Some(end));
            // The longer log may have had only uncommitted records more.
            proposed.loss =
                proposed.loss.filter(|_| has_proof).or(Some((leader, Loss::PossiblyTail)));
        } else if !has_proof {
            continue;
        }
        tracing::warn!(
            "broker {leader} no longer leads {}-{}: it lacks records that broker {sender} has",
            topic.name,
            id.index
        );
        revisions.add(delta, context, id, ProposedChange { is_challenge: true, ..proposed });
    }
    revisions.write(delta.because(&format!("the leader lacks records that broker {sender} has")));
}

/// A voter that has not been heard may know of leader epochs and producer ids that this quorum has
/// lost. Two logs with different records in one epoch would pass for equal, so both skip to the term.
pub fn skip_epochs(delta: &mut MetadataDelta, context: &Context, term: u64) {
    let least_epoch = LeaderEpoch(term.min(MAX_SKIPPED_TERM) as i32);
    let next = delta.next_producer_id().max(i64::from(least_epoch.0) * PRODUCER_IDS_PER_TERM);
    delta.push(Record::NextProducerId(next));
    election::revise_each(delta, context, election::all_topics, |_, partition| {
        Some(ProposedChange {
            needs_new_epoch: true,
            least_epoch,
            ..ProposedChange::unchanged(partition)
        })
    });
}
