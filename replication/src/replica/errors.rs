//! How a replica's failures reach clients, as Kafka's error codes.

use kafka_protocol::ResponseError;
use ringmill_controller::metadata::Partition;
use ringmill_core::{BrokerId, LeaderEpoch};
use ringmill_storage::{ReadError, Unavailable};

/// A refusal, with the leader to turn to if that would help (KIP-951).
#[derive(Clone, Copy, Debug)]
pub struct Misdirected {
    pub error: ResponseError,
    pub leader: Option<(BrokerId, LeaderEpoch)>,
}

impl From<ResponseError> for Misdirected {
    fn from(error: ResponseError) -> Misdirected {
        Misdirected { error, leader: None }
    }
}

impl Misdirected {
    pub fn to_leader_of(partition: &Partition, error: ResponseError) -> Misdirected {
        Misdirected { error, leader: partition.leader.map(|id| (id, partition.leader_epoch)) }
    }
}

pub fn error_for_unavailable(unavailable: Unavailable) -> ResponseError {
    match unavailable {
        Unavailable::Closed => ResponseError::NotLeaderOrFollower,
        Unavailable::Offline => ResponseError::KafkaStorageError,
    }
}

pub fn error_for_read(error: ReadError) -> ResponseError {
    match error {
        ReadError::Unavailable(unavailable) => error_for_unavailable(unavailable),
        ReadError::OutOfRange => ResponseError::OffsetOutOfRange,
        ReadError::Damaged(_) => ResponseError::CorruptMessage,
        ReadError::Io(_) | ReadError::Remote(_) => ResponseError::KafkaStorageError,
    }
}
