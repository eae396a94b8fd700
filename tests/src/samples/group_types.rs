//! The [samples](super) of the APIs of share groups and Streams groups.

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterShareGroupOffsetsRequest, ApiKey, DeleteShareGroupOffsetsRequest, GroupId,
        ReadShareGroupStateRequest, ShareGroupDescribeRequest, StreamsGroupDescribeRequest,
        StreamsGroupHeartbeatRequest, WriteShareGroupStateRequest,
        alter_share_group_offsets_request::{
            AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
        },
        delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic,
        read_share_group_state_request as read,
        streams_group_heartbeat_request::{Subtopology, Topology},
        write_share_group_state_request as write,
    },
    protocol::StrBytes,
};

use super::{Sample, sample};
use crate::Topic;

/// The first heartbeat of a member whose topology only reads the topic.
pub fn join_streams(
    topic: &Topic,
    group: GroupId,
    member: &'static str,
) -> StreamsGroupHeartbeatRequest {
    let reader = Subtopology::default().with_subtopology_id("0".into());
    let reader = reader.with_source_topics(vec![topic.name.clone()]);
    StreamsGroupHeartbeatRequest::default()
        .with_group_id(group)
        .with_member_id(member.into())
        .with_process_id(Some(member.into()))
        .with_rebalance_timeout_ms(10_000)
        .with_topology(Some(Topology::default().with_subtopologies(vec![reader])))
        .with_active_tasks(Some(Vec::new()))
        .with_standby_tasks(Some(Vec::new()))
        .with_warmup_tasks(Some(Vec::new()))
}

pub fn for_version(key: ApiKey, version: i16, topic: &Topic) -> Option<Sample> {
    // Their hashes are that of the topic's group, so their coordinator is known to be ready.
    let [share, empty, streams] =
        [2, 3, 4].map(|count| GroupId(format!("{}{}", "\0".repeat(count), *topic.group()).into()));
    let member = StrBytes::from("member");
    Some(match key {
        ApiKey::ShareGroupHeartbeat => {
            sample(version, topic.share_heartbeat(&member, 0).with_group_id(share), |reply| {
                reply.error_code == 0 && reply.member_epoch > 0
            })
        }
        ApiKey::ShareGroupDescribe => {
            let request = ShareGroupDescribeRequest::default().with_group_ids(vec![share]);
            sample(version, request, |reply| reply.groups[0].members.len() == 1)
        }
        ApiKey::ShareFetch => {
            let request = topic.share_fetch(&member, 0, 1).with_group_id(Some(share));
            sample(version, request.with_share_acquire_mode(0).with_max_wait_ms(0), |reply| {
                reply.acquisition_lock_timeout_ms == 30_000
                    && reply.responses[0].partitions[0].error_code == 0
            })
        }
        ApiKey::ShareAcknowledge => {
            // A sample is sent many times, and a session would count it.
            let request = topic.share_acknowledge((&"nobody".into(), -1), &[]);
            sample(version, request.with_group_id(Some(share)), |reply| {
                reply.error_code == ResponseError::ShareSessionNotFound.code()
            })
        }
        ApiKey::AlterShareGroupOffsets => {
            let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(1);
            let asked =
                AlterShareGroupOffsetsRequestTopic::default().with_topic_name(topic.name.clone());
            let request = AlterShareGroupOffsetsRequest::default().with_group_id(empty);
            sample(
                version,
                request.with_topics(vec![asked.with_partitions(vec![partition])]),
                |reply| reply.responses[0].partitions[0].error_code == 0,
            )
        }
        ApiKey::DescribeShareGroupOffsets => {
            let mut request = topic.describe_share_offsets();
            request.groups[0].group_id = empty;
            sample(version, request, |reply| {
                reply.groups[0].topics[0].partitions[0].start_offset == 1
            })
        }
        ApiKey::DeleteShareGroupOffsets => {
            let asked =
                DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(topic.name.clone());
            let request = DeleteShareGroupOffsetsRequest::default().with_group_id(empty);
            sample(version, request.with_topics(vec![asked]), |reply| {
                reply.responses[0].error_code == 0
            })
        }
        ApiKey::ReadShareGroupState => {
            let asked = read::ReadStateData::default().with_topic_id(topic.id);
            let asked = asked.with_partitions(vec![read::PartitionData::default()]);
            let request = ReadShareGroupStateRequest::default().with_group_id(empty.0);
            sample(version, request.with_topics(vec![asked]), |reply| {
                reply.results[0].partitions[0].start_offset == -1
            })
        }
        ApiKey::WriteShareGroupState => {
            let asked = write::WriteStateData::default().with_topic_id(topic.id);
            let asked = asked.with_partitions(vec![write::PartitionData::default()]);
            let request = WriteShareGroupStateRequest::default().with_group_id(empty.0);
            sample(version, request.with_topics(vec![asked]), |reply| {
                reply.results[0].partitions[0].error_code == ResponseError::FencedStateEpoch.code()
            })
        }
        ApiKey::StreamsGroupHeartbeat => {
            sample(version, join_streams(topic, streams, "member"), |reply| {
                reply.error_code == 0 && reply.member_epoch > 0
            })
        }
        ApiKey::StreamsGroupDescribe => {
            let request = StreamsGroupDescribeRequest::default().with_group_ids(vec![streams]);
            sample(version, request, |reply| reply.groups[0].members.len() == 1)
        }
        _ => return None,
    })
}
