//! Producing and reading, with no group.

use std::{cell::RefCell, rc::Rc};

use ringmill_client::{
    Blocking, Delivered, FormatError, Interceptor, Message, Standard, TypedProducer,
};
use ringmill_core::batch::Codec;
use ringmill_tests::now_ms;

use super::*;

#[test]
fn every_part_of_a_record_comes_back_with_every_codec() {
    on_stage(1, async |stage| {
        let (mut consumer, now) = (stage.reader(Position::Earliest, &[]).await, now_ms());
        for (first, codec) in (0..).step_by(2).zip(Codec::ALL.map(Codec::name)) {
            let producer =
                stage.producer(&[("compression.type", codec), ("linger.ms", "60000")]).await;
            let headers = [("name", Some(&b"value"[..])), ("null", None)];
            let empty = ProducerRecord::new(&stage.name);
            let full = empty.key(b"key").value(&[7; 5000]).headers(&headers);
            producer.send(full.timestamp(now)).await.unwrap();
            producer.send(empty.timestamp(now - 1000)).await.unwrap();
            producer.flush().await.unwrap();

            let records = consumer.poll(WAIT_TIMEOUT).await.unwrap().unwrap();
            assert_eq!((records.topic(), records.partition_index()), (&*stage.name, 0));
            let [full, empty] = records.map(Result::unwrap).collect::<Vec<_>>().try_into().unwrap();
            assert_eq!((full.offset, full.timestamp), (first, now));
            assert_eq!((full.key, full.value), (Some(&b"key"[..]), Some(&[7; 5000][..])));
            assert!(full.headers().eq(headers.map(|(name, value)| (name.as_bytes(), value))));
            assert_eq!((empty.offset, empty.timestamp), (first + 1, now - 1000));
            assert_eq!((empty.key, empty.value), (None, None));
        }
    });
}

#[test]
fn a_consumer_starts_and_seeks_where_it_is_told() {
    on_stage(1, async |stage| {
        let (producer, name, start) = (stage.producer(&[]).await, &*stage.name, now_ms() - 1000);
        for number in 0..5i64 {
            let record = ProducerRecord::new(name).timestamp(start + 10 * number);
            producer.send(record.value(&number.to_be_bytes())).await.unwrap();
        }
        producer.flush().await.unwrap();
        let mut consumer = stage.reader(Position::Latest, &[]).await;
        assert_eq!(consumer.position(name, 0).await.unwrap(), 5);
        assert!(consumer.poll(MOMENT).await.unwrap().is_none());
        for (time, offset) in [(-7, 0), (start + 11, 2), (start + 41, 5)] {
            consumer.seek(name, 0, Position::Timestamp(time)).unwrap();
            assert_eq!(consumer.position(name, 0).await.unwrap(), offset);
        }
        stage.send(&producer, 0, 5).await;
        assert_eq!(read_numbers(&mut consumer, 1).await, [5]);
        consumer.seek(name, 0, Position::Offset(3)).unwrap();
        assert_eq!(read_numbers(&mut consumer, 3).await, [3, 4, 5]);
        let unassigned = consumer.seek(name, 1, Position::Earliest);
        assert!(matches!(unassigned, Err(Error::UnknownPartition { partition: 1, .. })));
        consumer.seek(name, 0, Position::Committed).unwrap();
        assert!(matches!(consumer.poll(MOMENT).await, Err(Error::Config { .. })));
    });
}

#[test]
fn a_poll_keeps_to_its_limit_and_a_pause_loses_nothing() {
    on_stage(2, async |stage| {
        stage.fill(0, 0..5).await;
        let mut consumer = stage.reader(Position::Offset(0), &[("max.poll.records", "2")]).await;
        assert_eq!(read_numbers(&mut consumer, 1).await, [0, 1]);
        assert_eq!(consumer.positions()[0].offset, 2);
        consumer.pause(&stage.name, 0).unwrap();
        stage.fill(1, 9..10).await;
        consumer.assign(&stage.name, 1, Position::Earliest);
        assert_eq!(read_numbers(&mut consumer, 1).await, [9]);
        consumer.resume(&stage.name, 0).unwrap();
        let mut read = Vec::new();
        until("polls that do not wait have read the rest", async || {
            read.extend(consumer.poll(Duration::ZERO).await.unwrap().map(numbers));
            read.len() == 2
        })
        .await;
        assert_eq!(read, [vec![2, 3], vec![4]]);
    });
}

#[test]
fn weaker_acknowledgements_deliver_too() {
    on_stage(1, async |stage| {
        let (one, none) =
            (stage.producer(&[("acks", "1")]).await, stage.producer(&[("acks", "0")]).await);
        assert_eq!(stage.send(&one, 0, 0).await.await.unwrap().offset, Some(0));
        assert_eq!(stage.send(&none, 0, 1).await.await.unwrap().offset, None);
        assert_eq!(read_numbers(&mut stage.reader(Position::Earliest, &[]).await, 2).await, [0, 1]);
    });
}

#[test]
fn a_refused_record_fails_alone() {
    on_stage(1, async |stage| {
        let producer =
            stage.producer(&[("batch.size", "0"), ("max.request.size", "3000000")]).await;
        let (record, huge) = (ProducerRecord::new(&stage.name), vec![0; 3_000_000]);
        let unsendable = producer.send(record.value(&huge)).await;
        assert!(matches!(unsendable, Err(Error::RecordTooLarge { limit: "max.request.size", .. })));
        let misplaced = producer.send(record.partition(1)).await;
        assert!(matches!(misplaced, Err(Error::UnknownPartition { .. })));

        stage.send(&producer, 0, 0).await;
        let refused = producer.send(record.value(&huge[..2_000_000])).await.unwrap();
        stage.send(&producer, 0, 1).await;
        stage.send(&producer, 0, 2).await;
        assert!(is_broker_error(refused.await, ResponseError::MessageTooLarge));
        let mut consumer = stage.reader(Position::Earliest, &[]).await;
        assert_eq!(read_numbers(&mut consumer, 3).await, [0, 1, 2]);
    });
}

#[test]
fn each_partitioner_places_records_in_its_own_way() {
    on_stage(3, async |stage| {
        let place = async |producer: &Producer, keys: &[&str]| {
            let mut deliveries = Vec::new();
            for key in keys {
                let record = ProducerRecord::new(&stage.name).key(key.as_bytes());
                deliveries.push(producer.send(record).await.unwrap());
            }
            producer.flush().await.unwrap();
            let mut partitions = Vec::new();
            for delivery in deliveries {
                partitions.push(delivery.await.unwrap().partition);
            }
            partitions
        };
        let keys = ["a", "bb", "ccc", "dddd", "e", "f"];
        let mut producer = stage.producer(&[]).await;
        let hashed = place(&producer, &keys).await;
        assert!(hashed.iter().any(|&partition| partition != hashed[0]));

        producer.set_partitioner(|_, key, _, count| {
            Some(key?.len() as i32 % count).filter(|&it| it != 1)
        });
        assert_eq!(place(&producer, &keys[..3]).await, [hashed[0], 2, 0]);
        producer.set_partitioner(|_, _, _, count| Some(count));
        let misplaced = producer.send(ProducerRecord::new(&stage.name)).await;
        assert!(matches!(misplaced, Err(Error::UnknownPartition { partition: 3, .. })));

        let sticky = [("partitioner.ignore.keys", "true"), ("linger.ms", "60000")];
        let stuck = place(&stage.producer(&sticky).await, &keys).await;
        assert_eq!(stuck, [stuck[0]; 6]);
        let class = "org.apache.kafka.clients.producer.RoundRobinPartitioner";
        let dealt = place(&stage.producer(&[("partitioner.class", class)]).await, &keys).await;
        assert!(dealt.iter().copied().eq((0..6).map(|turn| (dealt[0] + turn) % 3)));
    });
}

/// Adds to each value, and notes each outcome.
struct Adding(i64, Rc<RefCell<Vec<Option<i64>>>>);

impl Interceptor<String, i64> for Adding {
    fn on_send(&self, message: &mut Message<String, i64>) {
        message.value = message.value.map(|value| value * 10 + self.0);
    }

    fn on_acknowledgement(&self, _: &str, result: Result<Delivered, &Error>) {
        self.1.borrow_mut().push(result.ok().and_then(|delivered| delivered.offset));
    }
}

#[test]
fn values_pass_interceptors_and_serializers_and_are_read_back() {
    on_stage(1, async |stage| {
        let outcomes = Rc::<RefCell<Vec<_>>>::default();
        let positive = |_: &str, value: &i64| -> Result<_, FormatError> {
            Ok(u64::try_from(*value)?.to_be_bytes().to_vec())
        };
        let producer = stage.producer(&[("linger.ms", "60000")]).await;
        let typed = TypedProducer::new(producer, Standard, positive)
            .interceptor(Adding(1, outcomes.clone()))
            .interceptor(Adding(2, Rc::default()));
        let message = |value| Message::new(&stage.name, Some("ключ".to_owned()), Some(value));
        assert!(matches!(typed.send(message(-5)).await, Err(Error::Serialization { .. })));
        typed.producer().send(ProducerRecord::new(&stage.name).value(b"short")).await.unwrap();
        typed.send(message(7)).await.unwrap();
        typed.producer().flush().await.unwrap();
        assert_eq!(*outcomes.borrow(), [None, Some(1)]);

        let mut consumer = stage.reader(Position::Earliest, &[]).await;
        let records = consumer.poll(WAIT_TIMEOUT).await.unwrap().unwrap();
        let mut read = records.deserialize::<String, i64>(&Standard, &Standard);
        assert!(matches!(read.next(), Some(Err(Error::Deserialization { offset: 0, .. }))));
        let (offset, message) = read.next().unwrap().unwrap();
        assert_eq!((offset, message.key.as_deref(), message.value), (1, Some("ключ"), Some(712)));
    });
}

#[test]
fn ordinary_threads_share_blocking_clients() {
    on_stage(1, async |stage| {
        let (producer, name) = (Blocking::producer(&stage.config).unwrap(), stage.name.clone());
        let send = |value| producer.send(Message::new(&name, None, Some(vec![value])));
        std::thread::scope(|scope| {
            for half in [0..100, 100..200] {
                scope.spawn(|| Vec::from_iter(half.map(send)).pop().unwrap().wait().unwrap());
            }
        });
        let refused = producer.send(Message::new("no spaces", None, None)).wait();
        assert!(is_broker_error(refused, ResponseError::InvalidTopicException));

        let config = stage.config(&[("group.id", &name), ("auto.offset.reset", "earliest")]);
        let consumer = Blocking::consumer(&config).unwrap();
        consumer.call(async move |consumer| consumer.subscribe(&[&name])).unwrap();
        let mut values = Vec::new();
        until("all are read", async || {
            values.extend(
                consumer.poll(MOMENT).unwrap().into_iter().flat_map(|(_, it)| it.value.unwrap()),
            );
            values.len() == 200
        })
        .await;
        values.sort_by_key(|value| value / 100);
        assert!(values.into_iter().eq(0..200), "each thread's records keep their order");
        consumer.close().unwrap();
        assert_eq!(stage.committed(0).await, Some(200));
        assert!(matches!(Blocking::admin(&Config::new()), Err(Error::Config { .. })));
    });
}

#[test]
fn topics_are_created_and_deleted() {
    on_stage(4, async |stage| {
        let (admin, consumer, name) =
            (stage.admin().await, stage.consumer(&[]).await, &*stage.name);
        assert_eq!(consumer.partition_count(name).await.unwrap(), 4);
        let again = admin.create_topic(NewTopic::new(name).replication_factor(1)).await;
        assert!(is_broker_error(again, ResponseError::TopicAlreadyExists));
        admin.delete_topic(name).await.unwrap();
        let unknown = ResponseError::UnknownTopicOrPartition;
        assert!(is_broker_error(admin.delete_topic(name).await, unknown));
        until("it is gone", async || {
            is_broker_error(consumer.partition_count(name).await, unknown)
        })
        .await;
    });
}

#[test]
fn a_topic_that_is_created_again_is_read_from_its_start() {
    on_stage(2, async |stage| {
        let name = &*stage.name;
        stage.fill(0, 0..3).await;
        let mut consumer = stage.reader(Position::Earliest, &[]).await;
        let mut strict = stage.reader(Position::Earliest, &[("auto.offset.reset", "none")]).await;
        for consumer in [&mut consumer, &mut strict] {
            assert_eq!(read_numbers(consumer, 3).await, [0, 1, 2]);
            // So that it has no request out, whose error would tell of the deletion.
            consumer.pause(name, 0).unwrap();
        }
        stage.admin().await.delete_topic(name).await.unwrap();
        stage.create(NewTopic::new(name).partitions(2), name).await;
        stage.fill(0, 10..15).await;
        consumer.resume(name, 0).unwrap();
        assert_eq!(read_numbers(&mut consumer, 1).await, [10, 11, 12, 13, 14]);

        strict.resume(name, 0).unwrap();
        for _ in 0..2 {
            assert!(matches!(
                strict.poll(WAIT_TIMEOUT).await,
                Err(Error::Truncated { offset: 0, .. })
            ));
        }
        strict.seek(name, 0, Position::Offset(1)).unwrap();
        assert_eq!(read_numbers(&mut strict, 1).await, [11, 12, 13, 14]);
    });
}

#[test]
fn partitions_that_are_idle_paused_or_sought_in_a_fetch_session_miss_nothing() {
    on_stage(3, async |stage| {
        let mut consumer = stage.consumer(&[]).await;
        (0..3).for_each(|index| consumer.assign(&stage.name, index, Position::Offset(0)));
        for number in 0..4 {
            stage.fill(0, number..number + 1).await;
            assert_eq!(read_numbers(&mut consumer, 1).await, [number]);
        }
        consumer.pause(&stage.name, 1).unwrap();
        stage.fill(1, 10..11).await;
        stage.fill(2, 20..21).await;
        assert_eq!(read_numbers(&mut consumer, 1).await, [20]);
        consumer.resume(&stage.name, 1).unwrap();
        assert_eq!(read_numbers(&mut consumer, 1).await, [10]);
        consumer.seek(&stage.name, 0, Position::Offset(3)).unwrap();
        assert_eq!(read_numbers(&mut consumer, 1).await, [3]);
        consumer.close().await.unwrap();
    });
}
