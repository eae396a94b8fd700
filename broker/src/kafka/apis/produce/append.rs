//! The owner's part of a Produce: it appends valid batches, and has their replicas acknowledge them.

use std::{rc::Rc, time::Duration};

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use ringmill_core::{
    PartitionId, ProducerId, ShardId,
    batch::{ProducerStamp, TimestampType},
    planted::Bug,
    runtime::prefetch,
};
use ringmill_replication::{Accepted, ProduceTicket, Replica};
use ringmill_storage::{Appended, Log, Retain};
use smallvec::SmallVec;

use super::{
    InFlight,
    messages::{Outcome, Refused},
    refusals,
};
use crate::{
    memory_budget::AdmissionClass,
    services::coordinators::transactions::verification::VerificationGuard,
    shard::{BatchedMail, Shard},
};

/// The state of this many partitions fits the CPU's first cache.
const PREFETCHED_APPENDS: usize = 16;
/// An empty mail keeps room for this many of each kind.
pub const RETAINED_APPENDS: usize = 256;

/// A valid batch, on its way to its owner.
pub struct Append {
    pub ticket: ProduceTicket,
    pub owner: ShardId,
    pub partition: PartitionId,
    pub timestamp_type: TimestampType,
    pub producer: Option<ProducerStamp>,
    /// See [`FirstBatches`](crate::shard::FirstBatches).
    pub must_be_known: Option<ProducerId>,
    /// Set if the batch is transactional.
    pub guard: Option<VerificationGuard>,
    pub batch: BytesMut,
    pub retain: Retain,
    pub now_ms: i64,
    /// Set under `acks=all`.
    pub isr_timeout: Option<Duration>,
    /// Of a producer that the log does not know.
    pub admission: AdmissionClass,
}

/// What one shard has for another: batches of its connections, and outcomes of its replicas.
#[derive(Default)]
pub struct ProduceMail {
    pub appends: Vec<Append>,
    pub outcomes: Vec<(ProduceTicket, Outcome)>,
}

impl BatchedMail for ProduceMail {
    fn deliver(&mut self, shard: &Rc<Shard>) {
        let in_flight = InFlight::of(shard);
        self.outcomes
            .drain(..)
            .for_each(|(ticket, outcome)| in_flight.decide(shard, ticket, outcome));
        append_all(shard, in_flight, &mut self.appends);
        self.outcomes.shrink_to(RETAINED_APPENDS);
        self.appends.shrink_to(RETAINED_APPENDS);
    }
}

/// It empties `appends`, in order.
pub fn append_all(owner: &Shard, in_flight: &InFlight, appends: &mut Vec<Append>) {
    let mut appends = appends.drain(..);
    while appends.len() > 0 {
        let next = &appends.as_slice()[..appends.len().min(PREFETCHED_APPENDS)];
        let mut replicas = SmallVec::<[_; PREFETCHED_APPENDS]>::new();
        replicas.extend(next.iter().map(|it| owner.replicas().get(it.partition)));
        prefetch_partitions(&replicas, next);
        for (replica, one) in replicas.iter().zip(&mut appends) {
            let (ticket, partition, producer) = (one.ticket, one.partition, one.producer);
            // The owner's own refusals count like the connection's.
            let mut first_batches = owner.producers.first_batches.borrow_mut();
            let outcome = match replica {
                Ok(replica) => {
                    append(owner, replica, first_batches.must_be_known(partition, producer), one)
                }
                Err(error) => Err(refusals::plain(*error)),
            };
            first_batches.note(
                partition,
                producer,
                outcome.as_ref().is_err_and(|it| it.error.is_retriable()),
            );
            if let Err(refused) = outcome {
                in_flight.decide(owner, ticket, Err(refused));
            }
        }
    }
}

fn prefetch_partitions(replicas: &[Result<Rc<Replica>, ResponseError>], appends: &[Append]) {
    // A single cache miss has none to overlap with.
    if appends.len() < 2 {
        return;
    }
    replicas.iter().flatten().for_each(|replica| prefetch::<Replica>(replica));
    let with_log = |(replica, append): (&Result<Rc<Replica>, _>, &Append)| {
        Some((replica.as_ref().ok()?.log(), append.producer.map(|stamp| stamp.id)))
    };
    let logs: SmallVec<[_; PREFETCHED_APPENDS]> =
        replicas.iter().zip(appends).filter_map(with_log).collect();
    Log::prefetch_for_appends(&logs);
    replicas.iter().flatten().for_each(|replica| replica.prefetch_acknowledgements());
}

fn append(
    owner: &Shard,
    replica: &Replica,
    refused_first: Option<ProducerId>,
    one: Append,
) -> Result<(), Box<Refused>> {
    replica.check_leader(None).map_err(refusals::plain)?;
    let log = replica.log();
    if let Some(stamp) = one.producer {
        one.guard
            .map_or(Ok(()), |guard| guard.check(replica, stamp))
            .map_err(refusals::not_verified)?;
        if !log.knows_producer(stamp.id) {
            admit(owner, one.must_be_known.or(refused_first).is_some(), one.admission)?;
        }
    }
    let bytes = one.batch.len();
    let Appended { base_offset, end_offset, timestamp } = replica
        .append(one.batch, one.retain, one.now_ms)
        .map_err(|cause| refusals::not_appended(replica, cause))?;
    owner.counters.note_produced(one.partition.topic, (end_offset.0 - base_offset.0) as u64, bytes);
    let accepted = Accepted {
        base_offset,
        log_append_time_ms: (one.timestamp_type == TimestampType::LogAppendTime)
            .then_some(timestamp),
        log_start_offset: log.start_offset(),
    };
    let isr_timeout = one.isr_timeout.filter(|_| !Bug::EarlyAcknowledgement.is_planted());
    replica.acknowledge(one.ticket, accepted, end_offset, isr_timeout);
    Ok(())
}

/// For a producer that the log does not know.
fn admit(
    owner: &Shard,
    must_be_known: bool,
    admission: AdmissionClass,
) -> Result<(), Box<Refused>> {
    if must_be_known {
        let reason = "the producer's first batch was refused, and must come first";
        return Err(refusals::explained(ResponseError::OutOfOrderSequenceNumber, reason));
    }
    // A code that every client retries.
    let reason = "the broker has no memory for another producer id yet";
    match owner.admit_producer(admission) {
        true => Ok(()),
        false => Err(refusals::explained(ResponseError::NotEnoughReplicas, reason)),
    }
}
