//! The groups that this broker coordinates, and how far behind each is.
//!
//! A scrape sends each leader one ListOffsets. A partition whose leader does not answer in time
//! has no lag in that scrape.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse,
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};
use ringmill_controller::metadata::Image;
use ringmill_coordinator::group::{GroupOffsets, Groups};
use ringmill_core::{BrokerId, PartitionId, runtime::Tick};

use super::{
    catalog::*,
    exposition::{Exposition, Labels},
};
use crate::{
    services::{
        coordinator_host::CoordinatorShards,
        offset_lookup::{self, unread},
    },
    shard::Shard,
    wire,
};

const LIST_OFFSETS_TIMEOUT: Duration = Duration::from_secs(2);
const CONCURRENT_LEADERS: usize = 4;
/// Clients choose how many groups there are, and how long their ids.
const MAX_TEXT_BYTES: usize = 64 << 20;
const LINE_BYTES_WITHOUT_NAMES: usize = 100;

/// The timestamps of unread batches that the last scrape needed, by committed offset. So a group
/// that stands still causes no reads.
#[derive(Default)]
pub struct TimestampCache(BTreeMap<(PartitionId, i64), i64>);

/// The committed offsets to ask about, by topic and partition.
type Asked<'a> = BTreeMap<&'a str, BTreeMap<i32, BTreeSet<i64>>>;

#[derive(Default)]
struct LeaderOffsets {
    ends: BTreeMap<PartitionId, i64>,
    timestamps: BTreeMap<(PartitionId, i64), i64>,
}

pub async fn describe(out: &mut Exposition, shard: &Rc<Shard>, cache: &mut TimestampCache) {
    if !shard.node.settings.is_broker() {
        return;
    }
    let mut groups =
        Vec::from_iter(join_all(shard.ask_all(own_groups)).await.into_iter().flatten());
    let (count, mut room) = (groups.len(), MAX_TEXT_BYTES.min(shard.node.limits.unsent_bytes));
    groups.retain(|group| room.checked_sub(text_bytes(group)).map(|left| room = left).is_some());
    out.put(&OMITTED_GROUPS, &[], count - groups.len());

    let (image, mut leader_offsets) = (shard.image(), LeaderOffsets::default());
    let mut by_leader = BTreeMap::<BrokerId, Asked>::new();
    for (topic, offsets) in groups.iter().flat_map(|group| &group.offsets) {
        for &(index, offset) in offsets {
            let Some(id) = partition_id(&image, topic, index) else { continue };
            let Some(leader) = image.partition(id).and_then(|(_, it)| it.leader) else { continue };
            let asked = by_leader.entry(leader).or_default().entry(topic).or_default();
            let asked = asked.entry(index).or_default();
            match cache.0.get(&(id, offset)) {
                Some(&known) => _ = leader_offsets.timestamps.insert((id, offset), known),
                None => _ = asked.insert(offset),
            }
        }
        shard.runtime.yield_if_needed().await;
    }

    let deadline = shard.runtime.now() + LIST_OFFSETS_TIMEOUT;
    let ask = async |(&leader, asked)| (asked, ask(shard, leader, asked, deadline).await);
    let mut answers = stream::iter(&by_leader).map(ask).buffer_unordered(CONCURRENT_LEADERS);
    while let Some((asked, response)) = answers.next().await {
        response.inspect(|response| leader_offsets.take_in(&image, asked, response));
    }
    for group in &groups {
        describe_group(out, shard, &image, group, &leader_offsets).await;
    }
    leader_offsets.timestamps.retain(|_, timestamp| *timestamp >= 0);
    cache.0 = leader_offsets.timestamps;
}

async fn own_groups(shard: Rc<Shard>) -> Vec<GroupOffsets> {
    let mut groups = Vec::new();
    for coordinator in CoordinatorShards::<Groups>::of(&shard).all() {
        groups.extend(coordinator.call(|machine, _| machine.all_offsets()).unwrap_or_default());
        shard.runtime.yield_if_needed().await;
    }
    groups
}

fn text_bytes(group: &GroupOffsets) -> usize {
    // Escaping may double an id.
    let line_bytes = |topic: &str| LINE_BYTES_WITHOUT_NAMES + 2 * group.id.len() + topic.len();
    let topics = group.offsets.iter().map(|(topic, it)| (2 + 3 * it.len()) * line_bytes(topic));
    2 * line_bytes("") + topics.sum::<usize>()
}

fn partition_id(image: &Image, topic: &str, index: i32) -> Option<PartitionId> {
    Some(PartitionId { topic: image.topic(topic)?.id, index })
}

async fn ask(
    shard: &Rc<Shard>,
    leader: BrokerId,
    asked: &Asked<'_>,
    deadline: Tick,
) -> Option<ListOffsetsResponse> {
    let partition = |(&index, offsets): (_, &BTreeSet<i64>)| {
        (ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(offset_lookup::LATEST))
        .with_unknown_tagged_field(unread::TAG, unread::encode(offsets.iter().copied()))
    };
    let topics = asked.iter().map(|(name, partitions)| {
        (ListOffsetsTopic::default().with_name(wire::topic_name(name)))
            .with_partitions(partitions.iter().map(partition).collect())
    });
    let request = ListOffsetsRequest::default().with_topics(topics.collect());
    offset_lookup::ask_leader(shard, leader, request, deadline).await
}

impl LeaderOffsets {
    fn take_in(&mut self, image: &Image, asked: &Asked<'_>, response: &ListOffsetsResponse) {
        for topic in &response.topics {
            for answer in topic.partitions.iter().filter(|it| it.error_code == 0) {
                let (name, index) = (topic.name.as_str(), answer.partition_index);
                let offsets = asked.get(name).and_then(|partitions| partitions.get(&index));
                let Some((id, offsets)) = partition_id(image, name, index).zip(offsets) else {
                    continue;
                };
                self.ends.insert(id, answer.offset);
                let field = answer.unknown_tagged_fields.get(&unread::TAG);
                let timestamps = field.into_iter().flat_map(|field| unread::decode(field));
                self.timestamps.extend(offsets.iter().map(|&offset| (id, offset)).zip(timestamps));
            }
        }
    }
}

async fn describe_group(
    out: &mut Exposition,
    shard: &Shard,
    image: &Image,
    group: &GroupOffsets,
    leader_offsets: &LeaderOffsets,
) {
    let now_ms = shard.runtime.wall_clock_ms();
    out.put(&GROUP_MEMBERS, &[("consumergroup", &group.id)], group.members);
    out.put(&GROUP_GENERATION, &[("consumergroup", &group.id)], group.generation);
    for (topic, offsets) in &group.offsets {
        let (mut offset_sum, mut lag_sum) = (0i64, Some(0i64));
        let mut longest_ms = None;
        for &(index, offset) in offsets.iter().filter(|(_, offset)| *offset >= 0) {
            let labels: &Labels =
                &[("consumergroup", &group.id), ("topic", topic), ("partition", &index)];
            out.put(&GROUP_OFFSET, labels, offset);
            let id = partition_id(image, topic, index);
            let lag =
                id.and_then(|id| leader_offsets.ends.get(&id)).map(|end| (end - offset).max(0));
            lag.inspect(|lag| out.put(&GROUP_LAG, labels, lag));
            let lag_ms = match (lag, id.and_then(|id| leader_offsets.timestamps.get(&(id, offset))))
            {
                (Some(0), _) | (Some(_), Some(..0)) => Some(0),
                (Some(_), Some(timestamp)) => Some((now_ms - timestamp).max(0)),
                _ => None,
            };
            longest_ms = longest_ms.max(lag_ms);
            if let Some(ms) = lag_ms.filter(|_| !out.is_brief) {
                out.put(&GROUP_LAG_SECONDS, labels, ms as f64 / 1000.0);
            }
            offset_sum = offset_sum.saturating_add(offset);
            // A sum of some partitions would look like progress.
            lag_sum = lag_sum.zip(lag).map(|(sum, lag)| sum.saturating_add(lag));
            shard.runtime.yield_if_needed().await;
        }
        let labels: &Labels = &[("consumergroup", &group.id), ("topic", topic)];
        out.put(&GROUP_OFFSET_SUM, labels, offset_sum);
        if let Some(ms) = longest_ms.filter(|_| out.is_brief) {
            out.put(&GROUP_LAG_SECONDS, labels, ms as f64 / 1000.0);
        }
        lag_sum.inspect(|sum| out.put(&GROUP_LAG_SUM, labels, sum));
    }
    shard.runtime.yield_if_needed().await;
}
