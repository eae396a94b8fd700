//! Committing and fetching offsets by topic id.

use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        OffsetFetchRequest,
        offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics},
    },
};
use ringmill_tests::{
    BrokerUnderTest, Client, Topic, outcome, requests::TIMEOUT_MS, transactions::with_retries,
    wait_until,
};

fn commit(client: &mut Client, topic: &Topic, offset: i64) -> Result<(), ResponseError> {
    let reply = client.call(10, &topic.commit(&topic.group(), offset)).topics.remove(0);
    assert_eq!(reply.topic_id, topic.id);
    outcome(reply.partitions[0].error_code, ())
}

/// Asks for this topic's offset, or else for all that its group has.
fn fetch(client: &mut Client, topic: &Topic, names_it: bool) -> Result<i64, ResponseError> {
    let asked = OffsetFetchRequestTopics::default().with_topic_id(topic.id);
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(topic.group())
        .with_topics(names_it.then(|| vec![asked.with_partition_indexes(vec![0])]));
    let reply = client.call(10, &OffsetFetchRequest::default().with_groups(vec![group]));
    let [found] = &reply.groups[0].topics[..] else { panic!("{reply:?}") };
    assert_eq!(found.topic_id, topic.id);
    outcome(found.partitions[0].error_code, found.partitions[0].committed_offset)
}

#[test]
fn an_old_id_never_reaches_a_new_topic_of_the_same_name() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let old = client.create_topic(1);
    client.await_group(&old);
    assert_eq!(commit(&mut client, &old, 7), Ok(()));
    assert_eq!([true, false].map(|it| fetch(&mut client, &old, it)), [Ok(7); 2]);
    assert_eq!(client.committed(&old.fetch_offset(&old.group())), Ok(7));

    client.delete_topic(&old);
    wait_until("the deletion", || fetch(&mut client, &old, true) == Err(UnknownTopicId));
    let new = client.create_topic_as(Topic { name: old.name.clone(), id: old.id }, 1, &[]);
    assert_eq!(commit(&mut client, &old, 8), Err(UnknownTopicId));
    assert_eq!(fetch(&mut client, &new, true), Ok(-1));
}

#[test]
fn a_transaction_commits_by_id_and_is_told_the_newer_errors() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.await_group(&topic);
    let producer =
        with_retries(|| client.init_transactor(&topic.init_transactor(TIMEOUT_MS))).unwrap();
    let mut commit =
        |version, request| with_retries(|| client.commit_in_transaction(version, request));
    let request = producer.commit_offset(&topic, 7);
    let of_member =
        request.clone().with_member_id("m".into()).with_generation_id_or_member_epoch(3);
    let unknown =
        producer.commit_offset(&Topic { name: topic.name.clone(), ..Topic::unknown() }, 8);
    assert_eq!(commit(5, &of_member), Err(IllegalGeneration));
    assert_eq!(commit(6, &of_member), Err(GroupIdNotFound));
    assert_eq!(commit(6, &request), Ok(()));
    assert_eq!(client.commit_in_transaction(6, &unknown), Err(UnknownTopicId));
    client.end(&producer, true).unwrap();
    wait_until("the offset", || fetch(&mut client, &topic, true) == Ok(7));
}
