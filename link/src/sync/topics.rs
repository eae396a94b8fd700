//! Keeps a link's mirrors in line with the source's topics: which there are, their partition counts
//! and their settings.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kafka_protocol::{
    ResponseError,
    messages::{DescribeConfigsRequest, describe_configs_request::DescribeConfigsResource},
};
use ringmill_config::Settings;
use ringmill_controller::{
    LinkChange, SourceTopic, check_topic_name,
    metadata::{
        Configs, Image, Topic,
        links::{self, Link, Mirror, Stop},
    },
};
use ringmill_coordinator::NamePattern;
use ringmill_core::{TopicId, summary::Quoted};

use super::settings;
use crate::{
    host::Host,
    messages::{Failure, Note, NoteKind, TopicsReport},
    source::{self, Metadata, Source, TopicMetadata},
};

const DESCRIBE_CONFIGS_VERSION: i16 = 4;
const TOPIC_RESOURCE: i8 = 2;
/// For one request, and for the settings that a routine round looks at again.
const TOPICS_PER_STEP: usize = 200;
const MAX_PATTERN_BYTES: usize = 64 << 10;
/// Whatever the source's metadata calls them.
const BROKERS_OWN: [&str; 4] =
    ["__consumer_offsets", "__transaction_state", "__share_group_state", "__remote_log_metadata"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// It takes the settings of many topics in turns.
    Routine,
    Whole,
    /// As `Whole`, and changes nothing.
    Compare,
}

#[derive(Default)]
pub struct TopicSync {
    /// The last topic whose settings had their turn.
    cursor: String,
    /// From the last look at each topic's settings.
    notes: BTreeMap<String, Vec<Note>>,
}

/// One look at the source.
struct Round<'a> {
    host: &'a Host,
    link: &'a Link,
    settings: &'a Settings,
    source: &'a Source,
    metadata: &'a Metadata,
    image: &'a Image,
    depth: Depth,
    report: TopicsReport,
}

pub fn pattern(topics: &str) -> Result<NamePattern, Failure> {
    if topics.len() > MAX_PATTERN_BYTES {
        return Err(Failure::invalid(format!("--topics may have {MAX_PATTERN_BYTES} bytes")));
    }
    NamePattern::new(topics).map_err(|error| {
        let problem = error.to_string();
        let cause = problem.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Failure::invalid(format!("--topics {} is no regular expression: {cause}", Quoted(topics)))
    })
}

impl TopicSync {
    pub async fn run(
        &mut self,
        (host, settings): (&Host, &Settings),
        link: &Link,
        depth: Depth,
    ) -> Result<TopicsReport, Failure> {
        // The image first, so that the source's topics are newer than its mirrors.
        let (image, source) = (host.replicas.image(), host.source(link).await?);
        let metadata = source.metadata(None).await?;
        let (source, metadata, image, report) =
            (&*source, &metadata, &*image, TopicsReport::default());
        let mut round = Round { host, link, settings, source, metadata, image, depth, report };
        round.stop_lost_mirrors().await;

        let (mut due, unchanged) = round.select()?;
        let turn = unchanged.partition_point(|&name| name <= self.cursor.as_str());
        let count = if depth == Depth::Routine { TOPICS_PER_STEP } else { usize::MAX };
        let again = Vec::from_iter(unchanged[turn..].iter().chain(&unchanged[..turn]).take(count));
        self.cursor = again.last().map(|name| name.to_string()).unwrap_or_default();
        due.extend(again);
        for names in due.chunks(TOPICS_PER_STEP) {
            self.notes.append(&mut round.follow(names).await?);
        }
        let is_wanted = |name: &str| {
            let is_due = || unchanged.binary_search(&name).is_ok() || due.contains(&name);
            metadata.topics.contains_key(name) && is_due()
        };
        self.notes.retain(|name, notes| !notes.is_empty() && is_wanted(name));
        round.report.notes.extend(self.notes.values().flatten().cloned());
        Ok(round.report)
    }
}

impl<'a> Round<'a> {
    fn mirror(&self, topic: &Topic) -> Option<&'a Mirror> {
        self.image.links().mirror(topic.id).filter(|it| it.link == self.link.id)
    }

    /// A broker of the source that is behind may lack a topic for a while, so one whose id comes
    /// back goes on.
    async fn stop_lost_mirrors(&mut self) {
        let mut changes = Vec::new();
        for (id, mirror) in self.image.links().mirrors_of(self.link.id) {
            let is_of_note = |it: &&Arc<Topic>| it.is_mirror() || self.depth == Depth::Compare;
            let Some(topic) = self.image.topic_by_id(id).filter(is_of_note) else { continue };
            let stop = match (self.metadata.topics.get(&topic.name), &mirror.stop) {
                (None, _) => Some(Stop::Deleted),
                (Some(Ok(found)), _) if found.id != mirror.source_topic => Some(Stop::Recreated),
                (Some(Ok(found)), Some(Stop::Deleted | Stop::Recreated))
                    if found.id != TopicId::NONE =>
                {
                    None
                }
                _ => continue,
            };
            // Another cause must not be forgotten over a topic that only seems gone.
            let is_news = match &mirror.stop {
                Some(Stop::Truncated(_) | Stop::Unreadable(_)) => stop == Some(Stop::Recreated),
                before => *before != stop,
            };
            match &stop {
                _ if !is_news => continue,
                Some(stop) if self.depth == Depth::Compare => {
                    self.report.notes.push(Note::new(NoteKind::Topic, &topic.name, stop))
                }
                Some(stop) => tracing::warn!("mirror {} stops, as {stop}", topic.name),
                None => {}
            }
            changes.push(LinkChange::Stop(id, stop));
        }
        if !changes.is_empty() && self.depth != Depth::Compare {
            self.host.controller.change_links(changes).await;
        }
    }

    /// The topics that are new or have grown, and the other mirrors. Both are in order.
    fn select(&mut self) -> Result<(Vec<&'a str>, Vec<&'a str>), Failure> {
        let (pattern, mut changed, mut unchanged) =
            (pattern(&self.link.settings.topics)?, Vec::new(), Vec::new());
        let deleted = BTreeSet::from_iter(&self.link.deleted_topics);
        for (name, found) in &self.metadata.topics {
            let here = self.image.topic(name);
            match (here, here.and_then(|it| self.mirror(it)), found) {
                (Some(topic), Some(mirror), Ok(found))
                    if topic.is_mirror()
                        && mirror.stop.is_none()
                        && found.id == mirror.source_topic =>
                {
                    let has_grown = found.leaders.len() > topic.partitions.len();
                    (if has_grown { &mut changed } else { &mut unchanged }).push(name.as_str());
                }
                (_, Some(_), _) => {}
                (.., Ok(TopicMetadata { is_internal: true, .. })) => {}
                _ if BROKERS_OWN.contains(&name.as_str()) || !pattern.matches(name) => {}
                _ if deleted.contains(name) => {
                    let reason = "it was promoted and deleted here; `ringmill link alter --topics` has it copied anew";
                    self.report.notes.push(Note::new(NoteKind::Deleted, name, reason))
                }
                (Some(_), ..) => {
                    let reason = "a topic of this name exists here already, and is left as it is";
                    self.report.notes.push(Note::new(NoteKind::Conflict, name, reason))
                }
                (None, _, Ok(_)) => changed.push(name.as_str()),
                (None, _, Err(error)) => self.report.notes.push(Note::new(
                    NoteKind::Topic,
                    name,
                    format_args!("the source answers {error}"),
                )),
            }
        }
        Ok((changed, unchanged))
    }

    /// Gives the notes on each of them.
    async fn follow(&mut self, names: &[&str]) -> Result<BTreeMap<String, Vec<Note>>, Failure> {
        let resources = names.iter().map(|name| {
            let resource = DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE);
            resource.with_resource_name(source::topic_name(name).0).with_configuration_keys(None)
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        // Always the same broker, since each may have other defaults in its file.
        let broker = self.metadata.brokers.keys().next().copied().unwrap_or(-1);
        let response = self.source.call(broker, &request, DESCRIBE_CONFIGS_VERSION).await?;

        let (mut notes, mut wanted) = (BTreeMap::new(), Vec::new());
        for result in
            response.results.iter().filter(|it| names.contains(&it.resource_name.as_str()))
        {
            let name = result.resource_name.as_str();
            let refused =
                |reason: &dyn std::fmt::Display| vec![Note::new(NoteKind::Topic, name, reason)];
            let (configs, of_settings) = settings::translate(self.settings, name, &result.configs);
            let found =
                match (ResponseError::try_from_code(result.error_code), check_topic_name(name)) {
                    (Some(ResponseError::TopicAuthorizationFailed), _) => {
                        refused(&"the link's user lacks DescribeConfigs on it at the source")
                    }
                    (Some(error), _) => {
                        refused(&format_args!("the source answers {error} for its settings"))
                    }
                    (_, Err(refusal)) => refused(&refusal),
                    _ => {
                        wanted.extend(self.plan(name, configs)?);
                        of_settings
                    }
                };
            notes.insert(name.to_owned(), found);
            self.host.runtime.yield_if_needed().await;
        }
        if wanted.is_empty() {
            return Ok(notes);
        }
        // The settings were asked for by name, which may have passed to a new topic.
        let now = self
            .source
            .metadata(Some(wanted.iter().map(|it| it.0.name.as_str()).collect()))
            .await?;
        wanted.retain(|(topic, _)| now.topic(&topic.name).is_ok_and(|it| it.id == topic.id));
        if self.depth == Depth::Compare {
            self.report
                .differences
                .extend(wanted.into_iter().map(|(topic, what)| (topic.name, what)));
            return Ok(notes);
        }
        let changes =
            wanted.iter().map(|(topic, _)| LinkChange::Follow(self.link.id, topic.clone()));
        let outcomes = self.host.controller.change_links(changes.collect()).await;
        for ((SourceTopic { name, .. }, what), outcome) in wanted.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => tracing::info!("link {} follows topic {name}, as {what}", self.link.name),
                Err(refusal) if refusal.error == ResponseError::RequestTimedOut => {
                    return Err(refusal.into());
                }
                Err(refusal) => {
                    _ = notes.insert(name.clone(), vec![Note::new(NoteKind::Topic, name, refusal)])
                }
            }
        }
        Ok(notes)
    }

    /// What the mirror should be, and how it differs from that, if it does.
    fn plan(&self, name: &str, configs: Configs) -> Result<Option<(SourceTopic, String)>, Failure> {
        let found = self.metadata.topic(name)?;
        let count = found.leaders.len();
        let difference = match self.image.topic(name) {
            None => "it has no mirror".to_owned(),
            Some(topic) if topic.partitions.len() < count => {
                format!(
                    "it has {count} partitions at the source, and {} here",
                    topic.partitions.len()
                )
            }
            Some(topic) => {
                let keys = links::mirrored(&topic.configs).chain(&configs).map(|(key, _)| key);
                let Some(key) = { keys }.find(|&key| topic.configs.get(key) != configs.get(key))
                else {
                    return Ok(None);
                };
                let value = |configs: &Configs| {
                    configs.get(key).map_or("the default".to_owned(), |it| Quoted(it).to_string())
                };
                format!(
                    "{key} is {} at the source, and {} here",
                    value(&configs),
                    value(&topic.configs)
                )
            }
        };
        let usable = self.image.brokers().filter(|it| !self.image.is_cordoned(it.id)).count();
        let least = self.settings.topics.default_replication_factor as usize;
        let topic = SourceTopic {
            name: name.to_owned(),
            id: found.id,
            partitions: count as i32,
            replication_factor: found.replication_factor.min(usable).max(least) as i16,
            configs: configs.into_iter().collect(),
            seen_ms: self.host.runtime.wall_clock_ms(),
        };
        Ok(Some((topic, difference)))
    }
}
