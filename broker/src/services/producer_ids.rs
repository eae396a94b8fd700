//! Hands out producer ids from blocks that the controller allocates.

use std::{cell::RefCell, ops::Range};

use ringmill_controller::ControllerHandle;
use ringmill_core::ProducerId;

/// What is left of the block of ids that one shard last got from the controller.
#[derive(Default)]
pub struct ProducerIds(RefCell<Range<i64>>);

impl ProducerIds {
    pub fn take(&self) -> Option<ProducerId> {
        self.0.borrow_mut().next().map(ProducerId)
    }

    /// Unless it fails, there is then an id to take.
    pub async fn refill(&self, controller: &ControllerHandle) -> Option<()> {
        if self.0.borrow().is_empty() {
            // Calls that wait together each get a block. The ids that this skips are never missed.
            self.0.replace(controller.allocate_producer_ids().await.ok()?);
        }
        Some(())
    }
}
