//! Kafka's error code for each reason to refuse a batch.

use kafka_protocol::ResponseError;
use ringmill_core::batch::{FramingError, InflateError, Rejection};
use ringmill_replication::{Misdirected, Replica, error_for_unavailable};
use ringmill_storage::{AppendError, Unavailable};

use super::messages::Refused;
use crate::shard::error_for_append;

pub fn plain(cause: impl Into<Misdirected>) -> Box<Refused> {
    let Misdirected { error, leader } = cause.into();
    Box::new(Refused { error, message: None, bad_records: Vec::new(), leader })
}

pub fn explained(error: ResponseError, reason: impl ToString) -> Box<Refused> {
    Box::new(Refused { message: Some(reason.to_string()), ..*plain(error) })
}

pub fn invalid(rejection: Rejection) -> Box<Refused> {
    let error = match &rejection {
        Rejection::Checksum
        | Rejection::Framing(FramingError::Length | FramingError::Magic(3..)) => {
            ResponseError::CorruptMessage
        }
        Rejection::TooLarge { .. } | Rejection::Inflate(InflateError::TooLarge { .. }) => {
            ResponseError::MessageTooLarge
        }
        Rejection::ZstdNotAllowed => ResponseError::UnsupportedCompressionType,
        Rejection::TimestampType | Rejection::TimestampRange { .. } => {
            ResponseError::InvalidTimestamp
        }
        Rejection::Framing(_)
        | Rejection::Invalid(_)
        | Rejection::MissingKeys { .. }
        | Rejection::Inflate(_)
        | Rejection::Malformed(_) => ResponseError::InvalidRecord,
    };
    let mut refused = explained(error, &rejection);
    refused.bad_records = match rejection {
        Rejection::TimestampRange { records, .. } => {
            let describe =
                |(index, timestamp)| (index, format!("timestamp {timestamp} is out of range"));
            records.into_iter().map(describe).collect()
        }
        Rejection::MissingKeys { records } => {
            records.into_iter().map(|index| (index, "it has no key".to_owned())).collect()
        }
        _ => Vec::new(),
    };
    refused
}

/// For an error from the verification of a transactional write.
pub fn not_verified(error: ResponseError) -> Box<Refused> {
    match error {
        // A code that every client retries, and without looking for a coordinator.
        ResponseError::CoordinatorNotAvailable => explained(
            ResponseError::NotEnoughReplicas,
            "the transaction's coordinator cannot verify this write yet",
        ),
        ResponseError::TransactionAbortable | ResponseError::InvalidTxnState => {
            explained(error, AppendError::NotInTransaction)
        }
        _ => plain(error),
    }
}

pub fn not_appended(replica: &Replica, cause: AppendError) -> Box<Refused> {
    if let AppendError::OutOfOrder { .. } = cause
        && let Err(error) = replica.check_lease()
    {
        return plain(error);
    }
    explained(error_for_append(cause), cause)
}

pub fn not_stored(cause: Unavailable) -> Box<Refused> {
    explained(error_for_unavailable(cause), cause)
}
