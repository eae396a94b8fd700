//! What the replicas and the fetchers of one shard share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    rc::Rc,
    sync::Arc,
};

use ringmill_controller::metadata::Image;
use ringmill_core::{
    BrokerId,
    runtime::{Network, Runtime},
    summary::SummaryLog,
    sync::{Budget, Signal},
};
use ringmill_net::{
    Scratch,
    client::{ClientConnection, ConnectionError},
};

use super::{
    Acknowledgements, MirrorChanges,
    events::{self, Event},
    fetcher::Fetcher,
};
use crate::{config::ReplicaConfig, controller_queue::ControllerQueue};

/// Each reopens a log, which takes a descriptor and a read buffer.
const CONCURRENT_TRUNCATIONS: usize = 8;

pub struct ShardContext {
    pub runtime: Runtime,
    pub config: ReplicaConfig,
    /// Never behind what any replica goes by.
    pub image: RefCell<Arc<Image>>,
    pub to_controller: ControllerQueue,
    pub acknowledgements: Rc<Acknowledgements>,
    pub mirrors: MirrorChanges,
    pub(super) truncations: Rc<Budget>,
    pub(super) events: SummaryLog<Event>,
    network: Rc<dyn Network>,
    scratch: Scratch,
    fetchers: RefCell<BTreeMap<BrokerId, Rc<Fetcher>>>,
    has_followers: Cell<bool>,
    first_follower: Signal,
}

impl ShardContext {
    pub fn new(
        runtime: Runtime,
        network: Rc<dyn Network>,
        config: ReplicaConfig,
        acknowledgements: Rc<Acknowledgements>,
    ) -> Rc<ShardContext> {
        let (image, to_controller, scratch, fetchers, has_followers, first_follower) =
            Default::default();
        let truncations = Budget::new(CONCURRENT_TRUNCATIONS);
        Rc::new(ShardContext {
            events: SummaryLog::new(runtime.clone(), events::write),
            runtime,
            config,
            image,
            to_controller,
            acknowledgements,
            mirrors: MirrorChanges::default(),
            truncations,
            network,
            scratch,
            fetchers,
            has_followers,
            first_follower,
        })
    }

    pub async fn connect_to(
        &self,
        broker: BrokerId,
        purpose: &str,
    ) -> Result<ClientConnection, ConnectionError> {
        let ShardContext { runtime, network, scratch, config, image, .. } = self;
        let endpoint =
            image.borrow().broker(broker).and_then(|it| it.endpoint(&config.listener).cloned());
        let missing = || io::Error::other(format!("it has no listener named {}", config.listener));
        let (to, client_id) =
            (endpoint.ok_or_else(missing)?, format!("broker-{}-{purpose}", config.node_id));
        config
            .connector
            .connect((runtime, network), (&to.host, to.port), &client_id, scratch.clone())
            .await
    }

    /// Completes once any replica has had a follower. Until then no timer needs to run.
    pub async fn until_followed(&self) {
        self.first_follower.until(|| self.has_followers.get()).await
    }

    pub(super) fn note_followers(&self) {
        if !self.has_followers.replace(true) {
            self.first_follower.notify();
        }
    }

    pub(super) fn fetcher(self: &Rc<Self>, leader: BrokerId) -> Rc<Fetcher> {
        let mut fetchers = self.fetchers.borrow_mut();
        fetchers.entry(leader).or_insert_with(|| Fetcher::start(self.clone(), leader)).clone()
    }
}
