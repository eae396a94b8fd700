//! One shard's storage in one directory: its logs, and the tasks that serve them.

mod cache;
mod commit;
mod files;
mod replay;
mod shared;
mod space;
mod upkeep;

use std::{cell::RefCell, io, path::Path, rc::Rc};

pub(crate) use files::OpenSegment;
pub use replay::Replayable;
use ringmill_core::{
    Offset, PartitionId,
    histogram::Histogram,
    runtime::{Priority, Runtime},
    sync::Budget,
};
pub(crate) use shared::Shared;
pub use space::{Claim, Unwritten};
pub use upkeep::CONCURRENT_LOGS;
pub(crate) use upkeep::{FREEING_BYTES, flush_all};

use crate::{Log, LogSpec, StorageError, StoreConfig, directory, journal::Journal, log::Chores};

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
