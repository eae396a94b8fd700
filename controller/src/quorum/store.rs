//! The log file's contents in memory, where the `raft` crate reads them without waiting.

use std::sync::Arc;

use raft::{
    GetEntriesContext, RaftState, Storage, StorageError,
    eraftpb::{ConfState, Entry, HardState, Snapshot},
};

use super::items::{self, Item, Owner};
use crate::metadata::{Image, Member};

#[derive(Default)]
pub struct Store {
    pub owner: Owner,
    pub hard_state: HardState,
    /// As of the last entry that was applied.
    pub image: Arc<Image>,
    snapshot_index: u64,
    snapshot_term: u64,
    /// Those after the snapshot.
    entries: Vec<Entry>,
}

impl Store {
    pub fn starting_from(snapshot: &items::Snapshot) -> Result<Store, String> {
        let mut image = Image::default();
        image.apply(snapshot.index, &snapshot.records)?;
        let (snapshot_index, snapshot_term) = (snapshot.index, snapshot.term);
        Ok(Store { image: Arc::new(image), snapshot_index, snapshot_term, ..Store::default() })
    }

    /// Rebuilds the store from the bodies of the file's frames.
    /// Refuses what the `raft` crate would panic on.
    pub fn recover(bodies: &[&[u8]]) -> Result<Store, String> {
        let frames: Result<Vec<_>, _> = bodies.iter().map(|body| Item::decode_all(body)).collect();
        let frames = frames.map_err(|error| error.to_string())?;
        let mut items = frames.into_iter().flatten();
        let (Some(Item::Snapshot(snapshot)), Some(Item::Owner(owner))) =
            (items.next(), items.next())
        else {
            return Err("it does not start with a snapshot and its owner".to_owned());
        };
        let mut store = Store::starting_from(&snapshot)?;
        store.owner = owner;
        for item in items {
            match item {
                Item::HardState(hard_state) => store.hard_state = hard_state.into(),
                Item::Entry(entry) if store.can_append(entry.index) => store.append(entry.into()),
                Item::Entry(entry) => return Err(format!("entry {} is out of order", entry.index)),
                _ => return Err("it has a second snapshot or owner".to_owned()),
            }
        }
        let HardState { commit, term, .. } = store.hard_state;
        let last_term = store.entries.last().map_or(store.snapshot_term, |entry| entry.term);
        if !(store.snapshot_index..=store.last()).contains(&commit) || term < last_term {
            return Err(format!("term {term} and commit index {commit} do not fit its entries"));
        }
        Ok(store)
    }

    /// The applied entries after `index`, unless the snapshot has replaced some.
    pub fn applied_after(&self, index: u64) -> Option<&[Entry]> {
        let applied = self.image.index();
        (self.snapshot_index..=applied)
            .contains(&index)
            .then(|| &self.entries[self.position(index + 1)..self.position(applied + 1)])
    }

    pub fn unapplied(&self) -> &[Entry] {
        &self.entries[self.position(self.image.index() + 1)..]
    }

    /// The simulator checks by this line that no vote is ever forgotten.
    #[cfg(debug_assertions)]
    pub fn log_ballot(&self) {
        let HardState { term, vote, .. } = self.hard_state;
        tracing::debug!(voter = self.owner.raft_id, term, vote, "the stored ballot is");
    }

    pub fn snapshot_index(&self) -> u64 {
        self.snapshot_index
    }

    pub fn append(&mut self, entry: Entry) {
        assert!(self.can_append(entry.index));
        self.entries.truncate(self.position(entry.index));
        self.entries.push(entry);
    }

    /// Forgets the applied entries, and gives one frame body that holds all of the store.
    pub fn trim(&mut self) -> Vec<u8> {
        let snapshot = self.take_snapshot();
        self.entries.drain(..self.position(snapshot.index + 1));
        (self.snapshot_index, self.snapshot_term) = (snapshot.index, snapshot.term);
        let mut body = Vec::new();
        Item::Snapshot(snapshot).encode(&mut body);
        Item::Owner(self.owner).encode(&mut body);
        items::encode_entries_and_state(&self.entries, &self.hard_state, &mut body);
        body
    }

    fn take_snapshot(&self) -> items::Snapshot {
        let index = self.image.index();
        let term = self.term(index).expect("an applied entry is stored");
        items::Snapshot { index, term, records: self.image.snapshot() }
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
        Ok(RaftState::new(self.hard_state.clone(), conf_state(self.image.members())))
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

    /// Made anew, since a peer refuses one from before it was a member.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(for_raft(self.take_snapshot(), self.image.members()))
    }
}

pub fn for_raft(snapshot: items::Snapshot, members: &[Member]) -> Snapshot {
    let mut converted = Snapshot { data: snapshot.records.into(), ..Snapshot::default() };
    let point = converted.mut_metadata();
    (point.index, point.term) = (snapshot.index, snapshot.term);
    point.set_conf_state(conf_state(members));
    converted
}

pub fn conf_state(members: &[Member]) -> ConfState {
    let ids = |is_voter| {
        members
            .iter()
            .filter(|it| it.is_voter == is_voter && !it.is_placeholder())
            .map(|member| member.raft_id)
            .collect()
    };
    ConfState { voters: ids(true), learners: ids(false), ..ConfState::default() }
}
