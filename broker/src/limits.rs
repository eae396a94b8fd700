//! Divides the host's memory and descriptors among the shards.

use ringmill_config::{HttpListener, Settings};
use ringmill_core::{ShardId, runtime::host::Host};
use ringmill_remote::Bucket;
use ringmill_storage::{CacheLimits, StoreConfig};

use crate::log_dirs::LogDir;

/// For standard streams, listeners, the directory lock and the metadata log.
const FILES_FOR_NODE: u64 = 24;
/// For its listener, event loop and connections, and those that a scrape opens to other brokers.
const FILES_FOR_HTTP: u64 = 19;
/// For rings, the journal, and small files that are open for a moment.
const FILES_FOR_SHARD: u64 = 20;
/// For a shard's journal in each further directory.
const FILES_FOR_STORE: u64 = 8;
/// For segments and connections together.
const MIN_SPARE_FILES_FOR_SHARD: u64 = 8;
const MAX_OPEN_SEGMENTS: u64 = 16_384;
const MAX_PEER_SOCKETS: u64 = 8192;
/// More requests in progress than this would only wait longer.
const MAX_DEFAULT_REQUEST_BYTES: u64 = 128 << 20;
const MAX_READ_BUFFER_BYTES: u64 = 64 << 20;
/// A connection takes a sixth of this, unless it is one of the few that may read far ahead.
const MEMORY_FOR_CONNECTION: u64 = 80 << 10;
const MEMORY_FOR_READ_AHEAD_CONNECTION: u64 = 2 << 20;
/// In its session, its query and its outcome.
const FETCHED_PARTITION_BYTES: u64 = 384;

/// Each is one shard's share, unless it says otherwise.
pub struct Limits {
    pub shards: usize,
    /// For the whole broker.
    pub connections: usize,
    /// For the whole broker: those that may read far ahead of their requests.
    pub read_ahead_connections: usize,
    /// For the whole broker: the partitions of large fetches and their sessions.
    pub fetched_partitions: usize,
    /// For the whole node: those that its controller listener takes.
    pub peer_connections: usize,
    pub open_segments: usize,
    /// For the whole broker.
    cache_bytes: u64,
    pub request_bytes: usize,
    /// For replies that clients have not taken yet.
    pub unsent_bytes: usize,
    read_buffer_bytes: usize,
    pub producer_bytes: usize,
    /// All of it. Each coordinator declares what part it takes.
    pub memory_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{shards} shards need at least {needed} open files and the limit is {limit}; \
     raise it with `ulimit -n` or LimitNOFILE, or lower ringmill.shards"
)]
pub struct TooFewFiles {
    shards: usize,
    needed: u64,
    limit: u64,
}

impl Limits {
    /// `docs/reference/limits.md` has the shares.
    pub fn new(settings: &mut Settings, host: &Host) -> Result<Limits, TooFewFiles> {
        let budget = settings.fit_memory(host.memory_bytes);
        let shards = settings.shard_count(host.cpus, budget);
        let (count, limit) = (shards as u64, host.max_open_files);
        let for_http = if settings.http_listener == HttpListener::Off { 0 } else { FILES_FOR_HTTP };
        let further_dirs = settings.storage.log_dirs.len() as u64 - 1;
        let for_bucket = settings.tiering.as_ref().map_or(0, |_| Bucket::CONNECTIONS as u64);
        let for_shard = FILES_FOR_SHARD + further_dirs * FILES_FOR_STORE + for_bucket;
        let reserved = FILES_FOR_NODE + for_http + count * for_shard;
        let needed = reserved + count * MIN_SPARE_FILES_FOR_SHARD;
        if limit < needed {
            return Err(TooFewFiles { shards, needed, limit });
        }
        let open_segments = ((limit - reserved) / 3 / count).clamp(4, MAX_OPEN_SEGMENTS);
        let memory = budget / count;
        let request_bytes = (settings.network.queued_max_request_bytes)
            .map_or((memory / 16).min(MAX_DEFAULT_REQUEST_BYTES), |bytes| bytes / count);
        let sockets = limit - reserved - count * open_segments;
        // Half of these are for the connections that this node opens itself.
        let for_peers =
            if settings.cluster.is_standalone() { 0 } else { (sockets / 4).min(MAX_PEER_SOCKETS) };
        Ok(Limits {
            shards,
            connections: (sockets - for_peers).min(budget / MEMORY_FOR_CONNECTION) as usize,
            read_ahead_connections: (budget / MEMORY_FOR_READ_AHEAD_CONNECTION) as usize,
            fetched_partitions: (budget / 32 / FETCHED_PARTITION_BYTES) as usize,
            peer_connections: (for_peers / 2).max(1) as usize,
            open_segments: open_segments as usize,
            cache_bytes: settings.storage.cache_bytes.unwrap_or(budget / 4),
            request_bytes: request_bytes as usize,
            unsent_bytes: (memory / 8) as usize,
            read_buffer_bytes: (memory / 32).min(MAX_READ_BUFFER_BYTES) as usize,
            producer_bytes: (memory / 8) as usize,
            memory_bytes: memory as usize,
        })
    }

    pub fn store_config(&self, settings: &Settings, shard: ShardId, dir: &LogDir) -> StoreConfig {
        let stores = settings.storage.log_dirs.len();
        StoreConfig {
            dir: dir.path.clone(),
            shard,
            shard_count: self.shards,
            durability: settings.storage.durability,
            cache: CacheLimits::share_of(self.cache_bytes, (self.shards * stores) as u64),
            read_buffer_bytes: self.read_buffer_bytes,
            journal_bytes: settings.storage.journal_bytes,
            max_open_segments: self.open_segments / stores,
            min_free_bytes: settings.storage.min_free_bytes,
            unwritten: dir.unwritten.clone(),
            reserve: dir.reserve.clone(),
            peers: dir.peers.clone(),
            producer_expiration_ms: settings.storage.producer_id_expiration_ms,
            direct_commit_bytes: StoreConfig::DIRECT_COMMIT_BYTES,
            write_behind_bytes: StoreConfig::WRITE_BEHIND_BYTES,
            recovery_bytes: settings.storage.recovery_bytes,
        }
    }
}
