//! ListOffsets: a partition's bounds, or the offset of a point in time.

use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse,
    list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
};
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        context::ReplicaContext,
        message::check_names,
    },
    services::security::{Access, Resource},
};

declare_api! {
    request: ListOffsetsRequest,
    versions: 1..=11,
    validate: |request| check_names(request.topics.iter().map(|it| &it.name)),
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut ListOffsetsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ListOffsetsResponse> {
    let refused = remove_denied(
        &mut request.topics,
        |it| access.check(Operation::Describe, Resource::Topic(&it.name)),
        |topic, code| {
            let partition = ListOffsetsPartitionResponse::default().with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            ListOffsetsTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    amend(|response: &mut ListOffsetsResponse| response.topics.extend(refused))
}

async fn handle(context: &ReplicaContext<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    context.list_offsets(request).await
}
