//! Compares one stretch of a mirror with its source, on the shard that leads it.
//!
//! Batches must be equal byte for byte. Each side compacts at its own pace, so a compacted topic is
//! compared record by record, and the caller judges those that only one side has.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest,
        fetch_request::{FetchPartition, FetchTopic},
    },
};
use ringmill_controller::metadata::links::Link;
use ringmill_core::{
    Offset, ProducerId,
    batch::{Batch, CRC_FIELD, Inflater},
    runtime::Runtime,
};
use ringmill_replication::Replica;
use ringmill_storage::{FetchIsolation, Log, ReadLimit};

use crate::{
    host::Host,
    messages::{Comparison, Failure, KeyedRecord, PartitionName, Side},
    source::{self, Source},
};

const FETCH_VERSION: i16 = 12;
const STEP_BYTES: usize = 8 << 20;
/// Each record may become an entry of the answer.
const COMPACTED_STEP_BYTES: usize = 256 << 10;
const MAX_INFLATED_BYTES: usize = 256 << 20;

/// What one side has from an offset on.
#[derive(Default)]
struct Stretch {
    slices: Vec<Bytes>,
    /// Where each aborted transaction begins.
    aborted: BTreeSet<(Offset, ProducerId)>,
}

/// A hash of its key, one of all of it, and whether it is a tombstone.
type Digest = (u64, u64, bool);

pub async fn compare(
    host: &Host,
    link: &Link,
    replica: &Replica,
    offsets: Range<i64>,
    wants_keys: bool,
) -> Result<Comparison, Failure> {
    let (log, name) = (replica.log(), (replica.topic().to_owned(), replica.id().index));
    let (from, is_compacted) =
        (Offset(offsets.start).max(log.start_offset()), log.config().compaction.is_some());
    let source = host.source(link).await?;
    let theirs = match read_source(&source, &name, from, is_compacted).await? {
        Ok(stretch) => stretch,
        Err(start) => return Ok(Comparison { next: start.0, ..Comparison::default() }),
    };
    let reach = theirs.end().unwrap_or(from).min(Offset(offsets.end));
    let ours = read_mirror(&log, from..reach, is_compacted).await?;
    let offsets = from..ours.end().unwrap_or(from).min(reach);

    let mut comparison = Comparison { next: offsets.end.0, ..Comparison::default() };
    let sides = [&theirs, &ours]
        .map(|it| Vec::from_iter(it.batches(&offsets).filter(|it| it.record_count() > 0)));
    let content = |side: usize, at: usize| {
        sides[side].get(at).map(|it| (it.base_offset(), &it.bytes()[CRC_FIELD.start..]))
    };
    comparison.batches = sides[0].len() as u64;
    let unequal =
        (0..sides[0].len().max(sides[1].len())).find(|&at| content(0, at) != content(1, at));
    if !is_compacted {
        comparison.difference =
            unequal.map(|at| match [0, 1].map(|side| content(side, at).map(|it| it.0)) {
                [Some(a), Some(b)] if a == b => {
                    format!("the batches at offset {a} have other checksums")
                }
                [Some(a), b] if b.is_none_or(|b| a < b) => {
                    format!("the mirror lacks the batch at offset {a}")
                }
                [_, b] => {
                    format!("the source lacks the batch at offset {}", b.expect("one has it"))
                }
            });
    } else if wants_keys || unequal.is_some() {
        let theirs = theirs.digests(&host.runtime, &offsets).await?;
        let ours = ours.digests(&host.runtime, &offsets).await?;
        for offset in BTreeSet::from_iter(theirs.keys().chain(ours.keys())) {
            let (side, (key, _, is_tombstone)) = match (theirs.get(offset), ours.get(offset)) {
                (Some(a), Some(b)) if a != b => {
                    comparison.difference = Some(format!("the records at offset {offset} differ"));
                    break;
                }
                (Some(&both), Some(_)) => (Side::Both, both),
                (Some(&only), None) => (Side::Source, only),
                (None, only) => (Side::Mirror, *only.expect("one has it")),
            };
            if wants_keys || side != Side::Both || !comparison.records.is_empty() {
                comparison.records.push(KeyedRecord(key, offset.0, side, is_tombstone));
            }
        }
    }
    Ok(comparison)
}

/// The inner error is the source's start, if that has passed `from`.
async fn read_source(
    source: &Source,
    partition: &PartitionName,
    from: Offset,
    is_compacted: bool,
) -> Result<Result<Stretch, Offset>, Failure> {
    let metadata = source.metadata(Some(vec![&partition.0])).await?;
    let (leader, epoch) = metadata.leader(partition)?;
    let max_bytes = if is_compacted { COMPACTED_STEP_BYTES } else { STEP_BYTES } as i32;
    let position = FetchPartition::default()
        .with_partition(partition.1)
        .with_current_leader_epoch(epoch.0)
        .with_fetch_offset(from.0)
        .with_partition_max_bytes(max_bytes);
    let topic = FetchTopic::default().with_topic(source::topic_name(&partition.0));
    let request = FetchRequest::default()
        .with_isolation_level(is_compacted.into())
        .with_min_bytes(1)
        .with_max_wait_ms(500)
        .with_max_bytes(max_bytes)
        .with_topics(vec![topic.with_partitions(vec![position])]);
    let response = source.call(leader, &request, FETCH_VERSION).await?;
    source::check(response.error_code, "a fetch")?;
    let data =
        response.responses.into_iter().flat_map(|it| it.partitions).next().unwrap_or_default();
    if data.error_code == ResponseError::OffsetOutOfRange.code() {
        let range = source.ranges(&metadata, std::slice::from_ref(partition)).await.remove(0)?;
        if range.start > from.0 {
            return Ok(Err(Offset(range.start)));
        }
    }
    source::check(data.error_code, format_args!("offset {from}"))?;
    let aborted = data.aborted_transactions.iter().flatten();
    let aborted =
        aborted.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0))).collect();
    Ok(Ok(Stretch { slices: Vec::from_iter(data.records), aborted }))
}

/// It may end before `offsets` do.
async fn read_mirror(
    log: &Log,
    offsets: Range<Offset>,
    is_compacted: bool,
) -> Result<Stretch, Failure> {
    let (isolation, max_bytes) = match is_compacted {
        true => (FetchIsolation::TxnCommitted, COMPACTED_STEP_BYTES),
        false => (FetchIsolation::HighWatermark, STEP_BYTES),
    };
    let (mut stretch, mut next, mut bytes) = (Stretch::default(), offsets.start, 0);
    while next < offsets.end && bytes < max_bytes {
        let limit = ReadLimit { max_bytes, at_least_one: true };
        let fetched = log.read(next, limit, isolation).await.map_err(Failure::unavailable)?;
        let Some(last) = fetched.batches().last() else { break };
        (next, bytes) = (last.end_offset(), bytes + fetched.bytes);
        stretch.aborted.extend(fetched.aborted.iter().map(|it| (it.first_offset, it.producer)));
        stretch.slices.extend(fetched.slices);
    }
    Ok(stretch)
}

impl Stretch {
    fn all(&self) -> impl Iterator<Item = Batch<'_>> {
        self.slices.iter().flat_map(|slice| Batch::all(slice))
    }

    fn end(&self) -> Option<Offset> {
        self.all().last().map(|batch| batch.end_offset())
    }

    fn batches(&self, offsets: &Range<Offset>) -> impl Iterator<Item = Batch<'_>> {
        self.all().filter(|it| it.end_offset() > offsets.start && it.base_offset() < offsets.end)
    }

    /// Of the records that a `read_committed` consumer gets.
    async fn digests(
        &self,
        runtime: &Runtime,
        offsets: &Range<Offset>,
    ) -> Result<BTreeMap<Offset, Digest>, Failure> {
        fn hash(value: impl Hash) -> u64 {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            hasher.finish()
        }
        let (mut coming, mut aborting) = (self.aborted.iter().peekable(), BTreeSet::new());
        let (mut digests, mut inflater) = (BTreeMap::new(), Inflater::new(MAX_INFLATED_BYTES));
        for batch in self.batches(offsets) {
            while let Some(&(_, producer)) = coming.next_if(|it| it.0 < batch.end_offset()) {
                aborting.insert(producer);
            }
            let producer = batch.producer().filter(|_| batch.is_transactional()).map(|it| it.id);
            if let Some(marker) = batch.marker().filter(|it| !it.commits) {
                aborting.remove(&marker.producer);
            }
            if batch.is_control() || producer.is_some_and(|id| aborting.contains(&id)) {
                continue;
            }
            let bad = |error: &dyn std::fmt::Display| {
                Failure::refused(format!(
                    "cannot read the batch at offset {}: {error}",
                    batch.base_offset()
                ))
            };
            for record in batch.records(&mut inflater).map_err(|it| bad(&it))? {
                let record = record.map_err(|it| bad(&it))?;
                let offset = batch.base_offset() + record.offset_delta.into();
                let whole = hash((
                    record.timestamp,
                    record.key,
                    record.value,
                    Vec::from_iter(record.headers()),
                ));
                // Compaction drops a record without a key, as it does a tombstone.
                let may_go = record.value.is_none() || record.key.is_none();
                digests.extend(
                    offsets.contains(&offset).then(|| (offset, (hash(record.key), whole, may_go))),
                );
            }
            runtime.yield_if_needed().await;
        }
        Ok(digests)
    }
}
