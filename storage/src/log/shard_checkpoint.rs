//! The recovery points of a shard's busy logs, in one file, so that each is spared three fsyncs.
//!
//! An entry extends a log's own checkpoint within its newest segment, and names that checkpoint by
//! its id. It counts only while the log's file has that id. A truncation, a new directory and each
//! later checkpoint change the id, so a stale entry is harmless, whichever shard's file has it.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use ringmill_core::{PartitionId, envelope::EnvelopeError, runtime::Disk};

use super::{
    checkpoint::{Checkpoint, CheckpointId},
    records::{self, EntryHeader},
    state::LogState,
};
use crate::{StorageError, StoreConfig, directory};

const EXTENSION: &str = ".checkpoint";
/// An entry that has not been renewed for this many rounds is that of an idle log.
const IDLE_ROUNDS: u64 = 4;

#[derive(Default)]
pub struct ShardCheckpoint {
    /// A log has several only until it is opened, which shows the one that counts.
    entries: RefCell<BTreeMap<PartitionId, Vec<Entry>>>,
    round: Cell<u64>,
    is_unsaved: Cell<bool>,
    /// These stay on the disk until all shards have read them: the entries of logs that other
    /// shards open now, and the files of shards that no longer exist.
    foreign_logs: RefCell<Vec<PartitionId>>,
    former_files: RefCell<Vec<PathBuf>>,
    is_read_by_all: Cell<bool>,
}

struct Entry {
    header: EntryHeader,
    sealed: Vec<u8>,
    round: u64,
}

fn own_path(config: &StoreConfig) -> PathBuf {
    directory::shard_file(&config.dir, config.shard.0, EXTENSION)
}

impl ShardCheckpoint {
    /// The entries of all shards, for a look at a stopped broker's files.
    pub async fn read_all(disk: &dyn Disk, root: &Path) -> Result<ShardCheckpoint, StorageError> {
        let all = ShardCheckpoint::default();
        for (_, path) in directory::shard_files(disk, root, EXTENSION).await? {
            read(disk, &path, |header, sealed| _ = all.merge(header, sealed)).await?;
        }
        Ok(all)
    }

    /// Takes from all files the entries that this shard needs, to replay journals or to open its
    /// logs. `is_own` gives `None` for a partition that has left the broker.
    pub(crate) async fn load(
        &self,
        disk: &dyn Disk,
        config: &StoreConfig,
        is_own: impl Fn(PartitionId) -> Option<bool>,
    ) -> Result<(), StorageError> {
        let mut files = directory::shard_files(disk, &config.dir, EXTENSION).await?;
        files.sort_by_key(|&(shard, _)| shard != config.shard.0);
        self.is_unsaved.set(!files.is_empty());
        let mut has_adopted = false;
        for (shard, path) in files {
            let is_replayed_here = shard % config.shard_count == config.shard.0;
            let take = |header: EntryHeader, sealed: &[u8]| {
                match is_own(header.log) {
                    Some(true) => {}
                    Some(false) if is_replayed_here => {
                        self.foreign_logs.borrow_mut().push(header.log)
                    }
                    _ => return,
                }
                has_adopted |= self.merge(header, sealed) && shard != config.shard.0;
            };
            read(disk, &path, take).await?;
            if is_replayed_here && shard != config.shard.0 {
                self.former_files.borrow_mut().push(path);
            }
        }
        // Before the shard that had them may drop them.
        if has_adopted {
            self.save(disk, config).await?;
        }
        Ok(())
    }

    /// Says that all shards have opened their stores.
    pub(crate) fn note_read_by_all(&self) {
        self.is_read_by_all.set(true);
        self.foreign_logs.take().into_iter().for_each(|log| self.forget(log));
    }

    /// Says whether the entry was news.
    fn merge(&self, header: EntryHeader, sealed: &[u8]) -> bool {
        let mut all = self.entries.borrow_mut();
        let known = all.entry(header.log).or_default();
        known.retain(|it| it.header.base != header.base || it.header.end >= header.end);
        let is_new = known.iter().all(|it| it.header.base != header.base);
        known.extend(is_new.then(|| Entry { header, sealed: sealed.to_vec(), round: 0 }));
        is_new
    }

    /// A log's own checkpoint, advanced by the entry that extends it.
    pub(super) fn extended(&self, log: PartitionId, own: &Checkpoint) -> Option<Checkpoint> {
        let all = self.entries.borrow();
        let entry = all.get(&log)?.iter().find(|it| Some(it.header.base) == own.id)?;
        records::extend_checkpoint(own, &entry.sealed)
    }

    /// Takes `state` as it is now. Call the result once the log is fsynced up to there.
    pub(super) fn prepare<'a>(
        &'a self,
        log: PartitionId,
        base: CheckpointId,
        state: &LogState,
    ) -> impl FnOnce() + use<'a> {
        let header = EntryHeader { log, base, end: state.end_offset };
        let entry =
            Entry { header, sealed: records::encode_entry(header, state), round: self.round.get() };
        move || {
            self.entries.borrow_mut().insert(log, vec![entry]);
            self.is_unsaved.set(true);
        }
    }

    /// For a log that has a new checkpoint of its own, or is gone.
    pub(crate) fn forget(&self, log: PartitionId) {
        if self.entries.borrow_mut().remove(&log).is_some() {
            self.is_unsaved.set(true);
        }
    }

    /// Gives the logs that should take checkpoints of their own: the idle ones, and those with the
    /// largest entries until the rest fit `max_bytes`.
    pub(crate) fn end_round(&self, max_bytes: u64) -> Vec<PartitionId> {
        let (all, round) = (self.entries.borrow(), self.round.replace(self.round.get() + 1));
        let (mut leaving, mut busy): (Vec<_>, Vec<_>) =
            all.values().flatten().partition(|it| round - it.round >= IDLE_ROUNDS);
        busy.sort_by_key(|it| Reverse(it.sealed.len()));
        let mut bytes: u64 = busy.iter().map(|it| it.sealed.len() as u64).sum();
        for entry in busy {
            if bytes <= max_bytes {
                break;
            }
            bytes -= entry.sealed.len() as u64;
            leaving.push(entry);
        }
        leaving.iter().map(|it| it.header.log).collect()
    }

    /// The directory is not fsynced: after a power cut, the previous points are still true.
    pub(crate) async fn save(&self, disk: &dyn Disk, config: &StoreConfig) -> io::Result<()> {
        if self.is_read_by_all.get() {
            for path in self.former_files.take() {
                directory::unless_absent(disk.remove_file(&path).await)?;
            }
        }
        if !self.is_unsaved.replace(false) {
            return Ok(());
        }
        let bytes = {
            let all = self.entries.borrow();
            Vec::from_iter(all.values().flatten().map(|it| &it.sealed[..])).concat()
        };
        match bytes.is_empty() {
            true => directory::unless_absent(disk.remove_file(&own_path(config)).await),
            false => disk.replace_file(&own_path(config), bytes).await,
        }
    }
}

/// Passes on the entries before the first damaged one. All that they hold is also in the logs.
async fn read(
    disk: &dyn Disk,
    path: &Path,
    mut visit: impl FnMut(EntryHeader, &[u8]),
) -> Result<(), StorageError> {
    let bytes = disk.read_file(path).await.unwrap_or_else(|error| {
        tracing::warn!("{error}, so more of the logs is checked");
        None
    });
    let mut rest = bytes.as_deref().unwrap_or_default();
    while !rest.is_empty() {
        match records::take_entry(&mut rest) {
            Ok((header, sealed)) => visit(header, sealed),
            Err(EnvelopeError::Newer(version)) => {
                return Err(StorageError::NewerFormat { path: path.into(), version });
            }
            Err(error) => {
                tracing::warn!("{path:?} is damaged ({error}), so more of the logs is checked");
                break;
            }
        }
    }
    Ok(())
}
