//! FindCoordinator: the leader of the internal topic's partition that a key belongs to.

use kafka_protocol::{
    ResponseError,
    messages::{
        FindCoordinatorRequest, FindCoordinatorResponse, find_coordinator_response::Coordinator,
    },
    protocol::StrBytes,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::partition_for;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing, amend, remove_denied},
        common::{per_topic::distinct, topic_creation},
        context::ClusterContext,
    },
    services::{
        coordinators,
        security::{Access, Resource},
    },
    wire,
};

declare_api! {
    request: FindCoordinatorRequest,
    versions: 0..=6,
    authorize: authorize,
    handle: handle,
}

const FIRST_BATCHED_VERSION: i16 = 4;
const SHARE_STATE: i8 = 2;

fn authorize<'a>(
    request: &mut FindCoordinatorRequest,
    access: &'a Access<'a>,
    version: i16,
) -> Authorized<'a, FindCoordinatorResponse> {
    let check = |key: &str| match coordinators::by_key_type(request.key_type) {
        Some(coordinator) => access.check(Operation::Describe, (coordinator.acl_resource)(key)),
        None => access.check(Operation::ClusterAction, Resource::Cluster),
    };
    let response = FindCoordinatorResponse::default();
    if version < 4 {
        // librdkafka would show an empty message in place of the code's own.
        return all_or_nothing(check(&request.key), |code| {
            response
                .with_error_message(None)
                .with_error_code(code)
                .with_node_id((-1).into())
                .with_port(-1)
        });
    }
    let refused = remove_denied(
        &mut request.coordinator_keys,
        |key| check(key),
        |key, code| {
            Coordinator::default()
                .with_key(key)
                .with_error_code(code)
                .with_node_id((-1).into())
                .with_port(-1)
        },
    );
    // The handler would create the coordinators' topic.
    if request.coordinator_keys.is_empty() {
        return Err(response.with_coordinators(refused));
    }
    amend(|response: &mut FindCoordinatorResponse| response.coordinators.extend(refused))
}

pub(super) async fn handle(
    context: &ClusterContext<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let unavailable =
        |reason: String| (ResponseError::CoordinatorNotAvailable, Some(wire::text(reason)));
    let mut topic = match coordinators::by_key_type(request.key_type) {
        Some(coordinator) => {
            let wanted = (coordinator.topic_settings)(&context.settings.coordinators);
            topic_creation::ensure_internal(context, wanted).await.map_err(unavailable)
        }
        None if request.key_type == SHARE_STATE => Err(unavailable(
            "A share group's state is with the coordinator of the group.".to_owned(),
        )),
        None => Err((ResponseError::InvalidRequest, Some("There is no such type of key.".into()))),
    };
    let mut find = |key: StrBytes| {
        let found = match &mut topic {
            Ok(topic) => {
                let partition =
                    &topic.partitions[partition_for(&key, topic.partitions.len()) as usize];
                let leader = partition.leader.and_then(|id| {
                    Some((id, context.image.broker(id)?.endpoint(&context.listener)?))
                });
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
    if context.version >= FIRST_BATCHED_VERSION {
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
