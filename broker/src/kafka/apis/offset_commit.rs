//! OffsetCommit: stores a group's offsets.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, OffsetCommitResponse,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
    },
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::Groups;
use ringmill_storage::SpacePriority;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::{
            audit,
            groups::{check_topic, name_of},
        },
        context::CoordinatorContext,
    },
    services::{
        coordinator_host::CoordinatorShard,
        security::{Access, Resource},
    },
    wire::code,
};

declare_api! {
    request: OffsetCommitRequest,
    versions: 2..=10,
    authorize: authorize,
    handle: handle,
}

const FIRST_VERSION_WITH_IDS: i16 = 10;

fn authorize<'a>(
    request: &mut OffsetCommitRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, OffsetCommitResponse> {
    let for_group = access.check(Operation::Read, Resource::Group(&request.group_id));
    let refused = remove_denied(
        &mut request.topics,
        |it| for_group.and_then(|()| check_topic(access, Operation::Read, (&it.name, it.topic_id))),
        |topic, code| {
            let partition = OffsetCommitResponsePartition::default().with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
        },
    );
    if request.topics.is_empty() {
        return Err(OffsetCommitResponse::default().with_topics(refused));
    }
    amend(|response: &mut OffsetCommitResponse| response.topics.extend(refused))
}

async fn handle(
    context: &CoordinatorContext<'_>,
    mut request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let has_ids = context.version >= FIRST_VERSION_WITH_IDS;
    for topic in request.topics.iter_mut().filter(|_| has_ids) {
        topic.name = name_of(&context.image(), topic.topic_id);
    }
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            OffsetCommitResponsePartition::default().with_partition_index(it.partition_index)
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    let (mut topics, version, group_id) =
        (Vec::from_iter(topics), context.version, request.group_id.clone());
    let admission = context.admission_class(Some((&group_id, &request.member_id)));
    let reset = audit::reset_offsets(&request);
    let store = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
        coordinator.check_writable(SpacePriority::Coordination)?;
        coordinator.check_memory(admission, |groups| groups.growth_by_commit(&request))?;
        coordinator.decide(|groups, cx| groups.commit_offsets(cx, version, &request)).await
    };
    let outcomes = context.on_coordinator(&group_id, store).await;
    let mut positions = 0..;
    for topic in &mut topics {
        for (partition, position) in topic.partitions.iter_mut().zip(&mut positions) {
            partition.error_code = match &outcomes {
                _ if has_ids && topic.name.is_empty() => ResponseError::UnknownTopicId.code(),
                Ok(each) => code(&each[position]),
                Err(error) => error.code(),
            };
        }
    }
    audit::log_reset(context, &group_id, &topics, &reset);
    OffsetCommitResponse::default().with_topics(topics)
}
