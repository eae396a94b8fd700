//! Elects leaders, moves replicas, and measures them.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterPartitionReassignmentsRequest, DescribeLogDirsRequest, ElectLeadersRequest,
        ListPartitionReassignmentsRequest,
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        describe_log_dirs_response::DescribeLogDirsPartition,
        elect_leaders_request::TopicPartitions,
    },
};

use super::{Admin, TopicPartition, broker_ids, by_topic, check_for, numbers};
use crate::Error;

/// A tagged field of Ringmill's on DescribeLogDirs.
const REMOTE_TAG: i32 = 10_030;

/// Where the records of a tiered partition are, as its leader knows it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TieredSize {
    /// On the leader's disk.
    pub local_bytes: u64,
    /// In the bucket, which has some of the local records too.
    pub remote_bytes: u64,
    /// The offset after the bucket's last record, if it has any.
    pub remote_end: Option<i64>,
    /// Where the partition ended when its cluster was restored from the bucket, if it was.
    pub restored_end: Option<i64>,
    /// The newest timestamp that it had then.
    pub restored_timestamp: Option<i64>,
}

/// Kafka's controller writes at most 10,000 records for a request, and elects 1,000 leaders.
const PARTITIONS_PER_REQUEST: usize = 1000;

/// Whom an election may choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Election {
    /// The first replica, if it is in sync.
    Preferred,
    /// Any live replica of a partition that has no leader. Records may be lost.
    Unclean,
}

/// A partition whose replicas are being moved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reassignment {
    /// The old and the new ones.
    pub replicas: Vec<i32>,
    /// Those that are new.
    pub adding: Vec<i32>,
    /// Those that go once the new ones are in sync.
    pub removing: Vec<i32>,
}

pub async fn elect_leaders(
    admin: &Admin,
    election: Election,
    partitions: &[TopicPartition],
) -> Result<BTreeMap<TopicPartition, Result<(), Error>>, Error> {
    let mut outcomes = BTreeMap::new();
    for chunk in partitions.chunks(PARTITIONS_PER_REQUEST) {
        let topics = by_topic(chunk.iter().map(|id| (id, id.partition)))
            .map(|(name, each)| TopicPartitions::default().with_topic(name).with_partitions(each));
        let request = ElectLeadersRequest::default()
            .with_election_type((election == Election::Unclean).into())
            .with_topic_partitions(Some(topics.collect()))
            .with_timeout_ms(admin.timeout_ms());
        let changing = admin.change(&request, |response| {
            Error::check(response.error_code, None).map(|()| response.replica_election_results)
        });
        for topic in changing.await? {
            let needed = (topic.partition_result.iter())
                .filter(|it| it.error_code != ResponseError::ElectionNotNeeded.code());
            outcomes.extend(needed.map(|it| {
                let outcome = Error::check(it.error_code, it.error_message.as_deref());
                (TopicPartition::new(&topic.topic, it.partition_id), outcome)
            }));
        }
    }
    Ok(outcomes)
}

pub async fn reassign(
    admin: &Admin,
    moves: &[(TopicPartition, Option<Vec<i32>>)],
) -> Result<(), Error> {
    for chunk in moves.chunks(PARTITIONS_PER_REQUEST) {
        let partitions = chunk.iter().map(|(id, brokers)| {
            let partition = ReassignablePartition::default().with_partition_index(id.partition);
            (id, partition.with_replicas(brokers.as_deref().map(broker_ids)))
        });
        let topics = by_topic(partitions).map(|(name, partitions)| {
            ReassignableTopic::default().with_name(name).with_partitions(partitions)
        });
        let request = AlterPartitionReassignmentsRequest::default()
            .with_topics(topics.collect())
            .with_timeout_ms(admin.timeout_ms());
        admin
            .change(&request, |response| {
                Error::check(response.error_code, response.error_message.as_deref())?;
                for topic in &response.responses {
                    for it in &topic.partitions {
                        if it.error_code != ResponseError::NoReassignmentInProgress.code() {
                            let id = TopicPartition::new(&topic.name, it.partition_index);
                            check_for(id, it.error_code, it.error_message.as_deref())?;
                        }
                    }
                }
                Ok(())
            })
            .await?;
    }
    Ok(())
}

pub async fn list_reassignments(
    admin: &Admin,
) -> Result<BTreeMap<TopicPartition, Reassignment>, Error> {
    let request = ListPartitionReassignmentsRequest::default()
        .with_topics(None)
        .with_timeout_ms(admin.timeout_ms());
    let attempt = async || {
        let response = admin.cluster.call_any(&request).await?;
        Error::check(response.error_code, response.error_message.as_deref()).map(|()| response)
    };
    let mut moves = BTreeMap::new();
    for topic in admin.retry(attempt).await?.topics {
        moves.extend(topic.partitions.iter().map(|it| {
            let [replicas, adding, removing] =
                [&it.replicas, &it.adding_replicas, &it.removing_replicas].map(|it| numbers(it));
            let id = TopicPartition::new(&topic.name, it.partition_index);
            (id, Reassignment { replicas, adding, removing })
        }));
    }
    Ok(moves)
}

pub async fn failed_log_dirs(admin: &Admin, broker: i32) -> Result<Vec<String>, Error> {
    let response = admin.ask_broker(broker, &DescribeLogDirsRequest::default()).await?;
    Error::check(response.error_code, None)?;
    let failed = response.results.iter().filter(|dir| dir.error_code != 0);
    Ok(failed.map(|dir| dir.log_dir.to_string()).collect())
}

pub async fn replica_sizes(
    admin: &Admin,
    broker: i32,
) -> Result<BTreeMap<TopicPartition, u64>, Error> {
    describe_replicas(admin, broker, |it| Some(it.partition_size.max(0) as u64)).await
}

pub async fn tiered_sizes(
    admin: &Admin,
    broker: i32,
) -> Result<BTreeMap<TopicPartition, TieredSize>, Error> {
    let read = |replica: &DescribeLogDirsPartition| {
        let (numbers, _) = replica.unknown_tagged_fields.get(&REMOTE_TAG)?.as_chunks();
        let numbers = numbers.first_chunk()?.map(i64::from_be_bytes);
        let [remote_bytes, remote_end, restored_end, restored_timestamp] =
            numbers.map(|it| (it >= 0).then_some(it));
        Some(TieredSize {
            local_bytes: replica.partition_size.max(0) as u64,
            remote_bytes: remote_bytes? as u64,
            remote_end,
            restored_end,
            restored_timestamp,
        })
    };
    describe_replicas(admin, broker, read).await
}

async fn describe_replicas<T>(
    admin: &Admin,
    broker: i32,
    read: impl Fn(&DescribeLogDirsPartition) -> Option<T>,
) -> Result<BTreeMap<TopicPartition, T>, Error> {
    let request = DescribeLogDirsRequest::default().with_topics(None);
    let response = admin.ask_broker(broker, &request).await?;
    Error::check(response.error_code, None)?;
    let mut all = BTreeMap::new();
    for topic in response.results.iter().flat_map(|dir| &dir.topics) {
        let current = topic.partitions.iter().filter(|it| !it.is_future_key);
        let id = |index| TopicPartition::new(&topic.name, index);
        all.extend(current.filter_map(|it| Some((id(it.partition_index), read(it)?))));
    }
    Ok(all)
}
