//! Gives a log up, so that another shard's store of the same directory can open it.
//!
//! Each journal is replayed by itself, so no two may have entries of one log.

use ringmill_core::PartitionId;

use super::Store;
use crate::{Log, StorageError, log::FlushOptions};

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

    /// For the store that takes it over. The other has dealt with any batches that a replay left.
    pub async fn expect_move(&self, id: PartitionId) {
        self.unreplayed.lock().await.iter_mut().for_each(|all| drop(all.remove(&id)));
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
