//! No step waits for the disk for one partition after another, or for one shard after another.

use std::time::Duration;

use kafka_protocol::messages::{
    ProduceRequest, TopicName,
    produce_request::{PartitionProduceData, TopicProduceData},
};
use ringmill_core::{
    batch::{BatchBuilder, Codec},
    runtime::sim::{Crash, DiskTime},
};
use ringmill_sim::simulation::{
    ClusterSpec, Role, World,
    workload::{ClientHost, Policy},
};

/// Of the operations under way while any is. A step with a serial part that grows gets under 2.
const MIN_OVERLAP: f64 = 3.0;
const SECOND: Duration = Duration::from_secs(1);

fn check(world: &mut World, step: &str, take: impl FnOnce(&mut World)) {
    world.nodes[0].host.take_disk_time();
    take(world);
    let DiskTime { busy, summed } = world.nodes[0].host.take_disk_time();
    let overlap = summed.div_duration_f64(busy);
    println!("{step}: {overlap:.1} operations at a time, for {busy:.0?}");
    assert!(overlap >= MIN_OVERLAP, "{step} is serial");
}

/// One record to each partition.
fn write(world: &mut World, partitions: i32, timestamp: i64) {
    let mut batch = BatchBuilder::default();
    batch.push(timestamp, None, Some(b"value"), &[]);
    let data =
        PartitionProduceData::default().with_records(Some(batch.finish(Codec::None, None).into()));
    let topic = TopicProduceData::default()
        .with_name(TopicName("t".into()))
        .with_partition_data((0..partitions).map(|index| data.clone().with_index(index)).collect());
    let request = ProduceRequest::default().with_acks(1).with_topic_data(vec![topic]);
    let send = async move |it: ClientHost| it.connect(0).await?.call(&request, 9).await;
    let response = world.perform("a write", send).unwrap().unwrap();
    assert!(response.responses[0].partition_responses.iter().all(|it| it.error_code == 0));
}

fn live_through(shards: usize, partitions: i32) {
    let mut spec = ClusterSpec::of(&[Role::Both]);
    spec.settings.push(format!("ringmill.shards={shards}"));
    let world = &mut World::new(1, spec, false);
    world.settle().unwrap();
    let mut topic = None;
    check(world, "creating a topic", |world| {
        let create =
            async move |it: ClientHost| it.create_topic("t", Policy::Trim, partitions).await;
        topic = world.perform("a topic", create).ok();
        // The directories follow.
        world.run_for(SECOND, |_| false).unwrap();
    });
    write(world, partitions, 1);
    check(world, "retention", |world| {
        let is_trimmed = |world: &mut World| world.replicas().all(|it| it.1.log().size() == 0);
        world.wait_until("the records have expired", is_trimmed).unwrap();
    });
    world.run_for(4 * SECOND, |_| false).unwrap();

    let now_ms = world.operator.runtime.wall_clock_ms();
    write(world, partitions, now_ms);
    world.crash(0, Crash::Kill).unwrap();
    check(world, "a start after a kill", |world| world.settle().unwrap());
    write(world, partitions, now_ms);
    check(world, "a stop", |world| {
        world.stop(0);
        world.wait_until("it has stopped", |world| !world.nodes[0].is_running()).unwrap();
    });
    check(world, "a clean start", |world| world.settle().unwrap());
    check(world, "deleting a topic", |world| {
        let delete = async move |it: ClientHost| it.delete_topic(&topic.unwrap()).await;
        world.perform("a deletion", delete).unwrap();
    });
}

#[test]
fn the_partitions_of_a_shard_do_not_wait_for_each_other() {
    live_through(1, 200);
}

#[test]
fn shards_do_not_wait_for_each_other() {
    live_through(32, 32);
}
