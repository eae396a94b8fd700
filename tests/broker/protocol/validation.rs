//! Produce: each way for a batch to be bad, and its error code.

use kafka_protocol::ResponseError::{self, *};
use ringmill_core::batch::{Codec, HEADER_BYTES};
use ringmill_tests::{
    BrokerUnderTest, against_kafka,
    batches::{at, building, forged, noise, plain, sequenced, timed, with_payload},
    now_ms,
    requests::{PRODUCE, appended},
};

fn good() -> Vec<u8> {
    plain(["a", "b"])
}

fn with_int(start: usize, value: i32) -> Vec<u8> {
    forged(good(), start, &value.to_be_bytes())
}

fn claiming_records(count: i32) -> Vec<u8> {
    forged(with_int(at::RECORD_COUNT, count), at::LAST_OFFSET_DELTA, &(count - 1).to_be_bytes())
}

/// Requires each case to fail with its error, and to leave the log as it was.
#[track_caller]
fn assert_refused(cases: impl IntoIterator<Item = (&'static str, Vec<u8>, ResponseError)>) {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let mut wrong = Vec::new();
    for (case, batch, error) in cases {
        let result = client.produce(&topic, 0, batch);
        if result != Err(error) {
            wrong.push(format!("{case}: {result:?}, not {error:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(client.produce(&topic, 0, good()), Ok(0));
}

#[test]
fn a_partition_takes_exactly_one_whole_batch() {
    assert_refused([
        ("no bytes", vec![], InvalidRecord),
        ("ten bytes", good()[..10].to_vec(), InvalidRecord),
        ("half a header", good()[..30].to_vec(), InvalidRecord),
        ("a byte short", good()[..good().len() - 1].to_vec(), InvalidRecord),
        ("two batches", good().repeat(2), InvalidRecord),
        ("magic 1", forged(good(), at::MAGIC, &[1]), InvalidRecord),
        ("magic 3", forged(good(), at::MAGIC, &[3]), CorruptMessage),
        ("a negative length", with_int(at::LENGTH, -1), CorruptMessage),
        ("a length of 5", with_int(at::LENGTH, 5), CorruptMessage),
    ]);
}

#[test]
fn null_records_are_refused() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let mut request = client.create_topic(1).produce([(0, vec![])]);
    request.topic_data[0].partition_data[0].records = None;
    let pending = client.send(PRODUCE, &request);
    if against_kafka() {
        assert!(client.is_silent(), "Kafka 4.4 never answers this");
    } else {
        assert_eq!(appended(&client.receive(pending)), [Err(InvalidRecord)]);
    }
}

#[test]
fn a_bad_header_is_refused() {
    let flipped = |index: usize| {
        let mut batch = good();
        batch[index] ^= 1;
        batch
    };
    assert_refused([
        ("a flipped CRC", flipped(at::CRC), CorruptMessage),
        ("a flipped value", flipped(good().len() - 2), CorruptMessage),
        ("base offset 5", forged(good(), at::BASE_OFFSET, &5i64.to_be_bytes()), InvalidRecord),
        ("count 0", claiming_records(0), InvalidRecord),
        ("count -1", with_int(at::RECORD_COUNT, -1), InvalidRecord),
        ("a wrong last delta", with_int(at::LAST_OFFSET_DELTA, 5), InvalidRecord),
        ("a control batch", forged(good(), at::ATTRIBUTES, &[0, 0x20]), InvalidRecord),
    ]);
}

#[test]
fn a_client_must_not_claim_log_append_time() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let claiming = forged(good(), at::ATTRIBUTES, &[0, 0x08]);
    let topic = client.create_topic_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    assert_eq!(client.produce(&topic, 0, claiming.clone()), Err(InvalidTimestamp));
    // Kafka lets it pass on a topic with CreateTime.
    let topic = client.create_topic(1);
    let expected = if against_kafka() { Ok(0) } else { Err(InvalidTimestamp) };
    assert_eq!(client.produce(&topic, 0, claiming), expected);
}

#[test]
fn records_must_fill_their_batch_exactly() {
    let payload = &good()[HEADER_BYTES..];
    assert_refused([
        ("fewer than claimed", claiming_records(3), InvalidRecord),
        ("more than claimed", claiming_records(1), InvalidRecord),
        ("two billion claimed", claiming_records(i32::MAX), InvalidRecord),
        ("a byte over", with_payload(&good(), &[payload, &[0]].concat()), InvalidRecord),
        ("a byte under", with_payload(&good(), &payload[..payload.len() - 1]), InvalidRecord),
        ("a record too long", forged(good(), HEADER_BYTES, &[0x7E]), InvalidRecord),
    ]);
}

#[test]
fn what_a_consumer_could_not_read_is_refused() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let mut bad = vec![forged(good(), at::ATTRIBUTES, &[0, 5])];
    for codec in &Codec::ALL[1..] {
        let batch = building([noise(0, 500)]).finish(*codec, None);
        bad.push(with_payload(&batch, noise(1, 500)));
        bad.push(with_payload(&batch, &batch[HEADER_BYTES..batch.len() - 100]));
    }
    // Kafka does not check the offset deltas of an uncompressed batch.
    if !against_kafka() {
        bad.push(forged(good(), HEADER_BYTES + 3, &[8]));
    }
    for (index, batch) in bad.into_iter().enumerate() {
        let request = topic.produce([(0, batch)]);
        let error = appended(&client.call(PRODUCE, &request))[0].unwrap_err();
        // Kafka's code depends on which exception its codec happens to throw.
        let is_expected = matches!(error, InvalidRecord | CorruptMessage) || against_kafka();
        assert!(is_expected, "case {index}: {error:?}");
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn a_producer_id_needs_a_sequence() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, producer) = (client.create_topic(1), client.init_producer());
    let batch = forged(sequenced(producer, 0, 1), at::BASE_SEQUENCE, &(-1i32).to_be_bytes());
    assert_eq!(client.produce(&topic, 0, batch), Err(InvalidRecord));
}

#[test]
fn a_transactional_batch_outside_a_transaction_is_refused() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, producer) = (client.create_topic(1), client.init_producer());
    let batch = forged(sequenced(producer, 0, 1), at::ATTRIBUTES, &[0, 0x10]);
    for id in [None, Some("never-begun")] {
        let id = id.map(|id| kafka_protocol::messages::TransactionalId(id.into()));
        let request = topic.produce([(0, batch.clone())]).with_transactional_id(id);
        assert!(appended(&client.call(PRODUCE, &request))[0].is_err());
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn the_size_limit_applies_to_the_batch_as_sent() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let limit = plain([noise(0, 1000)]).len().to_string();
    let topic = client.create_topic_with(1, &[("max.message.bytes", &limit)]);
    assert_eq!(client.produce(&topic, 0, plain([noise(0, 1001)])), Err(MessageTooLarge));
    assert_eq!(client.produce(&topic, 0, plain([noise(0, 1000)])), Ok(0));
    let compressible = building([vec![0; 50_000]]).finish(Codec::Gzip, None);
    assert_eq!(client.produce(&topic, 0, compressible), Ok(1));
}

#[test]
fn a_batch_must_fit_a_segment() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let settings = [("max.message.bytes", "4000000"), ("segment.bytes", "1048576")];
    let topic = client.create_topic_with(1, &settings);
    assert_eq!(client.produce(&topic, 0, plain([noise(0, 600_000); 2])), Err(RecordListTooLarge));
    assert_eq!(client.produce(&topic, 0, plain([noise(0, 600_000)])), Ok(0));
}

#[test]
fn timestamps_out_of_range_fail_the_batch_and_are_listed() {
    const HOUR: i64 = 3_600_000;
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic_with(1, &[("message.timestamp.before.max.ms", "3600000")]);
    let now = now_ms();
    for codec in Codec::ALL {
        let request =
            topic.produce([(0, timed(codec, &[now, now + 2 * HOUR, now, now - 2 * HOUR]))]);
        let reply = client.call(8, &request);
        assert_eq!(appended(&reply), [Err(InvalidTimestamp)]);
        let errors = &reply.responses[0].partition_responses[0].record_errors;
        assert_eq!(errors.iter().map(|error| error.batch_index).collect::<Vec<_>>(), [1, 3]);
        assert_eq!(appended(&client.call(7, &request)), [Err(InvalidTimestamp)]);
    }
    assert_eq!(client.produce(&topic, 0, timed(Codec::None, &[-1])), Ok(0));
    assert_eq!(client.produce(&topic, 0, timed(Codec::None, &[now + HOUR / 2])), Ok(1));
}
