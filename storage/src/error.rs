//! The errors of stores and logs.

use std::{
    io,
    path::{Path, PathBuf},
};

use ringmill_core::Offset;

/// Why a store or a log cannot be opened, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Data that was fsynced is no longer as it was written.
    #[error("{path:?} is damaged: {reason}")]
    Damaged { path: PathBuf, reason: String },
    #[error("{path:?} has format version {version}, which a later release of Ringmill wrote")]
    NewerFormat { path: PathBuf, version: u32 },
    #[error(
        "{path:?} has format version {version}, which predates the first release of Ringmill; \
         remove it to have it rebuilt from the log"
    )]
    OlderFormat { path: PathBuf, version: u32 },
    /// The first failed write or fsync. Nothing is written after it.
    #[error("the log directory is offline: {0}")]
    Offline(String),
}

impl StorageError {
    pub(crate) fn damaged(path: impl Into<PathBuf>, reason: impl ToString) -> StorageError {
        StorageError::Damaged { path: path.into(), reason: reason.to_string() }
    }

    /// What cannot be read is as good as damaged, unless the fault is the host's.
    pub(crate) fn unreadable(path: &Path) -> impl Fn(io::Error) -> StorageError {
        move |error| match ringmill_core::runtime::is_shortage(&error) {
            true => error.into(),
            false => StorageError::damaged(path, error),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("the partition was deleted or closed")]
    Closed,
    #[error("the log directory is offline")]
    Offline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("the disk is nearly full")]
    DiskFull,
    #[error("the batch is larger than segment.bytes, which is {limit}")]
    LargerThanSegment { limit: u32 },
    #[error("the producer's epoch is older than its current one, {current}")]
    StaleProducerEpoch { current: i16 },
    #[error("the batch starts at sequence {received}, and {expected} is next")]
    OutOfOrder { expected: i32, received: i32 },
    #[error("the producer has an open transaction, and the batch is not part of it")]
    InTransaction,
    #[error("the partition is not part of the producer's transaction")]
    NotInTransaction,
    #[error("the coordinator's epoch is older than its current one, {current}")]
    StaleCoordinatorEpoch { current: i32 },
    #[error("the topic is a mirror, and takes no writes until `ringmill link promote` has run")]
    Mirror,
    #[error("the batch for offset {0} is damaged, or does not continue the log")]
    BadCopy(Offset),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the batch that holds offset {0} is damaged")]
    Damaged(Offset),
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It says nothing about the replica's own files.
    #[error("the bucket cannot be read: {0}")]
    Remote(String),
}
