//! OffsetForLeaderEpoch: where an epoch ends, by which a consumer notices a truncation (KIP-320).

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
        offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult},
    },
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_core::{LeaderEpoch, Offset, PartitionId};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, check_cluster_or_topic, remove_denied},
        context::{Owner, ReplicaContext},
        message::check_names,
    },
    services::security::Access,
    shard::{ByShard, TopicKey, believed_epoch},
};

declare_api! {
    request: OffsetForLeaderEpochRequest,
    versions: 2..=4,
    validate: |request| check_names(request.topics.iter().map(|it| &it.topic)),
    authorize: authorize,
    handle: handle,
}

struct Lookup {
    /// Of the topic in the request, and of the partition in the topic.
    position: (usize, usize),
    partition: PartitionId,
    believed: Option<LeaderEpoch>,
    epoch: LeaderEpoch,
}

fn authorize<'a>(
    request: &mut OffsetForLeaderEpochRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, OffsetForLeaderEpochResponse> {
    let refused = remove_denied(
        &mut request.topics,
        |it| {
            check_cluster_or_topic(access, Operation::ClusterAction, Operation::Describe, &it.topic)
        },
        |topic, code| {
            let partition = EpochEndOffset::default().with_error_code(code);
            let partitions =
                topic.partitions.iter().map(|it| partition.clone().with_partition(it.partition));
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        },
    );
    amend(|response: &mut OffsetForLeaderEpochResponse| response.topics.extend(refused))
}

async fn handle(
    context: &ReplicaContext<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let (mut response, mut lookups) = (OffsetForLeaderEpochResponse::default(), ByShard::default());
    for topic in request.topics {
        let key = TopicKey::Name(topic.topic.0.clone().into_bytes());
        let mut reply = OffsetForLeaderTopicResult::default().with_topic(topic.topic);
        for asked in topic.partitions {
            let position = (response.topics.len(), reply.partitions.len());
            let (believed, epoch) =
                (believed_epoch(asked.current_leader_epoch), LeaderEpoch(asked.leader_epoch));
            let routed = context.routes().find(&key, asked.partition).map(|target| {
                lookups
                    .push(target.owner, Lookup { position, partition: target.id, believed, epoch })
            });
            let partition = EpochEndOffset::default().with_partition(asked.partition);
            reply
                .partitions
                .push(partition.with_error_code(routed.err().map_or(0, |it| it.code())));
        }
        response.topics.push(reply);
    }
    let ask = |(owner, lookups): (_, Vec<Lookup>)| {
        context.ask(owner, async move |owner: Owner| {
            Vec::from_iter(lookups.iter().map(|lookup| (lookup.position, look_up(&owner, lookup))))
        })
    };
    for ((topic, partition), outcome) in
        join_all(lookups.0.into_iter().map(ask)).await.into_iter().flatten()
    {
        let reply = &mut response.topics[topic].partitions[partition];
        match outcome {
            Ok(Some((epoch, end))) => (reply.leader_epoch, reply.end_offset) = (epoch.0, end.0),
            Ok(None) => {}
            Err(error) => reply.error_code = error.code(),
        }
    }
    response
}

fn look_up(owner: &Owner, lookup: &Lookup) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
    let replica = owner.replicas.get(lookup.partition)?;
    replica.check_leader(lookup.believed).map_err(|misdirected| misdirected.error)?;
    if lookup.epoch > replica.state().leader_epoch {
        replica.check_lease()?;
    }
    Ok(replica.end_of_epoch(lookup.epoch).filter(|_| lookup.epoch.0 >= 0))
}
