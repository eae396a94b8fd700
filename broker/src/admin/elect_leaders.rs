//! ElectLeaders: preferred elections, and unclean ones.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::{
    ResponseError,
    messages::{
        ElectLeadersRequest, ElectLeadersResponse,
        elect_leaders_response::{PartitionResult, ReplicaElectionResult},
    },
};
use ringmill_controller::Refusal;

use super::{Call, per_topic, wire};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub async fn handle(call: &Call<'_>, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let failed = |error: ResponseError| match call.version {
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
            call.controller.elect_leaders(kind == PREFERRED, named.clone()).await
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
