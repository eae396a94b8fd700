//! Opens a shard's stores, and makes its replicas follow the metadata.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use futures_util::future::join_all;
use ringmill_config::{Settings, TopicSettings};
use ringmill_controller::metadata::{Image, Partition, Topic, TopicChange, links::MirrorState};
use ringmill_core::{BrokerEpoch, PartitionId, TopicId};
use ringmill_replication::{Policy, ReplicaConfig, ReplicaManager};
use ringmill_storage::{LogConfig, LogSpec, Replayable, StorageError, Store, Stores};

use super::{balancer, bucket, coordinators, links::Links, log_maintenance, security::Security};
use crate::{
    log_dirs::LogDir,
    shard::{Place, Placement, Shard},
};

/// A new image, and how it differs from the last.
pub struct MetadataUpdate {
    pub image: Arc<Image>,
    pub settings: Arc<Settings>,
    /// With new `settings`, every topic. Each has the settings and the places of its newer side.
    pub changes: Vec<(TopicChange, TopicSettings, Arc<[Place]>)>,
    pub has_new_settings: bool,
    pub has_new_brokers: bool,
}

/// Replays the journals, and gives the directories where that has failed. No shard may open a
/// log until all have done this.
pub async fn open_stores(
    shard: &Rc<Shard>,
    (image, placement): (&Image, &Placement),
    (dir_indexes, lost): (&BTreeMap<PartitionId, usize>, &BTreeSet<PartitionId>),
    epoch: BrokerEpoch,
) -> Vec<(usize, StorageError)> {
    let (node, node_id) = (&shard.node, shard.node.settings.node_id);
    let (own, defaults) = (image.broker_configs(Some(node_id)), image.broker_configs(None));
    let settings = node.settings.with_dynamic(own, defaults);
    let find = |id: PartitionId| {
        let (topic, partition) =
            image.partition(id).filter(|(_, it)| it.replicas.contains(&node_id))?;
        Some(Replayable {
            spec: log_spec(topic, &settings.of_topic(topic), id),
            has_other_copy: partition.has_holder_beside(node_id),
            lacks_journal: lost.contains(&id),
            is_own: placement.shard_of(id) == Some(shard.id),
        })
    };
    let may_delete = |id| image.may_delete_replica(id);
    let open = async |(dir_index, dir): (usize, &LogDir)| {
        let config = node.limits.store_config(&settings, shard.id, dir);
        (dir_index, Store::open(shard.runtime.clone(), config, &find, &may_delete).await)
    };
    let (mut stores, mut failures) = (Vec::new(), Vec::new());
    stores.resize_with(node.dirs.all().len(), || None);
    for (dir_index, opened) in join_all(node.dirs.online().map(open)).await {
        stores[dir_index] = opened.map_err(|error| failures.push((dir_index, error))).ok();
    }
    let own = image.topics().flat_map(|topic| topic.partitions_with_ids());
    let own = own.filter(|&(id, _)| placement.shard_of(id) == Some(shard.id));
    let stores =
        Stores::new(shard.id, stores, own.filter_map(|(id, _)| Some((id, *dir_indexes.get(&id)?))));
    // One that went offline during the replay has missed this shard.
    let failed = node.dirs.all().iter().enumerate().filter(|(_, dir)| dir.has_failed());
    failed.for_each(|(dir_index, _)| stores.mark_offline(dir_index));
    let config = ReplicaConfig {
        node_id,
        broker_epoch: epoch,
        listener: settings.listeners[0].name.clone(),
        connector: Security::of(shard).to_brokers.clone(),
        limits: settings.replication.fetch_limits,
        topics_with_reserve: coordinators::topics(),
        lease: node.lease.clone(),
        leader_throttle: node.leader_throttle.clone(),
        follower_throttle: node.follower_throttle.clone(),
        remote: bucket::tier(shard).cloned(),
    };
    let (runtime, network) = (shard.runtime.clone(), shard.network.clone());
    let replicas = ReplicaManager::start(
        runtime,
        network,
        stores,
        config,
        node.controller.clone(),
        shard.acknowledgements.clone(),
    );
    shard.set_replicas(replicas);
    log_maintenance::start(shard);
    Links::start(shard);
    balancer::report_load(shard);
    failures
}

/// The first step: gives the replicas their new roles, and queues the logs that have come or
/// gone. Gives the topics that now have logs to open, and whether any is to be deleted.
pub fn update_replicas(shard: &Shard, update: &MetadataUpdate) -> (BTreeSet<TopicId>, bool) {
    let (replicas, mut opening) = (shard.replicas(), BTreeSet::new());
    replicas.set_image(update.image.clone());
    let dirs = &shard.node.dirs;
    let is_avoided = |dir: &LogDir| update.settings.is_cordoned(&dir.path) || dir.lacked_journal();
    replicas.stores.set_cordoned(|index| is_avoided(&dirs.all()[index]));
    for (TopicChange { before, after }, settings, places) in &update.changes {
        let topic = after.as_ref().or(before.as_ref()).expect("a change has a side");
        let same_settings =
            before.as_ref().filter(|it| it.configs == topic.configs && !update.has_new_settings);
        let own =
            topic.partitions_with_ids().zip(&**places).filter(|(_, it)| it.shard() == shard.id);
        for ((id, partition), _) in own {
            let is_unchanged = same_settings
                .is_some_and(|it| it.partitions.get(id.index as usize) == Some(partition));
            if is_unchanged && after.is_some() {
                continue;
            }
            let (spec, policy) =
                (|| log_spec(topic, settings, id), || policy(shard, settings, (id, partition)));
            match (after.is_some() && holds(shard, partition), replicas.has(id)) {
                (false, false) => {}
                (false, true) => replicas.remove(spec()),
                (true, false) => {
                    if let Some(dir_index) = dirs.requested.take_preference(&topic.name, id.index) {
                        replicas.stores.prefer(id, dir_index);
                    }
                    replicas.add(spec(), partition.clone(), policy());
                    opening.insert(topic.id);
                }

                (true, true) => {
                    if replicas.update(
                        id,
                        partition.clone(),
                        policy(),
                        log_config(settings, partition),
                    ) {
                        opening.insert(topic.id);
                    }
                }
            }
        }
    }
    if update.has_new_brokers {
        replicas.review();
    }
    (opening, replicas.has_logs_to_delete())
}

fn holds(shard: &Shard, partition: &Partition) -> bool {
    partition.replicas.contains(&shard.node.settings.node_id)
}

fn policy(
    shard: &Shard,
    settings: &TopicSettings,
    (id, partition): (PartitionId, &Partition),
) -> Policy {
    // So the controller sets no throttle for its moves, and can leave none behind.
    let own = &shard.node.settings;
    let adding =
        if own.cluster.auto_rebalance_delay.is_some() { &partition.adding[..] } else { &[] };
    Policy {
        min_isr: settings.min_insync_replicas,
        is_throttled_as_leader: settings.throttled_as_leader.includes(id.index)
            || !adding.is_empty(),
        is_throttled_as_follower: settings.throttled_as_follower.includes(id.index)
            || adding.contains(&own.node_id),
    }
}

fn log_spec(topic: &Topic, settings: &TopicSettings, id: PartitionId) -> LogSpec {
    let partition = &topic.partitions[id.index as usize];
    let (leader_epoch, config) = (partition.leader_epoch, log_config(settings, partition));
    LogSpec { id, topic: topic.name.clone(), leader_epoch, config }
}

fn log_config(settings: &TopicSettings, partition: &Partition) -> LogConfig {
    match partition.mirror {
        None => settings.log,
        // It deletes what its source has deleted, and nothing else.
        Some(MirrorState::ReadOnly) => LogConfig {
            first_own_epoch: LogConfig::NO_OWN_EPOCH,
            retention_ms: None,
            retention_bytes: None,
            ..settings.log
        },
        Some(MirrorState::PromotedIn(first_own_epoch)) => {
            LogConfig { first_own_epoch, ..settings.log }
        }
    }
}
