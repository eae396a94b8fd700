//! The node's directories, and which of them have failed.

mod known;
mod moves;

use std::{
    fmt::Display,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use ringmill_config::Settings;
use ringmill_core::{
    BrokerId, UniqueId,
    runtime::{Disk, Runtime},
};
use ringmill_storage::{Reserve, StorePeers, Unwritten};

pub use self::known::KnownDirs;
use self::{known::KnownDir, moves::RequestedDirs};
use crate::data_dir::{self, DataDir, DataDirError, NEW_DISK_FILE};

/// A directory goes by its index here. The first is the metadata directory, which also holds the
/// high-watermark checkpoint.
pub struct LogDirs {
    dirs: Vec<LogDir>,
    pub requested: RequestedDirs,
}

pub struct LogDir {
    pub path: PathBuf,
    /// False only for a metadata directory that is not among `log.dirs`.
    pub takes_logs: bool,
    pub unwritten: Unwritten,
    pub reserve: Reserve,
    pub peers: Arc<StorePeers>,
    has_failed: AtomicBool,
    /// At this start. Restoring the file would replace what has been journalled there since.
    lacked_journal: AtomicBool,
    /// Known once it is open.
    id: OnceLock<UniqueId>,
}

impl LogDir {
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn lacked_journal(&self) -> bool {
        self.lacked_journal.load(Relaxed)
    }

    pub fn note_missing_journal(&self) {
        self.lacked_journal.store(true, Relaxed);
    }

    pub fn is_online(&self) -> bool {
        self.takes_logs && !self.has_failed()
    }

    pub fn was_used(&self, known_dirs: &KnownDirs) -> bool {
        self.id.get().and_then(|&id| known_dirs.of(id)).is_some_and(|entry| entry.was_used)
    }

    /// As tools and metrics show it.
    pub fn name(&self) -> String {
        std::path::absolute(&self.path).as_ref().unwrap_or(&self.path).display().to_string()
    }
}

impl LogDirs {
    pub fn new(settings: &Settings, shards: usize) -> LogDirs {
        let dir = |path: &PathBuf| LogDir {
            path: path.clone(),
            takes_logs: settings.storage.log_dirs.contains(path),
            unwritten: Unwritten::new(shards),
            reserve: Reserve::new(path, settings.storage.min_free_bytes),
            peers: Arc::default(),
            has_failed: AtomicBool::new(false),
            lacked_journal: AtomicBool::new(false),
            id: OnceLock::new(),
        };
        LogDirs {
            dirs: settings.storage.dirs().map(dir).collect(),
            requested: RequestedDirs::default(),
        }
    }

    pub fn all(&self) -> &[LogDir] {
        &self.dirs
    }

    pub fn online(&self) -> impl Iterator<Item = (usize, &LogDir)> {
        self.dirs.iter().enumerate().filter(|(_, dir)| dir.is_online())
    }

    pub fn first_failed(&self) -> Option<usize> {
        self.dirs.iter().position(LogDir::has_failed)
    }

    /// Gives `error` back if the node cannot go on without that directory.
    pub fn mark_offline<E: Display>(&self, dir_index: usize, error: E) -> Result<(), E> {
        let dir = &self.dirs[dir_index];
        if dir_index == 0 || self.online().all(|(other, _)| other == dir_index) {
            return Err(error);
        }
        if !dir.has_failed.swap(true, Relaxed) {
            tracing::error!(
                "log directory {:?} is offline until the next start: {error}",
                dir.path
            );
        }
        Ok(())
    }

    /// What keeps each from being opened. It writes nothing: a wrong metadata directory would
    /// bootstrap a new cluster, and an empty mount point would pass for a disk that has lost
    /// everything.
    pub async fn check(&self, disk: &dyn Disk, node_id: BrokerId) -> Vec<Result<(), DataDirError>> {
        let (metadata_dir, others) =
            self.dirs.split_first().expect("there is a metadata directory");
        let known_dirs = KnownDirs::read(disk, &metadata_dir.path).await;
        let (mut outcomes, mut is_any_in_use) = (Vec::new(), false);
        for dir in others {
            if let Err(misplaced) = data_dir::check_holds_no_metadata(disk, &dir.path).await {
                return vec![Err(misplaced)];
            }
            let found = data_dir::directory_id(disk, &dir.path, node_id).await;
            is_any_in_use |= matches!(found, Ok(Some(_)));
            outcomes.push(match (found, &known_dirs) {
                (Ok(id), Ok(known_dirs))
                    if known_dirs.at(&dir.name()).is_some()
                        && id.and_then(|id| known_dirs.of(id)).is_none() =>
                {
                    data_dir::check_is_new_disk(disk, &dir.path).await
                }
                (found, _) => found.map(drop),
            });
        }
        let of_metadata_dir = async {
            if data_dir::directory_id(disk, &metadata_dir.path, node_id).await?.is_none()
                && is_any_in_use
            {
                data_dir::check_is_new_disk(disk, &metadata_dir.path).await?;
            }
            if !metadata_dir.takes_logs {
                data_dir::check_has_no_logs(disk, &metadata_dir.path).await?;
            }
            known_dirs.map(drop).map_err(|error| DataDirError::of_io(&metadata_dir.path, error))
        };
        outcomes.insert(0, of_metadata_dir.await);
        outcomes
    }

    /// Locks each that can be used, and gives it with its index. The metadata directory is the
    /// first.
    pub async fn open(
        &self,
        runtime: &Runtime,
        node_id: BrokerId,
    ) -> Result<Vec<(usize, DataDir)>, DataDirError> {
        // A lone directory has nothing to be mistaken for, and is checked under its lock.
        if self.dirs.len() > 1 {
            let outcomes = self.check(runtime.disk(), node_id).await.into_iter().enumerate();
            { outcomes }.try_for_each(|(dir_index, it)| {
                it.or_else(|error| self.tolerate_disk_fault(dir_index, error))
            })?;
        }
        let mut opened = Vec::new();
        for (dir_index, dir) in self.dirs.iter().enumerate().filter(|(_, dir)| !dir.has_failed()) {
            match DataDir::open(runtime, &dir.path, node_id).await {
                Ok(open) => {
                    dir.id.get_or_init(|| open.directory_id());
                    opened.push((dir_index, open))
                }
                Err(error) => self.tolerate_disk_fault(dir_index, error)?,
            }
        }
        Ok(opened)
    }

    /// Notes which disk is where, before anything is stored on one.
    pub async fn note(&self, disk: &dyn Disk, earlier: &KnownDirs) -> std::io::Result<()> {
        let (metadata_dir, others) =
            self.dirs.split_first().expect("there is a metadata directory");
        let entry = |dir: &LogDir| {
            let id = dir.id.get().copied().or(earlier.at(&dir.name()).map(|it| it.id))?;
            Some(KnownDir { id, was_used: !dir.has_failed(), path: dir.name() })
        };
        let known_dirs = KnownDirs(others.iter().filter_map(entry).collect());
        if known_dirs != *earlier {
            known_dirs.write(disk, &metadata_dir.path).await?;
        }
        for dir in self.dirs.iter().filter(|dir| !others.is_empty() && !dir.has_failed()) {
            // Most have none. One that stayed would do harm only at a second mishap.
            _ = disk.remove_file(&dir.path.join(NEW_DISK_FILE)).await;
        }
        Ok(())
    }

    /// Only a fault of the disk is tolerated. A wrong directory is the operator's to put right.
    pub fn tolerate_disk_fault(
        &self,
        dir_index: usize,
        error: DataDirError,
    ) -> Result<(), DataDirError> {
        if error.is_of_disk() { self.mark_offline(dir_index, error) } else { Err(error) }
    }
}
