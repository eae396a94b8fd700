//! A cluster's bootstrap, crashed at every step: there is one cluster, and it comes up.

use fastrand::Rng;

use super::*;

/// Runs a bootstrap for `steps`, unless it is over by then.
fn begun(seed: u64, steps: usize) -> Option<Group> {
    let mut group = Group::new(seed, 3);
    group.story += &format!(", step {steps}");
    // The other half find each other by address alone.
    for node in group.nodes.iter_mut().filter(|_| seed % 2 == 1) {
        node.config.seeds.iter_mut().for_each(|(id, _)| *id = None);
    }
    group.nodes.iter_mut().for_each(Node::spawn);
    (0..steps).for_each(|_| group.step());
    group.nodes.iter().any(|node| node.config.cluster_id.is_none()).then_some(group)
}

fn at_every_step(seeds: Range<u64>, strike: impl Fn(&mut Group, &mut Rng)) {
    // The quick form takes a sample of them.
    let stride = if is_full() { 1 } else { 53 };
    for seed in seeds {
        for steps in (seed as usize % stride..).step_by(stride) {
            let Some(mut group) = begun(seed, steps) else {
                assert!(steps > 100, "the bootstrap took only {steps} steps");
                break;
            };
            strike(&mut group, &mut Rng::with_seed(seed << 32 | steps as u64));
            group.until_whole();
            assert_eq!(errors(group.nodes[0].create([topic("t", 1)])), "ok", "{}", group.story);
        }
    }
}

fn downtime(rng: &mut Rng) -> Duration {
    Duration::from_millis([0, 30, 3000][rng.usize(..3)])
}

#[test]
fn a_power_cut_of_any_nodes_at_any_step() {
    at_every_step(0..2, |group, rng| {
        let victims = rng.usize(1..8);
        let struck = || (0..3).filter(move |at| victims >> at & 1 == 1);
        struck().for_each(|at| group.nodes[at].simulation.restart(Crash::PowerLoss));
        // With nothing running, time would stand still.
        if victims != 0b111 {
            group.pass(downtime(rng));
        }
        struck().for_each(|at| group.nodes[at].spawn());
    });
}

#[test]
fn a_lost_disk_at_any_step() {
    at_every_step(0..2, |group, rng| {
        let victim = rng.usize(..3);
        group.nodes[victim].wipe();
        group.pass(downtime(rng));
        group.nodes[victim].spawn();
    });
}

#[test]
fn a_cut_off_node_and_then_a_crash_at_any_step() {
    at_every_step(2..4, |group, rng| {
        let (silent, crashing) = (rng.usize(..3), rng.usize(..3));
        group.nodes[silent].simulation.set_cut_off(true);
        group.pass(downtime(rng));
        group.nodes[crashing].simulation.restart(Crash::PowerLoss);
        group.nodes[crashing].spawn();
        group.pass(downtime(rng));
        group.nodes[silent].simulation.set_cut_off(false);
    });
}

#[test]
fn nothing_is_bootstrapped_until_every_listed_node_has_answered() {
    let mut group = Group::new(1, 3);
    group.nodes[..2].iter_mut().for_each(Node::spawn);
    group.pass(Duration::from_secs(30));
    assert_eq!(group.cluster_id, None);
    group.nodes[2].spawn();
    group.until_whole();
}

#[test]
fn two_wiped_voters_bootstrap_nothing_while_the_third_is_away() {
    let mut group = Group::bootstrapped(1, 3);
    group.nodes[0].simulation.restart(Crash::Kill);
    for node in &mut group.nodes[1..] {
        node.wipe();
        node.spawn();
    }
    group.pass(Duration::from_secs(30));
    group.nodes[0].spawn();
    group.pass(Duration::from_secs(30));
    assert!(group.nodes[1..].iter().all(|node| !node.is_ready()), "they have lost their votes");
}

#[test]
fn a_node_of_another_cluster_is_kept_out() {
    for is_controller in [true, false] {
        let mut group = Group::bootstrapped(1, 3);
        let mut stray = Node::on(group.nodes[0].simulation.add_host(), 4, &[]);
        stray.restart();
        stray.simulation.restart(Crash::Kill);
        stray.config.cluster_id = Some(stray.image().cluster_id());
        stray.config.seeds = group.nodes[0].config.seeds.clone();
        stray.config.controller.take_if(|_| !is_controller);
        stray.spawn();
        group.pass(Duration::from_secs(5));
        assert!(matches!(stray.take_failure(), Some(ControllerError::OtherCluster { .. })));
        assert_eq!(group.nodes[0].image().brokers().count(), 3);
    }
}

#[test]
fn a_seed_replays_to_the_same_bootstrap() {
    let outcome = |seed| {
        let group = Group::bootstrapped(seed, 3);
        (group.nodes[2].read(LOG), group.nodes[0].simulation.runtime().now())
    };
    assert_eq!(outcome(1), outcome(1));
    assert_ne!(outcome(1), outcome(2));
}
