//! Keeps the shards that share a disk from multiplying its fsyncs.
//!
//! Each shard gets only a part of the batches, so left alone it would write as many rounds as a lone
//! shard does, each with less in it. One whose rounds are small, though they gather many batches, takes
//! turns with the others. A producer that waits for each answer is never held up.

use std::time::Duration;

use ringmill_core::runtime::Tick;

use crate::{Durability, log::Shared};

/// With fewer in a round, waiting is unlikely to gather more.
const MIN_BATCHES: u64 = 8;
/// A round of this size is worth its fsync.
const MAX_BYTES: u64 = 64 << 10;
/// From the start of one round to that of the next.
const LONGEST_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Pacing {
    /// As they were at the end of the last round: the disk's rounds, and this store's batches.
    rounds: u64,
    batches: u64,
    not_before: Option<Tick>,
}

impl Pacing {
    pub fn note_round(&mut self, shared: &Shared, bytes: u64, start: Tick, took: Duration) {
        let rounds = shared.config.peers.note_round();
        let turns = rounds - std::mem::replace(&mut self.rounds, rounds);
        let all_batches = shared.activity.borrow().batches;
        let batches = all_batches - std::mem::replace(&mut self.batches, all_batches);
        let gives_way = turns > 1
            && batches >= MIN_BATCHES
            && bytes < MAX_BYTES
            && shared.config.durability == Durability::Sync;
        // A busy lone shard fsyncs for about half of the time.
        let interval = (2 * took).saturating_mul(turns as u32).min(LONGEST_INTERVAL);
        self.not_before = gives_way.then(|| start + interval);
    }

    /// `None` if it may begin now.
    pub fn next_round(&mut self, shared: &Shared) -> Option<Tick> {
        self.not_before.take().filter(|&due| due > shared.runtime.recent())
    }
}
