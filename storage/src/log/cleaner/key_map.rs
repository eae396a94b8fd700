//! The last offset of each key in a stretch of a log, in a fixed amount of memory.
//!
//! A key is known by 96 bits of SipHash under a key that is drawn for each map. Nobody can aim at a
//! collision, and by chance a billion records meet one in a full map of 128 MiB once in 10^13
//! passes.

use ringmill_core::{Offset, runtime::Runtime};
use siphasher::sip128::SipHasher13;

use crate::CompactionBudget;

/// The hash, and the offset counted from one. All zero while it is free.
type Bucket = [u32; 4];

const BUCKETS_PER_TURN: usize = 4096;

pub struct KeyMap {
    hasher: SipHasher13,
    first: Offset,
    buckets: Vec<Bucket>,
    /// Always less than the free buckets, so that every search ends.
    room: usize,
}

impl KeyMap {
    /// For offsets from `first` on, of which there are `count`.
    pub async fn new(
        first: Offset,
        count: u64,
        budget: &CompactionBudget,
        runtime: &Runtime,
    ) -> KeyMap {
        let length = (budget.map_bytes / size_of::<Bucket>()).min(2 * count as usize).max(2);
        let room = ((length as f64 * budget.load_factor) as usize).clamp(1, length - 1);
        let hasher = SipHasher13::new_with_keys(runtime.random(), runtime.random());
        // Otherwise the first few keys would fault all pages in, which stalls the shard.
        let mut buckets = Vec::with_capacity(length);
        while buckets.len() < length {
            buckets.resize(length.min(buckets.len() + BUCKETS_PER_TURN), [0; 4]);
            runtime.yield_now().await;
        }
        KeyMap { hasher, first, buckets, room }
    }

    /// False if there is no room for it.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(number) = u32::try_from(offset.0 - self.first.0 + 1) else { return false };
        let (index, [a, b, c]) = self.find(key);
        if self.buckets[index][3] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.buckets[index] = [a, b, c, number];
        true
    }

    pub fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        let number = self.buckets[self.find(key).0][3];
        number > 0 && self.first + i64::from(number - 1) > offset
    }

    /// The bucket that has the key, or else the one that would get it.
    fn find(&self, key: &[u8]) -> (usize, [u32; 3]) {
        let (low, high) = self.hasher.hash(key).as_u64();
        let hash = [low as u32, (low >> 32) as u32, high as u32];
        let mut index = ((u128::from(high) * self.buckets.len() as u128) >> 64) as usize;
        loop {
            let [a, b, c, number] = self.buckets[index];
            if number == 0 || [a, b, c] == hash {
                return (index, hash);
            }
            index = if index + 1 == self.buckets.len() { 0 } else { index + 1 };
        }
    }
}
