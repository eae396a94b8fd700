//! ShareGroupHeartbeat: membership and assignment in a share group (KIP-932).

use std::rc::Rc;

use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::{Groups, share};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::groups::{bare, check_upgraded},
        context::CoordinatorContext,
    },
    services::{
        coordinator_host::CoordinatorShard,
        security::{Access, Resource},
    },
    wire,
};

declare_api! {
    request: ShareGroupHeartbeatRequest,
    versions: 1..=1,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut ShareGroupHeartbeatRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ShareGroupHeartbeatResponse> {
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let allowed =
        (access.check(Operation::Read, Resource::Group(&request.group_id))).and_then(|()| {
            topics.try_for_each(|name| access.check(Operation::Describe, Resource::Topic(name)))
        });
    all_or_nothing(allowed, |code| ShareGroupHeartbeatResponse::default().with_error_code(code))
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: ShareGroupHeartbeatRequest,
) -> ShareGroupHeartbeatResponse {
    let (client, group_id) = (context.member_client(), request.group_id.clone());
    let admission = context.admission_class(Some((&group_id, &request.member_id)));
    let beat = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
        coordinator
            .check_memory(admission, |groups| share::growth_by_heartbeat(groups, &request))?;
        coordinator.decide(|groups, cx| Ok(share::heartbeat(groups, cx, client, &request))).await
    };
    let upgraded = check_upgraded(&context.image());
    let outcome = async {
        upgraded?;
        context.on_coordinator(&group_id, beat).await.map_err(bare)
    };
    outcome.await.unwrap_or_else(|refusal| {
        let (code, message) = wire::error(Some(refusal));
        ShareGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message)
    })
}
