//! What is remembered of refused batches, in bounded memory.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, Hash},
};

use rustc_hash::FxBuildHasher;

const MAX_MEMOS: usize = 10_000;

/// Keeps only a hash of each key, and forgets everything when it is full.
pub struct Memos<T>(BTreeMap<u64, T>);

impl<T> Default for Memos<T> {
    fn default() -> Self {
        Memos(BTreeMap::new())
    }
}

impl<T> Memos<T> {
    pub fn insert(&mut self, key: impl Hash, memo: T) {
        if self.0.len() >= MAX_MEMOS {
            self.0.clear();
        }
        self.0.insert(FxBuildHasher.hash_one(key), memo);
    }

    pub fn contains(&self, key: impl Hash) -> bool {
        !self.0.is_empty() && self.0.contains_key(&FxBuildHasher.hash_one(key))
    }

    pub fn remove(&mut self, key: impl Hash) -> Option<T> {
        self.0.remove(&FxBuildHasher.hash_one(key))
    }
}
