//! Members of a group, who commit what they have read.

use ringmill_client::{Consumer, Event as Found, PartitionOffset};
use ringmill_core::runtime::Tick;

use super::{
    Actor, Failure, RETRY_BACKOFF, Topic,
    consumer::{POLL_TIMEOUT, note_all},
};
use crate::{
    history::{Call, Event, Isolation, Transaction},
    simulation::{diary::trace, shape::pick},
};

/// A group's number in the history.
#[derive(Clone, Copy)]
pub struct Group(pub u32);

impl Actor {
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

    pub(super) async fn take_part(self, group: Group, topic: Topic) -> Result<(), Failure> {
        let (stage, number) = (&self.stage, self.stage.new_number());
        let mut consumer = self.group_consumer(group).await;
        consumer.subscribe(&[topic.name])?;
        loop {
            let is_last = stage.is_ending.get();
            match stage.excuse_damage(consumer.poll_event(POLL_TIMEOUT).await)? {
                Some(Found::Records(records)) => {
                    note_all(&topic, records, |partition, offset, value| {
                        let isolation = Isolation::Committed;
                        stage.note(Event::Read {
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
                        stage.note(Event::Repositioned { consumer: number, partition });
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
        let (call, partition) = (Call(self.stage.new_number().into()), topic.partition(index));
        self.stage.note(Event::FetchingOffset { call, group: group.0, partition });
        let fetched = consumer.committed(topic.name, index).await;
        fetched.map(|offset| self.stage.note(Event::OffsetFetched { call, offset })).is_ok()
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
            Ok(()) => self.stage.note(Event::OffsetCommitted(call)),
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
        let call = Call(self.stage.new_number().into());
        let (partition, offset) = (topic.partition(position.partition), position.offset);
        self.stage.note(Event::CommittingOffset { call, group, partition, offset, within });
        call
    }

    pub(super) fn may_have_retried(&self, began: Tick) -> bool {
        self.runtime.now() - began >= RETRY_BACKOFF
    }
}
