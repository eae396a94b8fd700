//! Finds files that have vanished whole, which recovery would take for ones never written.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use ringmill_core::runtime::Disk;

use crate::{directory, journal};

/// The partition directories and journal files that a log directory with these partitions lacks.
/// Each partition is its topic's name and its index.
pub async fn missing<'a>(
    disk: &dyn Disk,
    root: &Path,
    partitions: impl Iterator<Item = (&'a str, i32)>,
) -> io::Result<Vec<PathBuf>> {
    let expected: Vec<_> =
        partitions.map(|(topic, index)| directory::partition_name(topic, index)).collect();
    if expected.is_empty() {
        return Ok(Vec::new());
    }
    let present: BTreeSet<_> = disk.list(root).await?.into_iter().map(|entry| entry.name).collect();
    let mut missing = journal::missing(disk, root).await?;
    missing.extend(expected.iter().filter(|name| !present.contains(*name)).map(|it| root.join(it)));
    Ok(missing)
}
