//! What shard 0 does for the whole broker: start, publish metadata, stop.

use std::{pin::pin, rc::Rc, sync::Arc};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::future::{FutureExt, join_all, select_all, try_join_all};
use ringmill_core::runtime::Priority;
use ringmill_replication::{
    controller::{Controller, ControllerConfig, Requests},
    metadata::{Image, TopicChange},
};
use ringmill_storage::StorageError;

use super::{NodeError, listeners::Listener};
use crate::{data_dir::DataDir, shard::Shard};

const METADATA_DIR: &str = "ringmill-metadata";

struct Started {
    listeners: Vec<Listener>,
    controller: Controller,
    /// Holds the lock.
    data_dir: DataDir,
}

pub async fn run(
    shard: &Rc<Shard>,
    requests: Requests,
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let mut stop = pin!(stop);
    // Recovery survives a crash at any point, so it may simply be abandoned.
    let started = or(stop.as_mut().map(|()| None), start(shard).map(Some)).await;
    let Some(Started { listeners, controller, data_dir: _lock }) = started.transpose()? else {
        return Ok(());
    };
    let addresses: Vec<_> = listeners.iter().map(|listener| listener.bound.to_string()).collect();
    tracing::info!("ready on {}", addresses.join(", "));

    let accepting = async move {
        let all = listeners.iter().map(|listener| Box::pin(listener.accept_all(shard)));
        match select_all(all).await.0 {}
    };
    let storage_failure = async {
        let all = shard.ask_all(async |shard| shard.store().failure().await);
        Err(select_all(all.map(Box::pin)).await.0.into())
    };
    let failure = or(storage_failure, run_controller(shard, controller, requests));
    or(or(stop.map(Ok), failure), accepting).await?;

    tracing::info!("shutting down");
    let closed = join_all(shard.ask_all(async |shard| shard.store().close().await)).await;
    closed.into_iter().collect::<Result<(), _>>()?;
    tracing::info!("stopped cleanly");
    Ok(())
}

async fn start(shard: &Rc<Shard>) -> Result<Started, NodeError> {
    let (runtime, settings) = (&shard.runtime, &shard.node.settings);
    // First, so that a broker that cannot listen leaves the disk alone.
    let listeners = settings.listeners.iter().map(|wanted| Listener::open(shard, wanted));
    let listeners = try_join_all(listeners).await?;

    let mut data_dir = DataDir::open(runtime, &settings.log_dir, settings.node_id).await?;
    let config = ControllerConfig {
        directory: settings.log_dir.join(METADATA_DIR),
        node_id: settings.node_id,
        directory_id: data_dir.directory_id(),
        rack: settings.rack.clone(),
        endpoints: listeners.iter().map(|listener| listener.advertised.clone()).collect(),
        snapshot_threshold_bytes: settings.metadata_snapshot_bytes,
        max_partitions: settings.max_partitions,
        may_found: data_dir.cluster_id().is_none(),
    };
    let controller = Controller::open(runtime.clone(), config).await?;
    let image = controller.image();
    data_dir.record_cluster_id(image.cluster_id()).await?;
    tracing::info!(
        "node {} of cluster {}: {} shards, durability {}, {} topics in {:?}",
        settings.node_id,
        image.cluster_id(),
        shard.node.limits.shards,
        format!("{:?}", settings.durability).to_lowercase(),
        image.topics().count(),
        settings.log_dir,
    );

    sweep(shard, &image).await?;
    report_missing_files(shard, &image).await?;
    let known = image.clone();
    try_join_all(shard.ask_all(async move |shard| shard.open_store(&known).await)).await?;
    publish(shard, image).await;
    Ok(Started { listeners, controller, data_dir })
}

/// Finishes deletions that a crash cut short, and reports directories that are not ours.
async fn sweep(shard: &Shard, image: &Image) -> Result<(), StorageError> {
    let is_live = |name: &str, index: i32| {
        image.topic(name).is_some_and(|topic| (index as usize) < topic.partitions.len())
    };
    let (disk, root) = (shard.runtime.disk(), &shard.node.settings.log_dir);
    for stray in ringmill_storage::sweep(disk, root, is_live, |id| image.was_deleted(id)).await? {
        tracing::warn!("{stray:?} belongs to no topic of this cluster; it is left as it is");
    }
    Ok(())
}

/// The start goes on: removing such a file is how an operator gives up a damaged one.
async fn report_missing_files(shard: &Shard, image: &Image) -> Result<(), StorageError> {
    let partitions = image
        .topics()
        .flat_map(|topic| (0..topic.partitions.len()).map(|index| (&*topic.name, index as i32)));
    let (disk, root) = (shard.runtime.disk(), &shard.node.settings.log_dir);
    for path in ringmill_storage::missing(disk, root, partitions).await? {
        tracing::error!("{path:?} is missing: any records that only it held are lost");
    }
    Ok(())
}

/// Runs the controller in its own task queue, until it fails or this future is dropped.
async fn run_controller(
    shard: &Rc<Shard>,
    controller: Controller,
    requests: Requests,
) -> Result<(), NodeError> {
    let (mut report, outcome) = oneshot::channel();
    let publisher = shard.clone();
    shard.runtime.spawn(Priority::Control, async move {
        let serving = controller.run(requests, async |image| publish(&publisher, image).await);
        let ended = or(serving, report.cancellation().map(Ok)).await;
        drop(report.send(ended));
    });
    Ok(outcome.await.expect("the task always reports")?)
}

/// Brings every shard to `image`. Each step ends on all shards before the next begins.
async fn publish(shard: &Rc<Shard>, image: Arc<Image>) {
    let changes: Arc<[TopicChange]> = image.changes_since(&shard.image()).into();
    // A new topic may take a deleted one's name, and so its directories, on another shard.
    if changes.iter().any(|change| change.after.is_none()) {
        let changes = changes.clone();
        join_all(shard.ask_all(async move |shard| shard.remove_topics(&changes).await)).await;
    }
    if changes.iter().any(|change| change.after.is_some()) {
        join_all(shard.ask_all(async move |shard| shard.install_topics(&changes).await)).await;
    }
    // Clients learn of a partition only when it takes writes. If it refused a new producer's first
    // batch and took the second, the first could never be appended.
    join_all(shard.ask_all(async move |shard| shard.set_image(image))).await;
}
