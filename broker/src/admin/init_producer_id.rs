//! InitProducerId: a fresh id for an idempotent producer.

use std::{cell::RefCell, ops::Range};

use kafka_protocol::{
    ResponseError,
    messages::{InitProducerIdRequest, InitProducerIdResponse},
};
use ringmill_replication::controller::ControllerHandle;

use super::Call;

/// What is left of the block of ids that one shard last got from the controller.
#[derive(Default)]
pub struct ProducerIds(RefCell<Range<i64>>);

impl ProducerIds {
    async fn take(&self, controller: &ControllerHandle) -> Option<i64> {
        if self.0.borrow().is_empty() {
            // Calls that wait together each get a block. The ids that this skips are never missed.
            let block = controller.allocate_producer_ids().await.ok()?;
            self.0.replace(block);
        }
        self.0.borrow_mut().next()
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
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return Err(ResponseError::InvalidRequest);
    }
    match &request.transactional_id {
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(ResponseError::CoordinatorNotAvailable),
        // Without a transactional id, even a producer that names its old id gets a new one.
        // If there is none to give, every client knows to retry this error.
        None => (call.briefly(call.producer_ids.take(call.controller)).await.flatten())
            .ok_or(ResponseError::CoordinatorLoadInProgress),
    }
}
