//! The records that a consumer holds, what it has said of them, and what came of that. No I/O.

use std::{collections::BTreeMap, mem, sync::Arc};

use kafka_protocol::ResponseError;
use ringmill_core::BrokerId;

use super::{
    partitions::PartitionId,
    records::{Acknowledgement, Acquired, Run, ShareRecord},
};
use crate::{Error, TopicPartition};

/// For each partition, the first failure among its acknowledgements, if any.
pub type Outcomes = BTreeMap<TopicPartition, Result<(), Error>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    /// No poll has given it to the application yet.
    Buffered,
    Delivered,
    Acknowledged(Acknowledgement),
    Renewed,
    Gone,
}

/// What one response has acquired in one partition.
struct Acquisition {
    broker: BrokerId,
    partition: PartitionId,
    topic: Arc<str>,
    /// In the order of their offsets.
    records: Vec<(i64, Mark)>,
    unseen: Vec<Run>,
    /// Whether its acknowledgements go with the next request.
    is_due: bool,
}

/// One partition's share of a request.
pub struct Sending {
    pub topic: Arc<str>,
    pub runs: Vec<Run>,
    /// Those that are accepted, released or rejected.
    pub records: u64,
}

#[derive(Default)]
pub struct Held {
    acquisitions: BTreeMap<u64, Acquisition>,
    pub next_acquisition: u64,
    /// Since the last commit.
    pub outcomes: Outcomes,
    pub confirmed_records: u64,
}

impl Acquisition {
    fn has(&self, is_such: impl Fn(Mark) -> bool) -> bool {
        self.records.iter().any(|&(_, mark)| is_such(mark))
    }

    fn change(&mut self, from: Mark, to: Mark) {
        self.records.iter_mut().filter(|(_, mark)| *mark == from).for_each(|(_, mark)| *mark = to);
    }

    fn mark_of(&mut self, offset: i64) -> Option<&mut Mark> {
        let index = self.records.binary_search_by_key(&offset, |&(offset, _)| offset).ok()?;
        Some(&mut self.records[index].1).filter(|mark| **mark != Mark::Gone)
    }

    fn is_over(&self) -> bool {
        self.unseen.is_empty() && !self.has(|mark| mark != Mark::Gone)
    }
}

/// What the application does.
impl Held {
    pub fn deliver(&mut self, acquisition: u64) {
        if let Some(held) = self.acquisitions.get_mut(&acquisition) {
            held.change(Mark::Buffered, Mark::Delivered);
        }
    }

    /// For records that no poll is to give.
    pub fn release(&mut self, acquisition: u64) {
        if let Some(held) = self.acquisitions.get_mut(&acquisition) {
            held.change(Mark::Buffered, Mark::Acknowledged(Acknowledgement::Release));
            held.is_due = true;
        }
    }

    /// For records whose locks ran out before a poll took them.
    pub fn forget(&mut self, acquisition: u64) {
        self.acquisitions.remove(&acquisition);
    }

    /// One that is no longer held fails here, since a broker would refuse its neighbours with it.
    pub fn acknowledge(&mut self, record: &ShareRecord, acknowledgement: Acknowledgement) {
        let held = self.acquisitions.get_mut(&record.acquisition);
        match held.and_then(|held| held.mark_of(record.offset)) {
            Some(mark) => *mark = Mark::Acknowledged(acknowledgement),
            None => note(
                &mut self.outcomes,
                record.topic(),
                record.partition,
                Err(not_held(record.offset)),
            ),
        }
    }

    pub fn accept_delivered(&mut self) {
        for held in self.acquisitions.values_mut() {
            held.change(Mark::Delivered, Mark::Acknowledged(Acknowledgement::Accept));
        }
    }

    pub fn has_unacknowledged(&self) -> bool {
        self.acquisitions.values().any(|held| held.has(|mark| mark == Mark::Delivered))
    }

    /// Lets all that has been said go out.
    pub fn flush(&mut self) {
        for held in self.acquisitions.values_mut() {
            held.is_due |= held.has(|mark| matches!(mark, Mark::Acknowledged(_)));
        }
    }

    /// The end of a session releases every record, so none can be renewed with it.
    pub fn drop_renewals(&mut self) {
        for held in self.acquisitions.values_mut() {
            held.change(Mark::Acknowledged(Acknowledgement::Renew), Mark::Renewed);
        }
    }
}

/// Requests and their responses.
impl Held {
    /// The records of `acquired` carry [`Self::next_acquisition`].
    pub fn add(
        &mut self,
        broker: BrokerId,
        partition: PartitionId,
        topic: &Arc<str>,
        acquired: &Acquired,
    ) {
        // An offset that comes again has lost its earlier lock.
        for earlier in self.acquisitions.values_mut().filter(|it| it.partition == partition) {
            for record in &acquired.records {
                let mark = earlier.mark_of(record.offset).map(|it| mem::replace(it, Mark::Gone));
                if mark.is_some_and(|mark| mark != Mark::Buffered) {
                    note(&mut self.outcomes, topic, partition.1, Err(not_held(record.offset)));
                }
            }
        }
        self.acquisitions.retain(|_, held| !held.is_over());
        let held = Acquisition {
            broker,
            partition,
            topic: topic.clone(),
            records: acquired
                .records
                .iter()
                .map(|record| (record.offset, Mark::Buffered))
                .collect(),
            unseen: acquired.unseen.clone(),
            is_due: acquired.records.is_empty(),
        };
        self.acquisitions.insert(self.next_acquisition, held);
        self.next_acquisition = self.next_acquisition.wrapping_add(1);
    }

    pub fn has_any_from(&self, broker: BrokerId) -> bool {
        self.acquisitions.values().any(|held| held.broker == broker)
    }

    pub fn has_due(&self) -> bool {
        self.acquisitions.values().any(|held| held.is_due)
    }

    /// The partitions with acknowledgements for `broker`, and whether each has a renewal.
    pub fn due(&self, broker: BrokerId) -> impl Iterator<Item = (PartitionId, bool)> {
        let due =
            self.acquisitions.values().filter(move |held| held.is_due && held.broker == broker);
        let renewal = Mark::Acknowledged(Acknowledgement::Renew);
        due.map(move |held| (held.partition, held.has(|mark| mark == renewal)))
    }

    pub fn take_due(&mut self, broker: BrokerId) -> BTreeMap<PartitionId, Sending> {
        let mut all = BTreeMap::<_, Sending>::new();
        for held in self.acquisitions.values_mut().filter(|it| it.is_due && it.broker == broker) {
            held.is_due = false;
            let new = || Sending { topic: held.topic.clone(), runs: Vec::new(), records: 0 };
            let sending = all.entry(held.partition).or_insert_with(new);
            for (offset, mark) in &mut held.records {
                let Mark::Acknowledged(acknowledgement) = *mark else { continue };
                let is_renewed = acknowledgement == Acknowledgement::Renew;
                *mark = if is_renewed { Mark::Renewed } else { Mark::Gone };
                sending.records += u64::from(!is_renewed);
                let kind = acknowledgement as i8;
                match sending.runs.last_mut() {
                    Some(run) if run.kind == kind && run.last + 1 == *offset => run.last = *offset,
                    _ => sending.runs.push(Run { first: *offset, last: *offset, kind }),
                }
            }
            sending.runs.append(&mut held.unseen);
        }
        self.acquisitions.retain(|_, held| !held.is_over());
        all.retain(|_, sending| !sending.runs.is_empty());
        all.values_mut().for_each(|sending| sending.runs.sort_unstable());
        all
    }

    pub fn take_outcome(
        &mut self,
        partition: PartitionId,
        sent: &Sending,
        outcome: Result<(), Error>,
    ) {
        self.confirmed_records += if outcome.is_ok() { sent.records } else { 0 };
        note(&mut self.outcomes, &sent.topic, partition.1, outcome);
    }

    /// The session with `broker` is gone, and its locks with it.
    pub fn lose(&mut self, broker: BrokerId, cause: &Error) {
        for (_, held) in self.acquisitions.extract_if(.., |_, held| held.broker == broker) {
            if held.has(|mark| !matches!(mark, Mark::Buffered | Mark::Gone)) {
                note(&mut self.outcomes, &held.topic, held.partition.1, Err(cause.clone()));
            }
        }
    }
}

fn note(outcomes: &mut Outcomes, topic: &str, partition: i32, outcome: Result<(), Error>) {
    let known = outcomes.entry(TopicPartition::new(topic, partition)).or_insert(Ok(()));
    if known.is_ok() {
        *known = outcome;
    }
}

fn not_held(offset: i64) -> Error {
    let reason = format!("offset {offset} was acknowledged before, or its lock was lost");
    Error::broker(ResponseError::InvalidRecordState, reason)
}
