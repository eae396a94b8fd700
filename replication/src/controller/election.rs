//! The one function through which a partition's leader, ISR and eligible replicas change.
//!
//! | A leader comes from | If |
//! |---|---|
//! | the ISR, in assignment order | it is not empty |
//! | the ELR, in assignment order | one of them is active |
//! | the last leader, or the only replica | the ELR is empty too |
//! | any active replica, the emptied ones last | unclean election is allowed, and no ELR member's session still runs |
//!
//! An offline replica is never chosen. A replica that leaves an ISR below `min.insync.replicas` joins the ELR. That is safe because
//! the leader's high watermark stands still meanwhile (KIP-966).

use std::{collections::BTreeMap, sync::Arc};

use ringmill_core::{BrokerId, LeaderEpoch, PartitionId};

use super::{
    Loss,
    draft::{Context, Draft},
};
use crate::metadata::{Image, Partition, Topic, records::Record};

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
pub struct Wish {
    pub partition: Partition,
    pub election: Election,
    pub loss: Option<(BrokerId, Loss)>,
    /// Makes the leader forget where its followers stand.
    pub needs_new_epoch: bool,
}

impl Wish {
    pub fn unchanged(partition: &Partition) -> Wish {
        Wish {
            partition: partition.clone(),
            election: Election::IfNeeded,
            loss: None,
            needs_new_epoch: false,
        }
    }
}

/// Revised partitions, which become one record for each topic.
#[derive(Default)]
pub struct Revisions(BTreeMap<PartitionId, Partition>);

impl Revisions {
    /// Applies the rules to `wish`, and gives the outcome if it is a change.
    pub fn add(
        &mut self,
        image: &Image,
        context: &Context,
        id: PartitionId,
        wish: Wish,
    ) -> Option<&Partition> {
        let (topic, before) = image.partition(id).expect("the caller has looked it up");
        let after = revise(image, context, topic, id.index, before, wish)?;
        Some(self.0.entry(id).insert_entry(after).into_mut())
    }

    pub fn write(self, draft: &mut Draft) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for (id, partition) in self.0 {
            by_topic.entry(id.topic).or_default().push((id.index, partition));
        }
        by_topic.into_iter().for_each(|changes| draft.push(Record::ChangePartitions(changes)));
    }
}

/// Applies the rules to each partition of `topics` for which there is a wish.
pub fn revise_each(
    draft: &mut Draft,
    context: &Context,
    topics: impl FnOnce(&Image) -> Vec<Arc<Topic>>,
    wish: impl Fn(&Partition) -> Option<Wish>,
) {
    let mut revisions = Revisions::default();
    for topic in topics(draft) {
        for (id, partition) in topic.partitions_with_ids() {
            wish(partition).and_then(|wish| revisions.add(draft, context, id, wish));
        }
    }
    revisions.write(draft);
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

fn revise(
    image: &Image,
    context: &Context,
    topic: &Topic,
    index: i32,
    before: &Partition,
    Wish { partition: mut next, election, loss, needs_new_epoch }: Wish,
) -> Option<Partition> {
    let only_replica = Some(next.replicas[0]).filter(|_| next.replicas.len() == 1);
    match loss {
        Some((id, Loss::All)) if !next.emptied.contains(&id) => next.emptied.push(id),
        // The only replica goes on leading, so that clients are told what is wrong.
        Some((id, Loss::Access)) if !next.offline.contains(&id) && only_replica.is_none() => {
            next.offline.push(id)
        }
        _ => {}
    }
    let offline = next.offline.clone();
    let is_up = |id: &BrokerId| image.active_epoch(*id).is_some() && !offline.contains(id);
    let remembers =
        |id: &BrokerId| loss.is_none_or(|(loser, what)| loser != *id || what == Loss::Access);
    next.isr.retain(|id| is_up(id) && remembers(id));
    finish_reassignment(&mut next, min_isr(image, topic, before));

    let was_whole = |id: &BrokerId| before.isr.contains(id) || next.elr.contains(id);
    let outside = next.replicas.iter().filter(|id| !next.isr.contains(id));
    next.elr = outside.copied().filter(|id| was_whole(id) && remembers(id)).collect();
    next.last_leader = (before.leader.or(before.last_leader))
        .filter(|id| !next.emptied.contains(id) && next.replicas.contains(id));

    let mut is_unclean = false;
    if next.isr.is_empty() {
        let may_be_unclean = election == Election::Unclean
            || allows_unclean(image, context, topic)
                && !next.elr.iter().any(|&id| (context.is_awaited)(id) && !offline.contains(&id));
        let last_resort = next.last_leader.or(only_replica).filter(|_| next.elr.is_empty());
        let anyone = next.replicas.iter().copied().filter(|id| may_be_unclean && is_up(id));
        if let Some(eligible) = next.elr.iter().position(is_up) {
            next.isr = vec![next.elr.remove(eligible)];
            tracing::debug!("{}-{index} gets a leader from outside its empty ISR", topic.name);
        } else if let Some(leader) =
            last_resort.filter(is_up).or(anyone.min_by_key(|id| next.emptied.contains(id)))
        {
            if only_replica.is_none() {
                let name = &topic.name;
                tracing::warn!(
                    "unclean election of broker {leader} for {name}-{index}: records may be lost"
                );
            }
            (next.isr, next.elr, is_unclean) = (vec![leader], Vec::new(), true);
        }
    }
    next.emptied.retain(|id| next.replicas.contains(id) && !next.isr.contains(id));
    next.offline.retain(|id| next.replicas.contains(id));
    let in_sync = |id: &BrokerId| next.isr.contains(id);
    let preferred = Some(next.replicas[0]).filter(|_| election == Election::Preferred);
    let mut candidates = preferred.into_iter().chain(before.leader).chain(next.replicas.clone());
    next.leader = candidates.find(in_sync);
    next.last_leader = next.last_leader.filter(|_| next.leader.is_none());
    if next.leader.is_some() && !next.is_under_min_isr(min_isr(image, topic, &next)) {
        next.elr.clear();
    }

    if next == *before && !needs_new_epoch {
        return None;
    }
    let loses_replica = before.replicas.iter().any(|id| !next.replicas.contains(id));
    if next.leader != before.leader || loses_replica || needs_new_epoch {
        next.leader_epoch = LeaderEpoch(before.leader_epoch.0 + 1);
        next.unclean_epoch = next.unclean_epoch.max(is_unclean.then_some(next.leader_epoch));
    }
    next.partition_epoch += 1;
    Some(next)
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
