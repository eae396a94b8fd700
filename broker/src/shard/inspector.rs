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

    pub fn replicas(&self) -> Vec<Rc<Replica>> {
        self.0.replicas.get().map_or(Vec::new(), |replicas| replicas.all())
    }
}
