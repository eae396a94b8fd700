//! Lists and deletes groups of every type, and manages their committed offsets.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteGroupsRequest, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    },
};

use super::{Admin, TopicPartition, by_topic, check_for, only};
use crate::{Error, api::Api, cluster::text, coordinator::Coordinator};

pub const CLASSIC: &str = "classic";

/// A group that a broker coordinates.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its `group.id`.
    pub id: String,
    /// Such as `Stable` or `Empty`.
    pub state: String,
    /// Its type: `classic`, `consumer`, `share` or `streams`.
    pub protocol: String,
    /// The broker.
    pub coordinator: i32,
}

pub async fn list_groups(admin: &Admin) -> Result<Vec<GroupListing>, Error> {
    let list = async |(coordinator, address)| {
        let response = admin.ask_at(address, &ListGroupsRequest::default()).await?;
        Error::check(response.error_code, None)?;
        Ok::<_, Error>(response.groups.into_iter().map(move |group| GroupListing {
            id: group.group_id.to_string(),
            state: group.group_state.to_string(),
            protocol: match group.group_type.as_str() {
                "" => CLASSIC.to_owned(),
                protocol => protocol.to_lowercase(),
            },
            coordinator,
        }))
    };
    let attempt = async || try_join_all(admin.live_brokers().await?.into_iter().map(&list)).await;
    let mut groups = Vec::from_iter(admin.retry(attempt).await?.into_iter().flatten());
    groups.sort_by(|a, b| a.id.cmp(&b.id));
    groups.dedup_by(|a, b| a.id == b.id);
    Ok(groups)
}

pub async fn group_offsets(
    admin: &Admin,
    id: &str,
) -> Result<BTreeMap<TopicPartition, i64>, Error> {
    let request = OffsetFetchRequest::default().with_group_id(text(id).into()).with_topics(None);
    coordinated(admin, &Coordinator::group(id), &request, |response| {
        Error::check(response.error_code, None)?;
        let mut offsets = BTreeMap::new();
        for topic in &response.topics {
            for answer in &topic.partitions {
                let partition = TopicPartition::new(&topic.name, answer.partition_index);
                check_for(&partition, answer.error_code, None)?;
                if answer.committed_offset >= 0 {
                    offsets.insert(partition, answer.committed_offset);
                }
            }
        }
        Ok(offsets)
    })
    .await
}

pub async fn set_group_offsets(
    admin: &Admin,
    id: &str,
    offsets: &BTreeMap<TopicPartition, i64>,
) -> Result<(), Error> {
    let partitions = offsets.iter().map(|(partition, &offset)| {
        let entry = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        (partition, entry.with_partition_index(partition.partition))
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
    });
    let request =
        OffsetCommitRequest::default().with_group_id(text(id).into()).with_topics(topics.collect());
    coordinated(admin, &Coordinator::group(id), &request, |response| {
        let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        answers.try_for_each(|answer| check_group(id, answer.error_code, None))
    })
    .await
}

pub async fn delete_group(admin: &Admin, id: &str) -> Result<(), Error> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(id).into()]);
    coordinated(admin, &Coordinator::group(id), &request, |response| {
        check_group(id, only(response.results)?.error_code, None)
    })
    .await
}

pub async fn coordinated<R: Api, T>(
    admin: &Admin,
    coordinator: &Coordinator,
    request: &R,
    check: impl Fn(R::Response) -> Result<T, Error>,
) -> Result<T, Error> {
    admin.retry(async || coordinator.call(&admin.cluster, request, &check).await).await
}

pub fn check_group(id: &str, code: i16, message: Option<&str>) -> Result<(), Error> {
    match ResponseError::try_from_code(code) {
        // With a message, it may be a group of another type.
        Some(missing @ ResponseError::GroupIdNotFound) if message.is_none() => {
            Err(Error::broker(missing, format!("there is no group {id}")))
        }
        Some(active @ (ResponseError::NonEmptyGroup | ResponseError::UnknownMemberId)) => {
            Err(Error::broker(active, format!("group {id} has members; stop them first")))
        }
        _ => check_for(format_args!("group {id}"), code, message),
    }
}
