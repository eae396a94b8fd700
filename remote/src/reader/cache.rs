//! The blocks and indexes that one shard has read or is reading. It is apart from the logs' cache, so
//! that a read of history evicts no tail.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use lru::LruCache;
use ringmill_core::runtime::Tick;
use rustc_hash::FxBuildHasher;

use crate::format::Index;

/// For so long, nothing evicts what its reader has yet to come for. Otherwise many readers would
/// evict each other's blocks, and none would get on.
const PROTECTION: Duration = Duration::from_secs(5);
/// Far more than an entry takes. It bounds their number, and so the searches here.
const OVERHEAD_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// The segment's.
    pub version: u64,
    /// `None` is its index.
    pub block: Option<usize>,
}

#[derive(Clone)]
pub enum Part {
    Index(Rc<Index>),
    Block(Bytes),
}

pub enum State {
    Loading,
    Loaded(Part),
    /// One reader is told, and the next tries again.
    Failed(String),
}

pub struct Entry {
    pub state: State,
    /// How many blocks were being read ahead when it was asked for. The first reader takes it.
    pub window: Option<usize>,
    bytes: usize,
    changed_at: Tick,
}

pub struct Cache {
    entries: LruCache<Key, Entry, FxBuildHasher>,
    capacity: usize,
    bytes: usize,
}

impl Part {
    pub fn into_index(self) -> Rc<Index> {
        let Part::Index(index) = self else { unreachable!("its key has no block") };
        index
    }

    pub fn into_block(self) -> Bytes {
        let Part::Block(bytes) = self else { unreachable!("its key has a block") };
        bytes
    }
}

impl Entry {
    fn is_pinned(&self, now: Tick) -> bool {
        matches!(self.state, State::Loading)
            || self.window.is_some() && now - self.changed_at < PROTECTION
    }
}

impl Cache {
    pub fn new(capacity: usize) -> Cache {
        Cache { entries: LruCache::unbounded_with_hasher(FxBuildHasher), capacity, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&mut self, key: Key) -> Option<&mut Entry> {
        self.entries.get_mut(&key)
    }

    /// Adds an entry that is loading, if there is room. Reads ahead may pin only half of it.
    pub fn reserve(&mut self, key: Key, bytes: usize, window: usize, now: Tick) -> bool {
        let bytes = bytes + OVERHEAD_BYTES;
        if window > 0 && self.pinned_bytes(now) + bytes > self.capacity / 2 {
            return false;
        }
        while self.bytes + bytes > self.capacity && !self.entries.is_empty() {
            let oldest = self.entries.iter().rev().find(|(_, it)| !it.is_pinned(now));
            match oldest {
                Some((&key, _)) => self.remove(key),
                // Or a block as large as the cache could never be read beside its own index.
                None if self.bytes <= self.capacity / 2 => break,
                None => return false,
            }
        }
        let entry = Entry { state: State::Loading, window: Some(window), bytes, changed_at: now };
        self.entries.put(key, entry);
        self.bytes += bytes;
        true
    }

    pub fn complete(&mut self, key: Key, state: State, now: Tick) {
        let entry = self.entries.peek_mut(&key).expect("one that is loading stays");
        (entry.state, entry.changed_at) = (state, now);
    }

    pub fn remove(&mut self, key: Key) {
        self.bytes -= self.entries.pop(&key).map_or(0, |entry| entry.bytes);
    }

    fn pinned_bytes(&self, now: Tick) -> usize {
        self.entries.iter().filter(|(_, it)| it.is_pinned(now)).map(|(_, it)| it.bytes).sum()
    }
}
