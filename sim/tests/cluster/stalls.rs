//! A node whose disk hangs leaves, and returns with the disk. A slow one stays.

use std::{path::Path, time::Duration};

use ringmill_core::BrokerId;
use ringmill_sim::{
    history::Promise,
    simulation::{
        ClusterSpec, DATA_DIR,
        Role::{self, Both, Broker, Controller},
        World,
        workload::{ClientHost, Policy, Topic},
    },
};

const TIMEOUT: Duration = Duration::from_millis(800);
const DEDICATED: &[Role] = &[Controller, Broker, Broker, Broker];

/// Each broker leads some partitions, and no leader drops a follower for its lag.
fn start(seed: u64, roles: &[Role], has_second_dir: bool) -> (World, Topic) {
    let mut spec = ClusterSpec { has_second_dir, most_shards: 2, ..ClusterSpec::of(roles) };
    spec.settings.push(format!("ringmill.disk.timeout.ms={}", TIMEOUT.as_millis()));
    spec.settings.push("replica.lag.time.max.ms=600000".into());
    let mut world = World::new(seed, spec, false);
    world.settle().unwrap();
    let create = async move |it: ClientHost| it.create_topic("t", Policy::Keep, 8).await;
    let topic = world.perform("a topic", create).unwrap();
    write_to_all(&mut world, &topic);
    (world, topic)
}

fn write_to_all(world: &mut World, topic: &Topic) {
    let topic = topic.clone();
    let written = world.perform("acks=all in every partition", async move |it| {
        let sender = it.sender(&it.producer_config(Promise::Once)).await;
        for index in 0..topic.partitions {
            while !sender.send(&topic, index, Promise::Once).await.await {}
        }
    });
    written.unwrap()
}

fn is_active(world: &World, node: usize) -> bool {
    world.newest_image().unwrap().active_epoch(BrokerId(node as i32)).is_some()
}

/// Gives how long the node took to return.
fn hang(world: &mut World, topic: &Topic, node: usize, dir: &str) -> Duration {
    world.nodes[node].host.set_disk_hung(Path::new(dir), true);
    write_to_all(world, topic);
    world.run_for(3 * TIMEOUT, |_| false).unwrap();
    assert!(!is_active(world, node));
    write_to_all(world, topic);
    world.nodes[node].host.set_disk_hung(Path::new(dir), false);
    let thawed = world.now();
    world.wait_until("the node returns", |it| is_active(it, node)).unwrap();
    let absence = world.now() - thawed;
    world.settle().unwrap();
    absence
}

#[test]
fn writes_go_on_without_any_one_node_whichever_directory_hangs() {
    let shapes: [&[Role]; 3] = [DEDICATED, &[Both; 3], &[Both, Both, Both, Broker]];
    for (seed, roles) in (0..).zip(shapes) {
        for dir in [DATA_DIR, "/more"] {
            // One of them is the active controller, where there is a choice.
            for node in ClusterSpec::of(roles).brokers() {
                let (mut world, topic) = start(seed, roles, true);
                assert!(hang(&mut world, &topic, node, dir) < 2 * TIMEOUT);
                world.audit().unwrap();
            }
        }
    }
}

#[test]
fn a_disk_that_hangs_again_and_again_keeps_its_broker_away_for_longer() {
    let (mut world, topic) = start(1, DEDICATED, false);
    let absences = [(); 3].map(|()| hang(&mut world, &topic, 1, DATA_DIR));
    assert!(absences[1] >= 3 * TIMEOUT && absences[2] >= 6 * TIMEOUT, "{absences:?}");
    world.audit().unwrap();
}

#[test]
fn a_disk_that_is_always_busy_and_never_overdue_moves_no_leader() {
    let (mut world, topic) = start(1, DEDICATED, false);
    let host = world.nodes[1].host.clone();
    let slowing = async move |it: ClientHost| {
        let sender = it.sender(&it.producer_config(Promise::Once)).await;
        for index in (0..topic.partitions).cycle().take(20) {
            host.set_disk_hung(Path::new(DATA_DIR), true);
            let outcome = sender.send(&topic, index, Promise::Once).await;
            it.runtime.sleep(TIMEOUT * 3 / 4).await;
            host.set_disk_hung(Path::new(DATA_DIR), false);
            outcome.await;
            // Or a write that no producer waits for could span two hangs. Most checks miss this.
            it.runtime.sleep(TIMEOUT / 16).await;
        }
    };
    world.perform("slow writes", slowing).unwrap();
    let image = world.newest_image().unwrap();
    assert!(image.topic("t").unwrap().partitions.iter().all(|it| it.partition_epoch == 0));
}
