//! The blocks and indexes that one shard has read or is reading. It is apart from the logs' cache, so
//! that a read of history evicts no tail.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use lru::LruCache;
use ringmill_core::runtime::Tick;
use rustc_hash::FxBuildHasher;

use crate::format::Index;

/// Far more than an entry takes. It bounds their number, and so the searches here.
const BLOCK_OVERHEAD_BYTES: usize = 8 << 10;
const INDEX_OVERHEAD_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// The segment's.
    pub version: u64,
    /// The numbers of its first and last block. `None` is its index.
    pub blocks: Option<(usize, usize)>,
}

#[derive(Clone)]
pub enum Part {
    Index(Rc<Index>),
    Blocks(Bytes),
}

pub enum State {
    Loading,
    Loaded(Part),
    /// One reader is told, and the next tries again.
    Failed(String),
}

pub struct Entry {
    pub state: State,
    /// How many blocks were being read ahead when it was asked for. Whoever reaches its last block
    /// takes it.
    pub window: Option<usize>,
    bytes: usize,
    /// When it was loaded, or for an index when it was last used.
    touched_at: Tick,
}

/// A read needs a block and some indexes at once, so neither kind evicts the other.
pub struct Cache {
    blocks: Pool,
    indexes: Pool,
}

struct Pool {
    entries: LruCache<Key, Entry, FxBuildHasher>,
    capacity: usize,
    bytes: usize,
    /// For so long, nothing evicts what its reader has yet to come for. Otherwise many readers
    /// would evict each other's blocks, and none would get on.
    protection: Duration,
}

impl Part {
    pub fn into_index(self) -> Rc<Index> {
        let Part::Index(index) = self else { unreachable!("its key has no block") };
        index
    }

    pub fn into_blocks(self) -> Bytes {
        let Part::Blocks(bytes) = self else { unreachable!("its key has blocks") };
        bytes
    }
}

impl Cache {
    pub fn new(capacity: usize, protection: Duration) -> Cache {
        let pool = |capacity| Pool {
            entries: LruCache::unbounded_with_hasher(FxBuildHasher),
            capacity,
            bytes: 0,
            protection,
        };
        Cache { blocks: pool(capacity - capacity / 16), indexes: pool(capacity / 16) }
    }

    pub fn bytes(&self) -> usize {
        self.blocks.bytes + self.indexes.bytes
    }

    pub fn contains(&self, key: Key) -> bool {
        self.blocks.entries.contains(&key) || self.indexes.entries.contains(&key)
    }

    pub fn get(&mut self, key: Key, now: Tick) -> Option<&mut Entry> {
        let entry = self.pool(key).entries.get_mut(&key)?;
        if key.blocks.is_none() {
            entry.touched_at = now;
        }
        Some(entry)
    }

    /// Adds an entry that is loading, if there is room. Reads ahead may pin only half of the blocks.
    /// There is always room for an index, and for one block of any size.
    pub fn reserve(&mut self, key: Key, bytes: usize, window: usize, now: Tick) -> bool {
        let (pool, is_block) = (self.pool(key), key.blocks.is_some());
        let bytes = bytes + if is_block { BLOCK_OVERHEAD_BYTES } else { INDEX_OVERHEAD_BYTES };
        if is_block && window > 0 && pool.pinned_bytes(now) + bytes > pool.capacity / 2 {
            return false;
        }
        while pool.bytes + bytes > pool.capacity {
            match pool.entries.iter().rev().find(|&it| !pool.is_pinned(it, now)) {
                Some((&oldest, _)) => pool.remove(oldest),
                None if is_block && !pool.entries.is_empty() => return false,
                None => break,
            }
        }
        let entry = Entry { state: State::Loading, window: Some(window), bytes, touched_at: now };
        pool.entries.put(key, entry);
        pool.bytes += bytes;
        true
    }

    pub fn complete(&mut self, key: Key, state: State, now: Tick) {
        let entry = self.pool(key).entries.peek_mut(&key).expect("one that is loading stays");
        (entry.state, entry.touched_at) = (state, now);
    }

    pub fn remove(&mut self, key: Key) {
        self.pool(key).remove(key);
    }

    fn pool(&mut self, key: Key) -> &mut Pool {
        if key.blocks.is_some() { &mut self.blocks } else { &mut self.indexes }
    }
}

impl Pool {
    fn remove(&mut self, key: Key) {
        self.bytes -= self.entries.pop(&key).map_or(0, |entry| entry.bytes);
    }

    fn is_pinned(&self, (key, entry): (&Key, &Entry), now: Tick) -> bool {
        let is_wanted = entry.window.is_some() || key.blocks.is_none();
        matches!(entry.state, State::Loading)
            || is_wanted && now - entry.touched_at < self.protection
    }

    fn pinned_bytes(&self, now: Tick) -> usize {
        self.entries.iter().filter(|&it| self.is_pinned(it, now)).map(|(_, it)| it.bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK_BYTES: usize = 100_000;
    const PROTECTION: Duration = Duration::from_secs(1);

    fn load(cache: &mut Cache, key: Key, bytes: usize, window: usize, now: Tick) -> bool {
        let loaded = State::Loaded(Part::Blocks(Bytes::new()));
        cache.reserve(key, bytes, window, now).then(|| cache.complete(key, loaded, now)).is_some()
    }

    fn block(number: usize) -> Key {
        Key { version: 0, blocks: Some((number, number)) }
    }

    #[test]
    fn a_block_that_is_larger_than_the_cache_stays_beside_its_indexes() {
        let (mut cache, now) = (Cache::new(1000, PROTECTION), Tick::default());
        let indexes = [0, 1].map(|version| Key { version, blocks: None });
        for key in [indexes[0], block(0), indexes[1]] {
            assert!(load(&mut cache, key, BLOCK_BYTES, 0, now));
        }
        assert!([indexes[0], block(0), indexes[1]].iter().all(|&it| cache.get(it, now).is_some()));
    }

    #[test]
    fn a_block_gives_way_once_it_is_read_or_has_waited_too_long() {
        let (mut cache, now) = (Cache::new(5 * BLOCK_BYTES, PROTECTION), Tick::default());
        let mut count = |numbers: std::ops::Range<_>, window, now| {
            numbers.filter(|&it| load(&mut cache, block(it), BLOCK_BYTES, window, now)).count()
        };
        assert_eq!([count(0..9, 4, now), count(10..19, 0, now)], [2, 2]);
        assert_eq!(count(20..29, 0, now + PROTECTION), 4);
        cache.get(block(21), now).unwrap().window.take();
        assert!(load(&mut cache, block(30), BLOCK_BYTES, 0, now + PROTECTION));
        assert!(cache.get(block(21), now).is_none() && cache.bytes() <= 5 * BLOCK_BYTES);
    }
}
