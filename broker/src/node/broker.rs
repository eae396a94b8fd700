//! A broker's life: register, recover, serve, controlled shutdown, stop.

use std::{future::pending, pin::Pin, rc::Rc, sync::Arc, time::Duration};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::future::{FutureExt, join_all, select_all};
use ringmill_controller::{
    Cluster, Lease, Loss, NewBroker, Registration, Requests,
    metadata::{Image, MetadataVersions},
};
use ringmill_core::{UniqueId, runtime::Priority, sync::Latest};
use ringmill_replication::{HighWatermarkCheckpoint, LastRun};
use ringmill_storage::StorageError;

use super::{
    control_queue::in_control_queue,
    error::NodeError,
    listeners::{ClientListeners, Listener},
    log_dir_scan::{self, LogDirScan},
};
use crate::{
    services::{
        balancer::Balancer, bucket, metadata_publisher::Publisher, placement_reports,
        replica_manager,
    },
    shard::{Placement, Shard},
};

/// Without a quorum nobody takes the partitions, and the broker stops all the same.
const CONTROLLED_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(
    shard: &Rc<Shard>,
    cluster: &Rc<Cluster>,
    requests: Requests,
    client_listeners: &ClientListeners,
    directory_id: UniqueId,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<(), NodeError> {
    let (forwarder, published) = (cluster.clone(), Rc::<Latest<_>>::default());
    let awaited = published.clone();
    shard
        .runtime
        .spawn(Priority::Control, async move { requests.forward(&forwarder, &awaited).await });
    // Recovery survives a crash at any point, so it may simply be abandoned.
    let starting = start(shard, cluster, &client_listeners.listeners, directory_id, published);
    let started = or(stop.as_mut().map(|()| None), starting.map(Some)).await;
    let Some((registration, publisher, failure)) = started.transpose()? else { return Ok(()) };

    let balancer = Balancer::start(shard, publisher.clone());
    let (start_controlled_shutdown, is_time) = oneshot::channel();
    let session = in_control_queue(
        shard,
        keep_session(registration, publisher.clone(), shard.node.lease.clone(), is_time),
    );
    let storage_failure = async {
        loop {
            let all = shard.ask_all(async |shard| shard.replicas().stores.next_failure().await);
            let (dir_index, error) = select_all(all.map(Box::pin)).await.0;
            if let Err(error) = mark_dir_offline(shard, dir_index, error).await {
                return error.into();
            }
        }
    };
    let failure = or(storage_failure, failure);

    let node_id = shard.node.settings.node_id;
    let opening = async {
        publisher.image.until(|image| image.active_epoch(node_id).is_some()).await;
        Box::pin(bucket::start(shard)).await?;
        client_listeners.open();
        pending().await
    };
    let has_other_broker = |image: &Image| {
        image.brokers().any(|it| it.id != node_id && image.active_epoch(it.id).is_some())
    };
    let stopping = async {
        stop.await;
        tracing::info!("shutting down");
        if has_other_broker(&publisher.image.get())
            && shard.node.settings.cluster.controlled_shutdown
        {
            _ = start_controlled_shutdown.send(());
            // When a whole cluster stops, the quorum may be gone before the last word.
            let all_stop = publisher
                .image
                .until(|it| it.brokers().all(|broker| it.active_epoch(broker.id).is_none()));
            let (runtime, done) = (&shard.runtime, or(session, all_stop.map(drop)));
            if runtime.until(runtime.now() + CONTROLLED_SHUTDOWN_TIMEOUT, done).await.is_none() {
                tracing::warn!(
                    "controlled shutdown has timed out: no controller has moved this broker's leaderships"
                );
            }
        }
        Ok(())
    };
    or(or(stopping, failure.map(Err)), opening).await?;
    client_listeners.close();
    balancer.stop().await;

    let closed = join_all(shard.ask_all(async |shard| shard.replicas().stores.close().await)).await;
    closed.into_iter().collect::<Result<(), _>>()?;
    publisher.note_clean_stop().await?;
    tracing::info!("stopped cleanly");
    Ok(())
}

async fn keep_session(
    mut registration: Registration,
    publisher: Rc<Publisher>,
    lease: Arc<Lease>,
    is_time: oneshot::Receiver<()>,
) {
    let beating =
        registration.send_heartbeats(&publisher.image, &lease).map(|never| match never {});
    if or(is_time, beating).await.is_ok() {
        registration.controlled_shutdown(&publisher.image).await;
    }
}

/// On return all logs are open, and the broker is still fenced.
async fn start(
    shard: &Rc<Shard>,
    cluster: &Rc<Cluster>,
    listeners: &[Listener],
    directory_id: UniqueId,
    published: Rc<Latest<Arc<Image>>>,
) -> Result<(Registration, Rc<Publisher>, impl Future<Output = NodeError> + use<>), NodeError> {
    let settings = &shard.node.settings;
    let mut checkpoint =
        HighWatermarkCheckpoint::read(shard.runtime.disk(), &settings.storage.metadata_log_dir)
            .await?;
    let broker = NewBroker {
        id: settings.node_id,
        directory_id,
        incarnation: UniqueId::random(&shard.runtime),
        intact_epoch: checkpoint.intact_epoch,
        rack: settings.rack.clone(),
        endpoints: listeners.iter().map(|listener| listener.advertised.clone()).collect(),
        min_insync_replicas: settings.replication.min_insync_replicas,
        versions: MetadataVersions::SUPPORTED,
    };
    let registration = Registration::new(cluster, broker).await?;
    let (image, epoch) = (cluster.image.get(), registration.epoch());
    bucket::check_is_set(settings, &image)?;
    tracing::info!(
        "node {} of cluster {}: shards {}, durability {}, topics {}, log.dirs {}",
        settings.node_id,
        ringmill_config::Excerpt(&image.reported_cluster_id()),
        shard.node.limits.shards,
        settings.durability_name(),
        image.topics().count(),
        Vec::from_iter(settings.storage.log_dirs.iter().map(|dir| format!("{dir:?}"))).join(", "),
    );
    // Before recovery puts empty files in their place, after which nothing would show the loss.
    let LogDirScan { dir_indexes, lost, missing } =
        log_dir_scan::run(shard, &image, &checkpoint).await?;
    if !lost.is_empty() {
        lost.iter().for_each(|id| _ = checkpoint.replicas.remove(id));
        shard
            .node
            .controller
            .report_lost((settings.node_id, epoch), Loss::All, Vec::from_iter(lost.clone()))
            .await;
    }
    let placement = Placement::new(settings.node_id, shard.node.limits.shards, &image);
    let (known, found) = (image.clone(), Arc::new((dir_indexes, lost.clone(), placement.clone())));
    let opening = shard.ask_all(async move |shard| {
        replica_manager::open_stores(&shard, (&known, &found.2), (&found.0, &found.1), epoch).await
    });
    for (dir_index, error) in join_all(opening).await.into_iter().flatten() {
        match error {
            StorageError::NewerFormat { .. } | StorageError::OlderFormat { .. } => {
                return Err(error.into());
            }
            _ => mark_dir_offline(shard, dir_index, error).await?,
        }
    }
    let last_run = LastRun { checkpoint, lost, missing, moved_end: None };
    let (publisher, failure) =
        Publisher::start(shard, cluster, (epoch, image, placement), last_run, published).await?;
    placement_reports::start(shard, epoch).await;
    log_dir_scan::explain_losses(&shard.image(), settings.node_id);
    Ok((registration, publisher, failure.map(NodeError::from)))
}

/// Takes a directory offline on all shards, or gives `error` back if the node cannot do without it.
pub async fn mark_dir_offline(
    shard: &Rc<Shard>,
    dir_index: usize,
    error: StorageError,
) -> Result<(), StorageError> {
    shard.node.dirs.mark_offline(dir_index, error)?;
    let mark_offline = async move |shard: Rc<Shard>| {
        shard
            .opened_replicas()
            .into_iter()
            .for_each(|replicas| replicas.mark_dir_offline(dir_index))
    };
    join_all(shard.ask_all(mark_offline)).await;
    Ok(())
}
