//! ListOffsets: a partition's bounds, or the offset of a point in time.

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
use ringmill_storage::TimestampMatch;

use crate::shard::{ByShard, Shard, TopicKey, error_for_read};

const CONCURRENT_LOOKUPS: usize = 4;

#[derive(Clone, Copy)]
enum Point {
    Start,
    End,
    LargestTimestamp,
    /// There is no tiered storage, so there is no such offset.
    LastTiered,
    Time(i64),
}

struct Lookup {
    /// Of the topic in the request, and of the partition in the topic.
    position: (usize, usize),
    partition: PartitionId,
    leader_epoch: LeaderEpoch,
    point: Point,
}

type Outcome = Result<Option<(TimestampMatch, LeaderEpoch)>, ResponseError>;

impl Point {
    fn parse(timestamp: i64, version: i16) -> Result<Point, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(Point::Time(timestamp)),
            (-1, _) => Ok(Point::End),
            // -4 is the start of the local log, which is all of it.
            (-2, _) | (-4, 8..) => Ok(Point::Start),
            (-3, 7..) => Ok(Point::LargestTimestamp),
            (-5, 9..) => Ok(Point::LastTiered),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

pub async fn handle(
    shard: &Rc<Shard>,
    version: i16,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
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
            Err(error) => reply.error_code = error.code(),
        }
    }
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
    let routes = shard.routes.borrow();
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
                let point = Point::parse(asked.timestamp, version)?;
                let target = routes.find(&key, index, shard.id)?;
                let target = target.fenced_by(asked.current_leader_epoch)?;
                let (partition, leader_epoch) = (target.id, target.leader_epoch);
                let position = (topic_position, position);
                lookups.push(target.owner, Lookup { position, partition, leader_epoch, point });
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
    let log = owner.routes.borrow().log(lookup.partition)?.clone();
    let untimed = |offset| Some(TimestampMatch { offset, timestamp: -1 });
    let found = match lookup.point {
        Point::Start => untimed(log.start_offset()),
        Point::End => untimed(log.stored_offset()),
        Point::LargestTimestamp => log.find_max_timestamp().await.map_err(error_for_read)?,
        Point::LastTiered => None,
        Point::Time(timestamp) => log.find_timestamp(timestamp).await.map_err(error_for_read)?,
    };
    owner.runtime.yield_if_needed().await;
    Ok(found.map(|found| (found, log.epoch_at(found.offset).unwrap_or(lookup.leader_epoch))))
}
