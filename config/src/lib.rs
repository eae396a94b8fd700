//! The settings of the broker and of its topics, under Kafka's names.
//!
//! | File | Holds |
//! |---|---|
//! | `table` | every key: honoured with its type and default, harmless, or refused |
//! | `keys` | what the table's entries say, and looking them up |
//! | `values` | reading a file and overrides into checked values |
//! | `listeners`, `cluster`, `coordinators` | the keys that have a syntax of their own, or depend on each other |
//! | `limits` | memory, connections and quotas |
//! | `environment` | `KAFKA_*` variables as overrides |
//! | `security`, `first_users` | TLS, SASL and the authorizer |
//! | `upkeep` | what retention and compaction may use |
//! | `rules` | what values must meet besides their types, at the start and at run time |
//! | `dynamic` | changes at run time |
//! | `topic` | a topic's overrides, and the broker keys behind them |
//! | `describe` | each value with its origin, for DescribeConfigs |

mod cluster;
mod coordinators;
mod describe;
mod dynamic;
mod environment;
mod error;
mod first_users;
mod keys;
mod kind;
mod limits;
mod listeners;
mod mapping_rules;
mod rules;
mod security;
#[cfg(test)]
mod security_tests;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod upkeep;
mod values;

use std::{path::PathBuf, time::Duration};

use ringmill_core::BrokerId;
use ringmill_storage::Durability;

pub use cluster::{ClusterSettings, METADATA_DIR};
pub use coordinators::{CoordinatorSettings, InternalTopic};
pub use describe::{Description, Source, Synonym};
pub use environment::from_environment;
pub use error::{Excerpt, SettingsError};
pub use first_users::{MAX_NAME_BYTES, MAX_SALT_BYTES};
pub use limits::QuotaWindows;
pub use listeners::{Address, HttpListener, Listener};
pub use mapping_rules::MappingRules;
pub use security::{Check, JWKS_URL, ListenerSecurity, Offer, SecuritySettings, TokenRules};
pub use topic::{Throttled, TopicSettings};
use values::Values;

/// Keeps a Fetch response well inside the 31 bits of a frame's length.
const FETCH_MAX_BYTES_LIMIT: usize = 1 << 30;

/// What a broker was started with. `docs/configuration.md` explains each key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub node_id: BrokerId,
    pub rack: Option<String>,
    /// It holds the metadata and the ledger, and may be one of `log_dirs`.
    pub home_dir: PathBuf,
    pub log_dirs: Vec<PathBuf>,
    /// Absolute, and outside those.
    pub identity_file: Option<PathBuf>,
    /// For clients, and the first for other brokers too. Empty on a node that is no broker.
    pub listeners: Vec<Listener>,
    pub http_listener: HttpListener,
    pub cluster: ClusterSettings,
    pub security: SecuritySettings,
    pub coordinators: CoordinatorSettings,
    pub socket_request_max_bytes: usize,
    /// `None` leaves the size to the kernel's own tuning.
    pub socket_send_buffer_bytes: Option<usize>,
    /// `None` leaves the size to the kernel's own tuning.
    pub socket_receive_buffer_bytes: Option<usize>,
    pub connections_max_idle: Option<Duration>,
    /// `None` takes a share of the host's memory.
    pub queued_max_request_bytes: Option<u64>,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    pub quota_windows: QuotaWindows,
    pub producer_id_expiration_ms: i64,
    pub metadata_snapshot_bytes: u64,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub default_partitions: i32,
    pub default_replication_factor: i16,
    /// The most partitions in one DescribeTopicPartitions response.
    pub max_described_partitions: usize,
    /// `None` follows the CPUs that the process may use.
    pub shards: Option<usize>,
    /// Whether a record counts as stored only once it is synced.
    pub durability: Durability,
    /// For the whole broker. `None` takes a share of the host's memory.
    pub cache_bytes: Option<u64>,
    /// For each shard.
    pub journal_bytes: u64,
    pub min_free_bytes: u64,
    pub disk_timeout: Duration,
    pub max_decompressed_bytes: usize,
    pub max_partitions: usize,
    pub spin_before_park: Duration,
    pub zero_copy_send: bool,
    values: Values,
}

impl Settings {
    /// Reads a properties file and `key=value` overrides, which win over it.
    /// Also gives the notices to log about keys that have no effect.
    pub fn load(
        file: Option<&[u8]>,
        overrides: &[String],
    ) -> Result<(Settings, Vec<String>), SettingsError> {
        let (mut values, ignored) = Values::read(file, overrides)?;
        if values.number::<usize>("fetch.max.bytes") > FETCH_MAX_BYTES_LIMIT {
            values.set("fetch.max.bytes", FETCH_MAX_BYTES_LIMIT.to_string());
        }
        let node_id = node_id(&mut values)?;
        let mut listeners = listeners::read(&values)?;
        listeners::lead_with_inter_broker(&values, &mut listeners.broker)?;
        let cluster = ClusterSettings::read(&values, node_id, &listeners)?;
        let (security, security_notice) =
            SecuritySettings::read(&values, &listeners.broker, &cluster)?;
        let (home_dir, log_dirs) = dirs(&mut values)?;
        let settings = Settings {
            node_id,
            identity_file: identity_file(&values, log_dirs.iter().chain([&home_dir]))?,
            rack: values.get("broker.rack").map(str::to_owned),
            log_dirs: if listeners.broker.is_empty() { vec![home_dir.clone()] } else { log_dirs },
            home_dir,
            listeners: listeners.broker,
            http_listener: HttpListener::read(&values)?,
            cluster,
            security,
            coordinators: CoordinatorSettings::read(&values)?,
            socket_request_max_bytes: values.number("socket.request.max.bytes"),
            socket_send_buffer_bytes: values.positive("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: values.positive("socket.receive.buffer.bytes"),
            connections_max_idle: connections_max_idle(&values)?,
            queued_max_request_bytes: queued_max_request_bytes(&values)?,
            fetch_max_bytes: values.number("fetch.max.bytes"),
            fetch_session_slots: values.number("max.incremental.fetch.session.cache.slots"),
            quota_windows: QuotaWindows::read(&values),
            producer_id_expiration_ms: values.number("producer.id.expiration.ms"),
            metadata_snapshot_bytes: values
                .number("metadata.log.max.record.bytes.between.snapshots"),
            auto_create_topics: values.is("auto.create.topics.enable", "true"),
            delete_topics: values.is("delete.topic.enable", "true"),
            default_partitions: values.number("num.partitions"),
            default_replication_factor: values.number("default.replication.factor"),
            max_described_partitions: values.number("max.request.partition.size.limit"),
            shards: values.positive("ringmill.shards"),
            durability: match values.is("ringmill.durability", "sync") {
                true => Durability::Sync,
                false => Durability::Write,
            },
            cache_bytes: values.positive("ringmill.cache.bytes"),
            journal_bytes: values.number("ringmill.journal.bytes"),
            min_free_bytes: values.number("ringmill.min.free.bytes"),
            disk_timeout: Duration::from_millis(values.number("ringmill.disk.timeout.ms")),
            max_decompressed_bytes: values.number("ringmill.max.decompressed.batch.bytes"),
            max_partitions: values.number("ringmill.max.partitions"),
            zero_copy_send: values.is("ringmill.zero.copy.send", "true"),
            spin_before_park: Duration::from_micros(values.number("ringmill.spin.before.park.us")),
            values,
        };
        settings.connection_overrides()?;
        rules::RULES.iter().try_for_each(|rule| (rule.check)(&settings.values))?;
        let mut notices = Vec::from_iter(ignored.notice().into_iter().chain(security_notice));
        if let factor @ 2.. = settings.default_replication_factor
            && settings.cluster.is_alone()
        {
            notices.push(format!(
                "default.replication.factor={factor} and there is one node: \
                 only topics that ask for one replica can be created"
            ));
        }
        Ok((settings, notices))
    }

    /// Each once, and the home first.
    pub fn dirs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.home_dir].into_iter().chain(self.log_dirs.iter().filter(|it| **it != self.home_dir))
    }

    pub fn is_broker(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// As it is written in the settings.
    pub fn durability_name(&self) -> &str {
        self.values.get("ringmill.durability").expect("it has a default")
    }
}

fn node_id(values: &mut Values) -> Result<BrokerId, SettingsError> {
    if let Some(broker_id) = values.given("broker.id").filter(|&id| id != "-1") {
        if let Some(node_id) = values.given("node.id").filter(|&id| id != broker_id) {
            let problem = format!("it differs from node.id={node_id}; set only one of the two");
            return Err(values.error("broker.id", problem));
        }
        values.set("node.id", broker_id.to_owned());
    }
    let id = BrokerId(values.number("node.id"));
    // Kafka reports the id under both names.
    values.set("broker.id", id.to_string());
    Ok(id)
}

/// The home, and the log directories.
fn dirs(values: &mut Values) -> Result<(PathBuf, Vec<PathBuf>), SettingsError> {
    let is_set = |key| values.given(key).is_some();
    let key = if is_set("log.dir") && !is_set("log.dirs") { "log.dir" } else { "log.dirs" };
    let dirs = Vec::from_iter(values.list(key).into_iter().map(PathBuf::from));
    let first = dirs.first().ok_or_else(|| values.error(key, "name a directory"))?;
    let home = values.get("metadata.log.dir").map_or(first.clone(), PathBuf::from);
    let all = Vec::from_iter(dirs.iter().chain(Some(&home).filter(|it| !dirs.contains(it))));
    let all =
        Vec::from_iter(all.into_iter().map(|it| std::path::absolute(it).unwrap_or(it.clone())));
    for (count, one) in all.iter().enumerate() {
        if let Some(other) =
            all[..count].iter().find(|it| it.starts_with(one) || one.starts_with(it))
        {
            return Err(
                values.error(key, format!("{other:?} and {one:?} overlap; keep them apart"))
            );
        }
    }
    // Tools ask DescribeConfigs for `log.dirs`, whichever of the two keys was written.
    if key == "log.dir" {
        values.set("log.dirs", values.list(key).join(","));
    }
    Ok((home, dirs))
}

fn identity_file<'a>(
    values: &Values,
    mut dirs: impl Iterator<Item = &'a PathBuf>,
) -> Result<Option<PathBuf>, SettingsError> {
    let key = "ringmill.identity.file";
    let Some(text) = values.get(key).filter(|text| !text.is_empty()) else { return Ok(None) };
    let file = std::path::absolute(text).map_err(|error| values.error(key, error.to_string()))?;
    match dirs.find(|dir| std::path::absolute(dir).is_ok_and(|dir| file.starts_with(dir))) {
        Some(dir) => Err(values.error(key, format!("it would go with {dir:?}; put it elsewhere"))),
        None => Ok(Some(file)),
    }
}

fn connections_max_idle(values: &Values) -> Result<Option<Duration>, SettingsError> {
    let key = "connections.max.idle.ms";
    if values.is(key, "0") {
        return Err(values.error(key, "that would close every connection; write -1 for no limit"));
    }
    Ok(values.positive(key).map(Duration::from_millis))
}

fn queued_max_request_bytes(values: &Values) -> Result<Option<u64>, SettingsError> {
    let key = "queued.max.request.bytes";
    let request_bytes: u64 = values.number("socket.request.max.bytes");
    match values.positive(key) {
        Some(bytes) if bytes < request_bytes => {
            let problem = format!("it must be at least socket.request.max.bytes={request_bytes}");
            Err(values.error(key, problem))
        }
        bytes => Ok(bytes),
    }
}
