//! The log file's contents in memory, where the `raft` crate reads them without waiting.

use raft::{
    GetEntriesContext, RaftState, Storage, StorageError,
    eraftpb::{ConfState, Entry, HardState, Snapshot},
};

use super::items::{self, Item, SnapshotV1, VoterV1};

#[derive(Default)]
pub struct Store {
    pub voters: Vec<VoterV1>,
    pub hard_state: HardState,
    snapshot_index: u64,
    snapshot_term: u64,
    /// Those after the snapshot.
    entries: Vec<Entry>,
}

impl Store {
    pub fn founding(voters: Vec<VoterV1>) -> Store {
        Store { voters, ..Store::default() }
    }

    /// Rebuilds the store from the bodies of the file's frames, and gives the snapshot's data too.
    /// Refuses what the `raft` crate would panic on.
    pub fn recover(bodies: &[&[u8]]) -> Result<(Store, Vec<u8>), String> {
        let frames: Result<Vec<_>, _> = bodies.iter().map(|body| Item::decode_all(body)).collect();
        let mut items = frames.map_err(|error| error.to_string())?.into_iter().flatten();
        let Some(Item::Snapshot(SnapshotV1 { index, term, voters, data })) = items.next() else {
            return Err("it does not start with a snapshot".to_owned());
        };
        let mut store =
            Store { snapshot_index: index, snapshot_term: term, ..Store::founding(voters) };
        for item in items {
            match item {
                Item::Snapshot(_) => return Err("it has a second snapshot".to_owned()),
                Item::HardState(hard_state) => store.hard_state = hard_state.into(),
                Item::Entry(entry) if store.can_append(entry.index) => store.append(entry.into()),
                Item::Entry(entry) => return Err(format!("entry {} is out of order", entry.index)),
            }
        }
        let HardState { commit, term, .. } = store.hard_state;
        let last_term = store.entries.last().map_or(store.snapshot_term, |entry| entry.term);
        if !(store.snapshot_index..=store.last()).contains(&commit) || term < last_term {
            return Err(format!("term {term} and commit index {commit} do not fit its entries"));
        }
        Ok((store, data))
    }

    pub fn snapshot_index(&self) -> u64 {
        self.snapshot_index
    }

    pub fn append(&mut self, entry: Entry) {
        assert!(self.can_append(entry.index));
        self.entries.truncate(self.position(entry.index));
        self.entries.push(entry);
    }

    /// Forgets the entries up to `index`, which is committed.
    pub fn trim(&mut self, index: u64) {
        self.snapshot_term = self.term(index).expect("a committed entry is stored");
        self.entries.drain(..self.position(index + 1));
        self.snapshot_index = index;
    }

    /// One frame body that holds all of the store. `data` stands for the trimmed entries.
    pub fn encode(&self, data: Vec<u8>) -> Vec<u8> {
        let (index, term, voters) = (self.snapshot_index, self.snapshot_term, self.voters.clone());
        let mut body = Vec::new();
        Item::Snapshot(SnapshotV1 { index, term, voters, data }).encode(&mut body);
        items::encode_progress(&self.entries, &self.hard_state, &mut body);
        body
    }

    fn can_append(&self, index: u64) -> bool {
        index > self.snapshot_index.max(self.hard_state.commit) && index - 1 <= self.last()
    }

    fn last(&self) -> u64 {
        self.snapshot_index + self.entries.len() as u64
    }

    fn position(&self, index: u64) -> usize {
        (index - self.snapshot_index - 1) as usize
    }
}

impl Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let voters = self.voters.iter().map(|voter| voter.raft_id).collect();
        Ok(RaftState::new(self.hard_state.clone(), ConfState { voters, ..ConfState::default() }))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.snapshot_index {
            return Err(StorageError::Compacted.into());
        }
        let mut entries = self.entries[self.position(low)..self.position(high)].to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index < self.snapshot_index {
            return Err(StorageError::Compacted.into());
        }
        if index == self.snapshot_index {
            return Ok(self.snapshot_term);
        }
        Ok(self.entries.get(self.position(index)).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.snapshot_index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    /// Raft asks for this only to send it to a peer, and a sole voter has none.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
