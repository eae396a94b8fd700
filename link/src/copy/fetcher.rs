//! Copies the partitions that one of the source's brokers leads, over one connection with one
//! fetch session. It is a consumer that reads uncommitted, and so gets the markers too.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_lite::future::or;
use futures_util::FutureExt;
use kafka_protocol::messages::{
    FetchRequest, FetchResponse,
    fetch_request::{FetchTopic, ForgottenTopic},
};
use ringmill_core::{
    PartitionId, TopicId,
    batch::Batch,
    runtime::{Priority, Tick},
    sync::{Latest, Signal},
    throttle::Throttle,
};
use ringmill_net::client::{ClientConnection, ConnectionError};
use ringmill_storage::Retain;
use rustc_hash::FxHashMap;

use super::{
    partition::{Counts, Delivery, MirrorPartition, Setback},
    queue::Queue,
};
use crate::{
    host::Host,
    messages::Failure,
    source::{self, Source, topic_name},
};

/// The first in which a source says where its log parts from the fetcher's, and the last by name.
const VERSION_BY_NAME: i16 = 12;
const NEWEST_VERSION: i16 = 17;
/// A response may take this share of a second's rate, so that the limit holds over short times.
const RESPONSES_PER_SECOND: u64 = 4;
/// For the disks and the followers. A partition that takes longer holds up no other.
const STORE_TIMEOUT: Duration = Duration::from_millis(250);

/// What a link's router and fetchers on one shard share.
pub struct LinkContext {
    pub host: Rc<Host>,
    pub queue: Rc<Queue>,
    pub throttle: Arc<Throttle>,
    pub counts: Rc<Counts>,
    pub is_closed: Latest<bool>,
}

pub struct Fetcher {
    context: Rc<LinkContext>,
    source: Rc<Source>,
    broker: i32,
    state: RefCell<State>,
    changed: Signal,
}

#[derive(Default)]
struct State {
    partitions: FxHashMap<PartitionId, Rc<MirrorPartition>>,
    /// Those that the source has in the session, with the position that their logs have now.
    named: FxHashMap<PartitionId, Rc<MirrorPartition>>,
    /// To be named in the next fetch: now, or not before a time.
    due: BTreeSet<PartitionId>,
    delayed: BTreeSet<(Tick, PartitionId)>,
    forgotten: BTreeMap<PartitionId, Rc<MirrorPartition>>,
    /// By the name or the id that the session knows them by.
    topics: FxHashMap<Bytes, TopicId>,
}

struct Session {
    connection: ClientConnection,
    version: i16,
    id: i32,
    epoch: i32,
    /// When the last fetch was sent that has been answered.
    clock: Rc<Cell<i64>>,
}

impl LinkContext {
    pub async fn until_closed(&self) {
        self.is_closed.until(|&it| it).await;
    }
}

impl Fetcher {
    pub fn start(context: Rc<LinkContext>, source: Rc<Source>, broker: i32) -> Rc<Fetcher> {
        let (state, changed) = Default::default();
        let fetcher = Rc::new(Fetcher { context, source, broker, state, changed });
        let this = fetcher.clone();
        fetcher.source.runtime.spawn(Priority::Request, async move {
            or(this.context.until_closed(), this.run()).await
        });
        fetcher
    }

    pub fn add(&self, partition: Rc<MirrorPartition>) {
        let mut state = self.state.borrow_mut();
        state.due.insert(partition.id());
        state.partitions.insert(partition.id(), partition);
        self.changed.notify();
    }

    pub fn forget(&self, id: PartitionId) {
        let mut state = self.state.borrow_mut();
        if state.partitions.remove(&id).is_some() {
            state.withdraw(id);
            self.changed.notify();
        }
    }

    async fn run(&self) {
        let is_empty = || self.state.borrow().partitions.is_empty();
        loop {
            self.changed.until(|| !is_empty()).await;
            let failure = self.fetch_all().map(|Err(failure)| Some(failure));
            let failure = or(self.changed.until(is_empty).map(|()| None), failure).await;
            let left = BTreeMap::from_iter(self.state.take().partitions);
            for (partition, failure) in left.into_values().zip(failure.iter().cycle()) {
                self.context.queue.set_back(partition, Setback::Retry(failure.message.clone()));
            }
        }
    }

    async fn fetch_all(&self) -> Result<Infallible, Failure> {
        let (runtime, limits) = (&self.source.runtime, self.context.host.settings.fetch_limits);
        let address = self.source.address(self.broker)?;
        let connection = self.source.connect(&address).await?;
        let version = self.version(&connection).map_err(|error| address.failed(error))?;
        let mut session = Session { connection, version, id: 0, epoch: 0, clock: Rc::default() };
        loop {
            while let Some(release) = self.context.throttle.holds_until(runtime.now()) {
                runtime.sleep_until(release).await;
            }
            self.until_stored().await;
            let request = self.next_request(&session)?;
            let (sent_ms, timeout) =
                (runtime.wall_clock_ms(), limits.socket_timeout + limits.fetch_wait_max);
            let exchange =
                runtime.until(runtime.now() + timeout, session.connection.call(&request, version));
            let response = exchange.await.ok_or_else(|| address.timed_out())?;
            let response = response.map_err(|error| address.failed(error))?;
            source::check(response.error_code, "a fetch")?;
            self.store(&session, &response).await;
            // A source that holds this client to a quota answers with nothing.
            match response.throttle_time_ms {
                ..=0 => session.clock.set(sent_ms),
                pause_ms => {
                    runtime.sleep(Duration::from_millis(pause_ms as u64).min(timeout)).await
                }
            }
            (session.id, session.epoch) =
                (response.session_id, session.epoch.checked_add(1).unwrap_or(1));
            // The source has no room for a session, so each fetch must name all.
            if session.id == 0 {
                let State { named, due, forgotten, .. } = &mut *self.state.borrow_mut();
                due.extend(named.drain().map(|(id, _)| id));
                (session.epoch, *forgotten) = (0, BTreeMap::new());
            }
        }
    }

    /// By id where it can be, as no later topic of the same name is then taken for this one.
    fn version(&self, connection: &ClientConnection) -> Result<i16, ConnectionError> {
        let state = self.state.borrow();
        let has_ids = state.partitions.values().all(|it| it.mirror.source_topic != TopicId::NONE);
        match connection.version::<FetchRequest>(if has_ids {
            NEWEST_VERSION
        } else {
            VERSION_BY_NAME
        })? {
            version @ VERSION_BY_NAME.. => Ok(version),
            version => Err(ConnectionError::Unsupported {
                key: 1,
                reason: format!("it has only version {version}"),
            }),
        }
    }

    async fn until_stored(&self) {
        let due = {
            let state = self.state.borrow();
            Vec::from_iter(state.due.iter().filter_map(|id| state.named.get(id)).cloned())
        };
        let all = async {
            for partition in due {
                let is_done = || (partition.is_ready() || !partition.is_active()).then_some(());
                _ = partition.replica.log().until(is_done).await;
            }
        };
        let runtime = &self.source.runtime;
        runtime.until(runtime.now() + STORE_TIMEOUT, all).await;
    }

    fn next_request(&self, session: &Session) -> Result<FetchRequest, Failure> {
        let (limits, now) = (self.context.host.settings.fetch_limits, self.source.runtime.now());
        let state = &mut *self.state.borrow_mut();
        while state.delayed.first().is_some_and(|&(at, _)| at <= now) {
            state.due.extend(state.delayed.pop_first().map(|(_, id)| id));
        }
        let mut request = FetchRequest::default();
        let mut last_topic = None;
        for id in std::mem::take(&mut state.due) {
            let Some(partition) = state.partitions.get(&id).cloned() else { continue };
            // One request must not both name and forget it, and only a new entry is sure of an answer.
            if state.forgotten.contains_key(&id) {
                state.delayed.insert((now, id));
            } else if !partition.is_ready() {
                let pause = partition.progress.borrow_mut().next_backoff(limits.fetch_backoff);
                state.delayed.insert((now + pause, id));
                state.withdraw(id);
            } else {
                if last_topic.replace(id.topic) != Some(id.topic) {
                    let (name, source_id) =
                        (partition.replica.topic(), partition.mirror.source_topic);
                    if session.version > VERSION_BY_NAME && source_id == TopicId::NONE {
                        return Err(Failure::unavailable(format!(
                            "{name} has no id at the source"
                        )));
                    }
                    state.topics.insert(session.key(name, source_id), id.topic);
                    let topic = FetchTopic::default().with_topic(topic_name(name));
                    request.topics.push(topic.with_topic_id(source_id.into()));
                }
                let position =
                    partition.position().with_partition_max_bytes(limits.fetch_max_bytes);
                request.topics.last_mut().expect("just added").partitions.push(position);
                state.named.insert(id, partition);
            }
        }
        for (id, partition) in std::mem::take(&mut state.forgotten) {
            let topic = ForgottenTopic::default().with_topic(topic_name(partition.replica.topic()));
            let topic = topic.with_topic_id(partition.mirror.source_topic.into());
            request.forgotten_topics_data.push(topic.with_partitions(vec![id.index]));
        }
        let until_delayed = state.delayed.first().map_or(Duration::MAX, |&(at, _)| at - now);
        let share = self.context.throttle.rate().map_or(u64::MAX, |it| it / RESPONSES_PER_SECOND);
        Ok(request
            .with_session_id(session.id)
            .with_session_epoch(session.epoch)
            .with_min_bytes(1)
            .with_max_bytes(share.clamp(1, limits.fetch_response_max_bytes.max(1) as u64) as i32)
            .with_max_wait_ms(
                limits.fetch_wait_max.min(until_delayed).as_micros().div_ceil(1000) as i32
            ))
    }

    async fn store(&self, session: &Session, response: &FetchResponse) {
        let LinkContext { host, queue, throttle, counts, .. } = &*self.context;
        let partitions = || response.responses.iter().flat_map(|topic| &topic.partitions);
        let records = || partitions().filter_map(|partition| partition.records.as_ref());
        let bytes = records().map(Bytes::len).sum();
        let mut sizes = records().flat_map(|records| Batch::all(records)).map(|batch| batch.size());
        let (retain, image) = (Retain::plan(&mut sizes, bytes), host.replicas.image());
        throttle.spend(bytes, host.runtime.now());
        for topic in &response.responses {
            let key = session.key(&topic.topic, topic.topic_id.into());
            let Some(own) = self.state.borrow().topics.get(&key).copied() else { continue };
            let delivery = Delivery {
                retain: &retain,
                now_ms: host.runtime.wall_clock_ms(),
                session_clock: &session.clock,
                counts,
                knows_of_missed_tombstones: image
                    .links()
                    .mirror(own)
                    .is_some_and(|it| it.may_lack_tombstones),
            };
            for data in &topic.partitions {
                let id = PartitionId { topic: own, index: data.partition_index };
                let named = self.state.borrow().named.get(&id).cloned();
                let Some(partition) = named.filter(|it| it.is_active()) else { continue };
                match partition.store(data, &delivery) {
                    Ok(has_moved) => self.state.borrow_mut().due.extend(has_moved.then_some(id)),
                    Err(setback) => {
                        self.state.borrow_mut().withdraw(id);
                        self.state.borrow_mut().partitions.remove(&id);
                        queue.set_back(partition, setback);
                    }
                }
                host.runtime.yield_if_needed().await;
            }
        }
    }
}

impl State {
    /// Takes a partition out of the session.
    fn withdraw(&mut self, id: PartitionId) {
        if let Some(partition) = self.named.remove(&id) {
            partition.progress.borrow_mut().leave_session();
            self.forgotten.insert(id, partition);
        }
    }
}

impl Session {
    fn key(&self, name: &str, id: TopicId) -> Bytes {
        Bytes::copy_from_slice(if self.version > VERSION_BY_NAME { &id.0 } else { name.as_bytes() })
    }
}
