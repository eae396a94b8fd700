//! What the frames of the log file hold: Raft's own state, around the controller's opaque bytes.
//!
//! Every later release must read these layouts. To add a field, add a version.

use raft::eraftpb::{Entry, EntryType, HardState};
use ringmill_core::{BrokerId, UniqueId};
use rkyv::{Archive, Deserialize, Serialize};

use crate::tagged::tagged_enum;

tagged_enum! {
    pub enum Item {
        /// The first item of the file, and only that.
        (1, 1) => Snapshot(SnapshotV1),
        (2, 1) => HardState(HardStateV1),
        /// Replaces any entries from its index on.
        (3, 1) => Entry(EntryV1),
    }
}

#[derive(Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct SnapshotV1 {
    /// Of the last entry that it covers.
    pub index: u64,
    pub term: u64,
    pub voters: Vec<VoterV1>,
    pub data: Vec<u8>,
}

/// A node that lost its disk has forgotten its votes, so the directory is part of who it is.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct VoterV1 {
    /// The `raft` crate's name for this pair of ids. Never zero, and never reused.
    pub raft_id: u64,
    pub node_id: BrokerId,
    pub directory_id: UniqueId,
}

#[derive(Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct HardStateV1 {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
}

#[derive(Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct EntryV1 {
    pub index: u64,
    pub term: u64,
    pub data: Vec<u8>,
}

/// Encodes entries and then the hard state, whose commit index may point into them.
pub fn encode_progress(entries: &[Entry], hard_state: &HardState, out: &mut Vec<u8>) {
    for entry in entries {
        assert_eq!(entry.entry_type, EntryType::EntryNormal, "the voters never change");
        let (index, term, data) = (entry.index, entry.term, entry.data.to_vec());
        Item::Entry(EntryV1 { index, term, data }).encode(out);
    }
    let &HardState { term, vote, commit, .. } = hard_state;
    Item::HardState(HardStateV1 { term, vote, commit }).encode(out);
}

impl From<HardStateV1> for HardState {
    fn from(HardStateV1 { term, vote, commit }: HardStateV1) -> HardState {
        HardState { term, vote, commit, ..HardState::default() }
    }
}

impl From<EntryV1> for Entry {
    fn from(EntryV1 { index, term, data }: EntryV1) -> Entry {
        Entry { index, term, data: data.into(), ..Entry::default() }
    }
}
