//! The part of a fetch that runs on the shard that owns the partitions.

use std::{cell::Cell, rc::Rc, sync::Arc, task::Poll};

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::fetch_request::FetchPartition;
use ringmill_core::{BrokerId, LeaderEpoch, Offset, PartitionId};
use ringmill_replication::{Misdirected, error_for_read};
use ringmill_storage::{
    FetchIsolation, Fetched, IdleWatcher, Log, OffsetPosition, ReadLimit, Watch,
};

use crate::shard::Shard;

/// One fetch starts no further disk read on a shard once it has this much, which keeps the
/// buffers of a few consumers within the pool.
const DISK_BYTES_PER_FETCH: usize = 2 * Log::DISK_READ_BYTES;
const CONCURRENT_DISK_READS: usize = 3;

/// What a client asks of one partition.
#[derive(Clone, Copy)]
pub struct PartitionRequest {
    pub offset: Offset,
    pub max_bytes: usize,
    pub believed_epoch: Option<LeaderEpoch>,
    pub last_fetched_epoch: Option<LeaderEpoch>,
}

impl From<&FetchPartition> for PartitionRequest {
    fn from(asked: &FetchPartition) -> PartitionRequest {
        // In a Fetch, Kafka takes any negative epoch for none.
        let epoch = |number| (number >= 0).then_some(LeaderEpoch(number));
        PartitionRequest {
            offset: Offset(asked.fetch_offset),
            max_bytes: asked.partition_max_bytes.max(0) as usize,
            believed_epoch: epoch(asked.current_leader_epoch),
            last_fetched_epoch: epoch(asked.last_fetched_epoch),
        }
    }
}

pub struct PartitionQuery {
    /// In the request.
    pub position: usize,
    pub partition: PartitionId,
    pub wanted: PartitionRequest,
    /// Its key in the session, if it is to be left out of fetches should it have no news again.
    pub idle_key: Option<usize>,
}

/// What an owner needs to know of the whole request.
#[derive(Clone)]
pub struct ReadParams {
    pub max_bytes: usize,
    pub isolation: FetchIsolation,
    /// Its version is from before consumers could read from followers.
    pub needs_leader: bool,
    /// Set if it is to be sent to a follower in this rack.
    pub rack: Option<Arc<str>>,
    pub takes_files: bool,
    pub watcher: Option<Arc<IdleWatcher>>,
}

pub type Outcome = Result<PartitionData, Misdirected>;

pub struct PartitionData {
    pub records: Fetched,
    /// A wait counts new bytes from here.
    pub high_watermark: OffsetPosition,
    pub last_stable: Offset,
    pub log_start: Offset,
    /// The client's log runs past this epoch's end.
    pub divergence: Option<(LeaderEpoch, Offset)>,
    pub preferred_replica: Option<BrokerId>,
    /// The session's watcher hears of its next change.
    pub is_watched: bool,
    /// Its records are on their way from the bucket.
    pub is_loading: bool,
}

impl PartitionData {
    /// Whether the client must hear of it at once, records or not.
    pub fn redirects(&self) -> bool {
        self.divergence.is_some() || self.preferred_replica.is_some()
    }

    fn new(log: &Log, records: Fetched) -> PartitionData {
        PartitionData {
            records,
            high_watermark: log.high_watermark(),
            last_stable: log.last_stable().offset,
            log_start: log.start_offset(),
            divergence: None,
            preferred_replica: None,
            is_watched: false,
            is_loading: false,
        }
    }
}

/// A reply's room. The first partition that has records gets a batch whatever its size (KIP-74).
#[derive(Clone, Copy)]
pub struct ByteBudget {
    max_bytes: usize,
    used_bytes: usize,
}

impl ByteBudget {
    pub fn new(max_bytes: usize) -> ByteBudget {
        ByteBudget { max_bytes, used_bytes: 0 }
    }

    pub fn limit(self, wanted: &PartitionRequest) -> ReadLimit {
        let left = self.max_bytes.saturating_sub(self.used_bytes);
        ReadLimit { max_bytes: left.min(wanted.max_bytes), at_least_one: self.used_bytes == 0 }
    }

    pub fn less(self, bytes: usize) -> ByteBudget {
        ByteBudget { used_bytes: self.used_bytes + bytes, ..self }
    }

    fn is_spent(self) -> bool {
        self.used_bytes >= self.max_bytes.max(1)
    }
}

/// One outcome for each query. The cache and the disk may each give `max_bytes`: the caller, who
/// sees all shards, cuts the sum to size.
pub async fn read(owner: &Shard, queries: &[PartitionQuery], params: &ReadParams) -> Vec<Outcome> {
    let max_bytes = params.max_bytes;
    let (mut room, mut uncached) = (ByteBudget::new(max_bytes), Vec::new());
    let mut read_from_cache = |(index, query): (usize, &PartitionQuery)| {
        let PartitionRequest { offset, believed_epoch, last_fetched_epoch, .. } = query.wanted;
        let replica = owner.replicas().get(query.partition)?;
        replica.check_epoch(believed_epoch)?;
        let log = &replica.log();
        if offset > log.end_offset() || last_fetched_epoch > Some(replica.state().leader_epoch) {
            replica.check_lease()?;
        }
        match replica.check_leader(None) {
            Ok(_) => {
                let found = PartitionData {
                    divergence: replica.divergence(offset, last_fetched_epoch)?,
                    preferred_replica: params
                        .rack
                        .as_ref()
                        .and_then(|it| replica.follower_in_rack(it, offset)),
                    ..PartitionData::new(log, Fetched::default())
                };
                if found.redirects() {
                    return Ok(found);
                }
            }
            Err(misdirected) if params.needs_leader || replica.may_be_short() => {
                return Err(misdirected);
            }
            Err(_) => {}
        }
        let (limit, isolation) = (room.limit(&query.wanted), params.isolation);
        let records = match log.read_cached(offset, limit, isolation).map_err(error_for_read)? {
            Some(records) => records,
            None if log.tiered().is_remote(offset) => {
                let Poll::Ready(records) = log.tiered().poll_read(offset, limit, isolation) else {
                    let nothing = PartitionData::new(log, Fetched::default());
                    return Ok(PartitionData { is_loading: true, ..nothing });
                };
                records.map_err(error_for_read)?
            }
            None => {
                uncached.push((index, log.clone()));
                Fetched { has_more: true, ..Fetched::default() }
            }
        };
        room = room.less(records.bytes);
        let watch = params
            .watcher
            .as_ref()
            .zip(query.idle_key)
            .filter(|_| records.bytes == 0 && !records.has_more);
        let is_watched = watch.inspect(|(watcher, key)| log.watch_idle(watcher, *key)).is_some();
        Ok(PartitionData { is_watched, ..PartitionData::new(log, records) })
    };
    let mut outcomes: Vec<_> = queries.iter().enumerate().map(&mut read_from_cache).collect();
    if !uncached.is_empty() {
        Box::pin(read_from_disk(uncached, queries, params, &mut outcomes)).await;
    }
    outcomes
}

async fn read_from_disk(
    logs: Vec<(usize, Rc<Log>)>,
    queries: &[PartitionQuery],
    &ReadParams { max_bytes, isolation, takes_files, .. }: &ReadParams,
    outcomes: &mut [Outcome],
) {
    let room = Cell::new(ByteBudget::new(max_bytes.min(DISK_BYTES_PER_FETCH)));
    let read = async |(index, log): (usize, Rc<Log>)| {
        let wanted = &queries[index].wanted;
        // Not what is left of `room`: a read that is too short for its first batch is wasted.
        let records = log
            .fetch(wanted.offset, ByteBudget::new(max_bytes).limit(wanted), isolation, takes_files)
            .await;
        (
            index,
            records
                .map(|records| PartitionData::new(&log, records))
                .map_err(|it| error_for_read(it).into()),
        )
    };
    let logs = logs.into_iter().take_while(|_| !room.get().is_spent());
    let mut reads = std::pin::pin!(stream::iter(logs).map(read).buffered(CONCURRENT_DISK_READS));
    while let Some((index, outcome)) = reads.next().await {
        room.update(|room| room.less(outcome.as_ref().map_or(0, |found| found.records.bytes)));
        outcomes[index] = outcome;
    }
}

/// Waits until the logs have revealed `bytes` beyond `seen`, or one of them changes its role or has
/// more from the bucket. With each position goes whether its partition was loading.
pub async fn wait(
    owner: &Shard,
    queries: &[PartitionQuery],
    seen: Vec<(OffsetPosition, bool)>,
    bytes: usize,
) {
    let mut watch = Watch::new(bytes as u64);
    for (query, (position, was_loading)) in queries.iter().zip(seen) {
        match owner.replicas().get(query.partition).map(|replica| replica.log()) {
            Ok(log) if !was_loading || log.tiered().is_awaited() => watch.add(log, position),
            _ => return,
        }
    }
    watch.reached().await
}
