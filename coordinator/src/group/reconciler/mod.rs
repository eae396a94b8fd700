//! The members of a consumer, share or Streams group, where the broker assigns. All that lasts
//! changes through `replay`.
//!
//! A change of members, subscriptions or topics raises the group's epoch. An assignor then computes
//! a target for that epoch, and each member moves towards its part with its own heartbeats.

mod heartbeat;
mod step;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use ringmill_core::{
    runtime::Tick,
    summary::{Listing, Quoted},
};

pub use self::heartbeat::{Beat, JOIN, LEAVE, LEAVE_STATIC, Refusal, check_ids, require};
use super::{
    Operation,
    memory::{self, MEMBER_BYTES, NAME_BYTES, PARTITION_BYTES},
    offsets::Committer,
    reasons,
    records::{Change, CurrentAssignment, MemberChange, MemberMetadata, MemberState},
    settings::GroupType,
};

/// What sets one type of group apart, and its state beside its members.
pub trait Kind: Default {
    /// What is assigned: a partition or a task.
    type Unit: Clone + Ord;
    const TYPE: GroupType;
    /// For the log: what a new hash from [`Kind::resolve`] means.
    const HASH_REASON: &str = "a subscribed topic was created, has grown or was deleted";

    fn record(change: MemberChange<Self::Unit>) -> Change;
    /// Takes in that one member has changed what it says of itself.
    fn exchange(&mut self, _old: &MemberMetadata, _new: &MemberMetadata) {}
    /// A hash of all that the target depends on, but for the members.
    fn resolve(&mut self, op: &Operation) -> i64;
    /// One target for each member, in order.
    fn assign(group: &Reconciler<Self>, op: &Operation) -> Vec<BTreeSet<Self::Unit>>;
    /// Whether no other member holds what keeps this one from taking `unit`.
    fn is_free(group: &Reconciler<Self>, id: &str, unit: &Self::Unit) -> bool;
    fn memory_bytes(&self) -> usize;
    /// They remove its own records.
    fn tombstones(&self) -> Vec<Change> {
        Vec::new()
    }
    fn is_ready(&self) -> bool {
        true
    }
}

pub struct Reconciler<K: Kind> {
    pub kind: K,
    pub epoch: i32,
    topics_hash: i64,
    pub target_epoch: i32,
    target_ms: i64,
    pub members: BTreeMap<String, Member<K::Unit>>,
    pub targets: BTreeMap<String, BTreeSet<K::Unit>>,
    /// The member that has each instance id.
    pub instances: BTreeMap<String, String>,
    /// How many members hold each unit.
    pub owners: BTreeMap<K::Unit, u32>,
    /// Counts the changes since it was loaded.
    pub revision: u64,
    /// For the log: what has raised the epoch since the last target. It is not stored.
    reasons: Listing,
}

pub struct Member<U> {
    pub metadata: MemberMetadata,
    pub current: CurrentAssignment<U>,
    expires_at: Tick,
    /// It is removed unless it has done its part of a rebalance by then.
    pub deadline: Option<Tick>,
}

impl<K: Kind> Default for Reconciler<K> {
    fn default() -> Self {
        let (kind, epoch, topics_hash, target_epoch, target_ms) = Default::default();
        let (members, targets, instances, owners, revision, reasons) = Default::default();
        Reconciler {
            kind,
            epoch,
            topics_hash,
            target_epoch,
            target_ms,
            members,
            targets,
            instances,
            owners,
            revision,
            reasons,
        }
    }
}

impl<U> Default for Member<U> {
    fn default() -> Self {
        let (metadata, current, expires_at, deadline) = Default::default();
        Member { metadata, current, expires_at, deadline }
    }
}

impl<U> Member<U> {
    pub fn keep_alive(&mut self, op: &mut Operation, group_type: GroupType) {
        let own = self.metadata.classic.as_ref().map(|&(session_timeout_ms, _)| session_timeout_ms);
        self.expires_at = op.deadline(own.unwrap_or_else(|| op.session_timeout_ms(group_type)));
    }

    fn start_revocation_timeout(&mut self, op: &mut Operation) {
        let is_revoking = self.current.state == MemberState::UnrevokedPartitions;
        self.deadline = is_revoking.then(|| op.deadline(self.metadata.rebalance_timeout_ms));
    }
}

impl<K: Kind> Reconciler<K> {
    /// The tombstone of the epoch is for the caller, who drops the group.
    pub fn replay(&mut self, change: MemberChange<K::Unit>) {
        self.revision += 1;
        match change {
            MemberChange::Epoch(it) => (self.epoch, self.topics_hash) = it.unwrap_or_default(),
            MemberChange::TargetEpoch(it) => {
                (self.target_epoch, self.target_ms) = it.unwrap_or_default()
            }
            MemberChange::Target(id, Some(target)) => drop(self.targets.insert(id, target)),
            MemberChange::Target(id, None) => drop(self.targets.remove(&id)),
            MemberChange::MemberMetadata(id, Some(metadata)) => self.set_metadata(id, metadata),
            MemberChange::CurrentAssignment(id, Some(current)) => self.set_current(id, current),
            MemberChange::MemberMetadata(id, None) | MemberChange::CurrentAssignment(id, None) => {
                self.set_current(id.clone(), CurrentAssignment::default());
                self.set_metadata(id.clone(), MemberMetadata::default());
                self.members.remove(&id);
            }
        }
    }

    /// Rises with each rebalance.
    pub fn generation(&self) -> i32 {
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
        let of_member = |(id, Member { metadata, current, .. }): (&String, &Member<K::Unit>)| {
            let texts = [&metadata.instance_id, &metadata.rack].into_iter().flatten();
            let texts =
                texts.chain([id, &metadata.client.id, &metadata.pattern]).chain(&metadata.topics);
            let texts = texts.chain(metadata.process.iter().flat_map(|it| it.texts()));
            let protocols = metadata.classic.iter().map(|(_, it)| memory::of_protocols(it));
            let held = current.assigned.len() + current.revoking.len();
            let own = texts.map(|text| 2 * (NAME_BYTES + text.len())).chain(protocols);
            MEMBER_BYTES + 2 * held * PARTITION_BYTES + own.sum::<usize>()
        };
        let targets = self.targets.values().map(|target| target.len() * PARTITION_BYTES);
        self.kind.memory_bytes() + self.members.iter().map(of_member).chain(targets).sum::<usize>()
    }

    /// The last member's departure gives the group its last target.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.is_empty().then_some(self.target_ms)
    }

    /// They remove all of the group's records, the epoch last.
    pub fn tombstones(&self) -> Vec<Change> {
        let ids = BTreeSet::from_iter(self.members.keys().chain(self.targets.keys()));
        let group = [MemberChange::TargetEpoch(None), MemberChange::Epoch(None)];
        let common = ids.into_iter().flat_map(|id| member_tombstones(id)).chain(group);
        self.kind.tombstones().into_iter().chain(common.map(K::record)).collect()
    }

    pub fn state_name(&self) -> &'static str {
        let is_reconciled = |it: &Member<K::Unit>| {
            it.current.state == MemberState::Stable && it.current.epoch == self.target_epoch
        };
        match () {
            () if self.is_empty() => "Empty",
            // Its members never wait for each other.
            () if K::TYPE == GroupType::Share => "Stable",
            () if !self.kind.is_ready() => "NotReady",
            () if self.epoch > self.target_epoch => "Assigning",
            () if self.members.values().all(is_reconciled) => "Stable",
            () => "Reconciling",
        }
    }

    pub fn check_reader(&self, id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(id).ok_or(ResponseError::UnknownMemberId)?;
        match member.metadata.classic {
            _ if epoch == member.current.epoch => Ok(()),
            Some(_) => Err(ResponseError::IllegalGeneration),
            None => Err(ResponseError::StaleMemberEpoch),
        }
    }

    /// An older epoch will do for the units that the member has held since then (KIP-1251).
    pub fn check_committer(
        &self,
        committer: &Committer,
        mut units: impl Iterator<Item = Option<K::Unit>>,
    ) -> Result<(), ResponseError> {
        let Member { metadata, current, .. } =
            self.members.get(committer.member_id).ok_or(ResponseError::UnknownMemberId)?;
        if metadata.classic.is_none() && !committer.knows_member_epochs {
            return Err(ResponseError::UnsupportedVersion);
        }
        let has_held = |unit: Option<K::Unit>| {
            let since = unit.and_then(|it| current.assigned.get(&it).or(current.revoking.get(&it)));
            since.is_some_and(|&since| since <= committer.epoch)
        };
        match metadata.classic.is_none() && committer.epoch < current.epoch && units.all(has_held) {
            true => Ok(()),
            false => self.check_reader(committer.member_id, committer.epoch),
        }
    }

    pub fn restart_timers(&mut self, op: &mut Operation) {
        for member in self.members.values_mut() {
            member.keep_alive(op, K::TYPE);
            member.start_revocation_timeout(op);
        }
    }

    pub fn on_timeout(&mut self, op: &mut Operation) {
        let due_at = |member: &Member<K::Unit>| {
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

    fn write(&mut self, op: &mut Operation, change: MemberChange<K::Unit>) {
        op.append(&K::record(change.clone()));
        self.replay(change);
    }

    pub fn remove(&mut self, op: &mut Operation, id: &str, deed: &str) {
        self.reasons.push(reasons::by_member(id, &self.members[id].metadata.client, deed, None));
        member_tombstones(id).into_iter().for_each(|change| self.write(op, change));
        self.refresh(op, true);
        if self.is_empty() {
            self.retarget(op, false);
        }
    }

    /// Gives a static member's records to the process that takes its place.
    pub fn replace(&mut self, op: &mut Operation, predecessor: &str, id: &str) {
        let Member { metadata, current, .. } = &self.members[predecessor];
        let held = current.assigned.keys().map(|unit| (unit.clone(), 0));
        let changes = [
            MemberChange::MemberMetadata(id.to_owned(), Some(metadata.clone())),
            MemberChange::Target(
                id.to_owned(),
                Some(self.targets.get(predecessor).cloned().unwrap_or_default()),
            ),
            MemberChange::CurrentAssignment(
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
    pub fn update(&mut self, op: &mut Operation, id: &str, metadata: Option<MemberMetadata>) {
        let known = self.members.get(id).map(|member| &member.metadata);
        let metadata = metadata.filter(|metadata| known != Some(metadata));
        let bears_on_target = |new: &MemberMetadata| {
            known.is_none_or(|old| {
                (&old.topics, &old.pattern, &old.assignor, old.process_id())
                    != (&new.topics, &new.pattern, &new.assignor, new.process_id())
            })
        };
        let has_news = metadata.as_ref().is_some_and(bears_on_target);
        if let Some(new) = metadata.as_ref().filter(|_| has_news) {
            let deed = known.map_or("has joined", |_| "has changed its subscription");
            self.reasons.push(reasons::by_member(id, &new.client, deed, None));
        }
        if metadata.is_some() {
            self.write(op, MemberChange::MemberMetadata(id.to_owned(), metadata));
        }
        self.refresh(op, has_news);
        // A classic member would rejoin again and again until the target is there.
        self.retarget(op, self.members[id].metadata.classic.is_none());
    }

    /// Raises the epoch if the subscribed topics have changed, or anyway.
    pub fn refresh(&mut self, op: &mut Operation, has_news: bool) {
        let hash = self.kind.resolve(op);
        if has_news || hash != self.topics_hash {
            if !has_news {
                self.reasons.push(K::HASH_REASON);
            }
            self.write(op, MemberChange::Epoch(Some((self.epoch.saturating_add(1), hash))));
        }
    }

    /// `may_wait` keeps a burst of joins from costing one assignment each.
    pub fn retarget(&mut self, op: &mut Operation, may_wait: bool) {
        let age_ms = op.cx.wall_clock_ms - self.target_ms;
        let is_fresh =
            (0..op.assignment_interval_ms(K::TYPE)).contains(&age_ms) && !self.targets.is_empty();
        if self.target_epoch >= self.epoch || may_wait && is_fresh {
            return;
        }
        let targets = K::assign(self, op);
        let changed = self
            .members
            .keys()
            .zip(targets)
            .filter(|(id, target)| self.targets.get(*id) != Some(target));
        for change in
            Vec::from_iter(changed.map(|(id, it)| MemberChange::Target(id.clone(), Some(it))))
        {
            self.write(op, change);
        }
        self.write(op, MemberChange::TargetEpoch(Some((self.epoch, op.cx.wall_clock_ms))));
        let mut reasons = std::mem::take(&mut self.reasons);
        if reasons.is_empty() {
            reasons.push("one was due when this coordinator took over");
        }
        let (group, epoch, members) = (Quoted(op.group_id), self.epoch, self.members.len());
        tracing::info!(%group, epoch, members, "a group has a new assignment, as {reasons}");
    }

    /// Moves a member one step towards its target. Says whether it has moved.
    pub fn reconcile(
        &mut self,
        op: &mut Operation,
        id: &str,
        owned: Option<&BTreeSet<K::Unit>>,
    ) -> bool {
        let (nothing, is_free) = (BTreeSet::new(), |unit: &K::Unit| K::is_free(self, id, unit));
        let target = (self.target_epoch, self.targets.get(id).unwrap_or(&nothing));
        let Some(next) = self.members[id].current.next(target, owned, is_free) else {
            return false;
        };
        self.write(op, MemberChange::CurrentAssignment(id.to_owned(), Some(next)));
        true
    }

    pub fn member(&mut self, id: &str) -> &mut Member<K::Unit> {
        self.members.get_mut(id).expect("it was checked or added")
    }

    fn set_metadata(&mut self, id: String, metadata: MemberMetadata) {
        let member = self.members.entry(id.clone()).or_default();
        let old = std::mem::replace(&mut member.metadata, metadata);
        let new = &member.metadata;
        self.kind.exchange(&old, new);
        if let Some(instance) = old.instance_id.filter(|it| self.instances.get(it) == Some(&id)) {
            self.instances.remove(&instance);
        }
        self.instances.extend(new.instance_id.clone().map(|instance| (instance, id)));
    }

    fn set_current(&mut self, id: String, current: CurrentAssignment<K::Unit>) {
        current.held().for_each(|unit| *self.owners.entry(unit.clone()).or_default() += 1);
        let old = std::mem::replace(&mut self.members.entry(id).or_default().current, current);
        for unit in old.held() {
            match self.owners.get_mut(unit) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.owners.remove(unit)),
            }
        }
    }
}

fn member_tombstones<U>(id: &str) -> [MemberChange<U>; 3] {
    let id = || id.to_owned();
    [
        MemberChange::CurrentAssignment(id(), None),
        MemberChange::Target(id(), None),
        MemberChange::MemberMetadata(id(), None),
    ]
}
