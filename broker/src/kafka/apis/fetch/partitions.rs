//! The partitions of a fetch or its session, and which of them a fetch must look at.
//!
//! In a large session, one that has had no news for a while is left out until its log says that it has
//! changed. So a fetch costs what its active partitions do.

use std::sync::Arc;

use indexmap::IndexMap;
use ringmill_core::Offset;
use ringmill_storage::IdleWatcher;

use super::read::{Outcome, PartitionData, PartitionRequest};
use crate::shard::{Shard, TopicKey};

/// A smaller session leaves none out, which spares its fetches a message when one wakes.
const MIN_PARTITIONS_TO_WATCH: usize = 16;
/// A partition is left out after this many fetches without news.
const IDLE_FETCHES: u8 = 2;

#[derive(Default)]
pub struct Partitions {
    /// Clients choose the keys, so the hash is keyed.
    all: IndexMap<(TopicKey, i32), CachedPartition>,
    /// Indexes into `all`, in the order in which they share a reply's bytes.
    active: Vec<usize>,
    /// With the index of the image that it began under.
    watcher: Option<(Arc<IdleWatcher>, u64)>,
}

pub struct CachedPartition {
    pub wanted: PartitionRequest,
    /// The high watermark, the last stable offset and the log start that the client was last told.
    told: Option<[Offset; 3]>,
    got_records: bool,
    is_active: bool,
    idle_fetches: u8,
}

impl Partitions {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn shrink(&mut self) {
        self.all.shrink_to(2 * self.count());
        self.active.shrink_to(2 * self.count());
    }

    pub fn insert(&mut self, key: (TopicKey, i32), wanted: PartitionRequest) {
        let entry = self.all.entry(key);
        let index = entry.index();
        entry
            .or_insert(CachedPartition {
                wanted,
                told: None,
                got_records: false,
                is_active: false,
                idle_fetches: 0,
            })
            .wanted = wanted;
        self.activate(index);
    }

    pub fn remove(&mut self, keys: impl Iterator<Item = (TopicKey, i32)>) {
        let mut gone = Vec::from_iter(keys.filter_map(|key| self.all.get_index_of(&key)));
        gone.sort_unstable();
        gone.dedup();
        if gone.is_empty() {
            return;
        }
        // The watcher knows them by their indexes, which are about to change.
        self.activate_all();
        let mut index = 0..;
        self.all.retain(|_, _| index.next().is_some_and(|it| gone.binary_search(&it).is_err()));
        self.active.retain_mut(|index| {
            gone.binary_search(index).map_err(|below| *index -= below).is_err()
        });
    }

    /// For a session's later fetches. New metadata may change any answer, so it ends the watch.
    pub fn watch(&mut self, shard: &Shard) {
        let image = shard.image_ref().index();
        if self.watcher.as_ref().is_some_and(|&(_, since)| since != image) {
            self.activate_all();
        }
        if self.watcher.is_none() && self.count() > MIN_PARTITIONS_TO_WATCH {
            self.watcher = Some((IdleWatcher::new(shard.runtime.random()), image));
        }
    }

    pub fn watcher(&self) -> Option<&Arc<IdleWatcher>> {
        self.watcher.as_ref().map(|(watcher, _)| watcher)
    }

    pub fn activate_changed(&mut self) {
        if let Some(watcher) = self.watcher().cloned() {
            watcher.take_changed().for_each(|index| self.activate(index));
        }
    }

    fn activate_all(&mut self) {
        if self.watcher.take().is_some() {
            (0..self.count()).for_each(|index| self.activate(index));
        }
    }

    fn activate(&mut self, index: usize) {
        let entry = &mut self.all[index];
        entry.idle_fetches = 0;
        if !std::mem::replace(&mut entry.is_active, true) {
            self.active.push(index);
        }
    }

    /// Each with its key for the watcher, if it is to be watched.
    pub fn active(
        &self,
    ) -> impl Iterator<Item = (&(TopicKey, i32), &PartitionRequest, Option<usize>)> {
        self.active.iter().map(|&index| {
            let (key, entry) = self.all.get_index(index).expect("it is in the session");
            (key, &entry.wanted, (entry.idle_fetches >= IDLE_FETCHES).then_some(index))
        })
    }

    /// Given the outcome of each that is active, gives those that the client must hear of.
    pub fn changes(
        &mut self,
        outcomes: Vec<Outcome>,
        is_incremental: bool,
    ) -> Vec<(&TopicKey, i32, Outcome)> {
        let mut changes = Vec::new();
        for (&index, outcome) in self.active.iter().zip(outcomes) {
            let (entry, found) = (&mut self.all[index], outcome.as_ref().ok());
            let bounds = found
                .map(|found| [found.high_watermark.offset, found.last_stable, found.log_start]);
            entry.got_records = found.is_some_and(|found| found.records.bytes > 0);
            let is_changed = std::mem::replace(&mut entry.told, bounds) != bounds;
            let is_news =
                is_changed || entry.got_records || found.is_none_or(PartitionData::redirects);
            entry.idle_fetches = if is_news { 0 } else { entry.idle_fetches.saturating_add(1) };
            entry.is_active = !found.is_some_and(|found| found.is_watched);
            if is_news || !is_incremental {
                changes.push((index, outcome));
            }
        }
        let all = &self.all;
        self.active.retain(|&index| all[index].is_active);
        // Those that got records go to the back, so that none starves.
        self.active.sort_by_key(|&index| all[index].got_records);
        let named = |(index, outcome)| {
            let ((topic, partition), _) = all.get_index(index).expect("it is in the session");
            (topic, *partition, outcome)
        };
        changes.into_iter().map(named).collect()
    }
}
