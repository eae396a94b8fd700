mod classic;
mod consumer;
mod offsets;
mod share;
mod streams;

use bytes::BufMut;
use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerProtocolSubscription, GroupId, HeartbeatRequest,
        JoinGroupRequest, ListGroupsRequest, OffsetCommitRequest, SyncGroupRequest, TopicName,
        join_group_request::JoinGroupRequestProtocol,
        leave_group_request::MemberIdentity,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        sync_group_request::SyncGroupRequestAssignment,
    },
    protocol::{Encodable, StrBytes},
};

use super::*;
use crate::{codec::text, test_host::Host};

const SESSION_MS: u64 = 10_000;
const REBALANCE_MS: u64 = 30_000;
const DELAY_MS: u64 = 3000;
const RETENTION_MS: u64 = 1_000_000;

/// All requests are for the group `g`.
type World = Host<Groups>;

fn world() -> World {
    let members = MemberSettings {
        session_timeout_ms: SESSION_MS as i32,
        heartbeat_interval_ms: 1000,
        assignment_interval_ms: 0,
        max_size: 9,
    };
    let settings = Arc::new(GroupSettings {
        session_timeouts_ms: 6000..=i32::MAX,
        initial_rebalance_delay_ms: DELAY_MS as i32,
        max_size: 3,
        has_consumer_protocol: true,
        has_streams_protocol: true,
        consumer: members,
        share: members,
        streams: members,
        streams_standby_replicas: 0,
        streams_initial_delay_ms: 0,
        assignors: Assignor::ALL.into(),
        may_upgrade: true,
        may_downgrade: true,
        offset_metadata_max_bytes: 4096,
        offsets_retention_ms: RETENTION_MS as i64,
        offsets_check_interval: Duration::from_secs(1),
    });
    Host::new(move || Groups::new(settings.clone()))
}

fn group_id() -> GroupId {
    text("g").into()
}

fn outcome(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

/// From a consumer of `t`.
fn joining(member_id: &str, protocols: &[&str]) -> JoinGroupRequest {
    let mut metadata = Vec::new();
    metadata.put_i16(1);
    let subscription = ConsumerProtocolSubscription::default().with_topics(vec!["t".into()]);
    subscription.encode(&mut metadata, 1).unwrap();
    let protocol = |name: &&str| {
        JoinGroupRequestProtocol::default()
            .with_name(text(name))
            .with_metadata(metadata.clone().into())
    };
    JoinGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member_id))
        .with_session_timeout_ms(SESSION_MS as i32)
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols.iter().map(protocol).collect())
}

/// The first heartbeat of a consumer of `t`.
fn entering(member_id: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member_id))
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_subscribed_topic_names(Some(vec![TopicName("t".into())]))
        .with_topic_partitions(Some(Vec::new()))
}

/// For partition 0 of `topic`.
fn committing((member_id, epoch): (&str, i32), topic: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(topic).into());
    OffsetCommitRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member_id))
        .with_generation_id_or_member_epoch(epoch)
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

impl World {
    /// The replies that have become ready, by ticket.
    fn joined(&mut self) -> Vec<JoinGroupResponse> {
        let replies = BTreeMap::from_iter(self.machine.take_replies());
        let join = |reply| if let Reply::Join(it) = reply { it } else { panic!("{reply:?}") };
        replies.into_values().map(join).collect()
    }

    fn join(&mut self, request_id: u64, version: i16, request: JoinGroupRequest) {
        self.call(|it, cx| {
            it.join(cx, RequestId(request_id), Client::default(), version, &request)
        });
    }

    /// Gives the outcomes of all SyncGroups that have become ready.
    fn sync(
        &mut self,
        member: &JoinGroupResponse,
        assignments: &[(&StrBytes, &[u8])],
    ) -> Vec<Result<Vec<u8>, ResponseError>> {
        let assignment = |&(id, bytes): &(&StrBytes, &[u8])| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(bytes.to_vec().into())
        };
        let request = SyncGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id)
            .with_assignments(assignments.iter().map(assignment).collect());
        self.call(|groups, cx| groups.sync(cx, RequestId(0), &request));
        let synced = |(_, reply)| match reply {
            Reply::Sync(it) => outcome(it.error_code).map(|()| it.assignment.to_vec()),
            Reply::Join(it) => panic!("{it:?}"),
        };
        self.machine.take_replies().into_iter().map(synced).collect()
    }

    /// Makes a stable classic group of them. The first leads.
    fn form<const N: usize>(&mut self, requests: [JoinGroupRequest; N]) -> [JoinGroupResponse; N] {
        (0..).zip(requests).for_each(|(request_id, request)| self.join(request_id, 3, request));
        self.pass_ms(if N == 1 { DELAY_MS } else { 2 * DELAY_MS });
        let members = self.joined();
        members.iter().for_each(|member| assert_eq!(self.sync(member, &[]), [Ok(vec![])]));
        members.try_into().unwrap()
    }

    fn heartbeat(&mut self, member: &JoinGroupResponse) -> Result<(), ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id);
        self.call(|groups, cx| groups.heartbeat(cx, &request))
    }

    fn leave(&mut self, member: &JoinGroupResponse) {
        let leaving = [MemberIdentity::default().with_member_id(member.member_id.clone())];
        assert_eq!(self.call(|groups, cx| groups.leave(cx, "g", &leaving)), Ok(vec![Ok(())]));
    }

    fn commit(
        &mut self,
        member: (&str, i32),
        topic: &str,
        offset: i64,
    ) -> Result<(), ResponseError> {
        self.call(|groups, cx| groups.commit_offsets(cx, 9, &committing(member, topic, offset)))?[0]
    }

    /// The group's type and state.
    fn state(&self) -> Option<String> {
        let listed = self.machine.list(&(&ListGroupsRequest::default()).into()).pop()?;
        Some(format!("{} {}", listed.group_type, listed.group_state))
    }
}
