//! Lets the simulator look at a running shard, to check its invariants.
//! A release build has none of it.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    sync::Arc,
};

use ringmill_controller::metadata::Image;
use ringmill_replication::Replica;

use super::Shard;

/// What one shard has had from the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MailCounts {
    pub received: u64,
    /// Each has cost one more message: its answer, or the asker's withdrawal.
    pub settled: u64,
    /// Of appends and acknowledgements. They are not among the others.
    pub batches: u64,
}

impl MailCounts {
    pub(super) fn with(self, mail: &super::Mail) -> MailCounts {
        match mail {
            super::Mail::Job(_) => MailCounts { received: self.received + 1, ..self },
            super::Mail::Batch(_) => MailCounts { batches: self.batches + 1, ..self },
        }
    }
}

thread_local! {
    pub(super) static NEWEST_SHARD: RefCell<Weak<Shard>> = RefCell::default();
}

pub struct Inspector(Rc<Shard>);

impl Inspector {
    /// Of the shard that this thread has last begun to run.
    pub fn of_newest_shard() -> Option<Inspector> {
        NEWEST_SHARD.with_borrow(Weak::upgrade).map(Inspector)
    }

    /// What clients are told. It is empty until the broker has recovered its logs.
    pub fn image(&self) -> Arc<Image> {
        self.0.image()
    }

    pub fn mail_counts(&self) -> MailCounts {
        self.0.mail.counts.get()
    }

    /// Has the balancer move a replica to `shard`, if it can.
    pub fn request_move(&self, id: ringmill_core::PartitionId, shard: ringmill_core::ShardId) {
        self.0.node.loads.request_move(id, shard);
    }

    pub fn replicas(&self) -> Vec<Rc<Replica>> {
        self.0.replicas.get().map_or(Vec::new(), |replicas| replicas.all())
    }
}
