//! What the broker tells storage.

use std::{path::PathBuf, sync::Arc};

use ringmill_core::{
    LeaderEpoch, PartitionId, ShardId, batch::CompressionLevels, planted::Bug, runtime::Access,
};

use crate::{Reserve, Unwritten, peers::StorePeers};

/// When a record counts as stored. No mode counts our own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Once it is fsynced: it survives a power cut.
    Sync,
    /// Once its direct write has completed: it survives the process.
    Write,
}

impl Durability {
    /// How to open a file so that a completed write is stored. A write that fsyncs itself saves a
    /// second request, and the thread that io_uring would run it on.
    pub(crate) fn access(self) -> Access {
        match self {
            Durability::Sync if Bug::SkippedSync.is_planted() => Access::Write,
            Durability::Sync => Access::WriteSynced,
            Durability::Write => Access::Write,
        }
    }
}

/// One shard's part of one log directory. Every size is that shard's own.
#[derive(Clone, Debug)]
pub struct StoreConfig {
    pub dir: PathBuf,
    pub shard: ShardId,
    pub shard_count: usize,
    pub durability: Durability,
    pub cache: CacheLimits,
    /// While slow consumers hold this much in read buffers, reads from the disk shrink.
    pub read_buffer_bytes: usize,
    pub journal_bytes: u64,
    pub max_open_segments: usize,
    /// For the whole directory: appends are refused when less would be left.
    pub min_free_bytes: u64,
    /// These three are the same for all shards.
    pub unwritten: Unwritten,
    pub reserve: Reserve,
    pub peers: Arc<StorePeers>,
    pub producer_expiration_ms: i64,
    /// With this much to commit, a partition skips the journal and writes its segment.
    pub direct_commit_bytes: u64,
    /// With this much only in the journal, a partition writes its segment in the background.
    pub write_behind_bytes: u64,
    /// Recovery points advance so that recovery scans about this much at most.
    pub recovery_bytes: u64,
}

impl StoreConfig {
    pub const DIRECT_COMMIT_BYTES: u64 = 64 << 10;
    pub const WRITE_BEHIND_BYTES: u64 = 256 << 10;
    pub const RECOVERY_BYTES: u64 = 512 << 20;
}

#[derive(Clone, Copy, Debug)]
pub struct CacheLimits {
    pub most_bytes: u64,
    /// What it keeps while no reader misses it.
    pub least_bytes: u64,
    /// What may wait beyond that, to be written to its segment in larger pieces.
    pub unwritten_bytes: u64,
}

impl CacheLimits {
    /// For one of the `stores` that share `most_bytes`.
    pub fn share_of(most_bytes: u64, stores: u64) -> CacheLimits {
        let most_bytes = most_bytes / stores;
        CacheLimits {
            most_bytes,
            least_bytes: ((16 << 20) / stores).max(2 << 20).min(most_bytes / 4),
            unwritten_bytes: (192 << 20) / stores,
        }
    }

    /// The rest is for entries on their way out, so that commits need not wait.
    pub(crate) fn most_target(&self) -> u64 {
        self.most_bytes - self.most_bytes / 8
    }

    pub(crate) fn least_target(&self) -> u64 {
        self.least_bytes.min(self.most_target())
    }
}

/// The topic settings of the same names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogConfig {
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u32,
    pub index_interval_bytes: u32,
    /// Both are `None` for no limit, and unless `cleanup.policy` has `delete`.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// Set if `cleanup.policy` has `compact`.
    pub compaction: Option<CompactionConfig>,
    pub compression_levels: CompressionLevels,
    /// No setting. Batches of earlier epochs are from another cluster, whose producer ids mean
    /// nothing here. Zero unless the log is a mirror, was one, or was restored from a bucket.
    pub first_own_epoch: LeaderEpoch,
    pub tiering: Tiering,
}

impl LogConfig {
    /// The `first_own_epoch` of a mirror that has not been promoted.
    pub const NO_OWN_EPOCH: LeaderEpoch = LeaderEpoch(i32::MAX);
}

/// What a log has to do with the bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tiering {
    #[default]
    Off,
    /// With the limits for segments that the bucket has too. A compacted log has none.
    On(RetentionLimits),
    /// `remote.log.copy.disable`: nothing more is uploaded.
    ReadOnly,
    /// Off, with `remote.log.delete.on.disable`.
    Deleting,
}

impl Tiering {
    /// Whether the records in the bucket are part of the log.
    pub fn is_enabled(self) -> bool {
        matches!(self, Tiering::On(_) | Tiering::ReadOnly)
    }
}

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetentionLimits {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

impl RetentionLimits {
    /// Whether the oldest segment may go, if `remaining_bytes` would be left.
    pub fn allow_deletion(self, now_ms: Option<i64>, newest_ms: i64, remaining_bytes: u64) -> bool {
        self.ms.zip(now_ms).is_some_and(|(limit, now_ms)| now_ms.saturating_sub(newest_ms) > limit)
            || self.bytes.is_some_and(|limit| remaining_bytes >= limit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionConfig {
    pub delete_retention_ms: i64,
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
}

/// What one compaction may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionBudget {
    pub map_bytes: usize,
    /// How full the map may get.
    pub load_factor: f64,
    /// The size of each read and each write.
    pub io_bytes: usize,
    pub io_bytes_per_second: f64,
}

/// A partition that exists, according to the metadata.
#[derive(Clone, Debug)]
pub struct LogSpec {
    pub id: PartitionId,
    /// A legal topic name, and thus a safe file name.
    pub topic: String,
    /// No batch is of a later one. A batch's CRC does not cover its epoch, so this must.
    pub leader_epoch: LeaderEpoch,
    pub config: LogConfig,
}
