//! What shard 0 does for any node: open its listeners and its directories, and join the cluster.

use std::{future::pending, pin::pin, rc::Rc};

use futures_lite::future::or;
use futures_util::future::{FutureExt, try_join_all};
use ringmill_controller::{Cluster, Requests, run_member, watch_clock};
use ringmill_core::{
    UniqueId,
    runtime::{Priority, Runtime},
};
use ringmill_storage::StorageError;

use super::{
    broker,
    control_queue::in_control_queue,
    error::NodeError,
    http,
    listeners::{ClientListeners, Listener},
    stall_monitor,
};
use crate::{
    data_dir::IdentityCopy,
    kafka,
    log_dirs::LogDir,
    phase::{Observer, Phase, PhaseTracker},
    services::security::Security,
    shard::Shard,
};

/// `unguarded` is the shard's runtime without the guard of the node's reserves.
pub async fn run(
    shard: &Rc<Shard>,
    unguarded: &Runtime,
    host_name: &str,
    requests: Requests,
    observer: Observer,
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let phases = Rc::new(PhaseTracker::new(observer));
    let stop = stop.inspect(|()| phases.enter(Phase::Stopping));
    let stop_waiting =
        |(): &()| shard.node.dirs.all().iter().for_each(|it| it.reserve.stop_waiting());
    let stop = stop.inspect(stop_waiting).shared();
    let watching = stop.clone().then(|()| pending());
    or(serve(shard, unguarded, host_name, requests, &phases, stop), watching).await
}

async fn serve(
    shard: &Rc<Shard>,
    unguarded: &Runtime,
    host_name: &str,
    requests: Requests,
    phases: &Rc<PhaseTracker>,
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let settings = &shard.node.settings;
    Security::load(shard).await?;
    let security = kafka::controller_security(shard);
    // Before the data directory, so that a node that cannot listen leaves the disk alone.
    let listeners =
        try_join_all(settings.listeners.iter().map(|it| Listener::open(shard, it, host_name)))
            .await?;
    let wanted = settings.cluster.controller_listeners.iter();
    let controller_listeners =
        try_join_all(wanted.map(|it| Listener::open(shard, it, host_name))).await?;
    let http_port = http::Port::open(shard).await?;
    let dirs = &shard.node.dirs;
    let identity_copy = IdentityCopy::check(shard.runtime.disk(), settings).await?;
    let mut opened = dirs.open(&shard.runtime, settings.node_id).await?;
    let mut attached = Vec::new();
    for &(dir_index, _) in &opened {
        // A controller can do without, and so without a reserve. A broker's store says what is
        // wrong.
        let is_attached = shard.runtime.disk().attach(&dirs.all()[dir_index].path).await.is_ok();
        attached.extend(is_attached.then_some(dir_index));
    }

    let advertised =
        controller_listeners.first().map(|it| it.advertised.clone()).unwrap_or_default();
    let ids = (opened[0].1.directory_id(), opened[0].1.cluster_id());
    let config = settings.cluster_config(ids, advertised, shard.node.limits.peer_connections);
    let cluster = Cluster::new(shard.runtime.clone(), shard.network.clone(), config, security);
    let (member, bound) = (cluster.clone(), controller_listeners.first().map(|it| it.bound));
    let failure = in_control_queue(shard, async move {
        let named = controller_listeners.iter().map(|it| (&*it.advertised.listener, &*it.socket));
        run_member(&member, &Vec::from_iter(named)).await
    });
    let (member, clock) = (cluster.clone(), shard.node.clock.clone());
    shard
        .runtime
        .spawn(Priority::Control, async move { match watch_clock(&member, &clock).await {} });
    let monitor = stall_monitor::run(shard.clone(), cluster.clone());
    shard.runtime.spawn(Priority::Control, monitor.map(|never| match never {}));
    if let Some(port) = http_port {
        port.serve(shard.clone(), cluster.clone(), phases.clone());
    }
    let client_listeners = ClientListeners::new(listeners);
    let serving = async {
        let mut stop = pin!(stop);
        let formed = cluster.image.until(|image| image.cluster_id() != UniqueId::NONE);
        let Some(image) = or(stop.as_mut().map(|()| None), formed.map(Some)).await else {
            return Ok(());
        };
        if let Some(copy) = &identity_copy {
            copy.check_cluster(&settings.storage.metadata_log_dir, image.cluster_id())?;
        }
        for (dir_index, dir) in &mut opened {
            dir.record_cluster_id(image.cluster_id())
                .await
                .or_else(|it| dirs.tolerate_disk_fault(*dir_index, it))?;
        }
        if let Some(copy) = &identity_copy {
            copy.update(&opened[0].1).await?;
        }
        let id = image.reported_cluster_id();
        if let Some(chosen) = settings.cluster.chosen_id.as_ref().filter(|it| **it != id) {
            tracing::warn!(
                "the cluster was bootstrapped with the id {id:?}, so {chosen:?} is not used"
            );
        }
        match bound.filter(|_| !settings.is_broker()) {
            None => {
                phases.enter(Phase::Recovering);
                broker::run(shard, &cluster, requests, &client_listeners, ids.0, stop).await
            }
            Some(address) => {
                tracing::info!("controller {} of cluster {}", settings.node_id, id.escape_debug());
                tracing::info!("ready on {address}");
                phases.enter(Phase::Serving);
                stop.await;
                tracing::info!("stopped cleanly");
                Ok(())
            }
        }
    };
    let opening =
        client_listeners.until_open().map(|()| phases.enter(Phase::Serving)).then(|()| pending());
    let accepting = or(opening, client_listeners.accept_all(shard).map(|never| match never {}));
    let fill = async |dir_index: usize| {
        let LogDir { reserve, unwritten, .. } = &dirs.all()[dir_index];
        let Err(error) = reserve.keep_filled(unguarded, unwritten).await;
        broker::mark_dir_offline(shard, dir_index, StorageError::Io(error)).await
    };
    let filling = async {
        match try_join_all(attached.into_iter().map(fill)).await {
            Ok(_) => pending().await,
            Err(error) => error.into(),
        }
    };
    let failure = or(failure.map(Into::into), filling);
    or(or(failure.map(Err), serving), accepting).await
}
