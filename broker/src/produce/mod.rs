//! Produce: the connection's shard validates each batch, and the partition's owner appends it.
//!
//! `acks=1` waits until the leader has stored the batch, and `acks=all` until the whole ISR has.

mod first_batches;
mod messages;
mod refusals;
mod setbacks;
mod transactional;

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
    Offset, PartitionId, ProducerId, ShardId,
    batch::{self, Batch, Codec, ProducerStamp, Rejection, Rules, TimestampType},
    planted::Bug,
    runtime::LocalBoxFuture,
    sync::Permit,
};
use ringmill_replication::{
    metadata::{acls::Operation, quotas::Traffic},
    replica::{Misdirected, Replica, Stint},
};
use ringmill_storage::{Log, Retain};
use smallvec::SmallVec;

use self::messages::{Accepted, Outcome, Outline, Refused, Verdict};
pub use self::{
    first_batches::FirstBatches,
    messages::{Request, Response},
    refusals::error_for_append,
    setbacks::Setbacks,
};
use crate::{
    connection::Client,
    quotas,
    ration::Standing,
    security::Resource,
    settings::TopicSettings,
    shard::{ByShard, Shard, TopicKey},
    transactions::Voucher,
};

const ACKS_ALL: i16 = -1;

/// A valid batch, on its way to its owner.
struct Append {
    /// In the request.
    position: usize,
    partition: PartitionId,
    timestamp_type: TimestampType,
    producer: Option<ProducerStamp>,
    /// See [`FirstBatches`].
    must_be_known: Option<ProducerId>,
    /// Set if the batch is transactional.
    voucher: Option<Voucher>,
    batch: BytesMut,
}

/// What an owner needs to know of the whole request.
#[derive(Clone, Copy)]
struct Terms {
    frame_bytes: usize,
    now_ms: i64,
    wait_for_isr: Option<Duration>,
    /// Of a producer that a log does not know.
    standing: Standing,
}

struct Unstored {
    replica: Rc<Replica>,
    log: Rc<Log>,
    stint: Stint,
    end_offset: Offset,
    accepted: Accepted,
}

/// On return each batch has its place in line with its owner, so the next request may start.
/// The future that it returns holds `permit` until all of them are answered.
pub async fn start(
    shard: &Rc<Shard>,
    client: &mut Client,
    request: Request,
    permit: Permit,
) -> LocalBoxFuture<'static, Response> {
    let Request { outline, batches, frame_bytes, transactional_id } = request;
    let now_ms = shard.runtime.wall_clock_ms();
    let throttle_time_ms = quotas::charge(shard, client, Traffic::Produce, frame_bytes);
    let mut outcomes = SmallVec::<[_; 1]>::with_capacity(batches.len());
    let (mut appends, mut standing) = (ByShard::default(), Standing::Newcomer);
    let may_transact = (transactional_id.as_deref()).map_or(Ok(()), |id| {
        client.identity.check(shard, Operation::Write, Resource::TransactionalId(id))
    });
    for (position, (topic, (index, batch))) in
        outline.topic_of_each_batch().zip(batches).enumerate()
    {
        if position > 0 {
            shard.runtime.yield_if_needed().await;
        }
        let sequenced =
            Batch::first(&batch).ok().and_then(|it| Some((it.producer()?, it.record_count())));
        let checked = (may_transact.map_err(refusals::plain))
            .and_then(|()| check(shard, client, &outline, (topic, index), batch, position, now_ms));
        let refused = match checked {
            Ok((owner, append)) => {
                if let Some(producer) = append.producer {
                    standing = client.producers.note(Some(producer.id));
                }
                appends.push(owner, append);
                None
            }
            Err(refused) => Some(Err(refused)),
        };
        outcomes.push((index, sequenced, refused));
    }

    if appends.0.iter().flat_map(|(_, appends)| appends).any(|it| it.voucher.is_some()) {
        // Boxed, so that other requests do not pay for its size.
        Box::pin(transactional::vouch(
            shard,
            &mut appends,
            transactional_id,
            outline.header.version,
        ))
        .await;
    }

    let wait_for_isr = (outline.acks == ACKS_ALL).then_some(outline.timeout);
    let terms = Terms { frame_bytes, now_ms, wait_for_isr, standing };
    let send = |(owner, appends): (ShardId, Vec<Append>)| {
        client.affinity.note(owner, appends.iter().map(|append| append.batch.len()).sum());
        // Boxed, or each move of it below would copy it, and take room for the copy.
        shard.ask(owner, move |owner| append_all(&owner, appends, terms)).boxed_local()
    };
    let mut answers: SmallVec<[_; 1]> = appends.0.into_iter().map(send).collect();
    let stored = async move {
        for answer in &mut answers {
            for (position, outcome) in answer.await {
                outcomes[position].2 = Some(outcome);
            }
        }
        drop(permit);
        let decided = |(index, sequenced, outcome): (_, _, Option<_>)| Verdict {
            index,
            sequenced,
            outcome: outcome.expect("all answered"),
        };
        let verdicts = outcomes.into_iter().map(decided).collect();
        Response { outline, verdicts, throttle_time_ms }
    };
    stored.boxed_local()
}

fn check(
    shard: &Shard,
    Client { first_batches, identity, .. }: &mut Client,
    outline: &Outline,
    (topic, index): (&TopicKey, i32),
    mut batch: BytesMut,
    position: usize,
    now_ms: i64,
) -> Result<(ShardId, Append), Box<Refused>> {
    let routes = shard.routes.borrow();
    let found = identity.guard(shard, (Operation::Write, topic), routes.find(topic, index));
    // Decided here alone, so that a connection's batches get their verdicts in order.
    let target = found.map_err(Misdirected::from).and_then(|target| {
        if target.partition.leader != Some(shard.node.settings.node_id) {
            return Err(Misdirected::to_leader_of(
                target.partition,
                ResponseError::NotLeaderOrFollower,
            ));
        }
        let is_short = target.partition.is_under_min_isr(target.settings.min_insync_replicas);
        match outline.acks == ACKS_ALL && is_short {
            true => Err(ResponseError::NotEnoughReplicas.into()),
            false => Ok(target),
        }
    });
    let producer = Batch::first(&batch).ok().and_then(|batch| batch.producer());
    let must_be_known = first_batches.must_be_known((topic, index), producer);
    first_batches.note((topic, index), producer, target.is_err());
    let target = target.map_err(refusals::plain)?;
    if !(-1..=1).contains(&outline.acks) {
        return Err(refusals::plain(ResponseError::InvalidRequiredAcks));
    }
    if target.is_internal {
        return Err(refusals::explained(
            ResponseError::InvalidTopicException,
            "clients cannot write to an internal topic",
        ));
    }
    let settings = target.settings;
    let rules = Rules {
        max_batch_bytes: settings.max_message_bytes,
        allow_zstd: outline.header.version >= 7,
        requires_keys: settings.log.compaction.is_some(),
        timestamp_type: settings.timestamp_type,
        now_ms,
        allowed_timestamps: now_ms.saturating_sub(settings.timestamp_before_max_ms)
            ..=now_ms.saturating_add(settings.timestamp_after_max_ms),
    };
    batch::validate(&mut batch, &rules, &mut shard.inflater.borrow_mut())
        .map_err(refusals::invalid)?;
    let voucher =
        Batch::first(&batch).is_ok_and(|it| it.is_transactional()).then_some(Voucher::NotNeeded);
    if let Some(codec) = settings.codec {
        recompress(shard, &mut batch, codec, settings).map_err(refusals::invalid)?;
    }
    let (partition, timestamp_type) = (target.id, settings.timestamp_type);
    Ok((
        target.owner,
        Append { position, partition, timestamp_type, producer, must_be_known, voucher, batch },
    ))
}

/// Gives a valid batch the topic's codec.
fn recompress(
    shard: &Shard,
    bytes: &mut BytesMut,
    codec: Codec,
    settings: &TopicSettings,
) -> Result<(), Rejection> {
    let (batch, mut inflater) = (Batch::first(bytes)?, shard.inflater.borrow_mut());
    if batch.codec() == Some(codec) {
        return Ok(());
    }
    let converted = batch.recompress(codec, settings.log.compression_levels, &mut inflater);
    inflater.trim();
    let (converted, limit) = (converted?, settings.max_message_bytes);
    if converted.len() > limit {
        return Err(Rejection::TooLarge { size: converted.len(), limit });
    }
    *bytes = BytesMut::from(&converted[..]);
    Ok(())
}

/// Runs on the owner. It appends before it returns, which keeps a connection's batches in order.
fn append_all(
    owner: &Shard,
    appends: Vec<Append>,
    Terms { frame_bytes, now_ms, wait_for_isr, standing }: Terms,
) -> impl Future<Output = SmallVec<[(usize, Outcome); 1]>> + use<> {
    let retain = Retain::plan(&mut appends.iter().map(|append| append.batch.len()), frame_bytes);
    let append = |Append {
                      partition,
                      timestamp_type,
                      producer,
                      must_be_known,
                      voucher,
                      batch,
                      ..
                  }| {
        // The owner's own refusals count like the connection's.
        let mut first_batches = owner.first_batches.borrow_mut();
        let must_be_known = must_be_known.or(first_batches.must_be_known(partition, producer));
        let (retain, led) = (retain(batch.len()), owner.replicas().get(partition));
        let appended = led.map_err(refusals::plain).and_then(|replica| {
            let (stint, log) =
                (replica.check_leader(None).map_err(refusals::plain)?, replica.log());
            if let Some((voucher, stamp)) = voucher.zip(producer) {
                voucher.check(&replica, stamp).map_err(refusals::not_vouched_for)?;
            }
            if must_be_known.is_some_and(|producer| !log.knows_producer(producer)) {
                let reason = "the producer's first batch was refused, and must come first";
                return Err(refusals::explained(ResponseError::OutOfOrderSequenceNumber, reason));
            }
            let is_new = producer.is_some_and(|producer| !log.knows_producer(producer.id));
            if is_new && !owner.admit_producer(standing) {
                // A code that every client retries.
                let reason = "the broker has no memory for another producer id yet";
                return Err(refusals::explained(ResponseError::NotEnoughReplicas, reason));
            }
            let bytes = batch.len();
            let appended = replica.append(batch, retain, now_ms).map_err(refusals::not_appended)?;
            let records = (appended.end_offset.0 - appended.base_offset.0) as u64;
            owner.meters.note_produced(partition.topic, records, bytes);
            Ok((replica, stint, log, appended))
        });
        let is_passing = |refused: &Refused| refused.error.is_retriable();
        first_batches.note(partition, producer, appended.as_ref().is_err_and(|it| is_passing(it)));
        let (replica, stint, log, appended) = appended?;
        let accepted = Accepted {
            base_offset: appended.base_offset,
            log_append_time_ms: (timestamp_type == TimestampType::LogAppendTime)
                .then_some(appended.timestamp),
            log_start_offset: log.start_offset(),
        };
        Ok(Unstored { replica, log, stint, end_offset: appended.end_offset, accepted })
    };
    let appended: SmallVec<[_; 1]> =
        appends.into_iter().map(|one| (one.position, append(one))).collect();
    let is_replicated = |it: &Unstored| it.replica.state().replicas.len() > 1;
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

/// Waits until the batch is stored here and, given an `expiry`, by the whole ISR.
async fn acknowledge(
    appended: Result<Unstored, Box<Refused>>,
    expiry: Option<Pin<&mut MaybeDone<impl Future<Output = ()>>>>,
) -> Outcome {
    let Unstored { replica, log, stint, end_offset, accepted } = appended?;
    let Some(expiry) = expiry.filter(|_| !Bug::EarlyAcknowledgement.is_planted()) else {
        log.until_stored(end_offset).await.map_err(|cause| refusals::not_appended(cause.into()))?;
        return Ok(accepted);
    };
    let timed_out = expiry.map(|()| Err(ResponseError::RequestTimedOut.into()));
    or(replica.until_committed(stint, end_offset), timed_out).await.map_err(refusals::plain)?;
    Ok(accepted)
}
