//! A share group (KIP-932): its members, of which a partition may have many, and the stored state
//! of each partition that it reads.

mod assignor;
mod offsets;

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{
        ShareGroupHeartbeatRequest as Request, ShareGroupHeartbeatResponse as Response,
        share_group_describe_response::{self as described, DescribedGroup},
        share_group_heartbeat_response::{Assignment, TopicPartitions},
    },
};
use ringmill_core::{PartitionId, TopicId};

pub use self::offsets::{
    Position, alter_offsets, delete_offsets, growth_by_partitions, positions, read_state,
    write_state,
};
use super::{
    Group, Groups, Membership, Operation,
    memory::{NAME_BYTES, TOPIC_BYTES},
    reconciler::{Beat, JOIN, Kind, LEAVE, Member, Reconciler, Refusal, check_ids, require},
    records::{Change, Client, MemberChange, MemberMetadata, Partitions, by_topic},
    settings::GroupType,
    subscriptions::Subscriptions,
};
use crate::{
    Context, MemoryGrowth, Topics,
    codec::text,
    share::{Ledger, LedgerRecord},
};

pub(super) type ShareGroup = Reconciler<Shares>;

#[derive(Default)]
pub(super) struct Shares {
    subscriptions: Subscriptions,
    ledgers: BTreeMap<PartitionId, Ledger>,
}

impl Kind for Shares {
    type Unit = PartitionId;
    const TYPE: GroupType = GroupType::Share;

    fn record(change: MemberChange<PartitionId>) -> Change {
        Change::Share(change)
    }

    fn exchange(&mut self, old: &MemberMetadata, new: &MemberMetadata) {
        self.subscriptions.exchange(old, new);
    }

    fn resolve(&mut self, op: &Operation) -> i64 {
        self.subscriptions.resolve(op.cx.topics)
    }

    fn assign(group: &ShareGroup, op: &Operation) -> Vec<Partitions> {
        let nothing = Partitions::new();
        let member = |(id, member): (&String, &Member<PartitionId>)| {
            let topics = member.metadata.topics.iter().filter_map(|it| op.cx.topics.find(it));
            (topics.collect(), group.targets.get(id).unwrap_or(&nothing))
        };
        assignor::assign(&Vec::from_iter(group.members.iter().map(member)))
    }

    fn is_free(_: &ShareGroup, _: &str, _: &PartitionId) -> bool {
        true
    }

    fn memory_bytes(&self) -> usize {
        self.ledgers.values().map(|it| TOPIC_BYTES + it.memory_bytes()).sum()
    }

    fn tombstones(&self) -> Vec<Change> {
        let of_ledger = |(&id, ledger): (&PartitionId, &Ledger)| {
            ledger.replacement(None).into_iter().map(move |it| Change::Ledger(id, it))
        };
        self.ledgers.iter().flat_map(of_ledger).collect()
    }
}

impl Shares {
    pub fn has_offsets(&self) -> bool {
        !self.ledgers.is_empty()
    }

    pub fn replay(&mut self, id: PartitionId, record: LedgerRecord) {
        let ledger = self.ledgers.entry(id).or_default();
        ledger.replay(record);
        if ledger.is_void() {
            self.ledgers.remove(&id);
        }
    }

    /// By topic: each partition's index, and the offset from which its lag counts.
    pub fn progress(&self, topics: &dyn Topics) -> Vec<(String, Vec<(i32, i64)>)> {
        let of_topic = |(topic, indexes): (TopicId, Vec<i32>)| {
            let progress =
                |index| Some((index, self.ledgers[&PartitionId { topic, index }].progress()?));
            Some((
                topics.name(topic)?.to_owned(),
                indexes.into_iter().filter_map(progress).collect(),
            ))
        };
        by_topic(self.ledgers.keys()).into_iter().filter_map(of_topic).collect()
    }

    /// Gives those that it has dropped.
    pub fn drop_partitions(
        &mut self,
        op: &mut Operation,
        is_unwanted: impl Fn(&PartitionId) -> bool,
    ) -> Vec<PartitionId> {
        let unwanted = Vec::from_iter(self.ledgers.keys().copied().filter(is_unwanted));
        unwanted.iter().for_each(|&id| self.replace(op, id, None));
        unwanted
    }

    /// Gives a partition a new state epoch and start offset, or removes it.
    fn replace(&mut self, op: &mut Operation, id: PartitionId, new: Option<(i32, i64)>) {
        for record in self.ledgers.entry(id).or_default().replacement(new) {
            op.append(&Change::Ledger(id, record.clone()));
            self.replay(id, record);
        }
    }
}

/// `creates` makes one under an id that no group has.
fn share_group(group: &mut Group, creates: bool) -> Result<&mut ShareGroup, Refusal> {
    let exists = group.exists();
    if !exists && creates {
        group.membership = Membership::Share(Box::default());
    }
    match &mut group.membership {
        Membership::Share(share) => Ok(share),
        _ if exists => Err((ResponseError::GroupIdNotFound, GroupType::Share.mismatch_message())),
        _ => Err((ResponseError::GroupIdNotFound, "There is no such group.")),
    }
}

pub fn heartbeat(groups: &mut Groups, cx: &Context, client: Client, request: &Request) -> Response {
    let outcome = check_heartbeat(request).and_then(|()| {
        groups.with_group(cx, &request.group_id, |group, op| {
            if !group.exists() && request.member_epoch != JOIN {
                // A member that has been removed rejoins on this error, and gives up on the other.
                return Err((ResponseError::UnknownMemberId, "There is no such share group."));
            }
            beat(share_group(group, true)?, op, client, request)
        })
    });
    outcome.unwrap_or_else(|(error, reason)| {
        Response::default().with_error_code(error.code()).with_error_message(Some(reason.into()))
    })
}

pub fn growth_by_heartbeat(groups: &Groups, request: &Request) -> MemoryGrowth {
    let names = request.subscribed_topic_names.iter().flatten();
    let bytes = names.map(|name| 2 * (NAME_BYTES + name.len())).sum();
    groups.growth_by_member(&request.group_id, (&request.member_id, None), bytes)
}

fn check_heartbeat(request: &Request) -> Result<(), Refusal> {
    let topics = request.subscribed_topic_names.iter().flatten().map(|name| &name.0);
    let ids = [Some(&*request.group_id), request.rack_id.as_ref(), None];
    check_ids(ids, topics.clone().chain([&request.member_id]))?;
    require(!request.member_id.trim().is_empty(), "The member id is empty.")?;
    require(request.member_epoch >= LEAVE, "The member epoch is invalid.")?;
    require(request.member_epoch != JOIN || topics.count() > 0, "The first request needs topics.")
}

fn beat(
    group: &mut ShareGroup,
    op: &mut Operation,
    client: Client,
    request: &Request,
) -> Result<Response, Refusal> {
    let (id, epoch) = (request.member_id.as_str(), request.member_epoch);
    let response = Response::default().with_member_id(Some(text(id)));
    // A member has nothing to give up before it moves on.
    let beat = Beat { id, epoch, instance_id: None, owned: Some(&Partitions::new()) };
    if !group.receive(op, &beat)? {
        return Ok(response.with_member_epoch(epoch));
    }
    let (known, names) = (group.members.get(id), request.subscribed_topic_names.as_ref());
    let is_bare = names.is_none() && request.rack_id.is_none();
    let metadata = (!is_bare || known.is_none_or(|it| it.metadata.client != client)).then(|| {
        let old = known.map(|it| it.metadata.clone()).unwrap_or_default();
        MemberMetadata {
            rack: request.rack_id.as_deref().map(str::to_owned).or(old.rack),
            client,
            topics: names.map_or(old.topics, |all| all.iter().map(|it| it.to_string()).collect()),
            ..MemberMetadata::default()
        }
    });
    // A client sends all fields again after an error, and may then have missed a reply.
    let sends_assignment = group.advance(op, &beat, metadata) || names.is_some();
    let current = &group.members[id].current;
    let topic = |(id, indexes): (TopicId, _)| {
        TopicPartitions::default().with_topic_id(id.into()).with_partitions(indexes)
    };
    let assignment = sends_assignment.then(|| {
        let topics = by_topic(current.assigned.keys()).into_iter().map(topic);
        Assignment::default().with_topic_partitions(topics.collect())
    });
    Ok(response
        .with_member_epoch(current.epoch)
        .with_heartbeat_interval_ms(op.heartbeat_interval_ms(GroupType::Share))
        .with_assignment(assignment))
}

/// `None` unless it is a share group.
pub fn describe(groups: &Groups, cx: &Context, group_id: &str) -> Option<DescribedGroup> {
    let group = find(groups, group_id)?;
    let topic = |(id, indexes): (TopicId, _)| {
        let named =
            described::TopicPartitions::default().with_topic_name(text(cx.topics.name(id)?).into());
        Some(named.with_topic_id(id.into()).with_partitions(indexes))
    };
    let member = |(id, Member { metadata, current, .. }): (&String, &Member<PartitionId>)| {
        let topics = by_topic(current.assigned.keys()).into_iter().filter_map(topic);
        described::Member::default()
            .with_member_id(text(id))
            .with_rack_id(metadata.rack.as_deref().map(text))
            .with_member_epoch(current.epoch)
            .with_client_id(text(&metadata.client.id))
            .with_client_host(text(&metadata.client.host))
            .with_subscribed_topic_names(metadata.topics.iter().map(|it| text(it).into()).collect())
            .with_assignment(
                described::Assignment::default().with_topic_partitions(topics.collect()),
            )
    };
    let described = DescribedGroup::default()
        .with_group_state(group.state_name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.target_epoch)
        .with_assignor_name("simple".into());
    Some(described.with_members(group.members.iter().map(member).collect()))
}

fn find<'a>(groups: &'a Groups, group_id: &str) -> Option<&'a ShareGroup> {
    match &groups.groups.get(group_id)?.membership {
        Membership::Share(share) => Some(share),
        _ => None,
    }
}
