//! `kill -9` under load: every acknowledged record is there once, in order.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use ringmill_client::{Config, Producer, ProducerRecord};
use ringmill_core::runtime::uring;

use crate::rig::{PATIENCE, Setup, Topic, batches::noise, seeded_rng, sized, wait_until};

const PARTITIONS: i32 = 6;

/// One idempotent producer's habits. All of them write to the same partitions.
struct Load {
    record_bytes: usize,
    batch_bytes: usize,
    codec: &'static str,
    unacknowledged_records: usize,
    /// A round lasts until each load has had a random count of records, up to this, acknowledged.
    records_per_round: u64,
}

const LOADS: [Load; 3] = [
    // One small record to a batch, which goes to the journal.
    Load {
        record_bytes: 40,
        batch_bytes: 0,
        codec: "none",
        unacknowledged_records: 30,
        records_per_round: 200,
    },
    Load {
        record_bytes: 1000,
        batch_bytes: 16 << 10,
        codec: "lz4",
        unacknowledged_records: 300,
        records_per_round: 1500,
    },
    // Batches that go straight to segments, and fill one in two or three writes.
    Load {
        record_bytes: 100_000,
        batch_bytes: 700_000,
        codec: "none",
        unacknowledged_records: 30,
        records_per_round: 100,
    },
];

fn key(load: usize, number: u64) -> Vec<u8> {
    format!("{load}/{number}").into_bytes()
}

fn partition_of(number: u64) -> i32 {
    (number / 5 % PARTITIONS as u64) as i32
}

#[derive(Default)]
struct Progress {
    acknowledged: AtomicU64,
    should_stop: AtomicBool,
}

/// A load on a thread of its own. It outlives every broker, and resends what was in doubt.
struct Running {
    progress: Arc<Progress>,
    /// Gives the offset that each record was acknowledged with.
    thread: JoinHandle<Vec<i64>>,
}

impl Running {
    fn start(index: usize, address: SocketAddr, topic: &Topic) -> Running {
        let (load, progress) = (&LOADS[index], Arc::<Progress>::default());
        let config = Config::new()
            .set("bootstrap.servers", address)
            .set("batch.size", load.batch_bytes)
            .set("compression.type", load.codec)
            .set("delivery.timeout.ms", PATIENCE.as_millis())
            .set("retry.backoff.ms", 10);
        let (topic, shared) = (topic.name.to_string(), progress.clone());
        let thread = thread::spawn(move || {
            let run = uring::run(uring::Options::default(), async |runtime, network| {
                let producer = Producer::connect(&runtime, &network, &config).await.unwrap();
                produce(&producer, index, &topic, &shared).await
            });
            run.unwrap()
        });
        Running { progress, thread }
    }

    fn acknowledged(&self) -> u64 {
        assert!(!self.thread.is_finished(), "a producer gave up");
        self.progress.acknowledged.load(Relaxed)
    }
}

async fn produce(producer: &Producer, index: usize, topic: &str, progress: &Progress) -> Vec<i64> {
    let load = &LOADS[index];
    let (mut waiting, mut offsets) = (VecDeque::new(), Vec::new());
    loop {
        while waiting.len() < load.unacknowledged_records && !progress.should_stop.load(Relaxed) {
            let number = (offsets.len() + waiting.len()) as u64;
            let (key, value) = (key(index, number), noise(number, load.record_bytes));
            let record = ProducerRecord::new(topic).partition(partition_of(number));
            waiting.push_back(producer.send(record.key(&key).value(value)).await.unwrap());
        }
        let Some(oldest) = waiting.pop_front() else { return offsets };
        offsets.push(oldest.await.unwrap().offset.expect("a resent batch was forgotten"));
        progress.acknowledged.fetch_add(1, Relaxed);
    }
}

#[test]
fn every_acknowledged_record_is_there_once_and_in_order() {
    let mut rng = seeded_rng();
    let setup = Setup::new()
        .set("log.segment.bytes", 1 << 20)
        .set("ringmill.journal.bytes", 4 << 20)
        .set("ringmill.cache.bytes", 16 << 20);
    let mut broker = setup.start();
    let topic = broker.connect().create_topic(PARTITIONS);
    let running = [0, 1, 2].map(|index| Running::start(index, broker.address, &topic));

    let rounds = sized(6, 50);
    for round in 0..=rounds {
        let goals: Vec<_> = (running.iter().zip(&LOADS))
            .map(|(running, load)| running.acknowledged() + rng.u64(1..load.records_per_round))
            .collect();
        wait_until("acknowledgements", || {
            running.iter().zip(&goals).all(|(running, &goal)| running.acknowledged() >= goal)
        });
        if round < rounds {
            broker.kill();
            let next = (setup.clone())
                .set("ringmill.shards", [3, 1, 2, 4, 2][round % 5])
                .set("ringmill.durability", ["write", "write", "sync", "sync"][round % 4]);
            if round % 3 == 2 {
                // The moment is meant to be arbitrary: most often it falls within recovery.
                let mut recovering = next.spawn();
                thread::sleep(std::time::Duration::from_millis(rng.u64(10..200)));
                recovering.kill();
            }
            broker = next.start();
        }
    }
    running.iter().for_each(|running| running.progress.should_stop.store(true, Relaxed));
    let acknowledged = running.map(|running| running.thread.join().unwrap());
    broker.kill();

    let broker = setup.start();
    for partition in 0..PARTITIONS {
        let log = broker.connect().read_all(&topic, partition);
        let mut expected_count = 0;
        for (index, offsets) in acknowledged.iter().enumerate() {
            let mut previous = -1;
            for (number, &offset) in (0..).zip(offsets) {
                if partition_of(number) != partition {
                    continue;
                }
                let place = || format!("load {index}, record {number}, at {partition}@{offset}");
                let stored =
                    log.get(offset as usize).unwrap_or_else(|| panic!("{}: lost", place()));
                assert!(stored.key == Some(key(index, number)), "{}: replaced", place());
                let value = noise(number, LOADS[index].record_bytes);
                assert!(stored.value.as_deref() == Some(value), "{}: changed", place());
                assert!(offset > previous, "{}: out of order", place());
                (previous, expected_count) = (offset, expected_count + 1);
            }
        }
        assert_eq!(log.len(), expected_count, "partition {partition} holds duplicates");
        assert!(setup.segments(&topic.name, partition).len() > 1);
    }
}
