//! ConsumerGroupHeartbeat: joining, staying and leaving.

use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
        consumer_group_heartbeat_response::{Assignment, TopicPartitions},
    },
};
use ringmill_core::PartitionId;

use super::ConsumerGroup;
use crate::{
    codec::{MAX_TEXT_BYTES, text},
    group::{
        GroupSettings, Operation,
        records::{
            Client, ConsumerChange, CurrentAssignment, MemberMetadata, MemberState,
            PartitionEpochs, Partitions, by_topic,
        },
    },
    pattern::NamePattern,
};

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member that means to come back.
const LEAVE_STATIC: i32 = -2;

pub type Refusal = (ResponseError, &'static str);

const UNKNOWN_MEMBER: Refusal = (ResponseError::UnknownMemberId, "The group has no such member.");

/// What can be checked without the group.
pub fn check_heartbeat(
    settings: &GroupSettings,
    version: i16,
    request: &Request,
) -> Result<(), Refusal> {
    let require =
        |holds: bool, rule| if holds { Ok(()) } else { Err((ResponseError::InvalidRequest, rule)) };
    if !settings.has_consumer_protocol {
        return Err((
            ResponseError::UnsupportedVersion,
            "group.coordinator.rebalance.protocols lacks consumer.",
        ));
    }
    let ids = [Some(&*request.group_id), request.instance_id.as_ref(), request.rack_id.as_ref()];
    require(
        ids.into_iter().flatten().all(|id| !id.trim().is_empty()),
        "A group, instance or rack id is empty.",
    )?;
    let topics = request.subscribed_topic_names.iter().flatten().map(|name| &name.0);
    let mut texts = ids
        .into_iter()
        .flatten()
        .chain([&request.member_id])
        .chain(&request.subscribed_topic_regex)
        .chain(topics);
    require(texts.all(|it| it.len() <= MAX_TEXT_BYTES), "A string is longer than 32,767 bytes.")?;
    require(
        !request.member_id.is_empty() || version == 0 && request.member_epoch == JOIN,
        "The member id is empty.",
    )?;
    match request.member_epoch {
        JOIN => {
            require(
                request.rebalance_timeout_ms != -1,
                "The first request needs a rebalance timeout.",
            )?;
            require(
                request.topic_partitions.as_ref().is_some_and(Vec::is_empty),
                "The first request must own no partitions.",
            )?;
            let subscribes = request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some();
            require(subscribes, "The first request needs topic names or a pattern.")?
        }
        LEAVE_STATIC => {
            require(request.instance_id.is_some(), "Only a static member can leave for a while.")?
        }
        epoch => require(epoch >= LEAVE, "The member epoch is invalid.")?,
    }
    let is_offered = |name: &str| settings.assignors.iter().any(|it| it.name() == name);
    match request.server_assignor.as_deref().is_none_or(is_offered) {
        true => Ok(()),
        false => Err((
            ResponseError::UnsupportedAssignor,
            "The assignor is not among group.consumer.assignors.",
        )),
    }
}

impl ConsumerGroup {
    /// What would refuse a member, before a classic group is converted for it.
    pub fn check_pattern(&self, request: &Request) -> Result<(), Refusal> {
        let new = request
            .subscribed_topic_regex
            .as_deref()
            .filter(|it| !it.is_empty() && !self.subscriptions.has_pattern(it));
        let refusal = (
            ResponseError::InvalidRegularExpression,
            "The pattern is no RE2 expression, or is too large.",
        );
        new.map_or(Ok(()), |pattern| NamePattern::new(pattern).map(drop).map_err(|_| refusal))
    }

    pub fn heartbeat(
        &mut self,
        op: &mut Operation,
        client: Client,
        request: &Request,
    ) -> Result<Response, Refusal> {
        let drawn = request.member_id.is_empty().then(|| (op.cx.new_id)().to_string());
        let (id, epoch) = (drawn.as_deref().unwrap_or(&request.member_id), request.member_epoch);
        let response = Response::default().with_member_id(Some(text(id)));
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let ids = topics.iter().flat_map(|it| {
                it.partitions.iter().map(|&index| PartitionId { topic: it.topic_id.into(), index })
            });
            Partitions::from_iter(ids)
        });
        self.check_pattern(request)?;
        match epoch {
            JOIN => self.admit(op, id, request.instance_id.as_deref())?,
            _ => self.check_member(id, request.instance_id.as_deref())?,
        }
        match epoch {
            LEAVE => self.remove(op, id, "has left"),
            LEAVE_STATIC => self.leave_static(op, id),
            JOIN => {}
            _ => self.check_epoch(id, epoch, owned.as_ref())?,
        }
        if epoch < JOIN {
            return Ok(response.with_member_epoch(epoch));
        }

        let known = self.members.get(id).map(|member| &member.metadata);
        self.update(op, id, updated_metadata(known, client, request));
        let has_moved = self.reconcile(op, id, owned.as_ref());
        let member = self.member(id);
        member.keep_alive(op);
        if has_moved || epoch == JOIN {
            member.start_revocation_timeout(op);
        }
        // A client sends all fields again after an error, and may then have missed a reply.
        let is_full = request.rebalance_timeout_ms != -1 && owned.is_some();
        let topic = |(id, indexes): (ringmill_core::TopicId, _)| {
            TopicPartitions::default().with_topic_id(id.into()).with_partitions(indexes)
        };
        let assignment = (has_moved || is_full || epoch != member.current.epoch).then(|| {
            Assignment::default().with_topic_partitions(
                by_topic(member.current.assigned.keys()).into_iter().map(topic).collect(),
            )
        });
        Ok(response
            .with_member_epoch(member.current.epoch)
            .with_heartbeat_interval_ms(op.heartbeat_interval_ms())
            .with_assignment(assignment))
    }

    pub(super) fn check_member(&self, id: &str, instance_id: Option<&str>) -> Result<(), Refusal> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if holder != id => {
                Err((ResponseError::FencedInstanceId, "Another member has this instance id."))
            }
            Some(None) => Err(UNKNOWN_MEMBER),
            _ => self.members.contains_key(id).then_some(()).ok_or(UNKNOWN_MEMBER),
        }
    }

    pub(super) fn check_group_size(&self, op: &Operation, id: &str) -> Result<(), Refusal> {
        match self.members.len() < op.settings.consumer_max_size || self.members.contains_key(id) {
            true => Ok(()),
            false => Err((
                ResponseError::GroupMaxSizeReached,
                "The group has group.consumer.max.size members.",
            )),
        }
    }

    /// Unlike in a classic group, it is the newcomer who loses a fight for an instance id.
    fn admit(
        &mut self,
        op: &mut Operation,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), Refusal> {
        let Some(holder) = instance_id.and_then(|it| self.instances.get(it)).cloned() else {
            return self.check_group_size(op, id);
        };
        let member = &self.members[&holder];
        if member.current.epoch == LEAVE_STATIC || member.metadata.classic.is_some() {
            self.replace(op, &holder, id);
        } else if holder != id {
            return Err((
                ResponseError::UnreleasedInstanceId,
                "The member that has this instance id has not left.",
            ));
        }
        Ok(())
    }

    /// The previous epoch will do if the member has only missed a reply.
    fn check_epoch(&self, id: &str, epoch: i32, owned: Option<&Partitions>) -> Result<(), Refusal> {
        let current = &self.members[id].current;
        let owns_nothing_else =
            owned.is_some_and(|it| it.iter().all(|id| current.assigned.contains_key(id)));
        match epoch == current.epoch
            || epoch == current.previous_epoch && epoch < current.epoch && owns_nothing_else
        {
            true => Ok(()),
            false => Err((
                ResponseError::FencedMemberEpoch,
                "The member must give up its partitions and rejoin.",
            )),
        }
    }

    fn leave_static(&mut self, op: &mut Operation, id: &str) {
        let member = self.member(id);
        member.deadline = None;
        let paused = CurrentAssignment {
            epoch: LEAVE_STATIC,
            state: MemberState::Stable,
            revoking: PartitionEpochs::new(),
            ..member.current.clone()
        };
        self.write(op, ConsumerChange::CurrentAssignment(id.to_owned(), Some(paused)));
    }
}

/// An absent field is unchanged. `None` if all are, which spares a usual heartbeat the copy.
fn updated_metadata(
    known: Option<&MemberMetadata>,
    client: Client,
    request: &Request,
) -> Option<MemberMetadata> {
    let Request {
        instance_id,
        rack_id,
        subscribed_topic_names: names,
        subscribed_topic_regex: pattern,
        server_assignor,
        ..
    } = request;
    let is_bare = names.is_none()
        && [rack_id, pattern, server_assignor].iter().all(|it| it.is_none())
        && request.rebalance_timeout_ms == -1;
    if is_bare && known.is_some_and(|it| it.client == client) {
        return None;
    }
    let old = known.cloned().unwrap_or_default();
    let owned =
        |field: &Option<kafka_protocol::protocol::StrBytes>| field.as_deref().map(str::to_owned);
    Some(MemberMetadata {
        instance_id: owned(instance_id).or(old.instance_id),
        rack: owned(rack_id).or(old.rack),
        client,
        topics: names
            .as_ref()
            .map_or(old.topics, |names| names.iter().map(|it| it.to_string()).collect()),
        pattern: owned(pattern).unwrap_or(old.pattern),
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms)
            .filter(|&it| it != -1)
            .unwrap_or(old.rebalance_timeout_ms),
        assignor: owned(server_assignor).or(old.assignor),
        classic: None,
    })
}
