//! ConsumerGroupHeartbeat: joining, staying and leaving.

use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
        consumer_group_heartbeat_response::{Assignment, TopicPartitions},
    },
};
use ringmill_core::PartitionId;

use super::{ConsumerGroup, Consumers};
use crate::{
    codec::text,
    group::{
        GroupSettings, Operation,
        reconciler::{Beat, JOIN, Kind, LEAVE, LEAVE_STATIC, Refusal, check_ids, require},
        records::{Client, MemberMetadata, Partitions, by_topic},
    },
    pattern::NamePattern,
};

/// What can be checked without the group.
pub fn check_heartbeat(
    settings: &GroupSettings,
    version: i16,
    request: &Request,
) -> Result<(), Refusal> {
    if !settings.has_consumer_protocol {
        return Err((
            ResponseError::UnsupportedVersion,
            "group.coordinator.rebalance.protocols lacks consumer.",
        ));
    }
    let ids = [Some(&*request.group_id), request.instance_id.as_ref(), request.rack_id.as_ref()];
    let topics = request.subscribed_topic_names.iter().flatten().map(|name| &name.0);
    check_ids(ids, topics.chain([&request.member_id]).chain(&request.subscribed_topic_regex))?;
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
            .filter(|it| !it.is_empty() && !self.kind.subscriptions.has_pattern(it));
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
        let instance_id = request.instance_id.as_deref();
        let beat = Beat { id, epoch, instance_id, owned: owned.as_ref() };
        if !self.receive(op, &beat)? {
            return Ok(response.with_member_epoch(epoch));
        }

        let known = self.members.get(id).map(|member| &member.metadata);
        let has_news = self.advance(op, &beat, updated_metadata(known, client, request));
        let member = &self.members[id];
        // A client sends all fields again after an error, and may then have missed a reply.
        let is_full = request.rebalance_timeout_ms != -1 && owned.is_some();
        let topic = |(id, indexes): (ringmill_core::TopicId, _)| {
            TopicPartitions::default().with_topic_id(id.into()).with_partitions(indexes)
        };
        let assignment = (has_news || is_full).then(|| {
            Assignment::default().with_topic_partitions(
                by_topic(member.current.assigned.keys()).into_iter().map(topic).collect(),
            )
        });
        Ok(response
            .with_member_epoch(member.current.epoch)
            .with_heartbeat_interval_ms(op.heartbeat_interval_ms(Consumers::TYPE))
            .with_assignment(assignment))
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
        process: None,
    })
}
