//! A consumer's part in a group, under the classic protocol or the consumer protocol.
//!
//! Partitions come and go only inside a poll. By then the application is done with every record
//! that it was given, so the positions are safe to commit.

mod assignors;
mod classic;
mod commits;
mod consumer_protocol;
mod member;
mod protocol;

use std::{collections::BTreeSet, mem, rc::Rc, time::Duration};

pub use assignors::Assignor;
use futures_util::FutureExt;
pub use member::Member;
use ringmill_core::runtime::Tick;

use self::{
    classic::ClassicProtocol, consumer_protocol::ConsumerProtocol, protocol::NO_GENERATION,
};
use super::{
    API_TIMEOUT, Event,
    assignment::Assignment,
    settings::{GroupSettings, Protocol},
};
use crate::{
    Error, GroupMetadata, PartitionOffset, TopicPartition, cluster::Cluster, offsets::Key,
    tasks::Tasks,
};

/// How long a consumer that always has records at hand may keep its heartbeats waiting.
const MAX_TIME_WITHOUT_YIELD: Duration = Duration::from_millis(10);

pub struct Group {
    pub member: Rc<Member>,
    /// The generation in which the present partitions were assigned. It outlives their loss, so
    /// that a transaction's offsets are refused then.
    accepted: GroupMetadata,
    /// Whether the membership of `accepted` has ended, as far as a poll has seen.
    is_accepted_lost: bool,
    is_subscribed: bool,
    /// What is owned but was left out of the last assignment.
    to_revoke: BTreeSet<Key>,
    /// What the application was told that it loses at the next poll.
    announced: BTreeSet<Key>,
    /// `None` without automatic commits.
    pub next_commit: Option<Tick>,
    next_yield: Tick,
    tasks: Rc<Tasks>,
}

/// While this lives, `max.poll.interval.ms` does not run.
pub struct Polling(Rc<Member>);

impl Drop for Polling {
    fn drop(&mut self) {
        self.0.state.borrow_mut().idle_since = Some(self.0.cluster.runtime.now());
    }
}

impl Group {
    pub fn new(cluster: Rc<Cluster>, settings: GroupSettings) -> Group {
        let now = cluster.runtime.now();
        let next_commit = settings.commit_interval.map(|interval| now + interval);
        let member = Rc::new(Member::new(cluster, settings));
        Group {
            accepted: member.metadata(),
            is_accepted_lost: true,
            member,
            is_subscribed: false,
            to_revoke: BTreeSet::new(),
            announced: BTreeSet::new(),
            next_commit,
            next_yield: now,
            tasks: Rc::default(),
        }
    }

    pub fn subscribe(&mut self, topics: BTreeSet<Rc<str>>) {
        let is_first = !mem::replace(&mut self.is_subscribed, true);
        if is_first {
            let member = self.member.clone();
            self.tasks.spawn(&self.member.cluster.runtime, async move {
                match &member.settings.protocol {
                    Protocol::Classic(settings) => {
                        ClassicProtocol { member: &member, settings }.run().await
                    }
                    Protocol::Consumer { assignor } => {
                        ConsumerProtocol::run(&member, assignor.as_deref()).await
                    }
                }
            });
        }
        self.member.update(|state| {
            state.must_rejoin |= is_first || state.topics != topics;
            state.topics = topics;
        });
    }

    pub async fn start_poll(&mut self) -> Polling {
        self.member.state.borrow_mut().idle_since = None;
        let (polling, runtime) = (Polling(self.member.clone()), &self.member.cluster.runtime);
        let now = runtime.now();
        if self.next_yield <= now {
            self.next_yield = now + MAX_TIME_WITHOUT_YIELD;
            runtime.yield_now().await;
        }
        polling
    }

    /// Takes the next step of a rebalance, if one is due.
    pub fn advance_rebalance(
        &mut self,
        assignment: &mut Assignment,
    ) -> Result<Option<Event<'static>>, Error> {
        let member = self.member.clone();
        let state = &mut *member.state.borrow_mut();
        if mem::take(&mut state.is_lost) {
            (self.announced, self.to_revoke) = Default::default();
            self.is_accepted_lost = true;
            let lost = assignment.group_assigned();
            assignment.remove(&lost);
            if !lost.is_empty() {
                return Ok(Some(Event::Lost(named(&lost))));
            }
        }
        if let Some(error) = state.is_fenced.then_some(Error::Fenced).or(state.failure.take()) {
            return Err(error);
        }
        // A revocation that has begun ends first.
        let is_revoking = !self.announced.is_empty() || state.joining.is_some();
        if let Some(group_assigned) = state.group_assigned.take_if(|_| !is_revoking) {
            let owned = assignment.group_assigned();
            let added = &group_assigned - &owned;
            added.iter().for_each(|key| assignment.assign_from_group(key.clone()));
            (self.to_revoke, self.accepted) = (&owned - &group_assigned, state.metadata.clone());
            self.is_accepted_lost = false;
            state.must_rejoin |= !self.to_revoke.is_empty() || !member.settings.is_classic();
            return Ok(Some(Event::Assigned(named(&added))));
        }
        if state.must_rejoin && state.joining.is_none() {
            let (mut revoked, is_eager) =
                (assignment.group_assigned(), !member.settings.is_cooperative());
            revoked.retain(|key| {
                is_eager || self.to_revoke.contains(key) || !state.topics.contains(&key.0)
            });
            let unannounced = &revoked - &self.announced;
            if !unannounced.is_empty() {
                self.announced = revoked;
                return Ok(Some(Event::Revoking(named(&unannounced))));
            }
            self.announced.clear();
            if self.next_commit.is_some() && state.metadata.generation != NO_GENERATION {
                state.offsets_to_commit = assignment.positions();
            }
            assignment.remove(&revoked);
            (state.must_rejoin, state.joining) = (false, Some(assignment.group_assigned()));
            member.changed.notify();
        }
        Ok(None)
    }

    /// Starts an automatic commit if one is due. One that fails is made up for by the next.
    pub fn commit_if_due(&mut self, assignment: &Assignment) {
        let (Some(due), Some(interval)) = (self.next_commit, self.member.settings.commit_interval)
        else {
            return;
        };
        let (member, runtime) = (self.member.clone(), &self.member.cluster.runtime);
        let now = runtime.now();
        if now < due {
            return;
        }
        self.next_commit = Some(now + interval);
        let (offsets, is_subscribed) = (assignment.positions(), self.is_subscribed);
        let Ok(metadata) = self.metadata_to_commit() else { return };
        let Some(turn) = member.committing.acquire(1).now_or_never() else { return };
        if offsets.is_empty() || member.state.borrow().joining.is_some() {
            return;
        }
        self.tasks.spawn(runtime, async move {
            match member.commit(&offsets, metadata).await {
                Err(Error::Rebalanced) if is_subscribed => {}
                Err(error) if !error.is_retriable() => member.update(|it| it.failure = Some(error)),
                _ => {}
            }
            drop(turn);
        });
    }

    pub async fn commit(
        &self,
        offsets: &[PartitionOffset],
        timeout: Duration,
    ) -> Result<(), Error> {
        let member = &*self.member;
        let attempt = async || {
            // What is held through a join is still ours after it, in the new generation.
            member.changed.until(|| member.state.borrow().joining.is_none()).await;
            let _turn = member.committing.acquire(1).await;
            member.commit(offsets, self.metadata_to_commit()?).await
        };
        match offsets {
            [] => Ok(()),
            _ => member.cluster.retry((API_TIMEOUT, timeout), attempt).await,
        }
    }

    pub async fn close(
        self,
        positions: &[PartitionOffset],
        timeout: Duration,
    ) -> Result<(), Error> {
        let member = &*self.member;
        member.changed.until(|| member.state.borrow().offsets_to_commit.is_empty()).await;
        let offsets = if self.next_commit.is_some() { positions } else { &[] };
        let committed = self.commit(offsets, timeout).await;
        self.tasks.stop();
        // The session's end does the same, later.
        _ = match &member.settings.protocol {
            Protocol::Classic(settings) => ClassicProtocol { member, settings }.leave().await,
            Protocol::Consumer { .. } => ConsumerProtocol::leave(member).await,
        };
        committed
    }

    pub fn metadata_for_transaction(&self) -> GroupMetadata {
        let current = self.member.metadata();
        // A member epoch rises between two polls, and only once the member holds nothing of others.
        let follows = !self.member.settings.is_classic() && !self.is_accepted_lost;
        if follows && current.generation != NO_GENERATION { current } else { self.accepted.clone() }
    }

    fn metadata_to_commit(&self) -> Result<GroupMetadata, Error> {
        // With no generation, the coordinator would take the commit for one from outside the group.
        let metadata = self.member.metadata();
        match self.is_subscribed && metadata.generation == NO_GENERATION {
            true => Err(Error::Rebalanced),
            false => Ok(metadata),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.tasks.stop();
    }
}

pub fn named<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Vec<TopicPartition> {
    let name =
        |(topic, index): &Key| TopicPartition { topic: topic.to_string(), partition: *index };
    keys.into_iter().map(name).collect()
}
