//! A member of a share group, and the settings of groups.

use std::ops::RangeInclusive;

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeConfigsRequest, DescribeShareGroupOffsetsRequest, IncrementalAlterConfigsRequest,
        ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse, ShareGroupHeartbeatRequest,
        describe_configs_request::DescribeConfigsResource,
        describe_share_group_offsets_request::{
            DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
        },
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
        share_acknowledge_request::{AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch},
        share_fetch_request::{FetchPartition, FetchTopic},
    },
    protocol::StrBytes,
};
use ringmill_core::UniqueId;

use crate::{Client, Topic, batches, outcome, wait_for, wait_until};

pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;
pub const EARLIEST: (&str, &str) = ("share.auto.offset.reset", "earliest");
const GROUP_RESOURCE: i8 = 32;
const VERSION: i16 = 2;

/// It reads partition 0 of its topic, in the topic's group, from a broker that is its coordinator.
pub struct ShareMember {
    pub client: Client,
    pub id: StrBytes,
    topic: Topic,
    /// Of its session's next request.
    pub epoch: i32,
}

impl Topic {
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

/// Each offset with its delivery count. The reply must hold a record at each.
#[track_caller]
pub fn acquired(reply: &ShareFetchResponse) -> Vec<(i64, i16)> {
    assert_eq!(outcome(reply.error_code, ()), Ok(()), "{:?}", reply.error_message);
    let Some(partition) = reply.responses.first().and_then(|it| it.partitions.first()) else {
        return Vec::new();
    };
    assert_eq!(outcome(partition.error_code, ()), Ok(()), "{:?}", partition.error_message);
    let sent = batches::records(partition.records.as_deref().unwrap_or_default());
    assert!(sent.is_sorted_by(|a, b| a.offset < b.offset));
    let ranges = partition.acquired_records.iter();
    let all =
        ranges.flat_map(|it| (it.first_offset..=it.last_offset).map(|at| (at, it.delivery_count)));
    let is_sent = |(offset, _): &(i64, i16)| {
        assert!(sent.binary_search_by_key(offset, |it| it.offset).is_ok())
    };
    all.inspect(is_sent).collect()
}

impl ShareMember {
    /// Returns once it is assigned the partition.
    pub fn join(mut client: Client, topic: &Topic) -> ShareMember {
        let (id, mut epoch) =
            (StrBytes::from(UniqueId(*Topic::unknown().id.as_bytes()).to_string()), 0);
        client.await_group(topic);
        wait_until("an assignment", || {
            let reply = client.call(1, &topic.share_heartbeat(&id, epoch));
            assert_eq!(outcome(reply.error_code, ()), Ok(()), "{:?}", reply.error_message);
            epoch = reply.member_epoch;
            reply.assignment.is_some_and(|it| !it.topic_partitions.is_empty())
        });
        ShareMember { client, id, topic: topic.clone(), epoch: 0 }
    }

    /// The next request of its session.
    pub fn fetching(&mut self, max_records: i32) -> ShareFetchRequest {
        self.epoch += 1;
        self.topic.share_fetch(&self.id, self.epoch - 1, max_records)
    }

    /// One attempt.
    #[track_caller]
    pub fn poll(&mut self, max_records: i32) -> Vec<(i64, i16)> {
        let request = self.fetching(max_records);
        acquired(&self.client.call(VERSION, &request))
    }

    /// Fetches until it has `count` records, and gives them in order.
    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<(i64, i16)> {
        let mut all = Vec::new();
        wait_until("records", || {
            all.extend(self.poll((count - all.len()) as i32));
            all.len() >= count
        });
        all.sort();
        all
    }

    pub fn acknowledge(&mut self, all: &[(RangeInclusive<i64>, i8)]) -> Result<(), ResponseError> {
        self.epoch += 1;
        let request = self.topic.share_acknowledge((&self.id, self.epoch - 1), all);
        let reply = self.client.call(VERSION, &request);
        outcome(reply.error_code, ())?;
        outcome(reply.responses[0].partitions[0].error_code, ())
    }

    /// Closes its session, and leaves the group.
    pub fn leave(mut self) {
        let close = self.topic.share_acknowledge((&self.id, -1), &[]).with_topics(Vec::new());
        assert_eq!(self.client.call(VERSION, &close).error_code, 0);
        assert_eq!(self.client.call(1, &self.topic.share_heartbeat(&self.id, -1)).error_code, 0);
    }
}
