//! LeaveGroup: removes members from a classic group.

use kafka_protocol::messages::{
    LeaveGroupRequest, LeaveGroupResponse, leave_group_request::MemberIdentity,
    leave_group_response::MemberResponse,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::Groups;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::code,
};

declare_api! {
    request: LeaveGroupRequest,
    versions: 0..=5,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut LeaveGroupRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, LeaveGroupResponse> {
    all_or_nothing(access.check(Operation::Read, Resource::Group(&request.group_id)), |code| {
        LeaveGroupResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let LeaveGroupRequest { group_id, member_id, members, .. } = request;
    let is_batched = context.version >= 3;
    let members = if is_batched {
        members
    } else {
        vec![MemberIdentity::default().with_member_id(member_id)]
    };
    let (key, leaving) = (group_id.clone(), members.clone());
    let outcomes = context
        .decide(&key, move |groups: &mut Groups, cx| groups.leave(cx, &group_id, &leaving))
        .await;
    let report = |(member, outcome): (MemberIdentity, _)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code(&outcome))
    };
    match outcomes {
        Ok(outcomes) if is_batched => LeaveGroupResponse::default()
            .with_members(members.into_iter().zip(outcomes).map(report).collect()),
        outcomes => {
            LeaveGroupResponse::default().with_error_code(code(&outcomes.and_then(|it| it[0])))
        }
    }
}
