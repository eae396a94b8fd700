//! Gives a log up, so that another shard's store of the same directory can open it, or a store of
//! another directory its copy.
//!
//! Each journal is replayed by itself, so no two may have entries of one log.

use std::rc::Rc;

use ringmill_core::{Offset, PartitionId};

use super::Store;
use crate::{FutureLog, Log, LogSpec, StorageError, directory, log::FlushOptions};

impl Store {
    /// Empties the journal of `log`, which goes on taking batches and commits them to its segment.
    pub async fn prepare_move(&self, log: &Log) {
        log.skips_journal().set(true);
        // Most of the checkpoint's work is then done before requests wait for it.
        log.flush(FlushOptions { checkpoint: true, ..FlushOptions::default() }).await;
        self.journal.forget(&self.shared, log.id()).await;
    }

    pub fn cancel_move(&self, log: &Log) {
        log.skips_journal().set(false);
    }

    /// Whether [`Store::prepare_move`] was for this very log, and nothing has failed since.
    pub fn is_prepared_to_move(&self, log: &Log) -> bool {
        log.skips_journal().get() && log.availability().is_ok() && self.is_running()
    }

    /// Opens a log that another store has closed at `end`. Its files may have been damaged while it
    /// was open, and it must not go on as a shorter one.
    pub async fn open_moved_log(
        &self,
        spec: &LogSpec,
        end: Offset,
    ) -> Result<Rc<Log>, StorageError> {
        self.shared.checkpoint.note_read_by_all();
        self.journal.forget(&self.shared, spec.id).await;
        // The other store has dealt with any batches that a replay left.
        self.unreplayed.lock().await.iter_mut().for_each(|all| drop(all.remove(&spec.id)));
        let log = self.shared.health.observe(Log::open(&self.shared, spec, Some(end)).await)?;
        let outcome = if log.end_offset() >= end {
            Ok(())
        } else {
            let reason = format!("it has lost the records from {} to {end}", log.end_offset());
            let noted =
                directory::note_damage(self.shared.runtime.disk(), log.dir(), &reason).await;
            self.shared
                .health
                .observe(noted.map_err(Into::into))
                .and(Err(StorageError::damaged(log.dir(), reason)))
        };
        self.unless_failed(log, outcome).await
    }

    /// For a log that is in another directory now.
    pub async fn create_future_log(&self, id: PartitionId) -> Result<FutureLog, StorageError> {
        FutureLog::create(self.shared.clone(), id).await
    }

    /// Drops the batches that are left of an earlier stay of a log, which must not be here now.
    pub async fn forget(&self, id: PartitionId) -> Result<(), StorageError> {
        self.journal.forget(&self.shared, id).await;
        self.remove_unreplayed(id).await?;
        self.shared.health.check_running()
    }

    /// Whether the scrubber's pass would still come to this log.
    pub fn awaits_scrub(&self, id: PartitionId) -> bool {
        self.scrubber.has_yet_to_reach(id)
    }

    /// For a log that has come here, and that [`Store::awaits_scrub`] held for on its last shard.
    pub fn include_in_scrub(&self, id: PartitionId) {
        self.scrubber.include(id);
    }

    /// Closes a prepared log so that opening it reads no batch.
    pub async fn close_for_move(&self, log: &Log) -> Result<(), StorageError> {
        log.stop_cleaner().await;
        log.flush(FlushOptions { fsync: true, trim: true, checkpoint: true }).await;
        log.release().await;
        self.shared.health.check_online()
    }
}
