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

use crate::tagged::payloads;

pub const LEDGER_FILE: &str = "ringmill.replicas";
const FORMAT: Format = Format { magic: *b"RMRP", version: 1 };

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// Set if the disk has all that the broker reported as stored in this epoch, however it ended.
    pub intact_epoch: Option<BrokerEpoch>,
    /// Each partition that has a directory here.
    pub replicas: BTreeMap<PartitionId, Watermark>,
}

payloads! {
    /// A high watermark. The epoch of the batch before it shows whether that batch is still there.
    #[derive(Copy, Default)]
    pub struct Watermark {
        pub(super) offset: Offset,
        epoch: LeaderEpoch,
    }

    struct Stored {
        intact_epoch: Option<BrokerEpoch>,
        replicas: Vec<(PartitionId, Watermark)>,
    }
}

impl Watermark {
    pub(super) fn of(log: &Log) -> Watermark {
        let offset = log.high_watermark().offset;
        log.epoch_at(offset + -1).map(|epoch| Watermark { offset, epoch }).unwrap_or_default()
    }

    /// How much of `log` this shows to be committed.
    pub(super) fn within(self, log: &Log) -> Offset {
        match log.end_of_epoch(self.epoch) {
            (known, end) if known == Some(self.epoch) => self.offset.min(end),
            _ => log.start_offset(),
        }
    }
}

impl Ledger {
    pub async fn read(disk: &dyn Disk, dir: &Path) -> Result<Ledger, StorageError> {
        let path = dir.join(LEDGER_FILE);
        let Some(bytes) = disk.read_file(&path).await? else { return Ok(Ledger::default()) };
        match FORMAT.open(&bytes).and_then(|(payload, _)| envelope::unarchive(payload)) {
            Ok(Stored { intact_epoch, replicas }) => {
                Ok(Ledger { intact_epoch, replicas: replicas.into_iter().collect() })
            }
            Err(EnvelopeError::Newer(version)) => Err(StorageError::NewerFormat { path, version }),
            Err(error) => {
                tracing::warn!("{path:?} is damaged ({error}), so the last stop counts as unclean");
                Ok(Ledger::default())
            }
        }
    }

    /// It is synced on return.
    pub async fn write(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        let replicas = self.replicas.clone().into_iter().collect();
        let stored = envelope::archive(&Stored { intact_epoch: self.intact_epoch, replicas });
        disk.replace_file(&dir.join(LEDGER_FILE), FORMAT.seal(&stored)).await?;
        disk.sync_dir(dir).await
    }
}
