//! The directories of partitions, in Kafka's layout: their names, identity and removal.

use std::{
    io,
    path::{Path, PathBuf},
};

use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, TopicId,
    runtime::{DirEntry, Disk},
};

use crate::{LogSpec, StorageError};

pub const LOG: &str = "log";
pub const OFFSET_INDEX: &str = "index";
pub const TIME_INDEX: &str = "timeindex";
const IDENTITY_FILE: &str = "partition.metadata";
const EPOCHS_FILE: &str = "leader-epoch-checkpoint";
const DELETED_SUFFIX: &str = "-delete";
const STRAY_SUFFIX: &str = "-stray";

pub fn partition_dir(root: &Path, spec: &LogSpec) -> PathBuf {
    root.join(partition_name(&spec.topic, spec.id.index))
}

pub fn partition_name(topic: &str, index: i32) -> String {
    format!("{topic}-{index}")
}

pub fn segment_file_name(base_offset: Offset, extension: &str) -> String {
    format!("{base_offset:020}.{extension}")
}

/// The base offset and length of each segment in a listing, in order.
pub fn segments(entries: &[DirEntry]) -> Vec<(Offset, u64)> {
    let segment = |entry: &DirEntry| {
        let base_offset = Offset(entry.name.split_once('.')?.0.parse().ok()?);
        (entry.name == segment_file_name(base_offset, LOG))
            .then_some((base_offset, entry.file_bytes?))
    };
    entries.iter().filter_map(segment).collect()
}

/// The topic that a partition directory belongs to, or `None` if it does not say.
pub async fn read_identity(disk: &dyn Disk, dir: &Path) -> Result<Option<TopicId>, StorageError> {
    let path = dir.join(IDENTITY_FILE);
    let Some(text) = disk.read_file(&path).await? else { return Ok(None) };
    let fields = java_properties::read(&text[..]).unwrap_or_default();
    let id = fields.get("topic_id").and_then(|id| id.trim().parse().ok());
    id.map(Some).ok_or_else(|| StorageError::damaged(path, "it names no topic id"))
}

/// Makes `dir` the directory of `id`, if it is not yet, and says whether it was. The directory
/// of another topic is moved aside for [`sweep`] to judge.
pub async fn claim(disk: &dyn Disk, dir: &Path, id: PartitionId) -> Result<bool, StorageError> {
    match read_identity(disk, dir).await? {
        Some(topic) if topic == id.topic => return Ok(true),
        Some(topic) => {
            drop(move_aside(disk, dir, PartitionId { topic, ..id }, STRAY_SUFFIX).await?)
        }
        None => {}
    }
    match disk.create_dir(dir).await {
        // A crash during creation leaves a directory with no records.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            if segments(&disk.list(dir).await?).iter().any(|&(_, bytes)| bytes > 0) {
                return Err(StorageError::damaged(dir, format!("{IDENTITY_FILE} is missing")));
            }
        }
        created => created?,
    }
    let identity = format!("version: 0\ntopic_id: {}", id.topic);
    disk.replace_file(&dir.join(IDENTITY_FILE), identity.into_bytes()).await?;
    Ok(false)
}

/// Creates a segment's three files. They last once the directory is synced.
pub async fn create_segment(disk: &dyn Disk, dir: &Path, base_offset: Offset) -> io::Result<()> {
    for extension in [LOG, OFFSET_INDEX, TIME_INDEX] {
        disk.write_end(&dir.join(segment_file_name(base_offset, extension)), 0, Vec::new()).await?;
    }
    Ok(())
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

/// Frees the directory's name at once. What it gives is safe to remove at leisure.
pub async fn mark_deleted(disk: &dyn Disk, dir: &Path, id: PartitionId) -> io::Result<PathBuf> {
    move_aside(disk, dir, id, DELETED_SUFFIX).await
}

async fn move_aside(
    disk: &dyn Disk,
    dir: &Path,
    id: PartitionId,
    suffix: &str,
) -> io::Result<PathBuf> {
    // The topic's name is left out, as it can fill a file name by itself.
    let aside = dir.with_file_name(format!("{}-{}{suffix}", id.topic, id.index));
    disk.rename(dir, &aside).await?;
    disk.sync_dir(dir.parent().expect("a partition is inside a log directory")).await?;
    Ok(aside)
}

/// Finishes the deletions that a crash interrupted, and gives the directories that are not ours.
///
/// `is_live` knows the names of the open logs' directories, by topic and index.
pub async fn sweep(
    disk: &dyn Disk,
    root: &Path,
    is_live: impl Fn(&str, i32) -> bool,
    was_deleted: impl Fn(TopicId) -> bool,
) -> io::Result<Vec<PathBuf>> {
    let mut strays = Vec::new();
    for entry in disk.list(root).await? {
        let name = entry.name.strip_suffix(STRAY_SUFFIX);
        let name = name.or(entry.name.strip_suffix(DELETED_SUFFIX)).unwrap_or(&entry.name);
        let partition = name.rsplit_once('-').and_then(|(a, b)| Some((a, b.parse().ok()?)));
        let Some((topic, index)) = partition else { continue };
        let in_use = name == entry.name && is_live(topic, index);
        if entry.file_bytes.is_some() || in_use {
            continue;
        }
        let dir = root.join(&entry.name);
        if entry.name.ends_with(DELETED_SUFFIX) && topic.parse().is_ok_and(&was_deleted) {
            disk.remove_dir(&dir).await?;
            continue;
        }
        match read_identity(disk, &dir).await {
            Ok(Some(topic)) if was_deleted(topic) => {
                disk.remove_dir(&mark_deleted(disk, &dir, PartitionId { topic, index }).await?)
                    .await?
            }
            _ => strays.push(dir),
        }
    }
    Ok(strays)
}
