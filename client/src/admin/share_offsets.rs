//! Where share groups are in their partitions.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequest,
    alter_share_group_offsets_request::{
        AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
    },
    delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic,
    describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup,
};

use super::{
    Admin, TopicPartition, by_topic, check_for,
    groups::{check_group, coordinated},
    only,
};
use crate::{
    Error,
    cluster::{text, topic_name},
    coordinator::Coordinator,
};

/// How far a share group has got in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShareOffset {
    /// The group is done with every record before this.
    pub start_offset: i64,
    /// The offsets from there to the end that it is not done with, if the broker can tell.
    pub lag: Option<i64>,
}

pub async fn describe(
    admin: &Admin,
    id: &str,
) -> Result<BTreeMap<TopicPartition, ShareOffset>, Error> {
    let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(text(id).into());
    let request =
        DescribeShareGroupOffsetsRequest::default().with_groups(vec![group.with_topics(None)]);
    coordinated(admin, &Coordinator::group(id), &request, |response| {
        let group = only(response.groups)?;
        check_group(id, group.error_code, group.error_message.as_deref())?;
        let mut offsets = BTreeMap::new();
        for topic in &group.topics {
            for answer in &topic.partitions {
                let partition = TopicPartition::new(&topic.topic_name, answer.partition_index);
                check_for(&partition, answer.error_code, answer.error_message.as_deref())?;
                if answer.start_offset >= 0 {
                    let lag = (answer.lag >= 0).then_some(answer.lag);
                    offsets
                        .insert(partition, ShareOffset { start_offset: answer.start_offset, lag });
                }
            }
        }
        Ok(offsets)
    })
    .await
}

pub async fn set(
    admin: &Admin,
    id: &str,
    offsets: &BTreeMap<TopicPartition, i64>,
) -> Result<(), Error> {
    let partitions = offsets.iter().map(|(partition, &offset)| {
        let entry = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset);
        (partition, entry.with_partition_index(partition.partition))
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(name)
            .with_partitions(partitions)
    });
    let request = AlterShareGroupOffsetsRequest::default()
        .with_group_id(text(id).into())
        .with_topics(topics.collect());
    coordinated(admin, &Coordinator::group(id), &request, |response| {
        check_group(id, response.error_code, response.error_message.as_deref())?;
        for topic in &response.responses {
            for answer in &topic.partitions {
                let partition = TopicPartition::new(&topic.topic_name, answer.partition_index);
                check_for(&partition, answer.error_code, answer.error_message.as_deref())?;
            }
        }
        Ok(())
    })
    .await
}

pub async fn delete(admin: &Admin, id: &str, topics: &[&str]) -> Result<(), Error> {
    let topic = |name: &&str| {
        DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(topic_name(name))
    };
    let request = DeleteShareGroupOffsetsRequest::default()
        .with_group_id(text(id).into())
        .with_topics(topics.iter().map(topic).collect());
    // Only the outer error is retried: a topic without offsets has a code that counts as retriable.
    let coordinator = Coordinator::group(id);
    let answers = coordinated(admin, &coordinator, &request, |response| {
        check_group(id, response.error_code, response.error_message.as_deref())?;
        Ok(response.responses)
    });
    answers.await?.iter().try_for_each(|it| {
        check_for(it.topic_name.as_str(), it.error_code, it.error_message.as_deref())
    })
}
