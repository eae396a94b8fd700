//! Consumers that are assigned their partitions: one that follows a topic, and the last of all.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kafka_protocol::ResponseError;
use ringmill_client::{Config, Consumer, Error, Position, Records};

use super::{Actor, Failure, Group, Policy, Topic, producer::contents, topics::partitions_of};
use crate::{
    history::{Event, Isolation, Partition, Value},
    simulation::shape::pick,
};

pub(super) const POLL_TIMEOUT: Duration = Duration::from_millis(100);

impl Actor {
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
        self.insist(async || Consumer::connect(&self.runtime, &self.network, config).await).await
    }

    /// Now and then it starts over, which makes the brokers read their disks.
    pub(super) async fn consume(self, topic: Topic, isolation: Isolation) -> Result<(), Failure> {
        let (stage, number) = (&self.stage, self.stage.new_number());
        let mut consumer = self.consumer(&self.consumer_config(isolation)).await;
        let start_over = |consumer: &mut Consumer| {
            for index in 0..topic.partitions {
                consumer.assign(topic.name, index, Position::Earliest);
                stage.note(Event::Repositioned {
                    consumer: number,
                    partition: topic.partition(index),
                });
            }
        };
        start_over(&mut consumer);
        while !stage.is_ending.get() {
            match stage.excuse_damage(consumer.poll(POLL_TIMEOUT).await) {
                Ok(Some(records)) => note_all(&topic, records, |partition, offset, value| {
                    stage.note(Event::Read {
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
    pub(in crate::simulation) async fn read_remains(
        self,
        ends: BTreeMap<(String, i32), i64>,
    ) -> Result<(), Failure> {
        let (stage, topics) = (&self.stage, self.stage.topics.borrow().clone());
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
                stage.note_retention(partition, survivors.first().map_or(end, |it| it.0));
            }
            survivors.into_iter().for_each(|(offset, value)| {
                stage.note(Event::Survived { partition, offset, value })
            });
        }

        let committed =
            BTreeSet::from_iter(stage.history.borrow().iter().filter_map(|event| match *event {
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
                self.stage.excuse_damage(consumer.poll(POLL_TIMEOUT / 10).await)?
            {
                note_all(topic, records, |_, offset, value| read.push((offset, value)))?;
            }
        }
        Ok(read)
    }
}

fn is_trimmed(topic: &Topic, error: &Error) -> bool {
    let out_of_range = ResponseError::OffsetOutOfRange.code();
    topic.policy == Policy::Trim
        && matches!(error, Error::Broker { code, .. } if *code == out_of_range)
}

pub(super) fn note_all(
    topic: &Topic,
    records: Records<'_>,
    mut note: impl FnMut(Partition, i64, Value),
) -> Result<(), Error> {
    let partition = topic.partition(records.partition_index());
    for record in records {
        let record = record?;
        let start = record.value.and_then(<[u8]>::first_chunk);
        let is_whole = |value: &Value| {
            let (key, bytes) = contents(*value);
            (record.key, record.value) == (Some(&key.to_be_bytes()[..]), Some(&bytes[..]))
        };
        // One that has changed counts as a record that nobody has sent.
        let value = start.map(|&it| Value(u64::from_be_bytes(it))).filter(is_whole);
        note(partition, record.offset, value.unwrap_or(Value(u64::MAX)));
    }
    Ok(())
}
