//! The errors that end a node.

use std::{io, path::PathBuf};

use ringmill_config::Address;
use ringmill_controller::ControllerError;
use ringmill_net::properties::PropertyError;
use ringmill_storage::StorageError;

use crate::{
    data_dir::DataDirError,
    limits::TooFewFiles,
    services::{bucket::BucketError, metadata_publisher::PublishError},
};

/// Why a broker cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    TooFewFiles(#[from] TooFewFiles),
    #[error("cannot listen on {address}: {cause}; set `listeners` to another address")]
    Listen { address: Address, cause: io::Error },
    #[error("cannot listen on {address}: {cause}; set ringmill.http.listener to another address")]
    ListenForHttp { address: Address, cause: io::Error },
    #[error(transparent)]
    Publish(#[from] PublishError),
    #[error(
        "{0:?} are older copies of partitions that are in another of log.dirs now; move them away"
    )]
    OldCopies(Vec<PathBuf>),
    #[error("{:?} and {:?} are the same partition; move the older away", .0[0], .0[1])]
    TwoCopies([PathBuf; 2]),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Security(#[from] PropertyError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Controller(#[from] ControllerError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}
