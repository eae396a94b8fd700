//! DescribeCluster: the cluster id and the brokers.

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeClusterRequest, DescribeClusterResponse,
        describe_cluster_response::DescribeClusterBroker,
    },
};

use super::{Call, wire};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub async fn handle(call: &Call<'_>, request: DescribeClusterRequest) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        return DescribeClusterResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some("This is a broker's listener: ask it for brokers.".into()));
    }
    let brokers = call.brokers().map(|(broker, endpoint)| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_host(wire::text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_ref().map(wire::text))
    });
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(wire::text(call.image.cluster_id().to_string()))
        .with_controller_id(call.nominal_controller())
        .with_brokers(brokers.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = wire::ALL_CLUSTER_OPERATIONS;
    }
    response
}
