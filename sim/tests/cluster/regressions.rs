//! Bugs that random faults have found, each as a script, since a seed goes stale with the next change.

use std::time::Duration;

use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteRecordsRequest, FetchRequest, OffsetForLeaderEpochRequest, ProduceRequest, TopicName,
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
        fetch_request::{FetchPartition, FetchTopic, ReplicaState},
        offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use ringmill_client::PartitionOffset;
use ringmill_core::{
    BrokerId, ProducerId,
    batch::{BatchBuilder, Codec, ProducerStamp},
    runtime::sim::Crash,
};
use ringmill_sim::{
    history::Promise,
    simulation::{
        ClusterSpec,
        Role::{Broker, Controller},
        World,
        workload::{ClientHost, Group, Policy, Topic},
    },
};

const SECOND: Duration = Duration::from_secs(1);

/// Node 0 is the controller, and the other three have every partition.
fn start(change: impl FnOnce(&mut ClusterSpec), policy: Policy, partitions: i32) -> (World, Topic) {
    let mut spec = ClusterSpec::of(&[Controller, Broker, Broker, Broker]);
    change(&mut spec);
    let mut world = World::new(1, spec, false);
    world.settle().unwrap();
    let create = async move |it: ClientHost| it.create_topic("t", policy, partitions).await;
    let topic = world.perform("a topic", create).unwrap();
    (world, topic)
}

fn write(world: &mut World, topic: &Topic, index: i32) {
    let topic = topic.clone();
    let written = world.perform("a write", async move |it| {
        let sender = it.sender(&it.producer_config(Promise::Once)).await;
        while !sender.send(&topic, index, Promise::Once).await.await {}
    });
    written.unwrap()
}

fn leader(world: &World, topic: &str, index: i32) -> usize {
    let image = world.newest_image().unwrap();
    image.topic(topic).unwrap().partitions[index as usize].leader.map_or(0, |it| it.0 as usize)
}

fn cut_off_from_nodes(world: &World, node: usize, is_cut_off: bool) {
    for other in (0..world.nodes.len()).filter(|&other| other != node) {
        world.nodes[node].host.set_blocked(&world.nodes[other].host, is_cut_off);
        world.nodes[other].host.set_blocked(&world.nodes[node].host, is_cut_off);
    }
}

#[test]
fn a_coordinator_that_was_replaced_gives_no_old_offset() {
    let (mut world, topic) = start(|_| {}, Policy::Keep, 1);
    let commit = |world: &mut World, offset| {
        let (topic, position) = (topic.clone(), PartitionOffset::new("t", 0, offset));
        let committed = world.perform("a commit", async move |it| {
            loop {
                let mut consumer = it.group_consumer(Group(0)).await;
                if it.commit_offset(&mut consumer, Group(0), &topic, &position).await {
                    return consumer;
                }
            }
        });
        committed.unwrap()
    };
    let knows_the_old_one = commit(&mut world, 1);
    let old = leader(&world, "__consumer_offsets", 0);
    cut_off_from_nodes(&world, old, true);
    world
        .wait_until("a new coordinator", |it| {
            ![0, old].contains(&leader(it, "__consumer_offsets", 0))
        })
        .unwrap();
    commit(&mut world, 2);

    let fetched =
        world.perform("a fetch", async move |_| knows_the_old_one.committed("t", 0).await.ok());
    assert!(matches!(fetched, Ok(None | Some(Some(2)))), "{fetched:?}");
    cut_off_from_nodes(&world, old, false);
    world.audit().unwrap();
}

#[test]
fn a_leader_that_may_have_been_replaced_tells_no_client_that_it_is_ahead() {
    let (mut world, topic) = start(|_| {}, Policy::Keep, 1);
    write(&mut world, &topic, 0);
    let old = leader(&world, "t", 0);
    // A gap in a sequence, an offset past the end, and a later epoch.
    let ask = |world: &mut World| {
        let codes = async move |it: ClientHost| {
            let name = || TopicName("t".into());
            let mut produced = 0;
            for base_sequence in [0, 7] {
                let mut batch = BatchBuilder::default();
                batch.push(1_800_000_000_000, None, Some(b"value"), &[]);
                let batch = batch.finish(
                    Codec::None,
                    Some(ProducerStamp { id: ProducerId(1 << 40), epoch: 0, base_sequence }),
                );
                let data = PartitionProduceData::default().with_records(Some(batch.into()));
                let data =
                    TopicProduceData::default().with_name(name()).with_partition_data(vec![data]);
                let request = ProduceRequest::default().with_acks(1).with_topic_data(vec![data]);
                let response = it.call(old, &request, 9).await.unwrap();
                produced = response.responses[0].partition_responses[0].error_code;
            }
            let asked = FetchPartition::default().with_fetch_offset(99).with_partition_max_bytes(1);
            let asked = FetchTopic::default().with_topic(name()).with_partitions(vec![asked]);
            let request = FetchRequest::default().with_topics(vec![asked]);
            let fetched = it.call(old, &request, 12).await.unwrap();
            let asked = OffsetForLeaderPartition::default().with_leader_epoch(99);
            let asked =
                OffsetForLeaderTopic::default().with_topic(name()).with_partitions(vec![asked]);
            let request = OffsetForLeaderEpochRequest::default().with_topics(vec![asked]);
            let ended = it.call(old, &request, 4).await.unwrap();
            [
                produced,
                fetched.responses[0].partitions[0].error_code,
                ended.topics[0].partitions[0].error_code,
            ]
        };
        world.perform("three requests", codes).unwrap().map(ResponseError::try_from_code)
    };
    world.run_for(30 * SECOND, |_| false).unwrap();
    let verdicts = [
        Some(ResponseError::OutOfOrderSequenceNumber),
        Some(ResponseError::OffsetOutOfRange),
        None,
    ];
    assert_eq!(ask(&mut world), verdicts);

    cut_off_from_nodes(&world, old, true);
    world.wait_until("a new leader", |it| ![0, old].contains(&leader(it, "t", 0))).unwrap();
    assert_eq!(ask(&mut world), [Some(ResponseError::NotLeaderOrFollower); 3]);
}

#[test]
fn a_follower_whose_second_directory_fails_holds_no_write_up() {
    let (mut world, topic) = start(|spec| spec.has_second_dir = true, Policy::Keep, 2);
    (0..2).for_each(|index| write(&mut world, &topic, index));
    world.run_for(4 * SECOND, |_| false).unwrap();
    let follower = leader(&world, "t", 1) % 3 + 1;
    world.nodes[follower].disk_faults.had_failed_write = true;
    world.nodes[follower].is_attended = false;
    world.nodes[follower].host.fail_after(0);

    (0..3).for_each(|_| write(&mut world, &topic, 1));
    write(&mut world, &topic, 0);
    assert_eq!(world.state.counts.borrow()["a directory goes offline"], 1);
    world.crash(follower, Crash::Kill).unwrap();
    world.audit().unwrap();
}

/// The run fails if a node with a sound disk logs an error.
#[test]
fn a_follower_that_dies_while_it_starts_its_log_anew_reports_no_loss() {
    let often = |spec: &mut ClusterSpec| {
        spec.settings.push("replica.high.watermark.checkpoint.interval.ms=20".into())
    };
    for changes in 1..16 {
        let (mut world, topic) = start(often, Policy::Trim, 1);
        let leader = leader(&world, "t", 0);
        let follower = leader % 3 + 1;
        write(&mut world, &topic, 0);
        world.run_for(SECOND / 20, |_| false).unwrap();
        cut_off_from_nodes(&world, follower, true);
        (0..2).for_each(|_| write(&mut world, &topic, 0));
        let all = DeleteRecordsTopic::default().with_name(TopicName("t".into()));
        let all = all.with_partitions(vec![DeleteRecordsPartition::default().with_offset(-1)]);
        let request = DeleteRecordsRequest::default().with_topics(vec![all]).with_timeout_ms(300);
        world.perform("a deletion", async move |it| it.call(leader, &request, 2).await).unwrap();
        world.run_for(SECOND, |_| false).unwrap();

        cut_off_from_nodes(&world, follower, false);
        let is_renamed = |world: &World| {
            let mut is_renamed = false;
            world.nodes[follower]
                .host
                .walk_disk(|path, _| is_renamed |= path.to_str().unwrap().contains("-delete"));
            is_renamed
        };
        world.run_for(5 * SECOND, is_renamed).unwrap();
        assert!(is_renamed(&world));
        let last = world.nodes[follower].host.disk_changes() + changes - 1;
        world.run_for(SECOND, |it| it.nodes[follower].host.disk_changes() >= last).unwrap();
        world.crash(follower, Crash::Kill).unwrap();
        world.audit().unwrap();
    }
}

#[test]
fn a_log_that_could_not_be_created_is_not_missed() {
    for changes in (0..24).step_by(3) {
        let (mut world, _) = start(|spec| spec.has_second_dir = true, Policy::Keep, 1);
        world.run_for(4 * SECOND, |_| false).unwrap();
        world.nodes[1].disk_faults.had_failed_write = true;
        world.nodes[1].host.fail_after(changes);
        world.perform("a topic", async |it| it.create_topic("u", Policy::Keep, 1).await).unwrap();
        world.nodes[1].host.fail_after(u64::MAX);
        world.crash(1, Crash::Kill).unwrap();
        world.audit().unwrap();
    }
}

#[test]
fn a_late_fetch_from_a_closed_connection_keeps_no_follower_out() {
    let (mut world, topic) = start(|_| {}, Policy::Keep, 1);
    write(&mut world, &topic, 0);
    let (image, leader) = (world.newest_image().unwrap(), leader(&world, "t", 0));
    let (known, follower) = (image.topic("t").unwrap(), BrokerId(leader as i32 % 3 + 1));
    let sender = ReplicaState::default()
        .with_replica_id(follower.0.into())
        .with_replica_epoch(image.broker(follower).unwrap().epoch.0);
    let at_the_start = FetchPartition::default()
        .with_current_leader_epoch(known.partitions[0].leader_epoch.0)
        .with_partition_max_bytes(1);
    let asked = FetchTopic::default().with_topic_id(known.id.into());
    let late = FetchRequest::default()
        .with_replica_state(sender)
        .with_topics(vec![asked.with_partitions(vec![at_the_start])]);
    let fetch = async move |it: ClientHost| {
        let response = it.call(leader, &late, 17).await.unwrap();
        response.responses[0].partitions[0].error_code
    };
    assert_eq!(world.perform("a late fetch", fetch).unwrap(), 0);

    // Nothing is written, so nothing else makes the follower say where it is.
    world.run_for(60 * SECOND, |_| false).unwrap();
    assert_eq!(world.newest_image().unwrap().topic("t").unwrap().partitions[0].isr.len(), 3);
}
