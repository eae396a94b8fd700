//! What a broker notes about its replicas for its own next start.
//!
//! Losing the file loses no record. The broker then counts as having lost its last writes, and
//! its high watermarks start from the beginning.

use std::{collections::BTreeMap, io, path::Path};

use ringmill_core::{
    BrokerEpoch, LeaderEpoch, Offset, PartitionId,
    envelope::{self, EnvelopeError, Format},
    runtime::Disk,
};
use ringmill_storage::{Log, StorageError};
use rkyv::{Archive, Deserialize, Serialize};

pub const HIGH_WATERMARK_FILE: &str = "ringmill.replicas";
const FORMAT: Format = Format { magic: *b"RMRP", version: 1 };

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HighWatermarkCheckpoint {
    /// Set if the disk has all that the broker reported as stored in this epoch, however it ended.
    pub intact_epoch: Option<BrokerEpoch>,
    /// Each partition that has a directory here, or is listed as waiting for one.
    pub replicas: BTreeMap<PartitionId, HighWatermark>,
}

/// A high watermark. The epoch of the batch before it shows whether that batch is still there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct HighWatermark {
    pub(crate) offset: Offset,
    epoch: LeaderEpoch,
}

#[derive(Archive, Serialize, Deserialize)]
struct Stored {
    intact_epoch: Option<BrokerEpoch>,
    replicas: Vec<(PartitionId, HighWatermark)>,
}

impl HighWatermark {
    pub(crate) fn of(log: &Log) -> HighWatermark {
        let offset = log.high_watermark().offset;
        log.epoch_at(offset + -1).map(|epoch| HighWatermark { offset, epoch }).unwrap_or_default()
    }

    /// How much of `log` this shows to be committed.
    pub(crate) fn within(self, log: &Log) -> Offset {
        match log.end_of_epoch(self.epoch) {
            (known, end) if known == Some(self.epoch) => self.offset.min(end),
            _ => log.start_offset(),
        }
    }
}

impl HighWatermarkCheckpoint {
    pub async fn read(
        disk: &dyn Disk,
        dir: &Path,
    ) -> Result<HighWatermarkCheckpoint, StorageError> {
        let path = dir.join(HIGH_WATERMARK_FILE);
        let Some(bytes) = disk.read_file(&path).await? else {
            return Ok(HighWatermarkCheckpoint::default());
        };
        match FORMAT.open(&bytes).and_then(|(payload, _)| envelope::unarchive(payload)) {
            Ok(Stored { intact_epoch, replicas }) => Ok(HighWatermarkCheckpoint {
                intact_epoch,
                replicas: replicas.into_iter().collect(),
            }),
            Err(EnvelopeError::Newer(version)) => Err(StorageError::NewerFormat { path, version }),
            Err(error) => {
                tracing::warn!("{path:?} is damaged ({error}), so the last stop counts as unclean");
                Ok(HighWatermarkCheckpoint::default())
            }
        }
    }

    /// It is fsynced on return.
    pub async fn write(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        let replicas = self.replicas.clone().into_iter().collect();
        let stored = envelope::archive(&Stored { intact_epoch: self.intact_epoch, replicas });
        disk.replace_file(&dir.join(HIGH_WATERMARK_FILE), FORMAT.seal(&stored)).await?;
        disk.sync_dir(dir).await
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use ringmill_core::{UniqueId, runtime::sim::Simulation};

    use super::*;

    #[test]
    fn the_checkpoint_keeps_its_layout() {
        let digits = String::from_iter(
            include_str!("../golden/v1.ringmill.replicas.hex").split_whitespace(),
        );
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        let golden = Vec::from_iter((0..digits.len()).step_by(2).map(byte));
        let id = PartitionId { topic: UniqueId([0xcc; 16]), index: 3 };
        let checkpoint = HighWatermarkCheckpoint {
            intact_epoch: Some(BrokerEpoch(5)),
            replicas: [(id, Default::default())].into(),
        };
        let simulation = Simulation::new(1);
        let runtime = simulation.runtime();
        let checked = simulation.run(async move {
            let (disk, dir) = (runtime.disk(), Path::new("/data"));
            let path = dir.join("ringmill.replicas");
            disk.ensure_dir(dir).await.unwrap();
            disk.replace_file(&path, golden.clone()).await.unwrap();
            assert_eq!(HighWatermarkCheckpoint::read(disk, dir).await.unwrap(), checkpoint);
            disk.remove_file(&path).await.unwrap();
            checkpoint.write(disk, dir).await.unwrap();
            assert_eq!(disk.read_file(&path).await.unwrap(), Some(golden));
        });
        assert!(checked.is_some());
    }
}
