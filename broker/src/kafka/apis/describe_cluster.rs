//! DescribeCluster: the cluster id and the brokers. Tagged fields of ours carry this broker's
//! metrics to `ringmill top`, and the requests of `ringmill link`.

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeClusterRequest, DescribeClusterResponse,
        describe_cluster_response::DescribeClusterBroker,
    },
};
use ringmill_controller::metadata::{Broker, BrokerState, acls::Operation};
use ringmill_link::messages::{Action, Failure, Request};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, narrow_cluster_operations},
        common::topic_creation,
        context::{ClusterContext, CommandContext},
    },
    services::{
        links,
        security::{Access, Resource},
    },
    wire,
};

declare_api! {
    request: DescribeClusterRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle_with_tags,
}

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;
/// A tagged field of ours: empty in the request, and the metrics in the reply.
const METRICS_TAG: i32 = 10_000;
/// Another, with a request of [`ringmill_link::messages`] and its answer.
const LINK_TAG: i32 = 10_010;

/// Without a tag, it has nothing that Metadata does not tell anyone. With one it names all groups
/// and topics, as ListGroups and ListConfigResources do for the first two rights.
fn authorize<'a>(
    request: &mut DescribeClusterRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeClusterResponse> {
    let (tags, describing) =
        (&request.unknown_tagged_fields, [Operation::Describe, Operation::DescribeConfigs]);
    let of_link = tags.get(&LINK_TAG).map(|field| match link_request(field) {
        Ok(request) if request.action.only_describes() => &describing[..],
        _ => &[Operation::Alter],
    });
    let of_metrics = tags.get(&METRICS_TAG).map(|_| &describing[..]);
    for &operation in of_link.into_iter().chain(of_metrics).flatten() {
        let refusal =
            |error: ResponseError| DescribeClusterResponse::default().with_error_code(error.code());
        access.check(operation, Resource::Cluster).map_err(refusal)?;
    }
    amend(move |response: &mut DescribeClusterResponse| {
        narrow_cluster_operations(access, &mut response.cluster_authorized_operations)
    })
}

async fn handle_with_tags(
    context: &CommandContext<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let tags = request.unknown_tagged_fields.clone();
    let mut response = handle(&context.cluster, request).await;
    if tags.contains_key(&METRICS_TAG) {
        response.unknown_tagged_fields.insert(METRICS_TAG, context.brief_metrics().await);
    }
    if let Some(field) = tags.get(&LINK_TAG) {
        let answer = Box::pin(handle_link(context, field)).await;
        let answer = answer.unwrap_or_else(|failure| links::requests::encode::<()>(Err(failure)));
        response.unknown_tagged_fields.insert(LINK_TAG, answer);
    }
    response
}

fn link_request(field: &[u8]) -> Result<Request, Failure> {
    // The parser's own message could quote a secret.
    let unknown = |_| Failure::refused("the request is of another release than this broker");
    serde_json::from_slice(field).map_err(unknown)
}

async fn handle_link(context: &CommandContext<'_>, field: &[u8]) -> Result<Bytes, Failure> {
    let request = link_request(field)?;
    // No client may have asked for a coordinator yet.
    if let Action::Create { .. } | Action::Resume = request.action {
        let topic = &context.cluster.settings.coordinators.offsets_topic;
        let created = topic_creation::ensure_internal(&context.cluster, topic).await;
        created.map_err(|reason| Failure::new(ResponseError::CoordinatorNotAvailable, reason))?;
    }
    Ok(context.link(request).await)
}

pub(super) async fn handle(
    context: &ClusterContext<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        return DescribeClusterResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some("This is a broker's listener: ask it for brokers.".into()));
    }
    let is_fenced = |broker: &Broker| broker.state == BrokerState::Fenced;
    let listed = context
        .registered_brokers()
        .filter(|(it, _)| request.include_fenced_brokers || !is_fenced(it));
    let brokers = listed.map(|(broker, endpoint)| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_host(wire::text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_ref().map(wire::text))
            .with_is_fenced(is_fenced(broker))
    });
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(wire::text(context.image.reported_cluster_id()))
        .with_controller_id(context.nominal_controller())
        .with_brokers(brokers.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = wire::ALL_CLUSTER_OPERATIONS;
    }
    response
}
