//! Divides the subscribed partitions among a group's members.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

use ringmill_core::{PartitionId, TopicId};

use crate::group::{Assignor, records::Partitions};

pub struct Subscriber<'a> {
    /// Static members come first, by their instance, so that a restart does not reorder them.
    pub rank: (bool, String),
    /// Each with its number of partitions.
    pub topics: BTreeMap<TopicId, i32>,
    pub current: &'a Partitions,
}

/// For each topic and its size, the places of its subscribers.
type SubscribersByTopic = BTreeMap<(TopicId, i32), Vec<usize>>;

/// One target for each subscriber, in order.
pub fn assign(assignor: Assignor, subscribers: &[Subscriber]) -> Vec<Partitions> {
    let mut ranked = Vec::from_iter(0..subscribers.len());
    ranked.sort_by_key(|&member| &subscribers[member].rank);
    let mut by_topic = SubscribersByTopic::new();
    for member in ranked {
        for (&topic, &count) in &subscribers[member].topics {
            by_topic.entry((topic, count)).or_default().push(member);
        }
    }
    match assignor {
        Assignor::Range => range(subscribers.len(), by_topic),
        Assignor::Uniform => uniform(subscribers, by_topic),
    }
}

/// Each topic is cut into runs, so topics of one size and one audience are co-partitioned.
fn range(members: usize, by_topic: SubscribersByTopic) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members];
    for ((topic, count), subscribed) in by_topic {
        let (share, extra) = (count as usize / subscribed.len(), count as usize % subscribed.len());
        let mut partitions = (0..count).map(|index| PartitionId { topic, index });
        for (place, member) in subscribed.into_iter().enumerate() {
            targets[member].extend(partitions.by_ref().take(share + usize::from(place < extra)));
        }
    }
    targets
}

/// Keeps what it can, deals the rest out, and then moves partitions until no member could take one
/// from another that has two more.
fn uniform(subscribers: &[Subscriber], by_topic: SubscribersByTopic) -> Vec<Partitions> {
    let mut taken = BTreeSet::new();
    let keep = |it: &Subscriber| {
        let is_wanted =
            |id: &&PartitionId| it.topics.get(&id.topic).is_some_and(|&count| id.index < count);
        it.current.iter().filter(is_wanted).copied().filter(|&id| taken.insert(id)).collect()
    };
    let mut targets: Vec<Partitions> = subscribers.iter().map(keep).collect();

    // A topic with few subscribers has the least choice, so it goes first.
    let mut by_topic = Vec::from_iter(by_topic);
    by_topic.sort_by_key(|(_, subscribed)| subscribed.len());
    for ((topic, count), subscribed) in by_topic {
        let mut by_load = BinaryHeap::from_iter(
            subscribed.into_iter().map(|it| Reverse((targets[it].len(), it))),
        );
        for id in
            (0..count).map(|index| PartitionId { topic, index }).filter(|id| !taken.contains(id))
        {
            let Reverse((load, member)) = &mut *by_load.peek_mut().expect("it has a subscriber");
            targets[*member].insert(id);
            *load += 1;
        }
    }
    while balance(subscribers, &mut targets) {}
    targets
}

/// Says whether it has moved any. Each move lowers the sum of the squared loads, so this ends.
fn balance(subscribers: &[Subscriber], targets: &mut [Partitions]) -> bool {
    let mut takers = BTreeSet::from_iter(targets.iter().map(BTreeSet::len).zip(0usize..));
    let (mut givers, mut has_moved) = (takers.clone(), false);
    while let Some((load, giver)) = givers.pop_last() {
        let mut lighter = takers.iter().take_while(|(other, _)| other + 1 < load);
        let found = lighter.find_map(|&(_, taker)| {
            Some((taker, last_wanted(&targets[giver], &subscribers[taker])?))
        });
        let Some((taker, partition)) = found else { continue };
        for member in [giver, taker] {
            takers.remove(&(targets[member].len(), member));
            givers.remove(&(targets[member].len(), member));
        }
        targets[giver].remove(&partition);
        targets[taker].insert(partition);
        let moved = [giver, taker].map(|member| (targets[member].len(), member));
        takers.extend(moved);
        givers.extend(moved);
        has_moved = true;
    }
    has_moved
}

/// It looks at one partition of each topic.
fn last_wanted(held: &Partitions, taker: &Subscriber) -> Option<PartitionId> {
    let of_previous_topic =
        |id: &PartitionId| held.range(..PartitionId { index: 0, ..*id }).next_back().copied();
    std::iter::successors(held.last().copied(), of_previous_topic)
        .find(|id| taker.topics.contains_key(&id.topic))
}

#[cfg(test)]
mod tests {
    use ringmill_core::UniqueId;

    use super::*;

    fn run(
        assignor: Assignor,
        wants: &[BTreeMap<TopicId, i32>],
        current: &[Partitions],
    ) -> Vec<Partitions> {
        let nothing = Partitions::new();
        let subscriber = |(place, topics): (usize, &BTreeMap<_, _>)| Subscriber {
            rank: (true, format!("{place:03}")),
            topics: topics.clone(),
            current: current.get(place).unwrap_or(&nothing),
        };
        assign(assignor, &Vec::from_iter(wants.iter().enumerate().map(subscriber)))
    }

    #[test]
    fn range_cuts_seven_partitions_into_three_runs() {
        let targets = run(Assignor::Range, &vec![[(UniqueId([1; 16]), 7)].into(); 3], &[]);
        let indexes = targets.iter().map(|it| Vec::from_iter(it.iter().map(|id| id.index)));
        assert_eq!(Vec::from_iter(indexes), [vec![0, 1, 2], vec![3, 4], vec![5, 6]]);
    }

    #[test]
    fn each_partition_has_one_subscribed_owner_and_uniform_is_even() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let topics =
                Vec::from_iter((0..rng.u8(1..6)).map(|id| (UniqueId([id; 16]), rng.i32(1..12))));
            let mut current = Vec::new();
            for assignor in [Assignor::Range, Assignor::Uniform, Assignor::Uniform] {
                let members = 0..rng.usize(1..9);
                let wants = Vec::from_iter(members.map(|_| {
                    topics.iter().copied().filter(|_| rng.bool()).collect::<BTreeMap<_, _>>()
                }));
                current = run(assignor, &wants, &current);
                let wanted = BTreeMap::from_iter(wants.iter().flatten());
                let all = Vec::from_iter(current.iter().flatten());
                assert_eq!(all.len() as i32, wanted.into_values().sum::<i32>(), "seed {seed}");
                assert_eq!(BTreeSet::from_iter(&all).len(), all.len(), "seed {seed}");
                for (held, own) in current.iter().zip(&wants) {
                    assert!(held.iter().all(|id| id.index < own[&id.topic]), "seed {seed}");
                    let could_take = |(other, theirs): (&Partitions, &BTreeMap<_, _>)| {
                        other.len() + 1 < held.len()
                            && held.iter().any(|id| theirs.contains_key(&id.topic))
                    };
                    assert!(
                        assignor == Assignor::Range || !current.iter().zip(&wants).any(could_take),
                        "seed {seed}"
                    );
                }
            }
        }
    }

    #[test]
    fn uniform_moves_only_the_share_of_a_newcomer() {
        let topics = BTreeMap::from([(UniqueId([1; 16]), 30), (UniqueId([2; 16]), 7)]);
        let mut before = Vec::new();
        for members in 1..45 {
            let after = run(Assignor::Uniform, &vec![topics.clone(); members], &before);
            assert!(before.iter().zip(&after).all(|(old, new)| new.is_subset(old)));
            assert_eq!(after[members - 1].len(), 37 / members);
            before = after;
        }
    }
}
