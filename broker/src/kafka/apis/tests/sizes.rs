//! Requests that are small to send and would be huge to answer in full.

use kafka_protocol::messages::{
    CreatePartitionsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    DescribeTopicPartitionsRequest, MetadataRequest,
    create_partitions_request::CreatePartitionsTopic,
    describe_configs_request::DescribeConfigsResource,
    describe_topic_partitions_request::TopicRequest, metadata_request::MetadataRequestTopic,
};

use super::*;
use crate::kafka::apis::{
    create_partitions, delete_topics, describe_configs, describe_topic_partitions, metadata,
};

const REPEATS: usize = 100_000;

fn node_with_a_big_topic() -> Node {
    let node = Node::start(&[]);
    node.create([topic("big", 10_000)]);
    node
}

fn numbered(count: usize) -> impl Iterator<Item = MetadataRequestTopic> {
    (0..count).map(|it| MetadataRequestTopic::default().with_name(Some(name(&it.to_string()))))
}

#[test]
fn a_big_topic_is_described_once_however_often_it_is_named() {
    let node = node_with_a_big_topic();
    let id = node.image().topic("big").unwrap().id.into();
    let by_name = vec![MetadataRequestTopic::default().with_name(Some(name("big"))); REPEATS];
    let by_id_under_many_names = numbered(REPEATS).map(|it| it.with_topic_id(id)).collect();
    for wanted in [by_name, by_id_under_many_names] {
        let request = MetadataRequest::default().with_topics(Some(wanted));
        let topics = node.ask(metadata::handle, 12, request).topics;
        assert_eq!((topics.len(), topics[0].partitions.len()), (1, 10_000));
    }

    let request = DescribeTopicPartitionsRequest::default()
        .with_topics(vec![TopicRequest::default().with_name(name("big")); REPEATS])
        .with_response_partition_limit(i32::MAX);
    let topics = node.ask(describe_topic_partitions::handle, 0, request).topics;
    assert_eq!((topics.len(), topics[0].partitions.len()), (1, 2000));

    let resource = DescribeConfigsResource::default().with_resource_type(2);
    let resources = vec![resource.with_resource_name("big".into()); REPEATS];
    let request = DescribeConfigsRequest::default().with_resources(resources);
    let results = node.ask(describe_configs::handle, 4, request).results;
    assert_eq!(errors(&results, |it| it.error_code), "ok");
}

#[test]
fn a_change_that_is_listed_over_and_over_is_refused_once() {
    let node = node_with_a_big_topic();
    let request = CreateTopicsRequest::default().with_topics(vec![topic("new", 10_000); REPEATS]);
    let results = node.ask(create_topics::handle, 7, request).topics;
    assert_eq!(errors(&results, |it| it.error_code), "PolicyViolation");

    let growth = CreatePartitionsTopic::default().with_name(name("big")).with_count(20_000);
    let request = CreatePartitionsRequest::default().with_topics(vec![growth; REPEATS]);
    let results = node.ask(create_partitions::handle, 3, request).results;
    assert_eq!(errors(&results, |it| it.error_code), "PolicyViolation");

    let request = DeleteTopicsRequest::default().with_topic_names(vec![name("big"); REPEATS]);
    let results = node.ask(delete_topics::handle, 5, request).responses;
    assert_eq!(errors(&results, |it| it.error_code), "PolicyViolation");
    assert_eq!(node.topics(), ["big:10000"]);
}

#[test]
fn many_topics_are_created_on_first_use_a_share_at_a_time() {
    let node = Node::start(&["num.partitions=100"]);
    let topics_after_asking_for = |count| {
        let request = MetadataRequest::default().with_topics(Some(numbered(count).collect()));
        assert_eq!(node.ask(metadata::handle, 12, request).topics.len(), count);
        node.topics().len()
    };
    assert_eq!([10_001, 15, 15].map(topics_after_asking_for), [0, 10, 15]);
}
