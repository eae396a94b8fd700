//! Kafka's `.txnindex` has no checksum, and a changed entry would show aborted records as
//! committed. So the checkpoint keeps a CRC-32C of each page of the file, and every read of it is
//! checked.

use std::{io, path::PathBuf, sync::Arc};

use ringmill_core::{
    Offset, crc,
    runtime::{Disk, is_shortage},
};

use super::{
    Log,
    aborts::{AbortIndex, ENTRY_BYTES},
    checkpoint::{Checkpoint, CheckpointOptions, FILE as CHECKPOINT_FILE},
};
use crate::directory::ABORT_INDEX;

/// Part of the checkpoint's format.
const PAGE_BYTES: usize = 128 * ENTRY_BYTES;
pub const PAGES_PER_READ: usize = 16;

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
        let is_intact =
            |(index, page): (usize, &[u8])| self.checksums.get(index) == Some(&crc::of(page));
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

    pub(super) fn lacks_checksums(&self) -> bool {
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
            *last = crc::append(*last, in_last_page);
        }
        checksums.extend(rest.chunks(PAGE_BYTES).map(crc::of));
        checksums.into()
    }

    /// Drops from memory what `earlier`, a copy of this index, has now written.
    pub(super) fn mark_written(&mut self, earlier: &AbortIndex) {
        self.checksums = earlier.checksums_when_written();
        self.entries.mark_written(&earlier.entries);
    }
}

/// Whether a read of the segment's index would fail. The caller keeps the files in place.
pub async fn abort_checksums_differ(log: &Log, base: Offset) -> io::Result<bool> {
    let (disk, path) = (log.shared.runtime.disk(), log.segments.path(base, ABORT_INDEX));
    let file = log.segments.state().segment_of(base).aborts.file(disk, path);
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
pub async fn reset_abort_checksums(log: &Log, base: Offset, entries: &[u8]) -> io::Result<()> {
    let checksums = Arc::from_iter(entries.chunks(PAGE_BYTES).map(crc::of));
    log.segments.set_abort_checksums(base, Arc::clone(&checksums));
    let disk = log.shared.runtime.disk();
    let Ok(Some(mut point)) = Checkpoint::read(disk, &log.dir().join(CHECKPOINT_FILE)).await else {
        return Ok(());
    };
    let mut segments = point.segments.iter_mut().filter(|it| it.base_offset == base);
    match segments.find(|it| it.aborts.entries.size() == entries.len() as u64) {
        Some(segment) => segment.aborts.checksums = checksums,
        None => return Ok(()),
    }
    point.write(disk, log.dir(), CheckpointOptions { epochs: false, fallback: false }).await
}
