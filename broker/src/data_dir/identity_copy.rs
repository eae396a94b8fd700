//! A copy of the node's identity outside its data directories. Without one, nothing tells a mount
//! point whose disk is missing from the directory of a new node.

use std::{
    io,
    path::{Path, PathBuf},
};

use ringmill_config::Settings;
use ringmill_core::{UniqueId, runtime::Disk};

use super::{DataDir, DataDirError, Identity, Problem, stored_identity};

/// `ringmill.identity.file`.
pub struct IdentityCopy {
    file: PathBuf,
    known: Option<Identity>,
}

impl IdentityCopy {
    /// Fails if the home is of another cluster, or the node is about to found one. It writes nothing.
    pub async fn check(
        disk: &dyn Disk,
        settings: &Settings,
    ) -> Result<Option<IdentityCopy>, DataDirError> {
        let Some(file) = settings.identity_file.clone() else { return Ok(None) };
        let home = &settings.home_dir;
        let decode = |sealed: Vec<u8>| Identity::decode(&sealed).map_err(io::Error::other);
        let known = disk.read_file(&file).await.and_then(|it| it.map(decode).transpose());
        let mut copy = IdentityCopy { file, known: None };
        copy.known = known.map_err(|error| copy.unusable(home, error))?;
        let found = match stored_identity(disk, home).await {
            Ok(identity) => identity.and_then(|it| it.cluster_id),
            Err(Problem::Io(error)) if error.kind() == io::ErrorKind::NotFound => None,
            // Opening it says what is wrong.
            Err(_) => return Ok(Some(copy)),
        };
        let is_own = |(id, _): &(_, _)| *id == Some(settings.node_id);
        let founds = settings.cluster.is_controller && settings.cluster.seeds.iter().all(is_own);
        match (copy.cluster_id(), found) {
            (Some(known), None) if founds => {
                let problem = Problem::NotMounted { known, file: copy.file };
                Err(DataDirError { path: home.clone(), problem })
            }
            (_, Some(found)) => copy.check_cluster(home, found).map(|()| Some(copy)),
            _ => Ok(Some(copy)),
        }
    }

    /// A node with a new disk may join only the cluster that it was in.
    pub fn check_cluster(&self, home: &Path, found: UniqueId) -> Result<(), DataDirError> {
        let Some(known) = self.cluster_id().filter(|&known| known != found) else { return Ok(()) };
        let problem = Problem::NotRemembered { known, found, file: self.file.clone() };
        Err(DataDirError { path: home.to_owned(), problem })
    }

    /// `home` has its cluster id. The copy is synced on return.
    pub async fn update(&self, home: &DataDir) -> Result<(), DataDirError> {
        if self.known == Some(home.identity) {
            return Ok(());
        }
        let (disk, dir) = (home.runtime.disk(), self.file.parent().unwrap_or(&self.file));
        let writing = async {
            disk.ensure_dir(dir).await?;
            disk.replace_file(&self.file, home.identity.encode()).await?;
            disk.sync_dir(dir).await
        };
        writing.await.map_err(|error| self.unusable(&home.path, error))
    }

    fn cluster_id(&self) -> Option<UniqueId> {
        self.known?.cluster_id
    }

    fn unusable(&self, home: &Path, error: io::Error) -> DataDirError {
        let problem = Problem::CopyUnusable { file: self.file.clone(), error };
        DataDirError { path: home.to_owned(), problem }
    }
}
