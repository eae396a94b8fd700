//! The cluster's bucket, and what it keeps there of the metadata, to be restored from.

use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, TopicId,
    envelope::{self, EnvelopeError},
};

use crate::tagged::payloads;

payloads! {
    /// The cluster has claimed its bucket.
    pub struct BucketClaim {
        pub generation: u32,
        /// That of the claim in the bucket. A broker that does not find it has another bucket.
        pub nonce: u32,
        /// Set if the cluster began as a copy of the bucket's last owner.
        pub restore: Option<Restore>,
    }

    pub struct Restore {
        /// The old cluster's batches are all of earlier epochs.
        pub epoch: LeaderEpoch,
        /// All that the old cluster had, tiered or not, in order.
        pub partitions: Vec<RestoredPartition>,
    }

    #[derive(Copy)]
    pub struct RestoredPartition {
        pub id: PartitionId,
        pub end: Offset,
        /// -1 if it has no record.
        pub newest_timestamp: i64,
    }

    /// The metadata that outlives the nodes. It stays the same while leaders and replicas move.
    pub struct Backup {
        pub brokers: u32,
        /// No partition has a later one.
        pub leader_epoch: LeaderEpoch,
        /// Users, ACLs, quotas, settings, producer ids and the ids of deleted topics.
        pub records: Vec<u8>,
        pub topics: Vec<TopicBackup>,
    }

    pub struct TopicBackup {
        pub id: TopicId,
        pub name: String,
        pub configs: Vec<(String, String)>,
        pub partitions: u32,
        pub replication_factor: u32,
    }
}

impl Restore {
    pub fn partition(&self, id: PartitionId) -> Option<&RestoredPartition> {
        let index = self.partitions.binary_search_by_key(&id, |it| it.id).ok()?;
        Some(&self.partitions[index])
    }
}

impl Backup {
    pub fn encode(&self) -> Vec<u8> {
        envelope::archive(self).to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Backup, EnvelopeError> {
        envelope::unarchive(bytes)
    }
}
