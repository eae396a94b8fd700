//! The file in a node's home that says which further directories it has had.

use std::{io, path::Path};

use ringmill_core::{UniqueId, runtime::Disk};

const FILE: &str = "ringmill.dirs";
const USED: &str = "used";
const FAILED: &str = "failed";

/// A line for each: its directory id, `used` or `failed`, and its absolute path.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Roster(pub Vec<Entry>);

#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub id: UniqueId,
    /// Whether the last start could read it.
    pub was_used: bool,
    pub path: String,
}

impl Roster {
    pub async fn read(disk: &dyn Disk, home: &Path) -> io::Result<Roster> {
        let bytes = disk.read_file(&home.join(FILE)).await?.unwrap_or_default();
        let entry = |line: &str| {
            let (id, rest) = line.split_once(' ')?;
            let (state, path) = rest.split_once(' ')?;
            Some(Entry { id: id.parse().ok()?, was_used: state == USED, path: path.to_owned() })
        };
        Ok(Roster(String::from_utf8_lossy(&bytes).lines().filter_map(entry).collect()))
    }

    /// It is synced on return.
    pub async fn write(&self, disk: &dyn Disk, home: &Path) -> io::Result<()> {
        let line = |Entry { id, was_used, path }: &Entry| {
            format!("{id} {} {path}\n", if *was_used { USED } else { FAILED })
        };
        disk.replace_file(&home.join(FILE), String::from_iter(self.0.iter().map(line)).into())
            .await?;
        disk.sync_dir(home).await
    }

    pub fn at(&self, path: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.path == path)
    }

    pub fn of(&self, id: UniqueId) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.id == id)
    }
}
