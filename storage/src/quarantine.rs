//! Records that a log had to drop although they may have been acknowledged. They are kept as
//! segments in `<topic id>-<partition>-<time in ms>-truncated`, beside the partitions' directories.

use std::{
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use ringmill_core::{Offset, PartitionId, runtime::Disk};

use crate::directory::{self, LOG, segment_file_name};

const SUFFIX: &str = "-truncated";
const BYTES_PER_COPY: u64 = 4 << 20;

/// It comes to exist with its first file.
pub struct Quarantine(PathBuf);

impl Quarantine {
    pub fn new(root: &Path, id: PartitionId, now_ms: i64) -> Quarantine {
        Quarantine(root.join(format!("{}-{}-{now_ms}{SUFFIX}", id.topic, id.index)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Copies a part of a file, which begins with the batch at `offset`. It is fsynced on return.
    pub async fn copy(
        &self,
        disk: &dyn Disk,
        from: &Path,
        bytes: Range<u64>,
        offset: Offset,
    ) -> io::Result<()> {
        disk.ensure_dir(&self.0).await?;
        let to = self.0.join(segment_file_name(offset, LOG));
        for start in bytes.clone().step_by(BYTES_PER_COPY as usize) {
            let part = disk.read(from, start..bytes.end.min(start + BYTES_PER_COPY)).await?;
            disk.write_end(&to, start - bytes.start, part).await?;
        }
        disk.sync_dir(&self.0).await
    }

    /// Takes a partition's whole directory.
    pub async fn take(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        disk.rename(dir, &self.0).await?;
        disk.sync_dir(dir.parent().expect("a partition is inside a log directory")).await
    }
}

/// Removes what was quarantined, if `is_expired` says so of its partition and its time.
pub async fn remove_quarantined(
    disk: &dyn Disk,
    root: &Path,
    is_expired: impl Fn(PartitionId, i64) -> bool,
) -> io::Result<()> {
    let parse = |name: &str| {
        let (partition, at_ms) = name.strip_suffix(SUFFIX)?.rsplit_once('-')?;
        Some((directory::parse_suffixed_name(partition, "")?, at_ms.parse().ok()?))
    };
    for entry in disk.list(root).await? {
        if parse(&entry.name).is_some_and(|(id, at_ms)| is_expired(id, at_ms)) {
            let dir = root.join(entry.name);
            disk.remove_dir(&dir).await?;
            tracing::info!("removed {dir:?}, whose retention has passed");
        }
    }
    Ok(())
}
