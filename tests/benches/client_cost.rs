//! The CPU that a record costs in our client and in librdkafka, with the same settings.
//!
//!     .ci/full client
//!
//! A real broker runs on one core and this process on another. The figure is the CPU time of the
//! whole process, all threads and the kernel's share included.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use rdkafka::{
    ClientConfig, ClientContext, Message,
    consumer::{BaseConsumer, Consumer as _},
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext},
};
use ringmill_client::{Admin, Config, Consumer, NewTopic, Producer, ProducerRecord};
use ringmill_tests::{Setup, WAIT_TIMEOUT};
use rustix::thread::{CpuSet, sched_setaffinity};

const RUNS: usize = 3;
/// Both are asked for the same.
const PRODUCER: [(&str, &str); 3] =
    [("acks", "all"), ("enable.idempotence", "true"), ("linger.ms", "5")];
const CONSUMER: [(&str, &str); 3] = [
    ("auto.offset.reset", "earliest"),
    ("check.crcs", "true"),
    ("isolation.level", "read_committed"),
];

struct Workload {
    name: &'static str,
    records: u64,
    value_bytes: usize,
    batch_bytes: &'static str,
    codec: &'static str,
    /// Records have keys if there are several.
    partitions: i32,
}

const SMALL: Workload = Workload {
    name: "100 B, 16 KiB batches",
    records: 1_000_000,
    value_bytes: 100,
    batch_bytes: "16384",
    codec: "none",
    partitions: 1,
};
const LARGE: Workload =
    Workload { name: "1 KiB, 16 KiB batches", records: 300_000, value_bytes: 1024, ..SMALL };
const WORKLOADS: [Workload; 6] = [
    SMALL,
    LARGE,
    Workload { name: "100 B, 1 MB batches", batch_bytes: "1000000", ..SMALL },
    Workload { name: "1 KiB, 1 MB batches", batch_bytes: "1000000", ..LARGE },
    Workload { name: "100 B, keyed, 100 partitions", partitions: 100, ..SMALL },
    Workload { name: "1 KiB, lz4", codec: "lz4", ..LARGE },
];

struct Trial<'a> {
    workload: &'a Workload,
    servers: &'a str,
    topic: String,
    /// Values are windows into it.
    text: &'a [u8],
}

fn main() {
    let cpus = ringmill_core::runtime::native::allowed_cpus().unwrap();
    pin(cpus[0]);
    let setup = Setup::new().set("ringmill.shards", 1).set("group.initial.rebalance.delay.ms", 0);
    let broker = setup.unset("ringmill.journal.bytes").start();
    pin(cpus[cpus.len() - 1]);
    let mut random = fastrand::Rng::with_seed(1);
    let field = |_| format!(r#"{{"user":{},"amount":{}}},"#, random.u32(..), random.u16(..));
    let (text, servers) = ((0..50_000).map(field).collect::<String>(), broker.address.to_string());

    println!(
        "CPU µs per record, the median of {RUNS} runs; librdkafka {}\n",
        rdkafka::util::get_rdkafka_version().1
    );
    println!("| Workload | Producer | librdkafka | Ratio | Consumer | librdkafka | Ratio |");
    println!("|---|---|---|---|---|---|---|");
    for (row, workload) in WORKLOADS.iter().enumerate() {
        let runs = [(); RUNS].map(|()| {
            let trial = |client| {
                let topic = format!("{client}-{row}-{}", fastrand::u32(..));
                Trial { workload, servers: &servers, topic, text: text.as_bytes() }
            };
            let ours = trial("ours").measure(Trial::produce, Trial::consume);
            [
                ours,
                trial("theirs")
                    .measure(Trial::produce_with_librdkafka, Trial::consume_with_librdkafka),
            ]
        });
        print!("| {} |", workload.name);
        for role in 0..2 {
            let [ours, theirs] = [0, 1].map(|client| {
                let mut costs = runs.map(|run| run[client][role]);
                costs.sort_by(f64::total_cmp);
                costs[RUNS / 2]
            });
            print!(" {ours:.3} | {theirs:.3} | {:.2}x |", ours / theirs);
        }
        println!();
    }
}

fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).unwrap();
}

fn cpu_micros() -> f64 {
    cpu_time::ProcessTime::now().as_duration().as_secs_f64() * 1e6
}

#[derive(Default)]
struct Counting(AtomicU64);

impl ClientContext for Counting {}

impl ProducerContext for Counting {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_ok().into(), Ordering::Relaxed);
    }
}

impl Trial<'_> {
    /// `consume` gives the bytes of the values that it read.
    fn measure(&self, produce: fn(&Self), consume: fn(&Self) -> u64) -> [f64; 2] {
        let Workload { records, value_bytes, partitions, .. } = *self.workload;
        let admin = async || Admin::new(&self.config(&[])).await.unwrap();
        let topic = NewTopic::new(&self.topic).partitions(partitions);
        ringmill_client::run(async { admin().await.create_topic(topic).await.unwrap() }).unwrap();
        let start = cpu_micros();
        produce(self);
        let produced = cpu_micros();
        assert_eq!(consume(self), records * value_bytes as u64);
        let consumed = cpu_micros();
        ringmill_client::run(async { admin().await.delete_topic(&self.topic).await.unwrap() })
            .unwrap();
        [produced - start, consumed - produced].map(|micros| micros / records as f64)
    }

    fn records(&self) -> impl Iterator<Item = (Option<[u8; 8]>, &[u8])> {
        let Workload { records, value_bytes, partitions, .. } = *self.workload;
        let values = self.text.chunks_exact(value_bytes).cycle();
        (0..records).map(move |number| (partitions > 1).then(|| number.to_be_bytes())).zip(values)
    }

    fn producer_properties(&self) -> Vec<(&str, &str)> {
        let Workload { batch_bytes, codec, .. } = *self.workload;
        [&PRODUCER[..], &[("batch.size", batch_bytes), ("compression.type", codec)]].concat()
    }

    fn config(&self, properties: &[(&str, &str)]) -> Config {
        let config = Config::new().set("bootstrap.servers", self.servers);
        properties.iter().fold(config, |config, &(name, value)| config.set(name, value))
    }

    fn their_config(&self, properties: &[(&str, &str)]) -> ClientConfig {
        let all = properties.iter().copied().chain([("bootstrap.servers", self.servers)]);
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Each delivery is awaited, as each of librdkafka's is reported.
    fn produce(&self) {
        let main = async {
            let producer = Producer::new(&self.config(&self.producer_properties())).await.unwrap();
            let mut deliveries = std::collections::VecDeque::new();
            for (key, value) in self.records() {
                let record = ProducerRecord::new(&self.topic).value(value);
                let record = key.as_ref().map_or(record, |key| record.key(key));
                deliveries.push_back(producer.send(record).await.unwrap());
                // librdkafka's own limit on its queue.
                if deliveries.len() > 100_000 {
                    deliveries.pop_front().unwrap().await.unwrap();
                }
            }
            for delivery in deliveries {
                delivery.await.unwrap();
            }
        };
        ringmill_client::run(main).unwrap();
    }

    fn produce_with_librdkafka(&self) {
        let config = self.their_config(&self.producer_properties());
        let producer: BaseProducer<_> = config.create_with_context(Counting::default()).unwrap();
        for (key, value) in self.records() {
            let mut record = BaseRecord::<[u8; 8], _>::to(&self.topic).payload(value);
            record.key = key.as_ref();
            while let Err((error, back)) = producer.send(record) {
                assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
                producer.poll(Duration::from_millis(5));
                record = back;
            }
        }
        producer.flush(WAIT_TIMEOUT).unwrap();
        assert_eq!(producer.context().0.load(Ordering::Relaxed), self.workload.records);
    }

    fn consume(&self) -> u64 {
        let main = async {
            let config = self.config(&CONSUMER).set("group.id", &self.topic);
            let mut consumer = Consumer::new(&config).await.unwrap();
            consumer.subscribe(&[&self.topic]).unwrap();
            let (mut count, mut bytes) = (0, 0);
            while count < self.workload.records {
                for record in consumer.poll(WAIT_TIMEOUT).await.unwrap().unwrap() {
                    count += 1;
                    bytes += record.unwrap().value.unwrap().len() as u64;
                }
            }
            consumer.close().await.unwrap();
            bytes
        };
        ringmill_client::run(main).unwrap()
    }

    fn consume_with_librdkafka(&self) -> u64 {
        let mut config = self.their_config(&CONSUMER);
        // By default it sleeps for a second whenever its queue is full.
        config.set("group.id", &self.topic).set("fetch.queue.backoff.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&[&self.topic]).unwrap();
        let messages = consumer.iter().take(self.workload.records as usize);
        messages.map(|message| message.unwrap().payload().unwrap().len() as u64).sum()
    }
}
