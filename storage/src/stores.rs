//! One shard's stores, one for each log directory, and which of them holds each partition.

use std::{cell::RefCell, collections::BTreeMap, future::pending, io, rc::Rc};

use futures_util::future::{join_all, select_all};
use ringmill_core::{PartitionId, ShardId};
use rustc_hash::FxHashMap;

use crate::{Activity, LogSpec, StorageError, Store};

/// A directory goes by its position in the list that this was made from.
pub struct Stores {
    shard: ShardId,
    dirs: RefCell<Vec<Dir>>,
    dir_indexes: RefCell<FxHashMap<PartitionId, usize>>,
    /// For partitions that are about to be assigned.
    preferred_dirs: RefCell<FxHashMap<PartitionId, usize>>,
    /// Of the offline ones, so that no count goes back.
    past_activity: RefCell<Activity>,
}

struct Dir {
    /// `None` takes no logs, or is offline.
    store: Option<Rc<Store>>,
    partitions: usize,
    is_cordoned: bool,
}

impl Stores {
    /// `dir_indexes` has this shard's partitions that are in a directory already.
    pub fn new(
        shard: ShardId,
        stores: Vec<Option<Store>>,
        dir_indexes: impl Iterator<Item = (PartitionId, usize)>,
    ) -> Stores {
        let dir_indexes = FxHashMap::from_iter(dir_indexes);
        let dir = |store: Option<Store>| Dir {
            store: store.map(Rc::new),
            partitions: 0,
            is_cordoned: false,
        };
        let mut dirs = Vec::from_iter(stores.into_iter().map(dir));
        dir_indexes.values().for_each(|&dir_index| dirs[dir_index].partitions += 1);
        Stores {
            shard,
            dirs: RefCell::new(dirs),
            dir_indexes: RefCell::new(dir_indexes),
            preferred_dirs: RefCell::default(),
            past_activity: RefCell::default(),
        }
    }

    /// Those that are online.
    pub fn all(&self) -> Vec<Rc<Store>> {
        self.dirs.borrow().iter().filter_map(|dir| dir.store.clone()).collect()
    }

    pub fn activity(&self) -> Activity {
        self.all().iter().fold(*self.past_activity.borrow(), |sum, store| sum + store.activity())
    }

    pub fn is_any_running(&self) -> bool {
        self.dirs.borrow().iter().flat_map(|dir| &dir.store).any(|store| store.is_running())
    }

    pub fn dir_index_of(&self, id: PartitionId) -> Option<usize> {
        self.dir_indexes.borrow().get(&id).copied()
    }

    pub fn store_at(&self, dir_index: usize) -> Result<Rc<Store>, StorageError> {
        let store = self.dirs.borrow()[dir_index].store.clone();
        store.ok_or_else(|| StorageError::Offline("it has failed".into()))
    }

    /// A cordoned directory gets a new partition only if no other is online.
    pub fn set_cordoned(&self, is_cordoned: impl Fn(usize) -> bool) {
        let mut dirs = self.dirs.borrow_mut();
        dirs.iter_mut().enumerate().for_each(|(index, dir)| dir.is_cordoned = is_cordoned(index));
    }

    /// For a partition that is about to be opened.
    pub fn prefer(&self, id: PartitionId, dir_index: usize) {
        self.preferred_dirs.borrow_mut().insert(id, dir_index);
    }

    /// A new partition is assigned to a directory with room: its preferred one, or else the one
    /// that has the fewest.
    pub fn store_for(&self, id: PartitionId) -> Result<Rc<Store>, StorageError> {
        let mut dirs = self.dirs.borrow_mut();
        let dir_index = *self.dir_indexes.borrow_mut().entry(id).or_insert_with(|| {
            let preferred = self.preferred_dirs.borrow_mut().remove(&id);
            let rank = |&dir_index: &usize| {
                let Dir { store, partitions, is_cordoned } = &dirs[dir_index];
                let store = store.as_ref().filter(|store| store.is_running());
                let is_full = store.is_some_and(|store| store.is_full());
                (store.is_none(), *is_cordoned, is_full, preferred != Some(dir_index), *partitions)
            };
            // Shards start at different ones, or each one's first partition would share a disk.
            let order = (0..dirs.len()).map(|step| (step + self.shard.0) % dirs.len());
            let dir_index = order.min_by_key(rank).expect("there is a directory");
            dirs[dir_index].partitions += 1;
            dir_index
        });
        dirs[dir_index].store.clone().ok_or_else(|| StorageError::Offline("it has failed".into()))
    }

    /// Assigns those that are in no directory yet, and calls [`Store::prepare_logs`].
    pub async fn prepare_logs(&self, specs: Vec<LogSpec>) {
        let mut by_dir = BTreeMap::new();
        for spec in specs.into_iter().filter(|it| self.dir_index_of(it.id).is_none()) {
            let Ok(store) = self.store_for(spec.id) else { continue };
            by_dir.entry(self.dir_index_of(spec.id)).or_insert((store, Vec::new())).1.push(spec);
        }
        // After a failure they are opened like any others, which meets it again and reports it.
        join_all(by_dir.values().map(|(store, specs)| store.prepare_logs(specs))).await;
    }

    /// A failed directory keeps its files until the next start, and the partition stays assigned
    /// to it, so that no second copy is made meanwhile.
    pub async fn delete_log(&self, spec: &LogSpec) -> Result<(), StorageError> {
        self.preferred_dirs.borrow_mut().remove(&spec.id);
        let Some(dir_index) = self.dir_index_of(spec.id) else { return Ok(()) };
        let Some(store) = self.dirs.borrow()[dir_index].store.clone() else { return Ok(()) };
        store.delete_log(spec).await?;
        self.dir_indexes.borrow_mut().remove(&spec.id);
        self.dirs.borrow_mut()[dir_index].partitions -= 1;
        Ok(())
    }

    /// For a partition that moves to another shard. Gives its directory, for [`Stores::assign`] there.
    pub fn unassign(&self, id: PartitionId) -> Option<usize> {
        let dir_index = self.dir_indexes.borrow_mut().remove(&id)?;
        self.dirs.borrow_mut()[dir_index].partitions -= 1;
        Some(dir_index)
    }

    pub fn assign(&self, id: PartitionId, dir_index: usize) {
        assert!(self.dir_indexes.borrow_mut().insert(id, dir_index).is_none(), "it has one shard");
        self.dirs.borrow_mut()[dir_index].partitions += 1;
    }

    /// Completes when a directory has failed that is not yet marked offline.
    pub async fn next_failure(&self) -> (usize, StorageError) {
        let watch = |(dir_index, dir): (usize, &Dir)| {
            let store = dir.store.clone();
            Box::pin(async move {
                match store {
                    Some(store) => (dir_index, store.failure().await),
                    None => pending().await,
                }
            })
        };
        let first = select_all(self.dirs.borrow().iter().enumerate().map(watch));
        first.await.0
    }

    /// For a failure that another shard has met there.
    pub fn fail(&self, dir_index: usize, error: &StorageError) {
        let store = self.dirs.borrow()[dir_index].store.clone();
        store.inspect(|store| store.fail(&io::Error::other(error.to_string())));
    }

    /// Nothing is stored there from now on, also if only another shard has met its failure.
    pub fn mark_offline(&self, dir_index: usize) {
        let Some(store) = self.dirs.borrow_mut()[dir_index].store.take() else { return };
        self.past_activity.replace_with(|past| *past + store.activity());
        store.fail(&io::Error::other("it has failed"));
    }

    pub async fn close(&self) -> Result<(), StorageError> {
        join_all(self.all().iter().map(|store| store.close())).await.into_iter().collect()
    }
}
