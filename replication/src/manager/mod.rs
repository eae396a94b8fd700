//! One shard's replicas. Followers pull, the leader tracks the ISR and the high watermark, and
//! logs are reconciled by leader epoch.
//!
//! | File | Holds |
//! |---|---|
//! | `partition` | one [`Replica`]: its log, and its role as the metadata says |
//! | `opening` | the queues of logs to open and to delete, and what a start makes of a short log |
//! | `reports` | what replicas tell the controller of their logs |
//! | `leader` | what a leader knows of its followers, and what follows from it; no I/O |
//! | `feed` | the leader's end of a follower's fetch session |
//! | `fetcher` | the follower's end: one task and one connection for each leader |
//! | `state` | retention and compaction, and what replicas tell each other of them |
//! | `repair` | mending a damaged log, or else replacing it with a copy of the leader's |
//! | `copies` | both ends of the reads that fetch a damaged range from other replicas |
//! | `checkpoint` | the file that carries high high_watermarks over a restart |
//! | `throttle` | the limits on copying to replicas that are out of sync |

mod cleanup;
mod fetch_session;
mod fetcher;
mod opening;
mod partition;
mod repair;
mod repair_fetch;
mod reports;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    io,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use kafka_protocol::ResponseError;
use ringmill_controller::{
    Challenge, ControllerHandle, IsrChange, Lease, Loss,
    metadata::{Image, Partition},
};
use ringmill_core::{
    BrokerEpoch, BrokerId, PartitionId,
    runtime::{Network, Priority, Runtime},
    sync::{Budget, Signal},
};
use ringmill_net::{
    Connector, Scratch,
    client::{ClientConnection, ConnectionError},
};
use ringmill_storage::{LogConfig, LogSpec, Store, Stores};
use rustc_hash::FxHashMap;

pub use self::{
    cleanup::CLEAN_END_TAG,
    fetch_session::{FetchPosition, FollowerFetchSession, PartitionUpdate},
    opening::LastRun,
    partition::{
        LeaderTenure, Misdirected, Policy, Replica, error_for_read, error_for_unavailable,
    },
    repair_fetch::REPAIR_TAG,
};
use self::{
    fetcher::Fetcher,
    opening::{Removed, Unopened},
};
use crate::{checkpoint::HighWatermark, throttle::Throttle};

/// Each reopens a log, which takes a descriptor and a read buffer.
const CONCURRENT_TRUNCATIONS: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Named as the `replica.*` settings are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchLimits {
    pub lag_time_max: Duration,
    pub fetch_wait_max: Duration,
    pub fetch_backoff: Duration,
    pub fetch_max_bytes: i32,
    pub fetch_response_max_bytes: i32,
    pub socket_timeout: Duration,
}

#[derive(Clone)]
pub struct ReplicaConfig {
    pub node_id: BrokerId,
    pub broker_epoch: BrokerEpoch,
    /// The listener on which other brokers are reached.
    pub listener: String,
    pub connector: Connector,
    pub limits: FetchLimits,
    /// Their logs may use the disk space that is kept free when others are refused.
    pub topics_with_reserve: &'static [&'static str],
    /// All shards of a broker share these three.
    pub lease: Arc<Lease>,
    pub leader_throttle: Arc<Throttle>,
    pub follower_throttle: Arc<Throttle>,
}

pub struct ReplicaManager {
    runtime: Runtime,
    network: Rc<dyn Network>,
    scratch: Scratch,
    pub stores: Stores,
    config: ReplicaConfig,
    controller: ControllerHandle,
    /// Never behind what any replica goes by.
    image: RefCell<Arc<Image>>,
    open: RefCell<FxHashMap<PartitionId, Rc<Replica>>>,
    offline: RefCell<BTreeMap<PartitionId, Offline>>,
    unopened: RefCell<BTreeMap<PartitionId, Unopened>>,
    removed: RefCell<BTreeMap<PartitionId, Removed>>,
    leaderless: RefCell<BTreeSet<PartitionId>>,
    /// Eligible replicas whose recovery has dropped something.
    cut: RefCell<BTreeSet<PartitionId>>,
    challenges: RefCell<BTreeMap<PartitionId, Challenge>>,
    /// Open or offline. The search for compactions is frequent, and looks at no others.
    compacted: RefCell<BTreeSet<PartitionId>>,
    /// Open or offline. Each waits for its repair.
    damaged: RefCell<BTreeSet<PartitionId>>,
    being_replaced: Cell<Option<PartitionId>>,
    fetchers: RefCell<BTreeMap<BrokerId, Rc<Fetcher>>>,
    truncations: Rc<Budget>,
    /// Any replica has had a follower. Until then no timer runs.
    has_followers: Cell<bool>,
    isr_changes: RefCell<Vec<IsrChange>>,
    changed: Signal,
}

/// It belongs here, and its log is unusable until a repair or the next start.
struct Offline {
    spec: LogSpec,
    state: Arc<Partition>,
    policy: Policy,
    /// `None` if it has never had a log here, so that no start misses one.
    known: Option<HighWatermark>,
}

impl ReplicaManager {
    pub fn start(
        runtime: Runtime,
        network: Rc<dyn Network>,
        stores: Stores,
        config: ReplicaConfig,
        controller: ControllerHandle,
    ) -> Rc<ReplicaManager> {
        let replicas = Rc::new(ReplicaManager {
            runtime,
            network,
            scratch: Scratch::default(),
            stores,
            config,
            controller,
            image: RefCell::default(),
            open: RefCell::default(),
            offline: RefCell::default(),
            unopened: RefCell::default(),
            removed: RefCell::default(),
            leaderless: RefCell::default(),
            cut: RefCell::default(),
            challenges: RefCell::default(),
            compacted: RefCell::default(),
            damaged: RefCell::default(),
            being_replaced: Cell::new(None),
            fetchers: RefCell::default(),
            truncations: Budget::new(CONCURRENT_TRUNCATIONS),
            has_followers: Cell::new(false),
            isr_changes: RefCell::default(),
            changed: Signal::default(),
        });
        replicas.runtime.spawn(Priority::Control, replicas.clone().send_isr_changes());
        replicas.runtime.spawn(Priority::Control, replicas.clone().send_challenges());
        replicas.runtime.spawn(Priority::Control, replicas.clone().watch_lag());
        for store in replicas.stores.all() {
            replicas
                .runtime
                .spawn(Priority::Control, replicas.clone().watch_disk_space(store.clone()));
            replicas.runtime.spawn(Priority::Request, replicas.clone().collect_damage(store));
        }
        replicas.runtime.spawn(Priority::Request, replicas.clone().repair_all());
        replicas
    }

    pub async fn connect_to(
        &self,
        broker: BrokerId,
        purpose: &str,
    ) -> Result<ClientConnection, ConnectionError> {
        let ReplicaManager { runtime, network, scratch, config, image, .. } = self;
        let endpoint =
            image.borrow().broker(broker).and_then(|it| it.endpoint(&config.listener).cloned());
        let missing = || io::Error::other(format!("it has no listener named {}", config.listener));
        let (to, client_id) =
            (endpoint.ok_or_else(missing)?, format!("broker-{}-{purpose}", config.node_id));
        config
            .connector
            .connect((runtime, network), (&to.host, to.port), &client_id, scratch.clone())
            .await
    }

    pub fn get(&self, id: PartitionId) -> Result<Rc<Replica>, ResponseError> {
        let open = self.open.borrow().get(&id).cloned();
        open.ok_or_else(|| match self.image.borrow().partition(id) {
            None => ResponseError::UnknownTopicOrPartition,
            Some(_) if self.is_offline(id) => ResponseError::KafkaStorageError,
            Some(_) => ResponseError::NotLeaderOrFollower,
        })
    }

    /// Whether the partition has been added here, and not removed since.
    pub fn has(&self, id: PartitionId) -> bool {
        let was_opened = self.open.borrow().contains_key(&id) || self.is_offline(id);
        was_opened && !self.removed.borrow().contains_key(&id)
            || self.unopened.borrow().contains_key(&id)
    }

    pub fn offline_count(&self) -> usize {
        self.offline.borrow().len()
    }

    pub fn all(&self) -> Vec<Rc<Replica>> {
        self.open.borrow().values().cloned().collect()
    }

    /// The open ones whose `cleanup.policy` has `compact`.
    pub fn compacted(&self) -> Vec<Rc<Replica>> {
        let open = self.open.borrow();
        self.compacted.borrow().iter().filter_map(|id| open.get(id).cloned()).collect()
    }

    /// This shard's part of the [`HighWatermarkCheckpoint`].
    pub fn high_watermarks(&self) -> Vec<(PartitionId, HighWatermark)> {
        let (open, offline) = (self.open.borrow(), self.offline.borrow());
        let known = open.iter().map(|(&id, replica)| (id, HighWatermark::of(&replica.log())));
        known.chain(offline.iter().filter_map(|(&id, it)| Some((id, it.known?)))).collect()
    }

    /// Comes before the replicas are brought in line with `image`, and [`ReplicaManager::review`] after.
    pub fn set_image(&self, image: Arc<Image>) {
        self.image.replace(image);
    }

    /// Takes in a partition's new state and settings, both at once. Says whether that has queued
    /// its log to be opened.
    pub fn update(
        &self,
        id: PartitionId,
        state: Arc<Partition>,
        policy: Policy,
        config: LogConfig,
    ) -> bool {
        self.note_config(id, &config);
        self.note_state(id, &state);
        if let Some(unopened) = self.unopened.borrow_mut().get_mut(&id) {
            (unopened.state, unopened.policy, unopened.spec.config) = (state, policy, config);
            self.changed.notify();
        } else if let Ok(replica) = self.get(id) {
            replica.update(state, policy, config);
        } else {
            return self.update_offline(id, state, policy, config);
        }
        false
    }

    /// Only an operator who accepts its loss has an offline replica elected.
    fn update_offline(
        &self,
        id: PartitionId,
        state: Arc<Partition>,
        policy: Policy,
        config: LogConfig,
    ) -> bool {
        let mut all = self.offline.borrow_mut();
        let Some(offline) = all.get_mut(&id) else { return false };
        let is_accepted = state.leader == Some(self.config.node_id)
            && state.unclean_epoch > offline.state.unclean_epoch;
        (offline.spec.config, offline.spec.leader_epoch) = (config, state.leader_epoch);
        (offline.state, offline.policy) = (state.clone(), policy);
        if is_accepted {
            self.add(offline.spec.clone(), state, policy);
        }
        is_accepted
    }

    /// Looks again at every ISR, since time has passed or brokers have come or gone.
    pub fn review(&self) {
        self.all().iter().for_each(|replica| replica.review());
    }

    /// Takes the replicas in a failed directory offline, so that others lead.
    pub fn mark_dir_offline(self: &Rc<Self>, place: usize) {
        self.stores.mark_offline(place);
        let is_there = |id: &PartitionId, _: &mut _| self.stores.dir_index_of(*id) == Some(place);
        let gone = BTreeMap::from_iter(self.open.borrow_mut().extract_if(is_there));
        for (id, replica) in &gone {
            self.offline.borrow_mut().insert(*id, replica.as_offline());
            replica.retire();
        }
        let (this, gone) = (self.clone(), Vec::from_iter(gone.into_keys()));
        self.runtime.spawn(Priority::Control, async move {
            let own = (this.config.node_id, this.config.broker_epoch);
            this.controller.report_lost(own, Loss::Access, gone).await
        });
    }

    fn note_config(&self, id: PartitionId, config: &LogConfig) {
        let mut compacted = self.compacted.borrow_mut();
        match config.compaction {
            Some(_) => compacted.insert(id),
            None => compacted.remove(&id),
        };
    }

    fn is_offline(&self, id: PartitionId) -> bool {
        self.offline.borrow().contains_key(&id)
    }

    fn sender(&self) -> (BrokerId, BrokerEpoch) {
        (self.config.node_id, self.config.broker_epoch)
    }

    fn fetcher(self: &Rc<Self>, leader: BrokerId) -> Rc<Fetcher> {
        let mut fetchers = self.fetchers.borrow_mut();
        fetchers.entry(leader).or_insert_with(|| Fetcher::start(self.clone(), leader)).clone()
    }

    fn note_followers(&self) {
        if !self.has_followers.replace(true) {
            self.changed.notify();
        }
    }

    fn propose(&self, change: IsrChange) {
        self.isr_changes.borrow_mut().push(change);
        self.changed.notify();
    }

    /// A leader with a full disk looks for a successor, and a follower tells its leader.
    async fn watch_disk_space(self: Rc<Self>, store: Rc<Store>) {
        let mut is_full = false;
        while store.until_fullness_changes(is_full).await {
            is_full = !is_full;
            for replica in self.all() {
                replica.review();
                replica.share_log_state();
            }
        }
    }

    async fn watch_lag(self: Rc<Self>) {
        self.changed.until(|| self.has_followers.get()).await;
        loop {
            self.runtime.sleep(self.config.limits.lag_time_max / 4).await;
            self.review();
        }
    }

    /// A change that took effect, or met a newer state, stays pending until the metadata says so.
    async fn send_isr_changes(self: Rc<Self>) {
        loop {
            self.changed.until(|| !self.isr_changes.borrow().is_empty()).await;
            let changes = self.isr_changes.take();
            let outcomes = match self.controller.change_isrs(self.sender(), changes.clone()).await {
                Ok(outcomes) => {
                    outcomes.into_iter().map(|it| it.err().map(|it| it.error)).collect()
                }
                Err(refusal) => vec![Some(refusal.error); changes.len()],
            };
            if outcomes.iter().any(Option::is_some) {
                self.runtime.sleep(RETRY_PAUSE).await;
            }
            for (change, error) in changes.into_iter().zip(outcomes) {
                match (error, self.get(change.partition)) {
                    (
                        Some(ResponseError::RequestTimedOut | ResponseError::NotController),
                        Ok(_),
                    ) => self.propose(change),
                    (Some(ResponseError::IneligibleReplica), Ok(replica)) => {
                        replica.withdraw(&change)
                    }
                    _ => {}
                }
            }
        }
    }
}
