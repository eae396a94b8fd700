//! A host for one machine in tests: a clock, some topics, and the log.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use ringmill_core::{
    ProducerId, TopicId, UniqueId,
    batch::{Batch, BatchBuilder, Codec, Inflater},
    runtime::Tick,
};

use crate::{Context, Record, StateMachine, Topics};

const START_MS: i64 = 1_800_000_000_000;

#[derive(Default)]
pub struct FakeTopics {
    live: BTreeMap<String, (TopicId, i32)>,
    deleted: Vec<TopicId>,
    version: u64,
}

impl FakeTopics {
    /// Creates it, or makes it grow.
    pub fn set(&mut self, name: &str, partitions: i32) -> TopicId {
        self.version += 1;
        let new = (UniqueId([self.version as u8; 16]), 0);
        let topic = self.live.entry(name.to_owned()).or_insert(new);
        topic.1 = partitions;
        topic.0
    }

    pub fn delete(&mut self, name: &str) {
        self.version += 1;
        self.deleted.extend(self.live.remove(name).map(|(id, _)| id));
    }
}

impl Topics for FakeTopics {
    fn version(&self) -> u64 {
        self.version
    }

    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        self.live.get(name).copied()
    }

    fn name(&self, id: TopicId) -> Option<&str> {
        self.live.iter().find(|(_, topic)| topic.0 == id).map(|(name, _)| name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.live.keys().map(String::as_str))
    }

    fn was_deleted(&self, id: TopicId) -> bool {
        self.deleted.contains(&id)
    }
}

pub struct Host<M> {
    pub machine: M,
    pub topics: FakeTopics,
    /// Of every group.
    pub group_configs: BTreeMap<&'static str, i32>,
    pub log: Vec<Record>,
    new_machine: Box<dyn Fn() -> M>,
    now: Tick,
    drawn_ids: Cell<u128>,
}

impl<M: StateMachine> Host<M> {
    /// With one topic, `t`, of four partitions.
    pub fn new(new_machine: impl Fn() -> M + 'static) -> Host<M> {
        let (topics, group_configs, log, now, drawn_ids) = Default::default();
        let (machine, new_machine) = (new_machine(), Box::new(new_machine));
        let mut host = Host { machine, topics, group_configs, log, new_machine, now, drawn_ids };
        host.topics.set("t", 4);
        host.call(M::resume);
        host
    }

    pub fn call<T>(&mut self, act: impl FnOnce(&mut M, &Context) -> T) -> T {
        let new_id = || UniqueId(self.drawn_ids.replace(self.drawn_ids.get() + 1).to_be_bytes());
        let wall_clock_ms = START_MS + (self.now - Tick::default()).as_millis() as i64;
        let cx = Context {
            now: self.now,
            wall_clock_ms,
            expiry_clock_ms: &|| Some(wall_clock_ms),
            topics: &self.topics,
            group_config: &|_, key| self.group_configs.get(key).copied(),
            new_id: &new_id,
            next_producer_id: &|| {
                Some(ProducerId(self.drawn_ids.replace(self.drawn_ids.get() + 1) as i64))
            },
            max_batch_bytes: 10_000,
            segment_bytes: 1 << 20,
        };
        let outcome = act(&mut self.machine, &cx);
        self.log.extend(self.machine.take_records());
        outcome
    }

    pub fn pass_ms(&mut self, ms: u64) {
        let end = self.now + Duration::from_millis(ms);
        while let Some(at) = self.machine.next_timeout().filter(|&at| at <= end) {
            self.now = self.now.max(at);
            self.call(M::on_timeout);
        }
        self.now = end;
    }

    /// Removes what a compaction would of the first `count` records, tombstones included.
    pub fn compact(&mut self, count: usize) {
        let dirty = self.log.split_off(count);
        let latest = BTreeMap::from_iter(self.log.iter().map(|it| it.key.clone()).zip(0..));
        let mut positions = 0..;
        self.log.retain(|it| Some(latest[&it.key]) == positions.next() && it.value.is_some());
        self.log.extend(dirty);
    }

    /// Builds another machine from the log.
    pub fn fail_over(&mut self) {
        self.machine = (self.new_machine)();
        let mut builder = BatchBuilder::default();
        self.log.iter().for_each(|it| builder.push(0, Some(&it.key), it.value.as_deref(), &[]));
        let (bytes, mut inflater) = (builder.finish(Codec::None, None), Inflater::new(usize::MAX));
        for record in Batch::first(&bytes).unwrap().records(&mut inflater).unwrap() {
            self.machine.replay(&record.unwrap(), None).unwrap();
        }
        self.call(M::resume);
    }
}
