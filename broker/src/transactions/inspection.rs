//! ListTransactions, DescribeTransactions and DescribeProducers.

use std::{collections::BTreeSet, future::ready, rc::Rc};

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest,
        DescribeTransactionsResponse, ListTransactionsRequest, ListTransactionsResponse,
        describe_producers_response::{PartitionResponse, ProducerState, TopicResponse},
        describe_transactions_response::TransactionState,
    },
};
use ringmill_coordinator::transaction::{TransactionFilter, Transactions};
use ringmill_core::{PartitionId, ProducerId};
use ringmill_storage::ProducerView;

use crate::{
    admin::{per_topic::distinct, wire},
    coordination::{Call, code},
    shard::{ByShard, Shard, TopicKey},
};

/// The ids of this broker alone. Clients ask each.
pub async fn list(
    call: &mut Call<'_>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let filter = match TransactionFilter::new(&request) {
        Ok(filter) => filter,
        Err(error) => return ListTransactionsResponse::default().with_error_code(error.code()),
    };
    let unknown_states = filter.unknown_states().map(wire::text).collect();
    let listed = call.gather(move |machine: &Transactions, cx| machine.list(cx, &filter)).await;
    ListTransactionsResponse::default()
        .with_error_code(code(&listed))
        .with_unknown_state_filters(unknown_states)
        .with_transaction_states(listed.unwrap_or_default())
}

pub async fn describe(
    call: &mut Call<'_>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let ids = Vec::from_iter(distinct(request.transactional_ids, Ord::cmp).map(|(id, _)| id));
    let keys = ids.iter().map(|id| (id.0.clone(), ())).collect();
    let outcomes = call
        .decide_each(keys, false, |machine: &mut Transactions, _, id, ()| machine.describe(id))
        .await;
    let report = |(id, outcome): (_, Result<TransactionState, _>)| {
        let error_code = code(&outcome);
        outcome.unwrap_or_default().with_error_code(error_code).with_transactional_id(id)
    };
    DescribeTransactionsResponse::default()
        .with_transaction_states(ids.into_iter().zip(outcomes).map(report).collect())
}

/// Any replica answers for itself. A repeat is answered once, as an answer can be large.
pub async fn describe_producers(
    call: &mut Call<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let (shard, mut topics, mut by_shard) = (call.shard, Vec::new(), ByShard::default());
    for (topic_position, (topic, _)) in
        distinct(request.topics, |a, b| a.name.cmp(&b.name)).enumerate()
    {
        let key = TopicKey::Name(topic.name.0.clone().into_bytes());
        let indexes = BTreeSet::from_iter(topic.partition_indexes).into_iter();
        let partitions = indexes.enumerate().map(|(position, index)| {
            let routed = shard
                .routes
                .borrow()
                .find(&key, index)
                .map(|it| by_shard.push(it.owner, ((topic_position, position), it.id)));
            PartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(code(&routed))
                .with_error_message(None)
        });
        topics.push(
            TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name),
        );
    }
    let ask = |(owner, partitions): (_, Vec<(_, PartitionId)>)| {
        shard.ask(owner, move |owner: Rc<Shard>| {
            ready(Vec::from_iter(
                partitions.into_iter().map(|(position, id)| (position, producers_of(&owner, id))),
            ))
        })
    };
    for ((topic, partition), outcome) in
        join_all(by_shard.0.into_iter().map(ask)).await.into_iter().flatten()
    {
        let reply = &mut topics[topic].partitions[partition];
        (reply.error_code, reply.active_producers) = (code(&outcome), outcome.unwrap_or_default());
    }
    DescribeProducersResponse::default().with_topics(topics)
}

fn producers_of(owner: &Shard, id: PartitionId) -> Result<Vec<ProducerState>, ResponseError> {
    let state = |(id, view): (ProducerId, ProducerView)| {
        ProducerState::default()
            .with_producer_id(id.0.into())
            .with_producer_epoch(view.epoch.into())
            .with_last_sequence(view.last_sequence.unwrap_or(-1))
            .with_last_timestamp(view.last_append_ms)
            .with_coordinator_epoch(view.coordinator_epoch.unwrap_or(-1))
            .with_current_txn_start_offset(view.open_since.map_or(-1, |offset| offset.0))
    };
    Ok(owner.replicas().get(id)?.log().producers().into_iter().map(state).collect())
}
