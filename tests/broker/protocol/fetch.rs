//! Fetch: what is returned, within which limits, and its errors.

use kafka_protocol::{ResponseError::*, messages::FetchRequest};
use ringmill_core::batch::{Batch, Codec};
use ringmill_tests::{
    BrokerUnderTest, Client, Topic,
    batches::{building, noise, plain},
    requests::{BY_NAME, FETCH, fetched},
};

/// Four partitions of three batches. Each has one record, and the size that is returned.
fn filled(client: &mut Client) -> (Topic, i32) {
    let (topic, batch) = (client.create_topic(4), plain([noise(0, 1000)]));
    for partition in [0, 1, 2, 3].repeat(3) {
        client.produce(&topic, partition, batch.clone()).unwrap();
    }
    (topic, batch.len() as i32)
}

fn with_partition_limit(mut request: FetchRequest, bytes: i32) -> FetchRequest {
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = bytes;
    }
    request
}

/// How many records each partition returned, in the order of the reply.
fn counts(client: &mut Client, request: FetchRequest) -> Vec<(i32, usize)> {
    let partitions = fetched(&client.call(FETCH, &request)).into_iter();
    partitions.map(|(index, offsets)| (index, offsets.unwrap().len())).collect()
}

#[test]
fn a_read_starts_with_the_whole_batch_that_holds_the_offset() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    for _ in 0..3 {
        client.produce(&topic, 0, plain(["a", "b", "c"])).unwrap();
    }
    for (offset, first) in [(0, 0), (2, 0), (3, 3), (4, 3), (8, 6), (9, 9)] {
        let reply = client.call(FETCH, &topic.fetch([(0, offset)]));
        assert_eq!(fetched(&reply), [(0, Ok((first..9).collect()))], "from {offset}");
    }
}

#[test]
fn a_reply_gives_the_log_bounds_at_both_isolation_levels() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, _) = filled(&mut client);
    for (version, level) in [(5, 0), (5, 1), (BY_NAME, 0), (FETCH, 0), (FETCH, 1)] {
        let reply = client.call(version, &topic.fetch([(1, 1)]).with_isolation_level(level));
        assert_eq!(fetched(&reply), [(1, Ok(vec![1, 2]))]);
        let (listed, data) = (&reply.responses[0], &reply.responses[0].partitions[0]);
        assert!(if version > BY_NAME {
            listed.topic_id == topic.id
        } else {
            listed.topic == topic.name
        });
        assert_eq!(
            (data.log_start_offset, data.last_stable_offset, data.high_watermark),
            (0, 3, 3)
        );
        assert_eq!(data.aborted_transactions, (level == 1).then(Vec::new));
        assert_eq!((reply.session_id, data.preferred_read_replica.0), (0, -1));
    }
}

#[test]
fn a_partition_returns_what_fits_its_limit() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, size) = filled(&mut client);
    for (limit, count) in [(size, 1), (2 * size - 1, 1), (2 * size, 2), (i32::MAX, 3)] {
        let request = with_partition_limit(topic.fetch([(0, 0), (1, 0)]), limit);
        assert_eq!(counts(&mut client, request), [(0, count), (1, count)], "limit {limit}");
    }
}

#[test]
fn the_byte_budget_is_spent_in_the_order_of_the_request() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, size) = filled(&mut client);
    for order in [[0, 1, 2, 3], [3, 0, 1, 2], [2, 0, 3, 1]] {
        let request = topic.fetch(order.map(|index| (index, 0))).with_max_bytes(7 * size);
        let expected: Vec<_> = order.into_iter().zip([3, 3, 1, 0]).collect();
        assert_eq!(counts(&mut client, request), expected);
    }
}

#[test]
fn only_the_first_partition_with_data_may_exceed_the_limits() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, _) = filled(&mut client);
    for [empty, first, second, third] in [[0, 1, 2, 3], [1, 2, 3, 0], [0, 2, 1, 3]] {
        let request = topic.fetch([(empty, 3), (first, 0), (second, 0), (third, 0)]);
        let expected = [(empty, 0), (first, 1), (second, 0), (third, 0)];
        for limit in [0, 10] {
            assert_eq!(counts(&mut client, request.clone().with_max_bytes(limit)), expected);
            assert_eq!(counts(&mut client, with_partition_limit(request.clone(), limit)), expected);
        }
    }
}

#[test]
fn a_reply_of_many_megabytes_and_many_batches_arrives_whole() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let length = |offset: u64| if offset.is_multiple_of(10) { 900_000 } else { 3000 };
    // The cache holds this much. A read of the disk gives less at a time.
    for offset in 0..60 {
        for partition in 0..2 {
            client.produce(&topic, partition, plain([noise(offset, length(offset))])).unwrap();
        }
    }
    let request = with_partition_limit(topic.fetch([(0, 0), (1, 0)]), i32::MAX);
    let partitions = client.call(FETCH, &request).responses.remove(0).partitions;
    assert_eq!(partitions.len(), 2);
    for partition in partitions {
        let records = ringmill_tests::batches::records(&partition.records.unwrap());
        let values = records.iter().map(|record| record.value.as_deref().unwrap());
        assert!(values.eq((0..60).map(|offset| noise(offset, length(offset)))));
    }
}

#[test]
fn errors_are_per_partition_and_end_the_wait() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, _) = filled(&mut client);
    let request = topic.long_poll([(0, 4), (1, 3), (2, -1), (3, 2), (4, 0), (-1, 0)]);
    let mut partitions = fetched(&client.call(FETCH, &request.with_min_bytes(1 << 20)));
    partitions.sort_by_key(|&(index, _)| index);
    let expected = [
        (-1, Err(UnknownTopicOrPartition)),
        (0, Err(OffsetOutOfRange)),
        (1, Ok(vec![])),
        (2, Err(OffsetOutOfRange)),
        (3, Ok(vec![2])),
        (4, Err(UnknownTopicOrPartition)),
    ];
    assert_eq!(partitions, expected);
}

#[test]
fn an_unknown_topic_is_named_as_it_was_asked_for() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = Topic::unknown();
    let by_name = client.call(BY_NAME, &topic.long_poll([(0, 0)]));
    assert_eq!(fetched(&by_name), [(0, Err(UnknownTopicOrPartition))]);
    assert_eq!(by_name.responses[0].topic, topic.name);
    let by_id = client.call(FETCH, &topic.long_poll([(0, 0)]));
    assert_eq!(fetched(&by_id), [(0, Err(UnknownTopicId))]);
    assert_eq!(by_id.responses[0].topic_id, topic.id);
}

#[test]
fn the_leader_epoch_is_checked_unless_it_is_negative() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, _) = filled(&mut client);
    for (epoch, expected) in
        [(-2, Ok(vec![2])), (-1, Ok(vec![2])), (0, Ok(vec![2])), (1, Err(UnknownLeaderEpoch))]
    {
        let mut request = topic.long_poll([(1, 2)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(fetched(&client.call(FETCH, &request)), [(1, expected)], "epoch {epoch}");
    }
}

#[test]
fn a_reader_ahead_of_its_last_epoch_is_told_where_that_ends() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, _) = filled(&mut client);
    for (offset, offsets, diverging) in [(2, vec![2], (-1, -1)), (5, vec![], (0, 3))] {
        let mut request = topic.long_poll([(0, offset)]);
        request.topics[0].partitions[0].last_fetched_epoch = 0;
        let reply = client.call(FETCH, &request);
        assert_eq!(fetched(&reply), [(0, Ok(offsets))]);
        let found = &reply.responses[0].partitions[0].diverging_epoch;
        assert_eq!((found.epoch, found.end_offset), diverging);
    }
}

#[test]
fn zstd_is_served_to_versions_that_predate_it() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, building(["v"]).finish(Codec::Zstd, None)).unwrap();
    for version in [4, 9, 10] {
        let reply = client.call(version, &topic.fetch([(0, 0)]));
        let records = reply.responses[0].partitions[0].records.as_ref().unwrap();
        assert_eq!(Batch::first(records).unwrap().codec(), Some(Codec::Zstd));
    }
}

#[test]
fn a_request_for_nothing_is_answered_at_once() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let request = Topic::unknown().long_poll([]).with_topics(vec![]);
    assert_eq!(fetched(&client.call(FETCH, &request)), []);
}
