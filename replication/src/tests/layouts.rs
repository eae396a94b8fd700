//! Golden files, in hex, with every kind of frame, item and record.
//!
//! Data directories hold these bytes, so every later release must read them. A new layout gets a
//! new version and new golden files; these stay.

use ringmill_core::LeaderEpoch;

use super::*;
use crate::metadata::{Broker, Partition, records::Record};

const GOLDEN: [(&str, &str); 2] = [
    (LOG, include_str!("../../golden/v1.metadata.log.hex")),
    (MARK, include_str!("../../golden/v1.metadata.synced.hex")),
];
const CLUSTER: UniqueId = UniqueId([0xcc; 16]);
const DELETED: UniqueId = UniqueId([0xee; 16]);

// Neighbouring fields differ, so that swapping two is noticed.
fn other_broker() -> Broker {
    let (listener, host) = ("INTERNAL".to_owned(), "broker-7.example.org".to_owned());
    Broker {
        id: BrokerId(7),
        directory_id: UniqueId([0x77; 16]),
        rack: Some("r1".to_owned()),
        endpoints: vec![Endpoint { listener, host, port: 19_092 }],
    }
}

fn orders() -> Topic {
    let partition = |leader: Option<i32>, slot| Partition {
        replicas: vec![BrokerId(7), BrokerId(1)],
        isr: vec![BrokerId(1)],
        leader: leader.map(BrokerId),
        leader_epoch: LeaderEpoch(3),
        partition_epoch: 4,
        slot,
    };
    Topic {
        id: UniqueId([0xaa; 16]),
        name: "orders".to_owned(),
        configs: BTreeMap::from([("segment.ms".to_owned(), "5".to_owned())]),
        partitions: vec![partition(Some(1), 5), partition(None, 6)],
    }
}

fn encode(records: &[Record]) -> Vec<u8> {
    let mut data = Vec::new();
    records.iter().for_each(|record| record.encode(&mut data));
    data
}

fn to_hex(bytes: &[u8]) -> String {
    let line = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    bytes.chunks(32).map(|bytes| line(bytes) + "\n").collect()
}

fn from_hex(text: &str) -> Vec<u8> {
    let digits = String::from_iter(text.split_whitespace());
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

#[test]
fn this_release_writes_the_golden_files() {
    let node = Node::new(1);
    let mut topic = orders();
    let added = topic.partitions.split_off(1);
    let snapshot = encode(&[
        Record::ClusterId(CLUSTER),
        Record::register_broker(&other_broker()),
        Record::create_topic(&topic),
    ]);
    let entry = encode(&[
        Record::add_partitions(topic.id, &added),
        Record::DeleteTopic(DELETED),
        Record::NextProducerId(9000),
    ]);
    // An earlier election, so that the term differs from the vote.
    node.with_quorum(async |mut quorum| drop(quorum.commit().await.unwrap()));
    node.with_quorum(async |mut quorum| {
        quorum.propose(snapshot.clone()).unwrap();
        quorum.commit().await.unwrap();
        quorum.snapshot(snapshot).await.unwrap();
        quorum.propose(entry).unwrap();
        quorum.commit().await.unwrap();
    });
    for (file, golden) in GOLDEN {
        let written = node.read(file);
        assert!(written == from_hex(golden), "{file} is now:\n{}", to_hex(&written));
    }
}

#[test]
fn this_release_reads_the_golden_files() {
    let mut node = Node::new(1);
    for (file, golden) in GOLDEN {
        node.tamper(file, Some(&from_hex(golden)));
    }
    node.restart();
    let image = node.image();
    assert_eq!((image.cluster_id(), image.broker(BrokerId(7))), (CLUSTER, Some(&other_broker())));
    assert_eq!(Vec::from_iter(image.topics()), [&Arc::new(orders())]);
    assert!(image.was_deleted(DELETED));
    assert_eq!(node.producer_ids(), 9000..10_000);
}
