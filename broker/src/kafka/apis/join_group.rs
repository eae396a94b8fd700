//! JoinGroup: joins a classic group, and waits for its rebalance.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::{
    Context,
    group::{Groups, Reply},
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::groups::await_response,
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::code,
};

declare_api! {
    request: JoinGroupRequest,
    versions: 0..=9,
    authorize: authorize,
    handle: handle,
    options: [long_poll],
}

fn authorize<'a>(
    request: &mut JoinGroupRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, JoinGroupResponse> {
    all_or_nothing(access.check(Operation::Read, Resource::Group(&request.group_id)), |code| {
        JoinGroupResponse::default().with_error_code(code)
    })
}

async fn handle(context: &CoordinatorContext<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (client, version) = (context.member_client(), context.version);
    let (group_id, member_id) = (request.group_id.clone(), request.member_id.clone());
    let member = (!member_id.is_empty()).then_some((&group_id, &member_id));
    let admission = context.admission_class(member);
    let join = move |groups: &mut Groups, cx: &Context, request_id, request: &_| {
        groups.join(cx, request_id, client, version, request)
    };
    match await_response(context, &group_id, (admission, request), Groups::growth_by_join, join)
        .await
    {
        Ok(Reply::Join(response)) => response,
        outcome => {
            JoinGroupResponse::default().with_error_code(code(&outcome)).with_member_id(member_id)
        }
    }
}
