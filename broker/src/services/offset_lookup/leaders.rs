//! Asks partitions' leaders, on this broker or on others, where their logs end.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use futures_util::future::join_all;
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse,
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};
use ringmill_core::{BrokerId, PartitionId, runtime::Tick};

use super::list_offsets;
use crate::{shard::Shard, wire};

pub const LATEST: i64 = -1;
pub const LIST_OFFSETS_TIMEOUT: Duration = Duration::from_secs(2);
/// The first with tagged fields.
const VERSION: i16 = 6;

pub async fn ask(
    shard: &Rc<Shard>,
    leader: BrokerId,
    topics: Vec<ListOffsetsTopic>,
    deadline: Tick,
) -> Option<ListOffsetsResponse> {
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics);
    let exchange = async {
        if leader == shard.node.settings.node_id {
            return Some(list_offsets(shard, VERSION, request).await);
        }
        let mut connection = shard.replicas().connect_to(leader, "offsets").await.ok()?;
        connection.call(&request, VERSION).await.ok()
    };
    shard.runtime.until(deadline, exchange).await?
}

/// The high watermark of each partition whose leader answers in time.
pub async fn end_offsets(
    shard: &Rc<Shard>,
    partitions: BTreeSet<PartitionId>,
) -> BTreeMap<PartitionId, i64> {
    let (image, mut by_leader) = (shard.image(), BTreeMap::<_, BTreeMap<_, Vec<_>>>::new());
    for id in partitions {
        let Some((topic, partition)) = image.partition(id) else { continue };
        let Some(leader) = partition.leader else { continue };
        let asked = ListOffsetsPartition::default().with_partition_index(id.index);
        by_leader
            .entry(leader)
            .or_default()
            .entry(&topic.name)
            .or_default()
            .push(asked.with_timestamp(LATEST));
    }
    let deadline = shard.runtime.now() + LIST_OFFSETS_TIMEOUT;
    let answers = by_leader.into_iter().map(|(leader, topics)| {
        let topics = topics.into_iter().map(|(name, partitions)| {
            ListOffsetsTopic::default()
                .with_name(wire::topic_name(name))
                .with_partitions(partitions)
        });
        ask(shard, leader, topics.collect(), deadline)
    });
    let mut ends = BTreeMap::new();
    for answer in join_all(answers).await.into_iter().flatten().flat_map(|it| it.topics) {
        let Some(topic) = image.topic(&answer.name).map(|it| it.id) else { continue };
        let found = answer.partitions.iter().filter(|it| it.error_code == 0);
        ends.extend(found.map(|it| (PartitionId { topic, index: it.partition_index }, it.offset)));
    }
    ends
}
