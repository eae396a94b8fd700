//! EndTxn: commits or aborts a transaction.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use ringmill_controller::metadata::acls::Operation;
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
    request: EndTxnRequest,
    versions: 0..=5,
    authorize: authorize,
    handle: handle,
}

const FIRST_END_WITH_NEW_EPOCH: i16 = 5;

fn authorize<'a>(
    request: &mut EndTxnRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, EndTxnResponse> {
    all_or_nothing(
        access.check(Operation::Write, Resource::TransactionalId(&request.transactional_id)),
        |code| EndTxnResponse::default().with_error_code(code),
    )
}

async fn handle(context: &CoordinatorContext<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let (producer, commits) =
        (producer_of(request.producer_id, request.producer_epoch), request.committed);
    let raises_epoch = context.version >= FIRST_END_WITH_NEW_EPOCH;
    let outcome = decide_transaction(
        context,
        request.transactional_id.0,
        SpacePriority::EndTxn,
        move |machine, cx, id| match raises_epoch {
            true => machine.end_and_bump_epoch(cx, (id, producer), commits).map(Some),
            false => machine.end(cx, (id, producer), commits).map(|()| None),
        },
    )
    .await;
    match for_client(outcome, context.version >= 2) {
        Ok(Some(next)) => EndTxnResponse::default()
            .with_producer_id(next.id.0.into())
            .with_producer_epoch(next.epoch),
        outcome => EndTxnResponse::default().with_error_code(code(&outcome)),
    }
}
