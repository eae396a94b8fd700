//! One shard's storage in one directory: its logs, and the tasks that serve them.

mod accepted_loss;
mod background;
mod commit;
mod moving;
mod new_logs;
mod pacing;
mod remover;
mod replay;
mod scrubber;
mod truncation;
mod unreplayed;

use std::{cell::RefCell, io, rc::Rc, time::Duration};

use bytes::Bytes;
use futures_util::lock::Mutex;
use ringmill_core::{
    Offset, PartitionId,
    runtime::{Priority, Runtime},
};

use self::{remover::DirRemover, scrubber::Scrubber};
pub use self::{replay::Replayable, scrubber::ScrubConfig, truncation::Cut};
use crate::{
    Activity, JOURNAL_DIR, Log, LogSpec, StorageError, StoreConfig, directory,
    journal::Journal,
    log::{FlushOptions, Shared, flush_all},
};

pub struct Store {
    shared: Rc<Shared>,
    journal: Rc<Journal>,
    replayed: RefCell<replay::Replayed>,

    /// Listed at the first need, when all shards have replayed their journals.
    unreplayed: Mutex<Option<unreplayed::Unreplayed>>,
    remover: Rc<DirRemover>,
    scrubber: Scrubber,
}

impl Store {
    /// Replays this shard's part of the journals that it finds, and retires them.
    ///
    /// The shard count may have changed, so this touches the logs of other shards: no shard may
    /// open a log until all have opened their stores. `find` gives `None` for a partition
    /// that does not belong here, whose entries are then kept unless `may_delete`.
    pub async fn open(
        runtime: Runtime,
        config: StoreConfig,
        find: &dyn Fn(PartitionId) -> Option<Replayable>,
        may_delete: &dyn Fn(PartitionId) -> bool,
    ) -> Result<Store, StorageError> {
        runtime.disk().attach(&config.dir).await?;
        let shared = Rc::new(Shared::new(runtime, config));
        let is_own = |id| find(id).map(|it| it.is_own);
        shared.checkpoint.load(shared.runtime.disk(), &shared.config, is_own).await?;
        shared.spawn(Priority::Background, async |shared| background::write_behind(shared).await);
        let (journal, replayed, was_journal_torn) =
            replay::recover(&shared, find, may_delete).await?;
        if was_journal_torn {
            shared.config.peers.note_torn_journal();
        }
        let (journal, replayed) = (Rc::new(journal), RefCell::new(replayed));

        let [committing, releasing, growing] = [(); 3].map(|()| journal.clone());
        shared.spawn(Priority::Background, async move |shared| {
            growing.grow(shared).await.unwrap_or_else(|error| shared.health.fail(&error));
        });
        shared.spawn(Priority::Request, async move |shared| {
            let ended = commit::commit_rounds(shared, &committing).await;
            ended.unwrap_or_else(|error| shared.health.fail(&error));
        });
        shared.spawn(Priority::Background, async move |shared| {
            releasing.recycle(shared).await.unwrap_or_else(|error| shared.health.fail(&error));
        });
        shared.spawn(Priority::Background, async |shared| {
            background::advance_recovery_points(shared).await
        });
        shared.spawn(Priority::Background, async |shared| background::trim_when_idle(shared).await);
        shared.spawn(Priority::Background, async |shared| background::shrink_cache(shared).await);
        shared.spawn(Priority::Request, async |shared| shared.pending_dirs.run().await);
        shared.space.measure();
        shared.spawn(Priority::Background, async |shared| shared.space.watch_for_room().await);
        let (remover, scrubber) =
            (DirRemover::new(shared.runtime.clone()), Scrubber::open(shared.clone()).await);
        Ok(Store { shared, journal, replayed, unreplayed: Mutex::default(), remover, scrubber })
    }

    /// Recovers a log, or creates it. Keep it until [`Store::delete_log`] or [`Store::close`].
    pub async fn open_log(&self, spec: &LogSpec) -> Result<Rc<Log>, StorageError> {
        self.shared.checkpoint.note_read_by_all();
        let replayed = self.replayed.borrow_mut().remove(&spec.id);
        let log = match replayed.filter(|log| log.availability().is_ok()) {
            Some(log) => {
                log.reconfigure(spec.config);
                self.shared.health.check_running()?;
                log
            }
            None => {
                // The partition may have been here before, and deleted.
                self.journal.forget(&self.shared, spec.id).await;
                self.shared.health.observe(Log::open(&self.shared, spec, None).await)?
            }
        };
        let restoring = async {
            let files = self.unreplayed_of(spec.id).await?;
            match unreplayed::restore(self.shared.runtime.disk(), &log, &files).await? {
                None => self.remove_unreplayed(spec.id).await,
                Some(next) => Err(replay::gap(&log, next)),
            }
        };
        self.unless_failed(log.clone(), restoring.await).await
    }

    /// Whether recovery has dropped something that this log may have had.
    pub fn recovery_truncated(&self, id: PartitionId) -> bool {
        self.shared.config.peers.may_have_truncated(id)
    }

    /// For a log that was opened, and is not to be used.
    pub async fn close_log(&self, log: &Log) {
        log.release().await
    }

    async fn unless_failed(
        &self,
        log: Rc<Log>,
        outcome: Result<(), StorageError>,
    ) -> Result<Rc<Log>, StorageError> {
        if outcome.is_err() {
            log.release().await;
        }
        outcome.and(self.shared.health.check_online()).map(|()| log)
    }

    async fn unreplayed_of(&self, id: PartitionId) -> io::Result<unreplayed::Files> {
        let mut all = self.unreplayed.lock().await;
        if all.is_none() {
            *all =
                Some(unreplayed::find(self.shared.runtime.disk(), &self.shared.config.dir).await?);
        }
        Ok(all.as_ref().and_then(|all| all.get(&id)).cloned().unwrap_or_default())
    }

    async fn remove_unreplayed(&self, id: PartitionId) -> Result<(), StorageError> {
        let (disk, files) = (self.shared.runtime.disk(), self.unreplayed_of(id).await?);
        if !files.is_empty() {
            // Their records may not have reached the log otherwise.
            self.shared.health.check_online()?;
            for file in files.values() {
                directory::unless_absent(disk.remove_file(&file.path).await)?;
            }
            disk.sync_dir(&self.shared.config.dir.join(JOURNAL_DIR)).await?;
            self.unreplayed.lock().await.iter_mut().for_each(|all| drop(all.remove(&id)));
        }
        Ok(())
    }

    /// Closes a damaged log, if it is open, and opens an empty one. The old directory is renamed,
    /// and kept until [`crate::remove_damaged`].
    pub async fn replace_log(&self, spec: &LogSpec) -> Result<Rc<Log>, StorageError> {
        let shared = &self.shared;
        shared.pending_dirs.until_created(spec.id).await;
        if let Some(log) = shared.logs.get(spec.id) {
            log.flush(FlushOptions { fsync: true, trim: true, checkpoint: false }).await;
            log.release().await;
        }
        self.journal.forget(shared, spec.id).await;
        shared.health.check_running()?;
        let (disk, dir) =
            (shared.runtime.disk(), directory::partition_dir(&shared.config.dir, spec));
        shared.health.observe(self.remove_unreplayed(spec.id).await)?;
        match directory::mark_damaged(disk, &dir, spec.id).await {
            Ok(Some(renamed)) => {
                tracing::warn!("{dir:?} is kept as {renamed:?} while it is replicated again")
            }
            Ok(None) => shared.health.observe(self.remover.remove(&dir, spec.id).await)?,
            Err(error) => {
                shared.health.observe(directory::unless_absent(Err(error)).map_err(Into::into))?
            }
        }
        self.open_log(spec).await
    }

    /// Cuts a log, and quarantines the batches that it drops if asked.
    ///
    /// This closes `log` and opens another, so that no read or write from before counts afterwards.
    pub async fn truncate_log(
        &self,
        log: &Log,
        spec: &LogSpec,
        cut: Cut,
        quarantines: bool,
    ) -> Result<Rc<Log>, StorageError> {
        let (old_bytes, end) = (log.size(), log.end_offset());
        let from = match cut {
            Cut::At(offset) => offset,
            Cut::Restart { .. } => log.first_offset(),
        };
        let quarantine =
            (quarantines && from < end && old_bytes > 0).then(|| self.shared.quarantine(spec.id));
        let reopened = truncation::reopen(self, log, spec, cut, quarantine.as_ref()).await;
        let log = self.shared.health.observe(reopened)?;
        if let Some(quarantine) = quarantine {
            self.shared.activity.borrow_mut().quarantined_bytes +=
                old_bytes.saturating_sub(log.size());
            let (dir, quarantine) = (log.dir(), quarantine.path());
            tracing::warn!(
                "{dir:?} has dropped its records from {from} to {end}; they are kept in {quarantine:?}"
            );
        }
        Ok(log)
    }

    /// Closes a log, if it is open, and frees its directory's name. The files go in the background.
    pub async fn delete_log(&self, spec: &LogSpec) -> Result<(), StorageError> {
        let shared = &self.shared;
        if let Some(log) = shared.logs.get(spec.id) {
            log.release().await;
        }
        shared.pending_dirs.remove(spec.id).await?;
        shared.checkpoint.forget(spec.id);
        let dir = directory::partition_dir(&shared.config.dir, spec);
        if directory::read_identity(shared.runtime.disk(), &dir).await? == Some(spec.id.topic) {
            shared.health.observe(self.remover.remove(&dir, spec.id).await)?;
        }
        self.remove_unreplayed(spec.id).await
    }

    /// Intact batches from `offset` on, out of the files of a log that could not be opened, if
    /// `offline` names one, or else out of those that [`Store::replace_log`] has kept.
    pub async fn read_closed(
        &self,
        id: PartitionId,
        offline: Option<&LogSpec>,
        offset: Offset,
    ) -> Option<Bytes> {
        let (disk, root) = (self.shared.runtime.disk(), &self.shared.config.dir);
        let own = offline.map(|spec| directory::partition_dir(root, spec));
        for dir in own.into_iter().chain([directory::damaged_dir(root, id)]) {
            if directory::read_identity(disk, &dir).await.is_ok_and(|it| it == Some(id.topic))
                && let found @ Some(_) = crate::log::read_closed(disk, &dir, offset).await
            {
                return found;
            }
        }
        None
    }

    /// A log in which a read or the scrubber has met damage. `None` once the store has stopped.
    pub async fn next_damaged(&self) -> Option<PartitionId> {
        self.shared.damage.next().await
    }

    /// Resumes where the last process stopped, so the logs must be open. Completes when the store
    /// stops. Damage comes out of [`Store::next_damaged`].
    pub async fn scrub(&self, config: ScrubConfig) {
        self.scrubber.run(config).await
    }

    /// All that is older has been checked within this time. `None` unless the scrubber runs.
    pub fn scrub_age(&self) -> Option<Duration> {
        self.scrubber.age_of_last_check()
    }

    /// Whether the disk was down to `min_free_bytes` when it was last measured.
    pub fn is_full(&self) -> bool {
        self.shared.space.is_full()
    }

    /// Whether that much more would leave `min_free_bytes`.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.shared.space.has_room_for(bytes)
    }

    /// Waits until [`Store::is_full`] is no longer `known`. False once the store has stopped.
    pub async fn until_fullness_changes(&self, known: bool) -> bool {
        self.shared.space.until_fullness_changes(known).await
    }

    pub fn activity(&self) -> Activity {
        *self.shared.activity.borrow()
    }

    pub fn cached_bytes(&self) -> u64 {
        self.shared.cache.used_bytes()
    }

    /// False once it has failed, or begun to close.
    pub fn is_running(&self) -> bool {
        self.shared.health.is_running()
    }

    /// Completes when a write or an fsync has failed. Nothing is stored after that.
    pub async fn failure(&self) -> StorageError {
        self.shared.health.until_failed().await
    }

    pub(crate) fn fail(&self, error: &io::Error) {
        self.shared.health.fail(error)
    }

    /// Leaves every segment whole, trimmed and checkpointed, and the journal empty.
    pub async fn close(&self) -> Result<(), StorageError> {
        let shared = &self.shared;
        shared.health.stop().await;
        let logs = shared.logs.all();
        let options = FlushOptions { fsync: true, trim: true, checkpoint: true };
        flush_all(logs.iter().map(|log| (log.clone(), options))).await;
        shared.health.check_online()?;
        for log in logs {
            log.release().await;
        }
        shared.checkpoint.note_read_by_all();
        shared.checkpoint.save(shared.runtime.disk(), &shared.config).await?;
        Ok(self.journal.retire(shared).await?)
    }
}
