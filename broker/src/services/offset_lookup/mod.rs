//! Finds a partition's bounds, or the offset of a point in time.

pub mod leaders;
pub mod unread;

use std::{collections::BTreeMap, rc::Rc};

use futures_util::{StreamExt, future::join_all, stream};
use kafka_protocol::{
    ResponseError,
    messages::{
        ListOffsetsRequest, ListOffsetsResponse,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
    },
};
use ringmill_core::{LeaderEpoch, PartitionId};
use ringmill_replication::error_for_read;
use ringmill_storage::TimestampMatch;

use crate::shard::{ByShard, Shard, TopicKey, believed_epoch};

const CONCURRENT_LOOKUPS: usize = 4;

#[derive(Clone, Copy)]
enum OffsetSpec {
    Start,
    End,
    LargestTimestamp,
    LocalStart,
    LastTiered,
    /// The first that waits for its upload.
    FirstPending,
    Time(i64),
}

struct Lookup {
    /// Of the topic in the request, and of the partition in the topic.
    position: (usize, usize),
    partition: PartitionId,
    believed_epoch: Option<LeaderEpoch>,
    spec: OffsetSpec,
    is_read_committed: bool,
}

type Outcome = Result<Option<(TimestampMatch, LeaderEpoch)>, ResponseError>;

impl OffsetSpec {
    fn parse(timestamp: i64, version: i16) -> Result<OffsetSpec, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(OffsetSpec::Time(timestamp)),
            (-1, _) => Ok(OffsetSpec::End),
            (-2, _) => Ok(OffsetSpec::Start),
            (-3, 7..) => Ok(OffsetSpec::LargestTimestamp),
            (-4, 8..) => Ok(OffsetSpec::LocalStart),
            (-5, 9..) => Ok(OffsetSpec::LastTiered),
            (-6, 11..) => Ok(OffsetSpec::FirstPending),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

pub async fn list_offsets(
    shard: &Rc<Shard>,
    version: i16,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let queries = unread::TimestampQueries::of(&request);
    let (mut response, lookups) = route(shard, version, request);
    let ask = |(owner, lookups): (_, Vec<Lookup>)| {
        shard.ask(owner, async move |owner: Rc<Shard>| {
            let find = async |lookup: Lookup| (lookup.position, look_up(&owner, lookup).await);
            let found = stream::iter(lookups).map(find).buffer_unordered(CONCURRENT_LOOKUPS);
            found.collect::<Vec<_>>().await
        })
    };
    let answers = join_all(lookups.0.into_iter().map(ask)).await;
    for ((topic, partition), outcome) in answers.into_iter().flatten() {
        let reply = &mut response.topics[topic].partitions[partition];
        match outcome {
            Ok(Some((TimestampMatch { offset, timestamp }, epoch))) => {
                (reply.offset, reply.timestamp) = (offset.0, timestamp);
                reply.leader_epoch = if version >= 4 { epoch.0 } else { -1 };
            }
            Ok(None) => {}
            // Older clients do not know this code, and would not retry.
            Err(ResponseError::OffsetNotAvailable) if version < 5 => {
                reply.error_code = ResponseError::LeaderNotAvailable.code()
            }
            Err(error) => reply.error_code = error.code(),
        }
    }
    queries.answer(shard, &mut response).await;
    response
}

/// Gives a reply that has the refusals filled in, and the lookups that will complete it.
fn route(
    shard: &Shard,
    version: i16,
    request: ListOffsetsRequest,
) -> (ListOffsetsResponse, ByShard<Lookup>) {
    let mut mentions = BTreeMap::<_, usize>::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            *mentions.entry((partition.partition_index, &topic.name)).or_default() += 1;
        }
    }
    let (routes, is_read_committed) = (shard.routes.borrow(), request.isolation_level == 1);
    let (mut response, mut lookups) = (ListOffsetsResponse::default(), ByShard::default());
    for (topic_position, topic) in request.topics.iter().enumerate() {
        let key = TopicKey::Name(topic.name.0.clone().into_bytes());
        let mut reply = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
        for (position, asked) in topic.partitions.iter().enumerate() {
            let index = asked.partition_index;
            let mut plan = || {
                if mentions[&(index, &topic.name)] > 1 {
                    return Err(ResponseError::InvalidRequest);
                }
                let spec = OffsetSpec::parse(asked.timestamp, version)?;
                let target = routes.find(&key, index)?;
                let (partition, believed_epoch) =
                    (target.id, believed_epoch(asked.current_leader_epoch));
                let position = (topic_position, position);
                lookups.push(
                    target.owner,
                    Lookup { position, partition, believed_epoch, spec, is_read_committed },
                );
                Ok(())
            };
            let error_code = plan().err().map_or(0, |error| error.code());
            let partition = ListOffsetsPartitionResponse::default().with_partition_index(index);
            reply.partitions.push(partition.with_error_code(error_code));
        }
        response.topics.push(reply);
    }
    (response, lookups)
}

async fn look_up(owner: &Shard, lookup: Lookup) -> Outcome {
    let replica = owner.replicas().get(lookup.partition)?;
    replica.check_leader(lookup.believed_epoch).map_err(|misdirected| misdirected.error)?;
    let (log, leader_epoch) = (replica.log(), replica.state().leader_epoch);
    let may_miss_records = replica.is_watermark_behind();
    let untimed = |offset| Some(TimestampMatch { offset, timestamp: -1 });
    let end =
        || if lookup.is_read_committed { log.last_stable() } else { log.high_watermark() }.offset;
    let is_visible = |found: &TimestampMatch| found.offset < end();
    let uploads = || {
        owner
            .replicas()
            .upload_status(lookup.partition)
            .filter(|_| log.config().tiering.is_enabled())
    };
    let found = match lookup.spec {
        OffsetSpec::Start => untimed(log.start_offset()),
        OffsetSpec::End => untimed(end()).filter(|_| !may_miss_records),
        OffsetSpec::LargestTimestamp => {
            log.find_max_timestamp().await.map_err(error_for_read)?.filter(is_visible)
        }
        OffsetSpec::LocalStart => untimed(log.local_start()),
        OffsetSpec::LastTiered => uploads().and_then(|it| untimed(it.end? + -1)),
        OffsetSpec::FirstPending => uploads().and_then(|it| match it.end {
            Some(end) => untimed(end.max(log.start_offset())),
            None => untimed(log.start_offset()).filter(|_| !log.tiered().has_remote_records()),
        }),
        OffsetSpec::Time(timestamp) => {
            log.find_timestamp(timestamp).await.map_err(error_for_read)?.filter(is_visible)
        }
    };
    owner.runtime.yield_if_needed().await;
    let is_of_bucket = matches!(lookup.spec, OffsetSpec::LastTiered | OffsetSpec::FirstPending);
    if found.is_none() && may_miss_records && !is_of_bucket {
        return Err(ResponseError::OffsetNotAvailable);
    }
    let is_end = |offset| matches!(lookup.spec, OffsetSpec::End) || offset >= log.end_offset();
    let epoch = |offset| log.epoch_at(offset).filter(|_| !is_end(offset)).unwrap_or(leader_epoch);
    Ok(found.map(|found| (found, epoch(found.offset))))
}
