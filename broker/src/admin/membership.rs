//! UnregisterBroker, AddRaftVoter and RemoveRaftVoter.

use kafka_protocol::{
    ResponseError,
    messages::{
        AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
        UnregisterBrokerRequest, UnregisterBrokerResponse,
    },
};
use ringmill_controller::Refusal;
use ringmill_core::BrokerId;

use super::{Call, wire};

pub async fn unregister_broker(
    call: &Call<'_>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let (code, message) =
        wire::error(call.controller.unregister_broker(BrokerId(request.broker_id.0)).await.err());
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}

/// The new voter has told the quorum its own address, so the request's listeners are not needed.
pub async fn add_voter(call: &Call<'_>, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let outcome = async {
        check_cluster(call, request.cluster_id.as_deref())?;
        call.controller
            .add_voter(BrokerId(request.voter_id), request.voter_directory_id.into())
            .await
    };
    let (code, message) = wire::error(outcome.await.err());
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub async fn remove_voter(
    call: &Call<'_>,
    request: RemoveRaftVoterRequest,
) -> RemoveRaftVoterResponse {
    let outcome = async {
        check_cluster(call, request.cluster_id.as_deref())?;
        call.controller
            .remove_voter(BrokerId(request.voter_id), request.voter_directory_id.into())
            .await
    };
    let (code, message) = wire::error(outcome.await.err());
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

fn check_cluster(call: &Call<'_>, named: Option<&str>) -> Result<(), Refusal> {
    let own = call.image.cluster_id().to_string();
    match named.is_none_or(|named| named == own) {
        true => Ok(()),
        false => Err(Refusal::new(
            ResponseError::InconsistentClusterId,
            format!("This is cluster {own}."),
        )),
    }
}
