//! DeleteRecords: raises the start of partitions, on every live replica.

use std::{rc::Rc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteRecordsRequest, DeleteRecordsResponse,
        delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult},
    },
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_core::{Offset, PartitionId, runtime::Tick, summary::Listing};
use ringmill_replication::{LeaderTenure, Replica};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        context::{Owner, ReplicaContext},
    },
    services::security::{Access, Resource},
    shard::{ByShard, TopicKey},
};

declare_api! {
    request: DeleteRecordsRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle,
}

/// Each takes a few fsyncs.
const CONCURRENT_DELETIONS: usize = 8;

struct Deletion {
    /// Of the topic in the request, and of the partition in the topic.
    position: (usize, usize),
    partition: PartitionId,
    /// `None` is the high watermark.
    before: Option<Offset>,
}

type Outcome = Result<Offset, ResponseError>;

fn authorize<'a>(
    request: &mut DeleteRecordsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DeleteRecordsResponse> {
    let refused = remove_denied(
        &mut request.topics,
        |it| access.check(Operation::Delete, Resource::Topic(&it.name)),
        |topic, code| {
            let partition = DeleteRecordsPartitionResult::default()
                .with_low_watermark(-1)
                .with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            DeleteRecordsTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    amend(|response: &mut DeleteRecordsResponse| response.topics.extend(refused))
}

async fn handle(
    context: &ReplicaContext<'_>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let deadline = context.runtime.now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let (mut response, deletions) = route(context, request);
    let ask = |(owner, deletions)| {
        context.ask(owner, move |owner| delete_all(owner, deletions, deadline))
    };
    let mut deleted = Listing::default();
    for ((topic, partition), outcome) in
        join_all(deletions.0.into_iter().map(ask)).await.into_iter().flatten()
    {
        let topic = &mut response.topics[topic];
        let (name, reply) = (topic.name.as_str(), &mut topic.partitions[partition]);
        let index = reply.partition_index;
        match outcome {
            Ok(start) => deleted.push(format_args!("{name}-{index} before offset {start}")),
            // The leader has deleted them all the same.
            Err(ResponseError::RequestTimedOut) => {
                deleted.push(format_args!("{name}-{index} (not yet on all followers)"))
            }
            Err(_) => {}
        }
        match outcome {
            Ok(lowest_start) => reply.low_watermark = lowest_start.0,
            Err(error) => reply.error_code = error.code(),
        }
    }
    if !deleted.is_empty() {
        tracing::info!("deleted records of {}: {deleted}", deleted.counted("partition"));
    }
    response
}

/// Gives a reply that has the refusals filled in, and the deletions that will complete it.
fn route(
    context: &ReplicaContext<'_>,
    request: DeleteRecordsRequest,
) -> (DeleteRecordsResponse, ByShard<Deletion>) {
    let (routes, mut response, mut deletions) =
        (context.routes(), DeleteRecordsResponse::default(), ByShard::default());
    for (topic_position, topic) in request.topics.into_iter().enumerate() {
        let key = TopicKey::Name(topic.name.0.clone().into_bytes());
        let mut reply = DeleteRecordsTopicResult::default().with_name(topic.name);
        for (position, asked) in topic.partitions.into_iter().enumerate() {
            let planned =
                routes.find(&key, asked.partition_index).and_then(|target| match asked.offset {
                    _ if target.is_internal => Err(ResponseError::InvalidTopicException),
                    _ if target.settings.only_compacts || target.partition.is_mirror() => {
                        Err(ResponseError::PolicyViolation)
                    }
                    ..-1 => Err(ResponseError::OffsetOutOfRange),
                    offset => {
                        let (position, before) =
                            ((topic_position, position), (offset >= 0).then_some(Offset(offset)));
                        deletions.push(
                            target.owner,
                            Deletion { position, partition: target.id, before },
                        );
                        Ok(())
                    }
                });
            let partition =
                DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            reply.partitions.push(
                partition
                    .with_low_watermark(-1)
                    .with_error_code(planned.err().map_or(0, |it| it.code())),
            );
        }
        response.topics.push(reply);
    }
    (response, deletions)
}

async fn delete_all(
    owner: Owner,
    deletions: Vec<Deletion>,
    deadline: Tick,
) -> Vec<((usize, usize), Outcome)> {
    let start = async |Deletion { position, partition, before }| {
        (position, raise_start(&owner, partition, before).await)
    };
    let started: Vec<_> =
        stream::iter(deletions).map(start).buffer_unordered(CONCURRENT_DELETIONS).collect().await;
    let mut outcomes = Vec::new();
    for (position, started) in started {
        let adopted = async {
            let (replica, tenure, start) = started?;
            owner
                .runtime
                .until(deadline, replica.until_start_is_adopted(tenure, start))
                .await
                .ok_or(ResponseError::RequestTimedOut)?
        };
        outcomes.push((position, adopted.await));
        owner.runtime.yield_if_needed().await;
    }
    outcomes
}

async fn raise_start(
    owner: &Owner,
    partition: PartitionId,
    before: Option<Offset>,
) -> Result<(Rc<Replica>, LeaderTenure, Offset), ResponseError> {
    let replica = owner.replicas.get(partition)?;
    let tenure = replica.check_leader(None).map_err(|misdirected| misdirected.error)?;
    let start = replica.delete_records(before).await?;
    Ok((replica, tenure, start))
}
