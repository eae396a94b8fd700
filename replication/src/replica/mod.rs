//! One partition on this broker: its log, and the role that the metadata gives it.

mod cleanup;
mod context;
mod delayed_produce;
mod divergence;
mod errors;
mod events;
mod fetcher;
mod mirror;
mod subscription;
mod tiered;

use std::{
    cell::{Cell, Ref, RefCell},
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use ringmill_controller::{
    IsrChange,
    metadata::{Partition, links::MirrorState},
};
use ringmill_core::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, planted::Bug, runtime::LocalBoxFuture,
    sync::Signal,
};
use ringmill_storage::{
    AppendError, Appended, Log, LogChange, LogConfig, LogSpec, Retain, StorageError, Store,
    Uploaded,
};
use smallvec::SmallVec;

use self::events::Event;
pub use self::{
    cleanup::CLEAN_END_TAG,
    context::ShardContext,
    delayed_produce::{Accepted, Acknowledgement, Acknowledgements, ProduceTicket, Unacknowledged},
    errors::{Misdirected, error_for_read, error_for_unavailable},
    mirror::{MirrorChanges, MirrorLeader},
    subscription::{DueQueue, FetchPosition, Subscription},
    tiered::{Duty, TieredReplica},
};
use crate::{
    checkpoint::HighWatermark,
    config::Policy,
    leader::{FollowerLag, Leader, Proposal, View},
};

/// An unbroken time as leader, through any number of epochs. The log is never truncated within one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LeaderTenure(u64);

pub(crate) struct Leadership {
    leader: Leader,
    tenure: LeaderTenure,
    epoch: LeaderEpoch,
}

pub struct Replica {
    pub(crate) context: Rc<ShardContext>,
    owner: Rc<dyn ReplicaOwner>,
    pub(crate) store: Rc<Store>,
    this: Weak<Replica>,
    id: PartitionId,
    topic: String,
    log_config: Cell<LogConfig>,
    /// A truncation replaces it.
    log: RefCell<Rc<Log>>,
    state: RefCell<Arc<Partition>>,
    policy: Cell<Policy>,
    role: RefCell<Role>,
    following: Following,
    is_retired: Cell<bool>,
    tenure: Cell<LeaderTenure>,
    /// The followers' fetch sessions that want to hear of this partition.
    subscriptions: RefCell<SmallVec<[Weak<Subscription>; 2]>>,
    delayed: RefCell<delayed_produce::DelayedProduces>,
}

#[derive(Default)]
struct Following {
    /// The last log start offset that the present leader has named.
    start_to_adopt: Cell<Offset>,
    holds_fetches: Cell<bool>,
    truncated: Signal,
    /// The leader's local start, once it has said that this log ends before that.
    restart_at: Cell<Option<Offset>>,
    /// Whether it is known to have all that the bucket has.
    is_filled: Cell<bool>,
    /// Whether it has led or followed since the broker's start.
    has_served: Cell<bool>,
    /// As the leader has it. The log is told only while this broker has the same bucket.
    uploaded: Cell<Uploaded>,
}

/// It belongs to this broker, and its log is unusable until a repair or the next start.
pub struct OfflineReplica {
    pub spec: LogSpec,
    pub state: Arc<Partition>,
    pub policy: Policy,
    /// `None` if it has never had a log here, so that no start misses one.
    pub known: Option<HighWatermark>,
}

/// What a replica needs of whoever has opened it.
pub trait ReplicaOwner {
    fn context(&self) -> &Rc<ShardContext>;
    /// Its [`Duty`] may have changed.
    fn review_duty(&self, replica: &Rc<Replica>);
    /// A truncation has failed, and left the log closed.
    fn on_log_failure(
        &self,
        offline: OfflineReplica,
        error: StorageError,
    ) -> LocalBoxFuture<'_, ()>;
}

#[expect(clippy::large_enum_variant, reason = "a leader is on the data path, so it is not boxed")]
enum Role {
    /// There is no leader, or the replica is retired, is about to be replaced, or must catch up
    /// with the bucket before it leads.
    Waiting,
    Leading(Leader),
    Following(BrokerId),
    /// It takes its next role when that is done, whatever happens meanwhile.
    Truncating,
}

impl Replica {
    pub(crate) fn new(
        owner: Rc<dyn ReplicaOwner>,
        spec: LogSpec,
        (store, log): (Rc<Store>, Rc<Log>),
        known_watermark: Offset,
        state: Arc<Partition>,
        policy: Policy,
    ) -> Rc<Replica> {
        let replica = Rc::new_cyclic(|this| Replica {
            context: owner.context().clone(),
            owner,
            store,
            this: this.clone(),
            id: spec.id,
            topic: spec.topic,
            log_config: Cell::new(spec.config),
            log: RefCell::new(log),
            state: RefCell::new(state),
            policy: Cell::new(policy),
            role: RefCell::new(Role::Waiting),
            following: Following::default(),
            is_retired: Cell::new(false),
            tenure: Cell::default(),
            subscriptions: RefCell::default(),

            delayed: RefCell::default(),
        });
        replica.resume(known_watermark);
        replica
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    #[inline]
    pub fn log(&self) -> Rc<Log> {
        self.log.borrow().clone()
    }

    pub fn state(&self) -> Ref<'_, Partition> {
        Ref::map(self.state.borrow(), Arc::as_ref)
    }

    pub(crate) fn policy(&self) -> Policy {
        self.policy.get()
    }

    pub fn is_under_min_isr(&self) -> bool {
        self.state().is_under_min_isr(self.policy.get().min_isr)
    }

    /// Takes in the partition's new state and settings, both at once.
    pub(crate) fn update(&self, state: Arc<Partition>, policy: Policy, log_config: LogConfig) {
        let before = self.state.replace(state);
        let is_new_epoch = before.leader_epoch != self.state().leader_epoch;
        if before.unclean_epoch != self.state().unclean_epoch {
            self.following.is_filled.set(false);
        }
        self.policy.set(policy);
        self.log_config.set(log_config);
        self.log().reconfigure(log_config);
        if !is_new_epoch {
            self.as_leader(|leader, view| leader.adopt(view));
            self.review();
            tiered::review_settings(self);
        } else if !self.is_truncating() {
            self.take_role();
        }
        self.log().wake_waiters();
    }

    /// Checks the epoch that a client believes in, if it has one, and then that this is the leader.
    #[inline]
    pub fn check_leader(&self, believed: Option<LeaderEpoch>) -> Result<LeaderTenure, Misdirected> {
        self.check_epoch(believed)?;
        match *self.role.borrow() {
            Role::Leading(_) => Ok(self.tenure.get()),
            _ => Err(self.misdirected(ResponseError::NotLeaderOrFollower)),
        }
    }

    /// Comes before telling a client that it is ahead of this log, which makes it give up or move
    /// its offset. The client may have been to a newer leader, of which this broker has not heard.
    pub fn check_lease(&self) -> Result<(), ResponseError> {
        let is_current = self.state().replicas.len() == 1
            || self.context.config.lease.holds(self.context.runtime.now());
        is_current.then_some(()).ok_or(ResponseError::NotLeaderOrFollower)
    }

    #[inline]
    pub fn check_epoch(&self, believed: Option<LeaderEpoch>) -> Result<(), Misdirected> {
        let current = self.state().leader_epoch;
        match believed {
            Some(epoch) if epoch < current => {
                Err(self.misdirected(ResponseError::FencedLeaderEpoch))
            }
            Some(epoch) if epoch > current => Err(ResponseError::UnknownLeaderEpoch.into()),
            _ => Ok(()),
        }
    }

    /// Appends as the leader, which the caller has checked.
    pub fn append(
        &self,
        batch: BytesMut,
        retain: Retain,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        let (log, state) = (self.log.borrow(), self.state());
        if state.is_mirror() {
            return Err(AppendError::Mirror);
        }
        let old_end = log.end_offset();
        let appended = log.append(batch, retain, state.leader_epoch, now_ms)?;
        self.note_append(old_end);
        Ok(appended)
    }

    #[inline]
    fn note_append(&self, old_end: Offset) {
        if let Role::Leading(leader) = &mut *self.role.borrow_mut()
            && leader.has_followers()
        {
            leader.note_append(old_end, self.context.runtime.recent());
            self.tell_followers();
        }
        if !self.state().elr.is_empty() {
            self.review_followers();
        }
    }

    /// Waits until every replica in the ISR has stored what was appended, during `tenure`, before
    /// `offset`. After an error the records may or may not stay.
    pub async fn until_committed(
        &self,
        tenure: LeaderTenure,
        offset: Offset,
    ) -> Result<(), Misdirected> {
        let log = self.log();
        log.until(|| self.commit_outcome(&log, tenure, offset))
            .await
            .map_err(error_for_unavailable)?
    }

    /// `None` while it is undecided.
    fn commit_outcome(
        &self,
        log: &Log,
        tenure: LeaderTenure,
        offset: Offset,
    ) -> Option<Result<(), Misdirected>> {
        if tenure != self.tenure.get() {
            Some(Err(self.misdirected(ResponseError::NotLeaderOrFollower)))
        } else if log.high_watermark().offset >= offset {
            Some(Ok(()))
        } else {
            self.is_under_min_isr().then(|| Err(ResponseError::NotEnoughReplicasAfterAppend.into()))
        }
    }

    fn has_followers(&self) -> bool {
        matches!(&*self.role.borrow(), Role::Leading(leader) if leader.has_followers())
    }

    /// As [`Replica::until_committed`], and gives the followers no longer than `timeout`.
    pub async fn until_committed_within(
        &self,
        tenure: LeaderTenure,
        offset: Offset,
        timeout: Duration,
    ) -> Result<(), ResponseError> {
        let (runtime, committed) = (&self.context.runtime, self.until_committed(tenure, offset));
        // Without followers there is nobody to time out on.
        let has_followers = self.state().replicas.len() > 1;
        let outcome = match has_followers {
            true => runtime.until(runtime.now() + timeout, committed).await,
            false => Some(committed.await),
        };
        outcome.ok_or(ResponseError::RequestTimedOut)?.map_err(|misdirected| misdirected.error)
    }

    /// Whether this leader's high watermark may be below one that clients have seen (KIP-207).
    pub fn is_watermark_behind(&self) -> bool {
        matches!(&*self.role.borrow(), Role::Leading(leader)
            if self.log().high_watermark().offset < leader.epoch_start)
    }

    /// The newest epoch up to `epoch` that this leader knows, and where it ends (KIP-279).
    /// `None` for an epoch that has yet to begin.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (log, current) = (self.log.borrow(), self.state().leader_epoch);
        let (known, end) = log.end_of_epoch(epoch);
        // The current epoch counts from its start, with or without batches.
        (epoch <= current).then(|| (known.filter(|_| epoch < current).unwrap_or(epoch), end))
    }

    /// Where the log of a reader at `offset`, after a batch of `last_epoch`, parts from this one.
    pub fn divergence(
        &self,
        offset: Offset,
        last_epoch: Option<LeaderEpoch>,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        let last_epoch = last_epoch.filter(|_| !Bug::SkippedTruncation.is_planted());
        let Some(last_epoch) = last_epoch else { return Ok(None) };
        let (epoch, end) = self.end_of_epoch(last_epoch).ok_or(ResponseError::OffsetOutOfRange)?;
        Ok((epoch < last_epoch || end < offset).then_some((epoch, end)))
    }

    /// The follower in `rack` that is furthest along, if it is in sync and the leader is elsewhere.
    pub fn follower_in_rack(&self, rack: &str, offset: Offset) -> Option<BrokerId> {
        let (image, role) = (self.context.image.borrow(), self.role.borrow());
        let Role::Leading(leader) = &*role else { return None };
        let is_near =
            |id: &BrokerId| image.broker(*id).is_some_and(|it| it.rack.as_deref() == Some(rack));
        let state = self.state();
        let has_kept = |id: &BrokerId| leader.start_of(*id) <= Some(offset);
        let near = state.isr.iter().copied().filter(is_near).filter(has_kept);
        let (reached, best) = near.map(|id| (leader.offset_of(id), id)).max()?;
        (!is_near(&self.context.config.node_id) && reached >= Some(offset)).then_some(best)
    }

    /// Counts a follower's position. False if it is no follower.
    pub(crate) fn note_fetch(&self, id: BrokerId, epoch: BrokerEpoch, offset: Offset) -> bool {
        let is_follower = self.as_leader(|leader, view| leader.note_fetch(view, id, epoch, offset));
        self.review();
        is_follower == Some(true)
    }

    fn subscribe(&self, subscription: &Rc<Subscription>) {
        let mut subscriptions = self.subscriptions.borrow_mut();
        subscriptions.retain(|other| match other.upgrade() {
            Some(other) if other.follower == subscription.follower => {
                other.supersede();
                false
            }
            other => other.is_some(),
        });
        subscriptions.push(Rc::downgrade(subscription));
    }

    /// Does what is due of a leader.
    pub(crate) fn review(&self) {
        if let Some(MirrorState::PromotedIn(_)) = self.state().mirror
            && matches!(*self.role.borrow(), Role::Leading(_))
        {
            mirror::abort_source_transactions(self);
        }
        self.review_followers();
    }

    /// Moves a leader's high watermark, and proposes the change of its ISR that is due.
    fn review_followers(&self) {
        let log = self.log();
        let decided = self.as_leader(|leader, view| {
            (
                leader.propose(view, log.high_watermark().offset),
                leader.watermark_limit(view),
                leader.has_followers(),
            )
        });
        let Some((proposal, limit, has_followers)) = decided else { return };
        log.limit_high_watermark(limit);
        if has_followers {
            self.context.note_followers();
        }
        if let Some(Proposal { partition_epoch, joining, leaving }) = proposal {
            leaving.iter().for_each(|&id| self.note_leaving(id));
            let (partition, leader_epoch) = (self.id, self.state().leader_epoch);
            self.context.to_controller.push_isr_change(IsrChange {
                partition,
                leader_epoch,
                partition_epoch,
                joining,
                leaving,
            });
        }
    }

    /// Empty unless this is the leader.
    pub fn follower_lags(&self) -> Vec<FollowerLag> {
        self.as_leader(|leader, view| leader.lags(view)).unwrap_or_default()
    }

    fn note_leaving(&self, id: BrokerId) {
        let events = &self.context.events;
        let Some(lag) = self.follower_lags().into_iter().find(|it| it.id == id) else {
            return events.note(Event::LeaderIsFull, self);
        };
        let event = if lag.is_full { Event::FollowerIsFull(id) } else { Event::FollowerLags(id) };
        match lag.offsets {
            Some(offsets) => events.note(event, format_args!("{self} ({offsets} offsets behind)")),
            None => events.note(event, format_args!("{self} (no fetch yet)")),
        }
    }

    pub(crate) fn withdraw(&self, change: &IsrChange) {
        self.as_leader(|leader, _| leader.withdraw(change.partition_epoch));
        self.review();
    }

    pub(crate) fn as_offline(&self) -> OfflineReplica {
        let (state, policy) = (self.state.borrow().clone(), self.policy());
        OfflineReplica {
            spec: self.spec(),
            state,
            policy,
            known: Some(HighWatermark::of(&self.log())),
        }
    }

    /// While it holds them, it may lead but does not follow.
    pub(crate) fn hold_fetches(&self, holds: bool) {
        self.following.holds_fetches.set(holds);
        if matches!(*self.role.borrow(), Role::Waiting | Role::Following(_)) {
            self.take_role();
        }
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.get()
    }

    pub(crate) fn retire(&self) {
        self.is_retired.set(true);
        if !self.is_truncating() {
            self.take_role();
        }
    }

    /// Whether nothing is under way that only this shard could finish.
    pub(crate) fn can_move(&self) -> bool {
        let is_at_rest = match &*self.role.borrow() {
            Role::Leading(leader) => !leader.has_proposal(),
            Role::Following(_) => true,
            Role::Waiting | Role::Truncating => false,
        };
        is_at_rest && !self.has_delayed_produces() && self.state().elr.is_empty()
    }

    /// Retires it, and gives what its successor on another shard needs to go on leading.
    pub(crate) fn hand_over(&self) -> Option<Leadership> {
        let (tenure, epoch) = (self.tenure.get(), self.state().leader_epoch);
        let leader = self.as_leader(|leader, _| leader.clone());
        self.retire();
        Some(Leadership { leader: leader?, tenure, epoch })
    }

    /// For a replica that has just been made.
    pub(crate) fn take_over(&self, Leadership { leader, tenure, epoch }: Leadership) {
        if !self.following.has_served.replace(true) {
            self.take_role();
        }
        let is_same_epoch = self.state().leader_epoch == epoch;
        self.tenure.set(LeaderTenure(tenure.0 + u64::from(!is_same_epoch)));
        if is_same_epoch {
            self.as_leader(|new, view| {
                *new = leader;
                new.adopt(view);
            });
            self.review();
        }
    }

    pub(crate) async fn until_settled(&self) {
        self.following.truncated.until(|| !self.is_truncating()).await
    }

    fn spec(&self) -> LogSpec {
        let (leader_epoch, config) = (self.state().leader_epoch, self.log_config.get());
        LogSpec { id: self.id, topic: self.topic.clone(), leader_epoch, config }
    }

    fn is_truncating(&self) -> bool {
        matches!(*self.role.borrow(), Role::Truncating)
    }

    fn resume(&self, known_watermark: Offset) {
        if self.context.config.topics_with_reserve.contains(&self.topic()) {
            self.log().allow_use_of_reserve();
        }
        if let Some(remote) = &self.context.config.remote {
            self.following.uploaded.take();
            remote.reader.forget(self.id);
            self.log().tiered().attach(remote.reader.clone());
        }
        let this = self.this.clone();
        let on_change = move |change| {
            let Some(this) = this.upgrade() else { return };
            if change == LogChange::HighWatermarkRose {
                this.tell_followers();
            }
            this.complete_produces();
        };
        self.log().resume_replication(known_watermark, on_change);
        self.take_role();
    }

    fn take_role(&self) {
        let leader = self.state().leader.filter(|_| !self.is_retired.get());
        self.set_role(match leader {
            None => Role::Waiting,
            Some(id) if id == self.context.config.node_id => match tiered::must_fill(self) {
                true => Role::Waiting,
                false => Role::Leading(self.with_view(Leader::new)),
            },
            Some(_) if self.following.holds_fetches.get() => Role::Waiting,
            Some(id) => Role::Following(id),
        });
        self.review();
    }

    fn set_role(&self, role: Role) {
        let log = self.log();
        self.following.start_to_adopt.take();
        self.following.restart_at.take();
        self.following.is_filled.set(matches!(role, Role::Leading(_)));
        if matches!(role, Role::Leading(_) | Role::Following(_)) {
            self.following.has_served.set(true);
        }
        log.allow_retention(matches!(role, Role::Leading(_)));
        // Until the new role has said otherwise.
        log.limit_high_watermark(Some(log.high_watermark().offset));
        if !matches!(role, Role::Leading(_)) {
            self.tenure.update(|tenure| LeaderTenure(tenure.0 + 1));
        }
        if let Role::Following(leader) = self.role.replace(role) {
            self.context.fetcher(leader).forget(self.id);
        }
        if let (Role::Following(leader), Some(this)) = (&*self.role.borrow(), self.this.upgrade()) {
            self.context.fetcher(*leader).follow(this);
        }
        if self.state().mirror.is_some() {
            self.context.mirrors.note(self.id);
        }
        tiered::review_duty(self);
        self.tell_followers();
        log.wake_waiters();
    }

    fn tell_followers(&self) {
        self.subscriptions.borrow().iter().filter_map(Weak::upgrade).for_each(|it| it.mark_due());
    }

    fn as_leader<T>(&self, act: impl FnOnce(&mut Leader, &View) -> T) -> Option<T> {
        match &mut *self.role.borrow_mut() {
            Role::Leading(leader) => Some(self.with_view(|view| act(leader, view))),
            _ => None,
        }
    }

    fn with_view<T>(&self, act: impl FnOnce(&View) -> T) -> T {
        act(&View {
            partition: &self.state(),
            min_isr: self.policy.get().min_isr,
            log_end: self.log.borrow().end_offset(),
            now: self.context.runtime.recent(),
            max_lag: self.context.config.limits.lag_time_max,
            wants_successor: self.store.is_full(),
            active_epoch: &|id| self.context.image.borrow().active_epoch(id),
        })
    }

    /// From the image, which also knows the leader of a partition that has left this broker.
    fn misdirected(&self, error: ResponseError) -> Misdirected {
        let image = self.context.image.borrow();
        image
            .partition(self.id)
            .map_or(error.into(), |(_, it)| Misdirected::to_leader_of(it, error))
    }
}

impl std::fmt::Display for Replica {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.topic, self.id.index)
    }
}
