//! What callers ask of the controller, and how it says no.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use ringmill_core::{BrokerId, TopicId};

/// One topic of a CreateTopics request.
///
/// With `assignments`, both counts must be -1. Without, the caller has replaced -1 by the default.
#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    pub replication_factor: i16,
    /// Partition indexes with their replicas, in any order. Empty lets the controller choose.
    pub assignments: Vec<(i32, Vec<BrokerId>)>,
    /// The caller has validated these.
    pub configs: BTreeMap<String, String>,
}

/// One topic of a CreatePartitions request.
#[derive(Clone, Debug)]
pub struct NewPartitions {
    pub topic: String,
    /// How many partitions the topic is to have in all.
    pub count: i32,
    /// The replicas of each added partition. `None` lets the controller choose.
    pub assignments: Option<Vec<Vec<BrokerId>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

/// The error code and message for a Kafka client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Refusal {
        Refusal { error, message: message.into() }
    }
}
