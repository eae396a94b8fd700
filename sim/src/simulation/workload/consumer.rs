//! Consumers: one that follows a topic, the members of groups, and the final read of everything.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kafka_protocol::ResponseError;
use ringmill_client::{
    Config, Consumer, Error, Event as Found, PartitionOffset, Position, Records,
};
use ringmill_core::runtime::Tick;

use super::{
    ClientHost, Failure, Policy, RETRY_BACKOFF, Topic, producer::contents, topics::partitions_of,
};
use crate::{
    history::{Call, Event, Isolation, Partition, Transaction, Value},
    simulation::{log_capture::trace, spec::pick},
};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);

/// A group's number in the history.
#[derive(Clone, Copy)]
pub struct Group(pub u32);

impl ClientHost {
    pub(super) fn consumer_config(&self, isolation: Isolation) -> Config {
        let level = match isolation {
            Isolation::Uncommitted => "read_uncommitted",
            Isolation::Committed => "read_committed",
        };
        (self.config())
            .set("isolation.level", level)
            .set("auto.offset.reset", "none")
            .set("fetch.max.wait.ms", 250)
            .set("max.partition.fetch.bytes", pick(&mut self.rng(), &[1000, 1 << 20, 1 << 20]))
    }

    pub(super) async fn consumer(&self, config: &Config) -> Consumer {
        self.retry(async || Consumer::connect(&self.runtime, &self.network, config).await).await
    }

    /// Now and then it starts over, which makes the brokers read their disks.
    pub(super) async fn consume(self, topic: Topic, isolation: Isolation) -> Result<(), Failure> {
        let (state, number) = (&self.state, self.state.new_number());
        let mut consumer = self.consumer(&self.consumer_config(isolation)).await;
        let start_over = |consumer: &mut Consumer| {
            for index in 0..topic.partitions {
                consumer.assign(topic.name, index, Position::Earliest);
                state.note(Event::Repositioned {
                    consumer: number,
                    partition: topic.partition(index),
                });
            }
        };
        start_over(&mut consumer);
        while !state.is_ending.get() {
            match state.excuse_damage(consumer.poll(POLL_TIMEOUT).await) {
                Ok(Some(records)) => note_all(&topic, records, |partition, offset, value| {
                    state.note(Event::Read {
                        consumer: number,
                        isolation,
                        partition,
                        offset,
                        value,
                    })
                })?,
                Ok(None) if self.rng().u8(..16) == 0 => start_over(&mut consumer),
                Ok(None) => {}
                Err(error) if is_trimmed(&topic, &error) => start_over(&mut consumer),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Reads every partition up to its end in `ends`, and every offset that was ever to be committed.
    pub(in crate::simulation) async fn read_everything(
        self,
        ends: BTreeMap<(String, i32), i64>,
    ) -> Result<(), Failure> {
        let (state, topics) = (&self.state, self.state.topics.borrow().clone());
        let config =
            self.consumer_config(Isolation::Committed).set("max.partition.fetch.bytes", 1 << 20);
        for (topic, index) in partitions_of(&topics) {
            let (end, partition) = (ends[&(topic.name.to_owned(), index)], topic.partition(index));
            let survivors = loop {
                match self.read_until(&config, (topic, index), end).await {
                    Err(error) if is_trimmed(topic, &error) => {}
                    survivors => break survivors?,
                }
            };
            if topic.policy == Policy::Trim {
                state.note_retention(partition, survivors.first().map_or(end, |it| it.0));
            }
            survivors.into_iter().for_each(|(offset, value)| {
                state.note(Event::Survived { partition, offset, value })
            });
        }

        let committed =
            BTreeSet::from_iter(state.history.borrow().iter().filter_map(|event| match *event {
                Event::CommittingOffset { group, partition, .. } => Some((group, partition)),
                _ => None,
            }));
        for (group, partition) in committed {
            let (consumer, index) = (self.group_consumer(Group(group)).await, partition.index);
            let topic = topics
                .iter()
                .find(|it| it.partition(index) == partition)
                .expect("groups read topics that stay");
            while !self.fetch_offset(&consumer, Group(group), topic, index).await {}
        }
        Ok(())
    }

    async fn read_until(
        &self,
        config: &Config,
        (topic, index): (&Topic, i32),
        end: i64,
    ) -> Result<Vec<(i64, Value)>, Error> {
        let (mut consumer, mut read) = (self.consumer(config).await, Vec::new());
        consumer.assign(topic.name, index, Position::Earliest);
        while consumer.position(topic.name, index).await? < end {
            if let Some(records) =
                self.state.excuse_damage(consumer.poll(POLL_TIMEOUT / 10).await)?
            {
                note_all(topic, records, |_, offset, value| read.push((offset, value)))?;
            }
        }
        Ok(read)
    }

    /// It is in `group`, and has yet to subscribe.
    pub async fn group_consumer(&self, group: Group) -> Consumer {
        let config = (self.consumer_config(Isolation::Committed))
            .set("group.id", format!("group-{}", group.0))
            .set(
                "partition.assignment.strategy",
                pick(&mut self.rng(), &["range", "cooperative-sticky,range"]),
            )
            .set("auto.offset.reset", "earliest")
            .set("enable.auto.commit", false)
            .set("default.api.timeout.ms", 1000)
            .set("heartbeat.interval.ms", 200)
            .set("max.poll.interval.ms", 1500)
            .set("session.timeout.ms", 800);
        self.consumer(&config).await
    }

    pub(super) async fn consume_in_group(self, group: Group, topic: Topic) -> Result<(), Failure> {
        let (state, number) = (&self.state, self.state.new_number());
        let mut consumer = self.group_consumer(group).await;
        consumer.subscribe(&[topic.name])?;
        loop {
            let is_last = state.is_ending.get();
            match state.excuse_damage(consumer.poll_event(POLL_TIMEOUT).await)? {
                Some(Found::Records(records)) => {
                    note_all(&topic, records, |partition, offset, value| {
                        let isolation = Isolation::Committed;
                        state.note(Event::Read {
                            consumer: number,
                            isolation,
                            partition,
                            offset,
                            value,
                        })
                    })?
                }
                Some(Found::Assigned(added)) => {
                    for partition in added.iter().map(|it| topic.partition(it.partition)) {
                        state.note(Event::Repositioned { consumer: number, partition });
                    }
                }
                _ => {}
            }
            let positions = consumer.positions();
            if let Some(position) = self.rng().choice(&positions)
                && (is_last || self.rng().u8(..3) == 0)
                && self.fetch_offset(&consumer, group, &topic, position.partition).await
                && self.commit_offset(&mut consumer, group, &topic, position).await
                && is_last
            {
                // Whether the group hears of it only decides when the others get its partitions.
                _ = consumer.close().await;
                return Ok(());
            }
        }
    }

    /// Says whether it was answered.
    pub async fn fetch_offset(
        &self,
        consumer: &Consumer,
        group: Group,
        topic: &Topic,
        index: i32,
    ) -> bool {
        let (call, partition) = (Call(self.state.new_number().into()), topic.partition(index));
        self.state.note(Event::FetchingOffset { call, group: group.0, partition });
        let fetched = consumer.committed(topic.name, index).await;
        fetched.map(|offset| self.state.note(Event::OffsetFetched { call, offset })).is_ok()
    }

    /// Says whether it was acknowledged.
    pub async fn commit_offset(
        &self,
        consumer: &mut Consumer,
        group: Group,
        topic: &Topic,
        position: &PartitionOffset,
    ) -> bool {
        let (call, began) = (self.note_commit(group, topic, position, None), self.runtime.now());
        let outcome = consumer.commit_offsets(std::slice::from_ref(position)).await;
        if self.may_have_retried(began) {
            // An attempt that the client has given up may still arrive, as with Kafka.
            self.note_commit(group, topic, position, None);
        }
        match &outcome {
            Ok(()) => self.state.note(Event::OffsetCommitted(call)),
            Err(error) => trace(format_args!("{call:?} fails: {error}")),
        }
        outcome.is_ok()
    }

    pub(super) fn note_commit(
        &self,
        Group(group): Group,
        topic: &Topic,
        position: &PartitionOffset,
        within: Option<Transaction>,
    ) -> Call {
        let call = Call(self.state.new_number().into());
        let (partition, offset) = (topic.partition(position.partition), position.offset);
        self.state.note(Event::CommittingOffset { call, group, partition, offset, within });
        call
    }

    pub(super) fn may_have_retried(&self, began: Tick) -> bool {
        self.runtime.now() - began >= RETRY_BACKOFF
    }
}

fn is_trimmed(topic: &Topic, error: &Error) -> bool {
    let out_of_range = ResponseError::OffsetOutOfRange.code();
    topic.policy == Policy::Trim
        && matches!(error, Error::Broker { code, .. } if *code == out_of_range)
}

fn note_all(
    topic: &Topic,
    records: Records<'_>,
    mut note: impl FnMut(Partition, i64, Value),
) -> Result<(), Error> {
    let partition = topic.partition(records.partition_index());
    for record in records {
        let record = record?;
        let start = record.value.and_then(<[u8]>::first_chunk);
        let is_intact = |value: &Value| {
            let (key, bytes) = contents(*value);
            (record.key, record.value) == (Some(&key.to_be_bytes()[..]), Some(&bytes[..]))
        };
        // One that has changed counts as a record that nobody has sent.
        let value = start.map(|&it| Value(u64::from_be_bytes(it))).filter(is_intact);
        note(partition, record.offset, value.unwrap_or(Value(u64::MAX)));
    }
    Ok(())
}
