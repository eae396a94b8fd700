//! Which logs recovery, reads and the scrubber have found a fault in.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use ringmill_core::PartitionId;

use super::TaskSignal;

pub struct DamageReports {
    /// Until [`DamageReports::next`] takes them.
    damaged: RefCell<BTreeSet<PartitionId>>,
    /// A segment has turned out to be damaged since the scrubber saved its checkpoint.
    has_unsaved: Cell<bool>,
    reported: TaskSignal,
    /// Those in which recovery has truncated a torn write.
    torn: RefCell<BTreeSet<PartitionId>>,
}

impl DamageReports {
    pub fn new(reported: TaskSignal) -> DamageReports {
        let (damaged, has_unsaved, torn) = Default::default();
        DamageReports { damaged, has_unsaved, reported, torn }
    }

    pub fn report(&self, id: PartitionId, is_new: bool) {
        self.has_unsaved.update(|known| known || is_new);
        self.damaged.borrow_mut().insert(id);
        self.reported.notify();
    }

    /// `None` once the store has stopped.
    pub async fn next(&self) -> Option<PartitionId> {
        let is_running = self.reported.wait(|| !self.damaged.borrow().is_empty()).await;
        self.damaged.borrow_mut().pop_first().filter(|_| is_running)
    }

    pub fn has_unsaved(&self) -> bool {
        self.has_unsaved.get()
    }

    /// It also completes when the store stops.
    pub async fn until_unsaved(&self) {
        self.reported.wait(|| self.has_unsaved()).await;
    }

    pub fn mark_saved(&self) {
        self.has_unsaved.set(false);
    }

    pub fn report_torn_write(&self, id: PartitionId) {
        self.torn.borrow_mut().insert(id);
    }

    pub fn had_torn_write(&self, id: PartitionId) -> bool {
        self.torn.borrow().contains(&id)
    }
}
