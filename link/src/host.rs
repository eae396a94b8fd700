//! What one shard gives to links, and its connections to their sources.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use kafka_protocol::ResponseError;
use ringmill_config::ReplicationSettings;
use ringmill_controller::{
    ControllerHandle,
    metadata::links::{Link, LinkId, LinkSource, Links},
};
use ringmill_core::{
    UniqueId,
    runtime::{Network, Runtime},
    throttle::Throttle,
};
use ringmill_net::Connector;
use ringmill_replication::ReplicaManager;

use crate::{
    credentials,
    messages::{Edit, Failure, Properties},
    source::{Address, Source},
};

/// Someone may be waiting, and there are other brokers to try.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10);

/// One for each link, which all shards of a broker share.
#[derive(Clone, Default)]
pub struct Throttles(Arc<Mutex<BTreeMap<LinkId, Weak<Throttle>>>>);

pub struct Host {
    pub runtime: Runtime,
    pub network: Rc<dyn Network>,
    pub replicas: Rc<ReplicaManager>,
    pub controller: ControllerHandle,
    pub settings: ReplicationSettings,
    pub throttles: Throttles,
    pub sources: Sources,
}

#[derive(Default)]
pub struct Sources(RefCell<BTreeMap<LinkId, (LinkSource, Rc<Source>)>>);

impl Throttles {
    pub(crate) fn of(&self, link: LinkId) -> Arc<Throttle> {
        let mut all = self.0.lock().expect("a panic ends the process");
        all.retain(|_, it| it.strong_count() > 0);
        let throttle = all.get(&link).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(link, Arc::downgrade(&throttle));
        throttle
    }
}

impl Host {
    pub async fn source(&self, link: &Link) -> Result<Rc<Source>, Failure> {
        let stored = &link.settings.source;
        if let Some((_, source)) =
            self.sources.0.borrow().get(&link.id).filter(|it| it.0 == *stored)
        {
            return Ok(source.clone());
        }
        let properties = credentials::open(stored, self.settings.link_secret.as_ref())?;
        let source = self.new_source(&link.name, &stored.bootstrap_servers, &properties).await?;
        let source = Rc::new(Source { cluster_id: Some(stored.cluster_id.clone()), ..source });
        self.sources.0.borrow_mut().insert(link.id, (stored.clone(), source.clone()));
        Ok(source)
    }

    /// Tries the source that `edit` makes of `old`, and gives it as it is to be stored.
    pub async fn check_source(
        &self,
        link: &str,
        old: Option<&LinkSource>,
        edit: &Edit,
    ) -> Result<LinkSource, Failure> {
        let secret = self.settings.link_secret.as_ref();
        let properties = match (old, &edit.source, &edit.properties) {
            (Some(old), None, None) => return Ok(old.clone()),
            (_, _, Some(properties)) => properties.clone(),
            (Some(old), _, None) if old.secrets.is_empty() => credentials::open(old, None)?,
            (Some(_), _, None) => {
                let problem = "the link's secrets are sent only to the address that they were \
                               given for; add --source-config";
                return Err(Failure::invalid(problem));
            }
            (None, _, None) => Properties::default(),
        };
        let servers = edit.source.as_ref().or(old.map(|it| &it.bootstrap_servers));
        let servers = servers.ok_or_else(|| Failure::invalid("a link needs --source"))?;
        let source = self.new_source(link, servers, &properties).await?;
        let salt = UniqueId::random(&self.runtime).0;
        let sealed = credentials::seal(servers.clone(), &properties, (secret, salt))?;
        let source = Source { cluster_id: old.map(|it| it.cluster_id.clone()), ..source };
        let metadata = source.metadata(Some(Vec::new())).await.map_err(|mut failure| {
            if properties.0.is_empty() && failure.is(ResponseError::RequestTimedOut) {
                failure.message += "; if it needs TLS or a login, add --source-config";
            }
            failure
        })?;
        let image = self.replicas.image();
        let is_own = |address: &Address| {
            let mut own = image.brokers().flat_map(|broker| &broker.endpoints);
            own.any(|it| (&it.host, it.port) == (&address.host, address.port))
        };
        // The id alone does not tell, since an operator may have chosen the source's for this one.
        if metadata.cluster_id == image.reported_cluster_id()
            && metadata.brokers.values().any(is_own)
        {
            return Err(Failure::invalid("--source names this very cluster"));
        }
        Ok(LinkSource { cluster_id: metadata.cluster_id, ..sealed })
    }

    /// Closes the connections of links that are gone.
    pub(crate) fn forget_sources_beside(&self, links: &Links) {
        self.sources.0.borrow_mut().retain(|&id, _| links.get(id).is_some());
    }

    async fn new_source(
        &self,
        link: &str,
        servers: &str,
        properties: &Properties,
    ) -> Result<Source, Failure> {
        let settings = credentials::connector_settings(properties)?;
        Ok(Source {
            bootstrap: Address::parse_all(servers)?,
            connector: Connector::load(self.runtime.disk(), settings)
                .await
                .map_err(Failure::invalid)?,
            runtime: self.runtime.clone(),
            network: self.network.clone(),
            client_id: format!("ringmill-link-{link}"),
            cluster_id: None,
            timeout: self.settings.fetch_limits.socket_timeout.min(LONGEST_TIMEOUT),
            connections: Default::default(),
        })
    }
}
