//! A node's roles, its controllers, and how it replicates. A node that was meant to join a cluster
//! must not quietly found a second one, so whatever does not add up is refused.

use std::{collections::BTreeSet, time::Duration};

use ringmill_controller::{ClusterConfig, Timeouts, metadata::Endpoint};
use ringmill_core::{BrokerId, UniqueId};
use ringmill_replication::FetchLimits;

use super::{
    Settings,
    error::{Excerpt, SettingsError},
    listeners::{Address, Listener, Listeners},
    values::Values,
};

pub const METADATA_DIR: &str = "ringmill-metadata";
const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSettings {
    pub is_controller: bool,
    /// A controller that is on its own needs none.
    pub controller_listener: Option<Listener>,
    /// The listed controllers. Bootstrap servers have no ids.
    pub seeds: Vec<(Option<BrokerId>, Address)>,
    pub joins_voters: bool,
    pub election_timeout: Duration,
    pub request_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub registration_timeout: Duration,
    pub hands_over: bool,
    pub rebalance_interval: Option<Duration>,
    pub allows_unclean: bool,
    pub min_insync_replicas: u32,
    pub selects_by_rack: bool,
    pub fetch_limits: FetchLimits,
    pub watermark_interval: Duration,
}

impl ClusterSettings {
    pub(super) fn read(
        values: &Values,
        node_id: BrokerId,
        listeners: &Listeners,
    ) -> Result<ClusterSettings, SettingsError> {
        let is_controller = check_roles(values, listeners)?;
        let first_name = values.list("controller.listener.names")[0];
        let is_first = |listener: &&Listener| listener.name.eq_ignore_ascii_case(first_name);
        let controller_listener = listeners.controller.iter().find(is_first).cloned();
        let mut seeds = seeds(values)?;
        check_own_place(values, node_id, is_controller, &seeds)?;
        if is_controller && controller_listener.is_none() {
            if listeners.broker.is_empty() || seeds.iter().any(|(id, _)| *id != Some(node_id)) {
                let problem = format!(
                    "other nodes cannot reach this controller; add {}://host:9093",
                    Excerpt(first_name)
                );
                return Err(values.error("listeners", problem));
            }
            seeds.clear();
        }

        let millis = |key| Duration::from_millis(values.number(key));
        for (short, long) in [
            ("broker.heartbeat.interval.ms", "broker.session.timeout.ms"),
            ("replica.fetch.wait.max.ms", "replica.lag.time.max.ms"),
        ] {
            // A node that is only a broker goes by the controller's session timeout.
            if millis(short) > millis(long)
                && (is_controller || short.starts_with("replica"))
                && !listeners.broker.is_empty()
            {
                let problem = format!("it must be at most {long}={}", millis(long).as_millis());
                return Err(values.error(short, problem));
            }
        }
        let rebalance_interval =
            Duration::from_secs(values.number("leader.imbalance.check.interval.seconds"));
        Ok(ClusterSettings {
            is_controller,
            controller_listener,
            seeds,
            joins_voters: values.is("controller.quorum.auto.join.enable", "true"),
            election_timeout: millis("controller.quorum.election.timeout.ms"),
            request_timeout: millis("controller.quorum.request.timeout.ms"),
            heartbeat_interval: millis("broker.heartbeat.interval.ms"),
            session_timeout: millis("broker.session.timeout.ms"),
            registration_timeout: millis("initial.broker.registration.timeout.ms"),
            hands_over: values.is("controlled.shutdown.enable", "true"),
            rebalance_interval: values
                .is("auto.leader.rebalance.enable", "true")
                .then_some(rebalance_interval),
            allows_unclean: values.is("unclean.leader.election.enable", "true"),
            min_insync_replicas: values.number("min.insync.replicas"),
            selects_by_rack: values.get("replica.selector.class").is_some(),
            fetch_limits: FetchLimits {
                lag_time_max: millis("replica.lag.time.max.ms"),
                fetch_wait_max: millis("replica.fetch.wait.max.ms"),
                fetch_backoff: millis("replica.fetch.backoff.ms"),
                fetch_max_bytes: values.number("replica.fetch.max.bytes"),
                fetch_response_max_bytes: values.number("replica.fetch.response.max.bytes"),
                socket_timeout: millis("replica.socket.timeout.ms"),
            },
            watermark_interval: millis("replica.high.watermark.checkpoint.interval.ms"),
        })
    }

    /// Whether no other node could ever join it.
    pub fn is_alone(&self) -> bool {
        self.is_controller && self.controller_listener.is_none()
    }
}

impl Settings {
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
        let listed = cluster.seeds.iter().find(|(id, _)| *id == Some(self.node_id));
        let own = listed.map_or_else(|| advertised.clone(), |(_, address)| endpoint(address));
        ClusterConfig {
            node_id: self.node_id,
            directory_id,
            cluster_id,
            controller: cluster.is_controller.then_some(own),
            seeds: cluster.seeds.iter().map(|(id, address)| (*id, endpoint(address))).collect(),
            directory: self.home_dir.join(METADATA_DIR),
            snapshot_threshold_bytes: self.metadata_snapshot_bytes,
            max_partitions: self.max_partitions,
            max_peer_connections,
            timeouts: Timeouts {
                election: cluster.election_timeout,
                request: cluster.request_timeout,
                heartbeat_interval: cluster.heartbeat_interval,
                session: cluster.session_timeout,
                registration: cluster.registration_timeout,
            },
            rebalance_interval: cluster.rebalance_interval,
            allows_unclean: cluster.allows_unclean,
            joins_voters: cluster.joins_voters,
            internal_replication_factors: self
                .coordinators
                .topics()
                .map(|it| (it.name, it.replication_factor))
                .collect(),
        }
    }
}

/// Checks that each listener has its role. Says whether the node is a controller.
fn check_roles(values: &Values, listeners: &Listeners) -> Result<bool, SettingsError> {
    let mut roles =
        BTreeSet::from_iter(values.list("process.roles").into_iter().map(str::to_ascii_lowercase));
    let (is_broker, is_controller) = (roles.remove("broker"), roles.remove("controller"));
    if !roles.is_empty() {
        return Err(values.error("process.roles", "write broker, controller, or broker,controller"));
    }
    let problem = match (listeners.broker.first(), listeners.controller.first()) {
        (None, _) if is_broker => "controller.listener.names leaves none for clients; \
                                   add one, such as PLAINTEXT://127.0.0.1:9092"
            .to_owned(),
        (Some(Listener { name, .. }), _) if !is_broker => {
            format!("{name} is not in controller.listener.names, and this node is no broker")
        }
        (_, Some(Listener { name, .. })) if !is_controller => {
            format!("{name} is in controller.listener.names, and this node is no controller")
        }
        _ => return Ok(is_controller),
    };
    Err(values.error("listeners", problem))
}

fn seeds(values: &Values) -> Result<Vec<(Option<BrokerId>, Address)>, SettingsError> {
    let address = |text: &str| Address::parse(text).filter(|it| !it.host.is_empty());
    let mut seeds: Vec<(Option<BrokerId>, Address)> = Vec::new();
    for voter in values.list(VOTERS) {
        let parsed = voter
            .split_once('@')
            .and_then(|(id, at)| Some((BrokerId(id.parse().ok()?), address(at)?)));
        let (id, address) = parsed
            .ok_or_else(|| values.error(VOTERS, "write id@host:port, such as 1@localhost:9093"))?;
        if seeds.iter().any(|other| other.0 == Some(id) || other.1 == address) {
            return Err(values.error(VOTERS, format!("{id}@{address} repeats an id or an address")));
        }
        seeds.push((Some(id), address));
    }
    for server in values.list(BOOTSTRAP_SERVERS) {
        let problem = || values.error(BOOTSTRAP_SERVERS, "write host:port, such as localhost:9093");
        seeds.push((None, address(server).ok_or_else(problem)?));
    }
    Ok(seeds)
}

fn check_own_place(
    values: &Values,
    node_id: BrokerId,
    is_controller: bool,
    seeds: &[(Option<BrokerId>, Address)],
) -> Result<(), SettingsError> {
    let is_voter = seeds.iter().any(|(id, _)| *id == Some(node_id));
    let problem = match (is_controller, is_voter) {
        (true, false) if values.get(VOTERS).is_some() => {
            format!("this controller is not among them; add node.id={node_id}")
        }
        (false, true) => format!("node {node_id} is no controller; give it another node.id"),
        (false, false) if seeds.is_empty() => {
            "a broker needs its controllers; write id@host:port for each".to_owned()
        }
        _ => return Ok(()),
    };
    Err(values.error(VOTERS, problem))
}
