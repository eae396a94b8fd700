//! The space that appended batches will need.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crossbeam_utils::CachePadded;
use ringmill_core::{ShardId, runtime::Disk};

/// The bytes that each shard has appended and not yet written to segments. They will need room.
#[derive(Clone, Debug)]
pub struct Unwritten(Arc<[CachePadded<AtomicU64>]>);

impl Unwritten {
    pub fn new(shards: usize) -> Unwritten {
        Unwritten((0..shards).map(|_| CachePadded::default()).collect())
    }

    /// Only the shard itself changes its count.
    pub(crate) fn update(&self, shard: ShardId, change: impl FnOnce(u64) -> u64) {
        let count = &self.0[shard.0];
        count.store(change(count.load(Relaxed)), Relaxed);
    }

    /// The free bytes in `dir` that neither these nor `min_free_bytes` have a claim on.
    pub fn spare_bytes(&self, disk: &dyn Disk, dir: &Path, min_free_bytes: u64) -> io::Result<u64> {
        // Taken first: whatever is written during the measurement counts twice, not never.
        let unwritten: u64 = self.0.iter().map(|count| count.load(Relaxed)).sum();
        Ok(disk.capacity(dir)?.free_bytes.saturating_sub(min_free_bytes).saturating_sub(unwritten))
    }
}
