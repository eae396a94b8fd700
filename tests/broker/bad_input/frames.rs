//! Frames that are no requests, or that claim more than they hold.

use std::{fs, net::Shutdown};

use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest, FetchRequest,
        FindCoordinatorRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest, TopicName,
    },
    protocol::Request,
};
use ringmill_tests::{
    Topic,
    batches::{noise, plain},
    frame, raw_frame,
    requests::{BY_NAME, LIST_OFFSETS, appended},
    samples, seeded_rng, sized, wait_until,
};

use super::LimitedBroker;

/// A request whose body is `before`, an array, and `after`.
struct ArrayRequest {
    frame: fn(i16, i32, &[u8]) -> Vec<u8>,
    version: i16,
    is_compact: bool,
    before: Vec<u8>,
    /// The smallest valid entry.
    entry: Vec<u8>,
    after: Vec<u8>,
}

impl ArrayRequest {
    fn of<R: Request>(version: i16, before: &[u8], entry: &[u8], after: &[u8]) -> ArrayRequest {
        let is_compact = R::header_version(version) == 2;
        let [before, entry, after] = [before, entry, after].map(<[u8]>::to_vec);
        ArrayRequest { frame: raw_frame::<R>, version, is_compact, before, entry, after }
    }

    /// Each array holds topics with empty names, or partitions of one such topic.
    fn all() -> Vec<ArrayRequest> {
        let produce = [0xFF, 0xFF, 0, 1, 0, 0, 0, 0];
        let (consumer, one_topic) = ([0xFF; 4], [0, 0, 0, 1, 0, 0]);
        let fetch = [&consumer[..], &[0; 13]].concat();
        vec![
            Self::of::<MetadataRequest>(1, &[], &[0; 2], &[]),
            Self::of::<MetadataRequest>(9, &[], &[1, 0], &[0; 4]),
            Self::of::<ProduceRequest>(3, &produce, &[0; 6], &[]),
            Self::of::<ProduceRequest>(3, &[&produce[..], &one_topic].concat(), &[0; 8], &[]),
            Self::of::<ProduceRequest>(9, &[0, 0, 1, 0, 0, 0, 0], &[1, 1, 0], &[0]),
            Self::of::<FetchRequest>(4, &fetch, &[0; 6], &[]),
            Self::of::<FetchRequest>(4, &[&fetch[..], &one_topic].concat(), &[0; 16], &[]),
            Self::of::<ListOffsetsRequest>(1, &consumer, &[0; 6], &[]),
            Self::of::<FindCoordinatorRequest>(4, &[0], &[1], &[0]),
            Self::of::<CreateTopicsRequest>(2, &[], &[0; 16], &[0; 5]),
            Self::of::<DeleteTopicsRequest>(4, &[], &[1], &[0; 5]),
            Self::of::<DescribeConfigsRequest>(4, &[], &[2, 1, 0, 0], &[0; 3]),
        ]
    }

    fn encode(&self, claimed: u32, real: usize) -> Vec<u8> {
        let mut body = self.before.clone();
        if self.is_compact {
            let mut rest = claimed + 1;
            while rest >= 0x80 {
                body.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            body.push(rest as u8);
        } else {
            body.extend(claimed.to_be_bytes());
        }
        (self.frame)(self.version, 1, &[&body[..], &self.entry.repeat(real), &self.after].concat())
    }
}

#[test]
fn impossible_lengths_and_other_protocols_close_the_connection() {
    let mut capped = LimitedBroker::start();
    for length in [-1, i32::MIN, 0, (100 << 20) + 1, i32::MAX] {
        capped.assert_closes(&length.to_be_bytes());
    }
    capped.assert_closes(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    capped.assert_closes(b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03");
    capped.assert_serves();
}

#[test]
fn garbage_closes_the_connection() {
    let (mut capped, mut rng) = (LimitedBroker::start(), seeded_rng());
    for length in (1..40).chain([8191, 8192, 65_536, 3 << 20]) {
        let mut garbage = vec![0; length];
        rng.fill(&mut garbage);
        garbage[0] |= 0x40; // No API has such a key.
        capped.assert_closes(&[&(length as i32).to_be_bytes()[..], &garbage].concat());
    }
    capped.assert_serves();
}

#[test]
fn a_request_cut_short_inside_a_whole_frame_closes_the_connection() {
    let mut capped = LimitedBroker::start();
    let topic = capped.bystander.create_topic(2);
    let mut samples = samples::all(&mut capped.bystander, &topic);
    // Each API's oldest and newest versions cover both encodings.
    let is_extreme = |key, version| {
        let (_, versions) = samples::SERVED.into_iter().find(|api| api.0 == key).unwrap();
        version == *versions.start() || version == *versions.end()
    };
    samples.retain(|sample| is_extreme(sample.key, sample.version));
    for sample in samples {
        for length in 1..sample.frame.len() - 4 {
            let body = &sample.frame[4..][..length];
            capped.assert_closes(&[&(length as i32).to_be_bytes()[..], body].concat());
        }
    }
    capped.assert_serves();
}

#[test]
fn a_client_that_leaves_in_mid_frame_stores_and_leaks_nothing() {
    let mut capped = LimitedBroker::start();
    let topic = capped.bystander.create_topic(1);
    let descriptors = capped.broker.process.proc_dir().join("fd");
    let open_sockets = || {
        let entries = fs::read_dir(&descriptors).unwrap().flatten();
        let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    };
    let before = open_sockets();
    let frame = ringmill_tests::frame(3, 1, &topic.produce([(0, plain([noise(0, 500_000)]))]));
    // Together these claim more than the broker has, so each claim must be given back.
    let claims = vec![&[0x06, 0, 0, 0, 0, 0][..]; 20];
    let cuts = [0, 2, 4, 20, 100_000, frame.len() - 1].map(|length| &frame[..length]);
    for bytes in claims.into_iter().chain(cuts) {
        let mut client = capped.broker.connect();
        client.write(bytes);
        client.stream.shutdown(Shutdown::Write).unwrap();
        assert!(client.is_closed_unanswered());
    }
    capped.broker.connect().send(4, &topic.long_poll([(0, 0)]));
    capped.assert_serves();
    wait_until("the sockets to close", || open_sockets() <= before);
    assert_eq!(capped.bystander.produce(&topic, 0, plain([noise(0, 500_000)])), Ok(0));
}

#[test]
fn absurd_array_counts_close_the_connection() {
    let mut capped = LimitedBroker::start();
    for request in ArrayRequest::all() {
        let mut client = capped.broker.connect();
        client.write(&request.encode(1, 1));
        assert!(client.read_frame().is_some(), "the honest form must be valid");
        for claimed in [1000, 900_000, 100_000_000, i32::MAX as u32, u32::MAX - 1] {
            capped.assert_closes(&request.encode(claimed, 1));
        }
    }
    capped.assert_serves();
}

#[test]
fn millions_of_tiny_entries_close_the_connection() {
    let mut capped = LimitedBroker::start();
    for request in ArrayRequest::all() {
        let count = sized(20_000_000, 100_000_000) / request.entry.len();
        capped.assert_closes(&request.encode(count as u32, count));
    }
    capped.assert_serves();
}

#[test]
fn the_most_entries_that_are_accepted_fit_in_memory() {
    let mut capped = LimitedBroker::start();
    for request in ArrayRequest::all().into_iter().step_by(sized(4, 1)) {
        let is_answered = |count: &usize| {
            let mut client = capped.broker.connect();
            client.write(&request.encode(*count as u32, *count));
            client.read_frame().is_some()
        };
        assert!([990_000, 490_000, 240_000, 90_000].into_iter().find(is_answered).is_some());
    }
    capped.assert_serves();
}

#[test]
fn a_name_that_no_topic_can_have_is_not_repeated_for_each_partition() {
    let mut capped = LimitedBroker::start();
    let named = |bytes| Topic { name: TopicName("n".repeat(bytes).into()), ..Topic::unknown() };
    let reply = capped.bystander.call(BY_NAME, &named(249).produce([(0, plain(["v"]))]));
    assert_eq!(appended(&reply), [Err(ResponseError::UnknownTopicOrPartition)]);
    for (topic, partitions) in [(named(250), 0..1), (named(1 << 20), 0..50_000)] {
        let each = || partitions.clone().map(|partition| (partition, 0));
        capped.assert_closes(&frame(BY_NAME, 1, &topic.fetch(each())));
        capped.assert_closes(&frame(LIST_OFFSETS, 1, &topic.list_offsets(each())));
        let batches = partitions.clone().map(|partition| (partition, vec![]));
        capped.assert_closes(&frame(BY_NAME, 1, &topic.produce(batches)));
    }
    capped.assert_serves();
}
