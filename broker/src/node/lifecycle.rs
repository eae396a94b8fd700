//! What shard 0 does for any node: open its listeners and its directory, and join the cluster.

use std::{pin::pin, rc::Rc};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::future::{FutureExt, OptionFuture, try_join_all};
use ringmill_core::{UniqueId, runtime::Priority};
use ringmill_replication::{cluster::Cluster, controller::Requests};

use super::{
    NodeError, broker,
    listeners::{Doors, Listener},
};
use crate::{data_dir::DataDir, shard::Shard};

pub async fn run(
    shard: &Rc<Shard>,
    requests: Requests,
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let settings = &shard.node.settings;
    // First, so that a node that cannot listen leaves the disk alone.
    let listeners =
        try_join_all(settings.listeners.iter().map(|it| Listener::open(shard, it))).await?;
    let wanted = settings.cluster.controller_listener.as_ref();
    let controller_listener =
        OptionFuture::from(wanted.map(|it| Listener::open(shard, it))).await.transpose()?;
    let mut data_dir = DataDir::open(&shard.runtime, &settings.log_dir, settings.node_id).await?;

    let advertised =
        controller_listener.as_ref().map(|it| it.advertised.clone()).unwrap_or_default();
    let ids = (data_dir.directory_id(), data_dir.cluster_id());
    let config = settings.cluster_config(ids, advertised, shard.node.limits.peer_connections);
    let cluster = Cluster::new(shard.runtime.clone(), shard.network.clone(), config);
    let (member, bound) = (cluster.clone(), controller_listener.as_ref().map(|it| it.bound));
    let failure = in_control_queue(shard, async move {
        member.run(controller_listener.as_ref().map(|listener| &*listener.socket)).await
    });
    let doors = Doors::new(listeners);
    let serving = async {
        let mut stop = pin!(stop);
        let formed = cluster.image.until(|image| image.cluster_id() != UniqueId::NONE);
        let Some(image) = or(stop.as_mut().map(|()| None), formed.map(Some)).await else {
            return Ok(());
        };
        data_dir.record_cluster_id(image.cluster_id()).await?;
        match bound.filter(|_| !settings.is_broker()) {
            None => {
                broker::run(shard, &cluster, requests, &doors, data_dir.directory_id(), stop).await
            }
            Some(address) => {
                tracing::info!("controller {} of cluster {}", settings.node_id, image.cluster_id());
                tracing::info!("ready on {address}");
                stop.await;
                tracing::info!("stopped cleanly");
                Ok(())
            }
        }
    };
    let accepting = doors.accept_all(shard).map(|never| match never {});
    or(or(failure.map(|error| Err(error.into())), serving), accepting).await
}

/// Runs `work` ahead of requests, until it ends or the result is dropped.
pub fn in_control_queue<T: 'static, Work: Future<Output = T> + 'static>(
    shard: &Shard,
    work: Work,
) -> impl Future<Output = T> + use<T, Work> {
    let (mut report, outcome) = oneshot::channel();
    shard.runtime.spawn(Priority::Control, async move {
        if let Some(value) = or(work.map(Some), report.cancellation().map(|()| None)).await {
            drop(report.send(value));
        }
    });
    outcome.map(|outcome| outcome.expect("the task reports unless this is dropped"))
}
