//! The producers and consumers of a workload file, and what their threads share.

use std::{
    cell::RefCell,
    collections::VecDeque,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::ensure;
use futures_lite::future::try_zip;
use futures_util::{TryStreamExt, stream::FuturesUnordered};
use ringmill_client::{Delivery, Error, Producer, ProducerRecord};
use ringmill_core::runtime::{Runtime, Tick};

use crate::load::{Clients, Content, Latencies, Properties};

/// How soon a client notices a change of the controls.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// A producer reads the clock and the controls after this many records.
const BURST_RECORDS: usize = 64;

pub struct Shared {
    pub plan: Plan,
    pub controls: Controls,
    /// One for each thread, so that only the one who sums them up ever waits.
    counts: Vec<Mutex<Counts>>,
    /// The next offset of each subscription's partitions. After a rebalance, a record counts once.
    offsets: Vec<AtomicI64>,
}

pub struct Plan {
    pub topics: Vec<String>,
    pub partitions: i32,
    /// Of each topic.
    pub producers: usize,
    /// Each subscription's topic and group.
    pub groups: Vec<(String, String)>,
    /// Of each group.
    pub consumers: usize,
    pub producer_properties: Properties,
    pub consumer_properties: Properties,
    pub content: Content,
    /// One moment on both clocks. A record is due a whole number of milliseconds later, so its
    /// timestamp tells a consumer exactly when.
    pub origin: (Tick, i64),
}

#[derive(Default)]
pub struct Controls {
    /// The records a second of all producers together, which wait while it is 0.
    pub rate: AtomicU64,
    pub pauses_consumers: AtomicBool,
    pub stops_producers: AtomicBool,
    pub stops_consumers: AtomicBool,
}

#[derive(Default)]
pub struct Counts {
    pub acknowledged: u64,
    pub received: u64,
    pub ended_producers: usize,
    pub ended_consumers: usize,
    pub publish: Latencies,
    pub end_to_end: Latencies,
}

impl Shared {
    pub fn new(plan: Plan, threads: usize) -> Shared {
        let offsets = (0..plan.groups.len() * plan.partitions as usize).map(|_| 0.into()).collect();
        let counts = (0..threads).map(|_| Mutex::default()).collect();
        Shared { plan, controls: Controls::default(), counts, offsets }
    }

    fn counts(&self, thread: usize) -> MutexGuard<'_, Counts> {
        self.counts[thread].lock().expect("no thread panics")
    }

    /// Of all threads, without latencies.
    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        for counts in (0..self.counts.len()).map(|thread| self.counts(thread)) {
            total.acknowledged += counts.acknowledged;
            total.received += counts.received;
            total.ended_producers += counts.ended_producers;
            total.ended_consumers += counts.ended_consumers;
        }
        total
    }

    /// The same, with the latencies since the last call.
    pub fn take(&self) -> Counts {
        let mut total = self.total();
        for mut counts in (0..self.counts.len()).map(|thread| self.counts(thread)) {
            total.publish.merge(&std::mem::take(&mut counts.publish));
            total.end_to_end.merge(&std::mem::take(&mut counts.end_to_end));
        }
        total
    }

    /// Runs one thread's share of the clients until they are stopped.
    pub async fn run(&self, clients: &Clients, thread: usize) -> anyhow::Result<()> {
        let (plan, threads) = (&self.plan, self.counts.len());
        let (producers, consumers) = (plan.all_producers(), plan.all_consumers());
        let worker =
            &Worker { shared: self, clients, thread, content: plan.content.clone().into() };
        // Dealt out in turn, consumers after producers, so that one of each gets a thread each.
        let own = |first, count| (0..count).filter(move |it| (first + it) % threads == thread);
        let mut connected = Vec::new();
        // One at a time, since Kafka's listen backlog holds 50 connections.
        for number in own(0, producers) {
            connected.push((clients.producer(&plan.producer_properties.config()).await?, number));
        }
        let producing =
            connected.iter().map(|(producer, number)| worker.produce(producer, *number));
        let consuming =
            own(producers, consumers).map(|number| worker.consume(number / plan.consumers));
        try_zip(
            producing.collect::<FuturesUnordered<_>>().try_collect::<()>(),
            consuming.collect::<FuturesUnordered<_>>().try_collect::<()>(),
        )
        .await
        .map(drop)
    }
}

impl Plan {
    pub fn all_producers(&self) -> usize {
        self.topics.len() * self.producers
    }

    pub fn all_consumers(&self) -> usize {
        self.groups.len() * self.consumers
    }

    fn moment(&self, millis: i64) -> Tick {
        self.origin.0 + Duration::from_millis(millis.max(0) as u64)
    }

    fn millis(&self, runtime: &Runtime) -> f64 {
        (runtime.now() - self.origin.0).as_secs_f64() * 1e3
    }
}

struct Worker<'a> {
    shared: &'a Shared,
    clients: &'a Clients,
    thread: usize,
    content: RefCell<Content>,
}

/// Records of one batch that were due in the same millisecond.
struct Unacknowledged {
    delivery: Delivery,
    due: i64,
    records: u64,
}

impl Worker<'_> {
    async fn produce(&self, producer: &Producer, number: usize) -> anyhow::Result<()> {
        let (Shared { plan, controls, .. }, runtime) = (self.shared, &self.clients.runtime);
        let (topic, all) = (&plan.topics[number / plan.producers], plan.all_producers() as f64);
        let (mut cursor, mut waiting) = (self.content.borrow_mut().cursor(), VecDeque::new());
        // A record for each partition shows that every subscription is being served.
        for partition in (0..plan.partitions).skip(number % plan.producers).step_by(plan.producers)
        {
            let record = ProducerRecord::new(topic).partition(partition);
            let delivery =
                producer.send(record.value(plan.content.record(0, &mut cursor).1)).await?;
            waiting.push_back(Unacknowledged { delivery, due: 0, records: 1 });
        }
        let (mut rate, mut due, mut index) = (0, 0.0, 0);
        while !controls.stops_producers.load(Relaxed) {
            self.report(&mut waiting)?;
            let (now, wanted) = (plan.millis(runtime), controls.rate.load(Relaxed));
            let gap = 1e3 * all / wanted as f64;
            if wanted != rate {
                // What the old rate left unsent is dropped, and the producers spread over one gap.
                (rate, due) = (wanted, now + gap * number as f64 / all);
            }
            if rate == 0 || due.floor() > now {
                let look = runtime.now() + LOOK_INTERVAL;
                runtime
                    .sleep_until(if rate == 0 { look } else { look.min(plan.moment(due as i64)) })
                    .await;
                continue;
            }
            for _ in 0..BURST_RECORDS {
                let (key, value) = plan.content.record(index, &mut cursor);
                let record =
                    ProducerRecord::new(topic).timestamp(plan.origin.1 + due as i64).value(value);
                let delivery = producer.send(key.map_or(record, |key| record.key(key))).await?;
                match waiting.back_mut() {
                    Some(last)
                        if last.due == due as i64 && last.delivery.shares_batch_with(&delivery) =>
                    {
                        last.records += 1;
                    }
                    _ => {
                        waiting.push_back(Unacknowledged { delivery, due: due as i64, records: 1 })
                    }
                }
                (due, index) = (due + gap, index + 1);
                if due.floor() > now {
                    break;
                }
            }
            runtime.yield_if_needed().await;
        }
        producer.flush().await?;
        self.report(&mut waiting)?;
        self.shared.counts(self.thread).ended_producers += 1;
        Ok(())
    }

    fn report(&self, waiting: &mut VecDeque<Unacknowledged>) -> Result<(), Error> {
        let mut counts = self.shared.counts(self.thread);
        while let Some(Unacknowledged { delivery, due, records }) = waiting.front()
            && let Some(outcome) = delivery.peek()
        {
            let (at, due) = (outcome.map_err(Error::clone)?, self.shared.plan.moment(*due));
            counts.publish.record(at.max(due) - due, *records);
            counts.acknowledged += records;
            waiting.pop_front();
        }
        Ok(())
    }

    async fn consume(&self, group: usize) -> anyhow::Result<()> {
        let (Shared { plan, controls, offsets, .. }, Clients { runtime, network }) =
            (self.shared, self.clients);
        let (topic, id) = &plan.groups[group];
        let config = plan.consumer_properties.config().set("group.id", id);
        let mut consumer = ringmill_client::Consumer::connect(runtime, network, &config).await?;
        consumer.subscribe(&[topic])?;
        while !controls.stops_consumers.load(Relaxed) {
            if controls.pauses_consumers.load(Relaxed) {
                runtime.sleep(LOOK_INTERVAL).await;
                continue;
            }
            let Some(records) = consumer.poll(LOOK_INTERVAL).await? else { continue };
            let (partition, now) = (records.partition_index(), runtime.now());
            let next = &offsets[group * plan.partitions as usize + partition as usize];
            let mut counts = self.shared.counts(self.thread);
            for record in records {
                let record = record?;
                let expected = next.fetch_max(record.offset + 1, Relaxed);
                ensure!(record.offset <= expected, "partition {partition} lacks offset {expected}");
                if record.offset == expected {
                    let due = plan.moment(record.timestamp - plan.origin.1);
                    counts.end_to_end.record(now.max(due) - due, 1);
                    counts.received += 1;
                }
            }
        }
        // A commit that meets the rebalance of another member's leaving fails, and nothing needs it.
        _ = consumer.close().await;
        self.shared.counts(self.thread).ended_consumers += 1;
        Ok(())
    }
}
