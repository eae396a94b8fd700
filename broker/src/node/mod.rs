//! One process from start to shutdown. This is the only module that names every part.
//!
//! The caller gives each [`ShardBuilder`] a thread and a runtime. Shard 0 also takes part in the
//! cluster, accepts connections, and directs the others through start, metadata changes and
//! shutdown.

mod broker;
mod control_queue;
mod error;
mod http;
mod lifecycle;
mod listeners;
mod log_dir_scan;
mod stall_monitor;

use std::{rc::Rc, sync::Arc};

use ringmill_config::Settings;
use ringmill_controller::{ControllerHandle, Requests};
use ringmill_core::{
    UniqueId,
    mailbox::{self, Mailbox},
    runtime::{Disk, LocalBoxFuture, Network, Priority, Runtime, host::Host},
};
use ringmill_remote::RemoteStore;
use ringmill_storage::Reserve;

pub use self::error::NodeError;
use crate::{
    data_dir::{self, IdentityCopy},
    kafka::server::SocketServer,
    limits::Limits,
    log_dirs::LogDirs,
    phase::Observer,
    services::{Services, bucket},
    shard::{Locals, Mail, Node, Shard},
    stalls,
};
pub use crate::{log_dirs::KnownDirs, phase::Phase};

const MAILBOX_MESSAGES: usize = 1024;

/// A shard that has no thread yet.
pub struct ShardBuilder {
    node: Arc<Node>,
    services: Services,
    server: Arc<SocketServer>,
    host_name: String,
    mailbox: Mailbox<Mail>,
    /// Only shard 0 has them.
    controller_requests: Option<Requests>,
    observer: Observer,
}

/// What a start would find wrong with the directories. It writes nothing.
pub async fn check_dirs(disk: &dyn Disk, settings: &Settings) -> Vec<NodeError> {
    let mut outcomes = LogDirs::new(settings, 1).check(disk, settings.node_id).await;
    outcomes.push(IdentityCopy::check(disk, settings).await.map(drop));
    outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.into())).collect()
}

/// `None` for a node that has yet to join a cluster, or whose directory cannot be read.
pub async fn stored_cluster_id(disk: &dyn Disk, settings: &Settings) -> Option<UniqueId> {
    data_dir::cluster_id(disk, &settings.storage.metadata_log_dir).await
}

/// One builder for each shard, in order.
pub fn shard_builders(mut settings: Settings, host: Host) -> Result<Vec<ShardBuilder>, NodeError> {
    let limits = Limits::new(&mut settings, &host)?;
    let (controller, requests) = ControllerHandle::new();
    let node = Arc::new(Node::new(settings, limits, controller));
    let services = Services::new(&node.settings);
    let server = Arc::new(SocketServer::new(&node));
    let mut requests = Some(requests);
    let builder = |mailbox| ShardBuilder {
        node: node.clone(),
        services: services.clone(),
        server: server.clone(),
        host_name: host.name.clone(),
        mailbox,
        controller_requests: requests.take(),
        observer: Box::new(drop),
    };
    Ok(mailbox::connect(node.limits.shards, MAILBOX_MESSAGES).into_iter().map(builder).collect())
}

impl ShardBuilder {
    /// On shard 0, `observer` is called as the node enters each phase.
    pub fn observed_by(self, observer: impl Fn(Phase) + Send + 'static) -> ShardBuilder {
        ShardBuilder { observer: Box::new(observer), ..self }
    }

    /// Completes on shard 0 alone: with a clean shutdown after `stop`, or with a failure.
    /// The caller then ends the process.
    ///
    /// `store` is that of `ringmill.remote.url`, if the settings have one.
    ///
    /// Both futures are boxed so that the broker is compiled in this crate, not in each caller's.
    pub fn run(
        self,
        runtime: Runtime,
        network: Rc<dyn Network>,
        store: Option<Rc<dyn RemoteStore>>,
        stop: LocalBoxFuture<'static, ()>,
    ) -> LocalBoxFuture<'static, Result<(), NodeError>> {
        Box::pin(self.serve(runtime, network, store, stop))
    }

    async fn serve(
        self,
        runtime: Runtime,
        network: Rc<dyn Network>,
        store: Option<Rc<dyn RemoteStore>>,
        stop: LocalBoxFuture<'static, ()>,
    ) -> Result<(), NodeError> {
        let runtime = runtime.with_clock(self.node.clock.clone());
        let runtime =
            stalls::watched(&runtime, &self.node.stalls, &self.node.dirs, self.mailbox.shard());
        let reserves = self.node.dirs.all().iter().map(|dir| dir.reserve.clone());
        let guarded = Reserve::guard(reserves.collect(), &runtime);
        let mut locals = Locals::default();
        self.services.install(&mut locals, &self.node.limits);
        bucket::install(&mut locals, &self.node, &runtime, store);
        self.server.install(&mut locals, &self.node);
        let shard = Shard::new(self.node, self.mailbox, guarded, network, locals);
        shard.runtime.spawn(Priority::Request, shard.clone().serve_mail());
        shard.runtime.spawn(Priority::Request, shard.clone().serve_tasks());
        shard.runtime.spawn(Priority::Request, shard.clone().send_batches());
        shard
            .runtime
            .spawn(Priority::Request, crate::kafka::pass_on_acknowledgements(shard.clone()));
        match self.controller_requests {
            Some(requests) => {
                lifecycle::run(&shard, &runtime, &self.host_name, requests, self.observer, stop)
                    .await
            }
            None => std::future::pending().await,
        }
    }
}
