//! Produce: the connection's shard validates each batch, and the partition's owner appends it.
//!
//! `acks=1` waits until the leader has stored the batch, and `acks=all` until the whole ISR has.
//!
//! It needs Write on each topic, and on its transactional id.

mod append;
mod messages;
mod refusals;
mod retriable_errors;
mod transactional;

use std::rc::Rc;

use bytes::BytesMut;
use futures_util::FutureExt;
use kafka_protocol::{ResponseError, messages::ApiKey};
use ringmill_config::TopicSettings;
use ringmill_controller::metadata::{acls::Operation, quotas::Traffic};
use ringmill_core::{
    ShardId,
    batch::{self, Batch, Codec, ProducerStamp, Rejection, Rules},
    runtime::LocalBoxFuture,
    sync::Permit,
};
use ringmill_replication::Misdirected;
use smallvec::SmallVec;

use self::{
    append::{Append, AppendParams, append_all},
    messages::{PartitionResult, Refused, RequestSummary},
};
pub use self::{
    messages::{Request, Response},
    retriable_errors::RetriableErrors,
};
use crate::{
    kafka::{api::Api, client::Client, server::Processor},
    memory_budget::AdmissionClass,
    services::{coordinators::transactions::verification::VerificationGuard, security::Resource},
    shard::{ByShard, Shard, TopicKey},
};

inventory::submit! {
    Api::called_directly(ApiKey::Produce, 3..=13).reads_client_id()
}

const ACKS_ALL: i16 = -1;

/// A batch as its request has it.
struct IncomingBatch<'a> {
    topic: &'a TopicKey,
    index: i32,
    position: usize,
    producer: Option<ProducerStamp>,
    batch: BytesMut,
}

/// On return each batch is queued at its owner, so the next request may start.
/// The future that it returns holds `permit` until all of them are answered.
pub async fn start(
    shard: &Rc<Shard>,
    processor: &Processor,
    client: &mut Client,
    request: Request,
    permit: Permit,
) -> LocalBoxFuture<'static, Response> {
    let Request { summary, batches, frame_bytes, transactional_id } = request;
    let now_ms = shard.runtime.wall_clock_ms();
    let throttle_time_ms = client.quota(shard).charge(Traffic::Produce, frame_bytes);
    let mut outcomes = SmallVec::<[_; 1]>::with_capacity(batches.len());
    let (mut appends, mut admission) = (ByShard::default(), AdmissionClass::New);
    let may_transact = (transactional_id.as_deref()).map_or(Ok(()), |id| {
        client.identity.check(shard, Operation::Write, Resource::TransactionalId(id))
    });
    for (position, (topic, (index, batch))) in
        summary.topic_of_each_batch().zip(batches).enumerate()
    {
        if position > 0 {
            shard.runtime.yield_if_needed().await;
        }
        let sequenced =
            Batch::first(&batch).ok().and_then(|it| Some((it.producer()?, it.record_count())));
        let producer = sequenced.map(|(stamp, _)| stamp);
        let incoming = IncomingBatch { topic, index, position, producer, batch };
        let checked = (may_transact.map_err(refusals::plain))
            .and_then(|()| check(shard, processor, client, &summary, incoming, now_ms));
        let refused = match checked {
            Ok((owner, append)) => {
                if let Some(producer) = append.producer {
                    admission = client.producers.note(Some(producer.id));
                }
                appends.push(owner, append);
                None
            }
            Err(refused) => Some(Err(refused)),
        };
        outcomes.push((index, sequenced, refused));
    }

    if appends.0.iter().flat_map(|(_, appends)| appends).any(|it| it.guard.is_some()) {
        // Boxed, so that other requests do not pay for its size.
        Box::pin(transactional::verify(
            shard,
            &mut appends,
            transactional_id,
            summary.header.version,
        ))
        .await;
    }

    let wait_for_isr = (summary.acks == ACKS_ALL).then_some(summary.timeout);
    let params = AppendParams { frame_bytes, now_ms, wait_for_isr, admission };
    let send = |(owner, appends): (ShardId, Vec<Append>)| {
        client.affinity.note(owner, appends.iter().map(|append| append.batch.len()).sum());
        // Boxed, or each move of it below would copy it, and take room for the copy.
        shard.ask(owner, move |owner| append_all(&owner, appends, params)).boxed_local()
    };
    let mut answers: SmallVec<[_; 1]> = appends.0.into_iter().map(send).collect();
    let stored = async move {
        for answer in &mut answers {
            for (position, outcome) in answer.await {
                outcomes[position].2 = Some(outcome);
            }
        }
        drop(permit);
        let decided = |(index, sequenced, outcome): (_, _, Option<_>)| PartitionResult {
            index,
            sequenced,
            outcome: outcome.expect("all answered"),
        };
        let results = outcomes.into_iter().map(decided).collect();
        Response { summary, results, throttle_time_ms }
    };
    stored.boxed_local()
}

fn check(
    shard: &Shard,
    processor: &Processor,
    Client { first_batches, identity, .. }: &mut Client,
    summary: &RequestSummary,
    IncomingBatch { topic, index, position, producer, mut batch }: IncomingBatch<'_>,
    now_ms: i64,
) -> Result<(ShardId, Append), Box<Refused>> {
    let routes = shard.routes.borrow();
    let found =
        identity.authorize_topic(shard, (Operation::Write, topic), routes.find(topic, index));
    // Decided here alone, so that a connection's batches get their results in order.
    let target = found.map_err(Misdirected::from).and_then(|target| {
        let own = shard.node.settings.node_id;
        if target.partition.leader != Some(own) {
            let error = match target.partition.offline.contains(&own) {
                true => ResponseError::KafkaStorageError,
                false => ResponseError::NotLeaderOrFollower,
            };
            return Err(Misdirected::to_leader_of(target.partition, error));
        }
        let is_short = target.partition.is_under_min_isr(target.settings.min_insync_replicas);
        match summary.acks == ACKS_ALL && is_short {
            true => Err(ResponseError::NotEnoughReplicas.into()),
            false => Ok(target),
        }
    });
    let must_be_known = first_batches.must_be_known((topic, index), producer);
    first_batches.note((topic, index), producer, target.is_err());
    let target = target.map_err(refusals::plain)?;
    if !(-1..=1).contains(&summary.acks) {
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
        allow_zstd: summary.header.version >= 7,
        requires_keys: settings.log.compaction.is_some(),
        timestamp_type: settings.timestamp_type,
        now_ms,
        allowed_timestamps: now_ms.saturating_sub(settings.timestamp_before_max_ms)
            ..=now_ms.saturating_add(settings.timestamp_after_max_ms),
    };
    batch::validate(&mut batch, &rules, &mut processor.inflater.borrow_mut())
        .map_err(refusals::invalid)?;
    let guard = Batch::first(&batch)
        .is_ok_and(|it| it.is_transactional())
        .then_some(VerificationGuard::NotNeeded);
    if let Some(codec) = settings.codec {
        recompress(processor, &mut batch, codec, settings).map_err(refusals::invalid)?;
    }
    let (partition, timestamp_type) = (target.id, settings.timestamp_type);
    Ok((
        target.owner,
        Append { position, partition, timestamp_type, producer, must_be_known, guard, batch },
    ))
}

/// Gives a valid batch the topic's codec.
fn recompress(
    processor: &Processor,
    bytes: &mut BytesMut,
    codec: Codec,
    settings: &TopicSettings,
) -> Result<(), Rejection> {
    let (batch, mut inflater) = (Batch::first(bytes)?, processor.inflater.borrow_mut());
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
