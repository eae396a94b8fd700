//! The state that the tasks of one node share. They all run on one shard.

mod caller;
mod clock_readings;
mod config;
mod event_queue;
mod security;

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use ringmill_core::{
    UniqueId,
    runtime::{Network, Runtime},
    sync::Latest,
};
use ringmill_net::Scratch;

pub(crate) use self::{
    caller::{Caller, METADATA_WAIT},
    clock_readings::Clocks,
    event_queue::{Event, QueuedRequest},
};
use self::{clock_readings::ClockReadings, event_queue::EventQueue};
pub use self::{
    config::{ClusterConfig, Timeouts},
    security::{AuthenticatedPeer, Authenticator, Authorization, ControllerSecurity},
};
use crate::{
    messages::{BootstrapState, Reply},
    metadata::{BrokerState, Endpoint, Image, Member},
    quorum::rollback::LogState,
};

pub struct Cluster {
    pub(crate) runtime: Runtime,
    pub(crate) network: Rc<dyn Network>,
    pub(crate) scratch: Scratch,
    pub(crate) config: ClusterConfig,
    pub(crate) security: ControllerSecurity,
    /// All that this node knows to have committed.
    pub image: Latest<Arc<Image>>,
    pub(crate) location: Latest<ControllerLocation>,
    pub(crate) status: ControllerStatus,
    pub(crate) queue: EventQueue,
    clock_readings: ClockReadings,
    pub(crate) is_unfit_to_serve: Latest<bool>,
}

/// What this node's controller tells others without waiting for its task.
pub(crate) struct ControllerStatus {
    /// Unset on a node that is no controller.
    pub own: RefCell<Option<Member>>,
    /// Set while the controller runs.
    pub log: RefCell<Option<LogState>>,
    pub bootstrap: RefCell<BootstrapState>,
}

/// Where the active controller is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ControllerLocation {
    Unknown,
    Local { term: u64 },
    Remote(Endpoint),
}

impl Cluster {
    pub fn new(
        runtime: Runtime,
        network: Rc<dyn Network>,
        config: ClusterConfig,
        security: ControllerSecurity,
    ) -> Rc<Cluster> {
        let (scratch, image, queue, clock_readings, is_unfit_to_serve) = Default::default();
        let (location, (own, log)) = (Latest::new(ControllerLocation::Unknown), Default::default());
        let status =
            ControllerStatus { own, log, bootstrap: RefCell::new(BootstrapState::Unknown) };
        Rc::new(Cluster {
            runtime,
            network,
            scratch,
            config,
            security,
            image,
            location,
            status,
            queue,
            clock_readings,
            is_unfit_to_serve,
        })
    }

    /// [`UniqueId::NONE`] until it is known.
    pub(crate) fn id(&self) -> UniqueId {
        self.config.cluster_id.unwrap_or_else(|| self.image.get().cluster_id())
    }

    pub fn is_active_controller(&self) -> bool {
        matches!(self.location.get(), ControllerLocation::Local { .. })
    }

    /// While this is set, the node's broker leads nothing and is in no ISR.
    pub fn set_unfit_to_serve(&self, is_unfit: bool) {
        self.is_unfit_to_serve.set(is_unfit)
    }

    pub fn has_other_active_broker(&self) -> bool {
        let (image, own) = (self.image.get(), self.config.node_id);
        image.brokers().any(|it| it.id != own && it.state == BrokerState::Active)
    }

    /// For a controller that may be waiting for its disk, and so cannot learn of a successor. If it
    /// is not, its next round corrects this.
    pub fn refer_to_other_voters(&self) {
        let (image, own) = (self.image.get(), self.config.directory_id);
        if image.members().iter().any(|it| it.is_voter && !it.is_in_directory(own))
            && self.is_active_controller()
        {
            self.set_location(ControllerLocation::Unknown);
        }
    }

    /// Until it has a log again. Having seen no directories, it helps to bootstrap no cluster.
    pub(crate) fn forget_log(&self) {
        self.status.bootstrap.replace(BootstrapState::Empty { seen: Vec::new() });
        self.status.log.take();
        self.queue.take_events();
        self.queue.drop_requests();
    }

    pub(crate) fn set_location(&self, location: ControllerLocation) {
        if location != self.location.get() {
            self.location.set(location);
        }
    }

    /// The reply of a controller that is not the active one.
    pub(crate) fn referral(&self) -> Reply {
        Reply::NotController(match self.location.get() {
            ControllerLocation::Remote(endpoint) => Some(endpoint),
            _ => None,
        })
    }

    /// Waits for `interval` or a new active controller. This node's own needs no reminders, which
    /// leaves a single node without timers.
    pub(crate) async fn pause(&self, interval: Duration) {
        let location = self.location.get();
        let moved = self.location.until(|now| *now != location);
        match location {
            ControllerLocation::Local { .. } => _ = moved.await,
            _ => _ = self.runtime.until(self.runtime.now() + interval, moved).await,
        }
    }
}
