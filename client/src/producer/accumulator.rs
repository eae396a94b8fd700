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
pub struct Slot(usize);

pub enum Appended {
    Done(Delivery),
    NeedsBatch(Slot),
    /// The topic, or the record's own partition, is not known.
    NeedsMetadata,
}

struct Topic {
    slots: Vec<Slot>,
    /// The partition that records without a key are filling.
    sticky: usize,
}

struct Entry {
    partition: Partition,
    /// The broker in whose line it stands. A place in any other line is stale.
    in_line_at: Option<BrokerId>,
    has_linger_timer: bool,
    standing: Standing,
}

/// A partition's part in the open transaction. Without transactions it is always inside.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Outside,
    /// Its batches wait until the coordinator knows of it.
    Enrolling,
    Inside,
}

impl Entry {
    fn sendable_bytes(&self) -> Option<usize> {
        self.partition.sendable_bytes().filter(|_| self.standing == Standing::Inside)
    }
}

impl Topic {
    /// Makes the next partition that has a leader the sticky one. True if it passed one over.
    fn move_on(&mut self, entries: &[Entry]) -> bool {
        let count = self.slots.len();
        let following = (self.sticky + 1) % count;
        let mut later = (0..count).map(|step| (following + step) % count);
        let led = later.find(|&at| entries[self.slots[at].0].partition.leader.is_some());
        self.sticky = led.unwrap_or(following);
        self.sticky != following
    }
}

/// The partitions that have a batch for one broker.
#[derive(Default)]
struct Line {
    slots: VecDeque<Slot>,
    link: Option<Waker>,
}

pub struct Accumulator {
    settings: Settings,
    first_stamp: Option<ProducerStamp>,
    topics: FxHashMap<Rc<str>, Topic>,
    entries: Vec<Entry>,
    lines: BTreeMap<BrokerId, Line>,
    /// At most one for each partition. It may be early, if its batch has filled since.
    linger_timers: BinaryHeap<Reverse<(Tick, Slot)>>,
    needs_leaders: bool,
    /// The partitions that are not outside the transaction, and those of them still to enrol.
    in_transaction: Vec<Slot>,
    unenrolled: Vec<Slot>,
    pub enrols_partitions: bool,
    is_abandoned: bool,
    /// Told when leaders, an enrolment or a linger timer are needed, or an abort may go on.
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
            lines: BTreeMap::new(),
            linger_timers: BinaryHeap::new(),
            needs_leaders: false,
            in_transaction: Vec::new(),
            unenrolled: Vec::new(),
            enrols_partitions: false,
            is_abandoned: false,
            changed,
        }
    }

    pub fn partition_count(&self, topic: &str) -> Option<usize> {
        self.topics.get(topic).map(|topic| topic.slots.len())
    }

    /// Chooses the record's partition, and adds it to a batch there if one has room.
    pub fn append(&mut self, record: &ProducerRecord<'_>, timestamp: i64) -> Appended {
        let Some(topic) = self.topics.get_mut(record.topic) else { return Appended::NeedsMetadata };
        let (count, mut passed_over) = (topic.slots.len(), false);
        let chosen = record.partition.map(|index| index as usize);
        let chosen = chosen.or_else(|| match self.settings.partitioner {
            Partitioner::ByKey => record.key.map(|key| partition_for_key(key, count)),
            Partitioner::Sticky => None,
            Partitioner::RoundRobin => {
                passed_over = topic.move_on(&self.entries);
                Some(topic.sticky)
            }
        });
        let Some(&slot) = topic.slots.get(chosen.unwrap_or(topic.sticky)) else {
            return Appended::NeedsMetadata;
        };
        let partition = &mut self.entries[slot.0].partition;
        let appended = match partition.append(record, timestamp, self.settings.batch_bytes) {
            Some(delivery) => Appended::Done(delivery),
            None => {
                let mut next = slot;
                if chosen.is_none() {
                    passed_over = topic.move_on(&self.entries);
                    next = topic.slots[topic.sticky];
                }
                self.review(slot);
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
        slot: Slot,
        builder: BatchBuilder,
        memory: Permit,
        now: Tick,
    ) -> Delivery {
        let is_full = builder.size() >= self.settings.batch_bytes;
        if self.entries[slot.0].standing == Standing::Outside {
            self.add_to_transaction(slot);
        }
        let entry = &mut self.entries[slot.0];
        let delivery = entry.partition.start_batch(builder, memory, now);
        if is_full || self.settings.linger.is_zero() {
            entry.partition.stop_lingering();
        } else if !entry.has_linger_timer {
            entry.has_linger_timer = true;
            if self.linger_timers.is_empty() {
                self.changed.notify();
            }
            self.linger_timers.push(Reverse((now + self.settings.linger, slot)));
        }
        self.review(slot);
        delivery
    }

    pub fn next_linger_timer(&self) -> Option<Tick> {
        self.linger_timers.peek().map(|&Reverse((at, _))| at)
    }

    /// Releases the batches that have lingered enough by `now`, or all of them for `None`.
    pub fn stop_lingering(&mut self, now: Option<Tick>) {
        let has_come = |at: Tick| now.is_none_or(|now| at <= now);
        while let Some(&Reverse((at, slot))) = self.linger_timers.peek()
            && has_come(at)
        {
            self.linger_timers.pop();
            let entry = &mut self.entries[slot.0];
            match entry.partition.lingering_since().map(|since| since + self.settings.linger) {
                Some(due) if !has_come(due) => self.linger_timers.push(Reverse((due, slot))),
                _ => {
                    entry.has_linger_timer = false;
                    entry.partition.stop_lingering();
                    self.review(slot);
                }
            }
        }
    }

    /// Fails the batches that have had their time. No other can expire before the result.
    pub fn expire(&mut self, now: Tick) -> Tick {
        let mut next = now + self.settings.delivery_timeout;
        for slot in self.slots() {
            let deadline = self.entries[slot.0].partition.expire(now, &self.settings);
            next = next.min(deadline.unwrap_or(next));
            self.review(slot);
        }
        next
    }

    /// One for each batch.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.entries.iter().flat_map(|entry| entry.partition.deliveries()).collect()
    }

    pub fn partition(&self, slot: Slot) -> &Partition {
        &self.entries[slot.0].partition
    }

    /// Whether `broker` may have a batch to send. `link` is woken when that next becomes true.
    pub fn watch_line(&mut self, broker: BrokerId, link: &Waker) -> bool {
        let line = self.lines.entry(broker).or_default();
        line.link.get_or_insert_with(|| link.clone());
        !line.slots.is_empty()
    }

    /// Fills the empty `request` with at most one batch of each partition, and puts them in flight.
    pub fn take_request(&mut self, broker: BrokerId, request: &mut Vec<(Slot, Bytes)>) {
        let Some(line) = self.lines.get_mut(&broker) else { return };
        let mut total = 0;
        while let Some(&slot) = line.slots.front() {
            let entry = &mut self.entries[slot.0];
            if entry.in_line_at == Some(broker) {
                let is_led_here = entry.partition.leader == Some(broker);
                if let Some(bytes) = entry.sendable_bytes().filter(|_| is_led_here) {
                    total += bytes;
                    if total > self.settings.max_request_bytes && !request.is_empty() {
                        break;
                    }
                    request.push((slot, entry.partition.send(&self.settings)));
                }
                entry.in_line_at = None;
            }
            line.slots.pop_front();
        }
        request.iter().for_each(|&(slot, _)| self.review(slot));
    }

    pub fn answer(&mut self, slot: Slot, answer: Result<Acknowledgement, Error>) {
        self.entries[slot.0].partition.answer(answer, &self.settings);
        self.review(slot);
    }

    pub fn disconnect(&mut self, broker: BrokerId, error: &Error) {
        self.lines.remove(&broker);
        for slot in self.slots() {
            let entry = &mut self.entries[slot.0];
            entry.in_line_at.take_if(|at| *at == broker);
            if entry.partition.leader == Some(broker) {
                entry.partition.disconnect(error, &self.settings);
                self.review(slot);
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
            let new = || Topic { slots: Vec::new(), sticky: random % leaders.len() };
            let topic = self.topics.entry(name.clone()).or_insert_with(new);
            for index in topic.slots.len()..leaders.len() {
                topic.slots.push(Slot(self.entries.len()));
                let partition = Partition::new(name.clone(), index as i32, self.first_stamp);
                let standing = match self.settings.is_transactional {
                    true => Standing::Outside,
                    false => Standing::Inside,
                };
                let (in_line_at, has_linger_timer) = (None, false);
                self.entries.push(Entry { partition, in_line_at, has_linger_timer, standing });
            }
        }
        let slots = self.topics.get(name).map(|topic| topic.slots.clone());
        for (index, slot) in slots.into_iter().flatten().enumerate() {
            let partition = &mut self.entries[slot.0].partition;
            if partition.leader.is_none() {
                match &leaders {
                    Ok(leaders) => partition.leader = leaders.get(index).copied().flatten(),
                    Err(error) => partition.last_error = Some(error.clone()),
                }
                self.review(slot);
            }
        }
    }

    /// Fails every batch.
    pub fn close(&mut self) {
        self.entries.clear();
    }

    fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.entries.len()).map(Slot)
    }

    fn ask_for_leaders(&mut self) {
        if !self.needs_leaders {
            self.needs_leaders = true;
            self.changed.notify();
        }
    }

    /// After any change to a partition: gets it a leader, or a place in its leader's line.
    fn review(&mut self, slot: Slot) {
        if self.is_abandoned {
            self.changed.notify();
        }
        let entry = &mut self.entries[slot.0];
        let Some(leader) = entry.partition.leader else {
            if !entry.partition.is_empty() {
                self.ask_for_leaders();
            }
            return;
        };
        if entry.in_line_at != Some(leader) && entry.sendable_bytes().is_some() {
            entry.in_line_at = Some(leader);
            let line = self.lines.entry(leader).or_default();
            line.slots.push_back(slot);
            if let Some(link) = line.link.take() {
                link.wake();
            }
        }
    }
}

/// The partitions of the open transaction.
impl Accumulator {
    pub fn needs_enrolment(&self) -> bool {
        !self.unenrolled.is_empty()
    }

    pub fn start_enrolment(&mut self) -> (Vec<Slot>, Vec<Key>) {
        let partitions = self.unenrolled.iter().map(|&slot| self.partition(slot));
        let keys = partitions.map(|it| (it.topic.clone(), it.index)).collect();
        (std::mem::take(&mut self.unenrolled), keys)
    }

    pub fn finish_enrolment(&mut self, slots: &[Slot]) {
        for &slot in slots {
            self.entries[slot.0].standing = Standing::Inside;
            self.review(slot);
        }
    }

    /// Fails every batch. Those in flight remain until [`Self::is_settled`].
    pub fn abandon_transaction(&mut self, error: &Error) {
        self.is_abandoned = true;
        self.unenrolled.clear();
        for slot in &self.in_transaction {
            self.entries[slot.0].partition.give_up(usize::MAX, error, &self.settings);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.in_transaction.iter().all(|&slot| self.partition(slot).is_empty())
    }

    /// It must be settled. The next transaction's batches have the id and epoch of `next`.
    pub fn end_transaction(&mut self, next: ProducerStamp) {
        (self.first_stamp, self.is_abandoned) = (Some(next), false);
        for slot in self.in_transaction.drain(..) {
            self.entries[slot.0].standing = Standing::Outside;
        }
    }

    fn add_to_transaction(&mut self, slot: Slot) {
        let entry = &mut self.entries[slot.0];
        entry.partition.adopt_epoch(self.first_stamp);
        entry.standing = Standing::Inside;
        self.in_transaction.push(slot);
        if self.enrols_partitions {
            entry.standing = Standing::Enrolling;
            self.unenrolled.push(slot);
            self.changed.notify();
        }
    }
}
