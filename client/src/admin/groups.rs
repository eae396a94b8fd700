//! Consumer groups of both protocols, and their committed offsets.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use futures_util::future::try_join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DeleteGroupsRequest,
        DescribeGroupsRequest, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
        consumer_group_describe_response, describe_groups_response,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    },
};
use ringmill_net::decode;

use super::{Admin, TopicPartition, by_topic, check_for, only};
use crate::{Error, api::Api, cluster::text, coordinator::Coordinator};

const CLASSIC: &str = "classic";
const CONSUMER: &str = "consumer";
/// The state that DescribeGroups gives for an unknown group, before version 6.
const DEAD: &str = "Dead";

/// A group that a broker coordinates.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its `group.id`.
    pub id: String,
    /// Such as `Stable` or `Empty`.
    pub state: String,
    /// Its `group.protocol`, such as `classic` or `consumer`.
    pub protocol: String,
    /// The broker.
    pub coordinator: i32,
}

/// A group and its members.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Such as `Stable` or `Empty`.
    pub state: String,
    /// Its `group.protocol`: `classic` or `consumer`.
    pub protocol: String,
    /// Empty while none is chosen.
    pub assignor: String,
    /// In no particular order.
    pub members: Vec<GroupMember>,
}

/// One consumer of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupMember {
    /// The id that it has in the group.
    pub id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// What is assigned to it.
    pub partitions: Vec<TopicPartition>,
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

pub async fn describe_group(admin: &Admin, id: &str) -> Result<Option<GroupDescription>, Error> {
    let coordinator = Coordinator::group(id);
    let request = DescribeGroupsRequest::default().with_groups(vec![text(id).into()]);
    let classic = coordinated(admin, &coordinator, &request, |response| {
        let group = only(response.groups)?;
        Error::check(group.error_code, None)?;
        Ok((*group.group_state != *DEAD).then(|| classic_group(&group)))
    });
    if let Some(group) = classic.await? {
        return Ok(Some(group));
    }
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(id).into()]);
    let consumer = coordinated(admin, &coordinator, &request, |response| {
        let group = only(response.groups)?;
        Error::check(group.error_code, group.error_message.as_deref())?;
        Ok(Some(consumer_group(&group)))
    });
    match consumer.await {
        // A broker without the new protocol has no such groups.
        Err(Error::Unsupported { .. }) => Ok(None),
        Err(error) if error.is(ResponseError::UnsupportedVersion) => Ok(None),
        Err(error) if error.is(ResponseError::GroupIdNotFound) => Ok(None),
        found => found,
    }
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
        answers.try_for_each(|answer| check_group(id, answer.error_code))
    })
    .await
}

pub async fn delete_group(admin: &Admin, id: &str) -> Result<(), Error> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(id).into()]);
    coordinated(admin, &Coordinator::group(id), &request, |response| {
        check_group(id, only(response.results)?.error_code)
    })
    .await
}

async fn coordinated<R: Api, T>(
    admin: &Admin,
    coordinator: &Coordinator,
    request: &R,
    check: impl Fn(R::Response) -> Result<T, Error>,
) -> Result<T, Error> {
    admin.retry(async || coordinator.call(&admin.cluster, request, &check).await).await
}

fn check_group(id: &str, code: i16) -> Result<(), Error> {
    match ResponseError::try_from_code(code) {
        Some(missing @ ResponseError::GroupIdNotFound) => {
            Err(Error::broker(missing, format!("there is no group {id}")))
        }
        Some(active @ (ResponseError::NonEmptyGroup | ResponseError::UnknownMemberId)) => {
            Err(Error::broker(active, format!("group {id} has members; stop them first")))
        }
        _ => check_for(format_args!("group {id}"), code, None),
    }
}

fn classic_group(group: &describe_groups_response::DescribedGroup) -> GroupDescription {
    let members = group.members.iter().map(|member| {
        // Others, such as Kafka Connect's workers, are assigned no partitions.
        let assignment = Some(member.member_assignment.clone())
            .filter(|_| *group.protocol_type == *CONSUMER)
            .and_then(classic_assignment);
        let topics = assignment.iter().flat_map(|it| &it.assigned_partitions);
        GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.trim_start_matches('/').to_owned(),
            partitions: topics.flat_map(|it| named(&it.topic, &it.partitions)).collect(),
        }
    });
    GroupDescription {
        state: group.group_state.to_string(),
        protocol: CLASSIC.to_owned(),
        assignor: group.protocol_data.to_string(),
        members: members.collect(),
    }
}

/// Every version starts as version 0 does.
fn classic_assignment(mut bytes: Bytes) -> Option<ConsumerProtocolAssignment> {
    let _version = bytes.try_get_i16().ok()?;
    decode::response(&mut bytes, 0).ok()
}

fn consumer_group(group: &consumer_group_describe_response::DescribedGroup) -> GroupDescription {
    let members = group.members.iter().map(|member| GroupMember {
        id: member.member_id.to_string(),
        instance_id: member.instance_id.as_deref().map(str::to_owned),
        client_id: member.client_id.to_string(),
        host: member.client_host.trim_start_matches('/').to_owned(),
        partitions: (member.assignment.topic_partitions.iter())
            .flat_map(|it| named(&it.topic_name, &it.partitions))
            .collect(),
    });
    GroupDescription {
        state: group.group_state.to_string(),
        protocol: CONSUMER.to_owned(),
        assignor: group.assignor_name.to_string(),
        members: members.collect(),
    }
}

fn named(topic: &str, partitions: &[i32]) -> impl Iterator<Item = TopicPartition> {
    partitions.iter().map(move |&partition| TopicPartition::new(topic, partition))
}
