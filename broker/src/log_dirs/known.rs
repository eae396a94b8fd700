//! The file in a node's metadata directory that says which further directories it has had.

use std::{io, path::Path};

use ringmill_core::{UniqueId, runtime::Disk};

const FILE: &str = "ringmill.dirs";
const USED: &str = "used";
const FAILED: &str = "failed";

/// A line for each: its directory id, `used` or `failed`, and its absolute path.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KnownDirs(pub Vec<KnownDir>);

#[derive(Clone, PartialEq, Eq)]
pub struct KnownDir {
    pub id: UniqueId,
    /// Whether the last start could read it.
    pub was_used: bool,
    pub path: String,
}

impl KnownDirs {
    pub async fn read(disk: &dyn Disk, metadata_dir: &Path) -> io::Result<KnownDirs> {
        let bytes = disk.read_file(&metadata_dir.join(FILE)).await?.unwrap_or_default();
        let entry = |line: &str| {
            let (id, rest) = line.split_once(' ')?;
            let (state, path) = rest.split_once(' ')?;
            Some(KnownDir { id: id.parse().ok()?, was_used: state == USED, path: path.to_owned() })
        };
        Ok(KnownDirs(String::from_utf8_lossy(&bytes).lines().filter_map(entry).collect()))
    }

    /// It is fsynced on return.
    pub async fn write(&self, disk: &dyn Disk, metadata_dir: &Path) -> io::Result<()> {
        let line = |KnownDir { id, was_used, path }: &KnownDir| {
            format!("{id} {} {path}\n", if *was_used { USED } else { FAILED })
        };
        disk.replace_file(
            &metadata_dir.join(FILE),
            String::from_iter(self.0.iter().map(line)).into(),
        )
        .await?;
        disk.sync_dir(metadata_dir).await
    }

    pub fn at(&self, path: &str) -> Option<&KnownDir> {
        self.0.iter().find(|entry| entry.path == path)
    }

    pub fn of(&self, id: UniqueId) -> Option<&KnownDir> {
        self.0.iter().find(|entry| entry.id == id)
    }
}
