//! Clients that take memory and do not give it back.

use std::{
    io::{ErrorKind, Write},
    time::Duration,
};

use kafka_protocol::messages::MetadataRequest;
use ringmill_tests::{
    Client, Setup,
    batches::{noise, plain},
    frame,
    requests::{FETCH, LATEST, LIST_OFFSETS, PRODUCE, appended, fetched},
};

use super::LimitedBroker;

/// Sends `chunk` up to `times` over. Tells whether the broker stopped reading, or hung up, first.
fn is_pushed_back(client: &mut Client, chunk: &[u8], times: usize, patience: Duration) -> bool {
    client.stream.set_write_timeout(Some(patience)).unwrap();
    let failure = (0..times).find_map(|_| client.stream.write_all(chunk).err());
    failure.inspect(|error| assert_ne!(error.kind(), ErrorKind::InvalidInput)).is_some()
}

#[test]
fn half_sent_large_frames_leave_room_for_others() {
    let mut capped = LimitedBroker::start();
    let megabyte = vec![0; 1 << 20];
    // If it were all read, it would be twice the broker's memory.
    let hoard = |_| {
        let mut client = capped.broker.connect();
        client.write(&(100i32 << 20).to_be_bytes());
        is_pushed_back(&mut client, &megabyte, 70, Duration::from_millis(30));
        client
    };
    let hoarders: Vec<_> = (0..30).map(hoard).collect();
    capped.assert_serves();
    drop(hoarders);
    assert!(capped.bystander.produce(&capped.topic, 0, plain([noise(0, 900_000)])).is_ok());
}

#[test]
fn a_client_that_never_reads_is_no_longer_read() {
    let mut capped = LimitedBroker::start();
    let wide = capped.bystander.create_topic(20);
    let requests = [
        frame(12, 1, &MetadataRequest::default().with_topics(None)),
        frame(3, 1, &wide.produce((20..200).map(|partition| (partition, vec![])))),
    ];
    let flood = |request: Vec<u8>| {
        let (mut client, chunk) = (capped.broker.connect(), request.repeat(100));
        let times = (200 << 20) / chunk.len();
        assert!(is_pushed_back(&mut client, &chunk, times, Duration::from_millis(500)));
        client
    };
    let _hoarders = requests.map(flood);
    capped.assert_serves();
}

#[test]
fn a_request_that_waits_behind_an_unread_reply_gives_up_its_memory() {
    let setup = (Setup::new().set("ringmill.shards", 1))
        .set("socket.request.max.bytes", 2 << 20)
        .set("queued.max.request.bytes", 2 << 20);
    let mut capped = LimitedBroker::start_with(setup);
    let (mut hoarder, topic) = (capped.broker.connect(), &capped.topic);
    // This reply overfills the socket, and comes only after a commit.
    let unknown = (2..240_000).map(|partition| (partition, vec![]));
    hoarder.send(PRODUCE, &topic.produce(unknown.chain([(0, plain(["v"]))])));
    hoarder.send(LIST_OFFSETS, &topic.list_offsets((0..2000).map(|index| (index, LATEST))));
    assert_eq!(hoarder.stream.peek(&mut [0]).unwrap(), 1, "the first reply has begun");
    let whole_budget = topic.produce([0, 1].map(|index| (index, plain([noise(0, 900_000)]))));
    assert_eq!(appended(&capped.bystander.call(PRODUCE, &whole_budget)), [Ok(1), Ok(0)]);
}

#[test]
fn unread_fetch_replies_do_not_add_up() {
    const BATCHES: u64 = 45;
    let mut capped = LimitedBroker::start_with(Setup::new().set("ringmill.cache.bytes", 8 << 20));
    let topic = capped.bystander.create_topic(1);
    for number in 0..BATCHES {
        capped.bystander.produce(&topic, 0, plain([noise(number, 1_000_000)])).unwrap();
    }
    // Most of this must come from the disk, so no two replies can share it.
    let mut request = topic.fetch([(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    let hoard = |_| {
        let mut client = capped.broker.connect();
        let sent: Vec<_> = (0..20).map(|_| client.send(FETCH, &request)).collect();
        (client, sent)
    };
    let mut hoarders: Vec<_> = (0..40).map(hoard).collect();
    for (client, _) in &hoarders {
        assert_eq!(client.stream.peek(&mut [0]).unwrap(), 1, "a reply has begun");
    }
    capped.assert_serves();
    assert_eq!(capped.bystander.read_all(&topic, 0).len() as u64, BATCHES);

    let (client, sent) = &mut hoarders[0];
    let (_, offsets) = fetched(&client.receive(sent.remove(0))).remove(0);
    assert_eq!(offsets.unwrap()[0], 0);
}
