//! librdkafka's idempotent and transactional producers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use rdkafka::{
    ClientConfig, ClientContext, Message,
    config::RDKafkaLogLevel,
    consumer::Consumer,
    error::{KafkaError, KafkaResult},
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use ringmill_sim::history::{Event, Promise, Transaction, Value};

use crate::{
    consumers::{Reader, position},
    hangs::{Disposable, unless_hung},
    recorder::Recorder,
    topics::{COMPACTED, KEPT, Topic, partitions_of},
    workload::{CALL_TIMEOUT, MAY_HAVE_RETRIED, Worker, client_config},
};

/// Few, so that compaction has work.
const KEYS: u64 = 50;
const MOST_UNANSWERED: u64 = 100;
/// What librdkafka logs when it has left a gap, and answers the refusal with a new epoch.
const NEW_EPOCH: &str = "skipped sequence numbers";

/// One instance of a producer.
pub struct Sender {
    producer: Disposable<ThreadedProducer<Receipts>>,
}

struct Receipts {
    recorder: Arc<Recorder>,
    number: u32,
    unanswered: AtomicU64,
    acknowledged: AtomicU64,
    /// Outside transactions, which may time out, nothing excuses a failed send.
    may_fail: bool,
}

impl ClientContext for Receipts {
    fn log(&self, level: RDKafkaLogLevel, _: &str, message: &str) {
        if message.contains(NEW_EPOCH) {
            self.recorder.allow_repeats(self.number);
        } else if matches!(level, RDKafkaLogLevel::Debug) {
            return;
        }
        self.recorder.log(message);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = Box<Value>;

    fn delivery(&self, result: &DeliveryResult<'_>, value: Box<Value>) {
        match result {
            Ok(message) => {
                self.recorder.note(Event::Acknowledged { value: *value, offset: message.offset() });
                self.acknowledged.fetch_add(1, Relaxed);
            }
            Err((error, _)) if self.may_fail => {
                self.recorder.log(format_args!("{value:?}: {error}"))
            }
            Err((error, _)) => panic!("the send of {value:?} has failed: {error}"),
        }
        self.unanswered.fetch_sub(1, Relaxed);
    }
}

impl Sender {
    pub fn new(recorder: &Arc<Recorder>, config: &ClientConfig) -> Sender {
        let (unanswered, acknowledged) = Default::default();
        let may_fail = config.get("transactional.id").is_some();
        let (recorder, number) = (recorder.clone(), recorder.new_number());
        let receipts = Receipts { recorder, number, unanswered, acknowledged, may_fail };
        let mut config = config.clone();
        config.set("request.timeout.ms", "2000");
        Sender { producer: Disposable::new(config.create_with_context(receipts).unwrap()) }
    }

    /// It never gives a record up.
    pub fn idempotent(recorder: &Arc<Recorder>, codec: &str) -> Sender {
        let mut config = client_config();
        config.set("enable.idempotence", "true").set("message.timeout.ms", "0");
        config.set("debug", "eos").set_log_level(RDKafkaLogLevel::Debug);
        Sender::new(recorder, config.set("compression.type", codec))
    }

    pub fn unanswered(&self) -> u64 {
        self.producer.context().unanswered.load(Relaxed)
    }

    /// Says whether it succeeded. `None` if librdkafka hangs, as it does for good when the group's
    /// coordinator that it remembers has left the metadata.
    fn send_offset(&self, reader: &Reader, offset: i64) -> Option<bool> {
        let (producer, group) = (self.producer.clone(), reader.consumer.group_metadata().unwrap());
        unless_hung(move || {
            let offsets = position(KEPT, 0, offset);
            producer.send_offsets_to_transaction(&offsets, &group, CALL_TIMEOUT).is_ok()
        })
    }

    /// Sends a new value.
    pub fn send(&self, topic: Topic, index: i32, promise: Promise) -> Value {
        let Receipts { recorder, number, unanswered, may_fail, .. } = &**self.producer.context();
        let (value, partition) = (Value(recorder.new_number().into()), topic.partition(index));
        let (key, payload) = ((value.0 % KEYS) as u32, topic.payload(value));
        let key_bytes = key.to_be_bytes();
        let record = BaseRecord::with_opaque_to(topic.name, Box::new(value)).partition(index);
        recorder.note(Event::Sending { producer: *number, partition, key, value, promise });
        unanswered.fetch_add(1, Relaxed);
        if let Err((error, _)) = self.producer.send(record.key(&key_bytes).payload(&payload)) {
            assert!(may_fail, "{error}: {:?}", self.producer.client().fatal_error());
            recorder.note(Event::Refused { value });
            unanswered.fetch_sub(1, Relaxed);
        }
        value
    }
}

impl Worker {
    /// The life of one idempotent producer.
    pub fn produce(&mut self, topics: &[Topic], codec: &str, longest_rest_ms: u64) {
        let (sender, partitions) =
            (Sender::idempotent(&self.recorder, codec), partitions_of(topics));
        let end_of_life = self.end_of_life();
        loop {
            let is_leaving = self.is_ending() || Instant::now() > end_of_life;
            if is_leaving && sender.unanswered() == 0 {
                return;
            }
            if !is_leaving && sender.unanswered() < MOST_UNANSWERED {
                let &(topic, index) = self.rng.choice(&partitions).unwrap();
                for _ in 0..self.rng.u8(1..6) {
                    sender.send(topic, index, Promise::Once);
                }
            }
            self.rest(longest_rest_ms);
            if sender.producer.context().acknowledged.swap(0, Relaxed) > 0 {
                self.was_served();
            }
        }
    }

    /// The life of one transactional producer. Its offsets are those of a group without members.
    pub fn transact(&mut self, group: u32) {
        let reader = Reader::new(&self.recorder, group, &mut client_config());
        let mut config = client_config();
        config.set("transactional.id", format!("transactor-{group}"));
        config.set("transaction.timeout.ms", "8000");
        // One that was fenced may have left its transaction open, so the last must end well.
        loop {
            let sender = Sender::new(&self.recorder, &config);
            if let Err(error) = until_decided(|| sender.producer.init_transactions(CALL_TIMEOUT)) {
                self.recorder.log(format_args!("transactor {group} cannot start: {error}"));
                self.rest(200);
                continue;
            }
            loop {
                let (began, has_offset) = (Instant::now(), self.rng.u8(..4) == 0);
                if let Err(error) = self.run_transaction(&sender, &reader, has_offset) {
                    self.recorder.log(format_args!("transactor {group} gives up: {error}"));
                    break;
                }
                if self.is_ending() {
                    return;
                }
                // librdkafka speaks the protocol in which only a new epoch keeps a delayed request
                // out of the next transaction.
                if began.elapsed() > MAY_HAVE_RETRIED {
                    break;
                }
                reader.fetch_offset(KEPT, 0);
                self.rest(500);
                // A new instance remembers no coordinator; see `send_offset`.
                if has_offset {
                    break;
                }
            }
        }
    }

    fn run_transaction(
        &mut self,
        sender: &Sender,
        reader: &Reader,
        has_offset: bool,
    ) -> KafkaResult<()> {
        let (recorder, producer) = (self.recorder.clone(), &sender.producer);
        let transaction = Transaction(recorder.new_number().into());
        producer.begin_transaction()?;
        for _ in 0..self.rng.u8(1..5) {
            let (topic, index) = self.rng.choice(partitions_of(&[KEPT, COMPACTED])).unwrap();
            sender.send(topic, index, Promise::Within(transaction));
        }
        self.rest(100);
        let mut wants_to_commit = self.rng.u8(..4) > 0;
        if has_offset {
            let offset = transaction.0 as i64;
            reader.note_commit(KEPT, 0, offset, Some(transaction));
            wants_to_commit &= sender.send_offset(reader, offset).ok_or(KafkaError::Canceled)?;
        }
        if wants_to_commit {
            recorder.note(Event::Committing(transaction));
            match until_decided(|| producer.commit_transaction(CALL_TIMEOUT)) {
                Ok(()) => {
                    recorder.note(Event::Committed(transaction));
                    self.was_served();
                    return Ok(());
                }
                Err(KafkaError::Transaction(error)) if error.txn_requires_abort() => {
                    recorder.log(format_args!("{transaction:?} cannot commit: {error}"))
                }
                Err(error) => return Err(error),
            }
        }
        until_decided(|| producer.abort_transaction(CALL_TIMEOUT))?;
        recorder.note(Event::Aborted(transaction));
        Ok(())
    }
}

fn until_decided(call: impl Fn() -> KafkaResult<()>) -> KafkaResult<()> {
    loop {
        match call() {
            Err(KafkaError::Flush(_)) => {}
            Err(KafkaError::Transaction(error)) if error.is_retriable() => {}
            decided => return decided,
        }
    }
}
