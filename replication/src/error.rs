//! Why a node cannot take part in its cluster.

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
         restore it, or empty the data directory",
        path.display()
    )]
    LogMissing { path: PathBuf },
    #[error(
        "the metadata log {} belongs to node {node_id} with directory id {directory_id}, \
         and not to this data directory",
        path.display()
    )]
    ForeignLog { path: PathBuf, node_id: BrokerId, directory_id: UniqueId },
    #[error(
        "the metadata log {} is older than what this node has told the quorum; \
         empty the data directory, and the node joins again",
        path.display()
    )]
    LogRolledBack { path: PathBuf },
    #[error(
        "this node's data belongs to cluster {own}, and its controllers to cluster {theirs}; \
         correct controller.quorum.voters, or set log.dirs to an empty directory"
    )]
    OtherCluster { own: UniqueId, theirs: UniqueId },
    #[error(
        "this node is one of several voters and lists no other, so it would found a second cluster \
         if it lost its disk; list them all in controller.quorum.voters"
    )]
    ListsOnlyItself,
    #[error(
        "{0} is this node's address in the settings, and another node answers there; give each its own node.id and address"
    )]
    AddressTaken(crate::metadata::Endpoint),
    #[error("the controller refuses this node: {0}")]
    Refused(#[from] crate::controller::Refusal),
    #[error("cannot follow the controller's metadata: {0}")]
    BadMetadata(String),
    #[error("the controller quorum failed: {0}")]
    Raft(#[from] raft::Error),
}

impl ControllerError {
    pub(crate) fn unreadable(path: &Path, reason: impl fmt::Display) -> ControllerError {
        ControllerError::Unreadable { path: path.to_owned(), reason: reason.to_string() }
    }
}
