//! Puts what the journals hold into the logs, at start. Replay only ever appends.

use std::{collections::hash_map::Entry, rc::Rc};

use ringmill_core::{PartitionId, batch::Batch};
use rustc_hash::FxHashMap;

use super::Shared;
use crate::{
    Durability, Log, LogSpec, StorageError, directory,
    journal::{self, Journal},
};

/// A partition that belongs here.
pub struct Replayable {
    pub spec: LogSpec,
    /// Whether another broker has all its committed records.
    pub has_other_copy: bool,
}

/// Replays each journal whose shard number, modulo today's count, is ours, and opens our own.
///
/// All journals are retired before any shard serves, so no two ever hold the same partition.
pub async fn recover(
    shared: &Rc<Shared>,
    find: &dyn Fn(PartitionId) -> Option<Replayable>,
) -> Result<Journal, StorageError> {
    let found = journal::find(shared).await?;
    let mut replay = Replay { shared, find, logs: FxHashMap::default() };
    for files in found.values() {
        let apply = async |id, batches: &[u8], mode| replay.apply(id, batches, mode).await;
        journal::read(shared.runtime.disk(), files, apply).await?;
    }
    if !replay.logs.is_empty() {
        tracing::debug!("replayed the journal into {} logs", replay.logs.len());
    }
    shared.close_logs().await?;
    Ok(Journal::open(shared, found).await?)
}

struct Replay<'a> {
    shared: &'a Rc<Shared>,
    find: &'a dyn Fn(PartitionId) -> Option<Replayable>,
    /// `None` where entries are skipped.
    logs: FxHashMap<PartitionId, Option<Rc<Log>>>,
}

impl Replay<'_> {
    async fn apply(
        &mut self,
        id: PartitionId,
        batches: &[u8],
        written_under: Durability,
    ) -> Result<(), StorageError> {
        match self.restore(id, batches, written_under).await {
            Err(damage @ StorageError::Damaged { .. }) => self.give_up(id, damage).await?,
            restored => restored?,
        }
        let shared = self.shared;
        shared.wait(&shared.commit_wanted, || !shared.cache.is_overfull()).await;
        shared.health()
    }

    async fn restore(
        &mut self,
        id: PartitionId,
        batches: &[u8],
        written_under: Durability,
    ) -> Result<(), StorageError> {
        let log = match self.logs.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(open_existing(self.shared, (self.find)(id)).await?),
        };
        let Some(log) = log else { return Ok(()) };
        // Without syncs, a power cut may take a segment's end and spare the journal after it.
        if let Some(batch) = Batch::all(batches).find(|batch| !log.restore(batch))
            && written_under == Durability::Sync
        {
            let reason = format!(
                "it ends at offset {}, and the journal goes on from {}",
                log.end_offset(),
                batch.base_offset()
            );
            return Err(StorageError::damaged(log.dir(), reason));
        }
        Ok(())
    }

    /// Skips a damaged log's entries if another broker has them. The log must then never pass for whole.
    async fn give_up(&mut self, id: PartitionId, damage: StorageError) -> Result<(), StorageError> {
        let Some(Replayable { spec, .. }) = (self.find)(id).filter(|it| it.has_other_copy) else {
            return Err(with_remedy(damage));
        };
        tracing::error!("{damage}");
        if let Some(log) = self.logs.insert(id, None).flatten() {
            log.release().await;
        }
        let disk = self.shared.runtime.disk();
        let dir = directory::partition_dir(&self.shared.config.dir, &spec);
        Ok(directory::note_damage(disk, &dir, "its journalled records could not be restored")
            .await?)
    }
}

async fn open_existing(
    shared: &Rc<Shared>,
    found: Option<Replayable>,
) -> Result<Option<Rc<Log>>, StorageError> {
    let Some(Replayable { spec, .. }) = found else { return Ok(None) };
    let dir = directory::partition_dir(&shared.config.dir, &spec);
    let listed = shared.runtime.disk().list(&dir).await;
    // Such a partition starts empty, and `sweep` has left it out of those present.
    if listed.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        return Ok(None);
    }
    shared.open_log(&spec, None).await.map(Some)
}

/// Going on would retire the journal, and with it the only copy of acknowledged records.
fn with_remedy(mut error: StorageError) -> StorageError {
    if let StorageError::Damaged { reason, .. } = &mut error {
        reason.push_str("; restore it, or move the partition's directory away to start without it");
    }
    error
}
