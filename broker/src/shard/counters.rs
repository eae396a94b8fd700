//! One shard's counters. No other thread touches them.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use kafka_protocol::{ResponseError, messages::ApiKey};
use ringmill_controller::metadata::TopicChange;
use ringmill_core::{
    BrokerId, ShardId, TopicId,
    histogram::Histogram,
    runtime::{Priority, Tick},
};
use rustc_hash::FxHashMap;

use super::Shard;

const STALL_PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A node that nobody scrapes does not wake for the probe.
const STALL_PROBE_LIFE: Duration = Duration::from_secs(600);
const THROTTLE_LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ShardCounters {
    counts: RefCell<Counts>,
    clients: RefCell<ClientCounts>,
    next_throttle_log: Cell<Tick>,
    /// Set while the probe runs.
    probe_end: Cell<Option<Tick>>,
}

#[derive(Clone, Default)]
pub struct Counts {
    /// By API key, and whether a follower asked.
    pub apis: FxHashMap<(i16, bool), ApiCounts>,
    pub topics: FxHashMap<TopicId, TopicCounts>,
    pub produce_errors: BTreeMap<i16, u64>,
    pub stalls: Histogram,
    pub isr_shrinks: usize,
    pub isr_expands: usize,
    /// Of the replicas that have come from another shard.
    pub moves: u64,
    pub compactions: u64,
}

#[derive(Clone, Default)]
pub struct ClientCounts {
    /// By listener.
    pub failed_logins: BTreeMap<String, u64>,
    /// By quota: the requests, and the sum of their pauses.
    pub throttles: BTreeMap<&'static str, (u64, Duration)>,
}

impl ClientCounts {
    /// No Kafka listener's name is in lower case.
    pub const HTTP_LISTENER: &str = "http";
}

#[derive(Clone, Copy, Default)]
pub struct ApiCounts {
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub durations: Histogram,
}

#[derive(Clone, Copy, Default)]
pub struct TopicCounts {
    pub records_in: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

/// A request that has been read, and not yet answered.
#[derive(Clone, Copy)]
pub struct PendingRequest {
    pub key: ApiKey,
    pub received: Tick,
    pub request_bytes: usize,
}

impl ShardCounters {
    pub fn note_answer(&self, to: PendingRequest, is_for_follower: bool, bytes: usize, now: Tick) {
        let mut counts = self.counts.borrow_mut();
        let api = (to.key as i16, is_for_follower && to.key == ApiKey::Fetch);
        let api = counts.apis.entry(api).or_default();
        api.request_bytes += to.request_bytes as u64;
        api.response_bytes += bytes as u64;
        api.durations.record(now - to.received);
    }

    pub fn note_produced(&self, topic: TopicId, records: u64, bytes: usize) {
        let mut counts = self.counts.borrow_mut();
        let topic = counts.topics.entry(topic).or_default();
        topic.records_in += records;
        topic.bytes_in += bytes as u64;
    }

    pub fn note_produce_error(&self, error: ResponseError) {
        *self.counts.borrow_mut().produce_errors.entry(error.code()).or_default() += 1;
    }

    pub fn note_move(&self) {
        self.counts.borrow_mut().moves += 1;
    }

    pub fn note_compaction(&self) {
        self.counts.borrow_mut().compactions += 1;
    }

    pub fn note_failed_login(&self, listener: &str) {
        *self.clients.borrow_mut().failed_logins.entry(listener.to_owned()).or_default() += 1;
    }

    /// Says whether the log is due to name a throttled client.
    pub fn note_throttle(&self, quota: &'static str, pause: Duration, now: Tick) -> bool {
        let mut clients = self.clients.borrow_mut();
        let total = clients.throttles.entry(quota).or_default();
        *total = (total.0 + 1, total.1 + pause);
        let is_due = now >= self.next_throttle_log.get();
        if is_due {
            self.next_throttle_log.set(now + THROTTLE_LOG_INTERVAL);
        }
        is_due
    }

    pub fn of_clients(&self) -> ClientCounts {
        self.clients.borrow().clone()
    }

    pub fn note_fetched(&self, topic: TopicId, bytes: usize) {
        self.counts.borrow_mut().topics.entry(topic).or_default().bytes_out += bytes as u64;
    }

    /// All shards are told, and the first counts.
    pub fn note_change(&self, change: &TopicChange, shard: ShardId, own_id: BrokerId) {
        let mut counts = self.counts.borrow_mut();
        let (before, after) = match (&change.before, &change.after) {
            (Some(before), Some(after)) if shard == ShardId(0) => (before, after),
            (Some(deleted), None) => {
                counts.topics.remove(&deleted.id);
                return;
            }
            _ => return,
        };
        for (old, new) in before.partitions.iter().zip(&after.partitions) {
            if new.leader == Some(own_id) {
                counts.isr_shrinks += old.isr.iter().filter(|id| !new.isr.contains(id)).count();
                counts.isr_expands += new.isr.iter().filter(|id| !old.isr.contains(id)).count();
            }
        }
    }

    /// Also keeps the probe for stalls running for a while.
    pub fn read(shard: &Rc<Shard>) -> Counts {
        let (counters, runtime) = (&shard.counters, &shard.runtime);
        if counters.probe_end.replace(Some(runtime.now() + STALL_PROBE_LIFE)).is_none() {
            runtime.spawn(Priority::Request, probe_for_stalls(shard.clone()));
        }
        counters.counts.borrow().clone()
    }
}

async fn probe_for_stalls(shard: Rc<Shard>) {
    let (counters, runtime) = (&shard.counters, &shard.runtime);
    while counters.probe_end.get() > Some(runtime.now()) {
        let due = runtime.now() + STALL_PROBE_INTERVAL;
        runtime.sleep_until(due).await;
        counters.counts.borrow_mut().stalls.record(runtime.now() - due);
    }
    counters.probe_end.set(None);
}
