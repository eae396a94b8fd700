//! Who a connection is, and what it may do. A plaintext listener without an authorizer runs none
//! of this but a few tests of a flag.
//!
//! | File | Holds |
//! |---|---|
//! | `admission` | a new connection's way in, through TLS and SASL, under one deadline |
//! | `login` | the server's side of SASL |
//! | `tokens` | signed tokens, and the keys that they are checked with |
//! | `principal` | names |
//! | `access` | one principal's rights, by the ACLs of one image |
//! | `rules` | the right that each API needs, and its reply when that is missing |

mod access;
mod admission;
mod login;
mod principal;
mod rules;
mod tokens;

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use ringmill_config::{Check, ListenerSecurity};
use ringmill_controller::{ControllerSecurity, UserChange};
use ringmill_core::runtime::Priority;
use ringmill_net::{
    Connector,
    properties::PropertyError,
    tls::{Role, Tls},
};

use self::tokens::KeySet;
pub use self::{
    access::{Access, Identity, Resource},
    admission::{Failure, Wire, admit, log_in_again},
    login::refuse_out_of_turn,
    principal::Principal,
    rules::Guarded,
};
use crate::shard::Shard;

/// What the security settings name, once it has been read. All shards share it.
pub struct Security {
    /// By name, the listeners that are not plaintext.
    gates: BTreeMap<String, Gate>,
    pub to_brokers: Connector,
    to_controllers: Connector,
    first_users: Vec<UserChange>,
}

struct Gate {
    settings: ListenerSecurity,
    tls: Option<Arc<Tls>>,
    keys: Option<Arc<KeySet>>,
}

impl Security {
    /// Also starts the tasks that keep certificates and keys fresh.
    pub async fn load(shard: &Rc<Shard>) -> Result<Security, PropertyError> {
        let (settings, disk) = (&shard.node.settings.security, shard.runtime.disk());
        let mut gates = BTreeMap::new();
        for (name, settings) in &settings.listeners {
            let gate = Gate::load(shard, settings).await.map_err(|error| {
                PropertyError::new(error.key, format!("for listener {name}, {}", error.problem))
            })?;
            gates.insert(name.clone(), gate);
        }
        let security = Security {
            gates,
            to_brokers: Connector::load(disk, settings.to_brokers.clone()).await?,
            to_controllers: Connector::load(disk, settings.to_controllers.clone()).await?,
            first_users: settings
                .first_users
                .iter()
                .map(|it| it.creation(&shard.runtime))
                .collect(),
        };
        let listeners =
            security.gates.iter().map(|(name, gate)| (format!("listener {name}"), &gate.tls));
        let connectors =
            [("brokers", &security.to_brokers), ("controllers", &security.to_controllers)]
                .map(|(whom, connector)| (format!("connections to {whom}"), &connector.tls));
        for (purpose, tls) in listeners.chain(connectors) {
            if let Some(tls) = tls.clone() {
                shard.runtime.spawn(Priority::Background, keep_fresh(shard.clone(), purpose, tls));
            }
        }
        Ok(security)
    }

    pub fn has_gate(&self, listener: &str) -> bool {
        self.gates.contains_key(listener)
    }

    pub fn safeguards(&self, shard: &Rc<Shard>) -> ControllerSecurity {
        let listener = shard.node.settings.cluster.controller_listener.as_ref();
        let doorkeeper = |name: &str| admission::ControllerDoor {
            shard: shard.clone(),
            listener: name.to_owned(),
        };
        ControllerSecurity {
            connector: self.to_controllers.clone(),
            authenticator: listener.map(|it| Box::new(doorkeeper(&it.name)) as _),
            first_users: self.first_users.clone(),
        }
    }
}

impl Gate {
    async fn load(shard: &Rc<Shard>, settings: &ListenerSecurity) -> Result<Gate, PropertyError> {
        let mut gate = Gate { settings: settings.clone(), tls: None, keys: None };
        if let Some((tls, client_auth)) = settings.tls.clone() {
            gate.tls = Some(Arc::new(
                Tls::load(shard.runtime.disk(), tls, Role::Server(client_auth)).await?,
            ));
        }
        for offer in &settings.offers {
            if let Check::Token(rules) = &offer.check {
                gate.keys = Some(KeySet::load(shard, rules).await?);
            }
        }
        Ok(gate)
    }
}

/// Open connections keep the certificates that they started with.
async fn keep_fresh(shard: Rc<Shard>, purpose: String, tls: Arc<Tls>) {
    let mut last_error = None;
    loop {
        shard.runtime.sleep(shard.node.settings.security.reload_interval).await;
        let outcome = tls.reload(shard.runtime.disk()).await;
        match &outcome {
            Ok(true) => tracing::info!("loaded new certificates for {purpose}"),
            Err(error) if last_error.as_ref() != Some(error) => {
                tracing::warn!("keeping the old certificates for {purpose}: {error}")
            }
            _ => {}
        }
        last_error = outcome.err();
    }
}
