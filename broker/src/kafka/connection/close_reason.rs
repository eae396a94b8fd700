//! The reasons to close a connection.

use std::io;

use kafka_protocol::ResponseError;
use ringmill_net::FrameError;

use super::sasl::AuthenticationError;
use crate::kafka::message::RequestError;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("it has failed to re-authenticate: {0}")]
    SaslServer(#[from] AuthenticationError),
    #[error("its session has ended, and it has not re-authenticated")]
    Expired,
    #[error("it was idle for longer than connections.max.idle.ms")]
    Idle,
    #[error("this broker's disk has stalled")]
    Stalled,
    #[error("it is slow to send a large request, and others wait for the memory")]
    SlowRequest,
    #[error("it does not read its replies, and they hold too much memory")]
    UnreadReplies,
    #[error("a Produce with acks=0 failed with {0}, and closing is the only way to tell it")]
    SilentProduceFailed(ResponseError),
}
