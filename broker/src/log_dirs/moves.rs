//! The log directories that operators have asked for, until the replicas are there.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
};

use ringmill_core::{PartitionId, throttle::Throttle};

/// Of replicas that are not here yet. Beyond it, an earlier wish is forgotten.
const MAX_PREFERENCES: usize = 50_000;

pub struct RequestedDirs {
    moves: Mutex<BTreeMap<PartitionId, usize>>,
    /// By name, since the topic need not exist yet.
    preferences: Mutex<BTreeMap<(String, i32), usize>>,
    changed: (flume::Sender<()>, flume::Receiver<()>),
    pub throttle: Throttle,
}

impl Default for RequestedDirs {
    fn default() -> RequestedDirs {
        let (moves, preferences, throttle) = Default::default();
        RequestedDirs { moves, preferences, changed: flume::bounded(1), throttle }
    }
}

impl RequestedDirs {
    /// Replaces an earlier request. One for the replica's own directory thus cancels a move.
    pub fn request_move(&self, id: PartitionId, dir_index: usize) {
        if lock(&self.moves).insert(id, dir_index) != Some(dir_index) {
            _ = self.changed.0.try_send(());
        }
    }

    /// A later request stays.
    pub fn end_move(&self, id: PartitionId, dir_index: usize) {
        let mut moves = lock(&self.moves);
        if moves.get(&id) == Some(&dir_index) {
            moves.remove(&id);
        }
    }

    pub fn target_of(&self, id: PartitionId) -> Option<usize> {
        lock(&self.moves).get(&id).copied()
    }

    pub fn moves(&self) -> BTreeMap<PartitionId, usize> {
        lock(&self.moves).clone()
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.1.is_empty()
    }

    /// Only one task may wait.
    pub async fn until_changed(&self) {
        _ = self.changed.1.recv_async().await;
    }

    pub fn prefer(&self, topic: &str, index: i32, dir_index: usize) {
        let mut preferences = lock(&self.preferences);
        if preferences.len() >= MAX_PREFERENCES {
            preferences.pop_first();
        }
        preferences.insert((topic.to_owned(), index), dir_index);
    }

    pub fn take_preference(&self, topic: &str, index: i32) -> Option<usize> {
        let mut preferences = lock(&self.preferences);
        if preferences.is_empty() { None } else { preferences.remove(&(topic.to_owned(), index)) }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
