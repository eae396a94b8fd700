//! OffsetFetch: groups' committed offsets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetFetchRequest, OffsetFetchResponse, TopicName,
        offset_fetch_request::{
            OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
        },
        offset_fetch_response::{
            OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
            OffsetFetchResponseTopic, OffsetFetchResponseTopics,
        },
    },
    protocol::StrBytes,
};
use ringmill_controller::metadata::{Image, acls::Operation};
use ringmill_coordinator::group::{FetchedOffsets, Groups, OffsetQuery};
use ringmill_core::TopicId;
use uuid::Uuid;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::{
            groups::{check_topic, name_of},
            per_topic::distinct,
        },
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::{self, code},
};

declare_api! {
    request: OffsetFetchRequest,
    versions: 1..=10,
    authorize: authorize,
    handle: handle,
}

const FIRST_BATCHED_FETCH: i16 = 8;
const FIRST_VERSION_WITH_IDS: i16 = 10;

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
                        .with_committed_leader_epoch(it.leader_epoch.max(-1))
                        .with_metadata(Some(wire::text(it.metadata))),
                    _ => partition,
                }
            });
            $topic::default().with_name(name).with_partitions(partitions.collect())
        }))
    };
}

/// The refusal of a topic, in either of the two sets of types.
macro_rules! refused_topic {
    ($asked:ident, $code:expr, $topic:ident, $partition:ident) => {{
        let partition = $partition::default().with_committed_offset(-1).with_error_code($code);
        let indexes = $asked.partition_indexes.iter();
        let partitions = indexes.map(|&index| partition.clone().with_partition_index(index));
        $topic::default().with_partitions(partitions.collect()).with_name($asked.name)
    }};
}

fn refuse_topic(topic: OffsetFetchRequestTopics, code: i16) -> OffsetFetchResponseTopics {
    refused_topic!(topic, code, OffsetFetchResponseTopics, OffsetFetchResponsePartitions)
        .with_topic_id(topic.topic_id)
}

/// Where all of a group's offsets are asked for, those of hidden topics are left out.
fn authorize<'a>(
    request: &mut OffsetFetchRequest,
    access: &'a Access<'a>,
    version: i16,
) -> Authorized<'a, OffsetFetchResponse> {
    if version < 8 {
        let for_group = access.check(Operation::Describe, Resource::Group(&request.group_id));
        let check = |it: &OffsetFetchRequestTopic| {
            for_group.and_then(|()| access.check(Operation::Describe, Resource::Topic(&it.name)))
        };
        let refuse = |topic: OffsetFetchRequestTopic, code| {
            refused_topic!(topic, code, OffsetFetchResponseTopic, OffsetFetchResponsePartition)
        };
        let refused =
            request.topics.as_mut().map_or(Vec::new(), |it| remove_denied(it, check, refuse));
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
            let check = |it: &OffsetFetchRequestTopics| {
                check_topic(access, Operation::Describe, (&it.name, it.topic_id))
            };
            let topics = group
                .topics
                .as_mut()
                .map_or(Vec::new(), |it| remove_denied(it, check, refuse_topic));
            (group.group_id.clone(), topics)
        }));
    amend(move |response: &mut OffsetFetchResponse| {
        for group in response.groups.iter_mut().filter(|it| it.error_code == 0) {
            // One without a name is the refusal of an unknown id.
            group.topics.retain(|it| {
                it.name.is_empty() || access.may(Operation::Describe, Resource::Topic(&it.name))
            });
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
    let has_ids = context.version >= FIRST_VERSION_WITH_IDS;
    // Ids become names, and names ids again, by the same metadata.
    let image = has_ids.then(|| context.held_image());
    let query = |(mut asked, _): (OffsetFetchRequestGroup, _)| {
        let is_member = asked.member_id.is_some() || asked.member_epoch >= 0;
        let member = is_member
            .then(|| (asked.member_id.unwrap_or_default().to_string(), asked.member_epoch));
        let unknown =
            image.as_ref().zip(asked.topics.as_mut()).map(|(it, topics)| name_all(it, topics));
        let topics = asked
            .topics
            .map(|topics| merged(topics.into_iter().map(|it| (it.name, it.partition_indexes))));
        (
            (asked.group_id.clone(), unknown.unwrap_or_default()),
            (asked.group_id.0, OffsetQuery { member, topics, requires_stable }),
        )
    };
    let (asked, queries): (Vec<_>, Vec<_>) =
        distinct(groups, |a, b| a.group_id.cmp(&b.group_id)).map(query).unzip();
    let outcomes = look_up(context, queries, requires_stable).await;
    let groups = asked.into_iter().zip(outcomes).map(|((id, unknown), fetched)| {
        let group =
            OffsetFetchResponseGroup::default().with_group_id(id).with_error_code(code(&fetched));
        let Ok(mut fetched) = fetched else { return group };
        let ids = image.as_ref().map(|image| identify_all(image, &mut fetched));
        let mut topics =
            fetched_topics!(fetched, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
        topics.iter_mut().zip(ids.unwrap_or_default()).for_each(|(it, id)| it.topic_id = id);
        topics.extend(unknown);
        group.with_topics(topics)
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

/// Gives each topic the name for its id. Takes out those that have none, and gives their refusals.
fn name_all(
    image: &Image,
    topics: &mut Vec<OffsetFetchRequestTopics>,
) -> Vec<OffsetFetchResponseTopics> {
    topics.iter_mut().for_each(|it| it.name = name_of(image, it.topic_id));
    let unknown = topics.extract_if(.., |it| it.name.is_empty());
    unknown.map(|it| refuse_topic(it, ResponseError::UnknownTopicId.code())).collect()
}

/// Gives each topic's id. Takes out the topics that have none, and the offsets of their namesakes.
fn identify_all(image: &Image, fetched: &mut FetchedOffsets) -> Vec<Uuid> {
    let mut ids = Vec::new();
    fetched.retain_mut(|(name, partitions)| {
        let Some(topic) = image.topic(name) else { return false };
        for found in partitions.iter_mut().filter_map(|it| it.1.as_mut().ok()) {
            found.take_if(|it| ![topic.id, TopicId::NONE].contains(&it.topic));
        }
        ids.push(topic.id.into());
        true
    });
    ids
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
