//! From a topology and the cluster's topics to the tasks, and the internal topics that they need.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
};

use kafka_protocol::{
    ResponseError,
    messages::streams_group_heartbeat_request::{Subtopology, TopicInfo, Topology},
};
use ringmill_core::summary::Listing;

use crate::{Topics, group::reconciler::Refusal};

const MAX_SUBTOPOLOGIES: usize = 1000;

/// Numbered as the protocol's status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusCode {
    StaleTopology = 0,
    MissingSourceTopics = 1,
    IncorrectlyPartitionedTopics = 2,
    MissingInternalTopics = 3,
    ShutdownApplication = 4,
    AssignmentDelayed = 5,
}

type Problem = (StatusCode, String);

/// What follows from a topology, for one version of the topics.
#[derive(Default)]
pub struct Configured {
    /// For each subtopology, in order. Empty while they cannot be told.
    pub task_counts: Vec<i32>,
    /// The partitions that each internal topic must have.
    pub internal_sizes: BTreeMap<String, i32>,
    /// While there is one, no task is assigned.
    pub problem: Option<Problem>,
    /// Of the ids and sizes of its topics.
    pub hash: u64,
}

pub fn sources(subtopology: &Subtopology) -> impl Iterator<Item = &str> {
    let internal = subtopology.repartition_source_topics.iter().map(|it| &it.name);
    subtopology.source_topics.iter().chain(internal).map(|it| it.as_str())
}

pub fn internal_topics(topology: &Topology) -> impl Iterator<Item = &TopicInfo> {
    let all = topology.subtopologies.iter();
    all.flat_map(|it| it.repartition_source_topics.iter().chain(&it.state_changelog_topics))
}

/// Every topic that it names. One may come twice.
pub fn all_topics(topology: &Topology) -> impl Iterator<Item = &str> {
    let plain = topology.subtopologies.iter();
    let plain = plain.flat_map(|it| it.source_topics.iter().chain(&it.repartition_sink_topics));
    plain.chain(internal_topics(topology).map(|it| &it.name)).map(|it| it.as_str())
}

/// What can be checked without the topics.
pub fn check(topology: &Topology) -> Result<(), Refusal> {
    let require = |holds: bool, rule| match holds {
        true => Ok(()),
        false => Err((ResponseError::StreamsInvalidTopology, rule)),
    };
    let all = &topology.subtopologies;
    require(all.len() <= MAX_SUBTOPOLOGIES, "A topology has at most 1,000 subtopologies.")?;
    let (mut ids, mut read) = (BTreeSet::new(), BTreeSet::new());
    for subtopology in all {
        if !subtopology.source_topic_regex.is_empty() {
            return Err((ResponseError::InvalidRequest, "A source topic cannot be a pattern."));
        }
        require(ids.insert(&subtopology.subtopology_id), "Two subtopologies have one id.")?;
        require(sources(subtopology).next().is_some(), "A subtopology has no source topic.")?;
        require(sources(subtopology).all(|it| read.insert(it)), "A topic is a source twice.")?;
        require(
            subtopology.state_changelog_topics.iter().all(|it| it.partitions == 0),
            "A changelog topic must leave its number of partitions open.",
        )?;
        let are_below = |indexes: &[i16], count| indexes.iter().all(|&it| (it as usize) < count);
        let is_sound = subtopology.copartition_groups.iter().all(|it| {
            are_below(&it.source_topics, subtopology.source_topics.len())
                && are_below(
                    &it.repartition_source_topics,
                    subtopology.repartition_source_topics.len(),
                )
        });
        require(is_sound, "A copartition group names a topic that its subtopology lacks.")?;
    }
    let mut sizes =
        BTreeMap::from_iter(all.iter().flat_map(|it| &it.source_topics).map(|it| (it.as_str(), 1)));
    require(
        size_repartition_topics(topology, &mut sizes),
        "A repartition topic has no number of partitions, and nothing upstream gives it one.",
    )
}

/// The topology must have passed [`check`].
pub fn configure(topology: &Topology, known: &dyn Topics) -> Configured {
    // It is stored, so it must come out the same in every process.
    let mut hasher = siphasher::sip::SipHasher13::new();
    for (id, partitions) in all_topics(topology).filter_map(|name| known.find(name)) {
        hasher.write(&id.0);
        hasher.write(&partitions.to_be_bytes());
    }
    let mut configured = Configured { hash: hasher.finish(), ..Configured::default() };
    configured.problem = derive(topology, known, &mut configured).err();
    configured
}

fn derive(topology: &Topology, known: &dyn Topics, into: &mut Configured) -> Result<(), Problem> {
    let (mut sizes, mut missing) = (BTreeMap::new(), Listing::default());
    for name in topology.subtopologies.iter().flat_map(|it| &it.source_topics) {
        match known.find(name) {
            Some((_, partitions)) => drop(sizes.insert(name.as_str(), partitions)),
            None => missing.push(name.as_str()),
        }
    }
    if !missing.is_empty() {
        return Err((
            StatusCode::MissingSourceTopics,
            format!("Source topics are missing: {missing}."),
        ));
    }
    size_repartition_topics(topology, &mut sizes);
    topology.subtopologies.iter().try_for_each(|it| copartition(it, &mut sizes))?;

    let (mut task_counts, mut internal_sizes) = (Vec::new(), BTreeMap::new());
    for subtopology in &topology.subtopologies {
        let tasks = sources(subtopology).map(|it| sizes[it]).max().unwrap_or(0);
        task_counts.push(tasks);
        for topic in &subtopology.repartition_source_topics {
            internal_sizes.insert(topic.name.to_string(), sizes[topic.name.as_str()]);
        }
        for topic in &subtopology.state_changelog_topics {
            let size = internal_sizes.entry(topic.name.to_string()).or_insert(tasks);
            *size = tasks.max(*size);
        }
    }
    for (name, &wanted) in &internal_sizes {
        match known.find(name) {
            Some((_, size)) if size != wanted => {
                let detail =
                    format!("Internal topic {name} has {size} partitions, and needs {wanted}.");
                return Err((StatusCode::IncorrectlyPartitionedTopics, detail));
            }
            Some(_) => {}
            None => missing.push(name),
        }
    }
    (into.task_counts, into.internal_sizes) = (task_counts, internal_sizes);
    match missing.is_empty() {
        true => Ok(()),
        false => Err((
            StatusCode::MissingInternalTopics,
            format!("Internal topics are missing: {missing}."),
        )),
    }
}

/// One without a number of its own gets that of the largest source of those that write to it.
/// Says whether all have one.
fn size_repartition_topics<'a>(topology: &'a Topology, sizes: &mut BTreeMap<&'a str, i32>) -> bool {
    let all = topology.subtopologies.iter().flat_map(|it| &it.repartition_source_topics);
    let (fixed, open): (Vec<_>, Vec<_>) = all.partition(|it| it.partitions > 0);
    sizes.extend(fixed.iter().map(|it| (it.name.as_str(), it.partitions)));
    let open = BTreeSet::from_iter(open.iter().map(|it| it.name.as_str()));
    // What each subtopology has last passed on. That only rises, so this ends.
    let (mut passed_on, mut has_changed) = (vec![None; topology.subtopologies.len()], true);
    while std::mem::take(&mut has_changed) {
        for (writer, passed_on) in topology.subtopologies.iter().zip(&mut passed_on) {
            let largest = sources(writer).filter_map(|it| sizes.get(it)).max().copied();
            let Some(size) = largest.filter(|_| largest > *passed_on) else { continue };
            (*passed_on, has_changed) = (largest, true);
            for sink in
                writer.repartition_sink_topics.iter().filter(|it| open.contains(it.as_str()))
            {
                let own = sizes.entry(sink.as_str()).or_default();
                *own = size.max(*own);
            }
        }
    }
    open.iter().all(|it| sizes.contains_key(it))
}

/// Gives the topics of each copartition group one size, if those that have their own agree.
fn copartition<'a>(of: &'a Subtopology, sizes: &mut BTreeMap<&'a str, i32>) -> Result<(), Problem> {
    for group in &of.copartition_groups {
        let internal = group.repartition_source_topics.iter();
        let internal = internal.map(|&it| &of.repartition_source_topics[it as usize]);
        let external = group.source_topics.iter().map(|&it| of.source_topics[it as usize].as_str());
        let fixed = internal.clone().filter(|it| it.partitions > 0).map(|it| it.name.as_str());
        let fixed = Vec::from_iter(external.chain(fixed).map(|name| (name, sizes[name])));
        if fixed.iter().any(|it| it.1 != fixed[0].1) {
            let listed: Listing =
                fixed.iter().map(|(name, size)| format!("{name} has {size}")).collect();
            let detail = format!("Topics that are joined need equally many partitions: {listed}.");
            return Err((StatusCode::IncorrectlyPartitionedTopics, detail));
        }
        let largest = internal.clone().map(|it| sizes[it.name.as_str()]).max();
        if let Some(size) = fixed.first().map(|it| it.1).or(largest) {
            sizes.extend(internal.map(|it| (it.name.as_str(), size)));
        }
    }
    Ok(())
}
