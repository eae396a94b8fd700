//! Streams groups: the topology, its internal topics, and the statuses.

use kafka_protocol::{
    ResponseError::*,
    messages::{
        StreamsGroupDescribeRequest, StreamsGroupHeartbeatRequest, TopicName,
        streams_group_heartbeat_request::{Endpoint, KeyValue, Subtopology, TopicInfo},
    },
};
use ringmill_tests::{
    BrokerUnderTest, Topic, outcome, samples::join_streams, wait_for, wait_until,
};

fn subtopologies(request: &mut StreamsGroupHeartbeatRequest) -> &mut Vec<Subtopology> {
    &mut request.topology.as_mut().unwrap().subtopologies
}

#[test]
fn the_broker_creates_the_internal_topics_and_then_assigns_the_tasks() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = Topic::unknown();
    client.await_group(&topic);
    client.configure_group(&topic, &[("streams.initial.rebalance.delay.ms", "0")]);
    let named = |suffix| TopicName(format!("{}-{suffix}", topic.name.as_str()).into());
    let compacted =
        KeyValue::default().with_key("cleanup.policy".into()).with_value("compact".into());
    let changelog =
        TopicInfo::default().with_name(named("changelog")).with_topic_configs(vec![compacted]);
    let endpoint = Endpoint::default().with_host("host".into()).with_port(80);
    let mut join = join_streams(&topic, topic.group(), "a");
    subtopologies(&mut join)[0].repartition_sink_topics = vec![named("repartition")];
    subtopologies(&mut join).push(
        Subtopology::default()
            .with_subtopology_id("1".into())
            .with_repartition_source_topics(vec![
                TopicInfo::default().with_name(named("repartition")),
            ])
            .with_state_changelog_topics(vec![changelog]),
    );
    let reply = client.call(1, &join);
    assert_eq!(outcome(reply.error_code, ()), Ok(()), "{:?}", reply.error_message);
    let mut beat = StreamsGroupHeartbeatRequest::default().with_group_id(topic.group());
    (beat.member_id, beat.member_epoch) = ("a".into(), reply.member_epoch);
    wait_until("the status of a missing source", || {
        let reply = client.call(1, &beat);
        beat.member_epoch = reply.member_epoch;
        reply.status.unwrap().iter().any(|it| it.status_code == 1)
    });

    let topic = client.create_topic_as(topic.clone(), 3, &[]);
    let reply = wait_for("the tasks", || {
        let reply = client.call(1, &beat);
        assert_eq!(outcome(reply.error_code, ()), Ok(()), "{:?}", reply.error_message);
        beat.member_epoch = reply.member_epoch;
        Some(reply).filter(|it| it.active_tasks.as_ref().is_some_and(|it| !it.is_empty()))
    });
    let tasks = reply.active_tasks.unwrap().into_iter().map(|it| it.partitions);
    assert_eq!(Vec::from_iter(tasks), [[0, 1, 2]; 2]);
    // Kafka fails a member that has an endpoint while a topic is missing.
    let reply = client.call(1, &beat.clone().with_user_endpoint(Some(endpoint)));
    beat.member_epoch = reply.member_epoch;
    assert_eq!(reply.partitions_by_user_endpoint.unwrap()[0].active_partitions.len(), 2);
    assert_eq!(client.views(&Topic { name: named("changelog"), ..topic.clone() }).len(), 3);

    let describe = StreamsGroupDescribeRequest::default().with_group_ids(vec![topic.group()]);
    let group = client.call(1, &describe).groups.remove(0);
    assert_eq!(group.members[0].assignment.active_tasks.len(), 2);
    assert_eq!(
        group.topology.unwrap().subtopologies.unwrap()[1].state_changelog_topics[0].partitions,
        3
    );
    let commit = topic.commit(&topic.group(), 1).with_member_id("a".into());
    let commit = commit.with_generation_id_or_member_epoch(beat.member_epoch);
    assert_eq!(client.commit(&commit), Ok(()));
    assert_eq!(client.commit(&commit.with_generation_id_or_member_epoch(0)), Err(StaleMemberEpoch));
}

#[test]
fn a_topology_that_cannot_run_or_differs_from_the_groups_is_refused() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.await_group(&topic);
    let mut join = |change: &dyn Fn(&mut Subtopology)| {
        let mut request = join_streams(&topic, topic.group(), "a");
        change(&mut subtopologies(&mut request)[0]);
        outcome(client.call(1, &request).error_code, ())
    };
    let sized = TopicInfo::default().with_name(TopicName("changelog".into())).with_partitions(3);
    assert_eq!(
        join(&|it| it.state_changelog_topics = vec![sized.clone()]),
        Err(StreamsInvalidTopology)
    );
    assert_eq!(
        join(&|it| it.source_topics[0].0 = "__consumer_offsets".into()),
        Err(StreamsInvalidTopology)
    );
    assert_eq!(join(&|it| it.source_topic_regex = vec![".*".into()]), Err(InvalidRequest));
    assert_eq!(join(&|_| {}), Ok(()));
    assert_eq!(join(&|it| it.subtopology_id = "other".into()), Err(InvalidRequest));
}
