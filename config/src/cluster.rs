//! A node's roles, its controllers, and how it replicates. A node that was meant to join a cluster
//! must not quietly bootstrap a second one, so whatever does not add up is refused.

use std::{collections::BTreeSet, time::Duration};

use ringmill_core::BrokerId;
use ringmill_net::properties::Secret;
use ringmill_replication::FetchLimits;

use crate::{
    error::{Excerpt, SettingsError},
    listeners::{Address, Listener, Listeners},
    table::broker::*,
    values::Values,
};

pub const METADATA_DIR: &str = "ringmill-metadata";
const MIN_LINK_SECRET_CHARACTERS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSettings {
    pub is_controller: bool,
    /// Others are told of the first. A controller that is on its own needs none.
    pub controller_listeners: Vec<Listener>,
    /// What clients see as the id of a cluster that this node bootstraps.
    pub chosen_id: Option<String>,
    /// The listed controllers. Bootstrap servers have no ids.
    pub controllers: Vec<(Option<BrokerId>, Address)>,
    pub auto_join: bool,
    pub election_timeout: Duration,
    pub request_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub registration_timeout: Duration,
    pub controlled_shutdown: bool,
    pub rebalance_interval: Option<Duration>,
    /// `None` without automatic rebalancing.
    pub auto_rebalance_delay: Option<Duration>,
    pub unclean_leader_election: bool,
    pub metadata_snapshot_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicationSettings {
    pub min_insync_replicas: u32,
    pub selects_by_rack: bool,
    pub fetch_limits: FetchLimits,
    pub high_watermark_checkpoint_interval: Duration,
    pub link_secret: Option<Secret>,
    pub link_sync_interval: Duration,
}

impl ClusterSettings {
    pub(crate) fn read(
        values: &Values,
        node_id: BrokerId,
        listeners: &Listeners,
    ) -> Result<ClusterSettings, SettingsError> {
        let is_controller = check_roles(values, listeners)?;
        let first_name = values.get(CONTROLLER_LISTENER_NAMES)[0];
        let is_first = |listener: &&Listener| listener.name.eq_ignore_ascii_case(first_name);
        let (mut controller_listeners, others): (Vec<_>, Vec<_>) =
            listeners.controller.iter().cloned().partition(|it| is_first(&it));
        if !controller_listeners.is_empty() {
            controller_listeners.extend(others);
        }
        let mut controllers = controllers(values)?;
        check_own_id(values, node_id, is_controller, &controllers)?;
        if is_controller && controller_listeners.is_empty() {
            if listeners.broker.is_empty() || controllers.iter().any(|(id, _)| *id != Some(node_id))
            {
                let problem = format!(
                    "other nodes cannot reach this controller; add {}://host:9093",
                    Excerpt(first_name)
                );
                return Err(values.error(&LISTENERS, problem));
            }
            controllers.clear();
        }

        // A node that is only a broker goes by the controller's session timeout.
        if is_controller && !listeners.broker.is_empty() {
            values.check_at_most(BROKER_HEARTBEAT_INTERVAL_MS, BROKER_SESSION_TIMEOUT_MS)?;
        }
        let rebalance_interval = values.get(LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS);
        Ok(ClusterSettings {
            is_controller,
            controller_listeners,
            chosen_id: values.get(RINGMILL_CLUSTER_ID).map(str::to_owned),
            controllers,
            auto_join: values.get(CONTROLLER_QUORUM_AUTO_JOIN_ENABLE),
            election_timeout: values.get(CONTROLLER_QUORUM_ELECTION_TIMEOUT_MS),
            request_timeout: values.get(CONTROLLER_QUORUM_REQUEST_TIMEOUT_MS),
            heartbeat_interval: values.get(BROKER_HEARTBEAT_INTERVAL_MS),
            session_timeout: values.get(BROKER_SESSION_TIMEOUT_MS),
            registration_timeout: values.get(INITIAL_BROKER_REGISTRATION_TIMEOUT_MS),
            controlled_shutdown: values.get(CONTROLLED_SHUTDOWN_ENABLE),
            rebalance_interval: values
                .get(AUTO_LEADER_REBALANCE_ENABLE)
                .then_some(rebalance_interval),
            auto_rebalance_delay: (values.get(RINGMILL_AUTO_REBALANCE))
                .then(|| values.get(RINGMILL_AUTO_REBALANCE_DELAY_MS)),
            unclean_leader_election: values.get(UNCLEAN_LEADER_ELECTION_ENABLE),
            metadata_snapshot_bytes: values.get(METADATA_LOG_MAX_RECORD_BYTES_BETWEEN_SNAPSHOTS),
        })
    }

    /// Whether no other node could ever join it.
    pub fn is_standalone(&self) -> bool {
        self.is_controller && self.controller_listeners.is_empty()
    }
}

impl ReplicationSettings {
    pub(crate) fn read(values: &Values, is_broker: bool) -> Result<Self, SettingsError> {
        if is_broker {
            values.check_at_most(REPLICA_FETCH_WAIT_MAX_MS, REPLICA_LAG_TIME_MAX_MS)?;
        }
        let link_secret = values.get(RINGMILL_LINK_SECRET);
        if link_secret.is_some_and(|it| it.chars().count() < MIN_LINK_SECRET_CHARACTERS) {
            let problem = format!("it needs at least {MIN_LINK_SECRET_CHARACTERS} characters");
            return Err(SettingsError::of_key(RINGMILL_LINK_SECRET.name, problem));
        }
        Ok(ReplicationSettings {
            min_insync_replicas: values.get(MIN_INSYNC_REPLICAS),
            selects_by_rack: values.get(REPLICA_SELECTOR_CLASS).is_some(),
            fetch_limits: FetchLimits {
                lag_time_max: values.get(REPLICA_LAG_TIME_MAX_MS),
                fetch_wait_max: values.get(REPLICA_FETCH_WAIT_MAX_MS),
                fetch_backoff: values.get(REPLICA_FETCH_BACKOFF_MS),
                fetch_max_bytes: values.get(REPLICA_FETCH_MAX_BYTES),
                fetch_response_max_bytes: values.get(REPLICA_FETCH_RESPONSE_MAX_BYTES),
                socket_timeout: values.get(REPLICA_SOCKET_TIMEOUT_MS),
            },
            high_watermark_checkpoint_interval: values
                .get(REPLICA_HIGH_WATERMARK_CHECKPOINT_INTERVAL_MS),
            link_secret: link_secret.map(|it| Secret(it.to_owned())),
            link_sync_interval: values.get(RINGMILL_LINK_SYNC_INTERVAL_MS),
        })
    }
}

/// Checks that each listener has its role. Says whether the node is a controller.
fn check_roles(values: &Values, listeners: &Listeners) -> Result<bool, SettingsError> {
    let mut roles =
        BTreeSet::from_iter(values.get(PROCESS_ROLES).into_iter().map(str::to_ascii_lowercase));
    let (is_broker, is_controller) = (roles.remove("broker"), roles.remove("controller"));
    if !roles.is_empty() {
        return Err(values.error(&PROCESS_ROLES, "write broker, controller, or broker,controller"));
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
    Err(values.error(&LISTENERS, problem))
}

fn controllers(values: &Values) -> Result<Vec<(Option<BrokerId>, Address)>, SettingsError> {
    let address = |text: &str| Address::parse(text).filter(|it| !it.host.is_empty());
    let mut controllers: Vec<(Option<BrokerId>, Address)> = Vec::new();
    for voter in values.get(CONTROLLER_QUORUM_VOTERS) {
        let parsed = voter
            .split_once('@')
            .and_then(|(id, at)| Some((BrokerId(id.parse().ok()?), address(at)?)));
        let (id, address) = parsed.ok_or_else(|| {
            values.error(&CONTROLLER_QUORUM_VOTERS, "write id@host:port, such as 1@localhost:9093")
        })?;
        if controllers.iter().any(|other| other.0 == Some(id) || other.1 == address) {
            return Err(values.error(
                &CONTROLLER_QUORUM_VOTERS,
                format!("{id}@{address} repeats an id or an address"),
            ));
        }
        controllers.push((Some(id), address));
    }
    for server in values.get(CONTROLLER_QUORUM_BOOTSTRAP_SERVERS) {
        let problem = || {
            values.error(
                &CONTROLLER_QUORUM_BOOTSTRAP_SERVERS,
                "write host:port, such as localhost:9093",
            )
        };
        controllers.push((None, address(server).ok_or_else(problem)?));
    }
    Ok(controllers)
}

fn check_own_id(
    values: &Values,
    node_id: BrokerId,
    is_controller: bool,
    controllers: &[(Option<BrokerId>, Address)],
) -> Result<(), SettingsError> {
    let is_voter = controllers.iter().any(|(id, _)| *id == Some(node_id));
    let problem = match (is_controller, is_voter) {
        (true, false) if values.is_set(&CONTROLLER_QUORUM_VOTERS) => {
            format!("this controller is not among them; add node.id={node_id}")
        }
        (false, true) => format!("node {node_id} is no controller; give it another node.id"),
        (false, false) if controllers.is_empty() => {
            "a broker needs its controllers; write id@host:port for each".to_owned()
        }
        _ => return Ok(()),
    };
    Err(values.error(&CONTROLLER_QUORUM_VOTERS, problem))
}
