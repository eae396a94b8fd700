//! TxnOffsetCommit: offsets that count only if their transaction commits.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        txn_offset_commit_response::{
            TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
        },
    },
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::Groups;
use ringmill_core::{
    ProducerId,
    batch::{NO_SEQUENCE, ProducerStamp},
};
use ringmill_storage::SpacePriority;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::groups::{check_topic, name_of},
        context::CoordinatorContext,
    },
    services::{
        coordinator_host::CoordinatorShard,
        coordinators::transactions::verification::TransactionalProducer,
        security::{Access, Resource},
    },
    wire::code,
};

declare_api! {
    request: TxnOffsetCommitRequest,
    versions: 0..=6,
    authorize: authorize,
    handle: handle,
}

/// It also has the errors of the consumer protocol (KIP-1319).
const FIRST_VERSION_WITH_IDS: i16 = 6;

fn authorize<'a>(
    request: &mut TxnOffsetCommitRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, TxnOffsetCommitResponse> {
    let for_all =
        access.check(Operation::Write, Resource::TransactionalId(&request.transactional_id));
    let for_all =
        for_all.and_then(|()| access.check(Operation::Read, Resource::Group(&request.group_id)));
    let refused = remove_denied(
        &mut request.topics,
        |it| for_all.and_then(|()| check_topic(access, Operation::Read, (&it.name, it.topic_id))),
        |topic, code| {
            let partition = TxnOffsetCommitResponsePartition::default().with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
        },
    );
    if request.topics.is_empty() {
        return Err(TxnOffsetCommitResponse::default().with_topics(refused));
    }
    amend(|response: &mut TxnOffsetCommitResponse| response.topics.extend(refused))
}

async fn handle(
    context: &CoordinatorContext<'_>,
    mut request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let has_ids = context.version >= FIRST_VERSION_WITH_IDS;
    for topic in request.topics.iter_mut().filter(|_| has_ids) {
        topic.name = name_of(&context.image(), topic.topic_id);
    }
    let outcomes = store(context, &request).await.map_err(|error| match error {
        ResponseError::GroupIdNotFound | ResponseError::StaleMemberEpoch if !has_ids => {
            ResponseError::IllegalGeneration
        }
        other => other,
    });
    let mut positions = 0..;
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut positions).map(|(it, position)| {
            let code = match &outcomes {
                _ if has_ids && topic.name.is_empty() => ResponseError::UnknownTopicId.code(),
                Ok(each) => code(&each[position]),
                Err(error) => error.code(),
            };
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

async fn store(
    context: &CoordinatorContext<'_>,
    request: &TxnOffsetCommitRequest,
) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
    let stamp = ProducerStamp {
        id: ProducerId(request.producer_id.0),
        epoch: request.producer_epoch,
        base_sequence: NO_SEQUENCE,
    };
    let producer = TransactionalProducer {
        id: request.transactional_id.clone(),
        stamp,
        expects_adding: context.version >= 5,
        knows_abortable: context.version >= 4,
    };
    let guard = context.verify::<Groups>(&producer, &request.group_id).await?;
    let plain = as_plain_commit(request);
    let admission = context.admission_class(Some((&plain.group_id, &plain.member_id)));
    let store = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
        coordinator.check_writable(SpacePriority::Coordination)?;
        coordinator.check_memory(admission, |groups| groups.growth_by_commit(&plain))?;
        guard.check(coordinator.replica(), stamp).map_err(|error| match error {
            // The trouble is with the other coordinator, so the client need not look for this one.
            ResponseError::CoordinatorNotAvailable => ResponseError::CoordinatorLoadInProgress,
            other => other,
        })?;
        let outcome = coordinator.call_in_transaction(stamp, |groups, cx| {
            groups.commit_in_transaction(cx, stamp.id, &plain)
        })?;
        coordinator.committed().await.and(outcome)
    };
    context.on_coordinator(&request.group_id, store).await
}

fn as_plain_commit(request: &TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(it.partition_index)
                .with_committed_offset(it.committed_offset)
                .with_committed_leader_epoch(it.committed_leader_epoch)
                .with_committed_metadata(it.committed_metadata.clone())
        });
        OffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitRequest::default()
        .with_group_id(request.group_id.clone())
        .with_member_id(request.member_id.clone())
        .with_group_instance_id(request.group_instance_id.clone())
        .with_generation_id_or_member_epoch(request.generation_id_or_member_epoch)
        .with_topics(topics.collect())
}
