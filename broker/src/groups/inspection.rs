//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
        DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
        ListGroupsRequest, ListGroupsResponse, consumer_group_describe_response,
        delete_groups_response::DeletableGroupResult, describe_groups_response,
    },
};
use ringmill_coordinator::{
    Context,
    group::{GroupFilter, Groups},
};

use crate::{
    admin::{per_topic::distinct, wire::ALL_GROUP_OPERATIONS},
    coordination::{Call, code},
};

/// The groups of this broker alone. Clients ask each.
pub async fn list(call: &mut Call<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let filter = GroupFilter::from(&request);
    let listed = call.gather(move |groups: &Groups, _| groups.list(&filter)).await;
    ListGroupsResponse::default()
        .with_error_code(code(&listed))
        .with_groups(listed.unwrap_or_default())
}

pub async fn describe_classic(
    call: &mut Call<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let (version, operations) =
        (call.version, request.include_authorized_operations.then_some(ALL_GROUP_OPERATIONS));
    let described = for_each(call, request.groups, |groups, _, id, ()| {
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

pub async fn describe_consumer(
    call: &mut Call<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let operations = request.include_authorized_operations.then_some(ALL_GROUP_OPERATIONS);
    let describe = |groups: &mut Groups, cx: &Context, id: &str, ()| match id {
        "" => Err(ResponseError::InvalidGroupId),
        _ => groups.describe_consumer(cx, id).ok_or(ResponseError::GroupIdNotFound),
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
    ConsumerGroupDescribeResponse::default()
        .with_groups(for_each(call, request.group_ids, describe).await.map(report).collect())
}

pub async fn delete(call: &mut Call<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let outcomes =
        for_each(call, request.groups_names, |groups, cx, id, ()| groups.delete(cx, id)).await;
    let report = |(id, outcome)| {
        DeletableGroupResult::default().with_group_id(id).with_error_code(code(&outcome))
    };
    DeleteGroupsResponse::default().with_results(outcomes.map(report).collect())
}

async fn for_each<T: Send + 'static>(
    call: &mut Call<'_>,
    ids: Vec<GroupId>,
    act: fn(&mut Groups, &Context, &str, ()) -> Result<T, ResponseError>,
) -> impl Iterator<Item = (GroupId, Result<T, ResponseError>)> + use<T> {
    let ids = Vec::from_iter(distinct(ids, Ord::cmp).map(|(id, _)| id));
    let outcomes =
        call.decide_each(ids.iter().map(|id| (id.0.clone(), ())).collect(), false, act).await;
    ids.into_iter().zip(outcomes)
}
