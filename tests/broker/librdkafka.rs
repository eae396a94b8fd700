//! librdkafka writes records and reads them back.

use std::time::Duration;

use rdkafka::{
    ClientConfig, Message, Offset, Timestamp, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::{BorrowedMessage, Header, Headers, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};
use ringmill_core::batch::{Batch, Codec};
use ringmill_tests::{BrokerUnderTest, WAIT_TIMEOUT, batches::Stored, now_ms, wait_for};

/// Two on each shard.
const PARTITIONS: i32 = 4;
const RECORDS: i64 = 200;

/// Null and empty fields among ordinary ones. librdkafka sends a batch uncompressed unless that
/// makes it larger, so even a batch of any one record must shrink.
fn record(partition: i32, offset: i64, start_ms: i64) -> Stored {
    let text = format!("{partition}/{offset} ").into_bytes();
    let field = |kind: i64, repeats: usize| match kind % 7 {
        0 => None,
        1 => Some(vec![]),
        _ => Some(text.repeat(repeats)),
    };
    let headers = [("padding", Some(vec![0; 500])), ("twice", field(offset, 2)), ("twice", None)];
    Stored {
        offset,
        timestamp: start_ms + offset * 37 % 101,
        key: field(offset + 3, 1),
        value: field(offset, if offset == 100 { 30_000 } else { 20 }),
        headers: headers.map(|(key, value)| (key.into(), value)).into(),
    }
}

fn send(producer: &BaseProducer, topic: &str, partition: i32, record: &Stored) {
    let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
        headers.insert(Header { key: str::from_utf8(key).unwrap(), value: value.as_ref() })
    });
    let mut outgoing =
        BaseRecord::to(topic).partition(partition).timestamp(record.timestamp).headers(headers);
    (outgoing.key, outgoing.payload) = (record.key.as_ref(), record.value.as_ref());
    producer.send(outgoing).map_err(|(error, _)| error).unwrap();
}

fn received(message: &BorrowedMessage<'_>) -> Stored {
    let Timestamp::CreateTime(timestamp) = message.timestamp() else { panic!("{message:?}") };
    let owned = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
    let headers = message.headers().unwrap().iter();
    Stored {
        offset: message.offset(),
        timestamp,
        key: owned(message.key()),
        value: owned(message.payload()),
        headers: headers.map(|header| (header.key.into(), owned(header.value))).collect(),
    }
}

fn round_trip(codec: Codec) {
    let (broker, mut client) = BrokerUnderTest::start();
    let (topic, start_ms) = (client.create_topic(PARTITIONS), now_ms());
    let log = |partition| (0..RECORDS).map(|at| record(partition, at, start_ms)).collect();
    let logs: Vec<Vec<Stored>> = (0..PARTITIONS).map(log).collect();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.address.to_string());

    let producer: BaseProducer = (config.clone())
        .set("compression.type", codec.name())
        .set("enable.idempotence", "true")
        .set("batch.num.messages", "30")
        .create()
        .unwrap();
    for (partition, log) in (0..).zip(&logs) {
        log.iter().for_each(|record| send(&producer, &topic.name, partition, record));
    }
    producer.flush(WAIT_TIMEOUT).unwrap();

    let mut assignment = TopicPartitionList::new();
    for (partition, log) in (0..).zip(&logs) {
        assert!(client.read_all(&topic, partition) == *log, "partition {partition} as stored");
        for batch in Batch::all(&client.fetch(&topic, partition, 0).unwrap()) {
            assert_eq!(batch.codec(), Some(codec));
            assert!(batch.producer().is_some());
        }
        assignment.add_partition_offset(&topic.name, partition, Offset::Beginning).unwrap();
    }

    // librdkafka assigns partitions only under a group id, though it never joins the group.
    config.set("group.id", "unused").set("enable.auto.commit", "false").set("check.crcs", "true");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.assign(&assignment).unwrap();
    let mut read = vec![Vec::new(); logs.len()];
    for _ in 0..RECORDS * i64::from(PARTITIONS) {
        let message = wait_for("a record", || consumer.poll(Duration::from_millis(100))).unwrap();
        read[message.partition() as usize].push(received(&message));
    }
    assert!(read == logs, "the consumer read other records than were sent");
}

#[test]
fn uncompressed() {
    round_trip(Codec::None);
}

#[test]
fn gzip() {
    round_trip(Codec::Gzip);
}

#[test]
fn snappy() {
    round_trip(Codec::Snappy);
}

#[test]
fn lz4() {
    round_trip(Codec::Lz4);
}

#[test]
fn zstd() {
    round_trip(Codec::Zstd);
}
