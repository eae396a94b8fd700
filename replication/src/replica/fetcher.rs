//! Copies one leader's partitions of this shard, over one connection with one fetch session.
//!
//! A fetch names only the partitions that have a new position, and that is always the stored end
//! of the log: the leader takes it as the acknowledgement.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    convert::Infallible,
    fmt::Display,
    future::poll_fn,
    io,
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use futures_lite::future::or;
use futures_util::FutureExt;
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiVersionsRequest, FetchRequest, FetchResponse,
        fetch_request::{FetchPartition, FetchTopic, ForgottenTopic, ReplicaState},
        fetch_response::PartitionData,
    },
};
use ringmill_core::{
    BrokerId, LeaderEpoch, Offset, PartitionId, TopicId,
    batch::Batch,
    runtime::{Priority, Tick},
    sync::Signal,
};
use ringmill_net::client::{ClientConnection, ConnectionError};
use ringmill_storage::{AppendError, Retain, Uploaded};
use rustc_hash::FxHashMap;

use super::{Replica, ShardContext, TieredReplica, cleanup::read_clean_end, tiered};
use crate::update::TieredOffsets;

/// From 15 on, a fetch carries its sender's broker epoch.
const FETCH_VERSION: i16 = 17;
const MAX_PARTITIONS_PER_FETCH: usize = 10_000;
/// A new leader may learn of its role a moment after its followers, so the first retries are quick.
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const NOT_READY: [ResponseError; 3] = [
    ResponseError::NotLeaderOrFollower,
    ResponseError::UnknownLeaderEpoch,
    ResponseError::UnknownTopicId,
];

pub struct Fetcher {
    context: Rc<ShardContext>,
    leader: BrokerId,
    state: RefCell<State>,
    changed: Signal,
    warned_at: Cell<Option<Tick>>,
}

#[derive(Default)]
struct State {
    followed: FxHashMap<PartitionId, Followed>,
    /// To be named in the next fetch: now, or not before a time.
    due: BTreeSet<PartitionId>,
    delayed: BTreeSet<(Tick, PartitionId)>,
    forgotten: BTreeSet<PartitionId>,
}

struct Followed {
    replica: Rc<Replica>,
    /// Whether the session has it in its present epoch. Any other reply is of an earlier one.
    is_named: bool,
    failures: u32,
    /// Whether the disk was too full for the last records.
    has_refused: bool,
}

impl Fetcher {
    pub fn start(context: Rc<ShardContext>, leader: BrokerId) -> Rc<Fetcher> {
        let fetcher = Rc::new(Fetcher {
            context,
            leader,
            state: RefCell::default(),
            changed: Signal::default(),
            warned_at: Cell::new(None),
        });
        fetcher.context.runtime.spawn(Priority::Request, fetcher.clone().run());
        fetcher
    }

    pub fn follow(&self, replica: Rc<Replica>) {
        let (mut state, id) = (self.state.borrow_mut(), replica.id());
        state
            .followed
            .insert(id, Followed { replica, is_named: false, failures: 0, has_refused: false });
        state.due.insert(id);
        self.changed.notify();
    }

    /// Sends a partition's position again, though no records have moved it.
    pub fn name_again(&self, id: PartitionId) {
        self.state.borrow_mut().due.insert(id);
        self.changed.notify();
    }

    pub fn forget(&self, id: PartitionId) {
        let mut state = self.state.borrow_mut();
        state.followed.remove(&id);
        state.due.remove(&id);
        state.forgotten.insert(id);
        self.changed.notify();
    }

    async fn run(self: Rc<Self>) {
        let mut failures = 0;
        loop {
            self.changed.until(|| !self.state.borrow().followed.is_empty()).await;
            let idle = self.changed.until(|| self.state.borrow().followed.is_empty());
            // A session with a process that has been replaced could hang until it times out.
            let epoch =
                || self.context.image.borrow().broker(self.leader).map(|broker| broker.epoch);
            let first_epoch = epoch();
            let replaced = self.changed.until(|| epoch() != first_epoch);
            let ended = or(
                or(idle, replaced).map(Ok),
                self.fetch_all(&mut failures).map(|Err(it)| Err(it)),
            );
            if let Err(error) = ended.await {
                match error {
                    _ if failures > 0 => {}
                    ConnectionError::Authentication(_) => {
                        tracing::warn!("cannot fetch from broker {}: {error}", self.leader)
                    }
                    _ => tracing::info!("cannot fetch from broker {}: {error}", self.leader),
                }
                self.context.runtime.sleep(self.backoff(&mut failures)).await;
            }
        }
    }

    async fn fetch_all(&self, failures: &mut u32) -> Result<Infallible, ConnectionError> {
        let (runtime, config) = (&self.context.runtime, &self.context.config);
        let timed_out = || io::Error::from(io::ErrorKind::TimedOut);
        let timeout = config.limits.socket_timeout + config.limits.fetch_wait_max;
        let mut connection = runtime
            .until(runtime.now() + timeout, self.context.connect_to(self.leader, "fetcher"))
            .await
            .ok_or_else(timed_out)??;
        self.state.borrow_mut().begin_session();
        let (mut session_id, mut session_epoch) = (0, 0);
        loop {
            let request = self.next_request().await;
            let request = request.with_session_id(session_id).with_session_epoch(session_epoch);
            let exchange = self.exchange(&mut connection, &request);
            let response =
                runtime.until(runtime.now() + timeout, exchange).await.ok_or_else(timed_out)??;
            if let Some(error) = ResponseError::try_from_code(response.error_code) {
                return Err(io::Error::other(error).into());
            }
            (session_id, session_epoch) =
                (response.session_id, session_epoch.checked_add(1).unwrap_or(1));
            *failures = 0;
            self.store(response).await;
        }
    }

    /// Waits until the partitions that are due have stored what they were given.
    async fn next_request(&self) -> FetchRequest {
        let (runtime, config) = (&self.context.runtime, &self.context.config);
        let due = self.state.borrow_mut().take_due(runtime.now());
        for replica in &due {
            let log = replica.log();
            _ = log.until_stored(log.end_offset()).await;
        }
        let (mut state, now) = (self.state.borrow_mut(), runtime.now());
        let mut request = FetchRequest::default()
            .with_replica_state(
                ReplicaState::default()
                    .with_replica_id(config.node_id.0.into())
                    .with_replica_epoch(config.broker_epoch.0),
            )
            .with_min_bytes(1)
            .with_max_bytes(config.limits.fetch_response_max_bytes);
        for id in std::mem::take(&mut state.forgotten) {
            let topic = ForgottenTopic::default().with_topic_id(id.topic.into());
            request.forgotten_topics_data.push(topic.with_partitions(vec![id.index]));
        }
        for replica in due {
            let (id, log) = (replica.id(), replica.log());
            let is_held = replica.policy().is_throttled_as_follower
                && !replica.state().isr.contains(&config.node_id);
            if let Some(release) =
                is_held.then(|| config.follower_throttle.holds_until(now)).flatten()
            {
                state.delayed.insert((release, id));
                continue;
            }
            // It may have changed its role during the wait, and even changed back.
            if state.due.contains(&id) || log.stored_offset() < log.end_offset() {
                continue;
            }
            let Some(followed) = state.followed.get_mut(&id) else { continue };
            followed.is_named = true;
            if request.topics.last().is_none_or(|topic| TopicId::from(topic.topic_id) != id.topic) {
                request.topics.push(FetchTopic::default().with_topic_id(id.topic.into()));
            }
            request.topics.last_mut().expect("just added").partitions.push(
                FetchPartition::default()
                    .with_unknown_tagged_fields(replica.follower_state_tags(followed.has_refused))
                    .with_partition(id.index)
                    .with_current_leader_epoch(replica.state().leader_epoch.0)
                    .with_fetch_offset(log.stored_offset().0)
                    .with_last_fetched_epoch(log.last_epoch().map_or(-1, |epoch| epoch.0))
                    .with_log_start_offset(tiered::readable_start(&log).0)
                    .with_partition_max_bytes(config.limits.fetch_max_bytes),
            );
        }
        let until_delayed = state.delayed.first().map_or(Duration::MAX, |&(at, _)| at - now);
        let wait = config.limits.fetch_wait_max.min(until_delayed).as_micros().div_ceil(1000);
        request.with_max_wait_ms(wait as i32)
    }

    async fn exchange(
        &self,
        connection: &mut ClientConnection,
        request: &FetchRequest,
    ) -> Result<FetchResponse, ConnectionError> {
        connection.renew_login().await?;
        connection.send(request, FETCH_VERSION).await?;
        let response = poll_fn(|cx| connection.poll_response::<FetchRequest>(cx));
        let more_to_say = self.changed.until(|| !self.state.borrow().due.is_empty());
        if let Some(response) = or(response.map(Some), more_to_say.map(|()| None)).await {
            return response;
        }
        // A leader answers a follower's fetch at once when another request waits behind it.
        connection.send(&ApiVersionsRequest::default(), 0).await?;
        let response = poll_fn(|cx| connection.poll_response::<FetchRequest>(cx)).await?;
        poll_fn(|cx| connection.poll_response::<ApiVersionsRequest>(cx)).await?;
        Ok(response)
    }

    async fn store(&self, response: FetchResponse) {
        let partitions = || response.responses.iter().flat_map(|topic| &topic.partitions);
        let records = || partitions().filter_map(|partition| partition.records.as_ref());
        let mut sizes = records().flat_map(|records| Batch::all(records)).map(|batch| batch.size());
        let retain = Retain::plan(&mut sizes, records().map(Bytes::len).sum());
        for topic in &response.responses {
            for data in &topic.partitions {
                self.store_partition(
                    PartitionId { topic: topic.topic_id.into(), index: data.partition_index },
                    data,
                    &retain,
                );
                self.context.runtime.yield_if_needed().await;
            }
        }
    }

    fn store_partition(
        &self,
        id: PartitionId,
        data: &PartitionData,
        retain: &impl Fn(usize) -> Retain,
    ) {
        let named = self
            .state
            .borrow()
            .followed
            .get(&id)
            .filter(|it| it.is_named)
            .map(|it| it.replica.clone());
        let Some(replica) = named else { return };
        let outcome = match truncation_point(&replica, data) {
            Some(offset) if replica.challenges_leader(offset) => {
                Err(format!("it lacks records from offset {offset} on, and must not lead").into())
            }
            Some(offset) => return replica.truncate(offset),
            None => self.append(&replica, data, retain),
        };
        let State { followed, due, delayed, .. } = &mut *self.state.borrow_mut();
        let Followed { failures, has_refused, .. } =
            followed.get_mut(&id).expect("nothing was awaited");
        *has_refused =
            outcome.as_ref().is_err_and(|it| it.downcast_ref() == Some(&AppendError::DiskFull));
        match outcome {
            Ok(has_records) => {
                *failures = 0;
                due.extend(has_records.then_some(id));
            }
            Err(problem) => {
                let pause = self.backoff(failures);
                // By then it is more than metadata on its way, or a log that is still being opened.
                let is_unready = ResponseError::try_from_code(data.error_code)
                    .is_some_and(|error| NOT_READY.contains(&error));
                if *failures == if is_unready { 120 } else { 12 } {
                    self.warn(&replica, &problem);
                }
                delayed.insert((self.context.runtime.now() + pause, id));
            }
        }
    }

    /// Thousands of partitions may fail together, for one cause.
    fn warn(&self, replica: &Replica, problem: &dyn Display) {
        let now = self.context.runtime.now();
        if self.warned_at.get().is_none_or(|at| now - at >= WARNING_INTERVAL) {
            self.warned_at.set(Some(now));
            tracing::warn!("{replica}: cannot copy from broker {}: {problem}", self.leader);
        }
    }

    /// Says whether there were records.
    fn append(
        &self,
        replica: &Rc<Replica>,
        data: &PartitionData,
        retain: &impl Fn(usize) -> Retain,
    ) -> Result<bool, Box<dyn std::error::Error>> {
        let (runtime, log) = (&self.context.runtime, replica.log());
        let (tiered, offsets) =
            (TieredReplica(replica), TieredOffsets::read(&data.unknown_tagged_fields));
        match (ResponseError::try_from_code(data.error_code), offsets) {
            (Some(ResponseError::OffsetMovedToTieredStorage), Some(offsets)) => {
                return Err(tiered.restart_at(offsets.local_start).into());
            }
            (Some(error), _) => return Err(error.into()),
            (None, _) => {}
        }
        // First, since a full disk fails the append, and only these free it.
        replica.adopt_start(Offset(data.log_start_offset));
        if data.diverging_epoch.epoch < 0 {
            let end = offsets.unwrap_or_default().uploaded_end;
            tiered.note_uploaded(Uploaded { end, ..Uploaded::default() });
        }
        let records = data.records.clone().unwrap_or_default();
        // A later epoch's batch would have been read after the sender ceased to lead (KAFKA-18723).
        let is_sound = |batch: &Batch<'_>| batch.leader_epoch() <= replica.state().leader_epoch;
        let (mut copied, now_ms) = (0, runtime.wall_clock_ms());
        for batch in Batch::all(&records).take_while(is_sound) {
            log.append_copy(records.slice_ref(batch.bytes()), retain(batch.size()), now_ms)?;
            copied += batch.size();
        }
        if copied < records.len() || data.diverging_epoch.epoch >= 0 {
            return Err(AppendError::BadCopy(log.end_offset()).into());
        }
        log.limit_high_watermark(Some(Offset(data.high_watermark)));
        log.note_clean_everywhere(read_clean_end(&data.unknown_tagged_fields));
        if replica.policy().is_throttled_as_follower {
            self.context.config.follower_throttle.spend(copied, runtime.now());
        }
        Ok(copied > 0)
    }

    fn backoff(&self, failures: &mut u32) -> Duration {
        *failures = failures.saturating_add(1);
        (FIRST_BACKOFF * (1 << (*failures - 1).min(20)))
            .min(self.context.config.limits.fetch_backoff)
    }
}

/// Where the log must go on from, if not from its end.
fn truncation_point(replica: &Replica, data: &PartitionData) -> Option<Offset> {
    let log = replica.log();
    if data.error_code == ResponseError::OffsetOutOfRange.code() {
        let leader_start = Offset(data.log_start_offset);
        let is_useless = log.end_offset() < leader_start || log.size() == 0;
        return (is_useless && leader_start.0 >= 0).then_some(leader_start);
    }
    // It was emptied to follow the leader's start, and that lies inside a batch.
    if let Some(first) = data.records.as_ref().and_then(|records| Batch::first(records).ok())
        && first.base_offset() < log.end_offset()
        && first.record_count() > 0
        && log.size() == 0
    {
        return Some(first.base_offset());
    }
    let epoch = Some(LeaderEpoch(data.diverging_epoch.epoch)).filter(|epoch| epoch.0 >= 0)?;
    let (known, own_end) = log.end_of_epoch(epoch);
    // A log that lacks the epoch drops the later ones, and then asks again.
    let leader_end = (known == Some(epoch)).then_some(Offset(data.diverging_epoch.end_offset));
    Some(leader_end.map_or(own_end, |end| end.min(own_end))).filter(|&cut| cut < log.end_offset())
}

impl State {
    fn begin_session(&mut self) {
        self.followed.values_mut().for_each(|followed| followed.is_named = false);
        self.due = self.followed.keys().copied().collect();
        (self.delayed, self.forgotten) = Default::default();
    }

    fn take_due(&mut self, now: Tick) -> Vec<Rc<Replica>> {
        while self.delayed.first().is_some_and(|&(at, _)| at <= now) {
            self.due.extend(self.delayed.pop_first().map(|(_, id)| id));
        }
        let due = std::iter::from_fn(|| self.due.pop_first()).take(MAX_PARTITIONS_PER_FETCH);
        due.filter_map(|id| Some(self.followed.get(&id)?.replica.clone())).collect()
    }
}
