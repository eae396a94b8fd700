//! Opens what is left of a log, once an operator has accepted the loss of the rest.

use std::{io, path::Path, rc::Rc};

use ringmill_core::{Offset, batch::Batch, runtime::Disk};

use super::{Store, unreplayed};
use crate::{
    Log, LogSpec, SegmentEnd, StorageError,
    directory::{self, DAMAGE_FILE, LOG, segment_file_name, unless_absent},
    log::{CHECKPOINT_FILES, read_segment},
    quarantine::Quarantine,
};

impl Store {
    /// What it drops is quarantined. Damage before the newest segment still fails.
    pub async fn open_log_accepting_loss(&self, spec: &LogSpec) -> Result<Rc<Log>, StorageError> {
        self.shared.health.observe(self.open_remains(spec).await)
    }

    async fn open_remains(&self, spec: &LogSpec) -> Result<Rc<Log>, StorageError> {
        let (shared, disk) = (&self.shared, self.shared.runtime.disk());
        let (dir, quarantine) =
            (directory::partition_dir(&shared.config.dir, spec), shared.quarantine(spec.id));
        self.journal.forget(shared, spec.id).await;
        unless_absent(disk.remove_file(&dir.join(DAMAGE_FILE)).await)?;
        let log = match Log::open(shared, spec, None).await {
            Err(StorageError::Damaged { .. }) => {
                directory::write_identity(disk, &dir, spec.id).await?;
                for name in CHECKPOINT_FILES {
                    unless_absent(disk.remove_file(&dir.join(name)).await)?;
                }
                remove_indexes_of_lost_segments(disk, &dir).await?;
                disk.sync_dir(&dir).await?;
                self.truncate_newest_segment(spec, &dir, &quarantine).await?;
                Log::open(shared, spec, None).await?
            }
            opened => opened?,
        };
        let kept = async {
            let files = self.unreplayed_of(spec.id).await?;
            if unreplayed::restore(disk, &log, &files).await?.is_some() {
                for (&offset, file) in &files {
                    quarantine.copy(disk, &file.path, 0..file.bytes, offset).await?;
                }
                tracing::warn!("journalled records of {dir:?} are kept in {:?}", quarantine.path());
            }
            self.remove_unreplayed(spec.id).await
        };
        self.unless_failed(log.clone(), kept.await).await
    }

    async fn truncate_newest_segment(
        &self,
        spec: &LogSpec,
        dir: &Path,
        quarantine: &Quarantine,
    ) -> Result<(), StorageError> {
        let disk = self.shared.runtime.disk();
        let Some((base_offset, length)) = directory::segments(&disk.list(dir).await?).pop() else {
            return Ok(());
        };
        let path = dir.join(segment_file_name(base_offset, LOG));
        let (mut good_bytes, mut next, mut epoch): (u64, Offset, _) = (0, base_offset, None);
        let visit = |position, batch: &Batch<'_>| {
            let own = batch.leader_epoch();
            if position == good_bytes
                && batch.base_offset() == next
                && batch.crc_matches()
                && (epoch..=Some(spec.leader_epoch)).contains(&Some(own))
            {
                (good_bytes, next) = (position + batch.size() as u64, batch.end_offset());
                epoch = Some(own);
            }
            io::Result::Ok(())
        };
        let end = read_segment(disk, &path, visit).await?;
        if good_bytes < length && end != SegmentEnd::Padding(good_bytes) {
            quarantine.copy(disk, &path, good_bytes..length, next).await?;
            tracing::warn!(
                "the end of {path:?}, from offset {next}, is kept in {:?}",
                quarantine.path()
            );
            disk.write_end(&path, good_bytes, Vec::new()).await?;
        }
        Ok(())
    }
}

/// Recovery would take those before the oldest segment for a sign of damage.
async fn remove_indexes_of_lost_segments(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    let entries = disk.list(dir).await?;
    let oldest = directory::segments(&entries).first().map(|it| it.0);
    for entry in &entries {
        if directory::parse_segment_file_name(&entry.name).is_some_and(|(base, extension)| {
            Some(base) < oldest && directory::SEGMENT_FILES.contains(&extension)
        }) {
            disk.remove_file(&dir.join(&entry.name)).await?;
        }
    }
    Ok(())
}
