//! What the loads share that make their own requests, without a client.

use std::time::Duration;

use kafka_protocol::{
    ResponseError,
    messages::{
        ProduceRequest, TopicName,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    protocol::StrBytes,
};

/// The default of Kafka's clients.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Later versions of Produce name topics by id.
pub const PRODUCE_VERSION: i16 = 12;

/// With `acks=all`.
pub fn produce_request(topic: &str, batches: Vec<PartitionProduceData>) -> ProduceRequest {
    let data =
        TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(batches);
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(REQUEST_TIMEOUT.as_millis() as i32)
        .with_topic_data(vec![data])
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn check(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}
