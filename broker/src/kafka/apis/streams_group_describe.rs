//! StreamsGroupDescribe: the members of Streams groups, and their topologies.

use kafka_protocol::messages::{
    StreamsGroupDescribeRequest, StreamsGroupDescribeResponse,
    streams_group_describe_response::DescribedGroup,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::streams;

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
    request: StreamsGroupDescribeRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut StreamsGroupDescribeRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, StreamsGroupDescribeResponse> {
    let refusal = |id, code| DescribedGroup::default().with_group_id(id).with_error_code(code);
    let check = |resource: Resource<'_>| access.check(Operation::Describe, resource);
    let refused = remove_denied(&mut request.group_ids, |id| check(Resource::Group(id)), refusal);
    amend(move |response: &mut StreamsGroupDescribeResponse| {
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
    let all = group.topology.iter().flat_map(|it| it.subtopologies.iter().flatten());
    let names = all.flat_map(|it| {
        let internal = it.repartition_source_topics.iter().chain(&it.state_changelog_topics);
        it.source_topics
            .iter()
            .chain(&it.repartition_sink_topics)
            .chain(internal.map(|it| &it.name))
    });
    names.map(|it| it.as_str())
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: StreamsGroupDescribeRequest,
) -> StreamsGroupDescribeResponse {
    let operations = request.include_authorized_operations.then_some(ALL_GROUP_OPERATIONS);
    let described = for_each_group(context, request.group_ids, |groups, cx, id, ()| {
        found(id, streams::describe(groups, cx, id))
    });
    let groups = described.await.map(|(id, outcome)| {
        let error_code = code(&outcome);
        // As in Kafka without a plug-in for them, no description is stored.
        let lacks_description = request.include_topology_description && outcome.is_ok();
        outcome
            .unwrap_or_default()
            .with_error_code(error_code)
            .with_group_id(id)
            .with_authorized_operations(operations.unwrap_or(i32::MIN))
            .with_topology_description_status(lacks_description.into())
    });
    StreamsGroupDescribeResponse::default().with_groups(groups.collect())
}
