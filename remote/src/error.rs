//! Why the bucket cannot be written or read.

use std::{fmt::Display, io, ops::Range};

use ringmill_core::Offset;
use ringmill_storage::{AppendError, ReadError, Unavailable};

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// The cause may quote whatever a server has sent.
    #[error("cannot {verb} {key}: {}", cause.to_string().replace(char::is_control, " "))]
    Store { verb: &'static str, key: String, cause: io::Error },
    #[error("{0} is missing")]
    Missing(String),
    #[error("{key} is unreadable: {reason}")]
    Damaged { key: String, reason: String },
    #[error("a later leader, or a cluster that was restored from the bucket, has taken over")]
    Fenced,
    #[error(
        "neither the bucket nor this broker has the records from {} to {}; check \
         ringmill.remote.url, bring the objects back, or give those records up with kafka-delete-records",
        .0.start, .0.end
    )]
    Gap(Range<Offset>),
    #[error("this broker has yet to confirm that the bucket is this cluster's")]
    Unclaimed,
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl RemoteError {
    pub fn damaged(key: &str, reason: impl Display) -> RemoteError {
        RemoteError::Damaged { key: key.to_owned(), reason: reason.to_string() }
    }
}
