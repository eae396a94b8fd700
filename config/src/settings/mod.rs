//! All of a node's settings, in groups.

mod describe;
mod dynamic;

use std::{cell::LazyCell, time::Duration};

use ringmill_controller::{ClusterConfig, Timeouts, metadata::Endpoint};
use ringmill_core::{BrokerId, UniqueId};

pub use self::{
    describe::{Description, Synonym},
    dynamic::may_be_secret,
};
use crate::{
    cluster::{ClusterSettings, METADATA_DIR, ReplicationSettings},
    coordinators::CoordinatorSettings,
    error::{Excerpt, Faults, SettingsError},
    listeners::{self, Address, HttpListener, Listener},
    network::NetworkSettings,
    rules::RULES,
    security::SecuritySettings,
    sources::Sources,
    storage::StorageSettings,
    table::{Setting, broker::*},
    tiering::TieringSettings,
    values::Values,
};

/// An idle partition takes about a tenth of this.
const MEMORY_FOR_PARTITION: usize = 80 << 10;
/// With less, a shard has room for only a few large requests.
pub const MEMORY_FOR_SHARD: u64 = 256 << 20;

/// The fields hold what the node was started with. What can change at run time has a method.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub node_id: BrokerId,
    pub rack: Option<String>,
    /// For clients, and the first for other brokers too. Empty on a node that is no broker.
    pub listeners: Vec<Listener>,
    pub http_listener: HttpListener,
    /// `None` follows the CPUs that the process may use.
    pub shards: Option<usize>,
    pub spin_before_park: Duration,
    /// `None` if replicas never move between shards.
    pub shard_balancing: Option<ShardBalancing>,
    pub network: NetworkSettings,
    pub storage: StorageSettings,
    /// `None` if it is off, and on a node that is no broker.
    pub tiering: Option<TieringSettings>,
    pub topics: TopicCreationSettings,
    pub cluster: ClusterSettings,
    pub replication: ReplicationSettings,
    pub security: SecuritySettings,
    pub coordinators: CoordinatorSettings,
    pub(crate) values: Values,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicCreationSettings {
    pub auto_create: bool,
    pub allows_deletion: bool,
    pub default_partitions: i32,
    pub default_replication_factor: i16,
    /// Over all topics.
    pub max_partitions: usize,
}

impl Settings {
    /// [`Settings::load_from`] a properties file and `key=value` overrides alone.
    pub fn load(
        file: Option<&[u8]>,
        overrides: &[String],
    ) -> Result<(Settings, Vec<String>), Faults> {
        Settings::load_from(&Sources { file, overrides, ..Sources::default() })
    }

    /// Also gives the notices to log about keys that have no effect.
    pub fn load_from(sources: &Sources<'_>) -> Result<(Settings, Vec<String>), Faults> {
        let mut faults = Faults::default();
        Settings::read(sources, &mut faults).filter(|_| faults.is_empty()).ok_or(faults)
    }

    /// Every group is read before a missing one counts, so that all faults are noted.
    fn read(sources: &Sources<'_>, faults: &mut Faults) -> Option<(Settings, Vec<String>)> {
        let written = sources.gather(faults)?;
        let (mut values, mut ignored) = Values::read(&written, faults);
        let node_id = faults.note(node_id(&mut values));
        let listeners = listeners::read(&values, faults);
        let is_broker = listeners.as_ref().is_none_or(|it| !it.broker.is_empty());
        let is_node_known = [NODE_ID.name, BROKER_ID.name, PROCESS_ROLES.name]
            .iter()
            .all(|it| !faults.has_dropped(it));
        let cluster = (node_id.zip(listeners.as_ref()).filter(|_| is_node_known))
            .and_then(|(id, listeners)| faults.note(ClusterSettings::read(&values, id, listeners)));
        let security = listeners.as_ref().map(|listeners| {
            let is_alone =
                cluster.as_ref().map_or(listeners.controller.is_empty(), |it| it.is_standalone());
            SecuritySettings::read(&values, (listeners, is_alone), sources.checks_stores, faults)
        });
        let replication = values.read_all(faults, |it| ReplicationSettings::read(it, is_broker));
        let storage = values.read_all(faults, |it| StorageSettings::read(it, is_broker));
        let tiering = values.read_all(faults, |it| TieringSettings::read(it));
        let coordinators = values.read_all(faults, |it| CoordinatorSettings::read(it));
        let network = values.read_all(faults, NetworkSettings::read);
        let http_listener = faults.note(HttpListener::read(&values));
        RULES.iter().for_each(|rule| _ = faults.note((rule.check)(&values)));
        let (security, unused) = security?;
        let settings = Settings {
            node_id: node_id?,
            rack: values.get(BROKER_RACK).map(str::to_owned),
            listeners: listeners?.broker,
            storage: storage?,
            tiering: tiering?.filter(|_| is_broker),
            http_listener: http_listener?,
            shards: values.get(RINGMILL_SHARDS),
            spin_before_park: values.get(RINGMILL_SPIN_BEFORE_PARK_US),
            shard_balancing: Some(values.get(RINGMILL_SHARD_BALANCE_INTERVAL_MS))
                .filter(|it| !it.is_zero())
                .map(|interval| ShardBalancing {
                    interval,
                    hot_percent: values.get(RINGMILL_SHARD_HOT_PERCENT),
                }),
            topics: TopicCreationSettings {
                auto_create: values.get(AUTO_CREATE_TOPICS_ENABLE),
                allows_deletion: values.get(DELETE_TOPIC_ENABLE),
                default_partitions: values.get(NUM_PARTITIONS),
                default_replication_factor: values.get(DEFAULT_REPLICATION_FACTOR),
                max_partitions: values.get(RINGMILL_MAX_PARTITIONS),
            },
            cluster: cluster?,
            replication: replication?,
            security,
            coordinators: coordinators?,
            network: network?,
            values,
        };
        ignored.extend(unused);
        let ignored = Vec::from_iter(ignored.iter().map(|it| Excerpt(it).to_string())).join(", ");
        let notice = format!("ignoring settings that Ringmill has no use for: {ignored}");
        let mut notices = Vec::from_iter((!ignored.is_empty()).then_some(notice));
        notices.extend(written.notice);
        if let factor @ 2.. = settings.topics.default_replication_factor
            && settings.cluster.is_standalone()
        {
            notices.push(format!(
                "{DEFAULT_REPLICATION_FACTOR}={factor} and there is one node: \
                 only topics that ask for one replica can be created"
            ));
        }
        Some((settings, notices))
    }

    /// As in Kafka, an empty advertised host is the machine's canonical name. A controller that is
    /// listed under its plain name keeps that, by which it finds itself in the list.
    pub fn fill_advertised_hosts(&mut self, plain_name: &str, canonical: impl Fn() -> String) {
        let ClusterSettings { controllers, controller_listeners, .. } = &mut self.cluster;
        let is_listed = controllers
            .iter()
            .any(|(id, it)| *id == Some(self.node_id) || it.host.eq_ignore_ascii_case(plain_name));
        let canonical = LazyCell::new(canonical);
        let of_controller = controller_listeners.iter_mut().filter(|_| !is_listed);
        for Listener { advertised, .. } in self.listeners.iter_mut().chain(of_controller) {
            if advertised.host.is_empty() || advertised.is_wildcard_ip() {
                advertised.host.clone_from(&canonical);
            }
        }
    }

    pub fn is_broker(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// As it is written in the settings.
    pub fn durability_name(&self) -> &str {
        self.values.text(&RINGMILL_DURABILITY).expect("it has a default")
    }

    /// Gives the budget on a host with so much memory, and lowers the defaults that would break it.
    pub fn fit_memory(&mut self, host_bytes: u64) -> u64 {
        let budget = self.values.get(RINGMILL_MEMORY_BYTES).unwrap_or(u64::MAX).min(host_bytes);
        let mut lower = |key: Setting<usize>, most: usize| {
            if !self.values.is_set(&key) && most < self.values.get(key) {
                self.values.set(key, most);
            }
        };
        lower(LOG_CLEANER_DEDUPE_BUFFER_SIZE, budget as usize / 16);
        // A dedicated controller holds no replicas, so its size says nothing of the brokers'.
        if !self.listeners.is_empty() {
            lower(RINGMILL_MAX_PARTITIONS, budget as usize / MEMORY_FOR_PARTITION);
        }
        self.topics.max_partitions = self.values.get(RINGMILL_MAX_PARTITIONS);
        budget
    }

    /// `budget` is what [`Settings::fit_memory`] gives.
    pub fn shard_count(&self, cpus: usize, budget: u64) -> usize {
        let affordable = (budget / MEMORY_FOR_SHARD).max(1) as usize;
        if self.is_broker() { self.shards.unwrap_or(cpus.min(affordable)) } else { 1 }
    }

    /// The ids are the data directory's, and `advertised` is the controller listener.
    pub fn cluster_config(
        &self,
        (directory_id, cluster_id): (UniqueId, Option<UniqueId>),
        advertised: Endpoint,
        max_peer_connections: usize,
    ) -> ClusterConfig {
        let cluster = &self.cluster;
        let endpoint = |Address { host, port }: &Address| Endpoint {
            listener: advertised.listener.clone(),
            host: host.clone(),
            port: *port,
        };
        // Others go by the list, where it has this node.
        let listed = cluster.controllers.iter().find(|(id, _)| *id == Some(self.node_id));
        let own = listed.map_or_else(|| advertised.clone(), |(_, address)| endpoint(address));
        ClusterConfig {
            node_id: self.node_id,
            directory_id,
            cluster_id,
            chosen_id: cluster.chosen_id.clone(),
            controller: cluster.is_controller.then_some(own),
            seeds: cluster
                .controllers
                .iter()
                .map(|(id, address)| (*id, endpoint(address)))
                .collect(),
            directory: self.storage.metadata_log_dir.join(METADATA_DIR),
            snapshot_threshold_bytes: cluster.metadata_snapshot_bytes,
            max_partitions: self.topics.max_partitions,
            max_peer_connections,
            timeouts: Timeouts {
                election: cluster.election_timeout,
                request: cluster.request_timeout,
                heartbeat_interval: cluster.heartbeat_interval,
                session: cluster.session_timeout,
                registration: cluster.registration_timeout,
            },
            rebalance_interval: cluster.rebalance_interval,
            auto_rebalance_delay: cluster.auto_rebalance_delay,
            allows_unclean: cluster.unclean_leader_election,
            joins_voters: cluster.auto_join,
            internal_replication_factors: self
                .coordinators
                .topics()
                .map(|it| (it.name, it.replication_factor))
                .collect(),
        }
    }
}

fn node_id(values: &mut Values) -> Result<BrokerId, SettingsError> {
    if let Some(broker_id @ 0..) = values.get(BROKER_ID) {
        let node_id = values.get(NODE_ID);
        if values.is_set(&NODE_ID) && node_id != broker_id {
            let problem = format!("it differs from {NODE_ID}={node_id}; set only one of the two");
            return Err(values.error(&BROKER_ID, problem));
        }
        values.set(NODE_ID, broker_id);
    }
    let id = values.get(NODE_ID);
    // Kafka reports the id under both names.
    values.set(BROKER_ID, id);
    Ok(BrokerId(id))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShardBalancing {
    pub interval: Duration,
    hot_percent: u64,
}

impl ShardBalancing {
    /// The CPU that makes a shard hot, in one interval.
    pub fn hot_nanoseconds(&self) -> u64 {
        self.interval.as_nanos() as u64 / 100 * self.hot_percent
    }
}
