//! Idempotent producers with `acks=all` that go on through faults, and the check of what they left.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use ringmill_client::{Config, Producer, ProducerRecord};
use ringmill_core::runtime::native;

use super::{
    Topic, WAIT_TIMEOUT,
    batches::{Stored, noise},
    wait_until,
};

pub const PARTITIONS: i32 = 6;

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
    fn start(index: usize, servers: &str, topic: &Topic) -> Running {
        let (load, progress) = (&LOADS[index], Arc::<Progress>::default());
        let config = Config::new()
            .set("bootstrap.servers", servers)
            .set("batch.size", load.batch_bytes)
            .set("compression.type", load.codec)
            .set("delivery.timeout.ms", WAIT_TIMEOUT.as_millis())
            // A paused broker is given up on soon.
            .set("request.timeout.ms", 2000)
            .set("retry.backoff.ms", 10);
        let (topic, shared) = (topic.name.to_string(), progress.clone());
        let thread = thread::spawn(move || {
            let run = native::run(native::Options::default(), async |runtime, network| {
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

/// The first `count` of the loads, at once.
pub struct Traffic(Vec<Running>);

/// By load, the offset that each record was acknowledged with.
pub struct Acknowledged(Vec<Vec<i64>>);

impl Traffic {
    pub fn start(count: usize, servers: &str, topic: &Topic) -> Traffic {
        Traffic((0..count).map(|index| Running::start(index, servers, topic)).collect())
    }

    /// Waits until each load has had some more records acknowledged, in every partition.
    #[track_caller]
    pub fn flow(&self, rng: &mut fastrand::Rng) {
        let goal = |(running, load): (&Running, &Load)| {
            running.acknowledged() + 5 * PARTITIONS as u64 + rng.u64(..load.records_per_round)
        };
        let goals = Vec::from_iter(self.0.iter().zip(&LOADS).map(goal));
        wait_until("acknowledgements", || {
            self.0.iter().zip(&goals).all(|(running, &goal)| running.acknowledged() >= goal)
        });
    }

    pub fn stop(mut self) -> Acknowledged {
        let running = std::mem::take(&mut self.0);
        running.iter().for_each(|running| running.progress.should_stop.store(true, Relaxed));
        Acknowledged(running.into_iter().map(|running| running.thread.join().unwrap()).collect())
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.0.iter().for_each(|running| running.progress.should_stop.store(true, Relaxed));
    }
}

impl Acknowledged {
    /// `log` must have each acknowledged record of the partition once, in order, and no other.
    pub fn assert_all_in(&self, partition: i32, log: &[Stored]) {
        let mut expected_count = 0;
        for (index, offsets) in self.0.iter().enumerate() {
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
    }
}
