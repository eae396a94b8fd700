//! An image's topics, and the indexes that must change with them.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use ringmill_core::TopicId;

use super::{
    Configs, Partition, Topic,
    records::{ReplayError, require},
    shard_slots::ShardSlots,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topics {
    pub by_name: OrdMap<Arc<str>, Arc<Topic>>,
    pub by_id: OrdMap<TopicId, Arc<Topic>>,
    by_collision_key: OrdMap<Arc<str>, TopicId>,
    pub deleted: OrdSet<TopicId>,
    /// The names of those that have partitions hidden.
    pub hidden: OrdSet<String>,
    pub slots: ShardSlots,
    pub partition_count: usize,
}

impl Topics {
    pub fn colliding(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_id.get(self.by_collision_key.get(&collision_key(name))?)
    }

    pub fn create(&mut self, topic: Topic) -> Result<(), ReplayError> {
        let id_is_new = !self.by_id.contains_key(&topic.id) && !self.deleted.contains(&topic.id);
        require(id_is_new, "reuses a topic id")?;
        let colliding = self.by_collision_key.insert(collision_key(&topic.name), topic.id);
        require(colliding.is_none(), "creates a topic whose name is taken")?;
        require(!topic.partitions.is_empty(), "creates a topic without partitions")?;
        self.count_in(&topic.partitions)?;
        self.put(topic);
        Ok(())
    }

    pub fn add_partitions(
        &mut self,
        id: TopicId,
        added: Vec<Partition>,
    ) -> Result<(), ReplayError> {
        let mut topic = self.take_to_change(id)?;
        let added = Vec::from_iter(added.into_iter().map(Arc::new));
        self.count_in(&added)?;
        topic.partitions.extend(added);
        self.put(topic);
        Ok(())
    }

    pub fn change_partitions(
        &mut self,
        id: TopicId,
        changes: Vec<(i32, Partition)>,
    ) -> Result<(), ReplayError> {
        let mut topic = self.take_to_change(id)?;
        for (index, next) in changes {
            let partition = topic.partitions.get_mut(index as usize);
            let partition = partition.ok_or(ReplayError("names an unknown partition"))?;
            require(!next.replicas.is_empty(), "has a partition without replicas")?;
            require(next.slot == partition.slot, "moves a partition to another slot")?;
            *partition = Arc::new(next);
        }
        self.put(topic);
        Ok(())
    }

    pub fn set_configs(&mut self, id: TopicId, configs: Configs) -> Result<(), ReplayError> {
        let topic = self.take_to_change(id)?;
        self.put(Topic { configs, ..topic });
        Ok(())
    }

    pub fn delete(&mut self, id: TopicId) -> Option<Arc<Topic>> {
        self.deleted.insert(id);
        let topic = self.take(id)?;
        self.by_collision_key.remove(&collision_key(&topic.name));
        topic.partitions.iter().for_each(|partition| self.slots.release(partition.slot));
        self.partition_count -= topic.partitions.len();
        Some(topic)
    }

    pub fn hide_partitions(&mut self, id: TopicId, count: usize) {
        let has_more = self.by_id.get(&id).is_some_and(|it| it.partitions.len() > count);
        let Some(topic) = has_more.then(|| self.take(id)).flatten() else { return };
        self.hidden.insert(topic.name.clone());
        if count > 0 {
            let mut topic = Arc::unwrap_or_clone(topic);
            topic.partitions.truncate(count);
            self.put(topic);
        }
    }

    fn count_in(&mut self, partitions: &[Arc<Partition>]) -> Result<(), ReplayError> {
        for partition in partitions {
            require(!partition.replicas.is_empty(), "has a partition without replicas")?;
            require(self.slots.take(partition.slot), "reuses a slot")?;
        }
        self.partition_count += partitions.len();
        Ok(())
    }

    /// It is unshared at a restart, where a copy for each record would take quadratic time.
    fn take_to_change(&mut self, id: TopicId) -> Result<Topic, ReplayError> {
        self.take(id).map(Arc::unwrap_or_clone).ok_or(ReplayError("names an unknown topic"))
    }

    fn put(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_name.insert(topic.name.as_str().into(), topic.clone());
        self.by_id.insert(topic.id, topic);
    }

    fn take(&mut self, id: TopicId) -> Option<Arc<Topic>> {
        let topic = self.by_id.remove(&id)?;
        self.by_name.remove(topic.name.as_str());
        Some(topic)
    }
}

/// Kafka's metric names turn `.` into `_`, so it allows only one topic per key.
fn collision_key(name: &str) -> Arc<str> {
    name.replace('.', "_").into()
}
