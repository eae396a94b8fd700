//! Members that use the classic protocol in a consumer group, and turning one kind of group into
//! the other. Such a member's generation is its epoch, it never leads, and it rejoins for each step.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{HeartbeatRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse},
};

use super::{ConsumerGroup, Member};
use crate::{
    Context,
    codec::text,
    group::{
        Operation, Reply,
        classic::{ClassicGroup, JoiningMember, refuse_join},
        embedded::{self, CONSUMER},
        records::{
            ClassicGroupMetadata, ClassicMemberMetadata, ConsumerChange, CurrentAssignment,
            MemberMetadata, MemberState, Protocols,
        },
        settings::GroupType,
    },
};

impl ConsumerGroup {
    /// The records of a consumer group with the same members. `None` if they are no plain consumers.
    pub fn records_for(classic: &ClassicGroup, cx: &Context) -> Option<Vec<ConsumerChange>> {
        let stored = Some(classic.snapshot()).filter(|it| it.protocol_type == CONSUMER)?;
        let epoch = stored.generation.max(0);
        let mut changes = vec![
            ConsumerChange::Epoch(Some((epoch, 0))),
            ConsumerChange::TargetEpoch(Some((epoch, 0))),
        ];
        for member in stored.members {
            let subscription = embedded::subscription(&member.subscription, cx.topics)?;
            let partitions = embedded::assignment(&member.assignment, cx.topics)?;
            let assigned = partitions.iter().map(|&id| (id, epoch)).collect();
            let metadata = MemberMetadata {
                instance_id: member.instance_id,
                rack: subscription.rack,
                client: member.client,
                topics: subscription.topics,
                rebalance_timeout_ms: member.rebalance_timeout_ms,
                classic: Some((member.session_timeout_ms, classic.protocols_of(&member.id))),
                ..MemberMetadata::default()
            };
            let current = CurrentAssignment {
                epoch,
                previous_epoch: epoch,
                assigned,
                ..CurrentAssignment::default()
            };
            changes.extend([
                ConsumerChange::MemberMetadata(member.id.clone(), Some(metadata)),
                ConsumerChange::Target(member.id.clone(), Some(partitions)),
                ConsumerChange::CurrentAssignment(member.id, Some(current)),
            ]);
        }
        Some(changes)
    }

    /// A classic group with the same members, who must all be classic.
    pub fn as_classic(&self, cx: &Context) -> ClassicGroupMetadata {
        let protocol =
            self.shared_protocol(self.members.values().next().map_or(&[], |it| protocols(it)));
        let member = |(id, member): (&String, &Member)| {
            let own = protocols(member).iter().find(|(name, _)| Some(name) == protocol);
            let subscription = own.map(|(_, metadata)| metadata.clone()).unwrap_or_default();
            ClassicMemberMetadata {
                id: id.clone(),
                instance_id: member.metadata.instance_id.clone(),
                client: member.metadata.client.clone(),
                rebalance_timeout_ms: member.metadata.rebalance_timeout_ms,
                session_timeout_ms: member.metadata.classic.as_ref().map_or(0, |it| it.0),
                assignment: embedded::encode_assignment(
                    member.current.held(),
                    &subscription,
                    cx.topics,
                ),
                subscription,
            }
        };
        ClassicGroupMetadata {
            protocol_type: CONSUMER.to_owned(),
            // A member with a lower one is told to rejoin, and gives up its partitions first.
            generation: self.target_epoch,
            protocol: protocol.cloned(),
            leader: self.members.keys().next().cloned(),
            state_since_ms: cx.wall_clock_ms,
            members: self.members.iter().map(member).collect(),
        }
    }

    /// Unless it fails, the request is answered.
    pub fn join_classic(
        &mut self,
        op: &mut Operation,
        joiner: JoiningMember,
    ) -> Result<(), ResponseError> {
        let id = joiner.member_id.as_str();
        let subscription =
            self.shared_protocol(&joiner.protocols).filter(|_| joiner.protocol_type == CONSUMER);
        let subscription =
            subscription.and_then(|_| embedded::subscription(&joiner.protocols[0].1, op.cx.topics));
        let subscription = subscription.ok_or(ResponseError::InconsistentGroupProtocol)?;
        let holder = joiner.instance_id.as_ref().and_then(|it| self.instances.get(it)).cloned();
        match holder {
            Some(holder) if joiner.is_new => self.replace(op, &holder, id),
            _ if joiner.is_new || joiner.instance_id.is_none() => {
                self.check_group_size(op, id).map_err(|it| it.0)?
            }
            _ => self.check_member(id, joiner.instance_id.as_deref()).map_err(|it| it.0)?,
        }
        if joiner.requires_known_member_id() {
            op.reply(joiner.request_id, refuse_join(id, ResponseError::MemberIdRequired));
            return Ok(());
        }

        let response = JoinGroupResponse::default()
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(Some(text(&joiner.protocols[0].0)))
            .with_member_id(text(id));
        let metadata = MemberMetadata {
            instance_id: joiner.instance_id,
            rack: subscription.rack,
            client: joiner.client,
            topics: subscription.topics,
            rebalance_timeout_ms: joiner.rebalance_timeout_ms,
            classic: Some((joiner.session_timeout_ms, joiner.protocols)),
            ..MemberMetadata::default()
        };
        self.update(op, id, Some(metadata));
        self.reconcile(op, id, Some(&subscription.owned));
        let member = self.member(id);
        member.keep_alive(op, GroupType::Consumer);
        member.deadline = Some(op.deadline(joiner.rebalance_timeout_ms));
        op.reply(joiner.request_id, Reply::Join(response.with_generation_id(member.current.epoch)));
        Ok(())
    }

    pub fn sync_classic(
        &mut self,
        op: &mut Operation,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ResponseError> {
        let target_epoch = self.target_epoch;
        let member = self.classic_member(
            &request.member_id,
            request.group_instance_id.as_deref(),
            request.generation_id,
        )?;
        let (name, subscription) = protocols(member).first().cloned().unwrap_or_default();
        if request.protocol_type.as_deref().is_some_and(|it| it != CONSUMER)
            || request.protocol_name.as_deref().is_some_and(|it| it != name)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if member.current.epoch < target_epoch
            && member.current.state != MemberState::UnrevokedPartitions
        {
            return Err(member.ask_to_rejoin(op));
        }
        member.deadline = None;
        member.keep_alive(op, GroupType::Consumer);
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.as_deref().map(text))
            .with_protocol_name(request.protocol_name.as_deref().map(text))
            .with_assignment(embedded::encode_assignment(
                member.current.assigned.keys(),
                &subscription,
                op.cx.topics,
            )))
    }

    pub fn heartbeat_classic(
        &mut self,
        op: &mut Operation,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        let id = request.member_id.as_str();
        self.classic_member(id, request.group_instance_id.as_deref(), request.generation_id)?
            .keep_alive(op, GroupType::Consumer);
        self.refresh(op, false);
        let CurrentAssignment { epoch, state, assigned, .. } = &self.members[id].current;
        let mut missing =
            self.targets.get(id).into_iter().flatten().filter(|id| !assigned.contains_key(id));
        let has_next_step = *epoch < self.epoch
            || *state == MemberState::UnrevokedPartitions
            || *state == MemberState::UnreleasedPartitions
                && missing.all(|id| !self.owners.contains_key(id));
        if has_next_step { Err(self.member(id).ask_to_rejoin(op)) } else { Ok(()) }
    }

    /// An administrator may remove a member of either kind, and names a static one by its instance.
    pub fn leave_classic(
        &mut self,
        op: &mut Operation,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), ResponseError> {
        let holder = instance_id.and_then(|instance| self.instances.get(instance));
        let id = holder.filter(|_| id.is_empty()).map_or(id, String::as_str).to_owned();
        self.check_member(&id, instance_id).map_err(|it| it.0)?;
        self.remove(op, &id, "has left");
        Ok(())
    }

    fn classic_member(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<&mut Member, ResponseError> {
        self.check_member(id, instance_id).map_err(|it| it.0)?;
        let member = Some(self.member(id))
            .filter(|it| it.metadata.classic.is_some())
            .ok_or(ResponseError::UnknownMemberId)?;
        if member.current.epoch == generation {
            Ok(member)
        } else {
            Err(ResponseError::IllegalGeneration)
        }
    }

    /// The first of `offered` that all classic members support.
    fn shared_protocol<'a>(&self, offered: &'a [(String, bytes::Bytes)]) -> Option<&'a String> {
        let mut shared = BTreeSet::from_iter(offered.iter().map(|(name, _)| name));
        for member in self.members.values().filter(|it| it.metadata.classic.is_some()) {
            shared = protocols(member)
                .iter()
                .filter_map(|(name, _)| shared.get(name).copied())
                .collect();
        }
        offered.iter().map(|(name, _)| name).find(|name| shared.contains(name))
    }
}

impl Member {
    fn ask_to_rejoin(&mut self, op: &mut Operation) -> ResponseError {
        self.deadline =
            self.deadline.or_else(|| Some(op.deadline(self.metadata.rebalance_timeout_ms)));
        ResponseError::RebalanceInProgress
    }
}

fn protocols(member: &Member) -> &[(String, bytes::Bytes)] {
    member.metadata.classic.as_ref().map_or(&[], |(_, protocols): &(_, Protocols)| protocols)
}
