//! Share groups: sessions, locks, acknowledgements, offsets and dead letters.

use kafka_protocol::{
    ResponseError::*,
    messages::{
        AlterShareGroupOffsetsRequest, DeleteGroupsRequest, DeleteShareGroupOffsetsRequest,
        ListGroupsRequest, ShareFetchRequest, ShareGroupDescribeRequest, TopicName,
        alter_share_group_offsets_request::{
            AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
        },
        delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic,
        share_fetch_request::AcknowledgementBatch,
    },
};
use ringmill_tests::{
    BrokerUnderTest, Client, Topic, against_kafka, batches, outcome,
    requests::TIMEOUT_MS,
    shares::{ACCEPT, EARLIEST, REJECT, RELEASE, RENEW, ShareMember, acquired},
    transactions::with_retries,
    wait_for, wait_until,
};

/// With one batch of `count` records, whose values are their offsets.
fn start(count: i64, settings: &[(&str, &str)]) -> (BrokerUnderTest, Client, Topic) {
    let (broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.configure_group(&topic, &[&[EARLIEST], settings].concat());
    if count > 0 {
        client.produce(&topic, 0, batches::plain((0..count).map(|it| it.to_string()))).unwrap();
    }
    (broker, client, topic)
}

/// Kafka's start offset is that of the write before the last, so it says less.
fn has_no_lag(client: &mut Client, topic: &Topic) -> bool {
    client.share_position(topic).1 == 0
}

pub fn dead_letter_topic() -> Topic {
    let unique = Topic::unknown();
    Topic { name: TopicName(format!("dlq.{}", unique.name.as_str()).into()), ..unique }
}

#[test]
fn a_record_is_locked_until_it_is_accepted_released_or_rejected() {
    let (broker, mut client, topic) = start(6, &[]);
    let [mut first, mut second] = [(); 2].map(|()| ShareMember::join(broker.connect(), &topic));
    assert_eq!(first.take(4), [(0, 1), (1, 1), (2, 1), (3, 1)]);
    assert_eq!(second.take(2), [(4, 1), (5, 1)]);
    assert_eq!(second.poll(9), []);
    assert_eq!(second.acknowledge(&[(3..=4, ACCEPT)]), Err(InvalidRecordState));
    assert_eq!(first.acknowledge(&[(0..=0, ACCEPT), (1..=1, RELEASE), (2..=2, REJECT)]), Ok(()));
    assert_eq!(first.acknowledge(&[(3..=3, RENEW)]), Ok(()));
    assert_eq!(second.take(1), [(1, 2)]);
    assert_eq!(first.acknowledge(&[(1..=1, ACCEPT)]), Err(InvalidRecordState));
    assert_eq!(second.acknowledge(&[(4..=5, ACCEPT)]), Ok(()));
    assert_eq!(client.share_position(&topic), (1, 2));
}

#[test]
fn a_fetch_carries_acknowledgements_waits_for_records_and_may_end_its_batch() {
    let (broker, mut client, topic) = start(3, &[]);
    let mut member = ShareMember::join(broker.connect(), &topic);
    member.take(3);
    let mut request =
        member.fetching(1).with_share_acquire_mode(0).with_max_wait_ms(TIMEOUT_MS / 2);
    let batch = AcknowledgementBatch::default().with_last_offset(2);
    request.topics[0].partitions[0].acknowledgement_batches =
        vec![batch.with_acknowledge_types(vec![ACCEPT, REJECT, ACCEPT])];
    let pending = member.client.send(2, &request);
    wait_until("the acknowledgements", || has_no_lag(&mut client, &topic));
    assert!(member.client.is_silent());
    client.produce(&topic, 0, batches::plain(["3", "4"])).unwrap();
    let reply = member.client.receive(pending);
    assert_eq!(acquired(&reply), [(3, 1), (4, 1)]);
    assert_eq!(reply.responses[0].partitions[0].acknowledge_error_code, 0);
}

#[test]
fn a_session_that_ends_releases_its_records_until_their_attempts_are_used_up() {
    let (broker, mut client, topic) = start(1, &[("share.delivery.count.limit", "3")]);
    for count in 1..=3 {
        let mut member = ShareMember::join(broker.connect(), &topic);
        assert_eq!(member.take(1), [(0, count)]);
        if count == 2 { drop(member) } else { member.leave() }
    }
    wait_until("the record is archived", || has_no_lag(&mut client, &topic));
}

#[test]
fn a_request_that_breaks_the_rules_of_its_session_is_refused() {
    let (broker, _, topic) = start(2, &[("share.renew.acknowledge.enable", "false")]);
    let mut member = ShareMember::join(broker.connect(), &topic);
    let id = member.id.clone();
    let fetch = |member: &mut ShareMember, request: ShareFetchRequest| {
        outcome(member.client.call(2, &request).error_code, ())
    };
    assert_eq!(fetch(&mut member, topic.share_fetch(&id, 1, 1)), Err(ShareSessionNotFound));
    assert_eq!(fetch(&mut member, topic.share_fetch(&id, -1, 1)), Err(ShareSessionNotFound));
    let mut opening = topic.share_fetch(&id, 0, 1);
    opening.topics[0].partitions[0].acknowledgement_batches =
        vec![AcknowledgementBatch::default().with_acknowledge_types(vec![ACCEPT])];
    assert_eq!(fetch(&mut member, opening), Err(InvalidRequest));
    assert_eq!(fetch(&mut member, topic.share_fetch(&"".into(), 0, 1)), Err(InvalidRequest));
    assert_eq!(member.acknowledge(&[]), Err(InvalidShareSessionEpoch));

    member.epoch = 0;
    member.take(2);
    assert_eq!(fetch(&mut member, topic.share_fetch(&id, 999, 1)), Err(InvalidShareSessionEpoch));
    assert_eq!(member.acknowledge(&[(1..=1, ACCEPT), (0..=0, ACCEPT)]), Err(InvalidRequest));
    assert_eq!(member.acknowledge(&[(0..=0, 9)]), Err(InvalidRequest));
    assert_eq!(member.acknowledge(&[(0..=0, RENEW)]), Err(InvalidRecordState));
    assert_eq!(member.acknowledge(&[(0..=1, ACCEPT)]), Ok(()));
    let again = member.acknowledge(&[(0..=1, ACCEPT)]);
    assert_eq!(again, if against_kafka() { Ok(()) } else { Err(InvalidRecordState) });
    let renewing = member.fetching(1).with_is_renew_ack(true);
    assert_eq!(fetch(&mut member, renewing), Err(InvalidRequest));
}

#[test]
fn a_new_group_begins_at_the_end_and_skips_what_is_deleted() {
    let (broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, batches::plain(["old"])).unwrap();
    let mut member = ShareMember::join(broker.connect(), &topic);
    let first = wait_for("a new record", || {
        client.produce(&topic, 0, batches::plain(["new"])).unwrap();
        member.poll(1).pop()
    });
    assert!(first.0 > 0);
    member.acknowledge(&[(first.0..=first.0, ACCEPT)]).unwrap();
    let last = client.produce(&topic, 0, batches::plain(["a", "b", "c"])).unwrap() + 2;
    client.delete_records(&topic, last).unwrap();
    assert_eq!(member.take(1), [(last, 1)]);
}

#[test]
fn under_read_committed_only_committed_records_are_delivered() {
    let (broker, mut client, topic) = start(0, &[("share.isolation.level", "read_committed")]);
    let mut transactor =
        with_retries(|| client.init_transactor(&topic.init_transactor(600_000))).unwrap();
    let mut member = ShareMember::join(broker.connect(), &topic);
    // Kafka has members acknowledge the markers, as gaps.
    let poll = |member: &mut ShareMember| {
        let is_record = |(offset, _): &(i64, i16)| offset % 2 == 0 || !against_kafka();
        Vec::from_iter(member.poll(9).into_iter().filter(is_record))
    };
    for commits in [false, true] {
        client.begin(&transactor, &topic, &[0], "value");
        assert_eq!(poll(&mut member), []);
        transactor = with_retries(|| client.end(&transactor, commits)).unwrap();
    }
    assert_eq!(
        wait_for("a record", || Some(poll(&mut member)).filter(|it| !it.is_empty())),
        [(2, 1)]
    );
    assert_eq!(member.acknowledge(&[(2..=2, ACCEPT)]), Ok(()));
    if !against_kafka() {
        wait_until("the marker", || {
            member.poll(9).is_empty() && client.share_position(&topic) == (4, 0)
        });
    }
}

#[test]
fn an_empty_group_can_be_reset_and_deleted_and_its_id_is_its_own_until_then() {
    let (broker, mut client, topic) = start(5, &[]);
    let alter = |client: &mut Client, offset| {
        let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset);
        let asked =
            AlterShareGroupOffsetsRequestTopic::default().with_topic_name(topic.name.clone());
        let request = AlterShareGroupOffsetsRequest::default().with_group_id(topic.group());
        outcome(
            client
                .call(0, &request.with_topics(vec![asked.with_partitions(vec![partition])]))
                .error_code,
            (),
        )
    };
    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![topic.group()]);
    let delete = |client: &mut Client| outcome(client.call(2, &deletion).results[0].error_code, ());
    let mut member = ShareMember::join(broker.connect(), &topic);
    member.take(5);
    member.acknowledge(&[(0..=4, ACCEPT)]).unwrap();
    let describe = ShareGroupDescribeRequest::default().with_group_ids(vec![topic.group()]);
    let group = client.call(1, &describe).groups.remove(0);
    assert_eq!((&*group.group_state, &*group.assignor_name), ("Stable", "simple"));
    assert_eq!(group.members[0].assignment.topic_partitions[0].partitions, [0]);
    let listed =
        client.call(5, &ListGroupsRequest::default().with_types_filter(vec!["Share".into()]));
    assert!(
        listed
            .groups
            .iter()
            .any(|it| it.group_id == topic.group() && &*it.protocol_type == "share")
    );
    assert_eq!(client.commit(&topic.commit(&topic.group(), 1)), Err(GroupIdNotFound));
    assert_eq!(
        (alter(&mut client, 2), delete(&mut client)),
        (Err(NonEmptyGroup), Err(NonEmptyGroup))
    );

    member.leave();
    assert_eq!(alter(&mut client, 3), Ok(()));
    assert_eq!(client.share_position(&topic), (3, 2));
    let mut member = ShareMember::join(broker.connect(), &topic);
    assert_eq!(member.take(2), [(3, 1), (4, 1)]);
    member.leave();
    let asked = DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(topic.name.clone());
    let request = DeleteShareGroupOffsetsRequest::default()
        .with_group_id(topic.group())
        .with_topics(vec![asked]);
    assert_eq!(outcome(client.call(0, &request).responses[0].error_code, ()), Ok(()));
    assert_eq!(client.share_position(&topic), (-1, -1));
    assert_eq!(delete(&mut client), Ok(()));
    assert_eq!(client.commit(&topic.commit(&topic.group(), 1)), Ok(()));
    let joined = client.call(1, &topic.share_heartbeat(&"member".into(), 0));
    assert_eq!(outcome(joined.error_code, ()), Err(GroupIdNotFound));
}

#[test]
fn rejected_and_exhausted_records_go_to_the_dead_letter_topic() {
    let (broker, mut client, topic) = start(3, &[("share.delivery.count.limit", "2")]);
    let enabled = [("errors.deadletterqueue.group.enable", "true")];
    let letters = client.create_topic_as(dead_letter_topic(), 1, &enabled);
    let settings = [
        ("errors.deadletterqueue.topic.name", letters.name.as_str()),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    client.configure_group(&topic, &settings);
    let mut member = ShareMember::join(broker.connect(), &topic);
    member.take(3);
    member.acknowledge(&[(0..=0, ACCEPT), (1..=1, REJECT), (2..=2, RELEASE)]).unwrap();
    assert_eq!(member.take(1), [(2, 2)]);
    member.acknowledge(&[(2..=2, RELEASE)]).unwrap();

    let mut all =
        wait_for("two letters", || Some(client.read_all(&letters, 0)).filter(|it| it.len() == 2));
    all.sort_by(|a, b| a.value.cmp(&b.value));
    let causes = ["Offset rejected by client.", "Offset delivery count exceeded the threshold."];
    for ((letter, number), cause) in all.into_iter().zip(["1", "2"]).zip(causes) {
        assert_eq!(letter.value.unwrap(), number.as_bytes());
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let headers =
            letter.headers.into_iter().map(|it| format!("{}={}", text(it.0), text(it.1.unwrap())));
        let name = topic.name.as_str();
        let expected = [
            ("topic", name),
            ("partition", "0"),
            ("offset", number),
            ("group", name),
            ("delivery.count", number),
            ("message", cause),
        ];
        assert_eq!(
            Vec::from_iter(headers),
            expected.map(|(key, value)| format!("__dlq.errors.{key}={value}"))
        );
    }
    wait_until("they are archived", || has_no_lag(&mut client, &topic));
}
