//! Where the bucket of tiered storage is, and how it is used.

use std::time::Duration;

use ringmill_remote::{RemoteConfig, Sizes, StoreUrl};

use crate::{error::SettingsError, table::tiering::*, values::Values};

/// For each of a shard's cache, uploads and downloads.
const MAX_SHARD_BYTES: usize = 64 << 20;
const MIN_TASK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TieringSettings {
    pub url: StoreUrl,
    pub restores: bool,
    pub restore_brokers: Option<usize>,
    pub upload_interval: Duration,
    pub request_timeout: Duration,
    /// They have no settings, and only the simulator changes them.
    pub sizes: Sizes,
    task_interval: Duration,
    cache_bytes: Option<u64>,
}

impl TieringSettings {
    /// `None` if it is off.
    pub(crate) fn read(values: &Values) -> Result<Option<TieringSettings>, SettingsError> {
        let (enable, url) = (REMOTE_LOG_STORAGE_SYSTEM_ENABLE, RINGMILL_REMOTE_URL);
        let restores = values.get(RINGMILL_REMOTE_RESTORE);
        let text = match (values.get(enable), values.get(url)) {
            (true, Some(text)) => text,
            (true, None) => {
                let problem = format!("name the store too, as in {url}=s3://BUCKET/PREFIX");
                return Err(values.error(&enable, problem));
            }
            (false, Some(_)) => {
                return Err(SettingsError::of_key(url.name, format!("set {enable}=true too")));
            }
            (false, None) if restores => {
                let problem = format!("set {url} and {enable}=true too");
                return Err(values.error(&RINGMILL_REMOTE_RESTORE, problem));
            }
            (false, None) => return Ok(None),
        };
        Ok(Some(TieringSettings {
            url: text.parse().map_err(|problem| SettingsError::of_key(url.name, problem))?,
            restores,
            restore_brokers: values.get(RINGMILL_REMOTE_RESTORE_BROKERS),
            upload_interval: values.get(RINGMILL_REMOTE_UPLOAD_INTERVAL_MS),
            request_timeout: values.get(RINGMILL_REMOTE_REQUEST_TIMEOUT_MS),
            sizes: Sizes::default(),
            task_interval: values.get(REMOTE_LOG_MANAGER_TASK_INTERVAL_MS).max(MIN_TASK_INTERVAL),
            cache_bytes: values.get(RINGMILL_REMOTE_CACHE_BYTES),
        }))
    }

    /// For a shard with so much memory.
    pub fn config(&self, memory_bytes: usize) -> RemoteConfig {
        RemoteConfig {
            upload_interval: self.upload_interval,
            task_interval: self.task_interval,
            request_timeout: self.request_timeout,
            buffer_bytes: share_of(memory_bytes),
            sizes: self.sizes,
        }
    }

    /// For one of so many shards, each with so much memory.
    pub fn cache_bytes(&self, shards: usize, memory_bytes: usize) -> usize {
        self.cache_bytes.map_or(share_of(memory_bytes), |bytes| bytes as usize / shards)
    }
}

fn share_of(memory_bytes: usize) -> usize {
    (memory_bytes / 16).min(MAX_SHARD_BYTES)
}
