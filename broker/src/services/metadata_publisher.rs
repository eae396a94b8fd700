//! Brings all shards to each new image, in three loops so that none waits for another: roles and
//! routes, logs to open or delete, and reports on logs that have no leader.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    rc::Rc,
    sync::Arc,
};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::{FutureExt, future::join_all, lock::Mutex};
use ringmill_controller::{
    Cluster,
    metadata::{Image, Topic, TopicChange},
};
use ringmill_core::{
    BrokerEpoch, TopicId,
    runtime::Priority,
    sync::{Latest, Signal},
};
use ringmill_replication::{HighWatermarkCheckpoint, LastRun};
use ringmill_storage::{Durability, StorageError};

use super::{
    coordinators::{self, is_internal},
    replica_manager::{self, MetadataUpdate},
};
use crate::shard::{Placement, Shard};

/// A shard opens no more logs before it looks for newer ones.
const LOGS_PER_PASS: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error("another process has registered with this node.id; give each node its own")]
    Replaced,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub struct Publisher {
    shard: Rc<Shard>,
    epoch: BrokerEpoch,
    /// What all shards tell their clients.
    pub image: Rc<Latest<Arc<Image>>>,
    /// As it was last written.
    checkpoint: Mutex<HighWatermarkCheckpoint>,
    /// Held while an image is published, so that no replica changes its shard meanwhile.
    pub(super) placement: Mutex<Placement>,
    /// Held while logs are opened, deleted or listed, so that none is between two shards.
    pub(super) logs: Mutex<()>,
    /// Of the image that the replicas of all shards go by.
    applied_index: Cell<u64>,
    /// The topics that have logs to open, each with the index of the last image that brought some.
    opening: RefCell<BTreeMap<TopicId, u64>>,
    /// The first pass over the logs is over.
    has_recovered: Cell<bool>,
    is_pass_due: Cell<bool>,
    is_publication_due: Cell<bool>,
    is_report_due: Cell<bool>,
    changed: Signal,
}

impl Publisher {
    /// Opens the logs, and then follows the cluster's images until the future that it gives fails.
    /// Dropping either leaves the work running, since no step may be left half done.
    pub async fn start(
        shard: &Rc<Shard>,
        cluster: &Rc<Cluster>,
        (epoch, image, placement): (BrokerEpoch, Arc<Image>, Placement),
        last_run: LastRun,
        published: Rc<Latest<Arc<Image>>>,
    ) -> Result<(Rc<Publisher>, impl Future<Output = PublishError> + use<>), PublishError> {
        let publisher = Rc::new(Publisher {
            shard: shard.clone(),
            epoch,
            image: published,
            checkpoint: Mutex::new(last_run.checkpoint.clone()),
            placement: Mutex::new(placement),
            logs: Mutex::default(),
            applied_index: Cell::default(),
            opening: RefCell::default(),
            has_recovered: Cell::default(),
            is_pass_due: Cell::default(),
            is_publication_due: Cell::default(),
            is_report_due: Cell::default(),
            changed: Signal::default(),
        });
        publisher.publish(image).await;
        let (this, cluster, (report, failure)) =
            (publisher.clone(), cluster.clone(), oneshot::channel());
        shard.runtime.spawn(Priority::Control, async move {
            let logs = or(this.manage_logs(last_run), this.report_all().map(Ok));
            let Err(error) = or(this.publish_all(&cluster), logs).await;
            drop(report.send(error));
        });
        let mut failure = failure.map(|error| error.expect("the task always reports"));
        let recovered = publisher.changed.until(|| publisher.has_recovered.get());
        or((&mut failure).map(Err), recovered.map(Ok)).await?;
        Ok((publisher, failure))
    }

    /// All stores must be closed.
    pub async fn note_clean_stop(&self) -> Result<(), StorageError> {
        self.write_checkpoint(true).await
    }

    pub(super) fn request_report(&self) {
        self.is_report_due.set(true);
        self.changed.notify();
    }

    async fn publish_all(&self, cluster: &Cluster) -> Result<Infallible, PublishError> {
        let own_id = self.shard.node.settings.node_id;
        loop {
            let newer = cluster.image.until(|image| image.index() > self.applied_index.get());
            let again = self.changed.until(|| self.is_publication_due.get());
            let image = or(newer, again.map(|()| self.shard.image())).await;
            if image.broker(own_id).is_some_and(|own| own.epoch != self.epoch) {
                return Err(PublishError::Replaced);
            }
            self.publish(image).await;
        }
    }

    /// The replicas of all shards have their roles before any client is told. Nor is one told of a
    /// new partition that this broker would still refuse.
    async fn publish(&self, image: Arc<Image>) {
        let mut placement = self.placement.lock().await;
        let (shard, update) = (&self.shard, Arc::new(self.compare(image.clone(), &mut placement)));
        let (node, remote) = (&shard.node, &shard.node.remote_throttles);
        let throttles =
            [&*node.leader_throttle, &node.follower_throttle, &remote.copy, &remote.fetch];
        let rates = [update.settings.throttle_rates(), update.settings.remote_rates()];
        throttles.iter().zip(rates.as_flattened()).for_each(|(it, &rate)| it.set_rate(rate));
        shard.node.dirs.requested.throttle.set_rate(update.settings.dir_move_rate());

        let shared = update.clone();
        let queued = join_all(
            shard.ask_all(async move |shard| replica_manager::update_replicas(&shard, &shared)),
        )
        .await;
        self.applied_index.set(image.index());
        for (topics, has_logs_to_delete) in queued {
            self.is_pass_due.update(|is_due| is_due || has_logs_to_delete || !topics.is_empty());
            self.opening.borrow_mut().extend(topics.into_iter().map(|id| (id, image.index())));
        }
        self.is_publication_due.set(false);
        self.changed.notify();

        let (mut visible, before) = (image, self.image.get());
        for &id in self.opening.borrow().keys() {
            let known = before.topic_by_id(id).map_or(0, |topic| topic.partitions.len());
            Arc::make_mut(&mut visible).hide_partitions(id, known);
        }
        let for_shards = visible.clone();
        let job = async move |shard: Rc<Shard>| {
            announce(&shard, &update, for_shards);
            shard.replicas().has_leaderless()
        };
        // A new controller has no reports, and always begins with a new image.
        if join_all(shard.ask_all(job)).await.contains(&true) {
            self.request_report();
        }
        self.image.set(visible);
    }

    fn compare(&self, image: Arc<Image>, placement: &mut Placement) -> MetadataUpdate {
        let (before, started_with) = (self.shard.image(), &self.shard.node.settings);
        let scopes = [Some(started_with.node_id), None];
        let [own, defaults] = scopes.map(|scope| image.broker_configs(scope));
        let has_new_settings = [own, defaults] != scopes.map(|scope| before.broker_configs(scope));
        let (mut settings, mut changes) =
            (self.shard.live_settings(), image.changes_since(&before));
        if has_new_settings {
            settings = Arc::new(started_with.with_dynamic(own, defaults));
            settings.log_broken_rules();
            let unchanged = image.topics().filter(|it| before.topic_by_id(it.id) == Some(it));
            changes.extend(
                unchanged
                    .map(|it| TopicChange { before: Some(it.clone()), after: Some(it.clone()) }),
            );
        }
        let has_new_brokers = !image.brokers().eq(before.brokers());
        let with_settings = |change: TopicChange| {
            let topic =
                change.after.as_ref().or(change.before.as_ref()).expect("a change has a side");
            let of_topic = settings.of_topic(topic);
            let places = match &change.after {
                Some(topic) => placement.update(&image, topic, of_topic.min_insync_replicas),
                None => placement.remove(topic.id),
            };
            (change, of_topic, places)
        };
        let changes = changes.into_iter().map(with_settings).collect();
        MetadataUpdate { image, settings, changes, has_new_settings, has_new_brokers }
    }

    async fn manage_logs(&self, last_run: LastRun) -> Result<Infallible, PublishError> {
        let (runtime, settings) = (&self.shard.runtime, &self.shard.node.settings);
        self.pass(Some(last_run)).await?;
        // Before the first heartbeat, so that the entry that unfences this broker can elect it.
        self.report().await;
        self.has_recovered.set(true);
        self.changed.notify();

        let mut checkpoint_due =
            runtime.now() + settings.replication.high_watermark_checkpoint_interval;
        loop {
            let work = self.changed.until(|| self.is_pass_due.get());
            // The only replica of a partition finds its high watermark at its log's end.
            let timer = async {
                self.image.until(|image| image.brokers().nth(1).is_some()).await;
                runtime.until(checkpoint_due, std::future::pending::<()>()).await;
            };
            or(work, timer).await;
            let _logs = self.logs.lock().await;
            if self.is_pass_due.get() {
                self.pass(None).await?;
            }
            if runtime.now() >= checkpoint_due {
                self.write_checkpoint(false).await?;
                checkpoint_due =
                    runtime.now() + settings.replication.high_watermark_checkpoint_interval;
            }
        }
    }

    /// Deletions end on all shards first, since a new topic may take a deleted one's directories.
    async fn pass(&self, last_run: Option<LastRun>) -> Result<(), StorageError> {
        let (shard, index, is_first) = (&self.shard, self.applied_index.get(), last_run.is_some());
        self.is_pass_due.set(false);
        join_all(shard.ask_all(async |shard| shard.replicas().delete_logs().await)).await;
        let limit = if is_first { usize::MAX } else { LOGS_PER_PASS };
        let last_run = Arc::new(last_run.unwrap_or_default());
        let open =
            async move |shard: Rc<Shard>| shard.replicas().open_logs(index, limit, &last_run).await;
        let unfinished = join_all(shard.ask_all(open)).await.into_iter().flatten();
        let unfinished = BTreeSet::from_iter(unfinished);
        self.is_pass_due.update(|is_due| is_due || unfinished.iter().any(|id| self.is_known(id)));

        let is_open = |id: &TopicId, since: u64| since <= index && !unfinished.contains(id);
        // The first also notes this run's epoch, whether or not it has logs.
        if is_first || self.opening.borrow().iter().any(|(id, &since)| is_open(id, since)) {
            self.write_checkpoint(false).await?;
            self.opening.borrow_mut().retain(|id, &mut since| !is_open(id, since));
            self.is_publication_due.set(true);
            self.changed.notify();
        }
        Ok(())
    }

    /// One that only some shards have yet is announced to the passes when all have it.
    fn is_known(&self, id: &TopicId) -> bool {
        self.opening.borrow().contains_key(id)
    }

    async fn report_all(&self) -> Infallible {
        loop {
            self.changed.until(|| self.is_report_due.get() && self.has_recovered.get()).await;
            self.report().await;
        }
    }

    async fn report(&self) {
        self.is_report_due.set(false);
        let own = (self.shard.node.settings.node_id, self.epoch);
        let report = async move |shard: Rc<Shard>| {
            let reports = shard.replicas().log_reports().await;
            if !reports.is_empty() {
                shard.node.controller.report_logs(own, reports).await;
            }
        };
        join_all(self.shard.ask_all(report)).await;
    }

    async fn write_checkpoint(&self, has_stopped: bool) -> Result<(), StorageError> {
        let (shard, mut written) = (&self.shard, self.checkpoint.lock().await);
        let settings = &shard.node.settings;
        // A write from the loop that outlives the stop must not take its mark back.
        let is_intact = has_stopped && shard.node.dirs.first_failed().is_none()
            || settings.storage.durability == Durability::Sync
            || written.intact_epoch == Some(self.epoch);
        let shares =
            join_all(shard.ask_all(async |shard| shard.replicas().high_watermarks())).await;
        let checkpoint = HighWatermarkCheckpoint {
            intact_epoch: is_intact.then_some(self.epoch),
            replicas: shares.into_iter().flatten().collect(),
        };
        if checkpoint != *written {
            checkpoint.write(shard.runtime.disk(), &settings.storage.metadata_log_dir).await?;
            *written = checkpoint;
        }
        Ok(())
    }
}

/// The last step: tells the coordinators and the connections, and through them clients.
fn announce(shard: &Rc<Shard>, update: &MetadataUpdate, visible: Arc<Image>) {
    let (mut routes, changes) = (shard.routes.borrow_mut(), &update.changes);
    changes.iter().flat_map(|(change, ..)| &change.before).for_each(|topic| routes.remove(topic));
    for (change, settings, places) in changes {
        change.after.iter().for_each(|topic| {
            routes.insert(
                (topic.clone(), places.clone()),
                settings.clone(),
                is_internal(&topic.name),
            )
        });
        shard.counters.note_change(change, shard.id, shard.node.settings.node_id);
    }
    drop(routes);
    shard.set_metadata(update.image.clone(), visible, update.settings.clone());

    let size = |side: &Option<Arc<Topic>>| side.as_ref().map(|topic| topic.partitions.len());
    if changes.iter().any(|(change, ..)| size(&change.before) != size(&change.after)) {
        shard.bump_topics_version();
    }
    coordinators::ALL.iter().for_each(|it| it.follow_leadership(shard));
    if changes.iter().any(|(change, ..)| change.after.is_none()) {
        coordinators::ALL.iter().for_each(|it| it.on_topic_deletion(shard));
    }
}
