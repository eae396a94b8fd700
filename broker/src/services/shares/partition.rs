//! One group's use of one partition, for as long as this shard leads it and members fetch it.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_channel::oneshot;
use futures_lite::future::or;
use kafka_protocol::ResponseError;
use ringmill_coordinator::share::{Change, Deliveries, DeliveryPolicy, Divergence, Mark, StartAt};
use ringmill_core::{
    LeaderEpoch, PartitionId,
    runtime::{Priority, Tick},
    summary::Quoted,
    sync::Signal,
};
use ringmill_replication::{LeaderTenure, Replica, error_for_read};
use ringmill_storage::Log;

use super::{
    SharePartitions, StateRead, acquire::Reader, dead_letters, state::StateWrite, writer::Writer,
};
use crate::shard::Shard;

/// One that no member has used for this long is unloaded.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// What was read ahead is kept for this long.
const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// After this much of failures, they are more than a failover.
const WARN_AFTER: Duration = Duration::from_secs(15);
/// With its task, and without its records.
const PARTITION_BYTES: usize = 8 << 10;

pub struct SharePartition {
    pub group: Arc<str>,
    pub(super) shard: Rc<Shard>,
    pub(super) replica: Rc<Replica>,
    pub(super) log: Rc<Log>,
    tenure: LeaderTenure,
    /// `None` while it is being loaded, and once it is closed.
    deliveries: RefCell<Option<Deliveries>>,
    /// Why it is closed.
    pub(super) end: Cell<Option<ResponseError>>,
    pub(super) writer: Writer,
    pub(super) reader: Reader,
    /// The fetches that want its records, oldest first. Only the first may take any, so that none
    /// starves, and news wakes only one.
    queue: RefCell<VecDeque<Rc<Signal>>>,
    /// For its own task.
    pub(super) changed: Signal,
    used_at: Cell<Tick>,
    /// Of the image that its policy is from.
    image_index: Cell<u64>,
    /// Its part of the shard's sum.
    memory_bytes: Cell<usize>,
}

/// A fetch's place in the queue of one share partition.
pub(super) struct Place {
    pub partition: Rc<SharePartition>,
    turn: Rc<Signal>,
}

/// The pauses between attempts at one thing.
pub(super) struct Retries {
    pause: Duration,
    since: Tick,
}

impl SharePartition {
    pub(super) fn start(
        shard: Rc<Shard>,
        group: Arc<str>,
        replica: Rc<Replica>,
        tenure: LeaderTenure,
    ) -> Rc<SharePartition> {
        let (deliveries, end, writer, reader, queue, changed, image_index, memory_bytes) =
            Default::default();
        let partition = Rc::new(SharePartition {
            group,
            log: replica.log(),
            used_at: Cell::new(shard.runtime.now()),
            shard,
            replica,
            tenure,
            deliveries,
            end,
            writer,
            reader,
            queue,
            changed,
            image_index,
            memory_bytes,
        });
        partition.count_memory(Some(0));
        partition.shard.runtime.spawn(Priority::Request, partition.clone().run());
        partition
    }

    pub fn id(&self) -> PartitionId {
        self.replica.id()
    }

    pub fn topic(&self) -> &str {
        self.replica.topic()
    }

    pub(super) fn is_open(&self) -> bool {
        self.end.get().is_none() && self.replica.check_leader(None).ok() == Some(self.tenure)
    }

    /// `None` unless it is loaded.
    pub fn look<T>(&self, at: impl FnOnce(&Deliveries) -> T) -> Option<T> {
        self.deliveries.borrow().as_ref().map(at)
    }

    /// Acts on the deliveries, unless they are not loaded, and has all follow from that.
    pub(super) fn change<T>(&self, act: impl FnOnce(&mut Deliveries, Tick) -> T) -> Option<T> {
        let (mut loaded, now) = (self.deliveries.borrow_mut(), self.shard.runtime.now());
        let deliveries = loaded.as_mut()?;
        let index = self.shard.image_ref().index();
        if self.image_index.replace(index) != index {
            deliveries.set_policy(now, self.policy());
        }
        deliveries.on_timeout(now);
        deliveries.advance_floor(self.log.start_offset().0);
        let outcome = act(deliveries, now);
        self.count_memory(Some(deliveries.memory_bytes()));
        drop(loaded);
        self.changed.notify();
        self.wake_first();
        Some(outcome)
    }

    /// It is told once all changes so far are replicated, and is dropped if they never will be.
    pub(super) fn next_write(&self) -> oneshot::Receiver<()> {
        self.changed.notify();
        self.writer.next_write()
    }

    /// As [`Writer::confirmation`].
    pub(super) fn confirmation(&self, since: Tick) -> Option<oneshot::Receiver<()>> {
        self.writer.confirmation(since).inspect(|_| self.changed.notify())
    }

    pub(super) fn enqueue(self: Rc<Self>, turn: Rc<Signal>) -> Place {
        self.used_at.set(self.shard.runtime.recent());
        // New settings, or the deletion of waiting records, may let it deliver again.
        if self.image_index.get() != self.shard.image_ref().index()
            || self.look(|it| it.floor() < self.log.start_offset().0) == Some(true)
        {
            self.change(|_, _| ());
        }
        self.queue.borrow_mut().push_back(turn.clone());
        Place { partition: self, turn }
    }

    /// Where new records end, for now.
    pub(super) fn readable_end(&self, deliveries: &Deliveries) -> i64 {
        let end = match deliveries.policy().reads_committed {
            true => self.log.last_stable().offset.0,
            false => self.log.high_watermark().offset.0,
        };
        let is_hoarding = deliveries.waiting_records() + deliveries.archiving_records() > 0
            && SharePartitions::of(&self.shard).is_full(&self.shard);
        if is_hoarding { end.min(deliveries.next_offset()) } else { end }
    }

    /// While nothing can be stored it delivers nothing, or the unstored would pile up.
    fn has_records(&self) -> bool {
        let has_some = |it: &Deliveries| {
            let end = self.readable_end(it);
            it.wanted(0, end).is_some_and(|offset| !self.reader.is_stalled((offset, end)))
        };
        !self.writer.is_failing() && self.look(has_some) == Some(true)
    }

    fn wake_first(&self) {
        if let Some(first) = self.queue.borrow().front().filter(|_| self.has_records()) {
            first.notify();
        }
    }

    fn policy(&self) -> DeliveryPolicy {
        self.shard.node.settings.delivery_policy(self.shard.image_ref().group_configs(&self.group))
    }

    /// `None` once it is closed.
    fn count_memory(&self, of_records: Option<usize>) {
        let bytes = of_records.map_or(0, |it| it + PARTITION_BYTES + self.group.len());
        let counted = self.memory_bytes.replace(bytes);
        if counted != bytes {
            SharePartitions::of(&self.shard).memory_bytes.update(|sum| sum + bytes - counted);
        }
    }

    async fn run(self: Rc<Self>) {
        let follow_log = async {
            let has_ended = || {
                self.wake_first();
                (!self.is_open()).then_some(())
            };
            _ = self.log.until(has_ended).await;
            ResponseError::NotLeaderOrFollower
        };
        let serve = async {
            if let Err(error) = self.load().await {
                return error;
            }
            or(self.writer.run(&self), or(self.run_timers(), dead_letters::run(&self))).await
        };
        let end = or(follow_log, serve).await;
        tracing::debug!("{}: unloading group {}: {end}", self.replica, Quoted(&self.group));
        self.end.set(Some(end));
        self.deliveries.take();
        self.writer.close();
        self.reader.forget();
        self.count_memory(None);
        self.queue.borrow().iter().for_each(|turn| turn.notify());
        SharePartitions::of(&self.shard).remove(&self);
    }

    /// Tries until it succeeds, is refused for good, or is no longer wanted.
    async fn load(&self) -> Result<(), ResponseError> {
        use ResponseError::*;
        let mut retries = Retries::new(&self.shard);
        loop {
            match self.try_load().await {
                Ok(()) => return Ok(()),
                Err(error @ (FencedLeaderEpoch | GroupIdNotFound)) => return Err(error),
                Err(error) if self.is_idle(LONGEST_PAUSE) => return Err(error),
                Err(error) => retries.pause(self, "be loaded", error).await,
            }
        }
    }

    async fn try_load(&self) -> Result<(), ResponseError> {
        let (group, partition, began) = (self.group.clone(), self.id(), self.shard.runtime.now());
        let leader_epoch = self.replica.state().leader_epoch.0;
        let divergences = self.divergences();
        let read = StateRead { group: group.clone(), partition, leader_epoch, divergences };
        let snapshot = read.send(&self.shard).await?;
        let (state_epoch, end) = match snapshot.end {
            Some(end) => (snapshot.state_epoch, end),
            None => {
                let (state_epoch, start) = (snapshot.state_epoch, self.find_start().await?);
                let changes = vec![Change { offsets: 0..start, mark: Mark::Done }];
                StateWrite { group, partition, state_epoch, changes }.send(&self.shard).await?;
                (state_epoch, start)
            }
        };
        self.writer.begin(state_epoch, began);
        self.image_index.set(self.shard.image_ref().index());
        let now = self.shard.runtime.now();
        self.deliveries.replace(Some(Deliveries::new(
            self.policy(),
            now,
            end,
            snapshot.unfinished,
        )));
        self.change(|_, _| ());
        Ok(())
    }

    /// Producers may have passed the old end since an unclean election, so the end alone would not tell.
    fn divergences(&self) -> Vec<Divergence> {
        let state = self.replica.state();
        let unclean = state.unclean_epoch.map(|LeaderEpoch(epoch)| Divergence {
            epoch,
            offset: self.log.end_of_epoch(LeaderEpoch(epoch - 1)).1.0,
        });
        let end = Divergence { epoch: state.leader_epoch.0, offset: self.log.end_offset().0 };
        let restored = self.shard.image_ref().restore().and_then(|restore| {
            Some(Divergence { epoch: restore.epoch.0, offset: restore.partition(self.id())?.end.0 })
        });
        unclean.into_iter().chain(restored).chain([end]).collect()
    }

    async fn find_start(&self) -> Result<i64, ResponseError> {
        let policy = self.policy();
        // Under read_committed, the records of an open transaction have yet to appear.
        let latest = match policy.reads_committed {
            true => self.log.last_stable().offset,
            false => self.log.high_watermark().offset,
        };
        Ok(match policy.start_at {
            StartAt::Earliest => self.log.start_offset().0,
            StartAt::Latest => latest.0,
            StartAt::Ago(age) => {
                let age_ms = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
                let since_ms = self.shard.runtime.wall_clock_ms().saturating_sub(age_ms).max(0);
                let found = self.log.find_timestamp(since_ms).await.map_err(error_for_read)?;
                found.map_or(latest, |it| it.offset).0
            }
        })
    }

    fn is_idle(&self, for_at_least: Duration) -> bool {
        self.queue.borrow().is_empty()
            && self.shard.runtime.now() >= self.used_at.get() + for_at_least
    }

    /// Returns once it has been idle for long, and has nothing left to do.
    async fn run_timers(&self) -> ResponseError {
        let runtime = &self.shard.runtime;
        let next_alarm = || {
            let idle = if self.reader.has_read_ahead() { READ_AHEAD_TIMEOUT } else { IDLE_TIMEOUT };
            let idle_at = self.used_at.get() + idle;
            self.look(Deliveries::next_timeout).flatten().map_or(idle_at, |it| it.min(idle_at))
        };
        loop {
            let alarm = next_alarm();
            if runtime.until(alarm, self.changed.until(|| next_alarm() < alarm)).await.is_some() {
                continue;
            }
            let has_work =
                |it: &mut Deliveries, _| it.locked_records() + it.archiving_records() > 0;
            let is_busy = self.change(has_work) == Some(true) || !self.writer.is_idle(self);
            if self.is_idle(IDLE_TIMEOUT) && !is_busy {
                return ResponseError::RequestTimedOut;
            }
            let unused_for = runtime.now() - self.used_at.get();
            if unused_for >= READ_AHEAD_TIMEOUT {
                self.reader.forget();
            }
            if unused_for >= IDLE_TIMEOUT {
                self.used_at.set(runtime.now());
            }
            runtime.yield_if_needed().await;
        }
    }
}

impl Place {
    /// Whether its fetch has its turn and records to take, or must hear that the partition is closed.
    pub fn is_ready(&self) -> bool {
        let partition = &self.partition;
        let is_first =
            || partition.queue.borrow().front().is_some_and(|it| Rc::ptr_eq(it, &self.turn));
        partition.end.get().is_some() || is_first() && partition.has_records()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queue = self.partition.queue.borrow_mut();
        let position = queue.iter().position(|it| Rc::ptr_eq(it, &self.turn));
        queue.remove(position.expect("it is in the queue"));
        drop(queue);
        self.partition.wake_first();
    }
}

impl Retries {
    pub fn new(shard: &Shard) -> Retries {
        Retries { pause: FIRST_PAUSE, since: shard.runtime.now() }
    }

    pub async fn pause(&mut self, of: &SharePartition, deed: &str, error: ResponseError) {
        let (shard, group) = (&of.shard, Quoted(&of.group));
        if shard.runtime.now() - self.since >= WARN_AFTER
            && SharePartitions::of(shard).may_warn(shard)
        {
            tracing::warn!(
                "{}: nothing is delivered to share group {group}, as its state cannot {deed}: {error}",
                of.replica
            );
        }
        shard.runtime.sleep(self.pause).await;
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
    }
}
