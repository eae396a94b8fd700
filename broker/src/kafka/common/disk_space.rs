//! Refuses new partitions that would fill the disks.

use kafka_protocol::ResponseError;
use ringmill_controller::{MAX_PARTITIONS_PER_REQUEST, Refusal};

use crate::kafka::context::ClusterContext;

/// A directory and a few small files, a block each.
const EMPTY_PARTITION_BYTES: u64 = 32 << 10;

/// How many more partitions fit.
pub struct DiskSpace(u64);

impl DiskSpace {
    pub fn measure(context: &ClusterContext<'_>) -> DiskSpace {
        let (disk, settings) = (context.runtime.disk(), &context.settings);
        let spare = context.dirs.online().map(|(_, dir)| {
            let spare = dir.unwritten.spare_bytes(disk, &dir.path, settings.storage.min_free_bytes);
            spare.inspect_err(|error| tracing::error!("{error}")).unwrap_or(0)
        });
        DiskSpace(spare.map(|bytes| bytes / EMPTY_PARTITION_BYTES).sum())
    }

    /// An impossible count passes, so that the controller gives it Kafka's error.
    pub fn take(&mut self, partitions: i64) -> Result<(), Refusal> {
        if (1..=MAX_PARTITIONS_PER_REQUEST as i64).contains(&partitions) {
            self.0 = self.0.checked_sub(partitions as u64).ok_or_else(|| {
                let message = format!("The disk is too full for {partitions} more partitions.");
                Refusal::new(ResponseError::KafkaStorageError, message)
            })?;
        }
        Ok(())
    }
}
