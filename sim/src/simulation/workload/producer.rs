//! Producers, of each strength of promise.

use std::rc::Rc;

use futures_util::future::join_all;
use ringmill_client::{Config, Producer, ProducerRecord};
use ringmill_core::runtime::{LocalBoxFuture, Priority};
use ringmill_storage::StoreConfig;

use super::{
    ClientHost, Failure, KEPT_TOPIC, Policy, Topic,
    topics::{RETENTION_MS, partitions_of},
};
use crate::{
    history::{Event, Promise, Value},
    simulation::{log_capture::trace, spec::pick},
};

/// Few, so that compaction has work.
const KEYS: u32 = 12;
/// Set in the value of a record that skips the journal.
const LARGE: u64 = 1 << 32;

/// One instance of a producer.
pub struct Sender {
    client: ClientHost,
    pub producer: Producer,
    number: u32,
}

impl ClientHost {
    pub async fn sender(&self, config: &Config) -> Sender {
        let connect = async || Producer::connect(&self.runtime, &self.network, config).await;
        Sender {
            client: self.clone(),
            producer: self.retry(connect).await,
            number: self.state.new_number(),
        }
    }

    pub fn producer_config(&self, promise: Promise) -> Config {
        let rng = &mut self.rng();
        let config = (self.config())
            .set("linger.ms", pick(rng, &[0, 0, 5]))
            .set("batch.size", pick(rng, &[200, 16_384]))
            .set("compression.type", pick(rng, &["none", "none", "none", "lz4"]))
            .set("delivery.timeout.ms", pick(rng, &[700, 5000, 5000]))
            .set("max.block.ms", 1000);
        match promise {
            Promise::None => config.set("acks", 1),
            Promise::AtLeastOnce => config.set("enable.idempotence", false),
            Promise::Once | Promise::Within(_) => config,
        }
    }

    pub(super) async fn produce(
        self,
        topics: Rc<[Topic]>,
        promise: Promise,
    ) -> Result<(), Failure> {
        let sender = self.sender(&self.producer_config(promise)).await;
        let (partitions, mut rng) = (Vec::from_iter(partitions_of(&topics)), self.rng());
        let longest_rest_ms = pick(&mut rng, &[60, 150]);
        while !self.state.is_ending.get() {
            let (topic, index) = pick(&mut rng, &partitions);
            for _ in 0..rng.u8(1..4) {
                let outcome = sender.send(topic, index, promise).await;
                self.runtime.spawn(Priority::Request, async move { _ = outcome.await });
            }
            self.rest(longest_rest_ms).await;
        }
        // Those still unanswered are in line before these.
        let serve = async |(topic, index)| {
            while !sender.send(topic, index, promise).await.await {
                self.rest(100).await;
            }
        };
        join_all(partitions.into_iter().map(serve)).await;
        Ok(())
    }
}

/// The key and the bytes of a record, so that a reader can check all of it.
pub(super) fn contents(value: Value) -> (u32, Vec<u8>) {
    let mut rng = fastrand::Rng::with_seed(value.0);
    let length = match rng.u8(..16) {
        _ if value.0 & LARGE != 0 => StoreConfig::DIRECT_COMMIT_BYTES as usize + rng.usize(..8000),
        // Some stay in the buffer that they came in.
        0 => rng.usize(8..20_000),
        _ => rng.usize(8..200),
    };
    let mut bytes = vec![rng.u8(..); length];
    bytes[..8].copy_from_slice(&value.0.to_be_bytes());
    (rng.u32(..KEYS), bytes)
}

impl Sender {
    /// Sends a new value. The result notes its outcome, and says whether it was acknowledged.
    pub async fn send(
        &self,
        topic: &Topic,
        index: i32,
        promise: Promise,
    ) -> LocalBoxFuture<'static, bool> {
        let state = self.client.state.clone();
        let is_large = state.spec.has_large_records
            && (topic.name, index) == (KEPT_TOPIC, 0)
            && self.client.rng().bool();
        let value = Value(u64::from(state.new_number()) | if is_large { LARGE } else { 0 });
        let (key, bytes) = contents(value);
        // Retention is entitled to exactly the records that are sent as old.
        let is_old = topic.policy == Policy::Trim && !state.is_ending.get();
        let timestamp = self.client.runtime.wall_clock_ms() - i64::from(is_old) * 2 * RETENTION_MS;
        let (partition, key_bytes) = (topic.partition(index), key.to_be_bytes());
        let record = ProducerRecord::new(topic.name).partition(index).timestamp(timestamp);

        state.note(Event::Sending { producer: self.number, partition, key, value, promise });
        let delivery = self.producer.send(record.key(&key_bytes).value(&bytes)).await;
        if delivery.is_err() {
            state.note(Event::Refused { value });
        }
        Box::pin(async move {
            let delivered = async { delivery?.await }.await;
            match delivered.as_ref().map(|delivered| delivered.offset) {
                Ok(Some(offset)) => {
                    state.note(Event::Acknowledged { value, offset });
                    if !is_old && promise != Promise::None {
                        let mut firsts = state.first_new_offsets.borrow_mut();
                        firsts
                            .entry(partition)
                            .and_modify(|it| *it = offset.min(*it))
                            .or_insert(offset);
                    }
                }
                other => trace(format_args!("{value:?} has no offset: {other:?}")),
            }
            delivered.is_ok()
        })
    }
}
