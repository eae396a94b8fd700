//! InitProducerId without a transactional id: a fresh id for an idempotent producer.

use std::{cell::RefCell, ops::Range};

use kafka_protocol::{
    ResponseError,
    messages::{InitProducerIdRequest, InitProducerIdResponse},
};
use ringmill_controller::ControllerHandle;
use ringmill_core::ProducerId;

use super::Call;

/// What is left of the block of ids that one shard last got from the controller.
#[derive(Default)]
pub struct ProducerIds(RefCell<Range<i64>>);

impl ProducerIds {
    pub fn take(&self) -> Option<ProducerId> {
        self.0.borrow_mut().next().map(ProducerId)
    }

    /// Unless it fails, there is then an id to take.
    pub async fn refill(&self, controller: &ControllerHandle) -> Option<()> {
        if self.0.borrow().is_empty() {
            // Calls that wait together each get a block. The ids that this skips are never missed.
            self.0.replace(controller.allocate_producer_ids().await.ok()?);
        }
        Some(())
    }
}

pub async fn handle(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match new_id(call, &request).await {
        Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}

async fn new_id(call: &Call<'_>, request: &InitProducerIdRequest) -> Result<i64, ResponseError> {
    if request.transactional_id.is_some()
        || (request.producer_id.0 == -1) != (request.producer_epoch == -1)
    {
        return Err(ResponseError::InvalidRequest);
    }
    // Even a producer that names its old id gets a new one.
    call.briefly(call.producer_ids.refill(call.controller)).await;
    // If there is none to give, every client knows to retry this error.
    call.producer_ids.take().map(|id| id.0).ok_or(ResponseError::CoordinatorLoadInProgress)
}
