//! Replicas move between log directories under load, and through a crash at every step.

use std::{cell::Cell, path::Path, rc::Rc, time::Duration};

use futures_util::future::join;
use ringmill_core::runtime::{Priority, sim::Crash};
use ringmill_sim::simulation::{ClusterSpec, DATA_DIR, Role, SECOND_DIR, World, workload::Policy};

use crate::{
    messages::produce_request,
    moves::{consume, produce},
};

/// With topic `t` of one partition, and that one's leader.
fn start(seed: u64, roles: &[Role]) -> (World, usize) {
    let mut spec = ClusterSpec { has_second_dir: true, ..ClusterSpec::of(roles) };
    let settings = ["ringmill.shards=2", "replica.lag.time.max.ms=30000", "log.roll.ms=50"];
    spec.settings.extend(settings.map(String::from));
    let mut world = World::new(seed, spec, false);
    world.settle().unwrap();
    world.perform("a topic", async |it| it.create_topic("t", Policy::Keep, 1).await).unwrap();
    world.settle().unwrap();
    let leader = world.newest_image().unwrap().topic("t").unwrap().partitions[0].leader;
    (world, leader.unwrap().0 as usize)
}

/// The directories of a node that hold a copy of a partition, whatever their names.
fn copies(world: &World, node: usize) -> Vec<String> {
    let mut found = Vec::new();
    world.nodes[node].host.walk_disk(|path, _| {
        let is_segment = path.ends_with("00000000000000000000.log");
        found.extend(path.parent().filter(|_| is_segment).map(|it| it.display().to_string()));
    });
    found
}

fn other_dir(world: &mut World, node: usize) -> &'static str {
    world.wait_until("there is one copy", |world| copies(world, node).len() == 1).unwrap();
    if Path::new(&copies(world, node)[0]).starts_with(DATA_DIR) { SECOND_DIR } else { DATA_DIR }
}

fn is_only_in(world: &World, node: usize, dir: &str) -> bool {
    copies(world, node) == [format!("{dir}/t-0")]
}

#[test]
fn a_move_fails_no_request_and_reorders_none() {
    for (seed, roles) in [(0, &[Role::Both][..]), (1, &[Role::Both; 3])] {
        let (mut world, leader) = start(seed, roles);
        let index = world.newest_image().unwrap().index();
        let (is_over, ends) = (Rc::new(Cell::new(false)), Rc::new(Cell::new(None)));
        let (host, stop, report) = (world.operator.clone(), is_over.clone(), ends.clone());
        world.operator.runtime.spawn(Priority::Request, async move {
            report.set(Some(
                join(produce(&host, leader, &stop), consume(&host, leader, &stop)).await,
            ));
        });
        for step in 0..6 {
            let node = if step % 2 == 0 { leader } else { step % roles.len() };
            let to = other_dir(&mut world, node);
            world.move_to_dir(node, "t", 0, to);
            world.wait_until("it has moved", |world| is_only_in(world, node, to)).unwrap();
        }
        is_over.set(true);
        world.wait_until("the clients end", |_| ends.get().is_some()).unwrap();
        assert!(ends.get().is_some_and(|(produced, consumed)| produced.min(consumed) > 6));
        assert_eq!(world.newest_image().unwrap().index(), index, "the controller has heard of it");
    }
}

#[test]
fn an_only_replica_loses_nothing_at_a_crash_after_any_change_of_the_disk() {
    let mut has_met_retired_original = false;
    for crash in [Crash::PowerLoss, Crash::Kill] {
        for changes in 1.. {
            let (mut world, node) = start(changes, &[Role::Both]);
            let mut acknowledged = 0;
            let mut write = |world: &mut World| {
                let request = produce_request([0]).with_timeout_ms(1000);
                let reply =
                    world.perform("a write", async move |it| it.call(node, &request, 9).await);
                let result = &reply.unwrap().unwrap().responses[0].partition_responses[0];
                assert_eq!((result.error_code, result.base_offset), (0, acknowledged), "{changes}");
                acknowledged += 1;
            };
            write(&mut world);
            let to = other_dir(&mut world, node);
            world.run_for(Duration::from_millis(60), |_| false).unwrap();
            // This one is only in the journal, and in a second segment.
            write(&mut world);

            let host = world.nodes[node].host.clone();
            let limit = host.disk_changes() + changes;
            world.move_to_dir(node, "t", 0, to);
            world.run_for(Duration::from_millis(400), |_| host.disk_changes() >= limit).unwrap();
            let is_over = is_only_in(&world, node, to);
            has_met_retired_original |=
                copies(&world, node).iter().any(|it| it.ends_with("-moved"));
            world.crash(node, crash).unwrap();
            world.settle().unwrap();
            write(&mut world);
            // What a kill has left without an fsync must not matter either.
            world.crash(node, Crash::PowerLoss).unwrap();
            world.settle().unwrap();
            write(&mut world);
            world.move_to_dir(node, "t", 0, to);
            world.wait_until("it has moved", |world| is_only_in(world, node, to)).unwrap();
            world.settle().unwrap();
            write(&mut world);
            world.compare_logs().unwrap();
            if is_over {
                break;
            }
        }
    }
    assert!(has_met_retired_original);
}
