//! Copies the source's offsets for the groups that this broker coordinates.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use futures_util::{StreamExt, future::join_all, stream};
use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    },
};
use ringmill_controller::{
    OFFSETS_TOPIC,
    metadata::{Image, links::Link},
};
use ringmill_coordinator::{
    group::{self, Groups},
    partition_for,
};
use ringmill_core::{BrokerId, summary::Quoted};
use ringmill_link::{
    messages::{Failure, GroupsReport, OffsetDifference, PartitionName},
    sync::{SourceGroup, read_groups},
};
use ringmill_storage::SpacePriority;

use super::Links;
use crate::{
    memory_budget::AdmissionClass,
    services::{
        coordinator_host::{CoordinatorShard, CoordinatorShards, on_coordinator},
        offset_lookup::leaders,
    },
    shard::Shard,
    wire,
};

/// Their records share a commit.
const CONCURRENT_GROUPS: usize = 64;

pub async fn sync(
    shard: &Rc<Shard>,
    link: &Link,
    topics: &[String],
    applies: bool,
) -> Result<GroupsReport, Failure> {
    let (image, mut report) = (shard.image(), GroupsReport::default());
    let missing = || {
        Failure::unavailable(format!(
            "{OFFSETS_TOPIC} is missing here; `ringmill link resume` creates it"
        ))
    };
    let partitions = &image.topic(OFFSETS_TOPIC).ok_or_else(missing)?.partitions;
    let leads = |index: i32| partitions[index as usize].leader == Some(shard.node.settings.node_id);
    report.partition_count = partitions.len();
    report.covered = (0..partitions.len() as i32).filter(|&index| leads(index)).collect();
    if report.covered.is_empty() {
        return Ok(report);
    }
    let (source, is_own) = (Links::host(shard).source(link).await?, |id: &str| {
        leads(partition_for(id, partitions.len()))
    });
    let copied = join_all(shard.ask_all(copied_partitions)).await.into_iter().flatten().collect();
    let groups = read_groups((&source, &image, link), topics, is_own, copied, &mut report).await?;
    report.groups = groups.len();
    report.active = groups
        .iter()
        .filter(|it| it.has_members)
        .map(|it| it.offsets.group_id.to_string())
        .collect();

    let look = async |group: &SourceGroup| differences(shard, &group.offsets, None).await;
    let mut outcomes: Vec<_> =
        stream::iter(&groups).map(look).buffered(CONCURRENT_GROUPS).collect().await;
    if applies {
        let changed = outcomes.iter().flatten().flatten().map(|it| &it.partition);
        let ends = high_watermarks(shard, &image, changed.collect()).await;
        let copy = async |(group, before): (&SourceGroup, Result<Vec<_>, _>)| {
            let (copied, is_whole) = clamp(&group.offsets, &before?, &ends);
            let after = differences(shard, &group.offsets, Some(copied)).await?;
            is_whole.then_some(after).ok_or(ResponseError::LeaderNotAvailable)
        };
        outcomes = stream::iter(groups.iter().zip(outcomes))
            .map(copy)
            .buffered(CONCURRENT_GROUPS)
            .collect()
            .await;
    }
    for (group, outcome) in groups.iter().zip(outcomes) {
        match outcome {
            Ok(mut differences) => report.differences.append(&mut differences),
            Err(error) => {
                let group = Quoted(&group.offsets.group_id);
                report.problems.push(format!("the offsets of group {group} meet {error} here"))
            }
        }
    }
    Ok(report)
}

async fn copied_partitions(shard: Rc<Shard>) -> Vec<(String, Vec<PartitionName>)> {
    let mut groups = Vec::new();
    for coordinator in CoordinatorShards::<Groups>::of(&shard).all() {
        groups.extend(coordinator.call(|it, _| group::copied_partitions(it)).unwrap_or_default());
        shard.runtime.yield_if_needed().await;
    }
    groups
}

/// Where the group's offsets here are not those of `source`, after `copied` have been stored.
async fn differences(
    shard: &Rc<Shard>,
    source: &OffsetCommitRequest,
    copied: Option<OffsetCommitRequest>,
) -> Result<Vec<OffsetDifference>, ResponseError> {
    let asked = source.clone();
    let job = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
        if let Some(mut copied) = copied {
            // By the coordinator's own image, and with no await until they are appended.
            let image = coordinator.shard().image();
            copied.topics.retain(|it| {
                image.topic_by_id(it.topic_id.into()).is_some_and(|it| it.is_mirror())
            });
            coordinator.check_writable(SpacePriority::Coordination)?;
            coordinator
                .check_memory(AdmissionClass::New, |groups| groups.growth_by_commit(&copied))?;
            coordinator.call(|groups, cx| group::copy_offsets(groups, cx, &copied))??;
        }
        coordinator.decide(|groups, cx| Ok(group::offsets_beside(groups, cx, &asked))).await
    };
    let here = on_coordinator(shard, &source.group_id, job).await?;
    let partitions =
        source.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let unequal = partitions
        .zip(here)
        .filter(|((_, it), here)| here.map_or(-1, |it| it.0) != it.committed_offset);
    let differences = unequal.map(|((topic, it), here)| OffsetDifference {
        group: source.group_id.to_string(),
        partition: (topic.name.to_string(), it.partition_index),
        source: it.committed_offset,
        here: here.map(|it| it.0),
        is_own: here.is_some_and(|it| it.1),
    });
    Ok(differences.collect())
}

/// An offset beyond a mirror's end would be out of range after a forced promotion. One whose end is
/// not known is left out, and the flag is then false.
fn clamp(
    source: &OffsetCommitRequest,
    changed: &[OffsetDifference],
    ends: &BTreeMap<PartitionName, i64>,
) -> (OffsetCommitRequest, bool) {
    let changed = BTreeMap::from_iter(
        changed
            .iter()
            .map(|it| ((it.partition.0.as_str(), it.partition.1), ends.get(&it.partition))),
    );
    let mut clamped = source.clone();
    for topic in &mut clamped.topics {
        topic.partitions.retain_mut(|it| {
            match changed.get(&(topic.name.as_str(), it.partition_index)) {
                Some(end) => {
                    end.map(|&end| it.committed_offset = it.committed_offset.min(end)).is_some()
                }
                None => true,
            }
        });
    }
    (clamped, changed.values().all(Option::is_some))
}

async fn high_watermarks(
    shard: &Rc<Shard>,
    image: &Image,
    partitions: BTreeSet<&PartitionName>,
) -> BTreeMap<PartitionName, i64> {
    let mut asked = BTreeMap::<BrokerId, BTreeMap<&str, Vec<_>>>::new();
    for (name, index) in partitions {
        let partition = image.topic(name).and_then(|it| it.partitions.get(*index as usize));
        let Some((Some(leader), epoch)) = partition.map(|it| (it.leader, it.leader_epoch)) else {
            continue;
        };
        let query = ListOffsetsPartition::default()
            .with_partition_index(*index)
            .with_timestamp(leaders::LATEST);
        asked
            .entry(leader)
            .or_default()
            .entry(name)
            .or_default()
            .push(query.with_current_leader_epoch(epoch.0));
    }
    let deadline =
        shard.runtime.now() + shard.node.settings.replication.fetch_limits.socket_timeout;
    let ask = |(leader, topics): (_, BTreeMap<&str, _>)| {
        let topic = |(name, partitions)| {
            ListOffsetsTopic::default()
                .with_name(wire::topic_name(name))
                .with_partitions(partitions)
        };
        leaders::ask(shard, leader, topics.into_iter().map(topic).collect(), deadline)
    };
    let topics =
        join_all(asked.into_iter().map(ask)).await.into_iter().flatten().flat_map(|it| it.topics);
    let ends = topics.flat_map(|topic| {
        let answers = topic.partitions.into_iter().filter(|it| it.error_code == 0);
        answers.map(move |it| ((topic.name.to_string(), it.partition_index), it.offset))
    });
    ends.collect()
}
