//! Heartbeat: keeps a classic group's member alive.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{HeartbeatRequest, HeartbeatResponse},
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::Groups;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::CoordinatorContext,
    },
    services::{
        coordinator_host::CoordinatorShard,
        security::{Access, Resource},
    },
    wire::code,
};

declare_api! {
    request: HeartbeatRequest,
    versions: 0..=4,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut HeartbeatRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, HeartbeatResponse> {
    all_or_nothing(access.check(Operation::Read, Resource::Group(&request.group_id)), |code| {
        HeartbeatResponse::default().with_error_code(code)
    })
}

/// It rests on nothing that must have committed.
async fn handle(context: &CoordinatorContext<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let group_id = request.group_id.clone();
    let beat = async move |coordinator: Rc<CoordinatorShard<Groups>>| match coordinator
        .call(|groups, cx| groups.heartbeat(cx, &request))
    {
        // A load restarts all sessions, so the member need not know.
        Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
        outcome => outcome?,
    };
    HeartbeatResponse::default()
        .with_error_code(code(&context.on_coordinator(&group_id, beat).await))
}
