//! Removes the directories of deleted logs in the background.

use std::{cell::RefCell, collections::BTreeSet, path::Path, rc::Rc};

use ringmill_core::{
    PartitionId,
    runtime::{Priority, Runtime},
    sync::{Budget, Signal},
};

use crate::{StorageError, directory};

pub struct DirRemover {
    runtime: Runtime,
    /// Deleted logs whose files are still there.
    pending: RefCell<BTreeSet<PartitionId>>,
    removed: Signal,
    /// One directory is removed at a time, which leaves the other blocking threads free.
    turn: Rc<Budget>,
}

impl DirRemover {
    pub fn new(runtime: Runtime) -> Rc<DirRemover> {
        let (pending, removed) = Default::default();
        Rc::new(DirRemover { runtime, pending, removed, turn: Budget::new(1) })
    }

    /// The directory's name is free on return.
    pub async fn remove(self: &Rc<Self>, dir: &Path, id: PartitionId) -> Result<(), StorageError> {
        // An earlier directory of this partition may still have the name that this one gets.
        self.removed.until(|| self.pending.borrow_mut().insert(id)).await;
        let renamed = directory::mark_deleted(self.runtime.disk(), dir, id).await;
        let (this, renamed) = (self.clone(), renamed.inspect_err(|_| self.note_removed(id))?);
        self.runtime.spawn(Priority::Background, async move {
            let _turn = this.turn.acquire(1).await;
            if let Err(error) = this.runtime.disk().remove_dir(&renamed).await {
                tracing::warn!("{error}; the next start tries again");
            }
            this.note_removed(id);
        });
        Ok(())
    }

    fn note_removed(&self, id: PartitionId) {
        self.pending.borrow_mut().remove(&id);
        self.removed.notify();
    }
}
