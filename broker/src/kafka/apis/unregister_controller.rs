//! UnregisterController: forgets a controller that is no longer a voter.

use kafka_protocol::messages::{UnregisterControllerRequest, UnregisterControllerResponse};
use ringmill_controller::{
    Refusal,
    metadata::{MetadataVersions, acls::Operation},
};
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
    request: UnregisterControllerRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut UnregisterControllerRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, UnregisterControllerResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        UnregisterControllerResponse::default().with_error_code(code).with_error_message(None)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: UnregisterControllerRequest,
) -> UnregisterControllerResponse {
    let id = BrokerId(request.controller_id);
    // The one that goes may be older, as it never answers this.
    let mut voters = context.image.members().iter().filter(|it| it.is_voter);
    let outcome = match voters.find(|it| it.versions.newest < MetadataVersions::ADMINISTRATION) {
        Some(old) => Err(Refusal::invalid(format!("Upgrade controller {} first.", old.node_id))),
        None => context.controller.unregister_controller(id).await,
    };
    if outcome.is_ok() {
        tracing::info!("unregistered controller {id}");
    }
    let (code, message) = wire::error(outcome.err());
    UnregisterControllerResponse::default().with_error_code(code).with_error_message(message)
}
