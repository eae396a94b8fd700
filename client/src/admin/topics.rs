//! Creates, describes, grows and deletes topics.

use kafka_protocol::{
    ResponseError,
    messages::{
        CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
        create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic},
        create_topics_request::{CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig},
        metadata_request::MetadataRequestTopic,
        metadata_response::MetadataResponseTopic,
    },
};
use ringmill_core::UniqueId;

use super::{Admin, TopicPartition, broker_ids, check_for, numbers, only};
use crate::{
    Error,
    cluster::{text, topic_name},
};

/// A topic to create. What is not set takes the broker's default.
#[derive(Clone, Debug)]
pub struct NewTopic(CreatableTopic);

impl NewTopic {
    /// A topic of this name.
    pub fn new(name: &str) -> NewTopic {
        let topic = CreatableTopic::default().with_name(topic_name(name));
        NewTopic(topic.with_num_partitions(-1).with_replication_factor(-1))
    }

    /// Sets the number of partitions.
    #[must_use]
    pub fn partitions(self, count: i32) -> NewTopic {
        NewTopic(self.0.with_num_partitions(count))
    }

    /// Sets the number of replicas of each partition.
    #[must_use]
    pub fn replication_factor(self, count: i16) -> NewTopic {
        NewTopic(self.0.with_replication_factor(count))
    }

    /// Lists each partition's brokers, its preferred leader first, in place of the two numbers.
    #[must_use]
    pub fn replicas(self, partitions: &[Vec<i32>]) -> NewTopic {
        let assignments = (0..).zip(partitions).map(|(index, brokers)| {
            let assignment = CreatableReplicaAssignment::default().with_partition_index(index);
            assignment.with_broker_ids(broker_ids(brokers))
        });
        NewTopic(self.0.with_assignments(assignments.collect()))
    }

    /// Sets one of the topic's configs, such as `segment.bytes`.
    #[must_use]
    pub fn config(mut self, name: &str, value: impl ToString) -> NewTopic {
        let config = CreatableTopicConfig::default().with_name(text(name));
        self.0.configs.push(config.with_value(Some(text(&value.to_string()))));
        self
    }
}

/// A topic, as one broker knows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Its name.
    pub name: String,
    /// Tells it from an earlier topic of the same name.
    pub id: String,
    /// Whether the brokers keep it for themselves, as they do `__consumer_offsets`.
    pub is_internal: bool,
    /// In the order of their numbers.
    pub partitions: Vec<PartitionDescription>,
}

/// Where a partition is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionDescription {
    /// Which partition.
    pub id: TopicPartition,
    /// `None` while it is offline.
    pub leader: Option<i32>,
    /// Counts its leaders.
    pub leader_epoch: i32,
    /// The first is its preferred leader.
    pub replicas: Vec<i32>,
    /// The replicas that are in sync.
    pub isr: Vec<i32>,
    /// The replicas whose broker or disk is down.
    pub offline: Vec<i32>,
}

pub async fn create_topic(admin: &Admin, topic: NewTopic) -> Result<(), Error> {
    let name = topic.0.name.clone();
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic.0])
        .with_timeout_ms(admin.timeout_ms());
    admin
        .change(&request, |response| {
            let result = only(response.topics)?;
            Error::check(result.error_code, result.error_message.as_deref())
        })
        .await?;
    await_partitions(admin, &name, |count| count > 0).await;
    Ok(())
}

pub async fn grow_topic(
    admin: &Admin,
    name: &str,
    count: i32,
    replicas: &[Vec<i32>],
) -> Result<(), Error> {
    let assignments = replicas
        .iter()
        .map(|brokers| CreatePartitionsAssignment::default().with_broker_ids(broker_ids(brokers)));
    let topic = CreatePartitionsTopic::default()
        .with_name(topic_name(name))
        .with_count(count)
        .with_assignments((!replicas.is_empty()).then(|| assignments.collect()));
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(admin.timeout_ms());
    admin
        .change(&request, |response| {
            let result = only(response.results)?;
            check_topic(name, result.error_code, result.error_message.as_deref())
        })
        .await?;
    await_partitions(admin, name, |known| known >= count as usize).await;
    Ok(())
}

pub async fn delete_topic(admin: &Admin, name: &str) -> Result<(), Error> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![topic_name(name)])
        .with_timeout_ms(admin.timeout_ms());
    admin
        .change(&request, |response| {
            let result = only(response.responses)?;
            check_topic(name, result.error_code, result.error_message.as_deref())
        })
        .await?;
    await_partitions(admin, name, |count| count == 0).await;
    Ok(())
}

pub async fn list_topics(admin: &Admin) -> Result<Vec<TopicDescription>, Error> {
    describe_matching(admin, &MetadataRequest::default().with_topics(None)).await
}

pub async fn describe_topics(
    admin: &Admin,
    names: &[impl AsRef<str>],
) -> Result<Vec<TopicDescription>, Error> {
    describe_matching(admin, &about(names)).await
}

pub async fn denied_topics(admin: &Admin, names: &[impl AsRef<str>]) -> Result<Vec<String>, Error> {
    let request = about(names);
    let response = admin.retry(async || admin.cluster.call_any(&request).await).await?;
    let denial = ResponseError::TopicAuthorizationFailed.code();
    let denied = response.topics.into_iter().filter(|topic| topic.error_code == denial);
    Ok(denied.filter_map(|topic| Some(topic.name?.to_string())).collect())
}

async fn describe_matching(
    admin: &Admin,
    request: &MetadataRequest,
) -> Result<Vec<TopicDescription>, Error> {
    let response = admin.retry(async || admin.cluster.call_any(request).await).await?;
    let mut topics = response.topics.iter().map(describe).collect::<Result<Vec<_>, _>>()?;
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(topics)
}

async fn await_partitions(admin: &Admin, topic: &str, suits: impl Fn(usize) -> bool) {
    admin
        .await_propagation(None, &about(&[topic]), |response| {
            response.topics.iter().all(|topic| suits(topic.partitions.len()))
        })
        .await
}

fn about(topics: &[impl AsRef<str>]) -> MetadataRequest {
    let named = |name: &str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default()
        .with_topics(Some(topics.iter().map(|name| named(name.as_ref())).collect()))
        .with_allow_auto_topic_creation(false)
}

pub(super) fn check_topic(name: &str, code: i16, message: Option<&str>) -> Result<(), Error> {
    match ResponseError::try_from_code(code) {
        Some(missing @ ResponseError::UnknownTopicOrPartition) => {
            Err(Error::broker(missing, format!("there is no topic {name}")))
        }
        Some(invalid @ ResponseError::InvalidTopicException) => {
            Err(Error::broker(invalid, format!("{name:?} is not a valid name for a topic")))
        }
        _ => check_for(format_args!("topic {name}"), code, message),
    }
}

fn describe(topic: &MetadataResponseTopic) -> Result<TopicDescription, Error> {
    let name = topic.name.as_ref().map_or("", |name| name.as_str());
    check_topic(name, topic.error_code, None)?;
    let mut partitions =
        Vec::from_iter(topic.partitions.iter().map(|partition| PartitionDescription {
            id: TopicPartition::new(name, partition.partition_index),
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            leader_epoch: partition.leader_epoch,
            replicas: numbers(&partition.replica_nodes),
            isr: numbers(&partition.isr_nodes),
            offline: numbers(&partition.offline_replicas),
        }));
    partitions.sort_by_key(|partition| partition.id.partition);
    Ok(TopicDescription {
        name: name.to_owned(),
        id: UniqueId::from(topic.topic_id).to_string(),
        is_internal: topic.is_internal,
        partitions,
    })
}
