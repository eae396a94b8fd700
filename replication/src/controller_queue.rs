//! What a shard's replicas have yet to tell the controller. It is sent in batches.

use std::{cell::RefCell, collections::BTreeMap};

use ringmill_controller::{Challenge, IsrChange};
use ringmill_core::{PartitionId, sync::Signal};

#[derive(Default)]
pub struct ControllerQueue {
    isr_changes: RefCell<Vec<IsrChange>>,
    challenges: RefCell<BTreeMap<PartitionId, Challenge>>,
    changed: Signal,
}

impl ControllerQueue {
    pub fn push_isr_change(&self, change: IsrChange) {
        self.isr_changes.borrow_mut().push(change);
        self.changed.notify();
    }

    pub async fn next_isr_changes(&self) -> Vec<IsrChange> {
        self.changed.until(|| !self.isr_changes.borrow().is_empty()).await;
        self.isr_changes.take()
    }

    /// It replaces any earlier one for its partition.
    pub fn push_challenge(&self, challenge: Challenge) {
        self.challenges.borrow_mut().insert(challenge.partition, challenge);
        self.changed.notify();
    }

    pub async fn next_challenges(&self) -> Vec<Challenge> {
        self.changed.until(|| !self.challenges.borrow().is_empty()).await;
        self.challenges.take().into_values().collect()
    }
}
