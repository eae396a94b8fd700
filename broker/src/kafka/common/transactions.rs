//! What the requests about transactions share.

use kafka_protocol::{ResponseError, protocol::StrBytes};
use ringmill_coordinator::{Context, transaction::Transactions};
use ringmill_storage::SpacePriority;

use crate::{
    kafka::context::CoordinatorContext, services::coordinators::transactions::decide_with_retries,
};

pub async fn decide_transaction<T: Send + 'static>(
    context: &CoordinatorContext<'_>,
    id: StrBytes,
    priority: SpacePriority,
    act: impl Fn(&mut Transactions, &Context, &str) -> Result<T, ResponseError> + Send + 'static,
) -> Result<T, ResponseError> {
    context
        .on_coordinator(&id.clone(), move |coordinator| {
            decide_with_retries(coordinator, id, priority, act)
        })
        .await
}

/// Older clients know `PRODUCER_FENCED` by another code.
pub fn for_client<T>(
    outcome: Result<T, ResponseError>,
    knows_fenced: bool,
) -> Result<T, ResponseError> {
    outcome.map_err(|error| match error {
        ResponseError::ProducerFenced if !knows_fenced => ResponseError::InvalidProducerEpoch,
        other => other,
    })
}
