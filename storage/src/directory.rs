//! The directories of partitions, in Kafka's layout: their names, identity and removal.

use std::{
    io,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, TopicId,
    runtime::{DirEntry, Disk},
};

use crate::{LogSpec, StorageError};

pub const JOURNAL_DIR: &str = "ringmill-journal";
pub const LOG: &str = "log";
pub const OFFSET_INDEX: &str = "index";
pub const TIME_INDEX: &str = "timeindex";
pub const ABORT_INDEX: &str = "txnindex";
/// Every segment is created with these.
pub const SEGMENT_FILES: [&str; 3] = [LOG, OFFSET_INDEX, TIME_INDEX];
pub const POSSIBLE_SEGMENT_FILES: [&str; 4] = [LOG, OFFSET_INDEX, TIME_INDEX, ABORT_INDEX];
const IDENTITY_FILE: &str = "partition.metadata";
const EPOCHS_FILE: &str = "leader-epoch-checkpoint";
pub const DELETED_SUFFIX: &str = "-delete";
pub const STRAY_SUFFIX: &str = "-stray";
pub const NEW_SUFFIX: &str = "-new";
/// Of a tiered log that is about to take its predecessor's name.
pub const RESTART_SUFFIX: &str = "-restart";
pub const FUTURE_SUFFIX: &str = "-future";
pub const MOVED_SUFFIX: &str = "-moved";
const DAMAGED_SUFFIX: &str = "-damaged";
/// Says why a log that may look sound must not be opened.
pub const DAMAGE_FILE: &str = "ringmill-damage";

pub fn partition_dir(root: &Path, spec: &LogSpec) -> PathBuf {
    root.join(partition_name(&spec.topic, spec.id.index))
}

pub fn partition_name(topic: &str, index: i32) -> String {
    format!("{topic}-{index}")
}

/// A file that a shard keeps beside its journal.
pub fn shard_file(root: &Path, shard: usize, extension: &str) -> PathBuf {
    root.join(JOURNAL_DIR).join(format!("{shard}{extension}"))
}

/// Each [`shard_file`] of one kind, with its shard.
pub async fn shard_files(
    disk: &dyn Disk,
    root: &Path,
    extension: &str,
) -> io::Result<Vec<(usize, PathBuf)>> {
    let dir = root.join(JOURNAL_DIR);
    let entries = match disk.list(&dir).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?,
    };
    let parse = |name: &str| Some((name.strip_suffix(extension)?.parse().ok()?, dir.join(name)));
    Ok(entries.iter().filter_map(|entry| parse(&entry.name)).collect())
}

/// Runs changes to directories, a few at a time. A failure interrupts none of the others.
pub async fn run_all(
    concurrency: usize,
    work: impl Iterator<Item: Future<Output = io::Result<()>>>,
) -> io::Result<()> {
    let outcomes = stream::iter(work).buffer_unordered(concurrency);
    outcomes.fold(Ok(()), async |first, next| first.and(next)).await
}

pub fn segment_file_name(base_offset: Offset, extension: &str) -> String {
    format!("{base_offset:020}.{extension}")
}

/// The base offset in the name of a segment's file, and all that follows its first dot.
pub fn parse_segment_file_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let base_offset = Offset(digits.parse().ok()?);
    (name == segment_file_name(base_offset, extension)).then_some((base_offset, extension))
}

/// For a log without a checkpoint, where only its indexes tell a lost oldest segment from a deleted
/// one. The deletions that the head has committed must be finished.
pub fn check_oldest_segment<'a>(
    dir: &Path,
    names: impl Iterator<Item = &'a String>,
) -> Result<(), StorageError> {
    let files = names.filter_map(|name| parse_segment_file_name(name));
    let files = files.filter(|(_, extension)| SEGMENT_FILES.contains(extension));
    match files.map(|(base, extension)| (base, extension != LOG)).min() {
        Some((base, true)) => Err(StorageError::damaged(
            dir.join(segment_file_name(base, LOG)),
            "it is missing, though its indexes are there",
        )),
        _ => Ok(()),
    }
}

/// The base offset and length of each segment in a listing, in order.
pub fn segments(entries: &[DirEntry]) -> Vec<(Offset, u64)> {
    let segment = |entry: &DirEntry| match parse_segment_file_name(&entry.name)? {
        (base_offset, LOG) => Some((base_offset, entry.file_bytes?)),
        _ => None,
    };
    entries.iter().filter_map(segment).collect()
}

/// The topic that a partition directory belongs to, or `None` if it does not say.
pub async fn read_identity(disk: &dyn Disk, dir: &Path) -> Result<Option<TopicId>, StorageError> {
    let path = dir.join(IDENTITY_FILE);
    let text = disk.read_file(&path).await.map_err(StorageError::unreadable(&path))?;
    let Some(text) = text else { return Ok(None) };
    let text = String::from_utf8_lossy(&text);
    let id =
        text.lines().find_map(|line| line.trim().strip_prefix("topic_id:")?.trim().parse().ok());
    id.map(Some).ok_or_else(|| StorageError::damaged(path, "it names no topic id"))
}

/// Makes `dir` the directory of `id`, if it is not yet, and says whether it was. The directory
/// of another topic is renamed as a stray, for the next start to clean up.
pub async fn ensure_partition_dir(
    disk: &dyn Disk,
    dir: &Path,
    id: PartitionId,
) -> Result<bool, StorageError> {
    match read_identity(disk, dir).await? {
        Some(topic) if topic == id.topic => return Ok(true),
        Some(topic) => {
            drop(rename_with_suffix(disk, dir, PartitionId { topic, ..id }, STRAY_SUFFIX).await?)
        }
        None => {}
    }
    match disk.create_dir(dir).await {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            clear_unfinished(disk, dir).await?
        }
        created => created?,
    }
    write_identity(disk, dir, id).await?;
    Ok(false)
}

pub async fn write_identity(disk: &dyn Disk, dir: &Path, id: PartitionId) -> io::Result<()> {
    disk.replace_file(&dir.join(IDENTITY_FILE), identity(id)).await
}

fn identity(id: PartitionId) -> Vec<u8> {
    format!("version: 0\ntopic_id: {}", id.topic).into_bytes()
}

/// Fills the directory of an empty log under a name with `suffix`, and gives that. The caller renames
/// it to `dir`.
pub async fn stage_partition_dir(
    disk: &dyn Disk,
    (dir, id): (&Path, PartitionId),
    suffix: &str,
    base_offset: Offset,
    mut files: Vec<(String, Vec<u8>)>,
) -> io::Result<PathBuf> {
    files.insert(0, (IDENTITY_FILE.into(), identity(id)));
    files.extend(SEGMENT_FILES.map(|it| (segment_file_name(base_offset, it), Vec::new())));
    let staging = suffixed_name(dir, id, suffix);
    disk.fill_dir(&staging, files).await.map(|()| staging)
}

/// A crash during creation leaves a directory with no records. Its empty segment may have another
/// base offset than the new log's, and would later pass for a part of that log.
async fn clear_unfinished(disk: &dyn Disk, dir: &Path) -> Result<(), StorageError> {
    let entries = disk.list(dir).await?;
    if segments(&entries).iter().any(|&(_, bytes)| bytes > 0) {
        return Err(StorageError::damaged(dir, format!("{IDENTITY_FILE} is missing")));
    }
    for entry in entries.iter().filter(|entry| parse_segment_file_name(&entry.name).is_some()) {
        disk.remove_file(&dir.join(&entry.name)).await?;
    }
    Ok(disk.sync_dir(dir).await?)
}

/// Creates a segment's three files. They last once the directory is fsynced.
pub async fn create_segment(disk: &dyn Disk, dir: &Path, base_offset: Offset) -> io::Result<()> {
    for extension in SEGMENT_FILES {
        disk.write_end(&dir.join(segment_file_name(base_offset, extension)), 0, Vec::new()).await?;
    }
    Ok(())
}

/// For a change to one of [`POSSIBLE_SEGMENT_FILES`]. An index without entries may not exist.
pub fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Writes the epochs for Kafka's tools. Recovery takes them from the checkpoint and the batches.
pub async fn write_epochs(
    disk: &dyn Disk,
    dir: &Path,
    epochs: &[(LeaderEpoch, Offset)],
) -> io::Result<()> {
    let lines: String = epochs.iter().map(|(epoch, start)| format!("{epoch} {start}\n")).collect();
    let text = format!("0\n{}\n{lines}", epochs.len());
    disk.replace_file(&dir.join(EPOCHS_FILE), text.into_bytes()).await
}

/// Makes a log refuse to open, where it might otherwise pass for a shorter, sound one.
pub async fn note_damage(disk: &dyn Disk, dir: &Path, reason: &str) -> io::Result<()> {
    disk.write_end(&dir.join(DAMAGE_FILE), 0, reason.into()).await?;
    disk.sync_dir(dir).await
}

/// Frees the directory's name at once. What it gives is safe to remove at leisure.
pub async fn mark_deleted(disk: &dyn Disk, dir: &Path, id: PartitionId) -> io::Result<PathBuf> {
    match rename_with_suffix(disk, dir, id, DELETED_SUFFIX).await {
        // The removal of an earlier one has failed.
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
            disk.remove_dir(&suffixed_name(dir, id, DELETED_SUFFIX)).await?;
            rename_with_suffix(disk, dir, id, DELETED_SUFFIX).await
        }
        moved => moved,
    }
}

/// Keeps a damaged directory under another name, which it gives. `None` if an earlier one has that
/// name: unless the replica has been in the ISR since, that one has more records.
pub async fn mark_damaged(
    disk: &dyn Disk,
    dir: &Path,
    id: PartitionId,
) -> io::Result<Option<PathBuf>> {
    match disk.list(&suffixed_name(dir, id, DAMAGED_SUFFIX)).await {
        Ok(_) => Ok(None),
        Err(_) => rename_with_suffix(disk, dir, id, DAMAGED_SUFFIX).await.map(Some),
    }
}

/// Where [`mark_damaged`] keeps a partition.
pub fn damaged_dir(root: &Path, id: PartitionId) -> PathBuf {
    root.join(format!("{}-{}{DAMAGED_SUFFIX}", id.topic, id.index))
}

/// Removes the directories that were renamed as damaged, and are no longer needed.
pub async fn remove_damaged(
    disk: &dyn Disk,
    root: &Path,
    is_replaced: impl Fn(PartitionId) -> bool,
) -> io::Result<()> {
    for entry in disk.list(root).await? {
        if parse_suffixed_name(&entry.name, DAMAGED_SUFFIX).is_some_and(&is_replaced) {
            let dir = root.join(entry.name);
            disk.remove_dir(&dir).await?;
            tracing::info!("removed {dir:?}, which is no longer needed");
        }
    }
    Ok(())
}

/// The topic's name is left out, as it can fill a file name by itself.
fn suffixed_name(dir: &Path, id: PartitionId, suffix: &str) -> PathBuf {
    dir.with_file_name(format!("{}-{}{suffix}", id.topic, id.index))
}

pub fn parse_suffixed_name(name: &str, suffix: &str) -> Option<PartitionId> {
    let (topic, index) = name.strip_suffix(suffix)?.rsplit_once('-')?;
    Some(PartitionId { topic: topic.parse().ok()?, index: index.parse().ok()? })
}

/// One attempt to move a log to another log directory. It names the future log, and the original
/// once that is retired, so that neither is ever paired with what another attempt has left.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MoveId {
    pub partition: PartitionId,
    pub number: u64,
}

impl MoveId {
    pub fn dir(self, root: &Path, suffix: &str) -> PathBuf {
        let MoveId { partition: PartitionId { topic, index }, number } = self;
        root.join(format!("{topic}-{index}.{number:016x}{suffix}"))
    }

    pub fn parse(name: &str, suffix: &str) -> Option<MoveId> {
        let (partition, number) = name.strip_suffix(suffix)?.rsplit_once('.')?;
        let number = u64::from_str_radix(number, 16).ok()?;
        Some(MoveId { partition: parse_suffixed_name(partition, "")?, number })
    }
}

async fn rename_with_suffix(
    disk: &dyn Disk,
    dir: &Path,
    id: PartitionId,
    suffix: &str,
) -> io::Result<PathBuf> {
    let renamed = suffixed_name(dir, id, suffix);
    disk.rename(dir, &renamed).await?;
    disk.sync_dir(dir.parent().expect("a partition is inside a log directory")).await?;
    Ok(renamed)
}
