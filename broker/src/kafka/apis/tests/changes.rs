//! The requests that go to the controller.

use std::collections::BTreeSet;

use kafka_protocol::messages::{
    CreatePartitionsRequest, DeleteTopicsRequest, InitProducerIdRequest,
    create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic},
    create_topics_request::CreatableReplicaAssignment,
    delete_topics_request::DeleteTopicState,
};

use super::*;
use crate::kafka::{
    apis::{create_partitions, delete_topics, init_producer_id},
    common::per_topic::MAX_CHANGED_TOPICS,
};

fn deletion(version: i16, names: &[&str]) -> DeleteTopicsRequest {
    let (request, names) = (DeleteTopicsRequest::default(), names.iter().map(|it| name(it)));
    let state = |name| DeleteTopicState::default().with_name(Some(name));
    match version {
        ..6 => request.with_topic_names(names.collect()),
        _ => request.with_topics(names.map(state).collect()),
    }
}

#[test]
fn each_topic_is_created_or_refused_by_itself() {
    for version in versions::<CreateTopicsRequest>() {
        let node = Node::start(&["num.partitions=3"]);
        node.create([topic("old", 1)]);
        let on_node_1 = CreatableReplicaAssignment::default().with_broker_ids(vec![1.into()]);
        let request = CreateTopicsRequest::default().with_topics(vec![
            topic_with("new", "message.timestamp.type", Some("logappendtime")),
            topic("twice", 1),
            topic("placed", -1).with_assignments(vec![on_node_1]),
            topic("twice", 2),
            topic_with("old", "retention.ms", Some("1")),
            topic_with("tiered", "remote.storage.enable", Some("true")),
            topic_with("null", "segment.ms", None),
            topic_with("long", &"\n".repeat(32_767), Some("1")),
            topic("__consumer_offsets", 1),
            topic(&"x".repeat(32_767), 1),
            topic("wide", 1).with_replication_factor(2),
        ]);
        let results = node.ask(create_topics::handle, version, request).topics;
        assert_eq!(
            errors(&results, |it| it.error_code),
            "ok InvalidRequest ok TopicAlreadyExists InvalidConfig InvalidConfig InvalidConfig \
             InvalidRequest InvalidTopicException InvalidReplicationFactor"
        );
        assert_eq!(node.topics(), ["new:3", "old:1", "placed:1"]);
        assert!(
            results[4].error_message.as_ref().unwrap().starts_with("remote.storage.enable=true: ")
        );
        let new = &results[0];
        assert_eq!(new.error_message, None);
        if version >= 5 {
            assert_eq!((new.num_partitions, new.replication_factor), (3, 1));
            let own = new.configs.iter().flatten().find(|it| it.config_source == 1).unwrap();
            assert_eq!(own.value.as_deref(), Some("LogAppendTime"));
        }
        if version >= 7 {
            assert_eq!(node.image().topic("new").unwrap().id, new.topic_id.into());
        }
    }
}

#[test]
fn a_long_validation_creates_nothing_and_lists_only_so_many_settings() {
    let node = Node::start(&[]);
    let topics = (0..1001).map(|index| topic(&index.to_string(), 1)).collect();
    let request = CreateTopicsRequest::default().with_topics(topics).with_validate_only(true);
    let results = node.ask(create_topics::handle, 7, request).topics;
    assert!(results.iter().all(|result| result.error_code == 0) && node.topics().is_empty());
    assert_eq!(errors(&results[999..], |it| it.topic_config_error_code), "ok PolicyViolation");
}

#[test]
fn topics_are_deleted_by_name_unless_that_is_turned_off() {
    for version in versions::<DeleteTopicsRequest>() {
        let request = deletion(version, &["a", "b", "nope", "b"]);
        let node = Node::start(&[]);
        node.create([topic("a", 1), topic("b", 1)]);
        let results = node.ask(delete_topics::handle, version, request.clone()).responses;
        assert_eq!(
            errors(&results, |it| it.error_code),
            "ok InvalidRequest UnknownTopicOrPartition"
        );
        assert_eq!(node.topics(), ["b:1"]);

        let node = Node::start(&["delete.topic.enable=false"]);
        node.create([topic("a", 1)]);
        let results = node.ask(delete_topics::handle, version, request).responses;
        let error = if version < 3 { "InvalidRequest" } else { "TopicDeletionDisabled" };
        assert_eq!(errors(&results[..1], |it| it.error_code), error);
        assert_eq!(node.topics(), ["a:1"]);
    }
}

#[test]
fn topics_are_deleted_by_id() {
    let node = Node::start(&[]);
    node.create([topic("a", 1), topic("b", 1)]);
    let by_id = |id: UniqueId| DeleteTopicState::default().with_name(None).with_topic_id(id.into());
    let id = |name| node.image().topic(name).unwrap().id;
    let request = DeleteTopicsRequest::default().with_topics(vec![
        by_id(id("a")),
        by_id(UniqueId([9; 16])),
        by_id(id("b")).with_name(Some(name("b"))),
        by_id(UniqueId::NONE),
    ]);
    let results = node.ask(delete_topics::handle, 6, request).responses;
    assert_eq!(
        errors(&results, |it| it.error_code),
        "ok UnknownTopicId InvalidRequest InvalidRequest"
    );
    assert_eq!((&results[0].name, &results[1].name), (&Some(name("a")), &None));
    assert_eq!(node.topics(), ["b:1"]);
}

#[test]
fn a_request_for_too_many_changes_makes_none() {
    let node = Node::start(&[]);
    node.create([topic("0", 1)]);
    let names = (0..=MAX_CHANGED_TOPICS).map(|index| name(&index.to_string())).collect();
    let request = DeleteTopicsRequest::default().with_topic_names(names);
    let results = node.ask(delete_topics::handle, 5, request).responses;
    assert_eq!(errors(&results[..1], |it| it.error_code), "PolicyViolation");
    assert_eq!(node.topics(), ["0:1"]);
}

#[test]
fn partitions_are_added() {
    for version in versions::<CreatePartitionsRequest>() {
        let node = Node::start(&[]);
        node.create(["a", "b", "c", "d"].map(|name| topic(name, 2)));
        let grow = |topic, count| {
            let grown = CreatePartitionsTopic::default().with_name(name(topic));
            grown.with_count(count).with_assignments(None)
        };
        let on_node_7 = CreatePartitionsAssignment::default().with_broker_ids(vec![7.into()]);
        let request = CreatePartitionsRequest::default().with_topics(vec![
            grow("a", 5),
            grow("b", 1),
            grow("c", 3).with_assignments(Some(vec![on_node_7])),
            grow("d", 3),
            grow("d", 4),
            grow("nope", 3),
        ]);
        for (validate_only, a) in [(true, "a:2"), (false, "a:5")] {
            let request = request.clone().with_validate_only(validate_only);
            let results = node.ask(create_partitions::handle, version, request).results;
            assert_eq!(
                errors(&results, |it| it.error_code),
                "ok InvalidPartitions InvalidReplicaAssignment InvalidRequest \
                 UnknownTopicOrPartition"
            );
            assert_eq!(node.topics(), [a, "b:2", "c:2", "d:2"]);
        }
    }
}

#[test]
fn no_producer_id_is_given_twice_across_blocks_and_shards() {
    let mut node = Node::start(&[]);
    let mut other_shard = Rc::default();
    let mut ids = BTreeSet::new();
    for version in versions::<InitProducerIdRequest>().cycle().take(2100) {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = node.ask(init_producer_id::idempotent, version, request);
        assert_eq!((response.error_code, response.producer_epoch), (0, 0));
        assert!(response.producer_id.0 >= 0 && ids.insert(response.producer_id));
        std::mem::swap(&mut node.producer_ids, &mut other_shard);
    }
}

#[test]
fn a_producer_without_an_id_is_told_why() {
    let mut node = Node::start(&[]);
    node.controller = ControllerHandle::new().0;
    for version in versions::<InitProducerIdRequest>() {
        let responses = [Some(""), None].map(|id| {
            let id = id.map(|id| wire::text(id).into());
            let request = InitProducerIdRequest::default().with_transactional_id(id);
            node.ask(init_producer_id::idempotent, version, request)
        });
        assert_eq!(
            errors(&responses, |it| it.error_code),
            "InvalidRequest CoordinatorLoadInProgress"
        );
        assert!(responses.iter().all(|it| (it.producer_id.0, it.producer_epoch) == (-1, -1)));
    }
}

#[test]
fn partitions_that_would_fill_the_disk_are_refused() {
    let node = Node::start(&[]);
    node.create([topic("old", 1)]);
    node.simulation.set_free_bytes(node.settings.storage.min_free_bytes + (100 << 10));
    let topics = vec![topic("a", 2), topic("b", 2), topic("old", 9), topic("c", 0)];
    let request = CreateTopicsRequest::default().with_topics(topics);
    assert_eq!(
        errors(&node.ask(create_topics::handle, 7, request).topics, |it| it.error_code),
        "ok KafkaStorageError TopicAlreadyExists InvalidPartitions"
    );
    let grow = |(topic, count)| {
        let topic = CreatePartitionsTopic::default().with_name(name(topic));
        topic.with_count(count).with_assignments(None)
    };
    let request =
        CreatePartitionsRequest::default().with_topics([("a", 9), ("old", 4)].map(grow).into());
    let results = node.ask(create_partitions::handle, 3, request).results;
    assert_eq!(errors(&results, |it| it.error_code), "KafkaStorageError ok");
}

#[test]
fn the_topic_of_transactions_cannot_be_deleted() {
    let node = Node::start(&[]);
    let request = kafka_protocol::messages::FindCoordinatorRequest::default().with_key_type(1);
    node.ask(crate::kafka::apis::find_coordinator::handle, 3, request.with_key("x".into()));
    let request =
        DeleteTopicsRequest::default().with_topic_names(vec![name("__transaction_state")]);
    let results = node.ask(delete_topics::handle, 5, request).responses;
    assert_eq!(errors(&results, |it| it.error_code), "InvalidRequest");
    assert_eq!(node.topics(), ["__transaction_state:50"]);
}
