//! RemoveRaftVoter: takes a controller's vote away.

use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_core::BrokerId;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::quorum::check_cluster,
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: RemoveRaftVoterRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut RemoveRaftVoterRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, RemoveRaftVoterResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        RemoveRaftVoterResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: RemoveRaftVoterRequest,
) -> RemoveRaftVoterResponse {
    let outcome = async {
        check_cluster(context, request.cluster_id.as_deref())?;
        context
            .controller
            .remove_voter(BrokerId(request.voter_id), request.voter_directory_id.into())
            .await
    };
    let (code, message) = wire::error(outcome.await.err());
    if code == 0 {
        tracing::info!("removed node {} from the voters", request.voter_id);
    }
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}
