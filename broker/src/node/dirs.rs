//! The node's directories, and which of them have failed.

use std::{
    fmt::Display,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use ringmill_core::{BrokerId, runtime::Runtime};
use ringmill_storage::{Reserve, Unwritten};

use crate::{
    data_dir::{self, DataDir, DataDirError},
    settings::Settings,
};

/// A directory goes by its position here. The first is the node's *home*, which holds its metadata
/// and its ledger.
pub struct Dirs(Vec<Dir>);

pub struct Dir {
    pub path: PathBuf,
    /// False only for a home that is not among `log.dirs`.
    pub takes_logs: bool,
    pub unwritten: Unwritten,
    pub reserve: Reserve,
    has_failed: AtomicBool,
}

impl Dir {
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn is_online(&self) -> bool {
        self.takes_logs && !self.has_failed()
    }

    /// As tools and metrics show it.
    pub fn name(&self) -> String {
        std::path::absolute(&self.path).as_ref().unwrap_or(&self.path).display().to_string()
    }
}

impl Dirs {
    pub fn new(settings: &Settings, shards: usize) -> Dirs {
        let dir = |path: &PathBuf| Dir {
            path: path.clone(),
            takes_logs: settings.log_dirs.contains(path),
            unwritten: Unwritten::new(shards),
            reserve: Reserve::new(path, settings.min_free_bytes),
            has_failed: AtomicBool::new(false),
        };
        Dirs(settings.dirs().map(dir).collect())
    }

    pub fn all(&self) -> &[Dir] {
        &self.0
    }

    pub fn online(&self) -> impl Iterator<Item = (usize, &Dir)> {
        self.0.iter().enumerate().filter(|(_, dir)| dir.is_online())
    }

    pub fn first_failed(&self) -> Option<usize> {
        self.0.iter().position(Dir::has_failed)
    }

    /// Notes a failure. It is given back if the node cannot go on without that directory.
    pub fn give_up<E: Display>(&self, place: usize, error: E) -> Result<(), E> {
        let dir = &self.0[place];
        if place == 0 || self.online().all(|(other, _)| other == place) {
            return Err(error);
        }
        if !dir.has_failed.swap(true, Relaxed) {
            tracing::error!("going on without {:?} until the next start: {error}", dir.path);
        }
        Ok(())
    }

    /// Locks each that can be used, and gives it with its place. The home is the first.
    pub async fn open(
        &self,
        runtime: &Runtime,
        node_id: BrokerId,
    ) -> Result<Vec<(usize, DataDir)>, DataDirError> {
        let (home, others) = self.0.split_first().expect("there is a home");
        // Before anything is written: a wrong home would found a new cluster.
        for other in others {
            data_dir::check_is_no_home(runtime.disk(), &other.path).await?;
        }
        if !home.takes_logs {
            data_dir::check_has_no_logs(runtime.disk(), &home.path).await?;
        }
        let mut opened = Vec::new();
        for (place, dir) in self.0.iter().enumerate() {
            match DataDir::open(runtime, &dir.path, node_id).await {
                Ok(dir) => opened.push((place, dir)),
                Err(error) => self.judge(place, error)?,
            }
        }
        opened[0].1.note_others(others.iter().map(Dir::name)).await?;
        Ok(opened)
    }

    /// Only a fault of the disk is outlived. A wrong directory is the operator's to put right.
    pub fn judge(&self, place: usize, error: DataDirError) -> Result<(), DataDirError> {
        if error.is_of_disk() { self.give_up(place, error) } else { Err(error) }
    }
}
