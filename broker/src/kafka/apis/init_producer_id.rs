//! InitProducerId: an id for an idempotent producer, or the next epoch of a transactional id.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{InitProducerIdRequest, InitProducerIdResponse},
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::{Context, transaction::Transactions};
use ringmill_storage::SpacePriority;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::transactions::for_client,
        context::{ClusterContext, CoordinatorContext},
    },
    services::{
        coordinator_host::CoordinatorShard,
        coordinators::transactions::{decide_with_retries, producer_of},
        security::{Access, Resource},
    },
};

declare_api! {
    request: InitProducerIdRequest,
    versions: 0..=5,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut InitProducerIdRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, InitProducerIdResponse> {
    let allowed = match &request.transactional_id {
        Some(id) => access.check(Operation::Write, Resource::TransactionalId(id)),
        None if access.may_write_some_topic() => Ok(()),
        None => access.check(Operation::IdempotentWrite, Resource::Cluster),
    };
    all_or_nothing(allowed, |code| {
        InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1)
    })
}

async fn handle(
    (cluster, coordinators): &(ClusterContext<'_>, CoordinatorContext<'_>),
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    match request.transactional_id.as_ref().is_some_and(|id| !id.is_empty()) {
        true => transactional(coordinators, request).await,
        false => idempotent(cluster, request).await,
    }
}

pub(super) async fn idempotent(
    context: &ClusterContext<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match new_id(context, &request).await {
        Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}

async fn new_id(
    context: &ClusterContext<'_>,
    request: &InitProducerIdRequest,
) -> Result<i64, ResponseError> {
    if request.transactional_id.is_some()
        || (request.producer_id.0 == -1) != (request.producer_epoch == -1)
    {
        return Err(ResponseError::InvalidRequest);
    }
    // Even a producer that names its old id gets a new one.
    context.with_short_timeout(context.producer_ids.refill(context.controller)).await;
    // If there is none to give, every client knows to retry this error.
    context.producer_ids.take().map(|id| id.0).ok_or(ResponseError::CoordinatorLoadInProgress)
}

async fn transactional(
    context: &CoordinatorContext<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let InitProducerIdRequest {
        transaction_timeout_ms: timeout_ms,
        producer_id,
        producer_epoch,
        ..
    } = request;
    let claimed = (producer_id.0 != -1).then_some(producer_of(producer_id, producer_epoch));
    let init = move |machine: &mut Transactions, cx: &Context, id: &str| {
        if claimed.is_some() != (producer_epoch != -1) {
            return Err(ResponseError::InvalidRequest);
        }
        machine.init_producer(cx, id, timeout_ms, claimed)
    };
    let id = request.transactional_id.unwrap_or_default().0;
    let (key, admission) = (id.clone(), context.admission_class(Some(&id)));
    let admit = async move |coordinator: Rc<CoordinatorShard<Transactions>>| {
        coordinator.check_memory(admission, |machine| machine.growth_by_init(&id))?;
        decide_with_retries(coordinator, id, SpacePriority::Coordination, init).await
    };
    let outcome = context.on_coordinator(&key, admit).await;
    let response = InitProducerIdResponse::default();
    match for_client(outcome, context.version >= 4) {
        Ok(it) => response.with_producer_id(it.id.0.into()).with_producer_epoch(it.epoch),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}
