//! Goes through a log directory at start, and removes what has left this broker.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use ringmill_core::{PartitionId, runtime::Disk};

use crate::{
    directory::{
        DELETED_SUFFIX, NEW_SUFFIX, RESTART_SUFFIX, STRAY_SUFFIX, mark_deleted,
        parse_suffixed_name, read_identity, run_all,
    },
    log::create_pending_dirs,
};

const CONCURRENT_DIRS: usize = 16;

/// What a log directory holds, once it is cleaned up.
#[derive(Debug, Default)]
pub struct LogDirContents {
    /// The partitions that belong here, and have a directory that says so.
    pub present: BTreeSet<PartitionId>,
    /// Those whose directory does not say whose it is, which is for recovery to decide.
    pub unnamed: Vec<PartitionId>,
    /// Directories that are not ours, in order.
    pub strays: Vec<PathBuf>,
}

enum DirKind {
    Present(PartitionId),
    Unnamed(PartitionId),
    Stray,
    /// An earlier process was removing it, or had not finished creating it.
    MarkedDeleted,
    /// Its partition was deleted, or has moved to other brokers.
    Gone(PartitionId),
}

/// Finishes or undoes each replacement of a tiered log that a crash has cut short. `name_of` gives
/// the directory's name of a partition that should be here.
pub async fn finish_restarts(
    disk: &dyn Disk,
    root: &Path,
    name_of: impl Fn(PartitionId) -> Option<String>,
) -> io::Result<()> {
    let entries = disk.list(root).await?;
    for entry in &entries {
        let Some(id) = parse_suffixed_name(&entry.name, RESTART_SUFFIX) else { continue };
        let staging = root.join(&entry.name);
        // The old one goes only once the new one is complete.
        match name_of(id).filter(|name| entries.iter().all(|it| it.name != *name)) {
            Some(name) => disk.rename(&staging, &root.join(name)).await?,
            None => disk.remove_dir(&staging).await?,
        }
        disk.sync_dir(root).await?;
    }
    Ok(())
}

/// Removes the directories of partitions that were deleted, or have moved to other brokers, and
/// creates those that new partitions were still waiting for.
///
/// `belongs` gives the id of a partition that should be here, by its topic's name and its index.
/// `may_delete` says whether the cluster knows a partition well enough to remove a copy of it.
pub async fn clean_up_log_dir(
    disk: &dyn Disk,
    root: &Path,
    belongs: impl Fn(&str, i32) -> Option<PartitionId>,
    may_delete: impl Fn(PartitionId) -> bool,
) -> io::Result<LogDirContents> {
    create_pending_dirs(disk, root, &belongs).await?;
    let entries = disk.list(root).await?.into_iter().filter(|entry| entry.file_bytes.is_none());
    let inspect = async |name: String| {
        let dir = root.join(&name);
        Some((classify(disk, &dir, &name, &belongs, &may_delete).await?, dir))
    };
    let mut kinds =
        stream::iter(entries.map(|entry| inspect(entry.name))).buffer_unordered(CONCURRENT_DIRS);
    let (mut contents, mut marked_deleted) = (LogDirContents::default(), Vec::new());
    let mut gone = BTreeMap::<_, Vec<_>>::new();
    while let Some(kind) = kinds.next().await {
        match kind {
            Some((DirKind::Present(id), _)) => drop(contents.present.insert(id)),
            Some((DirKind::Unnamed(id), _)) => contents.unnamed.push(id),
            Some((DirKind::Stray, dir)) => contents.strays.push(dir),
            Some((DirKind::MarkedDeleted, dir)) => marked_deleted.push(dir),
            Some((DirKind::Gone(id), dir)) => gone.entry(id).or_default().push(dir),
            None => {}
        }
    }
    contents.strays.sort();

    // Those marked deleted go first, as others may need their names. So may two copies of one
    // partition.
    run_all(CONCURRENT_DIRS, marked_deleted.iter().map(|dir| disk.remove_dir(dir))).await?;
    let remove = async |(id, copies): (PartitionId, Vec<PathBuf>)| {
        for dir in copies {
            disk.remove_dir(&mark_deleted(disk, &dir, id).await?).await?;
        }
        Ok(())
    };
    run_all(CONCURRENT_DIRS, gone.into_iter().map(remove)).await?;
    Ok(contents)
}

/// `None` for what is no partition's directory, or is for recovery to rename.
async fn classify(
    disk: &dyn Disk,
    dir: &Path,
    full_name: &str,
    belongs: impl Fn(&str, i32) -> Option<PartitionId>,
    may_delete: impl Fn(PartitionId) -> bool,
) -> Option<DirKind> {
    if parse_suffixed_name(full_name, NEW_SUFFIX).is_some() {
        return Some(DirKind::MarkedDeleted);
    }
    let deleted_name = full_name.strip_suffix(DELETED_SUFFIX);
    let name = deleted_name.or(full_name.strip_suffix(STRAY_SUFFIX)).unwrap_or(full_name);
    let (topic, index) = name.rsplit_once('-')?;
    let index = index.parse().ok()?;
    if deleted_name.is_some()
        && topic.parse().is_ok_and(|topic| may_delete(PartitionId { topic, index }))
    {
        return Some(DirKind::MarkedDeleted);
    }
    let expected = belongs(topic, index).filter(|_| name == full_name);
    match (expected, read_identity(disk, dir).await) {
        (Some(id), Ok(Some(topic))) if topic == id.topic => Some(DirKind::Present(id)),
        // One that cannot be read is for recovery to decide.
        (Some(id), Err(_)) => Some(DirKind::Present(id)),
        (Some(id), Ok(None)) => Some(DirKind::Unnamed(id)),
        // That of an earlier topic of this name goes too, as its successor may live elsewhere.
        (_, Ok(Some(topic))) if may_delete(PartitionId { topic, index }) => {
            Some(DirKind::Gone(PartitionId { topic, index }))
        }
        (Some(_), _) => None,
        (None, _) => Some(DirKind::Stray),
    }
}
