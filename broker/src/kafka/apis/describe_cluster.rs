//! DescribeCluster: the cluster id and the brokers.

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeClusterRequest, DescribeClusterResponse,
        describe_cluster_response::DescribeClusterBroker,
    },
};
use ringmill_controller::metadata::{Broker, BrokerState};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, narrow_cluster_operations},
        context::ClusterContext,
    },
    services::security::Access,
    wire,
};

declare_api! {
    request: DescribeClusterRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle,
}

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

/// It has nothing that Metadata does not tell anyone.
fn authorize<'a>(
    _: &mut DescribeClusterRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeClusterResponse> {
    amend(move |response: &mut DescribeClusterResponse| {
        narrow_cluster_operations(access, &mut response.cluster_authorized_operations)
    })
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
