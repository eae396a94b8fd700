//! Spreads the members of a share group over the partitions that they subscribe to.

use std::collections::BTreeMap;

use ringmill_core::{PartitionId, TopicId};

use crate::group::records::Partitions;

/// Given each member's topics with their sizes, and its present target, gives each its new one.
///
/// All partitions of a topic get as many members as it takes for each subscriber to have one. A
/// member keeps what it can.
pub fn assign(members: &[(BTreeMap<TopicId, i32>, &Partitions)]) -> Vec<Partitions> {
    let mut by_topic = BTreeMap::<_, Vec<usize>>::new();
    for (member, (topics, _)) in members.iter().enumerate() {
        topics.iter().for_each(|topic| by_topic.entry(topic).or_default().push(member));
    }
    let mut targets = vec![Partitions::new(); members.len()];
    for ((&topic, &count), subscribers) in by_topic {
        let id = |index: usize| PartitionId { topic, index: index as i32 };
        let (count, sharing) = (count as usize, subscribers.len().div_ceil(count as usize));
        let (quota, mut extras) =
            (sharing * count / subscribers.len(), sharing * count % subscribers.len());
        let (mut holders, mut loads) = (vec![0; count], vec![0; members.len()]);
        for &member in &subscribers {
            for held in members[member].1.range(id(0)..id(count)) {
                let may_keep = loads[member] < quota + usize::from(extras > 0);
                if may_keep && holders[held.index as usize] < sharing {
                    targets[member].insert(*held);
                    holders[held.index as usize] += 1;
                    loads[member] += 1;
                }
            }
            extras -= usize::from(loads[member] > quota);
        }
        for (index, holders) in holders.into_iter().enumerate() {
            for _ in holders..sharing {
                let others = subscribers.iter().filter(|&&it| !targets[it].contains(&id(index)));
                let least = others.min_by_key(|&&it| (loads[it], targets[it].len()));
                let member = *least.expect("no partition needs more members than there are");
                targets[member].insert(id(index));
                loads[member] += 1;
            }
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use ringmill_core::UniqueId;

    use super::*;

    #[test]
    fn each_member_has_a_partition_and_all_partitions_have_as_many_members() {
        let (topic, nothing) = (UniqueId([1; 16]), Partitions::new());
        for count in 1..9 {
            let mut targets = Vec::new();
            for size in (1..20).chain((1..20).rev()) {
                let member = |at| ([(topic, count)].into(), targets.get(at).unwrap_or(&nothing));
                targets = assign(&Vec::from_iter((0..size).map(member)));
                assert!(targets.iter().all(|it| !it.is_empty()), "{count} {size}");
                for index in 0..count {
                    let holders =
                        targets.iter().filter(|it| it.contains(&PartitionId { topic, index }));
                    assert_eq!(holders.count(), size.div_ceil(count as usize));
                }
                let same = Vec::from_iter(targets.iter().map(|it| ([(topic, count)].into(), it)));
                let loads = Vec::from_iter(targets.iter().map(Partitions::len));
                if loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1 {
                    assert_eq!(assign(&same), targets);
                }
            }
        }
    }
}
