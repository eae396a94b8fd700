//! Sequence numbers, producer epochs and the five-batch window.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use ringmill_core::batch::ProducerStamp;
use ringmill_tests::{
    BrokerUnderTest,
    batches::sequenced,
    requests::{PRODUCE, appended},
};

#[test]
fn every_producer_gets_a_new_id_at_epoch_0() {
    let (broker, _) = BrokerUnderTest::start();
    let producers: Vec<_> = (0..8).map(|_| broker.connect().init_producer()).collect();
    assert!(producers.iter().all(|producer| producer.epoch == 0));
    assert_eq!(producers.iter().map(|producer| producer.id).collect::<BTreeSet<_>>().len(), 8);
}

#[test]
fn the_last_five_batches_are_known_as_duplicates() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, producer) = (client.create_topic(1), client.init_producer());
    let mut send = |number: i32| client.produce(&topic, 0, sequenced(producer, 3 * number, 3));
    for number in (0..7).chain(2..7) {
        assert_eq!(send(number), Ok(3 * i64::from(number)));
    }
    assert_eq!(send(1), Err(OutOfOrderSequenceNumber));
    assert_eq!(client.end_offset(&topic, 0), 21);
}

#[test]
fn a_duplicate_right_behind_its_original_is_stored_once() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, producer) = (client.create_topic(2), client.init_producer());
    let sent = [0, 0, 1, 2, 1, 2, 3, 3].map(|sequence| {
        let request = topic.produce([0, 1].map(|index| (index, sequenced(producer, sequence, 1))));
        (i64::from(sequence), client.send(PRODUCE, &request))
    });
    for (offset, pending) in sent {
        assert_eq!(appended(&client.receive(pending)), [Ok(offset), Ok(offset)]);
    }
    assert_eq!((client.end_offset(&topic, 0), client.end_offset(&topic, 1)), (4, 4));
}

#[test]
fn gaps_and_overlaps_are_out_of_order() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, producer) = (client.create_topic(1), client.init_producer());
    let mut send =
        |sequence, count| client.produce(&topic, 0, sequenced(producer, sequence, count));
    assert_eq!(send(0, 3), Ok(0));
    for (sequence, count) in [(4, 1), (2, 2), (0, 2), (0, 4), (1, 2)] {
        assert_eq!(send(sequence, count), Err(OutOfOrderSequenceNumber), "{sequence}+{count}");
    }
    assert_eq!(send(3, 1), Ok(3));
}

#[test]
fn a_higher_epoch_starts_at_0_and_fences_the_lower() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let (topic, producer) = (client.create_topic(1), client.init_producer());
    let mut send = |epoch, sequence| {
        client.produce(&topic, 0, sequenced(ProducerStamp { epoch, ..producer }, sequence, 1))
    };
    assert_eq!([send(0, 0), send(0, 1), send(0, 2)], [Ok(0), Ok(1), Ok(2)]);
    assert_eq!(send(1, 3), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(1, 0), Ok(3));
    assert_eq!(send(0, 3), Err(InvalidProducerEpoch));
    assert_eq!(send(0, 2), Err(InvalidProducerEpoch));
    assert_eq!(send(1, 2), Err(OutOfOrderSequenceNumber), "the old window must be gone");
    assert_eq!(send(1, 1), Ok(4));
}

#[test]
fn an_unknown_producer_starts_anywhere_and_its_sequence_wraps() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let [first, within, between] = [(); 3].map(|()| client.init_producer());
    let mut send =
        |who, sequence, count| client.produce(&topic, 0, sequenced(who, sequence, count));
    assert_eq!(send(first, 0, 1), Ok(0));
    assert_eq!(send(within, i32::MAX - 1, 4), Ok(1));
    assert_eq!(send(within, i32::MAX - 1, 4), Ok(1));
    assert_eq!(send(within, 2, 1), Ok(5));
    assert_eq!(send(between, i32::MAX, 1), Ok(6));
    assert_eq!(send(between, 0, 1), Ok(7));
}

#[test]
fn sequences_count_per_producer_and_partition_on_any_connection() {
    let (broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let producers = [client.init_producer(), client.init_producer()];
    for _original_then_retry in 0..2 {
        for (offset, producer) in (0..).zip(producers) {
            for partition in 0..2 {
                let batch = sequenced(producer, 0, 1);
                assert_eq!(broker.connect().produce(&topic, partition, batch), Ok(offset));
            }
        }
    }
}
