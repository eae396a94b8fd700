//! What can go wrong.

use std::sync::Arc;

use kafka_protocol::ResponseError;

/// Why a call failed, or a record was not delivered.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A property is missing, unknown or unsupported, or has a bad value.
    #[error("{name}: {reason}")]
    #[non_exhaustive]
    Config {
        /// The property.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A broker could not be reached, or its connection failed.
    #[error("{address}: {reason}")]
    #[non_exhaustive]
    Connection {
        /// The broker's host and port.
        address: String,
        /// How it failed.
        reason: String,
    },
    /// A broker refuses this client's credentials, or the client its certificate. It is not
    /// retried.
    #[error("{address}: {reason}")]
    #[non_exhaustive]
    Authentication {
        /// The broker's host and port.
        address: String,
        /// What was refused.
        reason: String,
    },
    /// A broker does not offer a request in any version that this client can use.
    #[error("{address}: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// The broker's host and port.
        address: String,
        /// Which request.
        reason: String,
    },
    /// A broker answered with an error.
    #[error("{message} (error code {code})")]
    #[non_exhaustive]
    Broker {
        /// The code from Kafka's protocol.
        code: i16,
        /// The broker's explanation, or else the code's name.
        message: String,
    },
    /// A time limit passed. A record that timed out may have been written all the same.
    #[error("{limit} has passed{}", last.as_ref().map(|last| format!(": {last}")).unwrap_or_default())]
    #[non_exhaustive]
    TimedOut {
        /// The property that sets the limit.
        limit: &'static str,
        /// The last error that was retried.
        last: Option<Box<Error>>,
    },
    /// A record can never be sent.
    #[error("a record of {bytes} bytes, with its framing, exceeds {limit}")]
    #[non_exhaustive]
    RecordTooLarge {
        /// The size of a batch that holds only this record.
        bytes: usize,
        /// The property that sets the limit.
        limit: &'static str,
    },
    /// The topic has no such partition, or it is not assigned to this consumer.
    #[error("partition {partition} of {topic} does not exist or is not assigned")]
    #[non_exhaustive]
    UnknownPartition {
        /// The topic's name.
        topic: String,
        /// The partition's number.
        partition: i32,
    },
    /// Fetched records are damaged.
    #[error("{topic}-{partition} is corrupt at offset {offset}: {reason}")]
    #[non_exhaustive]
    Corrupt {
        /// The topic's name.
        topic: String,
        /// The partition's number.
        partition: i32,
        /// Where the damaged batch starts.
        offset: i64,
        /// What is wrong with it.
        reason: String,
    },
    /// The producer was dropped first. The record may have been written all the same.
    #[error("the producer was dropped before the record was acknowledged")]
    Closed,
    /// A serializer refused a key or a value.
    #[error("a record cannot be serialized: {cause}")]
    #[non_exhaustive]
    Serialization {
        /// The serializer's error.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// A deserializer refused a key or a value.
    #[error("offset {offset} of {topic}-{partition} cannot be deserialized: {cause}")]
    #[non_exhaustive]
    Deserialization {
        /// The topic's name.
        topic: String,
        /// The partition's number.
        partition: i32,
        /// The record's offset.
        offset: i64,
        /// The deserializer's error.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// The group has no offset for a partition, and `auto.offset.reset` is `none`.
    #[error("the group has no offset for {topic}-{partition}, and auto.offset.reset is none")]
    #[non_exhaustive]
    NoOffset {
        /// The topic's name.
        topic: String,
        /// The partition's number.
        partition: i32,
    },
    /// Records that were read are gone from the log, as after an unclean election or when the topic
    /// is created again, and `auto.offset.reset` is `none`. With any other value, reading goes on
    /// from `offset`.
    #[error("{topic}-{partition} has lost the records that were read from offset {offset} on")]
    #[non_exhaustive]
    Truncated {
        /// The topic's name.
        topic: String,
        /// The partition's number.
        partition: i32,
        /// The first offset whose record differs from the one that was read.
        offset: i64,
    },
    /// Offsets were not committed, because their partitions may belong to another member by now.
    /// Polling goes on, and joins the group again.
    #[error("the offsets were not committed: the group has other members, or is rebalancing")]
    Rebalanced,
    /// A newer client has taken this one's `transactional.id` or `group.instance.id`.
    #[error("a newer client has taken this one's id")]
    Fenced,
    /// The transaction cannot be committed. Abort it, and the producer can be used again.
    #[error("the transaction must be aborted: {cause}")]
    #[non_exhaustive]
    MustAbort {
        /// What failed. [`Error::Fenced`] here may also mean that `transaction.timeout.ms` passed.
        cause: Box<Error>,
    },
    /// The record's transaction was aborted before the record was acknowledged.
    #[error("the record's transaction was aborted")]
    Aborted,
    /// The call does not suit the state that the client is in.
    #[error("{reason}")]
    #[non_exhaustive]
    Misuse {
        /// What should have been done.
        reason: &'static str,
    },
    /// A blocking client could not start its thread or its executor.
    #[error("{reason}")]
    #[non_exhaustive]
    Executor {
        /// Why not.
        reason: String,
    },
}

impl Error {
    /// Turns a response's error code into a result.
    pub(crate) fn check(code: i16, message: Option<&str>) -> Result<(), Error> {
        ResponseError::try_from_code(code).map_or(Ok(()), |error| {
            let message = message.filter(|message| !message.is_empty());
            Err(Error::Broker { code, message: message.map_or(error.to_string(), str::to_owned) })
        })
    }

    pub(crate) fn broker(error: ResponseError, message: impl Into<String>) -> Error {
        Error::Broker { code: error.code(), message: message.into() }
    }

    pub(crate) fn timed_out(limit: &'static str, last: Option<Error>) -> Error {
        Error::TimedOut { limit, last: last.map(Box::new) }
    }

    pub(crate) fn misuse(reason: &'static str) -> Error {
        Error::Misuse { reason }
    }

    /// What a coordinator's refusal of a commit means to the application.
    pub(crate) fn of_commit(self) -> Error {
        use ResponseError as Code;
        let outdated = [
            Code::IllegalGeneration,
            Code::RebalanceInProgress,
            Code::UnknownMemberId,
            Code::FencedMemberEpoch,
        ];
        if outdated.iter().any(|&it| self.is(it)) {
            return Error::Rebalanced;
        }
        if self.is(ResponseError::FencedInstanceId) { Error::Fenced } else { self }
    }

    pub(crate) fn is(&self, error: ResponseError) -> bool {
        matches!(self, Error::Broker { code, .. } if *code == error.code())
    }

    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            Error::Connection { .. } => true,
            Error::Broker { code, .. } => {
                ResponseError::try_from_code(*code).is_some_and(|error| {
                    use ResponseError::{ConcurrentTransactions, StaleMemberEpoch};
                    // The next heartbeat brings the member's new epoch.
                    error.is_retriable()
                        || matches!(error, ConcurrentTransactions | StaleMemberEpoch)
                })
            }
            _ => false,
        }
    }
}
