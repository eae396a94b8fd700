//! What the controller remembers of a partition whose replicas did not all come back whole.

use ringmill_core::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, UniqueId};

use crate::tagged::payloads;

/// Most partitions never have any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The last epoch whose leader was elected alone, or after a loss. What a follower must
    /// drop from before it may have been committed.
    pub unverified_epoch: Option<LeaderEpoch>,
    /// The eligible replicas whose logs have not been compared with `elected_with`. Nothing
    /// has been committed since.
    pub uncompared: Vec<BrokerId>,
    pub elected_with: LogEnd,
    /// Set while no replica is eligible, because the last came back with another directory.
    pub lost_directory: Option<LostDirectory>,
}

payloads! {
    /// The greater is the longer log of the later epoch.
    #[derive(Copy, Default, PartialOrd, Ord)]
    pub struct LogEnd {
        pub last_epoch: Option<LeaderEpoch>,
        pub offset: Offset,
    }

    /// Enough to know the directory when it is back, and to tell it from its copies.
    #[derive(Copy)]
    pub struct LostDirectory {
        pub directory_id: UniqueId,
        pub served_epoch: Option<BrokerEpoch>,
        pub last_epoch: BrokerEpoch,
    }
}

impl Recovery {
    /// Whether `replica` would have been elected, had it come back in time.
    pub fn is_passed_over(&self, replica: BrokerId, end: LogEnd) -> bool {
        self.uncompared.contains(&replica) && end > self.elected_with
    }
}
