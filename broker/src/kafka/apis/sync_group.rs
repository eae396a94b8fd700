//! SyncGroup: hands out the assignment of a classic group's leader.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::{Groups, Reply};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::groups::await_response,
        context::CoordinatorContext,
    },
    memory_budget::AdmissionClass,
    services::security::{Access, Resource},
    wire::code,
};

declare_api! {
    request: SyncGroupRequest,
    versions: 0..=5,
    authorize: authorize,
    handle: handle,
    options: [long_poll],
}

fn authorize<'a>(
    request: &mut SyncGroupRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, SyncGroupResponse> {
    all_or_nothing(access.check(Operation::Read, Resource::Group(&request.group_id)), |code| {
        SyncGroupResponse::default().with_error_code(code)
    })
}

async fn handle(context: &CoordinatorContext<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let group_id = request.group_id.clone();
    let growth = |_: &Groups, request: &_| Groups::growth_by_sync(request);
    match await_response(
        context,
        &group_id,
        (AdmissionClass::Existing, request),
        growth,
        Groups::sync,
    )
    .await
    {
        Ok(Reply::Sync(response)) => response,
        outcome => SyncGroupResponse::default().with_error_code(code(&outcome)),
    }
}
