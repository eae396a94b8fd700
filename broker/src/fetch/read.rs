//! The part of a fetch that runs on the shard that owns the partitions.

use std::{cell::Cell, rc::Rc};

use futures_util::{StreamExt, stream};
use kafka_protocol::{ResponseError, messages::fetch_request::FetchPartition};
use ringmill_core::{LeaderEpoch, Offset, PartitionId};
use ringmill_storage::{Fetched, Log, ReadLimit, Watch};

use crate::shard::{Shard, error_for_read};

/// One fetch starts no further disk read on a shard once it has this much, which keeps the
/// buffers of a few consumers within the pool.
const COLD_BYTES_PER_FETCH: usize = 2 * Log::COLD_READ_BYTES;
const CONCURRENT_COLD_READS: usize = 3;

/// What a client asks of one partition.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub offset: Offset,
    pub max_bytes: usize,
    pub believed_epoch: i32,
    last_fetched_epoch: Option<LeaderEpoch>,
}

impl From<&FetchPartition> for Wanted {
    fn from(asked: &FetchPartition) -> Wanted {
        Wanted {
            offset: Offset(asked.fetch_offset),
            max_bytes: asked.partition_max_bytes.max(0) as usize,
            // In a Fetch, Kafka takes any negative epoch for none.
            believed_epoch: asked.current_leader_epoch.max(-1),
            last_fetched_epoch: (asked.last_fetched_epoch >= 0)
                .then_some(LeaderEpoch(asked.last_fetched_epoch)),
        }
    }
}

pub struct Query {
    /// In the request.
    pub position: usize,
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub wanted: Wanted,
}

pub type Outcome = Result<Found, ResponseError>;

pub struct Found {
    pub records: Fetched,
    pub high_watermark: Offset,
    pub log_start: Offset,
    /// The client's log runs past this epoch's end.
    pub divergence: Option<(LeaderEpoch, Offset)>,
    /// From where a wait counts new bytes.
    pub stored_position: u64,
}

impl Found {
    fn new(log: &Log, records: Fetched) -> Found {
        Found {
            records,
            high_watermark: log.stored_offset(),
            log_start: log.start_offset(),
            divergence: None,
            stored_position: log.stored_position(),
        }
    }
}

/// A reply's room. The first partition that has records gets a batch whatever its size (KIP-74).
#[derive(Clone, Copy)]
pub struct Room {
    max_bytes: usize,
    used_bytes: usize,
}

impl Room {
    pub fn new(max_bytes: usize) -> Room {
        Room { max_bytes, used_bytes: 0 }
    }

    pub fn limit(self, wanted: &Wanted) -> ReadLimit {
        let left = self.max_bytes.saturating_sub(self.used_bytes);
        ReadLimit { max_bytes: left.min(wanted.max_bytes), at_least_one: self.used_bytes == 0 }
    }

    pub fn less(self, bytes: usize) -> Room {
        Room { used_bytes: self.used_bytes + bytes, ..self }
    }

    fn is_spent(self) -> bool {
        self.used_bytes >= self.max_bytes.max(1)
    }
}

/// One outcome for each query. The cache and the disk may each give `max_bytes`: the caller, who
/// sees all shards, cuts the sum to size.
pub async fn read(owner: &Shard, queries: &[Query], max_bytes: usize) -> Vec<Outcome> {
    let (mut room, mut cold) = (Room::new(max_bytes), Vec::new());
    let mut read_hot = |(index, query): (usize, &Query)| {
        let routes = owner.routes.borrow();
        let log = routes.log(query.partition)?;
        if let Some(divergence) = divergence(log, query)? {
            return Ok(Found {
                divergence: Some(divergence),
                ..Found::new(log, Fetched::default())
            });
        }
        let cached = log.read_hot(query.wanted.offset, room.limit(&query.wanted));
        let records = cached.map_err(error_for_read)?.unwrap_or_else(|| {
            cold.push((index, log.clone()));
            Fetched { has_more: true, ..Fetched::default() }
        });
        room = room.less(records.bytes);
        Ok(Found::new(log, records))
    };
    let mut outcomes: Vec<_> = queries.iter().enumerate().map(&mut read_hot).collect();
    if !cold.is_empty() {
        Box::pin(read_cold(cold, queries, max_bytes, &mut outcomes)).await;
    }
    outcomes
}

async fn read_cold(
    logs: Vec<(usize, Rc<Log>)>,
    queries: &[Query],
    max_bytes: usize,
    outcomes: &mut [Outcome],
) {
    let room = Cell::new(Room::new(max_bytes.min(COLD_BYTES_PER_FETCH)));
    let read = async |(index, log): (usize, Rc<Log>)| {
        let wanted = &queries[index].wanted;
        // Not what is left of `room`: a read that is too short for its first batch is wasted.
        let records = log.read(wanted.offset, Room::new(max_bytes).limit(wanted)).await;
        (index, records.map(|records| Found::new(&log, records)).map_err(error_for_read))
    };
    let logs = logs.into_iter().take_while(|_| !room.get().is_spent());
    let mut reads = std::pin::pin!(stream::iter(logs).map(read).buffered(CONCURRENT_COLD_READS));
    while let Some((index, outcome)) = reads.next().await {
        room.update(|room| room.less(outcome.as_ref().map_or(0, |found| found.records.bytes)));
        outcomes[index] = outcome;
    }
}

/// A log has had one leader, in one epoch, so only a client beyond its end can have diverged.
fn divergence(log: &Log, query: &Query) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
    match query.wanted.last_fetched_epoch {
        Some(epoch) if epoch > query.leader_epoch => Err(ResponseError::OffsetOutOfRange),
        Some(epoch) if query.wanted.offset > log.end_offset() => {
            Ok(Some((epoch, log.end_offset())))
        }
        _ => Ok(None),
    }
}

/// Waits until the logs have stored `bytes` more than `seen`, or one of them is gone.
pub async fn wait(owner: &Shard, queries: &[Query], seen: Vec<u64>, bytes: usize) {
    let mut watch = Watch::new(bytes as u64);
    for (query, position) in queries.iter().zip(seen) {
        match owner.routes.borrow().log(query.partition) {
            Ok(log) => watch.add(log.clone(), position),
            Err(_) => return,
        }
    }
    watch.reached().await
}
