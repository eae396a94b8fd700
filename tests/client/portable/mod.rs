//! What the client does against any broker. `RINGMILL_KAFKA_PORT=N` points these at Apache Kafka.

mod groups;
mod records;
mod share_groups;
pub mod streams_groups;
mod transactions;

use std::{net::SocketAddr, time::Duration};

use kafka_protocol::ResponseError;
use ringmill_client::{
    Admin, Config, Consumer, Delivery, Error, NewTopic, Position, Producer, ProducerRecord, Records,
};
use ringmill_tests::{Broker, BrokerUnderTest, Setup, Topic, WAIT_TIMEOUT, against_kafka};

type Properties<'a> = &'a [(&'a str, &'a str)];

const MOMENT: Duration = Duration::from_millis(10);
const CLASSIC: (&str, &str) = ("group.protocol", "classic");
const CONSUMER: (&str, &str) = ("group.protocol", "consumer");

/// A broker, and a name of its own for the test's topic, group and transactional id.
struct Stage {
    address: SocketAddr,
    config: Config,
    name: String,
    _broker: Option<Broker>,
}

fn on_stage(partitions: i32, test: impl AsyncFnOnce(&Stage)) {
    let broker = (!against_kafka()).then(|| {
        let setup = Setup::new()
            .set("group.initial.rebalance.delay.ms", 0)
            .set("group.consumer.min.heartbeat.interval.ms", 20)
            .set("group.consumer.heartbeat.interval.ms", 20)
            .set("group.consumer.assignment.interval.ms", 0)
            .set("group.share.min.heartbeat.interval.ms", 20)
            .set("group.share.heartbeat.interval.ms", 20)
            .set("group.share.assignment.interval.ms", 0)
            .set("offsets.topic.num.partitions", 2)
            .set("transaction.state.log.num.partitions", 2)
            .set("transaction.abort.timed.out.transaction.cleanup.interval.ms", 50);
        setup.start()
    });
    let address =
        broker.as_ref().map_or_else(|| BrokerUnderTest::start().0.address, |own| own.address);
    let config = Config::new().set("bootstrap.servers", address).set("retry.backoff.ms", 10);
    let stage = Stage { address, config, name: Topic::unknown().name.to_string(), _broker: broker };
    let main = async {
        stage.create(NewTopic::new(&stage.name).partitions(partitions), &stage.name).await;
        Box::pin(test(&stage)).await;
    };
    ringmill_client::run(main).unwrap();
}

impl Stage {
    fn config(&self, properties: Properties<'_>) -> Config {
        let set = |config: Config, &(name, value): &(&str, &str)| config.set(name, value);
        properties.iter().fold(self.config.clone(), set)
    }

    async fn admin(&self) -> Admin {
        Admin::new(&self.config).await.unwrap()
    }

    /// Kafka confirms a topic before its broker leads it.
    async fn create(&self, topic: NewTopic, name: &str) {
        self.admin().await.create_topic(topic).await.unwrap();
        let mut consumer = self.consumer(&[]).await;
        consumer.assign(name, 0, Position::Latest);
        consumer.position(name, 0).await.unwrap();
    }

    async fn producer(&self, properties: Properties<'_>) -> Producer {
        Producer::new(&self.config(properties)).await.unwrap()
    }

    async fn consumer(&self, properties: Properties<'_>) -> Consumer {
        Consumer::new(&self.config(properties).set("fetch.max.wait.ms", 20)).await.unwrap()
    }

    /// Reads partition 0.
    async fn reader(&self, position: Position, properties: Properties<'_>) -> Consumer {
        let mut consumer = self.consumer(properties).await;
        consumer.assign(&self.name, 0, position);
        consumer
    }

    /// Subscribed, and yet to join.
    async fn member(&self, properties: Properties<'_>) -> Consumer {
        let mut usual = vec![("group.id", &*self.name), ("auto.offset.reset", "earliest")];
        if !properties.contains(&CONSUMER) {
            usual.push(("heartbeat.interval.ms", "20"));
        }
        let mut consumer = self.consumer(&[&usual, properties].concat()).await;
        consumer.subscribe(&[&self.name]).unwrap();
        consumer
    }

    async fn committed(&self, partition: i32) -> Option<i64> {
        let outsider = self.consumer(&[("group.id", &self.name)]).await;
        outsider.committed(&self.name, partition).await.unwrap()
    }

    async fn send(&self, producer: &Producer, partition: i32, number: i64) -> Delivery {
        self.try_send(producer, partition, number).await.unwrap()
    }

    async fn try_send(
        &self,
        producer: &Producer,
        partition: i32,
        number: i64,
    ) -> Result<Delivery, Error> {
        let record = ProducerRecord::new(&self.name).partition(partition);
        producer.send(record.value(&number.to_be_bytes())).await
    }

    /// In one batch.
    async fn fill(&self, partition: i32, numbers: std::ops::Range<i64>) {
        let producer = self.producer(&[("linger.ms", "60000")]).await;
        for number in numbers {
            self.send(&producer, partition, number).await;
        }
        producer.flush().await.unwrap();
    }
}

fn numbers(records: Records<'_>) -> Vec<i64> {
    records.map(|it| i64::from_be_bytes(it.unwrap().value.unwrap().try_into().unwrap())).collect()
}

pub async fn read_numbers(consumer: &mut Consumer, count: usize) -> Vec<i64> {
    let mut read = Vec::new();
    while read.len() < count {
        read.extend(numbers(
            consumer.poll(WAIT_TIMEOUT).await.unwrap().expect("records are missing"),
        ));
    }
    read
}

fn is_broker_error<T>(result: Result<T, Error>, expected: ResponseError) -> bool {
    matches!(result, Err(Error::Broker { code, .. }) if code == expected.code())
}

/// Repeats a step that waits for a moment, until it holds.
async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds().await {
        assert!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
    }
}
