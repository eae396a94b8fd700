//! The aborted transactions whose markers a segment holds, in Kafka's `.txnindex` format.
//!
//! A compacted segment has none, since compaction removes all aborted records.

use std::{io, ops::Range, path::PathBuf, sync::Arc};

use ringmill_core::{Offset, ProducerId, runtime::Disk};

use super::{abort_checksums::PAGES_PER_READ, index::Index};

pub const ENTRY_BYTES: usize = 34;
type Entry = [u8; ENTRY_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTxn {
    pub producer: ProducerId,
    pub first_offset: Offset,
    pub marker_offset: Offset,
    /// No transaction that ends later begins before this.
    pub(super) stable_offset: Offset,
}

#[derive(Clone, Debug, Default)]
pub struct AbortIndex {
    /// From the earliest first offset to the last marker. Most reads need look no further.
    pub(super) span_start: Offset,
    pub(super) span_end: Offset,
    pub entries: Index<ENTRY_BYTES>,
    /// Of each page of the file. Empty if an earlier release began the file.
    pub(super) checksums: Arc<[u32]>,
}

impl AbortedTxn {
    /// For a reader, who needs to know of no other transaction.
    pub fn new(producer: ProducerId, first_offset: Offset, marker_offset: Offset) -> AbortedTxn {
        AbortedTxn { producer, first_offset, marker_offset, stable_offset: first_offset }
    }

    pub(super) fn encode(self) -> Entry {
        let fields =
            [self.producer.0, self.first_offset.0, self.marker_offset.0, self.stable_offset.0];
        let mut entry = [0; ENTRY_BYTES];
        entry[2..].copy_from_slice(fields.map(i64::to_be_bytes).as_flattened());
        entry
    }

    pub(super) fn decode(entry: &Entry) -> AbortedTxn {
        let field = |index: usize| i64::from_be_bytes(entry[2..].as_chunks().0[index]);
        AbortedTxn {
            producer: ProducerId(field(0)),
            first_offset: Offset(field(1)),
            marker_offset: Offset(field(2)),
            stable_offset: Offset(field(3)),
        }
    }
}

impl AbortIndex {
    pub fn push(&mut self, aborted: AbortedTxn) {
        if self.entries.size() == 0 || aborted.first_offset < self.span_start {
            self.span_start = aborted.first_offset;
        }
        self.span_end = aborted.marker_offset + 1;
        self.entries.push_entry(aborted.encode());
    }

    pub(super) fn overlaps(&self, offsets: &Range<Offset>) -> bool {
        self.span_start < offsets.end && offsets.start < self.span_end
    }

    pub(super) fn within<'a>(
        &self,
        disk: &'a dyn Disk,
        path: PathBuf,
        offsets: Range<Offset>,
    ) -> impl Future<Output = io::Result<Vec<AbortedTxn>>> + use<'a> {
        let (unwritten, file) = (self.entries.parts().1, self.file(disk, path));
        let is_too_early =
            move |entry: &Entry| AbortedTxn::decode(entry).marker_offset < offsets.start;
        let mut recent = Vec::new();
        collect(&unwritten[unwritten.partition_point(is_too_early)..], &offsets, &mut recent);
        let pages = if unwritten.first().is_some_and(is_too_early) { 0 } else { file.pages() };
        async move {
            let (mut range, mut found) = (0..pages, Vec::new());
            while range.len() > PAGES_PER_READ {
                let middle = range.start.midpoint(range.end);
                let is_later = is_too_early(&file.read(middle, 1).await?.as_chunks().0[0]);
                range = if is_later { middle..range.end } else { range.start..middle };
            }
            for start in (range.start..pages).step_by(PAGES_PER_READ) {
                let entries = file.read(start, PAGES_PER_READ).await?;
                if !collect(entries.as_chunks().0, &offsets, &mut found) {
                    break;
                }
            }
            found.append(&mut recent);
            Ok(found)
        }
    }
}

/// Says whether later entries may overlap `offsets` too.
fn collect(entries: &[Entry], offsets: &Range<Offset>, found: &mut Vec<AbortedTxn>) -> bool {
    entries.iter().map(AbortedTxn::decode).all(|aborted| {
        if aborted.first_offset < offsets.end && aborted.marker_offset >= offsets.start {
            found.push(aborted);
        }
        aborted.stable_offset < offsets.end
    })
}
