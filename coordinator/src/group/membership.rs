//! The requests of members, to a group of either kind, and the moves between the two kinds.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
        JoinGroupRequest, SyncGroupRequest, leave_group_request::MemberIdentity,
    },
};

use super::{
    Group, Groups, Membership, Reply, Step, Ticket,
    classic::{Joiner, refuse_join, refuse_sync},
    consumer::{ConsumerGroup, Refusal, check_heartbeat},
    offsets::Outcomes,
    records::{Change, Client},
};
use crate::{Context, MAX_TEXT_BYTES};

impl Groups {
    /// The reply comes through [`Groups::take_replies`], now or later.
    pub fn join(
        &mut self,
        cx: &Context,
        ticket: Ticket,
        client: Client,
        version: i16,
        request: &JoinGroupRequest,
    ) {
        self.with_group(cx, &request.group_id, |group, step| {
            let joined = check_join(step, request).and_then(|()| {
                let joiner = Joiner::new(step, ticket, client, version, request);
                group.join(step, joiner)
            });
            joined
                .unwrap_or_else(|error| step.reply(ticket, refuse_join(&request.member_id, error)));
        })
    }

    /// As [`Groups::join`].
    pub fn sync(&mut self, cx: &Context, ticket: Ticket, request: &SyncGroupRequest) {
        self.with_group(cx, &request.group_id, |group, step| {
            let synced = check_id(step).and_then(|()| match &mut group.membership {
                Membership::Classic(classic) => classic.sync(step, ticket, request),
                Membership::Consumer(consumer) => {
                    let response = consumer.sync_classic(step, request)?;
                    step.reply(ticket, Reply::Sync(response));
                    Ok(())
                }
            });
            synced.unwrap_or_else(|error| step.reply(ticket, refuse_sync(error)));
        })
    }

    pub fn heartbeat(
        &mut self,
        cx: &Context,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        self.with_group(cx, &request.group_id, |group, step| {
            check_id(step)?;
            match &mut group.membership {
                Membership::Classic(classic) => classic.heartbeat(step, request),
                Membership::Consumer(consumer) => consumer.heartbeat_classic(step, request),
            }
        })
    }

    pub fn leave(
        &mut self,
        cx: &Context,
        group_id: &str,
        members: &[MemberIdentity],
    ) -> Result<Outcomes, ResponseError> {
        self.with_group(cx, group_id, |group, step| {
            check_id(step)?;
            let leave = |member: &MemberIdentity| {
                let (id, instance_id) = (&member.member_id, member.group_instance_id.as_deref());
                match &mut group.membership {
                    Membership::Classic(classic) => classic.leave(step, id, instance_id),
                    Membership::Consumer(consumer) => consumer.leave_classic(step, id, instance_id),
                }
            };
            let outcomes = members.iter().map(leave).collect();
            group.downgrade_if_due(step);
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
            self.with_group(cx, &request.group_id, |group, step| {
                let outcome = group.as_consumer(step, request)?.heartbeat(step, client, request);
                group.downgrade_if_due(step);
                outcome
            })
        });
        outcome.unwrap_or_else(|(error, reason)| {
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(error.code())
                .with_error_message(Some(reason.into()))
        })
    }
}

fn check_id(step: &Step) -> Result<(), ResponseError> {
    (1..=MAX_TEXT_BYTES)
        .contains(&step.group_id.len())
        .then_some(())
        .ok_or(ResponseError::InvalidGroupId)
}

fn check_join(step: &Step, request: &JoinGroupRequest) -> Result<(), ResponseError> {
    check_id(step)?;
    let names = request.protocols.iter().map(|protocol| &protocol.name);
    let mut texts = [&request.member_id, &request.protocol_type]
        .into_iter()
        .chain(&request.group_instance_id)
        .chain(names);
    if texts.any(|it| it.len() > MAX_TEXT_BYTES) {
        Err(ResponseError::InvalidRequest)
    } else if !step.settings.session_timeouts_ms.contains(&request.session_timeout_ms) {
        Err(ResponseError::InvalidSessionTimeout)
    } else if request.protocol_type.is_empty() || request.protocols.is_empty() {
        Err(ResponseError::InconsistentGroupProtocol)
    } else {
        Ok(())
    }
}

impl Group {
    /// Whether it has no members.
    pub(super) fn is_empty(&self) -> bool {
        match &self.membership {
            Membership::Classic(classic) => classic.is_empty(),
            Membership::Consumer(consumer) => consumer.is_empty(),
        }
    }

    /// Whether none are on their way either.
    pub(super) fn is_unused(&self) -> bool {
        match &self.membership {
            Membership::Classic(classic) => classic.is_unused(),
            Membership::Consumer(consumer) => consumer.is_empty(),
        }
    }

    pub(super) fn empty_since_ms(&self) -> Option<i64> {
        match &self.membership {
            Membership::Classic(classic) => classic.empty_since_ms(),
            Membership::Consumer(consumer) => consumer.empty_since_ms(),
        }
    }

    /// `None` if it has members that do not say.
    pub(super) fn subscribed_topics(&mut self, cx: &Context) -> Option<BTreeSet<String>> {
        match &mut self.membership {
            Membership::Classic(classic) => classic.subscribed_topics(cx.topics),
            Membership::Consumer(consumer) => Some(consumer.subscribed_topics(cx.topics)),
        }
    }

    pub(super) fn restart_timers(&mut self, step: &mut Step) {
        match &mut self.membership {
            Membership::Classic(classic) => classic.restart_timers(step),
            Membership::Consumer(consumer) => consumer.restart_timers(step),
        }
    }

    pub(super) fn on_alarm(&mut self, step: &mut Step) {
        match &mut self.membership {
            Membership::Classic(classic) => classic.on_alarm(step),
            Membership::Consumer(consumer) => consumer.on_alarm(step),
        }
        self.downgrade_if_due(step);
    }

    /// Leaves only the offsets.
    pub(super) fn delete_membership(&mut self, step: &mut Step) {
        let tombstones = match &self.membership {
            Membership::Classic(classic) => {
                Vec::from_iter(classic.is_stored().then_some(Change::Classic(None)))
            }
            Membership::Consumer(consumer) => consumer.tombstones(),
        };
        tombstones.iter().for_each(|tombstone| step.append(tombstone));
        self.membership = Membership::default();
    }

    fn join(&mut self, step: &mut Step, joiner: Joiner) -> Result<(), ResponseError> {
        if joiner.is_new && matches!(&self.membership, Membership::Consumer(it) if it.is_empty()) {
            self.delete_membership(step);
        }
        match &mut self.membership {
            Membership::Classic(classic) => classic.join(step, joiner)?,
            Membership::Consumer(consumer) if consumer.is_empty() => {
                return Err(ResponseError::UnknownMemberId);
            }
            Membership::Consumer(_)
                if !step.settings.may_upgrade && !step.settings.may_downgrade =>
            {
                return Err(ResponseError::InconsistentGroupProtocol);
            }
            Membership::Consumer(consumer) => consumer.join_classic(step, joiner)?,
        }
        self.downgrade_if_due(step);
        Ok(())
    }

    /// Makes it a consumer group first, if the request joins it.
    fn as_consumer(
        &mut self,
        step: &mut Step,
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
                false if !step.settings.may_upgrade => {
                    return Err(refusal(
                        "group.consumer.migration.policy keeps this group classic.",
                    ));
                }
                false => ConsumerGroup::records_for(classic, step.cx).ok_or(refusal(
                    "This classic group has members that are no consumers, or a custom assignor.",
                ))?,
            };
            classic.dismiss_all(step, ResponseError::RebalanceInProgress);
            self.delete_membership(step);
            self.membership = Membership::Consumer(Box::default());
            records.into_iter().for_each(|change| self.write(step, Change::Consumer(change)));
            self.restart_timers(step);
        }
        let Membership::Consumer(consumer) = &mut self.membership else {
            unreachable!("it was converted")
        };
        Ok(consumer)
    }

    fn downgrade_if_due(&mut self, step: &mut Step) {
        let Membership::Consumer(consumer) = &self.membership else { return };
        if !consumer.has_only_classic_members() || !step.settings.may_downgrade {
            return;
        }
        let stored = consumer.as_classic(step.cx);
        self.delete_membership(step);
        self.write(step, Change::Classic(Some(stored)));
        self.restart_timers(step);
        if let Membership::Classic(classic) = &mut self.membership {
            classic.rebalance(step);
        }
    }
}
