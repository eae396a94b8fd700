//! Which of this broker's shards has each of its replicas.
//!
//! It is decided anew at each start, and for each replica that comes. Each topic is spread evenly,
//! and so are its leaders. Within that, all brokers prefer the same shard for a partition, so that it
//! is copied core to core.

use std::sync::Arc;

use ringmill_controller::metadata::{Image, Partition, Topic};
use ringmill_core::{BrokerId, PartitionId, ShardId, TopicId};
use rustc_hash::FxHashMap;

const FOLLOWER_WEIGHT: u8 = 2;
const LEADER_WEIGHT: u8 = 3;
/// Shard 0 also accepts connections, publishes the metadata, and may be a controller.
const FIRST_SHARD_WEIGHT: u64 = 1;

/// One partition's place, which it has whether this broker holds it or not.
#[derive(Clone, Copy)]
pub struct Place {
    shard: u16,
    /// Zero unless this broker holds it.
    weight: u8,
    /// A replica that returns gets its old shard, whose journal may still have entries of it.
    was_held: bool,
    /// This broker leads it, and has enough replicas in sync for any write.
    pub takes_writes: bool,
}

#[derive(Clone)]
pub struct Placement {
    own: BrokerId,
    topics: FxHashMap<TopicId, Arc<[Place]>>,
    /// By shard.
    weights: Vec<u64>,
}

/// How many of a topic's replicas, or of its leaders, each shard has.
struct Spread {
    counts: Vec<usize>,
    even_share: usize,
    /// How many more shards may get one more than that.
    extras: usize,
}

impl Place {
    pub fn shard(self) -> ShardId {
        ShardId(self.shard.into())
    }

    pub fn move_to(&mut self, shard: ShardId) {
        self.shard = shard.0 as u16;
    }
}

impl Spread {
    fn new(places: &[Place], shards: usize, least_weight: u8) -> Spread {
        let counted = || places.iter().filter(|place| place.weight >= least_weight);
        let (total, mut counts) = (counted().count(), vec![0usize; shards]);
        counted().filter(|place| place.was_held).for_each(|place| counts[place.shard().0] += 1);
        let even_share = total / shards;
        let taken: usize = counts.iter().map(|count| count.saturating_sub(even_share)).sum();
        Spread { counts, even_share, extras: (total % shards).saturating_sub(taken) }
    }

    fn has_room(&self, shard: usize, may_take_extra: bool) -> bool {
        self.counts[shard] < self.even_share + usize::from(may_take_extra && self.extras > 0)
    }

    fn add(&mut self, shard: usize) {
        self.counts[shard] += 1;
        self.extras = self.extras.saturating_sub(usize::from(self.counts[shard] > self.even_share));
    }
}

impl Placement {
    pub fn new(own: BrokerId, shards: usize, image: &Image) -> Placement {
        let mut placement =
            Placement { own, topics: FxHashMap::default(), weights: vec![0; shards] };
        placement.weights[0] = FIRST_SHARD_WEIGHT;
        image.topics().for_each(|topic| drop(placement.update(image, topic, usize::MAX)));
        placement
    }

    pub fn shard_of(&self, id: PartitionId) -> Option<ShardId> {
        Some(self.topics.get(&id.topic)?.get(id.index as usize)?.shard())
    }

    /// Places the topic's new replicas, and gives the places of all its partitions.
    pub fn update(&mut self, image: &Image, topic: &Topic, min_isr: usize) -> Arc<[Place]> {
        let brokers = Vec::from_iter(image.brokers().map(|broker| broker.id));
        self.update_among(&brokers, topic.id, &topic.partitions, min_isr)
    }

    fn update_among(
        &mut self,
        brokers: &[BrokerId],
        id: TopicId,
        partitions: &[Arc<Partition>],
        min_isr: usize,
    ) -> Arc<[Place]> {
        let (old, shards) = (self.remove(id), self.weights.len());
        let place = |(index, partition): (usize, &Arc<Partition>)| {
            let kept = old.get(index).filter(|place| place.was_held);
            let weight = match partition.replicas.iter().position(|&it| it == self.own) {
                Some(0) => LEADER_WEIGHT,
                Some(_) => FOLLOWER_WEIGHT,
                None => 0,
            };
            Place {
                shard: kept
                    .map_or_else(|| preferred_shard(brokers, partition, shards), |it| it.shard),
                weight,
                was_held: kept.is_some(),
                takes_writes: partition.leader == Some(self.own)
                    && !partition.is_under_min_isr(min_isr),
            }
        };
        let mut places = Vec::from_iter(partitions.iter().enumerate().map(place));
        if places.iter().any(|place| place.weight > 0 && !place.was_held) {
            self.place_new(&mut places);
        }
        places.iter().for_each(|place| self.weights[place.shard().0] += u64::from(place.weight));
        self.topics.entry(id).or_insert(places.into()).clone()
    }

    /// Gives the places that it had.
    pub fn remove(&mut self, id: TopicId) -> Arc<[Place]> {
        let places = self.topics.remove(&id).unwrap_or_default();
        places.iter().for_each(|place| self.weights[place.shard().0] -= u64::from(place.weight));
        places
    }

    /// The replica must be this broker's.
    pub fn move_to(&mut self, id: PartitionId, shard: ShardId) {
        let places = self.topics.get_mut(&id.topic).expect("it has a replica here");
        let place = &mut Arc::make_mut(places)[id.index as usize];
        self.weights[place.shard().0] -= u64::from(place.weight);
        self.weights[shard.0] += u64::from(place.weight);
        place.move_to(shard);
    }

    fn place_new(&self, places: &mut [Place]) {
        let (weights, shards) = (&self.weights, self.weights.len());
        let mut replicas = Spread::new(places, shards, FOLLOWER_WEIGHT);
        let mut leaders = Spread::new(places, shards, LEADER_WEIGHT);
        // Other topics make a shard give way only for a difference that would be felt.
        let heaviest = weights.iter().min().expect("there is a shard")
            + weights.iter().sum::<u64>() / shards as u64 / 8;
        for (weight, is_last_pass) in
            [LEADER_WEIGHT, FOLLOWER_WEIGHT].into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let leads = weight == LEADER_WEIGHT;
            for place in places.iter_mut().filter(|place| place.weight == weight && !place.was_held)
            {
                let mut shard = place.shard().0;
                let is_light = weights[shard] <= heaviest;
                if is_last_pass {
                    let rank = |&shard: &usize| {
                        (
                            leads.then(|| leaders.counts[shard]),
                            replicas.counts[shard],
                            weights[shard],
                            leaders.counts[shard],
                        )
                    };
                    shard = (0..shards).min_by_key(rank).expect("there is a shard");
                } else if !replicas.has_room(shard, is_light)
                    || leads && !leaders.has_room(shard, true)
                {
                    continue;
                }
                (place.shard, place.was_held) = (shard as u16, true);
                replicas.add(shard);
                if leads {
                    leaders.add(shard);
                }
            }
        }
    }
}

/// Each broker's slots count from zero, so each begins at a shard of its own, and none at shard 0.
fn preferred_shard(brokers: &[BrokerId], partition: &Partition, shards: usize) -> u16 {
    let rank = brokers.iter().position(|&id| id == partition.slot.first_leader).unwrap_or(0);
    ((1 + rank * shards / brokers.len().max(1) + partition.slot.number as usize) % shards) as u16
}

#[cfg(test)]
mod tests {
    use ringmill_controller::metadata::ShardSlot;
    use ringmill_core::UniqueId;

    use super::*;

    struct Cluster {
        brokers: Vec<BrokerId>,
        placements: Vec<Placement>,
        slots: Vec<u32>,
        next_leader: usize,
        topics: u8,
    }

    impl Cluster {
        fn new(brokers: i32, shards: usize) -> Cluster {
            let brokers = Vec::from_iter((0..brokers).map(BrokerId));
            let placements =
                brokers.iter().map(|&id| Placement::new(id, shards, &Image::default())).collect();
            Cluster {
                slots: vec![0; brokers.len()],
                brokers,
                placements,
                next_leader: 0,
                topics: 0,
            }
        }

        /// With three replicas. Gives each broker's places.
        fn create(&mut self, partitions: usize) -> Vec<Arc<[Place]>> {
            let count = self.brokers.len();
            let partitions = Vec::from_iter((0..partitions).map(|_| {
                let leader = self.next_leader % count;
                (self.next_leader, self.slots[leader]) = (leader + 1, self.slots[leader] + 1);
                let slot = ShardSlot {
                    first_leader: self.brokers[leader],
                    number: self.slots[leader] - 1,
                };
                let replicas = (0..3).map(|step| self.brokers[(leader + step) % count]).collect();
                Arc::new(Partition { replicas, slot, ..Partition::default() })
            }));
            self.topics += 1;
            let id = UniqueId([self.topics; 16]);
            self.placements
                .iter_mut()
                .map(|it| it.update_among(&self.brokers, id, &partitions, 1))
                .collect()
        }
    }

    /// The fewest and the most that a shard has.
    fn range(places: &[Place], shards: usize, least_weight: u8) -> (usize, usize) {
        let counts = Spread::new(places, shards, least_weight).counts;
        (*counts.iter().min().unwrap(), *counts.iter().max().unwrap())
    }

    #[test]
    fn twelve_partitions_take_twelve_of_sixteen_shards_and_the_same_on_each_broker() {
        let all = Cluster::new(3, 16).create(12);
        let shards = |places: &[Place]| Vec::from_iter(places.iter().map(|it| it.shard));
        assert_eq!(range(&all[0], 16, FOLLOWER_WEIGHT), (0, 1));
        assert!(!shards(&all[0]).contains(&0));
        assert!(all.iter().all(|places| shards(places) == shards(&all[0])));
    }

    #[test]
    fn each_topic_and_its_leaders_are_spread_evenly_and_so_are_all_together() {
        for (brokers, shards) in [(3, 2), (3, 12), (3, 16), (5, 7), (9, 32)] {
            let mut cluster = Cluster::new(brokers, shards);
            for partitions in [50, 1, 1, 12, 3, 1000, 7, 64, 100].into_iter().chain([1; 200]) {
                for places in cluster.create(partitions) {
                    for weight in [FOLLOWER_WEIGHT, LEADER_WEIGHT] {
                        let (fewest, most) = range(&places, shards, weight);
                        assert!(
                            most <= fewest + 1,
                            "{brokers} brokers, {shards} shards, {partitions} partitions"
                        );
                    }
                }
            }
            for Placement { weights, .. } in &cluster.placements {
                let mean = weights.iter().sum::<u64>() / shards as u64;
                assert!(weights.iter().all(|&it| it <= mean + mean / 8 + 3), "{weights:?}");
            }
        }
    }

    #[test]
    fn a_replica_keeps_the_shard_that_it_has_moved_to_even_if_it_leaves_and_returns() {
        let (own, id) = (BrokerId(0), PartitionId { topic: UniqueId::NONE, index: 0 });
        let mut placement = Placement::new(own, 4, &Image::default());
        let on = |broker| [Arc::new(Partition { replicas: vec![broker], ..Partition::default() })];
        placement.update_among(&[own], id.topic, &on(own), 1);
        placement.move_to(id, ShardId(3));
        for broker in [own, BrokerId(1), own] {
            assert_eq!(
                placement.update_among(&[own], id.topic, &on(broker), 1)[0].shard(),
                ShardId(3)
            );
        }
        assert_eq!(placement.weights, [1, 0, 0, 3]);
    }
}
