//! A bootstrapped cluster: failover, fencing, catching up from a snapshot, and changes of voters.

use std::future::poll_fn;

use fastrand::Rng;
use ringmill_net::{FrameReader, Scratch, SendQueue};

use super::*;
use crate::{
    messages::{Hello, Request},
    metadata::{Member, MetadataVersions},
};

fn is_fenced(group: &Group, victim: usize) -> bool {
    let id = group.nodes[victim].config.node_id;
    group.nodes[(victim + 1) % 3].image().active_epoch(id).is_none()
}

fn add_node(group: &mut Group, seeds: &[i32], is_controller: bool) {
    let id = group.nodes.len() as i32 + 1;
    let mut node = Node::on(group.nodes[0].simulation.add_host(), id, seeds);
    node.config.controller.take_if(|_| !is_controller);
    node.spawn();
    group.nodes.push(node);
}

fn change_voter(group: &Group, place: usize, add: bool) -> String {
    let (node, directory) =
        (group.nodes[place].config.node_id, group.nodes[place].config.directory_id);
    errors(vec![group.nodes[0].ask(async move |handle| match add {
        true => handle.add_voter(node, directory).await,
        false => handle.remove_voter(node, directory).await,
    })])
}

#[test]
fn a_dead_process_is_fenced_at_once_and_a_silent_one_after_its_session() {
    for (seed, victim) in seeds(3).flat_map(|seed| (0..3).map(move |victim| (seed, victim))) {
        let mut group = Group::bootstrapped(seed, 3);
        group.nodes[victim].simulation.restart(Crash::Kill);
        let waited = group.until("fenced", |group| is_fenced(group, victim));
        assert!(waited < Duration::from_secs(3), "seed {seed}: {waited:?}");
        group.nodes[victim].spawn();
        group.until_whole();

        group.pass(Duration::from_secs(5));
        group.nodes[victim].simulation.set_cut_off(true);
        let waited = group.until("fenced", |group| is_fenced(group, victim));
        assert!((6..13).contains(&waited.as_secs()), "seed {seed}: {waited:?}");
        group.nodes[victim].simulation.set_cut_off(false);
        group.until_whole();
    }
}

#[test]
fn each_voter_in_turn_is_replaced_from_a_snapshot() {
    for seed in seeds(3) {
        let mut group = Group::new(seed, 3);
        for node in &mut group.nodes {
            node.config.snapshot_threshold_bytes = 500;
            node.spawn();
        }
        group.until_whole();
        for victim in 0..3 {
            group.nodes[victim].create([topic(&victim.to_string(), 20)]);
            group.nodes[victim].wipe();
            group.nodes[victim].spawn();
            group.until_whole();
        }
        assert!(group.nodes.iter().all(|node| node.topics() == ["0:20", "1:20", "2:20"]));
    }
}

#[test]
fn a_new_disk_rejoins_at_once_under_a_controller_that_has_long_been_active() {
    for seed in seeds(8) {
        let mut group = Group::bootstrapped(seed, 3);
        group.pass(Duration::from_secs(15));
        let victim = (group.leader() + 1) % 3;
        group.nodes[victim].wipe();
        group.nodes[victim].spawn();
        let waited = group.until("whole", |group| group.is_whole(&[0, 1, 2]));
        assert!(waited < Duration::from_secs(5), "seed {seed}: {waited:?}");
    }
}

#[test]
fn a_replaced_voter_counts_after_a_crash_of_all_that_the_leader_does_not_survive() {
    for seed in seeds(3) {
        let mut group = Group::bootstrapped(seed, 3);
        let leader = group.leader();
        let others = [(leader + 1) % 3, (leader + 2) % 3];
        group.nodes[others[0]].wipe();
        group.nodes[others[0]].spawn();
        let id = group.nodes[others[0]].config.directory_id;
        let has_replaced = |image: Arc<Image>| {
            let voters = Vec::from_iter(image.members().iter().filter(|it| it.is_voter));
            voters.len() == 3 && voters.iter().any(|it| it.is_in_directory(id))
        };
        group.until("replaced", |group| group.nodes.iter().map(Node::image).all(has_replaced));
        group.nodes.iter().for_each(|node| node.simulation.restart(Crash::PowerLoss));
        others.into_iter().for_each(|place| group.nodes[place].spawn());
        let old = group.nodes[leader].config.node_id;
        group.until("led", |group| group.nodes[others[1]].image().active_epoch(old).is_none());
    }
}

#[test]
fn what_was_answered_survives_any_row_of_faults_of_a_minority() {
    for seed in seeds(6) {
        let (mut group, mut rng) = (Group::new(seed, 3), Rng::with_seed(seed));
        for node in &mut group.nodes {
            node.config.snapshot_threshold_bytes = rng.u64(500..5000);
            node.spawn();
        }
        add_node(&mut group, &[1, 2, 3], false);
        let mut next_id = 0;
        for _ in 0..15 {
            group.until("whole", |group| group.is_whole(&[0, 1, 2]));
            let (victim, fault) = (rng.usize(..4), rng.u8(..3));
            match fault {
                0 => group.nodes[victim].simulation.restart(Crash::PowerLoss),
                1 => group.nodes[victim].simulation.set_cut_off(true),
                _ => group.nodes[victim].wipe(),
            }
            for _ in 0..rng.usize(..20) {
                let block = group.nodes[(victim + rng.usize(1..4)) % 4].producer_ids();
                assert!(block.start >= next_id, "seed {seed}");
                next_id = block.end;
            }
            match fault {
                1 => group.nodes[victim].simulation.set_cut_off(false),
                _ => group.nodes[victim].spawn(),
            }
        }
        group.pass(Duration::from_secs(20));
        assert!(
            group.nodes.iter().all(|node| node.image() == group.nodes[0].image()),
            "seed {seed}"
        );
    }
}

#[test]
fn voters_are_added_and_removed_the_leader_too() {
    let mut group = Group::bootstrapped(1, 3);
    add_node(&mut group, &[1, 2, 3], true);
    group.until("whole", |group| group.is_whole(&[0, 1, 2]));
    assert_eq!(change_voter(&group, 3, false), "VoterNotFound");
    assert_eq!(change_voter(&group, 3, true), "ok");
    assert_eq!(change_voter(&group, 3, true), "DuplicateVoter");
    let leader = group.leader();
    assert_eq!(change_voter(&group, leader, false), "ok");
    let rest = Vec::from_iter((0..4).filter(|&at| at != leader));
    group.until("smaller", |group| group.is_whole(&rest));
    assert_ne!(group.leader(), leader);

    group.nodes[leader].simulation.restart(Crash::Kill);
    group.pass(Duration::from_secs(400));
    assert_eq!(group.nodes[rest[0]].image().members().len(), 3, "a silent learner is dropped");
    group.nodes[leader].spawn();
    group.until("back", |group| group.is_whole(&rest));
}

#[test]
fn a_single_node_grows_once_it_lists_the_others() {
    let mut group = Group::bootstrapped(1, 1);
    add_node(&mut group, &[1, 2], true);
    group.until("joined", |group| group.is_whole(&[0]));
    assert_eq!(change_voter(&group, 1, true), "InvalidRequest");
    assert_eq!(change_voter(&group, 0, false), "InvalidRequest");

    group.nodes[0].config.seeds = group.nodes[1].config.seeds.clone();
    group.nodes[1].config.joins_voters = true;
    for node in &mut group.nodes {
        node.simulation.restart(Crash::Kill);
        node.spawn();
    }
    group.until_whole();
}

#[test]
fn a_second_process_with_a_live_brokers_id_is_refused() {
    let mut group = Group::bootstrapped(1, 3);
    add_node(&mut group, &[1, 2, 3], false);
    group.until("whole", |group| group.is_whole(&[0, 1, 2]));
    let mut twin = Node::on(group.nodes[0].simulation.add_host(), 4, &[1, 2, 3]);
    (twin.config.controller, twin.broker_port) = (None, 8000);
    twin.spawn();
    group.pass(Duration::from_secs(70));
    assert!(
        twin.take_failure()
            .unwrap()
            .to_string()
            .contains("another process is registered as broker 4")
    );
    assert_eq!(group.nodes[0].image().broker(BrokerId(4)).unwrap().endpoints[0].port, 9004);
}

#[test]
fn without_a_quorum_a_request_times_out() {
    let group = Group::bootstrapped(1, 3);
    group.nodes[1..].iter().for_each(|node| node.simulation.restart(Crash::Kill));
    assert_eq!(errors(group.nodes[0].create([topic("t", 1)])), "RequestTimedOut");
}

#[test]
fn all_controllers_can_move_to_new_addresses_at_once() {
    let mut group = Group::bootstrapped(1, 3);
    group.nodes.iter().for_each(|node| node.simulation.restart(Crash::Kill));
    for node in &mut group.nodes {
        // Two of them take addresses that others had.
        let seeds = node.config.seeds.iter_mut().map(|(_, endpoint)| endpoint);
        seeds.chain(&mut node.config.controller).for_each(|endpoint| endpoint.port += 1);
        node.spawn();
    }
    group.until("moved", |group| {
        let image = group.nodes[0].image();
        let has_moved = |it: &Member| i32::from(it.endpoint.port) == 9101 + it.node_id.0;
        group.is_whole(&[0, 1, 2]) && image.members().iter().all(has_moved)
    });
}

#[test]
fn a_voter_that_lists_only_itself_or_anothers_address_does_not_start() {
    let mut group = Group::bootstrapped(1, 3);
    let mut node = group.nodes.remove(2);
    node.config.seeds.drain(..2);
    assert!(node.refusal_to_restart().contains("lists no other"));
    let mut copy = Node::on(node.simulation.add_host(), 2, &[1, 2, 3]);
    (copy.config.directory_id, copy.broker_port, copy.controller_port) =
        (UniqueId([9; 16]), 8000, Some(8001));
    assert!(copy.refusal_to_restart().contains("another node answers there"));
}

#[test]
fn a_peer_is_served_only_if_it_shares_a_metadata_version() {
    let group = Group::bootstrapped(1, 1);
    let (node, port) = (&group.nodes[0], group.nodes[0].config.seeds[0].1.port);
    let answers = |oldest, newest| {
        let network = node.simulation.network();
        let hello =
            Hello { versions: MetadataVersions { oldest, newest }, cluster_id: UniqueId::NONE };
        let asking = async move {
            let stream = network.dial("here", port).await.unwrap();
            let (mut reader, scratch, mut count) =
                (FrameReader::new(1 << 20), Scratch::default(), 0);
            for request in [Request::Hello(hello), Request::Status(())] {
                let (mut frame, mut queue) = (Vec::new(), SendQueue::default());
                request.encode(&mut frame);
                queue.spliced_frame(frame[..].into(), Vec::new());
                poll_fn(|cx| queue.poll_flush(cx, &*stream)).await.unwrap();
                count +=
                    poll_fn(|cx| reader.poll_frame(cx, &*stream, &scratch)).await.iter().count();
            }
            count
        };
        node.run(asking).unwrap()
    };
    assert_eq!(
        [answers(1, 5), answers(MetadataVersions::SUPPORTED.newest + 1, 5)],
        [2, 1],
        "even a refused one learns the versions"
    );
    assert_eq!([answers(1, 3), answers(1, 2)], [2, 1]);
}
