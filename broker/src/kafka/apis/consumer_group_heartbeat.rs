//! ConsumerGroupHeartbeat: membership and assignment in a consumer group (KIP-848).

use std::rc::Rc;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::Groups;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend},
        context::CoordinatorContext,
    },
    services::{
        coordinator_host::CoordinatorShard,
        security::{Access, Resource},
    },
};

declare_api! {
    request: ConsumerGroupHeartbeatRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut ConsumerGroupHeartbeatRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ConsumerGroupHeartbeatResponse> {
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let allowed =
        (access.check(Operation::Read, Resource::Group(&request.group_id))).and_then(|()| {
            topics.try_for_each(|name| access.check(Operation::Describe, Resource::Topic(name)))
        });
    allowed
        .map_err(|error| ConsumerGroupHeartbeatResponse::default().with_error_code(error.code()))?;
    // A pattern may have matched topics that the member must not see.
    amend(move |response: &mut ConsumerGroupHeartbeatResponse| {
        let is_visible = |id| {
            access
                .image
                .topic_by_id(id)
                .is_none_or(|it| access.may(Operation::Describe, Resource::Topic(&it.name)))
        };
        for assignment in response.assignment.iter_mut() {
            assignment.topic_partitions.retain(|it| is_visible(it.topic_id.into()));
        }
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let (client, version, group_id) =
        (context.member_client(), context.version, request.group_id.clone());
    let member = (!request.member_id.is_empty()).then_some((&group_id, &request.member_id));
    let admission = context.admission_class(member);
    let beat = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
        coordinator.check_memory(admission, |groups| groups.growth_by_heartbeat(&request))?;
        coordinator
            .decide(|groups, cx| Ok(groups.consumer_heartbeat(cx, client, version, &request)))
            .await
    };
    let outcome = context.on_coordinator(&group_id, beat).await;
    outcome.unwrap_or_else(|error| {
        ConsumerGroupHeartbeatResponse::default().with_error_code(error.code())
    })
}
