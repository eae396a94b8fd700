//! DescribeTopicPartitions: partitions in name order, a page at a time (KIP-966).

use std::{collections::BTreeSet, ops::Range};

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
        describe_topic_partitions_request::TopicRequest,
        describe_topic_partitions_response::{
            Cursor, DescribeTopicPartitionsResponsePartition as PartitionReply,
            DescribeTopicPartitionsResponseTopic,
            DescribeTopicPartitionsResponseTopic as TopicReply,
        },
    },
};
use ringmill_controller::metadata::{Topic, acls::Operation};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        context::ClusterContext,
    },
    services::{
        coordinators::is_internal,
        security::{Access, Resource},
    },
    wire,
};

declare_api! {
    request: DescribeTopicPartitionsRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut DescribeTopicPartitionsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeTopicPartitionsResponse> {
    // All topics become a list of those that may be seen, or a cursor would name a hidden one.
    if request.topics.is_empty() {
        let start = request.cursor.as_ref().map_or("", |cursor| &cursor.topic_name);
        let visible = access
            .image
            .topics_from(start)
            .filter(|it| access.may(Operation::Describe, Resource::Topic(&it.name)));
        // Each has a partition, so this is a page and the start of the next.
        let page = visible.take(access.settings.network.max_described_partitions.saturating_add(2));
        request.topics =
            page.map(|it| TopicRequest::default().with_name(wire::topic_name(&it.name))).collect();
    }
    let start = request.cursor.as_ref().map(|it| it.topic_name.clone()).unwrap_or_default();
    let mut refused = remove_denied(
        &mut request.topics,
        |it| access.check(Operation::Describe, Resource::Topic(&it.name)),
        |it, code| {
            DescribeTopicPartitionsResponseTopic::default()
                .with_name(Some(it.name))
                .with_error_code(code)
        },
    );
    refused.retain(|it| it.name.as_ref().is_some_and(|name| *name >= start));
    request.topics.retain(|it| it.name >= start);
    request.cursor.take_if(|_| request.topics.iter().all(|it| it.name != start));
    if request.topics.is_empty() {
        return Err(DescribeTopicPartitionsResponse::default().with_topics(refused));
    }
    amend(move |response: &mut DescribeTopicPartitionsResponse| {
        for topic in &mut response.topics {
            access.narrow(
                &mut topic.topic_authorized_operations,
                Resource::Topic(topic.name.as_ref().map_or("", |name| name)),
            );
        }
        response.topics.extend(refused);
    })
}

pub(super) async fn handle(
    context: &ClusterContext<'_>,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let wanted = BTreeSet::from_iter(request.topics.iter().map(|topic| topic.name.as_str()));
    let start = match &request.cursor {
        None => Some(("", 0)),
        Some(cursor) => (usize::try_from(cursor.partition_index).ok())
            .map(|index| (cursor.topic_name.as_str(), index))
            .filter(|(name, _)| wanted.is_empty() || wanted.contains(name)),
    };
    let Some(start) = start else {
        let topics = wanted.into_iter().map(|name| failed(name, ResponseError::InvalidRequest));
        return DescribeTopicPartitionsResponse::default().with_topics(topics.collect());
    };
    let limit = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let limit = limit.clamp(1, context.settings.network.max_described_partitions);
    if wanted.is_empty() {
        page(
            context,
            context.image.topics_from(start.0).map(|topic| topic.name.as_str()),
            start,
            limit,
        )
    } else {
        page(context, wanted.range(start.0..).copied(), start, limit)
    }
}

fn page<'a>(
    context: &ClusterContext<'_>,
    names: impl Iterator<Item = &'a str>,
    (start_name, start_index): (&str, usize),
    mut partitions_left: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names {
        if partitions_left == 0 {
            return continue_at(response, name, 0);
        }
        let Some(topic) = context.image.topic(name) else {
            response.topics.push(failed(name, wire::missing_topic_error(name)));
            continue;
        };
        let count = topic.partitions.len();
        let first = if name == start_name { start_index.min(count) } else { 0 };
        let end = count.min(first + partitions_left);
        response.topics.push(describe(context, topic, first..end));
        if end < count {
            return continue_at(response, name, end);
        }
        partitions_left -= end - first;
    }
    response
}

fn continue_at(
    response: DescribeTopicPartitionsResponse,
    name: &str,
    index: usize,
) -> DescribeTopicPartitionsResponse {
    let cursor = Cursor::default().with_topic_name(wire::topic_name(name));
    response.with_next_cursor(Some(cursor.with_partition_index(index as i32)))
}

fn describe(context: &ClusterContext<'_>, topic: &Topic, indexes: Range<usize>) -> TopicReply {
    let partitions = indexes.map(|index| {
        let partition = &topic.partitions[index];
        let (leader, error_code) = context.leader_of(partition);
        PartitionReply::default()
            .with_error_code(error_code)
            .with_partition_index(index as i32)
            .with_leader_id(leader)
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(wire::brokers(&partition.replicas))
            .with_isr_nodes(wire::brokers(&partition.isr))
            .with_offline_replicas(context.offline_replicas(partition))
            // Java's client reads these without checking for null.
            .with_eligible_leader_replicas(Some(wire::brokers(&partition.elr)))
            .with_last_known_elr(Some(wire::brokers(partition.last_leader.as_slice())))
    });
    reply(&topic.name)
        .with_topic_id(topic.id.into())
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

fn failed(name: &str, error: ResponseError) -> TopicReply {
    reply(name).with_error_code(error.code())
}

fn reply(name: &str) -> TopicReply {
    TopicReply::default()
        .with_name(Some(wire::topic_name(name)))
        .with_topic_authorized_operations(wire::ALL_TOPIC_OPERATIONS)
}
