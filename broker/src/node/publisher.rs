//! Brings all shards to each new image, and keeps the broker's ledger.

use std::{convert::Infallible, rc::Rc, sync::Arc};

use futures_channel::oneshot;
use futures_util::{FutureExt, future::join_all, lock::Mutex};
use ringmill_core::{BrokerEpoch, runtime::Priority, sync::Latest};
use ringmill_replication::{
    cluster::Cluster,
    metadata::{Image, TopicChange},
    replica::Ledger,
};
use ringmill_storage::{Durability, StorageError};

use super::NodeError;
use crate::shard::{Publication, Shard};

pub struct Publisher {
    shard: Rc<Shard>,
    epoch: BrokerEpoch,
    /// What all shards have.
    pub image: Rc<Latest<Arc<Image>>>,
    /// As it was last written.
    ledger: Mutex<Ledger>,
}

impl Publisher {
    /// Opens the logs, with the high watermarks of the last run.
    pub async fn start(
        shard: &Rc<Shard>,
        epoch: BrokerEpoch,
        image: Arc<Image>,
        ledger: Ledger,
        published: Rc<Latest<Arc<Image>>>,
    ) -> Result<Rc<Publisher>, StorageError> {
        let known = Arc::new(ledger.clone());
        let publisher =
            Publisher { shard: shard.clone(), epoch, image: published, ledger: Mutex::new(ledger) };
        publisher.publish(image, known).await?;
        Ok(Rc::new(publisher))
    }

    /// Publishes the cluster's images until that fails. Dropping the result leaves it running,
    /// since no step may be left half done.
    pub fn follow(
        self: &Rc<Self>,
        cluster: &Rc<Cluster>,
    ) -> impl Future<Output = NodeError> + use<> {
        let (this, cluster, (report, failure)) =
            (self.clone(), cluster.clone(), oneshot::channel());
        self.shard.runtime.spawn(Priority::Control, async move {
            let Err(error) = this.publish_all(&cluster).await;
            drop(report.send(error));
        });
        failure.map(|error| error.expect("the task always reports"))
    }

    /// All stores must be closed.
    pub async fn note_clean_stop(&self) -> Result<(), StorageError> {
        self.write_ledger(true).await
    }

    async fn publish_all(&self, cluster: &Cluster) -> Result<Infallible, NodeError> {
        let (runtime, settings) = (&self.shard.runtime, &self.shard.node.settings);
        let mut ledger_due = runtime.now() + settings.cluster.watermark_interval;
        loop {
            let known = self.image.get();
            let newer = cluster.image.until(|image| image.index() > known.index());
            // The only replica of a partition finds its high watermark at its log's end.
            let newer = match known.brokers().nth(1) {
                Some(_) => runtime.until(ledger_due, newer).await,
                None => Some(newer.await),
            };
            if let Some(image) = newer {
                if image.broker(settings.node_id).is_some_and(|own| own.epoch != self.epoch) {
                    return Err(NodeError::Replaced);
                }
                self.publish(image, Arc::default()).await?;
            }
            if runtime.now() >= ledger_due {
                self.write_ledger(false).await?;
                ledger_due = runtime.now() + settings.cluster.watermark_interval;
            }
        }
    }

    /// Each step ends on all shards before the next begins. So a client never learns from this
    /// broker of a partition that it would then refuse.
    async fn publish(&self, image: Arc<Image>, known: Arc<Ledger>) -> Result<(), StorageError> {
        let (shard, publication) = (&self.shard, Arc::new(self.compare(image.clone())));
        let throttles = [&shard.node.leader_throttle, &shard.node.follower_throttle];
        throttles
            .iter()
            .zip(publication.settings.throttle_rates())
            .for_each(|(it, rate)| it.set_rate(rate));

        let news = publication.clone();
        let has_new =
            join_all(shard.ask_all(async move |shard| shard.update_replicas(&news).await)).await;
        // The first also notes this run's epoch, whether or not it has logs.
        if has_new.contains(&true) || self.image.get().index() == 0 {
            let news = publication.clone();
            join_all(shard.ask_all(async move |shard| shard.open_replicas(&news, &known).await))
                .await;
            self.write_ledger(false).await?;
        }
        join_all(shard.ask_all(async move |shard| shard.announce(&publication))).await;
        self.image.set(image);
        Ok(())
    }

    fn compare(&self, image: Arc<Image>) -> Publication {
        let (before, started_with) = (self.image.get(), &self.shard.node.settings);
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
            let of_topic = settings.topic(&topic.configs);
            (change, of_topic)
        };
        let changes = changes.into_iter().map(with_settings).collect();
        Publication { image, settings, changes, has_new_settings, has_new_brokers }
    }

    async fn write_ledger(&self, has_stopped: bool) -> Result<(), StorageError> {
        let (shard, mut written) = (&self.shard, self.ledger.lock().await);
        let settings = &shard.node.settings;
        // A write from the loop that outlives the stop must not take its mark back.
        let is_intact = has_stopped && shard.node.dirs.first_failed().is_none()
            || settings.durability == Durability::Sync
            || written.intact_epoch == Some(self.epoch);
        let shares = join_all(shard.ask_all(async |shard| shard.replicas().watermarks())).await;
        let ledger = Ledger {
            intact_epoch: is_intact.then_some(self.epoch),
            replicas: shares.into_iter().flatten().collect(),
        };
        if ledger != *written {
            ledger.write(shard.runtime.disk(), &settings.home_dir).await?;
            *written = ledger;
        }
        Ok(())
    }
}
