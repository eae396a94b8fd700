//! Makes a shard's replicas and routes follow the metadata, in the steps of a [`Publication`].

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use futures_util::{StreamExt, future::join_all, stream};
use ringmill_core::{BrokerEpoch, PartitionId};
use ringmill_replication::{
    metadata::{Image, Partition, Topic, TopicChange},
    replica::{Ledger, Policy, ReplicaConfig, Replicas},
};
use ringmill_storage::{CONCURRENT_LOGS, LogSpec, Replayable, StorageError, Store, Stores};

use super::Shard;
use crate::{
    node::Dir,
    settings::{Settings, TopicSettings},
};

/// A new image, and how it differs from the last.
pub struct Publication {
    pub image: Arc<Image>,
    pub settings: Arc<Settings>,
    /// With new `settings`, every topic. Each has the settings of its newer side.
    pub changes: Vec<(TopicChange, TopicSettings)>,
    pub has_new_settings: bool,
    pub has_new_brokers: bool,
}

impl Shard {
    /// Replays the journals, and gives the directories where that has failed. No shard may open a
    /// log until all have done this.
    pub async fn open_stores(
        self: &Rc<Self>,
        image: &Image,
        places: &BTreeMap<PartitionId, usize>,
        epoch: BrokerEpoch,
    ) -> Vec<(usize, StorageError)> {
        let (node, node_id) = (&self.node, self.node.settings.node_id);
        let (own, defaults) = (image.broker_configs(Some(node_id)), image.broker_configs(None));
        let settings = node.settings.with_dynamic(own, defaults);
        let find = |id: PartitionId| {
            let (topic, partition) =
                image.partition(id).filter(|(_, it)| it.replicas.contains(&node_id))?;
            Some(Replayable {
                spec: log_spec(topic, &settings.topic(&topic.configs), id),
                has_other_copy: partition.isr.iter().chain(&partition.elr).any(|&it| it != node_id),
                is_own: self.routes.borrow().owner(partition) == self.id,
            })
        };
        let open = async |(place, dir): (usize, &Dir)| {
            let config = node.limits.store_config(&settings, self.id, dir);
            (place, Store::open(self.runtime.clone(), config, &find).await)
        };
        let (mut stores, mut failures) = (Vec::new(), Vec::new());
        stores.resize_with(node.dirs.all().len(), || None);
        for (place, opened) in join_all(node.dirs.online().map(open)).await {
            stores[place] = opened.map_err(|error| failures.push((place, error))).ok();
        }
        let own = image.topics().flat_map(|topic| self.own_share(topic));
        let stores =
            Stores::new(self.id, stores, own.filter_map(|(id, _)| Some((id, *places.get(&id)?))));
        // One that was given up during the replay has missed this shard.
        let failed = node.dirs.all().iter().enumerate().filter(|(_, dir)| dir.has_failed());
        failed.for_each(|(place, _)| stores.give_up(place));
        let config = ReplicaConfig {
            node_id,
            broker_epoch: epoch,
            listener: settings.listeners[0].name.clone(),
            connector: node.security().to_brokers.clone(),
            limits: settings.cluster.fetch_limits,
            leader_throttle: node.leader_throttle.clone(),
            follower_throttle: node.follower_throttle.clone(),
        };
        let (runtime, network) = (self.runtime.clone(), self.network.clone());
        let replicas = Replicas::start(runtime, network, stores, config, node.controller.clone());
        assert!(self.replicas.set(replicas).is_ok(), "the store opens once");
        self.start_upkeep();
        failures
    }

    /// The first step: gives the open replicas their new roles, and deletes those that have left.
    /// Says whether any is still to be opened.
    pub async fn update_replicas(&self, publication: &Publication) -> bool {
        let (replicas, mut gone, mut has_new) = (self.replicas(), Vec::new(), false);
        replicas.set_image(publication.image.clone());
        for (TopicChange { before, after }, settings) in &publication.changes {
            let topic = after.as_ref().or(before.as_ref()).expect("a change has a side");
            let same_settings = before
                .as_ref()
                .filter(|it| it.configs == topic.configs && !publication.has_new_settings);
            for (id, partition) in self.own_share(topic) {
                let is_unchanged = same_settings
                    .is_some_and(|it| it.partitions.get(id.index as usize) == Some(partition));
                if after.is_none() || !self.holds(partition) {
                    gone.extend(replicas.has(id).then(|| log_spec(topic, settings, id)));
                } else if !replicas.has(id) {
                    has_new = true;
                } else if !is_unchanged {
                    replicas.update(id, partition.clone(), policy(settings, id), settings.log);
                }
            }
        }
        if publication.has_new_brokers {
            replicas.review();
        }
        // None of them may lead while it waits for its turn.
        let removals = Vec::from_iter(gone.iter().map(|spec| (spec, replicas.remove(spec))));
        let remove = async |(spec, removal): (&LogSpec, _)| {
            if let Err::<(), StorageError>(error) = removal.await {
                tracing::error!("cannot delete {}-{}: {error}", spec.topic, spec.id.index);
            }
        };
        stream::iter(removals).for_each_concurrent(CONCURRENT_LOGS, remove).await;
        has_new
    }

    /// The second step. A new topic may take a deleted one's directories, on another shard.
    pub async fn open_replicas(&self, publication: &Publication, ledger: &Ledger) {
        let replicas: &Rc<Replicas> = self.replicas();
        let topics = publication
            .changes
            .iter()
            .filter_map(|(change, settings)| Some((change.after.as_deref()?, settings)));
        let new = topics.flat_map(|(topic, settings)| {
            let new = self.own_share(topic).filter(|(id, it)| self.holds(it) && !replicas.has(*id));
            new.map(move |(id, partition)| {
                replicas.open(
                    log_spec(topic, settings, id),
                    partition.clone(),
                    policy(settings, id),
                    ledger,
                )
            })
        });
        stream::iter(new).for_each_concurrent(CONCURRENT_LOGS, |opening| opening).await
    }

    /// The last step: tells the coordinators and the connections, and through them clients.
    pub fn announce(self: &Rc<Self>, publication: &Publication) {
        let (mut routes, changes) = (self.routes.borrow_mut(), &publication.changes);
        changes
            .iter()
            .flat_map(|(change, _)| &change.before)
            .for_each(|topic| routes.remove(topic));
        for (change, settings) in changes {
            change.after.iter().for_each(|topic| routes.insert(topic.clone(), settings.clone()));
            self.meters.note_change(change, self.id, self.node.settings.node_id);
        }
        drop(routes);
        self.image.replace(publication.image.clone());
        self.settings.set(publication.settings.clone());

        let size = |side: &Option<Arc<Topic>>| side.as_ref().map(|topic| topic.partitions.len());
        if changes.iter().any(|(change, _)| size(&change.before) != size(&change.after)) {
            self.topics_version.update(|version| version + 1);
        }
        self.groups.follow_leadership(self);
        self.transactions.seats.follow_leadership(self);
        if changes.iter().any(|(change, _)| change.after.is_none()) {
            self.groups
                .all()
                .iter()
                .for_each(|seat| _ = seat.call(|groups, _| groups.note_deleted_topics()));
        }
    }

    /// The partitions that are this shard's if this broker holds them.
    pub fn own_share<'a>(
        &'a self,
        topic: &'a Topic,
    ) -> impl Iterator<Item = (PartitionId, &'a Arc<Partition>)> {
        topic.partitions_with_ids().filter(|(_, it)| self.routes.borrow().owner(it) == self.id)
    }

    fn holds(&self, partition: &Partition) -> bool {
        partition.replicas.contains(&self.node.settings.node_id)
    }
}

fn policy(settings: &TopicSettings, id: PartitionId) -> Policy {
    Policy {
        min_isr: settings.min_insync_replicas,
        is_throttled_as_leader: settings.throttled_as_leader.includes(id.index),
        is_throttled_as_follower: settings.throttled_as_follower.includes(id.index),
    }
}

fn log_spec(topic: &Topic, settings: &TopicSettings, id: PartitionId) -> LogSpec {
    let leader_epoch = topic.partitions[id.index as usize].leader_epoch;
    LogSpec { id, topic: topic.name.clone(), leader_epoch, config: settings.log }
}
