//! The producer, the consumer and the admin client.

use std::{rc::Rc, time::Duration};

use kafka_protocol::ResponseError;
use ringmill_client::{
    Admin, Config, Consumer, Error, NewTopic, Position, Producer, ProducerRecord,
};
use ringmill_core::{
    batch::{Batch, Codec},
    runtime::{Network, Runtime, uring},
};

use crate::rig::{PATIENCE, Setup};

const TOPIC: &str = "topic";

struct Clients {
    runtime: Runtime,
    network: Rc<dyn Network>,
    config: Config,
}

fn with_clients(setup: &Setup, test: impl AsyncFnOnce(Clients)) {
    let config =
        Config::new().set("bootstrap.servers", setup.address()).set("retry.backoff.ms", 10);
    let main = async |runtime, network| test(Clients { runtime, network, config }).await;
    uring::run(uring::Options::default(), main).unwrap();
}

impl Clients {
    async fn admin(&self) -> Admin {
        Admin::connect(&self.runtime, &self.network, &self.config).await.unwrap()
    }

    async fn create(&self, topic: NewTopic) {
        self.admin().await.create_topic(topic).await.unwrap();
    }

    async fn producer(&self, properties: &[(&str, &str)]) -> Producer {
        let set = |config: Config, &(name, value): &(&str, &str)| config.set(name, value);
        let config = properties.iter().fold(self.config.clone(), set);
        Producer::connect(&self.runtime, &self.network, &config).await.unwrap()
    }

    /// Reads partition 0 of `topic`.
    async fn consumer(&self, topic: &str, position: Position) -> Consumer {
        let connecting = Consumer::connect(&self.runtime, &self.network, &self.config);
        let mut consumer = connecting.await.unwrap();
        consumer.assign(topic, 0, position);
        consumer
    }
}

async fn send_number(producer: &Producer, number: i64) -> ringmill_client::Delivery {
    producer.send(ProducerRecord::new(TOPIC).value(&number.to_be_bytes())).await.unwrap()
}

async fn read_numbers(consumer: &mut Consumer, count: usize) -> Vec<i64> {
    let mut numbers = Vec::new();
    while numbers.len() < count {
        for record in consumer.poll(PATIENCE).await.unwrap().expect("records are missing") {
            numbers.push(i64::from_be_bytes(record.unwrap().value.unwrap().try_into().unwrap()));
        }
    }
    numbers
}

fn is_broker_error<T>(result: Result<T, Error>, expected: ResponseError) -> bool {
    matches!(result, Err(Error::Broker { code, .. }) if code == expected.code())
}

#[test]
fn every_part_of_a_record_comes_back_with_every_codec() {
    let setup = Setup::new();
    let broker = setup.start();
    with_clients(&setup, async |clients| {
        for codec in Codec::ALL.map(Codec::name) {
            let producer =
                clients.producer(&[("compression.type", codec), ("linger.ms", "60000")]).await;
            let headers = [("name", Some(&b"value"[..])), ("null", None)];
            let full = ProducerRecord::new(codec).key(b"key").value(&[7; 5000]).headers(&headers);
            producer.send(full.timestamp(2000)).await.unwrap();
            producer.send(ProducerRecord::new(codec).timestamp(1000)).await.unwrap();
            producer.flush().await.unwrap();

            let mut consumer = clients.consumer(codec, Position::Earliest).await;
            let records = consumer.poll(PATIENCE).await.unwrap().unwrap();
            assert_eq!((records.topic(), records.partition_index()), (codec, 0));
            let [full, empty] = records.map(Result::unwrap).collect::<Vec<_>>().try_into().unwrap();
            assert_eq!((full.offset, full.timestamp), (0, 2000));
            assert_eq!((full.key, full.value), (Some(&b"key"[..]), Some(&[7; 5000][..])));
            assert!(full.headers().eq(headers.map(|(name, value)| (name.as_bytes(), value))));
            assert_eq!(
                (empty.offset, empty.timestamp, empty.key, empty.value),
                (1, 1000, None, None)
            );
        }
    });
    broker.stop();
    for codec in Codec::ALL {
        let segment = std::fs::read(&setup.segments(codec.name(), 0)[0]).unwrap();
        assert_eq!(Batch::first(&segment).unwrap().codec(), Some(codec));
    }
}

#[test]
fn a_producer_and_a_consumer_go_on_in_order_through_kills() {
    let setup = Setup::new();
    let mut broker = setup.start();
    with_clients(&setup, async |clients| {
        let producer = clients.producer(&[("batch.size", "0")]).await;
        let mut consumer = clients.consumer(TOPIC, Position::Earliest).await;
        let mut read = Vec::new();
        for round in 0..3 {
            let mut deliveries = Vec::new();
            for number in round * 200..(round + 1) * 200 {
                deliveries.push((number, send_number(&producer, number).await));
            }
            for (number, delivery) in deliveries {
                assert_eq!(delivery.await.unwrap().offset, Some(number));
                // The following batches are in flight by now, and the consumer has a fetch out.
                if number % 200 == 20 {
                    read.extend(read_numbers(&mut consumer, 1).await);
                    broker.process.kill();
                    broker = setup.start();
                }
            }
        }
        read.extend(read_numbers(&mut consumer, 600 - read.len()).await);
        assert!(read.into_iter().eq(0..600));
        consumer.seek(TOPIC, 0, Position::Latest).unwrap();
        assert_eq!(consumer.position(TOPIC, 0).await.unwrap(), 600);
    });
}

#[test]
fn a_consumer_starts_and_seeks_where_it_is_told() {
    let setup = Setup::new();
    let _broker = setup.start();
    with_clients(&setup, async |clients| {
        let producer = clients.producer(&[]).await;
        for number in 0..5 {
            send_number(&producer, number).await;
        }
        producer.flush().await.unwrap();
        let mut consumer = clients.consumer(TOPIC, Position::Latest).await;
        assert_eq!(consumer.position(TOPIC, 0).await.unwrap(), 5);
        assert!(consumer.poll(Duration::from_millis(1)).await.unwrap().is_none());
        send_number(&producer, 5).await;
        assert_eq!(read_numbers(&mut consumer, 1).await, [5]);
        consumer.seek(TOPIC, 0, Position::Offset(3)).unwrap();
        assert_eq!(read_numbers(&mut consumer, 3).await, [3, 4, 5]);
        let unassigned = consumer.seek(TOPIC, 1, Position::Earliest);
        assert!(matches!(unassigned, Err(Error::UnknownPartition { partition: 1, .. })));
    });
}

#[test]
fn weaker_acknowledgements_deliver_too() {
    let setup = Setup::new();
    let _broker = setup.start();
    with_clients(&setup, async |clients| {
        let (one, none) =
            (clients.producer(&[("acks", "1")]).await, clients.producer(&[("acks", "0")]).await);
        assert_eq!(send_number(&one, 0).await.await.unwrap().offset, Some(0));
        assert_eq!(send_number(&none, 1).await.await.unwrap().offset, None);
        let mut consumer = clients.consumer(TOPIC, Position::Earliest).await;
        assert_eq!(read_numbers(&mut consumer, 2).await, [0, 1]);
    });
}

#[test]
fn a_refused_record_fails_alone() {
    let setup = Setup::new();
    let _broker = setup.start();
    with_clients(&setup, async |clients| {
        clients.create(NewTopic::new(TOPIC).config("max.message.bytes", 1000)).await;
        let producer = clients.producer(&[("batch.size", "0"), ("max.request.size", "5000")]).await;
        let record = ProducerRecord::new(TOPIC);
        let unsendable = producer.send(record.value(&[0; 5000])).await;
        assert!(matches!(unsendable, Err(Error::RecordTooLarge { limit: "max.request.size", .. })));
        let misplaced = producer.send(record.partition(1)).await;
        assert!(matches!(misplaced, Err(Error::UnknownPartition { .. })));

        send_number(&producer, 0).await;
        let refused = producer.send(record.value(&[0; 2000])).await.unwrap();
        send_number(&producer, 1).await;
        send_number(&producer, 2).await;
        assert!(is_broker_error(refused.await, ResponseError::MessageTooLarge));
        let mut consumer = clients.consumer(TOPIC, Position::Earliest).await;
        assert_eq!(read_numbers(&mut consumer, 3).await, [0, 1, 2]);
    });
}

#[test]
fn without_a_broker_or_its_producer_a_delivery_fails_instead_of_hanging() {
    let setup = Setup::new();
    let broker = setup.start();
    with_clients(&setup, async |clients| {
        clients.create(NewTopic::new(TOPIC)).await;
        let producer = clients.producer(&[("delivery.timeout.ms", "100")]).await;
        // The send looks the topic up, and the batch is still lingering at the kill.
        let delivery = send_number(&producer, 0).await;
        broker.kill();
        assert!(matches!(
            delivery.await,
            Err(Error::TimedOut { limit: "delivery.timeout.ms", .. })
        ));
        let delivery = send_number(&producer, 1).await;
        drop(producer);
        assert!(matches!(delivery.await, Err(Error::Closed)));
    });
}

#[test]
fn topics_are_created_and_deleted() {
    let setup = Setup::new();
    let _broker = setup.start();
    with_clients(&setup, async |clients| {
        let (admin, consumer) =
            (clients.admin().await, clients.consumer(TOPIC, Position::Latest).await);
        let topic = NewTopic::new(TOPIC).partitions(4).replication_factor(1);
        admin.create_topic(topic.clone()).await.unwrap();
        assert_eq!(consumer.partition_count(TOPIC).await.unwrap(), 4);
        assert!(is_broker_error(
            admin.create_topic(topic).await,
            ResponseError::TopicAlreadyExists
        ));
        admin.delete_topic(TOPIC).await.unwrap();
        let unknown = ResponseError::UnknownTopicOrPartition;
        assert!(is_broker_error(admin.delete_topic(TOPIC).await, unknown));
        assert!(is_broker_error(consumer.partition_count(TOPIC).await, unknown));
    });
}
