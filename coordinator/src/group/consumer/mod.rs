//! A group under the consumer protocol (KIP-848). All that lasts changes through `replay`.
//!
//! A change of members, subscriptions or topics raises the group's epoch. An assignor then computes
//! a target for that epoch, and each member moves towards its part with its own heartbeats.

mod assignors;
mod classic_members;
mod heartbeat;
mod reconciliation;
mod subscriptions;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::{
    ResponseError,
    messages::consumer_group_describe_response::{self as described, DescribedGroup},
};
use ringmill_core::{
    PartitionId,
    runtime::Tick,
    summary::{Listing, Quoted},
};

pub use self::heartbeat::{Refusal, check_heartbeat};
use self::{assignors::Subscriber, subscriptions::Subscriptions};
use super::{
    Assignor, GroupSettings, Operation,
    memory::{self, MEMBER_BYTES, NAME_BYTES, PARTITION_BYTES},
    offsets::Committer,
    reasons,
    records::{
        Change, ConsumerChange, CurrentAssignment, MemberMetadata, MemberState, Partitions,
        by_topic,
    },
};
use crate::{Context, Topics, codec::text};

#[derive(Default)]
pub struct ConsumerGroup {
    epoch: i32,
    topics_hash: i64,
    target_epoch: i32,
    target_ms: i64,
    members: BTreeMap<String, Member>,
    targets: BTreeMap<String, Partitions>,
    /// The member that has each instance id.
    instances: BTreeMap<String, String>,
    /// How many members own each partition. More than one only during a replay.
    owners: BTreeMap<PartitionId, u32>,
    classic_members: usize,
    subscriptions: Subscriptions,
    /// For the log: what has raised the epoch since the last target. It is not stored.
    reasons: Listing,
}

#[derive(Default)]
struct Member {
    metadata: MemberMetadata,
    current: CurrentAssignment,
    expires_at: Tick,
    /// It is removed unless it has done its part of a rebalance by then.
    deadline: Option<Tick>,
}

impl Member {
    fn keep_alive(&mut self, op: &mut Operation) {
        let own = self.metadata.classic.as_ref().map(|&(session_timeout_ms, _)| session_timeout_ms);
        self.expires_at = op.deadline(own.unwrap_or_else(|| op.session_timeout_ms()));
    }

    fn start_revocation_timeout(&mut self, op: &mut Operation) {
        let is_revoking = self.current.state == MemberState::UnrevokedPartitions;
        self.deadline = is_revoking.then(|| op.deadline(self.metadata.rebalance_timeout_ms));
    }
}

impl ConsumerGroup {
    /// The tombstone of the epoch is for the caller, who drops the group.
    pub fn replay(&mut self, change: ConsumerChange) {
        match change {
            ConsumerChange::Epoch(it) => (self.epoch, self.topics_hash) = it.unwrap_or_default(),
            ConsumerChange::TargetEpoch(it) => {
                (self.target_epoch, self.target_ms) = it.unwrap_or_default()
            }
            ConsumerChange::Target(id, Some(target)) => drop(self.targets.insert(id, target)),
            ConsumerChange::Target(id, None) => drop(self.targets.remove(&id)),
            ConsumerChange::MemberMetadata(id, Some(metadata)) => self.set_metadata(id, metadata),
            ConsumerChange::CurrentAssignment(id, Some(current)) => self.set_current(id, current),
            ConsumerChange::MemberMetadata(id, None)
            | ConsumerChange::CurrentAssignment(id, None) => {
                self.set_current(id.clone(), CurrentAssignment::default());
                self.set_metadata(id.clone(), MemberMetadata::default());
                self.members.remove(&id);
            }
        }
    }

    pub fn target_epoch(&self) -> i32 {
        self.target_epoch
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn has_member(&self, id: &str, instance_id: Option<&str>) -> bool {
        self.members.contains_key(id)
            || instance_id.is_some_and(|it| self.instances.contains_key(it))
    }

    pub fn memory_bytes(&self) -> usize {
        let of_member = |(id, Member { metadata, current, .. }): (&String, &Member)| {
            let texts = [&metadata.instance_id, &metadata.rack].into_iter().flatten();
            let texts =
                texts.chain([id, &metadata.client.id, &metadata.pattern]).chain(&metadata.topics);
            let protocols = metadata.classic.iter().map(|(_, it)| memory::of_protocols(it));
            let held = current.assigned.len() + current.revoking.len();
            let own = texts.map(|text| 2 * (NAME_BYTES + text.len())).chain(protocols);
            MEMBER_BYTES + 2 * held * PARTITION_BYTES + own.sum::<usize>()
        };
        let targets = self.targets.values().map(|target| target.len() * PARTITION_BYTES);
        self.subscriptions.memory_bytes()
            + self.members.iter().map(of_member).chain(targets).sum::<usize>()
    }

    /// The last member's departure gives the group its last target.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.is_empty().then_some(self.target_ms)
    }

    pub fn has_only_classic_members(&self) -> bool {
        !self.is_empty() && self.classic_members == self.members.len()
    }

    pub fn subscribed_topics(&mut self, known: &dyn Topics) -> BTreeSet<String> {
        self.subscriptions.resolve(known);
        self.subscriptions.all().into_iter().map(str::to_owned).collect()
    }

    /// They remove all of the group's records, the epoch last.
    pub fn tombstones(&self) -> Vec<Change> {
        let ids = BTreeSet::from_iter(self.members.keys().chain(self.targets.keys()));
        let group = [ConsumerChange::TargetEpoch(None), ConsumerChange::Epoch(None)];
        ids.into_iter()
            .flat_map(|id| member_tombstones(id))
            .chain(group)
            .map(Change::Consumer)
            .collect()
    }

    pub fn state_name(&self) -> &'static str {
        let is_reconciled = |it: &Member| {
            it.current.state == MemberState::Stable && it.current.epoch == self.target_epoch
        };
        match () {
            () if self.is_empty() => "Empty",
            () if self.epoch > self.target_epoch => "Assigning",
            () if self.members.values().all(is_reconciled) => "Stable",
            () => "Reconciling",
        }
    }

    pub fn describe(&self, cx: &Context, settings: &GroupSettings) -> DescribedGroup {
        let assignment = |partitions: &mut dyn Iterator<Item = &PartitionId>| {
            let topic = |(id, indexes)| {
                let named = described::TopicPartitions::default()
                    .with_topic_name(text(cx.topics.name(id)?).into());
                Some(named.with_topic_id(id.into()).with_partitions(indexes))
            };
            described::Assignment::default()
                .with_topic_partitions(by_topic(partitions).into_iter().filter_map(topic).collect())
        };
        let member = |(id, Member { metadata, current, .. }): (&String, &Member)| {
            described::Member::default()
                .with_member_id(text(id))
                .with_instance_id(metadata.instance_id.as_deref().map(text))
                .with_rack_id(metadata.rack.as_deref().map(text))
                .with_member_epoch(current.epoch)
                .with_client_id(text(&metadata.client.id))
                .with_client_host(text(&metadata.client.host))
                .with_subscribed_topic_names(
                    metadata.topics.iter().map(|it| text(it).into()).collect(),
                )
                .with_subscribed_topic_regex(Some(text(&metadata.pattern)))
                .with_assignment(assignment(&mut current.assigned.keys()))
                .with_target_assignment(assignment(&mut self.targets.get(id).into_iter().flatten()))
                .with_member_type(metadata.classic.is_none().into())
        };
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor(settings).name().into())
            .with_members(self.members.iter().map(member).collect())
    }

    pub fn check_reader(&self, id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(id).ok_or(ResponseError::UnknownMemberId)?;
        match member.metadata.classic {
            _ if epoch == member.current.epoch => Ok(()),
            Some(_) => Err(ResponseError::IllegalGeneration),
            None => Err(ResponseError::StaleMemberEpoch),
        }
    }

    /// An older epoch will do for the partitions that the member has held since then (KIP-1251).
    pub fn check_committer<'a>(
        &self,
        committer: &Committer,
        mut partitions: impl Iterator<Item = &'a PartitionId>,
    ) -> Result<(), ResponseError> {
        let Member { metadata, current, .. } =
            self.members.get(committer.member_id).ok_or(ResponseError::UnknownMemberId)?;
        if metadata.classic.is_none() && !committer.knows_member_epochs {
            return Err(ResponseError::UnsupportedVersion);
        }
        let has_held = |id| {
            current
                .assigned
                .get(id)
                .or(current.revoking.get(id))
                .is_some_and(|&since| since <= committer.epoch)
        };
        match metadata.classic.is_none()
            && committer.epoch < current.epoch
            && partitions.all(has_held)
        {
            true => Ok(()),
            false => self.check_reader(committer.member_id, committer.epoch),
        }
    }

    pub fn restart_timers(&mut self, op: &mut Operation) {
        for member in self.members.values_mut() {
            member.keep_alive(op);
            member.start_revocation_timeout(op);
        }
    }

    pub fn on_timeout(&mut self, op: &mut Operation) {
        let due_at = |member: &Member| {
            member.deadline.map_or(member.expires_at, |it| it.min(member.expires_at))
        };
        let too_slow = "did not give up partitions within the rebalance timeout";
        for (is_silent, reason) in [(true, reasons::SESSION_TIMEOUT), (false, too_slow)] {
            let gone = self.members.iter().filter(|(_, member)| {
                due_at(member) <= op.cx.now && is_silent == (member.expires_at <= op.cx.now)
            });
            let named = gone.clone().map(|(id, it)| reasons::member(id, &it.metadata.client));
            reasons::log_removal(op.group_id, &named.collect(), reason);
            for id in Vec::from_iter(gone.map(|(id, _)| id.clone())) {
                self.remove(op, &id, "has timed out");
            }
        }
        self.members.values().for_each(|member| _ = op.wake_at(due_at(member)));
    }

    fn write(&mut self, op: &mut Operation, change: ConsumerChange) {
        let change = Change::Consumer(change);
        op.append(&change);
        let Change::Consumer(change) = change else { unreachable!("it was just wrapped") };
        self.replay(change);
    }

    fn remove(&mut self, op: &mut Operation, id: &str, deed: &str) {
        self.reasons.push(reasons::by_member(id, &self.members[id].metadata.client, deed, None));
        member_tombstones(id).into_iter().for_each(|change| self.write(op, change));
        self.refresh(op, true);
        if self.is_empty() {
            self.retarget(op, false);
        }
    }

    /// Gives a static member's records to the process that takes its place.
    fn replace(&mut self, op: &mut Operation, predecessor: &str, id: &str) {
        let Member { metadata, current, .. } = &self.members[predecessor];
        let held = current.assigned.keys().map(|&partition| (partition, 0));
        let changes = [
            ConsumerChange::MemberMetadata(id.to_owned(), Some(metadata.clone())),
            ConsumerChange::Target(
                id.to_owned(),
                Some(self.targets.get(predecessor).cloned().unwrap_or_default()),
            ),
            ConsumerChange::CurrentAssignment(
                id.to_owned(),
                Some(CurrentAssignment {
                    assigned: held.collect(),
                    ..CurrentAssignment::default()
                }),
            ),
        ];
        member_tombstones(predecessor).into_iter().chain(changes).for_each(|it| self.write(op, it));
    }

    /// Stores what a member says of itself, and brings the target up to date.
    fn update(&mut self, op: &mut Operation, id: &str, metadata: Option<MemberMetadata>) {
        let known = self.members.get(id).map(|member| &member.metadata);
        let metadata = metadata.filter(|metadata| known != Some(metadata));
        let bears_on_target = |new: &MemberMetadata| {
            known.is_none_or(|old| {
                (&old.topics, &old.pattern, &old.assignor)
                    != (&new.topics, &new.pattern, &new.assignor)
            })
        };
        let has_news = metadata.as_ref().is_some_and(bears_on_target);
        if let Some(new) = metadata.as_ref().filter(|_| has_news) {
            let deed = known.map_or("has joined", |_| "has changed its subscription");
            self.reasons.push(reasons::by_member(id, &new.client, deed, None));
        }
        if metadata.is_some() {
            self.write(op, ConsumerChange::MemberMetadata(id.to_owned(), metadata));
        }
        self.refresh(op, has_news);
        // A classic member would rejoin again and again until the target is there.
        self.retarget(op, self.members[id].metadata.classic.is_none());
    }

    /// Raises the epoch if the subscribed topics have changed, or anyway.
    fn refresh(&mut self, op: &mut Operation, has_news: bool) {
        let hash = self.subscriptions.resolve(op.cx.topics);
        if has_news || hash != self.topics_hash {
            if !has_news {
                self.reasons.push("a subscribed topic was created, has grown or was deleted");
            }
            self.write(op, ConsumerChange::Epoch(Some((self.epoch.saturating_add(1), hash))));
        }
    }

    /// `may_wait` keeps a burst of joins from costing one assignment each.
    fn retarget(&mut self, op: &mut Operation, may_wait: bool) {
        let age_ms = op.cx.wall_clock_ms - self.target_ms;
        let is_fresh =
            (0..op.assignment_interval_ms()).contains(&age_ms) && !self.targets.is_empty();
        if self.target_epoch >= self.epoch || may_wait && is_fresh {
            return;
        }
        let nothing = Partitions::new();
        let subscriber = |(id, member): (&String, &Member)| Subscriber {
            rank: (
                member.metadata.instance_id.is_none(),
                member.metadata.instance_id.clone().unwrap_or(id.clone()),
            ),
            topics: self
                .subscriptions
                .of(&member.metadata)
                .filter_map(|it| op.cx.topics.find(it))
                .collect(),
            current: self.targets.get(id).unwrap_or(&nothing),
        };
        let subscribers = Vec::from_iter(self.members.iter().map(subscriber));
        let targets = assignors::assign(self.assignor(op.settings), &subscribers);
        let changed = self
            .members
            .keys()
            .zip(targets)
            .filter(|(id, target)| self.targets.get(*id) != Some(target));
        for change in
            Vec::from_iter(changed.map(|(id, it)| ConsumerChange::Target(id.clone(), Some(it))))
        {
            self.write(op, change);
        }
        self.write(op, ConsumerChange::TargetEpoch(Some((self.epoch, op.cx.wall_clock_ms))));
        let mut reasons = std::mem::take(&mut self.reasons);
        if reasons.is_empty() {
            reasons.push("one was due when this coordinator took over");
        }
        let (group, epoch, members) = (Quoted(op.group_id), self.epoch, self.members.len());
        tracing::info!(%group, epoch, members, "a group has a new assignment, as {reasons}");
    }

    /// Moves a member one step towards its target. Says whether it has moved.
    fn reconcile(&mut self, op: &mut Operation, id: &str, owned: Option<&Partitions>) -> bool {
        let (nothing, is_free) =
            (Partitions::new(), |id: &PartitionId| !self.owners.contains_key(id));
        let target = (self.target_epoch, self.targets.get(id).unwrap_or(&nothing));
        let Some(next) = self.members[id].current.next(target, owned, is_free) else {
            return false;
        };
        self.write(op, ConsumerChange::CurrentAssignment(id.to_owned(), Some(next)));
        true
    }

    /// The one that most members ask for.
    fn assignor(&self, settings: &GroupSettings) -> Assignor {
        let votes = |assignor: &Assignor| {
            self.members
                .values()
                .filter(|it| it.metadata.assignor.as_deref() == Some(assignor.name()))
                .count()
        };
        settings.assignors.iter().copied().rev().max_by_key(votes).expect("there is a default")
    }

    fn member(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("it was checked or added")
    }

    fn set_metadata(&mut self, id: String, metadata: MemberMetadata) {
        let member = self.members.entry(id.clone()).or_default();
        let old = std::mem::replace(&mut member.metadata, metadata);
        let new = &member.metadata;
        self.subscriptions.exchange(&old, new);
        self.classic_members = self.classic_members + usize::from(new.classic.is_some())
            - usize::from(old.classic.is_some());
        if let Some(instance) = old.instance_id.filter(|it| self.instances.get(it) == Some(&id)) {
            self.instances.remove(&instance);
        }
        self.instances.extend(new.instance_id.clone().map(|instance| (instance, id)));
    }

    fn set_current(&mut self, id: String, current: CurrentAssignment) {
        current.held().for_each(|&id| *self.owners.entry(id).or_default() += 1);
        let old = std::mem::replace(&mut self.members.entry(id).or_default().current, current);
        for partition in old.held() {
            match self.owners.get_mut(partition) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.owners.remove(partition)),
            }
        }
    }
}

fn member_tombstones(id: &str) -> [ConsumerChange; 3] {
    let id = || id.to_owned();
    [
        ConsumerChange::CurrentAssignment(id(), None),
        ConsumerChange::Target(id(), None),
        ConsumerChange::MemberMetadata(id(), None),
    ]
}
