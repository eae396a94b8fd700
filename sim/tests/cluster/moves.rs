//! Replicas move between shards under load, and no client notices.

use std::{cell::Cell, future::poll_fn, rc::Rc, time::Duration};

use futures_util::future::join3;
use kafka_protocol::messages::{
    FetchRequest, ListOffsetsRequest, ProduceRequest, TopicName,
    fetch_request::{FetchPartition, FetchTopic},
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};
use ringmill_core::{batch::Batch, runtime::Priority};
use ringmill_sim::simulation::{
    ClusterSpec, Role, World,
    workload::{ClientHost, Policy},
};

use crate::messages::produce_request;

const IN_FLIGHT: usize = 5;
const MOVES: usize = 30;

/// No client retries, and the producer has no sequence numbers to keep its order.
pub async fn produce(host: &ClientHost, node: usize, is_over: &Cell<bool>) -> i64 {
    let (mut connection, mut next) = (host.connect(node).await.unwrap(), 0);
    for sent in 0.. {
        if sent >= next + IN_FLIGHT as i64 || is_over.get() {
            let response =
                poll_fn(|cx| connection.poll_response::<ProduceRequest>(cx)).await.unwrap();
            let result = &response.responses[0].partition_responses[0];
            assert_eq!((result.error_code, result.base_offset), (0, next));
            next += 1;
        }
        if is_over.get() {
            break;
        }
        let acks = if sent % 3 == 0 { 1 } else { -1 };
        connection
            .send(&produce_request([0]).with_acks(acks).with_timeout_ms(30_000), 9)
            .await
            .unwrap();
    }
    next
}

pub async fn consume(host: &ClientHost, node: usize, is_over: &Cell<bool>) -> i64 {
    let (mut connection, mut next) = (host.connect(node).await.unwrap(), 0);
    while !is_over.get() {
        let partition =
            FetchPartition::default().with_fetch_offset(next).with_partition_max_bytes(1000);
        let topic = FetchTopic::default()
            .with_topic(TopicName("t".into()))
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_min_bytes(1)
            .with_max_wait_ms(500)
            .with_topics(vec![topic]);
        let data =
            connection.call(&request, 12).await.unwrap().responses.remove(0).partitions.remove(0);
        assert_eq!(data.error_code, 0);
        for batch in Batch::all(&data.records.unwrap()) {
            assert_eq!(batch.base_offset().0, next);
            next += 1;
        }
    }
    next
}

async fn list_offsets(host: &ClientHost, node: usize, is_over: &Cell<bool>) -> i64 {
    let (mut connection, mut latest) = (host.connect(node).await.unwrap(), 0);
    while !is_over.get() {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(-1)];
        let topic = ListOffsetsTopic::default()
            .with_name(TopicName("t".into()))
            .with_partitions(partitions);
        let request =
            ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let found =
            connection.call(&request, 7).await.unwrap().topics.remove(0).partitions.remove(0);
        assert!(found.error_code == 0 && found.offset >= latest, "{found:?}");
        latest = found.offset;
    }
    latest
}

#[test]
fn a_move_fails_no_request_and_reorders_none() {
    for (seed, roles) in (0..4).zip([&[Role::Both][..], &[Role::Both; 3]].into_iter().cycle()) {
        let mut spec = ClusterSpec::of(roles);
        spec.settings
            .extend(["ringmill.shards=3", "replica.lag.time.max.ms=30000"].map(String::from));
        let mut world = World::new(seed, spec, false);
        world.settle().unwrap();
        world.perform("a topic", async |it| it.create_topic("t", Policy::Keep, 1).await).unwrap();
        world.settle().unwrap();
        let image = world.newest_image().unwrap();
        let leader = image.topic("t").unwrap().partitions[0].leader.unwrap().0 as usize;

        let (is_over, ends) = (Rc::new(Cell::new(false)), Rc::new(Cell::new(None)));
        let (host, stop, report) = (world.operator.clone(), is_over.clone(), ends.clone());
        world.operator.runtime.spawn(Priority::Request, async move {
            let all = join3(
                produce(&host, leader, &stop),
                consume(&host, leader, &stop),
                list_offsets(&host, leader, &stop),
            );
            report.set(Some(all.await));
        });
        for step in 0..MOVES {
            let node = if step % 2 == 0 { leader } else { step % roles.len() };
            let shard = |world: &World| {
                world.nodes[node].replicas_by_shard().iter().position(|it| !it.is_empty())
            };
            let before = shard(&world);
            world
                .wait_until("it has moved", |world| {
                    let has_moved = shard(world).is_some_and(|now| Some(now) != before);
                    has_moved || {
                        world.move_any_replica(node);
                        false
                    }
                })
                .unwrap();
            world.run_for(Duration::from_millis(20), |_| false).unwrap();
        }
        is_over.set(true);
        world.wait_until("the clients end", |_| ends.get().is_some()).unwrap();
        let (produced, consumed, listed) = ends.get().unwrap();
        assert!(
            [produced, consumed, listed].iter().all(|&it| it > MOVES as i64),
            "{:?}",
            ends.get()
        );
        assert_eq!(
            world.newest_image().unwrap().index(),
            image.index(),
            "the controller has heard of it"
        );
    }
}
