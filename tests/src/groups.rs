//! Finding coordinators, keeping offsets with them, and the requests of share groups.

use std::ops::RangeInclusive;

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeConfigsRequest, DescribeShareGroupOffsetsRequest, FindCoordinatorRequest, GroupId,
        IncrementalAlterConfigsRequest, OffsetCommitRequest, OffsetFetchRequest,
        ShareAcknowledgeRequest, ShareFetchRequest, ShareGroupHeartbeatRequest,
        describe_configs_request::DescribeConfigsResource,
        describe_share_group_offsets_request::{
            DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
        },
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
        share_acknowledge_request::{AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch},
        share_fetch_request::{FetchPartition, FetchTopic},
    },
    protocol::StrBytes,
};

use super::{Client, Cluster, Topic, outcome, wait_for, wait_until};

const GROUP_RESOURCE: i8 = 32;
pub const RENEW: i8 = 4;

impl Topic {
    /// Each topic of a test has a group of its own name.
    pub fn group(&self) -> GroupId {
        self.name.0.clone().into()
    }

    /// For partition 0, from outside the group.
    pub fn commit(&self, group: &GroupId, offset: i64) -> OffsetCommitRequest {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(self.name.clone()).with_topic_id(self.id);
        OffsetCommitRequest::default()
            .with_group_id(group.clone())
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    /// For partition 0, up to version 7.
    pub fn fetch_offset(&self, group: &GroupId) -> OffsetFetchRequest {
        let topic = OffsetFetchRequestTopic::default().with_name(self.name.clone());
        OffsetFetchRequest::default()
            .with_group_id(group.clone())
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
    }

    pub fn share_heartbeat(&self, member: &StrBytes, epoch: i32) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(self.group())
            .with_member_id(member.clone())
            .with_member_epoch(epoch)
            .with_subscribed_topic_names((epoch == 0).then(|| vec![self.name.clone()]))
    }

    /// For exactly `max_records` of partition 0, if there are that many.
    pub fn share_fetch(
        &self,
        member: &StrBytes,
        epoch: i32,
        max_records: i32,
    ) -> ShareFetchRequest {
        let topic = FetchTopic::default().with_topic_id(self.id);
        ShareFetchRequest::default()
            .with_group_id(Some(self.group()))
            .with_member_id(Some(member.clone()))
            .with_share_session_epoch(epoch)
            .with_max_wait_ms(100)
            .with_min_bytes(1)
            .with_max_records(max_records)
            .with_batch_size(max_records)
            .with_share_acquire_mode(1)
            .with_topics(vec![topic.with_partitions(vec![FetchPartition::default()])])
    }

    pub fn share_acknowledge(
        &self,
        (member, epoch): (&StrBytes, i32),
        all: &[(RangeInclusive<i64>, i8)],
    ) -> ShareAcknowledgeRequest {
        let batches = all.iter().map(|(offsets, kind)| {
            let batch = AcknowledgementBatch::default().with_first_offset(*offsets.start());
            batch.with_last_offset(*offsets.end()).with_acknowledge_types(vec![*kind])
        });
        let partition =
            AcknowledgePartition::default().with_acknowledgement_batches(batches.collect());
        let topic =
            AcknowledgeTopic::default().with_topic_id(self.id).with_partitions(vec![partition]);
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.group()))
            .with_member_id(Some(member.clone()))
            .with_share_session_epoch(epoch)
            .with_is_renew_ack(all.iter().any(|(_, kind)| *kind == RENEW))
            .with_topics(vec![topic])
    }

    pub fn describe_share_offsets(&self) -> DescribeShareGroupOffsetsRequest {
        let topic =
            DescribeShareGroupOffsetsRequestTopic::default().with_topic_name(self.name.clone());
        let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(self.group());
        let group = group.with_topics(Some(vec![topic.with_partitions(vec![0])]));
        DescribeShareGroupOffsetsRequest::default().with_groups(vec![group])
    }
}

impl Client {
    pub fn find_coordinator(&mut self, key_type: i8, key: &str) -> Result<i32, ResponseError> {
        let request = FindCoordinatorRequest::default().with_key(key.to_owned().into());
        let found = self.call(3, &request.with_key_type(key_type));
        outcome(found.error_code, found.node_id.0)
    }

    pub fn commit(&mut self, request: &OffsetCommitRequest) -> Result<(), ResponseError> {
        outcome(self.call(9, request).topics[0].partitions[0].error_code, ())
    }

    pub fn committed(&mut self, request: &OffsetFetchRequest) -> Result<i64, ResponseError> {
        let reply = self.call(7, request);
        outcome(reply.error_code, ())?;
        let partition = &reply.topics[0].partitions[0];
        outcome(partition.error_code, partition.committed_offset)
    }

    /// Waits until this broker, the only one, coordinates the topic's group.
    pub fn await_group(&mut self, topic: &Topic) {
        wait_for("the coordinator", || {
            self.find_coordinator(0, &topic.group()).ok()?;
            self.committed(&topic.fetch_offset(&topic.group())).ok()
        });
    }

    /// Returns once they are in effect on this broker.
    #[track_caller]
    pub fn configure_group(&mut self, topic: &Topic, settings: &[(&str, &str)]) {
        let text = |text: &str| StrBytes::from(text.to_owned());
        let configs = settings.iter().map(|(key, value)| {
            AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))
        });
        let resource = AlterConfigsResource::default().with_resource_type(GROUP_RESOURCE);
        let resource = resource.with_resource_name(topic.group().0).with_configs(configs.collect());
        let reply =
            self.call(1, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource]));
        assert_eq!(reply.responses[0].error_code, 0, "{reply:?}");
        let resource = DescribeConfigsResource::default().with_resource_type(GROUP_RESOURCE);
        let resource = resource.with_resource_name(topic.group().0).with_configuration_keys(None);
        let describe = DescribeConfigsRequest::default().with_resources(vec![resource]);
        wait_until("the group's settings", || {
            let all = self.call(4, &describe).results.remove(0).configs;
            let has = |&(key, value)| {
                all.iter().any(|it| &*it.name == key && it.value.as_deref() == Some(value))
            };
            settings.iter().all(has)
        });
    }

    /// The start offset and the lag of partition 0.
    pub fn share_position(&mut self, topic: &Topic) -> (i64, i64) {
        wait_for("the group's offsets", || {
            let reply = self.call(1, &topic.describe_share_offsets());
            let found = reply.groups[0].topics.first()?.partitions.first()?;
            (found.error_code == 0).then_some((found.start_offset, found.lag))
        })
    }
}

impl Cluster {
    /// Repeats `ask` at the coordinator until it succeeds, and gives that broker's id too.
    pub fn at_coordinator<T>(
        &self,
        (key_type, key): (i8, &str),
        mut ask: impl FnMut(&mut Client) -> Result<T, ResponseError>,
    ) -> (i32, T) {
        wait_for("a coordinator's answer", || {
            let found = self.any().find_coordinator(key_type, key).ok();
            let id = found.filter(|id| self.brokers().contains(id))?;
            Some((id, ask(&mut self.connect(id)).ok()?))
        })
    }
}
