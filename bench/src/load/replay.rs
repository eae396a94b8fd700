//! Idempotent producers that send batches made beforehand, as fast as they are acknowledged.
//!
//! A batch costs one copy and one CRC, whatever its records and codec. Nothing is retried, so a
//! change of leader ends the load.

use std::{
    cell::Cell,
    collections::VecDeque,
    future::poll_fn,
    ops::Range,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use futures_lite::future::or;
use futures_util::{TryStreamExt, stream::FuturesUnordered};
use kafka_protocol::{
    ResponseError,
    messages::{InitProducerIdRequest, ProduceRequest, produce_request::PartitionProduceData},
    protocol::Encodable,
};
use ringmill_core::{
    ProducerId,
    batch::{self, BatchBuilder, Codec, ProducerStamp},
    runtime::Runtime,
};
use ringmill_net::{Scratch, client::ClientConnection};

use super::{
    Clients, Content, Properties, Tally,
    wire::{PRODUCE_VERSION, check, produce_request},
};

/// The most that idempotence allows, and the default of Kafka's clients.
const IN_FLIGHT: usize = 5;
/// Of values. A larger pool would only push the load out of the CPU's cache.
const POOL_BYTES: u64 = 1 << 20;
const INIT_PRODUCER_ID_VERSION: i16 = 4;
/// A batch's first and highest timestamps.
const TIMESTAMPS: Range<usize> = 27..43;
const FIRST_FLEXIBLE_VERSION: i16 = 9;
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// A broker that has just started may have no producer ids yet.
const ID_PAUSE: Duration = Duration::from_millis(100);
const ID_ATTEMPTS: usize = 300;

/// What every request looks like.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// As `batch.size`: before compression, and a batch holds at least one record.
    pub batch_bytes: usize,
    /// Each goes to another partition, chosen at random.
    pub batches: usize,
    pub codec: Codec,
}

pub struct Replayer {
    runtime: Runtime,
    pool: Vec<(Bytes, Tally)>,
    links: Vec<Link>,
}

/// One producer's connection to one leader.
struct Link {
    connection: ClientConnection,
    version: i16,
    /// Kept, so that only its partitions and batches change.
    request: ProduceRequest,
    stamp: ProducerStamp,
    /// Each partition's number and next sequence number.
    partitions: Vec<(i32, i32)>,
    random: Rng,
    in_flight: VecDeque<Tally>,
}

/// What the links share during a run.
struct Run<'a> {
    runtime: &'a Runtime,
    pool: &'a [(Bytes, Tally)],
    is_enough: &'a dyn Fn(u64) -> bool,
    sent_bytes: Cell<u64>,
    acknowledged: Cell<Tally>,
}

impl Replayer {
    /// Every partition of `topic` must have a leader that serves it.
    pub async fn connect(
        clients: &Clients,
        properties: &Properties,
        topic: &str,
        producers: Range<usize>,
        (content, shape): (Content, Shape),
    ) -> anyhow::Result<Replayer> {
        let Clients { runtime, network } = clients;
        let admin = clients.admin(&properties.config()).await?;
        let partitions = admin.describe_topics(&[topic]).await?.remove(0).partitions;
        ensure!(partitions.iter().all(|it| it.leader.is_some()), "a partition has no leader");
        let brokers = admin.describe_cluster().await?.brokers;
        let connector = properties.connector(runtime).await?;
        let (scratch, mut links) = (Scratch::default(), Vec::new());
        // One at a time, since Kafka's listen backlog holds 50 connections.
        for producer in producers {
            let mut known_stamp = None;
            for broker in &brokers {
                let led = partitions.iter().filter(|it| it.leader == Some(broker.id));
                let led: Vec<_> = led.map(|it| (it.id.partition, 0)).collect();
                if led.is_empty() {
                    continue;
                }
                let address = (broker.host.as_str(), u16::try_from(broker.port)?);
                let mut connection =
                    connector.connect((runtime, network), address, "load", scratch.clone()).await?;
                let stamp = match known_stamp {
                    Some(stamp) => stamp,
                    None => *known_stamp.insert(first_stamp(runtime, &mut connection).await?),
                };
                let batches = vec![PartitionProduceData::default(); shape.batches.min(led.len())];
                links.push(Link {
                    version: connection.version::<ProduceRequest>(PRODUCE_VERSION)?,
                    connection,
                    request: produce_request(topic, batches),
                    stamp,
                    partitions: led,
                    random: Rng::with_seed((producer as u64) << 32 | links.len() as u64),
                    in_flight: VecDeque::new(),
                });
            }
        }
        Ok(Replayer { runtime: runtime.clone(), pool: fill_pool(content, shape), links })
    }

    /// Sends until `is_enough`, given the time and the bytes so far, and then awaits the answers.
    pub async fn run(
        &mut self,
        is_enough: &dyn Fn(Duration, u64) -> bool,
    ) -> anyhow::Result<Tally> {
        let Replayer { runtime, pool, links } = self;
        for link in links.iter_mut() {
            link.connection.renew_login().await?;
        }
        let start = runtime.now();
        let is_enough = &|bytes| is_enough(runtime.now() - start, bytes);
        let run =
            &Run { runtime, pool, is_enough, sent_bytes: 0.into(), acknowledged: Cell::default() };
        let feeds = links.iter_mut().map(|link| poll_fn(move |cx| link.poll_exchange(cx, run)));
        let watchdog = async {
            loop {
                let before = run.acknowledged.get();
                runtime.sleep(SILENCE_LIMIT).await;
                ensure!(run.acknowledged.get() != before, "it has stopped acknowledging");
            }
        };
        or(feeds.collect::<FuturesUnordered<_>>().try_collect::<()>(), watchdog).await?;
        Ok(run.acknowledged.get())
    }
}

impl Link {
    /// Takes every response that has come, then sends as many requests as that allows, together.
    fn poll_exchange(&mut self, cx: &mut Context<'_>, run: &Run<'_>) -> Poll<anyhow::Result<()>> {
        while let Poll::Ready(response) = self.connection.poll_response::<ProduceRequest>(cx)? {
            for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                check(answer.error_code)
                    .with_context(|| format!("partition {} refused a batch", answer.index))?;
            }
            let mut tally = self.in_flight.pop_front().expect("each response has a request");
            tally += run.acknowledged.get();
            run.acknowledged.set(tally);
        }
        if !(run.is_enough)(run.sent_bytes.get()) {
            let now_ms = run.runtime.wall_clock_ms();
            while self.in_flight.len() < IN_FLIGHT {
                let tally = self.queue_request(run.pool, now_ms)?;
                run.sent_bytes.set(run.sent_bytes.get() + tally.bytes);
                self.in_flight.push_back(tally);
            }
        }
        let _ = self.connection.poll_flush(cx)?;
        if self.in_flight.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn queue_request(&mut self, pool: &[(Bytes, Tally)], now_ms: i64) -> anyhow::Result<Tally> {
        let mut total = Tally::default();
        let slots = &mut self.request.topic_data[0].partition_data;
        // The start of a shuffle, so that no partition comes twice.
        for (place, slot) in slots.iter_mut().enumerate() {
            let other = self.random.usize(place..self.partitions.len());
            self.partitions.swap(place, other);
            let (batch, tally) = &pool[self.random.usize(..pool.len())];
            (slot.index, slot.records) = (self.partitions[place].0, Some(batch.clone()));
            total += *tally;
        }
        let mut body = BytesMut::with_capacity(self.request.compute_size(self.version)?);
        self.request.encode(&mut body, self.version)?;

        // The batches are stamped where the encoder put them, which saves a second copy. Only
        // empty tagged fields follow a batch, a topic and the request.
        let tag_bytes = usize::from(self.version >= FIRST_FLEXIBLE_VERSION);
        let mut end = body.len() - 3 * tag_bytes;
        let slots = self.request.topic_data[0].partition_data.iter();
        for (slot, (_, sequence)) in slots.zip(&mut self.partitions).rev() {
            let batch = &mut body[end - slot.records.as_ref().map_or(0, Bytes::len)..end];
            batch[TIMESTAMPS].copy_from_slice([now_ms.to_be_bytes(); 2].as_flattened());
            batch::set_producer(
                batch,
                Some(ProducerStamp { base_sequence: *sequence, ..self.stamp }),
            );
            *sequence =
                batch::advance_sequence(*sequence, batch::Batch::first(batch)?.record_count());
            end = end.saturating_sub(slot.compute_size(self.version)?);
        }
        let header = self.connection.start_request::<ProduceRequest>(self.version, 0)?;
        let inserts = vec![(header.len(), body.freeze())];
        self.connection.queue(header, inserts, true);
        Ok(total)
    }
}

async fn first_stamp(
    runtime: &Runtime,
    connection: &mut ClientConnection,
) -> anyhow::Result<ProducerStamp> {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX);
    let version = connection.version::<InitProducerIdRequest>(INIT_PRODUCER_ID_VERSION)?;
    for _ in 0..ID_ATTEMPTS {
        let response = connection.call(&request, version).await?;
        if check(response.error_code) != Err(ResponseError::CoordinatorLoadInProgress) {
            check(response.error_code).context("it gives no producer id")?;
            let id = ProducerId(response.producer_id.0);
            return Ok(ProducerStamp { id, epoch: response.producer_epoch, base_sequence: 0 });
        }
        runtime.sleep(ID_PAUSE).await;
    }
    bail!("it has no producer ids to give")
}

fn fill_pool(mut content: Content, shape: Shape) -> Vec<(Bytes, Tally)> {
    let (mut cursor, mut pooled, mut pool) = (content.cursor(), Tally::default(), Vec::new());
    while pooled.bytes < POOL_BYTES {
        let (mut builder, mut tally, mut record_bytes) =
            (BatchBuilder::default(), Tally::default(), 0);
        // The records are of about one size, so the last tells whether the next fits.
        while tally.records == 0 || builder.size() + record_bytes <= shape.batch_bytes {
            let (key, value) = content.record(pooled.records + tally.records, &mut cursor);
            let before = builder.size();
            builder.push(0, key, Some(value), &[]);
            record_bytes = builder.size() - before;
            tally.count(value);
        }
        pool.push((builder.finish(shape.codec, None).into(), tally));
        pooled += tally;
    }
    pool
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::{Keys, Values};

    fn first_batch(values: Values, batch_bytes: usize, codec: Codec) -> (Bytes, Tally) {
        let shape = Shape { batch_bytes, batches: 1, codec };
        fill_pool(Content::new(Keys::None, values, 0), shape).remove(0)
    }

    #[test]
    fn a_batch_holds_as_many_records_as_fit_and_at_least_one() {
        let records = |bytes| first_batch(Values::Letters(1024), bytes, Codec::None).1.records;
        assert_eq!([0, 16 << 10].map(records), [1, 15]);
    }

    #[test]
    fn the_text_compresses_about_as_well_as_real_events() {
        for (codec, ratios) in [(Codec::Lz4, 2.0..4.0), (Codec::Zstd, 3.0..7.0)] {
            let (batch, tally) = first_batch(Values::Json(1024), 64 << 10, codec);
            let ratio = tally.bytes as f64 / batch.len() as f64;
            assert!(ratios.contains(&ratio), "{codec:?} gives {ratio}");
        }
    }
}
