//! What the members of a classic group ask of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
    },
};

use super::{ClassicGroup, Member, PendingRequest, State};
use crate::{
    codec::text,
    group::{
        Operation, Reply, RequestId, embedded,
        offsets::Committer,
        reasons,
        records::{Client, Protocols},
    },
};

/// Of a client's id or an instance's, as the start of a member's.
const MAX_ID_PREFIX_BYTES: usize = 1000;

/// A JoinGroup. It shares no memory with the request's frame.
pub struct JoiningMember {
    pub request_id: RequestId,
    pub member_id: String,
    /// It came without an id, and `member_id` has been drawn for it.
    pub is_new: bool,
    pub instance_id: Option<String>,
    pub client: Client,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: String,
    pub protocols: Protocols,
    reason: Option<String>,
    version: i16,
}

impl JoiningMember {
    pub fn new(
        op: &Operation,
        request_id: RequestId,
        client: Client,
        version: i16,
        request: &JoinGroupRequest,
    ) -> JoiningMember {
        let instance_id = request.group_instance_id.as_deref().map(str::to_owned);
        let new_member_id = || {
            let prefix = instance_id.as_ref().unwrap_or(&client.id);
            let prefix = &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
            format!("{prefix}-{}", uuid::Uuid::from((op.cx.new_id)()))
        };
        let (is_new, mut seen) = (request.member_id.is_empty(), BTreeSet::new());
        let distinct = request.protocols.iter().filter(|protocol| seen.insert(&protocol.name));
        JoiningMember {
            request_id,
            member_id: if is_new { new_member_id() } else { request.member_id.to_string() },
            is_new,
            instance_id,
            client,
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: if version == 0 {
                request.session_timeout_ms
            } else {
                request.rebalance_timeout_ms
            },
            protocol_type: request.protocol_type.to_string(),
            protocols: distinct
                .map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)))
                .collect(),
            reason: request.reason.as_deref().map(str::to_owned),
            version,
        }
    }

    fn as_reason(&self, deed: &str) -> String {
        reasons::by_member(&self.member_id, &self.client, deed, self.reason.as_deref())
    }

    /// Such a one is sent its id first, so that a lost reply leaves no member behind (KIP-394).
    pub fn requires_known_member_id(&self) -> bool {
        self.is_new && self.instance_id.is_none() && self.version >= 4
    }
}

pub fn refuse_join(member_id: &str, error: ResponseError) -> Reply {
    Reply::Join(
        JoinGroupResponse::default().with_error_code(error.code()).with_member_id(text(member_id)),
    )
}

pub fn refuse_sync(error: ResponseError) -> Reply {
    Reply::Sync(SyncGroupResponse::default().with_error_code(error.code()))
}

impl ClassicGroup {
    /// Unless it fails, the request is answered or left pending.
    pub fn join(&mut self, op: &mut Operation, joiner: JoiningMember) -> Result<(), ResponseError> {
        let id = &joiner.member_id;
        let is_pending = self.pending.contains_key(id) && joiner.instance_id.is_none();
        let predecessor = joiner
            .instance_id
            .as_ref()
            .and_then(|it| self.instances.get(it))
            .filter(|_| joiner.is_new)
            .cloned();
        let is_newcomer = is_pending || joiner.is_new && predecessor.is_none();
        if is_newcomer && self.members.len() >= op.settings.max_size {
            self.pending.remove(id);
            self.try_complete_join(op);
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let shares_protocol = joiner.protocols.iter().any(|(name, _)| self.is_spoken_by_all(name));
        if !self.members.is_empty() && joiner.protocol_type != self.protocol_type {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if !shares_protocol {
            // Clients take a refusal for final, so the others must first say what they support.
            if self.members.iter().any(|(other, it)| other != id && it.has_only_chosen_protocol) {
                self.rebalance(op, &joiner.as_reason("offers another protocol"));
                return Err(ResponseError::CoordinatorLoadInProgress);
            }
            return Err(ResponseError::InconsistentGroupProtocol);
        }

        if joiner.requires_known_member_id() {
            self.pending.insert(id.clone(), op.deadline(joiner.session_timeout_ms));
            op.reply(joiner.request_id, refuse_join(id, ResponseError::MemberIdRequired));
        } else if let Some(predecessor) = predecessor {
            self.replace_instance(op, &predecessor, joiner);
        } else if is_newcomer {
            self.pending.remove(id);
            if let State::PreparingRebalance { delay: Some(delay), .. } = &mut self.state {
                delay.has_new_member = true;
            }
            self.protocol_type.clone_from(&joiner.protocol_type);
            let reason = joiner.as_reason("has joined");
            self.set_pending(joiner, Member::default());
            self.rebalance(op, &reason);
        } else {
            self.check_member(id, joiner.instance_id.as_deref())?;
            self.rejoin(op, joiner);
        }
        Ok(())
    }

    /// Unless it fails, the request is answered or left pending.
    pub fn sync(
        &mut self,
        op: &mut Operation,
        request_id: RequestId,
        request: &SyncGroupRequest,
    ) -> Result<(), ResponseError> {
        let (id, state) = (request.member_id.as_str(), self.state);
        let agrees = request.protocol_type.as_deref().is_none_or(|it| it == self.protocol_type)
            && request
                .protocol_name
                .as_deref()
                .is_none_or(|it| Some(it) == self.protocol.as_deref());
        let member =
            self.current_member(id, request.group_instance_id.as_deref(), request.generation_id)?;
        if !agrees {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if matches!(state, State::PreparingRebalance { .. }) {
            return Err(ResponseError::RebalanceInProgress);
        }
        super::dismiss(op, id, member, ResponseError::RebalanceInProgress);
        (member.pending_request, member.has_synced) =
            (Some(PendingRequest::Sync(request_id)), true);
        if state == State::Stable {
            self.answer_sync(op, id);
        } else if self.leader.as_deref() == Some(id) {
            self.assign(op, request);
        }
        Ok(())
    }

    pub fn heartbeat(
        &mut self,
        op: &mut Operation,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        self.current_member(
            &request.member_id,
            request.group_instance_id.as_deref(),
            request.generation_id,
        )?
        .keep_alive(op);
        match self.state {
            State::PreparingRebalance { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// An administrator names a static member by its instance alone.
    pub fn leave(
        &mut self,
        op: &mut Operation,
        id: &str,
        instance_id: Option<&str>,
        stated_reason: Option<&str>,
    ) -> Result<(), ResponseError> {
        if self.pending.remove(id).is_some() {
            self.try_complete_join(op);
            return Ok(());
        }
        let holder = instance_id.and_then(|instance| self.instances.get(instance));
        let id = holder.filter(|_| id.is_empty()).map_or(id, String::as_str).to_owned();
        self.check_member(&id, instance_id)?;
        let reason = reasons::by_member(&id, &self.members[&id].client, "has left", stated_reason);
        self.extract(op, &id, ResponseError::UnknownMemberId);
        self.rebalance(op, &reason);
        Ok(())
    }

    /// Members commit what they have read before they rejoin, so that is allowed.
    pub fn check_committer(
        &mut self,
        op: &mut Operation,
        committer: &Committer,
    ) -> Result<(), ResponseError> {
        self.current_member(committer.member_id, committer.instance_id, committer.epoch)?
            .keep_alive(op);
        if self.state == State::CompletingRebalance && !committer.is_transactional {
            Err(ResponseError::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    fn set_pending(&mut self, joiner: JoiningMember, earlier: Member) {
        let JoiningMember {
            request_id,
            member_id,
            instance_id,
            client,
            session_timeout_ms,
            rebalance_timeout_ms,
            protocols,
            ..
        } = joiner;
        let (pending_request, instance_id) =
            (Some(PendingRequest::Join(request_id)), earlier.instance_id.or(instance_id));
        let member = Member {
            instance_id,
            client,
            rebalance_timeout_ms,
            session_timeout_ms,
            protocols,
            has_only_chosen_protocol: false,
            pending_request,
            ..earlier
        };
        self.insert(member_id, member);
    }

    fn rejoin(&mut self, op: &mut Operation, joiner: JoiningMember) {
        let (id, leader) = (&joiner.member_id, self.leader.as_deref().unwrap_or_default());
        // The leader rejoins a stable group to assign anew, as when a topic has grown.
        let has_only_lost_reply = self.members[id].protocols == joiner.protocols
            && (self.state == State::CompletingRebalance
                || self.state == State::Stable && id != leader);
        if has_only_lost_reply {
            return op.reply(joiner.request_id, Reply::Join(self.join_response(id, leader)));
        }
        let reason = joiner.as_reason(match self.members[id].protocols == joiner.protocols {
            true => "has rejoined as the leader",
            false => "has rejoined with other topics or partitions",
        });
        let earlier =
            self.extract(op, id, ResponseError::RebalanceInProgress).expect("it was checked");
        self.set_pending(joiner, earlier);
        self.rebalance(op, &reason);
    }

    /// A restarted static member takes its predecessor's place, without a rebalance if it can.
    fn replace_instance(&mut self, op: &mut Operation, predecessor: &str, joiner: JoiningMember) {
        let (id, request_id, can_skip_assignment) =
            (joiner.member_id.clone(), joiner.request_id, joiner.version >= 9);
        let earlier = self
            .extract(op, predecessor, ResponseError::FencedInstanceId)
            .expect("it has the instance");
        let reason = joiner.as_reason("has returned to its instance id");
        let old_leader = self.leader.clone().unwrap_or_default();
        let is_leader = old_leader == predecessor;
        if is_leader {
            self.leader = Some(id.clone());
        }
        let old_topics = self.topics_of(op, &earlier);
        self.set_pending(joiner, earlier);
        let has_other_topics = self.topics_of(op, &self.members[&id]) != old_topics;
        if self.state != State::Stable
            || self.choose_protocol() != self.protocol
            || has_other_topics
        {
            return self.rebalance(op, &reason);
        }
        // One that cannot be told to skip the assignment must not learn that it leads.
        let skips = is_leader && can_skip_assignment;
        let response = self.join_response(&id, if skips { &id } else { &old_leader });
        let member = self.members.get_mut(&id).expect("it was just added");
        (member.pending_request, self.joined) = (None, self.joined - 1);
        member.keep_alive(op);
        self.store(op);
        op.reply(request_id, Reply::Join(response.with_skip_assignment(skips)));
    }

    /// The rest of a subscription, such as the partitions that it owns, differs after any restart.
    fn topics_of(&self, op: &Operation, member: &Member) -> Option<BTreeSet<String>> {
        let metadata =
            (self.protocol_type == embedded::CONSUMER).then(|| member.metadata(&self.protocol))?;
        Some(embedded::subscription(&metadata, op.cx.topics)?.topics)
    }

    fn assign(&mut self, op: &mut Operation, request: &SyncGroupRequest) {
        let given = BTreeMap::from_iter(
            request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment[..])),
        );
        for (id, member) in &mut self.members {
            member.assignment =
                Bytes::copy_from_slice(given.get(id.as_str()).copied().unwrap_or_default());
        }
        self.enter(op, State::Stable);
        self.store(op);
        if let Some(record) = op.effects.records.pop_if(|it| it.size() > op.cx.segment_bytes / 2) {
            let (group, bytes) = (op.group_id, record.size());
            tracing::error!(
                ?group,
                bytes,
                "a group's state is over half of offsets.topic.segment.bytes"
            );
            self.dismiss_all(op, ResponseError::UnknownServerError);
            return self.rebalance(op, "its assignment is too large to store");
        }
        Vec::from_iter(self.members.keys().cloned()).iter().for_each(|id| self.answer_sync(op, id));
    }

    fn answer_sync(&mut self, op: &mut Operation, id: &str) {
        let member = self.members.get_mut(id).expect("it is a member");
        let Some(PendingRequest::Sync(request_id)) = member.pending_request.take() else { return };
        member.keep_alive(op);
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_assignment(member.assignment.clone());
        op.reply(request_id, Reply::Sync(response));
    }
}
