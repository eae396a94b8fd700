//! FindCoordinator: the leader of the internal topic's partition that a key belongs to.

use kafka_protocol::{
    ResponseError,
    messages::{
        FindCoordinatorRequest, FindCoordinatorResponse, find_coordinator_response::Coordinator,
    },
    protocol::StrBytes,
};
use ringmill_coordinator::partition_for;

use super::{Call, internal_topics, per_topic::distinct, wire};

const FIRST_BATCHED_VERSION: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE_GROUP: i8 = 2;

pub async fn handle(call: &Call<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let unavailable =
        |reason: String| (ResponseError::CoordinatorNotAvailable, Some(wire::text(reason)));
    let mut topic = match request.key_type {
        GROUP => internal_topics::ensure(call, &call.settings.coordinators.offsets_topic)
            .await
            .map_err(unavailable),
        TRANSACTION => {
            internal_topics::ensure(call, &call.settings.coordinators.transactions_topic)
                .await
                .map_err(unavailable)
        }
        SHARE_GROUP => Err(unavailable("Ringmill has no share groups.".to_owned())),
        _ => Err((ResponseError::InvalidRequest, Some("There is no such type of key.".into()))),
    };
    let mut find = |key: StrBytes| {
        let found = match &mut topic {
            Ok(topic) => {
                let partition =
                    &topic.partitions[partition_for(&key, topic.partitions.len()) as usize];
                let leader = partition
                    .leader
                    .and_then(|id| Some((id, call.image.broker(id)?.endpoint(call.listener)?)));
                leader.ok_or((ResponseError::CoordinatorNotAvailable, None))
            }
            // Said once, since it is many times the size of a key.
            Err((error, reason)) => Err((*error, reason.take())),
        };
        let coordinator = Coordinator::default().with_key(key).with_error_message(None);
        match found {
            Ok((id, at)) => coordinator
                .with_node_id(id.0.into())
                .with_host(wire::text(&at.host))
                .with_port(at.port.into()),
            Err((error, reason)) => coordinator
                .with_error_code(error.code())
                .with_error_message(reason)
                .with_node_id((-1).into())
                .with_port(-1),
        }
    };
    if call.version >= FIRST_BATCHED_VERSION {
        let coordinators = distinct(request.coordinator_keys, Ord::cmp).map(|(key, _)| find(key));
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = find(request.key);
    FindCoordinatorResponse::default()
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
}
