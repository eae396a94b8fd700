//! Images under a long random history, against plain collections.

use std::collections::BTreeSet;

use fastrand::Rng;
use ringmill_core::TopicId;

use super::*;
use crate::metadata::TopicChange;

fn by_id(image: &Image) -> BTreeMap<TopicId, Arc<Topic>> {
    image.topics().map(|topic| (topic.id, topic.clone())).collect()
}

fn slots(image: &Image) -> Vec<u32> {
    image
        .topics()
        .flat_map(|topic| &topic.partitions)
        .map(|partition| partition.slot.number)
        .collect()
}

fn change_some_topics(node: &Node, rng: &mut Rng) {
    // Enough names for the image's trees to have several levels.
    let names = Vec::from_iter((0..rng.usize(1..60)).map(|_| rng.u32(..600).to_string()));
    let names = names.iter();
    match rng.u8(..4) {
        0 => drop(node.delete(Vec::from_iter(names.map(|it| named(it))))),
        1 => drop(node.grow(Vec::from_iter(names.map(|it| growth(it, rng.i32(2..6)))))),
        _ => drop(node.create(Vec::from_iter(names.map(|it| topic(it, rng.i32(1..4)))))),
    }
}

#[test]
fn changes_since_any_earlier_image_are_exactly_the_difference() {
    for seed in seeds(5) {
        let (node, mut rng) = (Node::started(seed), Rng::with_seed(seed));
        let mut history = vec![Arc::default()];
        for _ in 0..60 {
            change_some_topics(&node, &mut rng);
            let image = node.image();
            for earlier in [history.last().unwrap(), rng.choice(&history).unwrap()] {
                let (before, after) = (by_id(earlier), by_id(&image));
                let ids = BTreeSet::from_iter(before.keys().chain(after.keys()));
                let changes = ids.into_iter().map(|id| TopicChange {
                    before: before.get(id).cloned(),
                    after: after.get(id).cloned(),
                });
                let expected = Vec::from_iter(changes.filter(|it| it.before != it.after));
                assert_eq!(image.changes_since(earlier), expected, "seed {seed}");
            }
            let start = rng.u32(..700).to_string();
            assert!(image.topics_from(&start).eq(image.topics().filter(|it| it.name >= start)));
            history.push(image);
        }
    }
}

#[test]
fn new_partitions_take_the_smallest_free_slots() {
    for seed in seeds(3) {
        let (node, mut rng) = (Node::started(seed), Rng::with_seed(seed));
        for _ in 0..60 {
            let before = BTreeSet::from_iter(slots(&node.image()));
            change_some_topics(&node, &mut rng);
            let after = BTreeSet::from_iter(slots(&node.image()));
            assert_eq!(after.len(), node.image().partition_count(), "seed {seed}");
            let taken = after.difference(&before).copied();
            let free = (0..).filter(|slot| !before.contains(slot));
            assert!(taken.zip(free).all(|(taken, free)| taken == free), "seed {seed}");
        }
    }
}

#[test]
fn a_restart_rebuilds_the_same_image_from_the_log_or_a_snapshot() {
    for (seed, threshold) in seeds(2).flat_map(|seed| [1, 20_000, u64::MAX].map(|it| (seed, it))) {
        let (mut node, mut rng) = (Node::new(seed), Rng::with_seed(seed));
        node.config.snapshot_threshold_bytes = threshold;
        node.restart();
        for _ in 0..4 {
            (0..6).for_each(|_| change_some_topics(&node, &mut rng));
            node.producer_ids();
            node.settle();
            let live = node.image();
            assert_eq!(
                node.recovered_image(live.index()),
                *live,
                "seed {seed}, threshold {threshold}"
            );
            node.restart();
        }
    }
}
