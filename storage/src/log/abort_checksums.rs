//! Kafka's `.txnindex` has no checksum, and a changed entry would show aborted records as committed.
//! So the checkpoint keeps a CRC-32C of each page of the file, and every read of it is checked.

use std::{io, ops::Range, path::PathBuf, sync::Arc};

use futures_channel::oneshot;
use ringmill_core::{
    Offset,
    runtime::{Disk, Priority, is_shortage},
};

use super::{
    Log, ReadError, Unavailable,
    aborts::{AbortIndex, ENTRY_BYTES},
    checkpoint::{Checkpoint, Extras, FILE as CHECKPOINT_FILE},
    damage::{IndexKind, rebuild_index},
};
use crate::directory::ABORT_INDEX;

/// Part of the checkpoint's format.
const PAGE_BYTES: usize = 128 * ENTRY_BYTES;
pub const PAGES_PER_READ: usize = 16;
/// A rebuild gives up if a checkpoint extends the file meanwhile.
const REBUILD_ATTEMPTS: usize = 3;

/// The entries that were in an index file at one moment.
pub struct CheckedFile<'a> {
    disk: &'a dyn Disk,
    path: PathBuf,
    bytes: usize,
    checksums: Arc<[u32]>,
}

impl CheckedFile<'_> {
    pub fn pages(&self) -> usize {
        self.bytes.div_ceil(PAGE_BYTES)
    }

    /// At most `count` pages.
    pub async fn read(&self, first: usize, count: usize) -> io::Result<Vec<u8>> {
        let (start, end) = (first * PAGE_BYTES, self.bytes.min((first + count) * PAGE_BYTES));
        let bytes = self.disk.read(&self.path, start as u64..end as u64).await?;
        let is_intact = |(index, page): (usize, &[u8])| {
            self.checksums.get(index) == Some(&crc32c::crc32c(page))
        };
        match bytes.len() == end - start && (first..).zip(bytes.chunks(PAGE_BYTES)).all(is_intact) {
            true => Ok(bytes),
            false => Err(io::Error::other(format!("{:?} does not match its checksum", self.path))),
        }
    }
}

impl AbortIndex {
    pub(super) fn file<'a>(&self, disk: &'a dyn Disk, path: PathBuf) -> CheckedFile<'a> {
        let bytes = self.entries.unwritten().0 as usize;
        CheckedFile { disk, path, bytes, checksums: self.checksums.clone() }
    }

    fn lacks_checksums(&self) -> bool {
        self.checksums.is_empty() && self.entries.unwritten().0 > 0
    }

    /// Those of the file once the unwritten entries are in it.
    pub(super) fn checksums_when_written(&self) -> Arc<[u32]> {
        let (position, bytes) = self.entries.unwritten();
        if bytes.is_empty() || self.lacks_checksums() {
            return self.checksums.clone();
        }
        let room = (position as usize).next_multiple_of(PAGE_BYTES) - position as usize;
        let (in_last_page, rest) = bytes.split_at(room.min(bytes.len()));
        let mut checksums = self.checksums.to_vec();
        if let Some(last) = checksums.last_mut() {
            *last = crc32c::crc32c_append(*last, in_last_page);
        }
        checksums.extend(rest.chunks(PAGE_BYTES).map(crc32c::crc32c));
        checksums.into()
    }

    /// Drops from memory what `earlier`, a copy of this index, has now written.
    pub(super) fn mark_written(&mut self, earlier: &AbortIndex) {
        self.checksums = earlier.checksums_when_written();
        self.entries.mark_written(&earlier.entries);
    }
}

impl Log {
    /// Derives from their segments the indexes within `offsets` that have no checksums yet.
    pub(super) async fn ensure_abort_checksums(
        &self,
        offsets: &Range<Offset>,
    ) -> Result<(), ReadError> {
        if self.first_without_checksums(offsets).is_none() {
            return Ok(());
        }
        // In a task, as a rebuild must not be dropped, and may outlast the request.
        let (log, offsets) = (self.this.upgrade().expect("it is borrowed"), offsets.clone());
        let (sender, outcome) = oneshot::channel();
        self.shared.runtime.spawn(Priority::Request, async move {
            _ = sender.send(log.derive_abort_indexes(&offsets).await);
        });
        outcome.await.unwrap_or(Err(Unavailable::Closed.into()))
    }

    async fn derive_abort_indexes(&self, offsets: &Range<Offset>) -> Result<(), ReadError> {
        let _turn = self.deriving_aborts.lock().await;
        let mut failures = 0;
        while let Some(base) = self.first_without_checksums(offsets) {
            // Until its repair, each retry of a consumer would read the whole segment again.
            if failures == REBUILD_ATTEMPTS || self.damaged_segments().contains(&base) {
                self.suspect(base);
                let path = self.segment_path(base, ABORT_INDEX);
                return Err(io::Error::other(format!("{path:?} cannot be checked")).into());
            }
            match rebuild_index(self, base, IndexKind::Aborts).await {
                Ok(true) => {}
                Ok(false) | Err(ReadError::OutOfRange) => failures += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn first_without_checksums(&self, offsets: &Range<Offset>) -> Option<Offset> {
        let state = self.state.borrow();
        let first = state.index_of(offsets.start.max(self.first_offset()));
        let mut segments = state.segments[first..].iter();
        let found = segments.find(|it| it.aborts.overlaps(offsets) && it.aborts.lacks_checksums());
        found.map(|it| it.base_offset)
    }

    /// Whether a read of the segment's index would fail. The caller keeps the files in place.
    pub(super) async fn abort_checksums_differ(&self, base: Offset) -> io::Result<bool> {
        let (disk, path) = (self.shared.runtime.disk(), self.segment_path(base, ABORT_INDEX));
        let file = self.state.borrow().segment_of(base).aborts.file(disk, path);
        for first in (0..file.checksums.len()).step_by(PAGES_PER_READ) {
            match file.read(first, PAGES_PER_READ).await {
                Ok(_) => {}
                Err(error) if is_shortage(&error) => return Err(error),
                Err(_) => return Ok(true),
            }
        }
        Ok(false)
    }

    /// For a file that has been rebuilt with these `entries`. The caller excludes the writer and
    /// all readers. An idle log takes no checkpoint, so the last one is amended.
    pub(super) async fn reset_abort_checksums(
        &self,
        base: Offset,
        entries: &[u8],
    ) -> io::Result<()> {
        let checksums = Arc::from_iter(entries.chunks(PAGE_BYTES).map(crc32c::crc32c));
        let index = self.state.borrow().index_of(base);
        self.state.borrow_mut().segments[index].aborts.checksums = Arc::clone(&checksums);
        let disk = self.shared.runtime.disk();
        let Ok(Some(mut point)) = Checkpoint::read(disk, &self.dir.join(CHECKPOINT_FILE)).await
        else {
            return Ok(());
        };
        let mut segments = point.segments.iter_mut().filter(|it| it.base_offset == base);
        match segments.find(|it| it.aborts.entries.size() == entries.len() as u64) {
            Some(segment) => segment.aborts.checksums = checksums,
            None => return Ok(()),
        }
        point.write(disk, &self.dir, Extras { epochs: false, fallback: false }).await
    }
}
