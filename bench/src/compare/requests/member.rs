//! The only member of a classic consumer group, on a connection of its own.

use std::time::Duration;

use anyhow::{Context, ensure};
use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerProtocolAssignment, ConsumerProtocolSubscription, FindCoordinatorRequest, GroupId,
        HeartbeatRequest, JoinGroupRequest, OffsetCommitRequest, OffsetFetchRequest,
        SyncGroupRequest, TopicName,
        consumer_protocol_assignment::TopicPartition,
        join_group_request::JoinGroupRequestProtocol,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
        sync_group_request::SyncGroupRequestAssignment,
    },
    protocol::Encodable,
};

use super::FIND_COORDINATOR_VERSION;
use crate::{
    compare::probe::Probe,
    load::wire::{check, text, topic_name},
};

/// Every commit names each of them.
pub const PARTITIONS: i32 = 3;
/// The most that a broker allows by default. Members are silent between runs, so that it is idle.
const SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const PROTOCOL_TYPE: &str = "consumer";
const ASSIGNOR: &str = "range";
/// Later versions take a list of groups.
const OFFSET_FETCH_VERSION: i16 = 7;
/// Later versions name topics by id.
const OFFSET_COMMIT_VERSION: i16 = 9;
const JOIN_VERSION: i16 = 9;
const SYNC_VERSION: i16 = 5;
const HEARTBEAT_VERSION: i16 = 4;

pub struct Member<'a> {
    probe: Probe<'a>,
    topic: TopicName,
    /// Holds the group's id, the member's and the generation, and is sent again with new offsets.
    commit: OffsetCommitRequest,
    /// The last acknowledged offset of partition 0. Each other partition's is higher by its number.
    offset: i64,
}

impl<'a> Member<'a> {
    /// The offsets differ from group to group, so that a broker cannot mix two up unnoticed.
    pub fn new(probe: Probe<'a>, topic: &str, number: u16) -> Member<'a> {
        let partition = |index| OffsetCommitRequestPartition::default().with_partition_index(index);
        let offsets = OffsetCommitRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partitions((0..PARTITIONS).map(partition).collect());
        let commit = OffsetCommitRequest::default()
            .with_group_id(GroupId(text(&format!("group-{number}"))))
            .with_topics(vec![offsets]);
        Member { probe, topic: topic_name(topic), commit, offset: i64::from(number) << 32 }
    }

    /// Connects. The first such request has the broker create its offsets topic, and fails.
    pub async fn find_coordinator(&mut self) -> anyhow::Result<()> {
        let request = FindCoordinatorRequest::default().with_key(self.commit.group_id.0.clone());
        let response = self.probe.call(&request, FIND_COORDINATOR_VERSION).await?;
        self.check("FindCoordinator", response.error_code)
    }

    /// Joins, and assigns itself every partition. It can be tried again after an error.
    pub async fn join(&mut self) -> anyhow::Result<()> {
        let subscription =
            ConsumerProtocolSubscription::default().with_topics(vec![self.topic.0.clone()]);
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text(ASSIGNOR))
            .with_metadata(embed(&subscription)?.into());
        let mut request = JoinGroupRequest::default()
            .with_group_id(self.commit.group_id.clone())
            .with_member_id(self.commit.member_id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT.as_millis() as i32)
            .with_rebalance_timeout_ms(SESSION_TIMEOUT.as_millis() as i32)
            .with_protocol_type(text(PROTOCOL_TYPE))
            .with_protocols(vec![protocol]);
        let mut joined = self.probe.call(&request, JOIN_VERSION).await?;
        if check(joined.error_code) == Err(ResponseError::MemberIdRequired) {
            self.commit.member_id = joined.member_id.clone();
            request.member_id = joined.member_id;
            joined = self.probe.call(&request, JOIN_VERSION).await?;
        }
        self.check("JoinGroup", joined.error_code)?;
        self.commit.member_id = joined.member_id;
        self.commit.generation_id_or_member_epoch = joined.generation_id;
        self.sync().await
    }

    async fn sync(&mut self) -> anyhow::Result<()> {
        let all = TopicPartition::default()
            .with_topic(self.topic.clone())
            .with_partitions((0..PARTITIONS).collect());
        let assigned =
            embed(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![all]))?;
        let assignment = SyncGroupRequestAssignment::default()
            .with_member_id(self.commit.member_id.clone())
            .with_assignment(assigned.into());
        let request = SyncGroupRequest::default()
            .with_group_id(self.commit.group_id.clone())
            .with_member_id(self.commit.member_id.clone())
            .with_generation_id(self.commit.generation_id_or_member_epoch)
            .with_protocol_type(Some(text(PROTOCOL_TYPE)))
            .with_protocol_name(Some(text(ASSIGNOR)))
            .with_assignments(vec![assignment]);
        let response = self.probe.call(&request, SYNC_VERSION).await?;
        self.check("SyncGroup", response.error_code)
    }

    pub async fn heartbeat(&mut self) -> anyhow::Result<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.commit.group_id.clone())
            .with_member_id(self.commit.member_id.clone())
            .with_generation_id(self.commit.generation_id_or_member_epoch);
        let response = self.probe.call(&request, HEARTBEAT_VERSION).await?;
        self.check("Heartbeat", response.error_code)
    }

    /// Moves every partition's offset on.
    pub async fn commit(&mut self) -> anyhow::Result<()> {
        let offset = self.offset + i64::from(PARTITIONS);
        for (partition, offset) in self.commit.topics[0].partitions.iter_mut().zip(offset..) {
            partition.committed_offset = offset;
        }
        let response = self.probe.call(&self.commit, OFFSET_COMMIT_VERSION).await?;
        let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        ensure!(
            answers.clone().count() == PARTITIONS as usize,
            "OffsetCommit leaves a partition out"
        );
        answers.try_for_each(|answer| self.check("OffsetCommit", answer.error_code))?;
        self.offset = offset;
        Ok(())
    }

    /// Fails unless the broker has the last commit that it acknowledged.
    pub async fn verify(&mut self) -> anyhow::Result<()> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(self.topic.clone())
            .with_partition_indexes((0..PARTITIONS).collect());
        let request = OffsetFetchRequest::default()
            .with_group_id(self.commit.group_id.clone())
            .with_topics(Some(vec![topic]));
        let response = self.probe.call(&request, OFFSET_FETCH_VERSION).await?;
        self.check("OffsetFetch", response.error_code)?;
        let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        let mut stored: Vec<_> =
            answers.map(|answer| (answer.partition_index, answer.committed_offset)).collect();
        stored.sort_unstable();
        let acknowledged: Vec<_> = (0..PARTITIONS).zip(self.offset..).collect();
        let group = self.commit.group_id.as_str();
        ensure!(
            stored == acknowledged,
            "it acknowledged {acknowledged:?} for {group} and has {stored:?}"
        );
        Ok(())
    }

    fn check(&self, api: &str, code: i16) -> anyhow::Result<()> {
        check(code).with_context(|| format!("{api} of {}", self.commit.group_id.as_str()))
    }
}

/// Version 0 of a message of the consumer protocol, after its version number.
fn embed(message: &impl Encodable) -> anyhow::Result<Vec<u8>> {
    let mut bytes = 0_i16.to_be_bytes().to_vec();
    message.encode(&mut bytes, 0)?;
    Ok(bytes)
}
