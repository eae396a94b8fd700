//! Which request a share consumer makes next, and what the answers mean. No I/O.
//!
//! Records are fetched only for a poll that has none, since their locks run from then on.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use kafka_protocol::{
    ResponseError,
    messages::{ShareAcknowledgeResponse, ShareFetchResponse, share_fetch_response::PartitionData},
};
use ringmill_core::{BrokerId, batch::Inflater, runtime::Tick};

use super::{
    held::Held,
    partitions::{PartitionId, Partitions},
    records::{Decoder, ShareRecord},
    session::{Request, Session},
    settings::Settings,
};
use crate::{Error, consumer::MAX_INFLATED_BYTES};

/// The records of one response, which one poll gives.
struct Ready {
    broker: BrokerId,
    acquisitions: Range<u64>,
    records: Vec<ShareRecord>,
    /// When their locks have run out for certain.
    expires: Option<Tick>,
}

pub struct State {
    pub partitions: Partitions,
    pub held: Held,
    /// For the next poll to report.
    pub failure: Option<Error>,
    pub lock_timeout: Option<Duration>,
    /// When the last poll ended, unless one is under way.
    pub idle_since: Option<Tick>,
    /// Set by each poll, and cleared when the member gives up its place.
    pub wants_membership: bool,
    is_closing: bool,
    sessions: BTreeMap<BrokerId, Session>,
    ready: VecDeque<Ready>,
    decoder: Decoder,
}

/// What the application does.
impl State {
    /// `seed` keeps the records of two consumers apart.
    pub fn new(settings: &Settings, seed: u64) -> State {
        let mut held = Held::default();
        held.next_acquisition = seed >> 1;
        let inflater = Inflater::new(MAX_INFLATED_BYTES);
        State {
            partitions: Partitions::default(),
            held,
            failure: None,
            lock_timeout: None,
            idle_since: None,
            wants_membership: false,
            is_closing: false,
            sessions: BTreeMap::new(),
            ready: VecDeque::new(),
            decoder: Decoder { check_crcs: settings.check_crcs, inflater },
        }
    }

    /// Lets each leader that has no request make one fetch, unless there are records at hand.
    pub fn ask_for_records(&mut self) {
        for broker in self.partitions.leaders().filter(|_| self.ready.is_empty()) {
            let session = self.sessions.entry(broker).or_default();
            session.may_fetch = session.in_flight.is_none();
        }
    }

    pub fn take_records(&mut self, now: Tick) -> Option<Vec<ShareRecord>> {
        loop {
            let Ready { acquisitions, mut records, expires, .. } = self.ready.pop_front()?;
            if expires.is_some_and(|expires| expires <= now) {
                acquisitions.for_each(|acquisition| self.held.forget(acquisition));
                continue;
            }
            let mut unwanted = Vec::new();
            for together in records.chunk_by(|left, right| left.acquisition == right.acquisition) {
                let acquisition = together[0].acquisition;
                if self.partitions.is_subscribed(together[0].topic()) {
                    self.held.deliver(acquisition);
                } else {
                    self.held.release(acquisition);
                    unwanted.push(acquisition);
                }
            }
            records.retain(|record| !unwanted.contains(&record.acquisition));
            if !records.is_empty() {
                return Some(records);
            }
        }
    }

    /// Whether every acknowledgement that was flushed has its outcome.
    pub fn is_settled(&self) -> bool {
        let mut in_flight = self.sessions.values().filter_map(|session| session.in_flight.as_ref());
        !self.held.has_due() && in_flight.all(BTreeMap::is_empty)
    }

    pub fn start_closing(&mut self) {
        self.is_closing = true;
        self.held.outcomes.clear();
        self.held.drop_renewals();
        self.held.flush();
    }

    pub fn is_closed(&self) -> bool {
        self.sessions.values().all(|session| !session.is_open() && session.in_flight.is_none())
    }
}

/// Requests and their responses.
impl State {
    pub fn next_request(&mut self, settings: &Settings) -> Option<(BrokerId, Request)> {
        let State { sessions, partitions, held, is_closing, .. } = self;
        let mut idle = sessions.iter_mut().filter(|(_, session)| session.in_flight.is_none());
        idle.find_map(|(&broker, session)| {
            let led = partitions.led_by(broker);
            if *is_closing || led.is_empty() && !held.has_any_from(broker) {
                session.may_fetch = false;
                return session.is_open().then(|| (broker, session.close(held.take_due(broker))));
            }
            // A fetch cannot renew, and adds each partition that it names to the session.
            let fetches = session.may_fetch
                && !led.is_empty()
                && held.due(broker).all(|(partition, renews)| !renews && led.contains(&partition));
            if fetches {
                return Some((broker, session.fetch(led, held.take_due(broker), settings)));
            }
            held.due(broker).next()?;
            Some((broker, session.acknowledge(held.take_due(broker))))
        })
    }

    /// For a response whose own error code is none.
    pub fn take_fetched(&mut self, broker: BrokerId, response: ShareFetchResponse, now: Tick) {
        self.note_lock_timeout(response.acquisition_lock_timeout_ms);
        let answers = response.responses.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let message = it.acknowledge_error_message.as_deref();
                (
                    (topic.topic_id, it.partition_index),
                    Error::check(it.acknowledge_error_code, message),
                )
            })
        });
        self.take_outcomes(broker, answers);
        let (first, mut records) = (self.held.next_acquisition, Vec::new());
        for topic in response.responses {
            for answer in topic.partitions {
                let partition = (topic.topic_id, answer.partition_index);
                match Error::check(answer.error_code, answer.error_message.as_deref()) {
                    Ok(()) => self.acquire(broker, partition, answer, &mut records),
                    Err(error) => {
                        self.partitions.forget_leader(broker, partition);
                        self.note_failure(error);
                    }
                }
            }
        }
        if !records.is_empty() {
            let acquisitions = first..self.held.next_acquisition;
            let expires = self.lock_timeout.map(|timeout| now + timeout);
            self.ready.push_back(Ready { broker, acquisitions, records, expires });
            self.sessions.values_mut().for_each(|session| session.may_fetch = false);
        }
    }

    /// For a response whose own error code is none.
    pub fn take_acknowledged(&mut self, broker: BrokerId, response: ShareAcknowledgeResponse) {
        self.note_lock_timeout(response.acquisition_lock_timeout_ms);
        let answers = response.responses.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let outcome = Error::check(it.error_code, it.error_message.as_deref());
                ((topic.topic_id, it.partition_index), outcome)
            })
        });
        self.take_outcomes(broker, answers);
    }

    /// A whole request has failed, which ends its session.
    pub fn fail_request(&mut self, broker: BrokerId, error: Error) {
        let sent = self.sessions.remove(&broker).and_then(|session| session.in_flight);
        for (partition, sent) in sent.into_iter().flatten() {
            self.held.take_outcome(partition, &sent, Err(error.clone()));
        }
        self.held.lose(broker, &error);
        self.ready.retain(|ready| ready.broker != broker);
        self.partitions.forget_broker(broker);
        self.note_failure(error);
    }

    /// Keeps it for a poll, unless it passes by itself.
    pub fn note_failure(&mut self, error: Error) {
        // Kafka gives these while a partition's delivery state moves.
        let passing = [ResponseError::FencedStateEpoch, ResponseError::UnknownServerError];
        if !error.is_retriable() && !passing.iter().any(|&it| error.is(it)) {
            self.failure.get_or_insert(error);
        }
    }

    fn acquire(
        &mut self,
        broker: BrokerId,
        partition: PartitionId,
        answer: PartitionData,
        records: &mut Vec<ShareRecord>,
    ) {
        let topic = self.partitions.name(&partition.0);
        let Some(topic) = topic.filter(|_| !answer.acquired_records.is_empty()) else { return };
        let mut acquired = self.decoder.decode(topic, self.held.next_acquisition, answer);
        self.held.add(broker, partition, topic, &acquired);
        self.failure = self.failure.take().or(acquired.corruption);
        match records.is_empty() {
            true => *records = acquired.records,
            false => records.append(&mut acquired.records),
        }
    }

    fn take_outcomes(
        &mut self,
        broker: BrokerId,
        answers: impl Iterator<Item = (PartitionId, Result<(), Error>)>,
    ) {
        let session = self.sessions.get_mut(&broker);
        let mut unanswered =
            session.and_then(|session| session.in_flight.take()).unwrap_or_default();
        for (partition, outcome) in answers {
            if let Some(sent) = unanswered.remove(&partition) {
                self.held.take_outcome(partition, &sent, outcome);
            }
        }
        for (partition, sent) in unanswered {
            let reason = "the response leaves out the acknowledgements of a partition";
            let error = Error::broker(ResponseError::UnknownServerError, reason);
            self.held.take_outcome(partition, &sent, Err(error));
        }
    }

    fn note_lock_timeout(&mut self, millis: i32) {
        if millis > 0 {
            self.lock_timeout = Some(Duration::from_millis(millis as u64));
        }
    }
}
