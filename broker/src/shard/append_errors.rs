//! Kafka's error code for each way in which an append can fail.

use kafka_protocol::ResponseError;
use ringmill_replication::error_for_unavailable;
use ringmill_storage::AppendError;

pub fn error_for_append(cause: AppendError) -> ResponseError {
    match cause {
        AppendError::Unavailable(unavailable) => error_for_unavailable(unavailable),
        AppendError::DiskFull => ResponseError::KafkaStorageError,
        AppendError::LargerThanSegment { .. } => ResponseError::RecordListTooLarge,
        AppendError::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
        AppendError::OutOfOrder { .. } => ResponseError::OutOfOrderSequenceNumber,
        AppendError::Mirror => ResponseError::PolicyViolation,
        AppendError::BadCopy(_) => ResponseError::CorruptMessage,
        AppendError::InTransaction | AppendError::NotInTransaction => {
            ResponseError::InvalidTxnState
        }
        AppendError::StaleCoordinatorEpoch { .. } => ResponseError::TransactionCoordinatorFenced,
    }
}
