//! The transactions of one log that hold the last stable offset back.

use std::collections::{BTreeSet, VecDeque};

use ringmill_core::Offset;

/// The transactions that a `read_committed` consumer must not enter yet.
#[derive(Default)]
pub struct UnstableTransactions {
    /// The first offset of each that is open.
    open: BTreeSet<Offset>,
    /// The first offset and the marker of those whose marker may still be truncated. Both rise.
    ended: VecDeque<(Offset, Offset)>,
}

impl UnstableTransactions {
    pub fn restore(
        open: impl Iterator<Item = Offset>,
        ended: Vec<(Offset, Offset)>,
    ) -> UnstableTransactions {
        UnstableTransactions { open: open.collect(), ended: ended.into() }
    }

    pub fn ended(&self) -> Vec<(Offset, Offset)> {
        self.ended.iter().copied().collect()
    }

    pub fn begin(&mut self, first: Offset) {
        self.open.insert(first);
    }

    /// Gives the first offset of the oldest that stays open.
    pub fn end(&mut self, first: Offset, marker: Offset) -> Option<Offset> {
        self.open.remove(&first);
        // One that lies within this one no longer matters.
        self.ended.truncate(self.ended.partition_point(|it| it.0 < first));
        self.ended.push_back((first, marker));
        self.open.first().copied()
    }

    pub fn forget(&mut self, first: Offset) {
        self.open.remove(&first);
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.open.first().copied()
    }

    /// Says whether there were any.
    pub fn complete_before(&mut self, high_watermark: Offset) -> bool {
        self.ended.drain(..self.count_ended_before(high_watermark)).len() > 0
    }

    pub fn first_offset(&self, high_watermark: Offset) -> Option<Offset> {
        let ended = self.ended.get(self.count_ended_before(high_watermark)).map(|it| it.0);
        self.open.first().copied().into_iter().chain(ended).min()
    }

    fn count_ended_before(&self, offset: Offset) -> usize {
        self.ended.partition_point(|it| it.1 < offset)
    }
}
