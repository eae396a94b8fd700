//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
        OffsetFetchRequest, OffsetFetchResponse, TopicName,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic},
        offset_fetch_request::OffsetFetchRequestGroup,
        offset_fetch_response::{
            OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
            OffsetFetchResponseTopic, OffsetFetchResponseTopics,
        },
    },
    protocol::StrBytes,
};
use ringmill_coordinator::group::{FetchedOffsets, Groups, OffsetQuery};
use ringmill_storage::SpacePriority;

use crate::{
    admin::{per_topic::distinct, wire},
    coordination::{Call, Seat, code},
};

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

pub async fn commit(call: &mut Call<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            OffsetCommitResponsePartition::default().with_partition_index(it.partition_index)
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    let (mut topics, version, group_id) =
        (Vec::from_iter(topics), call.version, request.group_id.clone());
    let standing = call.client.coordinated.note(Some((&group_id, &request.member_id)));
    let store = async move |seat: Rc<Seat<Groups>>| {
        seat.check_writable(SpacePriority::Coordination)?;
        seat.check_memory(standing, |groups| groups.growth_by_commit(&request))?;
        seat.decide(|groups, cx| groups.commit_offsets(cx, version, &request)).await
    };
    let outcomes = call.at_seat(&group_id, store).await;
    for (position, partition) in
        topics.iter_mut().flat_map(|topic| &mut topic.partitions).enumerate()
    {
        partition.error_code =
            outcomes.as_ref().map_or_else(ResponseError::code, |it| code(&it[position]));
    }
    OffsetCommitResponse::default().with_topics(topics)
}

pub async fn fetch(call: &mut Call<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version >= FIRST_BATCHED_FETCH {
        return fetch_for_groups(call, request.groups, request.require_stable).await;
    }
    let topics = request
        .topics
        .map(|topics| merged(topics.into_iter().map(|it| (it.name, it.partition_indexes))));
    // Version 1 has no error of its own, so each partition gets it.
    let asked = topics.clone().filter(|_| call.version < 2).unwrap_or_default();
    let query = OffsetQuery { member: None, topics, requires_stable: request.require_stable };
    let fetched =
        look_up(call, vec![(request.group_id.0, query)], request.require_stable).await.remove(0);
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
    call: &mut Call<'_>,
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
    let outcomes = look_up(call, queries, requires_stable).await;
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
    call: &mut Call<'_>,
    queries: Vec<(StrBytes, OffsetQuery)>,
    requires_stable: bool,
) -> Vec<Result<FetchedOffsets, ResponseError>> {
    call.decide_each(queries, requires_stable, |groups: &mut Groups, cx, id, query| {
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

pub async fn delete(call: &mut Call<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let (group_id, asked) = (request.group_id.clone(), request.topics.clone());
    let outcomes = call
        .decide(&group_id, move |groups: &mut Groups, cx| groups.delete_offsets(cx, &request))
        .await;
    let mut outcomes = match outcomes {
        Ok(outcomes) => outcomes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = asked.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(it, outcome)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code(&outcome))
        });
        OffsetDeleteResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
