//! `ringmill log` and `ringmill metadata`, which work on a log directory. Only `recover` writes to
//! it.

mod disk;
mod dump;
mod metadata;
mod recover;
mod verify;
mod verify_bucket;

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use futures_lite::future::block_on;
use ringmill_config::METADATA_DIR;
use ringmill_core::{PartitionId, TopicId, runtime::Disk};

use self::disk::ReadOnlyDisk;
use crate::{
    failure::Exit,
    output::{Output, note},
};

pub const DISK: &dyn Disk = &ReadOnlyDisk;

#[derive(clap::Subcommand)]
pub enum LogCommand {
    /// List the batches or the records of a segment, a partition or a log directory
    #[command(after_help = "Examples:
  ringmill log dump ringmill-data/orders-0
  ringmill log dump --print-data-log --files ringmill-data/orders-0/00000000000000000000.log")]
    Dump(dump::Arguments),

    /// Check every record, index and journal. Exits with 5 if anything is damaged
    #[command(after_help = "Examples:
  ringmill log verify ringmill-data
  ringmill log verify s3://history/production")]
    Verify {
        /// A log directory, one partition's, or a bucket as in ringmill.remote.url
        #[arg(value_name = "DIR|URL")]
        dir: PathBuf,

        #[command(flatten)]
        output: Output,
    },
}

#[derive(clap::Subcommand)]
pub enum MetadataCommand {
    /// Show the brokers, controllers, topics, ISRs and settings that a controller has stored
    #[command(after_help = "Example:\n  ringmill metadata dump ringmill-data --json")]
    Dump {
        /// A controller's log directory
        #[arg(value_name = "DIR")]
        dir: PathBuf,

        #[command(flatten)]
        output: Output,
    },

    /// Make this controller the only voter, after half or more of the voters have lost their disks
    #[command(after_help = "Examples:
  ringmill metadata recover ringmill-data
  ringmill metadata recover ringmill-data --execute")]
    Recover {
        /// The log directory of a surviving controller, which must be stopped
        #[arg(value_name = "DIR")]
        dir: PathBuf,

        /// Rewrite the metadata. Without it, only show what may be lost
        #[arg(long)]
        execute: bool,

        #[command(flatten)]
        output: Output,
    },
}

pub fn log(command: LogCommand) -> anyhow::Result<()> {
    match command {
        LogCommand::Dump(arguments) => block_on(dump::run(arguments)),
        LogCommand::Verify { dir, output } => match dir.to_str().filter(|it| it.contains(":/")) {
            Some(url) => verify_bucket::run(url, output),
            None => block_on(verify::run(&dir, output)),
        },
    }
}

pub fn metadata(command: MetadataCommand) -> anyhow::Result<()> {
    match command {
        MetadataCommand::Dump { dir, output } => block_on(metadata::run(&dir, output)),
        MetadataCommand::Recover { dir, execute, output } => recover::run(&dir, execute, output),
    }
}

/// What a directory that the user names stands for.
struct Scope {
    /// The log directory.
    root: PathBuf,
    is_whole: bool,
    partitions: Vec<PartitionDir>,
}

struct PartitionDir {
    path: PathBuf,
    name: String,
    index: i32,
}

impl Scope {
    async fn of(dir: &Path) -> anyhow::Result<Scope> {
        let dir = &existing(dir)?;
        if !dir.is_dir() {
            return Err(Exit::Usage.because(format!("{dir:?} is not a directory")));
        }
        let entries = DISK.list(dir).await?;
        let subdirs = entries.iter().filter(|entry| entry.file_bytes.is_none());
        let mut partitions =
            Vec::from_iter(subdirs.filter_map(|it| PartitionDir::at(dir.join(&it.name))));
        partitions.sort_by(|a, b| (a.topic(), a.index).cmp(&(b.topic(), b.index)));
        let is_ours = entries.iter().any(|entry| entry.name == METADATA_DIR);
        let scope = match PartitionDir::at(dir.clone()) {
            _ if is_ours || !partitions.is_empty() => {
                Scope { root: dir.clone(), is_whole: true, partitions }
            }
            Some(partition) => {
                let root = dir.parent().unwrap_or(dir).to_owned();
                Scope { root, is_whole: false, partitions: vec![partition] }
            }
            None => {
                let reason = format!("{dir:?} is neither a log directory nor a partition's");
                return Err(Exit::NotFound.because(reason));
            }
        };
        let lock = File::open(&scope.root).map(|root| root.try_lock_shared());
        if let Ok(Err(TryLockError::WouldBlock)) = lock {
            note("a broker is running here, and a file that it changes meanwhile may look damaged");
        }
        Ok(scope)
    }

    /// The names of new partitions that may have no directory yet. Their records are in journals.
    async fn pending(&self) -> io::Result<Vec<(PartitionId, String)>> {
        if !self.is_whole {
            return Ok(Vec::new());
        }
        let logs = ringmill_storage::pending_logs(DISK, &self.root).await?.into_iter();
        Ok(logs
            .map(|(id, topic)| (id, ringmill_storage::partition_name(&topic, id.index)))
            .collect())
    }
}

impl PartitionDir {
    fn at(path: PathBuf) -> Option<PartitionDir> {
        let name = path.file_name()?.to_str()?.to_owned();
        let index = name.rsplit_once('-')?.1.parse().ok()?;
        Some(PartitionDir { path, name, index })
    }

    fn topic(&self) -> &str {
        self.name.rsplit_once('-').unwrap_or_default().0
    }

    fn id(&self, topic: TopicId) -> PartitionId {
        PartitionId { topic, index: self.index }
    }
}

fn existing(path: &Path) -> anyhow::Result<PathBuf> {
    path.canonicalize().map_err(|it| Exit::NotFound.because(format!("cannot read {path:?}: {it}")))
}
