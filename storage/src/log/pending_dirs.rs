//! New logs that have no directory yet. They open in memory, and the journal stores their batches.
//!
//! A missing directory otherwise means lost records, so each shard lists these logs in a file. A
//! log is listed before it opens, and is taken off the list, with its directory complete, before
//! its first write to a segment. So the journal has all that a listed log has ever stored. A start
//! creates the directories of listed logs before anything looks for them.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    rc::Rc,
    time::Duration,
};

use ringmill_core::{
    Offset, PartitionId,
    envelope::EnvelopeError,
    runtime::{Disk, Runtime, Tick},
    sync::Signal,
};

use super::{
    checkpoint::{self, Checkpoint, CheckpointId},
    records,
    state::LogState,
};
use crate::{
    LogSpec, StorageError, StoreConfig, directory,
    resources::{Health, TaskSignal},
};

const EXTENSION: &str = ".pending";
/// These share the fsyncs of the log directory and of the list. A commit may wait for as many.
const DIRS_PER_BATCH: usize = 32;
/// As many as there are blocking threads, so that other work waits behind no queue of them.
const CONCURRENT_DIRS: usize = 4;
/// A large topic's directories wait this long for each batch of them, so that they do not compete
/// with the rest of its creation.
const DELAY_PER_BATCH: Duration = Duration::from_millis(32);

pub struct PendingDirs {
    runtime: Runtime,
    config: Rc<StoreConfig>,
    health: Rc<Health>,
    logs: RefCell<BTreeMap<PartitionId, Pending>>,
    /// Those that somebody waits for.
    wanted: RefCell<BTreeSet<PartitionId>>,
    /// When the others are created.
    due: Cell<Tick>,
    /// How many additions and removals there have been, and how many of them the file has.
    changes: Cell<u64>,
    saved_changes: Cell<u64>,
    has_work: TaskSignal,
    progressed: Signal,
}

struct Pending {
    topic: String,
    checkpoint_id: CheckpointId,
    is_being_created: bool,
}

/// A directory to create: its partition, its topic's name, and the id of its first checkpoint.
type NewDir = (PartitionId, String, Option<CheckpointId>);

impl PendingDirs {
    pub fn new(runtime: Runtime, config: Rc<StoreConfig>, health: Rc<Health>) -> PendingDirs {
        PendingDirs {
            runtime,
            config,
            has_work: health.task_signal(),
            health,
            logs: RefCell::default(),
            wanted: RefCell::default(),
            due: Cell::default(),
            changes: Cell::new(0),
            saved_changes: Cell::new(0),
            progressed: Signal::default(),
        }
    }

    pub fn contains(&self, id: PartitionId) -> bool {
        self.logs.borrow().contains_key(&id)
    }

    /// The checkpoint that the log's directory will be created with, unless it has one.
    pub(super) fn first_checkpoint(&self, id: PartitionId) -> Option<Checkpoint> {
        self.logs.borrow().get(&id).map(|it| first_checkpoint(Some(it.checkpoint_id)))
    }

    /// Their directories' names must be free, and the journal must have no entries of them.
    pub async fn add(&self, specs: &[&LogSpec]) -> Result<(), StorageError> {
        self.health.check_running()?;
        if specs.is_empty() {
            return Ok(());
        }
        for spec in specs {
            self.logs.borrow_mut().entry(spec.id).or_insert_with(|| Pending {
                topic: spec.topic.clone(),
                checkpoint_id: CheckpointId(self.runtime.random()),
                is_being_created: false,
            });
        }
        let delay = DELAY_PER_BATCH * (specs.len() / DIRS_PER_BATCH) as u32;
        self.due.update(|due| due.max(self.runtime.now() + delay));
        self.until_saved().await
    }

    /// For a closed log that is deleted. It may have got its directory meanwhile.
    pub async fn remove(&self, id: PartitionId) -> Result<(), StorageError> {
        self.until(|| !self.logs.borrow().get(&id).is_some_and(|it| it.is_being_created)).await;
        if self.logs.borrow_mut().remove(&id).is_none() {
            return Ok(());
        }
        self.wanted.borrow_mut().remove(&id);
        self.until_saved().await
    }

    /// Has the log's directory created now. It also ends if the log is deleted or the store fails.
    pub async fn until_created(&self, id: PartitionId) {
        if self.contains(id) {
            self.wanted.borrow_mut().insert(id);
            self.has_work.notify();
            self.until(|| !self.contains(id)).await;
        }
    }

    async fn until_saved(&self) -> Result<(), StorageError> {
        self.changes.update(|count| count + 1);
        let changes = self.changes.get();
        self.has_work.notify();
        self.until(|| self.saved_changes.get() >= changes).await;
        self.health.check_online()
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        self.progressed.until(|| condition() || self.health.has_failed()).await
    }

    /// The task that does all the I/O. When the store closes, it first creates what is left.
    pub async fn run(&self) {
        let is_unsaved = || self.saved_changes.get() < self.changes.get();
        let is_wanted = || !self.wanted.borrow().is_empty();
        let has_work = || is_unsaved() || !self.logs.borrow().is_empty();
        while self.has_work.wait(has_work).await || has_work() {
            if self.runtime.now() < self.due.get() {
                let urgent = self.has_work.wait(|| is_unsaved() || is_wanted());
                self.runtime.until(self.due.get(), urgent).await;
            }
            if self.health.has_failed() {
                break;
            }
            let batch = if is_unsaved() && !is_wanted() { Vec::new() } else { self.next_batch() };
            self.create_and_save(batch).await.unwrap_or_else(|error| self.health.fail(&error));
            self.progressed.notify();
        }
        self.progressed.notify();
    }

    fn next_batch(&self) -> Vec<NewDir> {
        let (mut logs, wanted) = (self.logs.borrow_mut(), self.wanted.borrow());
        let others = logs.keys().filter(|id| !wanted.contains(id));
        let ids = Vec::from_iter(wanted.iter().chain(others).take(DIRS_PER_BATCH).copied());
        let begin = |id| {
            let pending = logs.get_mut(&id).expect("only pending logs are wanted");
            pending.is_being_created = true;
            (id, pending.topic.clone(), Some(pending.checkpoint_id))
        };
        ids.into_iter().map(begin).collect()
    }

    async fn create_and_save(&self, batch: Vec<NewDir>) -> io::Result<()> {
        let (disk, root) = (self.runtime.disk(), &self.config.dir);
        if !batch.is_empty() {
            create_dirs(disk, root, &batch).await?;
        }
        let (changes, list) = {
            let logs = self.logs.borrow();
            let left = logs.iter().filter(|(_, it)| !it.is_being_created);
            let list = || records::encode_pending(left.map(|(&id, it)| (id, &*it.topic)));
            (self.changes.get(), (logs.len() > batch.len()).then(list))
        };
        let path = directory::shard_file(root, self.config.shard.0, EXTENSION);
        match list {
            Some(list) => disk.replace_file(&path, list).await?,
            None => directory::unless_absent(disk.remove_file(&path).await)?,
        }
        disk.sync_dir(&root.join(directory::JOURNAL_DIR)).await?;
        self.saved_changes.set(changes);
        for (id, ..) in &batch {
            self.logs.borrow_mut().remove(id);
            self.wanted.borrow_mut().remove(id);
        }
        Ok(())
    }
}

fn first_checkpoint(id: Option<CheckpointId>) -> Checkpoint {
    Checkpoint { id, ..Checkpoint::of(&LogState::starting_at(Offset(0))) }
}

/// They are fsynced on return.
async fn create_dirs(disk: &dyn Disk, root: &Path, dirs: &[NewDir]) -> io::Result<()> {
    let create = async |(id, topic, checkpoint_id): &NewDir| {
        let checkpoint = records::encode_checkpoint(&first_checkpoint(*checkpoint_id));
        let dir = root.join(directory::partition_name(topic, id.index));
        let files = vec![(checkpoint::FILE.into(), checkpoint)];
        // It gets its name only when it is complete.
        let staging = directory::stage_partition_dir(
            disk,
            (&dir, *id),
            directory::NEW_SUFFIX,
            Offset(0),
            files,
        );
        disk.rename(&staging.await?, &dir).await
    };
    directory::run_all(CONCURRENT_DIRS, dirs.iter().map(create)).await?;
    disk.sync_dir(root).await
}

/// The logs that a stopped broker has listed, each with its topic's name.
///
/// Those of a damaged list are left out, and so count as lost unless they have their directories.
pub async fn pending_logs(
    disk: &dyn Disk,
    root: &Path,
) -> io::Result<BTreeMap<PartitionId, String>> {
    let mut listed = BTreeMap::new();
    for (_, path) in directory::shard_files(disk, root, EXTENSION).await? {
        let Some(bytes) = disk.read_file(&path).await? else { continue };
        match records::decode_pending(&bytes) {
            Ok(logs) => listed.extend(logs),
            Err(EnvelopeError::Newer(version)) => {
                return Err(io::Error::other(StorageError::NewerFormat { path, version }));
            }
            Err(error) => tracing::warn!(
                "{path:?} is damaged ({error}), so new partitions without a directory count as lost"
            ),
        }
    }
    Ok(listed)
}

/// Creates the directories that the last run has left pending, and removes its lists.
pub async fn create_pending_dirs(
    disk: &dyn Disk,
    root: &Path,
    belongs: impl Fn(&str, i32) -> Option<PartitionId>,
) -> io::Result<()> {
    let lists = directory::shard_files(disk, root, EXTENSION).await?;
    if lists.is_empty() {
        return Ok(());
    }
    let taken = BTreeSet::from_iter(disk.list(root).await?.into_iter().map(|it| it.name));
    let is_absent = |(id, topic): &(PartitionId, String)| {
        belongs(topic, id.index) == Some(*id)
            && !taken.contains(&directory::partition_name(topic, id.index))
    };
    let absent = pending_logs(disk, root).await?.into_iter().filter(is_absent);
    create_dirs(disk, root, &Vec::from_iter(absent.map(|(id, topic)| (id, topic, None)))).await?;
    for (_, path) in lists {
        disk.remove_file(&path).await?;
    }
    disk.sync_dir(&root.join(directory::JOURNAL_DIR)).await
}
