//! The groups of one partition of `__consumer_offsets`, and their committed offsets.
//!
//! | File | Holds |
//! |---|---|
//! | `records` | what is stored, in Kafka's format |
//! | `offsets` | commits, lookups, deletion and expiry |
//! | `pending` | commits that wait for the end of their transaction |
//! | `copied_offsets` | commits that a link brings from another cluster |
//! | `restored_offsets` | commits from before a restore, which may be ahead of their logs |
//! | `classic` | the protocol of JoinGroup and SyncGroup, where the members' leader assigns |
//! | `reconciler` | the members of the three types of group where the broker assigns |
//! | `consumer`, `share`, `streams` | what sets each of those apart, and its requests |
//! | `subscriptions` | the topics that members want |
//! | `membership` | which type gets a request, and moving a group between types |
//! | `inspection` | listing, describing and deleting groups |
//! | `reasons` | why a group rebalances, in the log's words |
//! | `memory` | the memory that they take |

/// Evaluates one expression for a [`Membership`] of any type.
macro_rules! of_any_type {
    ($membership:expr, $members:ident => $body:expr) => {
        match $membership {
            Membership::Classic($members) => $body,
            Membership::Consumer($members) => $body,
            Membership::Share($members) => $body,
            Membership::Streams($members) => $body,
        }
    };
}

mod classic;
mod consumer;
mod copied_offsets;
mod embedded;
mod inspection;
mod membership;
mod memory;
mod offsets;
mod pending;
mod reasons;
mod reconciler;
mod records;
mod restored_offsets;
mod settings;
pub mod share;
pub mod streams;
mod subscriptions;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use ringmill_core::{ProducerId, TopicId, batch, runtime::Tick};
use ringmill_net::decode::DecodeError;

use self::{
    classic::ClassicGroup,
    consumer::ConsumerGroup,
    offsets::Offsets,
    pending::PendingOffsets,
    reconciler::{Kind, Reconciler},
    records::{Change, MemberChange},
    share::ShareGroup,
    streams::StreamsGroup,
};
pub use self::{
    copied_offsets::{copied_partitions, copy_offsets, offsets_beside},
    inspection::{GroupFilter, GroupOffsets},
    offsets::{FetchedOffsets, OffsetQuery},
    records::{Client, CommittedOffset},
    settings::{
        Assignor, GroupSettings, GroupType, INITIAL_DELAY_KEY, MemberSettings, STANDBY_REPLICAS_KEY,
    },
};
use crate::{Context, Record, StateMachine};

/// How many groups one step of a sweep looks at.
const GROUPS_PER_SWEEP_STEP: usize = 64;

/// The host's name for a request whose reply may come later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

pub struct Groups {
    settings: Arc<GroupSettings>,
    groups: BTreeMap<Arc<str>, Group>,
    /// No later than each group's next deadline. So a heartbeat need not touch it.
    timeouts: BTreeSet<(Tick, Arc<str>)>,
    /// The groups and partitions that each producer has pending offsets for.
    in_transaction: BTreeMap<ProducerId, BTreeSet<(String, pending::Key)>>,
    expiry_due: Tick,
    has_deleted_topics: bool,
    sweep: Option<Sweep>,
    /// The group, the topic and the index of each offset that a restore has changed in this load.
    clamped: Vec<(Arc<str>, String, i32)>,
    effects: Effects,
}

struct Sweep {
    from: Bound<Arc<str>>,
    /// Otherwise it only drops the offsets of deleted topics.
    expires: bool,
}

#[derive(Default)]
struct Effects {
    records: Vec<Record>,
    replies: Vec<(RequestId, Reply)>,
}

#[derive(Default)]
struct Group {
    membership: Membership,
    offsets: Offsets,
    pending: PendingOffsets,
    timeout: Option<Tick>,
}

enum Membership {
    /// Also a group that only stores offsets, and one that does not exist.
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
    Share(Box<ShareGroup>),
    Streams(Box<StreamsGroup>),
}

impl Default for Membership {
    fn default() -> Membership {
        Membership::Classic(Box::default())
    }
}

/// One call's work on one group.
struct Operation<'a> {
    cx: &'a Context<'a>,
    settings: &'a GroupSettings,
    group_id: &'a str,
    effects: &'a mut Effects,
    first_deadline: Option<Tick>,
}

impl Operation<'_> {
    /// The time after `ms`, by which the group will have been woken.
    fn deadline(&mut self, ms: i32) -> Tick {
        self.wake_at(self.cx.now + Duration::from_millis(ms.max(0) as u64))
    }

    fn wake_at(&mut self, at: Tick) -> Tick {
        self.first_deadline = Some(self.first_deadline.map_or(at, |first| first.min(at)));
        at
    }

    fn session_timeout_ms(&self, of: GroupType) -> i32 {
        self.own(of.session_timeout_key()).unwrap_or(self.settings.of(of).session_timeout_ms)
    }

    fn heartbeat_interval_ms(&self, of: GroupType) -> i32 {
        self.own(of.heartbeat_interval_key()).unwrap_or(self.settings.of(of).heartbeat_interval_ms)
    }

    fn assignment_interval_ms(&self, of: GroupType) -> i64 {
        let usual = self.settings.of(of).assignment_interval_ms;
        self.own(of.assignment_interval_key()).map_or(usual, i64::from)
    }

    fn own(&self, key: &str) -> Option<i32> {
        (self.cx.group_config)(self.group_id, key)
    }

    /// The caller replays it.
    fn append(&mut self, change: &Change) {
        self.effects.records.push(change.encode(self.group_id));
    }

    fn reply(&mut self, request_id: RequestId, reply: Reply) {
        self.effects.replies.push((request_id, reply));
    }
}

impl Group {
    fn exists(&self) -> bool {
        !self.offsets.is_empty()
            || !self.pending.is_empty()
            || match &self.membership {
                Membership::Classic(classic) => classic.exists(),
                _ => true,
            }
    }

    fn write(&mut self, op: &mut Operation, change: Change) {
        op.append(&change);
        self.replay(change);
    }

    /// Compaction may have removed any record that a later one of its key replaces, so each must
    /// make sense by itself.
    fn replay(&mut self, change: Change) {
        let begun = match (&change, &self.membership) {
            (Change::Offset(..) | Change::Classic(Some(_)), _)
            | (Change::Classic(None), Membership::Classic(_))
            | (Change::Consumer(_), Membership::Consumer(_))
            | (Change::Share(_) | Change::Ledger(..), Membership::Share(_))
            | (Change::Streams(_) | Change::Topology(_), Membership::Streams(_)) => None,
            // It is of a type that the group has left.
            _ if change.is_tombstone() => return,
            (Change::Share(_) | Change::Ledger(..), _) => Some(Membership::Share(Box::default())),
            (Change::Streams(_) | Change::Topology(_), _) => {
                Some(Membership::Streams(Box::default()))
            }
            _ => Some(Membership::Consumer(Box::default())),
        };
        if let Some(begun) = begun {
            self.membership = begun;
        }
        let has_ended = match (change, &mut self.membership) {
            (Change::Offset(topic, partition, committed), _) => {
                self.pending.supersede(&topic, partition);
                return self.offsets.set(&topic, partition, committed);
            }
            (Change::Classic(Some(stored)), membership) => {
                return *membership = Membership::Classic(Box::new(ClassicGroup::restore(stored)));
            }
            (Change::Ledger(id, record), Membership::Share(group)) => {
                return group.kind.replay(id, record);
            }
            (Change::Topology(topology), Membership::Streams(group)) => {
                return group.kind.set_topology(topology);
            }
            (Change::Classic(None), _) => true,
            (Change::Consumer(change), Membership::Consumer(group)) => replay_in(group, change),
            (Change::Share(change), Membership::Share(group)) => replay_in(group, change),
            (Change::Streams(change), Membership::Streams(group)) => replay_in(group, change),
            _ => unreachable!("the group has the record's type"),
        };
        if has_ended {
            self.membership = Membership::default();
        }
    }
}

/// Says whether the record ends the group.
fn replay_in<K: Kind>(group: &mut Reconciler<K>, change: MemberChange<K::Unit>) -> bool {
    let is_last = matches!(change, MemberChange::Epoch(None));
    group.replay(change);
    is_last
}

impl Groups {
    pub fn new(settings: Arc<GroupSettings>) -> Groups {
        let (groups, timeouts, in_transaction, expiry_due, effects) = Default::default();
        Groups {
            settings,
            groups,
            timeouts,
            in_transaction,
            expiry_due,
            has_deleted_topics: true,
            sweep: None,
            clamped: Vec::new(),
            effects,
        }
    }

    /// The replies to JoinGroup and SyncGroup that have become ready.
    pub fn take_replies(&mut self) -> Vec<(RequestId, Reply)> {
        std::mem::take(&mut self.effects.replies)
    }

    /// Their offsets are hidden already. This has them removed.
    pub fn note_deleted_topics(&mut self) {
        self.has_deleted_topics = true;
    }

    /// A group that does not exist is there for the length of `act`, and stays if it then does.
    fn with_group<T>(
        &mut self,
        cx: &Context,
        group_id: &str,
        act: impl FnOnce(&mut Group, &mut Operation) -> T,
    ) -> T {
        let mut new = None;
        let group = self.groups.get_mut(group_id).unwrap_or_else(|| new.insert(Group::default()));
        let mut op = Operation {
            cx,
            settings: &self.settings,
            group_id,
            effects: &mut self.effects,
            first_deadline: None,
        };
        let outcome = act(group, &mut op);

        let exists = group.exists();
        let timeout = op.first_deadline.into_iter().chain(group.timeout).min().filter(|_| exists);
        if timeout != group.timeout {
            let id = Arc::<str>::from(group_id);
            if let Some(earlier) = std::mem::replace(&mut group.timeout, timeout) {
                self.timeouts.remove(&(earlier, id.clone()));
            }
            self.timeouts.extend(timeout.map(|at| (at, id)));
        }
        self.keep_if(exists, group_id, new);
        outcome
    }

    fn keep_if(&mut self, exists: bool, group_id: &str, new: Option<Group>) {
        match (exists, new) {
            (true, Some(new)) => drop(self.groups.insert(group_id.into(), new)),
            (false, None) => drop(self.groups.remove(group_id)),
            _ => {}
        }
    }

    fn add_pending(
        &mut self,
        group_id: &str,
        producer: ProducerId,
        key: pending::Key,
        committed: CommittedOffset,
    ) {
        self.in_transaction.entry(producer).or_default().insert((group_id.to_owned(), key.clone()));
        self.groups.entry(group_id.into()).or_default().pending.add(key, producer, committed);
    }

    fn sweep_some(&mut self, cx: &Context) {
        let Sweep { from, expires } = self.sweep.take().unwrap_or_else(|| {
            let expires = self.expiry_due <= cx.now;
            if expires {
                self.expiry_due = cx.now + self.settings.offsets_check_interval;
            }
            self.has_deleted_topics = false;
            Sweep { from: Bound::Unbounded, expires }
        });
        let ahead = self.groups.range((from, Bound::Unbounded)).take(GROUPS_PER_SWEEP_STEP);
        let ids = Vec::from_iter(ahead.map(|(id, _)| id.clone()));
        ids.iter().for_each(|id| self.with_group(cx, id, |group, op| group.sweep(op, expires)));
        self.sweep = ids.last().map(|last| Sweep { from: Bound::Excluded(last.clone()), expires });
    }
}

impl StateMachine for Groups {
    fn replay(
        &mut self,
        record: &batch::Record<'_>,
        transaction: Option<ProducerId>,
    ) -> Result<(), DecodeError> {
        let (group_id, change) = Change::decode(record.key.unwrap_or_default(), record.value)?;
        if let (Some(producer), Change::Offset(topic, index, Some(committed))) =
            (transaction, &change)
        {
            self.add_pending(&group_id, producer, (topic.clone(), *index), committed.clone());
            return Ok(());
        }
        let mut new = None;
        let group = self.groups.get_mut(&*group_id).unwrap_or_else(|| new.insert(Group::default()));
        group.replay(change);
        let exists = group.exists();
        self.keep_if(exists, &group_id, new);
        Ok(())
    }

    fn replay_marker(&mut self, marker: batch::Marker) {
        for (group_id, key) in self.in_transaction.remove(&marker.producer).unwrap_or_default() {
            let Some(group) = self.groups.get_mut(&*group_id) else { continue };
            if let winner @ Some(_) =
                group.pending.complete_transaction(&key, marker.producer, marker.commits)
            {
                group.offsets.set(&key.0, key.1, winner);
            }
            // The timeout of a group that is gone finds nothing to do.
            let exists = group.exists();
            self.keep_if(exists, &group_id, None);
        }
    }

    fn note_restore(&mut self, end_of: &dyn Fn(&str, TopicId, i32) -> Option<i64>) {
        restored_offsets::clamp(self, end_of);
    }

    fn resume(&mut self, cx: &Context) {
        restored_offsets::store(self, cx);
        self.expiry_due = cx.now + self.settings.offsets_check_interval;
        let occupied = self.groups.iter().filter(|(_, group)| !group.is_empty());
        for id in Vec::from_iter(occupied.map(|(id, _)| id.clone())) {
            self.with_group(cx, &id, Group::restart_timers);
        }
    }

    fn next_timeout(&self) -> Option<Tick> {
        let is_urgent = self.sweep.is_some() || self.has_deleted_topics;
        let sweep = Some(if is_urgent { Tick::default() } else { self.expiry_due });
        let first = self.timeouts.first().map(|&(at, _)| at);
        first.into_iter().chain(sweep.filter(|_| !self.groups.is_empty())).min()
    }

    fn on_timeout(&mut self, cx: &Context) {
        if self.timeouts.first().is_some_and(|&(at, _)| at <= cx.now) {
            let (_, id) = self.timeouts.pop_first().expect("there is one");
            self.with_group(cx, &id, |group, op| {
                group.timeout = None;
                group.on_timeout(op);
            });
        } else if self.next_timeout().is_some_and(|at| at <= cx.now) {
            self.sweep_some(cx);
        }
    }

    fn memory_bytes(&self) -> usize {
        let of_group = |(id, group): (&Arc<str>, &Group)| {
            let members = of_any_type!(&group.membership, it => it.memory_bytes());
            let pending = group.pending.memory_bytes(id);
            memory::GROUP_BYTES + 2 * id.len() + members + group.offsets.memory_bytes() + pending
        };
        self.groups.iter().map(of_group).sum()
    }

    fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.effects.records)
    }
}
