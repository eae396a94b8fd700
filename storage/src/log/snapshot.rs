//! What a log has derived from all batches before some offset: its leader epochs and its producers.
//! With it, a replica can begin at that offset.

use std::{
    io,
    path::{Path, PathBuf},
};

use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, batch::Batch, envelope::EnvelopeError, runtime::Disk,
};

use super::{
    AbortedTxn, Log, OffsetPosition,
    checkpoint::{self, Checkpoint},
    head::{self, Bounds, Head},
    records::{self, Undecodable},
    state::{LogState, Segment},
};
use crate::directory::{self, RESTART_SUFFIX};

/// Its one segment is empty, and begins at its end.
pub struct LogSnapshot(LogState);

impl LogSnapshot {
    pub fn empty(end: Offset) -> LogSnapshot {
        LogSnapshot(LogState::starting_at(end))
    }

    /// For lack of the true one. `epochs` may go on beyond `end`.
    pub fn without_producers(end: Offset, epochs: &[(LeaderEpoch, Offset)]) -> LogSnapshot {
        let mut snapshot = LogSnapshot::empty(end);
        snapshot.0.epochs.extend(epochs.iter().filter(|it| it.1 < end).copied());
        snapshot
    }

    pub fn end_offset(&self) -> Offset {
        self.0.end_offset
    }

    pub fn epochs(&self) -> &[(LeaderEpoch, Offset)] {
        &self.0.epochs
    }

    pub fn first_open_transaction(&self) -> Option<Offset> {
        self.0.unstable.first_open()
    }

    pub fn may_be_followed_by(&self, batch: &Batch<'_>) -> bool {
        self.0.may_be_followed_by(batch)
    }

    /// Takes in the next batch of `log`, and gives the transaction that it aborts.
    pub fn replay(&mut self, log: &Log, batch: &Batch<'_>, now_ms: i64) -> Option<AbortedTxn> {
        self.skip_to(batch.base_offset());
        self.0.replay(batch, &log.config(), now_ms);
        self.0.unstable.complete_before(self.0.end_offset);
        let aborted = self.0.active().aborts.entries.parts().1.first().map(AbortedTxn::decode);
        self.skip_to(batch.end_offset());
        aborted
    }

    /// Over offsets that have no batches.
    pub fn skip_to(&mut self, offset: Offset) {
        self.0.end_offset = self.0.end_offset.max(offset);
        self.0.segments[0] =
            Segment::starting_at(OffsetPosition { offset: self.0.end_offset, position: 0 });
    }

    /// Drops the epochs and the producers that `log`, which is further on, has forgotten.
    pub fn forget_as(&mut self, log: &Log) {
        self.0.bounds.start = log.start_offset();
        self.0.forget_deleted_transactions(&log.config());
        self.0.forget_epochs_before(log.start_offset());
        self.0.producers.retain(|id| log.knows_producer(id));
    }

    pub fn encode(&self) -> Vec<u8> {
        records::encode_checkpoint(&Checkpoint::of(&self.0))
    }

    pub fn decode(sealed: &[u8]) -> Result<LogSnapshot, EnvelopeError> {
        let point = records::decode_checkpoint(sealed).map_err(|error| match error {
            Undecodable::Envelope(error) => error,
            Undecodable::Older(_) => EnvelopeError::Corrupt,
        })?;
        match &point.segments[..] {
            [only] if only.base_offset == point.end_offset && only.size == 0 => {
                Ok(LogSnapshot(point.into_state(Bounds::default())))
            }
            _ => Err(EnvelopeError::Malformed("it is no snapshot".into())),
        }
    }

    /// Prepares the directory of a log that has nothing locally, and begins at `start` in the
    /// bucket. It is fsynced on return, and the caller renames it to `dir`.
    pub(crate) async fn stage_log(
        &self,
        disk: &dyn Disk,
        (dir, id): (&Path, PartitionId),
        start: Offset,
    ) -> io::Result<PathBuf> {
        let end = self.end_offset();
        let bounds = Bounds { start: end, remote_start: Some(start.min(end)), ..Bounds::default() };
        let head = records::encode_head(&Head { bounds, compacted: Vec::new() });
        let files = vec![(checkpoint::FILE.into(), self.encode()), (head::FILE.into(), head)];
        let staging =
            directory::stage_partition_dir(disk, (dir, id), RESTART_SUFFIX, end, files).await?;
        disk.sync_dir(dir.parent().expect("a partition is inside a log directory")).await?;
        Ok(staging)
    }
}
