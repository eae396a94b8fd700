//! ConsumerGroupDescribe: the members of consumer groups.

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId,
    consumer_group_describe_response,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::{Context, group::Groups};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::groups::{for_each_group, found},
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::{ALL_GROUP_OPERATIONS, code},
};

declare_api! {
    request: ConsumerGroupDescribeRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut ConsumerGroupDescribeRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ConsumerGroupDescribeResponse> {
    let refusal = |id, code| {
        consumer_group_describe_response::DescribedGroup::default()
            .with_group_id(id)
            .with_error_code(code)
    };
    let refused = remove_denied(
        &mut request.group_ids,
        |id| access.check(Operation::Describe, Resource::Group(id)),
        refusal,
    );
    amend(move |response: &mut ConsumerGroupDescribeResponse| {
        for group in &mut response.groups {
            access.narrow(&mut group.authorized_operations, Resource::Group(&group.group_id));
            let assignments =
                group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
            let allowed = assignments.flat_map(|it| &it.topic_partitions).try_for_each(|it| {
                access.check(Operation::Describe, Resource::Topic(&it.topic_name))
            });
            if let Err(error) = allowed {
                *group = refusal(group.group_id.clone(), error.code());
            }
        }
        response.groups.extend(refused);
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let operations = request.include_authorized_operations.then_some(ALL_GROUP_OPERATIONS);
    let describe = |groups: &mut Groups, cx: &Context, id: &str, ()| {
        found(id, groups.describe_consumer(cx, id))
    };
    let report =
        |(id, outcome): (GroupId, Result<consumer_group_describe_response::DescribedGroup, _>)| {
            let error_code = code(&outcome);
            outcome
                .unwrap_or_default()
                .with_error_code(error_code)
                .with_group_id(id)
                .with_authorized_operations(operations.unwrap_or(i32::MIN))
        };
    ConsumerGroupDescribeResponse::default().with_groups(
        for_each_group(context, request.group_ids, describe).await.map(report).collect(),
    )
}
