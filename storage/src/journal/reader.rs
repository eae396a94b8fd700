//! Finds and reads the journals that an earlier process left.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use ringmill_core::{
    PartitionId,
    batch::Batch,
    envelope::EnvelopeError,
    runtime::{Access, BLOCK_BYTES, Disk},
};

use super::{
    JOURNAL_DIR,
    format::{self, FIRST_ROUND, FileHeader, MAX_ROUND_BYTES, ROUND_HEADER_BYTES, RoundHeader},
    parse_file_name,
};
use crate::{
    Durability, StorageError,
    log::Shared,
    window::{Window, align_up},
};

const READ_BYTES: u64 = 2 << 20;

pub struct FoundFile {
    pub path: PathBuf,
    pub number: usize,
    pub header: FileHeader,
}

/// By the shard that wrote them, each shard's files oldest first.
pub type Found = BTreeMap<usize, Vec<FoundFile>>;

/// The journals that this shard is to replay.
pub async fn find(shared: &Shared) -> Result<Found, StorageError> {
    let (disk, config) = (shared.runtime.disk(), &shared.config);
    let dir = config.dir.join(JOURNAL_DIR);
    disk.ensure_dir(&dir).await?;
    find_in(disk, &dir, |shard| shard % config.shard_count == config.shard.0).await
}

/// Passes on each batch in the journals of all shards, for a look at a stopped broker's files.
pub async fn read_journals(
    disk: &dyn Disk,
    root: &Path,
    mut visit: impl FnMut(PartitionId, &Batch<'_>),
) -> Result<(), StorageError> {
    if disk.list(root).await?.iter().all(|entry| entry.name != JOURNAL_DIR) {
        return Ok(());
    }
    for files in find_in(disk, &root.join(JOURNAL_DIR), |_| true).await?.values() {
        let apply = async |id, batches: &[u8], _| {
            Batch::all(batches).for_each(|batch| visit(id, &batch));
            Ok(())
        };
        read(disk, files, apply).await?;
    }
    Ok(())
}

async fn find_in(
    disk: &dyn Disk,
    dir: &Path,
    is_wanted: impl Fn(usize) -> bool,
) -> Result<Found, StorageError> {
    let mut found = Found::new();
    for entry in disk.list(dir).await? {
        let Some((shard, number)) = parse_file_name(&entry.name) else { continue };
        if !is_wanted(shard) {
            continue;
        }
        let path = dir.join(entry.name);
        disk.wait_for_writers(&path).await?;
        let file = disk.open_direct(&path, Access::Read).await?;
        let header = match FileHeader::decode(&file.read_at(0, BLOCK_BYTES).await?) {
            Ok(header) => header,
            Err(EnvelopeError::Newer(version)) => {
                return Err(StorageError::NewerFormat { path, version });
            }
            Err(error) => return Err(damaged(path, error)),
        };
        found.entry(shard).or_default().push(FoundFile { path, number, header });
    }
    found.values_mut().for_each(|files| files.sort_by_key(|file| file.header.generation));
    Ok(found)
}

/// Passes each entry of one shard's journal to `apply`, in order. Says whether a round was torn.
///
/// A bad round is damage if a later round calls it fsynced. Otherwise it is where the journal ends.
pub async fn read(
    disk: &dyn Disk,
    files: &[FoundFile],
    mut apply: impl AsyncFnMut(PartitionId, &[u8], Durability) -> Result<(), StorageError>,
) -> Result<bool, StorageError> {
    let mut is_torn = false;
    let mut previous: Option<(&FoundFile, u64)> = None;
    for found in files {
        let predecessor =
            previous.filter(|(file, _)| file.header.generation + 1 == found.header.generation);
        // Files are filled in order, so behind an empty one the first block tells enough.
        let is_likely_spare = predecessor.is_some_and(|(_, end)| end == FIRST_ROUND);
        let read_bytes = if is_likely_spare { BLOCK_BYTES as u64 } else { READ_BYTES };
        let file = disk.open_direct(&found.path, Access::Read).await?;
        let mut window = Window::new(&*file, file.length().await?, read_bytes);

        let mut end = FIRST_ROUND;
        while let Some((round, bytes)) = round_at(&mut window, found, end).await? {
            let mut entries = &bytes[ROUND_HEADER_BYTES..];
            if let Some((file, found_end)) = predecessor
                && found_end < round.previous_file_end
            {
                return Err(bad_round(file, found_end));
            }
            while !entries.is_empty() {
                let (id, batches) =
                    format::take_entry(&mut entries).ok_or_else(|| bad_round(found, end))?;
                apply(id, batches, found.header.durability).await?;
            }
            end += align_up(round.length as u64);
        }
        if !is_likely_spare {
            for position in (end..=end + MAX_ROUND_BYTES).step_by(BLOCK_BYTES).skip(1) {
                let later = round_at(&mut window, found, position).await?;
                if later.is_some_and(|(round, _)| round.fsynced_end > end) {
                    return Err(bad_round(found, end));
                }
            }
        }
        let header = window.get(end, ROUND_HEADER_BYTES).await?;
        if header.and_then(|it| RoundHeader::decode(it, found.header.salt, end)).is_some() {
            tracing::warn!("ending {:?} at byte {end}: its last round is torn", found.path);
            is_torn = true;
        }
        previous = Some((found, end));
    }
    Ok(is_torn)
}

/// The intact round at `position`, with all its bytes.
async fn round_at<'a>(
    window: &'a mut Window<'_>,
    file: &FoundFile,
    position: u64,
) -> io::Result<Option<(RoundHeader, Cow<'a, [u8]>)>> {
    let header = window.get(position, ROUND_HEADER_BYTES).await?;
    let Some(header) =
        header.and_then(|bytes| RoundHeader::decode(bytes, file.header.salt, position))
    else {
        return Ok(None);
    };
    let Some(round) = window.get(position, header.length).await? else { return Ok(None) };
    if format::crc_matches(round) {
        return Ok(Some((header, round.into())));
    }
    // The last round would otherwise pass for a torn one.
    Ok(format::corrected(round).map(|round| {
        tracing::warn!("a byte of {:?} has changed, in the round at byte {position}", file.path);
        (header, round.into())
    }))
}

fn bad_round(file: &FoundFile, position: u64) -> StorageError {
    damaged(file.path.clone(), format!("the fsynced round at byte {position} is bad"))
}

fn damaged(path: PathBuf, reason: impl std::fmt::Display) -> StorageError {
    let remedy =
        "restore it, or move that shard's journal files away to start without their records";
    StorageError::damaged(path, format!("{reason}; {remedy}"))
}
