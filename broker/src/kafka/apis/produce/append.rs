//! The owner's part of a Produce: it appends valid batches, and waits until they are stored.

use std::{
    future::pending,
    pin::{Pin, pin},
    rc::Rc,
    time::Duration,
};

use bytes::BytesMut;
use futures_lite::future::or;
use futures_util::{
    FutureExt,
    future::{MaybeDone, maybe_done},
};
use kafka_protocol::ResponseError;
use ringmill_core::{
    Offset, PartitionId, ProducerId,
    batch::{ProducerStamp, TimestampType},
    planted::Bug,
    runtime::prefetch,
};
use ringmill_replication::{LeaderTenure, Replica};
use ringmill_storage::{Appended, Log, Retain};
use smallvec::SmallVec;

use super::{
    messages::{Accepted, Outcome, Refused},
    refusals,
};
use crate::{
    memory_budget::AdmissionClass,
    services::coordinators::transactions::verification::VerificationGuard, shard::Shard,
};

/// The state of this many partitions fits the CPU's first cache.
const PREFETCHED_APPENDS: usize = 16;

/// A valid batch, on its way to its owner.
pub struct Append {
    /// In the request.
    pub position: usize,
    pub partition: PartitionId,
    pub timestamp_type: TimestampType,
    pub producer: Option<ProducerStamp>,
    /// See [`FirstBatches`](crate::shard::FirstBatches).
    pub must_be_known: Option<ProducerId>,
    /// Set if the batch is transactional.
    pub guard: Option<VerificationGuard>,
    pub batch: BytesMut,
}

/// What an owner needs to know of the whole request.
#[derive(Clone, Copy)]
pub struct AppendParams {
    pub frame_bytes: usize,
    pub now_ms: i64,
    pub wait_for_isr: Option<Duration>,
    /// Of a producer that a log does not know.
    pub admission: AdmissionClass,
}

struct PendingAppend {
    replica: Rc<Replica>,
    log: Rc<Log>,
    tenure: LeaderTenure,
    end_offset: Offset,
    accepted: Accepted,
}

/// It appends before it returns, which keeps a connection's batches in order.
pub fn append_all(
    owner: &Shard,
    appends: Vec<Append>,
    AppendParams { frame_bytes, now_ms, wait_for_isr, admission }: AppendParams,
) -> impl Future<Output = SmallVec<[(usize, Outcome); 1]>> + use<> {
    let retain = Retain::plan(&mut appends.iter().map(|append| append.batch.len()), frame_bytes);
    let mut appended = SmallVec::<[_; 1]>::with_capacity(appends.len());
    let mut appends = appends.into_iter();
    while appends.len() > 0 {
        let count = appends.len().min(PREFETCHED_APPENDS);
        prefetch_partitions(owner, &appends.as_slice()[..count]);
        for one in appends.by_ref().take(count) {
            let retain = retain(one.batch.len());
            appended.push((one.position, append(owner, one, retain, admission, now_ms)));
        }
    }
    let is_replicated = |it: &PendingAppend| it.replica.state().replicas.len() > 1;
    let has_followers = appended.iter().any(|(_, it)| it.as_ref().is_ok_and(is_replicated));
    // Without followers there is nobody to time out on.
    let deadline = wait_for_isr
        .filter(|_| has_followers)
        .map(|timeout| (owner.runtime.clone(), owner.runtime.now() + timeout));
    async move {
        // One timer for the request, and none until it has had to wait.
        let mut expiry = pin!(maybe_done(async {
            match deadline {
                Some((runtime, deadline)) => runtime.sleep_until(deadline).await,
                None => pending().await,
            }
        }));
        let mut outcomes = SmallVec::with_capacity(appended.len());
        for (position, appended) in appended {
            let expiry = wait_for_isr.map(|_| expiry.as_mut());
            outcomes.push((position, acknowledge(appended, expiry).await));
        }
        outcomes
    }
}

fn prefetch_partitions(owner: &Shard, appends: &[Append]) {
    // A single cache miss has none to overlap with.
    if appends.len() < 2 {
        return;
    }
    let with_replica = |append: &Append| {
        let replica = owner.replicas().get(append.partition).ok()?;
        prefetch::<Replica>(&replica);
        Some((replica, append.producer.map(|stamp| stamp.id)))
    };
    let replicas: SmallVec<[_; PREFETCHED_APPENDS]> =
        appends.iter().filter_map(with_replica).collect();
    let logs: SmallVec<[_; PREFETCHED_APPENDS]> =
        replicas.iter().map(|(replica, producer)| (replica.log(), *producer)).collect();
    Log::prefetch_for_appends(&logs);
}

fn append(
    owner: &Shard,
    Append { partition, timestamp_type, producer, must_be_known, guard, batch, .. }: Append,
    retain: Retain,
    admission: AdmissionClass,
    now_ms: i64,
) -> Result<PendingAppend, Box<Refused>> {
    // The owner's own refusals count like the connection's.
    let mut first_batches = owner.producers.first_batches.borrow_mut();
    let must_be_known = must_be_known.or(first_batches.must_be_known(partition, producer));
    let pending = owner.replicas().get(partition).map_err(refusals::plain).and_then(|replica| {
        let (tenure, log) = (replica.check_leader(None).map_err(refusals::plain)?, replica.log());
        if let Some((guard, stamp)) = guard.zip(producer) {
            guard.check(&replica, stamp).map_err(refusals::not_verified)?;
        }
        if must_be_known.is_some_and(|producer| !log.knows_producer(producer)) {
            let reason = "the producer's first batch was refused, and must come first";
            return Err(refusals::explained(ResponseError::OutOfOrderSequenceNumber, reason));
        }
        let is_new = producer.is_some_and(|producer| !log.knows_producer(producer.id));
        if is_new && !owner.admit_producer(admission) {
            // A code that every client retries.
            let reason = "the broker has no memory for another producer id yet";
            return Err(refusals::explained(ResponseError::NotEnoughReplicas, reason));
        }
        let bytes = batch.len();
        let Appended { base_offset, end_offset, timestamp } = replica
            .append(batch, retain, now_ms)
            .map_err(|cause| refusals::not_appended(&replica, cause))?;
        owner.counters.note_produced(partition.topic, (end_offset.0 - base_offset.0) as u64, bytes);
        let accepted = Accepted {
            base_offset,
            log_append_time_ms: (timestamp_type == TimestampType::LogAppendTime)
                .then_some(timestamp),
            log_start_offset: log.start_offset(),
        };
        Ok(PendingAppend { replica, log, tenure, end_offset, accepted })
    });
    let is_retriable = pending.as_ref().is_err_and(|refused| refused.error.is_retriable());
    first_batches.note(partition, producer, is_retriable);
    pending
}

/// Waits until the batch is stored here and, given an `expiry`, by the whole ISR.
async fn acknowledge(
    appended: Result<PendingAppend, Box<Refused>>,
    expiry: Option<Pin<&mut MaybeDone<impl Future<Output = ()>>>>,
) -> Outcome {
    let PendingAppend { replica, log, tenure, end_offset, accepted } = appended?;
    let Some(expiry) = expiry.filter(|_| !Bug::EarlyAcknowledgement.is_planted()) else {
        log.until_stored(end_offset)
            .await
            .map_err(|cause| refusals::not_appended(&replica, cause.into()))?;
        return Ok(accepted);
    };
    let timed_out = expiry.map(|()| Err(ResponseError::RequestTimedOut.into()));
    or(replica.until_committed(tenure, end_offset), timed_out).await.map_err(refusals::plain)?;
    Ok(accepted)
}
