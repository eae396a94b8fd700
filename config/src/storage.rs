//! The log directories, and what the log cleaner and the scrubber may use of them.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use ringmill_core::runtime::BLOCK_BYTES;
use ringmill_storage::{CompactionBudget, Durability, Log, ScrubConfig};

use crate::{error::SettingsError, table::broker::*, values::Values};

/// Kafka allows no pause at all, which would keep a core busy.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// Searches in a fuller map take very long.
const MAX_LOAD_FACTOR: f64 = 0.95;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageSettings {
    /// It also holds the high-watermark checkpoint, and may be one of `log_dirs`.
    pub metadata_log_dir: PathBuf,
    pub log_dirs: Vec<PathBuf>,
    /// Absolute, and outside those.
    pub identity_file: Option<PathBuf>,
    /// Whether a record counts as stored only after an fsync.
    pub durability: Durability,
    /// For the whole broker. `None` takes a share of the host's memory.
    pub cache_bytes: Option<u64>,
    /// For each shard.
    pub journal_bytes: u64,
    /// For each shard. It has no setting, and only the simulator changes it.
    pub recovery_bytes: u64,
    pub min_free_bytes: u64,
    pub disk_timeout: Duration,
    pub max_decompressed_bytes: usize,
    pub producer_id_expiration_ms: i64,
    pub retention_check_interval: Duration,
    scrub_bytes_per_second: u64,
    scrub_interval: Duration,
}

pub struct CleanerSettings {
    /// Over all shards. Zero if the cleaner is off.
    pub concurrent_compactions: usize,
    pub backoff: Duration,
    /// One compaction's share.
    pub budget: CompactionBudget,
}

impl StorageSettings {
    pub(crate) fn read(values: &mut Values, is_broker: bool) -> Result<Self, SettingsError> {
        let (metadata_log_dir, log_dirs) = dirs(values)?;
        Ok(StorageSettings {
            identity_file: identity_file(values, log_dirs.iter().chain([&metadata_log_dir]))?,
            log_dirs: if is_broker { log_dirs } else { vec![metadata_log_dir.clone()] },
            metadata_log_dir,
            durability: values.get(RINGMILL_DURABILITY),
            cache_bytes: values.get(RINGMILL_CACHE_BYTES),
            journal_bytes: values.get(RINGMILL_JOURNAL_BYTES),
            recovery_bytes: ringmill_storage::StoreConfig::RECOVERY_BYTES,
            min_free_bytes: values.get(RINGMILL_MIN_FREE_BYTES),
            disk_timeout: values.get(RINGMILL_DISK_TIMEOUT_MS),
            max_decompressed_bytes: values.get(RINGMILL_MAX_DECOMPRESSED_BATCH_BYTES),
            producer_id_expiration_ms: values.get(PRODUCER_ID_EXPIRATION_MS),
            retention_check_interval: values.get(LOG_RETENTION_CHECK_INTERVAL_MS).max(MIN_PAUSE),
            scrub_bytes_per_second: values.get(RINGMILL_SCRUB_BYTES_PER_SECOND),
            scrub_interval: values.get(RINGMILL_SCRUB_INTERVAL_MS),
        })
    }

    /// Each once, and the metadata log's first.
    pub fn dirs(&self) -> impl Iterator<Item = &PathBuf> {
        let first = &self.metadata_log_dir;
        [first].into_iter().chain(self.log_dirs.iter().filter(move |it| *it != first))
    }

    /// One shard's share. `None` if the scrubber is off.
    pub fn scrub_config(&self, shards: usize) -> Option<ScrubConfig> {
        (self.scrub_bytes_per_second > 0).then(|| ScrubConfig {
            bytes_per_second: self.scrub_bytes_per_second as f64 / shards as f64,
            interval: self.scrub_interval,
        })
    }
}

impl CleanerSettings {
    pub(crate) fn read(values: &Values) -> CleanerSettings {
        let concurrent_compactions =
            if values.get(LOG_CLEANER_ENABLE) { values.get(LOG_CLEANER_THREADS) } else { 0 };
        let shares = concurrent_compactions.max(1);
        // Half is for reading and half for writing.
        let io_bytes = values.get(LOG_CLEANER_IO_BUFFER_SIZE) / shares / 2;
        CleanerSettings {
            concurrent_compactions,
            backoff: values.get(LOG_CLEANER_BACKOFF_MS).max(MIN_PAUSE),
            budget: CompactionBudget {
                map_bytes: values.get(LOG_CLEANER_DEDUPE_BUFFER_SIZE) / shares,
                load_factor: values.get(LOG_CLEANER_IO_BUFFER_LOAD_FACTOR).min(MAX_LOAD_FACTOR),
                io_bytes: io_bytes.clamp(BLOCK_BYTES, Log::DISK_READ_BYTES),
                io_bytes_per_second: values.get(LOG_CLEANER_IO_MAX_BYTES_PER_SECOND)
                    / shares as f64,
            },
        }
    }
}

/// Either may be relative.
pub(crate) fn is_same_dir(name: &str, dir: &Path) -> bool {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    absolute(Path::new(name)) == absolute(dir)
}

/// The metadata log's directory, and the log directories.
fn dirs(values: &mut Values) -> Result<(PathBuf, Vec<PathBuf>), SettingsError> {
    // Where both were written, `log.dir` has been dropped.
    let key = if values.is_set(&LOG_DIR) { LOG_DIR } else { LOG_DIRS };
    let dirs = Vec::from_iter(values.get(key).into_iter().map(PathBuf::from));
    let first = dirs.first().ok_or_else(|| values.error(&key, "name a directory"))?;
    let metadata = values.get(METADATA_LOG_DIR).map_or(first.clone(), PathBuf::from);
    let all = dirs.iter().chain(Some(&metadata).filter(|it| !dirs.contains(it)));
    let all = Vec::from_iter(all.map(|it| std::path::absolute(it).unwrap_or(it.clone())));
    for (count, one) in all.iter().enumerate() {
        let overlaps = |other: &&PathBuf| other.starts_with(one) || one.starts_with(other);
        if let Some(other) = all[..count].iter().find(overlaps) {
            let problem = format!("{other:?} and {one:?} overlap; keep them apart");
            return Err(values.error(&key, problem));
        }
    }
    // Tools ask DescribeConfigs for `log.dirs`, whichever of the two keys was written.
    if values.is_set(&LOG_DIR) {
        values.set(LOG_DIRS, values.get(LOG_DIR).join(","));
    }
    Ok((metadata, dirs))
}

fn identity_file<'a>(
    values: &Values,
    mut dirs: impl Iterator<Item = &'a PathBuf>,
) -> Result<Option<PathBuf>, SettingsError> {
    let key = RINGMILL_IDENTITY_FILE;
    let Some(text) = values.get(key) else { return Ok(None) };
    let file = std::path::absolute(text).map_err(|error| values.error(&key, error))?;
    match dirs.find(|dir| std::path::absolute(dir).is_ok_and(|dir| file.starts_with(dir))) {
        Some(dir) => Err(values.error(&key, format!("it would go with {dir:?}; put it elsewhere"))),
        None => Ok(Some(file)),
    }
}
