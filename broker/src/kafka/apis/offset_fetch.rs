//! OffsetFetch: groups' committed offsets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetFetchRequest, OffsetFetchResponse, TopicName,
        offset_fetch_request::OffsetFetchRequestGroup,
        offset_fetch_response::{
            OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
            OffsetFetchResponseTopic, OffsetFetchResponseTopics,
        },
    },
    protocol::StrBytes,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::{FetchedOffsets, Groups, OffsetQuery};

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
    request: OffsetFetchRequest,
    versions: 1..=9,
    authorize: authorize,
    handle: handle,
}

const FIRST_BATCHED_FETCH: i16 = 8;

/// The reply to an OffsetFetch, in either of its two sets of types.
macro_rules! fetched_topics {
    ($fetched:expr, $topic:ident, $partition:ident) => {
        Vec::from_iter($fetched.into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(|(index, found)| {
                let partition = $partition::default()
                    .with_partition_index(index)
                    .with_committed_offset(-1)
                    .with_error_code(code(&found));
                match found {
                    Ok(Some(it)) => partition
                        .with_committed_offset(it.offset)
                        .with_committed_leader_epoch(it.leader_epoch)
                        .with_metadata(Some(wire::text(it.metadata))),
                    _ => partition,
                }
            });
            $topic::default().with_name(name).with_partitions(partitions.collect())
        }))
    };
}

/// Takes the denied topics out of an OffsetFetch, in either of its two sets of types.
macro_rules! remove_denied_topics {
    ($topics:expr, $check:expr, $topic:ident, $partition:ident) => {
        $topics.as_mut().map_or(Vec::new(), |topics| {
            remove_denied(
                topics,
                |it| $check(&it.name),
                |topic, code| {
                    let partition =
                        $partition::default().with_committed_offset(-1).with_error_code(code);
                    let partitions = topic
                        .partition_indexes
                        .iter()
                        .map(|&index| partition.clone().with_partition_index(index));
                    $topic::default().with_partitions(partitions.collect()).with_name(topic.name)
                },
            )
        })
    };
}

/// Where all of a group's offsets are asked for, those of hidden topics are left out.
fn authorize<'a>(
    request: &mut OffsetFetchRequest,
    access: &'a Access<'a>,
    version: i16,
) -> Authorized<'a, OffsetFetchResponse> {
    let check_topic = |name: &str| access.check(Operation::Describe, Resource::Topic(name));
    if version < 8 {
        let for_group = access.check(Operation::Describe, Resource::Group(&request.group_id));
        let check = |name: &str| -> Result<(), ResponseError> {
            for_group.and_then(|()| check_topic(name))
        };
        let refused = remove_denied_topics!(
            request.topics,
            check,
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition
        );
        return match for_group {
            Err(_) if version < 2 => Err(OffsetFetchResponse::default().with_topics(refused)),
            Err(error) => Err(OffsetFetchResponse::default().with_error_code(error.code())),
            Ok(()) => amend(move |response: &mut OffsetFetchResponse| {
                response
                    .topics
                    .retain(|it| access.may(Operation::Describe, Resource::Topic(&it.name)));
                response.topics.extend(refused);
            }),
        };
    }
    let refused = remove_denied(
        &mut request.groups,
        |it| access.check(Operation::Describe, Resource::Group(&it.group_id)),
        |group, code| {
            OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_error_code(code)
        },
    );
    // The handler answers the first of a repeated group.
    let mut refused_topics =
        std::collections::BTreeMap::from_iter(request.groups.iter_mut().rev().map(|group| {
            let topics = remove_denied_topics!(
                group.topics,
                check_topic,
                OffsetFetchResponseTopics,
                OffsetFetchResponsePartitions
            );
            (group.group_id.clone(), topics)
        }));
    amend(move |response: &mut OffsetFetchResponse| {
        for group in response.groups.iter_mut().filter(|it| it.error_code == 0) {
            group.topics.retain(|it| access.may(Operation::Describe, Resource::Topic(&it.name)));
            group.topics.extend(refused_topics.remove(&group.group_id).into_iter().flatten());
        }
        response.groups.extend(refused);
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if context.version >= FIRST_BATCHED_FETCH {
        return fetch_for_groups(context, request.groups, request.require_stable).await;
    }
    let topics = request
        .topics
        .map(|topics| merged(topics.into_iter().map(|it| (it.name, it.partition_indexes))));
    // Version 1 has no error of its own, so each partition gets it.
    let asked = topics.clone().filter(|_| context.version < 2).unwrap_or_default();
    let query = OffsetQuery { member: None, topics, requires_stable: request.require_stable };
    let fetched =
        look_up(context, vec![(request.group_id.0, query)], request.require_stable).await.remove(0);
    let response = OffsetFetchResponse::default().with_error_code(code(&fetched));
    let fetched: FetchedOffsets = fetched.unwrap_or_else(|error| {
        asked
            .into_iter()
            .map(|(name, indexes)| {
                (name, indexes.into_iter().map(|index| (index, Err(error))).collect())
            })
            .collect()
    });
    response.with_topics(fetched_topics!(
        fetched,
        OffsetFetchResponseTopic,
        OffsetFetchResponsePartition
    ))
}

async fn fetch_for_groups(
    context: &CoordinatorContext<'_>,
    groups: Vec<OffsetFetchRequestGroup>,
    requires_stable: bool,
) -> OffsetFetchResponse {
    let query = |(asked, _): (OffsetFetchRequestGroup, _)| {
        let is_member = asked.member_id.is_some() || asked.member_epoch >= 0;
        let member = is_member
            .then(|| (asked.member_id.unwrap_or_default().to_string(), asked.member_epoch));
        let topics = asked
            .topics
            .map(|topics| merged(topics.into_iter().map(|it| (it.name, it.partition_indexes))));
        (
            asked.group_id.clone(),
            (asked.group_id.0, OffsetQuery { member, topics, requires_stable }),
        )
    };
    let (ids, queries): (Vec<_>, Vec<_>) =
        distinct(groups, |a, b| a.group_id.cmp(&b.group_id)).map(query).unzip();
    let outcomes = look_up(context, queries, requires_stable).await;
    let groups = ids.into_iter().zip(outcomes).map(|(id, fetched)| {
        let group =
            OffsetFetchResponseGroup::default().with_group_id(id).with_error_code(code(&fetched));
        group.with_topics(fetched_topics!(
            fetched.unwrap_or_default(),
            OffsetFetchResponseTopics,
            OffsetFetchResponsePartitions
        ))
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

/// A consumer asks for stable offsets, and would repeat its work if it got old ones.
async fn look_up(
    context: &CoordinatorContext<'_>,
    queries: Vec<(StrBytes, OffsetQuery)>,
    requires_stable: bool,
) -> Vec<Result<FetchedOffsets, ResponseError>> {
    context
        .decide_each(queries, requires_stable, |groups: &mut Groups, cx, id, query| {
            groups.fetch_offsets(cx, id, query)
        })
        .await
}

/// A repeat is answered once, since its metadata is many times its size.
fn merged(
    topics: impl Iterator<Item = (TopicName, Vec<i32>)>,
) -> BTreeMap<TopicName, BTreeSet<i32>> {
    let mut merged = BTreeMap::<_, BTreeSet<_>>::new();
    topics.for_each(|(name, indexes)| merged.entry(name).or_default().extend(indexes));
    merged
}
