//! The part of a ShareFetch that runs on the shard that owns the partitions: it reads batches as
//! any fetch does, and locks the records in them that are available.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::pending,
    ops::Range,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures_channel::oneshot;
use kafka_protocol::ResponseError;
use ringmill_coordinator::share::{Acquired, Acquisition, Deliveries};
use ringmill_core::{Offset, PartitionId, batch::Batch, runtime::Tick, sync::Signal};
use ringmill_replication::error_for_read;
use ringmill_storage::{AbortedTxn, FetchIsolation, Fetched, Log, ReadError, ReadLimit};

use super::{Failure, Session, SharePartitions, partition::SharePartition};
use crate::shard::Shard;

/// Of one look at the cache, which costs as much as it gives.
const CACHED_READ_BYTES: usize = 256 << 10;
/// Of one read of the disk for records that are delivered again or late, and so may be far apart.
const SCATTERED_READ_BYTES: usize = 64 << 10;
/// One fetch reads no more of a partition from the disk. A reply keeps the whole buffers alive.
const DISK_BYTES_PER_FETCH: usize = 2 * Log::DISK_READ_BYTES;

/// What a member asks for, less what it has got from other partitions.
#[derive(Clone)]
pub struct Fetch {
    pub session: Arc<Session>,
    /// When the request came, and when its session last gained a partition.
    pub arrived_at: Tick,
    pub grown_at: Tick,
    pub records_left: usize,
    pub max_bytes: usize,
    pub used_bytes: usize,
    /// Otherwise it may pass `records_left` to end a batch.
    pub is_exact: bool,
}

/// What a fetch has locked in one partition.
#[derive(Default)]
pub struct Records {
    /// Whole batches, in order.
    pub slices: Vec<Bytes>,
    pub bytes: usize,
    pub acquired: Vec<Acquired>,
    /// If there is one, they must not be sent before it is told.
    pub confirmation: Option<oneshot::Receiver<()>>,
}

#[derive(Default)]
pub(super) struct Reader {
    /// What the last fetch has left of a read of the disk. So the members together read in sequence.
    ahead: RefCell<Option<Read>>,
    /// An offset from which a read has given nothing, and where the readable records ended then.
    stalled: Cell<Option<(i64, i64)>>,
}

struct Read {
    /// All records in this range are in `slices`.
    offsets: Range<i64>,
    slices: VecDeque<Bytes>,
    aborted: Vec<AbortedTxn>,
    is_from_disk: bool,
}

impl Fetch {
    pub fn is_full(&self) -> bool {
        self.records_left == 0 || self.used_bytes >= self.max_bytes.max(1)
    }

    pub fn count(&mut self, records: &Records) {
        let locked = records.acquired.iter().map(|it| (it.offsets.end - it.offsets.start) as usize);
        self.records_left = self.records_left.saturating_sub(locked.sum());
        self.used_bytes += records.bytes;
    }
}

impl Reader {
    pub fn has_read_ahead(&self) -> bool {
        self.ahead.borrow().is_some()
    }

    pub fn forget(&self) {
        self.ahead.take();
        self.stalled.take();
    }

    pub fn is_stalled(&self, at: (i64, i64)) -> bool {
        self.stalled.get() == Some(at)
    }
}

/// Gives the partitions that have records or have failed.
///
/// With a `claim` it waits until there is something to give. A fetch waits on several shards at
/// once, and only the first to set the claim goes on: the others never return.
pub async fn acquire(
    owner: Rc<Shard>,
    partitions: Arc<[PartitionId]>,
    mut fetch: Fetch,
    claim: Option<Arc<AtomicBool>>,
) -> Vec<(PartitionId, Result<Records, Failure>)> {
    let (turn, mut places, mut outcomes) = (Rc::new(Signal::default()), Vec::new(), Vec::new());
    for &id in partitions.iter() {
        match SharePartitions::of(&owner).open(&owner, &fetch.session.group, id) {
            Ok(partition) => {
                // An administrator may have moved the group's offsets while it had no members.
                partition.look(|_| partition.confirmation(fetch.grown_at));
                places.push(partition.enqueue(turn.clone()))
            }
            Err(failure) => outcomes.push((id, Err(failure))),
        }
    }
    if let Some(claim) = claim {
        turn.until(|| !outcomes.is_empty() || places.iter().any(|it| it.is_ready())).await;
        if claim.swap(true, Relaxed) {
            places.clear();
            return pending().await;
        }
    }
    places.retain(|it| it.is_ready());
    for place in places {
        let partition = &place.partition;
        let outcome = match partition.end.get() {
            Some(ResponseError::FencedLeaderEpoch) => {
                Err(ResponseError::NotLeaderOrFollower.into())
            }
            // Kafka's code, and one of the few that Java's consumer takes here.
            Some(ResponseError::GroupIdNotFound) => Err(Failure::explained((
                ResponseError::UnknownServerError,
                "There is no such share group; a member joins it first.",
            ))),
            // The next attempt loads it again, or finds that it has another leader.
            Some(_) => continue,
            None if fetch.is_full() => break,
            None => take(partition, &fetch).await.map_err(|it| error_for_read(it).into()),
        };
        if outcome.as_ref().inspect(|it| fetch.count(it)).is_ok_and(|it| it.acquired.is_empty()) {
            continue;
        }
        outcomes.push((partition.id(), outcome));
    }
    outcomes
}

async fn take(partition: &SharePartition, fetch: &Fetch) -> Result<Records, ReadError> {
    let (holder, &Fetch { records_left, is_exact, .. }) = (fetch.session.holder, fetch);
    let mut taking = Taking {
        partition,
        fetch,
        acquisition: Acquisition {
            holder,
            records_left,
            is_exact,
            acquired: vec![],
            is_closed: false,
        },
        records: Records::default(),
        from: 0,
        disk_bytes: 0,
    };
    let outcome = taking.run().await;
    let Taking { acquisition: Acquisition { acquired, .. }, records, .. } = taking;
    if acquired.is_empty() {
        return outcome.map(|()| records);
    }
    // A leader that is cut off does not know of its successor, and would deliver again what that
    // has had accepted. The write for this request's own acknowledgements is proof enough.
    let may_be_deposed = partition.replica.state().replicas.len() > 1;
    let since = if may_be_deposed { fetch.arrived_at } else { fetch.grown_at };
    let confirmation = match partition.end.get() {
        None => partition.confirmation(since),
        Some(_) => Some(oneshot::channel().1),
    };
    Ok(Records { acquired, confirmation, ..records })
}

/// One fetch's way through one partition.
struct Taking<'a> {
    partition: &'a SharePartition,
    fetch: &'a Fetch,
    acquisition: Acquisition,
    records: Records,
    /// A reply's batches are in order, so it never looks before this again.
    from: i64,
    disk_bytes: usize,
}

impl Taking<'_> {
    async fn run(&mut self) -> Result<(), ReadError> {
        let (partition, runtime) = (self.partition, &self.partition.shard.runtime);
        while self.disk_bytes < DISK_BYTES_PER_FETCH {
            let next = partition.change(|it, _| {
                let end = partition.readable_end(it);
                let offset = self.wanted(it, end)?;
                Some((offset, end, offset >= it.next_offset(), it.policy().reads_committed))
            });
            let Some((offset, end, is_new, reads_committed)) = next.flatten() else { break };
            let ahead =
                partition.reader.ahead.borrow_mut().take_if(|it| it.offsets.contains(&offset));
            let mut read = match ahead {
                Some(read) => read,
                None => match self.read(offset, is_new, reads_committed).await {
                    // Retention has passed it meanwhile.
                    Err(ReadError::OutOfRange) if offset < partition.log.start_offset().0 => {
                        continue;
                    }
                    Err(ReadError::OutOfRange) => Read::of(offset, Fetched::default(), false),
                    read => read?,
                },
            };
            if read.slices.is_empty() {
                partition.reader.stalled.set(Some((offset, end)));
                break;
            }
            let keeps_rest = partition.change(|it, now| {
                self.lock_within(it, now, &mut read);
                read.is_from_disk && read.offsets.end >= it.next_offset() && !read.slices.is_empty()
            });
            if keeps_rest == Some(true) {
                partition.reader.ahead.replace(Some(read));
            }
            runtime.yield_if_needed().await;
        }
        Ok(())
    }

    fn wanted(&self, deliveries: &Deliveries, end: i64) -> Option<i64> {
        let Acquisition { records_left, is_closed, .. } = self.acquisition;
        deliveries.wanted(self.from, end).filter(|_| records_left > 0 && !is_closed)
    }

    async fn read(
        &mut self,
        offset: i64,
        is_new: bool,
        reads_committed: bool,
    ) -> Result<Read, ReadError> {
        let (log, limit) =
            (&self.partition.log, |max_bytes| ReadLimit { max_bytes, at_least_one: true });
        let isolation = match reads_committed {
            true => FetchIsolation::TxnCommitted,
            false => FetchIsolation::HighWatermark,
        };
        if let Some(cached) =
            log.read_cached(Offset(offset), limit(CACHED_READ_BYTES), isolation)?
        {
            return Ok(Read::of(offset, cached, false));
        }
        let max_bytes = if is_new { Log::DISK_READ_BYTES } else { SCATTERED_READ_BYTES };
        let fetched = log.fetch(Offset(offset), limit(max_bytes), isolation, false).await?;
        self.disk_bytes += fetched.bytes;
        Ok(Read::of(offset, fetched, true))
    }

    /// Leaves in `read` the batches that a later fetch may want.
    fn lock_within(&mut self, deliveries: &mut Deliveries, now: Tick, read: &mut Read) {
        let end = self.partition.readable_end(deliveries);
        while let Some(slice) = read.slices.front_mut() {
            // Those from here to the end of the batches so far are to be sent.
            let (mut kept, mut position) = (0, 0);
            while let Ok(batch) = Batch::first(&slice[position..]) {
                let offsets = batch.base_offset().0..batch.end_offset().0;
                // Compaction has left nothing in between.
                deliveries.pass_over(read.offsets.start..offsets.start);
                let Some(wanted) = self.wanted(deliveries, end) else { break };
                let is_sent =
                    wanted < offsets.end && self.lock_batch(deliveries, now, batch, &read.aborted);
                if !is_sent {
                    self.records.push(slice.slice(kept..position));
                    kept = position + batch.size();
                } else {
                    self.records.bytes += batch.size();
                }
                self.from = self.from.max(offsets.end);
                if deliveries.wanted(offsets.start, end).is_some_and(|it| it < offsets.end) {
                    // The next fetch begins with the rest of it.
                    self.records.push(slice.slice(kept..position + batch.size()));
                    return slice.advance(position);
                }
                (read.offsets.start, position) = (offsets.end, position + batch.size());
            }
            self.records.push(slice.slice(kept..position));
            slice.advance(position);
            if !slice.is_empty() {
                return;
            }
            read.slices.pop_front();
        }
    }

    /// Says whether it has locked any record of the batch.
    fn lock_batch(
        &mut self,
        deliveries: &mut Deliveries,
        now: Tick,
        batch: Batch<'_>,
        aborted: &[AbortedTxn],
    ) -> bool {
        let (base, used) = (batch.base_offset(), self.fetch.used_bytes + self.records.bytes);
        let offsets = base.0..batch.end_offset().0;
        let is_aborted =
            batch.producer().filter(|_| batch.is_transactional()).is_some_and(|stamp| {
                aborted.iter().any(|it| {
                    it.producer == stamp.id && (it.first_offset..it.marker_offset).contains(&base)
                })
            });
        if batch.is_control() || batch.record_count() == 0 || is_aborted {
            deliveries.pass_over(offsets);
            return false;
        }
        if used > 0 && used + batch.size() > self.fetch.max_bytes {
            self.acquisition.is_closed = true;
            return false;
        }
        deliveries.begin(offsets.clone());
        if let Some(header) = deliveries.policy().delay_header.clone() {
            self.defer_delayed(deliveries, now, batch, &header);
        }
        deliveries.acquire(now, offsets, &mut self.acquisition)
    }

    fn defer_delayed(
        &self,
        deliveries: &mut Deliveries,
        now: Tick,
        batch: Batch<'_>,
        header: &str,
    ) {
        let shard = &self.partition.shard;
        let (mut inflater, now_ms) =
            (SharePartitions::of(shard).inflater.borrow_mut(), shard.runtime.wall_clock_ms());
        // The member is told of a batch that cannot be read, by being sent it.
        for record in batch.records(&mut inflater).into_iter().flatten().flatten() {
            let value = record.headers().filter(|(key, _)| *key == header.as_bytes()).last();
            let due_ms = value.and_then(|(_, value)| parse_time(value?));
            if let Some(delay_ms @ 1..) = due_ms.map(|it| it.saturating_sub(now_ms)) {
                let offset = batch.base_offset().0 + i64::from(record.offset_delta);
                deliveries.defer(offset..offset + 1, now + Duration::from_millis(delay_ms as u64));
            }
        }
        inflater.trim();
    }
}

impl Records {
    fn push(&mut self, batches: Bytes) {
        self.slices.extend(Some(batches).filter(|it| !it.is_empty()));
    }
}

impl Read {
    fn of(offset: i64, fetched: Fetched, is_from_disk: bool) -> Read {
        let last =
            fetched.slices.last().filter(|_| is_from_disk).and_then(|it| Batch::all(it).last());
        let offsets = offset..last.map_or(offset, |batch| batch.end_offset().0);
        let slices = fetched.slices.into_iter().filter(|it| !it.is_empty()).collect();
        Read { offsets, slices, aborted: fetched.aborted, is_from_disk }
    }
}

/// Milliseconds since the Unix epoch, in decimal digits or in eight bytes, big-endian.
fn parse_time(value: &[u8]) -> Option<i64> {
    let decimal = str::from_utf8(value).ok().and_then(|it| it.trim().parse().ok());
    // Any text of eight letters would otherwise be a time that never comes.
    let binary = value.try_into().ok().filter(|_| value.starts_with(&[0, 0]));
    decimal.or(binary.map(i64::from_be_bytes))
}
