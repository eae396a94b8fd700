//! The requests that are answered from the image.

use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeConfigsRequest, DescribeTopicPartitionsRequest,
    FindCoordinatorRequest, MetadataRequest,
    describe_configs_request::DescribeConfigsResource,
    describe_topic_partitions_request::{Cursor, TopicRequest},
    metadata_request::MetadataRequestTopic,
};

use super::*;
use crate::kafka::apis::{
    describe_cluster, describe_configs, describe_topic_partitions, find_coordinator, metadata,
};

fn metadata_of(names: &[&str]) -> MetadataRequest {
    let wanted = |topic: &&str| MetadataRequestTopic::default().with_name(Some(name(topic)));
    MetadataRequest::default().with_topics(Some(names.iter().map(wanted).collect()))
}

fn resource(resource_type: i8, name: &str) -> DescribeConfigsResource {
    let resource = DescribeConfigsResource::default().with_resource_type(resource_type);
    resource.with_resource_name(wire::text(name)).with_configuration_keys(None)
}

#[test]
fn metadata_names_the_callers_listener_and_each_topic_once() {
    let node = Node::start(&["auto.create.topics.enable=false"]);
    node.create([topic("a", 2), topic("b", 1)]);
    for version in versions::<MetadataRequest>() {
        let request = metadata_of(&["a", "nope", "a", "no/pe"])
            .with_include_topic_authorized_operations(version >= 8)
            .with_include_cluster_authorized_operations((8..=10).contains(&version));
        let response = node.ask(metadata::handle, version, request);
        let [broker] = &response.brokers[..] else { panic!("{response:?}") };
        assert_eq!((broker.node_id.0, broker.host.as_str(), broker.port), (1, "outside", 2));
        assert_eq!(response.controller_id.0, if version == 0 { -1 } else { 1 });
        assert_eq!(
            errors(&response.topics, |it| it.error_code),
            "ok UnknownTopicOrPartition InvalidTopicException"
        );
        let last = &response.topics[0].partitions[1];
        assert_eq!((last.partition_index, last.leader_id.0, last.isr_nodes.len()), (1, 1, 1));

        let listed = |request| node.ask(metadata::handle, version, request).topics.len();
        assert_eq!(listed(metadata_of(&[])), if version == 0 { 2 } else { 0 });
        assert!(version == 0 || listed(MetadataRequest::default().with_topics(None)) == 2);
    }
    assert_eq!(node.topics(), ["a:2", "b:1"]);
}

#[test]
fn metadata_finds_topics_by_id_from_version_12() {
    let node = Node::start(&[]);
    node.create([topic("a", 1)]);
    let id = node.image().topic("a").unwrap().id;
    let by_id = |id: UniqueId, name| {
        MetadataRequestTopic::default().with_name(name).with_topic_id(id.into())
    };
    let wanted = vec![by_id(id, None), by_id(id, Some(name("x"))), by_id(UniqueId([9; 16]), None)];
    let request = MetadataRequest::default().with_topics(Some(wanted));
    let topics = node.ask(metadata::handle, 12, request.clone()).topics;
    assert_eq!(errors(&topics, |it| it.error_code), "ok UnknownTopicId");
    assert_eq!((&topics[0].name, &topics[1].name), (&Some(name("a")), &None));
    let topics = node.ask(metadata::handle, 11, request).topics;
    assert_eq!(errors(&topics, |it| it.error_code), "InvalidRequest InvalidRequest");
    assert!(topics.iter().all(|topic| topic.name.is_some()));
}

#[test]
fn metadata_creates_a_topic_and_answers_with_it_if_the_client_allows() {
    let node = Node::start(&["num.partitions=2"]);
    let request = metadata_of(&["a", "__consumer_offsets"]);
    let ask = |request| errors(&node.ask(metadata::handle, 4, request).topics, |it| it.error_code);
    ask(request.clone().with_allow_auto_topic_creation(false));
    assert!(node.topics().is_empty());
    assert_eq!(ask(request), "ok ok");
    assert_eq!(node.topics(), ["__consumer_offsets:50", "a:2"]);
}

#[test]
fn a_topic_that_is_left_for_the_next_request_is_not_called_unknown() {
    let node = Node::start(&["num.partitions=1000"]);
    let request = metadata_of(&["a", "b"]);
    let ask = |request| errors(&node.ask(metadata::handle, 4, request).topics, |it| it.error_code);
    assert_eq!([request.clone(), request].map(ask), ["ok LeaderNotAvailable", "ok ok"]);
}

#[test]
fn the_cluster_is_described_to_those_who_ask_for_brokers() {
    let node = Node::start(&[]);
    for version in versions::<DescribeClusterRequest>() {
        let request =
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let response = node.ask(describe_cluster::handle, version, request.clone());
        assert_eq!(response.cluster_id.as_str(), node.image().cluster_id().to_string());
        assert_eq!((response.controller_id.0, response.cluster_authorized_operations), (1, 8096));
        assert_eq!(
            (response.brokers[0].port, response.brokers[0].rack.as_deref()),
            (2, Some("r1"))
        );
        if version >= 1 {
            let responses = [2, 3].map(|kind| {
                let request = request.clone().with_endpoint_type(kind);
                node.ask(describe_cluster::handle, version, request)
            });
            assert_eq!(
                errors(&responses, |it| it.error_code),
                "MismatchedEndpointType UnsupportedEndpointType"
            );
        }
    }
}

#[test]
fn pages_of_partitions_cover_each_once() {
    let node = Node::start(&["max.request.partition.size.limit=3"]);
    node.create([topic("a", 4), topic("b", 2), topic("c", 1)]);
    let pages = |names: &[&str], limit| {
        let wanted = names.iter().map(|topic| TopicRequest::default().with_name(name(topic)));
        let mut request = DescribeTopicPartitionsRequest::default()
            .with_topics(wanted.collect())
            .with_response_partition_limit(limit);
        let mut seen = Vec::new();
        loop {
            let page = node.ask(describe_topic_partitions::handle, 0, request.clone());
            for topic in page.topics {
                let name = topic.name.unwrap().0;
                seen.extend((topic.error_code != 0).then(|| format!("{name}?")));
                seen.extend(
                    topic.partitions.iter().map(|it| format!("{name}{}", it.partition_index)),
                );
            }
            let Some(next) = page.next_cursor else { return seen.join(" ") };
            let cursor = Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
            seen.push("|".to_owned());
        }
    };
    assert_eq!(pages(&[], 2000), "a0 a1 a2 | a3 b0 b1 | c0");
    assert_eq!(pages(&["c", "ab", "b", "c"], 0), "ab? b0 | b1 | c0");
}

#[test]
fn a_cursor_must_point_into_the_request() {
    let node = Node::start(&[]);
    node.create([topic("a", 1)]);
    let cases = [("b", 0, "InvalidRequest"), ("a", -1, "InvalidRequest"), ("a", i32::MAX, "ok")];
    for (topic, index, error) in cases {
        let cursor = Cursor::default().with_topic_name(name(topic)).with_partition_index(index);
        let request = DescribeTopicPartitionsRequest::default()
            .with_topics(vec![TopicRequest::default().with_name(name("a"))])
            .with_cursor(Some(cursor));
        let topics = node.ask(describe_topic_partitions::handle, 0, request).topics;
        assert_eq!(errors(&topics, |it| it.error_code), error);
        assert!(topics[0].partitions.is_empty());
    }
}

#[test]
fn settings_are_described_with_their_sources() {
    let node = Node::start(&["log.roll.hours=1", "log.retention.hours=1"]);
    node.create([topic_with("a", "segment.ms", Some("5")), topic("b", 1)]);
    let keys = Some(vec!["segment.ms".into(), "retention.ms".into(), "nope".into()]);
    let request =
        DescribeConfigsRequest::default().with_include_synonyms(true).with_resources(vec![
            resource(2, "a").with_configuration_keys(keys.clone()),
            resource(2, "b").with_configuration_keys(keys),
            resource(4, "1"),
            resource(4, ""),
            resource(4, "1"),
            resource(4, "2"),
            resource(2, "nope"),
            resource(2, ""),
            resource(32, ""),
        ]);
    for version in versions::<DescribeConfigsRequest>() {
        let results = node.ask(describe_configs::handle, version, request.clone()).results;
        assert_eq!(
            errors(&results, |it| it.error_code),
            "ok ok ok ok InvalidRequest UnknownTopicOrPartition InvalidTopicException \
             InvalidRequest"
        );
        let [a, b, broker, defaults] = [0, 1, 2, 3].map(|index| &results[index].configs);
        let values = a.iter().chain(b).map(|it| (it.value.as_deref().unwrap(), it.config_source));
        assert_eq!(
            Vec::from_iter(values),
            [("5", 1), ("3600000", 5), ("3600000", 5), ("3600000", 5)]
        );
        let synonyms = Vec::from_iter(a[0].synonyms.iter().map(|it| (&*it.name, it.source)));
        assert_eq!(synonyms, [("segment.ms", 1)]);
        assert_eq!(a[0].config_type, if version >= 3 { 5 } else { 0 });
        let rack = broker.iter().find(|it| &*it.name == "broker.rack").unwrap();
        assert!(rack.value.is_none() && rack.read_only && defaults.is_empty());
    }
}

#[test]
fn only_so_many_resources_are_described_at_once() {
    let node = Node::start(&[]);
    let unknown = (0..10_000).map(|index| resource(2, &index.to_string()));
    let resources = unknown.chain([resource(4, "1")]).collect();
    let request = DescribeConfigsRequest::default().with_resources(resources);
    let results = node.ask(describe_configs::handle, 4, request).results;
    assert_eq!(
        errors(&results[9_999..], |it| it.error_code),
        "UnknownTopicOrPartition PolicyViolation"
    );
}

#[test]
fn the_first_lookup_of_a_coordinator_creates_its_topic() {
    let node = Node::start(&[]);
    for version in versions::<FindCoordinatorRequest>() {
        let request = FindCoordinatorRequest::default();
        if version < 4 {
            let response =
                node.ask(find_coordinator::handle, version, request.with_key("a".into()));
            assert_eq!(errors(&[response], |it| it.error_code), "ok");
        } else {
            let request = request.with_coordinator_keys(["a", "b", "a"].map(wire::text).into());
            let found = node.ask(find_coordinator::handle, version, request).coordinators;
            let answers = Vec::from_iter(found.iter().map(|it| (&*it.key, it.error_code)));
            assert_eq!(answers, [("a", 0), ("b", 0)]);
        }
    }
}
