//! AlterPartitionReassignments: starts or cancels moves of replicas.

use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    alter_partition_reassignments_response::{
        ReassignablePartitionResponse, ReassignableTopicResponse,
    },
};
use ringmill_controller::{Reassignment, metadata::acls::Operation};
use ringmill_core::summary::Listing;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::per_topic,
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: AlterPartitionReassignmentsRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut AlterPartitionReassignmentsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, AlterPartitionReassignmentsResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        AlterPartitionReassignmentsResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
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
    let mut outcomes = context.controller.reassign(wanted.collect()).await.into_iter();
    let mut accepted = Listing::default();
    for topic in request.topics {
        let partitions = topic.partitions.iter().zip(outcomes.by_ref()).map(|(asked, outcome)| {
            let (name, index) = (topic.name.as_str(), asked.partition_index);
            match (&outcome, &asked.replicas) {
                (Ok(()), Some(ids)) => accepted.push(format_args!("{name}-{index} to {ids:?}")),
                (Ok(()), None) => accepted.push(format_args!("{name}-{index} back")),
                (Err(_), _) => {}
            }
            let (code, message) = wire::error(outcome.err());
            let result = ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index);
            result.with_error_code(code).with_error_message(message)
        });
        let result = ReassignableTopicResponse::default().with_partitions(partitions.collect());
        response.responses.push(result.with_name(topic.name));
    }
    if !accepted.is_empty() {
        tracing::info!("reassigning {}: {accepted}", accepted.counted("partition"));
    }
    response
}
