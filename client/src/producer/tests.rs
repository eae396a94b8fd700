//! Stories of batches, refusals and lost connections, with the test in the broker's place.

use std::{rc::Rc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use kafka_protocol::{ResponseError, messages::ProduceRequest, protocol::Decodable};
use ringmill_core::{
    BrokerId, ProducerId,
    batch::{Batch, BatchBuilder, ProducerStamp},
    runtime::Tick,
    sync::Budget,
};

use super::{
    Delivery, ProducerRecord,
    accumulator::{Accumulator, Appended, PartitionHandle},
    delivery::Acknowledgement,
    record::partition_for_key,
    request::Encoder,
    settings::Settings,
};
use crate::{Config, Error, cluster::Api};

const LEADER: BrokerId = BrokerId(1);
const UNBATCHED: &[(&str, &str)] = &[("batch.size", "0")];

fn settings(properties: &[(&str, &str)]) -> Result<Settings, Error> {
    let config =
        properties.iter().fold(Config::new(), |config, &(name, value)| config.set(name, value));
    config.read(Settings::read)
}

fn at(millis: u64) -> Tick {
    Tick::default() + Duration::from_millis(millis)
}

fn offset(delivery: Delivery) -> Result<Option<i64>, Error> {
    delivery.now_or_never().expect("it is decided").map(|delivered| delivered.offset)
}

/// A producer of the topics `a` and `b`, with three partitions each.
struct Rig {
    accumulator: Accumulator,
    in_flight: Vec<PartitionHandle>,
}

impl Rig {
    fn new(properties: &[(&str, &str)]) -> Rig {
        let stamp = ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence: 0 };
        let accumulator =
            Accumulator::new(settings(properties).unwrap(), Some(stamp), Rc::default());
        let mut rig = Rig { accumulator, in_flight: Vec::new() };
        rig.refresh();
        rig
    }

    /// With sequence 0 of partition 0 acknowledged, and sequences 1 to 3 in flight.
    fn pipelined() -> (Rig, [Delivery; 3]) {
        let mut rig = Rig::new(UNBATCHED);
        let [_, deliveries @ ..] = [(); 4].map(|()| rig.send());
        assert_eq!(rig.transmit(), [(0, 0)], "a second batch could overtake a refused first one");
        rig.acknowledge(0);
        assert_eq!(rig.transmit(), [(0, 1), (0, 2), (0, 3)]);
        (rig, deliveries)
    }

    fn refresh(&mut self) {
        self.accumulator.start_refresh();
        for topic in ["a", "b"] {
            self.accumulator.learn(&topic.into(), Ok(&vec![Some(LEADER); 3]), 0);
        }
    }

    fn send(&mut self) -> Delivery {
        self.send_record(ProducerRecord::new("a").partition(0))
    }

    fn send_record(&mut self, record: ProducerRecord<'_>) -> Delivery {
        match self.accumulator.append(&record, 0) {
            Appended::Done(delivery) => delivery,
            Appended::NeedsBatch(handle) => {
                let mut builder = BatchBuilder::default();
                record.push_to(&mut builder, 0);
                let memory = Budget::new(1).acquire(1).now_or_never().unwrap();
                self.accumulator.start_batch(handle, builder, memory, at(0))
            }
            Appended::NeedsMetadata => panic!("the partition is unknown"),
        }
    }

    fn request(&mut self) -> Vec<(PartitionHandle, Bytes)> {
        let mut request = Vec::new();
        self.accumulator.take_request(LEADER, &mut request);
        self.in_flight.extend(request.iter().map(|&(handle, _)| handle));
        request
    }

    /// The epoch and the sequence of every batch that can go out.
    fn transmit(&mut self) -> Vec<(i16, i32)> {
        let requests =
            std::iter::repeat_with(|| self.request()).take_while(|sent| !sent.is_empty());
        let stamp = |(_, bytes): (PartitionHandle, Bytes)| {
            let batch = Batch::first(&bytes).unwrap();
            assert!(batch.crc_matches());
            batch.producer().map(|stamp| (stamp.epoch, stamp.base_sequence)).unwrap()
        };
        requests.flatten().map(stamp).collect()
    }

    fn acknowledge(&mut self, offset: i64) {
        let acknowledgement = Acknowledgement { base_offset: Some(offset), at: at(0) };
        self.accumulator.answer(self.in_flight.remove(0), Ok(acknowledgement));
    }

    fn reject(&mut self, error: ResponseError) {
        self.accumulator.answer(self.in_flight.remove(0), Err(Error::broker(error, "refused")));
    }

    fn disconnect(&mut self) {
        self.in_flight.clear();
        let error = Error::Connection { address: "broker:1".into(), reason: "reset".into() };
        self.accumulator.disconnect(LEADER, &error);
    }
}

#[test]
fn a_lost_connection_resends_the_same_sequences_in_order_before_anything_new() {
    let (mut rig, [first, ..]) = Rig::pipelined();
    rig.disconnect();
    rig.send();
    assert!(rig.accumulator.needs_leaders() && rig.transmit().is_empty());
    rig.refresh();
    assert_eq!(rig.transmit(), [(0, 1), (0, 2), (0, 3), (0, 4)]);
    rig.acknowledge(11);
    assert_eq!(offset(first).unwrap(), Some(11));
}

#[test]
fn a_gap_behind_a_retriable_refusal_keeps_the_epoch() {
    let (mut rig, _) = Rig::pipelined();
    rig.reject(ResponseError::NotLeaderOrFollower);
    rig.send();
    assert_eq!(rig.transmit(), []);
    rig.reject(ResponseError::OutOfOrderSequenceNumber);
    rig.reject(ResponseError::OutOfOrderSequenceNumber);
    rig.refresh();
    assert_eq!(rig.transmit(), [(0, 1), (0, 2), (0, 3), (0, 4)]);
}

#[test]
fn the_batches_behind_one_that_failed_for_good_go_on_in_a_new_epoch() {
    let (mut rig, [first, second, _]) = Rig::pipelined();
    rig.reject(ResponseError::MessageTooLarge);
    rig.reject(ResponseError::OutOfOrderSequenceNumber);
    rig.reject(ResponseError::OutOfOrderSequenceNumber);
    assert!(offset(first).unwrap_err().is(ResponseError::MessageTooLarge));
    rig.refresh();
    assert_eq!(rig.transmit(), [(1, 0)]);
    rig.acknowledge(1);
    assert_eq!(offset(second).unwrap(), Some(1));
    assert_eq!(rig.transmit(), [(1, 1)]);
}

#[test]
fn a_restarted_kafka_that_knows_only_the_last_batch_has_those_before_it() {
    let (mut rig, deliveries) = Rig::pipelined();
    rig.disconnect();
    rig.refresh();
    rig.transmit();
    rig.reject(ResponseError::OutOfOrderSequenceNumber);
    rig.reject(ResponseError::OutOfOrderSequenceNumber);
    rig.acknowledge(3);
    assert_eq!(deliveries.map(|delivery| offset(delivery).unwrap()), [None, None, Some(3)]);
    assert_eq!(rig.transmit(), []);
}

#[test]
fn a_batch_that_may_have_been_written_fails_rather_than_repeat_in_a_new_epoch() {
    let (mut rig, deliveries) = Rig::pipelined();
    rig.disconnect();
    rig.refresh();
    rig.transmit();
    (0..3).for_each(|_| rig.reject(ResponseError::OutOfOrderSequenceNumber));
    assert!(deliveries.into_iter().all(|delivery| offset(delivery).is_err()));
    rig.send();
    rig.refresh();
    assert_eq!(rig.transmit(), [(1, 0)]);
}

#[test]
fn a_batch_times_out_with_the_error_that_held_it_up() {
    let (mut rig, [first, ..]) = Rig::pipelined();
    rig.disconnect();
    assert_eq!(rig.accumulator.expire(at(119_999)), at(120_000));
    assert!(first.peek().is_none());
    rig.accumulator.expire(at(120_000));
    let message = offset(first).unwrap_err().to_string();
    assert_eq!(message, "delivery.timeout.ms has passed: broker:1: reset");
}

#[test]
fn retries_bound_the_attempts() {
    let mut rig = Rig::new(&[("batch.size", "0"), ("retries", "1")]);
    let delivery = rig.send();
    for _ in 0..2 {
        assert!(delivery.peek().is_none());
        rig.refresh();
        assert_eq!(rig.transmit(), [(0, 0)]);
        rig.reject(ResponseError::NotEnoughReplicas);
    }
    assert!(offset(delivery).unwrap_err().is(ResponseError::NotEnoughReplicas));
}

#[test]
fn a_batch_lingers_and_its_records_get_consecutive_offsets() {
    let mut rig = Rig::new(&[]);
    let deliveries = [rig.send(), rig.send()];
    rig.accumulator.stop_lingering(Some(at(4)));
    assert_eq!(rig.transmit(), []);
    rig.accumulator.stop_lingering(Some(at(5)));
    assert_eq!(rig.transmit(), [(0, 0)]);
    rig.acknowledge(40);
    assert_eq!(deliveries.map(|delivery| offset(delivery).unwrap()), [Some(40), Some(41)]);
}

#[test]
fn keyless_records_fill_one_partition_after_another_and_requests_keep_to_their_size() {
    let mut rig = Rig::new(&[("batch.size", "300"), ("max.request.size", "600")]);
    for _ in 0..7 {
        rig.send_record(ProducerRecord::new("a").value(&[0; 80]));
    }
    let mut shape = || {
        let request = rig.request();
        let shape = |(handle, bytes): &(PartitionHandle, Bytes)| {
            (rig.accumulator.partition(*handle).index, Batch::first(bytes).unwrap().record_count())
        };
        request.iter().map(shape).collect::<Vec<_>>()
    };
    assert_eq!([shape(), shape()], [vec![(1, 2), (2, 2)], vec![(0, 2)]]);
}

#[test]
fn keyless_records_return_to_a_partition_that_lost_its_leader_while_it_was_empty() {
    let mut rig = Rig::new(UNBATCHED);
    rig.disconnect();
    rig.accumulator.learn(&"a".into(), Ok(&vec![Some(LEADER), None, Some(LEADER)]), 0);
    rig.send_record(ProducerRecord::new("a"));
    assert!(rig.accumulator.needs_leaders());
    rig.refresh();
    (0..2).for_each(|_| drop(rig.send_record(ProducerRecord::new("a"))));
    assert_eq!(rig.request().len(), 3);
}

#[test]
fn keys_go_where_javas_producer_puts_them() {
    // What Java's Utils.murmur2 gives.
    for (key, hash) in [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)] {
        assert_eq!(partition_for_key(key.as_bytes(), 1000), (hash & i32::MAX) as usize % 1000);
    }
}

#[test]
fn every_version_of_a_request_decodes_to_what_was_put_in() {
    let mut rig = Rig::new(UNBATCHED);
    for (topic, partition, size) in [("a", 0, 5), ("a", 2, 20_000), ("b", 1, 200)] {
        rig.send_record(ProducerRecord::new(topic).partition(partition).value(&vec![1; size]));
    }
    let batches = rig.request();
    for version in 3..=ProduceRequest::NEWEST {
        let mut head = BytesMut::new();
        let encoder = Encoder { transactional_id: None, version, acks: -1, timeout_ms: 30 };
        let [(position, large)] = &encoder.encode(&mut head, &rig.accumulator, &batches)[..] else {
            panic!("only the large batch is sent by reference");
        };
        let mut body = Bytes::from([&head[..*position], large, &head[*position..]].concat());
        let request = ProduceRequest::decode(&mut body, version).unwrap();
        assert_eq!((request.acks, request.timeout_ms, body.len()), (-1, 30, 0));
        let decoded = request.topic_data.iter().flat_map(|topic| {
            let partitions = topic.partition_data.iter();
            partitions
                .map(|data| ((topic.name.as_str(), data.index), data.records.as_ref().unwrap()))
        });
        let expected = [("a", 0), ("a", 2), ("b", 1)].into_iter();
        assert!(decoded.eq(expected.zip(batches.iter().map(|(_, bytes)| bytes))), "{version}");
    }
}

#[test]
fn weaker_settings_turn_default_idempotence_off_and_contradict_an_explicit_one() {
    assert!(settings(&[]).unwrap().idempotent);
    for weaker in [("acks", "1"), ("retries", "0")] {
        assert!(!settings(&[weaker]).unwrap().idempotent);
        assert!(settings(&[weaker, ("enable.idempotence", "true")]).is_err());
    }
}

#[test]
fn a_bad_or_unknown_property_is_refused_by_name() {
    for property in [
        ("linger.ms", "-1"),
        ("batch.size", "2147483648"),
        ("compression.type", "brotli"),
        ("max.in.flight.requests.per.connection", "6"),
        ("transactional.id", "a"),
    ] {
        let message = settings(&[property]).unwrap_err().to_string();
        assert!(message.starts_with(&format!("{}: ", property.0)), "{message}");
    }
}
