//! How many files each shard's journal has, since the loss of the last would not show otherwise.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use ringmill_core::{envelope::Format, runtime::Disk};

use super::{JOURNAL_DIR, MAX_FILES, file_name, parse_file_name};

/// The payload is the count, in one byte.
const FORMAT: Format = Format { magic: *b"RMJM", version: 1 };
const EXTENSION: &str = ".manifest";

pub fn path(dir: &Path, shard: usize) -> PathBuf {
    dir.join(format!("{shard}{EXTENSION}"))
}

/// The shards that have one.
pub async fn shards(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<usize>> {
    let entries = disk.list(dir).await?;
    Ok(entries.iter().filter_map(|it| it.name.strip_suffix(EXTENSION)?.parse().ok()).collect())
}

/// Zero if it is absent or damaged. The start that follows rewrites it.
pub async fn read(disk: &dyn Disk, dir: &Path, shard: usize) -> io::Result<usize> {
    let bytes = disk.read_file(&path(dir, shard)).await?.unwrap_or_default();
    let count = FORMAT.open(&bytes).ok().and_then(|(payload, _)| payload.first().copied());
    Ok(count.unwrap_or(0).into())
}

/// The files must be there for good, and the new ones still unused. It is fsynced on return.
pub async fn write(disk: &dyn Disk, dir: &Path, shard: usize, count: usize) -> io::Result<()> {
    disk.replace_file(&path(dir, shard), FORMAT.seal(&[count as u8])).await?;
    disk.sync_dir(dir).await
}

/// The files that a used journal must have had, by its manifests and the numbers of those that are
/// there.
pub async fn missing_journals(disk: &dyn Disk, root: &Path) -> io::Result<Vec<PathBuf>> {
    let dir = root.join(JOURNAL_DIR);
    let entries = match disk.list(&dir).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?,
    };
    let present: BTreeSet<_> = entries.iter().filter_map(|it| parse_file_name(&it.name)).collect();
    if present.is_empty() {
        return Ok(vec![dir]);
    }
    let mut ends = Vec::from_iter(present.iter().copied().chain([(0, 1)]));
    for shard in shards(disk, &dir).await? {
        ends.push((shard, read(disk, &dir, shard).await?));
    }
    let up_to = |(shard, end): (usize, usize)| (0..end.min(MAX_FILES)).map(move |n| (shard, n));
    let implied: BTreeSet<_> = ends.into_iter().flat_map(up_to).collect();
    let path = |&(shard, number): &(usize, usize)| dir.join(file_name(shard, number));
    Ok(implied.difference(&present).map(path).collect())
}
