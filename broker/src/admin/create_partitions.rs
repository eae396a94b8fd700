//! CreatePartitions: raises the partition count of topics.

use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse,
    create_partitions_request::CreatePartitionsTopic,
    create_partitions_response::CreatePartitionsTopicResult,
};
use ringmill_controller::NewPartitions;

use super::{Call, disk_room::DiskRoom, per_topic, wire};

pub async fn handle(call: &Call<'_>, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let (listed, validate_only) = (request.topics.len(), request.validate_only);
    let mut room = DiskRoom::measure(call);
    let growth = |wanted: &CreatePartitionsTopic| {
        let topic = call.image.topic(&wanted.name);
        topic.map_or(0, |topic| i64::from(wanted.count) - topic.partitions.len() as i64)
    };
    let (targets, checked): (Vec<_>, Vec<_>) =
        per_topic::distinct(request.topics, |a, b| a.name.cmp(&b.name))
            .map(|(topic, repeated)| {
                let listing = per_topic::check_listing(listed, repeated);
                let checked = listing
                    .and_then(|()| super::internal_topics::check_growth(&topic.name))
                    .and_then(|()| room.take(growth(&topic)))
                    .map(|()| new_partitions(&topic));
                ((topic.name, topic.count), checked)
            })
            .unzip();
    let ask = |topics| call.controller.create_partitions(topics, validate_only);
    let outcomes = per_topic::submit(checked, ask).await;
    let results = targets.into_iter().zip(outcomes).map(|((name, count), outcome)| {
        if outcome.is_ok() && !validate_only {
            tracing::info!(partitions = count, "added partitions to topic {:?}", name.as_str());
        }
        let (code, message) = wire::error(outcome.err());
        let result = CreatePartitionsTopicResult::default().with_name(name);
        result.with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn new_partitions(topic: &CreatePartitionsTopic) -> NewPartitions {
    let assignments = (topic.assignments.as_ref())
        .map(|added| added.iter().map(|it| wire::parse_brokers(&it.broker_ids)).collect());
    NewPartitions { topic: topic.name.to_string(), count: topic.count, assignments }
}
