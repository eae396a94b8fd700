//! DescribeProducers: the producers that a partition remembers.

use std::{collections::BTreeSet, future::ready};

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeProducersRequest, DescribeProducersResponse,
        describe_producers_response::{self, PartitionResponse, ProducerState, TopicResponse},
    },
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_core::{PartitionId, ProducerId};
use ringmill_storage::ProducerView;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::per_topic::distinct,
        context::{Owner, ReplicaContext},
    },
    services::security::{Access, Resource},
    shard::{ByShard, TopicKey},
    wire::code,
};

declare_api! {
    request: DescribeProducersRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut DescribeProducersRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeProducersResponse> {
    let refused = remove_denied(
        &mut request.topics,
        |it| access.check(Operation::Read, Resource::Topic(&it.name)),
        |topic, code| {
            let partition =
                describe_producers_response::PartitionResponse::default().with_error_code(code);
            let partitions = topic
                .partition_indexes
                .iter()
                .map(|&index| partition.clone().with_partition_index(index));
            describe_producers_response::TopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    amend(|response: &mut DescribeProducersResponse| response.topics.extend(refused))
}

/// Any replica answers for itself. A repeat is answered once, as an answer can be large.
async fn handle(
    context: &ReplicaContext<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let (mut topics, mut by_shard) = (Vec::new(), ByShard::default());
    for (topic_position, (topic, _)) in
        distinct(request.topics, |a, b| a.name.cmp(&b.name)).enumerate()
    {
        let key = TopicKey::Name(topic.name.0.clone().into_bytes());
        let indexes = BTreeSet::from_iter(topic.partition_indexes).into_iter();
        let partitions = indexes.enumerate().map(|(position, index)| {
            let routed = context
                .routes()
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
        context.ask(owner, move |owner: Owner| {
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

fn producers_of(owner: &Owner, id: PartitionId) -> Result<Vec<ProducerState>, ResponseError> {
    let state = |(id, view): (ProducerId, ProducerView)| {
        ProducerState::default()
            .with_producer_id(id.0.into())
            .with_producer_epoch(view.epoch.into())
            .with_last_sequence(view.last_sequence.unwrap_or(-1))
            .with_last_timestamp(view.last_append_ms)
            .with_coordinator_epoch(view.coordinator_epoch.unwrap_or(-1))
            .with_current_txn_start_offset(view.open_since.map_or(-1, |offset| offset.0))
    };
    Ok(owner.replicas.get(id)?.log().producers().into_iter().map(state).collect())
}
