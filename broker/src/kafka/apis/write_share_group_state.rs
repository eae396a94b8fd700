//! WriteShareGroupState: a leader stores what has become of records. Only brokers send it.

use futures_util::future::join_all;
use kafka_protocol::messages::{
    WriteShareGroupStateRequest, WriteShareGroupStateResponse,
    write_share_group_state_response::{PartitionResult, WriteStateResult},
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
        shares::StateWrite,
    },
    wire::code,
};

declare_api! {
    request: WriteShareGroupStateRequest,
    versions: 0..=0,
    validate: validate,
    authorize: authorize,
    handle: handle,
    throttle_time: None,
    // The requests of members that wait for it may hold all of the memory budget.
    options: [long_poll],
}

fn validate(request: &WriteShareGroupStateRequest) -> Result<(), DecodeError> {
    check_state_request(&request.group_id, request.topics.iter().map(|it| it.partitions.len()))
}

fn authorize<'a>(
    request: &mut WriteShareGroupStateRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, WriteShareGroupStateResponse> {
    all_or_nothing(access.check(Operation::ClusterAction, Resource::Cluster), |code| {
        let results = request.topics.iter().map(|topic| {
            let refused = PartitionResult::default().with_error_code(code);
            let each =
                topic.partitions.iter().map(|it| refused.clone().with_partition(it.partition));
            WriteStateResult::default()
                .with_topic_id(topic.topic_id)
                .with_partitions(each.collect())
        });
        WriteShareGroupStateResponse::default().with_results(results.collect())
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: WriteShareGroupStateRequest,
) -> WriteShareGroupStateResponse {
    let results = request.topics.iter().map(async |topic| {
        let writes = StateWrite::all_of(&request.group_id, topic).into_iter();
        let each = writes.zip(&topic.partitions).map(async |(write, asked)| {
            let outcome = async { context.write_share_state(write?).await }.await;
            PartitionResult::default()
                .with_partition(asked.partition)
                .with_error_code(code(&outcome))
        });
        WriteStateResult::default()
            .with_topic_id(topic.topic_id)
            .with_partitions(join_all(each).await)
    });
    WriteShareGroupStateResponse::default().with_results(join_all(results).await)
}
