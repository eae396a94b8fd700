//! Which logs reads and the scrubber have found a fault in.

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
}

impl DamageReports {
    pub fn new(reported: TaskSignal) -> DamageReports {
        let (damaged, has_unsaved) = Default::default();
        DamageReports { damaged, has_unsaved, reported }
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

    /// Has the scrubber look at its work again.
    pub fn wake_scrubber(&self) {
        self.has_unsaved.set(true);
        self.reported.notify();
    }
}
