//! One process: what its shards share, and its life from start to shutdown.
//!
//! The caller gives each [`Seed`] a thread and a runtime. Shard 0 also takes part in the cluster, accepts
//! connections, and directs the others through start, metadata changes and shutdown.

mod addresses;
mod broker;
mod dirs;
mod http;
mod lifecycle;
mod limits;
mod listeners;
mod phase;
mod publisher;
mod roster;
mod slots;
mod stalls;
mod survey;

use std::{
    io,
    path::PathBuf,
    rc::Rc,
    sync::{Arc, OnceLock},
};

use ringmill_config::{Address, Settings};
use ringmill_controller::{ControllerError, ControllerHandle, Lease, Requests};
use ringmill_core::{
    mailbox::{self, Mailbox},
    runtime::{Disk, Network, NodeClock, Priority, Runtime, host::Host},
};
use ringmill_net::properties::PropertyError;
use ringmill_replication::Throttle;
use ringmill_storage::{Reserve, StorageError};

pub(crate) use self::{
    addresses::Visit,
    dirs::{Dir, Dirs},
    limits::Limits,
    slots::{Slot, Slots},
};
pub use self::{phase::Phase, roster::Roster};
use crate::{
    data_dir::{DataDirError, IdentityCopy},
    security::Security,
    shard::{Mail, Shard, Turns},
};

const MAILBOX_MESSAGES: usize = 1024;

/// Why a broker cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(
        "{shards} shards need at least {needed} open files and the limit is {limit}; \
         raise it with `ulimit -n` or LimitNOFILE, or lower ringmill.shards"
    )]
    TooFewFiles { shards: usize, needed: u64, limit: u64 },
    #[error("cannot listen on {address}: {cause}; set `listeners` to another address")]
    Listen { address: Address, cause: io::Error },
    #[error("cannot listen on {address}: {cause}; set ringmill.http.listener to another address")]
    ListenForHttp { address: Address, cause: io::Error },
    #[error("another process has registered with this node.id; give each node its own")]
    Replaced,
    #[error(
        "{0:?} are older copies of partitions that are in another of log.dirs now; move them away"
    )]
    OldCopies(Vec<PathBuf>),
    #[error("{:?} and {:?} are the same partition; move the older away", .0[0], .0[1])]
    TwoCopies([PathBuf; 2]),
    #[error(transparent)]
    Security(#[from] PropertyError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Controller(#[from] ControllerError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub(crate) struct Node {
    pub settings: Settings,
    pub limits: Limits,
    pub host_name: String,
    pub controller: ControllerHandle,
    security: OnceLock<Security>,
    pub connections: Slots,
    pub addresses: addresses::Addresses,
    pub quotas: crate::quotas::Accounts,
    pub eager_connections: Slots,
    pub fetch_sessions: Slots,
    pub fetched_partitions: Slots,
    pub dirs: Dirs,
    pub clock: NodeClock,
    pub stalls: stalls::Stalls,
    pub compactions: Turns,
    pub lease: Arc<Lease>,
    pub leader_throttle: Arc<Throttle>,
    pub follower_throttle: Arc<Throttle>,
}

impl Node {
    pub fn security(&self) -> &Security {
        self.security.get().expect("it is loaded before the node listens")
    }
}

/// A shard that has no thread yet.
pub struct Seed {
    node: Arc<Node>,
    mailbox: Mailbox<Mail>,
    /// Only shard 0 has them.
    controller_requests: Option<Requests>,
    observer: phase::Observer,
}

/// What a start would find wrong with the directories. It writes nothing.
pub async fn check_dirs(disk: &dyn Disk, settings: &Settings) -> Vec<NodeError> {
    let mut outcomes = Dirs::new(settings, 1).check(disk, settings.node_id).await;
    outcomes.push(IdentityCopy::check(disk, settings).await.map(drop));
    outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.into())).collect()
}

/// One seed for each shard, in order.
pub fn seeds(mut settings: Settings, host: Host) -> Result<Vec<Seed>, NodeError> {
    let limits = Limits::new(&mut settings, &host)?;
    let (controller, requests) = ControllerHandle::new();
    let node = Arc::new(Node {
        host_name: host.name,
        controller,
        security: OnceLock::new(),
        connections: Slots::new(limits.connections),
        addresses: Default::default(),
        quotas: Default::default(),
        eager_connections: Slots::new(limits.eager_connections),
        fetch_sessions: Slots::new(settings.fetch_session_slots),
        fetched_partitions: Slots::new(limits.fetched_partitions),
        dirs: Dirs::new(&settings, limits.shards),
        clock: NodeClock::default(),
        stalls: stalls::Stalls::new(settings.dirs().count(), limits.shards),
        compactions: Turns::new(settings.concurrent_compactions()),
        lease: Arc::default(),
        leader_throttle: Arc::default(),
        follower_throttle: Arc::default(),
        settings,
        limits,
    });
    let mut requests = Some(requests);
    let seed = |mailbox| Seed {
        node: node.clone(),
        mailbox,
        controller_requests: requests.take(),
        observer: Box::new(drop),
    };
    Ok(mailbox::connect(node.limits.shards, MAILBOX_MESSAGES).into_iter().map(seed).collect())
}

impl Seed {
    /// On shard 0, `observer` is called as the node enters each phase.
    pub fn observed_by(self, observer: impl Fn(Phase) + Send + 'static) -> Seed {
        Seed { observer: Box::new(observer), ..self }
    }

    /// Completes on shard 0 alone: with a clean shutdown after `stop`, or with a failure.
    /// The caller then ends the process.
    pub async fn run(
        self,
        runtime: Runtime,
        network: Rc<dyn Network>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), NodeError> {
        let runtime = runtime.with_clock(self.node.clock.clone());
        let runtime = stalls::watched(&runtime, &self.node, self.mailbox.shard());
        let reserves = self.node.dirs.all().iter().map(|dir| dir.reserve.clone());
        let guarded = Reserve::guard(reserves.collect(), &runtime);
        let shard = Shard::new(self.node, self.mailbox, guarded, network);
        shard.runtime.spawn(Priority::Request, shard.clone().serve_mail());
        shard.runtime.spawn(Priority::Request, shard.clone().serve_errands());
        match self.controller_requests {
            Some(requests) => lifecycle::run(&shard, &runtime, requests, self.observer, stop).await,
            None => std::future::pending().await,
        }
    }
}
