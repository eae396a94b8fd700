//! Counts the messages between the shards of a broker. `--nocapture` shows the table that
//! `docs/internals/scaling.md` has.

use std::{ops::Range, time::Duration};

use kafka_protocol::{
    messages::{
        FetchRequest, FindCoordinatorRequest, GroupId, HeartbeatRequest, JoinGroupRequest,
        ListOffsetsRequest, MetadataRequest, OffsetCommitRequest, ProduceRequest, TopicName,
        fetch_request::{FetchPartition, FetchTopic},
        join_group_request::JoinGroupRequestProtocol,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    protocol::Request,
};
use ringmill_broker::MailCounts;
use ringmill_core::{
    batch::{BatchBuilder, Codec},
    runtime::Priority,
};
use ringmill_net::client::ClientConnection;
use ringmill_sim::simulation::{
    ClusterSpec, Role, World,
    workload::{ClientHost, Policy},
};

const SHARDS: i32 = 32;
/// Partition `n` is on shard `(n + 1) % SHARDS`.
const PARTITIONS: i32 = 2 * SHARDS;
/// A partition of the shard of the connection that each request is sent on.
const HOME: i32 = 1;
/// After this many for one shard, a connection moves there.
const REQUESTS_TO_MOVE: usize = 16;
const MILLISECOND: Duration = Duration::from_millis(1);

struct Harness {
    world: World,
    connection: Option<ClientConnection>,
}

impl Harness {
    fn start(roles: &[Role], settings: &[&str]) -> Harness {
        let mut spec = ClusterSpec::of(roles);
        spec.settings.push(format!("ringmill.shards={SHARDS}"));
        spec.settings.extend(settings.iter().map(|&it| it.to_owned()));
        let mut world = World::new(1, spec, false);
        world.settle().unwrap();
        let create = async |it: ClientHost| it.create_topic("t", Policy::Keep, PARTITIONS).await;
        world.perform("a topic", create).unwrap();
        Harness { world, connection: None }
    }

    fn single() -> Harness {
        Harness::start(&[Role::Both], &[])
    }

    fn call<R: Request + 'static>(&mut self, request: R, version: i16) -> R::Response {
        let open = self.connection.take();
        let call = async move |it: ClientHost| {
            let mut connection = match open {
                Some(open) => open,
                None => it.connect(0).await.unwrap(),
            };
            (connection.call(&request, version).await.unwrap(), connection)
        };
        let (response, connection) = self.world.perform("a reply", call).unwrap();
        self.connection = Some(connection);
        response
    }

    /// Makes a new connection, which `request` draws to the shard that it needs.
    fn reconnect(&mut self, request: impl Fn(&mut Harness)) {
        self.connection = None;
        (0..REQUESTS_TO_MOVE).for_each(|_| request(self));
    }

    fn produce(&mut self, partitions: impl IntoIterator<Item = i32>) {
        let response = self.call(produce_request(partitions), 9);
        assert!(response.responses[0].partition_responses.iter().all(|it| it.error_code == 0));
    }

    /// Gives the bytes of records. `at_end` finds none, and so waits.
    fn fetch(&mut self, partitions: Range<i32>, at_end: bool) -> usize {
        let partition = |index| {
            let mut own = self.world.replicas().filter(|(_, it)| it.id().index == index);
            let end = own.next().unwrap().1.log().end_offset().0;
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(if at_end { end } else { 0 })
                .with_partition_max_bytes(1 << 20)
        };
        let topic = FetchTopic::default()
            .with_topic(topic_name())
            .with_partitions(partitions.map(partition).collect());
        let request = FetchRequest::default().with_min_bytes(1).with_max_wait_ms(500);
        let response = self.call(request.with_topics(vec![topic]), 12);
        let found = &response.responses[0].partitions;
        assert!(found.iter().all(|it| it.error_code == 0));
        found.iter().flat_map(|it| &it.records).map(|records| records.len()).sum()
    }

    fn list_offsets(&mut self, partitions: Range<i32>) {
        let partition =
            |index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(-1);
        let topic = ListOffsetsTopic::default()
            .with_name(topic_name())
            .with_partitions(partitions.map(partition).collect());
        let response = self.call(ListOffsetsRequest::default().with_topics(vec![topic]), 7);
        assert!(response.topics[0].partitions.iter().all(|it| it.error_code == 0));
    }

    /// Says whether it succeeded.
    fn commit_offsets(&mut self) -> bool {
        let partition = |index| OffsetCommitRequestPartition::default().with_partition_index(index);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name())
            .with_partitions((0..PARTITIONS).map(partition).collect());
        let request = OffsetCommitRequest::default().with_group_id(GroupId("offsets".into()));
        let response = self.call(request.with_topics(vec![topic]), 8);
        response.topics[0].partitions.iter().all(|it| it.error_code == 0)
    }

    /// Gives the heartbeat of a new group's only member.
    fn join_group(&mut self) -> HeartbeatRequest {
        let group = GroupId("members".into());
        let request = JoinGroupRequest::default()
            .with_group_id(group.clone())
            .with_session_timeout_ms(60_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type("test".into())
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("any".into())]);
        let joined = self.call(request, 3);
        HeartbeatRequest::default()
            .with_group_id(group)
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id)
    }

    /// What `action` sends to each shard of node 0.
    fn count(&mut self, action: impl FnOnce(&mut Harness)) -> Vec<MailCounts> {
        let read = |harness: &mut Harness| {
            // A move or a withdrawal may come after the reply.
            harness.world.run_for(50 * MILLISECOND, |_| false).unwrap();
            Vec::from_iter(harness.world.nodes[0].mail_counts())
        };
        let before = read(self);
        action(self);
        let gain = |(after, before): (MailCounts, MailCounts)| MailCounts {
            received: after.received - before.received,
            settled: after.settled - before.settled,
            batches: after.batches - before.batches,
        };
        read(self).into_iter().zip(before).map(gain).collect()
    }

    /// `action` must need no more than `shards` shards, and ask none over `each` times.
    fn check(&mut self, what: &str, (shards, each): (i32, u64), action: impl FnOnce(&mut Harness)) {
        let counts = self.count(action);
        let asked = counts.iter().filter(|it| it.received + it.batches > 0).count();
        let out: u64 = counts.iter().map(|it| it.received).sum();
        let back: u64 = counts.iter().map(|it| it.settled).sum();
        println!("| {what} | {asked} | {out} | {back} |");
        assert!(asked <= shards as usize, "{what} has asked {asked} shards");
        assert!(counts.iter().all(|it| it.received <= each && it.settled == it.received), "{what}");
    }

    fn check_from_home(&mut self, what: &str, most: (i32, u64), action: impl FnOnce(&mut Harness)) {
        self.reconnect(|harness| harness.produce([HOME]));
        self.check(what, most, action)
    }
}

fn topic_name() -> TopicName {
    TopicName("t".into())
}

pub fn produce_request(partitions: impl IntoIterator<Item = i32>) -> ProduceRequest {
    let mut batch = BatchBuilder::default();
    batch.push(1_800_000_000_000, None, Some(b"value"), &[]);
    let data =
        PartitionProduceData::default().with_records(Some(batch.finish(Codec::None, None).into()));
    let all = partitions.into_iter().map(|index| data.clone().with_index(index)).collect();
    let topic = TopicProduceData::default().with_name(topic_name()).with_partition_data(all);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

#[test]
fn a_request_asks_only_the_shards_that_it_needs() {
    let mut harness = Harness::single();
    harness.produce(0..PARTITIONS);
    let spans = [
        ("1 partition of its own shard", HOME..HOME + 1, 0),
        ("1 partition of another shard", 5..6, 1),
        ("8 partitions of 8 other shards", 8..16, 8),
        ("64 partitions of all shards", 0..PARTITIONS, SHARDS - 1),
    ];
    for (span, partitions, others) in spans {
        let all = || partitions.clone();
        let mut check = |api, each, action: &dyn Fn(&mut Harness)| {
            harness.check_from_home(&format!("{api}, {span}"), (others, each), action)
        };

        check("ListOffsets", 1, &|harness| harness.list_offsets(all()));
        check("Fetch", 1, &|harness| assert!(harness.fetch(all(), false) > 0));
        check("Fetch that waits in vain", 3, &|harness| assert_eq!(harness.fetch(all(), true), 0));
        harness.reconnect(|harness| harness.produce([HOME]));
        let counts = harness.count(|harness| harness.produce(all()));
        let back = counts[HOME as usize + 1].batches;
        let out = counts.iter().map(|it| it.batches + it.received).sum::<u64>() - back;
        println!("| Produce, {span} | {others} | {out} | {back} |");
        assert_eq!((out, back), (others as u64, others as u64));
    }
    harness.check_from_home("Metadata, all topics", (0, 0), |harness| {
        let response = harness.call(MetadataRequest::default().with_topics(None), 12);
        assert_eq!(response.topics[0].partitions.len(), PARTITIONS as usize);
    });
}

#[test]
fn a_fetch_that_records_end_asks_each_shard_twice() {
    let mut harness = Harness::single();
    for (span, partitions, others) in [("1 partition", 5..6, 1), ("64", 0..PARTITIONS, SHARDS - 1)]
    {
        harness.reconnect(|harness| harness.produce([5]));
        let mut producer = harness.connection.take().unwrap();
        let what = format!("Fetch that waits and gets records, {span}");
        harness.check_from_home(&what, (others, 2), |harness| {
            let runtime = &harness.world.operator.runtime;
            let pause = runtime.sleep(200 * MILLISECOND);
            runtime.spawn(Priority::Request, async move {
                pause.await;
                producer.call(&produce_request([5]), 9).await.unwrap();
            });
            assert!(harness.fetch(partitions, true) > 0);
        });
    }
}

#[test]
fn a_group_request_asks_one_shard_until_its_connection_has_moved() {
    let mut harness = Harness::single();
    harness.call(FindCoordinatorRequest::default().with_key("offsets".into()), 3);
    harness.world.settle().unwrap();
    assert!((0..100).any(|_| harness.commit_offsets()));
    let heartbeat = harness.join_group();
    let commit = |harness: &mut Harness| assert!(harness.commit_offsets());
    let beat = |harness: &mut Harness| assert_eq!(harness.call(heartbeat.clone(), 4).error_code, 0);
    for (api, action) in [("OffsetCommit", &commit as &dyn Fn(&mut Harness)), ("Heartbeat", &beat)]
    {
        harness.check_from_home(&format!("{api}, on another shard"), (1, 1), action);
        harness.reconnect(action);
        harness.check(&format!("{api}, after the move"), (0, 0), action);
    }
}

#[test]
fn an_idle_broker_sends_nothing() {
    let idle =
        |harness: &mut Harness| harness.world.run_for(2000 * MILLISECOND, |_| false).unwrap();
    Harness::single().check("An idle node", (0, 0), idle);
}

#[test]
fn an_idle_cluster_only_gathers_its_high_watermarks() {
    let every_second = "replica.high.watermark.checkpoint.interval.ms=1000";
    let mut harness =
        Harness::start(&[Role::Both; 2], &[every_second, "replica.fetch.wait.max.ms=100"]);
    // Until each follower's connection has moved to the shard of its partitions.
    harness.world.run_for(3000 * MILLISECOND, |_| false).unwrap();
    let idle = |harness: &mut Harness| harness.world.run_for(950 * MILLISECOND, |_| false).unwrap();
    harness.check("An idle broker in a cluster, for one interval", (SHARDS - 1, 1), idle);
}
