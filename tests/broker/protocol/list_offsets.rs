//! ListOffsets: the ends of a log, and lookups by time.

use kafka_protocol::ResponseError::{self, *};
use ringmill_core::batch::Codec;
use ringmill_tests::{
    BrokerUnderTest, Client, Topic,
    batches::timed,
    now_ms, outcome,
    requests::{LATEST, LIST_OFFSETS, PRODUCE},
};

const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;
const NOT_FOUND: Found = Ok((-1, -1, -1));

/// The offset, the timestamp and the leader epoch.
type Found = Result<(i64, i64, i32), ResponseError>;

fn find_in(client: &mut Client, version: i16, topic: &Topic, partition: i32, time: i64) -> Found {
    let found = client.list_offset(version, &topic.list_offsets([(partition, time)]))?;
    Ok((found.offset, found.timestamp, found.leader_epoch))
}

fn find(client: &mut Client, topic: &Topic, time: i64) -> Found {
    find_in(client, LIST_OFFSETS, topic, 0, time)
}

#[test]
fn the_ends_of_an_empty_and_of_a_filled_log() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    for end in [0, 3] {
        assert_eq!(find(&mut client, &topic, EARLIEST), Ok((0, -1, 0)));
        assert_eq!(find(&mut client, &topic, EARLIEST_LOCAL), Ok((0, -1, 0)));
        assert_eq!(find(&mut client, &topic, LATEST), Ok((end, -1, 0)));
        assert_eq!(find(&mut client, &topic, LATEST_TIERED), NOT_FOUND);
        assert_eq!(find_in(&mut client, 11, &topic, 0, EARLIEST_PENDING_UPLOAD), NOT_FOUND);
        let committed = topic.list_offsets([(0, LATEST)]).with_isolation_level(1);
        assert_eq!(client.list_offset(2, &committed).unwrap().offset, end);
        client.produce(&topic, 0, timed(Codec::None, &[now_ms(); 3])).unwrap();
    }
}

#[test]
fn an_empty_log_has_no_times() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    assert_eq!(find(&mut client, &topic, 0), NOT_FOUND);
    assert_eq!(find(&mut client, &topic, MAX_TIMESTAMP), NOT_FOUND);
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let batches = [[10, 30, 20], [25, 15, 28], [40, 60, 60], [50, 60, 55]];
    let start = now_ms() - 1000;
    for codec in Codec::ALL {
        let topic = client.create_topic(1);
        for times in batches {
            client.produce(&topic, 0, timed(codec, &times.map(|time| start + time))).unwrap();
        }
        for time in 0..=61 {
            let first = (0..).zip(batches.concat()).find(|&(_, stored)| stored >= time);
            let expected = first.map_or(NOT_FOUND, |(offset, time)| Ok((offset, start + time, 0)));
            assert_eq!(find(&mut client, &topic, start + time), expected, "{codec:?} at {time}");
        }
        assert_eq!(find(&mut client, &topic, 0), Ok((0, start + 10, 0)));
        assert_eq!(find(&mut client, &topic, MAX_TIMESTAMP), Ok((7, start + 60, 0)), "{codec:?}");
    }
}

#[test]
fn under_log_append_time_a_time_finds_the_start_of_a_batch() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    let reply = client.call(PRODUCE, &topic.produce([(0, timed(Codec::None, &[5, 9, 7]))]));
    let time = reply.responses[0].partition_responses[0].log_append_time_ms;
    for asked in [8, time, MAX_TIMESTAMP] {
        assert_eq!(find(&mut client, &topic, asked), Ok((0, time, 0)));
    }
    assert_eq!(find(&mut client, &topic, time + 1), NOT_FOUND);
}

#[test]
fn a_special_time_needs_the_version_that_introduced_it() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    for (time, since) in [(MAX_TIMESTAMP, 7), (EARLIEST_LOCAL, 8), (LATEST_TIERED, 9)] {
        assert_eq!(find_in(&mut client, since - 1, &topic, 0, time), Err(UnsupportedVersion));
        assert!(find_in(&mut client, since, &topic, 0, time).is_ok());
    }
    for time in [EARLIEST_PENDING_UPLOAD, -100, i64::MIN] {
        assert_eq!(find(&mut client, &topic, time), Err(UnsupportedVersion));
    }
}

#[test]
fn errors_are_per_partition() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(5);
    let mut request = topic.list_offsets([0, 1, 2, 3, 4, 4, 5].map(|index| (index, LATEST)));
    for (partition, epoch) in request.topics[0].partitions.iter_mut().zip([-1, 0, 1, -2]) {
        partition.current_leader_epoch = epoch;
    }
    let partitions = client.call(LIST_OFFSETS, &request).topics.remove(0).partitions;
    let mut results: Vec<_> = (partitions.iter())
        .map(|found| (found.partition_index, outcome(found.error_code, found.offset)))
        .collect();
    results.sort_by_key(|&(index, _)| index);
    // How often a repeated partition is listed is of no use to a client.
    results.dedup();
    let errors = [UnknownLeaderEpoch, FencedLeaderEpoch, InvalidRequest, UnknownTopicOrPartition];
    let expected = [Ok(0), Ok(0)].into_iter().chain(errors.map(Err));
    assert_eq!(results, (0..).zip(expected).collect::<Vec<_>>());
    assert_eq!(find(&mut client, &Topic::unknown(), LATEST), Err(UnknownTopicOrPartition));
}
