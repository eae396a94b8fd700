//! What follows when replicas say how their logs stand: elections, and the end of a leader that
//! lacks records.

use ringmill_core::{BrokerId, LeaderEpoch, PartitionId};

use super::{
    Challenge, LogReport, Loss,
    draft::{Context, Draft},
    election::{self, Revisions, Wish},
};
use crate::{
    metadata::{Partition, records::Record},
    quorum::rollback::{MAX_SKIPPED_TERM, PRODUCER_IDS_PER_TERM},
};

pub const ACCEPT_LOSS_COMMAND: &str =
    "ringmill cluster elect-leaders --election-type unclean --all-topic-partitions";

/// The reports are among the context's.
pub fn note_reports(draft: &mut Draft, context: &Context, sender: BrokerId, reports: &[LogReport]) {
    let mut revisions = Revisions::default();
    for report in reports {
        let is_current = |it: &Partition| {
            it.leader.is_none()
                && it.leader_epoch == report.leader_epoch
                && it.elr.contains(&sender)
        };
        if let Some((_, partition)) = draft.partition(report.partition)
            && is_current(partition)
        {
            let loss = report.was_cut.then_some((sender, Loss::PerhapsTheLast));
            let wish = Wish { loss, ..Wish::unchanged(partition) };
            revisions.add(draft, context, report.partition, wish);
        }
    }
    revisions.write(draft);
}

/// Holds the elections that have waited for further reports, and says why others cannot be held.
pub fn stop_waiting(draft: &mut Draft, context: &Context, overdue: &[PartitionId]) {
    let mut revisions = Revisions::default();
    let mut offline = Vec::new();
    for &id in overdue {
        let (topic, partition) = draft.partition(id).expect("it has no leader");
        let revised = revisions.add(draft, context, id, Wish::unchanged(partition));
        if revised.is_none_or(|it| it.leader.is_none()) {
            offline.push((&topic.name, id.index, partition));
        }
    }
    if let Some(&(name, index, partition)) = offline.first() {
        let is_away = |id: &BrokerId| draft.active_epoch(*id).is_none();
        let reason = match partition.elr.iter().copied().find(is_away) {
            Some(id) => format!("broker {id} is away, and may have records that the others lack"),
            None => "no replica has all its committed records".to_owned(),
        };
        tracing::warn!(
            "{} partitions stay offline, such as {name}-{index}: {reason}; bring the records back, \
             or accept their loss with `{ACCEPT_LOSS_COMMAND}`",
            offline.len()
        );
    }
    revisions.write(draft);
}

/// Ends each leader's term. With proof that it has lost records, it is no longer eligible either.
pub fn challenge_leaders(
    draft: &mut Draft,
    context: &Context,
    sender: BrokerId,
    challenges: &[Challenge],
) {
    let mut revisions = Revisions::default();
    for &Challenge { partition: id, leader_epoch, end, has_proof } in challenges {
        let Some((topic, partition)) = draft.partition(id) else { continue };
        let is_current =
            partition.leader_epoch == leader_epoch && partition.replicas.contains(&sender);
        let Some(leader) = partition.leader.filter(|_| is_current) else { continue };
        let mut wish = Wish { loss: Some((leader, Loss::All)), ..Wish::unchanged(partition) };
        if draft.recovery(id).is_passed_over(sender, end) && draft.active_epoch(sender).is_some() {
            (wish.partition.isr, wish.elected_with) = (vec![sender], Some(end));
            // The longer log may have had only uncommitted records more.
            wish.loss = wish.loss.filter(|_| has_proof).or(Some((leader, Loss::PerhapsTheLast)));
        } else if !has_proof {
            continue;
        }
        tracing::warn!(
            "broker {leader} no longer leads {}-{}: it lacks records that broker {sender} has",
            topic.name,
            id.index
        );
        revisions.add(draft, context, id, Wish { is_challenge: true, ..wish });
    }
    revisions.write(draft);
}

/// A voter that has not been heard may know of leader epochs and producer ids that this quorum has
/// lost. Two logs with different records in one epoch would pass for equal, so both skip to the term.
pub fn skip_epochs(draft: &mut Draft, context: &Context, term: u64) {
    let least_epoch = LeaderEpoch(term.min(MAX_SKIPPED_TERM) as i32);
    let next = draft.next_producer_id().max(i64::from(least_epoch.0) * PRODUCER_IDS_PER_TERM);
    draft.push(Record::NextProducerId(next));
    election::revise_each(draft, context, election::all_topics, |_, partition| {
        Some(Wish { needs_new_epoch: true, least_epoch, ..Wish::unchanged(partition) })
    });
}
