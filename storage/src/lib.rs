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
mod directory;
mod journal;
mod log;
mod reserve;
mod set_aside;
mod store;
mod stores;
mod sweep;
mod window;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use config::{CompactionBudget, CompactionConfig, Durability, LogConfig, LogSpec, StoreConfig};
pub use directory::remove_damaged;
pub use journal::{JOURNAL_DIR, missing_journals, read_journals};
pub use log::{
    Aborted, AppendError, Appended, Fetched, Findings, Log, Mark, OffsetIndex, PartitionFiles,
    ProducerView, Reach, ReadError, ReadLimit, Retain, SegmentEnd, TimestampMatch, Unavailable,
    Watch, read_segment,
};
pub use reserve::Reserve;
pub use set_aside::remove_set_aside;
pub use store::{Activity, CONCURRENT_LOGS, Claim, Replayable, ScrubConfig, Store, Unwritten};
pub use stores::Stores;
pub use sweep::{Swept, sweep};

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
