//! The released layouts of brokers, topics, partitions and members. The golden files pin them.

use std::sync::Arc;

use ringmill_core::{BrokerEpoch, BrokerId, LeaderEpoch, TopicId, UniqueId};

use crate::{
    metadata::{
        Broker, BrokerState, Configs, Endpoint, LogEnd, LostDirectory, Member, MetadataVersions,
        Partition, Recovery, ShardSlot, Topic,
    },
    tagged::{
        ItemError,
        layout::{Layout, OptionalFields, layout, own_layout},
    },
};

layout! {
    struct BrokerV2 for Broker {
        id: BrokerId,
        directory_id: UniqueId,
        incarnation: UniqueId,
        epoch: BrokerEpoch,
        served_epoch: Option<BrokerEpoch>,
        state: BrokerState,
        rack: Option<String>,
        endpoints: Vec<Endpoint>,
        min_insync_replicas: u32,
        versions: MetadataVersions,
    }
    optional {
        // From metadata version 4 on.
        1 => cordon,
    }

    struct TopicV2 for Topic {
        id: TopicId,
        name: String,
        configs: Vec<(String, String)>,
        partitions: Vec<PartitionV2>,
    }

    struct PartitionV2 for Partition {
        replicas: Vec<BrokerId>,
        adding: Vec<BrokerId>,
        removing: Vec<BrokerId>,
        isr: Vec<BrokerId>,
        elr: Vec<BrokerId>,
        emptied: Vec<BrokerId>,
        offline: Vec<BrokerId>,
        leader: Option<BrokerId>,
        last_leader: Option<BrokerId>,
        leader_epoch: LeaderEpoch,
        unclean_epoch: Option<LeaderEpoch>,
        partition_epoch: i32,
        slot: ShardSlot,
    }
    optional {
        // From metadata version 4 on.
        1 => mirror,
        #[cfg(test)]
        0xffff => note,
    }

    struct MemberV1 for Member {
        raft_id: u64,
        node_id: BrokerId,
        directory_id: UniqueId,
        endpoint: Endpoint,
        is_voter: bool,
        bootstraps_alone: bool,
        versions: MetadataVersions,
    }

    struct RecoveryV1 for Recovery {
        unverified_epoch: Option<LeaderEpoch>,
        uncompared: Vec<BrokerId>,
        elected_with: LogEnd,
        lost_directory: Option<LostDirectory>,
    }
}

own_layout!(BrokerState, Endpoint, LogEnd, LostDirectory, MetadataVersions, ShardSlot);

impl Layout<Configs> for Vec<(String, String)> {
    fn pack(configs: &Configs, _: &mut OptionalFields) -> Self {
        configs.clone().into_iter().collect()
    }

    fn unpack(self, _: &mut OptionalFields) -> Result<Configs, ItemError> {
        Ok(self.into_iter().collect())
    }
}

impl Layout<Arc<Partition>> for PartitionV2 {
    fn pack(partition: &Arc<Partition>, fields: &mut OptionalFields) -> Self {
        Layout::<Partition>::pack(partition, fields)
    }

    fn unpack(self, fields: &mut OptionalFields) -> Result<Arc<Partition>, ItemError> {
        Layout::<Partition>::unpack(self, fields).map(Arc::new)
    }
}
