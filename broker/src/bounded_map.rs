//! A map of bounded size, for hints that may be forgotten.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, Hash},
};

use rustc_hash::FxBuildHasher;

const MAX_ENTRIES: usize = 10_000;

/// Keeps only a hash of each key, and forgets everything when it is full.
#[derive(Clone)]
pub struct BoundedMap<T>(BTreeMap<u64, T>);

impl<T> Default for BoundedMap<T> {
    fn default() -> Self {
        BoundedMap(BTreeMap::new())
    }
}

impl<T> BoundedMap<T> {
    pub fn merge(&mut self, mut other: BoundedMap<T>) {
        if self.0.len() + other.0.len() > MAX_ENTRIES {
            self.0.clear();
        }
        self.0.append(&mut other.0);
    }

    pub fn insert(&mut self, key: impl Hash, value: T) {
        if self.0.len() >= MAX_ENTRIES {
            self.0.clear();
        }
        self.0.insert(FxBuildHasher.hash_one(key), value);
    }

    pub fn contains(&self, key: impl Hash) -> bool {
        !self.0.is_empty() && self.0.contains_key(&FxBuildHasher.hash_one(key))
    }

    pub fn remove(&mut self, key: impl Hash) -> Option<T> {
        if self.0.is_empty() { None } else { self.0.remove(&FxBuildHasher.hash_one(key)) }
    }
}
