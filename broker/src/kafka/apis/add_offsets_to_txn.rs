//! AddOffsetsToTxn: adds the partition that holds a group's offsets to a transaction.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::{partition_for, transaction::Partitions};
use ringmill_storage::SpacePriority;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::transactions::{decide_transaction, for_client},
        context::CoordinatorContext,
    },
    services::{
        coordinators::transactions::producer_of,
        security::{Access, Resource},
    },
    wire::code,
};

declare_api! {
    request: AddOffsetsToTxnRequest,
    versions: 0..=4,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut AddOffsetsToTxnRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, AddOffsetsToTxnResponse> {
    let allowed =
        access.check(Operation::Write, Resource::TransactionalId(&request.transactional_id));
    let allowed =
        allowed.and_then(|()| access.check(Operation::Read, Resource::Group(&request.group_id)));
    all_or_nothing(allowed, |code| AddOffsetsToTxnResponse::default().with_error_code(code))
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let topic = &context.settings().offsets_topic;
    let count = context
        .image()
        .topic(topic.name)
        .map_or(topic.partitions as usize, |it| it.partitions.len());
    let partitions = Partitions::from([(
        topic.name.to_owned(),
        [partition_for(&request.group_id, count)].into(),
    )]);
    let producer = producer_of(request.producer_id, request.producer_epoch);
    let outcome = decide_transaction(
        context,
        request.transactional_id.0,
        SpacePriority::Coordination,
        move |machine, cx, id| machine.add_unchecked(cx, (id, producer), &partitions),
    )
    .await;
    AddOffsetsToTxnResponse::default()
        .with_error_code(code(&for_client(outcome, context.version >= 2)))
}
