//! A group under the classic protocol: who is in it, and what is stored of that.
//!
//! A rebalance is not stored until it ends, so this state changes directly and its record is taken
//! from it. After a failover the group is as it was last stable or empty.

mod rebalance;
mod requests;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::describe_groups_response::{DescribedGroup, DescribedGroupMember},
};
use ringmill_core::runtime::Tick;

pub use self::requests::{JoiningMember, refuse_join, refuse_sync};
use super::{
    Operation, RequestId, embedded,
    memory::{self, MEMBER_BYTES},
    records::{Change, ClassicGroupMetadata, ClassicMemberMetadata, Client, Protocols},
};
use crate::{Topics, codec::text};

#[derive(Default)]
pub struct ClassicGroup {
    state: State,
    state_since_ms: i64,
    generation: i32,
    /// Empty until it has had a member.
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    members: BTreeMap<String, Member>,
    /// The member that has each instance id.
    instances: BTreeMap<String, String>,
    /// Ids that were handed out and not yet used, with their expiry.
    pending: BTreeMap<String, Tick>,
    /// How many members support each protocol.
    supported_protocols: BTreeMap<String, usize>,
    /// How many members wait for the reply to their JoinGroup.
    joined: usize,
    /// Members that have not sent their SyncGroup by then are removed.
    sync_deadline: Option<Tick>,
    is_stored: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Empty,
    PreparingRebalance {
        deadline: Tick,
        delay: Option<InitialDelay>,
    },
    CompletingRebalance,
    Stable,
}

/// A group that was empty waits for more members, and again for as long as they keep coming.
#[derive(Clone, Copy, PartialEq, Eq)]
struct InitialDelay {
    until: Tick,
    has_new_member: bool,
}

#[derive(Default)]
struct Member {
    instance_id: Option<String>,
    client: Client,
    rebalance_timeout_ms: i32,
    session_timeout_ms: i32,
    protocols: Protocols,
    /// It has not joined since the log was replayed, which holds only the chosen protocol.
    has_only_chosen_protocol: bool,
    assignment: Bytes,
    /// It does not count while a request is pending.
    expires_at: Tick,
    pending_request: Option<PendingRequest>,
    has_synced: bool,
}

#[derive(Clone, Copy)]
enum PendingRequest {
    Join(RequestId),
    Sync(RequestId),
}

impl Member {
    fn metadata(&self, protocol: &Option<String>) -> Bytes {
        let chosen = self.protocols.iter().find(|(name, _)| Some(name) == protocol.as_ref());
        chosen.or(self.protocols.first()).map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    fn has_joined(&self) -> bool {
        matches!(self.pending_request, Some(PendingRequest::Join(_)))
    }

    fn keep_alive(&mut self, op: &mut Operation) {
        self.expires_at = op.deadline(self.session_timeout_ms);
    }
}

impl ClassicGroup {
    pub fn restore(stored: ClassicGroupMetadata) -> ClassicGroup {
        let ClassicGroupMetadata {
            protocol_type,
            generation,
            protocol,
            leader,
            state_since_ms,
            members,
        } = stored;
        let state = if members.is_empty() { State::Empty } else { State::Stable };
        let mut group = ClassicGroup {
            state,
            state_since_ms,
            generation,
            protocol_type,
            protocol,
            leader,
            is_stored: true,
            ..Default::default()
        };
        for ClassicMemberMetadata {
            id,
            instance_id,
            client,
            rebalance_timeout_ms,
            session_timeout_ms,
            subscription,
            assignment,
        } in members
        {
            let protocols = vec![(group.protocol.clone().unwrap_or_default(), subscription)];
            let member = Member {
                instance_id,
                client,
                rebalance_timeout_ms,
                session_timeout_ms,
                protocols,
                has_only_chosen_protocol: true,
                assignment,
                ..Member::default()
            };
            group.insert(id, member);
        }
        group
    }

    pub fn snapshot(&self) -> ClassicGroupMetadata {
        let member = |(id, member): (&String, &Member)| ClassicMemberMetadata {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            client: member.client.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            session_timeout_ms: member.session_timeout_ms,
            subscription: member.metadata(&self.protocol),
            assignment: member.assignment.clone(),
        };
        ClassicGroupMetadata {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_since_ms: self.state_since_ms,
            members: self.members.iter().map(member).collect(),
        }
    }

    pub fn has_member(&self, id: &str, instance_id: Option<&str>) -> bool {
        self.members.contains_key(id)
            || instance_id.is_some_and(|it| self.instances.contains_key(it))
    }

    pub fn memory_bytes(&self) -> usize {
        let of_member = |(id, it): (&String, &Member)| {
            let ids = 2 * (id.len() + it.instance_id.as_ref().map_or(0, String::len));
            let data = memory::of_protocols(&it.protocols) + it.assignment.len();
            MEMBER_BYTES + ids + it.client.id.len() + data
        };
        let pending = self.pending.keys().map(|id| MEMBER_BYTES + id.len());
        self.protocol_type.len() + self.members.iter().map(of_member).chain(pending).sum::<usize>()
    }

    pub fn exists(&self) -> bool {
        self.is_stored || !self.is_unused()
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub fn is_unused(&self) -> bool {
        self.is_empty() && self.pending.is_empty()
    }

    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub fn empty_since_ms(&self) -> Option<i64> {
        self.is_empty().then_some(self.state_since_ms)
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn protocols_of(&self, member_id: &str) -> Protocols {
        self.members[member_id].protocols.clone()
    }

    pub fn state_name(&self) -> &'static str {
        match self.state {
            State::Empty => "Empty",
            State::PreparingRebalance { .. } => "PreparingRebalance",
            State::CompletingRebalance => "CompletingRebalance",
            State::Stable => "Stable",
        }
    }

    /// `None` if its members' metadata does not say.
    pub fn subscribed_topics(&self, known: &dyn Topics) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let metadata = (self.protocol_type == embedded::CONSUMER)
                .then(|| member.metadata(&self.protocol))?;
            topics.append(&mut embedded::subscription(&metadata, known)?.topics);
        }
        Some(topics)
    }

    pub fn describe(&self) -> DescribedGroup {
        let is_stable = self.state == State::Stable;
        let if_stable = |bytes| if is_stable { bytes } else { Bytes::new() };
        let member = |(id, member): (&String, &Member)| {
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_client_id(text(&member.client.id))
                .with_client_host(text(&member.client.host))
                .with_member_metadata(if_stable(member.metadata(&self.protocol)))
                .with_member_assignment(if_stable(member.assignment.clone()))
        };
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_protocol_type(text(&self.protocol_type))
            .with_protocol_data(text(
                self.protocol.as_deref().filter(|_| is_stable).unwrap_or_default(),
            ))
            .with_members(self.members.iter().map(member).collect())
    }

    pub fn restart_timers(&mut self, op: &mut Operation) {
        self.members.values_mut().for_each(|member| member.keep_alive(op));
    }

    /// Answers every pending request with `error`.
    pub fn dismiss_all(&mut self, op: &mut Operation, error: ResponseError) {
        self.members.iter_mut().for_each(|(id, member)| dismiss(op, id, member, error));
        self.joined = 0;
    }

    fn store(&mut self, op: &mut Operation) {
        op.append(&Change::Classic(Some(self.snapshot())));
        self.is_stored = true;
    }

    fn enter(&mut self, op: &Operation, state: State) {
        (self.state, self.state_since_ms) = (state, op.cx.wall_clock_ms);
    }

    fn insert(&mut self, id: String, member: Member) {
        member
            .protocols
            .iter()
            .for_each(|(name, _)| *self.supported_protocols.entry(name.clone()).or_default() += 1);
        self.instances.extend(member.instance_id.clone().map(|instance| (instance, id.clone())));
        self.joined += usize::from(member.has_joined());
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
    }

    /// Takes a member out, and answers its pending request with `error`. It may be put back.
    fn extract(&mut self, op: &mut Operation, id: &str, error: ResponseError) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        for (name, _) in &member.protocols {
            match self.supported_protocols.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.supported_protocols.remove(name)),
            }
        }
        member.instance_id.iter().for_each(|instance| drop(self.instances.remove(instance)));
        self.joined -= usize::from(member.has_joined());
        dismiss(op, id, &mut member, error);
        Some(member)
    }

    fn is_spoken_by_all(&self, protocol: &str) -> bool {
        self.supported_protocols.get(protocol).copied().unwrap_or(0) == self.members.len()
    }

    fn check_member(&self, id: &str, instance_id: Option<&str>) -> Result<(), ResponseError> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if holder != id => Err(ResponseError::FencedInstanceId),
            Some(None) => Err(ResponseError::UnknownMemberId),
            _ => self.members.contains_key(id).then_some(()).ok_or(ResponseError::UnknownMemberId),
        }
    }

    /// Gives the member if it belongs to this generation.
    fn current_member(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<&mut Member, ResponseError> {
        self.check_member(id, instance_id)?;
        self.members
            .get_mut(id)
            .filter(|_| generation == self.generation)
            .ok_or(ResponseError::IllegalGeneration)
    }
}

fn dismiss(op: &mut Operation, id: &str, member: &mut Member, error: ResponseError) {
    match member.pending_request.take() {
        Some(PendingRequest::Join(request_id)) => op.reply(request_id, refuse_join(id, error)),
        Some(PendingRequest::Sync(request_id)) => op.reply(request_id, refuse_sync(error)),
        None => return,
    }
    member.keep_alive(op);
}
