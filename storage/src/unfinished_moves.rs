//! What a start makes of the moves between log directories that the last run left unfinished.
//!
//! | Found | Meaning | Action |
//! |---|---|---|
//! | the partition, and a future log | a crash during the copy | remove the future log, and move it again |
//! | a retired original, and the future log of the same move | a crash between the renames | rename the original back, and as above |
//! | the partition, and a retired original | a crash after the renames | remove the original |
//! | only one of the two | the rest is on a disk that is offline or lost | change nothing |

use std::{collections::BTreeSet, io, path::Path};

use ringmill_core::{PartitionId, runtime::Disk};

use crate::directory::{FUTURE_SUFFIX, MOVED_SUFFIX, MoveId, partition_name, read_identity};

/// `roots` are the log directories that are online, each with its index. `topic_of` names the topic
/// of a partition that belongs here.
///
/// Gives each partition that was on its way to a directory. After a failure in one directory, it
/// must be called again without that one.
pub async fn resolve_moves(
    disk: &dyn Disk,
    roots: &[(usize, &Path)],
    topic_of: impl Fn(PartitionId) -> Option<String>,
    may_delete: impl Fn(PartitionId) -> bool,
) -> Result<Vec<(PartitionId, usize)>, (usize, io::Error)> {
    let (mut futures, mut retired) = (Vec::new(), Vec::new());
    for &(index, root) in roots {
        // A killed process may have left a rename without its fsync.
        if roots.len() > 1 {
            disk.sync_dir(root).await.map_err(|error| (index, error))?;
        }
        for entry in disk.list(root).await.map_err(|error| (index, error))? {
            futures.extend(MoveId::parse(&entry.name, FUTURE_SUFFIX).map(|id| (id, index, root)));
            retired.extend(MoveId::parse(&entry.name, MOVED_SUFFIX).map(|id| (id, index, root)));
        }
    }
    let is_present = async |id: PartitionId, name: &str| {
        for (_, root) in roots {
            if read_identity(disk, &root.join(name)).await.is_ok_and(|it| it == Some(id.topic)) {
                return true;
            }
        }
        false
    };
    let name_of = |id: PartitionId| topic_of(id).map(|topic| partition_name(&topic, id.index));
    let is_needless = async |id: PartitionId| match name_of(id) {
        Some(name) => is_present(id, &name).await,
        None => may_delete(id),
    };

    let uncommitted = BTreeSet::from_iter(futures.iter().map(|it| it.0));
    for (id, index, root) in retired {
        let dir = id.dir(root, MOVED_SUFFIX);
        let resolving = async {
            if is_needless(id.partition).await {
                return disk.remove_dir(&dir).await;
            }
            let Some(original) = name_of(id.partition).map(|name| root.join(name)) else {
                return Ok(());
            };
            if !uncommitted.contains(&id) {
                tracing::warn!(
                    "{dir:?} was moved to a log directory that is offline or lost; if that one is \
                     gone for good, renaming it to {original:?} restores the records up to the move"
                );
                return Ok(());
            }
            disk.rename(&dir, &original).await?;
            tracing::info!("{original:?} is restored, as its move was cut short");
            disk.sync_dir(root).await
        };
        resolving.await.map_err(|error| (index, error))?;
    }
    let mut resumed = Vec::new();
    for (id, index, root) in futures {
        if is_needless(id.partition).await {
            disk.remove_dir(&id.dir(root, FUTURE_SUFFIX)).await.map_err(|error| (index, error))?;
            resumed.push((id.partition, index));
        }
    }
    Ok(resumed)
}
