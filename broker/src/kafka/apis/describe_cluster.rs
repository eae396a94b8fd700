//! DescribeCluster: the cluster id and the brokers, and for `ringmill top` this broker's metrics.

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeClusterRequest, DescribeClusterResponse,
        describe_cluster_response::DescribeClusterBroker,
    },
};
use ringmill_controller::metadata::{Broker, BrokerState, acls::Operation};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, narrow_cluster_operations},
        context::{ClusterContext, MetricsContext},
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: DescribeClusterRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle_with_metrics,
}

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;
/// A tagged field of ours: empty in the request, and the metrics in the reply.
const METRICS_TAG: i32 = 10_000;

/// Without the metrics, it has nothing that Metadata does not tell anyone. With them it names all
/// groups and topics, as ListGroups and ListConfigResources do for these two rights.
fn authorize<'a>(
    request: &mut DescribeClusterRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeClusterResponse> {
    if request.unknown_tagged_fields.contains_key(&METRICS_TAG) {
        for operation in [Operation::Describe, Operation::DescribeConfigs] {
            let refusal = |error: ResponseError| {
                DescribeClusterResponse::default().with_error_code(error.code())
            };
            access.check(operation, Resource::Cluster).map_err(refusal)?;
        }
    }
    amend(move |response: &mut DescribeClusterResponse| {
        narrow_cluster_operations(access, &mut response.cluster_authorized_operations)
    })
}

async fn handle_with_metrics(
    context: &MetricsContext<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let wants_metrics = request.unknown_tagged_fields.contains_key(&METRICS_TAG);
    let response = handle(&context.cluster, request).await;
    match wants_metrics {
        true => response.with_unknown_tagged_field(METRICS_TAG, context.brief_metrics().await),
        false => response,
    }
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
