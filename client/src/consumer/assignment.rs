//! A consumer's partitions: their leaders, their positions and what is fetched but unread. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse,
        fetch_request::{FetchPartition, FetchTopic},
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    },
};
use ringmill_core::{
    BrokerId,
    batch::{Batch, FramingError},
};

use super::{Position, records::corrupt, settings::Settings};
use crate::{
    Error,
    cluster::{Metadata, topic_name},
};

/// What ListOffsets takes in place of a time.
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

pub type Key = (Rc<str>, i32);

struct Partition {
    leader: Option<BrokerId>,
    /// Where the next fetch starts.
    position: Position,
    /// Whether a request for this very position is in flight. An answer counts only if so.
    is_asked: bool,
    /// Partitions that were served longest ago go first in a fetch, so that none starves.
    served_at: u64,
}

/// Whole batches of one partition.
pub struct Fetched {
    pub key: Key,
    pub batches: Bytes,
    pub first_wanted: i64,
}

#[derive(Default)]
pub struct Assignment {
    partitions: BTreeMap<Key, Partition>,
    unread: VecDeque<Fetched>,
    served: u64,
    /// The last error that was retried, to explain a timeout.
    pub last_error: Option<Error>,
}

impl Assignment {
    pub fn assign(&mut self, key: Key, position: Position) {
        self.unread.retain(|fetched| fetched.key != key);
        let leader = self.partitions.get(&key).and_then(|partition| partition.leader);
        self.partitions.insert(key, Partition { leader, position, is_asked: false, served_at: 0 });
    }

    /// The offset of the next record to read, if that is known yet.
    pub fn next_offset(&self, key: &Key) -> Result<Option<i64>, Error> {
        let unknown = || Error::UnknownPartition { topic: key.0.to_string(), partition: key.1 };
        let partition = self.partitions.get(key).ok_or_else(unknown)?;
        let unread = self.unread.iter().find(|fetched| fetched.key == *key);
        Ok(unread.map(|fetched| fetched.first_wanted).or(partition.position.offset()))
    }

    /// Takes the next batch that holds records for the application.
    pub fn next_batch(&mut self) -> Option<Fetched> {
        loop {
            let fetched = self.unread.front_mut()?;
            let batch = Batch::first(&fetched.batches).expect("only whole batches are kept");
            let (size, end, is_control) = (batch.size(), batch.end_offset().0, batch.is_control());
            let (key, first_wanted) = (fetched.key.clone(), fetched.first_wanted);
            let batches = fetched.batches.split_to(size);
            fetched.first_wanted = end.max(first_wanted);
            if fetched.batches.is_empty() {
                self.unread.pop_front();
            }
            if !is_control && end > first_wanted {
                return Some(Fetched { key, batches, first_wanted });
            }
        }
    }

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

    pub fn take_metadata(&mut self, metadata: Result<Metadata, Error>) -> Result<(), Error> {
        let metadata = match metadata {
            Ok(metadata) => metadata,
            Err(error) => return self.tolerate(error),
        };
        let mut failure = None;
        for ((topic, index), partition) in &mut self.partitions {
            if partition.leader.is_none() {
                match metadata.leaders(topic).map(|leaders| leaders.get(*index as usize)) {
                    Ok(Some(&leader)) => partition.leader = leader,
                    Ok(None) => {
                        let topic = topic.to_string();
                        failure = Some(Error::UnknownPartition { topic, partition: *index });
                    }
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
        }
        failure.map_or(Ok(()), |error| self.tolerate(error))
    }

    /// Asks `broker` for the offsets of its partitions that are at the earliest or the latest.
    pub fn offsets_request(&mut self, broker: BrokerId) -> Option<ListOffsetsRequest> {
        let asked = self.ask(broker, |position| match position {
            Position::Earliest => Some(EARLIEST),
            Position::Latest => Some(LATEST),
            Position::Offset(_) => None,
        });
        let topics = by_topic(&asked, |index, timestamp| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        });
        let topics = topics.map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
        });
        let request = ListOffsetsRequest::default().with_replica_id((-1).into());
        (!asked.is_empty()).then(|| request.with_topics(topics.collect()))
    }

    pub fn fetch_request(&mut self, broker: BrokerId, settings: &Settings) -> Option<FetchRequest> {
        let mut asked = self.ask(broker, Position::offset);
        asked.sort_by_cached_key(|(key, _)| self.partitions[key].served_at);
        let topics = by_topic(&asked, |index, offset| {
            let partition =
                FetchPartition::default().with_partition(index).with_fetch_offset(offset);
            partition.with_partition_max_bytes(settings.max_partition_bytes)
        });
        let topics = topics.map(|(name, partitions)| {
            FetchTopic::default().with_topic(topic_name(name)).with_partitions(partitions)
        });
        let request = FetchRequest::default()
            .with_max_wait_ms(settings.max_wait.as_millis() as i32)
            .with_min_bytes(settings.min_bytes)
            .with_max_bytes(settings.max_bytes);
        (!asked.is_empty()).then(|| request.with_topics(topics.collect()))
    }

    pub fn take_offsets(&mut self, response: ListOffsetsResponse) -> Result<(), Error> {
        let mut result = Ok(());
        for topic in response.topics {
            let name = Rc::<str>::from(topic.name.as_str());
            for answer in topic.partitions {
                let key = (name.clone(), answer.partition_index);
                let Some(partition) = self.answered(&key) else { continue };
                match Error::check(answer.error_code, None) {
                    Ok(()) => partition.position = Position::Offset(answer.offset),
                    Err(error) => {
                        partition.leader = None;
                        result = result.and(self.tolerate(error));
                    }
                }
            }
        }
        result
    }

    pub fn take_records(
        &mut self,
        response: FetchResponse,
        settings: &Settings,
    ) -> Result<(), Error> {
        let mut result = Ok(());
        for topic in response.responses {
            let name = Rc::<str>::from(topic.topic.as_str());
            for answer in topic.partitions {
                let key = (name.clone(), answer.partition_index);
                let Some(partition) = self.answered(&key) else { continue };
                let taken = match (Error::check(answer.error_code, None), settings.reset) {
                    (Ok(()), _) => self.keep(key, answer.records.unwrap_or_default()),
                    (Err(error), Some(reset)) if error.is(ResponseError::OffsetOutOfRange) => {
                        partition.position = reset;
                        Ok(())
                    }
                    (Err(error), _) => {
                        partition.leader = None;
                        self.tolerate(error)
                    }
                };
                result = result.and(taken);
            }
        }
        result
    }

    /// A whole request to `broker` has failed.
    pub fn lose_leader(&mut self, broker: BrokerId, error: Error) -> Result<(), Error> {
        for partition in self.partitions.values_mut() {
            if partition.leader == Some(broker) {
                (partition.leader, partition.is_asked) = (None, false);
            }
        }
        self.tolerate(error)
    }

    fn keep(&mut self, key: Key, mut batches: Bytes) -> Result<(), Error> {
        let partition = self.partitions.get_mut(&key).expect("it was just answered");
        let Some(first_wanted) = partition.position.offset() else { return Ok(()) };
        // The last batch may be cut short by a byte limit.
        let (size, end) = Batch::all(&batches).fold((0, first_wanted), |(size, end), batch| {
            (size + batch.size(), end.max(batch.end_offset().0))
        });
        if size == 0 {
            return match Batch::first(&batches) {
                Ok(_) | Err(FramingError::Incomplete { .. }) => Ok(()),
                Err(error) => Err(corrupt(&key.0, key.1, first_wanted, error)),
            };
        }
        self.served += 1;
        (partition.position, partition.served_at) = (Position::Offset(end), self.served);
        batches.truncate(size);
        self.unread.push_back(Fetched { key, batches, first_wanted });
        Ok(())
    }

    /// The partitions of `broker` for which `question` has a number to send.
    fn ask(&mut self, broker: BrokerId, question: fn(Position) -> Option<i64>) -> Vec<(Key, i64)> {
        let led =
            self.partitions.iter_mut().filter(|(_, partition)| partition.leader == Some(broker));
        led.filter_map(|(key, partition)| {
            let number = question(partition.position);
            partition.is_asked = number.is_some();
            Some((key.clone(), number?))
        })
        .collect()
    }

    fn answered(&mut self, key: &Key) -> Option<&mut Partition> {
        let partition = self.partitions.get_mut(key)?;
        std::mem::take(&mut partition.is_asked).then_some(partition)
    }

    fn tolerate(&mut self, error: Error) -> Result<(), Error> {
        if !error.is_retriable() {
            return Err(error);
        }
        self.last_error = Some(error);
        Ok(())
    }
}

/// Groups neighbours of one topic, keeping their order.
fn by_topic<P>(
    asked: &[(Key, i64)],
    partition: impl Fn(i32, i64) -> P,
) -> impl Iterator<Item = (&str, Vec<P>)> {
    asked.chunk_by(|((left, _), _), ((right, _), _)| left == right).map(move |run| {
        let ((topic, _), _) = &run[0];
        (&**topic, run.iter().map(|&((_, index), number)| partition(index, number)).collect())
    })
}
