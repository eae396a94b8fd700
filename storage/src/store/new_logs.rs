//! Lets new logs open without waiting for their directories.

use std::{collections::BTreeSet, io};

use futures_util::future::join_all;

use super::Store;
use crate::{LogSpec, StorageError, directory};

/// For more logs than this, one listing of the log directory is cheaper than a look at each name.
const MAX_LOOKUPS: usize = 64;
const MAX_NAME_BYTES: usize = 255;

impl Store {
    /// After this, [`Store::open_log`] opens these logs in memory, and their directories follow.
    /// One whose directory's name is taken or unusable is left to recovery.
    pub async fn prepare_logs(&self, specs: &[LogSpec]) -> Result<(), StorageError> {
        let (shared, disk) = (&self.shared, self.shared.runtime.disk());
        let name = |spec: &LogSpec| directory::partition_name(&spec.topic, spec.id.index);
        let taken = if specs.len() > MAX_LOOKUPS {
            BTreeSet::from_iter(disk.list(&shared.config.dir).await?.into_iter().map(|it| it.name))
        } else {
            let look_up = async |name: String| {
                let listed = disk.list(&shared.config.dir.join(&name)).await;
                (!listed.is_err_and(|it| it.kind() == io::ErrorKind::NotFound)).then_some(name)
            };
            join_all(specs.iter().map(name).map(look_up)).await.into_iter().flatten().collect()
        };
        let mut new = Vec::new();
        for spec in specs {
            let name = name(spec);
            if name.len() <= MAX_NAME_BYTES && !taken.contains(&name) {
                // The partition may have been here before, and deleted.
                self.journal.forget(shared, spec.id).await;
                new.push(spec);
            }
            shared.runtime.yield_if_needed().await;
        }
        shared.pending_dirs.add(&new).await
    }
}
