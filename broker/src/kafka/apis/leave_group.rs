//! LeaveGroup: removes members from a classic group.

use kafka_protocol::messages::{
    LeaveGroupRequest, LeaveGroupResponse, leave_group_request::MemberIdentity,
    leave_group_response::MemberResponse,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::Groups;
use ringmill_core::summary::{Listing, Quoted};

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
    let left = members.iter().zip(outcomes.iter().flatten()).filter(|(_, outcome)| outcome.is_ok());
    let removed = Listing::from_iter(left.filter_map(|(member, _)| removed_by_another(member)));
    if !removed.is_empty() {
        let _span = context.client_span().entered();
        tracing::info!("removed from group {} the members {removed}", Quoted(&key));
    }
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

/// An administrator names a static member by its instance alone, and Kafka's gives this reason.
fn removed_by_another(member: &MemberIdentity) -> Option<Quoted<'_>> {
    let is_removed = member.member_id.is_empty()
        || member.reason.as_deref() == Some("member was removed by an admin");
    is_removed.then(|| Quoted(member.group_instance_id.as_ref().unwrap_or(&member.member_id)))
}
