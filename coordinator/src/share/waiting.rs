//! Ranges of records that are not to be delivered yet, by the time at which they are due.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range, time::Duration};

use ringmill_core::runtime::Tick;

use super::runs::size;

const COUNT_BITS: u32 = 5;
const LENGTH_BITS: u32 = 16;
const OFFSET_BITS: u32 = 63;
const TIME_BITS: u32 = u128::BITS - OFFSET_BITS - LENGTH_BITS - COUNT_BITS;

/// There may be millions, so each takes 16 bytes: the time in milliseconds, the first offset, the
/// length and the delivery count, in that order.
#[derive(Default)]
pub struct Waiting {
    heap: BinaryHeap<Reverse<u128>>,
    records: usize,
}

const fn mask(bits: u32) -> u128 {
    (1 << bits) - 1
}

fn offsets_of(packed: u128) -> Range<i64> {
    let start = (packed >> (COUNT_BITS + LENGTH_BITS) & mask(OFFSET_BITS)) as i64;
    start..start + (packed >> COUNT_BITS & mask(LENGTH_BITS)) as i64
}

impl Waiting {
    pub fn records(&self) -> usize {
        self.records
    }

    pub fn memory_bytes(&self) -> usize {
        self.heap.len() * size_of::<u128>()
    }

    pub fn push(&mut self, due: Tick, offsets: Range<i64>, count: u8) {
        self.records += size(&offsets);
        let due_ms = (due - Tick::default()).as_nanos().div_ceil(1_000_000).min(mask(TIME_BITS));
        for start in offsets.clone().step_by(mask(LENGTH_BITS) as usize) {
            let length = ((offsets.end - start) as u128).min(mask(LENGTH_BITS));
            let place = (due_ms << OFFSET_BITS | start as u128) << LENGTH_BITS | length;
            self.heap.push(Reverse(place << COUNT_BITS | u128::from(count).min(mask(COUNT_BITS))));
        }
    }

    pub fn first_due(&self) -> Option<Tick> {
        let ms = self.heap.peek()?.0 >> (u128::BITS - TIME_BITS);
        Some(Tick::default() + Duration::from_millis(ms as u64))
    }

    /// The first, due or not, with its delivery count.
    pub fn pop(&mut self) -> Option<(Range<i64>, u8)> {
        let Reverse(packed) = self.heap.pop()?;
        let offsets = offsets_of(packed);
        self.records -= size(&offsets);
        if self.heap.len() < self.heap.capacity() / 4 {
            self.heap.shrink_to(2 * self.heap.len() + 16);
        }
        Some((offsets, (packed & mask(COUNT_BITS)) as u8))
    }

    /// The ranges that end by `offset`, in order.
    pub fn take_before(&mut self, offset: i64) -> Vec<Range<i64>> {
        let mut taken = Vec::new();
        self.heap.retain(|it| {
            let offsets = offsets_of(it.0);
            let stays = offsets.end > offset;
            taken.extend((!stays).then_some(offsets));
            stays
        });
        self.records -= taken.iter().map(size).sum::<usize>();
        taken.sort_unstable_by_key(|it| it.start);
        taken
    }
}
