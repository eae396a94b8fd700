//! Commit rounds of a real store on the simulated disk, whose own copies are part of the figures.

use std::{hint::black_box, rc::Rc};

use bytes::BytesMut;
use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use ringmill_core::{
    LeaderEpoch, PartitionId, ShardId, UniqueId, batch::Codec, runtime::sim::Simulation,
};
use ringmill_storage::{
    CacheLimits, Durability, Log, LogConfig, LogSpec, Reserve, Retain, Store, StoreConfig,
    Unwritten, read_journals,
};

use crate::records::{self, NOW_MS};

const DIR: &str = "/data";
/// For each store. So few leave all in one journal file, and write no segment.
const ROUNDS: usize = 8;

struct Rig {
    simulation: Simulation,
    _store: Store,
    logs: Rc<[Rc<Log>]>,
    batch: BytesMut,
}

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("journal");
    for (partitions, count, value_bytes) in [(3, 1, 100), (3, 16, 1024), (200, 1, 1024)] {
        let shape = format!("{partitions} batches of {count} x {value_bytes} B");
        let batch = BytesMut::from(&records::batch(count, value_bytes, Codec::None)[..]);
        let new_rig = || Rig::new(partitions, batch.clone());

        // Appends each batch, then encodes, checksums and writes the round.
        group.throughput(Throughput::Elements((ROUNDS * partitions) as u64));
        group.bench_function(BenchmarkId::new("commit", &shape), |bencher| {
            bencher.iter_batched_ref(new_rig, |rig| rig.commit(ROUNDS), BatchSize::PerIteration)
        });
    }
    let rig = Rig::new(200, BytesMut::from(&records::batch(1, 1024, Codec::None)[..]));
    rig.commit(ROUNDS);
    group.throughput(Throughput::Elements(rig.read()));
    group.bench_function("read and check", |bencher| bencher.iter(|| rig.read()));
}

impl Rig {
    fn new(partitions: usize, batch: BytesMut) -> Rig {
        let simulation = Simulation::new(1);
        let runtime = simulation.runtime();
        let opening = async move {
            runtime.disk().ensure_dir(DIR.as_ref()).await.unwrap();
            let store = Store::open(runtime, store_config(), &|_| None, &|_| true).await.unwrap();
            let mut logs = Vec::new();
            for index in 0..partitions {
                logs.push(store.open_log(&log_spec(index as i32)).await.unwrap());
            }
            (store, logs.into())
        };
        let (store, logs) = simulation.run(opening).unwrap();
        let rig = Rig { simulation, _store: store, logs, batch };
        // The first also opens the journal's file.
        rig.commit(1);
        rig
    }

    fn commit(&self, rounds: usize) {
        let (logs, batch) = (self.logs.clone(), self.batch.clone());
        let retain = Retain::plan(&mut [batch.len()].into_iter(), batch.len())(batch.len());
        self.simulation.run(async move {
            for _ in 0..rounds {
                for log in logs.iter() {
                    log.append(batch.clone(), retain, LeaderEpoch(0), NOW_MS).unwrap();
                }
                for log in logs.iter() {
                    log.until_stored(log.end_offset()).await.unwrap();
                }
            }
        });
    }

    /// As recovery does. Gives the number of batches.
    fn read(&self) -> u64 {
        let runtime = self.simulation.runtime();
        let reading = async move {
            let mut batches = 0;
            read_journals(runtime.disk(), DIR.as_ref(), |_, _| batches += 1).await.unwrap();
            black_box(batches)
        };
        self.simulation.run(reading).unwrap()
    }
}

fn store_config() -> StoreConfig {
    StoreConfig {
        dir: DIR.into(),
        shard: ShardId(0),
        shard_count: 1,
        durability: Durability::Sync,
        cache: CacheLimits::share_of(256 << 20, 1),
        read_buffer_bytes: 64 << 20,
        journal_bytes: 64 << 20,
        max_open_segments: 1024,
        min_free_bytes: 0,
        unwritten: Unwritten::new(1),
        reserve: Reserve::new(DIR.as_ref(), 0),
        peers: Default::default(),
        producer_expiration_ms: 86_400_000,
        direct_commit_bytes: StoreConfig::DIRECT_COMMIT_BYTES,
        write_behind_bytes: StoreConfig::WRITE_BEHIND_BYTES,
        recovery_bytes: StoreConfig::RECOVERY_BYTES,
    }
}

fn log_spec(index: i32) -> LogSpec {
    let config = LogConfig {
        segment_bytes: 1 << 30,
        segment_ms: i64::MAX,
        segment_jitter_ms: 0,
        segment_index_bytes: 10 << 20,
        index_interval_bytes: 4096,
        retention_ms: None,
        retention_bytes: None,
        compaction: None,
        compression_levels: Default::default(),
        first_own_epoch: Default::default(),
        tiering: Default::default(),
    };
    let id = PartitionId { topic: UniqueId([7; 16]), index };
    LogSpec { id, topic: "t".into(), leader_epoch: LeaderEpoch(0), config }
}
