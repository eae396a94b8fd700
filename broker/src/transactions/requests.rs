//! InitProducerId with a transactional id, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use std::rc::Rc;

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
        AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
        InitProducerIdResponse,
        add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction},
        add_partitions_to_txn_response::{
            AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult,
            AddPartitionsToTxnTopicResult,
        },
    },
    protocol::StrBytes,
};
use ringmill_coordinator::{
    Context, partition_for,
    transaction::{Partitions, Producer, Transactions},
};
use ringmill_core::ProducerId;
use ringmill_storage::SpacePriority;

use super::decide_patiently;
use crate::{
    coordination::{Call, Seat, at_seat, code},
    shard::Shard,
};

/// From here on only brokers send it, for many transactions at once.
const FIRST_BATCHED_ADD: i16 = 4;
const FIRST_END_WITH_NEW_EPOCH: i16 = 5;

fn producer(id: kafka_protocol::messages::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch }
}

async fn decide<T: Send + 'static>(
    call: &mut Call<'_>,
    id: StrBytes,
    claim: SpacePriority,
    act: impl Fn(&mut Transactions, &Context, &str) -> Result<T, ResponseError> + Send + 'static,
) -> Result<T, ResponseError> {
    call.at_seat(&id.clone(), move |seat| decide_patiently(seat, id, claim, act)).await
}

/// Older clients know `PRODUCER_FENCED` by another code.
fn for_client<T>(
    outcome: Result<T, ResponseError>,
    knows_fenced: bool,
) -> Result<T, ResponseError> {
    outcome.map_err(|error| match error {
        ResponseError::ProducerFenced if !knows_fenced => ResponseError::InvalidProducerEpoch,
        other => other,
    })
}

pub async fn init_producer(
    call: &mut Call<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let InitProducerIdRequest {
        transaction_timeout_ms: timeout_ms,
        producer_id,
        producer_epoch,
        ..
    } = request;
    let claimed = (producer_id.0 != -1).then_some(producer(producer_id, producer_epoch));
    let init = move |machine: &mut Transactions, cx: &Context, id: &str| {
        if claimed.is_some() != (producer_epoch != -1) {
            return Err(ResponseError::InvalidRequest);
        }
        machine.init_producer(cx, id, timeout_ms, claimed)
    };
    let id = request.transactional_id.unwrap_or_default().0;
    let (key, standing) = (id.clone(), call.client.coordinated.note(Some(&id)));
    let admit = async move |seat: Rc<Seat<Transactions>>| {
        seat.check_memory(standing, |machine| machine.growth_by_init(&id))?;
        decide_patiently(seat, id, SpacePriority::Coordination, init).await
    };
    let outcome = call.at_seat(&key, admit).await;
    let response = InitProducerIdResponse::default();
    match for_client(outcome, call.version >= 4) {
        Ok(it) => response.with_producer_id(it.id.0.into()).with_producer_epoch(it.epoch),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}

pub async fn add_partitions(
    call: &mut Call<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let (shard, response) = (call.shard, AddPartitionsToTxnResponse::default());
    if call.version >= FIRST_BATCHED_ADD {
        let answer = async |asked: AddPartitionsToTxnTransaction| {
            let results = report(shard, &asked.topics, add_or_verify(shard, &asked).await);
            AddPartitionsToTxnResult::default()
                .with_transactional_id(asked.transactional_id)
                .with_topic_results(results)
        };
        return response.with_results_by_transaction(
            join_all(request.transactions.into_iter().map(answer)).await,
        );
    }
    let asked = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.v3_and_below_transactional_id)
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics);
    let outcome = for_client(add_or_verify(shard, &asked).await, call.version >= 2);
    response.with_results_by_topic_v3_and_below(report(shard, &asked.topics, outcome))
}

/// At a coordinator on this broker.
pub(super) async fn add_or_verify(
    shard: &Rc<Shard>,
    asked: &AddPartitionsToTxnTransaction,
) -> Result<(), ResponseError> {
    let (producer, only_verifies) =
        (producer(asked.producer_id, asked.producer_epoch), asked.verify_only);
    let (id, mut partitions) = (asked.transactional_id.0.clone(), Partitions::new());
    for topic in &asked.topics {
        partitions.entry(topic.name.to_string()).or_default().extend(&topic.partitions);
    }
    let act = move |machine: &mut Transactions, cx: &Context, id: &str| match only_verifies {
        true => machine.verify(cx, (id, producer), &partitions),
        false => machine.add(cx, (id, producer), &partitions),
    };
    at_seat(shard, &asked.transactional_id, move |seat| {
        decide_patiently(seat, id, SpacePriority::Coordination, act)
    })
    .await
}

/// It is all or nothing, so beside an unknown partition the known ones were not attempted.
fn report(
    shard: &Shard,
    topics: &[AddPartitionsToTxnTopic],
    outcome: Result<(), ResponseError>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let image = shard.image_ref();
    let is_known = |topic: &AddPartitionsToTxnTopic, index: i32| {
        image.topic(&topic.name).is_some_and(|it| (index as usize) < it.partitions.len())
    };
    let can_blame = outcome == Err(ResponseError::UnknownTopicOrPartition)
        && topics.iter().any(|topic| topic.partitions.iter().any(|&index| !is_known(topic, index)));
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let is_innocent = can_blame && is_known(topic, index);
            let outcome =
                if is_innocent { Err(ResponseError::OperationNotAttempted) } else { outcome };
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code(&outcome))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    results.collect()
}

pub async fn add_offsets(
    call: &mut Call<'_>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let topic = &call.shard.node.settings.coordinators.offsets_topic;
    let count = call
        .shard
        .image_ref()
        .topic(topic.name)
        .map_or(topic.partitions as usize, |it| it.partitions.len());
    let partitions = Partitions::from([(
        topic.name.to_owned(),
        [partition_for(&request.group_id, count)].into(),
    )]);
    let producer = producer(request.producer_id, request.producer_epoch);
    let outcome = decide(
        call,
        request.transactional_id.0,
        SpacePriority::Coordination,
        move |machine, cx, id| machine.add_unchecked(cx, (id, producer), &partitions),
    )
    .await;
    AddOffsetsToTxnResponse::default()
        .with_error_code(code(&for_client(outcome, call.version >= 2)))
}

pub async fn end(call: &mut Call<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let (producer, commits) =
        (producer(request.producer_id, request.producer_epoch), request.committed);
    let raises_epoch = call.version >= FIRST_END_WITH_NEW_EPOCH;
    let outcome =
        decide(call, request.transactional_id.0, SpacePriority::EndTxn, move |machine, cx, id| {
            match raises_epoch {
                true => machine.end_and_raise_epoch(cx, (id, producer), commits).map(Some),
                false => machine.end(cx, (id, producer), commits).map(|()| None),
            }
        })
        .await;
    match for_client(outcome, call.version >= 2) {
        Ok(Some(next)) => EndTxnResponse::default()
            .with_producer_id(next.id.0.into())
            .with_producer_epoch(next.epoch),
        outcome => EndTxnResponse::default().with_error_code(code(&outcome)),
    }
}
