//! Versions, headers, and the order of replies.

use kafka_protocol::{
    ResponseError::*,
    messages::{ApiKey, ApiVersionsRequest, FetchRequest, MetadataRequest, ProduceRequest},
};
use ringmill_tests::{
    BrokerUnderTest, against_kafka,
    batches::plain,
    decode_response, frame, outcome, raw_frame,
    requests::{FETCH, LATEST, LIST_OFFSETS, PRODUCE, appended, fetched},
    samples::{self, SERVED},
};

#[test]
fn the_advertised_versions_are_the_sampled_ones() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let advertised = client.call(0, &ApiVersionsRequest::default()).api_keys;
    for (key, versions) in SERVED {
        let api = advertised.iter().find(|api| api.api_key == key as i16).unwrap();
        // librdkafka compresses only for brokers that claim Produce 0.
        let oldest = if key == ApiKey::Produce { 0 } else { *versions.start() };
        assert_eq!(api.min_version, oldest, "{key:?}");
        assert!(api.max_version == *versions.end() || against_kafka(), "{api:?}");
    }
    assert!(advertised.len() == SERVED.len() || against_kafka(), "{advertised:?}");
}

#[test]
fn every_version_of_every_api_is_answered() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    client.produce(&topic, 0, plain(["v"])).unwrap();
    client.init_producer();
    for sample in samples::all(&mut client, &topic) {
        println!("{:?} v{}", sample.key, sample.version);
        client.write(&sample.frame);
        assert!((sample.accepts)(client.read_frame().unwrap()));
    }
}

#[test]
fn api_versions_from_the_future_is_refused_in_version_0() {
    let (_broker, mut client) = BrokerUnderTest::start();
    client.write(&raw_frame::<ApiVersionsRequest>(99, 7, b"a body of an unknown layout"));
    let reply = decode_response::<ApiVersionsRequest>(client.read_frame().unwrap(), 0, 7);
    assert_eq!(outcome(reply.error_code, ()), Err(UnsupportedVersion));
    let [api] = &reply.api_keys[..] else { panic!("{reply:?}") };
    assert_eq!((api.api_key, api.min_version), (ApiKey::ApiVersions as i16, 0));
    assert!(api.max_version >= 4);
    assert_eq!(client.call(0, &ApiVersionsRequest::default()).error_code, 0);
}

#[test]
fn a_malformed_software_name_is_refused() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let mut introduce = |name: &'static str, version: &'static str| {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(name.into())
            .with_client_software_version(version.into());
        outcome(client.call(3, &request).error_code, ())
    };
    for bad in ["", "two words", "-dash", "dot."] {
        assert_eq!(introduce(bad, "1"), Err(InvalidRequest), "{bad:?}");
        assert_eq!(introduce("a", bad), Err(InvalidRequest), "{bad:?}");
    }
    assert_eq!(introduce("my-client", "1.0-rc1"), Ok(()));
}

#[test]
fn other_unknown_apis_and_versions_close_the_connection() {
    let (broker, _) = BrokerUnderTest::start();
    let mut unknown_key = frame(0, 1, &ApiVersionsRequest::default());
    unknown_key[4..6].copy_from_slice(&9999i16.to_be_bytes());
    let frames = [
        unknown_key,
        raw_frame::<MetadataRequest>(99, 1, &[0; 8]),
        raw_frame::<MetadataRequest>(-1, 1, &[0; 8]),
        raw_frame::<ProduceRequest>(2, 1, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
        raw_frame::<FetchRequest>(3, 1, &[0; 20]),
    ];
    for frame in frames {
        let mut client = broker.connect();
        client.write(&frame);
        assert!(client.is_closed_unanswered(), "{frame:?}");
    }
}

#[test]
fn a_client_id_may_be_null_or_empty() {
    let (_broker, mut client) = BrokerUnderTest::start();
    for length in [-1i16, 0] {
        client
            .write(&[&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 7][..], &length.to_be_bytes()].concat());
        let reply = decode_response::<ApiVersionsRequest>(client.read_frame().unwrap(), 0, 7);
        assert_eq!(reply.error_code, 0);
    }
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let mut request = topic.produce([(0, plain(["v"]))]);
    request.unknown_tagged_fields.insert(90, "request".into());
    request.topic_data[0].unknown_tagged_fields.insert(91, "topic".into());
    request.topic_data[0].partition_data[0].unknown_tagged_fields.insert(300, "partition".into());
    assert_eq!(appended(&client.call(PRODUCE, &request)), [Ok(0)]);
    let request = topic.fetch([(0, 0)]).with_unknown_tagged_field(90, "request".into());
    assert_eq!(fetched(&client.call(FETCH, &request)), [(0, Ok(vec![0]))]);
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let frame = frame(PRODUCE, 7, &topic.produce([(0, plain(["v"]))]));
    for (index, byte) in frame.iter().enumerate() {
        if index == 2 || index == frame.len() - 1 {
            assert!(client.is_silent());
        }
        client.write(&[*byte]);
    }
    let reply = decode_response::<ProduceRequest>(client.read_frame().unwrap(), PRODUCE, 7);
    assert_eq!(appended(&reply), [Ok(0)]);
}

#[test]
fn pipelined_requests_of_mixed_apis_take_effect_in_order() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let send = |round: i64| {
        let (partition, offset) = ((round % 2) as i32, round / 2);
        let produce = client.send(PRODUCE, &topic.produce([(partition, plain(["v"]))]));
        let versions = client.send(0, &ApiVersionsRequest::default());
        let end = client.send(LIST_OFFSETS, &topic.list_offsets([(partition, LATEST)]));
        let fetch = client.send(FETCH, &topic.fetch([(partition, offset)]));
        (partition, offset, produce, versions, end, fetch)
    };
    let rounds: Vec<_> = (0..40).map(send).collect();
    for (partition, offset, produce, versions, end, fetch) in rounds {
        assert_eq!(appended(&client.receive(produce)), [Ok(offset)]);
        assert_eq!(client.receive(versions).error_code, 0);
        assert_eq!(client.receive(end).topics[0].partitions[0].offset, offset + 1);
        assert_eq!(fetched(&client.receive(fetch)), [(partition, Ok(vec![offset]))]);
    }
}
