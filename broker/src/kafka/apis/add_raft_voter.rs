//! AddRaftVoter: gives a controller a vote.

use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};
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
    request: AddRaftVoterRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut AddRaftVoterRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, AddRaftVoterResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        AddRaftVoterResponse::default().with_error_code(code)
    })
}

/// The new voter has told the quorum its own address, so the request's listeners are not needed.
/// It has caught up, too, so the commit follows at once, and is awaited whatever the request says.
async fn handle(
    context: &ClusterContext<'_>,
    request: AddRaftVoterRequest,
) -> AddRaftVoterResponse {
    let outcome = async {
        check_cluster(context, request.cluster_id.as_deref())?;
        context
            .controller
            .add_voter(BrokerId(request.voter_id), request.voter_directory_id.into())
            .await
    };
    let (code, message) = wire::error(outcome.await.err());
    if code == 0 {
        tracing::info!("added node {} to the voters", request.voter_id);
    }
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}
