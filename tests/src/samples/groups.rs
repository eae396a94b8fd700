//! The [samples](super) of the APIs of groups. None has to wait.

use kafka_protocol::{
    ResponseError::{self, GroupIdNotFound, UnknownMemberId},
    messages::{
        ApiKey, ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, DeleteGroupsRequest,
        DescribeGroupsRequest, GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
        ListGroupsRequest, OffsetDeleteRequest, OffsetFetchRequest, SyncGroupRequest,
        join_group_request::JoinGroupRequestProtocol,
        leave_group_request::MemberIdentity,
        offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic},
        offset_fetch_request::OffsetFetchRequestGroup,
    },
};

use super::{Sample, sample};
use crate::Topic;

fn is(code: i16, error: ResponseError) -> bool {
    code == error.code()
}

pub fn for_version(key: ApiKey, version: i16, topic: &Topic) -> Option<Sample> {
    let group = topic.group();
    Some(match key {
        ApiKey::OffsetCommit => sample(version, topic.commit(&group, 7), |reply| {
            reply.topics[0].partitions[0].error_code == 0
        }),
        ApiKey::OffsetFetch if version < 8 => {
            sample(version, topic.fetch_offset(&group), |reply| {
                reply.topics[0].partitions[0].committed_offset == 7
            })
        }
        ApiKey::OffsetFetch => {
            let all = OffsetFetchRequestGroup::default().with_group_id(group).with_topics(None);
            sample(version, OffsetFetchRequest::default().with_groups(vec![all]), |reply| {
                reply.groups[0].topics[0].partitions[0].committed_offset == 7
            })
        }
        ApiKey::OffsetDelete => {
            let partition = OffsetDeleteRequestPartition::default().with_partition_index(1);
            let asked = OffsetDeleteRequestTopic::default().with_name(topic.name.clone());
            let request = OffsetDeleteRequest::default()
                .with_group_id(group)
                .with_topics(vec![asked.with_partitions(vec![partition])]);
            sample(version, request, |reply| reply.topics[0].partitions[0].error_code == 0)
        }
        ApiKey::JoinGroup => {
            let request = JoinGroupRequest::default()
                .with_group_id(group)
                .with_member_id("nobody".into())
                .with_session_timeout_ms(10_000)
                .with_protocol_type("consumer".into())
                .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("p".into())]);
            sample(version, request, |reply| is(reply.error_code, UnknownMemberId))
        }
        ApiKey::SyncGroup => {
            let request = SyncGroupRequest::default()
                .with_group_id(group)
                .with_protocol_type(Some("consumer".into()))
                .with_protocol_name(Some("p".into()));
            sample(version, request, |reply| is(reply.error_code, UnknownMemberId))
        }
        ApiKey::Heartbeat => {
            let request = HeartbeatRequest::default().with_group_id(group);
            sample(version, request, |reply| is(reply.error_code, UnknownMemberId))
        }
        ApiKey::LeaveGroup => {
            let request = LeaveGroupRequest::default().with_group_id(group);
            let request = match version {
                ..3 => request.with_member_id("nobody".into()),
                _ => request
                    .with_members(vec![MemberIdentity::default().with_member_id("nobody".into())]),
            };
            sample(version, request, |reply| {
                let code = reply.members.first().map_or(reply.error_code, |it| it.error_code);
                is(code, UnknownMemberId)
            })
        }
        ApiKey::DescribeGroups => {
            sample(version, DescribeGroupsRequest::default().with_groups(vec![group]), |reply| {
                &*reply.groups[0].group_state == "Empty"
            })
        }
        ApiKey::ListGroups => {
            sample(version, ListGroupsRequest::default(), |reply| !reply.groups.is_empty())
        }
        ApiKey::DeleteGroups => {
            // Its hash is the group's, so its coordinator is known to be ready.
            let absent = vec![GroupId(format!("\0{}", *group).into())];
            sample(version, DeleteGroupsRequest::default().with_groups_names(absent), |reply| {
                is(reply.results[0].error_code, GroupIdNotFound)
            })
        }
        ApiKey::ConsumerGroupHeartbeat => {
            let request = ConsumerGroupHeartbeatRequest::default()
                .with_group_id(group)
                .with_member_id("member".into())
                .with_rebalance_timeout_ms(10_000)
                .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
                .with_topic_partitions(Some(Vec::new()));
            sample(version, request, |reply| reply.error_code == 0 && reply.member_epoch > 0)
        }
        ApiKey::ConsumerGroupDescribe => {
            let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group]);
            sample(version, request, |reply| reply.groups[0].members.len() == 1)
        }
        _ => return None,
    })
}
