//! Internal to Ringmill: segments, indexes, the journal, the tail cache, recovery, retention
//! and compaction.
//!
//! Each shard has one [`Store`] for each log directory, and one [`Log`] for each partition that it
//! owns. Neither ever leaves its shard. Nothing here knows sockets or leaders, and nothing here is
//! a stable interface.
//!
//! A batch passes four points, and each is a position in its log:
//!
//! | Point | The batch is | Then |
//! |---|---|---|
//! | appended | in the tail cache | it has its offsets |
//! | stored | in the journal or its segment, as [`Durability`] demands | it may be acknowledged, and read once the other replicas have it |
//! | written | in its segment | the cache may drop it; once fsynced, so may the journal |
//! | checkpointed | fsynced, indexed and in the producer snapshot | recovery does not read it |

mod config;
mod crc_repair;
mod dir_cleanup;
mod directory;
mod error;
mod journal;
mod log;
mod peers;
mod quarantine;
mod reserve;
mod resources;
mod store;
mod stores;
mod unfinished_moves;
mod window;

pub use config::{
    CacheLimits, CompactionBudget, CompactionConfig, Durability, LogConfig, LogSpec,
    RetentionLimits, StoreConfig, Tiering,
};
pub use dir_cleanup::{LogDirContents, clean_up_log_dir, finish_restarts};
pub use directory::{JOURNAL_DIR, partition_name, remove_damaged};
pub use error::{AppendError, ReadError, StorageError, Unavailable};
pub use journal::{missing_journals, read_journals};
pub use log::{
    AbortedTxn, Appended, CONCURRENT_LOGS, CopyProgress, FetchIsolation, Fetched, FutureLog,
    IdleWatcher, Log, LogChange, LogSnapshot, OffsetIndex, OffsetPosition, PartitionFiles,
    ProducerView, ReadLimit, RemoteLog, Retain, SegmentEnd, ShardCheckpoint, TieredLog,
    TimestampMatch, Uploaded, VerifyReport, Watch, pending_logs, read_segment,
};
pub use peers::StorePeers;
pub use quarantine::remove_quarantined;
pub use reserve::{Reserve, Unwritten};
pub use resources::{Activity, SpacePriority};
pub use store::{Cut, Replayable, ScrubConfig, Store};
pub use stores::Stores;
pub use unfinished_moves::resolve_moves;
