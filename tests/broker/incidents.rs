//! Incidents on three nodes, and what the default log and the metrics say of each.

use std::{env, fs, path::PathBuf};

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterPartitionReassignmentsRequest, ElectLeadersRequest, GroupId, HeartbeatRequest,
        JoinGroupRequest, JoinGroupResponse, SyncGroupRequest,
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        join_group_request::JoinGroupRequestProtocol,
    },
};
use ringmill_tests::{Client, Cluster, Topic, batches::plain, wait_until};

use crate::monitoring::Http;

const BY_CLIENT: &str = r#"request{principal="User:ANONYMOUS" address=127.0.0.1:"#;

/// A cluster with records in two topics, and a group that has read some.
struct Scene {
    cluster: Cluster,
    /// The active controller. It leads both topics.
    first: i32,
    others: [i32; 2],
    topics: [Topic; 2],
    evidence: Option<PathBuf>,
}

impl Scene {
    fn start(name: &str) -> Scene {
        let settings = [
            ("ringmill.http.listener", "127.0.0.1:0"),
            ("replica.lag.time.max.ms", "2000"),
            ("offsets.topic.num.partitions", "1"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("group.min.session.timeout.ms", "100"),
        ];
        let cluster = Cluster::start(&Cluster::COMBINED, &settings);
        let first = cluster.quorum().leader_id.0;
        let others = [first % 3 + 1, (first + 1) % 3 + 1];
        let replicas = [first, others[0], others[1]];
        let topics = [(); 2].map(|()| cluster.create_topic(&[&replicas, &replicas], &[]));
        let evidence = env::var_os("RINGMILL_INCIDENTS").map(|dir| PathBuf::from(dir).join(name));
        let scene = Scene { cluster, first, others, topics, evidence };
        for topic in &scene.topics {
            (0..5).for_each(|_| produce(&scene.cluster, first, topic));
            let commit = topic.commit(&topic.group(), 3);
            scene.cluster.at_coordinator((0, "any"), |it| it.commit(&commit));
        }
        save_metrics(&scene.cluster, &scene.evidence, "1-before");
        scene
    }

    fn finish(self) {
        save_metrics(&self.cluster, &self.evidence, "3-after");
        for (dir, id) in self.evidence.iter().flat_map(|dir| [1, 2, 3].map(|id| (dir, id))) {
            let log = self.cluster.process(id).log().join("\n") + "\n";
            fs::write(dir.join(format!("node-{id}.log")), log).unwrap();
        }
    }
}

fn save_metrics(cluster: &Cluster, evidence: &Option<PathBuf>, when: &str) {
    let Some(dir) = evidence else { return };
    fs::create_dir_all(dir).unwrap();
    for id in cluster.brokers() {
        let (_, text) = Http::of(cluster.process(id)).get("/metrics");
        fs::write(dir.join(format!("metrics-{when}-node-{id}.txt")), text).unwrap();
    }
}

fn produce(cluster: &Cluster, leader: i32, topic: &Topic) {
    cluster.connect(leader).produce(topic, 0, plain(["a", "b"])).unwrap();
}

fn metric(cluster: &Cluster, name: &str, labels: &str) -> Option<f64> {
    let scrapes = cluster.brokers().into_iter().map(|id| Http::of(cluster.process(id)).scrape());
    scrapes.filter_map(|it| it.sum(name, labels)).reduce(|a, b| a + b)
}

/// Of all running nodes.
fn lines(cluster: &Cluster, parts: &[&str]) -> Vec<String> {
    let all = cluster.brokers().into_iter().flat_map(|id| cluster.process(id).log());
    all.filter(|line| parts.iter().all(|part| line.contains(part))).collect()
}

#[track_caller]
fn await_line(cluster: &Cluster, parts: &[&str]) {
    wait_until(&format!("{parts:?} in a log"), || !lines(cluster, parts).is_empty());
}

#[test]
fn a_slow_follower() {
    let mut scene = Scene::start("slow-follower");
    let (leader, slow, topic) = (scene.first, scene.others[0], &scene.topics[0]);
    let (partition, of_slow) = (format!("{}-0", *topic.name), format!("follower=\"{slow}\""));
    scene.cluster.while_paused(&[slow], |cluster| {
        // It is acknowledged once the follower is out of the ISR.
        produce(cluster, leader, topic);
        await_line(
            cluster,
            &[&format!("follower {slow} has lagged"), &partition, "2 offsets behind"],
        );
        await_line(cluster, &[&format!("broker {slow} left the ISR of"), "it lags", &partition]);
        let samples = Http::of(cluster.process(leader)).scrape();
        assert_eq!(samples.sum("ringmill_follower_lag_offsets", &of_slow), Some(2.0));
        assert!(samples.sum("ringmill_follower_lag_seconds", &of_slow) >= Some(2.0));
        save_metrics(cluster, &scene.evidence, "2-during");
    });
    await_line(
        &scene.cluster,
        &[&format!("broker {slow} joined the ISR"), "caught up", &partition],
    );
    assert_eq!(metric(&scene.cluster, "ringmill_follower_lag_offsets", &of_slow), Some(0.0));
    assert!(metric(&scene.cluster, "ringmill_isr_shrinks_total", "") >= Some(1.0));
    scene.finish();
}

fn join(group: &GroupId, member_id: &str, session_timeout_ms: i32) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_member_id(member_id.to_owned().into())
        .with_session_timeout_ms(session_timeout_ms)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())])
}

/// As the group's leader.
fn join_and_assign(client: &mut Client, group: &GroupId, member_id: &str) -> JoinGroupResponse {
    let joined = client.call(3, &join(group, member_id, 60_000));
    assert_eq!(joined.error_code, 0);
    let sync = SyncGroupRequest::default().with_group_id(group.clone());
    client.call(
        2,
        &sync.with_member_id(joined.member_id.clone()).with_generation_id(joined.generation_id),
    );
    joined
}

fn follow_rebalance(client: &mut Client, group: &GroupId, joined: &mut JoinGroupResponse) {
    let heartbeat = HeartbeatRequest::default()
        .with_group_id(group.clone())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id);
    let rebalancing = ResponseError::RebalanceInProgress.code();
    wait_until("a rebalance", || client.call(2, &heartbeat).error_code == rebalancing);
    *joined = join_and_assign(client, group, &joined.member_id.clone());
}

#[test]
fn a_flapping_consumer() {
    let scene = Scene::start("flapping-consumer");
    let (cluster, group) = (&scene.cluster, scene.topics[0].group());
    let (coordinator, ()) = cluster.at_coordinator((0, "any"), |_| Ok(()));
    let mut steady = cluster.connect(coordinator);
    let mut joined = join_and_assign(&mut steady, &group, "");
    for round in 0..3 {
        let mut flapping = cluster.connect(coordinator);
        let pending = flapping.send(3, &join(&group, "", 200));
        follow_rebalance(&mut steady, &group, &mut joined);
        let id = flapping.receive(pending).member_id;
        follow_rebalance(&mut steady, &group, &mut joined);
        await_line(cluster, &["starts to rebalance", &id, "at /127.0.0.1) has joined", &group]);
        await_line(cluster, &["1 member that sent no heartbeat", &id, &group]);
        if round == 1 {
            save_metrics(cluster, &scene.evidence, "2-during");
        }
    }
    assert_eq!(lines(cluster, &["starts to rebalance, as a member has timed out"]).len(), 3);
    assert_eq!(metric(cluster, "ringmill_consumergroup_generation", &group), Some(7.0));
    scene.finish();
}

#[test]
fn a_deleted_topic() {
    let scene = Scene::start("deleted-topic");
    let (cluster, topic) = (&scene.cluster, &scene.topics[0]);
    let of_topic = format!("topic=\"{}\"", *topic.name);
    assert_eq!(metric(cluster, "kafka_topic_partitions", &of_topic), Some(2.0));
    cluster.connect(scene.others[1]).delete_topic(topic);
    await_line(cluster, &[BY_CLIENT, &format!("deleted topic \"{}\"", *topic.name)]);
    await_line(cluster, &[BY_CLIENT, &format!("created topic \"{}\"", *topic.name)]);
    await_line(cluster, &[BY_CLIENT, "committed offsets for group", "-0 at 3"]);
    wait_until("its series to go", || {
        metric(cluster, "kafka_topic_partitions", &of_topic).is_none()
    });
    save_metrics(cluster, &scene.evidence, "2-during");
    scene.finish();
}

#[test]
fn a_failover_an_election_and_a_reassignment_take_a_line_each() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[]);
    let topic = cluster.create_topic(&[&[1, 2][..]; 40], &[]);
    let line = |cluster: &Cluster, text: &str| {
        let found = cluster.process(4).wait_for_line(text);
        assert_eq!(cluster.process(4).lines_with(text).len(), 1, "{text}");
        found
    };
    cluster.kill(1);
    let failover = line(&cluster, "elected a new leader for 40 partitions, as broker 1 is fenced");
    assert!(failover.contains("-0 (leader 1 -> 2), ") && failover.ends_with(" and 32 more"));
    line(&cluster, "broker 1 left the ISR of 40 partitions, as broker 1 is fenced");

    cluster.restart(&[1]);
    cluster.until_in_sync(&topic);
    let all = ElectLeadersRequest::default().with_topic_partitions(None).with_timeout_ms(60_000);
    assert_eq!(cluster.any().call(2, &all).error_code, 0);
    line(&cluster, "for 40 partitions, as an administrator has asked for the preferred leader");
    await_line(&cluster, &[BY_CLIENT, "held a preferred election for 40 partitions"]);

    let moved = ReassignablePartition::default().with_replicas(Some(vec![3.into(), 2.into()]));
    let moved =
        ReassignableTopic::default().with_name(topic.name.clone()).with_partitions(vec![moved]);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![moved]);
    assert_eq!(cluster.any().call(0, &request).error_code, 0);
    await_line(&cluster, &[BY_CLIENT, "reassigning 1 partition", "-0 to [3, 2]"]);
    assert!(line(&cluster, "started the reassignment").ends_with("-0 (replicas 1,2 -> 3,2)"));
    line(&cluster, "completed the reassignment of 1 partition, as the new replicas are in sync");
    line(&cluster, "for 1 partition, as a reassignment has removed the old one");
}
