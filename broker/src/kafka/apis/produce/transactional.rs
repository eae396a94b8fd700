//! Verifies each transactional batch of a request, before any goes to its owner.

use std::rc::Rc;

use kafka_protocol::ResponseError;

use super::append::Append;
use crate::{
    services::coordinators::transactions::verification::{
        TransactionalProducer, VerificationGuard,
    },
    shard::Shard,
    wire,
};

const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;
const FIRST_VERSION_THAT_ADDS: i16 = 12;

pub(super) async fn verify(
    shard: &Rc<Shard>,
    appends: &mut [Append],
    id: Option<String>,
    version: i16,
) {
    let (mut first, mut own, mut partitions) = (None, Vec::new(), Vec::new());
    for append in appends {
        let (Some(guard), Some(stamp)) = (&mut append.guard, append.producer) else { continue };
        let first = *first.get_or_insert(stamp);
        if id.is_none() {
            *guard = VerificationGuard::Refused(ResponseError::TransactionalIdAuthorizationFailed);
        } else if (first.id, first.epoch) != (stamp.id, stamp.epoch) {
            *guard = VerificationGuard::Refused(ResponseError::InvalidProducerIdMapping);
        } else {
            own.push(guard);
            partitions.push(append.partition);
        }
        // Each such transaction starts at zero, so this one's start cannot have been forgotten.
        if version >= FIRST_VERSION_THAT_ADDS && stamp.base_sequence != 0 {
            append.must_be_known = Some(stamp.id);
        }
    }
    let (Some(id), Some(stamp)) = (id, first) else { return };
    let producer = TransactionalProducer {
        id: wire::text(id).into(),
        stamp,
        expects_adding: version >= FIRST_VERSION_THAT_ADDS,
        knows_abortable: version >= FIRST_VERSION_WITH_ABORTABLE,
    };
    own.into_iter()
        .zip(producer.verify_partitions(shard, &partitions).await)
        .for_each(|(target, it)| *target = it);
}
