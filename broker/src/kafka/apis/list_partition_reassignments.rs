//! ListPartitionReassignments: the moves that are in progress.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
    list_partition_reassignments_response::{
        OngoingPartitionReassignment, OngoingTopicReassignment,
    },
};
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: ListPartitionReassignmentsRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut ListPartitionReassignmentsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ListPartitionReassignmentsResponse> {
    all_or_nothing(access.check(Operation::Describe, Resource::Cluster), |code| {
        ListPartitionReassignmentsResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    // A tool that has begun one through another broker would otherwise take it for finished.
    context.with_short_timeout(context.controller.catch_up()).await;
    let image = (context.latest_image)();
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
