//! Repairs damaged logs. An open one gets just its damaged ranges, from any replicas that have them,
//! and keeps its role meanwhile.
//!
//! If none has, or the log cannot be opened, it is replaced with a copy of the leader's:
//!
//! 1. The replica stops fetching, so that no leader can count on what it has.
//! 2. The controller takes it out of the ISR, if another replica stays in it, and starts an epoch.
//! 3. Its directory is quarantined, and it follows with an empty log.
//!
//! Until the controller agrees nothing changes, and all that is intact is still served.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use kafka_protocol::ResponseError;
use ringmill_core::{BrokerEpoch, Offset, PartitionId, runtime::Tick};
use ringmill_storage::{FetchIsolation, Fetched, Store};

use super::ReplicaManager;
use crate::{
    checkpoint::HighWatermark,
    repair_fetch::{Health, READ_LIMIT, RepairSource},
    replica::{OfflineReplica, Replica},
    update::PartitionUpdate,
};

const REPAIR_PAUSE: Duration = Duration::from_millis(500);

/// The last attempt at a log's ranges, which has left damage.
struct Attempt {
    /// Of the replicas' brokers. One that comes back may have the range.
    epochs: Vec<Option<BrokerEpoch>>,
    pause: Duration,
    next_at: Tick,
}

impl ReplicaManager {
    /// Those that wait for their repair, open or offline.
    pub fn damaged_count(&self) -> usize {
        self.damaged.borrow().iter().filter(|&&id| self.is_damaged(id)).count()
    }

    /// Answers a Fetch with [`REPAIR_TAG`](crate::REPAIR_TAG).
    pub async fn read_for_repair(&self, id: PartitionId, offset: Offset) -> PartitionUpdate {
        let (mut records, mut offline) = (Fetched::default(), None);
        let error = match self.get(id) {
            Ok(replica) => {
                let log = replica.log();
                records =
                    log.read(offset, READ_LIMIT, FetchIsolation::LogEnd).await.unwrap_or_default();
                log.is_damaged().then_some(ResponseError::CorruptMessage)
            }
            Err(error) => {
                offline = self.offline.borrow().get(&id).map(|it| it.spec.clone());
                Some(error)
            }
        };
        // A replica that is offline, or is being copied anew, may have the last copy in its old files.
        if records.bytes == 0
            && self.stores.dir_index_of(id).is_some()
            && let Ok(store) = self.stores.store_for(id)
            && let Some(bytes) = store.read_closed(id, offline.as_ref(), offset).await
        {
            records.bytes = bytes.len();
            records.slices.push(bytes);
        }
        PartitionUpdate { error, records, ..PartitionUpdate::default() }
    }

    /// Completes when the store stops.
    pub(super) async fn collect_damage(self: Rc<Self>, store: Rc<Store>) {
        while let Some(id) = store.next_damaged().await {
            self.note_damage(id);
        }
    }

    pub(super) fn note_damage(&self, id: PartitionId) {
        let has_others =
            self.context.image.borrow().partition(id).is_some_and(|it| it.1.replicas.len() > 1);
        if has_others || !self.is_offline(id) {
            self.damaged.borrow_mut().insert(id);
            self.changed.notify();
        }
    }

    pub(super) async fn repair_all(self: Rc<Self>) {
        let (mut short_of_space, mut attempts) = (BTreeSet::new(), BTreeMap::new());
        loop {
            self.changed.until(|| !self.damaged.borrow().is_empty()).await;
            self.damaged.borrow_mut().retain(|&id| self.is_damaged(id));
            let damaged = self.damaged.borrow().clone();
            attempts.retain(|id, _| damaged.contains(id));
            for id in damaged {
                if let Ok(replica) = self.get(id)
                    && !self.repair_ranges(&replica, &mut attempts).await
                {
                    continue;
                }
                if self.is_damaged(id)
                    && self.has_source(id)
                    && let Ok(store) = self.stores.store_for(id)
                    && store.is_running()
                    && self.has_room_for_copy(id, &store, &mut short_of_space)
                {
                    self.repair(id, store).await;
                }
            }
            self.context.runtime.sleep(REPAIR_PAUSE).await;
        }
    }

    /// Says whether damage is left that a copy of the whole log would be free of.
    async fn repair_ranges(
        &self,
        replica: &Replica,
        attempts: &mut BTreeMap<PartitionId, Attempt>,
    ) -> bool {
        let (id, log) = (replica.id(), replica.log());
        let active_epoch = |&broker| self.context.image.borrow().active_epoch(broker);
        let epochs = Vec::from_iter(replica.state().replicas.iter().map(active_epoch));
        let last = attempts.get(&id).filter(|last| last.epochs == epochs);
        if last.is_some_and(|last| self.context.runtime.now() < last.next_at) {
            return false;
        }
        let pause = last
            .map_or(REPAIR_PAUSE, |it| self.context.config.limits.lag_time_max.min(2 * it.pause));
        let mut peers = RepairSource::all_of(replica);
        if !log.repair(peers.len(), async |peer, offset| peers[peer].read(offset).await).await {
            attempts.remove(&id);
            return false;
        }

        // A copy would stop at its source's damage, and leave the ISR a replica short for good.
        let (state, own) = (replica.state().clone(), self.context.config.node_id);
        let is_source = |peer: &&mut RepairSource<'_>| match state.leader == Some(own) {
            true => state.isr.contains(&peer.broker),
            false => state.leader == Some(peer.broker),
        };
        let mut may_replace = state.isr.iter().all(|&other| other == own);
        for peer in peers.iter_mut().filter(is_source) {
            may_replace |= peer.health().await == Health::Intact;
        }
        let attempt = Attempt { epochs, pause, next_at: self.context.runtime.now() + pause };
        let may_replace = may_replace && self.has_source(id);
        if attempts.insert(id, attempt).is_none() && !may_replace {
            tracing::error!("{replica} is damaged, and no replica that is up can repair it");
        }
        // A truncation may have opened another log meanwhile.
        may_replace && Rc::ptr_eq(&log, &replica.log())
    }

    /// Retention or a truncation may have removed the damage.
    fn is_damaged(&self, id: PartitionId) -> bool {
        self.open.borrow().get(&id).map_or(self.is_offline(id), |it| it.log().is_damaged())
    }

    /// A copy that filled the disk would stop all writes to it, and never end.
    fn has_room_for_copy(
        &self,
        id: PartitionId,
        store: &Store,
        short_of_space: &mut BTreeSet<PartitionId>,
    ) -> bool {
        let Ok(replica) = self.get(id) else { return true };
        let bytes = replica.log().size();
        if store.has_room_for(bytes) {
            short_of_space.remove(&id);
            return true;
        }
        if short_of_space.insert(id) {
            tracing::warn!("{replica} is damaged, and its repair waits for room for {bytes} bytes");
        }
        false
    }

    /// Stricter than the controller, which cannot see where the damage is, and so takes any
    /// eligible replica for a source.
    fn has_source(&self, id: PartitionId) -> bool {
        let (image, own) = (self.context.image.borrow(), self.context.config.node_id);
        // No follower can then copy enough to return to the ISR.
        let is_in_the_way = self.get(id).is_ok_and(|it| it.log().is_damaged_past_watermark());
        image.partition(id).is_some_and(|(_, it)| {
            it.isr.iter().any(|&other| other != own)
                || is_in_the_way && image.has_eligible_beside(it, own)
        })
    }

    async fn repair(self: &Rc<Self>, id: PartitionId, store: Rc<Store>) {
        let replica = self.open.borrow().get(&id).cloned();
        replica.iter().for_each(|replica| replica.hold_fetches(true));
        let is_agreed = self.controller.discard_replica(self.sender(), id).await.is_ok();
        // It may have left this broker meanwhile, or have won an unclean election.
        let own = self.context.config.node_id;
        let is_out = self.context.image.borrow().partition(id).is_some_and(|(_, it)| {
            it.replicas.contains(&own) && !it.isr.contains(&own) && !it.elr.contains(&own)
        });
        if !(is_agreed && is_out && self.damaged.borrow_mut().remove(&id)) {
            return replica.iter().for_each(|replica| replica.hold_fetches(false));
        }
        self.being_replaced.set(Some(id));
        self.replace(id, store).await;
        self.being_replaced.set(None);
        self.changed.notify();
    }

    async fn replace(self: &Rc<Self>, id: PartitionId, store: Rc<Store>) {
        let replica = self.open.borrow_mut().remove(&id);
        if let Some(replica) = &replica {
            self.offline.borrow_mut().insert(id, replica.as_offline());
            replica.retire();
            replica.until_settled().await;
        }
        let spec = {
            let mut offline = self.offline.borrow_mut();
            let entry = offline.get_mut(&id).expect("a removal waits for this");
            entry.known = Some(HighWatermark::default());
            entry.spec.clone()
        };
        match store.replace_log(&spec).await {
            Ok(log) => {
                let OfflineReplica { spec, state, policy, .. } =
                    self.offline.borrow_mut().remove(&id).expect("a removal waits for this");
                log.reconfigure(spec.config);
                let start = log.start_offset();
                self.open.borrow_mut().insert(
                    id,
                    Replica::new(self.clone(), spec, (store, log), start, state, policy),
                );
            }
            Err(error) => tracing::error!("cannot repair {}-{}: {error}", spec.topic, id.index),
        }
    }
}
