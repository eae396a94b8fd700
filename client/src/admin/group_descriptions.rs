//! The members of groups of every type, and what is assigned to them.

use std::fmt;

use bytes::{Buf, Bytes};
use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest,
        ShareGroupDescribeRequest, StreamsGroupDescribeRequest, consumer_group_describe_response,
        describe_groups_response, share_group_describe_response,
        streams_group_describe_response::{self, Subtopology, TaskIds},
    },
};
use ringmill_net::decode;

use super::{
    Admin, TopicPartition,
    groups::{CLASSIC, coordinated},
    only,
};
use crate::{Error, cluster::text, coordinator::Coordinator};

const CONSUMER: &str = "consumer";
const SHARE: &str = "share";
const STREAMS: &str = "streams";
/// The state that DescribeGroups gives for an unknown group, before version 6.
const DEAD: &str = "Dead";

/// A group and its members.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Such as `Stable` or `Empty`.
    pub state: String,
    /// Its type: `classic`, `consumer`, `share` or `streams`.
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
    /// What is assigned to it. In a Streams group, what its active tasks read.
    pub partitions: Vec<TopicPartition>,
    /// Only in a Streams group.
    pub streams: Option<StreamsMember>,
}

/// What a member of a Streams group has besides.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamsMember {
    /// The same for all threads of one instance of the application.
    pub process_id: String,
    /// Its `application.server`, at which it answers interactive queries.
    pub endpoint: Option<String>,
    /// The tasks that it runs.
    pub active_tasks: Vec<StreamsTask>,
    /// Those whose state it keeps a copy of.
    pub standby_tasks: Vec<StreamsTask>,
    /// Those whose state it restores, to take them over.
    pub warmup_tasks: Vec<StreamsTask>,
}

/// One partition of a subtopology. It prints as `0_1`, as in Kafka Streams.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct StreamsTask {
    /// The subtopology's id.
    pub subtopology: String,
    /// The partition's number.
    pub partition: i32,
}

impl fmt::Display for StreamsTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.subtopology, self.partition)
    }
}

/// Each type has a request of its own, which finds no group of another.
pub async fn describe_group(admin: &Admin, id: &str) -> Result<Option<GroupDescription>, Error> {
    let (coordinator, ids) = (Coordinator::group(id), || vec![text(id).into()]);
    let request = DescribeGroupsRequest::default().with_groups(ids());
    let classic = coordinated(admin, &coordinator, &request, |response| {
        let group = only(response.groups)?;
        Error::check(group.error_code, None)?;
        Ok((*group.group_state != *DEAD).then(|| classic_group(&group)))
    });
    if let Some(group) = classic.await? {
        return Ok(Some(group));
    }
    macro_rules! return_if_found {
        ($request:ident, $describe:ident) => {
            let request = $request::default().with_group_ids(ids());
            let asking = coordinated(admin, &coordinator, &request, |response| {
                let group = only(response.groups)?;
                Error::check(group.error_code, group.error_message.as_deref())?;
                Ok(Some($describe(&group)))
            });
            match Box::pin(asking).await {
                Err(error) if is_absent(&error) => {}
                found => return found,
            }
        };
    }
    return_if_found!(ConsumerGroupDescribeRequest, consumer_group);
    return_if_found!(ShareGroupDescribeRequest, share_group);
    return_if_found!(StreamsGroupDescribeRequest, streams_group);
    Ok(None)
}

/// A broker without a protocol has no groups of it.
fn is_absent(error: &Error) -> bool {
    matches!(error, Error::Unsupported { .. })
        || error.is(ResponseError::UnsupportedVersion)
        || error.is(ResponseError::GroupIdNotFound)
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
            streams: None,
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
        streams: None,
    });
    GroupDescription {
        state: group.group_state.to_string(),
        protocol: CONSUMER.to_owned(),
        assignor: group.assignor_name.to_string(),
        members: members.collect(),
    }
}

fn share_group(group: &share_group_describe_response::DescribedGroup) -> GroupDescription {
    let members = group.members.iter().map(|member| GroupMember {
        id: member.member_id.to_string(),
        instance_id: None,
        client_id: member.client_id.to_string(),
        host: member.client_host.trim_start_matches('/').to_owned(),
        partitions: (member.assignment.topic_partitions.iter())
            .flat_map(|it| named(&it.topic_name, &it.partitions))
            .collect(),
        streams: None,
    });
    GroupDescription {
        state: group.group_state.to_string(),
        protocol: SHARE.to_owned(),
        assignor: group.assignor_name.to_string(),
        members: members.collect(),
    }
}

fn streams_group(group: &streams_group_describe_response::DescribedGroup) -> GroupDescription {
    let topology = group.topology.as_ref().and_then(|it| it.subtopologies.as_deref());
    let members = group.members.iter().map(|member| {
        let assignment = &member.assignment;
        let streams = StreamsMember {
            process_id: member.process_id.to_string(),
            endpoint: member.user_endpoint.as_ref().map(|it| format!("{}:{}", it.host, it.port)),
            active_tasks: tasks(&assignment.active_tasks),
            standby_tasks: tasks(&assignment.standby_tasks),
            warmup_tasks: tasks(&assignment.warmup_tasks),
        };
        GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.trim_start_matches('/').to_owned(),
            partitions: inputs(topology.unwrap_or_default(), &assignment.active_tasks),
            streams: Some(streams),
        }
    });
    GroupDescription {
        state: group.group_state.to_string(),
        protocol: STREAMS.to_owned(),
        assignor: group.assignor_name.as_deref().unwrap_or_default().to_owned(),
        members: members.collect(),
    }
}

fn tasks(ids: &[TaskIds]) -> Vec<StreamsTask> {
    let mut tasks = Vec::from_iter(ids.iter().flat_map(|ids| {
        let task =
            |&partition| StreamsTask { subtopology: ids.subtopology_id.to_string(), partition };
        ids.partitions.iter().map(task)
    }));
    tasks.sort();
    tasks
}

/// A task reads its own partition of each source topic of its subtopology.
fn inputs(topology: &[Subtopology], tasks: &[TaskIds]) -> Vec<TopicPartition> {
    let mut partitions = Vec::new();
    for ids in tasks {
        for subtopology in topology.iter().filter(|it| it.subtopology_id == ids.subtopology_id) {
            let repartitioned = subtopology.repartition_source_topics.iter().map(|it| &it.name);
            for topic in subtopology.source_topics.iter().chain(repartitioned) {
                partitions.extend(named(topic, &ids.partitions));
            }
        }
    }
    partitions
}

fn named(topic: &str, partitions: &[i32]) -> impl Iterator<Item = TopicPartition> {
    partitions.iter().map(move |&partition| TopicPartition::new(topic, partition))
}
