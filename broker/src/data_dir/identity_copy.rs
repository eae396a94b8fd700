//! A copy of the node's identity outside its data directories. Without one, nothing tells a mount
//! point whose disk is missing from the directory of a new node.

use std::{
    io,
    path::{Path, PathBuf},
};

use ringmill_config::Settings;
use ringmill_core::{UniqueId, runtime::Disk};

use super::{DataDir, DataDirError, DirIdentity, Problem, stored_identity};

/// `ringmill.identity.file`.
pub struct IdentityCopy {
    file: PathBuf,
    known: Option<DirIdentity>,
}

impl IdentityCopy {
    /// Fails if the metadata directory is of another cluster, or the node is about to bootstrap
    /// one. It writes nothing.
    pub async fn check(
        disk: &dyn Disk,
        settings: &Settings,
    ) -> Result<Option<IdentityCopy>, DataDirError> {
        let Some(file) = settings.storage.identity_file.clone() else { return Ok(None) };
        let metadata_dir = &settings.storage.metadata_log_dir;
        let decode = |sealed: Vec<u8>| DirIdentity::decode(&sealed).map_err(io::Error::other);
        let known = disk.read_file(&file).await.and_then(|it| it.map(decode).transpose());
        let mut copy = IdentityCopy { file, known: None };
        copy.known = known.map_err(|error| copy.unusable(metadata_dir, error))?;
        let found = match stored_identity(disk, metadata_dir).await {
            Ok(identity) => identity.and_then(|it| it.cluster_id),
            Err(Problem::Io(error)) if error.kind() == io::ErrorKind::NotFound => None,
            // Opening it says what is wrong.
            Err(_) => return Ok(Some(copy)),
        };
        let is_own = |(id, _): &(_, _)| *id == Some(settings.node_id);
        let bootstraps =
            settings.cluster.is_controller && settings.cluster.controllers.iter().all(is_own);
        match (copy.cluster_id(), found) {
            (Some(known), None) if bootstraps => {
                let problem = Problem::NotMounted { known, file: copy.file };
                Err(DataDirError { path: metadata_dir.clone(), problem })
            }
            (_, Some(found)) => copy.check_cluster(metadata_dir, found).map(|()| Some(copy)),
            _ => Ok(Some(copy)),
        }
    }

    /// A node with a new disk may join only the cluster that it was in.
    pub fn check_cluster(&self, metadata_dir: &Path, found: UniqueId) -> Result<(), DataDirError> {
        let Some(known) = self.cluster_id().filter(|&known| known != found) else { return Ok(()) };
        let problem = Problem::NotRemembered { known, found, file: self.file.clone() };
        Err(DataDirError { path: metadata_dir.to_owned(), problem })
    }

    /// `metadata_dir` has its cluster id. The copy is fsynced on return.
    pub async fn update(&self, metadata_dir: &DataDir) -> Result<(), DataDirError> {
        if self.known == Some(metadata_dir.identity) {
            return Ok(());
        }
        let (disk, dir) = (metadata_dir.runtime.disk(), self.file.parent().unwrap_or(&self.file));
        let writing = async {
            disk.ensure_dir(dir).await?;
            disk.replace_file(&self.file, metadata_dir.identity.encode()).await?;
            disk.sync_dir(dir).await
        };
        writing.await.map_err(|error| self.unusable(&metadata_dir.path, error))
    }

    fn cluster_id(&self) -> Option<UniqueId> {
        self.known?.cluster_id
    }

    fn unusable(&self, metadata_dir: &Path, error: io::Error) -> DataDirError {
        let problem = Problem::CopyUnusable { file: self.file.clone(), error };
        DataDirError { path: metadata_dir.to_owned(), problem }
    }
}
