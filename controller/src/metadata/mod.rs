//! What the cluster knows about its nodes and topics, and the records that change it.
//!
//! The types here are those in memory; `records` has their layouts, and says how to add a field.
//! Only the small values that are declared with `payloads!` are written as they are.

pub mod acls;
pub mod bucket;
mod image;
pub mod links;
mod member;
pub mod quotas;
pub(crate) mod records;
mod recovery;
pub mod refused_topics;
mod shard_slots;
mod topics;
pub mod users;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use image::Image;
pub use member::Member;
pub use recovery::{LogEnd, LostDirectory, Recovery};
use ringmill_core::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, TopicId, UniqueId};

use self::links::MirrorState;
use crate::tagged::payloads;

pub type Configs = BTreeMap<String, String>;

pub const CORDON_KEY: &str = "cordoned.log.dirs";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: BrokerId,
    pub directory_id: UniqueId,
    /// Drawn by the process, so that it may repeat its registration.
    pub incarnation: UniqueId,
    pub epoch: BrokerEpoch,
    /// The last epoch in which it was active, and so may have stored records.
    pub served_epoch: Option<BrokerEpoch>,
    pub state: BrokerState,
    pub rack: Option<String>,
    /// The first is the one that other brokers use.
    pub endpoints: Vec<Endpoint>,
    /// As it was started with.
    pub min_insync_replicas: u32,
    pub versions: MetadataVersions,
    /// Set if it has reported that all its log directories are cordoned.
    pub cordon: Option<()>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    /// Never empty. The first is the preferred leader.
    pub replicas: Vec<BrokerId>,
    /// Those of `replicas` that a reassignment under way has added, and is to remove.
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// Outside the ISR, but nothing has been committed without them (KIP-966).
    pub elr: Vec<BrokerId>,
    /// They have lost records, or only show a sign of that if they are in `elr` too. They have
    /// not been in the ISR since.
    pub emptied: Vec<BrokerId>,
    /// They cannot use their logs until their next start, or until they discard them.
    pub offline: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    /// While there is no leader.
    pub last_leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    /// The last epoch whose leader may have lacked committed records.
    pub unclean_epoch: Option<LeaderEpoch>,
    pub partition_epoch: i32,
    pub slot: ShardSlot,
    /// The same kind for all partitions that its topic had while it was a mirror, or at its restore.
    pub mirror: Option<MirrorState>,
    /// An optional field for the tests of that mechanism.
    #[cfg(test)]
    pub note: Option<String>,
}

payloads! {
    #[derive(Copy)]
    pub enum BrokerState {
        Fenced,
        Active,
        /// It has handed over its partitions, as of this entry of the log.
        Stopping { since_index: u64 },
    }

    /// Where one listener of a node is reached.
    #[derive(Default)]
    pub struct Endpoint {
        pub listener: String,
        pub host: String,
        pub port: u16,
    }

    /// The metadata versions that a release supports. Each stands for a set of records and messages,
    /// and those of a new one may be used only once every node has it.
    #[derive(Copy)]
    pub struct MetadataVersions {
        pub oldest: u16,
        pub newest: u16,
    }

    /// From which every broker derives the same preferred shard for a partition.
    ///
    /// Fixed at creation, as the smallest number that no other partition with the same preferred
    /// leader has. Each broker's leaders thus spread evenly over any number of shards, and brokers
    /// with equal counts replicate core to core.
    #[derive(Copy, Default)]
    pub struct ShardSlot {
        pub first_leader: BrokerId,
        pub number: u32,
    }

    #[derive(Copy)]
    pub enum ConfigScope {
        Topic(TopicId),
        /// `None` is the default for all brokers.
        Broker(Option<BrokerId>),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Only the settings that override the broker's.
    pub configs: Configs,
    /// By partition index. Never empty. One that has not changed keeps its allocation.
    pub partitions: Vec<Arc<Partition>>,
}

/// One topic id that was created (no `before`), deleted (no `after`) or altered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicChange {
    pub before: Option<Arc<Topic>>,
    pub after: Option<Arc<Topic>>,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host.escape_debug(), self.port)
    }
}

impl MetadataVersions {
    pub const SUPPORTED: MetadataVersions = MetadataVersions { oldest: 3, newest: 4 };
    /// Replicas and voters that come back are checked against the others.
    pub const RECOVERY: u16 = 4;
    /// Group settings, quotas other than byte rates, and UnregisterController.
    pub const ADMINISTRATION: u16 = 4;
    /// Share and Streams groups, whose records an earlier coordinator would pass over.
    pub const GROUP_TYPES: u16 = 4;
    pub const LINKS: u16 = 4;
    /// An earlier broker would delete or copy a tiered log as if it were whole.
    pub const TIERING: u16 = 4;

    pub fn overlaps(self, other: MetadataVersions) -> bool {
        self.oldest <= other.newest && other.oldest <= self.newest
    }
}

impl Partition {
    /// Whether only its link may append to it.
    #[inline]
    pub fn is_mirror(&self) -> bool {
        matches!(self.mirror, Some(MirrorState::ReadOnly))
    }

    /// Whether another broker than `own` is known to have its records, or else would lead.
    pub fn has_holder_beside(&self, own: BrokerId) -> bool {
        self.isr.iter().chain(&self.elr).chain(&self.last_leader).any(|&it| it != own)
    }

    /// The replicas that it will have once its reassignment, if any, is over.
    pub fn target_replicas(&self) -> impl Iterator<Item = BrokerId> {
        self.replicas.iter().copied().filter(|replica| !self.removing.contains(replica))
    }

    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// Whether the ISR is smaller than `min.insync.replicas`. That minimum is capped at the
    /// replica count, in which one that is being added counts once it is in sync.
    pub fn is_under_min_isr(&self, configured: usize) -> bool {
        let catching_up = self.adding.iter().filter(|replica| !self.isr.contains(replica)).count();
        self.isr.len() < configured.min(self.replicas.len().saturating_sub(catching_up))
    }
}

impl Topic {
    pub fn is_mirror(&self) -> bool {
        self.partitions[0].is_mirror()
    }

    pub fn partitions_with_ids(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }
}
