//! Truncates a closed log's files. Opening it again then rebuilds the indexes and the
//! producers' state, from the newest checkpoint that is still true.
//!
//! A crash at any point leaves a log that ends between the new end and its old one.

use ringmill_core::Offset;

use super::{
    FlushOptions, Log,
    checkpoint::{Checkpoint, CheckpointOptions, FALLBACK_FILE, FILE as CHECKPOINT_FILE},
    reader::batch_start,
};
use crate::{
    StorageError,
    directory::{LOG, POSSIBLE_SEGMENT_FILES, segment_file_name, unless_absent},
    quarantine::Quarantine,
};

pub struct Truncation {
    pub offset: Offset,
    /// The segment that is to be the last, and its length.
    segment: (Offset, u64),
    /// Its length before the truncation.
    old_bytes: u64,
    later_segments: Vec<(Offset, u64)>,
}

impl Truncation {
    /// Fsyncs and closes the log, and finds the start of the batch that holds `offset`.
    pub async fn prepare(log: &Log, offset: Offset) -> Result<Truncation, StorageError> {
        log.flush(FlushOptions { fsync: true, ..FlushOptions::default() }).await;
        let start = batch_start(log, offset).await;
        log.release().await;
        log.shared.health.check_online()?;
        let start = start.map_err(|error| StorageError::damaged(log.dir(), error))?;
        let state = log.segments.state();
        let segment = state.segment_of(offset);
        let bases = state.segments.iter().map(|segment| (segment.base_offset, segment.size.into()));
        Ok(Truncation {
            offset: start.offset,
            segment: (segment.base_offset, start.byte),
            old_bytes: segment.size.into(),
            later_segments: bases.filter(|&(base, _)| base > segment.base_offset).collect(),
        })
    }

    /// The journal must have no entries of this log. Each segment goes as soon as it has been
    /// copied to `quarantine`, so that room for one is enough.
    pub async fn apply(
        &self,
        log: &Log,
        quarantine: Option<&Quarantine>,
    ) -> Result<(), StorageError> {
        let (disk, dir) = (log.shared.runtime.disk(), log.dir());
        let keep = async |base_offset, bytes, offset| match quarantine {
            Some(quarantine) => {
                quarantine
                    .copy(disk, &dir.join(segment_file_name(base_offset, LOG)), bytes, offset)
                    .await
            }
            None => Ok(()),
        };
        self.lower_recovery_point(log).await?;
        for &(base_offset, bytes) in self.later_segments.iter().rev() {
            keep(base_offset, 0..bytes, base_offset).await?;
            for extension in POSSIBLE_SEGMENT_FILES {
                let path = dir.join(segment_file_name(base_offset, extension));
                unless_absent(disk.remove_file(&path).await)?;
            }
            disk.sync_dir(dir).await?;
        }
        keep(self.segment.0, self.segment.1..self.old_bytes, self.offset).await?;
        let path = dir.join(segment_file_name(self.segment.0, LOG));
        Ok(disk.write_end(&path, self.segment.1, Vec::new()).await?)
    }

    /// Leaves the newest checkpoint that stays true, without its id: no entry of a shard's
    /// checkpoint may extend it afterwards.
    async fn lower_recovery_point(&self, log: &Log) -> Result<(), StorageError> {
        let (disk, dir) = (log.shared.runtime.disk(), log.dir());
        let (current, fallback) = (dir.join(CHECKPOINT_FILE), dir.join(FALLBACK_FILE));
        let is_true = |point: &Checkpoint| point.end_offset <= self.offset;
        let earlier = Checkpoint::read(disk, &fallback).await?;
        if earlier.as_ref().is_some_and(|it| !is_true(it)) {
            disk.remove_file(&fallback).await?;
        }
        let own = Checkpoint::read(disk, &current).await?;
        let extended = own.as_ref().and_then(|own| log.shared.checkpoint.extended(log.id, own));
        let rewound = (log.tiered().has_remote_records()).then(|| {
            Checkpoint::of(&log.segments.state()).rewound_to_segment_of(log.local_start())
        });
        if own.is_some() || rewound.is_some() {
            // The fallback stays, since the next truncation may need it again.
            let options = CheckpointOptions { epochs: extended.is_some(), fallback: false };
            let first = rewound.as_ref().map_or(Offset(0), |it| it.end_offset);
            let is_usable =
                |it: &Checkpoint| is_true(it) && it.newest_segment().base_offset >= first;
            match [extended, own, earlier, rewound].into_iter().flatten().find(is_usable) {
                Some(point) => Checkpoint { id: None, ..point }.write(disk, dir, options).await?,
                None => disk.remove_file(&current).await?,
            }
        }
        Ok(disk.sync_dir(dir).await?)
    }
}
