//! Goes through a log directory at start, and removes what has left this broker.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use ringmill_core::{PartitionId, runtime::Disk};

use crate::directory::{DELETED_SUFFIX, STRAY_SUFFIX, mark_deleted, read_identity};

const CONCURRENT_DIRS: usize = 16;

/// What a log directory holds, once it is swept.
#[derive(Debug, Default)]
pub struct LogDirContents {
    /// The partitions that belong here, and have a directory that says so.
    pub present: BTreeSet<PartitionId>,
    /// Those whose directory does not say whose it is, which is for recovery to judge.
    pub unnamed: Vec<PartitionId>,
    /// Directories that are not ours, in order.
    pub strays: Vec<PathBuf>,
}

enum Verdict {
    Present(PartitionId),
    Unnamed(PartitionId),
    Stray,
    /// An earlier process was removing it.
    Doomed,
    /// Its partition was deleted, or has moved to other brokers.
    Gone(PartitionId),
}

/// Removes the directories of partitions that were deleted, or have moved to other brokers.
///
/// `belongs` gives the id of a partition that should be here, by its topic's name and its index.
/// `may_delete` says whether the cluster knows a partition well enough to remove a copy of it.
pub async fn clean_up_log_dir(
    disk: &dyn Disk,
    root: &Path,
    belongs: impl Fn(&str, i32) -> Option<PartitionId>,
    may_delete: impl Fn(PartitionId) -> bool,
) -> io::Result<LogDirContents> {
    let entries = disk.list(root).await?.into_iter().filter(|entry| entry.file_bytes.is_none());
    let look = async |name: String| {
        let dir = root.join(&name);
        Some((judge(disk, &dir, &name, &belongs, &may_delete).await?, dir))
    };
    let mut verdicts =
        stream::iter(entries.map(|entry| look(entry.name))).buffer_unordered(CONCURRENT_DIRS);
    let (mut swept, mut doomed) = (LogDirContents::default(), Vec::new());
    let mut gone = BTreeMap::<_, Vec<_>>::new();
    while let Some(verdict) = verdicts.next().await {
        match verdict {
            Some((Verdict::Present(id), _)) => drop(swept.present.insert(id)),
            Some((Verdict::Unnamed(id), _)) => swept.unnamed.push(id),
            Some((Verdict::Stray, dir)) => swept.strays.push(dir),
            Some((Verdict::Doomed, dir)) => doomed.push(dir),
            Some((Verdict::Gone(id), dir)) => gone.entry(id).or_default().push(dir),
            None => {}
        }
    }
    swept.strays.sort();

    // The doomed go first, as others may need their names. So may two copies of one partition.
    run_all(doomed.iter().map(|dir| disk.remove_dir(dir))).await?;
    let remove = async |(id, copies): (PartitionId, Vec<PathBuf>)| {
        for dir in copies {
            disk.remove_dir(&mark_deleted(disk, &dir, id).await?).await?;
        }
        Ok(())
    };
    run_all(gone.into_iter().map(remove)).await?;
    Ok(swept)
}

/// `None` for what is no partition's directory, or is for recovery to move aside.
async fn judge(
    disk: &dyn Disk,
    dir: &Path,
    full_name: &str,
    belongs: impl Fn(&str, i32) -> Option<PartitionId>,
    may_delete: impl Fn(PartitionId) -> bool,
) -> Option<Verdict> {
    let doomed_name = full_name.strip_suffix(DELETED_SUFFIX);
    let name = doomed_name.or(full_name.strip_suffix(STRAY_SUFFIX)).unwrap_or(full_name);
    let (topic, index) = name.rsplit_once('-')?;
    let index = index.parse().ok()?;
    if doomed_name.is_some()
        && topic.parse().is_ok_and(|topic| may_delete(PartitionId { topic, index }))
    {
        return Some(Verdict::Doomed);
    }
    let expected = belongs(topic, index).filter(|_| name == full_name);
    match (expected, read_identity(disk, dir).await) {
        (Some(id), Ok(Some(topic))) if topic == id.topic => Some(Verdict::Present(id)),
        // One that cannot be read is for recovery to judge.
        (Some(id), Err(_)) => Some(Verdict::Present(id)),
        (Some(id), Ok(None)) => Some(Verdict::Unnamed(id)),
        // That of an earlier topic of this name goes too, as its successor may live elsewhere.
        (_, Ok(Some(topic))) if may_delete(PartitionId { topic, index }) => {
            Some(Verdict::Gone(PartitionId { topic, index }))
        }
        (Some(_), _) => None,
        (None, _) => Some(Verdict::Stray),
    }
}

/// A failure cuts none of the others short.
async fn run_all(work: impl Iterator<Item: Future<Output = io::Result<()>>>) -> io::Result<()> {
    let outcomes = stream::iter(work).buffer_unordered(CONCURRENT_DIRS);
    outcomes.fold(Ok(()), async |first, next| first.and(next)).await
}
