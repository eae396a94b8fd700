//! Kafka's reserved topic names, and its rules for all others.

use kafka_protocol::ResponseError;

use crate::requests::Refusal;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// Kafka's name for its own metadata log, which its tools treat as no ordinary topic.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

/// Leaves room for `-<partition>` in a directory name of 255 bytes.
pub const MAX_TOPIC_NAME_BYTES: usize = 249;

pub fn has_only_topic_characters(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-'))
}

/// Refuses an illegal name with `INVALID_TOPIC_EXCEPTION`. A legal one is safe in a path.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let problem = if name.is_empty() {
        "the empty string is not allowed".to_owned()
    } else if name == "." || name == ".." {
        format!("'{name}' is not allowed")
    } else if name.len() > MAX_TOPIC_NAME_BYTES {
        // Not quoted: the message must itself fit a protocol string.
        format!("it is longer than the max allowed length {MAX_TOPIC_NAME_BYTES}")
    } else if !has_only_topic_characters(name) {
        format!(
            "'{name}' contains one or more characters other than ASCII alphanumerics, \
             '.', '_' and '-'"
        )
    } else {
        return Ok(());
    };
    let message = format!("Topic name is invalid: {problem}");
    Err(Refusal::new(ResponseError::InvalidTopicException, message))
}
