//! Reads the source's groups, and the bounds of its partitions.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        FindCoordinatorRequest, GroupId, ListGroupsRequest, ListTransactionsRequest,
        OffsetCommitRequest, OffsetFetchRequest,
        list_groups_response::ListedGroup,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
    },
};
use ringmill_controller::{
    OFFSETS_TOPIC,
    metadata::{Image, links::Link},
};
use ringmill_core::{TopicId, summary::Quoted};

use crate::{
    messages::{Failure, GroupsReport, Note, NoteKind, PartitionName, SourceRange},
    source::{self, Source},
};

const LIST_GROUPS_VERSION: i16 = 5;
/// The last for one key.
const FIND_COORDINATOR_VERSION: i16 = 3;
/// The last for one group, and the first that refuses an offset which a transaction may change.
const OFFSET_FETCH_VERSION: i16 = 7;

pub struct SourceGroup {
    /// With the ids that its topics have here.
    pub offsets: OffsetCommitRequest,
    pub has_members: bool,
}

/// The mirrors that are still the source's topics, by name: their ids here and there.
struct Mirrors<'a>(BTreeMap<&'a str, (TopicId, TopicId)>);

impl<'a> Mirrors<'a> {
    /// `only` is empty for all.
    fn of(image: &'a Image, link: &Link, only: &[String], with_promoted: bool) -> Mirrors<'a> {
        let only = BTreeSet::from_iter(only);
        let mirrors = image.links().mirrors_of(link.id).filter_map(|(id, mirror)| {
            let topic = image.topic_by_id(id).filter(|it| with_promoted || it.is_mirror())?;
            let is_wanted =
                mirror.stop.is_none() && (only.is_empty() || only.contains(&topic.name));
            is_wanted.then_some((topic.name.as_str(), (id, mirror.source_topic)))
        });
        Mirrors(mirrors.collect())
    }
}

/// The groups that have offsets for the link's mirrors, with -1 for those of `copied` that the source
/// has deleted. What it may have missed goes in `report`.
pub async fn read_groups(
    (source, image, link): (&Source, &Image, &Link),
    topics: &[String],
    is_wanted: impl Fn(&str) -> bool,
    copied: Vec<(String, Vec<PartitionName>)>,
    report: &mut GroupsReport,
) -> Result<Vec<SourceGroup>, Failure> {
    let mut mirrors = Mirrors::of(image, link, topics, false);
    if mirrors.0.is_empty() {
        return Ok(Vec::new());
    }
    let before = source.metadata(Some(vec![OFFSETS_TOPIC])).await?;
    let list = async |&broker: &i32| {
        let response =
            source.call(broker, &ListGroupsRequest::default(), LIST_GROUPS_VERSION).await?;
        source::check(response.error_code, format_args!("the groups of its broker {broker}"))?;
        Ok::<_, Failure>((broker, response.groups))
    };
    let mut groups = Vec::new();
    for listed in join_all(before.brokers.keys().map(&list)).await {
        let noted = listed.map_err(|failure| report.problems.push(failure.message));
        let Ok((broker, listed)) = noted else { continue };
        for group in listed.iter().filter(|it| is_wanted(&it.group_id)) {
            match read_group(source, broker, group, &mirrors, report).await {
                Ok(read) => groups.push(read),
                Err(failure) => {
                    report.problems.push(failure.message);
                    break;
                }
            }
        }
    }

    if report.problems.is_empty() {
        let added = add_deleted(source, &mirrors, copied, &mut groups).await;
        report.problems.extend(added.err().map(|it| it.message));
    }

    let used = groups.iter().flat_map(|it| &it.offsets.topics).map(|it| it.name.as_str());
    let used = BTreeSet::from_iter(used.chain([OFFSETS_TOPIC]));
    let after = source.metadata(Some(used.into_iter().collect())).await?;
    // A broker lists no group of a partition that it does not lead at that moment, and no error.
    if let Ok(topic) = after.topic(OFFSETS_TOPIC)
        && (topic.leaders.contains(&None) || before.topic(OFFSETS_TOPIC).ok() != Some(topic))
    {
        report.problems.push("some of the source's group coordinators are down or moving".into());
    }
    // Offsets are kept by name, which may have passed to a new topic.
    mirrors.0.retain(|name, ids| after.topic(name).is_ok_and(|it| it.id == ids.1));
    for group in &mut groups {
        for topic in
            group.offsets.topics.extract_if(.., |it| !mirrors.0.contains_key(it.name.as_str()))
        {
            report
                .problems
                .push(format!("the source no longer shows topic {}", topic.name.as_str()));
        }
    }
    groups.retain(|group| !group.offsets.topics.is_empty());
    Ok(groups)
}

async fn read_group(
    source: &Source,
    broker: i32,
    group: &ListedGroup,
    mirrors: &Mirrors<'_>,
    report: &mut GroupsReport,
) -> Result<SourceGroup, Failure> {
    let (id, mut note) = (&group.group_id, |reason| {
        report.notes.push(Note::new(NoteKind::Group, &*group.group_id.0, reason))
    });
    let has_members = !["Empty", "Dead"].contains(&group.group_state.as_str());
    let mut offsets = OffsetCommitRequest::default().with_group_id(id.clone());
    if group.group_type.eq_ignore_ascii_case("share") {
        note("a share group's delivery state cannot be read");
        return Ok(SourceGroup { offsets, has_members });
    }
    let request = OffsetFetchRequest::default().with_group_id(id.clone()).with_topics(None);
    let response =
        source.call(broker, &request.with_require_stable(true), OFFSET_FETCH_VERSION).await?;
    let mut problem = |code| {
        let failure =
            source::check(code, format_args!("the offsets of group {}", Quoted(id))).err();
        report.problems.extend(failure.map(|it| it.message));
    };
    match ResponseError::try_from_code(response.error_code) {
        Some(ResponseError::GroupAuthorizationFailed) => {
            note("the link's user lacks Describe on it at the source")
        }
        Some(ResponseError::GroupIdNotFound) => {}
        _ => problem(response.error_code),
    }
    for topic in response.topics {
        let Some(&(own_id, _)) = mirrors.0.get(topic.name.as_str()) else { continue };
        topic.partitions.iter().for_each(|it| problem(it.error_code));
        let committed = topic
            .partitions
            .into_iter()
            .filter(|it| it.error_code == 0 && it.committed_offset >= 0);
        let partitions = committed.map(|it| {
            let partition =
                OffsetCommitRequestPartition::default().with_partition_index(it.partition_index);
            partition
                .with_committed_offset(it.committed_offset)
                .with_committed_metadata(it.metadata)
        });
        let copied =
            OffsetCommitRequestTopic::default().with_name(topic.name).with_topic_id(own_id.into());
        offsets.topics.push(copied.with_partitions(partitions.collect()));
    }
    Ok(SourceGroup { offsets, has_members })
}

async fn add_deleted(
    source: &Source,
    mirrors: &Mirrors<'_>,
    copied: Vec<(String, Vec<PartitionName>)>,
    groups: &mut Vec<SourceGroup>,
) -> Result<(), Failure> {
    let ids = groups.iter().map(|it| it.offsets.group_id.to_string());
    let places = BTreeMap::from_iter(ids.zip(0..));
    for (id, mut missing) in copied {
        let place = places.get(&id).copied();
        let topics = place.iter().flat_map(|&it: &usize| &groups[it].offsets.topics);
        let read = BTreeSet::from_iter(topics.flat_map(|topic| {
            topic.partitions.iter().map(|it| (topic.name.as_str(), it.partition_index))
        }));
        missing.retain(|(name, index)| {
            mirrors.0.contains_key(name.as_str()) && !read.contains(&(name, *index))
        });
        if missing.is_empty() {
            continue;
        }
        let id = GroupId(id.into());
        let mut deleted = confirm_deleted(source, mirrors, &id, &missing).await?;
        match place {
            Some(place) => groups[place].offsets.topics.append(&mut deleted),
            None => {
                let offsets = OffsetCommitRequest::default().with_group_id(id).with_topics(deleted);
                groups.push(SourceGroup { offsets, has_members: false })
            }
        }
    }
    Ok(())
}

/// A listing leaves out what it may not show, so only the coordinator's answer by name counts.
async fn confirm_deleted(
    source: &Source,
    mirrors: &Mirrors<'_>,
    group: &GroupId,
    missing: &[PartitionName],
) -> Result<Vec<OffsetCommitRequestTopic>, Failure> {
    let request = FindCoordinatorRequest::default().with_key(group.0.clone());
    let found = source.call_any(&request, FIND_COORDINATOR_VERSION).await?;
    if found.error_code == ResponseError::GroupAuthorizationFailed.code() {
        return Ok(Vec::new());
    }
    source::check(found.error_code, format_args!("the coordinator of group {}", Quoted(group)))?;
    let topics = missing.chunk_by(|a, b| a.0 == b.0).map(|partitions| {
        OffsetFetchRequestTopic::default()
            .with_name(source::topic_name(&partitions[0].0))
            .with_partition_indexes(partitions.iter().map(|it| it.1).collect())
    });
    let request = OffsetFetchRequest::default().with_group_id(group.clone());
    let request = request.with_topics(Some(topics.collect())).with_require_stable(true);
    let mut response = source.call(found.node_id.0, &request, OFFSET_FETCH_VERSION).await?;
    if response.error_code == ResponseError::GroupIdNotFound.code() {
        return Ok(Vec::new());
    }
    source::check(response.error_code, format_args!("the offsets of group {}", Quoted(group)))?;

    // A deleted topic takes its offsets along, and its mirror must keep them.
    let names = response.topics.iter().map(|it| it.name.as_str()).collect();
    let metadata = source.metadata_from(Some(found.node_id.0), Some(names)).await?;
    let deleted = response.topics.drain(..).filter_map(|topic| {
        let &(own_id, source_id) = mirrors.0.get(topic.name.as_str())?;
        metadata.topic(&topic.name).ok().filter(|it| it.id == source_id)?;
        let gone =
            topic.partitions.iter().filter(|it| it.error_code == 0 && it.committed_offset < 0);
        let none = OffsetCommitRequestPartition::default().with_committed_offset(-1);
        let partitions =
            gone.map(|it| none.clone().with_partition_index(it.partition_index)).collect();
        let deleted = OffsetCommitRequestTopic::default().with_topic_id(own_id.into());
        Some(deleted.with_name(topic.name).with_partitions(partitions))
    });
    Ok(deleted.collect())
}

/// Of all partitions that those mirrors have at the source, or a failure.
pub async fn source_ranges(
    (source, image, link): (&Source, &Image, &Link),
    topics: &[String],
) -> Result<Vec<(PartitionName, SourceRange)>, Failure> {
    let mirrors = Mirrors::of(image, link, topics, true);
    let metadata = source.metadata(Some(mirrors.0.keys().copied().collect())).await?;
    let mut partitions = Vec::new();
    for (&name, ids) in &mirrors.0 {
        let found = metadata.topic(name)?;
        if found.id != ids.1 {
            return Err(Failure::unavailable(format!(
                "the source has another topic named {name} now"
            )));
        }
        partitions.extend((0..found.leaders.len()).map(|index| (name.to_owned(), index as i32)));
    }
    let ranges = source.ranges(&metadata, &partitions).await;
    partitions.into_iter().zip(ranges).map(|(name, range)| Ok((name, range?))).collect()
}

/// As far as the source tells: from Kafka 3.0 on, and to a user who may describe them.
pub async fn transactional_ids(
    source: &Source,
    producers: &[i64],
) -> Result<Vec<(i64, String)>, Failure> {
    let filters = producers.iter().map(|&id| id.into()).collect();
    let request = ListTransactionsRequest::default().with_producer_id_filters(filters);
    let brokers = source.metadata(Some(Vec::new())).await?.brokers.into_keys();
    let answers = join_all(brokers.map(|broker| source.call(broker, &request, 0))).await;
    let states = answers.into_iter().flatten().flat_map(|it| it.transaction_states);
    Ok(states.map(|it| (it.producer_id.0, it.transactional_id.to_string())).collect())
}
