//! What stays the same when a controller's log is replaced, and when one image follows another.

use ringmill_core::UniqueId;

use super::{Broker, Image, Member, MetadataVersions, Partition, Topic};

/// A member's directory id starts with this much of its data directory's.
const SHARED_ID_BYTES: usize = 8;

impl Member {
    pub fn is_in_directory(&self, directory_id: UniqueId) -> bool {
        self.directory_id.0[..SHARED_ID_BYTES] == directory_id.0[..SHARED_ID_BYTES]
    }

    /// The same node and data directory with another log, which the quorum takes for a new disk.
    pub(crate) fn with_new_log(&self, random: u64) -> Member {
        let mut directory_id = self.directory_id;
        directory_id.0[SHARED_ID_BYTES..].copy_from_slice(&random.to_be_bytes());
        Member { raft_id: Member::raft_id_of(directory_id), directory_id, ..self.clone() }
    }

    /// Holds the place of a voter that a recovery has removed, until its node is back.
    pub(crate) fn placeholder(&self) -> Member {
        let (directory_id, versions) = (UniqueId::NONE, MetadataVersions::SUPPORTED);
        Member { raft_id: 0, directory_id, is_voter: false, versions, ..self.clone() }
    }

    pub fn is_placeholder(&self) -> bool {
        self.raft_id == 0
    }

    pub(crate) fn raft_id_of(directory_id: UniqueId) -> u64 {
        u128::from_be_bytes(directory_id.0) as u64 | 1 << 63
    }
}

impl Image {
    /// Whether a running broker can go on from `earlier` to this. It cannot if the quorum has lost
    /// something that `earlier` has, or if a recovery has ended the brokers' registrations.
    pub(crate) fn follows(&self, earlier: &Image) -> bool {
        let is_later = |old: &Partition, new: &Partition| {
            new.partition_epoch >= old.partition_epoch && new.leader_epoch >= old.leader_epoch
        };
        let keeps_topic = |old: &Topic| match self.topic_by_id(old.id) {
            Some(new) => {
                new.partitions.len() >= old.partitions.len()
                    && old.partitions.iter().zip(&new.partitions).all(|(a, b)| is_later(a, b))
            }
            None => self.was_deleted(old.id),
        };
        let keeps_broker = |old: &Broker| {
            self.broker(old.id).is_none_or(|new| {
                (new.epoch, new.incarnation) == (old.epoch, old.incarnation)
                    || new.epoch > old.epoch && new.incarnation != UniqueId::NONE
            })
        };
        self.next_producer_id() >= earlier.next_producer_id()
            && earlier.topics().all(|topic| keeps_topic(topic))
            && !self.topics().any(|topic| earlier.was_deleted(topic.id))
            && earlier.brokers().all(keeps_broker)
    }
}
