//! The requests of members, to a group of any type, and the moves between types.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
        JoinGroupRequest, SyncGroupRequest, leave_group_request::MemberIdentity,
    },
};

use super::{
    Group, Groups, Membership, Operation, Reply, RequestId,
    classic::{JoiningMember, refuse_join, refuse_sync},
    consumer::{ConsumerGroup, check_heartbeat},
    memory::{GROUP_BYTES, MEMBER_BYTES, NAME_BYTES, PATTERN_BYTES},
    offsets::Outcomes,
    reconciler::Refusal,
    records::{Change, Client},
    settings::GroupType,
};
use crate::{Context, MemoryGrowth, codec::MAX_TEXT_BYTES};

impl Groups {
    /// The reply comes through [`Groups::take_replies`], now or later.
    pub fn join(
        &mut self,
        cx: &Context,
        request_id: RequestId,
        client: Client,
        version: i16,
        request: &JoinGroupRequest,
    ) {
        self.with_group(cx, &request.group_id, |group, op| {
            let joined = check_join(op, request).and_then(|()| {
                let joiner = JoiningMember::new(op, request_id, client, version, request);
                group.join(op, joiner)
            });
            joined.unwrap_or_else(|error| {
                op.reply(request_id, refuse_join(&request.member_id, error))
            });
        })
    }

    /// As [`Groups::join`].
    pub fn sync(&mut self, cx: &Context, request_id: RequestId, request: &SyncGroupRequest) {
        self.with_group(cx, &request.group_id, |group, op| {
            let synced = check_id(op).and_then(|()| match &mut group.membership {
                Membership::Classic(classic) => classic.sync(op, request_id, request),
                Membership::Consumer(consumer) => {
                    let response = consumer.sync_classic(op, request)?;
                    op.reply(request_id, Reply::Sync(response));
                    Ok(())
                }
                _ => Err(ResponseError::UnknownMemberId),
            });
            synced.unwrap_or_else(|error| op.reply(request_id, refuse_sync(error)));
        })
    }

    pub fn heartbeat(
        &mut self,
        cx: &Context,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        self.with_group(cx, &request.group_id, |group, op| {
            check_id(op)?;
            match &mut group.membership {
                Membership::Classic(classic) => classic.heartbeat(op, request),
                Membership::Consumer(consumer) => consumer.heartbeat_classic(op, request),
                _ => Err(ResponseError::UnknownMemberId),
            }
        })
    }

    pub fn leave(
        &mut self,
        cx: &Context,
        group_id: &str,
        members: &[MemberIdentity],
    ) -> Result<Outcomes, ResponseError> {
        self.with_group(cx, group_id, |group, op| {
            check_id(op)?;
            let leave = |member: &MemberIdentity| {
                let (id, instance_id) = (&member.member_id, member.group_instance_id.as_deref());
                match &mut group.membership {
                    Membership::Classic(classic) => {
                        classic.leave(op, id, instance_id, member.reason.as_deref())
                    }
                    Membership::Consumer(consumer) => consumer.leave_classic(op, id, instance_id),
                    _ => Err(ResponseError::UnknownMemberId),
                }
            };
            let outcomes = members.iter().map(leave).collect();
            group.downgrade_if_due(op);
            Ok(outcomes)
        })
    }

    pub fn consumer_heartbeat(
        &mut self,
        cx: &Context,
        client: Client,
        version: i16,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        let outcome = check_heartbeat(&self.settings, version, request).and_then(|()| {
            self.with_group(cx, &request.group_id, |group, op| {
                let outcome = group.as_consumer(op, request)?.heartbeat(op, client, request);
                group.downgrade_if_due(op);
                outcome
            })
        });
        outcome.unwrap_or_else(|(error, reason)| {
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(error.code())
                .with_error_message(Some(reason.into()))
        })
    }

    pub fn growth_by_join(&self, request: &JoinGroupRequest) -> MemoryGrowth {
        let protocols = request.protocols.iter().map(|it| 2 * it.name.len() + it.metadata.len());
        let bytes = protocols.map(|bytes| NAME_BYTES + bytes).sum();
        let member = (&*request.member_id, request.group_instance_id.as_deref());
        self.growth_by_member(&request.group_id, member, bytes)
    }

    pub fn growth_by_sync(request: &SyncGroupRequest) -> MemoryGrowth {
        let bytes = request.assignments.iter().map(|it| it.assignment.len()).sum();
        MemoryGrowth { bytes, is_known: true }
    }

    pub fn growth_by_heartbeat(&self, request: &ConsumerGroupHeartbeatRequest) -> MemoryGrowth {
        let names = request.subscribed_topic_names.iter().flatten();
        let has_pattern = request.subscribed_topic_regex.as_ref().is_some_and(|it| !it.is_empty());
        let bytes = names.map(|name| 2 * (NAME_BYTES + name.len())).sum::<usize>()
            + usize::from(has_pattern) * PATTERN_BYTES;
        let member = (&*request.member_id, request.instance_id.as_deref());
        self.growth_by_member(&request.group_id, member, bytes)
    }

    pub(super) fn growth_by_member(
        &self,
        group_id: &str,
        (id, instance_id): (&str, Option<&str>),
        bytes: usize,
    ) -> MemoryGrowth {
        match self.groups.get(group_id).is_some_and(|it| it.has_member(id, instance_id)) {
            // A member's usual request fits in what it was counted as.
            true => MemoryGrowth { bytes: bytes.saturating_sub(MEMBER_BYTES), is_known: true },
            false => {
                let ids = 2 * group_id.len() + 4 * id.len() + instance_id.map_or(0, str::len);
                MemoryGrowth { bytes: GROUP_BYTES + MEMBER_BYTES + ids + bytes, is_known: false }
            }
        }
    }
}

fn check_id(op: &Operation) -> Result<(), ResponseError> {
    (1..=MAX_TEXT_BYTES)
        .contains(&op.group_id.len())
        .then_some(())
        .ok_or(ResponseError::InvalidGroupId)
}

fn check_join(op: &Operation, request: &JoinGroupRequest) -> Result<(), ResponseError> {
    check_id(op)?;
    let names = request.protocols.iter().map(|protocol| &protocol.name);
    let mut texts = [&request.member_id, &request.protocol_type]
        .into_iter()
        .chain(&request.group_instance_id)
        .chain(names);
    if texts.any(|it| it.len() > MAX_TEXT_BYTES) {
        Err(ResponseError::InvalidRequest)
    } else if !op.settings.session_timeouts_ms.contains(&request.session_timeout_ms) {
        Err(ResponseError::InvalidSessionTimeout)
    } else if request.protocol_type.is_empty() || request.protocols.is_empty() {
        Err(ResponseError::InconsistentGroupProtocol)
    } else {
        Ok(())
    }
}

impl Group {
    fn has_member(&self, id: &str, instance_id: Option<&str>) -> bool {
        of_any_type!(&self.membership, it => it.has_member(id, instance_id))
    }

    /// Whether it has no members.
    pub(super) fn is_empty(&self) -> bool {
        of_any_type!(&self.membership, it => it.is_empty())
    }

    /// Whether none are on their way either, and it has no share partitions.
    pub(super) fn is_unused(&self) -> bool {
        match &self.membership {
            Membership::Classic(classic) => classic.is_unused(),
            Membership::Share(share) => share.is_empty() && !share.kind.has_offsets(),
            _ => self.is_empty(),
        }
    }

    pub(super) fn empty_since_ms(&self) -> Option<i64> {
        of_any_type!(&self.membership, it => it.empty_since_ms())
    }

    /// `None` if it has members that do not say.
    pub(super) fn subscribed_topics(&mut self, cx: &Context) -> Option<BTreeSet<String>> {
        match &mut self.membership {
            Membership::Classic(classic) => classic.subscribed_topics(cx.topics),
            Membership::Consumer(consumer) => Some(consumer.subscribed_topics(cx.topics)),
            Membership::Share(_) => Some(BTreeSet::new()),
            Membership::Streams(streams) => Some(streams.subscribed_topics()),
        }
    }

    pub(super) fn restart_timers(&mut self, op: &mut Operation) {
        of_any_type!(&mut self.membership, it => it.restart_timers(op));
        if let Membership::Streams(streams) = &mut self.membership {
            streams.kind.configure(op.cx.topics);
        }
    }

    pub(super) fn on_timeout(&mut self, op: &mut Operation) {
        of_any_type!(&mut self.membership, it => it.on_timeout(op));
        self.downgrade_if_due(op);
    }

    /// Leaves only the offsets.
    pub(super) fn delete_membership(&mut self, op: &mut Operation) {
        let tombstones = match &self.membership {
            Membership::Classic(classic) => {
                Vec::from_iter(classic.is_stored().then_some(Change::Classic(None)))
            }
            Membership::Consumer(consumer) => consumer.tombstones(),
            Membership::Share(share) => share.tombstones(),
            Membership::Streams(streams) => streams.tombstones(),
        };
        tombstones.iter().for_each(|tombstone| op.append(tombstone));
        self.membership = Membership::default();
    }

    fn join(&mut self, op: &mut Operation, joiner: JoiningMember) -> Result<(), ResponseError> {
        let may_yield = matches!(self.membership, Membership::Consumer(_) | Membership::Streams(_));
        if joiner.is_new && may_yield && self.is_empty() {
            self.delete_membership(op);
        }
        match &mut self.membership {
            Membership::Classic(classic) => classic.join(op, joiner)?,
            Membership::Consumer(consumer) if consumer.is_empty() => {
                return Err(ResponseError::UnknownMemberId);
            }
            Membership::Consumer(_) if !op.settings.may_upgrade && !op.settings.may_downgrade => {
                return Err(ResponseError::InconsistentGroupProtocol);
            }
            Membership::Consumer(consumer) => consumer.join_classic(op, joiner)?,
            _ => return Err(ResponseError::InconsistentGroupProtocol),
        }
        self.downgrade_if_due(op);
        Ok(())
    }

    /// Makes it a consumer group first, if the request joins it.
    fn as_consumer(
        &mut self,
        op: &mut Operation,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<&mut ConsumerGroup, Refusal> {
        let refusal = |reason| (ResponseError::GroupIdNotFound, reason);
        if let Membership::Classic(classic) = &mut self.membership {
            if request.member_epoch != 0 {
                // A member that has been removed rejoins on this error, and gives up on the other.
                return Err((ResponseError::UnknownMemberId, "There is no such consumer group."));
            }
            ConsumerGroup::default().check_pattern(request)?;
            let records = match classic.is_empty() {
                true => Vec::new(),
                false if !op.settings.may_upgrade => {
                    return Err(refusal(
                        "group.consumer.migration.policy keeps this group classic.",
                    ));
                }
                false => ConsumerGroup::records_for(classic, op.cx).ok_or(refusal(
                    "This classic group has members that are no consumers, or a custom assignor.",
                ))?,
            };
            classic.dismiss_all(op, ResponseError::RebalanceInProgress);
            self.delete_membership(op);
            self.membership = Membership::Consumer(Box::default());
            records.into_iter().for_each(|change| self.write(op, Change::Consumer(change)));
            self.restart_timers(op);
        }
        match &mut self.membership {
            Membership::Consumer(consumer) => Ok(consumer),
            _ => Err(refusal(GroupType::Consumer.mismatch_message())),
        }
    }

    fn downgrade_if_due(&mut self, op: &mut Operation) {
        let Membership::Consumer(consumer) = &self.membership else { return };
        if !consumer.has_only_classic_members() || !op.settings.may_downgrade {
            return;
        }
        let stored = consumer.as_classic(op.cx);
        self.delete_membership(op);
        self.write(op, Change::Classic(Some(stored)));
        self.restart_timers(op);
        if let Membership::Classic(classic) = &mut self.membership {
            classic.rebalance(op, "only members of the classic protocol are left");
        }
    }
}
