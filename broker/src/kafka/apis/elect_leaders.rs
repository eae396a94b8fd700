//! ElectLeaders: preferred elections, and unclean ones.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::{
    ResponseError,
    messages::{
        ElectLeadersRequest, ElectLeadersResponse,
        elect_leaders_response::{PartitionResult, ReplicaElectionResult},
    },
};
use ringmill_controller::{Refusal, metadata::acls::Operation};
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
    request: ElectLeadersRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle,
}

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

fn authorize<'a>(
    request: &mut ElectLeadersRequest,
    access: &'a Access<'a>,
    version: i16,
) -> Authorized<'a, ElectLeadersResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        let topics = request.topic_partitions.take().into_iter().flatten().map(|topic| {
            let partition = PartitionResult::default().with_error_code(code);
            let partitions =
                topic.partitions.iter().map(|&index| partition.clone().with_partition_id(index));
            ReplicaElectionResult::default()
                .with_partition_result(partitions.collect())
                .with_topic(topic.topic)
        });
        let response =
            ElectLeadersResponse::default().with_replica_election_results(topics.collect());
        response.with_error_code(if version >= 1 { code } else { 0 })
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let failed = |error: ResponseError| match context.version {
        0 => ElectLeadersResponse::default(),
        _ => ElectLeadersResponse::default().with_error_code(error.code()),
    };
    let topics = request.topic_partitions.as_deref();
    if let Err(refusal) = per_topic::check_partitions(
        topics.into_iter().flatten().map(|it| (&it.topic, it.partitions.len())),
    ) {
        return failed(refusal.error);
    }
    let named = topics.map(|topics| {
        let named = topics
            .iter()
            .flat_map(|it| it.partitions.iter().map(|&index| (it.topic.to_string(), index)));
        Vec::from_iter(BTreeSet::from_iter(named))
    });
    let elected = match request.election_type {
        kind @ (PREFERRED | UNCLEAN) => {
            context.controller.elect_leaders(kind == PREFERRED, named.clone()).await
        }
        _ => Err(Refusal::invalid("There is no such type of election.")),
    };
    let (mut response, outcomes) = match elected {
        Ok(outcomes) => (ElectLeadersResponse::default(), outcomes),
        Err(refusal) => {
            let each = named.into_iter().flatten().map(|name| (name, Err(refusal.clone())));
            (failed(refusal.error), each.collect())
        }
    };
    let held = outcomes.iter().filter(|(_, outcome)| outcome.is_ok());
    let held = Listing::from_iter(held.map(|((topic, index), _)| format!("{topic}-{index}")));
    if !held.is_empty() {
        let kind = if request.election_type == PREFERRED { "a preferred" } else { "an unclean" };
        tracing::info!("held {kind} election for {}: {held}", held.counted("partition"));
    }
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for ((topic, index), outcome) in outcomes {
        let (code, message) = wire::error(outcome.err());
        let result = PartitionResult::default().with_partition_id(index);
        by_topic
            .entry(topic)
            .or_default()
            .push(result.with_error_code(code).with_error_message(message));
    }
    let result = |(topic, results): (String, _)| {
        ReplicaElectionResult::default()
            .with_topic(wire::topic_name(&topic))
            .with_partition_result(results)
    };
    response.replica_election_results = by_topic.into_iter().map(result).collect();
    response
}
