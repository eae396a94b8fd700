//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
    alter_partition_reassignments_response::{
        ReassignablePartitionResponse, ReassignableTopicResponse,
    },
    list_partition_reassignments_response::{
        OngoingPartitionReassignment, OngoingTopicReassignment,
    },
};
use ringmill_controller::Reassignment;

use super::{Call, per_topic, wire};

pub async fn alter(
    call: &Call<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let may_change_factor = request.allow_replication_factor_change;
    let mut response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor);
    let size = per_topic::check_partitions(
        request.topics.iter().map(|it| (&it.name, it.partitions.len())),
    );
    (response.error_code, response.error_message) = wire::error(size.clone().err());
    if size.is_err() {
        return response;
    }
    let wanted = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| Reassignment {
            partition: (topic.name.to_string(), partition.partition_index),
            target: partition.replicas.as_deref().map(wire::parse_brokers),
            may_change_factor,
        })
    });
    let mut outcomes = call.controller.reassign(wanted.collect()).await.into_iter();
    for topic in request.topics {
        let partitions = topic.partitions.iter().zip(outcomes.by_ref()).map(|(asked, outcome)| {
            let (code, message) = wire::error(outcome.err());
            let result = ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index);
            result.with_error_code(code).with_error_message(message)
        });
        let result = ReassignableTopicResponse::default().with_partitions(partitions.collect());
        response.responses.push(result.with_name(topic.name));
    }
    response
}

pub async fn list(
    call: &Call<'_>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    // A tool that has begun one through another broker would otherwise take it for finished.
    call.briefly(call.controller.catch_up()).await;
    let image = (call.latest_image)();
    let wanted = request.topics.as_ref().map(|topics| {
        let mut wanted = BTreeMap::<_, BTreeSet<i32>>::new();
        topics.iter().for_each(|it| {
            wanted.entry(it.name.as_str()).or_default().extend(&it.partition_indexes)
        });
        wanted
    });
    let ongoing = image.topics().filter_map(|topic| {
        let indexes = match &wanted {
            Some(wanted) => Some(wanted.get(topic.name.as_str())?),
            None => None,
        };
        let moving = topic.partitions_with_ids().filter(|(id, partition)| {
            partition.is_reassigning() && indexes.is_none_or(|it| it.contains(&id.index))
        });
        let partitions = Vec::from_iter(moving.map(|(id, partition)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(id.index)
                .with_replicas(wire::brokers(&partition.replicas))
                .with_adding_replicas(wire::brokers(&partition.adding))
                .with_removing_replicas(wire::brokers(&partition.removing))
        }));
        let named = || OngoingTopicReassignment::default().with_name(wire::topic_name(&topic.name));
        (!partitions.is_empty()).then(|| named().with_partitions(partitions))
    });
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(ongoing.collect())
}
