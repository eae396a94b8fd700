//! One shard's replicas: which there are, and whether each is open, queued or offline.

mod dir_moves;
mod moving;
mod opening;
mod repair;
mod reports;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use kafka_protocol::ResponseError;
use ringmill_controller::{
    ControllerHandle, Loss,
    metadata::{Image, Partition},
};
use ringmill_core::{
    BrokerEpoch, BrokerId, PartitionId,
    runtime::{Network, Priority, Runtime},
    sync::Signal,
};
use ringmill_net::client::{ClientConnection, ConnectionError};
use ringmill_storage::{FutureLog, LogConfig, Store, Stores};
use rustc_hash::FxHashMap;

use self::opening::{Removed, Unopened};
pub use self::{
    dir_moves::{CopyState, DirMoves},
    moving::Moves,
    opening::LastRun,
};
use crate::{
    checkpoint::HighWatermark,
    config::{Policy, ReplicaConfig},
    replica::{Acknowledgements, MirrorChanges, OfflineReplica, Replica, ShardContext},
    tiering::{TieringTasks, UploadStatus},
};

pub struct ReplicaManager {
    pub(crate) context: Rc<ShardContext>,
    pub stores: Stores,
    controller: ControllerHandle,
    open: RefCell<FxHashMap<PartitionId, Rc<Replica>>>,
    offline: RefCell<BTreeMap<PartitionId, OfflineReplica>>,
    unopened: RefCell<BTreeMap<PartitionId, Unopened>>,
    removed: RefCell<BTreeMap<PartitionId, Removed>>,
    leaderless: RefCell<BTreeSet<PartitionId>>,
    /// Eligible replicas whose recovery has dropped something.
    truncated: RefCell<BTreeSet<PartitionId>>,
    /// Open or offline. The search for compactions is frequent, and looks at no others.
    compacted: RefCell<BTreeSet<PartitionId>>,
    /// Open or offline. Each waits for its repair.
    damaged: RefCell<BTreeSet<PartitionId>>,
    being_replaced: Cell<Option<PartitionId>>,
    /// Of the replicas that are moving to another log directory.
    future_logs: RefCell<BTreeMap<PartitionId, Rc<FutureLog>>>,
    tiering: Option<Rc<TieringTasks>>,
    changed: Signal,
}

impl ReplicaManager {
    pub fn start(
        runtime: Runtime,
        network: Rc<dyn Network>,
        stores: Stores,
        config: ReplicaConfig,
        controller: ControllerHandle,
        acknowledgements: Rc<Acknowledgements>,
    ) -> Rc<ReplicaManager> {
        let replicas = Rc::new(ReplicaManager {
            tiering: config.remote.clone().map(TieringTasks::new),
            context: ShardContext::new(runtime, network, config, acknowledgements.clone()),
            stores,
            controller,
            open: RefCell::default(),
            offline: RefCell::default(),
            unopened: RefCell::default(),
            removed: RefCell::default(),
            leaderless: RefCell::default(),
            truncated: RefCell::default(),
            compacted: RefCell::default(),
            damaged: RefCell::default(),
            being_replaced: Cell::new(None),
            future_logs: RefCell::default(),
            changed: Signal::default(),
        });
        let runtime = &replicas.context.runtime;
        runtime.spawn(Priority::Request, acknowledgements.expire(runtime.clone()));
        runtime.spawn(Priority::Control, replicas.clone().send_isr_changes());
        runtime.spawn(Priority::Control, replicas.clone().send_challenges());
        runtime.spawn(Priority::Control, replicas.clone().watch_lag());
        for store in replicas.stores.all() {
            runtime.spawn(Priority::Control, replicas.clone().watch_disk_space(store.clone()));
            runtime.spawn(Priority::Request, replicas.clone().collect_damage(store));
        }
        runtime.spawn(Priority::Request, replicas.clone().repair_all());
        replicas
    }

    pub async fn connect_to(
        &self,
        broker: BrokerId,
        purpose: &str,
    ) -> Result<ClientConnection, ConnectionError> {
        self.context.connect_to(broker, purpose).await
    }

    #[inline]
    pub fn get(&self, id: PartitionId) -> Result<Rc<Replica>, ResponseError> {
        let open = self.open.borrow().get(&id).cloned();
        open.ok_or_else(|| match self.context.image.borrow().partition(id) {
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

    /// `None` unless this broker leads the partition, and the bucket has to do with it.
    pub fn upload_status(&self, id: PartitionId) -> Option<UploadStatus> {
        self.tiering.as_ref()?.status(id)
    }

    /// This shard's part of the [`HighWatermarkCheckpoint`].
    pub fn high_watermarks(&self) -> Vec<(PartitionId, HighWatermark)> {
        let (open, offline) = (self.open.borrow(), self.offline.borrow());
        let known = open.iter().map(|(&id, replica)| (id, HighWatermark::of(&replica.log())));
        known.chain(offline.iter().filter_map(|(&id, it)| Some((id, it.known?)))).collect()
    }

    /// Comes before the replicas are brought in line with `image`, and [`ReplicaManager::review`]
    /// after.
    pub fn set_image(&self, image: Arc<Image>) {
        self.context.image.replace(image);
        self.context.mirrors.signal.notify();
    }

    /// The one that the replicas go by.
    pub fn image(&self) -> Arc<Image> {
        self.context.image.borrow().clone()
    }

    pub fn mirror_changes(&self) -> &MirrorChanges {
        &self.context.mirrors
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
        let is_accepted = state.leader == Some(self.context.config.node_id)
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
    pub fn mark_dir_offline(self: &Rc<Self>, dir_index: usize) {
        self.stores.mark_offline(dir_index);
        let is_there =
            |id: &PartitionId, _: &mut _| self.stores.dir_index_of(*id) == Some(dir_index);
        let gone = BTreeMap::from_iter(self.open.borrow_mut().extract_if(is_there));
        for (id, replica) in &gone {
            self.offline.borrow_mut().insert(*id, replica.as_offline());
            replica.retire();
        }
        let (this, gone) = (self.clone(), Vec::from_iter(gone.into_keys()));
        self.context.runtime.spawn(Priority::Control, async move {
            this.controller.report_lost(this.sender(), Loss::Access, gone).await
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
        (self.context.config.node_id, self.context.config.broker_epoch)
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
        self.context.until_followed().await;
        loop {
            self.context.runtime.sleep(self.context.config.limits.lag_time_max / 4).await;
            self.review();
        }
    }
}
