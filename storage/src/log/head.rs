//! The old end of a log: where it starts, and what compaction has made of it.
//!
//! Replacing this one file commits each deletion and each rewritten segment. The other files follow
//! afterwards, or at the next start, and a checkpoint is adjusted to it.

use std::{io, path::Path};

use ringmill_core::{
    Offset,
    envelope::EnvelopeError,
    runtime::{DirEntry, Disk},
};

use super::{
    checkpoint::Checkpoint,
    records,
    state::{LogState, Segment},
};
use crate::{
    StorageError,
    directory::{
        self, POSSIBLE_SEGMENT_FILES, SEGMENT_FILES, parse_segment_file_name, segment_file_name,
    },
};

pub const FILE: &str = "ringmill-head";
const REWRITTEN: &str = ".cleaned";
const DELETED: &str = ".deleted";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// Of what is read from this disk.
    pub start: Offset,
    /// The log's start, once it has been tiered. From there to `start`, only the bucket has records.
    pub remote_start: Option<Offset>,
    /// No record before this has an earlier one of its key.
    pub clean_end: Offset,
    /// The segments before this have been rewritten.
    pub compacted_end: Offset,
    /// Counts the rewritten segments. The files of the last may still have their temporary names.
    pub generation: u64,
}

#[derive(Default)]
pub struct Head {
    pub bounds: Bounds,
    /// All segments before `compacted_end`.
    pub compacted: Vec<Segment>,
}

impl Bounds {
    #[inline]
    pub fn log_start(self) -> Offset {
        self.remote_start.unwrap_or(self.start)
    }

    /// Adjusted to a recovered log, which may have been truncated, or have lost its head.
    pub fn fitted_to(self, point: &Checkpoint) -> Bounds {
        let bases = || point.segments.iter().map(|segment| segment.base_offset);
        let with_ends = point.segments.iter().zip(bases().skip(1));
        let last_with_gaps = with_ends.filter(|(it, _)| it.is_compacted).map(|it| it.1).max();
        let compacted_end = self.compacted_end.max(last_with_gaps.unwrap_or_default());
        let start = self.start.clamp(point.segments[0].base_offset, point.end_offset);
        Bounds {
            start,
            remote_start: self.remote_start.map(|it| it.min(start)),
            clean_end: self.clean_end.min(point.newest_segment().base_offset),
            compacted_end: compacted_end.min(point.newest_segment().base_offset),
            generation: self.generation,
        }
    }
}

/// The extension of a file that compaction is writing.
pub fn rewritten(extension: &str, generation: u64) -> String {
    format!("{extension}.{generation}{REWRITTEN}")
}

/// The extension of a file that is only waiting to be removed.
pub fn deleted(extension: &str) -> String {
    format!("{extension}{DELETED}")
}

pub fn is_temporary(extension: &str) -> bool {
    extension.ends_with(REWRITTEN) || extension.ends_with(DELETED)
}

impl Head {
    pub fn of(state: &LogState) -> Head {
        let is_compacted = |segment: &&Segment| segment.base_offset < state.bounds.compacted_end;
        let compacted = state.segments.iter().take_while(is_compacted).cloned().collect();
        Head { bounds: state.bounds, compacted }
    }

    /// It is fsynced on return.
    pub async fn write(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        disk.replace_file(&dir.join(FILE), records::encode_head(self)).await?;
        disk.sync_dir(dir).await
    }

    /// Reads the head, and finishes the changes to `entries` that it has committed.
    pub async fn recover(
        disk: &dyn Disk,
        dir: &Path,
        entries: &[DirEntry],
    ) -> Result<Head, StorageError> {
        let head = Head::find(disk, dir, entries).await?;
        let changes = head.unfinished(entries);
        if changes.is_empty() {
            return Ok(head);
        }
        // A killed process may have left the head without an fsync.
        disk.sync_dir(dir).await?;
        for (name, new_name) in changes {
            match new_name {
                Some(new_name) => disk.rename(&dir.join(name), &dir.join(new_name)).await?,
                None => disk.remove_file(&dir.join(name)).await?,
            }
        }
        disk.sync_dir(dir).await?;
        Ok(head)
    }

    /// A log that has lost nothing has no such file.
    pub async fn find(
        disk: &dyn Disk,
        dir: &Path,
        entries: &[DirEntry],
    ) -> Result<Head, StorageError> {
        let has_head = entries.iter().any(|entry| entry.name == FILE);
        if has_head { Head::read(disk, &dir.join(FILE)).await } else { Ok(Head::default()) }
    }

    async fn read(disk: &dyn Disk, path: &Path) -> Result<Head, StorageError> {
        let bytes = disk.read(path, 0..u64::MAX).await.map_err(StorageError::unreadable(path))?;
        records::decode_head(&bytes).map_err(|error| match error {
            EnvelopeError::Newer(version) => {
                StorageError::NewerFormat { path: path.into(), version }
            }
            _ => StorageError::damaged(
                path,
                format!(
                    "{error}; remove it and both checkpoints to start from the oldest record that \
                     is still on the disk, deleted or not"
                ),
            ),
        })
    }

    /// Each file that is to be renamed, or else removed.
    pub fn unfinished<'a>(&self, entries: &'a [DirEntry]) -> Vec<(&'a str, Option<String>)> {
        let is_replaced = |base: Offset| {
            base < self.bounds.compacted_end
                && self.compacted.binary_search_by_key(&base, |it| it.base_offset).is_err()
        };
        let on_disk = directory::segments(entries).into_iter().map(|(base, _)| base);
        let bases = on_disk.chain(self.compacted.iter().map(|segment| segment.base_offset));
        let first_kept =
            bases.filter(|&base| base <= self.bounds.start && !is_replaced(base)).max();
        let is_obsolete = |base: Offset| is_replaced(base) || Some(base) < first_kept;

        let change = |entry: &'a DirEntry| {
            let (base, extension) = parse_segment_file_name(&entry.name)?;
            let is_committed = |it: &&str| extension == rewritten(it, self.bounds.generation);
            let committed =
                SEGMENT_FILES.into_iter().find(is_committed).filter(|_| !is_obsolete(base));
            let is_in_the_way = is_temporary(extension)
                || POSSIBLE_SEGMENT_FILES.contains(&extension) && is_obsolete(base);
            is_in_the_way.then(|| (&*entry.name, committed.map(|it| segment_file_name(base, it))))
        };
        entries.iter().filter_map(change).collect()
    }
}
