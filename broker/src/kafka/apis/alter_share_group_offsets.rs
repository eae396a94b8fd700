//! AlterShareGroupOffsets: has a share group without members begin anew at chosen offsets.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterShareGroupOffsetsRequest as Request, AlterShareGroupOffsetsResponse as Response,
        alter_share_group_offsets_response::{
            AlterShareGroupOffsetsResponsePartition as PartitionResult,
            AlterShareGroupOffsetsResponseTopic as TopicResult,
        },
    },
};
use ringmill_controller::{Refusal, metadata::acls::Operation};
use ringmill_coordinator::group::{Groups, share};
use ringmill_core::{
    PartitionId,
    summary::{Listing, Quoted},
};
use ringmill_storage::SpacePriority;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::groups::{bare, check_upgraded},
        context::CoordinatorContext,
    },
    services::{
        coordinator_host::CoordinatorShard,
        security::{Access, Resource},
    },
    wire::{self, code},
};

declare_api! {
    request: Request,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

/// It has the group begin by `share.auto.offset.reset`.
const NO_OFFSET: i64 = -1;

fn authorize<'a>(
    request: &mut Request,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, Response> {
    let for_group = access.check(Operation::Read, Resource::Group(&request.group_id));
    for_group.map_err(|error| Response::default().with_error_code(error.code()))?;
    let refused = remove_denied(
        &mut request.topics,
        |it| access.check(Operation::Read, Resource::Topic(&it.topic_name)),
        |topic, code| {
            let refused = PartitionResult::default().with_error_code(code);
            let each = topic
                .partitions
                .iter()
                .map(|it| refused.clone().with_partition_index(it.partition_index));
            TopicResult::default().with_partitions(each.collect()).with_topic_name(topic.topic_name)
        },
    );
    amend(|response: &mut Response| response.responses.extend(refused))
}

async fn handle(context: &CoordinatorContext<'_>, request: Request) -> Response {
    let (image, mut offsets, mut named) = (context.held_image(), Vec::new(), Listing::default());
    let results = Vec::from_iter(request.topics.into_iter().map(|asked| {
        let topic = image.topic(&asked.topic_name).map(|it| it.id).unwrap_or_default();
        let each = asked.partitions.iter().map(|it| {
            let id = PartitionId { topic, index: it.partition_index };
            let outcome = match image.partition(id) {
                None => Err(ResponseError::UnknownTopicOrPartition),
                Some(_) if it.start_offset < NO_OFFSET => Err(ResponseError::InvalidRequest),
                Some((topic, _)) => {
                    named.push(format_args!("{}-{} to {}", topic.name, id.index, it.start_offset));
                    offsets.push((id, it.start_offset));
                    Ok(())
                }
            };
            PartitionResult::default()
                .with_partition_index(id.index)
                .with_error_code(code(&outcome))
        });
        let result =
            TopicResult::default().with_topic_id(topic.into()).with_partitions(each.collect());
        result.with_topic_name(asked.topic_name)
    }));
    // Of a partition that is named twice, the last counts.
    offsets.reverse();
    offsets.sort_by_key(|(id, _)| *id);
    offsets.dedup_by_key(|(id, _)| *id);
    if let Err(refusal) = alter(context, &request.group_id, offsets).await {
        let (code, message) = wire::error(Some(refusal));
        return Response::default().with_error_code(code).with_error_message(message);
    }
    if !named.is_empty() {
        tracing::info!("set the offsets of share group {}: {named}", Quoted(&request.group_id));
    }
    Response::default().with_responses(results)
}

async fn alter(
    context: &CoordinatorContext<'_>,
    group_id: &str,
    offsets: Vec<(PartitionId, i64)>,
) -> Result<(), Refusal> {
    check_upgraded(&context.image())?;
    let (id, admission) = (group_id.to_owned(), context.admission_class(Some(group_id)));
    let alter = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
        coordinator.check_writable(SpacePriority::Coordination)?;
        let partitions = offsets.iter().map(|(id, _)| *id);
        coordinator
            .check_memory(admission, |it| share::growth_by_partitions(it, &id, partitions))?;
        coordinator.decide(|groups, cx| Ok(share::alter_offsets(groups, cx, &id, &offsets))).await
    };
    let outcome = context.on_coordinator(group_id, alter).await.map_err(bare)?;
    outcome.map_err(|(error, reason)| Refusal::new(error, reason))
}
