//! ReadShareGroupState: a leader takes over the state of share partitions. Only brokers send it.

use futures_util::future::join_all;
use kafka_protocol::messages::{
    ReadShareGroupStateRequest, ReadShareGroupStateResponse,
    read_share_group_state_response::{PartitionResult, ReadStateResult},
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_net::decode::DecodeError;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::shares::check_state_request,
        context::CoordinatorContext,
    },
    services::{
        security::{Access, Resource},
        shares::{StateRead, encode_snapshot},
    },
    wire::code,
};

declare_api! {
    request: ReadShareGroupStateRequest,
    versions: 0..=0,
    validate: validate,
    authorize: authorize,
    handle: handle,
    throttle_time: None,
    // The requests of members that wait for it may hold all of the memory budget.
    options: [long_poll],
}

fn validate(request: &ReadShareGroupStateRequest) -> Result<(), DecodeError> {
    check_state_request(&request.group_id, request.topics.iter().map(|it| it.partitions.len()))
}

fn authorize<'a>(
    request: &mut ReadShareGroupStateRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ReadShareGroupStateResponse> {
    all_or_nothing(access.check(Operation::ClusterAction, Resource::Cluster), |code| {
        let results = request.topics.iter().map(|topic| {
            let refused = PartitionResult::default().with_error_code(code);
            let each =
                topic.partitions.iter().map(|it| refused.clone().with_partition(it.partition));
            ReadStateResult::default().with_topic_id(topic.topic_id).with_partitions(each.collect())
        });
        ReadShareGroupStateResponse::default().with_results(results.collect())
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: ReadShareGroupStateRequest,
) -> ReadShareGroupStateResponse {
    let results = request.topics.iter().map(async |topic| {
        let each = StateRead::all_of(&request.group_id, topic).into_iter().map(async |read| {
            let index = read.partition.index;
            let outcome = context.read_share_state(read).await;
            let error_code = code(&outcome);
            encode_snapshot(outcome.unwrap_or_default())
                .with_partition(index)
                .with_error_code(error_code)
        });
        ReadStateResult::default()
            .with_topic_id(topic.topic_id)
            .with_partitions(join_all(each).await)
    });
    ReadShareGroupStateResponse::default().with_results(join_all(results).await)
}
