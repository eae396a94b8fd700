//! Ranges of offsets that do not overlap, each with a value.

use std::{collections::BTreeMap, ops::Range};

/// With its part of the map's nodes.
const RUN_BYTES: usize = 96;

pub struct Runs<V> {
    /// By first offset: the end, and the value.
    runs: BTreeMap<i64, (i64, V)>,
    records: usize,
}

impl<V> Default for Runs<V> {
    fn default() -> Self {
        Runs { runs: BTreeMap::new(), records: 0 }
    }
}

pub fn size(offsets: &Range<i64>) -> usize {
    (offsets.end - offsets.start).max(0) as usize
}

impl<V: Copy + PartialEq> Runs<V> {
    pub fn records(&self) -> usize {
        self.records
    }

    pub fn count(&self) -> usize {
        self.runs.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.count() * RUN_BYTES
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<i64>, V)> {
        self.runs.iter().map(|(&start, &(end, value))| (start..end, value))
    }

    /// None of `offsets` may be there.
    pub fn insert(&mut self, offsets: Range<i64>, value: V) {
        debug_assert!(self.first_within(offsets.clone()).is_none() && !offsets.is_empty());
        self.records += size(&offsets);
        match self.runs.range_mut(..offsets.start).next_back() {
            Some((_, before)) if *before == (offsets.start, value) => before.0 = offsets.end,
            _ => drop(self.runs.insert(offsets.start, (offsets.end, value))),
        }
    }

    /// The first run that overlaps `offsets`, cut to them.
    pub fn first_within(&self, offsets: Range<i64>) -> Option<(Range<i64>, V)> {
        let (start, (end, value)) = self.find(&offsets)?;
        Some((start.max(offsets.start)..end.min(offsets.end), value))
    }

    /// As [`Runs::first_within`], and removes what it gives.
    pub fn take_first(&mut self, offsets: Range<i64>) -> Option<(Range<i64>, V)> {
        let (start, (end, value)) = self.find(&offsets)?;
        let taken = start.max(offsets.start)..end.min(offsets.end);
        match start < taken.start {
            true => self.runs.insert(start, (taken.start, value)),
            false => self.runs.remove(&start),
        };
        if taken.end < end {
            self.runs.insert(taken.end, (end, value));
        }
        self.records -= size(&taken);
        Some((taken, value))
    }

    /// Removes the runs whose value `is_wanted`.
    pub fn take_if(&mut self, is_wanted: impl Fn(&V) -> bool) -> Vec<(Range<i64>, V)> {
        let taken = self.runs.extract_if(.., |_, (_, value)| is_wanted(value));
        let taken = Vec::from_iter(taken.map(|(start, (end, value))| (start..end, value)));
        self.records -= taken.iter().map(|(offsets, _)| size(offsets)).sum::<usize>();
        taken
    }

    fn find(&self, offsets: &Range<i64>) -> Option<(i64, (i64, V))> {
        if offsets.is_empty() {
            return None;
        }
        let around = self.runs.range(..=offsets.start).next_back();
        let around = around.filter(|(_, (end, _))| *end > offsets.start);
        around.or_else(|| self.runs.range(offsets.clone()).next()).map(|(&at, &run)| (at, run))
    }
}
