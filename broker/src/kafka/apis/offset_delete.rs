//! OffsetDelete: deletes some of a group's offsets.

use kafka_protocol::messages::{
    OffsetDeleteRequest, OffsetDeleteResponse,
    offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic},
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::Groups;
use ringmill_core::summary::{Listing, Quoted};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::code,
};

declare_api! {
    request: OffsetDeleteRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut OffsetDeleteRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, OffsetDeleteResponse> {
    let for_group = access.check(Operation::Delete, Resource::Group(&request.group_id));
    for_group.map_err(|error| OffsetDeleteResponse::default().with_error_code(error.code()))?;
    let refused = remove_denied(
        &mut request.topics,
        |it| access.check(Operation::Read, Resource::Topic(&it.name)),
        |topic, code| {
            let partition = OffsetDeleteResponsePartition::default().with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    amend(|response: &mut OffsetDeleteResponse| response.topics.extend(refused))
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let (group_id, asked) = (request.group_id.clone(), request.topics.clone());
    let outcomes = context
        .decide(&group_id, move |groups: &mut Groups, cx| groups.delete_offsets(cx, &request))
        .await;
    let mut outcomes = match outcomes {
        Ok(outcomes) => outcomes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let mut deleted = Listing::default();
    let topics = asked.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(it, outcome)| {
            if outcome.is_ok() {
                deleted.push(format_args!("{}-{}", topic.name.as_str(), it.partition_index));
            }
            OffsetDeleteResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code(&outcome))
        });
        OffsetDeleteResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    let topics = topics.collect();
    if !deleted.is_empty() {
        tracing::info!("deleted the offsets of group {} for {deleted}", Quoted(&group_id));
    }
    OffsetDeleteResponse::default().with_topics(topics)
}
