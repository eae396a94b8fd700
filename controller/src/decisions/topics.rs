//! The decisions of CreateTopics, CreatePartitions and DeleteTopics, with Kafka's error codes.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use ringmill_core::{PartitionId, TopicId};

use super::{
    delta::{Context, MetadataDelta},
    placement,
};
use crate::{
    metadata::{Image, MetadataVersions, Partition, Topic, records::Record},
    requests::{NewPartitions, NewTopic, Refusal, TopicRef},
    topic_names::{METADATA_TOPIC, check_topic_name},
};

pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;

/// Each topic of a request succeeds or fails by itself, and sees the effect of those before it.
type PerTopic<T> = Vec<Result<T, Refusal>>;

pub fn create_topics(
    delta: &mut MetadataDelta,
    context: &Context,
    topics: Vec<NewTopic>,
) -> PerTopic<Topic> {
    let size = check_request_size(topics.iter().map(requested_partitions));
    let create = |new: NewTopic| {
        size.clone()?;
        check_name_is_free(delta, &new.name)?;
        let partitions =
            first_partitions(delta, context, &new)?.into_iter().map(Arc::new).collect();
        let NewTopic { name, configs, .. } = new;
        let configs = configs.into_iter().collect();
        let topic = Topic { id: (context.draw_id)(), name, configs, partitions };
        delta.push(Record::CreateTopic(topic.clone()));
        Ok(topic)
    };
    topics.into_iter().map(create).collect()
}

/// Keeps these names from being created on first use, once every node can read the record.
pub fn note_refused(delta: &mut MetadataDelta, mut names: Vec<String>, at_ms: i64) {
    // A client that keeps trying costs one record in this time.
    const RENEWAL_MS: u64 = 60_000;
    names.retain(|name| {
        let last = delta.refused_topics().refused_at_ms(name);
        delta.topic(name).is_none() && last.is_none_or(|it| it.abs_diff(at_ms) > RENEWAL_MS)
    });
    if !names.is_empty() && delta.node_below(MetadataVersions::RECOVERY).is_none() {
        delta.push(Record::RefusedTopics(names.into_iter().map(|name| (name, at_ms)).collect()));
    }
}

pub fn create_partitions(
    delta: &mut MetadataDelta,
    context: &Context,
    topics: &[NewPartitions],
) -> PerTopic<()> {
    let growth = |new: &NewPartitions| added_count(delta.topic(&new.topic)?, new).ok();
    let size = check_request_size(topics.iter().filter_map(growth));
    let grow = |new: &NewPartitions| {
        size.clone()?;
        let topic = find_by_name(delta, &new.topic)?;
        refuse_mirror(topic)?;
        let record =
            Record::AddPartitions((topic.id, added_partitions(delta, context, topic, new)?));
        delta.push(record);
        Ok(())
    };
    topics.iter().map(grow).collect()
}

/// Gives each topic's id and name.
pub fn delete_topics(
    delta: &mut MetadataDelta,
    topics: &[TopicRef],
) -> PerTopic<(TopicId, String)> {
    let delete = |wanted: &TopicRef| {
        let topic = match wanted {
            TopicRef::Name(name) => find_by_name(delta, name)?,
            TopicRef::Id(id) => delta.topic_by_id(*id).ok_or_else(|| {
                let message = "This server does not host this topic ID.";
                Refusal::new(ResponseError::UnknownTopicId, message)
            })?,
        };
        let deleted = (topic.id, topic.name.clone());
        delta.push(Record::DeleteTopic(deleted.0));
        Ok(deleted)
    };
    topics.iter().map(delete).collect()
}

pub fn find_partition(
    image: &Image,
    (name, index): &(String, i32),
) -> Result<PartitionId, Refusal> {
    let id = PartitionId { topic: find_by_name(image, name)?.id, index: *index };
    image.partition(id).map(|_| id).ok_or_else(|| {
        let message = format!("Topic {name} has no partition {index}.");
        Refusal::new(ResponseError::UnknownTopicOrPartition, message)
    })
}

pub fn find_by_name<'a>(image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, Refusal> {
    image.topic(name).ok_or_else(|| {
        let message = "This server does not host this topic-partition.";
        Refusal::new(ResponseError::UnknownTopicOrPartition, message)
    })
}

pub(super) fn refuse_mirror(topic: &Topic) -> Result<(), Refusal> {
    if !topic.is_mirror() {
        return Ok(());
    }
    let message = format!(
        "Topic {} is a mirror, and follows its source; change it there, or promote it first.",
        topic.name
    );
    Err(Refusal::new(ResponseError::PolicyViolation, message))
}

pub(super) fn check_name_is_free(image: &Image, name: &str) -> Result<(), Refusal> {
    check_topic_name(name)?;
    if name == METADATA_TOPIC {
        let message = format!("Creation of internal topic {name} is prohibited.");
        return Err(Refusal::invalid(message));
    }
    match image.colliding_topic(name) {
        None => Ok(()),
        Some(topic) if topic.name == name => {
            let message = format!("Topic '{name}' already exists.");
            Err(Refusal::new(ResponseError::TopicAlreadyExists, message))
        }
        Some(topic) => {
            let message = format!("Topic '{name}' collides with existing topic: {}", topic.name);
            Err(Refusal::new(ResponseError::InvalidTopicException, message))
        }
    }
}

fn requested_partitions(new: &NewTopic) -> usize {
    match new.assignments.len() {
        0 => usize::try_from(new.partitions).unwrap_or(0),
        assigned => assigned,
    }
}

fn first_partitions(
    image: &Image,
    context: &Context,
    new: &NewTopic,
) -> Result<Vec<Partition>, Refusal> {
    check_cluster_size(image, context, requested_partitions(new))?;
    if !new.assignments.is_empty() {
        if (new.partitions, new.replication_factor) != (-1, -1) {
            let count =
                if new.replication_factor != -1 { "replication factor" } else { "numPartitions" };
            let message = format!(
                "A manual partition assignment was specified, but {count} was not set to -1."
            );
            return Err(Refusal::invalid(message));
        }
        let assignments = placement::in_index_order(&new.assignments)?;
        return placement::manual(image, &assignments, assignments[0].len());
    }
    if new.replication_factor <= 0 {
        let message = "Replication factor must be larger than 0, or -1 to use the default value.";
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    }
    if new.partitions <= 0 {
        let message = "Number of partitions was set to an invalid non-positive value.";
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    }
    placement::automatic(image, new.partitions as usize, new.replication_factor as usize)
}

fn added_count(topic: &Topic, new: &NewPartitions) -> Result<usize, Refusal> {
    let current = topic.partitions.len();
    let message = match usize::try_from(new.count) {
        Ok(count) if count > current => return Ok(count - current),
        Ok(count) if count == current => format!("Topic already has {current} partition(s)."),
        _ => format!(
            "The topic {} currently has {current} partition(s); {} would not be an increase.",
            topic.name, new.count
        ),
    };
    Err(Refusal::new(ResponseError::InvalidPartitions, message))
}

fn added_partitions(
    image: &Image,
    context: &Context,
    topic: &Topic,
    new: &NewPartitions,
) -> Result<Vec<Partition>, Refusal> {
    let count = added_count(topic, new)?;
    check_cluster_size(image, context, count)?;
    let replication_factor = topic.partitions[0].target_replicas().count();
    let Some(assignments) = &new.assignments else {
        return placement::automatic(image, count, replication_factor);
    };
    if assignments.len() != count {
        return Err(placement::invalid_assignment(format!(
            "Attempted to add {count} additional partition(s), but {} assignment(s) were specified.",
            assignments.len()
        )));
    }
    let assignments: Vec<_> = assignments.iter().map(Vec::as_slice).collect();
    placement::manual(image, &assignments, replication_factor)
}

/// As in Kafka, this refuses every topic of the request.
fn check_request_size(partitions: impl Iterator<Item = usize>) -> Result<(), Refusal> {
    if partitions.fold(0, usize::saturating_add) <= MAX_PARTITIONS_PER_REQUEST {
        return Ok(());
    }
    let message = "Excessively large number of partitions per request.";
    Err(Refusal::new(ResponseError::PolicyViolation, message))
}

pub(super) fn check_cluster_size(
    image: &Image,
    context: &Context,
    added: usize,
) -> Result<(), Refusal> {
    let (current, limit) = (image.partition_count(), context.max_partitions);
    if added <= limit.saturating_sub(current) {
        return Ok(());
    }
    let message = format!(
        "Unable to add {added} partition(s): the cluster has {current}, and its limit is {limit}."
    );
    Err(Refusal::new(ResponseError::PolicyViolation, message))
}
