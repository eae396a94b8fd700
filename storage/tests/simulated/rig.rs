//! A broker's storage in small: a few shards and partitions, with sizes that make rare events common.

use std::{io, rc::Rc, time::Duration};

use bytes::BytesMut;
use futures_util::future::try_join_all;
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, ShardId, UniqueId,
    batch::{Batch, BatchBuilder, Codec, ProducerStamp},
    runtime::{Runtime, sim::Simulation},
};
use ringmill_storage::{
    AppendError, Appended, CacheLimits, Durability, FetchIsolation::HighWatermark, Log, LogConfig,
    LogSpec, ReadError, ReadLimit, Replayable, Reserve, Retain, StorageError, Store, StoreConfig,
    Unwritten, clean_up_log_dir,
};

pub const ALL: ReadLimit = ReadLimit { max_bytes: usize::MAX, at_least_one: true };

/// A cache that neither grows nor shrinks.
pub fn cache_of(bytes: u64) -> CacheLimits {
    CacheLimits { most_bytes: bytes, least_bytes: bytes, unwritten_bytes: 0 }
}

/// The long form, for `.ci/full`, takes many more seeds.
pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..if std::env::var_os("RINGMILL_FULL").is_some() { quick * 25 } else { quick }
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub shards: usize,
    pub partitions: usize,
    /// The shard of the first partition. The others follow in turn.
    pub first_shard: usize,
    /// Whether it starts as a broker does: it cleans up, and new logs open before their directories.
    pub defers_dirs: bool,
    pub leader_epoch: LeaderEpoch,
    pub has_other_copy: bool,
    /// Whether a partition beyond `partitions` counts as deleted.
    pub knows_all: bool,
    pub store: StoreConfig,
    pub log: LogConfig,
}

impl Default for Setup {
    fn default() -> Setup {
        Setup {
            shards: 1,
            partitions: 1,
            first_shard: 0,
            defers_dirs: false,
            leader_epoch: LeaderEpoch(0),
            has_other_copy: false,
            knows_all: true,
            store: StoreConfig {
                dir: "/data".into(),
                shard: ShardId(0),
                shard_count: 1,
                durability: Durability::Sync,
                cache: cache_of(1 << 20),
                read_buffer_bytes: 64 << 20,
                journal_bytes: 256 << 10,
                max_open_segments: 3,
                min_free_bytes: 1 << 20,
                unwritten: Unwritten::new(1),
                reserve: Reserve::new("/data".as_ref(), 1 << 20),
                peers: Default::default(),
                producer_expiration_ms: 86_400_000,
                direct_commit_bytes: 4000,
                write_behind_bytes: 10_000,
                recovery_bytes: 60_000,
            },
            log: LogConfig {
                segment_bytes: 30_000,
                segment_ms: 1_000_000,
                segment_index_bytes: 1 << 20,
                index_interval_bytes: 500,
                segment_jitter_ms: 0,
                retention_ms: None,
                retention_bytes: None,
                compaction: None,
                compression_levels: Default::default(),
                first_own_epoch: Default::default(),
                tiering: Default::default(),
            },
        }
    }
}

pub struct Node {
    pub runtime: Runtime,
    pub stores: Vec<Store>,
    pub logs: Vec<Rc<Log>>,
}

impl Setup {
    pub fn spec(&self, index: usize) -> LogSpec {
        let id = PartitionId { topic: UniqueId([7; 16]), index: index as i32 };
        LogSpec { id, topic: "t".into(), leader_epoch: self.leader_epoch, config: self.log }
    }

    pub fn shard_of(&self, index: usize) -> usize {
        (self.first_shard + index) % self.shards
    }

    /// Gives the partitions that have a directory afterwards.
    pub async fn clean_up(&self, runtime: &Runtime) -> io::Result<Vec<usize>> {
        let belongs = |topic: &str, index: i32| {
            (topic == "t" && (index as usize) < self.partitions)
                .then(|| self.spec(index as usize).id)
        };
        let found = clean_up_log_dir(runtime.disk(), &self.store.dir, belongs, |_| true).await?;
        Ok(found.present.iter().map(|id| id.index as usize).collect())
    }

    pub async fn start(&self, runtime: Runtime) -> Result<Node, StorageError> {
        runtime.disk().ensure_dir(&self.store.dir).await?;
        if self.defers_dirs {
            self.clean_up(&runtime).await?;
        }
        let find = |shard: usize, id: PartitionId| {
            let spec = (0..self.partitions).map(|index| self.spec(index)).find(|it| it.id == id)?;
            let is_own = self.shard_of(id.index as usize) == shard;
            Some(Replayable {
                spec,
                has_other_copy: self.has_other_copy,
                lacks_journal: false,
                is_own,
            })
        };
        let unwritten = Unwritten::new(self.shards);
        let peers = std::sync::Arc::default();
        let open_store = async |shard| {
            let config = StoreConfig {
                shard: ShardId(shard),
                shard_count: self.shards,
                unwritten: unwritten.clone(),
                peers: std::sync::Arc::clone(&peers),
                ..self.store.clone()
            };
            Store::open(runtime.clone(), config, &|id| find(shard, id), &|_| self.knows_all).await
        };
        let stores = try_join_all((0..self.shards).map(open_store)).await?;
        for (shard, store) in stores.iter().enumerate().filter(|_| self.defers_dirs) {
            let own = (0..self.partitions).filter(|&index| self.shard_of(index) == shard);
            store.prepare_logs(&Vec::from_iter(own.map(|index| self.spec(index)))).await?;
        }
        let open_log =
            async |index: usize| stores[self.shard_of(index)].open_log(&self.spec(index)).await;
        let logs = try_join_all((0..self.partitions).map(open_log)).await?;
        Ok(Node { runtime, stores, logs })
    }

    /// Starts a node and runs `scenario` on it. The node's tasks go on until the next restart.
    pub fn run<T: 'static>(
        &self,
        simulation: &Simulation,
        scenario: impl AsyncFnOnce(&Node) -> T + 'static,
    ) -> T {
        let (setup, runtime) = (self.clone(), simulation.runtime());
        let main = async move { scenario(&setup.start(runtime).await.unwrap()).await };
        simulation.run(main).expect("no crash was planned")
    }

    pub fn start_error(&self, simulation: &Simulation) -> String {
        let (setup, runtime) = (self.clone(), simulation.runtime());
        let main = async move { setup.start(runtime).await.err().expect("it started").to_string() };
        simulation.run(main).expect("no crash was planned")
    }
}

impl Node {
    pub async fn close(&self) -> Result<(), StorageError> {
        try_join_all(self.stores.iter().map(Store::close)).await.map(drop)
    }
}

/// One record for each timestamp, each with a value of `value_bytes`.
pub fn batch(timestamps: &[i64], value_bytes: usize, producer: Option<ProducerStamp>) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(&vec![timestamp as u8 | 1; value_bytes]), &[]);
    }
    builder.finish(Codec::None, producer)
}

pub fn append(log: &Log, batch: &[u8]) -> Result<Appended, AppendError> {
    let allocation_bytes = batch.len();
    let retain =
        if batch.len() > 2000 { Retain::Buffer { allocation_bytes } } else { Retain::Copy };
    log.append(BytesMut::from(batch), retain, LeaderEpoch(0), 1_800_000_000_000)
}

pub async fn store(log: &Log, batch: &[u8]) -> Appended {
    let appended = append(log, batch).unwrap();
    log.until_stored(appended.end_offset).await.unwrap();
    appended
}

/// Long enough, in simulated time, for closed segments to be completed on the disk.
pub async fn settle(node: &Node) {
    node.runtime.sleep(Duration::from_secs(3)).await;
}

/// The batches of one read.
pub async fn read(log: &Log, offset: Offset, limit: ReadLimit) -> Result<Vec<Vec<u8>>, ReadError> {
    let fetched = log.read(offset, limit, HighWatermark).await?;
    let bytes = fetched.slices.concat();
    let batches: Vec<_> = Batch::all(&bytes).map(|batch| batch.bytes().to_vec()).collect();
    assert_eq!((bytes.len(), batches.concat().len()), (fetched.bytes, fetched.bytes));
    Ok(batches)
}

pub async fn read_all(log: &Log) -> Result<Vec<Vec<u8>>, ReadError> {
    let (mut offset, mut batches) = (log.start_offset(), Vec::new());
    while offset < log.stored_offset() {
        batches.extend(read(log, offset, ReadLimit { max_bytes: 9000, ..ALL }).await?);
        offset = Batch::first(batches.last().unwrap()).unwrap().end_offset();
    }
    Ok(batches)
}

pub fn read_file(simulation: &Simulation, path: &str) -> Option<Vec<u8>> {
    let (runtime, path) = (simulation.runtime(), path.to_owned());
    simulation.run(async move { runtime.disk().read_file(path.as_ref()).await.unwrap() }).unwrap()
}

pub fn write_file(simulation: &Simulation, path: &str, bytes: Vec<u8>) {
    let (runtime, path) = (simulation.runtime(), std::path::PathBuf::from(path));
    simulation.run(async move {
        runtime.disk().ensure_dir(path.parent().unwrap()).await.unwrap();
        runtime.disk().write_end(&path, 0, bytes).await.unwrap();
    });
}

pub fn list(simulation: &Simulation, dir: &str) -> Vec<String> {
    let (runtime, dir) = (simulation.runtime(), dir.to_owned());
    let entries = simulation.run(async move { runtime.disk().list(dir.as_ref()).await.unwrap() });
    entries.unwrap().into_iter().map(|entry| entry.name).collect()
}

/// A checkpoint's file ends in its id, which is random.
pub fn without_checkpoint_id(mut file: Vec<u8>) -> Vec<u8> {
    let start = file.len().saturating_sub(24);
    if file[start..].starts_with(b"RMCI") {
        file.truncate(start);
    }
    file
}
