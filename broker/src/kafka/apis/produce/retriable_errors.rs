//! Gives the batches behind a refused one its error, in place of OUT_OF_ORDER_SEQUENCE_NUMBER.
//!
//! librdkafka answers that code by raising its epoch, and sends all that is unacknowledged again on
//! every partition. What was stored but never answered would then be stored twice.

use kafka_protocol::ResponseError;
use ringmill_core::batch::advance_sequence;

use super::{messages::Response, refusals};
use crate::bounded_map::BoundedMap;

/// One connection's retriable errors, each under the batch that would follow it.
#[derive(Default)]
pub struct RetriableErrors(BoundedMap<ResponseError>);

impl RetriableErrors {
    /// Takes a connection's responses in order. A refusal is passed on once, so a batch that is out
    /// of order for another reason hears that when it is sent again.
    pub fn pass_on(&mut self, Response { summary, results, .. }: &mut Response) {
        for (topic, result) in summary.topic_of_each_batch().zip(results) {
            let (Err(refused), Some((stamp, count))) = (&mut result.outcome, result.sequenced)
            else {
                continue;
            };
            let key = |sequence: i32| (topic, result.index, stamp.id, stamp.epoch, sequence);
            let earlier = self.0.remove(key(stamp.base_sequence));
            if let (ResponseError::OutOfOrderSequenceNumber, Some(error)) = (refused.error, earlier)
            {
                *refused = refusals::explained(error, "the batch before this one was refused");
            }
            // librdkafka gives a corrupt batch up, and would do so with those behind it.
            if refused.error.is_retriable() && refused.error != ResponseError::CorruptMessage {
                self.0.insert(key(advance_sequence(stamp.base_sequence, count)), refused.error);
            }
        }
    }
}
