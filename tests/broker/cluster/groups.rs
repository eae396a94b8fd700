//! Committed offsets and stable groups through the loss of their coordinator.

use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, SyncGroupRequest, TopicName,
    join_group_request::JoinGroupRequestProtocol,
};
use ringmill_tests::{Cluster, load::Traffic, outcome, seeded_rng, sized, wait_until};

use super::*;

const FEW_PARTITIONS: (&str, &str) = ("offsets.topic.num.partitions", "6");

fn offsets_topic() -> Topic {
    Topic { name: TopicName("__consumer_offsets".into()), ..Topic::unknown() }
}

#[test]
fn a_killed_coordinator_loses_no_offset_and_its_group_goes_on_unchanged() {
    let settings = [FEW_PARTITIONS, ("group.initial.rebalance.delay.ms", "0"), MIN_ISR_2[0]];
    let (mut cluster, mut rng) = (Cluster::start(&Cluster::COMBINED, &settings), seeded_rng());
    let topic = cluster.create_topic(&SPREAD, &[]);
    let (group, traffic) = (topic.group(), Traffic::start(2, &cluster.servers(), &topic));
    let join = JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type("test".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("p".into())]);
    let (mut coordinator, member) = cluster.at_coordinator((0, &group), |client| {
        let joined = client.call(3, &join);
        outcome(joined.error_code, joined)
    });
    let (id, generation) = (member.member_id, member.generation_id);
    let sync = SyncGroupRequest::default().with_group_id(group.clone()).with_member_id(id.clone());
    assert_eq!(
        cluster.connect(coordinator).call(5, &sync.with_generation_id(generation)).error_code,
        0
    );
    let beat = HeartbeatRequest::default().with_group_id(group.clone()).with_member_id(id.clone());
    let beat = beat.with_generation_id(generation);
    let commit = |offset| {
        let request = topic.commit(&group, offset).with_member_id(id.clone());
        request.with_generation_id_or_member_epoch(generation)
    };

    let mut acknowledged = 0;
    for _ in 0..sized(3, 20) {
        traffic.flow(&mut rng);
        for _ in 0..rng.usize(1..20) {
            acknowledged += 1;
            (coordinator, ()) =
                cluster.at_coordinator((0, &group), |it| it.commit(&commit(acknowledged)));
        }
        let mut client = cluster.connect(coordinator);
        client.send(9, &commit(acknowledged + 1));
        cluster.kill(coordinator);
        let (next, found) =
            cluster.at_coordinator((0, &group), |it| it.committed(&topic.fetch_offset(&group)));
        assert!((acknowledged..=acknowledged + 1).contains(&found), "{found}, {acknowledged}");
        assert_eq!(outcome(cluster.connect(next).call(4, &beat).error_code, ()), Ok(()));
        cluster.restart(&[coordinator]);
        cluster.until_in_sync(&offsets_topic());
    }
    cluster.finish_with(&topic, &traffic.stop());
}

#[test]
fn offsets_from_one_node_survive_its_loss_after_two_more_have_joined() {
    let settings = [FEW_PARTITIONS, ("controller.quorum.auto.join.enable", "true")];
    let mut cluster = Cluster::start(&["broker,controller"], &settings);
    let topic = cluster.create_topic(&[&[1]], &[]);
    let groups = || (0..20).map(|number| (GroupId(format!("g{number}").into()), number));
    for (group, offset) in groups() {
        cluster.at_coordinator((0, &group), |client| client.commit(&topic.commit(&group, offset)));
    }
    (0..2).for_each(|_| _ = cluster.add("broker,controller"));
    cluster.stop(1);
    cluster.restart(&[1]);
    wait_until("three voters", || cluster.quorum().current_voters.len() == 3);
    cluster.until(&offsets_topic(), "three replicas", |view| view.isr.len() == 3);
    cluster.kill(1);
    for (group, offset) in groups() {
        let request = topic.fetch_offset(&group);
        assert_eq!(cluster.at_coordinator((0, &group), |it| it.committed(&request)).1, offset);
    }
}
