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
//! | written | in its segment | the cache may drop it; once synced, so may the journal |
//! | checkpointed | synced, indexed and in the producer snapshot | recovery does not read it |

mod config;
mod crc;
mod dir_cleanup;
mod directory;
mod journal;
mod log;
mod quarantine;
mod reserve;
mod store;
mod stores;
mod window;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use config::{CompactionBudget, CompactionConfig, Durability, LogConfig, LogSpec, StoreConfig};
pub use dir_cleanup::{LogDirContents, clean_up_log_dir};
pub use directory::remove_damaged;
pub use journal::{JOURNAL_DIR, missing_journals, read_journals};
pub use log::{
    AbortedTxn, AppendError, Appended, FetchIsolation, Fetched, Log, OffsetIndex, OffsetPosition,
    PartitionFiles, ProducerView, ReadError, ReadLimit, Retain, SegmentEnd, TimestampMatch,
    Unavailable, VerifyReport, Watch, read_segment,
};
pub use quarantine::remove_quarantined;
pub use reserve::Reserve;
pub use store::{
    Activity, CONCURRENT_LOGS, Replayable, ScrubConfig, SpacePriority, Store, Unwritten,
};
pub use stores::Stores;

/// Why a store or a log cannot be opened, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Data that was synced is no longer as it was written.
    #[error("{path:?} is damaged: {reason}")]
    Damaged { path: PathBuf, reason: String },
    #[error("{path:?} has format version {version}, which a later release of Ringmill wrote")]
    NewerFormat { path: PathBuf, version: u32 },
    /// The first failed write or sync. Nothing is written after it.
    #[error("the log directory is offline: {0}")]
    Offline(String),
}

impl StorageError {
    fn damaged(path: impl Into<PathBuf>, reason: impl ToString) -> StorageError {
        StorageError::Damaged { path: path.into(), reason: reason.to_string() }
    }

    /// What cannot be read is as good as damaged, unless the fault is the host's.
    fn unreadable(path: &Path) -> impl Fn(io::Error) -> StorageError {
        move |error| match ringmill_core::runtime::is_shortage(&error) {
            true => error.into(),
            false => StorageError::damaged(path, error),
        }
    }
}
