//! The client where the test must kill a broker or look at its files.

use ringmill_client::{
    Admin, Config, Consumer, Delivery, Error, NewTopic, Position, Producer, ProducerRecord,
    ShareConsumer, TopicPartition,
};
use ringmill_core::batch::{Batch, Codec};
use ringmill_tests::{Cluster, Setup, WAIT_TIMEOUT};

use crate::portable::read_numbers;

const TOPIC: &str = "topic";

fn with_config(servers: impl ToString, test: impl AsyncFnOnce(Config)) {
    let config = Config::new().set("bootstrap.servers", servers).set("retry.backoff.ms", 10);
    ringmill_client::run(Box::pin(test(config))).unwrap();
}

async fn send_number(producer: &Producer, topic: &str, number: i64) -> Delivery {
    producer.send(ProducerRecord::new(topic).value(&number.to_be_bytes())).await.unwrap()
}

async fn reader(config: &Config, topic: &str) -> Consumer {
    let mut consumer = Consumer::new(config).await.unwrap();
    consumer.assign(topic, 0, Position::Offset(0));
    consumer
}

#[test]
fn batches_are_stored_in_the_codec_that_was_asked_for() {
    let setup = Setup::new();
    let broker = setup.start();
    with_config(setup.address(), async |config| {
        for codec in Codec::ALL.map(Codec::name) {
            let config = config.clone().set("compression.type", codec);
            let producer = Producer::new(&config).await.unwrap();
            send_number(&producer, codec, 0).await.await.unwrap();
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
    with_config(setup.address(), async |config| {
        let producer = Producer::new(&config.clone().set("batch.size", 0)).await.unwrap();
        let (mut consumer, mut read) = (reader(&config, TOPIC).await, Vec::new());
        for round in 0..3 {
            let mut deliveries = Vec::new();
            for number in round * 200..(round + 1) * 200 {
                deliveries.push((number, send_number(&producer, TOPIC, number).await));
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
fn without_a_broker_or_its_producer_a_delivery_fails_instead_of_hanging() {
    let setup = Setup::new();
    let broker = setup.start();
    with_config(setup.address(), async |config| {
        Admin::new(&config).await.unwrap().create_topic(NewTopic::new(TOPIC)).await.unwrap();
        let producer = Producer::new(&config.set("delivery.timeout.ms", 100)).await.unwrap();
        // The send looks the topic up, and the batch is still lingering at the kill.
        let delivery = send_number(&producer, TOPIC, 0).await;
        broker.kill();
        let timed_out = delivery.await;
        assert!(matches!(timed_out, Err(Error::TimedOut { limit: "delivery.timeout.ms", .. })));
        let delivery = send_number(&producer, TOPIC, 1).await;
        drop(producer);
        assert!(matches!(delivery.await, Err(Error::Closed)));
    });
}

#[test]
fn a_consumer_notices_that_an_unclean_election_took_records_that_it_had_read() {
    let settings = [("broker.session.timeout.ms", "2000"), ("min.insync.replicas", "1")];
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings);
    let topic = cluster.create_topic(&[&[1, 2]], &[("unclean.leader.election.enable", "true")]);
    with_config(cluster.servers(), async |config| {
        let name = topic.name.as_str();
        let write = async |numbers: std::ops::Range<i64>| {
            let producer = Producer::new(&config).await.unwrap();
            for number in numbers {
                send_number(&producer, name, number).await.await.unwrap();
            }
        };
        write(0..2).await;
        cluster.stop(2);
        write(2..4).await;
        let mut strict = reader(&config.clone().set("auto.offset.reset", "none"), name).await;
        let mut lenient = reader(&config, name).await;
        for consumer in [&mut strict, &mut lenient] {
            assert_eq!(read_numbers(consumer, 4).await, [0, 1, 2, 3]);
        }
        cluster.kill(1);
        cluster.restart(&[2]);
        // Enough for the old position to be in range again.
        write(10..15).await;
        assert!(matches!(strict.poll(WAIT_TIMEOUT).await, Err(Error::Truncated { offset: 2, .. })));
        assert_eq!(read_numbers(&mut lenient, 5).await, [10, 11, 12, 13, 14]);
    });
}

#[test]
fn a_member_under_the_consumer_protocol_keeps_its_partitions_through_a_kill() {
    let setup = Setup::new().set("offsets.topic.num.partitions", 1);
    let mut broker = setup.start();
    with_config(setup.address(), async |config| {
        let producer = Producer::new(&config).await.unwrap();
        send_number(&producer, TOPIC, 0).await.await.unwrap();
        let config = config.set("group.id", "g").set("group.protocol", "consumer");
        let mut member = Consumer::new(&config.set("auto.offset.reset", "earliest")).await.unwrap();
        member.subscribe(&[TOPIC]).unwrap();
        assert_eq!(read_numbers(&mut member, 1).await, [0]);
        broker.process.kill();
        broker = setup.start();
        send_number(&producer, TOPIC, 1).await.await.unwrap();
        assert_eq!(read_numbers(&mut member, 1).await, [1]);
        member.commit().await.unwrap();
        assert_eq!(member.committed(TOPIC, 0).await.unwrap(), Some(2));
    });
}

#[test]
fn a_share_consumer_follows_its_leader_and_tells_which_acknowledgements_were_lost() {
    let settings = [
        ("broker.session.timeout.ms", "2000"),
        ("offsets.topic.num.partitions", "1"),
        ("group.share.min.heartbeat.interval.ms", "50"),
        ("group.share.heartbeat.interval.ms", "50"),
    ];
    let mut cluster = Cluster::start(&["broker,controller"; 3], &settings);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    with_config(cluster.servers(), async |config| {
        let (name, producer) = (topic.name.as_str(), Producer::new(&config).await.unwrap());
        let (admin, partition) = (Admin::new(&config).await.unwrap(), TopicPartition::new(name, 0));
        admin.set_share_group_offsets("g", &[(partition.clone(), 0)].into()).await.unwrap();
        let mut worker = ShareConsumer::new(&config.set("group.id", "g")).await.unwrap();
        worker.subscribe(&[name]).unwrap();
        let take = async |worker: &mut ShareConsumer| {
            Vec::from_iter(worker.poll(WAIT_TIMEOUT).await.unwrap().iter().map(|it| it.offset))
        };
        send_number(&producer, name, 0).await.await.unwrap();
        assert_eq!(take(&mut worker).await, [0]);
        assert!(worker.commit().await.unwrap()[&partition].is_ok());
        send_number(&producer, name, 1).await.await.unwrap();
        assert_eq!(take(&mut worker).await, [1]);

        cluster.kill(1);
        assert!(worker.commit().await.unwrap()[&partition].is_err());
        assert_eq!(take(&mut worker).await, [1], "only what was not confirmed comes again");
        assert!(worker.commit().await.unwrap()[&partition].is_ok());
        assert_eq!(worker.confirmed_records(), 2);
    });
}
