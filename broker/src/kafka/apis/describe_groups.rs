//! DescribeGroups: the members of classic groups.

use kafka_protocol::{
    ResponseError,
    messages::{DescribeGroupsRequest, DescribeGroupsResponse, GroupId, describe_groups_response},
};
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::groups::for_each_group,
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::ALL_GROUP_OPERATIONS,
};

declare_api! {
    request: DescribeGroupsRequest,
    versions: 0..=6,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut DescribeGroupsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeGroupsResponse> {
    let refused = remove_denied(
        &mut request.groups,
        |id| access.check(Operation::Describe, Resource::Group(id)),
        |id, code| {
            describe_groups_response::DescribedGroup::default()
                .with_group_id(id)
                .with_error_code(code)
        },
    );
    amend(move |response: &mut DescribeGroupsResponse| {
        for group in &mut response.groups {
            access.narrow(&mut group.authorized_operations, Resource::Group(&group.group_id));
        }
        response.groups.extend(refused);
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let (version, operations) =
        (context.version, request.include_authorized_operations.then_some(ALL_GROUP_OPERATIONS));
    let described = for_each_group(context, request.groups, |groups, _, id, ()| {
        groups.describe_classic(id).ok_or(ResponseError::GroupIdNotFound)
    })
    .await;
    let report = |(id, outcome): (GroupId, Result<_, _>)| {
        let absent = describe_groups_response::DescribedGroup::default();
        let group = match outcome {
            Ok(group) => group,
            Err(ResponseError::GroupIdNotFound) if version < 6 => {
                absent.with_group_state("Dead".into())
            }
            Err(error @ ResponseError::GroupIdNotFound) => {
                absent.with_group_state("Dead".into()).with_error_code(error.code())
            }
            Err(error) => absent.with_error_code(error.code()),
        };
        group.with_group_id(id).with_authorized_operations(operations.unwrap_or(i32::MIN))
    };
    DescribeGroupsResponse::default().with_groups(described.map(report).collect())
}
