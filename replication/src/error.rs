//! Why a controller cannot start, or cannot go on.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use ringmill_core::{BrokerId, UniqueId};

#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("the metadata log's disk failed: {0}")]
    Disk(#[from] io::Error),
    /// Synced data is damaged, or a later release wrote it.
    #[error("cannot read {}: {reason}", path.display())]
    Unreadable { path: PathBuf, reason: String },
    #[error(
        "the metadata log {} is missing, but this node has been part of a cluster; \
         restore it, or empty the data directory to start a new cluster",
        path.display()
    )]
    LogMissing { path: PathBuf },
    #[error(
        "the metadata log {} belongs to {voters}, not to node {node_id} with directory id \
         {directory_id}",
        path.display()
    )]
    NotTheVoter { path: PathBuf, voters: String, node_id: BrokerId, directory_id: UniqueId },
    #[error("the controller quorum failed: {0}")]
    Raft(#[from] raft::Error),
}

impl ControllerError {
    pub(crate) fn unreadable(path: &Path, reason: impl fmt::Display) -> ControllerError {
        ControllerError::Unreadable { path: path.to_owned(), reason: reason.to_string() }
    }
}
