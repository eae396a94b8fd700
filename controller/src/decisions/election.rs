//! The one function through which a partition's leader, ISR and eligible replicas change.
//!
//! | A leader comes from | If |
//! |---|---|
//! | the ISR, in assignment order | it is not empty |
//! | the ELR | their logs [have been compared](super::log_reports) |
//! | the replica with the best log | unclean election is allowed, and no ELR member is awaited |
//!
//! A replica that leaves the ISR joins the ELR, and the leader's high watermark stands still. It
//! stays until a leader with `min.insync.replicas` says that it will commit without it. An ordinary
//! failover is spared that round trip: two live replicas that stay in sync need no third.
//!
//! While a node lacks [`MetadataVersions::RECOVERY`], nobody reports logs, and leaders do not wait
//! for the ELR. It then holds only replicas without a sign of loss that left below the minimum, the
//! first of which is elected, and after them the last leader.

use std::{collections::BTreeMap, sync::Arc};

use ringmill_core::{BrokerId, LeaderEpoch, PartitionId};

use super::{
    change_log::Cause,
    delta::{Context, MetadataDelta},
    log_reports::ReportedLogs,
};
use crate::{
    metadata::{
        Image, LogEnd, LostDirectory, MetadataVersions, Partition, Recovery, Topic, records::Record,
    },
    requests::Loss,
};

pub const MIN_ISR_KEY: &str = "min.insync.replicas";
pub const UNCLEAN_KEY: &str = "unclean.leader.election.enable";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Election {
    /// Only if there is no leader.
    #[default]
    IfNeeded,
    Preferred,
    /// An operator accepts the loss of records.
    Unclean,
}

/// A partition as someone would have it, before the rules are applied.
#[derive(Default)]
pub struct ProposedChange {
    pub partition: Partition,
    pub election: Election,
    pub loss: Option<(BrokerId, Loss)>,
    /// What the broker with the loss has had until now, if that may yet come back.
    pub old_directory: Option<LostDirectory>,
    /// Makes the leader forget where its followers stand.
    pub needs_new_epoch: bool,
    pub least_epoch: LeaderEpoch,
    /// The leader asks for it, in order to commit with the ISR alone.
    pub leader_goes_on: bool,
    /// A follower has shown that the leader lacks records.
    pub is_challenge: bool,
    /// The log of a leader that the change names itself.
    pub elected_with: Option<LogEnd>,
}

impl ProposedChange {
    pub fn unchanged(partition: &Partition) -> ProposedChange {
        ProposedChange { partition: partition.clone(), ..ProposedChange::default() }
    }
}

/// Revised partitions, which become one record for each topic.
#[derive(Default)]
pub struct Revisions(BTreeMap<PartitionId, (Partition, Recovery)>);

impl Revisions {
    /// Applies the rules to `proposed`, and gives the outcome if it is a change.
    pub fn add(
        &mut self,
        image: &Image,
        context: &Context,
        id: PartitionId,
        proposed: ProposedChange,
    ) -> Option<&Partition> {
        let after = revise(image, context, id, proposed)?;
        Some(&self.0.entry(id).insert_entry(after).into_mut().0)
    }

    pub fn write(self, delta: &mut MetadataDelta) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for (id, (partition, recovery)) in self.0 {
            by_topic.entry(id.topic).or_default().push((id.index, partition));
            if recovery != *delta.recovery(id) && compares_logs(delta) {
                delta.push(Record::SetRecovery((id, recovery)));
            }
        }
        by_topic.into_iter().for_each(|changes| delta.push(Record::ChangePartitions(changes)));
        delta.cause = Cause::Unstated;
    }
}

/// Applies the rules to each partition of `topics` for which a change is proposed.
pub fn revise_each(
    delta: &mut MetadataDelta,
    context: &Context,
    topics: impl FnOnce(&Image) -> Vec<Arc<Topic>>,
    proposed: impl Fn(PartitionId, &Partition) -> Option<ProposedChange>,
) {
    let mut revisions = Revisions::default();
    for topic in topics(delta) {
        for (id, partition) in topic.partitions_with_ids() {
            proposed(id, partition)
                .and_then(|proposed| revisions.add(delta, context, id, proposed));
        }
    }
    revisions.write(delta);
}

pub fn all_topics(image: &Image) -> Vec<Arc<Topic>> {
    image.topics().cloned().collect()
}

pub fn allows_unclean(image: &Image, context: &Context, topic: &Topic) -> bool {
    setting(image, topic, UNCLEAN_KEY).unwrap_or(context.allows_unclean)
}

fn setting<T: std::str::FromStr>(image: &Image, topic: &Topic, key: &str) -> Option<T> {
    topic.configs.get(key).or(image.broker_configs(None).get(key))?.parse().ok()
}

/// Never more than the leader goes by, whichever replica that is.
fn min_isr(image: &Image, topic: &Topic, partition: &Partition) -> usize {
    let brokers = partition.replicas.iter().filter_map(|&id| image.broker(id));
    let lowest = || brokers.map(|broker| broker.min_insync_replicas).min();
    setting(image, topic, MIN_ISR_KEY).or_else(lowest).unwrap_or(1) as usize
}

pub fn compares_logs(image: &Image) -> bool {
    image.node_below(MetadataVersions::RECOVERY).is_none()
}

/// A leader from outside an empty ISR.
enum Elected {
    /// With its log, if too few were compared.
    Eligible(BrokerId, Option<LogEnd>),
    Unclean(BrokerId),
}

fn revise(
    image: &Image,
    context: &Context,
    id: PartitionId,
    proposed: ProposedChange,
) -> Option<(Partition, Recovery)> {
    let (topic, before) = image.partition(id).expect("the caller has looked it up");
    let ProposedChange { partition: mut next, election, loss, mut elected_with, .. } = proposed;
    let compares = compares_logs(image);
    let was_eligible = |id: &BrokerId| before.isr.contains(id) || before.elr.contains(id);
    let mut dropped = None;
    match loss {
        Some((id, Loss::Access)) => add(&mut next.offline, id),
        Some((id, Loss::PossiblyTail)) if !compares => dropped = Some(id),
        Some((id, Loss::PossiblyTail)) if was_eligible(&id) => add(&mut next.emptied, id),
        Some((id, Loss::All)) => {
            add(&mut next.emptied, id);
            dropped = Some(id);
        }
        _ => {}
    }
    let is_up = |id: &BrokerId| image.active_epoch(*id).is_some() && !next.offline.contains(id);
    next.isr.retain(|id| is_up(id) && loss.is_none_or(|(loser, _)| loser != *id));
    finish_reassignment(&mut next, min_isr(image, topic, before));

    let can_do_without = next.isr.len() >= min_isr(image, topic, before).max(2)
        && next.isr.iter().all(|&id| (context.is_connected)(id));
    let is_eligible = |id: &BrokerId| {
        (before.isr.contains(id) && !can_do_without || next.elr.contains(id))
            && !next.isr.contains(id)
            && dropped != Some(*id)
            && (compares || !next.emptied.contains(id))
    };
    next.elr = next.replicas.iter().copied().filter(is_eligible).collect();
    next.last_leader = (before.leader.or(before.last_leader))
        .filter(|id| !next.emptied.contains(id) && next.replicas.contains(id));

    let mut is_unclean = false;
    if next.isr.is_empty() {
        let logs = context.reports.of(image, id, before.leader_epoch, &next);
        let (name, index) = (&topic.name, id.index);
        match elect(image, context, (topic, &next), &logs, election) {
            Some(Elected::Eligible(leader, log)) => {
                tracing::debug!("{name}-{index} gets a leader from outside its empty ISR");
                next.elr.retain(|&other| other != leader);
                (next.isr, elected_with) = (vec![leader], log);
                if let Some(other) = log.and(next.elr.iter().find(|&&id| logs.end_of(id).is_none()))
                {
                    tracing::warn!(
                        "broker {leader} leads {name}-{index} without a comparison with broker {other}"
                    );
                }
            }
            Some(Elected::Unclean(leader)) => {
                if next.replicas.len() > 1 || election == Election::Unclean {
                    tracing::warn!(
                        "unclean election of broker {leader} for {name}-{index}: records may be lost"
                    );
                }
                next.offline.retain(|&other| other != leader);
                (next.isr, next.elr, is_unclean) = (vec![leader], Vec::new(), true);
            }
            None => {}
        }
    }
    next.emptied.retain(|id| next.replicas.contains(id) && !next.isr.contains(id));
    next.offline.retain(|id| next.replicas.contains(id));
    let in_sync = |id: &BrokerId| next.isr.contains(id);
    let preferred = Some(next.replicas[0]).filter(|_| election == Election::Preferred);
    let mut candidates = preferred.into_iter().chain(before.leader).chain(next.replicas.clone());
    next.leader = candidates.find(in_sync);
    next.last_leader = next.last_leader.filter(|_| next.leader.is_none());
    if next.leader.is_some()
        && (proposed.leader_goes_on || !compares)
        && !next.is_under_min_isr(min_isr(image, topic, &next))
    {
        next.elr.clear();
    }

    if next == **before && !proposed.needs_new_epoch {
        return None;
    }
    let loses_replica = before.replicas.iter().any(|id| !next.replicas.contains(id));
    if next.leader != before.leader || loses_replica || proposed.needs_new_epoch {
        next.leader_epoch = LeaderEpoch(before.leader_epoch.0 + 1).max(proposed.least_epoch);
        next.unclean_epoch = next.unclean_epoch.max(is_unclean.then_some(next.leader_epoch));
    }
    next.partition_epoch += 1;

    let mut recovery = image.recovery(id).clone();
    recovery.uncompared.retain(|id| next.elr.contains(id));
    if elected_with.is_some() || proposed.is_challenge {
        recovery.unverified_epoch = Some(next.leader_epoch);
    }
    match elected_with {
        Some(end) if proposed.is_challenge => recovery.elected_with = end,
        // Otherwise the earlier mark stands, as what has been written since is not committed.
        Some(end) if recovery.uncompared.is_empty() => {
            (recovery.elected_with, recovery.uncompared) = (end, next.elr.clone())
        }
        _ => {}
    }
    let lost_now = proposed.old_directory.filter(|_| dropped.as_ref().is_some_and(was_eligible));
    recovery.lost_directory =
        lost_now.or(recovery.lost_directory).filter(|_| next.isr.is_empty() && next.elr.is_empty());
    Some((next, recovery))
}

fn elect(
    image: &Image,
    context: &Context,
    (topic, partition): (&Topic, &Partition),
    logs: &ReportedLogs,
    election: Election,
) -> Option<Elected> {
    let Partition { replicas, elr, offline, emptied, .. } = partition;
    let is_active = |id: &BrokerId| image.active_epoch(*id).is_some();
    let is_up = |id: &BrokerId| is_active(id) && !offline.contains(id);
    if !compares_logs(image) {
        if let Some(first) = elr.iter().copied().find(is_up) {
            return Some(Elected::Eligible(first, None));
        }
    } else if let Some(winner) = logs.winner(partition, min_isr(image, topic, partition)) {
        let is_unverified = !winner.is_verified && replicas.len() > 1;
        return Some(Elected::Eligible(winner.id, is_unverified.then_some(winner.end)));
    }
    if let Some(last_leader) = partition.last_leader.filter(|id| elr.is_empty() && is_up(id)) {
        return Some(Elected::Unclean(last_leader));
    }

    let is_awaited = |&id: &BrokerId| {
        (context.is_awaited)(id) && !offline.contains(&id) && logs.end_of(id).is_none()
    };
    let is_accepted = election == Election::Unclean;
    if !is_accepted && (!allows_unclean(image, context, topic) || elr.iter().any(is_awaited)) {
        return None;
    }
    let up = replicas.iter().copied().filter(is_up);
    let best = match up.clone().all(|id| logs.end_of(id).is_some()) {
        true => logs.best(up),
        false => up.min_by_key(|id| (!elr.contains(id), emptied.contains(id))),
    };
    // Its broker takes the election for leave to use what is left of its log.
    let damaged = elr.iter().chain(replicas).find(|id| is_accepted && is_active(id) && !is_up(id));
    let is_empty = |id: &BrokerId| logs.end_of(*id) == Some(LogEnd::default());
    best.filter(|id| !is_empty(id)).or(damaged.copied()).or(best).map(Elected::Unclean)
}

fn add(list: &mut Vec<BrokerId>, id: BrokerId) {
    if !list.contains(&id) {
        list.push(id);
    }
}

/// Drops the old replicas once the new ones are in sync, and enough of the rest to go on with.
fn finish_reassignment(partition: &mut Partition, min_isr: usize) {
    if !partition.is_reassigning() || partition.adding.iter().any(|id| !partition.isr.contains(id))
    {
        return;
    }
    let target = Vec::from_iter(partition.target_replicas());
    let isr = Vec::from_iter(partition.isr.iter().copied().filter(|id| target.contains(id)));
    let is_shrinking = partition.removing.len() > partition.adding.len();
    let needed = if is_shrinking { target.len() } else { min_isr.clamp(1, target.len()) };
    if isr.len() >= needed {
        (partition.replicas, partition.isr) = (target, isr);
        (partition.adding, partition.removing) = Default::default();
    }
}
