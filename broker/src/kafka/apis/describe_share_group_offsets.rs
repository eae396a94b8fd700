//! DescribeShareGroupOffsets: where share groups stand in their partitions, and their lag.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    DescribeShareGroupOffsetsRequest as Request, DescribeShareGroupOffsetsResponse as Response,
    describe_share_group_offsets_request::{
        DescribeShareGroupOffsetsRequestGroup as AskedGroup,
        DescribeShareGroupOffsetsRequestTopic as AskedTopic,
    },
    describe_share_group_offsets_response::{
        DescribeShareGroupOffsetsResponseGroup as GroupResult,
        DescribeShareGroupOffsetsResponsePartition as PartitionResult,
        DescribeShareGroupOffsetsResponseTopic as TopicResult,
    },
};
use ringmill_controller::metadata::{Image, acls::Operation};
use ringmill_coordinator::group::{
    Groups,
    share::{self, Position},
};
use ringmill_core::PartitionId;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::per_topic::distinct,
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::{self, code},
};

declare_api! {
    request: Request,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

const FIRST_VERSION_WITH_LAG: i16 = 1;

fn authorize<'a>(
    request: &mut Request,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, Response> {
    let check = |resource: Resource<'_>| access.check(Operation::Describe, resource);
    let refused = remove_denied(
        &mut request.groups,
        |it| check(Resource::Group(&it.group_id)),
        |it, code| GroupResult::default().with_group_id(it.group_id).with_error_code(code),
    );
    let mut hidden = BTreeMap::new();
    for group in &mut request.groups {
        let refusal = |topic: AskedTopic, code| {
            let each = topic.partitions.iter().map(|&it| unknown(it).with_error_code(code));
            TopicResult::default().with_partitions(each.collect()).with_topic_name(topic.topic_name)
        };
        let denied = (group.topics.as_mut())
            .map(|all| remove_denied(all, |it| check(Resource::Topic(&it.topic_name)), refusal));
        hidden.entry(group.group_id.clone()).or_insert(denied.unwrap_or_default());
    }
    amend(move |response: &mut Response| {
        for group in &mut response.groups {
            group
                .topics
                .retain(|it| access.may(Operation::Describe, Resource::Topic(&it.topic_name)));
            group.topics.extend(hidden.remove(&group.group_id).unwrap_or_default());
        }
        response.groups.extend(refused);
    })
}

async fn handle(context: &CoordinatorContext<'_>, request: Request) -> Response {
    let groups = distinct(request.groups, |a, b| a.group_id.cmp(&b.group_id));
    let groups = Vec::from_iter(groups.map(|(group, _)| group));
    let ids = groups.iter().map(|it| (it.group_id.0.clone(), ())).collect();
    let outcomes = context.decide_each(ids, false, |groups: &mut Groups, cx, id, ()| {
        Ok(share::positions(groups, cx, id))
    });
    let outcomes = outcomes.await;
    let ends = match context.version >= FIRST_VERSION_WITH_LAG {
        true => {
            let partitions = outcomes.iter().flatten().flatten().map(|it| it.partition);
            context.end_offsets(partitions.collect()).await
        }
        false => BTreeMap::new(),
    };
    let image = context.image();
    let results =
        groups.into_iter().zip(outcomes).map(|(AskedGroup { group_id, topics, .. }, outcome)| {
            let result =
                GroupResult::default().with_group_id(group_id).with_error_code(code(&outcome));
            result.with_topics(
                outcome.map(|it| describe(&image, topics, &it, &ends)).unwrap_or_default(),
            )
        });
    Response::default().with_groups(results.collect())
}

/// `positions` are in order.
fn describe(
    image: &Image,
    asked: Option<Vec<AskedTopic>>,
    positions: &[Position],
    ends: &BTreeMap<PartitionId, i64>,
) -> Vec<TopicResult> {
    let known = |it: &Position| {
        unknown(it.partition.index)
            .with_start_offset(it.start_offset)
            .with_leader_epoch(it.leader_epoch)
            .with_lag(ends.get(&it.partition).map_or(-1, |end| (end - it.progress).max(0)))
    };
    let Some(asked) = asked else {
        let of_topic = |all: &[Position]| {
            let topic = image.topic_by_id(all[0].partition.topic)?;
            let result = TopicResult::default().with_topic_name(wire::topic_name(&topic.name));
            Some(
                result
                    .with_topic_id(topic.id.into())
                    .with_partitions(all.iter().map(known).collect()),
            )
        };
        return positions
            .chunk_by(|a, b| a.partition.topic == b.partition.topic)
            .filter_map(of_topic)
            .collect();
    };
    let of_topic = |asked: AskedTopic| {
        let topic = image.topic(&asked.topic_name).map(|it| it.id).unwrap_or_default();
        let each = asked.partitions.iter().map(|&index| {
            let found =
                positions.binary_search_by_key(&PartitionId { topic, index }, |it| it.partition);
            found.map_or_else(|_| unknown(index), |at| known(&positions[at]))
        });
        let result =
            TopicResult::default().with_topic_id(topic.into()).with_partitions(each.collect());
        result.with_topic_name(asked.topic_name)
    };
    asked.into_iter().map(of_topic).collect()
}

fn unknown(index: i32) -> PartitionResult {
    PartitionResult::default().with_partition_index(index).with_start_offset(-1).with_lag(-1)
}
