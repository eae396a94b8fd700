//! Our values as the protocol spells them.

use std::borrow::Cow;

use kafka_protocol::{ResponseError, messages, protocol::StrBytes};
use ringmill_controller::{Refusal, check_topic_name};
use ringmill_core::BrokerId;

/// The types of resource that have settings.
pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;
pub const CLIENT_METRICS_RESOURCE: i8 = 16;
pub const GROUP_RESOURCE: i8 = 32;
pub const BROKER_LOGGER_RESOURCE: i8 = 8;

/// With no authorizer, everything is allowed. One bit for each ACL operation on a topic: read,
/// write, create, delete, alter, describe, describe configs and alter configs.
pub const ALL_TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
/// Read, delete, describe, describe configs and alter configs.
pub const ALL_GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
/// Create, alter, describe, cluster action, describe configs, alter configs and idempotent write.
pub const ALL_CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub fn text<'a>(text: impl Into<Cow<'a, str>>) -> StrBytes {
    StrBytes::from_string(text.into().into_owned())
}

pub fn topic_name(name: &str) -> messages::TopicName {
    text(name).into()
}

pub fn broker_or_none(id: Option<BrokerId>) -> messages::BrokerId {
    id.map_or(-1, |id| id.0).into()
}

pub fn brokers(ids: &[BrokerId]) -> Vec<messages::BrokerId> {
    ids.iter().map(|id| id.0.into()).collect()
}

pub fn parse_brokers(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

/// Why no topic has this name.
pub fn missing_topic_error(name: &str) -> ResponseError {
    check_topic_name(name).map_or_else(|it| it.error, |()| ResponseError::UnknownTopicOrPartition)
}

/// The error code and the error message.
pub fn error(refusal: Option<Refusal>) -> (i16, Option<StrBytes>) {
    refusal.map_or((0, None), |refusal| (refusal.error.code(), Some(text(refusal.message))))
}

pub fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}
