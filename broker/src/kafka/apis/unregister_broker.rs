//! UnregisterBroker: removes a broker from the cluster.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_core::BrokerId;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: UnregisterBrokerRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut UnregisterBrokerRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, UnregisterBrokerResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        UnregisterBrokerResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let (code, message) = wire::error(
        context.controller.unregister_broker(BrokerId(request.broker_id.0)).await.err(),
    );
    if code == 0 {
        tracing::info!("unregistered broker {}", request.broker_id.0);
    }
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
