//! Why a client's connection fails.

use std::io;

use crate::{decode, frame_reader::FrameError};

#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("the response is malformed: {0}")]
    Decode(#[from] decode::DecodeError),
    #[error("a response does not match the request that is next in line")]
    Unexpected,
    /// No retry can help.
    #[error("cannot make a request with API key {key}: {reason}")]
    Unsupported { key: i16, reason: String },
    /// One end does not accept the other's credentials.
    #[error("{0}")]
    Authentication(String),
}
