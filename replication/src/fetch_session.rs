//! The leader's end of one follower's fetch session, for the partitions of one shard.
//!
//! The work of a fetch follows what has changed, not the size of the session. To that end a
//! partition that has sent records, an error or a divergence is silent until the follower names it
//! again, which it does with its new position.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    sync::Arc,
};

use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use ringmill_core::{
    BrokerEpoch, BrokerId, PartitionId,
    runtime::{Priority, Tick},
};
use ringmill_storage::{FetchIsolation, Fetched, IdleWatcher, Log, ReadLimit};
use rustc_hash::FxHashMap;

use crate::{
    manager::ReplicaManager,
    replica::{DueQueue, FetchPosition, Replica, Subscription, error_for_read},
    update::PartitionUpdate,
};

/// A fetch starts no further disk read once it has this much, since the follower's partitions
/// that are in sync wait meanwhile.
const COLD_BYTES_PER_FETCH: usize = 4 * Log::DISK_READ_BYTES;

pub struct FollowerFetchSession {
    manager: Rc<ReplicaManager>,
    follower: (BrokerId, BrokerEpoch),
    subscriptions: RefCell<FxHashMap<PartitionId, Rc<Subscription>>>,
    due: Rc<DueQueue>,
    throttled: RefCell<Vec<Weak<Subscription>>>,
    /// When a timer tells the connection to look at those again.
    release: Cell<Option<Tick>>,
}

impl FollowerFetchSession {
    /// `watcher` is told of `key` when [`FollowerFetchSession::collect`] may find something.
    pub fn new(
        manager: Rc<ReplicaManager>,
        follower: (BrokerId, BrokerEpoch),
        watcher: Arc<IdleWatcher>,
        key: usize,
    ) -> FollowerFetchSession {
        let (due, (subscriptions, throttled, release)) =
            (Rc::new(DueQueue::new(watcher, key)), Default::default());
        FollowerFetchSession { manager, follower, subscriptions, due, throttled, release }
    }

    pub fn forget(&self, id: PartitionId) {
        self.subscriptions.borrow_mut().remove(&id);
    }

    /// Counts a follower's position as its progress, or else gives the reason why not.
    /// [`FollowerFetchSession::collect`] must follow.
    pub fn report(&self, id: PartitionId, position: FetchPosition) -> Option<PartitionUpdate> {
        self.due.begin_fetch();
        let known = self.subscriptions.borrow().get(&id).cloned();
        let refusal = match self.check(id, position) {
            Ok(replica) => {
                let known =
                    known.filter(|it| Rc::ptr_eq(&it.replica, &replica) && !it.is_superseded.get());
                let subscription = known.unwrap_or_else(|| self.subscribe(replica));
                subscription.position.set(Some(position));
                subscription.mark_due();
                return None;
            }
            Err(refusal) => refusal,
        };
        self.forget(id);
        Some(*refusal)
    }

    /// Adds what the follower has yet to hear to `updates`, within about `max_bytes` of records.
    pub async fn collect(
        &self,
        max_bytes: usize,
        updates: &mut Vec<(PartitionId, PartitionUpdate)>,
    ) {
        self.due.begin_fetch();
        let (throttle, now) =
            (&self.manager.context.config.leader_throttle, self.manager.context.runtime.now());
        if !self.throttled.borrow().is_empty() && throttle.holds_until(now).is_none() {
            self.due.queue.borrow_mut().extend(self.throttled.take());
        }
        let (mut bytes, mut cold_bytes) = (0, 0);
        // Those that come due meanwhile, or do not fit, are for the next fetch.
        let count = self.due.queue.borrow().len();
        for _ in 0..count {
            let next = self.due.queue.borrow_mut().pop_front();
            let Some(subscription) = next.and_then(|next| next.upgrade()) else { continue };
            let (replica, log) = (&subscription.replica, subscription.replica.log());
            // It may have come due again while its last records were being read.
            let Some(position) = subscription.position.get() else {
                subscription.is_queued.set(false);
                if replica.is_retired() {
                    self.forget(replica.id());
                }
                continue;
            };
            let is_throttled = replica.policy().is_throttled_as_leader;
            if is_throttled
                && position.offset < log.end_offset()
                && !replica.state().isr.contains(&self.follower.0)
                && throttle.holds_until(now).is_some()
            {
                self.throttled.borrow_mut().push(subscription.this.clone());
                continue;
            }
            subscription.is_queued.set(false);

            let room = max_bytes.saturating_sub(bytes);
            let limit =
                ReadLimit { max_bytes: room.min(position.max_bytes), at_least_one: room > 0 };
            let read = match log
                .read_cached(position.offset, limit, FetchIsolation::LogEnd)
                .transpose()
            {
                Some(read) => read,
                None if room == 0 || cold_bytes >= COLD_BYTES_PER_FETCH => {
                    Ok(Fetched { has_more: true, ..Fetched::default() })
                }
                None => {
                    let read =
                        Box::pin(log.fetch(position.offset, limit, FetchIsolation::LogEnd, false))
                            .await;
                    read.inspect(|records| cold_bytes += records.bytes)
                }
            };
            // After the read, so that nothing is sent in the name of an epoch that has ended.
            let is_leader = match subscription.is_superseded.get() {
                true => Err(ResponseError::NotLeaderOrFollower),
                false => replica.check_leader(Some(position.leader_epoch)).map_err(|it| it.error),
            };
            let update = match is_leader.and(read.map_err(error_for_read)) {
                Ok(records) => PartitionUpdate { records, ..PartitionUpdate::of(&log) },
                // Retention has passed the follower, who needs to know where to go on.
                Err(ResponseError::OffsetOutOfRange) => {
                    PartitionUpdate::out_of_range(&log, position.offset)
                }
                Err(error) => PartitionUpdate::failed(error),
            };
            bytes += update.records.bytes;
            if is_throttled {
                throttle.spend(update.records.bytes, now);
            }
            let uploaded_end = update.tiered.unwrap_or_default().uploaded_end;
            let offsets = Some([
                update.high_watermark,
                update.log_start,
                update.clean_everywhere,
                uploaded_end,
            ]);
            let is_news = subscription.told.replace(offsets) != offsets;
            if update.error.is_some() {
                self.forget(replica.id());
            } else if update.records.bytes > 0 {
                subscription.position.set(None);
            } else if update.records.has_more {
                subscription.mark_due();
            }
            if is_news || update.is_urgent() {
                updates.push((replica.id(), update));
            }
        }
        self.due.end_fetch();
        let now = self.manager.context.runtime.recent();
        if !self.throttled.borrow().is_empty() && self.release.get().is_none_or(|at| at <= now) {
            let (runtime, due, release) = (
                &self.manager.context.runtime,
                self.due.clone(),
                throttle.holds_until(now).unwrap_or(now),
            );
            self.release.set(Some(release));
            runtime.spawn(
                Priority::Request,
                runtime.sleep_until(release).map(move |()| due.tell_watcher()),
            );
        }
    }

    fn check(
        &self,
        id: PartitionId,
        position: FetchPosition,
    ) -> Result<Rc<Replica>, Box<PartitionUpdate>> {
        let FetchPosition { leader_epoch, offset, last_epoch, .. } = position;
        let replica = self.manager.get(id).map_err(PartitionUpdate::failed)?;
        replica.check_leader(Some(leader_epoch)).map_err(|it| PartitionUpdate::failed(it.error))?;
        let log = replica.log();
        // Such a position is no progress, since the follower's records there are not ours.
        if let divergence @ Some(_) =
            replica.divergence(offset, last_epoch).map_err(PartitionUpdate::failed)?
        {
            return Err(Box::new(PartitionUpdate { divergence, ..PartitionUpdate::of(&log) }));
        }
        if !(log.first_offset()..=log.end_offset()).contains(&offset) {
            return Err(Box::new(PartitionUpdate::out_of_range(&log, offset)));
        }
        // First, since what follows from the position depends on it.
        replica.note_follower_state(self.follower.0, position.state);
        if !replica.note_fetch(self.follower.0, self.follower.1, offset) {
            return Err(Box::new(PartitionUpdate::failed(ResponseError::NotLeaderOrFollower)));
        }
        Ok(replica)
    }

    fn subscribe(&self, replica: Rc<Replica>) -> Rc<Subscription> {
        let subscription = Subscription::start(replica, self.follower.0, self.due.clone());
        self.subscriptions.borrow_mut().insert(subscription.replica.id(), subscription.clone());
        subscription
    }
}
