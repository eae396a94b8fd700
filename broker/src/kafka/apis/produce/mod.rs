//! Produce: the connection's shard validates each batch, and the partition's owner appends it.
//!
//! `acks=1` waits until the leader has stored the batch, and `acks=all` until the whole ISR has.
//!
//! It needs Write on each topic, and on its transactional id.

mod append;
mod in_flight;
mod messages;
mod refusals;
mod retriable_errors;
mod transactional;

use std::rc::Rc;

use bytes::BytesMut;
use kafka_protocol::{ResponseError, messages::ApiKey};
use ringmill_config::TopicSettings;
use ringmill_controller::metadata::{acls::Operation, quotas::QuotaType};
use ringmill_core::{
    Offset,
    batch::{self, Batch, Codec, ProducerStamp, Rejection, Rules},
    sync::Permit,
};
use ringmill_replication::{Accepted, Misdirected, ProduceTicket};
use ringmill_storage::Retain;
use smallvec::SmallVec;

use self::{
    append::{Append, ProduceMail, append_all},
    messages::{PartitionResult, Refused, RequestSummary},
};
pub use self::{
    in_flight::{InFlight, PendingResponse, pass_on_acknowledgements},
    messages::{Request, Response},
    retriable_errors::RetriableErrors,
};
use crate::{
    kafka::{api::Api, client::Client, server::Processor},
    memory_budget::AdmissionClass,
    services::{coordinators::transactions::verification::VerificationGuard, security::Resource},
    shard::{PartitionRoute, Shard, TopicKey},
};

inventory::submit! {
    Api::called_directly(ApiKey::Produce, 3..=13)
}

const ACKS_ALL: i16 = -1;
const BATCHES_PER_YIELD: usize = 32;
const SMALL_BATCH_BYTES: usize = 4 << 10;
/// It stands in a response until the batch's outcome replaces it, and is never sent.
const UNDECIDED: Accepted =
    Accepted { base_offset: Offset(-1), log_append_time_ms: None, log_start_offset: Offset(-1) };

/// What the batches of a request are checked against.
struct Checker<'a> {
    shard: &'a Shard,
    processor: &'a Processor,
    summary: &'a RequestSummary,
    now_ms: i64,
}

/// On return each batch is queued at its owner, so the next request may start.
/// `permit` is held until all of them are decided.
pub async fn start(
    shard: &Rc<Shard>,
    processor: &Processor,
    client: &mut Client,
    request: Request,
    permit: Permit,
) -> PendingResponse {
    let Request { summary, mut batches, frame_bytes, transactional_id } = request;
    let checker =
        Checker { shard, processor, summary: &summary, now_ms: shard.runtime.wall_clock_ms() };
    let throttle_time_ms = client.quota(shard).charge(QuotaType::Produce, frame_bytes);
    let (mut results, mut appends) =
        (SmallVec::with_capacity(batches.len()), processor.produces.spare_appends.take());
    let may_transact = (transactional_id.as_deref()).map_or(Ok(()), |id| {
        client.identity.check(shard, Operation::Write, Resource::TransactionalId(id))
    });
    let routed = shard.move_gate.mark();
    for (position, (topic, (index, batch))) in
        summary.topic_of_each_batch().zip(&mut batches).enumerate()
    {
        if position % BATCHES_PER_YIELD == BATCHES_PER_YIELD - 1
            || position > 0 && may_take_long(batch)
        {
            shard.runtime.yield_if_needed().await;
        }
        let sequenced =
            Batch::first(batch).ok().and_then(|it| Some((it.producer()?, it.record_count())));
        let incoming = IncomingBatch {
            topic,
            index: *index,
            position,
            producer: sequenced.map(|(stamp, _)| stamp),
            batch,
        };
        let checked = (may_transact.map_err(refusals::plain))
            .and_then(|()| checker.check(client, incoming, &mut appends));
        results.push(PartitionResult {
            index: *index,
            sequenced,
            outcome: checked.map(|()| UNDECIDED),
        });
    }
    if appends.iter().any(|it| it.guard.is_some()) {
        // Boxed, so that other requests do not pay for its size.
        Box::pin(transactional::verify(
            shard,
            &mut appends,
            transactional_id,
            summary.header.version,
        ))
        .await;
    }
    if shard.move_gate.has_closed_since(routed) {
        Box::pin(route_again(shard, &mut appends)).await;
    }
    let in_flight = &processor.produces;
    let pending =
        in_flight.insert(Response { summary, results, throttle_time_ms }, appends.len(), permit);
    let retain = Retain::plan(&mut appends.iter().map(|append| append.batch.len()), frame_bytes);
    for append in &mut appends {
        (append.ticket.request, append.retain) = (pending.0, retain(append.batch.len()));
        client.affinity.note(append.owner, append.batch.len());
    }
    for append in appends.extract_if(.., |append| append.owner != shard.id) {
        shard.post(append.owner, |mail: &mut ProduceMail| mail.appends.push(append));
    }
    append_all(shard, in_flight, &mut appends);
    appends.shrink_to(append::RETAINED_APPENDS);
    in_flight.spare_appends.set(appends);
    pending
}

/// Other batches are checked so quickly that a look at the clock for each would show.
fn may_take_long(batch: &[u8]) -> bool {
    batch.len() > SMALL_BATCH_BYTES
        || Batch::first(batch).is_ok_and(|it| it.codec() != Some(Codec::None))
}

async fn route_again(shard: &Shard, appends: &mut [Append]) {
    if appends.iter().any(|it| Some(it.partition) == shard.move_gate.moving()) {
        shard.move_gate.until_open().await;
    }
    let routes = shard.routes.borrow();
    appends.iter_mut().for_each(|it| it.owner = routes.owner(it.partition).unwrap_or(it.owner));
}

/// A batch as its request has it.
struct IncomingBatch<'a> {
    topic: &'a TopicKey,
    index: i32,
    position: usize,
    producer: Option<ProducerStamp>,
    batch: &'a mut BytesMut,
}

impl Checker<'_> {
    /// Adds a valid batch to `appends`.
    fn check(
        &self,
        client: &mut Client,
        IncomingBatch { topic, index, position, producer, batch }: IncomingBatch<'_>,
        appends: &mut Vec<Append>,
    ) -> Result<(), Box<Refused>> {
        let &Checker { shard, processor, summary, now_ms } = self;
        let routes = shard.routes.borrow();
        let found = client.identity.authorize_topic(
            shard,
            (Operation::Write, topic),
            routes.find(topic, index),
        );
        // Decided here alone, so that a connection's batches get their results in order.
        let target =
            found.map_err(Misdirected::from).and_then(|it| self.check_leader(&it).map(|()| it));
        let must_be_known = client.first_batches.must_be_known((topic, index), producer);
        client.first_batches.note((topic, index), producer, target.is_err());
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
        batch::validate(batch, &rules, &mut processor.inflater.borrow_mut())
            .map_err(refusals::invalid)?;
        let guard = Batch::first(batch)
            .is_ok_and(|it| it.is_transactional())
            .then_some(VerificationGuard::NotNeeded);
        if let Some(codec) = settings.codec {
            recompress(processor, batch, codec, settings).map_err(refusals::invalid)?;
        }
        appends.push(Append {
            // The request's number and `retain` are set once all batches are checked.
            ticket: ProduceTicket {
                shard: shard.id.0 as u32,
                request: 0,
                position: position as u32,
            },
            retain: Retain::Copy,
            owner: target.owner,
            partition: target.id,
            timestamp_type: settings.timestamp_type,
            producer,
            must_be_known,
            guard,
            batch: std::mem::take(batch),
            now_ms,
            isr_timeout: (summary.acks == ACKS_ALL).then_some(summary.timeout),
            admission: producer
                .map_or(AdmissionClass::New, |stamp| client.producers.note(Some(stamp.id))),
        });
        Ok(())
    }

    fn check_leader(&self, target: &PartitionRoute<'_>) -> Result<(), Misdirected> {
        let own = self.shard.node.settings.node_id;
        if target.takes_writes {
            return Ok(());
        }
        if target.partition.leader != Some(own) {
            let error = match target.partition.offline.contains(&own) {
                true => ResponseError::KafkaStorageError,
                false => ResponseError::NotLeaderOrFollower,
            };
            return Err(Misdirected::to_leader_of(target.partition, error));
        }
        if self.summary.acks == ACKS_ALL {
            Err(ResponseError::NotEnoughReplicas.into())
        } else {
            Ok(())
        }
    }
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
