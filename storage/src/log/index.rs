//! A segment's indexes, in Kafka's format.
//!
//! Entries stay in memory until the next checkpoint. Older ones are searched in the file, through
//! the page cache, so that memory does not grow with the log.

use std::{io, path::PathBuf};

use ringmill_core::runtime::Disk;

/// A search reads this many entries at once, when it has come that close.
pub const ENTRIES_PER_READ: u32 = 2048;

/// Entries of `N` bytes.
#[derive(Clone, Debug, Default)]
pub struct Index<const N: usize> {
    entries: u32,
    unwritten: Vec<[u8; N]>,
}

/// From a batch's last offset, relative to the segment, to the position where the batch starts.
pub type OffsetIndex = Index<8>;
/// From the largest timestamp so far to the relative last offset of the batch that has it.
pub type TimeIndex = Index<12>;

impl<const N: usize> Index<N> {
    /// One whose entries are all in a file of this length.
    pub fn in_file(bytes: u64) -> Self {
        Index::with_written_entries((bytes / N as u64) as u32)
    }

    pub(super) fn with_written_entries(entries: u32) -> Self {
        Index { entries, unwritten: Vec::new() }
    }

    /// Written or not.
    pub(super) fn entry_count(&self) -> u32 {
        self.entries
    }

    /// For a sparse index, whose entries are a key that rises and then a four-byte value.
    pub fn push(&mut self, key: u64, value: u32) {
        let mut entry = [0; N];
        entry[..N - 4].copy_from_slice(&key.to_be_bytes()[12 - N..]);
        entry[N - 4..].copy_from_slice(&value.to_be_bytes());
        self.push_entry(entry);
    }

    pub fn push_entry(&mut self, entry: [u8; N]) {
        self.unwritten.push(entry);
        self.entries += 1;
    }

    /// How many entries are in the file, and those that follow them.
    pub fn parts(&self) -> (u32, &[[u8; N]]) {
        (self.entries - self.unwritten.len() as u32, &self.unwritten)
    }

    pub fn size(&self) -> u64 {
        u64::from(self.entries) * N as u64
    }

    /// The position in the file, and the bytes that belong there.
    pub fn unwritten(&self) -> (u64, &[u8]) {
        let bytes = self.unwritten.as_flattened();
        (self.size() - bytes.len() as u64, bytes)
    }

    pub fn mark_all_written(&mut self) {
        self.unwritten = Vec::new();
    }

    /// Drops from memory what `earlier`, a copy of this index, has now written.
    pub fn mark_written(&mut self, earlier: &Self) {
        self.unwritten = self.unwritten.split_off(earlier.unwritten.len());
    }

    /// The key and value of the last entry whose key is at most `key`.
    pub fn floor<'a>(
        &self,
        disk: &'a dyn Disk,
        path: PathBuf,
        key: u64,
    ) -> impl Future<Output = io::Result<Option<(u64, u32)>>> + use<'a, N> {
        let in_memory = floor(&self.unwritten, key);
        let mut range = 0..self.parts().0;
        async move {
            let mut best = in_memory;
            while in_memory.is_none() && !range.is_empty() {
                let is_last_read = range.len() as u32 <= ENTRIES_PER_READ;
                let middle = range.start.midpoint(range.end);
                let probe = if is_last_read { range.clone() } else { middle..middle + 1 };
                let [start, end] = [probe.start, probe.end].map(|at| u64::from(at) * N as u64);
                let found = floor(disk.read(&path, start..end).await?.as_chunks::<N>().0, key);
                range =
                    if found.is_some() { probe.end..range.end } else { range.start..probe.start };
                best = found.or(best);
            }
            Ok(best)
        }
    }
}

fn floor<const N: usize>(entries: &[[u8; N]], key: u64) -> Option<(u64, u32)> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let count = entries.partition_point(|entry| number(&entry[..N - 4]) <= key);
    entries[..count].last().map(|entry| (number(&entry[..N - 4]), number(&entry[N - 4..]) as u32))
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use ringmill_core::runtime::sim::Simulation;

    use super::*;

    #[test]
    fn a_search_spans_the_file_and_memory() {
        let simulation = Simulation::new(1);
        let runtime = simulation.runtime();
        simulation.run(async move {
            let mut index = TimeIndex::default();
            (1..=10_000).for_each(|number| index.push(u64::from(number) * 10, number));
            let copy = index.clone();
            let file = copy.unwritten().1.to_vec();
            runtime.disk().write_end("/index".as_ref(), 0, file).await.unwrap();
            (10_001..=10_010).for_each(|number| index.push(u64::from(number) * 10, number));
            index.mark_written(&copy);
            assert_eq!(index.unwritten().0, 120_000);
            for key in (0..100_200).step_by(37) {
                let number = (key / 10).min(10_010);
                let expected = (number > 0).then_some((number * 10, number as u32));
                assert_eq!(
                    index.floor(runtime.disk(), "/index".into(), key).await.unwrap(),
                    expected
                );
            }
        });
    }
}
