//! One partition's batches, from their first record to their outcome: sequences and retries.
//!
//! After a rejection no new batch goes out. Once everything that has a sequence number is answered,
//! the rejected batches are sent again, in order and unchanged, to whichever broker then leads.

use std::{collections::VecDeque, mem, rc::Rc};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ringmill_core::{
    BrokerId,
    batch::{self, BatchBuilder, ProducerStamp},
    runtime::Tick,
    sync::Permit,
};

use super::{
    Delivery, ProducerRecord,
    delivery::{Acknowledgement, Outcome},
    settings::Settings,
};
use crate::Error;

enum Content {
    /// Finished only when first sent, so that its CRC is computed once.
    Building(BatchBuilder),
    Built(Bytes),
}

struct Batch {
    content: Content,
    outcome: Rc<Outcome>,
    created: Tick,
    /// Whether it has stopped waiting for more records.
    is_due: bool,
    attempts: usize,
    /// Whether an attempt ended without telling if the broker stored it.
    maybe_written: bool,
    rejection: Option<Error>,
    _memory: Permit,
}

impl Batch {
    fn is_out_of_sequence(&self) -> bool {
        self.rejection.as_ref().is_some_and(|error| {
            error.is(ResponseError::OutOfOrderSequenceNumber)
                || error.is(ResponseError::UnknownProducerId)
        })
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if !self.outcome.is_decided() {
            self.outcome.decide(Err(Error::Closed));
        }
    }
}

pub struct Partition {
    pub topic: Rc<str>,
    pub index: i32,
    /// Changes only while nothing is in flight.
    pub leader: Option<BrokerId>,
    /// The last error that was retried, to explain a timeout.
    pub last_error: Option<Error>,
    /// The rejected batches, then those in flight, then the rest.
    batches: VecDeque<Batch>,
    rejected: usize,
    /// Counts the rejected batches too.
    sent: usize,
    /// For the next new batch. Brokers keep epochs by partition, so each can raise its own.
    stamp: Option<ProducerStamp>,
    /// A broker takes any sequence from a producer that is new to it. Until then a second batch
    /// could overtake a rejected first one.
    is_known_to_broker: bool,
}

impl Partition {
    pub fn new(topic: Rc<str>, index: i32, stamp: Option<ProducerStamp>) -> Partition {
        Partition {
            topic,
            index,
            leader: None,
            last_error: None,
            batches: VecDeque::new(),
            rejected: 0,
            sent: 0,
            stamp,
            is_known_to_broker: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Adds `record` to the last batch if it fits. If not, that batch is due.
    pub fn append(
        &mut self,
        record: &ProducerRecord<'_>,
        timestamp: i64,
        batch_bytes: usize,
    ) -> Option<Delivery> {
        let batch = self.batches.back_mut()?;
        let Content::Building(builder) = &mut batch.content else { return None };
        if builder.size() + record.max_size() > batch_bytes {
            batch.is_due = true;
            return None;
        }
        let index_in_batch = builder.record_count();
        record.push_to(builder, timestamp);
        Some(Delivery { outcome: batch.outcome.clone(), index_in_batch })
    }

    /// Adds the batch that `builder` has started with one record.
    pub fn start_batch(&mut self, builder: BatchBuilder, memory: Permit, now: Tick) -> Delivery {
        self.stop_lingering();
        let outcome = Outcome::new(self.index);
        self.batches.push_back(Batch {
            content: Content::Building(builder),
            outcome: outcome.clone(),
            created: now,
            is_due: false,
            attempts: 0,
            maybe_written: false,
            rejection: None,
            _memory: memory,
        });
        Delivery { outcome, index_in_batch: 0 }
    }

    /// When the batch that waits for more records was started.
    pub fn lingering_since(&self) -> Option<Tick> {
        self.batches.back().filter(|batch| !batch.is_due).map(|batch| batch.created)
    }

    pub fn stop_lingering(&mut self) {
        if let Some(batch) = self.batches.back_mut() {
            batch.is_due = true;
        }
    }

    /// One for each batch.
    pub fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        let outcomes = self.batches.iter().map(|batch| batch.outcome.clone());
        outcomes.map(|outcome| Delivery { outcome, index_in_batch: 0 })
    }

    /// The size of the batch that may be sent now.
    pub fn sendable_bytes(&self) -> Option<usize> {
        let batch = self.batches.get(self.sent)?;
        if self.stamp.is_some() && !self.is_known_to_broker && self.sent > 0 {
            return None;
        }
        match &batch.content {
            Content::Building(builder) => {
                (batch.is_due && self.rejected == 0).then(|| builder.size())
            }
            Content::Built(bytes) => Some(bytes.len()),
        }
    }

    /// Puts in flight the batch that [`Self::sendable_bytes`] found.
    pub fn send(&mut self, settings: &Settings) -> Bytes {
        let batch = &mut self.batches[self.sent];
        self.sent += 1;
        batch.attempts += 1;
        let bytes = match mem::replace(&mut batch.content, Content::Built(Bytes::new())) {
            Content::Built(bytes) => bytes,
            Content::Building(builder) => {
                let stamp = take_sequences(&mut self.stamp, builder.record_count());
                builder.finish(settings.codec, stamp).into()
            }
        };
        batch.content = Content::Built(bytes.clone());
        bytes
    }

    /// Takes the answer for the oldest batch in flight.
    pub fn answer(&mut self, answer: Result<Acknowledgement, Error>, settings: &Settings) {
        match answer {
            Ok(acknowledgement) => self.acknowledge(acknowledgement),
            Err(error) => self.reject(error),
        }
        if self.rejected > 0 && self.rejected == self.sent && self.sendable_bytes().is_none() {
            let mut rejected = self.batches.range(..self.rejected);
            // With a batch that may yet get through, a gap after it is no surprise.
            let is_broken = rejected.clone().any(Batch::is_out_of_sequence)
                && !rejected.any(|batch| batch.rejection.as_ref().is_some_and(Error::is_retriable));
            self.rewind(is_broken, settings);
        }
    }

    /// The leader's connection is gone, with whatever was in flight.
    pub fn disconnect(&mut self, error: &Error, settings: &Settings) {
        while self.rejected < self.sent {
            self.reject(error.clone());
        }
        self.last_error = Some(error.clone());
        self.rewind(false, settings);
    }

    /// Fails the batches that have had their time, and gives the next such moment.
    pub fn expire(&mut self, now: Tick, settings: &Settings) -> Option<Tick> {
        let deadline = |batch: &Batch| batch.created + settings.delivery_timeout;
        let expired = self.batches.iter().take_while(|batch| deadline(batch) <= now).count();
        let next = self.batches.get(expired).map(deadline);
        if expired > 0 {
            let error = Error::timed_out("delivery.timeout.ms", self.last_error.clone());
            self.fail_batches(expired, &error, settings);
        }
        next
    }

    /// Fails the first `count` batches, or all if there are fewer.
    pub fn fail_batches(&mut self, count: usize, error: &Error, settings: &Settings) {
        let count = count.min(self.batches.len());
        self.batches.range(..count).for_each(|batch| batch.outcome.decide(Err(error.clone())));
        // Those in flight stay, to be matched with their answers.
        self.batches.drain(self.sent..count.max(self.sent));
        if self.rejected > 0 && self.rejected == self.sent && self.sendable_bytes().is_none() {
            self.rewind(false, settings);
        }
    }

    /// Restarts the sequence if a transaction has brought a new epoch. It must be empty.
    pub fn adopt_epoch(&mut self, first: Option<ProducerStamp>) {
        if self.stamp.map(|stamp| ProducerStamp { base_sequence: 0, ..stamp }) != first {
            (self.stamp, self.is_known_to_broker) = (first, false);
        }
    }

    fn acknowledge(&mut self, acknowledgement: Acknowledgement) {
        let batch = self.batches.remove(self.rejected).expect("a batch is in flight");
        batch.outcome.decide(Ok(acknowledgement));
        self.sent -= 1;
        self.is_known_to_broker = true;
        self.last_error = None;
        // Apache Kafka remembers only the last batch across a restart, and calls a repeat of those
        // before it out of order. That it has this one proves that it has them.
        for position in (0..self.rejected).rev() {
            let earlier = &self.batches[position];
            if earlier.maybe_written && earlier.is_out_of_sequence() {
                earlier
                    .outcome
                    .decide(Ok(Acknowledgement { base_offset: None, ..acknowledgement }));
                self.batches.remove(position);
                self.rejected -= 1;
                self.sent -= 1;
            }
        }
    }

    fn reject(&mut self, error: Error) {
        let batch = &mut self.batches[self.rejected];
        self.rejected += 1;
        batch.maybe_written |= error.is_retriable();
        batch.rejection = Some(error);
    }

    /// Fails the rejected batches that cannot be retried, and queues the others again.
    /// A broken sequence has a gap that nothing will fill, so it restarts in the next epoch.
    fn rewind(&mut self, is_broken: bool, settings: &Settings) {
        // A transaction's epoch is the coordinator's to give.
        let own_stamp = self.stamp.filter(|_| !settings.is_transactional);
        let next_epoch = own_stamp.and_then(|stamp| stamp.epoch.checked_add(1));
        for batch in self.batches.range_mut(..self.rejected).rev() {
            // Under a new epoch the broker could not tell a repeat.
            let can_resequence = !is_broken || next_epoch.is_some() && !batch.maybe_written;
            let may_resend = batch.is_out_of_sequence() && can_resequence;
            let error = batch.rejection.take().expect("the batch was rejected");
            if (may_resend || error.is_retriable()) && batch.attempts <= settings.retries {
                self.last_error = Some(error);
            } else {
                batch.outcome.decide(Err(error));
            }
        }
        self.batches.retain(|batch| !batch.outcome.is_decided());
        (self.rejected, self.sent, self.leader) = (0, 0, None);
        if let (true, Some(epoch)) = (is_broken, next_epoch) {
            self.start_epoch(epoch);
        }
    }

    fn start_epoch(&mut self, epoch: i16) {
        self.stamp = self.stamp.map(|stamp| ProducerStamp { epoch, base_sequence: 0, ..stamp });
        self.is_known_to_broker = false;
        for batch in &mut self.batches {
            if let Content::Built(bytes) = &mut batch.content {
                let count = batch::Batch::first(bytes).expect("it was built here").record_count();
                let mut copy = bytes.to_vec();
                batch::set_producer(&mut copy, take_sequences(&mut self.stamp, count));
                *bytes = copy.into();
            }
        }
    }
}

/// The stamp for a batch of `count` records.
fn take_sequences(next: &mut Option<ProducerStamp>, count: i32) -> Option<ProducerStamp> {
    let next = next.as_mut()?;
    let stamp = *next;
    next.base_sequence = batch::advance_sequence(next.base_sequence, count);
    Some(stamp)
}
