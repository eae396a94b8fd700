//! An addition to ListOffsets, by which a coordinator learns how old its groups' unread records
//! are, without fetching them.
//!
//! A partition of the request may carry offsets in a tagged field. Its answer then carries, in the
//! same order, the timestamp of the first batch of records from each offset on, or -1 if there is
//! none. That list ends early if a read fails or time is up. Kafka ignores the field.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use ringmill_core::{Offset, PartitionId, runtime::Tick};
use ringmill_storage::{FetchIsolation, Log, ReadError, ReadLimit};

use super::CONCURRENT_LOOKUPS;
use crate::shard::{ByShard, Shard, TopicKey};

/// Far above the tags that Kafka gives out.
pub const TAG: i32 = 10_000;
const TIME_LIMIT: Duration = Duration::from_secs(1);
const ONE_BATCH: ReadLimit = ReadLimit { max_bytes: 1, at_least_one: true };

/// By partition: its topic's name, its index, and the tagged field.
pub struct TimestampQueries(Vec<(Bytes, i32, Bytes)>);

pub fn encode(numbers: impl IntoIterator<Item = i64>) -> Bytes {
    numbers.into_iter().flat_map(i64::to_be_bytes).collect()
}

pub fn decode(field: &[u8]) -> impl Iterator<Item = i64> {
    field.as_chunks().0.iter().copied().map(i64::from_be_bytes)
}

impl TimestampQueries {
    pub fn of(request: &ListOffsetsRequest) -> TimestampQueries {
        let tagged = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().filter_map(|asked| {
                let offsets = asked.unknown_tagged_fields.get(&TAG)?.clone();
                Some((topic.name.0.clone().into_bytes(), asked.partition_index, offsets))
            })
        });
        let mut queries = Vec::from_iter(tagged);
        queries.sort();
        TimestampQueries(queries)
    }

    /// Only for partitions without an error, so whoever may not list offsets learns nothing.
    pub async fn answer(self, shard: &Rc<Shard>, response: &mut ListOffsetsResponse) {
        if self.0.is_empty() {
            return;
        }
        let mut by_shard = ByShard::default();
        for (topic_position, topic) in response.topics.iter().enumerate() {
            let name = topic.name.0.clone().into_bytes();
            let served = topic.partitions.iter().enumerate().filter(|(_, it)| it.error_code == 0);
            for (position, answer) in served {
                let (routes, index) = (shard.routes.borrow(), answer.partition_index);
                if let Ok(at) = self.0.binary_search_by_key(&(&name, index), |it| (&it.0, it.1))
                    && let Ok(target) = routes.find(&TopicKey::Name(name.clone()), index)
                {
                    let query = ((topic_position, position), target.id, self.0[at].2.clone());
                    by_shard.push(target.owner, query);
                }
            }
        }
        let deadline = shard.runtime.now() + TIME_LIMIT;
        let ask = |(owner, queries): (_, Vec<_>)| {
            shard.ask(owner, async move |owner: Rc<Shard>| {
                let answer = async |(position, id, offsets)| {
                    (position, look_up(&owner, id, offsets, deadline).await)
                };
                let answers = stream::iter(queries).map(answer);
                answers.buffer_unordered(CONCURRENT_LOOKUPS).collect::<Vec<_>>().await
            })
        };
        let answers = join_all(by_shard.0.into_iter().map(ask)).await;
        for ((topic, partition), timestamps) in answers.into_iter().flatten() {
            response.topics[topic].partitions[partition]
                .unknown_tagged_fields
                .insert(TAG, timestamps);
        }
    }
}

async fn look_up(owner: &Shard, id: PartitionId, offsets: Bytes, deadline: Tick) -> Bytes {
    let Ok(log) = owner.replicas().get(id).map(|replica| replica.log()) else {
        return Bytes::new();
    };
    let mut timestamps = Vec::new();
    for offset in decode(&offsets) {
        let lookup = first_timestamp(owner, &log, Offset(offset), deadline);
        match owner.runtime.until(deadline, lookup).await {
            Some(Ok(Some(timestamp))) => timestamps.push(timestamp),
            _ => break,
        }
    }
    encode(timestamps)
}

/// `None` if time is up.
async fn first_timestamp(
    owner: &Shard,
    log: &Log,
    from: Offset,
    deadline: Tick,
) -> Result<Option<i64>, ReadError> {
    let mut next = from.max(log.start_offset());
    while owner.runtime.now() < deadline {
        owner.runtime.yield_if_needed().await;
        if next >= log.high_watermark().offset {
            return Ok(Some(-1));
        }
        let fetched = log.read(next, ONE_BATCH, FetchIsolation::HighWatermark).await?;
        match fetched.batches().next() {
            None => return Ok(Some(-1)),
            Some(batch) if batch.is_control() || batch.record_count() == 0 => {
                next = batch.end_offset()
            }
            Some(batch) => return Ok(Some(batch.max_timestamp())),
        }
    }
    Ok(None)
}
