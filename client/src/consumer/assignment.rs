//! A consumer's partitions: their leaders and positions, the requests for them and what the answers
//! mean. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse,
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    },
};
use ringmill_core::{
    BrokerId,
    batch::{Batch, FramingError},
};
use uuid::Uuid;

use super::{
    Position,
    fetch_buffer::{FetchBuffer, FetchPosition, Fetched},
    records::corrupt,
    settings::Settings,
};
use crate::{
    Error, PartitionOffset,
    cluster::{Metadata, Topic},
    offsets::{Key, NO_EPOCH, by_topic},
};

/// What ListOffsets takes in place of a time.
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
/// How often in a row metadata may name an epoch before the last one read, until that one is taken
/// to be of an earlier topic of the same name.
const MAX_STALE_EPOCHS: u32 = 100;

/// Each has one request at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Broker(BrokerId),
    Coordinator,
}

struct Partition {
    leader: Option<BrokerId>,
    leader_epoch: i32,
    topic_id: u128,
    stale_epochs: u32,
    /// Where the next fetch starts, and the leader epoch of the batch before that.
    position: Position,
    last_epoch: i32,
    /// Who was asked about this very position. No other answer counts.
    asked: Option<Source>,
    /// Partitions that were served longest ago go first in a fetch, so that none starves.
    served_at: u64,
    /// The application chose the position, and no fetch has yet tied it to `topic_id`.
    is_sought: bool,
    is_from_group: bool,
    is_paused: bool,
}

impl Partition {
    fn seek(&mut self, position: Position, last_epoch: i32) {
        (self.position, self.last_epoch, self.asked) = (position, last_epoch, None);
    }

    fn fetch_position(&self) -> Option<FetchPosition> {
        let Position::Offset(offset) = self.position else { return None };
        Some(FetchPosition { offset, epoch: self.last_epoch })
    }

    /// Whether `topic` has taken the name of the one that was known.
    fn is_replaced_by(&self, topic: &Topic) -> bool {
        ![0, topic.id].contains(&self.topic_id) && topic.id != 0
    }

    fn learn(&mut self, topic: &Topic, index: usize) {
        (self.leader, self.leader_epoch) = (topic.leaders[index], topic.leader_epochs[index]);
        self.stale_epochs =
            if self.leader_epoch < self.last_epoch { self.stale_epochs + 1 } else { 0 };
        let earlier_id = std::mem::replace(&mut self.topic_id, topic.id);
        if ![0, topic.id].contains(&earlier_id) || self.stale_epochs > MAX_STALE_EPOCHS {
            self.last_epoch = NO_EPOCH;
        }
    }

    /// With epochs, a leader that has been replaced cannot call our offset out of range, and one
    /// that lacks what we read says so. A broker that has topic ids takes both.
    fn fetch(&self, index: i32, settings: &Settings) -> Option<FetchPartition> {
        let asked = FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(self.fetch_position().filter(|_| !self.is_paused)?.offset)
            .with_partition_max_bytes(settings.max_partition_bytes);
        Some(match self.topic_id {
            0 => asked,
            _ => asked
                .with_current_leader_epoch(self.leader_epoch.max(self.last_epoch))
                .with_last_fetched_epoch(self.last_epoch),
        })
    }
}

#[derive(Default)]
pub struct Assignment {
    partitions: BTreeMap<Key, Partition>,
    pub buffer: FetchBuffer,
    served: u64,
    /// The last error that was retried, to explain a timeout.
    pub last_error: Option<Error>,
}

/// What the application and the group do.
impl Assignment {
    pub fn assign(&mut self, key: Key, position: Position) {
        if let Some(partition) = self.partitions.get_mut(&key) {
            partition.seek(position, NO_EPOCH);
            partition.is_sought = true;
            return self.buffer.forget(|other| *other == key);
        }
        let partition = Partition {
            leader: None,
            leader_epoch: NO_EPOCH,
            topic_id: 0,
            stale_epochs: 0,
            position,
            last_epoch: NO_EPOCH,
            asked: None,
            served_at: 0,
            is_sought: false,
            is_from_group: false,
            is_paused: false,
        };
        self.partitions.insert(key, partition);
    }

    /// Adds a partition from the group.
    pub fn assign_from_group(&mut self, key: Key) {
        self.assign(key.clone(), Position::Committed);
        self.partitions.entry(key).and_modify(|partition| partition.is_from_group = true);
    }

    pub fn group_assigned(&self) -> BTreeSet<Key> {
        let group_assigned =
            self.partitions.iter().filter(|(_, partition)| partition.is_from_group);
        group_assigned.map(|(key, _)| key.clone()).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.partitions.keys()
    }

    pub fn remove(&mut self, keys: &BTreeSet<Key>) {
        self.partitions.retain(|key, _| !keys.contains(key));
        self.buffer.forget(|key| keys.contains(key));
    }

    pub fn set_paused(&mut self, key: &Key, is_paused: bool) -> Result<(), Error> {
        self.partitions.get_mut(key).ok_or_else(|| unknown(key))?.is_paused = is_paused;
        if is_paused {
            self.discard_buffered(key);
        }
        Ok(())
    }

    /// The offset of the next record to read, if that is known yet.
    pub fn next_offset(&self, key: &Key) -> Result<Option<i64>, Error> {
        let partition = self.partitions.get(key).ok_or_else(|| unknown(key))?;
        Ok(self
            .first_buffered(key)
            .or(partition.fetch_position())
            .map(|fetch_position| fetch_position.offset))
    }

    /// Where reading goes on in each partition for which that is known.
    pub fn positions(&self) -> Vec<PartitionOffset> {
        // Of a partition's entries the last inserted stays.
        let mut buffer = BTreeMap::new();
        buffer.extend(self.buffer.starts().rev());
        let position = |(key, partition): (&Key, &Partition)| {
            let FetchPosition { offset, epoch } =
                buffer.get(key).copied().or(partition.fetch_position())?;
            let (topic, partition) = (key.0.to_string(), key.1);
            Some(PartitionOffset { topic, partition, offset, leader_epoch: epoch })
        };
        self.partitions.iter().filter_map(position).collect()
    }

    fn first_buffered(&self, key: &Key) -> Option<FetchPosition> {
        self.buffer.starts().find_map(|(other, start)| (other == key).then_some(start))
    }

    /// Goes back to where the application is, and drops the answer that may be on its way.
    /// False if nothing was buffered.
    fn discard_buffered(&mut self, key: &Key) -> bool {
        let start = self.first_buffered(key);
        let partition = self.partitions.get_mut(key).expect("it is assigned");
        partition.asked = None;
        let Some(start) = start else { return false };
        partition.seek(Position::Offset(start.offset), start.epoch);
        self.buffer.forget(|other| other == key);
        true
    }
}

/// Requests and their responses.
impl Assignment {
    pub fn leaders(&self) -> BTreeSet<BrokerId> {
        self.partitions.values().filter_map(|partition| partition.leader).collect()
    }

    /// The topics with a partition whose leader is not known.
    pub fn leaderless_topics(&self) -> Vec<Rc<str>> {
        let leaderless = self.partitions.iter().filter(|(_, partition)| partition.leader.is_none());
        let mut topics: Vec<_> = leaderless.map(|((topic, _), _)| topic.clone()).collect();
        topics.dedup();
        topics
    }

    pub fn take_metadata(
        &mut self,
        metadata: Result<Metadata, Error>,
        settings: &Settings,
    ) -> Result<(), Error> {
        let metadata = match metadata {
            Ok(metadata) => metadata,
            Err(error) => return self.note_if_retriable(error),
        };
        let mut failure = None;
        for (key, partition) in &mut self.partitions {
            let found = metadata.topics.get(&*key.0).and_then(|it| it.as_ref().ok());
            if found.is_some_and(|topic| partition.is_replaced_by(topic)) {
                (partition.leader, partition.asked) = (None, None);
                if partition.fetch_position().is_some() && !partition.is_sought {
                    if settings.reset.is_none() {
                        let (topic, partition) = (key.0.to_string(), key.1);
                        failure = Some(Error::Truncated { topic, partition, offset: 0 });
                        continue;
                    }
                    // Every record of the new topic is later than those that were read.
                    partition.seek(Position::Earliest, NO_EPOCH);
                    self.buffer.forget(|other| other == key);
                }
            }
            if partition.leader.is_none() {
                match metadata.topic(&key.0) {
                    Ok(topic) if (key.1 as usize) < topic.leaders.len() => {
                        partition.learn(topic, key.1 as usize);
                    }
                    // The group's leader has heard of it before this broker.
                    Ok(_) if partition.is_from_group => {}
                    Ok(_) => failure = Some(unknown(key)),
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
        }
        failure.map_or(Ok(()), |error| self.note_if_retriable(error))
    }

    /// The partitions whose committed offsets are to be looked up now.
    pub fn ask_coordinator(&mut self) -> Vec<Key> {
        let is_wanted = |_, it: &Partition| (it.position == Position::Committed).then_some(());
        self.ask(Source::Coordinator, is_wanted).into_iter().map(|(key, ())| key).collect()
    }

    pub fn take_committed(
        &mut self,
        offsets: Result<Vec<PartitionOffset>, Error>,
        settings: &Settings,
    ) -> Result<(), Error> {
        let offsets = match offsets {
            Ok(offsets) => offsets,
            Err(error) => return self.note_if_retriable(error),
        };
        let mut result = Ok(());
        for PartitionOffset { topic, partition: index, offset, leader_epoch } in offsets {
            let key = (Rc::from(&*topic), index);
            let Some(partition) = self.answered(&key, Source::Coordinator) else { continue };
            match (offset, settings.reset) {
                (0.., _) => partition.seek(Position::Offset(offset), leader_epoch),
                (_, Some(reset)) => partition.seek(reset, NO_EPOCH),
                (_, None) => result = result.and(Err(Error::NoOffset { topic, partition: index })),
            }
        }
        result
    }

    /// Asks `broker` for the offsets of its partitions that are at a time or at either end.
    pub fn offsets_request(
        &mut self,
        broker: BrokerId,
        settings: &Settings,
    ) -> Option<ListOffsetsRequest> {
        let asked = self.ask(Source::Broker(broker), |index, partition| {
            let timestamp = match partition.position {
                Position::Earliest => EARLIEST,
                Position::Latest => LATEST,
                Position::Timestamp(timestamp) => timestamp.max(0),
                Position::Offset(_) | Position::Committed => return None,
            };
            Some(
                ListOffsetsPartition::default()
                    .with_partition_index(index)
                    .with_timestamp(timestamp),
            )
        });
        let topics = by_topic(&asked, |(key, _)| &key.0, |(_, it)| it.clone());
        let topics = topics.map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(settings.reads_committed.into());
        (!asked.is_empty()).then(|| request.with_topics(topics.collect()))
    }

    pub fn take_offsets(
        &mut self,
        broker: BrokerId,
        response: ListOffsetsResponse,
    ) -> Result<(), Error> {
        let mut result = Ok(());
        for topic in response.topics {
            let name = Rc::<str>::from(topic.name.as_str());
            for answer in topic.partitions {
                let key = (name.clone(), answer.partition_index);
                let Some(partition) = self.answered(&key, Source::Broker(broker)) else { continue };
                match Error::check(answer.error_code, None) {
                    // No record is as late as the time.
                    Ok(()) if answer.offset < 0 => partition.position = Position::Latest,
                    Ok(()) => partition.position = Position::Offset(answer.offset),
                    Err(error) => {
                        partition.leader = None;
                        result = result.and(self.note_if_retriable(error));
                    }
                }
            }
        }
        result
    }

    pub fn fetch_request(&mut self, broker: BrokerId, settings: &Settings) -> Option<FetchRequest> {
        let mut asked = self.ask(Source::Broker(broker), |index, partition| {
            Some((partition.served_at, partition.fetch(index, settings)?))
        });
        asked.sort_by_key(|&(_, (served_at, _))| served_at);
        let topics = by_topic(&asked, |(key, _)| &key.0, |(_, (_, it))| it.clone());
        let topics = topics.map(|(name, partitions)| {
            let key = (Rc::from(name.as_str()), partitions[0].partition);
            let id = Uuid::from_u128(self.partitions[&key].topic_id);
            FetchTopic::default().with_topic(name).with_topic_id(id).with_partitions(partitions)
        });
        let request = FetchRequest::default()
            .with_max_wait_ms(settings.max_wait.as_millis() as i32)
            .with_min_bytes(settings.min_bytes)
            .with_max_bytes(settings.max_bytes)
            .with_isolation_level(settings.reads_committed.into());
        (!asked.is_empty()).then(|| request.with_topics(topics.collect()))
    }

    pub fn take_records(
        &mut self,
        broker: BrokerId,
        response: FetchResponse,
        settings: &Settings,
    ) -> Result<(), Error> {
        let mut result = Ok(());
        let known =
            self.partitions.iter().filter(|(_, it)| it.asked == Some(Source::Broker(broker)));
        let mut names = BTreeMap::new();
        for ((name, _), partition) in known {
            names.entry(partition.topic_id).or_insert_with(|| name.clone());
        }
        for topic in response.responses {
            let name = match topic.topic_id.as_u128() {
                0 => Some(Rc::from(topic.topic.as_str())),
                id => names.get(&id).cloned(),
            };
            let Some(name) = name else { continue };
            for answer in topic.partitions {
                let key = (name.clone(), answer.partition_index);
                let Some(partition) = self.answered(&key, Source::Broker(broker)) else { continue };
                let taken = match Error::check(answer.error_code, None) {
                    Ok(()) if answer.diverging_epoch.end_offset < 0 => self.keep(key, answer),
                    Err(error) if !error.is(ResponseError::OffsetOutOfRange) => {
                        partition.leader = None;
                        self.note_if_retriable(error)
                    }
                    checked => self.reset_position(&key, checked.err(), &answer, settings),
                };
                result = result.and(taken);
            }
        }
        // In a session, silence means that a position is sound and has no records yet.
        for partition in self.partitions.values_mut() {
            let is_left_out = partition.asked.take_if(|it| *it == Source::Broker(broker)).is_some();
            partition.is_sought &= !is_left_out || response.throttle_time_ms > 0;
        }
        result
    }

    /// A whole request to `broker` has failed.
    pub fn fail_request(&mut self, broker: BrokerId, error: Error) -> Result<(), Error> {
        for partition in self.partitions.values_mut() {
            partition.leader.take_if(|leader| *leader == broker);
            partition.asked.take_if(|asked| *asked == Source::Broker(broker));
        }
        self.note_if_retriable(error)
    }

    /// The position is out of range, or the leader's log differs from what was fetched.
    fn reset_position(
        &mut self,
        key: &Key,
        out_of_range: Option<Error>,
        answer: &PartitionData,
        settings: &Settings,
    ) -> Result<(), Error> {
        // What the application has seen may well be sound.
        if out_of_range.is_none() && self.discard_buffered(key) {
            return Ok(());
        }
        let partition = self.partitions.get_mut(key).expect("it was just answered");
        let (epoch, end) = (answer.diverging_epoch.epoch, answer.diverging_epoch.end_offset);
        let position =
            partition.fetch_position().map_or(end, |fetch_position| fetch_position.offset);
        let (topic, index) = (key.0.to_string(), key.1);
        let error = match (out_of_range, settings.reset) {
            (Some(error), None) => error,
            (None, None) if end < position => {
                Error::Truncated { topic, partition: index, offset: end }
            }
            (Some(_), Some(reset)) => {
                partition.seek(reset, NO_EPOCH);
                return Ok(());
            }
            (None, _) => {
                partition.seek(Position::Offset(end.min(position)), epoch);
                return Ok(());
            }
        };
        // So that it is asked again no sooner than `retry.backoff.ms`.
        partition.leader = None;
        Err(error)
    }

    fn keep(&mut self, key: Key, answer: PartitionData) -> Result<(), Error> {
        let partition = self.partitions.get_mut(&key).expect("it was just answered");
        let Some(start) = partition.fetch_position() else { return Ok(()) };
        partition.is_sought = false;
        let mut batches = answer.records.unwrap_or_default();
        // The last batch may be cut short by a byte limit.
        let (mut size, mut end) = (0, start);
        for batch in Batch::all(&batches) {
            size += batch.size();
            if batch.end_offset().0 > end.offset {
                end = FetchPosition { offset: batch.end_offset().0, epoch: batch.leader_epoch().0 };
            }
        }
        if size == 0 {
            return match Batch::first(&batches) {
                Ok(_) | Err(FramingError::Incomplete { .. }) => Ok(()),
                Err(error) => Err(corrupt(&key.0, key.1, start.offset, error)),
            };
        }
        self.served += 1;
        partition.served_at = self.served;
        partition.seek(Position::Offset(end.offset), end.epoch);
        batches.truncate(size);
        let aborted = answer.aborted_transactions.unwrap_or_default();
        self.buffer.push(Fetched { key, batches, start, bookmark: None }, &aborted);
        Ok(())
    }

    /// The partitions of `source` about which there is a `question`.
    fn ask<Q>(
        &mut self,
        source: Source,
        question: impl Fn(i32, &Partition) -> Option<Q>,
    ) -> Vec<(Key, Q)> {
        let ask = |(key, partition): (&Key, &mut Partition)| {
            if matches!(source, Source::Broker(broker) if partition.leader != Some(broker)) {
                return None;
            }
            let question = question(key.1, partition)?;
            partition.asked = Some(source);
            Some((key.clone(), question))
        };
        self.partitions.iter_mut().filter_map(ask).collect()
    }

    fn answered(&mut self, key: &Key, source: Source) -> Option<&mut Partition> {
        let partition = self.partitions.get_mut(key)?;
        partition.asked.take_if(|asked| *asked == source).map(|_| partition)
    }

    fn note_if_retriable(&mut self, error: Error) -> Result<(), Error> {
        if !error.is_retriable() {
            return Err(error);
        }
        self.last_error = Some(error);
        Ok(())
    }
}

fn unknown((topic, index): &Key) -> Error {
    Error::UnknownPartition { topic: topic.to_string(), partition: *index }
}
