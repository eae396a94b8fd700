//! What the members of a classic group ask of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
    },
};

use super::{ClassicGroup, Member, Parked, Phase};
use crate::{
    group::{
        Reply, Step, Ticket,
        offsets::Committer,
        records::{Client, Protocols},
    },
    text,
};

/// Of a client's id or an instance's, as the start of a member's.
const MAX_ID_PREFIX_BYTES: usize = 1000;

/// A JoinGroup. It shares no memory with the request's frame.
pub struct Joiner {
    pub ticket: Ticket,
    pub member_id: String,
    /// It came without an id, and `member_id` has been drawn for it.
    pub is_new: bool,
    pub instance_id: Option<String>,
    pub client: Client,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: String,
    pub protocols: Protocols,
    version: i16,
}

impl Joiner {
    pub fn new(
        step: &Step,
        ticket: Ticket,
        client: Client,
        version: i16,
        request: &JoinGroupRequest,
    ) -> Joiner {
        let instance_id = request.group_instance_id.as_deref().map(str::to_owned);
        let draw = || {
            let prefix = instance_id.as_ref().unwrap_or(&client.id);
            let prefix = &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
            format!("{prefix}-{}", uuid::Uuid::from((step.cx.draw_id)()))
        };
        let (is_new, mut seen) = (request.member_id.is_empty(), BTreeSet::new());
        let distinct = request.protocols.iter().filter(|protocol| seen.insert(&protocol.name));
        Joiner {
            ticket,
            member_id: if is_new { draw() } else { request.member_id.to_string() },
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
            version,
        }
    }

    /// Such a one is sent its id first, so that a lost reply leaves no member behind (KIP-394).
    pub fn must_return_with_id(&self) -> bool {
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
    /// Unless it fails, the joiner's ticket is answered or parked.
    pub fn join(&mut self, step: &mut Step, joiner: Joiner) -> Result<(), ResponseError> {
        let id = &joiner.member_id;
        let is_pending = self.pending.contains_key(id) && joiner.instance_id.is_none();
        let predecessor = joiner
            .instance_id
            .as_ref()
            .and_then(|it| self.instances.get(it))
            .filter(|_| joiner.is_new)
            .cloned();
        let is_newcomer = is_pending || joiner.is_new && predecessor.is_none();
        if is_newcomer && self.members.len() >= step.settings.max_size {
            self.pending.remove(id);
            self.end_joining_if_complete(step);
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let shares_protocol = joiner.protocols.iter().any(|(name, _)| self.is_spoken_by_all(name));
        if !self.members.is_empty() && joiner.protocol_type != self.protocol_type {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if !shares_protocol {
            // Clients take a refusal for final, so the others must first say what they speak.
            if self.members.iter().any(|(other, it)| other != id && it.may_speak_more) {
                self.rebalance(step);
                return Err(ResponseError::CoordinatorLoadInProgress);
            }
            return Err(ResponseError::InconsistentGroupProtocol);
        }

        if joiner.must_return_with_id() {
            self.pending.insert(id.clone(), step.deadline(joiner.session_timeout_ms));
            step.reply(joiner.ticket, refuse_join(id, ResponseError::MemberIdRequired));
        } else if let Some(predecessor) = predecessor {
            self.replace_instance(step, &predecessor, joiner);
        } else if is_newcomer {
            self.pending.remove(id);
            if let Phase::Joining { delay: Some(delay), .. } = &mut self.phase {
                delay.has_newcomer = true;
            }
            self.protocol_type.clone_from(&joiner.protocol_type);
            self.park(joiner, Member::default());
            self.rebalance(step);
        } else {
            self.check_member(id, joiner.instance_id.as_deref())?;
            self.rejoin(step, joiner);
        }
        Ok(())
    }

    /// Unless it fails, the ticket is answered or parked.
    pub fn sync(
        &mut self,
        step: &mut Step,
        ticket: Ticket,
        request: &SyncGroupRequest,
    ) -> Result<(), ResponseError> {
        let (id, phase) = (request.member_id.as_str(), self.phase);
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
        if matches!(phase, Phase::Joining { .. }) {
            return Err(ResponseError::RebalanceInProgress);
        }
        super::dismiss(step, id, member, ResponseError::RebalanceInProgress);
        (member.parked, member.has_synced) = (Some(Parked::Sync(ticket)), true);
        if phase == Phase::Stable {
            self.answer_sync(step, id);
        } else if self.leader.as_deref() == Some(id) {
            self.assign(step, request);
        }
        Ok(())
    }

    pub fn heartbeat(
        &mut self,
        step: &mut Step,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        self.current_member(
            &request.member_id,
            request.group_instance_id.as_deref(),
            request.generation_id,
        )?
        .keep_alive(step);
        match self.phase {
            Phase::Joining { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// An administrator names a static member by its instance alone.
    pub fn leave(
        &mut self,
        step: &mut Step,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), ResponseError> {
        if self.pending.remove(id).is_some() {
            self.end_joining_if_complete(step);
            return Ok(());
        }
        let holder = instance_id.and_then(|instance| self.instances.get(instance));
        let id = holder.filter(|_| id.is_empty()).map_or(id, String::as_str).to_owned();
        self.check_member(&id, instance_id)?;
        self.extract(step, &id, ResponseError::UnknownMemberId);
        self.rebalance(step);
        Ok(())
    }

    /// Members commit what they have read before they rejoin, so that is allowed.
    pub fn check_committer(
        &mut self,
        step: &mut Step,
        committer: &Committer,
    ) -> Result<(), ResponseError> {
        self.current_member(committer.member_id, committer.instance_id, committer.epoch)?
            .keep_alive(step);
        if self.phase == Phase::Syncing && !committer.is_transactional {
            Err(ResponseError::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    fn park(&mut self, joiner: Joiner, earlier: Member) {
        let Joiner {
            ticket,
            member_id,
            instance_id,
            client,
            session_timeout_ms,
            rebalance_timeout_ms,
            protocols,
            ..
        } = joiner;
        let (parked, instance_id) =
            (Some(Parked::Join(ticket)), earlier.instance_id.or(instance_id));
        let member = Member {
            instance_id,
            client,
            rebalance_timeout_ms,
            session_timeout_ms,
            protocols,
            may_speak_more: false,
            parked,
            ..earlier
        };
        self.insert(member_id, member);
    }

    fn rejoin(&mut self, step: &mut Step, joiner: Joiner) {
        let (id, leader) = (&joiner.member_id, self.leader.as_deref().unwrap_or_default());
        // The leader rejoins a stable group to assign anew, as when a topic has grown.
        let has_only_lost_reply = self.members[id].protocols == joiner.protocols
            && (self.phase == Phase::Syncing || self.phase == Phase::Stable && id != leader);
        if has_only_lost_reply {
            return step.reply(joiner.ticket, Reply::Join(self.join_response(id, leader)));
        }
        let earlier =
            self.extract(step, id, ResponseError::RebalanceInProgress).expect("it was checked");
        self.park(joiner, earlier);
        self.rebalance(step);
    }

    /// A restarted static member takes its predecessor's place, without a rebalance if it can.
    fn replace_instance(&mut self, step: &mut Step, predecessor: &str, joiner: Joiner) {
        let (id, ticket, can_skip_assignment) =
            (joiner.member_id.clone(), joiner.ticket, joiner.version >= 9);
        let earlier = self
            .extract(step, predecessor, ResponseError::FencedInstanceId)
            .expect("it has the instance");
        let old_leader = self.leader.clone().unwrap_or_default();
        let is_leader = old_leader == predecessor;
        if is_leader {
            self.leader = Some(id.clone());
        }
        self.park(joiner, earlier);
        if self.phase != Phase::Stable || self.choose_protocol() != self.protocol {
            return self.rebalance(step);
        }
        // One that cannot be told to skip the assignment must not learn that it leads.
        let skips = is_leader && can_skip_assignment;
        let response = self.join_response(&id, if skips { &id } else { &old_leader });
        let member = self.members.get_mut(&id).expect("it was just added");
        (member.parked, self.joined) = (None, self.joined - 1);
        member.keep_alive(step);
        self.store(step);
        step.reply(ticket, Reply::Join(response.with_skip_assignment(skips)));
    }

    fn assign(&mut self, step: &mut Step, request: &SyncGroupRequest) {
        let given = BTreeMap::from_iter(
            request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment[..])),
        );
        for (id, member) in &mut self.members {
            member.assignment =
                Bytes::copy_from_slice(given.get(id.as_str()).copied().unwrap_or_default());
        }
        self.enter(step, Phase::Stable);
        self.store(step);
        if let Some(record) =
            step.effects.records.pop_if(|it| it.size() > step.cx.segment_bytes / 2)
        {
            let (group, bytes) = (step.group_id, record.size());
            tracing::error!(
                ?group,
                bytes,
                "a group's state is over half of offsets.topic.segment.bytes"
            );
            self.dismiss_all(step, ResponseError::UnknownServerError);
            return self.rebalance(step);
        }
        Vec::from_iter(self.members.keys().cloned())
            .iter()
            .for_each(|id| self.answer_sync(step, id));
    }

    fn answer_sync(&mut self, step: &mut Step, id: &str) {
        let member = self.members.get_mut(id).expect("it is a member");
        let Some(Parked::Sync(ticket)) = member.parked.take() else { return };
        member.keep_alive(step);
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_assignment(member.assignment.clone());
        step.reply(ticket, Reply::Sync(response));
    }
}
