//! One node's part in its cluster. It all runs on one shard.
//!
//! A controller has the metadata from its own copy of the Raft log. A node that is only a broker
//! fetches it from the active controller, and keeps it in memory.

mod clocks;
pub(crate) mod comparison;
mod discovery;
mod lease;
mod line;
mod observer;
mod registration;
mod rejoin;
mod safeguards;

use std::{convert::Infallible, future::pending, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use futures_lite::future::or;
use futures_util::FutureExt;
use ringmill_core::{
    BrokerId, UniqueId,
    runtime::{Listener, Network, Runtime},
    sync::Latest,
};
use ringmill_net::Scratch;

pub(crate) use self::{clocks::ClockReadings, line::Line};
pub use self::{
    clocks::watch_clock,
    lease::Lease,
    registration::Registration,
    safeguards::{Doorkeeper, Safeguards, Standing, Visitor},
};
use crate::{
    controller::{Controller, ControllerError, Desk},
    metadata::{Endpoint, Image, Levels, Member},
    peer::{messages::Reply, server},
    quorum,
};

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub node_id: BrokerId,
    /// The caller has synced it, since others may rely on it from the first answer on.
    pub directory_id: UniqueId,
    /// Set once the data directory has been part of a cluster.
    pub cluster_id: Option<UniqueId>,
    /// Where others reach this node's controller. `None` if it is only a broker.
    pub controller: Option<Endpoint>,
    /// The controllers that the settings list, with their ids where those are given.
    pub seeds: Vec<(Option<BrokerId>, Endpoint)>,
    /// Holds a controller's log. It is created if need be; the caller keeps other processes out.
    pub directory: PathBuf,
    /// How far the log grows before a snapshot replaces it.
    pub snapshot_threshold_bytes: u64,
    /// The most partitions that the cluster may have, over all topics.
    pub max_partitions: usize,
    pub max_peer_connections: usize,
    pub election_timeout: Duration,
    pub request_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    /// How long a broker waits for the session of another with its id to end.
    pub registration_timeout: Duration,
    /// How often preferred leaders are elected, if at all.
    pub rebalance_interval: Option<Duration>,
    pub allows_unclean: bool,
    /// By topic.
    pub internal_replication_factors: Vec<(&'static str, usize)>,
    /// Whether a new controller asks for a vote by itself.
    pub joins_voters: bool,
}

pub struct Cluster {
    pub(crate) runtime: Runtime,
    pub(crate) network: Rc<dyn Network>,
    pub(crate) scratch: Scratch,
    pub(crate) config: ClusterConfig,
    pub(crate) safeguards: Safeguards,
    /// All that this node knows to have committed.
    pub image: Latest<Arc<Image>>,
    pub(crate) seat: Latest<Seat>,
    pub(crate) desk: Desk,
    is_unfit_to_serve: Latest<bool>,
}

/// Where the active controller is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Seat {
    Unknown,
    Here { term: u64 },
    At(Endpoint),
}

impl Cluster {
    pub fn new(
        runtime: Runtime,
        network: Rc<dyn Network>,
        config: ClusterConfig,
        safeguards: Safeguards,
    ) -> Rc<Cluster> {
        let (scratch, image, is_unfit_to_serve) = Default::default();
        let (seat, desk) = (Latest::new(Seat::Unknown), Desk::new());
        Rc::new(Cluster {
            runtime,
            network,
            scratch,
            config,
            safeguards,
            image,
            seat,
            desk,
            is_unfit_to_serve,
        })
    }

    /// Runs until it fails. Only a controller that is on its own may be without a `listener`.
    pub async fn run(self: &Rc<Self>, listener: Option<&dyn Listener>) -> ControllerError {
        let following = async {
            match &self.config.controller {
                Some(endpoint) => self.run_controller(endpoint, listener).await,
                None => observer::follow(self).await,
            }
        };
        let following = or(following, safeguards::add_first_users(self).map(Ok));
        let Err(error) = or(following, discovery::refuse_other_cluster(self)).await;
        error
    }

    async fn run_controller(
        self: &Rc<Self>,
        endpoint: &Endpoint,
        listener: Option<&dyn Listener>,
    ) -> Result<Infallible, ControllerError> {
        let ClusterConfig { node_id, directory_id, .. } = self.config;
        let own = Member {
            raft_id: Member::raft_id_of(directory_id),
            node_id,
            directory_id,
            endpoint: endpoint.clone(),
            is_voter: true,
            would_found_alone: false,
            levels: Levels::OWN,
        };
        self.desk.own.replace(Some(own.clone()));
        let accepting = async {
            match listener {
                Some(listener) => server::accept_all(self, listener).map(Ok).await,
                None => pending().await,
            }
        };
        let controlling = async {
            let bound = listener.and_then(|listener| listener.local_address().ok());
            let would_found_alone = discovery::lists_only_itself(self, &own, bound).await;
            self.take_part(Member { would_found_alone, ..own }).await
        };
        or(or(accepting, controlling), discovery::refuse_taken_address(self, endpoint)).await
    }

    /// Runs the controller, and again with a new log whenever its log turns out to be unusable.
    async fn take_part(self: &Rc<Self>, own: Member) -> Result<Infallible, ControllerError> {
        use ControllerError::{LogDamaged, LogDiverged, LogMissing, LogRolledBack};
        let mut opened = discovery::open_or_form(self, &own).await;
        loop {
            let quorum = match opened {
                Err(problem @ (LogDamaged { .. } | LogMissing { .. } | LogRolledBack { .. })) => {
                    rejoin::with_new_log(self, &own, problem).await?
                }
                Err(LogDiverged) => {
                    tracing::warn!("{LogDiverged}");
                    self.desk.forget_log();
                    quorum::set_aside(self.runtime.disk(), &self.config.directory).await?;
                    return Err(ControllerError::MustRestart);
                }
                other => other?,
            };
            let (raft_id, directory_id) = (quorum.own_id(), quorum.own_directory_id());
            let own = Member { raft_id, directory_id, ..own.clone() };
            self.desk.own.replace(Some(own.clone()));
            let running = Controller::new(self.clone(), quorum, &own).run(own.would_found_alone);
            let Err(error) = or(running, discovery::stay_member(self, own).map(Ok)).await;
            opened = Err(error);
        }
    }

    /// [`UniqueId::NONE`] until it is known.
    pub(crate) fn id(&self) -> UniqueId {
        self.config.cluster_id.unwrap_or_else(|| self.image.get().cluster_id())
    }

    pub fn is_active_controller(&self) -> bool {
        matches!(self.seat.get(), Seat::Here { .. })
    }

    pub(crate) fn set_seat(&self, seat: Seat) {
        if seat != self.seat.get() {
            self.seat.set(seat);
        }
    }

    /// The reply of a controller that is not the active one.
    pub(crate) fn referral(&self) -> Reply {
        Reply::NotController(match self.seat.get() {
            Seat::At(endpoint) => Some(endpoint),
            _ => None,
        })
    }

    /// Waits for `interval` or a new active controller. This node's own needs no reminders, which
    /// leaves a single node without timers.
    pub(crate) async fn pause(&self, interval: Duration) {
        let seat = self.seat.get();
        let moved = self.seat.until(|now| *now != seat);
        match seat {
            Seat::Here { .. } => _ = moved.await,
            _ => _ = self.runtime.until(self.runtime.now() + interval, moved).await,
        }
    }
}
