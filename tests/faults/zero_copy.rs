//! `ringmill.zero.copy.send` between namespaces. The fault runs use it too.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use kafka_protocol::{
    messages::{
        ApiKey, FetchRequest, FetchResponse, RequestHeader, TopicName,
        fetch_request::{FetchPartition, FetchTopic},
    },
    protocol::{Decodable, Encodable},
};
use ringmill_core::batch::Batch;
use ringmill_sim::history::Promise;
use ringmill_tests::sandbox::{self, must};

use crate::{
    cluster::Cluster,
    network::{BROKER_PORT, address},
    producers::Sender,
    recorder::Recorder,
    topics::TRIMMED,
};

/// It sends with zero copy, and has a replica of everything.
const NODE: u8 = 1;
/// From this one on, any replica may be read.
const VERSION: i16 = 11;

fn fetch_from_the_start() -> Vec<u8> {
    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(TopicName(TRIMMED.name.into()));
    let request = FetchRequest::default()
        .with_min_bytes(400_000)
        .with_max_wait_ms(60_000)
        .with_topics(vec![topic.with_partitions(vec![partition])]);
    let header = RequestHeader::default().with_request_api_key(ApiKey::Fetch as i16);
    let mut body = BytesMut::new();
    header.with_request_api_version(VERSION).encode(&mut body, 1).unwrap();
    request.encode(&mut body, VERSION).unwrap();
    [&(body.len() as u32).to_be_bytes(), &body[..]].concat()
}

/// The kernel charges each send that it has not given back to the socket's option memory.
fn has_unreleased_buffers(cluster: &Cluster, reader: &TcpStream) -> bool {
    let peer = reader.local_addr().unwrap().to_string();
    let listed = must(cluster.network.on(NODE, "ss".as_ref()).args(["-tmnH", "dst", &peer]));
    assert!(listed.contains("skmem:"), "{listed}");
    !listed.contains(",o0,")
}

#[test]
fn a_stalled_reader_gets_good_records_though_the_cache_has_dropped_them() {
    sandbox::run(Duration::ZERO, |dir| {
        let (recorder, mut cluster) = (Recorder::new(dir), Cluster::start(dir, "write"));
        let sender = Sender::idempotent(&recorder, "none");
        let write = |cluster: &mut Cluster, count| {
            (0..count).for_each(|_| _ = sender.send(TRIMMED, 0, Promise::Once));
            cluster.until("acknowledgements", |_| sender.unanswered() == 0);
        };
        write(&mut cluster, 15);
        let mut reader = TcpStream::connect((address(NODE), BROKER_PORT)).unwrap();
        reader.write_all(&fetch_from_the_start()).unwrap();
        cluster.until("a send that is not given back", |it| has_unreleased_buffers(it, &reader));
        // Three times the cache.
        write(&mut cluster, 150);
        assert!(has_unreleased_buffers(&cluster, &reader));

        let mut length = [0; 4];
        reader.read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        reader.read_exact(&mut frame).unwrap();
        let response =
            FetchResponse::decode(&mut Bytes::from(frame).split_off(4), VERSION).unwrap();
        let records = response.responses[0].partitions[0].records.clone().unwrap();
        let good = Batch::all(&records).filter(Batch::crc_matches);
        assert!(records.len() >= 400_000);
        assert_eq!(good.map(|batch| batch.size()).sum::<usize>(), records.len());
        cluster.until("the kernel to give all back", |it| !has_unreleased_buffers(it, &reader));
    });
}
