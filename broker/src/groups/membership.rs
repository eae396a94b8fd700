//! JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
        HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
        LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
        leave_group_request::MemberIdentity, leave_group_response::MemberResponse,
    },
};
use ringmill_coordinator::{
    Context, Growth,
    group::{Client, Groups, Reply, Ticket},
};

use crate::{
    coordination::{Call, Seat, code},
    ration::Standing,
};

/// With a replacement character for each stray byte, a client's id could outgrow a record's string.
const MAX_CLIENT_ID_BYTES: usize = i16::MAX as usize;

pub async fn join(call: &mut Call<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (client, version) = (client_of(call), call.version);
    let (group_id, member_id) = (request.group_id.clone(), request.member_id.clone());
    let member = (!member_id.is_empty()).then_some((&group_id, &member_id));
    let standing = call.client.coordinated.note(member);
    let join = move |groups: &mut Groups, cx: &Context, ticket, request: &_| {
        groups.join(cx, ticket, client, version, request)
    };
    match park(call, &group_id, (standing, request), Groups::growth_by_join, join).await {
        Ok(Reply::Join(response)) => response,
        outcome => {
            JoinGroupResponse::default().with_error_code(code(&outcome)).with_member_id(member_id)
        }
    }
}

pub async fn sync(call: &mut Call<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let group_id = request.group_id.clone();
    let growth = |_: &Groups, request: &_| Groups::growth_by_sync(request);
    match park(call, &group_id, (Standing::Resident, request), growth, Groups::sync).await {
        Ok(Reply::Sync(response)) => response,
        outcome => SyncGroupResponse::default().with_error_code(code(&outcome)),
    }
}

/// It rests on nothing that must have committed.
pub async fn heartbeat(call: &mut Call<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let group_id = request.group_id.clone();
    let beat = async move |seat: Rc<Seat<Groups>>| match seat
        .call(|groups, cx| groups.heartbeat(cx, &request))
    {
        // A load starts all sessions anew, so the member need not know.
        Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
        outcome => outcome?,
    };
    HeartbeatResponse::default().with_error_code(code(&call.at_seat(&group_id, beat).await))
}

pub async fn leave(call: &mut Call<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let LeaveGroupRequest { group_id, member_id, members, .. } = request;
    let is_batched = call.version >= 3;
    let members = if is_batched {
        members
    } else {
        vec![MemberIdentity::default().with_member_id(member_id)]
    };
    let (key, leaving) = (group_id.clone(), members.clone());
    let outcomes = call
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

pub async fn consumer_heartbeat(
    call: &mut Call<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let (client, version, group_id) = (client_of(call), call.version, request.group_id.clone());
    let member = (!request.member_id.is_empty()).then_some((&group_id, &request.member_id));
    let standing = call.client.coordinated.note(member);
    let beat = async move |seat: Rc<Seat<Groups>>| {
        seat.check_memory(standing, |groups| groups.growth_by_heartbeat(&request))?;
        seat.decide(|groups, cx| Ok(groups.consumer_heartbeat(cx, client, version, &request))).await
    };
    let outcome = call.at_seat(&group_id, beat).await;
    outcome.unwrap_or_else(|error| {
        ConsumerGroupHeartbeatResponse::default().with_error_code(error.code())
    })
}

async fn park<R: Send + 'static>(
    call: &mut Call<'_>,
    group_id: &str,
    (standing, request): (Standing, R),
    growth: fn(&Groups, &R) -> Growth,
    act: impl FnOnce(&mut Groups, &Context, Ticket, &R) + Send + 'static,
) -> Result<Reply, ResponseError> {
    let wait = async move |seat: Rc<Seat<Groups>>| {
        seat.check_memory(standing, |groups| growth(groups, &request))?;
        let answer = seat.call_with_extra(|groups, parked, cx| {
            let (ticket, answer) = parked.issue();
            act(groups, cx, ticket, &request);
            answer
        })?;
        drop(request);
        let reply = answer.await.map_err(|_| ResponseError::NotCoordinator)?;
        seat.committed().await.map(|()| reply)
    };
    call.at_seat(group_id, wait).await
}

fn client_of(call: &Call<'_>) -> Client {
    let id = &call.client.id;
    // As Java prints an address.
    let host = format!("/{}", call.client.peer.ip().to_canonical());
    Client { id: id[..id.floor_char_boundary(MAX_CLIENT_ID_BYTES)].to_owned(), host }
}
