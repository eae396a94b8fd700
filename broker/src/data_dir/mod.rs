//! A data directory: its lock, and the identity file that says whose data it holds.

mod identity_copy;

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use ringmill_config::METADATA_DIR;
use ringmill_core::{
    BrokerId, UniqueId,
    envelope::{EnvelopeError, Format},
    runtime::{DirEntry, DirLock, Disk, LOCK_FILE, Runtime},
};
use ringmill_replication::HIGH_WATERMARK_FILE;
use ringmill_storage::JOURNAL_DIR;

pub use self::identity_copy::IdentityCopy;

/// An operator's word that a directory is to be used in place of the one that was there.
pub const NEW_DISK_FILE: &str = "ringmill.new-disk";
const IDENTITY_FILE: &str = "ringmill.identity";
const IDENTITY_FORMAT: Format = Format { magic: *b"RMID", version: 1 };

/// Apache Kafka writes these at the top of a log directory, and Ringmill never does.
const KAFKA_ENTRIES: [&str; 8] = [
    "meta.properties",
    "bootstrap.checkpoint",
    "__cluster_metadata-0",
    ".kafka_cleanshutdown",
    "cleaner-offset-checkpoint",
    "log-start-offset-checkpoint",
    "recovery-point-offset-checkpoint",
    "replication-offset-checkpoint",
];

/// A process that was just killed holds its lock until the kernel has closed its files.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// A data directory that is this node's, and that no other process can open while this lives.
pub struct DataDir {
    runtime: Runtime,
    path: PathBuf,
    identity: DirIdentity,
    _lock: DirLock,
}

#[derive(Debug, thiserror::Error)]
#[error("the log directory {path:?} {problem}")]
pub struct DataDirError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("is in use by another process; stop that one, or set log.dirs to another directory")]
    Locked,
    #[error(
        "was written by Apache Kafka (it holds {0}) and is left untouched; \
         set log.dirs to another directory"
    )]
    Kafka(String),
    #[error(
        "holds {0:?} but no {IDENTITY_FILE}; restore that file, \
         or set log.dirs to another directory"
    )]
    Unidentified(String),
    #[error("has a {IDENTITY_FILE} that cannot be read: {0}")]
    Unreadable(#[from] EnvelopeError),
    #[error(
        "belongs to node {owner}, not node {asked}; write node.id={owner}, \
         or set log.dirs to another directory"
    )]
    OtherNode { owner: BrokerId, asked: BrokerId },
    #[error(
        "belongs to cluster {recorded}, but its metadata is from cluster {found}; \
         restore the directory from one backup"
    )]
    OtherCluster { recorded: UniqueId, found: UniqueId },
    #[error("holds this node's metadata; name it first in log.dirs, or in metadata.log.dir")]
    HoldsMetadata,
    #[error("holds partitions; add it to log.dirs")]
    HasLogs,
    #[error(
        "is not the disk that this node had there; mount that one, or create a file \
         {NEW_DISK_FILE} in this one to use it instead"
    )]
    OtherDisk,
    #[error(
        "is empty, but this node was part of cluster {known}; mount its disk, or delete {file:?} \
         to bootstrap a new cluster without the old one's data"
    )]
    NotMounted { known: UniqueId, file: PathBuf },
    #[error(
        "holds cluster {found} or would join it, but this node was part of cluster {known}; mount \
         the disks of that one, or delete {file:?} to leave it"
    )]
    NotRemembered { known: UniqueId, found: UniqueId, file: PathBuf },
    #[error("cannot be checked against {file:?}: {error}; fix that, or delete a damaged file")]
    CopyUnusable { file: PathBuf, error: io::Error },
    #[error("is not usable: {0}; fix that, or set log.dirs to another directory")]
    Io(#[from] io::Error),
}

impl DataDirError {
    pub fn is_of_disk(&self) -> bool {
        match &self.problem {
            Problem::Unreadable(error) => !matches!(error, EnvelopeError::Newer(_)),
            problem => matches!(problem, Problem::Io(_) | Problem::OtherDisk),
        }
    }

    pub fn of_io(path: &Path, error: io::Error) -> DataDirError {
        DataDirError { path: path.to_owned(), problem: error.into() }
    }
}

impl DataDir {
    /// Creates or reopens the directory. Its identity is fsynced on return.
    pub async fn open(
        runtime: &Runtime,
        path: &Path,
        node_id: BrokerId,
    ) -> Result<DataDir, DataDirError> {
        let opened = async {
            runtime.disk().ensure_dir(path).await?;
            let mut held = lock(runtime, path).await?;
            if runtime.disk().read_file(&path.join(LOCK_FILE)).await?.is_none() {
                // A directory that is refused stays untouched.
                own_identity(runtime.disk(), path, node_id).await?;
                runtime.disk().write_end(&path.join(LOCK_FILE), 0, Vec::new()).await?;
                drop(held);
                held = lock(runtime, path).await?;
            }
            let new = || DirIdentity {
                node_id,
                directory_id: UniqueId::random(runtime),
                cluster_id: None,
            };
            let identity = own_identity(runtime.disk(), path, node_id).await?.unwrap_or_else(new);
            // Also when it is there already: its writer may have died before the fsync, and a
            // directory that has become unwritable is best found now.
            identity.store(runtime, path).await?;
            Ok(DataDir { runtime: runtime.clone(), path: path.to_owned(), identity, _lock: held })
        };
        opened.await.map_err(|problem| DataDirError { path: path.to_owned(), problem })
    }

    /// Tells this directory from an emptied one at the same path.
    pub fn directory_id(&self) -> UniqueId {
        self.identity.directory_id
    }

    pub fn cluster_id(&self) -> Option<UniqueId> {
        self.identity.cluster_id
    }

    /// Ties the directory to a cluster for good. That is fsynced on return.
    pub async fn record_cluster_id(&mut self, id: UniqueId) -> Result<(), DataDirError> {
        let fail = |problem| DataDirError { path: self.path.clone(), problem };
        match self.identity.cluster_id {
            Some(recorded) if recorded == id => Ok(()),
            Some(recorded) => Err(fail(Problem::OtherCluster { recorded, found: id })),
            None => {
                let identity = DirIdentity { cluster_id: Some(id), ..self.identity };
                let stored = identity.store(&self.runtime, &self.path).await;
                stored.map_err(|error| fail(error.into()))?;
                self.identity = identity;
                Ok(())
            }
        }
    }
}

pub async fn check_holds_no_metadata(disk: &dyn Disk, path: &Path) -> Result<(), DataDirError> {
    refuse_any(disk, path, &[METADATA_DIR, HIGH_WATERMARK_FILE], Problem::HoldsMetadata).await
}

pub async fn check_has_no_logs(disk: &dyn Disk, path: &Path) -> Result<(), DataDirError> {
    refuse_any(disk, path, &[JOURNAL_DIR], Problem::HasLogs).await
}

/// One that cannot be listed passes, and is checked when it is opened.
async fn refuse_any(
    disk: &dyn Disk,
    path: &Path,
    names: &[&str],
    problem: Problem,
) -> Result<(), DataDirError> {
    let entries = disk.list(path).await.unwrap_or_default();
    match entries.iter().any(|entry| names.contains(&&*entry.name)) {
        true => Err(DataDirError { path: path.to_owned(), problem }),
        false => Ok(()),
    }
}

/// For a directory that is not the one that was expected at its path.
pub async fn check_is_new_disk(disk: &dyn Disk, path: &Path) -> Result<(), DataDirError> {
    match disk.read_file(&path.join(NEW_DISK_FILE)).await {
        Ok(Some(_)) => Ok(()),
        _ => Err(DataDirError { path: path.to_owned(), problem: Problem::OtherDisk }),
    }
}

/// `None` if it is new. Fails where [`DataDir::open`] would, but writes nothing.
pub async fn directory_id(
    disk: &dyn Disk,
    path: &Path,
    node_id: BrokerId,
) -> Result<Option<UniqueId>, DataDirError> {
    match own_identity(disk, path, node_id).await {
        Err(Problem::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(problem) => Err(DataDirError { path: path.to_owned(), problem }),
        Ok(identity) => Ok(identity.map(|it| it.directory_id)),
    }
}

/// Fails where a start would, whichever node it is. Writes nothing.
pub async fn check_identity(disk: &dyn Disk, path: &Path) -> Result<(), DataDirError> {
    let stored = stored_identity(disk, path).await;
    stored.map(drop).map_err(|problem| DataDirError { path: path.to_owned(), problem })
}

pub async fn cluster_id(disk: &dyn Disk, path: &Path) -> Option<UniqueId> {
    stored_identity(disk, path).await.ok()??.cluster_id
}

async fn lock(runtime: &Runtime, path: &Path) -> Result<DirLock, Problem> {
    let deadline = runtime.now() + LOCK_TIMEOUT;
    loop {
        match runtime.disk().lock_dir(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            locked => return Ok(locked?),
        }
        if runtime.now() >= deadline {
            return Err(Problem::Locked);
        }
        runtime.sleep(LOCK_RETRY_INTERVAL).await;
    }
}

async fn own_identity(
    disk: &dyn Disk,
    path: &Path,
    node_id: BrokerId,
) -> Result<Option<DirIdentity>, Problem> {
    match stored_identity(disk, path).await? {
        Some(other) if other.node_id != node_id => {
            Err(Problem::OtherNode { owner: other.node_id, asked: node_id })
        }
        identity => Ok(identity),
    }
}

/// `None` if the directory holds no data.
async fn stored_identity(disk: &dyn Disk, path: &Path) -> Result<Option<DirIdentity>, Problem> {
    let entries = disk.list(path).await?;
    if let Some(entry) = entries.iter().find(|entry| KAFKA_ENTRIES.contains(&&*entry.name)) {
        return Err(Problem::Kafka(entry.name.clone()));
    }
    match (disk.read_file(&path.join(IDENTITY_FILE)).await?, entries.into_iter().find(is_data)) {
        (Some(sealed), _) => Ok(Some(DirIdentity::decode(&sealed)?)),
        (None, Some(entry)) => Err(Problem::Unidentified(entry.name)),
        (None, None) => Ok(None),
    }
}

/// Other entries, such as `lost+found`, do not keep a directory from being new.
fn is_data(entry: &DirEntry) -> bool {
    let is_partition =
        entry.name.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok());
    entry.file_bytes.is_none() && (is_partition || entry.name.starts_with(METADATA_DIR))
}

/// Stored as the node id (4 bytes, little-endian), the directory id and the cluster id (16 bytes
/// each). The cluster id is zero until it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct DirIdentity {
    node_id: BrokerId,
    directory_id: UniqueId,
    cluster_id: Option<UniqueId>,
}

impl DirIdentity {
    async fn store(&self, runtime: &Runtime, dir: &Path) -> io::Result<()> {
        runtime.disk().replace_file(&dir.join(IDENTITY_FILE), self.encode()).await?;
        runtime.disk().sync_dir(dir).await
    }

    fn encode(&self) -> Vec<u8> {
        let cluster_id = self.cluster_id.unwrap_or(UniqueId::NONE);
        let fields = [&self.node_id.0.to_le_bytes()[..], &self.directory_id.0, &cluster_id.0];
        IDENTITY_FORMAT.seal(&fields.concat())
    }

    fn decode(sealed: &[u8]) -> Result<DirIdentity, EnvelopeError> {
        let (payload, _) = IDENTITY_FORMAT.open(sealed)?;
        let fields = payload.split_first_chunk().map(|(node_id, ids)| (node_id, ids.as_chunks()));
        let Some((&node_id, (&[directory_id, cluster_id], []))) = fields else {
            return Err(EnvelopeError::Malformed(format!("{} bytes long", payload.len())));
        };
        Ok(DirIdentity {
            node_id: BrokerId(i32::from_le_bytes(node_id)),
            directory_id: UniqueId(directory_id),
            cluster_id: Some(UniqueId(cluster_id)).filter(|&id| id != UniqueId::NONE),
        })
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use ringmill_core::runtime::{
        Priority,
        sim::{Crash, Simulation},
    };

    use super::*;

    const CLUSTER: UniqueId = UniqueId([0xcc; 16]);

    fn data() -> &'static Path {
        Path::new("/var/data")
    }

    /// `None` if the simulation crashed first.
    fn try_open(simulation: &Simulation, node_id: i32) -> Option<Result<DataDir, DataDirError>> {
        let runtime = simulation.runtime();
        simulation.run(async move { DataDir::open(&runtime, data(), BrokerId(node_id)).await })
    }

    fn open(simulation: &Simulation) -> DataDir {
        try_open(simulation, 1).unwrap().unwrap()
    }

    fn refusal(simulation: &Simulation, node_id: i32) -> String {
        try_open(simulation, node_id).unwrap().err().expect("it is refused").to_string()
    }

    /// A host whose data directory holds one file, at this relative path.
    fn host_with(file: &str) -> Simulation {
        let simulation = Simulation::new(1);
        let (runtime, path) = (simulation.runtime(), data().join(file));
        simulation.run(async move {
            runtime.disk().ensure_dir(path.parent().unwrap()).await.unwrap();
            runtime.disk().write_end(&path, 0, b"written by someone".to_vec()).await.unwrap();
        });
        simulation
    }

    #[test]
    fn the_identity_file_keeps_its_layout() {
        let identity = DirIdentity {
            node_id: BrokerId(258),
            directory_id: UniqueId([0xdd; 16]),
            cluster_id: Some(CLUSTER),
        };
        let header = b"RMID\x01\0\0\0\x24\0\0\0\xd1\xd5\x2d\xf6";
        let golden = [&header[..], b"\x02\x01\0\0", &[0xdd; 16], &[0xcc; 16]].concat();
        assert_eq!(identity.encode(), golden);
        assert_eq!(DirIdentity::decode(&golden), Ok(identity));
    }

    #[test]
    fn what_was_returned_survives_a_crash_at_any_later_point() {
        let mut crashes_after_recording = 0;
        for (seed, changes) in (0..20).flat_map(|seed| (0..24).map(move |n| (seed, n))) {
            let simulation = Simulation::new(seed);
            simulation.crash_after(changes);
            let dir = try_open(&simulation, 1).map(Result::unwrap);
            let directory_id = dir.as_ref().map(DataDir::directory_id);
            let recorded = dir.and_then(|mut dir| {
                simulation.run(async move { dir.record_cluster_id(CLUSTER).await.unwrap() })
            });
            if recorded.is_some() && try_open(&simulation, 1).is_none() {
                crashes_after_recording += 1;
            }
            simulation.restart(Crash::PowerLoss);
            let dir = open(&simulation);
            assert!(directory_id.is_none_or(|id| id == dir.directory_id()), "{seed} {changes}");
            assert!(recorded.is_none() || dir.cluster_id() == Some(CLUSTER), "{seed} {changes}");
        }
        assert!(crashes_after_recording > 0);
    }

    #[test]
    fn another_cluster_or_node_is_refused() {
        let simulation = Simulation::new(1);
        let mut dir = open(&simulation);
        assert_eq!(dir.cluster_id(), None);
        let error = simulation.run(async move {
            dir.record_cluster_id(CLUSTER).await.unwrap();
            dir.record_cluster_id(CLUSTER).await.unwrap();
            dir.record_cluster_id(UniqueId([1; 16])).await.unwrap_err().to_string()
        });
        assert!(error.unwrap().contains(&format!("belongs to cluster {CLUSTER}")));
        assert!(refusal(&simulation, 2).contains("belongs to node 1, not node 2"));
    }

    #[test]
    fn a_lock_is_waited_for_but_not_for_long() {
        let simulation = Simulation::new(1);
        let holder = open(&simulation);
        assert!(refusal(&simulation, 1).contains("in use by another process"));
        let (id, pause) = (holder.directory_id(), simulation.runtime().sleep(LOCK_TIMEOUT / 2));
        simulation.runtime().spawn(Priority::Background, async move {
            pause.await;
            drop(holder);
        });
        assert_eq!(open(&simulation).directory_id(), id);
    }

    #[test]
    fn data_of_unknown_origin_is_refused_untouched() {
        for (file, reason) in [
            ("meta.properties", "Apache Kafka"),
            ("__cluster_metadata-0/quorum-state", "Apache Kafka"),
            ("orders-0/00000000000000000000.log", "\"orders-0\" but no ringmill.identity"),
            ("ringmill-metadata/log", "but no ringmill.identity"),
            (IDENTITY_FILE, "cannot be read"),
        ] {
            let simulation = host_with(file);
            let (runtime, before) = (simulation.runtime(), host_with(file));
            let message = refusal(&simulation, 1);
            assert!(message.contains(reason), "{message}");
            let entries = simulation.run(runtime.disk().list(data())).unwrap().unwrap();
            assert_eq!(entries, before.run(before.runtime().disk().list(data())).unwrap().unwrap());
        }
    }

    #[test]
    fn a_fresh_file_system_counts_as_empty() {
        assert_eq!(open(&host_with("lost+found/1")).cluster_id(), None);
    }

    #[test]
    fn a_failing_disk_gets_one_line() {
        let simulation = Simulation::new(1);
        simulation.fail_after(1);
        let message = refusal(&simulation, 1);
        assert!(message.starts_with("the log directory \"/var/data\" is not usable: "));
        assert!(!message.contains('\n'));
    }
}
