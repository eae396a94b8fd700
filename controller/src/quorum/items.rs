//! Raft's own state, as the log file holds it and as peers send it. The `raft` crate's types are
//! protobuf, whose parser must never see bytes from outside.
//!
//! Every later release must read these layouts. To add a field, add a version.

use bytes::Bytes;
use raft::eraftpb::{self, EntryType, MessageType};
use ringmill_core::{BrokerId, UniqueId};

use crate::{
    metadata::Member,
    tagged::{payloads, tagged_enum},
};

tagged_enum! {
    pub enum Item {
        /// The first item of the file, and only that.
        (1, 2) => Snapshot(Snapshot),
        (2, 1) => HardState(HardState),
        /// Replaces any entries from its index on.
        (3, 2) => Entry(Entry),
        /// Follows the snapshot.
        (4, 1) => Owner(Owner),
    }
}

payloads! {
    pub struct Snapshot {
        /// Of the last entry that it covers.
        pub index: u64,
        pub term: u64,
        pub records: Vec<u8>,
    }

    /// Whose log this is. On another node or disk it would vote in the name of the old one.
    #[derive(Copy, Default)]
    pub struct Owner {
        pub raft_id: u64,
        pub node_id: BrokerId,
        pub directory_id: UniqueId,
    }

    pub struct HardState {
        pub term: u64,
        pub vote: u64,
        pub commit: u64,
    }

    pub struct Entry {
        pub index: u64,
        pub term: u64,
        pub changes_members: bool,
        pub records: Vec<u8>,
    }

    pub struct Message {
        /// The place in [`KINDS`].
        kind: u8,
        term: u64,
        log_term: u64,
        index: u64,
        commit: u64,
        commit_term: u64,
        reject: bool,
        reject_hint: u64,
        entries: Vec<Entry>,
        snapshot: Option<Snapshot>,
    }
}

const KINDS: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgSnapshot,
];

/// Encodes entries and then the hard state, whose commit index may point into them.
pub fn encode_entries_and_state(
    entries: &[eraftpb::Entry],
    state: &eraftpb::HardState,
    out: &mut Vec<u8>,
) {
    entries.iter().for_each(|entry| Item::Entry(entry.into()).encode(out));
    let &eraftpb::HardState { term, vote, commit, .. } = state;
    Item::HardState(HardState { term, vote, commit }).encode(out);
}

/// The crate parses the data of a change of members as it is proposed, so ours go in its context.
pub fn records_of(entry: &eraftpb::Entry) -> &Bytes {
    if entry.entry_type == EntryType::EntryNormal { &entry.data } else { &entry.context }
}

impl From<&Member> for Owner {
    fn from(&Member { raft_id, node_id, directory_id, .. }: &Member) -> Owner {
        Owner { raft_id, node_id, directory_id }
    }
}

impl From<HardState> for eraftpb::HardState {
    fn from(HardState { term, vote, commit }: HardState) -> Self {
        eraftpb::HardState { term, vote, commit, ..Default::default() }
    }
}

impl From<&eraftpb::Entry> for Entry {
    fn from(entry: &eraftpb::Entry) -> Entry {
        let changes_members = entry.entry_type != EntryType::EntryNormal;
        let records = records_of(entry).to_vec();
        Entry { index: entry.index, term: entry.term, changes_members, records }
    }
}

impl From<Entry> for eraftpb::Entry {
    fn from(Entry { index, term, changes_members, records }: Entry) -> Self {
        let (entry, records) =
            (eraftpb::Entry { index, term, ..Default::default() }, records.into());
        match changes_members {
            true => Self { entry_type: EntryType::EntryConfChange, context: records, ..entry },
            false => Self { data: records, ..entry },
        }
    }
}

impl Message {
    pub fn of(message: &eraftpb::Message) -> Option<Message> {
        let &eraftpb::Message {
            term,
            log_term,
            index,
            commit,
            commit_term,
            reject,
            reject_hint,
            ..
        } = message;
        let kind = KINDS.iter().position(|&kind| kind == message.msg_type)? as u8;
        let entries = message.entries.iter().map(Entry::from).collect();
        let snapshot = message.snapshot.as_ref().map(|snapshot| {
            let (point, records) = (snapshot.get_metadata(), snapshot.data.to_vec());
            Snapshot { index: point.index, term: point.term, records }
        });
        Some(Message {
            kind,
            term,
            log_term,
            index,
            commit,
            commit_term,
            reject,
            reject_hint,
            entries,
            snapshot,
        })
    }

    /// `None` if it is malformed. The caller sets the two ids, and adds the snapshot.
    pub fn unpack(self) -> Option<(eraftpb::Message, Option<Snapshot>)> {
        let Message {
            kind,
            term,
            log_term,
            index,
            commit,
            commit_term,
            reject,
            reject_hint,
            entries,
            snapshot,
        } = self;
        let msg_type = *KINDS.get(usize::from(kind))?;
        let follows = |(entry, ahead): (&Entry, u64)| Some(entry.index) == index.checked_add(ahead);
        let has_snapshot = msg_type == MessageType::MsgSnapshot;
        if term == 0 || !entries.iter().zip(1..).all(follows) || has_snapshot != snapshot.is_some()
        {
            return None;
        }
        let entries = entries.into_iter().map(Into::into).collect();
        let message = eraftpb::Message {
            msg_type,
            term,
            log_term,
            index,
            commit,
            commit_term,
            reject,
            reject_hint,
            entries,
            ..Default::default()
        };
        Some((message, snapshot))
    }
}
