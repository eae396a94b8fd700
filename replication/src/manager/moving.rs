//! The steps with which a replica goes from one shard's manager to another's, keeping its role.
//!
//! | Step | On | Meanwhile |
//! |---|---|---|
//! | [`Moves::prepare`] | the source | it serves as usual |
//! | [`Moves::until_drained`] | the source | new requests for it wait |
//! | [`Moves::depart`], [`Moves::expect`] | both | new metadata waits too |
//! | [`Departure::close`], [`Moves::arrive`] | both | no other log is opened or deleted |

use std::{rc::Rc, sync::Arc};

use ringmill_controller::metadata::Partition;
use ringmill_core::{Offset, PartitionId};
use ringmill_storage::{Log, LogSpec, StorageError, Store};

use super::{LastRun, ReplicaManager};
use crate::{
    HighWatermark, Policy,
    replica::{Leadership, OfflineReplica},
};

/// One shard's side of a move.
pub struct Moves<'a>(pub &'a Rc<ReplicaManager>);

/// What the target needs to follow the metadata for a replica.
pub struct Handover {
    spec: LogSpec,
    state: Arc<Partition>,
    policy: Policy,
    pub dir_index: usize,
}

/// What stays on the source until the log is closed.
pub struct Departure {
    store: Rc<Store>,
    log: Rc<Log>,
    arrival: Arrival,
}

/// What the target needs to open the log.
pub struct Arrival {
    id: PartitionId,
    end: Offset,
    watermark: HighWatermark,
    leadership: Option<Leadership>,
    awaits_scrub: bool,
}

impl Departure {
    /// After an error the directory must go offline on the target, before the replica arrives.
    pub async fn close(self) -> (Arrival, Result<(), StorageError>) {
        (self.arrival, self.store.close_for_move(&self.log).await)
    }
}

impl Moves<'_> {
    /// It may take seconds. Follow it with [`Moves::depart`] or [`Moves::cancel`].
    pub async fn prepare(&self, id: PartitionId) {
        if let Ok(replica) = self.0.get(id) {
            replica.store.prepare_move(&replica.log()).await;
        }
    }

    pub fn cancel(&self, id: PartitionId) {
        if let Ok(replica) = self.0.get(id) {
            replica.store.cancel_move(&replica.log());
        }
    }

    /// Waits until its batches are acknowledged.
    pub async fn until_drained(&self, id: PartitionId) {
        if let Ok(replica) = self.0.get(id) {
            _ = replica.log().until(|| replica.can_move().then_some(())).await;
        }
    }

    /// Ends the replica's role here, unless anything is in the way.
    pub fn depart(&self, id: PartitionId) -> Option<(Handover, Departure)> {
        let replica = self.0.get(id).ok()?;
        let (store, log) = (replica.store.clone(), replica.log());
        let is_sound = !log.is_damaged() && !self.0.damaged.borrow().contains(&id);
        if !(is_sound && replica.can_move() && store.is_prepared_to_move(&log)) {
            return None;
        }
        let dir_index = self.0.stores.unassign(id)?;
        let OfflineReplica { spec, state, policy, .. } = replica.as_offline();
        self.0.open.borrow_mut().remove(&id);
        self.0.compacted.borrow_mut().remove(&id);
        let arrival = Arrival {
            id,
            end: log.end_offset(),
            watermark: HighWatermark::of(&log),
            leadership: replica.hand_over(),
            awaits_scrub: store.awaits_scrub(id),
        };
        Some((Handover { spec, state, policy, dir_index }, Departure { store, log, arrival }))
    }

    pub fn expect(&self, Handover { spec, state, policy, dir_index }: Handover) {
        self.0.stores.assign(spec.id, dir_index);
        self.0.add(spec, state, policy);
    }

    pub async fn arrive(&self, Arrival { id, end, watermark, leadership, awaits_scrub }: Arrival) {
        let mut known = LastRun { moved_end: Some(end), ..LastRun::default() };
        known.checkpoint.replicas.insert(id, watermark);
        self.0.open(id, u64::MAX, &known).await;
        let Ok(replica) = self.0.get(id) else { return };
        if let Some(leadership) = leadership {
            replica.take_over(leadership);
        }
        if awaits_scrub {
            replica.store.include_in_scrub(id);
        }
    }
}
