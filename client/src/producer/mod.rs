//! The producer, and the tasks that refresh its metadata and run its timers.

mod accumulator;
mod delivery;
mod partition;
mod record;
mod request;
mod sender;
mod settings;
#[cfg(test)]
mod tests;
mod transactions;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

pub use delivery::{Delivered, Delivery};
use futures_util::FutureExt;
use kafka_protocol::messages::InitProducerIdRequest;
pub use record::ProducerRecord;
use ringmill_core::{
    BrokerId, ProducerId,
    batch::{BatchBuilder, HEADER_BYTES, ProducerStamp},
    runtime::{Network, Runtime, Tick},
    sync::{Budget, Permit, Signal},
};

use self::{
    accumulator::{Accumulator, Appended},
    settings::{Settings, TransactionSettings},
    transactions::Transactions,
};
use crate::{
    Config, Error,
    cluster::{Cluster, ClusterSettings, Leaders},
    config::invalid,
    tasks::Tasks,
};

const MAX_BLOCK: &str = "max.block.ms";
/// Bounds how often all partitions are searched for expired batches.
const EXPIRY_RESOLUTION: Duration = Duration::from_millis(50);
/// How long an application that only sends may keep the producer's own tasks from running.
const MAX_TIME_WITHOUT_YIELD: Duration = Duration::from_millis(1);

/// Takes a record's topic, key and value, and the topic's number of partitions.
type OwnPartitioner = dyn Fn(&str, Option<&[u8]>, Option<&[u8]>, i32) -> Option<i32>;

/// Gathers records into batches, and sends them to their partitions' leaders.
///
/// By default it is idempotent: through lost connections, restarts and changes of leader, a
/// delivered record is in its partition exactly once, in the order of sending. A leader that hangs
/// is disconnected after `request.timeout.ms`. Dropping the producer abandons what is not yet
/// acknowledged, so [`flush`](Self::flush) first.
///
/// It takes these properties besides those that [`Config`] lists:
///
/// | Property | Default |
/// |---|---|
/// | `acks` | `all` |
/// | `batch.size` | 16384, counted before compression |
/// | `buffer.memory` | 33554432 |
/// | `compression.type` | `none` |
/// | `delivery.timeout.ms` | 120000 |
/// | `enable.idempotence` | `true`, unless `acks` or `retries` rules it out |
/// | `linger.ms` | 5 |
/// | `max.block.ms` | 60000 |
/// | `max.in.flight.requests.per.connection` | 5 |
/// | `max.request.size` | 1048576 |
/// | `metadata.max.age.ms` | 300000 |
/// | `partitioner.class` | none; or Kafka's `RoundRobinPartitioner`, by its full name or as `roundrobin` |
/// | `partitioner.ignore.keys` | `false` |
/// | `retries` | 2147483647 |
/// | `ringmill.transaction.version` | 2, the highest that is used if the cluster has it |
/// | `transaction.timeout.ms` | 60000 |
/// | `transactional.id` | none; with one, making the producer fences any other that has it |
pub struct Producer {
    shared: Rc<Shared>,
    memory: Rc<Budget>,
    partitioner: Option<Box<OwnPartitioner>>,
}

struct Shared {
    cluster: Cluster,
    settings: Settings,
    accumulator: RefCell<Accumulator>,
    accumulator_changed: Rc<Signal>,
    senders: RefCell<BTreeSet<BrokerId>>,
    transactions: Option<Transactions>,
    /// When the first batch was started since a sender or the clock last ran.
    unyielded_since: Cell<Option<Tick>>,
    tasks: Rc<Tasks>,
}

impl Producer {
    /// Connects from within [`crate::run`] or a glommio executor, and panics anywhere else.
    pub async fn new(config: &Config) -> Result<Producer, Error> {
        let (runtime, network) = crate::executor::join();
        Producer::connect(&runtime, &network, config).await
    }

    #[doc(hidden)]
    pub async fn connect(
        runtime: &Runtime,
        network: &Rc<dyn Network>,
        config: &Config,
    ) -> Result<Producer, Error> {
        let (cluster, settings, transactional) = config.read(|config| {
            let (cluster, mut settings) = (ClusterSettings::read(config)?, Settings::read(config)?);
            let transactional = TransactionSettings::read(config, &mut settings)?;
            Ok((cluster, settings, transactional))
        })?;
        let cluster = Cluster::connect(runtime, network, cluster).await?;
        let (mut stamp, mut transactions) = (None, None);
        if let Some(transactional) = &transactional {
            let started = Transactions::start(&cluster, transactional, settings.max_block).await?;
            stamp = Some(transactions.insert(started).stamp());
        } else if settings.idempotent {
            let attempt = async || first_stamp(&cluster).await;
            stamp = Some(cluster.retry((MAX_BLOCK, settings.max_block), attempt).await?);
        }
        let accumulator_changed = Rc::<Signal>::default();
        let mut accumulator = Accumulator::new(settings, stamp, accumulator_changed.clone());
        accumulator.adds_partitions = transactions.as_ref().is_some_and(|it| !it.is_v2);
        let shared = Rc::new(Shared {
            cluster,
            settings,
            accumulator: accumulator.into(),
            accumulator_changed,
            senders: RefCell::default(),
            transactions,
            unyielded_since: Cell::new(None),
            tasks: Rc::default(),
        });
        shared.spawn(async |shared| shared.refresh_metadata().await);
        shared.spawn(async |shared| shared.run_timers().await);
        shared.spawn(async |shared| {
            if let Some(transactions) = shared.transactions.as_ref().filter(|it| !it.is_v2) {
                transactions.add_partitions(shared).await;
            }
        });
        Ok(Producer { shared, memory: Budget::new(settings.buffer_bytes), partitioner: None })
    }

    /// Lets `partitioner` choose for each record that names no partition.
    ///
    /// It is given the topic, the key, the value and the number of partitions. `None` leaves the
    /// choice to the built-in partitioner.
    pub fn set_partitioner(
        &mut self,
        partitioner: impl Fn(&str, Option<&[u8]>, Option<&[u8]>, i32) -> Option<i32> + 'static,
    ) {
        self.partitioner = Some(Box::new(partitioner));
    }

    /// Adds a record to a batch, and gives the future of its delivery.
    ///
    /// This waits only to look up a new topic, or while `buffer.memory` is spent, and each for no
    /// more than `max.block.ms`. If it fails or is cancelled, the record is not sent.
    pub async fn send(&self, mut record: ProducerRecord<'_>) -> Result<Delivery, Error> {
        let Shared { cluster: Cluster { runtime, .. }, accumulator, transactions, .. } =
            &*self.shared;
        let check_transaction = || transactions.as_ref().map_or(Ok(()), Transactions::check_open);
        let timestamp = record.timestamp.unwrap_or_else(|| runtime.wall_clock_ms());
        let handle = loop {
            check_transaction()?;
            if let (None, Some(choose)) = (record.partition, &self.partitioner) {
                let count = accumulator.borrow().partition_count(record.topic);
                let ProducerRecord { topic, key, value, .. } = record;
                record.partition = count.and_then(|count| choose(topic, key, value, count as i32));
            }
            let appended = accumulator.borrow_mut().append(&record, timestamp);
            match appended {
                Appended::Done(delivery) => return Ok(delivery),
                Appended::NeedsBatch(handle) => break handle,
                // Boxed, to keep this future small for the records that never get here.
                Appended::NeedsMetadata => Box::pin(self.look_up(&record)).await?,
            }
        };
        let capacity = self.batch_capacity(&record)?;
        let memory = match self.memory.acquire(capacity).now_or_never() {
            Some(memory) => memory,
            None => self.wait_for_memory(capacity).await?,
        };
        let now = runtime.now();
        let unyielded_since = self.shared.unyielded_since.take().unwrap_or(now);
        match now - unyielded_since > MAX_TIME_WITHOUT_YIELD {
            true => runtime.yield_now().await,
            false => self.shared.unyielded_since.set(Some(unyielded_since)),
        }
        let mut builder = BatchBuilder::reusing(Vec::with_capacity(capacity));
        record.push_to(&mut builder, timestamp);
        if transactions.is_some() {
            check_transaction()?;
            builder.mark_transactional();
        }
        let delivery = accumulator.borrow_mut().start_batch(handle, builder, memory, runtime.now());
        transactions.iter().for_each(|transaction| transaction.include(&delivery));
        Ok(delivery)
    }

    /// Sends every batch without lingering, and waits until each is delivered or has failed.
    /// Gives the first failure among them.
    pub async fn flush(&self) -> Result<(), Error> {
        self.shared.accumulator.borrow_mut().stop_lingering(None);
        let deliveries = self.shared.accumulator.borrow().deliveries();
        let mut result = Ok(());
        for delivery in deliveries {
            result = result.and(delivery.await.map(drop));
        }
        result
    }

    fn batch_capacity(&self, record: &ProducerRecord<'_>) -> Result<usize, Error> {
        let settings = &self.shared.settings;
        match HEADER_BYTES + record.max_size() {
            bytes if bytes > settings.max_request_bytes => {
                Err(Error::RecordTooLarge { bytes, limit: "max.request.size" })
            }
            bytes if bytes > settings.buffer_bytes => {
                Err(Error::RecordTooLarge { bytes, limit: "buffer.memory" })
            }
            bytes => Ok(bytes.max(settings.batch_bytes)),
        }
    }

    async fn wait_for_memory(&self, bytes: usize) -> Result<Permit, Error> {
        let Shared { cluster: Cluster { runtime, .. }, settings, accumulator, .. } = &*self.shared;
        accumulator.borrow_mut().stop_lingering(None);
        let acquiring = self.memory.acquire(bytes);
        let memory = runtime.until(runtime.now() + settings.max_block, acquiring).await;
        memory.ok_or_else(|| Error::timed_out(MAX_BLOCK, None))
    }

    async fn look_up(&self, record: &ProducerRecord<'_>) -> Result<(), Error> {
        let Shared { cluster, settings, .. } = &*self.shared;
        let name = Rc::<str>::from(record.topic);
        let attempt = async || {
            let metadata = cluster.metadata(std::slice::from_ref(&name), true).await?;
            metadata.leaders(&name).cloned()
        };
        let leaders = cluster.retry((MAX_BLOCK, settings.max_block), attempt).await?;
        self.shared.learn(&name, Ok(&leaders));
        match record.partition {
            Some(partition) if partition as usize >= leaders.len() => {
                Err(Error::UnknownPartition { topic: name.to_string(), partition })
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.shared.tasks.stop();
        self.shared.accumulator.borrow_mut().close();
    }
}

impl Shared {
    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Rc<Shared>) + 'static) {
        let shared = self.clone();
        self.tasks.spawn(&self.cluster.runtime, async move { task(&shared).await });
    }

    fn transactions(&self) -> Result<&Transactions, Error> {
        let missing = || invalid("transactional.id", "transactions need it");
        self.transactions.as_ref().ok_or_else(missing)
    }

    fn learn(self: &Rc<Self>, topic: &Rc<str>, leaders: Result<&Leaders, Error>) {
        for &broker in leaders.iter().copied().flatten().flatten() {
            if self.senders.borrow_mut().insert(broker) {
                self.spawn(async move |shared| sender::run(shared, broker).await);
            }
        }
        self.accumulator.borrow_mut().learn(topic, leaders, self.cluster.runtime.random() as usize);
    }

    /// Every retry passes through here, which spaces them by `retry.backoff.ms`.
    async fn refresh_metadata(self: &Rc<Self>) {
        let runtime = &self.cluster.runtime;
        loop {
            let needed =
                self.accumulator_changed.until(|| self.accumulator.borrow().needs_leaders());
            runtime.until(runtime.now() + self.settings.metadata_max_age, needed).await;
            let topics = self.accumulator.borrow_mut().start_refresh();
            let metadata = self.cluster.metadata(&topics, true).await;
            for topic in &topics {
                let metadata = metadata.as_ref().map_err(Error::clone);
                self.learn(topic, metadata.and_then(|metadata| metadata.leaders(topic)));
            }
            runtime.sleep(self.cluster.settings.retry_backoff).await;
        }
    }

    async fn run_timers(&self) {
        let runtime = &self.cluster.runtime;
        let mut next_expiry = runtime.now();
        loop {
            let now = runtime.now();
            self.unyielded_since.set(None);
            self.accumulator.borrow_mut().stop_lingering(Some(now));
            if next_expiry <= now {
                next_expiry =
                    self.accumulator.borrow_mut().expire(now).max(now + EXPIRY_RESOLUTION);
            }
            let next_timer = || self.accumulator.borrow().next_linger_timer();
            let timer_due = next_timer().map_or(next_expiry, |timer| timer.min(next_expiry));
            let sooner =
                self.accumulator_changed.until(|| next_timer().is_some_and(|at| at < timer_due));
            runtime.until(timer_due, sooner).await;
        }
    }
}

async fn first_stamp(cluster: &Cluster) -> Result<ProducerStamp, Error> {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX);
    let response = cluster.call_any(&request).await?;
    Error::check(response.error_code, None)?;
    let id = ProducerId(response.producer_id.0);
    Ok(ProducerStamp { id, epoch: response.producer_epoch, base_sequence: 0 })
}
