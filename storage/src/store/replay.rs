//! Puts what the journals hold into the logs, at start. Replay only ever appends.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    rc::Rc,
};

use futures_util::{StreamExt, stream};
use ringmill_core::{Offset, PartitionId, batch::Batch};
use rustc_hash::FxHashMap;

use super::unreplayed;
use crate::{
    CONCURRENT_LOGS, Durability, JOURNAL_DIR, Log, LogSpec, StorageError, directory,
    journal::{self, Journal},
    log::{FlushOptions, Shared, flush_all},
};

/// Entries are gathered up to this size, so that their logs can be opened side by side.
const GATHERED_BYTES: usize = 4 << 20;

/// A partition that belongs here.
pub struct Replayable {
    pub spec: LogSpec,
    /// Whether another broker has all its committed records.
    pub has_other_copy: bool,
    /// Whether a journal file is missing, which explains a gap as a power cut would not.
    pub lacks_journal: bool,
    /// Whether this shard is the one that will open it.
    pub is_own: bool,
}

/// This shard's logs that the replay has left open, which saves each a checkpoint.
pub type Replayed = FxHashMap<PartitionId, Rc<Log>>;

/// Replays each journal whose shard number, modulo today's count, is ours, and opens our own.
/// Says whether one ended in a torn round.
///
/// All journals are retired before any shard serves, so no two ever hold the same partition.
pub async fn recover(
    shared: &Rc<Shared>,
    find: &dyn Fn(PartitionId) -> Option<Replayable>,
    may_delete: &dyn Fn(PartitionId) -> bool,
) -> Result<(Journal, Replayed, bool), StorageError> {
    let found = journal::find(shared).await?;
    let (logs, entries, bytes, mut is_torn) = <(_, _, _, bool)>::default();
    let mut replay = Replay { shared, find, may_delete, logs, entries, bytes };
    for files in found.values() {
        let gather = async |id, batches: &[u8], mode| replay.gather(id, batches, mode).await;
        is_torn |= journal::read(shared.runtime.disk(), files, gather).await?;
    }
    replay.apply_gathered().await?;
    if !replay.logs.is_empty() {
        tracing::debug!("replayed the journal into {} logs", replay.logs.len());
    }
    if shared.config.shard.0 == 0 {
        unreplayed::remove_unless(shared, |id| find(id).is_some() || !may_delete(id)).await?;
    }
    let replayed = replay.fsync_logs().await?;
    Ok((Journal::open(shared, found).await?, replayed, is_torn))
}

struct Replay<'a> {
    shared: &'a Rc<Shared>,
    find: &'a dyn Fn(PartitionId) -> Option<Replayable>,
    may_delete: &'a dyn Fn(PartitionId) -> bool,
    /// `None` where no log takes the entries.
    logs: FxHashMap<PartitionId, Option<Rc<Log>>>,
    /// Gathered and not yet applied, each with its range in `bytes` and the mode that wrote it.
    entries: Vec<(PartitionId, Range<usize>, Durability)>,
    bytes: Vec<u8>,
}

impl Replay<'_> {
    async fn gather(
        &mut self,
        id: PartitionId,
        batches: &[u8],
        written_under: Durability,
    ) -> Result<(), StorageError> {
        if self.bytes.len() + batches.len() > GATHERED_BYTES {
            self.apply_gathered().await?;
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(batches);
        self.entries.push((id, start..self.bytes.len(), written_under));
        Ok(())
    }

    async fn apply_gathered(&mut self) -> Result<(), StorageError> {
        self.open_new_logs().await?;
        let shared = self.shared;
        let mut unreplayed_batches = BTreeMap::<_, Vec<u8>>::new();
        for (id, range, written_under) in std::mem::take(&mut self.entries) {
            // Without fsyncs, a power cut may take a segment's end and spare the journal after it.
            if let Some(log) = &self.logs[&id]
                && let Some(next) = restore(log, &self.bytes[range.clone()])
                && (written_under == Durability::Sync
                    || (self.find)(id).is_some_and(|it| it.lacks_journal))
            {
                self.skip_damaged(id, gap(log, next)).await?;
            }
            let is_dispensable =
                || (self.find)(id).map_or_else(|| (self.may_delete)(id), |it| it.has_other_copy);
            if self.logs[&id].is_none() && !is_dispensable() {
                unreplayed_batches.entry(id).or_default().extend_from_slice(&self.bytes[range]);
            }
            shared.commits.wait(|| !shared.cache.is_overfull()).await;
            shared.health.check_online()?;
        }
        if !unreplayed_batches.is_empty() {
            for (id, batches) in unreplayed_batches {
                unreplayed::keep(shared, id, batches).await?;
            }
            shared.runtime.disk().sync_dir(&shared.config.dir.join(JOURNAL_DIR)).await?;
        }
        self.bytes.clear();
        Ok(())
    }

    async fn open_new_logs(&mut self) -> Result<(), StorageError> {
        let new = self.entries.iter().map(|entry| entry.0).filter(|id| !self.logs.contains_key(id));
        let open = async |id| (id, open_existing(self.shared, (self.find)(id)).await);
        let opening = stream::iter(BTreeSet::from_iter(new)).map(open);
        // All run to their end, since a dropped write might still land.
        let opened: Vec<_> = opening.buffer_unordered(CONCURRENT_LOGS).collect().await;
        let mut outcome = Ok(());
        for (id, log) in opened {
            match log {
                Ok(log) => drop(self.logs.insert(id, log)),
                Err(damage @ StorageError::Damaged { .. }) => {
                    outcome = outcome.and(self.skip_damaged(id, damage).await)
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    /// After this the journals are no longer needed. It closes the logs of other shards.
    async fn fsync_logs(self) -> Result<Replayed, StorageError> {
        let is_own = |log: &Log| (self.find)(log.id()).is_some_and(|it| it.is_own);
        let (own, foreign): (Vec<_>, Vec<_>) =
            self.logs.into_values().flatten().partition(|log| is_own(log));
        let staying = FlushOptions { fsync: true, ..FlushOptions::default() };
        let leaving = FlushOptions { fsync: true, trim: true, checkpoint: true };
        flush_all(own.iter().map(|log| (log.clone(), staying))).await;
        flush_all(foreign.iter().map(|log| (log.clone(), leaving))).await;
        self.shared.health.check_online()?;
        for log in foreign {
            log.release().await;
        }
        Ok(own.into_iter().map(|log| (log.id(), log)).collect())
    }

    /// Skips a damaged log's entries. If another broker has them, they are not kept, and the log
    /// must then never pass for whole.
    async fn skip_damaged(
        &mut self,
        id: PartitionId,
        damage: StorageError,
    ) -> Result<(), StorageError> {
        if let Some(log) = self.logs.insert(id, None).flatten() {
            log.flush(FlushOptions { fsync: true, ..FlushOptions::default() }).await;
            log.release().await;
        }
        self.shared.health.check_online()?;
        let Some(Replayable { spec, .. }) = (self.find)(id).filter(|it| it.has_other_copy) else {
            return Ok(());
        };
        tracing::error!("{damage}");
        let disk = self.shared.runtime.disk();
        let dir = directory::partition_dir(&self.shared.config.dir, &spec);
        Ok(directory::note_damage(disk, &dir, "its journalled records could not be restored")
            .await?)
    }
}

/// Gives the offset of the first batch that does not continue the log.
fn restore(log: &Log, batches: &[u8]) -> Option<Offset> {
    Batch::all(batches).find(|batch| !log.restore(batch)).map(|batch| batch.base_offset())
}

pub fn gap(log: &Log, next: Offset) -> StorageError {
    let reason =
        format!("it ends at offset {}, and the journal goes on from {next}", log.end_offset());
    StorageError::damaged(log.dir(), reason)
}

async fn open_existing(
    shared: &Rc<Shared>,
    found: Option<Replayable>,
) -> Result<Option<Rc<Log>>, StorageError> {
    let Some(Replayable { spec, .. }) = found else { return Ok(None) };
    let dir = directory::partition_dir(&shared.config.dir, &spec);
    let listed = shared.runtime.disk().list(&dir).await;
    // `clean_up_log_dir` has left it out of those present.
    if listed.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        return Ok(None);
    }
    Log::open(shared, &spec, None).await.map(Some)
}
