//! What a broker still knows after it was stopped or killed.

use std::fs;

use kafka_protocol::{ResponseError::*, messages::DescribeClusterRequest};
use ringmill_core::batch::{Batch, BatchBuilder, Codec, ProducerStamp};
use ringmill_tests::{
    Broker, Setup,
    batches::{noise, plain, sequenced},
    now_ms,
    requests::{FETCH, LIST_OFFSETS},
};
use rustix::process::Signal;

const ENDINGS: [fn(Broker); 2] = [Broker::stop, Broker::kill];

#[test]
fn the_five_batch_window_survives() {
    for end in ENDINGS {
        let setup = Setup::new();
        let mut broker = setup.start();
        let topic = broker.connect().create_topic(2);
        let producer = ProducerStamp { epoch: 1, ..broker.connect().init_producer() };
        for (shards, newest) in [(2, 6), (3, 8), (1, 9)] {
            let mut client = broker.connect();
            for partition in 0..2 {
                for number in client.end_offset(&topic, partition) as i32 / 2..=newest {
                    client.produce(&topic, partition, sequenced(producer, 2 * number, 2)).unwrap();
                }
            }
            end(broker);
            broker = setup.clone().set("ringmill.shards", shards).start();
            let mut client = broker.connect();
            for partition in 0..2 {
                let mut send = |producer, number: i32| {
                    client.produce(&topic, partition, sequenced(producer, 2 * number, 2))
                };
                for number in newest - 4..=newest {
                    assert_eq!(send(producer, number), Ok(2 * i64::from(number)));
                }
                assert_eq!(send(producer, newest - 5), Err(OutOfOrderSequenceNumber));
                assert_eq!(send(producer, newest + 2), Err(OutOfOrderSequenceNumber));
                let fenced = ProducerStamp { epoch: 0, ..producer };
                assert_eq!(send(fenced, newest + 1), Err(InvalidProducerEpoch));
            }
        }
    }
}

#[test]
fn ids_topic_settings_and_deletions_survive() {
    for end in ENDINGS {
        let setup = Setup::new();
        let broker = setup.start();
        let mut client = broker.connect();
        let cluster_id = client.call(0, &DescribeClusterRequest::default()).cluster_id;
        let producer = client.init_producer();
        let [deleted, replaced] = [(); 2].map(|()| client.create_topic(1));
        for topic in [&deleted, &replaced] {
            client.produce(topic, 0, plain(["old", "old"])).unwrap();
            client.delete_topic(topic);
        }
        let topic = client.create_topic_as(replaced, 1, &[("max.message.bytes", "500")]);
        client.produce(&topic, 0, plain(["new"])).unwrap();
        end(broker);

        let broker = setup.start();
        let mut client = broker.connect();
        assert_eq!(client.call(0, &DescribeClusterRequest::default()).cluster_id, cluster_id);
        assert!(client.init_producer().id > producer.id);
        assert_eq!(client.fetch(&deleted, 0, 0), Err(UnknownTopicId));
        assert!(!setup.data_dir().join(format!("{}-0", deleted.name.0)).exists());
        assert_eq!(client.values(&topic, 0), ["new"]);
        assert_eq!(client.produce(&topic, 0, plain([noise(0, 500)])), Err(MessageTooLarge));
    }
}

#[test]
fn times_are_found_in_every_segment() {
    for end in ENDINGS {
        let setup = Setup::new().set("log.segment.bytes", 1 << 20);
        let broker = setup.start();
        let mut client = broker.connect();
        let (topic, start) = (client.create_topic(1), now_ms() - 10_000);
        // Rising on the whole, but not from one record to the next.
        let times: Vec<_> = (0..120).map(|offset| start + 10 * offset + offset * 7 % 50).collect();
        for batch in times.chunks(3) {
            let mut builder = BatchBuilder::default();
            batch.iter().for_each(|&time| builder.push(time, None, Some(noise(0, 30_000)), &[]));
            client.produce(&topic, 0, builder.finish(Codec::None, None)).unwrap();
        }
        end(broker);

        let broker = setup.start();
        let mut client = broker.connect();
        assert!(setup.segments(&topic.name, 0).len() >= 4);
        for &time in &times {
            let found = client.list_offset(LIST_OFFSETS, &topic.list_offsets([(0, time)])).unwrap();
            let first = (0..).zip(times.clone()).find(|&(_, stored)| stored >= time);
            assert_eq!(Some((found.offset, found.timestamp)), first);
        }
    }
}

#[test]
fn a_stop_signal_leaves_plain_segments_while_clients_are_connected() {
    for signal in [Signal::TERM, Signal::INT] {
        let setup = Setup::new();
        let mut broker = setup.start();
        let (mut client, mut half_sent) = (broker.connect(), broker.connect());
        let (topic, batch) = (client.create_topic(2), plain(["v"]));
        for partition in [0, 1].repeat(5) {
            client.produce(&topic, partition, batch.clone()).unwrap();
        }
        half_sent.write(&[0, 0, 0, 50, 0]);
        client.send(FETCH, &topic.long_poll([(0, 5), (1, 5)]));
        assert!(client.is_silent());
        broker.process.stop_with(signal);

        // Kafka's tools read padding as corruption, and know nothing of the journal.
        for partition in 0..2 {
            let segment = fs::read(&setup.segments(&topic.name, partition)[0]).unwrap();
            assert_eq!((segment.len(), Batch::all(&segment).count()), (5 * batch.len(), 5));
        }
    }
}
