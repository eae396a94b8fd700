//! Makes a shard's logs and routes follow the metadata.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use ringmill_core::{PartitionId, ShardId};
use ringmill_replication::metadata::{Image, Topic, TopicChange};
use ringmill_storage::{LogConfig, LogSpec, StorageError, Store};

use super::{
    Shard,
    routes::{Place, Route},
};
use crate::settings::TopicSettings;

/// How many topics, and how many logs of each, are opened or deleted at a time.
const CONCURRENCY: usize = 4;

impl Shard {
    /// Replays the journals. No shard may open a log until all have done this.
    pub async fn open_store(&self, image: &Image) -> Result<(), StorageError> {
        let find = |id: PartitionId| {
            let topic = image.topic_by_id(id.topic)?;
            Some(log_spec(topic, &self.topic_settings(topic), id.index as usize))
        };
        let config = self.node.limits.store_config(&self.node.settings, self.id);
        let store = Store::open(self.runtime.clone(), config, &find).await?;
        assert!(self.store.set(store).is_ok(), "the store opens once");
        Ok(())
    }

    pub async fn remove_topics(&self, changes: &[TopicChange]) {
        let deleted = changes.iter().filter(|change| change.after.is_none());
        let deleted = deleted.filter_map(|change| change.before.as_deref());
        stream::iter(deleted).for_each_concurrent(CONCURRENCY, |topic| self.remove(topic)).await
    }

    pub async fn install_topics(&self, changes: &[TopicChange]) {
        let topics = changes.iter().filter_map(|change| change.after.as_ref());
        stream::iter(topics).for_each_concurrent(CONCURRENCY, |topic| self.install(topic)).await
    }

    async fn remove(&self, topic: &Topic) {
        // It keeps the logs alive until the store has closed them.
        let route = self.routes.borrow_mut().remove(topic.id).expect("it was installed");
        let delete = async |index| {
            let spec = log_spec(topic, &route.settings, index);
            if let Err(error) = self.store().delete_log(&spec).await {
                tracing::error!("cannot delete {}-{index}: {error}", topic.name);
            }
        };
        let own = (0..topic.partitions.len()).filter(|&index| self.owner(topic, index) == self.id);
        stream::iter(own).for_each_concurrent(CONCURRENCY, delete).await
    }

    async fn install(&self, topic: &Arc<Topic>) {
        let settings = self.topic_settings(topic);
        let known = self.routes.borrow().get(topic.id).map(|route| route.places.clone());
        let mut places = known.unwrap_or_default();
        let added = places.len()..topic.partitions.len();
        places.extend(added.clone().map(|index| Place::Elsewhere(self.owner(topic, index))));

        let open = async |index| {
            let opened = self.store().open_log(&log_spec(topic, &settings, index)).await;
            let place = opened.map(Place::Here).unwrap_or_else(|error| {
                tracing::error!("{}-{index} is offline until the next start: {error}", topic.name);
                Place::Offline
            });
            (index, place)
        };
        let own = added.filter(|&index| self.owner(topic, index) == self.id);
        let opened: Vec<_> =
            stream::iter(own).map(open).buffer_unordered(CONCURRENCY).collect().await;
        opened.into_iter().for_each(|(index, place)| places[index] = place);
        self.routes.borrow_mut().insert(Route { topic: topic.clone(), settings, places });
    }

    fn owner(&self, topic: &Topic, index: usize) -> ShardId {
        ShardId(topic.partitions[index].slot as usize % self.node.limits.shards)
    }

    fn topic_settings(&self, topic: &Topic) -> TopicSettings {
        self.node.settings.topic(&topic.configs).expect("they were checked before they were stored")
    }
}

fn log_spec(topic: &Topic, settings: &TopicSettings, index: usize) -> LogSpec {
    LogSpec {
        id: PartitionId { topic: topic.id, index: index as i32 },
        topic: topic.name.clone(),
        leader_epoch: topic.partitions[index].leader_epoch,
        config: LogConfig {
            segment_bytes: settings.segment_bytes,
            segment_ms: settings.segment_ms,
            segment_index_bytes: settings.segment_index_bytes,
            index_interval_bytes: settings.index_interval_bytes,
        },
    }
}
