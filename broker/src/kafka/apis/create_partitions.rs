//! CreatePartitions: raises the partition count of topics.

use kafka_protocol::{
    ResponseError,
    messages::{
        CreatePartitionsRequest, CreatePartitionsResponse,
        create_partitions_request::CreatePartitionsTopic,
        create_partitions_response::CreatePartitionsTopicResult,
    },
};
use ringmill_controller::{NewPartitions, Refusal, metadata::acls::Operation};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::{
            disk_space::DiskSpace,
            mutation_quota::{self, Enforcement},
            per_topic,
        },
        context::ClusterContext,
    },
    services::{
        coordinators::is_internal,
        security::{Access, Resource},
    },
    wire,
};

declare_api! {
    request: CreatePartitionsRequest,
    versions: 0..=3,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut CreatePartitionsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, CreatePartitionsResponse> {
    let refused = remove_denied(
        &mut request.topics,
        |it| access.check(Operation::Alter, Resource::Topic(&it.name)),
        |topic, code| {
            CreatePartitionsTopicResult::default().with_name(topic.name).with_error_code(code)
        },
    );
    amend(|response: &mut CreatePartitionsResponse| response.results.extend(refused))
}

pub(super) async fn handle(
    context: &ClusterContext<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let (listed, validate_only) = (request.topics.len(), request.validate_only);
    let mut room = DiskSpace::measure(context);
    let growth = |wanted: &NewPartitions| {
        let topic = context.image.topic(&wanted.topic);
        topic.map_or(0, |topic| i64::from(wanted.count) - topic.partitions.len() as i64)
    };
    let (targets, checked): (Vec<_>, Vec<_>) =
        per_topic::distinct(request.topics, |a, b| a.name.cmp(&b.name))
            .map(|(topic, repeated)| {
                let listing = per_topic::check_listing(listed, repeated);
                let checked = listing
                    .and_then(|()| check_growth(&topic.name))
                    .map(|()| new_partitions(&topic))
                    .and_then(|new| room.take(growth(&new)).map(|()| new));
                ((topic.name, topic.count), checked)
            })
            .unzip();
    let ask = |topics| context.controller.create_partitions(topics, validate_only);
    let enforcement = Enforcement::of(validate_only, context.version >= 3);
    let (outcomes, pause_ms) =
        mutation_quota::submit(context, (checked, enforcement), growth, ask).await;
    let results = targets.into_iter().zip(outcomes).map(|((name, count), outcome)| {
        if outcome.is_ok() && !validate_only {
            tracing::info!(partitions = count, "added partitions to topic {:?}", name.as_str());
        }
        let (code, message) = wire::error(outcome.err());
        let result = CreatePartitionsTopicResult::default().with_name(name);
        result.with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default()
        .with_results(results.collect())
        .with_throttle_time_ms(pause_ms)
}

fn new_partitions(topic: &CreatePartitionsTopic) -> NewPartitions {
    let assignments = (topic.assignments.as_ref())
        .map(|added| added.iter().map(|it| wire::parse_brokers(&it.broker_ids)).collect());
    NewPartitions { topic: topic.name.to_string(), count: topic.count, assignments }
}

fn check_growth(name: &str) -> Result<(), Refusal> {
    let message =
        "An internal topic cannot grow: its coordinators would no longer find their state.";
    if is_internal(name) {
        Err(Refusal::new(ResponseError::InvalidPartitions, message))
    } else {
        Ok(())
    }
}
