//! FindCoordinator. There are no groups or transactions to coordinate yet, but librdkafka uses lz4
//! only with brokers that have this API.

use kafka_protocol::{
    ResponseError,
    messages::{
        FindCoordinatorRequest, FindCoordinatorResponse, find_coordinator_response::Coordinator,
    },
    protocol::StrBytes,
};

use super::{Call, per_topic::distinct};

const FIRST_BATCHED_VERSION: i16 = 4;
const ERROR: i16 = ResponseError::CoordinatorNotAvailable.code();
const REASON: &str = "Ringmill has no consumer groups or transactions yet.";

pub async fn handle(call: &Call<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let mut reason = Some(StrBytes::from_static_str(REASON));
    if call.version < FIRST_BATCHED_VERSION {
        return FindCoordinatorResponse::default()
            .with_error_code(ERROR)
            .with_error_message(reason)
            .with_node_id((-1).into())
            .with_port(-1);
    }
    let coordinators = distinct(request.coordinator_keys, Ord::cmp).map(|(key, _)| {
        Coordinator::default()
            .with_key(key)
            .with_error_code(ERROR)
            // Said once, since it is many times the size of a key.
            .with_error_message(reason.take())
            .with_node_id((-1).into())
            .with_port(-1)
    });
    FindCoordinatorResponse::default().with_coordinators(coordinators.collect())
}
