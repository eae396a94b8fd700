//! A controller's entry in the quorum, and what stays of it when its log is replaced.

use ringmill_core::{BrokerId, UniqueId};

use super::{Endpoint, MetadataVersions};

/// A member's directory id starts with this much of its data directory's.
const SHARED_ID_BYTES: usize = 8;

/// A controller. A node that lost its disk has forgotten its votes, so it is a new member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The `raft` crate's name for it. Zero only in a placeholder.
    pub raft_id: u64,
    pub node_id: BrokerId,
    pub directory_id: UniqueId,
    pub endpoint: Endpoint,
    /// Otherwise it only follows the log.
    pub is_voter: bool,
    /// Its settings list no other controller, so without its disk it would bootstrap a cluster.
    pub bootstraps_alone: bool,
    pub versions: MetadataVersions,
}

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
