//! Metadata logs that go back in time or are damaged, while other nodes have good ones.

use fastrand::Rng;
use ringmill_core::runtime::sim::Snapshot;

use super::*;

fn copy(node: &Node) -> Snapshot {
    node.simulation.snapshot("/".as_ref()).unwrap()
}

fn cut_power(group: &mut Group) {
    for node in &mut group.nodes {
        node.simulation.restart(Crash::PowerLoss);
        node.published = Rc::default();
    }
}

/// Lets time pass, also while no node runs.
fn idle(group: &Group, time: Duration) {
    let simulation = &group.nodes[0].simulation;
    simulation.run(simulation.runtime().sleep(time));
}

#[track_caller]
fn until_all_have(group: &mut Group, topics: &[&str]) {
    group.until("in agreement", |group| {
        let has_them =
            |node: &Node| node.topics() == topics && node.image() == group.nodes[0].image();
        let controllers = group.nodes.iter().filter(|it| it.config.controller.is_some()).count();
        group.nodes.iter().all(has_them) && group.is_whole(&Vec::from_iter(0..controllers))
    });
}

/// Only node 2 has topic `a`: node 3 was away, and node 1 has forgotten it. None is running.
fn with_one_good_log(seed: u64) -> Group {
    let mut group = Group::bootstrapped(seed, 3);
    let old = copy(&group.nodes[0]);
    group.nodes[2].simulation.restart(Crash::Kill);
    assert_eq!(errors(group.nodes[1].create([topic("a", 1)])), "ok");
    (0..10).for_each(|_| _ = group.nodes[1].producer_ids());
    cut_power(&mut group);
    assert!(group.nodes[0].simulation.restore(&old));
    group
}

#[test]
fn a_rolled_back_voter_and_a_lagging_one_elect_no_leader_in_any_order_of_starts() {
    for seed in seeds(12) {
        let (mut group, mut rng, mut order) =
            (with_one_good_log(seed), Rng::with_seed(seed), [0, 1, 2]);
        rng.shuffle(&mut order);
        for (at, longest_pause_ms) in order.into_iter().zip([60_000, 8000, 1]) {
            group.nodes[at].spawn();
            idle(&group, Duration::from_millis(rng.u64(..longest_pause_ms)));
        }
        until_all_have(&mut group, &["a:1"]);
    }
}

#[test]
fn a_voter_that_returns_too_late_follows_the_others() {
    for seed in seeds(6) {
        let mut group = with_one_good_log(seed);
        [0, 2].into_iter().for_each(|at| group.nodes[at].spawn());
        group.until("ready", |group| group.nodes[0].is_ready());
        assert_eq!(errors(group.nodes[0].create([topic("b", 1)])), "ok");
        // The others are behind it, or have passed it.
        (0..seed % 2 * 30).for_each(|_| _ = group.nodes[0].producer_ids());
        group.nodes[1].spawn();
        until_all_have(&mut group, &["b:1"]);
    }
}

#[test]
fn any_accident_of_one_log_heals_by_itself() {
    for (seed, voters) in seeds(4).flat_map(|seed| [2, 3, 5].map(|voters| (seed, voters))) {
        let (mut group, mut rng) = (Group::new(seed, voters), Rng::with_seed(seed));
        group.story += &format!(", {voters} voters");
        let victim = rng.usize(..voters as usize);
        let mut copies = vec![copy(&group.nodes[victim])];
        for node in &mut group.nodes {
            node.config.snapshot_threshold_bytes = rng.u64(500..20_000);
            node.spawn();
        }
        let mut next_id = 0;
        for _ in 0..8 {
            group.until_whole();
            copies.push(copy(&group.nodes[victim]));
            for _ in 0..rng.usize(1..10) {
                let block = group.nodes[victim].producer_ids();
                assert!(block.start >= next_id, "{}", group.story);
                next_id = block.end;
            }
            let struck = if rng.bool() { 0..voters as usize } else { victim..victim + 1 };
            for node in &mut group.nodes[struck.clone()] {
                node.simulation.restart(Crash::PowerLoss);
            }
            let (simulation, file) = (&group.nodes[victim].simulation, [LOG, MARK][rng.usize(..2)]);
            assert!(match rng.u8(..4) {
                0 => simulation.flip_bit(&path(file), rng.usize(..24)),
                1 => simulation.remove(&path(file)).is_some(),
                _ => simulation.restore(&copies[rng.usize(..copies.len())]),
            });
            group.nodes[struck].iter_mut().for_each(Node::spawn);
            group.pass(Duration::from_secs(15));
            until_all_have(&mut group, &[]);
        }
    }
}

#[test]
fn the_only_voter_keeps_its_damaged_log_though_others_follow_it() {
    let mut group = Group::bootstrapped(1, 1);
    let mut learner = Node::on(group.nodes[0].simulation.add_host(), 2, &[1, 2]);
    learner.try_start().unwrap().unwrap();
    let voter = &mut group.nodes[0];
    voter.config.seeds = learner.config.seeds.clone();
    voter.tamper(LOG, Some(b"rubbish"));
    assert!(voter.refusal_to_restart().starts_with("cannot read"));
    assert_eq!(voter.read(LOG), b"rubbish");
}

#[test]
fn a_broker_that_is_ahead_of_its_controller_or_apart_from_it_follows_it_again() {
    for new_entries in [0, 30] {
        let mut group = Group::bootstrapped(1, 1);
        let mut broker = Node::on(group.nodes[0].simulation.add_host(), 2, &[1]);
        broker.config.controller = None;
        broker.spawn();
        group.nodes.push(broker);
        until_all_have(&mut group, &[]);
        let old = copy(&group.nodes[0]);
        (0..10).for_each(|_| _ = group.nodes[1].producer_ids());
        group.nodes[1].create([topic("a", 1)]);

        group.nodes[1].simulation.set_cut_off(true);
        group.nodes[0].simulation.restart(Crash::Kill);
        assert!(group.nodes[0].simulation.restore(&old));
        group.nodes[0].restart();
        (0..new_entries).for_each(|_| _ = group.nodes[0].producer_ids());
        group.nodes[1].simulation.set_cut_off(false);
        let waited = group.until("in line", |group| group.nodes[1].topics().is_empty());
        assert!(waited < Duration::from_secs(20), "{waited:?}");
        until_all_have(&mut group, &[]);
    }
}
