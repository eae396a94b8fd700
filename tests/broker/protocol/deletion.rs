//! Topics that are deleted, and created again, while clients use them.

use kafka_protocol::{ResponseError::*, messages::FetchRequest};
use ringmill_tests::{
    BrokerUnderTest,
    batches::{plain, sequenced},
    requests::{BY_NAME, FETCH, PRODUCE, appended, fetched},
    wait_until,
};

use super::sessions::Session;

#[test]
fn deletion_wakes_a_waiting_fetch() {
    let (broker, mut admin) = BrokerUnderTest::start();
    for (version, partition) in [(BY_NAME, 0), (BY_NAME, 1), (FETCH, 0), (FETCH, 1)] {
        let (topic, mut consumer) = (admin.create_topic(2), broker.connect());
        let parked = consumer.send(version, &topic.long_poll([(partition, 0)]));
        assert!(consumer.is_silent());
        admin.delete_topic(&topic);
        // Each of these sends a client to refresh its metadata.
        let (_, result) = fetched(&consumer.receive(parked)).remove(0);
        let error = result.unwrap_err();
        assert!(matches!(error, UnknownTopicOrPartition | UnknownTopicId | NotLeaderOrFollower));
    }
}

#[test]
fn produces_that_race_a_deletion_are_all_answered() {
    let (broker, mut admin) = BrokerUnderTest::start();
    let (topic, mut producer) = (admin.create_topic(2), broker.connect());
    let request = topic.produce([(0, plain(["v"])), (1, plain(["v"]))]);
    let mut sent: Vec<_> = (0..100).map(|_| producer.send(PRODUCE, &request)).collect();
    admin.delete_topic(&topic);
    sent.extend((0..100).map(|_| producer.send(PRODUCE, &request)));
    for (offset, pending) in (0..).zip(sent) {
        for partition in &producer.receive(pending).responses[0].partition_responses {
            match ringmill_tests::outcome(partition.error_code, partition.base_offset) {
                Ok(stored_at) => assert_eq!(stored_at, offset),
                Err(error) => assert!(error.is_retriable(), "{error:?}"),
            }
        }
    }
    wait_until("the topic to go", || {
        appended(&producer.call(PRODUCE, &request)) == [Err(UnknownTopicId); 2]
    });
}

#[test]
fn a_topic_created_again_shares_only_its_name() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (old, producer) = (client.create_topic(2), client.init_producer());
    for partition in 0..2 {
        client.produce(&old, partition, plain(["old"])).unwrap();
        assert_eq!(client.produce(&old, partition, sequenced(producer, 0, 1)), Ok(1));
    }
    client.delete_topic(&old);
    let new = client.create_topic_as(old.clone(), 2, &[]);
    assert_ne!(new.id, old.id);
    for partition in 0..2 {
        assert_eq!(client.produce(&old, partition, plain(["stale"])), Err(UnknownTopicId));
        assert_eq!(client.fetch(&old, partition, 0), Err(UnknownTopicId));
        assert_eq!(client.produce(&new, partition, sequenced(producer, 0, 1)), Ok(0));
        let by_name = client.call(BY_NAME, &old.produce([(partition, plain(["new"]))]));
        assert_eq!(appended(&by_name), [Ok(1)]);
        assert_eq!(client.values(&new, partition), ["v", "new"]);
    }
}

#[test]
fn a_session_follows_a_name_to_the_new_topic_but_not_an_id() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let old = client.create_topic(1);
    let mut by_name = Session::open(&mut client, BY_NAME, &old, 1);
    let mut by_id = Session::open(&mut client, FETCH, &old, 1);
    client.delete_topic(&old);
    wait_until("the topic to go", || client.fetch(&old, 0, 0) == Err(UnknownTopicId));
    let new = client.create_topic_as(old.clone(), 1, &[]);
    client.produce(&new, 0, plain(["new"])).unwrap();
    assert_eq!(by_name.fetch(&mut client, FetchRequest::default()), [(0, Ok(vec![0]))]);
    let listed = by_id.fetch(&mut client, FetchRequest::default());
    assert!(matches!(listed[..], [(0, Err(UnknownTopicId | InconsistentTopicId))]), "{listed:?}");
}
