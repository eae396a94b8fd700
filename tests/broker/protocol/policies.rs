//! DeleteRecords, and what a topic's `cleanup.policy` and `compression.type` do to a request.

use kafka_protocol::ResponseError::*;
use ringmill_core::batch::{Batch, Codec};
use ringmill_tests::{BrokerUnderTest, batches};

#[test]
fn delete_records_moves_the_start_forwards_only_and_into_a_batch() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    (0..2).for_each(|_| _ = client.produce(&topic, 0, batches::plain(["a", "b", "c"])).unwrap());
    let outcomes = [4, 2, 7, -2].map(|offset| client.delete_records(&topic, offset));
    assert_eq!(outcomes, [Ok(4), Ok(4), Err(OffsetOutOfRange), Err(OffsetOutOfRange)]);
    assert_eq!(client.fetch(&topic, 0, 3), Err(OffsetOutOfRange));
    assert_eq!(batches::records(&client.fetch(&topic, 0, 4).unwrap())[0].offset, 3);
    let by_time = client.list_offset(10, &topic.list_offsets([(0, 0)])).unwrap();
    assert_eq!((client.start_offset(&topic), by_time.offset), (4, 4));

    assert_eq!(client.delete_records(&topic, -1), Ok(6));
    assert_eq!(client.produce(&topic, 0, batches::plain(["d"])), Ok(6));
}

#[test]
fn a_compacted_topic_demands_keys_and_keeps_its_start() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic_with(1, &[("cleanup.policy", "compact")]);
    assert_eq!(client.produce(&topic, 0, batches::plain(["a"])), Err(InvalidRecord));
    assert_eq!(client.produce(&topic, 0, batches::keyed("k", None)), Ok(0));
    assert_eq!(client.delete_records(&topic, 1), Err(PolicyViolation));
}

#[test]
fn a_topics_codec_replaces_the_producers() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let names = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];
    for (name, stored_as) in names.into_iter().zip(Codec::ALL) {
        let topic = client.create_topic_with(1, &[("compression.type", name)]);
        for sent_as in Codec::ALL {
            client.produce(&topic, 0, batches::building(["a", "b"]).finish(sent_as, None)).unwrap();
        }
        let bytes = client.fetch(&topic, 0, 0).unwrap();
        assert_eq!(Vec::from_iter(Batch::all(&bytes).map(|it| it.codec())), [Some(stored_as); 5]);
        assert_eq!(client.values(&topic, 0), ["a", "b"].repeat(5));
    }
}
