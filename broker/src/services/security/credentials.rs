//! The certificates, keys and initial users that the security settings name.

use std::{
    collections::BTreeMap,
    rc::Rc,
    sync::{Arc, OnceLock},
};

use ringmill_config::{CredentialCheck, ListenerSecurity};
use ringmill_controller::UserChange;
use ringmill_core::runtime::Priority;
use ringmill_net::{
    Connector,
    properties::PropertyError,
    tls::{Role, Tls},
};

use super::tokens::KeySet;
use crate::shard::Shard;

/// What the security settings name, once it has been read. All shards share it.
pub struct Security {
    /// By name, the listeners that are not plaintext.
    secured: BTreeMap<String, SecuredListener>,
    pub to_brokers: Connector,
    pub to_controllers: Vec<(String, Connector)>,
    pub initial_users: Vec<UserChange>,
}

pub struct SecuredListener {
    pub settings: ListenerSecurity,
    pub tls: Option<Arc<Tls>>,
    pub keys: Option<Arc<KeySet>>,
}

/// Shard 0 fills it for all.
#[derive(Clone, Default)]
pub struct SharedSecurity(Arc<OnceLock<Security>>);

impl Security {
    pub fn of(shard: &Shard) -> &Security {
        shard.local::<SharedSecurity>().0.get().expect("it is loaded before the node listens")
    }

    /// Also starts the tasks that keep certificates and keys fresh.
    pub async fn load(shard: &Rc<Shard>) -> Result<(), PropertyError> {
        let (settings, disk) = (&shard.node.settings.security, shard.runtime.disk());
        let mut secured = BTreeMap::new();
        for (name, settings) in &settings.listeners {
            let secured_listener =
                SecuredListener::load(shard, settings).await.map_err(|error| {
                    PropertyError::new(error.key, format!("for listener {name}, {}", error.problem))
                })?;
            secured.insert(name.clone(), secured_listener);
        }
        let mut to_controllers = Vec::new();
        for (name, settings) in settings.to_controllers.clone() {
            to_controllers.push((name, Connector::load(disk, settings).await?));
        }
        let security = Security {
            secured,
            to_brokers: Connector::load(disk, settings.to_brokers.clone()).await?,
            to_controllers,
            initial_users: settings
                .initial_users
                .iter()
                .map(|it| it.to_change(&shard.runtime))
                .collect(),
        };
        let listeners = security
            .secured
            .iter()
            .map(|(name, secured_listener)| (format!("listener {name}"), &secured_listener.tls));
        let connectors = (security.to_controllers.iter().map(|(_, it)| ("controllers", it)))
            .chain([("brokers", &security.to_brokers)])
            .map(|(whom, connector)| (format!("connections to {whom}"), &connector.tls));
        for (purpose, tls) in listeners.chain(connectors) {
            if let Some(tls) = tls.clone() {
                shard
                    .runtime
                    .spawn(Priority::Background, reload_certificates(shard.clone(), purpose, tls));
            }
        }
        shard.local::<SharedSecurity>().0.get_or_init(|| security);
        Ok(())
    }

    /// By the listener's name, and then those of this node's own connections.
    pub fn keystores(&self) -> impl Iterator<Item = (&str, &Arc<Tls>)> {
        let listeners = self.secured.iter().map(|(name, it)| (name.as_str(), &it.tls));
        let to_controllers =
            self.to_controllers.iter().map(|(_, it)| &it.tls).find(|it| it.is_some());
        let own = to_controllers.map(|tls| ("to-controllers", tls));
        let own = own.into_iter().chain([("to-brokers", &self.to_brokers.tls)]);
        listeners.chain(own).filter_map(|(name, tls)| Some((name, tls.as_ref()?)))
    }

    /// `None` for a plaintext listener.
    pub fn listener(&self, name: &str) -> Option<&SecuredListener> {
        self.secured.get(name)
    }
}

impl SecuredListener {
    async fn load(
        shard: &Rc<Shard>,
        settings: &ListenerSecurity,
    ) -> Result<SecuredListener, PropertyError> {
        let mut secured_listener =
            SecuredListener { settings: settings.clone(), tls: None, keys: None };
        if let Some((tls, client_auth)) = settings.tls.clone() {
            secured_listener.tls = Some(Arc::new(
                Tls::load(shard.runtime.disk(), tls, Role::Server(client_auth)).await?,
            ));
        }
        for offer in &settings.mechanisms {
            if let CredentialCheck::Token(rules) = &offer.check {
                secured_listener.keys = Some(KeySet::load(shard, rules).await?);
            }
        }
        Ok(secured_listener)
    }
}

/// Open connections keep the certificates that they started with.
async fn reload_certificates(shard: Rc<Shard>, purpose: String, tls: Arc<Tls>) {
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
