//! The transactions of one log: which hold readers back, and what a leader may append to them.

use std::collections::{BTreeSet, VecDeque};

use ringmill_core::{
    Offset, ProducerId,
    batch::{Marker, ProducerStamp},
    planted::Bug,
};

use super::{AppendError, Log, OffsetPosition, producers::ProducerView};

/// The transactions that a `read_committed` consumer must not enter yet.
#[derive(Default)]
pub struct Unstable {
    /// The first offset of each that is open.
    open: BTreeSet<Offset>,
    /// The first offset and the marker of those whose marker may still be truncated. Both rise.
    ended: VecDeque<(Offset, Offset)>,
}

impl Unstable {
    pub fn restore(open: impl Iterator<Item = Offset>, ended: Vec<(Offset, Offset)>) -> Unstable {
        Unstable { open: open.collect(), ended: ended.into() }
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

    /// Says whether there were any.
    pub fn forget_ended_before(&mut self, high_watermark: Offset) -> bool {
        self.ended.drain(..self.count_ended_before(high_watermark)).len() > 0
    }

    fn first_offset(&self, high_watermark: Offset) -> Option<Offset> {
        let ended = self.ended.get(self.count_ended_before(high_watermark)).map(|it| it.0);
        self.open.first().copied().into_iter().chain(ended).min()
    }

    fn count_ended_before(&self, offset: Offset) -> usize {
        self.ended.partition_point(|it| it.1 < offset)
    }
}

impl Log {
    /// `read_committed` consumers read up to here. Every transaction before it is decided for good.
    pub fn last_stable(&self) -> OffsetPosition {
        let high_watermark = self.high_watermark();
        let first_unstable = self.state.borrow().unstable.first_offset(high_watermark.offset);
        let error = i64::from(Bug::LastStableOffByOne.is_planted());
        match first_unstable.map(|first| (first + error).max(self.start_offset())) {
            Some(offset) if offset < high_watermark.offset => {
                OffsetPosition { offset, ..self.mark_at(offset) }
            }
            _ => high_watermark,
        }
    }

    /// Whether a transactional batch may be appended. The first of a transaction may only if its
    /// coordinator has vouched for it, and no marker has come since the log ended at `asked_at`.
    pub fn check_transactional(
        &self,
        stamp: ProducerStamp,
        asked_at: Option<Offset>,
    ) -> Result<(), AppendError> {
        self.state.borrow().producers.check_transactional(stamp, asked_at)
    }

    /// Whether a marker may be appended. One that `raises_epoch` cannot hit a later transaction.
    pub fn check_marker(&self, marker: Marker, raises_epoch: bool) -> Result<(), AppendError> {
        self.state.borrow().producers.check_marker(marker, raises_epoch)
    }

    pub fn producers(&self) -> Vec<(ProducerId, ProducerView)> {
        self.state.borrow().producers.views()
    }
}
