//! Opens the logs of new replicas, and deletes those of replicas that have left. Both are queued,
//! so that no change of roles waits for the disk.

use std::{cmp::Reverse, collections::BTreeSet, rc::Rc, sync::Arc};

use futures_util::{StreamExt, stream};
use ringmill_controller::{Loss, accept_loss_command, metadata::Partition};
use ringmill_core::{Offset, PartitionId, TopicId, planted::Bug, runtime::LocalBoxFuture};
use ringmill_storage::{CONCURRENT_LOGS, Log, LogSpec, StorageError, Store};

use super::ReplicaManager;
use crate::{
    checkpoint::{HighWatermark, HighWatermarkCheckpoint},
    config::Policy,
    replica::{OfflineReplica, Replica, ReplicaOwner, ShardContext},
};

/// What a starting broker knows of its last run.
#[derive(Default)]
pub struct LastRun {
    pub checkpoint: HighWatermarkCheckpoint,
    /// Files of these have vanished, and the controller has been told.
    pub lost: BTreeSet<PartitionId>,
    /// Their directories have vanished, and no other broker has their records.
    pub missing: BTreeSet<PartitionId>,
    /// Set if the one log to open comes from another shard of this run, where it ended here.
    pub moved_end: Option<Offset>,
}

pub(super) struct Unopened {
    pub spec: LogSpec,
    pub state: Arc<Partition>,
    pub policy: Policy,
    /// The index of the image that brought it.
    since: u64,
}

pub(super) struct Removed {
    spec: LogSpec,
    /// Either keeps the log alive until the store has closed that.
    replica: Option<Rc<Replica>>,
    _log: Option<Rc<Log>>,
}

impl ReplicaManager {
    /// Queues a log for [`ReplicaManager::open_logs`]. If it is offline, its loss has been accepted.
    pub fn add(&self, spec: LogSpec, state: Arc<Partition>, policy: Policy) {
        self.note_config(spec.id, &spec.config);
        let since = self.context.image.borrow().index();
        self.unopened.borrow_mut().insert(spec.id, Unopened { spec, state, policy, since });
    }

    /// Ends a replica's role now, and queues its log for [`ReplicaManager::delete_logs`].
    pub fn remove(&self, spec: LogSpec) {
        let id = spec.id;
        self.unopened.borrow_mut().remove(&id);
        for set in [&self.damaged, &self.compacted, &self.leaderless, &self.truncated] {
            set.borrow_mut().remove(&id);
        }
        let replica = self.retire(id);
        self.removed.borrow_mut().entry(id).or_insert(Removed { spec, replica, _log: None });
        self.changed.notify();
    }

    pub fn has_logs_to_delete(&self) -> bool {
        !self.removed.borrow().is_empty()
    }

    /// Never runs beside [`ReplicaManager::open_logs`].
    pub async fn delete_logs(&self) {
        let queued = |it: &Removed| (it.spec.clone(), it.replica.clone());
        let queued = Vec::from_iter(self.removed.borrow().values().map(queued));
        let delete = async |(spec, replica): (LogSpec, Option<Rc<Replica>>)| {
            self.changed.until(|| self.being_replaced.get() != Some(spec.id)).await;
            let replica = self.retire(spec.id).or(replica);
            if let Some(replica) = &replica {
                replica.until_settled().await;
            }
            self.offline.borrow_mut().remove(&spec.id);
            if let Err(error) = self.stores.delete_log(&spec).await {
                tracing::error!("cannot delete {}-{}: {error}", spec.topic, spec.id.index);
            }
            self.removed.borrow_mut().remove(&spec.id);
        };
        stream::iter(queued).for_each_concurrent(CONCURRENT_LOGS, delete).await
    }

    /// Opens at most `limit` of the logs that images up to `index` have brought, and gives the topics
    /// that have more. The newest go first, so that a large topic does not hold up a small one.
    pub async fn open_logs(
        self: &Rc<Self>,
        index: u64,
        limit: usize,
        last_run: &LastRun,
    ) -> BTreeSet<TopicId> {
        let mut due =
            Vec::from_iter(self.unopened.borrow().iter().map(|(&id, it)| (Reverse(it.since), id)));
        due.retain(|(since, _)| since.0 <= index);
        due.sort();
        due.truncate(limit);
        // What the last run had, and is in no directory now, is for `recover` to judge.
        let is_new = |id: &PartitionId| {
            !self.is_offline(*id)
                && !last_run.checkpoint.replicas.contains_key(id)
                && !last_run.lost.contains(id)
        };
        let spec = |id| self.unopened.borrow()[&id].spec.clone();
        self.stores
            .prepare_logs(due.iter().map(|it| it.1).filter(is_new).map(spec).collect())
            .await;
        let open = async |(_, id)| {
            self.context.runtime.yield_if_needed().await;
            self.open(id, index, last_run).await
        };
        stream::iter(due).for_each_concurrent(CONCURRENT_LOGS, open).await;
        self.unopened.borrow().keys().map(|id| id.topic).collect()
    }

    /// Recovers or creates a log, and takes up its role.
    pub(super) async fn open(self: &Rc<Self>, id: PartitionId, index: u64, last_run: &LastRun) {
        let due = |it: &Unopened| (it.since <= index).then(|| (it.spec.clone(), it.state.clone()));
        let Some((spec, state)) = self.unopened.borrow().get(&id).and_then(due) else { return };
        let was_offline = self.offline.borrow().get(&id).map(|it| it.known);
        let known = was_offline.unwrap_or(last_run.checkpoint.replicas.get(&id).copied());
        let opened = match was_offline {
            Some(_) => self.salvage(&spec).await,
            None => self.recover(&spec, &state, last_run).await,
        };
        if let Some(removed) = self.removed.borrow_mut().get_mut(&id) {
            return removed._log = opened.ok().map(|(_, log)| log);
        }
        let Unopened { spec, state, policy, .. } =
            self.unopened.borrow_mut().remove(&id).expect("it has not been removed");
        // Its directory may have gone offline meanwhile.
        let (store, log) = match opened.and_then(|it| self.stores.store_for(id).map(|_| it)) {
            Ok(opened) => opened,
            Err(error) => {
                return self
                    .take_offline(OfflineReplica { spec, state, policy, known }, &error)
                    .await;
            }
        };
        self.offline.borrow_mut().remove(&id);
        if store.recovery_truncated(id) && state.elr.contains(&self.context.config.node_id) {
            self.truncated.borrow_mut().insert(id);
        }
        self.note_state(id, &state);
        log.reconfigure(spec.config);
        let watermark = known.unwrap_or_default().within(&log);
        let is_truncated = Bug::TruncationToWatermark.is_planted() && watermark < log.end_offset();
        let replica = Replica::new(self.clone(), spec, (store, log), watermark, state, policy);
        if is_truncated {
            replica.truncate(watermark);
        }
        self.open.borrow_mut().insert(id, replica);
    }

    async fn salvage(&self, spec: &LogSpec) -> Result<(Rc<Store>, Rc<Log>), StorageError> {
        self.damaged.borrow_mut().remove(&spec.id);
        self.changed.until(|| self.being_replaced.get() != Some(spec.id)).await;
        if let Some(repaired) = self.retire(spec.id) {
            return Ok((repaired.store.clone(), repaired.log()));
        }
        let store = self.stores.store_for(spec.id)?;
        let log = store.open_log_accepting_loss(spec).await.map_err(|mut error| {
            if let StorageError::Damaged { reason, .. } = &mut error {
                reason.push_str(", so first move the segments up to the damage away, and restart");
            }
            error
        })?;
        let (topic, index, end) = (&spec.topic, spec.id.index, log.end_offset());
        tracing::warn!("{topic}-{index} goes on from offset {end}, as its loss has been accepted");
        Ok((store, log))
    }

    /// A log that is known to be short is not opened if it is the last, so that it can be restored.
    async fn recover(
        &self,
        spec: &LogSpec,
        state: &Partition,
        LastRun { checkpoint, lost, missing, moved_end }: &LastRun,
    ) -> Result<(Rc<Store>, Rc<Log>), StorageError> {
        let (id, own) = (spec.id, self.context.config.node_id);
        let name = ringmill_storage::partition_name(&spec.topic, id.index);
        let damaged = |reason: String| StorageError::Damaged { path: name.clone().into(), reason };
        if missing.contains(&id) {
            return Err(damaged(
                "its directory is missing, or partition.metadata in it".to_owned(),
            ));
        }
        let store = self.stores.store_for(id)?;
        let log = match *moved_end {
            Some(end) => store.open_moved_log(spec, end).await?,
            None => store.open_log(spec).await?,
        };
        let noted = checkpoint.replicas.get(&id).copied().unwrap_or_default();
        let (watermark, end) = (HighWatermark::within(noted, &log), noted.offset);
        let is_short = checkpoint.intact_epoch.is_some() && watermark < end;
        if is_short {
            let loss = format!("has lost the committed records from {watermark} to {end}");
            if !state.has_holder_beside(own) {
                store.close_log(&log).await;
                return Err(damaged(format!("it {loss}")));
            }
            // A crash leaves an empty log if it comes while a follower starts its log anew.
            match log.size() {
                0 => tracing::warn!("{name} is empty, and is copied from another broker"),
                _ => tracing::error!("{name} {loss}"),
            }
            self.report_lost(id, Loss::All).await;
        }
        if is_short || lost.contains(&id) {
            // No replica may be open in a state that calls it whole.
            let is_whole = |it: &Unopened| it.state.elr.contains(&own);
            self.changed.until(|| !self.unopened.borrow().get(&id).is_some_and(is_whole)).await;
        }
        Ok((store, log))
    }

    /// The controller hears of it, so that another replica leads.
    async fn take_offline(&self, offline: OfflineReplica, error: &StorageError) {
        // The whole broker is stopping then, and its next start recovers the log.
        if !self.stores.is_any_running() {
            return;
        }
        let (id, is_damaged) = (offline.spec.id, matches!(error, StorageError::Damaged { .. }));
        let remedy =
            match is_damaged && !offline.state.has_holder_beside(self.context.config.node_id) {
                true => format!(
                    "; restore its files and restart, or accept the loss with `{}`",
                    accept_loss_command(&offline.spec.topic, id.index)
                ),
                false => String::new(),
            };
        tracing::error!("{}-{} is offline: {error}{remedy}", offline.spec.topic, id.index);
        self.open.borrow_mut().remove(&id);
        self.offline.borrow_mut().insert(id, offline);
        self.damaged.borrow_mut().remove(&id);
        self.report_lost(id, Loss::Access).await;
        // Only now, or that report could take the repaired replica offline.
        if is_damaged {
            self.note_damage(id);
        }
    }

    fn retire(&self, id: PartitionId) -> Option<Rc<Replica>> {
        let replica = self.open.borrow_mut().remove(&id);
        replica.inspect(|it| it.retire())
    }

    async fn report_lost(&self, id: PartitionId, loss: Loss) {
        self.controller.report_lost(self.sender(), loss, vec![id]).await
    }
}

impl ReplicaOwner for ReplicaManager {
    fn context(&self) -> &Rc<ShardContext> {
        &self.context
    }

    fn review_duty(&self, replica: &Rc<Replica>) {
        self.tiering.iter().for_each(|tiering| tiering.review(replica));
    }

    fn on_log_failure(
        &self,
        offline: OfflineReplica,
        error: StorageError,
    ) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move { self.take_offline(offline, &error).await })
    }
}
