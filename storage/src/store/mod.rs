//! One shard's storage in one directory: what its logs share, and the tasks that serve them.

mod cache;
mod commit;
mod files;
mod replay;
mod space;
mod upkeep;

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    path::Path,
    rc::{Rc, Weak},
};

pub(crate) use files::OpenSegment;
pub use replay::Replayable;
use ringmill_core::{
    Offset, PartitionId,
    histogram::Histogram,
    runtime::{Priority, Runtime, Tick},
    sync::{Budget, Signal},
};
pub use space::{Claim, Unwritten};
pub(crate) use upkeep::{FREEING_BYTES, flush_all};

use crate::{
    Log, LogSpec, StorageError, StoreConfig, directory,
    journal::Journal,
    log::{Chores, ReadAhead},
    reserve::is_lack_of_space,
};

pub struct Store {
    shared: Rc<Shared>,
    journal: Rc<Journal>,
    replayed: RefCell<replay::Replayed>,
    /// One directory is removed at a time, which leaves the other blocking threads free.
    removals: Rc<Budget>,
}

/// What a store has done since it was opened.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub journal_commits: Histogram,
    pub segment_commits: Histogram,
    pub cache_hits: u64,
    pub cache_misses: u64,
}

impl std::ops::Add for Activity {
    type Output = Activity;

    fn add(mut self, other: Activity) -> Activity {
        self.journal_commits += other.journal_commits;
        self.segment_commits += other.segment_commits;
        self.cache_hits += other.cache_hits;
        self.cache_misses += other.cache_misses;
        self
    }
}

/// It refers to logs weakly: whoever opened a log owns it.
pub(crate) struct Shared {
    pub runtime: Runtime,
    pub config: StoreConfig,
    pub cache: cache::Cache,
    pub files: files::Files,
    space: space::Space,
    pub read_ahead: ReadAhead,
    read_turn: Rc<Budget>,
    last_commit: Cell<Option<Tick>>,
    pub activity: RefCell<Activity>,
    /// Of [`FREEING_BYTES`].
    pub freeing: Rc<Budget>,
    logs: RefCell<BTreeMap<PartitionId, Weak<Log>>>,
    /// Deleted logs whose files are still there.
    being_removed: RefCell<BTreeSet<PartitionId>>,
    removed: Signal,
    /// Logs in which reads have met damage, until [`Store::next_damaged`] takes them.
    damaged: RefCell<BTreeSet<PartitionId>>,
    found_damage: Signal,

    to_commit: RefCell<VecDeque<Weak<Log>>>,
    pub commit_wanted: Signal,
    to_write: RefCell<VecDeque<Weak<Log>>>,
    write_wanted: Signal,
    checkpoint_wanted: Signal,
    pub journal_changed: Signal,
    is_busy: Cell<bool>,
    became_busy: Signal,

    appended_bytes: Cell<u64>,
    bytes_past_recovery_points: Cell<u64>,

    failure: OnceCell<String>,
    is_stopping: Cell<bool>,
    running_tasks: Cell<usize>,
    /// The store failed, or a task ended.
    winding_down: Signal,
}

impl Store {
    /// Replays this shard's part of the journals that it finds, and retires them.
    ///
    /// The shard count may have changed, so this touches the logs of other shards: no shard may
    /// open a log until all have opened their stores. `find` gives `None` for a deleted topic.
    pub async fn open(
        runtime: Runtime,
        config: StoreConfig,
        find: &dyn Fn(PartitionId) -> Option<Replayable>,
    ) -> Result<Store, StorageError> {
        runtime.disk().attach(&config.dir).await?;
        let shared = Rc::new(Shared::new(runtime, config));
        shared.spawn(Priority::Background, async |shared| shared.write_behind().await);
        let (journal, replayed) = replay::recover(&shared, find).await?;
        let (journal, replayed) = (Rc::new(journal), RefCell::new(replayed));

        let (committing, releasing) = (journal.clone(), journal.clone());
        shared.spawn(Priority::Request, async move |shared| {
            let ended = commit::commit_rounds(shared, &committing).await;
            ended.unwrap_or_else(|error| shared.fail(&error));
        });
        shared.spawn(Priority::Background, async move |shared| {
            releasing.recycle(shared).await.unwrap_or_else(|error| shared.fail(&error));
        });
        shared.spawn(Priority::Background, async |shared| shared.advance_recovery_points().await);
        shared.spawn(Priority::Background, async |shared| shared.tidy_when_idle().await);
        shared.measure_space();
        shared.spawn(Priority::Background, async |shared| shared.watch_for_room().await);
        Ok(Store { shared, journal, replayed, removals: Budget::new(1) })
    }

    /// Recovers a log, or creates it. Keep it until [`Store::delete_log`] or [`Store::close`].
    pub async fn open_log(&self, spec: &LogSpec) -> Result<Rc<Log>, StorageError> {
        let replayed = self.replayed.borrow_mut().remove(&spec.id);
        if let Some(log) = replayed.filter(|log| log.availability().is_ok()) {
            log.reconfigure(spec.config);
            return self.shared.check_running().map(|()| log);
        }
        // The partition may have been here before, and deleted.
        self.journal.forget(&self.shared, spec.id).await;
        let log = self.shared.judge(self.shared.open_log(spec, None).await)?;
        self.shared.health().map(|()| log)
    }

    /// Closes a damaged log, if it is open, and opens an empty one. The files are kept aside, until
    /// [`crate::remove_damaged`].
    pub async fn replace_log(&self, spec: &LogSpec) -> Result<Rc<Log>, StorageError> {
        let shared = &self.shared;
        if let Some(log) = shared.find_log(spec.id) {
            log.flush(Chores { sync: true, trim: true, checkpoint: false }).await;
            log.release().await;
        }
        self.journal.forget(shared, spec.id).await;
        shared.check_running()?;
        let (disk, dir) =
            (shared.runtime.disk(), directory::partition_dir(&shared.config.dir, spec));
        match shared
            .judge(directory::mark_damaged(disk, &dir, spec.id).await.map_err(Into::into))?
        {
            Some(aside) => tracing::warn!("{dir:?} is kept as {aside:?} while it is copied anew"),
            None => shared.judge(self.remove_dir(&dir, spec.id).await)?,
        }
        self.open_log(spec).await
    }

    /// Drops the batches from the one that holds `offset` on, for good. An offset outside the log
    /// leaves it empty, and makes that its start.
    ///
    /// So does one in its compacted part, except that the start stays: what the dropped batches had
    /// replaced is gone, and must be copied again.
    ///
    /// This closes `log` and opens another, so that no read or write from before counts afterwards.
    pub async fn truncate_log(
        &self,
        log: &Log,
        spec: &LogSpec,
        offset: Offset,
    ) -> Result<Rc<Log>, StorageError> {
        self.shared.judge(self.cut_and_reopen(log, spec, offset).await)
    }

    async fn cut_and_reopen(
        &self,
        log: &Log,
        spec: &LogSpec,
        offset: Offset,
    ) -> Result<Rc<Log>, StorageError> {
        let disk = self.shared.runtime.disk();
        log.end_upkeep().await;
        let is_within = (log.start_offset()..log.end_offset()).contains(&offset);
        if is_within && offset >= log.compacted_end() {
            let cut = log.close_for_cut(offset).await?;
            self.journal.forget(&self.shared, spec.id).await;
            self.shared.check_running()?;
            cut.apply(disk, log.dir()).await?;
            let reopened = self.shared.open_log(spec, Some(cut.offset)).await;
            if let Err(StorageError::Damaged { .. }) = reopened {
                directory::note_damage(disk, log.dir(), "a truncation has met damage").await?;
            }
            reopened
        } else {
            let start = if is_within { log.start_offset() } else { offset };
            log.release().await;
            self.remove_dir(log.dir(), spec.id).await?;
            self.journal.forget(&self.shared, spec.id).await;
            self.shared.check_running()?;
            directory::claim(disk, log.dir(), spec.id).await?;
            directory::create_segment(disk, log.dir(), start).await?;
            self.shared.open_log(spec, None).await
        }
    }

    /// Closes a log, if it is open, and frees its directory's name. The files go in the background.
    pub async fn delete_log(&self, spec: &LogSpec) -> Result<(), StorageError> {
        let shared = &self.shared;
        if let Some(log) = shared.find_log(spec.id) {
            log.release().await;
        }
        let dir = directory::partition_dir(&shared.config.dir, spec);
        if directory::read_identity(shared.runtime.disk(), &dir).await? == Some(spec.id.topic) {
            shared.judge(self.remove_dir(&dir, spec.id).await)?;
        }
        Ok(())
    }

    async fn remove_dir(&self, dir: &Path, id: PartitionId) -> Result<(), StorageError> {
        let (shared, removals) = (self.shared.clone(), self.removals.clone());
        // An earlier directory of this partition may still have the name that this one gets.
        shared.removed.until(|| shared.being_removed.borrow_mut().insert(id)).await;
        let doomed = directory::mark_deleted(shared.runtime.disk(), dir, id).await;
        let doomed = doomed.inspect_err(|_| shared.note_removed(id))?;
        self.shared.runtime.spawn(Priority::Background, async move {
            let _turn = removals.acquire(1).await;
            if let Err(error) = shared.runtime.disk().remove_dir(&doomed).await {
                tracing::warn!("{error}; the next start tries again");
            }
            shared.note_removed(id);
        });
        Ok(())
    }

    /// A log in which a read has met damage. `None` once the store has stopped.
    pub async fn next_damaged(&self) -> Option<PartitionId> {
        let shared = &self.shared;
        let is_running =
            shared.wait(&shared.found_damage, || !shared.damaged.borrow().is_empty()).await;
        shared.damaged.borrow_mut().pop_first().filter(|_| is_running)
    }

    /// Whether the disk was down to `min_free_bytes` when it was last measured.
    pub fn is_full(&self) -> bool {
        self.shared.space.is_full.get()
    }

    /// Whether that much more would leave `min_free_bytes`.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        let StoreConfig { unwritten, dir, min_free_bytes, .. } = &self.shared.config;
        unwritten
            .spare_bytes(self.shared.runtime.disk(), dir, *min_free_bytes)
            .is_ok_and(|it| it >= bytes)
    }

    /// Waits until [`Store::is_full`] is no longer `known`. False once the store has stopped.
    pub async fn until_fullness_changes(&self, known: bool) -> bool {
        self.shared.wait(&self.shared.space.fullness_changed, || self.is_full() != known).await
    }

    pub fn activity(&self) -> Activity {
        *self.shared.activity.borrow()
    }

    pub fn cached_bytes(&self) -> u64 {
        self.shared.cache.used_bytes()
    }

    /// False once it has failed, or begun to close.
    pub fn is_running(&self) -> bool {
        self.shared.is_running()
    }

    /// Completes when a write or a sync has failed. Nothing is stored after that.
    pub async fn failure(&self) -> StorageError {
        self.shared.winding_down.until_some(|| self.shared.health().err()).await
    }

    pub(crate) fn fail(&self, error: &io::Error) {
        self.shared.fail(error)
    }

    /// Leaves every segment whole, trimmed and checkpointed, and the journal empty.
    pub async fn close(&self) -> Result<(), StorageError> {
        let shared = &self.shared;
        shared.is_stopping.set(true);
        shared.wake_tasks();
        shared.winding_down.until(|| shared.running_tasks.get() == 0).await;
        shared.close_logs().await?;
        Ok(self.journal.retire(shared).await?)
    }
}

impl Shared {
    fn new(runtime: Runtime, config: StoreConfig) -> Shared {
        Shared {
            runtime,
            cache: cache::Cache::new(config.cache_bytes),
            files: files::Files::new(config.max_open_segments),
            config,
            space: Default::default(),
            read_ahead: Default::default(),
            activity: Default::default(),
            read_turn: Budget::new(1),
            last_commit: Cell::new(None),
            freeing: Budget::new(FREEING_BYTES),
            logs: Default::default(),
            being_removed: Default::default(),
            removed: Default::default(),
            damaged: Default::default(),
            found_damage: Default::default(),
            to_commit: Default::default(),
            commit_wanted: Default::default(),
            to_write: Default::default(),
            write_wanted: Default::default(),
            checkpoint_wanted: Default::default(),
            journal_changed: Default::default(),
            is_busy: Default::default(),
            became_busy: Default::default(),
            appended_bytes: Default::default(),
            bytes_past_recovery_points: Default::default(),
            failure: Default::default(),
            is_stopping: Default::default(),
            running_tasks: Default::default(),
            winding_down: Default::default(),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.get()
    }

    /// After a failed write or sync, what the disk holds is unknown, so it is never tried again.
    pub fn fail(&self, error: &io::Error) {
        if self.failure.set(error.to_string()).is_ok() {
            self.wake_tasks();
            self.winding_down.notify();
            self.open_logs().iter().for_each(|log| log.wake_waiters());
        }
    }

    /// For a change that concerns one log. If the fault lies with its path, the other logs go on.
    pub fn note_failed_change(&self, error: &io::Error) {
        use io::ErrorKind::*;
        let is_own = matches!(
            error.kind(),
            NotFound
                | AlreadyExists
                | PermissionDenied
                | NotADirectory
                | IsADirectory
                | DirectoryNotEmpty
                | InvalidFilename
        );
        if !is_own && !is_lack_of_space(error) {
            self.fail(error);
        }
    }

    fn judge<T>(&self, outcome: Result<T, StorageError>) -> Result<T, StorageError> {
        if let Err(StorageError::Io(error)) = &outcome {
            self.note_failed_change(error);
        }
        outcome
    }

    pub fn note_damage(&self, id: PartitionId) {
        self.damaged.borrow_mut().insert(id);
        self.found_damage.notify();
    }

    /// Waits for `condition`. False if the task that asks should end instead.
    pub async fn wait(&self, signal: &Signal, condition: impl Fn() -> bool) -> bool {
        signal.until(|| !self.is_running() || condition()).await;
        self.is_running()
    }

    pub fn queue_commit(&self, log: Weak<Log>) {
        self.to_commit.borrow_mut().push_back(log);
        self.commit_wanted.notify();
    }

    pub fn queue_write_behind(&self, log: Weak<Log>) {
        self.to_write.borrow_mut().push_back(log);
        self.write_wanted.notify();
    }

    pub fn note_appended(&self, bytes: u64) {
        for count in [&self.appended_bytes, &self.bytes_past_recovery_points] {
            count.update(|count| count + bytes);
        }
        self.config.unwritten.update(self.config.shard, |count| count + bytes);
        if !self.is_busy.replace(true) {
            self.became_busy.notify();
        }
        if self.bytes_past_recovery_points.get() > self.config.recovery_bytes {
            self.checkpoint_wanted.notify();
        }
    }

    pub fn note_written(&self, bytes: u64) {
        self.config.unwritten.update(self.config.shard, |count| count - bytes);
    }

    pub fn note_checkpointed(&self, bytes: u64) {
        self.bytes_past_recovery_points.update(|count| count - bytes);
    }

    pub fn free_cached(&self, bytes: u64) {
        let was_overfull = self.cache.is_overfull();
        self.cache.free(bytes);
        if was_overfull && !self.cache.is_overfull() {
            self.commit_wanted.notify();
        }
    }

    pub async fn forget_log(&self, id: PartitionId, segments: &[Offset]) {
        self.logs.borrow_mut().remove(&id);
        self.read_ahead.forget(id);
        self.files.close(id, segments).await;
    }

    async fn open_log(
        self: &Rc<Self>,
        spec: &LogSpec,
        synced_end: Option<Offset>,
    ) -> Result<Rc<Log>, StorageError> {
        self.check_running()?;
        let log = Log::open(self.clone(), spec, synced_end).await?;
        let earlier = self.logs.borrow_mut().insert(spec.id, Rc::downgrade(&log));
        assert!(earlier.is_none(), "a log is open twice");
        Ok(log)
    }

    async fn close_logs(&self) -> Result<(), StorageError> {
        let logs = self.open_logs();
        let chores = Chores { sync: true, trim: true, checkpoint: true };
        flush_all(logs.iter().map(|log| (log.clone(), chores))).await;
        self.health()?;
        for log in logs {
            log.release().await;
        }
        Ok(())
    }

    fn note_removed(&self, id: PartitionId) {
        self.being_removed.borrow_mut().remove(&id);
        self.removed.notify();
    }

    fn find_log(&self, id: PartitionId) -> Option<Rc<Log>> {
        self.logs.borrow().get(&id)?.upgrade()
    }

    fn open_logs(&self) -> Vec<Rc<Log>> {
        self.logs.borrow().values().filter_map(Weak::upgrade).collect()
    }

    /// A wait may have ended because the store did.
    fn check_running(&self) -> Result<(), StorageError> {
        self.health()?;
        if self.is_stopping() { Err(StorageError::Offline("it is closing".into())) } else { Ok(()) }
    }

    pub fn health(&self) -> Result<(), StorageError> {
        self.failure.get().map_or(Ok(()), |reason| Err(StorageError::Offline(reason.clone())))
    }

    fn is_running(&self) -> bool {
        !self.is_stopping() && !self.has_failed()
    }

    fn wake_tasks(&self) {
        let signals = [
            &self.commit_wanted,
            &self.write_wanted,
            &self.checkpoint_wanted,
            &self.journal_changed,
            &self.became_busy,
            &self.found_damage,
            &self.space.fullness_changed,
        ];
        signals.into_iter().for_each(Signal::notify);
    }

    fn spawn(self: &Rc<Self>, priority: Priority, task: impl AsyncFnOnce(&Rc<Shared>) + 'static) {
        let shared = self.clone();
        self.running_tasks.update(|count| count + 1);
        self.runtime.spawn(priority, async move {
            task(&shared).await;
            shared.running_tasks.update(|count| count - 1);
            shared.winding_down.notify();
        });
    }
}
