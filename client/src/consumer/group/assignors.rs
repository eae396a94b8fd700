//! The ways in which a group's leader assigns partitions. No I/O.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use crate::offsets::Key;

/// The number of partitions of each topic that exists.
pub type PartitionCounts = BTreeMap<Rc<str>, i32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Range,
    RoundRobin,
    Sticky,
    CooperativeSticky,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub topics: BTreeSet<Rc<str>>,
    /// What the member had, as of `generation`.
    pub owned: BTreeSet<Key>,
    pub generation: i32,
}

impl Assignor {
    pub const ALL: [Assignor; 4] =
        [Assignor::Range, Assignor::RoundRobin, Assignor::Sticky, Assignor::CooperativeSticky];

    /// On the wire, and in librdkafka's settings.
    pub fn name(self) -> &'static str {
        ["range", "roundrobin", "sticky", "cooperative-sticky"][self as usize]
    }

    pub fn java_class(self) -> String {
        format!("org.apache.kafka.clients.consumer.{self:?}Assignor")
    }

    /// The share of each of `members`, whose order must be the same whichever of them leads.
    pub fn assign(
        self,
        members: &[Subscription],
        partition_counts: &PartitionCounts,
    ) -> Vec<Vec<Key>> {
        let mut subscribers = BTreeMap::<&Rc<str>, Vec<usize>>::new();
        for (member, subscription) in members.iter().enumerate() {
            for topic in
                subscription.topics.iter().filter(|&topic| partition_counts.contains_key(topic))
            {
                subscribers.entry(topic).or_default().push(member);
            }
        }
        let topics = subscribers.into_iter().map(|(name, subscribers)| Topic {
            name: name.clone(),
            size: partition_counts[name],
            subscribers,
        });
        let mut shares = vec![Vec::new(); members.len()];
        match self {
            Assignor::Range => topics.for_each(|topic| range(&topic, &mut shares)),
            Assignor::RoundRobin => round_robin(topics, &mut shares),
            Assignor::Sticky | Assignor::CooperativeSticky => sticky(topics, members, &mut shares),
        }
        if self == Assignor::CooperativeSticky {
            // What moves goes to nobody until its owner has let go and joined again.
            let owned: BTreeSet<_> = members.iter().flat_map(|member| &member.owned).collect();
            for (member, share) in members.iter().zip(&mut shares) {
                share.retain(|key| member.owned.contains(key) || !owned.contains(key));
            }
        }
        shares.iter_mut().for_each(|share| share.sort());
        shares
    }
}

struct Topic {
    name: Rc<str>,
    size: i32,
    /// Ascending, and never empty.
    subscribers: Vec<usize>,
}

impl Topic {
    fn partitions(&self) -> impl Iterator<Item = Key> {
        (0..self.size).map(|index| (self.name.clone(), index))
    }
}

fn range(topic: &Topic, shares: &mut [Vec<Key>]) {
    let (size, count) = (topic.size as usize, topic.subscribers.len());
    let mut partitions = topic.partitions();
    for (rank, &member) in topic.subscribers.iter().enumerate() {
        let share = size / count + usize::from(rank < size % count);
        shares[member].extend(partitions.by_ref().take(share));
    }
}

fn round_robin(topics: impl Iterator<Item = Topic>, shares: &mut [Vec<Key>]) {
    let mut turn = 0;
    for topic in topics {
        for key in topic.partitions() {
            let next = topic.subscribers.partition_point(|&member| member < turn);
            let member = topic.subscribers[next % topic.subscribers.len()];
            shares[member].push(key);
            turn = member + 1;
        }
    }
}

/// The partitions of all topics that have the same subscribers. Any can stand in for another.
#[derive(Default)]
struct Pool {
    free: Vec<Key>,
    /// By subscriber. What a member held already comes first, and so moves last.
    taken: BTreeMap<usize, Vec<Key>>,
}

/// Leaves each partition with its owner, unless another subscriber would have two fewer in all.
/// If all members subscribe alike, no balanced assignment moves less.
fn sticky(topics: impl Iterator<Item = Topic>, members: &[Subscription], shares: &mut [Vec<Key>]) {
    let owners = owners(members);
    let mut loads = vec![0; members.len()];
    let mut pools = BTreeMap::<Vec<usize>, Pool>::new();
    for topic in topics {
        let pool = pools.entry(topic.subscribers.clone()).or_default();
        for key in topic.partitions() {
            match owners.get(&key).and_then(|&(_, owner)| owner) {
                Some(member) => {
                    loads[member] += 1;
                    pool.taken.entry(member).or_default().push(key);
                }
                None => pool.free.push(key),
            }
        }
    }
    let mut pools: Vec<_> = pools.into_iter().collect();
    // Those with the least choice choose first.
    pools.sort_by_key(|(subscribers, _)| subscribers.len());
    for share in pools.iter_mut().flat_map(|(_, pool)| pool.taken.values_mut()) {
        // So that what moves is drawn from all topics.
        share.sort_by_key(|&(_, index)| index);
    }
    for (subscribers, pool) in &mut pools {
        pool.deal(subscribers, &mut loads);
    }
    // It ends, since each move lowers the sum of the squares of the loads.
    let mut level = |(subscribers, pool): &mut (Vec<_>, Pool)| pool.level(subscribers, &mut loads);
    while pools.iter_mut().map(&mut level).sum::<usize>() > 0 {}
    for (member, keys) in pools.into_iter().flat_map(|(_, pool)| pool.taken) {
        shares[member].extend(keys);
    }
}

/// The latest generation in which each partition was held, and by whom, unless two claim it.
fn owners(members: &[Subscription]) -> BTreeMap<&Key, (i32, Option<usize>)> {
    let mut owners = BTreeMap::new();
    for (member, Subscription { topics, owned, generation }) in members.iter().enumerate() {
        for key in owned.iter().filter(|(topic, _)| topics.contains(topic)) {
            let claim = (*generation, Some(member));
            let settle = |earlier: &mut (i32, _)| match generation.cmp(&earlier.0) {
                Ordering::Greater => *earlier = claim,
                Ordering::Equal => earlier.1 = None,
                Ordering::Less => {}
            };
            owners.entry(key).and_modify(settle).or_insert(claim);
        }
    }
    owners
}

impl Pool {
    /// Gives each free partition to the subscriber that has least.
    fn deal(&mut self, subscribers: &[usize], loads: &mut [usize]) {
        let mut by_load: BTreeSet<_> = subscribers.iter().map(|&it| (loads[it], it)).collect();
        for key in self.free.drain(..) {
            let (_, member) = by_load.pop_first().expect("a pool has a subscriber");
            loads[member] += 1;
            by_load.insert((loads[member], member));
            self.taken.entry(member).or_default().push(key);
        }
    }

    /// Moves partitions from those that have most to those that have least. Gives their number.
    fn level(&mut self, subscribers: &[usize], loads: &mut [usize]) -> usize {
        let mut takers: BTreeSet<_> = subscribers.iter().map(|&it| (loads[it], it)).collect();
        let holding = self.taken.iter().filter(|(_, keys)| !keys.is_empty());
        let mut givers: BTreeSet<_> = holding.map(|(&it, _)| (loads[it], it)).collect();
        let mut moves = 0;
        while let (Some(&(most, giver)), Some(&(least, taker))) = (givers.last(), takers.first())
            && most > least + 1
        {
            let key = self.taken.get_mut(&giver).and_then(Vec::pop).expect("a giver has one");
            self.taken.entry(taker).or_default().push(key);
            for (member, load) in [(giver, most - 1), (taker, least + 1)] {
                takers.remove(&(loads[member], member));
                givers.remove(&(loads[member], member));
                loads[member] = load;
                takers.insert((load, member));
                if !self.taken[&member].is_empty() {
                    givers.insert((load, member));
                }
            }
            moves += 1;
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(topics: &str) -> Subscription {
        Subscription { topics: topics.split(' ').map(Rc::from).collect(), ..Default::default() }
    }

    fn spelled(shares: &[Vec<Key>]) -> Vec<String> {
        let spell = |(topic, index): &Key| format!("{topic}{index}");
        shares.iter().map(|share| share.iter().map(spell).collect()).collect()
    }

    #[test]
    fn range_splits_each_topic_and_round_robin_deals_across_them() {
        let partition_counts = [("a".into(), 3), ("b".into(), 3)].into();
        let members = [member("a b gone"), member("a b"), member("b")];
        let assign = |assignor: Assignor| spelled(&assignor.assign(&members, &partition_counts));
        assert_eq!(assign(Assignor::Range), ["a0a1b0", "a2b1", "b2"]);
        assert_eq!(assign(Assignor::RoundRobin), ["a0a2b2", "a1b0", "b1"]);
    }

    #[test]
    fn the_later_of_two_claims_stands() {
        let claim = |generation| Subscription {
            owned: [("a".into(), 0)].into(),
            generation,
            ..member("a")
        };
        let shares = Assignor::Sticky.assign(&[claim(3), claim(4)], &[("a".into(), 2)].into());
        assert_eq!(spelled(&shares), ["a1", "a0"]);
    }

    /// Members come and go at random. Each round ends as the cooperative protocol would end it.
    #[test]
    fn sticky_assignments_are_whole_balanced_and_move_little() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let partition_counts: PartitionCounts =
                ["a", "b", "c"].map(|it| (it.into(), random.i32(1..12))).into();
            let is_uniform = random.bool();
            let mut members: Vec<Subscription> = Vec::new();
            for _ in 0..8 {
                members.retain(|_| random.u8(..4) > 0);
                let choices = if is_uniform { 1 } else { 5 };
                for _ in 0..random.u8(1..3) {
                    members
                        .push(member(["a b c", "a", "b", "a c", "b c"][random.usize(..choices)]));
                }
                let before = members.clone();
                let mut rounds = 0;
                while cooperate(&mut members, &partition_counts) {
                    rounds += 1;
                }
                assert!(rounds <= 2, "seed {seed}: {rounds} rounds gave something up");
                assert_whole_and_balanced(&members, &partition_counts);
                if is_uniform {
                    let lost =
                        before.iter().zip(&members).map(|(was, is)| (&was.owned - &is.owned).len());
                    assert_eq!(
                        lost.sum::<usize>(),
                        fewest_moves(&before, &partition_counts),
                        "seed {seed}"
                    );
                }
            }
        }
    }

    /// One rebalance. True if a member gave something up.
    fn cooperate(members: &mut [Subscription], partition_counts: &PartitionCounts) -> bool {
        let shares = Assignor::CooperativeSticky.assign(members, partition_counts);
        let owned: BTreeSet<_> = members.iter().flat_map(|it| it.owned.clone()).collect();
        let mut gave_up = false;
        for (member, share) in members.iter_mut().zip(shares) {
            let share = BTreeSet::from_iter(share);
            assert!((&share - &member.owned).is_disjoint(&owned), "two members read one partition");
            gave_up |= !share.is_superset(&member.owned);
            member.owned = share;
        }
        gave_up
    }

    fn assert_whole_and_balanced(members: &[Subscription], partition_counts: &PartitionCounts) {
        for (topic, &size) in partition_counts {
            let subscribers = members.iter().filter(|member| member.topics.contains(topic));
            let Some(least) = subscribers.map(|member| member.owned.len()).min() else { continue };
            for key in (0..size).map(|index| (topic.clone(), index)) {
                let owners: Vec<_> = members.iter().filter(|it| it.owned.contains(&key)).collect();
                assert_eq!(owners.len(), 1);
                assert!(owners[0].topics.contains(topic) && owners[0].owned.len() <= least + 1);
            }
        }
    }

    fn fewest_moves(members: &[Subscription], partition_counts: &PartitionCounts) -> usize {
        let (total, count) = (partition_counts.values().sum::<i32>() as usize, members.len());
        let mut loads: Vec<_> = members.iter().map(|member| member.owned.len()).collect();
        loads.sort_by(|left, right| right.cmp(left));
        let quota = |rank| total / count + usize::from(rank < total % count);
        loads.iter().enumerate().map(|(rank, load)| load.saturating_sub(quota(rank))).sum()
    }
}
