//! Asks the leaders of partitions for offsets, and for the times of records.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use futures_util::future::try_join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, ListOffsetsRequest,
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    },
};
use ringmill_core::{
    BrokerId,
    batch::{Batch, Inflater},
};

use super::{Admin, TopicPartition, by_topic, check_for, unanswered};
use crate::{Error, api::Api};

/// Only a partition's first batch is of use. A larger one comes when it is first in its response.
const PARTITION_FETCH_BYTES: i32 = 32 << 10;
const FETCH_BYTES: i32 = 8 << 20;
const MAX_INFLATED_BYTES: usize = 1 << 30;

/// Which offset of a partition to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetSpec {
    /// That of the first record that the broker still has.
    Earliest,
    /// The one after the last record that a consumer may read.
    Latest,
    /// The same for a `read_committed` consumer, which stops at an open transaction.
    LastStable,
    /// That of the first record from this time on, in milliseconds since 1970, or else the latest.
    Timestamp(i64),
}

type Offsets = BTreeMap<TopicPartition, i64>;

enum Search {
    Found(i64),
    GoesOnAt(i64),
    NoRecord,
}

pub async fn list_offsets(
    admin: &Admin,
    partitions: &[TopicPartition],
    spec: OffsetSpec,
) -> Result<BTreeMap<TopicPartition, i64>, Error> {
    match spec {
        OffsetSpec::Earliest => offsets_at(admin, partitions, -2, false).await,
        OffsetSpec::Latest => offsets_at(admin, partitions, -1, false).await,
        OffsetSpec::LastStable => offsets_at(admin, partitions, -1, true).await,
        OffsetSpec::Timestamp(time) => {
            // The ends come first, so that a record that arrives meanwhile is not passed over.
            let mut offsets = offsets_at(admin, partitions, -1, false).await?;
            let found = offsets_at(admin, partitions, time.max(0), false).await?;
            offsets.extend(found.into_iter().filter(|&(_, offset)| offset >= 0));
            Ok(offsets)
        }
    }
}

pub async fn record_timestamps(
    admin: &Admin,
    offsets: &BTreeMap<TopicPartition, i64>,
) -> Result<BTreeMap<TopicPartition, i64>, Error> {
    let (mut wanted, mut found) = (offsets.clone(), BTreeMap::new());
    let mut inflater = Inflater::new(MAX_INFLATED_BYTES);
    while !wanted.is_empty() {
        let mut has_moved = false;
        for (id, answer) in admin.retry(async || fetch(admin, &wanted).await).await? {
            let Some(&offset) = wanted.get(&id) else { continue };
            let search = search(&answer, offset, &mut inflater).map_err(|reason| {
                Error::Corrupt { topic: id.topic.clone(), partition: id.partition, offset, reason }
            })?;
            has_moved |= !matches!(search, Search::GoesOnAt(next) if next == offset);
            wanted.remove(&id);
            match search {
                Search::Found(timestamp) => _ = found.insert(id, timestamp),
                Search::GoesOnAt(next) => _ = wanted.insert(id, next),
                Search::NoRecord => {}
            }
        }
        // Each response has a batch if there is one, so compaction has left none.
        if !has_moved {
            break;
        }
    }
    Ok(found)
}

async fn offsets_at(
    admin: &Admin,
    partitions: &[TopicPartition],
    time: i64,
    stable: bool,
) -> Result<Offsets, Error> {
    let request = |led: Vec<&TopicPartition>| {
        let partition = ListOffsetsPartition::default().with_timestamp(time);
        let each = led.iter().map(|&id| (id, partition.clone().with_partition_index(id.partition)));
        let topics = by_topic(each).map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
        });
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(stable.into())
            .with_topics(topics.collect())
    };
    let attempt = async || {
        let mut offsets = Offsets::new();
        let responses = ask_leaders(admin, partitions.iter(), request).await?;
        for topic in responses.iter().flat_map(|response| &response.topics) {
            for answer in &topic.partitions {
                let id = TopicPartition::new(&topic.name, answer.partition_index);
                check_for(&id, answer.error_code, None)?;
                offsets.insert(id, answer.offset);
            }
        }
        let is_whole = partitions.iter().all(|id| offsets.contains_key(id));
        is_whole.then_some(offsets).ok_or_else(unanswered)
    };
    admin.retry(attempt).await
}

async fn fetch(
    admin: &Admin,
    from: &Offsets,
) -> Result<Vec<(TopicPartition, PartitionData)>, Error> {
    let request = |led: Vec<&TopicPartition>| {
        let each = led.iter().map(|&id| {
            let partition = FetchPartition::default()
                .with_partition(id.partition)
                .with_partition_max_bytes(PARTITION_FETCH_BYTES);
            (id, partition.with_fetch_offset(from[id]))
        });
        let topics = by_topic(each).map(|(name, partitions)| {
            FetchTopic::default().with_topic(name).with_partitions(partitions)
        });
        FetchRequest::default().with_max_bytes(FETCH_BYTES).with_topics(topics.collect())
    };
    let mut answers = Vec::new();
    for response in ask_leaders(admin, from.keys(), request).await? {
        Error::check(response.error_code, None)?;
        for topic in response.responses {
            for answer in topic.partitions {
                let id = TopicPartition::new(&topic.topic, answer.partition_index);
                if answer.error_code != ResponseError::OffsetOutOfRange.code() {
                    check_for(&id, answer.error_code, None)?;
                }
                answers.push((id, answer));
            }
        }
    }
    Ok(answers)
}

/// One attempt. `request` is given the partitions of one leader.
async fn ask_leaders<'a, R: Api>(
    admin: &Admin,
    partitions: impl Iterator<Item = &'a TopicPartition> + Clone,
    request: impl Fn(Vec<&TopicPartition>) -> R,
) -> Result<Vec<R::Response>, Error> {
    let topics = BTreeSet::from_iter(partitions.clone().map(|id| id.topic.as_str()));
    let topics = Vec::from_iter(topics.into_iter().map(Rc::from));
    let metadata = admin.cluster.metadata(&topics, false).await?;
    let mut led = BTreeMap::<BrokerId, Vec<_>>::new();
    for id in partitions {
        let leader = metadata.leaders(&id.topic)?.get(id.partition as usize).ok_or_else(|| {
            Error::UnknownPartition { topic: id.topic.clone(), partition: id.partition }
        })?;
        let leader = leader.ok_or_else(|| {
            Error::broker(ResponseError::LeaderNotAvailable, format!("{id} has no leader"))
        })?;
        led.entry(leader).or_default().push(id);
    }
    let ask = async |(leader, partitions)| admin.cluster.call(leader, &request(partitions)).await;
    try_join_all(led.into_iter().map(&ask)).await
}

fn search(answer: &PartitionData, from: i64, inflater: &mut Inflater) -> Result<Search, String> {
    let mut next = from;
    for batch in Batch::all(answer.records.as_deref().unwrap_or_default()) {
        next = next.max(batch.end_offset().0);
        if batch.is_control() {
            continue;
        }
        for record in batch.records(inflater).map_err(|error| error.to_string())? {
            let record = record.map_err(|error| error.to_string())?;
            if batch.base_offset().0.saturating_add(record.offset_delta.into()) >= from {
                return Ok(Search::Found(record.timestamp));
            }
        }
    }
    let has_more = answer.error_code == 0 && next < answer.high_watermark;
    Ok(if has_more { Search::GoesOnAt(next) } else { Search::NoRecord })
}
