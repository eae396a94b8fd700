//! Closes a log, cuts its files, and opens it again.

use std::rc::Rc;

use ringmill_core::Offset;

use super::Store;
use crate::{
    Log, LogSnapshot, LogSpec, StorageError, directory,
    log::{FlushOptions, Truncation},
    quarantine::Quarantine,
};

pub enum Cut {
    /// Drops the batches from the one that holds this offset on. An offset outside the local log
    /// leaves it empty, and makes that its start, unless the bucket has earlier records.
    ///
    /// So does one in its compacted part, except that the start stays: what the dropped batches had
    /// replaced is gone, and must be copied again.
    At(Offset),
    /// Drops all. The log goes on from the snapshot, and the bucket has it from `start` to there.
    Restart { snapshot: Box<LogSnapshot>, start: Offset },
}

pub async fn reopen(
    store: &Store,
    log: &Log,
    spec: &LogSpec,
    cut: Cut,
    quarantine: Option<&Quarantine>,
) -> Result<Rc<Log>, StorageError> {
    let (shared, disk) = (&store.shared, store.shared.runtime.disk());
    log.stop_cleaner().await;
    shared.pending_dirs.until_created(spec.id).await;
    let local = log.local_start().max(log.compacted_end())..log.end_offset();
    let (snapshot, start) = match cut {
        Cut::At(offset) if local.contains(&offset) => {
            return truncate(store, log, spec, offset, quarantine).await;
        }
        Cut::At(offset) => {
            let start =
                if offset < log.end_offset() { offset.min(log.start_offset()) } else { offset };
            (spec.config.tiering.is_enabled().then(|| LogSnapshot::empty(start)), start)
        }
        Cut::Restart { snapshot, start } => (Some(*snapshot), start),
    };
    if quarantine.is_some() || snapshot.is_some() {
        log.flush(FlushOptions { fsync: true, trim: true, checkpoint: false }).await;
    }
    log.release().await;
    let remove = async || match quarantine {
        Some(quarantine) => Ok(quarantine.take(disk, log.dir()).await?),
        None => store.remover.remove(log.dir(), spec.id).await,
    };
    let forget = async || {
        store.journal.forget(shared, spec.id).await;
        shared.health.check_running()
    };
    if let Some(snapshot) = snapshot {
        // It may be the only replica, so a crash must leave the one directory or the other.
        forget().await?;
        let staging = snapshot.stage_log(disk, (log.dir(), spec.id), start).await?;
        remove().await?;
        disk.rename(&staging, log.dir()).await?;
        disk.sync_dir(&shared.config.dir).await?;
    } else {
        remove().await?;
        forget().await?;
        directory::ensure_partition_dir(disk, log.dir(), spec.id).await?;
        directory::create_segment(disk, log.dir(), start).await?;
    }
    Log::open(shared, spec, None).await
}

async fn truncate(
    store: &Store,
    log: &Log,
    spec: &LogSpec,
    offset: Offset,
    quarantine: Option<&Quarantine>,
) -> Result<Rc<Log>, StorageError> {
    let shared = &store.shared;
    let truncation = Truncation::prepare(log, offset).await?;
    store.journal.forget(shared, spec.id).await;
    shared.health.check_running()?;
    truncation.apply(log, quarantine).await?;
    let reopened = Log::open(shared, spec, Some(truncation.offset)).await;
    if let Err(StorageError::Damaged { .. }) = reopened {
        let reason = "a truncation has met damage";
        directory::note_damage(shared.runtime.disk(), log.dir(), reason).await?;
    }
    reopened
}
