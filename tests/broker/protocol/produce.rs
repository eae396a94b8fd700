//! Produce: what is stored, and when it is answered.

use kafka_protocol::{ResponseError::*, messages::MetadataRequest};
use ringmill_core::{
    LeaderEpoch, Offset,
    batch::{Batch, BatchBuilder, Codec, HEADER_BYTES, TimestampType},
};
use ringmill_tests::{
    BrokerUnderTest, Topic,
    batches::{self, at, building, forged, noise, plain, timed},
    now_ms,
    requests::{BY_NAME, PRODUCE, appended},
    wait_until,
};

#[test]
fn acks_1_and_all_are_answered_with_offsets() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    for (acks, offset) in [(1, 0), (-1, 2), (1, 4), (-1, 6)] {
        let request = topic.produce([(0, plain(["a", "b"])), (1, plain(["c", "d"]))]);
        let reply = client.call(PRODUCE, &request.with_acks(acks));
        assert_eq!(appended(&reply), [Ok(offset), Ok(offset)]);
        assert_eq!(reply.responses[0].topic_id, topic.id);
        let partition = &reply.responses[0].partition_responses[0];
        assert_eq!((partition.log_start_offset, partition.log_append_time_ms), (0, -1));
    }
    assert_eq!(client.values(&topic, 1), ["c", "d"].repeat(4));
}

#[test]
fn acks_0_is_stored_and_never_answered() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    for value in ["a", "b", "c"] {
        let request = topic.produce([(0, plain([value])), (1, plain([value]))]);
        client.send(PRODUCE, &request.with_acks(0));
    }
    for partition in 0..2 {
        wait_until("the records", || client.values(&topic, partition) == ["a", "b", "c"]);
    }
}

#[test]
fn a_failure_under_acks_0_closes_the_connection() {
    let (broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let mut damaged = plain(["v"]);
    damaged[at::CRC] ^= 1;
    for bad in [(1, damaged), (9, plain(["v"]))] {
        let mut producer = broker.connect();
        producer.send(PRODUCE, &topic.produce([(0, plain(["good"])), bad]).with_acks(0));
        assert!(producer.is_closed_unanswered());
    }
    wait_until("the good partition's records", || client.values(&topic, 0) == ["good", "good"]);
}

#[test]
fn other_acks_store_nothing() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    for acks in [2, -2] {
        let request = topic.produce([(0, plain(["v"]))]).with_acks(acks);
        assert_eq!(appended(&client.call(PRODUCE, &request)), [Err(InvalidRequiredAcks)]);
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn unknown_topics_fail_and_are_not_created() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = Topic::unknown();
    let request = topic.produce([(0, plain(["v"]))]);
    let by_name = client.call(BY_NAME, &request);
    assert_eq!(appended(&by_name), [Err(UnknownTopicOrPartition)]);
    assert_eq!(by_name.responses[0].name, topic.name);
    let by_id = client.call(PRODUCE, &request);
    assert_eq!(appended(&by_id), [Err(UnknownTopicId)]);
    assert_eq!(by_id.responses[0].topic_id, topic.id);
    let all = client.call(12, &MetadataRequest::default().with_topics(None)).topics;
    assert!(all.iter().all(|listed| listed.name.as_ref() != Some(&topic.name)));
}

#[test]
fn a_failed_partition_spares_the_others() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(3);
    let bad = forged(plain(["v"]), at::RECORD_COUNT, &0i32.to_be_bytes());
    let good = || plain(["v"]);
    let request = topic.produce([(-1, good()), (0, good()), (1, bad), (2, good()), (3, good())]);
    let unknown = Err(UnknownTopicOrPartition);
    let expected = [unknown, Ok(0), Err(InvalidRecord), Ok(0), unknown];
    assert_eq!(appended(&client.call(PRODUCE, &request)), expected);
}

#[test]
fn one_request_writes_to_several_topics() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topics = [client.create_topic(2), client.create_topic(2)];
    for (version, offset) in [(3, 0), (BY_NAME, 1), (PRODUCE, 2)] {
        let mut request = topics[0].produce([(0, plain(["a"])), (1, plain(["b"]))]);
        request.topic_data.extend(topics[1].produce([(1, plain(["c"]))]).topic_data);
        let reply = client.call(version, &request);
        assert_eq!((reply.responses.len(), appended(&reply)), (2, vec![Ok(offset); 3]));
    }
    assert_eq!(client.values(&topics[0], 1), ["b"; 3]);
    assert_eq!(client.values(&topics[1], 1), ["c"; 3]);
}

#[test]
fn a_batch_of_any_codec_is_stored_as_sent_but_for_offset_and_epoch() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let sample = |codec| {
        let (mut builder, now_ms) = (BatchBuilder::default(), now_ms());
        builder.push(now_ms, Some(b"key"), None, &[(b"h", Some(b"1")), (b"h", None)]);
        builder.push(now_ms - 5, Some(b""), Some(noise(0, 100_000)), &[]);
        builder.finish(codec, None)
    };
    let snappy = sample(Codec::Snappy);
    let framed =
        batches::with_payload(&snappy, &batches::snappy_stream(&[&snappy[HEADER_BYTES..]]));
    for (index, sent) in (0..).zip(Codec::ALL.map(sample).into_iter().chain([framed])) {
        let sent = forged(sent, at::LEADER_EPOCH, &77i32.to_be_bytes());
        assert_eq!(client.produce(&topic, 0, sent.clone()), Ok(2 * index));
        let bytes = client.fetch(&topic, 0, 2 * index).unwrap();
        let stored = Batch::first(&bytes).unwrap();
        assert_eq!(stored.base_offset(), Offset(2 * index));
        assert_eq!(stored.leader_epoch(), LeaderEpoch(0));
        assert!(bytes[at::MAGIC..] == sent[at::MAGIC..], "batch {index} was changed");
    }
}

#[test]
fn zstd_needs_version_7() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let request = topic.produce([(0, building(["v"]).finish(Codec::Zstd, None))]);
    assert_eq!(appended(&client.call(6, &request)), [Err(UnsupportedCompressionType)]);
    assert_eq!(appended(&client.call(7, &request)), [Ok(0)]);
}

#[test]
fn a_wrong_max_timestamp_is_corrected() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, now) = (client.create_topic(1), now_ms());
    for codec in Codec::ALL {
        for claimed in [-1, now + 500] {
            let batch = timed(codec, &[now - 2, now, now - 1]);
            let batch = forged(batch, at::MAX_TIMESTAMP, &claimed.to_be_bytes());
            let offset = client.produce(&topic, 0, batch).unwrap();
            let bytes = client.fetch(&topic, 0, offset).unwrap();
            assert_eq!(Batch::first(&bytes).unwrap().max_timestamp(), now, "{codec:?}");
            let times = batches::records(&bytes).into_iter().map(|record| record.timestamp);
            assert_eq!(times.collect::<Vec<_>>(), [now - 2, now, now - 1]);
        }
    }
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    for codec in Codec::ALL {
        let before = now_ms();
        let request = topic.produce([(0, timed(codec, &[5, before + 86_400_000]))]);
        let reply = client.call(PRODUCE, &request);
        let time = reply.responses[0].partition_responses[0].log_append_time_ms;
        assert!((before..=now_ms()).contains(&time), "{reply:?}");
        let bytes = client.fetch(&topic, 0, appended(&reply)[0].unwrap()).unwrap();
        let stored = Batch::first(&bytes).unwrap();
        assert_eq!(stored.timestamp_type(), TimestampType::LogAppendTime);
        assert_eq!((stored.max_timestamp(), stored.codec()), (time, Some(codec)));
        assert_eq!(batches::records(&bytes).len(), 2);
    }
}

#[test]
fn pipelined_produces_are_stored_and_answered_in_order() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    // Large and small batches, refusals and both shards all complete at different speeds.
    let send = |number: u64| {
        let partition = [0, 1, 1, 7, 0][number as usize % 5];
        let value = noise(number, if number.is_multiple_of(7) { 300_000 } else { 20 });
        let request = topic.produce([(partition, plain([value]))]);
        let acks = if number.is_multiple_of(3) { 1 } else { -1 };
        (partition as usize, value, client.send(PRODUCE, &request.with_acks(acks)))
    };
    let sent: Vec<_> = (0..200).map(send).collect();
    let mut logs = [vec![], vec![]];
    for (partition, value, pending) in sent {
        let expected = logs.get_mut(partition).ok_or(UnknownTopicOrPartition).map(|log| {
            log.push(value);
            log.len() as i64 - 1
        });
        assert_eq!(appended(&client.receive(pending)), [expected]);
    }
    for (partition, log) in (0..).zip(logs) {
        wait_until("the last record", || client.end_offset(&topic, partition) == log.len() as i64);
        let stored = client.read_all(&topic, partition);
        assert!(stored.iter().map(|record| record.value.as_deref().unwrap()).eq(log));
    }
}
