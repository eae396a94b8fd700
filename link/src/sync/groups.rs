//! Reads the source's groups, and the bounds of its partitions.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        ListGroupsRequest, ListTransactionsRequest, OffsetCommitRequest, OffsetFetchRequest,
        list_groups_response::ListedGroup,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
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

/// The groups that have offsets for the link's mirrors. What it may have missed goes in `report`.
pub async fn read_groups(
    (source, image, link): (&Source, &Image, &Link),
    topics: &[String],
    is_wanted: impl Fn(&str) -> bool,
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
