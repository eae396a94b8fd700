//! AddPartitionsToTxn: adds partitions to a transaction, or verifies that it has them.

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
        add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction},
        add_partitions_to_txn_response::{
            AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult,
            AddPartitionsToTxnTopicResult,
        },
    },
};
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::transactions::for_client,
        context::CoordinatorContext,
    },
    services::{
        coordinators::is_internal,
        security::{Access, Resource},
    },
    wire::code,
};

declare_api! {
    request: AddPartitionsToTxnRequest,
    versions: 0..=5,
    authorize: authorize,
    handle: handle,
}

/// From here on only brokers send it, for many transactions at once.
const FIRST_BATCHED_ADD: i16 = 4;

fn authorize<'a>(
    request: &mut AddPartitionsToTxnRequest,
    access: &'a Access<'a>,
    version: i16,
) -> Authorized<'a, AddPartitionsToTxnResponse> {
    // From here on it is a broker's, which has checked the producer itself.
    if version >= 4 {
        return all_or_nothing(access.check(Operation::ClusterAction, Resource::Cluster), |code| {
            AddPartitionsToTxnResponse::default().with_error_code(code)
        });
    }
    let for_id = access
        .check(Operation::Write, Resource::TransactionalId(&request.v3_and_below_transactional_id));
    let check = |topic: &AddPartitionsToTxnTopic| match for_id {
        Ok(()) if is_internal(&topic.name) => Err(ResponseError::TopicAuthorizationFailed),
        _ => for_id.and_then(|()| access.check(Operation::Write, Resource::Topic(&topic.name))),
    };
    let topics = &request.v3_and_below_topics;
    all_or_nothing(for_id.and_then(|()| topics.iter().try_for_each(check)), |_| {
        let results = topics.iter().map(|topic| {
            let error = check(topic).err().unwrap_or(ResponseError::OperationNotAttempted);
            let partition = AddPartitionsToTxnPartitionResult::default()
                .with_partition_error_code(error.code());
            let partitions =
                topic.partitions.iter().map(|&index| partition.clone().with_partition_index(index));
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if context.version >= FIRST_BATCHED_ADD {
        let answer = async |asked: AddPartitionsToTxnTransaction| {
            let results = report(context, &asked.topics, context.add_or_verify(&asked).await);
            AddPartitionsToTxnResult::default()
                .with_transactional_id(asked.transactional_id)
                .with_topic_results(results)
        };
        return response.with_results_by_transaction(
            join_all(request.transactions.into_iter().map(answer)).await,
        );
    }
    let asked = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.v3_and_below_transactional_id)
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics);
    let outcome = for_client(context.add_or_verify(&asked).await, context.version >= 2);
    response.with_results_by_topic_v3_and_below(report(context, &asked.topics, outcome))
}

/// It is all or nothing, so beside an unknown partition the known ones were not attempted.
fn report(
    context: &CoordinatorContext<'_>,
    topics: &[AddPartitionsToTxnTopic],
    outcome: Result<(), ResponseError>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let image = context.image();
    let is_known = |topic: &AddPartitionsToTxnTopic, index: i32| {
        image.topic(&topic.name).is_some_and(|it| (index as usize) < it.partitions.len())
    };
    let has_unknown = outcome == Err(ResponseError::UnknownTopicOrPartition)
        && topics.iter().any(|topic| topic.partitions.iter().any(|&index| !is_known(topic, index)));
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let was_skipped = has_unknown && is_known(topic, index);
            let outcome =
                if was_skipped { Err(ResponseError::OperationNotAttempted) } else { outcome };
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code(&outcome))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    results.collect()
}
