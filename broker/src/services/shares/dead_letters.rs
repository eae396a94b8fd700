//! Writes a share partition's rejected and exhausted records to its group's dead-letter topic.
//!
//! A record is finished only once that topic has it on all in-sync replicas. Until then the write
//! is tried again, so it may arrive twice.

use std::{ops::Range, rc::Rc, time::Duration};

use bytes::{Bytes, BytesMut};
use kafka_protocol::{
    ResponseError,
    messages::{
        ProduceRequest, ProduceResponse,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use ringmill_config::TopicSettings;
use ringmill_controller::NewTopic;
use ringmill_coordinator::share::{Cause, DeadLetterQueue, Deliveries};
use ringmill_core::{
    BrokerId, Offset, PartitionId,
    batch::{self, BatchBuilder, Codec, Record, Rules},
    summary::Quoted,
};
use ringmill_storage::{FetchIsolation, Log, ReadError, ReadLimit, Retain};

use super::{SharePartitions, partition::SharePartition};
use crate::{
    services::inter_broker::{BatchItem, InterBrokerSender},
    shard::{Shard, TopicKey},
};

const MAX_LETTERS_PER_WRITE: usize = 500;
/// A batch ends once it is this large.
const BATCH_BYTES: usize = 256 << 10;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Of a record's lengths and deltas, and of each header's lengths.
const RECORD_OVERHEAD_BYTES: usize = 32;
const HEADER_OVERHEAD_BYTES: usize = 10;
const ENABLE_KEY: &str = "errors.deadletterqueue.group.enable";

/// A record's offset, its delivery count, and why it is given up.
type Due = (i64, u8, Cause);

/// One batch for a partition of a dead-letter topic.
pub(super) struct Letters {
    partition: PartitionId,
    batch: Bytes,
}

struct Destination {
    partition: PartitionId,
    leader: BrokerId,
    settings: TopicSettings,
}

/// It never returns.
pub(super) async fn run(of: &SharePartition) -> ResponseError {
    let (mut from, mut pause, mut has_skipped) = (0, FIRST_PAUSE, false);
    loop {
        of.changed.until(|| of.look(Deliveries::archiving_records) > Some(0)).await;
        let due = of.look(|it| next_due(it, from)).unwrap_or_default();
        let Some(&(first, ..)) = due.first() else {
            if std::mem::take(&mut has_skipped) {
                of.shard.runtime.sleep(LONGEST_PAUSE).await;
            }
            from = 0;
            continue;
        };
        // Or a leader that has been replaced could give up a record that its successor has had
        // accepted.
        _ = of.next_write().await;
        let queue = of.change(|it, _| it.policy().dead_letters.clone()).flatten();
        let written = match &queue {
            Some(queue) => write(of, queue, &due).await,
            None => Ok(due.len()),
        };
        match written {
            // The others must not wait for it, so there is only one pause in each pass.
            Ok(0) => {
                warn(of, first, "it is larger than max.message.bytes of the dead-letter topic");
                (from, has_skipped) = (first + 1, true);
            }
            Ok(count) => {
                let finish = |it: &mut Deliveries, &(offset, ..): &Due| {
                    it.note_archived(offset..offset + 1, queue.is_some())
                };
                of.change(|it, _| due[..count].iter().for_each(|due| finish(it, due)));
                (from, pause) = (due[count - 1].0 + 1, FIRST_PAUSE);
            }
            Err(problem) => {
                tracing::debug!("{}: a dead letter must wait: {problem}", of.replica);
                if pause == LONGEST_PAUSE {
                    warn(of, first, &problem);
                }
                of.shard.runtime.sleep(pause).await;
                // The fault may be this one record's, and the others must not wait for it.
                (from, pause) = (first + 1, (2 * pause).min(LONGEST_PAUSE));
            }
        }
    }
}

fn warn(of: &SharePartition, offset: i64, problem: &str) {
    if SharePartitions::of(&of.shard).may_warn(&of.shard) {
        tracing::warn!(
            "{}: share group {} keeps offset {offset} until its dead letter can be written: {problem}",
            of.replica,
            Quoted(&of.group)
        );
    }
}

fn next_due(deliveries: &Deliveries, from: i64) -> Vec<Due> {
    let next = |(run, _): &(Range<i64>, _)| deliveries.next_dead_letters(run.end);
    let runs = std::iter::successors(deliveries.next_dead_letters(from), next);
    let each = runs.flat_map(|(run, (count, cause))| run.map(move |offset| (offset, count, cause)));
    each.take(MAX_LETTERS_PER_WRITE).collect()
}

/// Writes one batch. Gives how many of the first letters it has: none if the first is too large.
async fn write(of: &SharePartition, queue: &DeadLetterQueue, due: &[Due]) -> Result<usize, String> {
    let (shard, name) = (&of.shard, &queue.topic);
    let Destination { partition, leader, settings } =
        find_destination(shard, name, of.id().index).await?;
    let max_bytes = settings.max_message_bytes.min(settings.log.segment_bytes as usize);
    let mut batch = Composer { of, builder: BatchBuilder::default(), due, max_bytes };
    if queue.copies_records {
        batch.add_copies(&of.log).await.map_err(|it| format!("the record cannot be read: {it}"))?;
    } else {
        while batch.add(None) {}
    }
    let count = batch.builder.record_count() as usize;
    if count == 0 {
        return Ok(0);
    }
    let batch = batch.builder.finish(settings.codec.unwrap_or(Codec::None), None).into();
    let letters = Letters { partition, batch };
    let outcome = match leader == shard.node.settings.node_id {
        true => append(shard, letters, &settings).await,
        false => {
            let sent =
                shard.local::<InterBrokerSender<Letters>>().send(shard, leader, letters).await;
            sent.unwrap_or_else(|| Err(format!("broker {leader} does not answer")))
        }
    };
    outcome.map_err(|problem| format!("{name}-{}: {problem}", partition.index))?;
    tracing::debug!("{}: has written dead letters from offset {}", of.replica, due[0].0);
    Ok(count)
}

async fn find_destination(shard: &Shard, name: &str, source: i32) -> Result<Destination, String> {
    let settings = shard.live_settings();
    let prefix = &settings.coordinators.dead_letter_prefix;
    if !name.starts_with(prefix) {
        return Err(format!(
            "{name} does not start with errors.deadletterqueue.topic.name.prefix={prefix}"
        ));
    }
    let Some(topic) = shard.image_ref().topic(name).cloned() else {
        if !settings.coordinators.creates_dead_letter_topics {
            return Err(format!("there is no topic {name}; create it with {ENABLE_KEY}=true"));
        }
        let new = NewTopic {
            name: name.to_owned(),
            partitions: settings.topics.default_partitions,
            replication_factor: settings.topics.default_replication_factor,
            assignments: Vec::new(),
            configs: vec![(ENABLE_KEY.to_owned(), "true".to_owned())],
        };
        return match shard.node.controller.create_topics(vec![new], false).await.pop() {
            Some(Err(refusal)) => Err(format!("{name} cannot be created: {}", refusal.message)),
            _ => {
                tracing::info!("created dead-letter topic {name:?}");
                Err(format!("{name} is being created"))
            }
        };
    };
    let (routes, index) = (shard.routes.borrow(), source % topic.partitions.len() as i32);
    let route =
        routes.find(&TopicKey::Id(topic.id), index).map_err(|it| format!("{name}: {it}"))?;
    if !route.settings.takes_dead_letters || route.is_internal {
        return Err(format!("{name} lacks {ENABLE_KEY}=true"));
    }
    let leader = route.partition.leader.ok_or_else(|| format!("{name}-{index} has no leader"))?;
    Ok(Destination { partition: route.id, leader, settings: route.settings.clone() })
}

/// Builds one batch of letters.
struct Composer<'a> {
    of: &'a SharePartition,
    builder: BatchBuilder,
    /// Those that are not in it yet.
    due: &'a [Due],
    max_bytes: usize,
}

impl Composer<'_> {
    /// Adds the next letter, with a copy of `original`. False if there is none, or no room for it.
    fn add(&mut self, original: Option<&Record<'_>>) -> bool {
        let Some(&(offset, count, cause)) = self.due.first() else { return false };
        let numbers =
            [self.of.id().index.into(), offset, count.into()].map(|it: i64| it.to_string());
        let message = match cause {
            Cause::Rejected => "Offset rejected by client.",
            Cause::Exhausted => "Offset delivery count exceeded the threshold.",
        };
        let own = [
            ("__dlq.errors.topic", self.of.topic()),
            ("__dlq.errors.partition", &numbers[0]),
            ("__dlq.errors.offset", &numbers[1]),
            ("__dlq.errors.group", &self.of.group),
            ("__dlq.errors.delivery.count", &numbers[2]),
            ("__dlq.errors.message", message),
        ];
        let own = own.map(|(key, value)| (key.as_bytes(), Some(value.as_bytes())));
        let headers = Vec::from_iter(original.iter().flat_map(|it| it.headers()).chain(own));
        let (key, value) = original.map_or((None, None), |it| (it.key, it.value));
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let of_headers = headers.iter().map(|it| HEADER_OVERHEAD_BYTES + it.0.len() + length(it.1));
        let bytes = RECORD_OVERHEAD_BYTES + length(key) + length(value) + of_headers.sum::<usize>();
        let fits =
            self.builder.size() < BATCH_BYTES && self.builder.size() + bytes <= self.max_bytes;
        if fits {
            self.builder.push(self.of.shard.runtime.wall_clock_ms(), key, value, &headers);
            self.due = &self.due[1..];
        }
        fits
    }

    /// A record that retention or compaction has removed gets a letter without a copy.
    async fn add_copies(&mut self, log: &Log) -> Result<(), ReadError> {
        let limit = ReadLimit { max_bytes: BATCH_BYTES, at_least_one: true };
        while let Some(&(offset, ..)) = self.due.first() {
            if offset < log.start_offset().0 {
                match self.add(None) {
                    true => continue,
                    false => break,
                }
            }
            let fetched = log.read(Offset(offset), limit, FetchIsolation::HighWatermark).await?;
            if fetched.bytes == 0 {
                return Err(ReadError::OutOfRange);
            }
            for batch in fetched.batches() {
                if !self.add_from(batch)? {
                    return Ok(());
                }
            }
            self.of.shard.runtime.yield_if_needed().await;
        }
        Ok(())
    }

    /// Adds all letters up to the batch's end. False if there is no room for one.
    fn add_from(&mut self, batch: batch::Batch<'_>) -> Result<bool, ReadError> {
        let (base, end) = (batch.base_offset(), batch.end_offset().0);
        let next = |this: &Self| this.due.first().map(|it| it.0).filter(|&it| it < end);
        if next(self).is_none() {
            return Ok(true);
        }
        let mut inflater = SharePartitions::of(&self.of.shard).inflater.borrow_mut();
        let mut records = batch
            .records(&mut inflater)
            .map_err(|_| ReadError::Damaged(base))?
            .flatten()
            .peekable();
        let offset_of = |record: &Record<'_>| base.0 + i64::from(record.offset_delta);
        while let Some(offset) = next(self) {
            while records.next_if(|it| offset_of(it) < offset).is_some() {}
            if !self.add(records.peek().filter(|it| offset_of(it) == offset)) {
                break;
            }
        }
        inflater.trim();
        Ok(next(self).is_none())
    }
}

/// At a leader on this broker, under the rules of any Produce.
async fn append(
    shard: &Rc<Shard>,
    letters: Letters,
    settings: &TopicSettings,
) -> Result<(), String> {
    let (id, mut bytes) = (letters.partition, BytesMut::from(letters.batch));
    let now_ms = shard.runtime.wall_clock_ms();
    let rules = Rules {
        max_batch_bytes: settings.max_message_bytes,
        allow_zstd: true,
        requires_keys: settings.log.compaction.is_some(),
        timestamp_type: settings.timestamp_type,
        now_ms,
        allowed_timestamps: 0..=i64::MAX,
    };
    let inflater = &SharePartitions::of(shard).inflater;
    batch::validate(&mut bytes, &rules, &mut inflater.borrow_mut()).map_err(|it| it.to_string())?;
    let owner = shard.routes.borrow().owner(id).ok_or("it was deleted")?;
    let store = async move |owner: Rc<Shard>| {
        let replica = owner.replicas().get(id).map_err(|it| it.to_string())?;
        let tenure = replica.check_leader(None).map_err(|it| it.error.to_string())?;
        // Or each attempt would append another copy.
        if replica.is_under_min_isr() {
            return Err(ResponseError::NotEnoughReplicas.to_string());
        }
        let size = bytes.len();
        let appended = replica.append(bytes, Retain::Copy, now_ms).map_err(|it| it.to_string())?;
        let count = appended.end_offset.0 - appended.base_offset.0;
        owner.counters.note_produced(id.topic, count as u64, size);
        let committed = replica.until_committed_within(tenure, appended.end_offset, COMMIT_TIMEOUT);
        committed.await.map_err(|it| it.to_string())
    };
    shard.ask(owner, store).await
}

impl BatchItem for Letters {
    type Request = ProduceRequest;
    type Answer = Result<(), String>;
    const VERSION: i16 = 13;
    const PURPOSE: &str = "dead-letters";
    /// So each answer is that of its one batch.
    const MAX_ITEMS_PER_REQUEST: usize = 1;

    fn pack(items: Vec<Self>) -> ProduceRequest {
        let topics = items.into_iter().map(|Letters { partition, batch }| {
            let data = PartitionProduceData::default().with_index(partition.index);
            TopicProduceData::default()
                .with_topic_id(partition.topic.into())
                .with_partition_data(vec![data.with_records(Some(batch))])
        });
        let request = ProduceRequest::default().with_acks(-1).with_topic_data(topics.collect());
        request.with_timeout_ms(COMMIT_TIMEOUT.as_millis() as i32)
    }

    fn unpack(response: ProduceResponse) -> Vec<Self::Answer> {
        let all = response.responses.into_iter().flat_map(|it| it.partition_responses);
        let answers = all.map(|it| match ResponseError::try_from_code(it.error_code) {
            Some(error) => Err(it.error_message.map_or(error.to_string(), |it| it.to_string())),
            None => Ok(()),
        });
        answers.collect()
    }
}
