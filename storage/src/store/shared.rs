//! What the logs of one store share.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    rc::{Rc, Weak},
};

use ringmill_core::{
    Offset, PartitionId,
    runtime::{Priority, Runtime, Tick},
    sync::{Budget, Signal},
};

use super::{Activity, FREEING_BYTES, cache, files, flush_all, scrubber::ScrubStatus, space};
use crate::{
    Log, LogSpec, StorageError, StoreConfig,
    log::{Chores, ReadAhead},
    reserve::is_lack_of_space,
};

/// It refers to logs weakly: whoever opened a log owns it.
pub(crate) struct Shared {
    pub runtime: Runtime,
    pub config: StoreConfig,
    pub cache: cache::Cache,
    pub files: files::Files,
    pub(super) space: space::Space,
    pub read_ahead: ReadAhead,
    pub(super) read_turn: Rc<Budget>,
    pub(super) last_commit: Cell<Option<Tick>>,
    pub activity: RefCell<Activity>,
    /// Of [`FREEING_BYTES`].
    pub freeing: Rc<Budget>,
    pub(super) logs: RefCell<BTreeMap<PartitionId, Weak<Log>>>,
    /// Deleted logs whose files are still there.
    pub(super) being_removed: RefCell<BTreeSet<PartitionId>>,
    pub(super) removed: Signal,
    /// Logs in which reads have met damage, until [`Store::next_damaged`] takes them.
    pub(super) damaged: RefCell<BTreeSet<PartitionId>>,
    pub(super) found_damage: Signal,
    /// Those in which recovery has dropped a torn write.
    pub cut_logs: RefCell<BTreeSet<PartitionId>>,
    pub(super) scrub: ScrubStatus,

    pub(super) to_commit: RefCell<VecDeque<Weak<Log>>>,
    pub commit_wanted: Signal,
    pub(super) to_write: RefCell<VecDeque<Weak<Log>>>,
    pub(super) write_wanted: Signal,
    pub(super) checkpoint_wanted: Signal,
    pub journal_changed: Signal,
    pub(super) is_busy: Cell<bool>,
    pub(super) became_busy: Signal,

    pub(super) appended_bytes: Cell<u64>,
    pub(super) bytes_past_recovery_points: Cell<u64>,

    failure: OnceCell<String>,
    pub(super) is_stopping: Cell<bool>,
    pub(super) running_tasks: Cell<usize>,
    /// The store failed, or a task ended.
    pub(super) winding_down: Signal,
}

impl Shared {
    pub(super) fn new(runtime: Runtime, config: StoreConfig) -> Shared {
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
            cut_logs: Default::default(),
            scrub: Default::default(),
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

    pub(super) fn judge<T>(&self, outcome: Result<T, StorageError>) -> Result<T, StorageError> {
        if let Err(StorageError::Io(error)) = &outcome {
            self.note_failed_change(error);
        }
        outcome
    }

    pub fn note_damage(&self, id: PartitionId, is_new: bool) {
        self.scrub.has_new_damage.update(|known| known || is_new);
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
        self.config.unwritten.update(self.config.shard, |count| count + bytes);
        self.note_past_recovery_point(bytes);
    }

    /// They await a checkpoint. Even with no bytes, the logs are tidied at the next idle moment.
    pub fn note_past_recovery_point(&self, bytes: u64) {
        for count in [&self.appended_bytes, &self.bytes_past_recovery_points] {
            count.update(|count| count + bytes);
        }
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

    pub(super) async fn open_log(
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

    pub(super) async fn close_logs(&self) -> Result<(), StorageError> {
        let logs = self.open_logs();
        let chores = Chores { sync: true, trim: true, checkpoint: true };
        flush_all(logs.iter().map(|log| (log.clone(), chores))).await;
        self.health()?;
        for log in logs {
            log.release().await;
        }
        Ok(())
    }

    pub(super) fn note_removed(&self, id: PartitionId) {
        self.being_removed.borrow_mut().remove(&id);
        self.removed.notify();
    }

    pub(super) fn find_log(&self, id: PartitionId) -> Option<Rc<Log>> {
        self.logs.borrow().get(&id)?.upgrade()
    }

    pub(super) fn open_logs(&self) -> Vec<Rc<Log>> {
        self.logs.borrow().values().filter_map(Weak::upgrade).collect()
    }

    /// A wait may have ended because the store did.
    pub(super) fn check_running(&self) -> Result<(), StorageError> {
        self.health()?;
        if self.is_stopping() { Err(StorageError::Offline("it is closing".into())) } else { Ok(()) }
    }

    pub fn health(&self) -> Result<(), StorageError> {
        self.failure.get().map_or(Ok(()), |reason| Err(StorageError::Offline(reason.clone())))
    }

    pub(super) fn is_running(&self) -> bool {
        !self.is_stopping() && !self.has_failed()
    }

    pub(super) fn wake_tasks(&self) {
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

    pub(super) fn spawn(
        self: &Rc<Self>,
        priority: Priority,
        task: impl AsyncFnOnce(&Rc<Shared>) + 'static,
    ) {
        let shared = self.clone();
        self.running_tasks.update(|count| count + 1);
        self.runtime.spawn(priority, async move {
            task(&shared).await;
            shared.running_tasks.update(|count| count - 1);
            shared.winding_down.notify();
        });
    }
}
