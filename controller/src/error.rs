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
    #[error("cannot read {}: {reason}", path.display())]
    LogDamaged { path: PathBuf, reason: String },
    /// Its checksums hold, so a later release may have written it.
    #[error("cannot read {}: {reason}", path.display())]
    Unreadable { path: PathBuf, reason: String },
    #[error(
        "the metadata log {} is missing, but this node has been part of a cluster; \
         restore it unless other controllers have the metadata",
        path.display()
    )]
    LogMissing { path: PathBuf },
    #[error(
        "the metadata log {} belongs to node {node_id} with directory id {directory_id}, \
         and not to this log directory",
        path.display()
    )]
    ForeignLog { path: PathBuf, node_id: BrokerId, directory_id: UniqueId },
    #[error("the metadata log {} lacks entries that this node has acknowledged", path.display())]
    LogRolledBack { path: PathBuf },
    #[error("the quorum has gone on without entries that this node's metadata log has committed")]
    LogDiverged,
    /// The caller starts the node anew, since a broker cannot take back what it has applied.
    #[error("this node has metadata that the quorum does not have, and starts again")]
    MustRestart,
    #[error(
        "this node's data belongs to cluster {own}, and its controllers to cluster {theirs}; \
         correct controller.quorum.voters, or set log.dirs to an empty directory"
    )]
    OtherCluster { own: UniqueId, theirs: UniqueId },
    #[error(
        "this node is one of several voters and lists no other, so it would bootstrap a second cluster \
         if it lost its disk; list them all in controller.quorum.voters"
    )]
    ListsOnlyItself,
    #[error(
        "{0} is this node's address in the settings, and another node answers there; give each its own node.id and address"
    )]
    AddressTaken(crate::metadata::Endpoint),
    #[error("the controller refuses this node: {0}")]
    Refused(#[from] crate::requests::Refusal),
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
