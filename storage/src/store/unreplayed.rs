//! Journalled batches that their log could not take, since it is damaged or missing, and that no
//! other broker has. They outlive the journal as `<topic id>-<partition>-<offset>.log` beside it,
//! and are appended once the log is back.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use ringmill_core::{Offset, PartitionId, batch::Batch, runtime::Disk};

use crate::{
    JOURNAL_DIR, Log, directory,
    log::{FlushOptions, Shared},
};

const EXTENSION: &str = ".log";

pub type Unreplayed = BTreeMap<PartitionId, Files>;
/// One partition's, by their first offsets.
pub type Files = BTreeMap<Offset, File>;

#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    pub bytes: u64,
}

/// `batches` are consecutive entries. The file lasts once the journal's directory is fsynced.
pub async fn keep(shared: &Shared, id: PartitionId, batches: Vec<u8>) -> io::Result<()> {
    let Ok(offset) = Batch::first(&batches).map(|batch| batch.base_offset()) else { return Ok(()) };
    let name = format!("{}-{}-{offset}{EXTENSION}", id.topic, id.index);
    let (disk, path) = (shared.runtime.disk(), shared.config.dir.join(JOURNAL_DIR).join(name));
    // A start that crashed may have kept more of them, from a file that it has retired since.
    if disk.read_file(&path).await?.is_none_or(|earlier| earlier.len() < batches.len()) {
        disk.replace_file(&path, batches).await?;
    }
    Ok(())
}

pub async fn find(disk: &dyn Disk, root: &Path) -> io::Result<Unreplayed> {
    let parse = |name: &str| {
        let (partition, offset) = name.strip_suffix(EXTENSION)?.rsplit_once('-')?;
        Some((directory::parse_suffixed_name(partition, "")?, Offset(offset.parse().ok()?)))
    };
    let (dir, mut found) = (root.join(JOURNAL_DIR), Unreplayed::new());
    for entry in disk.list(&dir).await? {
        if let Some((id, offset)) = parse(&entry.name) {
            let file = File { path: dir.join(entry.name), bytes: entry.file_bytes.unwrap_or(0) };
            found.entry(id).or_default().insert(offset, file);
        }
    }
    Ok(found)
}

/// For the partitions that have been deleted.
pub async fn remove_unless(
    shared: &Shared,
    exists: impl Fn(PartitionId) -> bool,
) -> io::Result<()> {
    let disk = shared.runtime.disk();
    let found = find(disk, &shared.config.dir).await?;
    for file in found.into_iter().filter(|(id, _)| !exists(*id)).flat_map(|it| it.1.into_values()) {
        disk.remove_file(&file.path).await?;
    }
    Ok(())
}

/// Appends and fsyncs what continues `log`. Gives the offset of the first batch that does not.
pub async fn restore(disk: &dyn Disk, log: &Log, files: &Files) -> io::Result<Option<Offset>> {
    for file in files.values() {
        let bytes = disk.read(&file.path, 0..u64::MAX).await?;
        let stuck = Batch::all(&bytes).find(|batch| !batch.crc_matches() || !log.restore(batch));
        log.flush(FlushOptions { fsync: true, ..FlushOptions::default() }).await;
        if let Some(batch) = stuck {
            return Ok(Some(batch.base_offset()));
        }
    }
    Ok(None)
}
