//! All of a producer's batches, and which of them each broker should get next. No I/O.
//!
//! Nothing on the path of a record or a request looks at every partition.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    rc::Rc,
    task::Waker,
};

use bytes::Bytes;
use ringmill_core::{
    BrokerId,
    batch::{BatchBuilder, ProducerStamp},
    runtime::Tick,
    sync::{Permit, Signal},
};
use rustc_hash::FxHashMap;

use super::{
    Delivery, ProducerRecord,
    delivery::Acknowledgement,
    partition::Partition,
    record::partition_for_key,
    settings::{Partitioner, Settings},
};
use crate::{Error, cluster::Leaders, offsets::Key};

/// Names a partition within one accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionHandle(usize);

pub enum Appended {
    Done(Delivery),
    NeedsBatch(PartitionHandle),
    /// The topic, or the record's own partition, is not known.
    NeedsMetadata,
}

struct Topic {
    handles: Vec<PartitionHandle>,
    /// The partition that records without a key are filling.
    sticky: usize,
}

struct Entry {
    partition: Partition,
    /// The broker in whose queue it is. Its entry in any other queue is stale.
    queued_at: Option<BrokerId>,
    has_linger_timer: bool,
    status: TransactionStatus,
}

/// A partition's part in the open transaction. Without transactions it is always inside.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TransactionStatus {
    Outside,
    /// Its batches wait until the coordinator knows of it.
    Adding,
    Inside,
}

impl Entry {
    fn sendable_bytes(&self) -> Option<usize> {
        self.partition.sendable_bytes().filter(|_| self.status == TransactionStatus::Inside)
    }
}

impl Topic {
    /// Makes the next partition that has a leader the sticky one. True if it passed one over.
    fn move_on(&mut self, entries: &[Entry]) -> bool {
        let count = self.handles.len();
        let following = (self.sticky + 1) % count;
        let mut later = (0..count).map(|step| (following + step) % count);
        let led = later.find(|&at| entries[self.handles[at].0].partition.leader.is_some());
        self.sticky = led.unwrap_or(following);
        self.sticky != following
    }
}

/// The partitions that have a batch for one broker.
#[derive(Default)]
struct ReadyQueue {
    handles: VecDeque<PartitionHandle>,
    sender: Option<Waker>,
}

pub struct Accumulator {
    settings: Settings,
    first_stamp: Option<ProducerStamp>,
    topics: FxHashMap<Rc<str>, Topic>,
    entries: Vec<Entry>,
    queues: BTreeMap<BrokerId, ReadyQueue>,
    /// At most one for each partition. It may be early, if its batch has filled since.
    linger_timers: BinaryHeap<Reverse<(Tick, PartitionHandle)>>,
    needs_leaders: bool,
    /// The partitions that are not outside the transaction, and those of them still to be added.
    in_transaction: Vec<PartitionHandle>,
    pending_partitions: Vec<PartitionHandle>,
    pub adds_partitions: bool,
    is_aborting: bool,
    /// Told when leaders, AddPartitionsToTxn or a linger timer are needed, or an abort may go on.
    changed: Rc<Signal>,
}

impl Accumulator {
    pub fn new(
        settings: Settings,
        first_stamp: Option<ProducerStamp>,
        changed: Rc<Signal>,
    ) -> Self {
        Accumulator {
            settings,
            first_stamp,
            topics: FxHashMap::default(),
            entries: Vec::new(),
            queues: BTreeMap::new(),
            linger_timers: BinaryHeap::new(),
            needs_leaders: false,
            in_transaction: Vec::new(),
            pending_partitions: Vec::new(),
            adds_partitions: false,
            is_aborting: false,
            changed,
        }
    }

    pub fn partition_count(&self, topic: &str) -> Option<usize> {
        self.topics.get(topic).map(|topic| topic.handles.len())
    }

    /// Chooses the record's partition, and adds it to a batch there if one has room.
    pub fn append(&mut self, record: &ProducerRecord<'_>, timestamp: i64) -> Appended {
        let Some(topic) = self.topics.get_mut(record.topic) else { return Appended::NeedsMetadata };
        let (count, mut passed_over) = (topic.handles.len(), false);
        let chosen = record.partition.map(|index| index as usize);
        let chosen = chosen.or_else(|| match self.settings.partitioner {
            Partitioner::ByKey => record.key.map(|key| partition_for_key(key, count)),
            Partitioner::Sticky => None,
            Partitioner::RoundRobin => {
                passed_over = topic.move_on(&self.entries);
                Some(topic.sticky)
            }
        });
        let Some(&handle) = topic.handles.get(chosen.unwrap_or(topic.sticky)) else {
            return Appended::NeedsMetadata;
        };
        let partition = &mut self.entries[handle.0].partition;
        let appended = match partition.append(record, timestamp, self.settings.batch_bytes) {
            Some(delivery) => Appended::Done(delivery),
            None => {
                let mut next = handle;
                if chosen.is_none() {
                    passed_over = topic.move_on(&self.entries);
                    next = topic.handles[topic.sticky];
                }
                self.enqueue_if_ready(handle);
                Appended::NeedsBatch(next)
            }
        };
        // A partition that is passed over stays empty, so nothing else would look for its leader.
        if passed_over {
            self.ask_for_leaders();
        }
        appended
    }

    pub fn start_batch(
        &mut self,
        handle: PartitionHandle,
        builder: BatchBuilder,
        memory: Permit,
        now: Tick,
    ) -> Delivery {
        let is_full = builder.size() >= self.settings.batch_bytes;
        if self.entries[handle.0].status == TransactionStatus::Outside {
            self.add_to_transaction(handle);
        }
        let entry = &mut self.entries[handle.0];
        let delivery = entry.partition.start_batch(builder, memory, now);
        if is_full || self.settings.linger.is_zero() {
            entry.partition.stop_lingering();
        } else if !entry.has_linger_timer {
            entry.has_linger_timer = true;
            if self.linger_timers.is_empty() {
                self.changed.notify();
            }
            self.linger_timers.push(Reverse((now + self.settings.linger, handle)));
        }
        self.enqueue_if_ready(handle);
        delivery
    }

    pub fn next_linger_timer(&self) -> Option<Tick> {
        self.linger_timers.peek().map(|&Reverse((at, _))| at)
    }

    /// Releases the batches that have lingered enough by `now`, or all of them for `None`.
    pub fn stop_lingering(&mut self, now: Option<Tick>) {
        let has_come = |at: Tick| now.is_none_or(|now| at <= now);
        while let Some(&Reverse((at, handle))) = self.linger_timers.peek()
            && has_come(at)
        {
            self.linger_timers.pop();
            let entry = &mut self.entries[handle.0];
            match entry.partition.lingering_since().map(|since| since + self.settings.linger) {
                Some(due) if !has_come(due) => self.linger_timers.push(Reverse((due, handle))),
                _ => {
                    entry.has_linger_timer = false;
                    entry.partition.stop_lingering();
                    self.enqueue_if_ready(handle);
                }
            }
        }
    }

    /// Fails the batches that have had their time. No other can expire before the result.
    pub fn expire(&mut self, now: Tick) -> Tick {
        let mut next = now + self.settings.delivery_timeout;
        for handle in self.handles() {
            let deadline = self.entries[handle.0].partition.expire(now, &self.settings);
            next = next.min(deadline.unwrap_or(next));
            self.enqueue_if_ready(handle);
        }
        next
    }

    /// One for each batch.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.entries.iter().flat_map(|entry| entry.partition.deliveries()).collect()
    }

    pub fn partition(&self, handle: PartitionHandle) -> &Partition {
        &self.entries[handle.0].partition
    }

    /// Whether `broker` may have a batch to send. `sender` is woken when that next becomes true.
    pub fn watch_queue(&mut self, broker: BrokerId, sender: &Waker) -> bool {
        let queue = self.queues.entry(broker).or_default();
        queue.sender.get_or_insert_with(|| sender.clone());
        !queue.handles.is_empty()
    }

    /// Fills the empty `request` with at most one batch of each partition, and puts them in flight.
    pub fn take_request(&mut self, broker: BrokerId, request: &mut Vec<(PartitionHandle, Bytes)>) {
        let Some(queue) = self.queues.get_mut(&broker) else { return };
        let mut total = 0;
        while let Some(&handle) = queue.handles.front() {
            let entry = &mut self.entries[handle.0];
            if entry.queued_at == Some(broker) {
                let is_led_here = entry.partition.leader == Some(broker);
                if let Some(bytes) = entry.sendable_bytes().filter(|_| is_led_here) {
                    total += bytes;
                    if total > self.settings.max_request_bytes && !request.is_empty() {
                        break;
                    }
                    request.push((handle, entry.partition.send(&self.settings)));
                }
                entry.queued_at = None;
            }
            queue.handles.pop_front();
        }
        request.iter().for_each(|&(handle, _)| self.enqueue_if_ready(handle));
    }

    pub fn answer(&mut self, handle: PartitionHandle, answer: Result<Acknowledgement, Error>) {
        self.entries[handle.0].partition.answer(answer, &self.settings);
        self.enqueue_if_ready(handle);
    }

    pub fn disconnect(&mut self, broker: BrokerId, error: &Error) {
        self.queues.remove(&broker);
        for handle in self.handles() {
            let entry = &mut self.entries[handle.0];
            entry.queued_at.take_if(|at| *at == broker);
            if entry.partition.leader == Some(broker) {
                entry.partition.disconnect(error, &self.settings);
                self.enqueue_if_ready(handle);
            }
        }
    }

    /// Whether a partition is waiting to learn its leader.
    pub fn needs_leaders(&self) -> bool {
        self.needs_leaders
    }

    /// The topics to ask about. Each must then be passed to [`Self::learn`].
    pub fn start_refresh(&mut self) -> Vec<Rc<str>> {
        self.needs_leaders = false;
        self.topics.keys().cloned().collect()
    }

    /// Adds new partitions, and gives a leader to those without one. The others keep theirs until
    /// it refuses a batch. `random` picks where a new topic's keyless records start.
    pub fn learn(&mut self, name: &Rc<str>, leaders: Result<&Leaders, Error>, random: usize) {
        if let Ok(leaders) = leaders {
            let new = || Topic { handles: Vec::new(), sticky: random % leaders.len() };
            let topic = self.topics.entry(name.clone()).or_insert_with(new);
            for index in topic.handles.len()..leaders.len() {
                topic.handles.push(PartitionHandle(self.entries.len()));
                let partition = Partition::new(name.clone(), index as i32, self.first_stamp);
                let status = match self.settings.is_transactional {
                    true => TransactionStatus::Outside,
                    false => TransactionStatus::Inside,
                };
                let (queued_at, has_linger_timer) = (None, false);
                self.entries.push(Entry { partition, queued_at, has_linger_timer, status });
            }
        }
        let handles = self.topics.get(name).map(|topic| topic.handles.clone());
        for (index, handle) in handles.into_iter().flatten().enumerate() {
            let partition = &mut self.entries[handle.0].partition;
            if partition.leader.is_none() {
                match &leaders {
                    Ok(leaders) => partition.leader = leaders.get(index).copied().flatten(),
                    Err(error) => partition.last_error = Some(error.clone()),
                }
                self.enqueue_if_ready(handle);
            }
        }
    }

    /// Fails every batch.
    pub fn close(&mut self) {
        self.entries.clear();
    }

    fn handles(&self) -> impl Iterator<Item = PartitionHandle> + use<> {
        (0..self.entries.len()).map(PartitionHandle)
    }

    fn ask_for_leaders(&mut self) {
        if !self.needs_leaders {
            self.needs_leaders = true;
            self.changed.notify();
        }
    }

    /// After any change to a partition: gets it a leader, or into its leader's queue.
    fn enqueue_if_ready(&mut self, handle: PartitionHandle) {
        if self.is_aborting {
            self.changed.notify();
        }
        let entry = &mut self.entries[handle.0];
        let Some(leader) = entry.partition.leader else {
            if !entry.partition.is_empty() {
                self.ask_for_leaders();
            }
            return;
        };
        if entry.queued_at != Some(leader) && entry.sendable_bytes().is_some() {
            entry.queued_at = Some(leader);
            let queue = self.queues.entry(leader).or_default();
            queue.handles.push_back(handle);
            if let Some(sender) = queue.sender.take() {
                sender.wake();
            }
        }
    }
}

/// The partitions of the open transaction.
impl Accumulator {
    pub fn has_pending_partitions(&self) -> bool {
        !self.pending_partitions.is_empty()
    }

    pub fn take_pending_partitions(&mut self) -> (Vec<PartitionHandle>, Vec<Key>) {
        let partitions = self.pending_partitions.iter().map(|&handle| self.partition(handle));
        let keys = partitions.map(|it| (it.topic.clone(), it.index)).collect();
        (std::mem::take(&mut self.pending_partitions), keys)
    }

    pub fn mark_partitions_added(&mut self, handles: &[PartitionHandle]) {
        for &handle in handles {
            self.entries[handle.0].status = TransactionStatus::Inside;
            self.enqueue_if_ready(handle);
        }
    }

    /// Fails every batch. Those in flight remain until [`Self::is_drained`].
    pub fn fail_transaction(&mut self, error: &Error) {
        self.is_aborting = true;
        self.pending_partitions.clear();
        for handle in &self.in_transaction {
            self.entries[handle.0].partition.fail_batches(usize::MAX, error, &self.settings);
        }
    }

    pub fn is_drained(&self) -> bool {
        self.in_transaction.iter().all(|&handle| self.partition(handle).is_empty())
    }

    /// It must be drained. The next transaction's batches have the id and epoch of `next`.
    pub fn end_transaction(&mut self, next: ProducerStamp) {
        (self.first_stamp, self.is_aborting) = (Some(next), false);
        for handle in self.in_transaction.drain(..) {
            self.entries[handle.0].status = TransactionStatus::Outside;
        }
    }

    fn add_to_transaction(&mut self, handle: PartitionHandle) {
        let entry = &mut self.entries[handle.0];
        entry.partition.adopt_epoch(self.first_stamp);
        entry.status = TransactionStatus::Inside;
        self.in_transaction.push(handle);
        if self.adds_partitions {
            entry.status = TransactionStatus::Adding;
            self.pending_partitions.push(handle);
            self.changed.notify();
        }
    }
}
