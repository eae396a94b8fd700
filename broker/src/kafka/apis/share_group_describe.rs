//! ShareGroupDescribe: the members of share groups.

use kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse,
    share_group_describe_response::DescribedGroup,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::share;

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
    request: ShareGroupDescribeRequest,
    versions: 1..=1,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut ShareGroupDescribeRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ShareGroupDescribeResponse> {
    let refusal = |id, code| DescribedGroup::default().with_group_id(id).with_error_code(code);
    let check = |resource: Resource<'_>| access.check(Operation::Describe, resource);
    let refused = remove_denied(&mut request.group_ids, |id| check(Resource::Group(id)), refusal);
    amend(move |response: &mut ShareGroupDescribeResponse| {
        for group in &mut response.groups {
            access.narrow(&mut group.authorized_operations, Resource::Group(&group.group_id));
            let allowed = topics(group).try_for_each(|name| check(Resource::Topic(name)));
            if let Err(error) = allowed {
                *group = refusal(group.group_id.clone(), error.code());
            }
        }
        response.groups.extend(refused);
    })
}

fn topics(group: &DescribedGroup) -> impl Iterator<Item = &str> {
    group
        .members
        .iter()
        .flat_map(|it| &it.assignment.topic_partitions)
        .map(|it| it.topic_name.as_str())
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: ShareGroupDescribeRequest,
) -> ShareGroupDescribeResponse {
    let operations = request.include_authorized_operations.then_some(ALL_GROUP_OPERATIONS);
    let described = for_each_group(context, request.group_ids, |groups, cx, id, ()| {
        found(id, share::describe(groups, cx, id))
    });
    let groups = described.await.map(|(id, outcome)| {
        let error_code = code(&outcome);
        outcome
            .unwrap_or_default()
            .with_error_code(error_code)
            .with_group_id(id)
            .with_authorized_operations(operations.unwrap_or(i32::MIN))
    });
    ShareGroupDescribeResponse::default().with_groups(groups.collect())
}
